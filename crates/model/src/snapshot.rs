//! What was seen of a job's processes while they ran: their states, their stacks, and NCCL's own status reports.
//!
//! None of it shows by itself that the job had stopped making progress.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use crate::{HostName, LogTime, Origin, Source, merge_fields};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshots {
    /// One for each node that `busbw job` watched.
    pub nodes: Vec<WatchedNode>,
    /// One for each look at a process's main thread.
    pub stacks: Vec<Stack>,
    pub ras: Vec<RasReport>,
}
merge_fields!(Snapshots: nodes, stacks, ras);

/// One node's share of a job, over a few seconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WatchedNode {
    pub host: Option<HostName>,
    /// RAS names a node by one of these. They are text to compare, never places to connect to.
    pub addresses: Vec<IpAddr>,
    pub watched: Duration,
    /// When the first rank started, by the clock of the kernel's log.
    pub started: Option<LogTime>,
    /// The job's ranks on all nodes.
    pub rank_count: Option<u32>,
    /// NCCL's RAS service can be asked there.
    pub has_ras: bool,
    /// The node itself did not answer the scheduler, so nothing else is known of it.
    pub is_unreachable: bool,
    /// The ranks that the launcher started here.
    pub started_ranks: Vec<u32>,
    pub processes: Vec<WatchedProcess>,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WatchedProcess {
    pub origin: Origin,
    /// Its number inside its container, which is the one that NCCL prints.
    pub inner_pid: Option<u32>,
    pub activity: Activity,
    pub uses_gpu: bool,
    /// The bytes that it read and wrote meanwhile.
    pub file_traffic: u64,
    /// It can be told to write a dump of its flight recorder.
    pub has_dump_pipe: bool,
    /// If it was told to twice, whether it had made a call in between.
    pub has_dump_changed: Option<bool>,
    pub source: Source,
}

/// What a main thread did all the while that it was watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// By a signal or a debugger.
    Stopped,
    Ended,
    /// In a wait that no signal ends, as for a disk, a file server or a driver.
    StuckInKernel,
    /// In a timed sleep, which it seldom or never left.
    Sleeping,
    /// In short sleeps, one after the other, as some libraries wait for a collective.
    Polling,
    /// In any other wait, which it never left.
    Blocked,
    /// It never gave up the CPU. A thread that waits for a GPU does this too.
    Running,
    /// It ran and waited by turns.
    Varied,
}

/// The main thread of a Python process, as py-spy saw it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stack {
    pub origin: Origin,
    pub state: ThreadState,
    /// Innermost first.
    pub frames: Vec<Frame>,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ThreadState {
    #[default]
    Idle,
    /// On a CPU, without the interpreter's lock.
    InNativeCode,
    InPython,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: Arc<str>,
    /// py-spy's text gives it from the package's own folder on. For a native frame it may be a library.
    pub file: Arc<str>,
    pub line: Option<u32>,
}

/// One answer of the RAS service that every NCCL process has run since 2.24.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RasReport {
    /// The JSON form lists every rank. The text names only minorities, and counts the rest.
    pub lists_all: bool,
    /// The GPUs of all processes that RAS knows.
    pub gpu_count: Option<u32>,
    /// The processes of each node, if all have as many.
    pub processes_per_node: Option<u32>,
    pub processes: Vec<RasProcess>,
    pub communicators: Vec<Communicator>,
    pub source: Source,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RasProcess {
    /// RAS itself tells only the pid. The rest comes from other inputs, or from a communicator of all ranks.
    pub origin: Origin,
    pub address: Option<IpAddr>,
    pub answer: RasAnswer,
    /// One of its communicators has failed.
    pub has_error: bool,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum RasAnswer {
    #[default]
    Given,
    Missing,
    /// It has been out of reach for a minute.
    ConsideredDead,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Communicator {
    pub hash: u64,
    pub size: Option<u32>,
    /// For each number within the communicator, a position in [`RasReport::processes`].
    pub members: BTreeMap<u32, usize>,
    /// By the kind of collective, as NCCL names it. Sends and receives are not counted.
    pub launches: BTreeMap<Arc<str>, Vec<Launches>>,
}

/// The members that had launched one number of collectives. A launch need not have started on the GPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Launches {
    pub count: u64,
    pub member_count: u32,
    /// Those that the report names, as positions in [`RasReport::processes`].
    pub processes: Vec<usize>,
    pub source: Source,
}

impl Snapshots {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.stacks.is_empty() && self.ras.is_empty()
    }

    /// Every place at which a host is named.
    pub fn hosts_mut(&mut self) -> impl Iterator<Item = &mut Option<HostName>> {
        let of_nodes = self.nodes.iter_mut().flat_map(|node| {
            std::iter::once(&mut node.host).chain(node.processes.iter_mut().map(|process| &mut process.origin.host))
        });
        of_nodes.chain(self.stacks.iter_mut().map(|stack| &mut stack.origin.host))
    }

    pub fn watched_processes(&self) -> impl Iterator<Item = &WatchedProcess> + Clone {
        self.nodes.iter().flat_map(|node| &node.processes)
    }
}
