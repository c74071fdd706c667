//! What the fleet reaches in each kind of run, beside what it should.

use std::cmp::Reverse;

use busbw_model::{Bandwidth, Bytes, Cluster, Collective, Machine, Measurement, catalog};
use busbw_predict::{Scenario, prediction::Predictor};
use itertools::Itertools;

use super::{locate::LocatedFaults, survey::Survey, trial::Ending};
use crate::tolerance::{FAR_BELOW_USUAL, MARGIN};

/// Each kind takes a prediction, so a pile of runs that are all unlike goes without for the rest.
const MOST_KINDS: usize = 64;
/// Where the hardware is partly guessed, only a result of this share of the likely figure passes.
const NEAR_USUAL: f64 = 0.7;

/// With less, latency sets the pace of a large run.
const LEAST_FOR_EACH_RANK: Bytes = Bytes::mib(1);

/// From the least to the most telling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    #[default]
    Unchecked,
    Pass,
    Warn,
    Fail,
}

/// The healthy runs of one kind. Peers cannot show that all of them are slow; the prediction can.
#[derive(Clone, Debug)]
pub struct Level {
    /// The GPUs' model, as the runs name it.
    pub gpu: Option<String>,
    pub collective: Option<Collective>,
    pub nodes: usize,
    pub gpus_per_node: usize,
    pub size: Bytes,
    pub runs: usize,
    pub typical_gbs: Bandwidth,
    pub slowest_gbs: Bandwidth,
    pub predicted_gbs: Option<Bandwidth>,
    pub floor_gbs: Option<Bandwidth>,
    pub status: Status,
    /// What would settle it, if the runs are far below the usual but the hardware is not known well enough.
    pub doubt: Option<&'static str>,
    /// All its runs have a node in them that is slow by itself.
    pub is_held_back: bool,
    /// The fewer nodes, and their bandwidth, if it is far below that.
    pub falls_from: Option<(usize, Bandwidth)>,
    /// The least that the runs on fewer nodes let one expect.
    pub least_by_scaling: Option<Bandwidth>,
    /// The trials that its figures come from, and the one that is typical of them.
    pub(crate) trials: Vec<usize>,
    pub(crate) typical: usize,
}

/// Runs in which a culprit took part set no level.
pub fn levels(cluster: &Cluster, ordered: Option<&Machine>, survey: &Survey<'_>, faults: &LocatedFaults) -> Vec<Level> {
    let trials = &survey.fleet.trials;
    let mut is_bad = vec![false; trials.len()];
    for (sample, _) in faults.baseline.samples.iter().zip(&faults.is_bad).filter(|(_, is_bad)| **is_bad) {
        sample.trials.iter().for_each(|&at| is_bad[at] = true);
    }
    // A run goes at the pace of its slowest node, so one with a culprit in it tells nothing of the others.
    let blamed = faults.nodes();
    let is_held_back = |at: usize| trials[at].placements.iter().any(|placement| blamed.contains(&placement.node));
    let has_rates = |&at: &usize| matches!(&trials[at].ending, Ending::Rates(rates) if !rates.is_empty());
    let kinds = (0..trials.len()).filter(has_rates).into_group_map_by(|&at| trials[at].kind);
    let commonest = kinds.into_values().sorted_by_key(|alike| (Reverse(alike.len()), alike[0])).take(MOST_KINDS);
    let level = |alike: Vec<usize>| {
        let top = |&at: &usize| survey.runs[at].largest();
        let sizes = alike.iter().filter_map(top).map(|row| row.size).counts();
        let (size, _) = sizes.into_iter().max_by_key(|&(size, count)| (count, size))?;
        let rates = alike.iter().filter_map(|at| Some((*at, top(at).filter(|row| row.size == size)?.best_busbw())));
        let rates = rates.sorted_by(|a, b| a.1.0.total_cmp(&b.1.0)).collect_vec();
        let sound = rates.iter().filter(|(at, _)| !is_bad[*at] && !is_held_back(*at)).collect_vec();
        let &(typical, typical_gbs) = sound.get(sound.len() / 2).copied().or(rates.last())?;
        let (run, placements) = (survey.runs[typical], &trials[typical].placements);
        let mut level = Level {
            gpu: run.ranks[0].gpu_name.clone(),
            collective: run.collective,
            nodes: placements.len(),
            gpus_per_node: placements[0].gpus.count(),
            size,
            runs: alike.len(),
            typical_gbs,
            slowest_gbs: rates[0].1,
            predicted_gbs: None,
            floor_gbs: None,
            status: Status::Unchecked,
            doubt: None,
            is_held_back: false,
            falls_from: None,
            least_by_scaling: None,
            trials: rates.iter().map(|&(at, _)| at).collect(),
            typical,
        };
        level.judge(cluster, ordered, run);
        level.is_held_back = is_held_back(typical) && level.status != Status::Pass;
        if level.is_held_back {
            (level.status, level.doubt) = (Status::Unchecked, None);
        }
        Some(level)
    };
    let levels =
        commonest.filter_map(level).sorted_by_key(|it| (it.gpu.clone(), it.nodes, it.gpus_per_node, it.collective));
    let mut levels = levels.collect_vec();
    // One collective that passes shows that the guess about the hardware was right.
    for alike in levels.chunk_by_mut(|a, b| (&a.gpu, a.nodes, a.gpus_per_node) == (&b.gpu, b.nodes, b.gpus_per_node)) {
        if alike.iter().any(|level| level.status == Status::Pass) {
            alike.iter_mut().for_each(|level| level.doubt = None);
        }
    }
    let on_fewer = levels.clone();
    levels
        .iter_mut()
        .filter(|level| level.is_at_scale() && !level.is_held_back)
        .for_each(|it| it.set_against(&on_fewer));
    levels
}

impl Level {
    /// Whether it tells how the fleet scales, and not only how its nodes and their links do.
    pub fn is_at_scale(&self) -> bool {
        self.nodes > 2
    }

    /// Below this the typical run fails.
    pub fn least_predicted(&self) -> Option<Bandwidth> {
        self.floor_gbs.map(|floor| floor * MARGIN)
    }

    /// Bus bandwidth is defined so that it stays level as nodes are added, whatever the network is.
    fn set_against(&mut self, all: &[Self]) {
        let is_alike = |other: &&Self| {
            (&other.gpu, other.gpus_per_node, other.collective) == (&self.gpu, self.gpus_per_node, self.collective)
                && (2..self.nodes).contains(&other.nodes)
                && other.size <= self.size
                && !other.is_held_back
        };
        // Reducing within the nodes first flatters few nodes by up to k/(k-1) (NVIDIA/nccl issue 1031).
        let fair = |other: &Self| other.typical_gbs * (1.0 - 1.0 / other.nodes as f64);
        let is_large = self.size.0 / (self.nodes * self.gpus_per_node) as u64 >= LEAST_FOR_EACH_RANK.0;
        let best = all.iter().filter(is_alike).max_by(|a, b| fair(a).0.total_cmp(&fair(b).0)).filter(|_| is_large);
        self.least_by_scaling = best.map(|best| fair(best) * NEAR_USUAL);
        match best {
            Some(best) if self.typical_gbs < fair(best) * NEAR_USUAL => {
                (self.status, self.falls_from) = (Status::Fail, Some((best.nodes, best.typical_gbs)));
            }
            Some(best) if self.status == Status::Unchecked && self.typical_gbs >= best.typical_gbs * NEAR_USUAL => {
                (self.status, self.doubt) = (Status::Pass, None);
            }
            _ => {}
        }
    }

    fn judge(&mut self, cluster: &Cluster, ordered: Option<&Machine>, run: &Measurement) -> Option<()> {
        let as_ordered = ordered.and_then(|machine| Scenario::of_run_on(cluster, run, machine));
        let predictor = Predictor::new(&as_ordered.or_else(|| Scenario::of_run(cluster, run))?).ok()?;
        let expected = predictor.at(self.collective?, self.size);
        let far_below = expected.busbw * FAR_BELOW_USUAL;
        self.predicted_gbs = Some(expected.busbw);
        // With an unknown network the floor is that of office Ethernet, which tells nothing.
        self.floor_gbs = Some(expected.floor).filter(|&floor| floor > far_below || predictor.assumptions.is_empty());
        match predictor.assumptions.last() {
            _ if expected.is_latency_bound => {}
            _ if self.typical_gbs < expected.floor * MARGIN => self.status = Status::Fail,
            Some(guess) if self.typical_gbs < far_below => self.doubt = Some(guess.settled_by),
            Some(_) if self.typical_gbs < expected.busbw * NEAR_USUAL => {}
            // The prediction for a GPU that the catalogue lacks is a guess throughout.
            _ if self.gpu.as_deref().is_some_and(|name| catalog::gpu_by_name(name).is_none()) => {}
            _ => self.status = Status::Pass,
        }
        Some(())
    }
}
