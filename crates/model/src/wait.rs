//! Where each rank stood when a collective timed out, as PyTorch's watchdog tells it.

use std::{sync::Arc, time::Duration};

use crate::{Origin, Source};

/// A call that a rank had made and that did not end in time.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub origin: Origin,
    /// `None` where the log does not name it.
    pub group: Option<Group>,
    /// The rank's number within that group.
    pub member: Option<u32>,
    /// Counts the group's collectives, or for a send or a receive the rank's own such calls.
    pub sequence: u64,
    pub call: Call,
    /// How long it was allowed to take.
    pub timeout: Option<Duration>,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    /// All ranks of the job.
    World,
    /// Groups that were split from one parent may share a name. The description is the program's, such as `tensor`.
    Named { name: Arc<str>, description: Option<Arc<str>> },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call {
    /// As PyTorch names it: `ALLREDUCE`, `_ALLGATHER_BASE`, `RECV`.
    pub operation: Arc<str>,
    /// The elements that go in and that come out.
    pub elements: Option<(u64, u64)>,
}

/// A rank's counts of its calls in a group. It logs them when a call fails, and the world's on hearing that another's has.
#[derive(Clone, Debug, PartialEq)]
pub struct Tally {
    pub rank: u32,
    pub group: Group,
    /// `None` before the first.
    pub enqueued: Option<u64>,
    pub completed: Option<u64>,
    pub source: Source,
}

impl Wait {
    /// Without the group's name, a rank whose number in the group is its number in the job is taken to be in the world.
    pub fn likely_group(&self) -> Option<&Group> {
        let is_world = self.origin.rank.zip(self.member).is_none_or(|(rank, member)| rank == member);
        self.group.as_ref().or(is_world.then_some(&Group::World))
    }
}

impl Group {
    pub fn description(&self) -> Option<&Arc<str>> {
        if let Self::Named { description, .. } = self { description.as_ref() } else { None }
    }
}

impl Call {
    /// Sends and receives, alone or in a batch, differ between ranks by design.
    pub fn is_collective(&self) -> bool {
        !["SEND", "RECV", "COALESCED", "UNKNOWN"].iter().any(|name| self.operation.starts_with(name))
    }

    /// Whether every member must pass the same number of elements.
    pub fn has_one_size(&self) -> bool {
        ["ALLREDUCE", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE", "BROADCAST", "REDUCE"].contains(&&*self.operation)
    }

    /// Whether no member can finish it before all have entered it.
    pub fn needs_everyone(&self) -> bool {
        let name = self.operation.trim_start_matches('_');
        ["ALLREDUCE", "ALLGATHER", "REDUCE_SCATTER", "BARRIER"].iter().any(|kind| name.starts_with(kind))
    }

    /// With NCCL, a barrier is an all-reduce of one element.
    pub fn is_barrier(&self) -> bool {
        &*self.operation == "BARRIER" || &*self.operation == "ALLREDUCE" && self.elements == Some((1, 1))
    }
}
