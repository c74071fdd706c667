//! The last calls of each rank, from the dumps of PyTorch's flight recorder.

mod groups;

use std::sync::Arc;

pub use self::groups::{Group, GroupId, Groups};
use crate::{Bytes, LogTime, RankList, Source};

/// The name of the group of all ranks.
const WORLD: &str = "0";

/// What one process recorded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    pub rank: u32,
    pub file: Arc<str>,
    pub groups: Vec<RecordedGroup>,
    /// The distinct calls. A training loop repeats a few, so entries only point at them.
    pub calls: Vec<RecordedCall>,
    /// Oldest first. The recorder is a ring, so each rank's may start elsewhere.
    pub entries: Vec<Entry>,
    /// How long a call may take before the watchdog ends the job.
    pub timeout_ms: Option<u64>,
}

/// A process group, as one of its members knows it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecordedGroup {
    /// Groups that were split from one parent may share it.
    pub name: Arc<str>,
    /// What the program calls it, such as `tensor`.
    pub description: Option<Arc<str>>,
    /// By their numbers in the job, in the order of their numbers in the group.
    pub members: Option<RankList>,
    /// The number of the last call that the rank made in it, which outlasts the entry. It counts sends too.
    pub last_enqueued: Option<u64>,
    /// Sends and receives take their numbers from the collectives' counter, so members' numbers need not agree.
    pub has_one_counter: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RecordedCall {
    /// A position in [`Recording::groups`].
    pub group: u32,
    /// As PyTorch names it, less backend and peers: `all_reduce`, `_all_gather_base`, `send`.
    pub operation: Arc<str>,
    pub partner: Partner,
    /// The host itself does the work, as with Gloo, and no GPU.
    pub is_on_host: bool,
    pub input_elements: u64,
    pub output_elements: u64,
    /// As PyTorch names it: `Float`, `BFloat16`.
    pub element_type: Option<Arc<str>>,
    /// The innermost frame that is in no installed package.
    pub own_code: Option<CodeLine>,
    /// Tells apart calls that were made through different stacks. It is 0 without a stack.
    pub stack: u64,
}

/// With whom a call exchanges data. A peer goes by its number in the group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Partner {
    AllMembers,
    SendsTo(u32),
    ReceivesFrom(u32),
    /// A receive from any rank, or a batch whose parts are not recorded.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CodeLine {
    pub file: Arc<str>,
    pub line: u32,
    pub function: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    /// When the host made the call, in nanoseconds since 1970 by that host's clock.
    pub created_ns: i64,
    /// Counts the group's collectives, so it pairs the entries of its members. It means nothing for a send or a receive.
    pub sequence: u32,
    /// A position in [`Recording::calls`].
    pub call: u32,
    /// The kernel's time, waiting included. It is 0 unless `TORCH_NCCL_ENABLE_TIMING` was set or the host did the work.
    pub duration_ms: f32,
    /// How long after the call the watchdog saw it finished, or 0. It looks only every 100 ms.
    pub seen_after_ms: u16,
    pub state: CallState,
    /// It was made in one batch with the entry before it, and they end together.
    pub continues_batch: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CallState {
    /// Without `TORCH_NCCL_ENABLE_TIMING`, a call that is running reads this too.
    Enqueued,
    Started,
    Finished,
}

impl Recording {
    pub fn call(&self, entry: &Entry) -> &RecordedCall {
        &self.calls[entry.call as usize]
    }

    pub fn group(&self, call: &RecordedCall) -> &RecordedGroup {
        &self.groups[call.group as usize]
    }

    /// The number of ranks in the job, if the dump lists them.
    pub fn job_size(&self) -> Option<usize> {
        self.groups.iter().find(|group| group.is_world())?.members.as_ref().map(RankList::len)
    }

    /// A dump has no lines, so the caller words the quote.
    pub fn source(&self, quote: &str) -> Source {
        Source::new(self.file.clone(), None, quote)
    }
}

impl RecordedGroup {
    pub fn is_world(&self) -> bool {
        &*self.name == WORLD
    }
}

impl Entry {
    pub fn time(&self) -> Option<LogTime> {
        jiff::Timestamp::from_nanosecond(self.created_ns.into()).ok().map(LogTime::Zoned)
    }
}

impl RecordedCall {
    /// Whether no member can finish it before all have entered it.
    pub fn needs_everyone(&self) -> bool {
        let name = self.operation.trim_start_matches('_');
        let kinds = ["all_reduce", "allreduce", "all_gather", "allgather", "reduce_scatter", "barrier"];
        self.partner == Partner::AllMembers && kinds.iter().any(|kind| name.starts_with(kind))
    }

    /// The number of elements in which all members must agree, for a call that has one.
    pub fn common_size(&self) -> Option<u64> {
        match self.operation.trim_start_matches('_') {
            "all_gather" | "all_gather_base" | "all_gather_into_tensor_coalesced" => Some(self.output_elements),
            "all_reduce"
            | "allreduce_coalesced"
            | "broadcast"
            | "reduce"
            | "reduce_scatter"
            | "reduce_scatter_base"
            | "reduce_scatter_tensor_coalesced" => Some(self.input_elements),
            _ => None,
        }
    }

    /// As nccl-tests counts it: the whole result of an all-gather.
    pub fn size(&self) -> Option<Bytes> {
        Bytes::of_elements(self.input_elements.max(self.output_elements), self.element_type.as_deref()?)
    }

    /// Without what only tells PyTorch's variants apart: `all_gather` for `_all_gather_base`.
    pub fn operation_in_words(&self) -> &str {
        if self.is_barrier() { "barrier" } else { self.operation.trim_start_matches('_').trim_end_matches("_base") }
    }

    pub fn is_barrier(&self) -> bool {
        self.operation.ends_with("barrier")
    }
}

impl CodeLine {
    /// Whether a file is part of Python or of an installed package, and so not the user's own code.
    pub fn is_installed(file: &str) -> bool {
        let parts = ["site-packages", "dist-packages", "/lib/python", "/lib64/python", "\\lib\\python", "/torch/"];
        file.starts_with('<') || file.ends_with(".pyx") || parts.iter().any(|part| file.contains(part))
    }
}

impl std::fmt::Display for CodeLine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{} in {}", self.file, self.line, self.function)
    }
}
