//! The time and memory that a three-tier fabric takes, from its text to the diagnosis, on one core.
//!
//! The input is its map and two sets of counters in which every port has waited. `-- NODES FOLDER` writes that input.

#![expect(clippy::print_stdout, reason = "a benchmark reports on stdout")]

#[path = "../tests/main/simulated_fabric/mod.rs"]
mod simulated_fabric;

use std::{env, fs, path::Path, process::Command, time::Instant};

use busbw_diagnose::doctor::{Policy, diagnose};
use busbw_ingest::Ingest;
use simulated_fabric::{Design, Dice};

const SIZES: [usize; 3] = [2500, 5000, 10_000];
/// The files that are read, without and with iblinkinfo's.
const INPUTS: [&[&str]; 2] = [
    &["ibnetdiscover.txt", "errors-1.txt", "errors-2.txt"],
    &["ibnetdiscover.txt", "errors-1.txt", "errors-2.txt", "iblinkinfo.txt"],
];

fn main() {
    let arguments: Vec<_> = env::args().skip(1).filter(|word| word != "--bench").collect();
    match &arguments[..] {
        [] => compare_sizes(),
        [mode, files @ ..] if mode == "read" => read(files),
        [nodes, folder] => write(nodes.parse().expect("a number of nodes"), Path::new(folder)),
        _ => panic!("give no arguments, or a number of nodes and a folder"),
    }
}

/// Each reading is a process of its own, so that its peak of memory is its own.
fn compare_sizes() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("large-fabric");
    for nodes in SIZES {
        write(nodes, &folder);
        for files in INPUTS {
            let mut command = Command::new(env::current_exe().unwrap());
            let output = command.arg("read").args(files).current_dir(&folder).output().unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            print!("{nodes:>6} nodes, {} files: {}", files.len(), String::from_utf8_lossy(&output.stdout));
        }
    }
    fs::remove_dir_all(folder).unwrap();
}

fn write(nodes: usize, folder: &Path) {
    let (design, dice) = (Design::plain(nodes), &mut Dice::new(nodes));
    let mut fabric = design.build();
    fabric.plant(&design, 5, dice);
    let ends = fabric.cables.iter().filter(|cable| cable.is_up).flat_map(|cable| cable.ends);
    let waits: Vec<_> =
        ends.map(|end| (end, "PortXmitWait", [1_000_000, 2_000_000 + dice.below(9_000_000) as u64])).collect();
    fabric.counts.extend(waits);
    fs::create_dir_all(folder).unwrap();
    fabric.files().iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
}

fn read(files: &[String]) {
    let (start, mut ingest) = (Instant::now(), Ingest::default());
    files.iter().for_each(|name| ingest.read(name, fs::File::open(name).unwrap()));
    let cluster = ingest.finish();
    let alarms = diagnose(&cluster, &Policy::default()).findings.iter().filter(|it| it.is_alarm()).count();
    assert!(alarms > 0, "the planted faults were not found");
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    let megabytes = files.iter().map(|name| fs::metadata(name).unwrap().len()).sum::<u64>() / 1_000_000;
    let cables = cluster.fabric.cables.len();
    println!(
        "{megabytes} MB, {cables} cables, {alarms} alarms, {:.2?}, {} MiB",
        start.elapsed(),
        peak.unwrap_or(0) >> 10
    );
}
