//! Runs on a fleet, reduced to who took part and what came of it.

use busbw_model::Bytes;

/// All that the search for faults sees.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    pub nodes: Vec<Node>,
    pub trials: Vec<Trial>,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub gpus: GpuSet,
    /// The leaf switch of each GPU's NIC, or one for them all, or none without a map.
    pub leaves: Vec<usize>,
    /// The same for nodes whose leaves share their spines, where a map shows those.
    pub pod: Option<u32>,
    /// It is dead or out of reach, which explains every run that failed with it.
    pub is_lost: bool,
}

#[derive(Clone, Debug)]
pub struct Trial {
    /// Only trials of one kind are compared: the same collective and settings on as many like GPUs and nodes.
    pub kind: usize,
    /// In the order of the nodes.
    pub placements: Vec<Placement>,
    pub ending: Ending,
}

/// One node's part in a trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Placement {
    pub node: usize,
    pub gpus: GpuSet,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    /// Bus bandwidth in GB/s, from the smallest size to the largest.
    Rates(Vec<(Bytes, f64)>),
    Failed,
    WrongData,
}

/// GPUs of one node, by number. Those beyond the first 64 share a place with one of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GpuSet(u64);

impl GpuSet {
    pub fn iter(self) -> impl Iterator<Item = u32> + Clone {
        let rests = std::iter::successors(Some(self.0), |rest| Some(rest & rest.wrapping_sub(1)));
        rests.take_while(|&rest| rest != 0).map(u64::trailing_zeros)
    }

    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn one(gpu: u32) -> Self {
        Self(1 << (gpu % u64::BITS))
    }
}

impl FromIterator<u32> for GpuSet {
    fn from_iter<I: IntoIterator<Item = u32>>(gpus: I) -> Self {
        Self(gpus.into_iter().fold(0, |set, gpu| set | Self::one(gpu).0))
    }
}

impl Fleet {
    /// The leaves that a placement's traffic enters. One may come more than once.
    pub fn leaves(&self, placement: Placement) -> impl Iterator<Item = usize> + Clone {
        let leaves = &self.nodes[placement.node].leaves;
        let is_by_gpu = leaves.len() > 1;
        placement
            .gpus
            .iter()
            .take(if is_by_gpu { usize::MAX } else { 1 })
            .filter_map(move |gpu| leaves.get(if is_by_gpu { gpu as usize } else { 0 }).copied())
    }

    /// Whether some traffic must leave this leaf for another.
    pub fn leaves_leaf(&self, placements: &[Placement], leaf: usize) -> bool {
        let is_elsewhere = |&placement: &Placement| {
            self.leaves(placement).next().is_some() && self.leaves(placement).all(|it| it != leaf)
        };
        placements.iter().any(is_elsewhere)
    }

    pub fn crosses_leaves(&self, placements: &[Placement]) -> bool {
        placements
            .iter()
            .find_map(|&placement| self.leaves(placement).next())
            .is_some_and(|leaf| self.leaves_leaf(placements, leaf))
    }

    /// A node with all its GPUs.
    pub fn whole(&self, node: usize) -> Placement {
        Placement { node, gpus: self.nodes[node].gpus }
    }
}
