//! Whether the steps in a training log became slower, and stayed so.

use busbw_model::step_log::{LoggedStep, StepLog};
use itertools::Itertools;

use crate::statistics::{median, quantile};

/// The first steps compile kernels and fill caches.
const WARM_UP: usize = 3;
/// So many lines in a row show a level.
const LEVEL: usize = 8;
/// Data and sequence lengths move a healthy job's steps by less.
const LEAST_RISE: f64 = 1.1;

pub struct Slowdown<'a> {
    pub log: &'a StepLog,
    pub first_slow: LoggedStep,
    /// The medians on both sides, in the log's own measure.
    pub before: f64,
    pub after: f64,
}

impl<'a> Slowdown<'a> {
    pub fn of(log: &'a StepLog) -> Option<Self> {
        let steps = log.steps.iter().skip(WARM_UP).filter(|step| !step.is_beside_other_work).collect_vec();
        let times = steps.iter().map(|step| f64::from(step.seconds)).collect_vec();
        // The sum of the signs around a level between both ends is lowest where the series crosses it for good.
        let [start, end] = [times.first_chunk::<LEVEL>()?, times.last_chunk::<LEVEL>()?].map(|it| median(*it));
        let middle = start?.midpoint(end?);
        let sums = times.iter().scan(0_i64, |sum, &time| {
            *sum += if time > middle { 1 } else { -1 };
            Some(*sum)
        });
        let change = sums.position_min()? + 1;
        let (before, after) = times.split_at(change);
        let at = |times: &[f64], share| quantile(times.iter().copied(), share).filter(|_| times.len() >= LEVEL);
        let is_apart = at(after, 0.15)? > at(before, 0.9)?;
        let (before, after) = (at(before, 0.5)?, at(after, 0.5)?);
        (is_apart && after >= LEAST_RISE * before).then(|| Self { log, first_slow: *steps[change], before, after })
    }
}
