//! Runs the installed tools that describe the fabric. Each only reads, and each has a deadline.

use std::{
    env,
    path::PathBuf,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use busbw_stored::ToolRun;
use jiff::Timestamp;

use crate::program;

/// One of this machine's active RDMA ports.
#[derive(Clone, Debug)]
pub struct LocalPort {
    pub device: String,
    pub number: u8,
    pub guid: Option<u64>,
    pub is_infiniband: bool,
}

/// A program with all of its flags, none of which sets or clears anything, and a word that its output must have.
struct Tool(&'static str, &'static [&'static str], &'static str);

const MAP: Tool = Tool("ibnetdiscover", &[], "\n[");
const LINKS: Tool = Tool("iblinkinfo", &[], "==(");
/// Without `--skip-sl` it asks the subnet manager for each path, and prints nothing if none answers.
const COUNTERS: Tool = Tool("ibqueryerrors", &["--skip-sl"], "## Summary");
const MODULE: Tool = Tool("mlxlink", &["-m", "-c"], "Operational Info");
const NEIGHBOURS: Tool = Tool("lldpctl", &["-f", "keyvalue"], "lldp.");

/// Reads each fabric that a port leads to, twice and at least `interval` apart. `limit` is for each run.
pub fn survey(ports: &[LocalPort], interval: Duration, limit: Duration) -> Vec<ToolRun> {
    let mut runs = Vec::new();
    let mut ways = Vec::<Vec<String>>::new();
    for port in ports.iter().filter(|port| port.is_infiniband) {
        let guid = port.guid.map(|guid| format!("{guid:016x}"));
        let is_mapped = |run: &ToolRun| guid.as_ref().is_none_or(|guid| run.output.contains(guid));
        // Tools that fail on one port fail on all, and each failure may take its whole deadline.
        if !runs.iter().any(|run: &ToolRun| run.failure.is_some() || is_mapped(run)) {
            ways.push(vec!["-C".into(), port.device.clone(), "-P".into(), port.number.to_string()]);
            runs.extend(ways.last().map(|way| MAP.run(way, limit)));
        }
    }
    // Where this machine shows no port at all, the tools may still know a way.
    if ports.is_empty() {
        ways.push(Vec::new());
        runs.push(MAP.run(&[], limit));
    }
    let first = ways.iter().flat_map(|way| [(&LINKS, way), (&COUNTERS, way)]);
    let first: Vec<_> = first.map(|(tool, way)| (tool, way, tool.run(way, limit))).collect();
    let start = Instant::now();
    runs.extend(first.iter().map(|(.., run)| run.clone()));
    runs.extend(on_own_ports(ports, limit));
    let again: Vec<_> = first.iter().filter(|(.., run)| run.failure.is_none()).collect();
    if !again.is_empty() {
        thread::sleep(interval.saturating_sub(start.elapsed()));
    }
    runs.extend(again.iter().map(|(tool, way, _)| tool.run(way, limit)));
    runs
}

/// These tools add to the picture where they are installed and allowed, and their absence is no failure.
fn on_own_ports(ports: &[LocalPort], limit: Duration) -> Vec<ToolRun> {
    let modules = ports.iter().filter(|port| port.device.starts_with("mlx5"));
    let modules = modules.map(|port| MODULE.run(&["-d".into(), port.device.clone()], limit));
    let neighbours = ports.iter().any(|port| !port.is_infiniband).then(|| NEIGHBOURS.run(&[], limit));
    modules.take_while(|run| run.failure.is_none()).chain(neighbours.filter(|run| run.failure.is_none())).collect()
}

impl Tool {
    fn run(&self, way: &[String], limit: Duration) -> ToolRun {
        let &Self(name, flags, sign) = self;
        let words: Vec<_> = way.iter().map(String::as_str).chain(flags.iter().copied()).collect();
        let taken_at = Some(Timestamp::now());
        let ended = find(name).map(|path| {
            let mut command = Command::new(path);
            command.args(&words);
            program::run(command, limit)
        });
        let output = match ended {
            None => Err("it is not installed; install infiniband-diags".to_owned()),
            Some(Err(error)) => Err(format!("it could not be started ({error})")),
            Some(Ok(ended)) if ended.status.is_none() => {
                Err(format!("it did not end within {} s; give a longer --timeout", limit.as_secs_f64()))
            }
            // ibqueryerrors ends with 1 on any count, and with 0 when it has seen nothing.
            Some(Ok(ended)) if ended.stdout.contains(sign) => Ok(ended.stdout),
            Some(Ok(ended)) => Err(format!(
                "it showed nothing ({}); run busbw as root, on a host with an active InfiniBand port",
                ended.last_words()
            )),
        };
        let (failure, command) = (output.as_ref().err().cloned(), [&[name], &words[..]].concat().join(" "));
        ToolRun { command, taken_at, output: output.unwrap_or_default(), failure }
    }
}

/// The tools live in `sbin`, which a user's PATH often lacks.
fn find(name: &str) -> Option<PathBuf> {
    let folders = env::var_os("PATH").map(|path| env::split_paths(&path).collect::<Vec<_>>()).unwrap_or_default();
    let folders = folders.into_iter().filter(|folder| folder.is_absolute()).chain(["/usr/sbin".into(), "/sbin".into()]);
    folders.map(|folder| folder.join(name)).find(|path| path.is_file())
}
