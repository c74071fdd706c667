//! Sets each trial against the healthy ones of its kind.
//!
//! A fault only ever slows a run, and one bad leaf can touch most runs, so the healthy level is
//! the highest cluster of results and not their median.

use std::collections::{BTreeMap, HashMap};

use busbw_model::Bytes;
use itertools::Itertools;

use super::trial::{Ending, Fleet, GpuSet, Placement, Trial};
use crate::statistics::{MAD_TO_DEVIATION, mean};

/// Results within this distance in the logarithm, about 10%, belong to one cluster.
const CLUSTER_WIDTH: f64 = 0.1;
/// The largest sizes that a trial is judged by.
const SIZES_JUDGED: usize = 3;
/// The noise that is assumed until the results tell better, and how many results that is worth.
const USUAL_NOISE: (f64, f64) = (0.03, 4.0);
/// Healthy nodes differ this much, however well their results agree.
const LEAST_NOISE: f64 = 0.015;
/// A setting has a level of its own if it shows on this many separate sets of nodes.
const FEWEST_WITNESSES: usize = 3;

/// All trials on the same placements, as one result.
#[derive(Clone, Debug)]
pub struct Sample {
    pub placements: Vec<Placement>,
    /// Positions in `Fleet::trials`, the worst first.
    pub trials: Vec<usize>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// The logarithm of the bandwidth over the healthy level.
    Level(f64),
    /// It finished, but nothing like it was run elsewhere.
    Peerless,
    Failed,
    WrongData,
}

/// What sets some trials of a kind apart, so that they may be slower by design.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Setting {
    AcrossLeaves,
    BelowOneLeaf,
    OnGpus(GpuSet),
}

#[derive(Clone, Debug, Default)]
pub struct Baseline {
    pub samples: Vec<Sample>,
    /// For each trial, the logarithm of its bandwidth over the healthy level.
    pub levels: Vec<Option<f64>>,
    /// Settings that are slow wherever they were tried, with their share of the usual bandwidth.
    pub slow_settings: BTreeMap<Setting, f64>,
    /// The deviation of healthy samples within a node, and between nodes.
    noise: [f64; 2],
}

impl Baseline {
    pub fn of(fleet: &Fleet) -> Self {
        let mut baseline = Self { levels: levels(&fleet.trials), ..Self::default() };
        let gpus_used = |placements: &[Placement]| {
            let is_part = placements.iter().all(|&placement| placement != fleet.whole(placement.node));
            placements
                .iter()
                .map(|placement| placement.gpus)
                .all_equal_value()
                .ok()
                .filter(|_| is_part)
                .map(Setting::OnGpus)
        };
        baseline.allow_for(fleet, gpus_used);
        // Between two leaves, slow uplinks cannot be told from few.
        if fleet.nodes.iter().filter_map(|node| node.leaves.first()).unique().nth(2).is_some() {
            baseline.allow_for(fleet, |placements| match fleet.crosses_leaves(placements) {
                true => Some(Setting::AcrossLeaves),
                false => (placements.len() > 1).then_some(Setting::BelowOneLeaf),
            });
        }
        let key = |&at: &usize| (&fleet.trials[at].placements, fleet.trials[at].kind);
        let order = (0..fleet.trials.len()).sorted_by_key(key).collect_vec();
        let alike = order.chunk_by(|&a, &b| fleet.trials[a].placements == fleet.trials[b].placements);
        baseline.samples = alike.filter_map(|trials| baseline.sample(fleet, trials)).collect();
        baseline.noise = [false, true].map(|spans| {
            let samples = baseline.samples.iter().filter(|sample| sample.spans_nodes() == spans);
            noise(&samples.filter_map(Sample::level).collect_vec())
        });
        baseline
    }

    pub fn noise(&self, sample: &Sample) -> f64 {
        self.noise[usize::from(sample.spans_nodes())]
    }

    /// Gives each setting that is slower or faster everywhere a healthy level of its own.
    fn allow_for(&mut self, fleet: &Fleet, setting: impl Fn(&[Placement]) -> Option<Setting>) {
        let judged = fleet.trials.iter().enumerate().filter(|(at, _)| self.levels[*at].is_some());
        let settings =
            judged.filter_map(|(at, trial)| Some(((trial.kind, setting(&trial.placements)?), at))).into_group_map();
        for ((_, setting), trials) in settings.into_iter().sorted_by_key(|(key, _)| *key) {
            let levels = trials.iter().filter_map(|&at| self.levels[at]).sorted_by(f64::total_cmp).collect_vec();
            let nodes =
                trials.iter().flat_map(|&at| &fleet.trials[at].placements).map(|placement| placement.node).unique();
            let needed = FEWEST_WITNESSES * fleet.trials[trials[0]].placements.len();
            let best = cluster_near(&levels, quantile(&levels, 0.9));
            if best.abs() > CLUSTER_WIDTH / 2.0 && nodes.take(needed).count() == needed {
                trials.iter().for_each(|&at| self.levels[at] = self.levels[at].map(|level| level - best));
                let (slower, level) =
                    if setting == Setting::BelowOneLeaf { (Setting::AcrossLeaves, -best) } else { (setting, best) };
                self.slow_settings.extend((level < -CLUSTER_WIDTH).then_some((slower, level.exp())));
            }
        }
    }

    fn sample(&self, fleet: &Fleet, trials: &[usize]) -> Option<Sample> {
        let placements = fleet.trials[trials[0]].placements.clone();
        let ending = |&at: &usize| &fleet.trials[at].ending;
        let kinds = || trials.chunk_by(|&a, &b| fleet.trials[a].kind == fleet.trials[b].kind);
        let has_failed = kinds().any(|repeats| repeats.iter().all(|at| *ending(at) == Ending::Failed));
        let by_kind = kinds().filter_map(|repeats| {
            // A slow run that did not repeat was disturbed.
            let levels = repeats.iter().filter_map(|&at| self.levels[at]).sorted_by(f64::total_cmp).collect_vec();
            let middle = *levels.get(levels.len() / 2)?;
            mean(levels.into_iter().filter(|level| *level > middle - CLUSTER_WIDTH))
        });
        let by_kind = by_kind.collect_vec();
        // The mean has less noise, but a fault may slow one collective alone.
        let level = mean(by_kind.iter().copied())
            .map(|mean| by_kind.iter().fold(mean, |level, one| level.min(one + CLUSTER_WIDTH / 2.0)));
        let outcome = match level {
            _ if trials.iter().any(|at| *ending(at) == Ending::WrongData) => Outcome::WrongData,
            _ if has_failed && placements.iter().any(|placement| fleet.nodes[placement.node].is_lost) => return None,
            _ if has_failed => Outcome::Failed,
            level => level.map_or(Outcome::Peerless, Outcome::Level),
        };
        let badness = |at: &usize| match ending(at) {
            Ending::WrongData => f64::NEG_INFINITY,
            Ending::Failed if has_failed => f64::MIN,
            _ => self.levels[*at].unwrap_or(f64::MAX),
        };
        let trials = trials.iter().copied().sorted_by(|a, b| badness(a).total_cmp(&badness(b))).collect();
        Some(Sample { placements, trials, outcome })
    }
}

impl Sample {
    pub fn level(&self) -> Option<f64> {
        match self.outcome {
            Outcome::Level(level) => Some(level),
            _ => None,
        }
    }

    pub fn spans_nodes(&self) -> bool {
        self.placements.len() > 1
    }

    pub fn has_nodes_of(&self, other: &Self) -> bool {
        self.placements
            .iter()
            .map(|placement| placement.node)
            .eq(other.placements.iter().map(|placement| placement.node))
    }

    pub fn has_broken(&self) -> bool {
        matches!(self.outcome, Outcome::Failed | Outcome::WrongData)
    }
}

/// The median of some levels, as a share of the healthy bandwidth. Of two in the middle the better counts.
pub fn typical_share(levels: impl IntoIterator<Item = f64>) -> Option<f64> {
    let levels = levels.into_iter().sorted_by(f64::total_cmp).collect_vec();
    levels.get(levels.len() / 2).map(|level| level.exp())
}

/// Each trial at its largest sizes that another trial of its kind has too.
fn levels(trials: &[Trial]) -> Vec<Option<f64>> {
    fn rates(trial: &Trial) -> &[(Bytes, f64)] {
        if let Ending::Rates(rates) = &trial.ending { rates } else { &[] }
    }
    let rows = trials.iter().flat_map(|trial| rates(trial).iter().map(|&(size, rate)| ((trial.kind, size), rate.ln())));
    let healthy = |mut rates: Vec<f64>| {
        rates.sort_by(f64::total_cmp);
        (rates.len() > 1).then(|| cluster_near(&rates, quantile(&rates, 0.8)))
    };
    let usual: HashMap<_, _> = rows.into_group_map().into_iter().map(|(key, rates)| (key, healthy(rates))).collect();
    let level = |trial: &Trial| {
        let shared =
            rates(trial).iter().rev().filter_map(|&(size, rate)| Some(rate.ln() - usual[&(trial.kind, size)]?));
        mean(shared.take(SIZES_JUDGED))
    };
    trials.iter().map(level).collect()
}

/// The median of the sorted values that are not far below it, found from a start near them.
fn cluster_near(sorted: &[f64], start: f64) -> f64 {
    (0..3).fold(start, |centre, _| {
        let cluster = &sorted[sorted.partition_point(|value| *value < centre - CLUSTER_WIDTH)..];
        cluster[(cluster.len() - 1) / 2].midpoint(cluster[cluster.len() / 2])
    })
}

fn quantile(sorted: &[f64], share: f64) -> f64 {
    sorted[(sorted.len() as f64 * share) as usize]
}

fn noise(levels: &[f64]) -> f64 {
    let (usual, worth) = USUAL_NOISE;
    let refine = |noise: f64, _| {
        let healthy = levels.iter().filter(|&&level| level > -CLUSTER_WIDTH.max(3.0 * noise));
        let distances = healthy.map(|level| level.abs()).sorted_by(f64::total_cmp).collect_vec();
        let seen = distances.get(distances.len() / 2).map_or(0.0, |median| median * MAD_TO_DEVIATION);
        let count = distances.len() as f64;
        ((count * seen * seen + worth * usual * usual) / (count + worth)).sqrt()
    };
    (0..3).fold(usual, refine).max(LEAST_NOISE)
}
