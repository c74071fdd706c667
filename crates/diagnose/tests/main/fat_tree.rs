//! A simulated fat tree with faults in it. The search sees its bandwidths and its map, and nothing else.
//!
//! Nodes have eight GPUs with a NIC each. A run goes at the pace of its slowest link, times a
//! log-normal noise. Healthy uplinks carry all their nodes at once; the flows of one batch share
//! faulty ones equally.

use std::collections::{BTreeMap, BTreeSet};

use busbw_diagnose::fleet::{
    Ending, Fleet, GpuSet, Node, Part, Placement, Trial, locate,
    rounds::{self, Batch},
};
use busbw_model::Bytes;
use itertools::Itertools;

const GPUS: u32 = 8;
const NOISE: f64 = 0.03;
/// The share of its bandwidth that a fault leaves.
const MILDEST: f64 = 0.85;
const WORST: f64 = 0.4;
/// A node that is slow at times is so in this share of the batches.
const UNSTEADY: f64 = 1.0 / 3.0;
/// The usual test calls a pair slow below this share of the median.
const USUAL_THRESHOLD: f64 = 0.9;

pub struct FatTree {
    fleet: Fleet,
    per_leaf: usize,
    /// With the share of bandwidth that each leaves.
    faults: BTreeMap<Part, f64>,
    draws: (usize, usize),
}

/// What a search named, against what was there.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub right: usize,
    pub named: usize,
    pub present: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Score {
    /// Nodes and leaves. A path that is blamed counts as wrong.
    pub whole: Tally,
    /// GPUs and rails.
    pub within: Tally,
    pub usual: Tally,
    pub most_pair_rounds: usize,
    /// The fleets in which nothing was named, by the search and by the usual test.
    pub quiet: [usize; 2],
}

/// Searches `fleets` fleets of this size, each with its own seed.
pub fn score(nodes: usize, fleets: usize, is_faulty: bool) -> Score {
    let mut score = Score::default();
    for seed in 0..fleets {
        let mut tree = FatTree::new(nodes, seed);
        if is_faulty {
            tree.break_parts();
        }
        score.most_pair_rounds = score.most_pair_rounds.max(tree.search());
        let (parts, paths) = tree.blamed();
        let owners = |parts: &mut dyn Iterator<Item = &Part>| parts.map(|it| (it.node(), it.leaf())).collect();
        let gpus = |parts: &mut dyn Iterator<Item = &Part>| parts.filter_map(|it| it.node().zip(it.gpu())).collect();
        let usual = tree.two_rounds().into_iter().map(|node| (Some(node), None)).collect();
        score.whole.add(&owners(&mut parts.iter()), &owners(&mut tree.faults.keys()));
        score.whole.named += paths;
        score.within.add(&gpus(&mut parts.iter()), &gpus(&mut tree.faults.keys()));
        score.usual.add(&usual, &owners(&mut tree.faults.keys()));
        score.quiet[0] += usize::from(parts.is_empty() && paths == 0);
        score.quiet[1] += usize::from(usual.is_empty());
    }
    score
}

impl Tally {
    pub fn precision(self) -> f64 {
        self.right as f64 / self.named as f64
    }

    pub fn recall(self) -> f64 {
        self.right as f64 / self.present as f64
    }

    fn add<T: Ord>(&mut self, named: &BTreeSet<T>, present: &BTreeSet<T>) {
        self.right += named.intersection(present).count();
        self.named += named.len();
        self.present += present.len();
    }
}

impl FatTree {
    fn new(nodes: usize, seed: usize) -> Self {
        let per_leaf = if nodes < 256 { 8 } else { 32 };
        let node = |at| Node { gpus: (0..GPUS).collect(), leaves: vec![at / per_leaf], ..Node::default() };
        let fleet = Fleet { nodes: (0..nodes).map(node).collect(), trials: Vec::new() };
        Self { fleet, per_leaf, faults: BTreeMap::new(), draws: (1000 + seed, 0) }
    }

    /// Up to 5% of the nodes and of the leaves; where that is less than one leaf, one in every other fleet.
    fn break_parts(&mut self) {
        let (nodes, leaves) = (self.fleet.nodes.len(), self.fleet.nodes.len() / self.per_leaf);
        for _ in 0..=self.below(nodes / 20) {
            let (node, gpu) = (self.below(nodes), self.below(GPUS as usize) as u32);
            // A GPU's NVLink shows inside the node. Its PCIe link, its NIC's and the cable all cap the same rail.
            let part = match self.below(8) {
                0 | 1 => Part::Gpu(node, gpu),
                2 => Part::Unsteady(node),
                _ => Part::Rail(node, gpu),
            };
            self.damage(part);
        }
        for _ in 0..self.below((leaves / 20).max(1) + 1) {
            let leaf = self.below(leaves);
            self.damage(Part::Uplinks(leaf));
        }
    }

    /// A quarter of the faults are of the mildest kind, which is the hardest to find.
    fn damage(&mut self, part: Part) {
        let share = if self.below(4) == 0 { MILDEST } else { WORST + (MILDEST - WORST) * self.uniform() };
        self.faults.insert(part, share);
    }

    /// The stages of `busbw cluster run`. Returns the number of pair rounds.
    fn search(&mut self) -> usize {
        self.run(rounds::alone(&self.fleet), 3);
        rounds::within_nodes(&self.fleet).into_iter().for_each(|batch| self.run(batch, 3));
        let run_round = |round: &usize| {
            let batches = rounds::pairs(&self.fleet, *round);
            let is_needed = !batches.is_empty();
            batches.into_iter().for_each(|batch| self.run(batch, 1));
            is_needed
        };
        (0..).take_while(run_round).count()
    }

    /// Every part that the report would name, however unsure, and the number of paths.
    fn blamed(&self) -> (Vec<Part>, usize) {
        let faults = locate(&self.fleet);
        let elsewhere = faults.culprits.iter().flat_map(|culprit| {
            culprit
                .rivals
                .iter()
                .filter(|it| it.node() != culprit.part.node() || it.gpu().is_some())
                .chain([&culprit.part])
        });
        let uncleared =
            faults.leftovers.iter().flat_map(|it| &it.uncleared).map(|placement| Part::Network(placement.node));
        (
            elsewhere.copied().chain(uncleared).collect(),
            faults.leftovers.iter().filter(|it| it.uncleared.is_empty()).count(),
        )
    }

    /// The usual test: whole nodes in neighbouring pairs, then each of a slow pair with one of a fast pair.
    fn two_rounds(&mut self) -> Vec<usize> {
        let first = (0..self.fleet.nodes.len()).tuples().collect_vec();
        let rates = self.whole_pairs(&first);
        let least = USUAL_THRESHOLD * rates.iter().copied().sorted_by(f64::total_cmp).nth(rates.len() / 2).unwrap();
        let nodes = |is_slow| {
            let pairs = first.iter().zip(&rates).filter(move |(_, rate)| (**rate < least) == is_slow);
            pairs.flat_map(|(&(a, b), _)| [a, b])
        };
        let second = nodes(true).zip(nodes(false)).collect_vec();
        second.iter().zip(self.whole_pairs(&second)).filter(|(_, rate)| *rate < least).map(|(pair, _)| pair.0).collect()
    }

    fn whole_pairs(&mut self, pairs: &[(usize, usize)]) -> Vec<f64> {
        let batch = pairs.iter().map(|&(a, b)| vec![self.fleet.whole(a), self.fleet.whole(b)]).collect();
        self.paces(&batch).into_iter().map(|pace| pace * self.noise()).collect()
    }

    fn run(&mut self, batch: Batch, collectives: usize) {
        let paces = self.paces(&batch);
        for (placements, pace) in batch.into_iter().zip(paces) {
            for collective in 0..collectives {
                let kind = (placements.len() * 16 + placements[0].gpus.count()) * 4 + collective;
                let ending = Ending::Rates(vec![(Bytes::gib(1), pace * self.noise())]);
                self.fleet.trials.push(Trial { kind, placements: placements.clone(), ending });
            }
        }
    }

    /// Each run's share of the healthy bandwidth.
    fn paces(&mut self, batch: &Batch) -> Vec<f64> {
        let unsteady = self.faults.keys().copied().filter(|part| matches!(part, Part::Unsteady(_))).collect_vec();
        let resting = unsteady.into_iter().filter(|_| self.uniform() >= UNSTEADY).collect_vec();
        let left = |placements: &[Placement]| {
            let leaves = placements.iter().map(|placement| placement.node / self.per_leaf).dedup().collect_vec();
            if leaves.len() > 1 { leaves } else { Vec::new() }
        };
        let flows = batch.iter().flat_map(|placements| left(placements)).counts();
        let share = |part| self.faults.get(&part).copied().filter(|_| !resting.contains(&part)).unwrap_or(1.0);
        let pace = |placements: &Vec<Placement>| {
            let of_placement = |&Placement { node, gpus }: &Placement| {
                let of_gpu = |gpu| {
                    let inside = if gpus == GpuSet::one(gpu) { 1.0 } else { share(Part::Gpu(node, gpu)) };
                    inside.min(if placements.len() > 1 { share(Part::Rail(node, gpu)) } else { 1.0 })
                };
                gpus.iter().map(of_gpu).fold(share(Part::Unsteady(node)), f64::min)
            };
            let of_leaf = |leaf| share(Part::Uplinks(leaf)) * self.per_leaf as f64 / flows[&leaf] as f64;
            placements.iter().map(of_placement).chain(left(placements).into_iter().map(of_leaf)).fold(1.0, f64::min)
        };
        batch.iter().map(pace).collect()
    }

    /// By the method of Box and Muller.
    fn noise(&mut self) -> f64 {
        let radius = (-2.0 * (1.0 - self.uniform()).ln()).sqrt();
        (NOISE * radius * (std::f64::consts::TAU * self.uniform()).cos()).exp()
    }

    fn below(&mut self, limit: usize) -> usize {
        (self.uniform() * limit as f64) as usize
    }

    fn uniform(&mut self) -> f64 {
        self.draws.1 += 1;
        (rounds::shuffled(self.draws.0, self.draws.1) >> 11) as f64 / (1u64 << 53) as f64
    }
}
