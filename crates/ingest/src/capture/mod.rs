//! Replays captures and saved results into the model. A live run comes through here too.
//!
//! A fact's source is the file or the library call inside the capture, so a report reads the
//! same on the machine and from its capture.

pub mod cluster;
pub(crate) mod kfd;
mod network;
mod nvml;
mod pci;
mod results;
mod software;
mod system;
mod table;
pub(crate) mod tree;
mod view;

use std::io;

use busbw_model::{Cluster, HostName, InputProblem, LogTime, Machine, ProblemKind};
use busbw_stored::{
    Capture, MachinePart, Sample, ToolRun, cluster::ClusterRecord, processes::ProcessRecord, results::SavedResults,
};

use crate::reader::Evidence;

pub(crate) use self::table::CsvResults;
use self::view::View;
use crate::{
    Ingest,
    paste::Paste,
    reader::Found,
    resolve::{self, Digest},
};

/// A stored file that cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum StoredError {
    #[error("this {0} is cut off or damaged ({1}); copy the whole file again")]
    Damaged(&'static str, serde_json::Error),
    #[error("this {0} is of format {1}, from a later busbw; upgrade busbw to read it")]
    TooNew(&'static str, u64),
}

const CAPTURE_KEY: &str = "busbw_capture";
const RESULTS_KEY: &str = "busbw_bench";
const CLUSTER_KEY: &str = "busbw_cluster";
const PROCESSES_KEY: &str = "busbw_processes";
const KEYS: [&str; 4] = [CAPTURE_KEY, RESULTS_KEY, CLUSTER_KEY, PROCESSES_KEY];

/// Whether text that begins with `head` is a capture, a file of results or a record of a cluster run or of processes.
pub(crate) fn is_stored(head: &str) -> bool {
    head.trim_start().starts_with('{') && KEYS.iter().any(|key| head.contains(&format!("\"{key}\"")))
}

pub(crate) fn is_stored_value(json: &serde_json::Value) -> bool {
    KEYS.iter().any(|key| json.get(key).is_some())
}

/// Opens a capture, or a file of results as the capture that holds them.
pub fn open(json: impl io::Read) -> Result<(&'static str, Capture), StoredError> {
    capture_in(parse(io::BufReader::new(json))?)
}

/// The JSON of a stored file, if this release knows its version.
fn parse(json: impl io::Read) -> Result<serde_json::Value, StoredError> {
    // Whatever follows the JSON, such as a shell prompt, is not part of it.
    let mut reader = serde_json::Deserializer::from_reader(json);
    let json: serde_json::Value = serde::Deserialize::deserialize(&mut reader).map_err(damaged("file"))?;
    let check = |key, what, newest: u32| match json[key].as_u64() {
        Some(version) if version > newest.into() => Err(StoredError::TooNew(what, version)),
        _ => Ok(()),
    };
    check(CAPTURE_KEY, "capture", Capture::VERSION)?;
    check(RESULTS_KEY, "result", SavedResults::VERSION)?;
    check(CLUSTER_KEY, "record", ClusterRecord::VERSION)?;
    check(PROCESSES_KEY, "record", ProcessRecord::VERSION)?;
    Ok(json)
}

fn capture_in(json: serde_json::Value) -> Result<(&'static str, Capture), StoredError> {
    let (format, mut capture) = if json.get(RESULTS_KEY).is_none() {
        ("busbw-capture", serde_json::from_value(json).map_err(damaged("capture"))?)
    } else {
        let saved: SavedResults = serde_json::from_value(json).map_err(damaged("result"))?;
        ("busbw-bench", Capture { results: Some(saved.results), ..saved.capture.unwrap_or_default() })
    };
    capture.remove_secrets();
    Ok((format, capture))
}

fn damaged(what: &'static str) -> impl Fn(serde_json::Error) -> StoredError {
    move |error| StoredError::Damaged(what, error)
}

/// The machine as a capture's files and NVML's answers describe it, judged by `samples` alone.
pub fn machine(capture: &Capture, samples: &[Sample]) -> Machine {
    let view = View::new(capture, samples);
    let name = capture.file("/proc/sys/kernel/hostname").filter(|name| !name.is_empty());
    let mut machine = Machine { is_captured: capture.process.is_some(), ..Machine::named(name.map(HostName::new)) };
    pci::read(&view, &mut machine);
    system::read(&view, &mut machine);
    software::read(&view, &mut machine.software);
    nvml::read(&view, &mut machine);
    kfd::read(&view, &mut machine);
    network::read(&view, &mut machine);
    machine
}

impl Ingest {
    /// Reads a capture, a file of results or a cluster run's record from its JSON, and no byte after it.
    /// Tells whether it could.
    pub(crate) fn read_stored(&mut self, name: &str, json: impl io::Read) -> bool {
        let read = parse(json).and_then(|json| {
            if json.get(PROCESSES_KEY).is_some() {
                let record: ProcessRecord = serde_json::from_value(json).map_err(damaged("record"))?;
                let file = crate::printable(name).into();
                self.accept(&file, Digest::of_stored(&record), vec![crate::snapshot::processes::read(&file, &record)]);
                return Ok(());
            }
            if json.get(CLUSTER_KEY).is_none() {
                return capture_in(json).map(|(format, capture)| self.read_capture(name, format, &capture));
            }
            let record: ClusterRecord = serde_json::from_value(json).map_err(damaged("record"))?;
            let found =
                Found { format: busbw_model::Input::CLUSTER_RECORD, evidence: cluster::evidence(name, &record.entry) };
            self.accept(&crate::printable(name).into(), Digest::of_stored(&record), vec![found]);
            Ok(())
        });
        read.map_err(|error| self.problem(name, &error.to_string())).is_ok()
    }

    /// Reads a capture, and lists it among the inputs as `name` of the given format.
    pub fn read_capture(&mut self, name: &str, format: &'static str, capture: &Capture) {
        let mut evidence = Evidence::of_host(machine(capture, &capture.samples));
        if let Some(results) = &capture.results {
            results::read(results, &mut evidence);
        }
        for unseen in &capture.unseen {
            let needs_root = matches!(unseen.what, MachinePart::ConfigSpace | MachinePart::KernelLog);
            // A host that only manages the fabric has nothing of its own to judge.
            let is_observer = !capture.fabric.is_empty() && evidence.hosts[0].gpus.is_empty();
            let kind = if needs_root || is_observer { ProblemKind::Hidden } else { ProblemKind::Unread };
            self.note(InputProblem { kind, ..InputProblem::unread(name, unseen.to_string()) });
        }
        if let Some(failure) = capture.results.as_ref().and_then(|results| results.failure.as_ref()) {
            self.problem(name, &format!("the measurement ended early: {}", failure.message));
        }
        let host = evidence.hosts[0].name.clone();
        let file = crate::printable(name).into();
        let digest = Digest::of_stored(capture);
        if capture.redacted && host.as_ref().is_none_or(|name| name.as_str() == resolve::ANONYMOUS_HOST) {
            self.anonymous.insert(digest);
        }
        self.accept(&file, digest, vec![Found { format, evidence }]);

        let nccl_log = capture.results.as_ref().and_then(|results| results.nccl_log.as_deref());
        let topology = capture.file(VIRTUAL_TOPOLOGY);
        let texts = [("dmesg", capture.kernel_log.as_deref()), ("NCCL log", nccl_log), (VIRTUAL_TOPOLOGY, topology)];
        for (title, text) in texts {
            // A log with nothing of note in it is no problem, so only what is found is taken over.
            let Cluster { mut hosts, mut job, measurements, conflicts, .. } =
                crate::read_text(title, text.unwrap_or_default());
            for machine in &mut hosts {
                machine.name.clone_from(&host);
                // The mode that a log suggests is no reading beside that in sysfs. It is told again if there is none.
                machine.platform.iommu = Default::default();
            }
            // The log is that of a short test in a process of its own, which is no other job.
            job.ranks.iter_mut().for_each(|rank| (rank.pid, rank.host) = (None, host.clone()));
            let evidence = Evidence { hosts, job, measurements, conflicts, ..Evidence::default() };
            self.accept(&file, digest, vec![Found { format: Found::NO_FORMAT, evidence }]);
        }
        capture.fabric.iter().for_each(|run| self.read_tool_run(name, digest, host.as_ref(), run));
    }

    fn read_tool_run(&mut self, name: &str, digest: Digest, host: Option<&HostName>, run: &ToolRun) {
        if let Some(failure) = &run.failure {
            return self.problem(name, &format!("`{}` gave no evidence: {failure}", run.command));
        }
        let time = run.taken_at.map(LogTime::Zoned);
        let title = format!("{} at {}", run.command, time.and_then(LogTime::clock).unwrap_or_default());
        let mut paste = Paste::new(crate::printable(&title).into());
        paste.line(0, &format!("$ {}", run.command));
        (1..)
            .zip(run.output.lines())
            .filter(|(_, line)| !line.is_empty())
            .for_each(|(number, line)| paste.line(number, line));
        let (mut found, _) = paste.finish();
        for Found { evidence, .. } in &mut found {
            evidence.hosts.iter_mut().for_each(|machine| machine.name = host.cloned());
            evidence.fabric.sweeps.iter_mut().for_each(|seen| seen.sweep.time = time);
        }
        self.accept(&crate::printable(name).into(), digest, found);
    }
}

/// Where cloud images tell NCCL the layout that their hypervisor hides.
const VIRTUAL_TOPOLOGY: &str = "/run/nvidia-topologyd/virtualTopology.xml";

/// The evidence in one capture of this machine.
pub fn replay(capture: &Capture) -> Cluster {
    let mut ingest = Ingest::default();
    ingest.read_capture("this machine", "busbw-capture", capture);
    ingest.finish()
}
