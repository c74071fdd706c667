//! `busbw --fabric` with the real infiniband-diags, on fabrics that ibsim simulates. `.ci/fabric` runs these.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    thread,
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    Ran, busbw, command,
    fabric::{install, named_cables},
    simulated_fabric::{Design, Dice, Generation, Score, Simulated},
};

/// A running simulator whose fabric OpenSM has brought up. Its sockets are named after its own folder.
struct Simulator {
    process: Child,
    folder: TempDir,
}

impl Simulator {
    fn start(fabric: &Simulated) -> Self {
        let folder = tempfile::Builder::new().prefix("busbw").tempdir().unwrap();
        let (path, socket) = (folder.path(), folder.path().file_name().unwrap().to_str().unwrap());
        fs::write(path.join("fabric.net"), fabric.ibnetdiscover()).unwrap();
        fs::create_dir(path.join("sys")).unwrap();
        let mut ibsim = Command::new("stdbuf");
        ibsim.args(["-oL", "ibsim", "-s", "fabric.net"]).env("IBSIM_SOCKNAME", socket).current_dir(path);
        let mut process = ibsim.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
        assert!(lines.any(|line| line.contains("simulator ready")), "ibsim did not take the fabric");
        thread::spawn(move || lines.count());

        // Each tool notes its call, and runs with ibsim's library in place of the kernel's devices.
        let start =
            format!("cd {}; export IBSIM_SOCKNAME={socket} OSM_CACHE_DIR=$PWD OSM_TMP_DIR=$PWD", path.display());
        for tool in ["opensm", "ibnetdiscover", "iblinkinfo", "ibqueryerrors"] {
            let run = format!("/usr/bin/ibsim-run /usr/sbin/{tool} \"$@\"; echo {tool} \"$@\" >>calls");
            install(path, tool, &format!("{start}; {run}"));
        }
        let mut simulator = Self { process, folder };
        let manager = Command::new(simulator.folder.path().join("opensm")).args(["-o", "-f", "opensm.log"]).output();
        assert!(manager.unwrap().status.success());
        simulator.set_counts(fabric, 0);
        simulator
    }

    fn set_counts(&mut self, fabric: &Simulated, reading: usize) {
        let console = self.process.stdin.as_mut().unwrap();
        for &((node, port), name, counts) in &fabric.counts {
            writeln!(console, "PerformanceSet \"{}\"[{port}] PortCounters.{name}={}", fabric.id(node), counts[reading])
                .unwrap();
        }
    }

    fn calls(&self) -> String {
        fs::read_to_string(self.folder.path().join("calls")).unwrap()
    }

    /// The counts rise while busbw waits between its two readings.
    fn run(&mut self, fabric: &Simulated, arguments: &str) -> Ran {
        let folder = self.folder.path().display().to_string();
        let mut busbw = command(&format!("{arguments} --fabric --interval 4s --sysroot {folder}"));
        let mut child = busbw.env("PATH", format!("{folder}:/usr/bin:/bin")).spawn().unwrap();
        while !self.calls().contains("ibqueryerrors") && child.try_wait().unwrap().is_none() {
            thread::sleep(std::time::Duration::from_millis(20));
        }
        self.set_counts(fabric, 1);
        Ran::of(child)
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Debian's ibsim knows no speed past HDR.
fn design(has_cores: bool) -> Design {
    let plain =
        Design { generation: Generation::Hdr, has_aggregation_nodes: true, has_other_hosts: true, ..Design::plain(16) };
    let ports = if has_cores { 8 } else { 16 };
    Design { nodes: if has_cores { 24 } else { 16 }, ports_down: ports, ports_up: ports, has_cores, ..plain }
}

fn seeded(seed: usize, has_cores: bool, faults: usize) -> Simulated {
    let (design, dice) = (design(has_cores), &mut Dice::new(seed));
    let mut fabric = design.build();
    fabric.plant(&design, faults, dice);
    fabric.add_noise(dice);
    fabric
}

fn finds_planted_faults(has_cores: bool) {
    let mut score = Score::default();
    for seed in 0..4 {
        let fabric = seeded(seed, has_cores, if seed == 0 { 0 } else { 5 });
        let mut simulator = Simulator::start(&fabric);
        let report: Value = simulator.run(&fabric, "--format json").json();
        score.add(&fabric.faulty, &named_cables(&report), &format!("seed {seed}"));
        assert_eq!(report["verdict"], if seed == 0 { "healthy" } else { "degraded" }, "{}", report["summary"]);
        let twice = "iblinkinfo\nibqueryerrors --skip-sl\n".repeat(2);
        assert!(simulator.calls().ends_with(&format!("ibnetdiscover\n{twice}")), "{}", simulator.calls());
    }
    assert!(score.planted >= 15 && score.misses.is_empty(), "{:#?}", score.misses);
}

#[test]
#[ignore = "needs ibsim-utils, opensm and infiniband-diags"]
fn faults_in_two_tiers_are_found() {
    finds_planted_faults(false);
}

#[test]
#[ignore = "needs ibsim-utils, opensm and infiniband-diags"]
fn faults_in_three_tiers_are_found() {
    finds_planted_faults(true);
}

#[test]
#[ignore = "needs ibsim-utils, opensm and infiniband-diags"]
fn a_capture_holds_the_fabric_for_later() {
    let fabric = seeded(7, true, 5);
    let mut simulator = Simulator::start(&fabric);
    let file = simulator.folder.path().join("capture.json").display().to_string();
    assert_eq!(simulator.run(&fabric, &format!("capture -o {file}")).status, 0);
    let mut score = Score::default();
    score.add(&fabric.faulty, &named_cables(&busbw(&format!("{file} --format json")).json()), "the capture");
    assert!(score.misses.is_empty(), "{:#?}", score.misses);
    assert_eq!(busbw(&format!("topo {file} --format json")).json()["fabric"]["tiers"].as_array().unwrap().len(), 3);
}
