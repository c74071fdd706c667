//! Finds the fewest parts whose faults explain the slow and failed runs.
//!
//! This is noisy group testing. Each sample weighs for or against every part that it crossed, as
//! the logarithm of a likelihood ratio. The part with the most weight is blamed, the samples that
//! it explains stop counting against others, and so on while any part outweighs the price of
//! naming it. What is left belongs to the path between two nodes, or to nodes not yet told apart.

use std::collections::{BTreeMap, BinaryHeap, HashMap};

use itertools::Itertools;

use super::{
    baseline::{Baseline, Outcome, Sample},
    trial::{Fleet, GpuSet, Placement},
    unsteady,
};

/// The least that a fault worth naming costs, in the logarithm: about 10%.
const LEAST_FAULT: f64 = 0.11;
/// A fast run clears a part more surely than a slow one, which has other explanations, accuses it.
const CLEARING: f64 = 1.5;
/// A node may die halfway, so the runs that it finished say little against that.
const CLEARING_OF_DEATH: f64 = 0.3;
/// Weights closer than this do not tell two parts apart, and one above its negative does not clear a part.
const TOSS_UP: f64 = 2.0;

/// Something that can be at fault. On a tie the earlier kind is blamed, since it claims less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Part {
    /// Whatever makes runs with a node fail.
    Running(usize),
    /// The links between a node's GPUs.
    Inside(usize),
    /// A node's way to the network.
    Network(usize),
    /// One GPU's links to the others of its node.
    Gpu(usize, u32),
    /// One GPU's way to the network: its PCIe link, its NIC and the cable.
    Rail(usize, u32),
    /// Whatever slows a node at some times and not at others.
    Unsteady(usize),
    Uplinks(usize),
    /// A leaf switch, even between its own nodes.
    Leaf(usize),
}

#[derive(Clone, Debug)]
pub struct Culprit {
    pub part: Part,
    /// The slow or failed samples that it explains, and how many fine ones crossed it.
    pub samples: Vec<usize>,
    pub fine: usize,
    /// Other parts that would explain them as well.
    pub rivals: Vec<Part>,
    /// Whether it would stand with one sample fewer.
    pub is_firm: bool,
}

/// A slow or failed sample that no culprit explains.
#[derive(Clone, Debug)]
pub struct Leftover {
    pub sample: usize,
    /// The placements that no fine run has cleared. With none, the path is at fault.
    pub uncleared: Vec<Placement>,
    /// It used one GPU of each node, and the same nodes were fine on others.
    pub is_one_rail: bool,
}

#[derive(Clone, Debug)]
pub struct LocatedFaults {
    pub baseline: Baseline,
    pub culprits: Vec<Culprit>,
    pub leftovers: Vec<Leftover>,
    /// Parts that more runs could still convict or clear.
    pub unsettled: Vec<Part>,
    /// For each sample, whether it is slow or failed beyond reasonable doubt.
    pub is_bad: Vec<bool>,
}

/// The parts that some doubtful sample crossed, each with the weight of every sample that crossed it.
struct Search<'a> {
    fleet: &'a Fleet,
    samples: &'a [Sample],
    parts: BTreeMap<Part, Vec<(usize, f64)>>,
    /// The samples that a part may slow without having to.
    excuses: HashMap<Part, Vec<usize>>,
    /// How many culprits explain each sample.
    explained: Vec<u32>,
    /// The weight that a part needs. It grows with the fleet, so that false alarms do not.
    price: f64,
}

pub fn locate(fleet: &Fleet) -> LocatedFaults {
    let baseline = Baseline::of(fleet);
    let weights = baseline.samples.iter().map(|sample| weight(sample, baseline.noise(sample))).collect_vec();
    let mut search = Search::new(fleet, &baseline.samples, &weights);
    let culprits = search.culprits();
    let culprits = search.with_unsteady(culprits, &weights);
    let mut is_bad = weights.iter().map(|&weight| weight > search.price).collect_vec();
    culprits.iter().flat_map(|culprit| &culprit.samples).for_each(|&sample| is_bad[sample] = true);
    let (leftovers, unsettled) = (search.leftovers(&weights), search.unsettled(&culprits));
    LocatedFaults { baseline, culprits, leftovers, unsettled, is_bad }
}

/// How much likelier a result is with a fault than with noise alone, as a logarithm.
fn weight(sample: &Sample, noise: f64) -> f64 {
    /// Faults cost anything up to about half, and the logistic curve of this slope is close to the normal one.
    const FAULT_DENSITY: f64 = 2.0;
    const SLOPE: f64 = 1.7;
    let level = match sample.outcome {
        Outcome::Level(level) => level.min(0.0),
        Outcome::Peerless => return 0.0,
        Outcome::Failed | Outcome::WrongData => return f64::MAX,
    };
    let faulty = FAULT_DENSITY.ln() - (SLOPE * (level + LEAST_FAULT) / noise).exp().ln_1p();
    let healthy = -0.5 * (level / noise).powi(2) - (noise * std::f64::consts::TAU.sqrt()).ln();
    faulty - healthy
}

impl<'a> Search<'a> {
    fn new(fleet: &'a Fleet, samples: &'a [Sample], weights: &[f64]) -> Self {
        let price = ((samples.len() as f64).ln() + 1.5).max(5.0);
        let (parts, excuses, explained) = (BTreeMap::new(), HashMap::new(), vec![0; samples.len()]);
        let mut search = Self { fleet, samples, parts, excuses, explained, price };
        let doubtful = samples.iter().zip(weights).filter(|(_, weight)| **weight > -TOSS_UP);
        let mut parts: HashMap<_, _> =
            doubtful.flat_map(|(sample, _)| search.crossed(sample)).map(|part| (part, Vec::new())).collect();
        let nodes = |at: usize| samples[at].placements.iter().map(|placement| placement.node).collect_vec();
        let order = (0..samples.len()).sorted_by_cached_key(|&at| nodes(at)).collect_vec();
        for together in order.chunk_by(|&a, &b| samples[a].has_nodes_of(&samples[b])) {
            let is_all_slow = together.iter().all(|&at| weights[at] > 0.0);
            for &at in together {
                for part in search.crossed(&samples[at]) {
                    // One bad path slows all that runs between the same nodes, so those samples share one vote.
                    let is_shared = samples[at].spans_nodes() && (is_all_slow || !matches!(part, Part::Rail(..)));
                    let votes = if is_shared { together.len() as f64 } else { 1.0 };
                    if let Some(crossings) = parts.get_mut(&part) {
                        crossings.push((at, search.bounded(part, &samples[at], weights[at]) / votes));
                    }
                }
                if weights[at] > -TOSS_UP {
                    search.note_excuses(at);
                }
            }
        }
        search.parts = parts.into_iter().collect();
        search
    }

    /// The parts whose fault would have shown in a sample.
    fn crossed(&self, sample: &Sample) -> Vec<Part> {
        let mut parts = Vec::with_capacity(10);
        for &placement in &sample.placements {
            let Placement { node, gpus } = placement;
            parts.push(Part::Running(node));
            if sample.spans_nodes() && placement != self.fleet.whole(node) {
                parts.extend(gpus.iter().map(|gpu| Part::Rail(node, gpu)));
            }
            if sample.has_broken() {
                continue;
            } else if !sample.spans_nodes() {
                parts.push(Part::Inside(node));
                parts.extend(gpus.iter().map(|gpu| Part::Gpu(node, gpu)));
                continue;
            }
            parts.push(Part::Network(node));
            parts.extend(self.fleet.leaves(placement).map(Part::Leaf));
        }
        parts.sort();
        parts.dedup();
        let left = |part: &Part| match *part {
            Part::Leaf(leaf) if self.fleet.leaves_leaf(&sample.placements, leaf) => Some(Part::Uplinks(leaf)),
            _ => None,
        };
        parts.extend(parts.iter().filter_map(left).collect_vec());
        parts
    }

    /// A job across nodes may or may not be held back by one rail, or by the links inside a node.
    fn note_excuses(&mut self, at: usize) {
        let sample = &self.samples[at];
        for &Placement { node, gpus } in sample.placements.iter().filter(|_| sample.spans_nodes()) {
            let each = gpus.iter().flat_map(|gpu| [Part::Gpu(node, gpu), Part::Rail(node, gpu)]);
            let within = each.chain([Part::Inside(node)]).filter(|_| gpus.count() > 1);
            // A link that is bad enough makes runs time out.
            let on_the_way = gpus.iter().map(|gpu| Part::Rail(node, gpu)).chain([Part::Network(node)]);
            for part in within.chain(on_the_way.filter(|_| sample.outcome == Outcome::Failed)) {
                self.excuses.entry(part).or_default().push(at);
            }
        }
    }

    /// One run between nodes never convicts either, since the path could be at fault.
    fn bounded(&self, part: Part, sample: &Sample, weight: f64) -> f64 {
        let most = self.price - 1.0;
        match part {
            Part::Running(_) if !sample.has_broken() => -CLEARING_OF_DEATH * most,
            _ => weight.clamp(-CLEARING * most, if sample.spans_nodes() { most } else { self.price + most }),
        }
    }

    /// The weight of a part, leaving out what more than `own` culprits explain.
    fn score(&self, part: Part, own: u32) -> f64 {
        let counted = self.parts[&part].iter().filter(|&&(at, weight)| weight < 0.0 || self.explained[at] <= own);
        counted.map(|(_, weight)| weight).sum()
    }

    fn mark(&mut self, part: Part, change: i32) {
        let crossed = self.parts[&part].iter().filter(|(_, weight)| *weight > 0.0).map(|(at, _)| at);
        for &at in crossed.chain(self.excuses.get(&part).into_iter().flatten()) {
            self.explained[at] = self.explained[at].saturating_add_signed(change);
        }
    }

    fn culprits(&mut self) -> Vec<Culprit> {
        // Scores only fall, so one that is still the highest when worked out again is the best.
        let entry = |search: &Self, part| ((search.score(part, 0) * 1e6) as i64, std::cmp::Reverse(part));
        let mut queue: BinaryHeap<_> = self.parts.keys().map(|&part| entry(self, part)).collect();
        let mut blamed = Vec::new();
        while let Some(first) = queue.pop().filter(|(score, _)| *score as f64 > self.price * 1e6) {
            let part = first.1.0;
            if entry(self, part) == first {
                self.mark(part, 1);
                blamed.push(part);
            } else {
                queue.push(entry(self, part));
            }
        }
        blamed.retain(|&part| self.still_stands(part));
        blamed.into_iter().map(|part| self.culprit(part)).collect()
    }

    /// A node that is slow at times may by chance look like a bad rail of its own, or of its partners'.
    fn with_unsteady(&mut self, mut culprits: Vec<Culprit>, weights: &[f64]) -> Vec<Culprit> {
        let is_slow = |at: usize| weights[at] > 0.0 && !self.samples[at].has_broken();
        let left = (0..weights.len()).filter(|&at| is_slow(at) && weights[at] > self.price && self.explained[at] == 0);
        let nodes = unsteady::nodes(self.samples, &left.collect_vec(), &culprits, self.fleet.nodes.len());
        if nodes.is_empty() {
            return culprits;
        }
        let is_unsteady = |node: &usize| nodes.binary_search(node).is_ok();
        let runs =
            self.samples.iter().enumerate().flat_map(|(at, it)| it.placements.iter().map(move |it| (it.node, at)));
        let runs = runs.filter(|(node, _)| is_unsteady(node)).into_group_map();
        let culprit = |&node: &usize| {
            let (samples, fine): (Vec<_>, Vec<_>) = runs[&node].iter().partition(|&&at| is_slow(at));
            let is_firm = samples.len() > 2;
            Culprit { part: Part::Unsteady(node), samples, fine: fine.len(), rivals: Vec::new(), is_firm }
        };
        let found = nodes.iter().map(culprit).collect_vec();
        found.iter().flat_map(|culprit| &culprit.samples).for_each(|&at| self.explained[at] += 1);
        culprits.retain(|culprit| self.still_stands(culprit.part));
        self.parts
            .retain(|part, _| matches!(part, Part::Running(_)) || !part.node().is_some_and(|node| is_unsteady(&node)));
        culprits.into_iter().chain(found).collect()
    }

    /// Takes the blame off a part that others have explained away.
    fn still_stands(&mut self, part: Part) -> bool {
        let stands = self.score(part, 1) > self.price;
        self.mark(part, if stands { 0 } else { -1 });
        stands
    }

    fn culprit(&mut self, part: Part) -> Culprit {
        self.mark(part, -1);
        let score = self.score(part, 0);
        let (against, fine): (Vec<_>, Vec<_>) = self.parts[&part].iter().partition(|(_, weight)| *weight > 0.0);
        let own = against.iter().map(|&(at, _): &(usize, f64)| at).filter(|&at| self.explained[at] == 0).collect_vec();
        let crosses_all = |rival: &Part| own.iter().all(|&at| self.crossed(&self.samples[at]).contains(rival));
        let others = own.first().map_or(Vec::new(), |&at| self.crossed(&self.samples[at]));
        let is_rival = |&rival: &Part| rival != part && self.score(rival, 0) > score - TOSS_UP && crosses_all(&rival);
        let rivals = others.into_iter().filter(is_rival).collect();
        let samples = against.into_iter().map(|(at, _)| at).sorted_by_key(|&at| self.explained[at]).collect();
        let fine = fine.len();
        self.mark(part, 1);
        Culprit { part, samples, fine, rivals, is_firm: score > 2.0 * self.price }
    }

    fn leftovers(&self, weights: &[f64]) -> Vec<Leftover> {
        let is_left = |&at: &usize| weights[at] > self.price && self.explained[at] == 0;
        let mut fine = vec![Vec::<(GpuSet, &Sample)>::new(); self.fleet.nodes.len()];
        for (sample, _) in self.samples.iter().zip(weights).filter(|(it, weight)| **weight < 0.0 && it.spans_nodes()) {
            sample.placements.iter().for_each(|placement| fine[placement.node].push((placement.gpus, sample)));
        }
        let leftover = |at: usize| {
            let sample = &self.samples[at];
            let is_one_rail = !sample.has_broken()
                && sample.placements.iter().all(|placement| placement.gpus.count() == 1)
                && fine[sample.placements[0].node].iter().any(|(_, other)| other.has_nodes_of(sample));
            // Where runs got their GPUs by chance, a node's other runs of the same size speak for it.
            let clears = |placement: &Placement, &(gpus, other): &(GpuSet, &Sample)| {
                !other.has_nodes_of(sample)
                    && if is_one_rail { gpus == placement.gpus } else { gpus.count() >= placement.gpus.count() }
            };
            let is_cleared = |placement: &Placement| {
                sample.spans_nodes() && fine[placement.node].iter().any(|it| clears(placement, it))
            };
            let uncleared = sample.placements.iter().copied().filter(|placement| !is_cleared(placement)).collect();
            Leftover { sample: at, uncleared, is_one_rail }
        };
        (0..self.samples.len()).filter(is_left).map(leftover).collect()
    }

    fn unsettled(&self, culprits: &[Culprit]) -> Vec<Part> {
        let is_firm: HashMap<_, _> = culprits.iter().map(|culprit| (culprit.part, culprit.is_firm)).collect();
        let is_open = |&part: &Part| match (is_firm.get(&part), part) {
            (Some(is_firm), _) => !is_firm,
            (None, Part::Rail(node, _)) if is_firm.contains_key(&Part::Network(node)) => false,
            (None, _) => self.score(part, 0) > -TOSS_UP - self.price / 2.0,
        };
        self.parts.keys().copied().filter(is_open).collect()
    }
}

impl LocatedFaults {
    /// The nodes that hold a culprit.
    pub fn nodes(&self) -> std::collections::HashSet<usize> {
        self.culprits.iter().filter_map(|culprit| culprit.part.node()).collect()
    }
}

impl Part {
    pub fn node(self) -> Option<usize> {
        match self {
            Self::Running(node) | Self::Inside(node) | Self::Network(node) | Self::Unsteady(node) => Some(node),
            Self::Gpu(node, _) | Self::Rail(node, _) => Some(node),
            Self::Uplinks(_) | Self::Leaf(_) => None,
        }
    }

    pub fn gpu(self) -> Option<u32> {
        match self {
            Self::Gpu(_, gpu) | Self::Rail(_, gpu) => Some(gpu),
            _ => None,
        }
    }

    pub fn leaf(self) -> Option<usize> {
        match self {
            Self::Uplinks(leaf) | Self::Leaf(leaf) => Some(leaf),
            _ => None,
        }
    }
}
