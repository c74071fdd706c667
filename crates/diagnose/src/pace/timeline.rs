//! The ranks, steps and calls of a job, in one form for every kind of evidence. Times are in microseconds.

use std::sync::Arc;

use busbw_model::{Bytes, Collective, RankList};

use super::Evidence;
use crate::statistics::{mean, median};

pub struct Timelines<'a> {
    pub evidence: Evidence,
    /// Whether the evidence shows which part of a call ran beside other work.
    pub knows_overlap: bool,
    pub rank_count: u32,
    pub groups: Vec<Group>,
    /// In the order of their numbers.
    pub ranks: Vec<Rank>,
    /// Appends the calls of a rank's steps. They are made anew each time, as all ranks' together would double the memory.
    pub read_calls: CallReader<'a>,
}

pub type CallReader<'a> = Box<dyn Fn(&Rank, &mut Vec<Call>) + 'a>;

pub struct Group {
    pub description: Option<Arc<str>>,
    /// `None` unless the evidence lists them all.
    pub members: Option<RankList>,
    pub size: Option<u32>,
    pub node_count: Option<u32>,
    pub is_on_host: bool,
}

pub struct Rank {
    pub number: u32,
    pub file: Arc<str>,
    /// The position of its recording or profile.
    pub origin: usize,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Default)]
pub struct Step {
    /// The same on the ranks of one stage.
    pub number: u32,
    /// The positions of its calls in the recording or profile.
    pub calls: std::ops::Range<usize>,
    pub length: f64,
    pub computing: Option<f64>,
    /// The time outside of calls.
    pub own: f64,
    pub waiting: f64,
    pub transfer: f64,
}

#[derive(Clone, Copy)]
pub struct Call {
    /// A position in [`Rank::steps`].
    pub step: usize,
    pub group: usize,
    /// The same for all members of the group. `None` for a send or a receive.
    pub pairing: Option<u64>,
    pub collective: Collective,
    pub size: Option<Bytes>,
    /// The other end of a send or a receive, by its number in the group.
    pub peer: Option<u32>,
    pub duration: f64,
    /// The part of it during which nothing else ran, or all of it if that is unknown.
    pub exposed: f64,
}

impl Timelines<'_> {
    pub fn step_count(&self) -> usize {
        median(self.ranks.iter().map(|rank| rank.steps.len() as f64)).map_or(0, |count| count as usize)
    }

    pub fn step_length(&self) -> Option<f64> {
        median(self.ranks.iter().filter_map(|rank| mean(rank.steps.iter().map(|step| step.length))))
    }

    pub fn has_most_ranks(&self) -> bool {
        2 * self.ranks.len() > self.rank_count as usize
    }

    pub fn has_all_ranks(&self) -> bool {
        self.ranks.len() == self.rank_count as usize
    }

    pub fn is_world(&self, group: usize) -> bool {
        self.groups[group].size.is_none_or(|size| size >= self.rank_count)
    }
}

impl Group {
    /// Groups of one kind, such as all tensor-parallel ones, have the same size and distance between their members.
    pub fn kind(&self) -> Kind {
        let distance = self.members.as_ref().and_then(|members| Some(members.get(1)?.abs_diff(members.get(0)?)));
        Kind { size: self.size, distance, node_count: self.node_count, is_on_host: self.is_on_host }
    }
}

/// The kind whose members are closest together comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    distance: Option<u32>,
    size: Option<u32>,
    node_count: Option<u32>,
    is_on_host: bool,
}
