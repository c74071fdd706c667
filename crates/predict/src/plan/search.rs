//! The search for the groups of GPUs that are fastest together.

use busbw_model::{
    Bandwidth,
    machine::{Device, PathLabel},
};
use itertools::Itertools;

use crate::{
    Scenario,
    prediction::{Subsets, fingerprint},
    routes::{self, GpuLinks},
};

/// All subsets of 16 GPUs are fewer than this.
const MOST_ENUMERATED: usize = 13_000;
/// Predictions for the first pick of each group, and for the whole search.
const FIRST_PICKS: usize = 96;
const MOST_PREDICTIONS: usize = 480;
/// Among more GPUs than this, each part of the search gets a share of these budgets, counted in pairs of GPUs.
pub const SEARCHED_IN_FULL: usize = 16;
const PAIRS_COMPARED: usize = 1 << 16;
const PAIRS_PREDICTED: usize = 1 << 11;

pub type Groups = Vec<Vec<usize>>;

pub struct Search<'a> {
    pub subsets: Subsets<'a>,
    /// How far apart each pair is, from 0 for the widest NVLink.
    distance: Vec<Vec<u32>>,
    /// GPUs of one kind are interchangeable but for their distances.
    kind: Vec<u64>,
    narrowest: Vec<Bandwidth>,
}

impl<'a> Search<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let (machine, links) = (&scenario.machine, GpuLinks::of(&scenario.machine));
        let distance = |a, b| match routes::label(machine, &links, Device::Gpu(a), Device::Gpu(b)) {
            Some(PathLabel::NvLink(count)) => 18u32.saturating_sub(count),
            Some(PathLabel::Xgmi) => {
                18u32.saturating_sub(links.between(routes::position(machine, a), routes::position(machine, b)))
            }
            Some(PathLabel::Pix) => 40,
            Some(PathLabel::Pxb) => 50,
            Some(PathLabel::Phb) => 60,
            Some(PathLabel::Node) | None => 70,
            Some(PathLabel::Sys) => 90,
        };
        let rates = |gpu| {
            routes::links_above(machine, Device::Gpu(gpu)).iter().map(routes::PcieLinkState::busy_rate).collect_vec()
        };
        let kind = |gpu| {
            let hops = routes::links_above(machine, Device::Gpu(gpu)).into_iter().filter_map(|link| link.hop);
            let ports = hops.map(|hop| {
                (hop.chipset().is_some(), hop.port.and_then(|port| port.registers.acs.value()).map(|acs| acs.0))
            });
            fingerprint((gpu.model(), rates(gpu), ports.collect_vec(), GpuLinks::speed_share(gpu).to_bits()))
        };
        let narrowest =
            |gpu| rates(gpu).into_iter().flatten().map(|rate| rate.bandwidth()).fold(Bandwidth(1e3), Bandwidth::min);
        Self {
            subsets: Subsets::new(scenario),
            distance: machine.gpus.iter().map(|a| machine.gpus.iter().map(|b| distance(a, b)).collect()).collect(),
            kind: machine.gpus.iter().map(kind).collect(),
            narrowest: machine.gpus.iter().map(narrowest).collect(),
        }
    }

    /// How many groups of this size a budget of pairs allows, up to `most`.
    fn allowance(&self, pairs: usize, size: usize, most: usize) -> usize {
        if self.kind.len() <= SEARCHED_IN_FULL { most } else { (pairs / (size * size)).clamp(3, most) }
    }

    /// Whether any choice among these GPUs is as good as any other.
    fn are_interchangeable(&self, gpus: &[usize]) -> bool {
        gpus.iter().map(|&gpu| self.kind[gpu]).all_equal()
            && gpus.iter().tuple_combinations().map(|(&a, &b)| self.distance[a][b]).all_equal()
    }

    /// Takes the best group, then the best of the rest, and so on; then swaps GPUs while that helps.
    pub fn best(&mut self, free: &[usize], default: &Groups) -> Groups {
        let (size, is_large) = (default[0].len(), self.kind.len() > SEARCHED_IN_FULL);
        if size == free.len() || is_large && self.are_interchangeable(free) {
            return default.clone();
        }
        let compared = self.allowance(PAIRS_COMPARED / default.len(), size.max(4), MOST_ENUMERATED);
        let picks = self.allowance(PAIRS_PREDICTED, size, FIRST_PICKS);
        let most_effort = self.subsets.effort() + self.allowance(PAIRS_PREDICTED, size, MOST_PREDICTIONS);
        let (mut greedy, mut left): (Groups, _) = (Vec::new(), free.to_vec());
        for _ in default {
            let candidates = self.candidates(&left, size, compared, (picks / default.len().min(4)).max(3));
            let extended = candidates.into_iter().map(|group| [&greedy[..], &[group]].concat()).collect_vec();
            greedy = self.highest(extended).unwrap_or(greedy);
            left.retain(|gpu| greedy.last().is_none_or(|latest| !latest.contains(gpu)));
        }
        let mut best = self.highest(vec![default.clone(), greedy]).unwrap_or_default();
        while self.subsets.effort() < most_effort {
            let tried = std::iter::once(best.clone()).chain(swaps(&best, free).take(compared));
            let tried = tried
                .unique_by(|groups| groups.iter().map(|group| self.signature(group)).sorted().collect_vec())
                .take(picks);
            match self.highest(tried.collect()).filter(|better| *better != best) {
                Some(better) => best = better,
                None => break,
            }
        }
        best
    }

    /// The first of the best: by the slowest group, then all of them, then nearness.
    fn highest(&mut self, options: Vec<Groups>) -> Option<Groups> {
        let score = |groups: &Groups| {
            let rates = self
                .subsets
                .together(groups)
                .into_iter()
                .map(|rate| (rate.0.ln() * 200.0).round() as i64)
                .collect_vec();
            let distance: u32 = groups.iter().map(|group| self.spread(group)).sum();
            (rates.iter().copied().min(), rates.iter().sum::<i64>(), std::cmp::Reverse(distance))
        };
        options.into_iter().rev().max_by_key(score)
    }

    /// Subsets that differ in shape. Of too many, the closest and the most spread out: without P2P, spread wins.
    fn candidates(&self, free: &[usize], size: usize, enumerated: usize, most: usize) -> Groups {
        let around = |&seed: &usize| {
            free.iter().copied().sorted_by_key(|&gpu| (gpu != seed, self.distance[seed][gpu])).take(size).collect()
        };
        let all = free.iter().copied().combinations(size).take(enumerated).chain(free.iter().map(around));
        let widest = |group: &Vec<usize>| group.iter().map(|&gpu| self.narrowest[gpu].0 as u32).min();
        let distinct = all.unique_by(|group| self.signature(group)).collect_vec();
        if distinct.len() <= most {
            return distinct;
        }
        let ranked =
            |key: &dyn Fn(&Vec<usize>) -> (i64, i64)| distinct.iter().cloned().sorted_by_cached_key(key).take(most / 3);
        let (narrow, spread) = (
            |group: &Vec<usize>| -i64::from(widest(group).unwrap_or(0)),
            |group: &Vec<usize>| i64::from(self.spread(group)),
        );
        let close =
            ranked(&|group| (narrow(group), spread(group))).chain(ranked(&|group| (spread(group), narrow(group))));
        close.chain(ranked(&|group| (narrow(group), -spread(group)))).collect()
    }

    fn spread(&self, group: &[usize]) -> u32 {
        group.iter().tuple_combinations().map(|(&a, &b)| self.distance[a][b]).sum()
    }

    /// Equal for subsets that look the same from each of their GPUs.
    pub fn signature(&self, group: &[usize]) -> u64 {
        let mix = |value: u64| (value ^ value >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(27);
        let seen = |a: usize, b: usize| mix(mix(self.kind[b] ^ u64::from(self.distance[a][b])));
        let view = |&a: &usize| {
            mix(mix(group.iter().filter(|&&b| b != a).map(|&b| seen(a, b)).fold(self.kind[a], u64::wrapping_add)))
        };
        group.iter().map(view).fold(0, u64::wrapping_add)
    }
}

/// Every way to exchange one chosen GPU for a GPU outside its group.
fn swaps<'a>(groups: &'a Groups, free: &'a [usize]) -> impl Iterator<Item = Groups> + 'a {
    let pairs = groups
        .iter()
        .flat_map(move |group| group.iter().cartesian_product(free.iter().filter(|gpu| !group.contains(gpu))));
    pairs.map(|(&a, &b)| {
        let exchanged = |&gpu: &usize| {
            if gpu == a {
                b
            } else if gpu == b {
                a
            } else {
                gpu
            }
        };
        groups.iter().map(|group| group.iter().map(exchanged).collect()).collect()
    })
}
