//! Takes a capture of this machine, at rest or under a short load.

use std::{path::PathBuf, thread, time::Duration};

use busbw_bench::{
    Outcome,
    plan::{Extent, Sizes, Step, Sweeps, Task},
};
use busbw_host::{
    capture::Recording,
    fabric::{self, LocalPort},
};
use busbw_model::{
    Bytes,
    machine::{LinkLayer, PortState},
};
use busbw_stored::{Capture, results::FailureKind};

use crate::bench::{BenchOptions, Leader, Progress, with_smoke_test};

/// How to read this machine.
#[derive(Clone, Debug)]
pub struct LiveOptions {
    /// Where `/sys` and `/proc` lie.
    pub root: PathBuf,
    /// The least time between the two readings of each error counter.
    pub interval: Duration,
    /// How long a driver may take to answer.
    pub timeout: Duration,
}

impl Default for LiveOptions {
    fn default() -> Self {
        Self { root: "/".into(), interval: Duration::from_millis(100), timeout: Duration::from_secs(30) }
    }
}

/// Reads this machine. What cannot be read is listed in the capture.
pub fn capture(options: &LiveOptions) -> Capture {
    let mut recording = Recording::start(&options.root, options.timeout);
    recording.ask_library_versions();
    thread::sleep(options.interval.saturating_sub(recording.elapsed()));
    let samples = vec![recording.sample(Vec::new())];
    Capture { samples, ..recording.finish() }
}

/// Adds what the fabric's own tools show from this machine, read twice and `interval` apart.
pub fn add_fabric(capture: &mut Capture, interval: Duration, limit: Duration) {
    let machine = busbw_ingest::capture::machine(capture, &[]);
    let ports = machine.nics.iter().filter(|nic| nic.is_rdma() && !nic.manages_switches);
    // A port that no subnet manager has served can still walk its fabric.
    let ports = ports.filter(|nic| nic.state.value() != Some(PortState::Down)).map(|nic| LocalPort {
        device: nic.name.clone(),
        number: nic.port.unwrap_or(1),
        guid: nic.guid.value(),
        is_infiniband: nic.link_layer.value() == Some(LinkLayer::InfiniBand),
    });
    capture.fabric = fabric::survey(&ports.collect::<Vec<_>>(), interval, limit);
}

/// Reads this machine while its links are loaded, then runs a short all-reduce if there are
/// several GPUs. It is an error if nothing could be measured; a later failure is part of the results.
pub fn measure(options: &LiveOptions, force: bool, progress: &mut dyn Progress) -> Outcome<Capture> {
    let sizes = Sizes { min: Bytes::kib(16), max: Some(Bytes::gib(1)), step: Step::Factor(16) };
    let mut bench =
        BenchOptions { force, root: options.root.clone(), ..BenchOptions::new(vec![Task::Links(Extent::Short)]) };
    bench.deadlines.phase = options.timeout;
    bench.with_several_gpus = with_smoke_test(Sweeps { sizes, ..Sweeps::default() });
    let capture = Leader::alone(bench)?.run(progress);
    match capture.results.as_ref().and_then(|results| Some((results, results.failure.as_ref()?))) {
        Some((results, failure))
            if failure.kind == FailureKind::Interrupted || (failure.kind.is_setup() && results.links.is_empty()) =>
        {
            Err(Box::new(failure.clone()))
        }
        _ => Ok(capture),
    }
}
