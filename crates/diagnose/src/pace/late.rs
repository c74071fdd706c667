//! Finds the ranks whose time outside of calls is longer than their peers', in every step or in some.

use busbw_model::Micros;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::{
    Evidence, FEWEST_STEPS, LEAST_DELAY, LEAST_SHARE,
    stages::Stages,
    timeline::{Step, Timelines},
};
use crate::statistics::{MAD_TO_DEVIATION, mean, median, quantile};

/// Stages differ in their work by design, so a rank without peers must stand out by this share of a step.
const LEAST_SHARE_ACROSS_STAGES: f64 = 0.25;
/// The same for the time in which its GPU is idle, which no layer explains.
const LEAST_IDLE_SHARE_ACROSS_STAGES: f64 = 0.05;
/// The same where only the hosts' times are known, which also differ by the filling of the pipeline.
const LEAST_UNTIMED_SHARE_ACROSS_STAGES: f64 = 0.5;
/// A delay is steady if it comes in this share of the steps.
const STEADY: f64 = 0.75;
/// A single step proves less than a median, so a pause must be this many times longer than a steady delay.
const PAUSE_FACTOR: f64 = 3.0;
/// Pauses count if at least one step in so many has one.
const STEPS_FOR_EACH_PAUSE: usize = 5;

#[derive(Clone, Debug)]
pub struct Straggler {
    pub rank: u32,
    pub cause: Cause,
    /// How much longer than its usual peer it takes, in a step in which it is late.
    pub late_by: Micros,
    pub late_steps: usize,
    pub steps: usize,
    /// It is the only rank of its stage, so it was compared with ranks that do other work.
    pub lacks_peers: bool,
    pub(super) position: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Host,
    Gpu,
    Unknown,
}

/// Steps in which now one rank and now another was late.
#[derive(Clone, Debug)]
pub struct Pauses {
    pub cause: Cause,
    pub steps: usize,
    /// How many different ranks came last.
    pub ranks: usize,
    pub usual: Micros,
    /// Spread over all steps.
    pub cost: Micros,
    /// The rank and the length of the longest.
    pub longest: (u32, Micros),
}

#[derive(Default)]
pub struct Delays {
    pub stragglers: Vec<Straggler>,
    pub pauses: Option<Pauses>,
    pub is_untraced: bool,
}

/// How much longer a rank took in one step than the median of those that it is compared with.
#[derive(Clone, Copy)]
struct Excess {
    step: u32,
    own: f64,
    computing: Option<f64>,
}

struct Row {
    position: usize,
    excesses: Vec<Excess>,
    /// Their median.
    level: f64,
}

#[derive(Clone, Copy)]
struct Pause {
    position: usize,
    excess: Excess,
}

struct Search<'a> {
    timelines: &'a Timelines<'a>,
    stages: &'a Stages,
    step: f64,
    /// No smaller delay counts.
    least: f64,
    least_pause: f64,
}

/// `uncertainty` is how far the evidence itself may be off.
pub fn find(timelines: &Timelines<'_>, stages: &Stages, step: f64, uncertainty: f64) -> Delays {
    // Of two ranks among many, nothing tells which is the usual one.
    if timelines.ranks.len() < 3 && !timelines.has_all_ranks() {
        return Delays::default();
    }
    let least = (LEAST_SHARE * step).max(LEAST_DELAY);
    // An error in a clock is the same in every step, so it makes no pause.
    let jitter = if timelines.evidence == Evidence::UntimedDumps { 0.0 } else { uncertainty };
    let least_pause = PAUSE_FACTOR * least.max(jitter);
    let search = Search { timelines, stages, step, least: least.max(uncertainty), least_pause };
    let (alike, alone): (Vec<_>, Vec<_>) = stages.members.iter().partition(|members| members.len() > 1);
    let everyone = (0..timelines.ranks.len()).filter(|_| !alone.is_empty()).collect_vec();
    let (mut stragglers, mut pauses) = (Vec::new(), Vec::new());
    for (cohort, lacks_peers) in alike.into_iter().map(|members| (members, false)).chain([(&everyone, true)]) {
        let rows = search.rows(cohort);
        stragglers.extend(search.stragglers(&rows, lacks_peers));
        pauses.extend(search.pauses(&rows, lacks_peers));
    }
    let named: HashSet<_> = stragglers.iter().map(|it| it.position).collect();
    pauses.retain(|pause| !named.contains(&pause.position));
    let mut delays = search.with_pauses(stragglers, pauses);
    delays.stragglers.sort_by(|a, b| b.late_by.0.total_cmp(&a.late_by.0));
    delays
}

impl Straggler {
    /// Its delay, spread over all steps. One that comes in most steps is taken to come in all.
    pub fn cost(&self) -> Micros {
        let share = self.late_steps as f64 / self.steps as f64;
        self.late_by * if share >= STEADY { 1.0 } else { share }
    }
}

/// How many deviations the highest of so many normal values hardly ever reaches.
fn deviations(count: usize) -> f64 {
    1.5 + (2.0 * (count as f64).ln()).sqrt()
}

/// The level from which a rank is not just the slowest of its like. The levels are in order, and their median is 0.
fn lowest_outlier(levels: &[f64], least_gap: f64) -> f64 {
    // The faster half shows how far ranks differ, however many of the others are late.
    let faster = levels.iter().take(levels.len().saturating_sub(1) / 2).map(|level| -level);
    let by_spread = deviations(levels.len()) * MAD_TO_DEVIATION * median(faster).unwrap_or(0.0);
    // A few ranks give a poor measure of that, but a gap that is wider than all below it still counts.
    let is_above_gap = |pair: &&[f64]| pair[1] - pair[0] >= least_gap.max(1.5 * (pair[0] - levels[0]));
    let upper_half = levels.windows(2).skip(levels.len().saturating_sub(1) / 2);
    upper_half.filter(is_above_gap).map(|pair| pair[1]).fold(by_spread, f64::min)
}

impl Search<'_> {
    fn rows(&self, cohort: &[usize]) -> Vec<Row> {
        let steps_of = |position: usize| &self.timelines.ranks[position].steps;
        let mut by_number = HashMap::<u32, Vec<&Step>>::default();
        cohort
            .iter()
            .flat_map(|&it| steps_of(it))
            .for_each(|step| by_number.entry(step.number).or_default().push(step));
        let shared = by_number.into_iter().filter(|(_, steps)| steps.len() > 1 && 2 * steps.len() >= cohort.len());
        let usual_of = |(number, steps): (u32, Vec<&Step>)| {
            let computing = median(steps.iter().filter_map(|step| step.computing));
            Some((number, (median(steps.iter().map(|step| step.own))?, computing)))
        };
        let usual: HashMap<_, _> = shared.filter_map(usual_of).collect();
        let excess = |step: &Step| {
            let &(own, computing) = usual.get(&step.number)?;
            let computing = step.computing.zip(computing).map(|(its, usual)| its - usual);
            Some(Excess { step: step.number, own: step.own - own, computing })
        };
        let row = |&position: &usize| {
            let excesses = steps_of(position).iter().filter_map(excess).collect_vec();
            Some(Row { position, level: median(excesses.iter().map(|it| it.own))?, excesses })
        };
        cohort.iter().filter_map(row).collect()
    }

    fn is_judged(&self, row: &Row, lacks_peers: bool) -> bool {
        !lacks_peers || self.stages.members[self.stages.of_rank[row.position]].len() == 1
    }

    fn stragglers(&self, rows: &[Row], lacks_peers: bool) -> Vec<Straggler> {
        let least = self
            .least
            .max(lowest_outlier(&rows.iter().map(|row| row.level).sorted_by(f64::total_cmp).collect_vec(), self.least));
        let (high, usual): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.level >= least);
        let slowest_usual = usual.iter().map(|row| row.level).fold(0.0, f64::max);
        let straggler = |row: &Row| {
            let late = row.excesses.iter().filter(|it| it.own > row.level / 2.0).copied().collect_vec();
            let cause = self.cause(&late);
            let stands_out = row.level - slowest_usual >= self.least / 2.0
                && row.level >= self.step * self.least_share(cause, lacks_peers);
            let is_steady = late.len() as f64 >= STEADY * row.excesses.len() as f64
                && late.len() >= FEWEST_STEPS.min(self.timelines.ranks[row.position].steps.len());
            (stands_out && is_steady).then(|| Straggler {
                rank: self.timelines.ranks[row.position].number,
                cause,
                late_by: Micros(row.level),
                late_steps: late.len(),
                steps: row.excesses.len(),
                lacks_peers,
                position: row.position,
            })
        };
        high.into_iter().filter(|row| self.is_judged(row, lacks_peers)).filter_map(straggler).collect()
    }

    fn least_share(&self, cause: Cause, lacks_peers: bool) -> f64 {
        match (self.timelines.evidence, cause) {
            (Evidence::UntimedDumps, _) if lacks_peers => LEAST_UNTIMED_SHARE_ACROSS_STAGES,
            (Evidence::Traces, Cause::Host) if lacks_peers => LEAST_IDLE_SHARE_ACROSS_STAGES,
            _ if lacks_peers => LEAST_SHARE_ACROSS_STAGES,
            _ => LEAST_SHARE,
        }
    }

    fn cause(&self, late: &[Excess]) -> Cause {
        match median(late.iter().filter_map(|it| Some(it.computing? / it.own))) {
            Some(share) if share >= 0.5 => Cause::Gpu,
            Some(_) => Cause::Host,
            // Without kernels, only calls on the host show their overlap.
            None if self.timelines.knows_overlap || self.timelines.evidence == Evidence::UntimedDumps => Cause::Host,
            None => Cause::Unknown,
        }
    }

    /// Steps in which a rank took far longer than it does in its quicker ones.
    fn pauses(&self, rows: &[Row], lacks_peers: bool) -> Vec<Pause> {
        let over_own_base = |row: &Row| {
            let base = quantile(row.excesses.iter().map(|it| it.own), 0.25).unwrap_or(0.0).max(0.0);
            let position = row.position;
            row.excesses
                .clone()
                .into_iter()
                .map(move |it| Pause { position, excess: Excess { own: it.own - base, ..it } })
        };
        let changes = rows.iter().flat_map(|row| row.excesses.iter().map(|it| (it.own - row.level).abs()));
        let noise = MAD_TO_DEVIATION * median(changes).unwrap_or(0.0);
        let least = self.least_pause.max((deviations(rows.len()) + 1.0) * noise);
        let judged = rows.iter().filter(|row| self.is_judged(row, lacks_peers));
        judged.flat_map(over_own_base).filter(|pause| pause.excess.own >= least).collect()
    }

    /// A rank that makes most of the pauses is a straggler. If none does, nobody is.
    fn with_pauses(&self, mut stragglers: Vec<Straggler>, pauses: Vec<Pause>) -> Delays {
        let steps = self.timelines.step_count();
        let in_order = pauses.into_iter().sorted_by(|a, b| b.excess.own.total_cmp(&a.excess.own));
        let longest = in_order.unique_by(|pause| pause.excess.step).collect_vec();
        let cost = mean(longest.iter().map(|it| it.excess.own)).unwrap_or(0.0)
            * (longest.len() as f64 / steps as f64).min(1.0);
        let is_frequent = longest.len() >= FEWEST_STEPS && STEPS_FOR_EACH_PAUSE * longest.len() >= steps;
        if !is_frequent || cost < LEAST_SHARE * self.step {
            return Delays { stragglers, ..Delays::default() };
        }
        let excesses = longest.iter().map(|it| it.excess).collect_vec();
        let (cause, usual) = (self.cause(&excesses), Micros(excesses[excesses.len() / 2].own));
        let counts = longest.iter().map(|it| it.position).counts();
        let rank_at = |position: usize| self.timelines.ranks[position].number;
        if let Some((&position, &late_steps)) = counts.iter().find(|&(_, count)| 5 * count > 4 * longest.len()) {
            let (rank, steps) = (rank_at(position), self.timelines.ranks[position].steps.len());
            stragglers.push(Straggler { rank, cause, late_by: usual, late_steps, steps, lacks_peers: false, position });
            return Delays { stragglers, ..Delays::default() };
        }
        let pauses = Pauses {
            cause,
            steps: longest.len().min(steps),
            ranks: counts.len(),
            usual,
            cost: Micros(cost),
            longest: (rank_at(longest[0].position), Micros(longest[0].excess.own)),
        };
        Delays { stragglers, pauses: Some(pauses), is_untraced: false }
    }
}
