//! Where the time of a job's steps goes, and who holds the others up.
//!
//! Traces, dumps and the inspector's records each become [`timeline::Timelines`]. The shortest time that any member
//! spent in a call is its transfer, and the rest is waiting. A straggler is a rank whose time outside of calls is longer
//! than its peers'. One that only passes on a delay spent that time inside a call, and so does not stand out.

mod dumps;
mod enqueues;
mod expectation;
mod late;
pub mod logged;
pub mod needs;
mod overlap;
mod period;
mod profiles;
mod split;
mod stages;
mod timeline;
mod transfers;

use std::{cmp::Reverse, sync::Arc};

use busbw_model::{Cluster, Micros, Source, job::Job, profile::Profiler, recording::Groups};

use self::{late::Delays, stages::Stages, timeline::Timelines};
pub use self::{
    late::{Cause, Pauses, Straggler},
    transfers::{Reference, Standing, Transfer, rate},
};
use crate::statistics::{mean, median};

/// One late step may be an accident, and two a coincidence.
pub const FEWEST_STEPS: usize = 3;
/// A smaller share of a step is not worth an alarm. Healthy GPUs of one model differ by nearly as much.
const LEAST_SHARE: f64 = 0.025;
/// In microseconds. Schedulers delay any process by this much.
const LEAST_DELAY: f64 = 3000.0;

#[derive(Clone, Debug)]
pub struct Pace {
    pub evidence: Evidence,
    pub rank_count: u32,
    /// Those that the evidence times, in order.
    pub ranks: Vec<RankPace>,
    /// How many steps the usual rank shows.
    pub steps: usize,
    pub step: Micros,
    /// The latest first.
    pub stragglers: Vec<Straggler>,
    pub pauses: Option<Pauses>,
    /// One for each kind of group, and one for each group that falls behind its kind. The dearest comes first.
    pub transfers: Vec<Transfer>,
    /// Ranks make their calls late, but may only pass on a delay that the evidence does not show.
    pub has_untraced_delay: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    Traces,
    TimedDumps,
    Inspector,
    /// Dumps that tell when hosts made their calls, but not how long those took.
    UntimedDumps,
}

#[derive(Clone, Debug)]
pub struct RankPace {
    pub rank: u32,
    pub file: Arc<str>,
    /// `None` where calls are not timed.
    pub split: Option<Split>,
}

/// The mean step. Only the part of a call that no computing hides counts as waiting or transfer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Split {
    /// All time outside of calls, unless a trace shows the kernels.
    pub computing: Micros,
    /// The GPU had nothing to do. Only a trace shows it.
    pub idle: Micros,
    pub waiting: Micros,
    pub transfer: Micros,
}

impl Pace {
    /// From the evidence that tells most. The dumps of a job that failed are about that failure, and are left out.
    pub fn of(cluster: &Cluster, has_failed: bool) -> Option<Self> {
        let job = &cluster.job;
        let recordings = if has_failed { &[][..] } else { &job.recordings };
        let groups = Groups::of(recordings);
        let candidates = [
            profiles::timelines(job, Profiler::PyTorch),
            dumps::timelines(recordings, &groups),
            profiles::timelines(job, Profiler::Inspector),
        ];
        let timelines = candidates.into_iter().flatten().min_by_key(|it| {
            let (is_timed, has_steps) = (it.evidence != Evidence::UntimedDumps, it.step_count() >= FEWEST_STEPS);
            Reverse((it.has_most_ranks() && has_steps, is_timed))
        })?;
        Self::from_timelines(cluster, &groups, timelines)
    }

    fn from_timelines(cluster: &Cluster, groups: &Groups, mut timelines: Timelines<'_>) -> Option<Self> {
        let (job, evidence) = (&cluster.job, timelines.evidence);
        let step = timelines.step_length().filter(|&length| length > 0.0)?;
        let calls = split::measure(&mut timelines, step);
        let stages = Stages::of(&timelines, &calls);
        let delays = match evidence {
            Evidence::UntimedDumps => enqueues::delays(job, groups, &mut timelines, &calls, &stages, step),
            _ => Self::timed_delays(job, groups, &timelines, &calls, &stages, step),
        };
        let is_timed = evidence != Evidence::UntimedDumps;
        let rank = |rank: &timeline::Rank| RankPace {
            rank: rank.number,
            file: rank.file.clone(),
            split: is_timed.then(|| Split::of(&rank.steps)).flatten(),
        };
        Some(Self {
            evidence,
            rank_count: timelines.rank_count,
            ranks: timelines.ranks.iter().map(rank).collect(),
            steps: timelines.step_count(),
            step: Micros(step),
            stragglers: delays.stragglers,
            pauses: delays.pauses,
            transfers: if is_timed { transfers::judge(cluster, &timelines, &calls, &stages, step) } else { Vec::new() },
            has_untraced_delay: delays.is_untraced,
        })
    }

    fn timed_delays(
        job: &Job,
        groups: &Groups,
        timelines: &Timelines<'_>,
        calls: &split::Calls,
        stages: &Stages,
        step: f64,
    ) -> Delays {
        let mut delays = late::find(timelines, stages, step, calls.latency);
        if !timelines.knows_overlap {
            overlap::keep_proven(&mut delays.stragglers, timelines, calls, stages, LEAST_SHARE * step);
            if timelines.evidence == Evidence::TimedDumps && !delays.stragglers.is_empty() {
                enqueues::tell_causes(job, groups, timelines, &mut delays.stragglers);
            }
        }
        delays
    }

    /// Whether there are enough steps to tell a straggler from an accident.
    pub fn has_enough_steps(&self) -> bool {
        self.steps >= FEWEST_STEPS
    }

    /// Whether every kind of group was set against a prediction, and met it.
    pub fn has_sound_links(&self) -> bool {
        !self.transfers.is_empty() && self.transfers.iter().all(|it| it.standing == Standing::Sound)
    }

    /// The ranks that the evidence does not time.
    pub fn unseen(&self) -> impl Iterator<Item = u32> {
        (0..self.rank_count).filter(|&rank| self.rank(rank).is_none())
    }

    pub fn rank(&self, rank: u32) -> Option<&RankPace> {
        self.ranks.binary_search_by_key(&rank, |it| it.rank).ok().map(|position| &self.ranks[position])
    }

    /// The median of each part over the ranks.
    pub fn usual_split(&self) -> Option<Split> {
        let part =
            |of: fn(Split) -> Micros| median(self.ranks.iter().filter_map(|it| Some(of(it.split?).0))).map(Micros);
        Some(Split {
            computing: part(|it| it.computing)?,
            idle: part(|it| it.idle)?,
            waiting: part(|it| it.waiting)?,
            transfer: part(|it| it.transfer)?,
        })
    }

    /// `12%` of a step.
    pub fn percent(&self, time: Micros) -> String {
        crate::wording::percent((time / self.step).min(1.0))
    }
}

impl RankPace {
    /// These files have no lines worth quoting, so the caller words the quote.
    pub fn source(&self, quote: &str) -> Source {
        Source::new(self.file.clone(), None, quote)
    }
}

impl Split {
    fn of(steps: &[timeline::Step]) -> Option<Self> {
        let part = |of: fn(&timeline::Step) -> f64| mean(steps.iter().map(of));
        let (own, waiting, transfer) = (part(|it| it.own)?, part(|it| it.waiting)?, part(|it| it.transfer)?);
        // Calls that ran at the same time may add up to more than the step.
        let scale = if own < 0.0 { 1.0 + own / (waiting + transfer) } else { 1.0 };
        let computing = part(|it| it.computing.unwrap_or(it.own))?.min(own).max(0.0);
        Some(Self {
            computing: Micros(computing),
            idle: Micros((own - computing).max(0.0)),
            waiting: Micros(waiting * scale),
            transfer: Micros(transfer * scale),
        })
    }

    pub fn total(self) -> Micros {
        self.parts().into_iter().sum()
    }

    pub fn parts(self) -> [Micros; 4] {
        [self.computing, self.idle, self.waiting, self.transfer]
    }
}
