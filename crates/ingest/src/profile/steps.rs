//! Divides a trace's kernels among its steps.

use busbw_model::{
    Collective, Micros,
    profile::{CallPosition, ProfiledStep, TimedCall},
};
use itertools::Itertools;

use super::events::{Call, Events, Interval};

/// The steps in which collectives ran, and those calls.
///
/// A host runs ahead of its GPU, so a call belongs to the step that launched it, and a step lasts until its calls end.
pub fn divide(events: &mut Events, has_all_events: bool) -> (Vec<ProfiledStep>, Vec<TimedCall>) {
    events.launches.sort_unstable_by_key(|&(correlation, _)| correlation);
    events.calls.sort_by(|a, b| a.interval.start.total_cmp(&b.interval.start));
    let on_host = host_steps(events);
    let mut by_step = vec![Vec::new(); on_host.len()];
    for call in &events.calls {
        let Some(launched) = launch_time(call, &events.launches) else { continue };
        let position = on_host.partition_point(|(_, step)| step.start <= launched).checked_sub(1);
        position.filter(|&at| launched <= on_host[at].1.end).into_iter().for_each(|at| by_step[at].push(call));
    }
    let mut filled = on_host.iter().zip(by_step).filter(|(_, calls)| !calls.is_empty()).collect_vec();
    // The rest of the last step's kernels may be in the part that was lost.
    filled.truncate(filled.len().saturating_sub(usize::from(!has_all_events)));

    let work = Work::of(events.work.iter().map(|&(_, interval)| interval));
    let has_kernels = !events.work.is_empty() || events.calls.iter().any(|call| call.device.is_some());
    let unnamed = if events.has_sends { Collective::Sendrecv } else { Collective::Alltoall };
    let (mut steps, mut timed, mut reached) = (Vec::new(), Vec::new(), 0.0_f64);
    for (&(number, on_host), calls) in filled {
        let start = on_host.start.max(reached);
        for &Call { interval, group, collective, peer, size, .. } in calls {
            let uncovered = Interval { start: interval.start.max(reached), end: interval.end.max(reached) };
            reached = uncovered.end;
            timed.push(TimedCall {
                group,
                collective: collective.unwrap_or(unnamed),
                peer,
                size,
                position: CallPosition::InStep(number),
                duration: Micros(interval.end - interval.start),
                exposed: Micros((uncovered.end - uncovered.start - work.within(uncovered)).max(0.0)),
            });
        }
        let end = on_host.end.max(reached);
        let computing = has_kernels.then(|| Micros(work.within(Interval { start, end })));
        steps.push(ProfiledStep { number, length: Micros(end - start), computing });
    }
    (steps, timed)
}

/// The profiler's own steps. Without them a step ends with each update of the weights, or is the whole trace.
fn host_steps(events: &Events) -> Vec<(u32, Interval)> {
    if !events.steps.is_empty() {
        let in_order = events.steps.iter().sorted_by(|a, b| a.1.start.total_cmp(&b.1.start));
        return in_order.unique_by(|(number, _)| *number).copied().collect();
    }
    let updates = events.updates.iter().copied().sorted_by(f64::total_cmp);
    let between = (0..).zip(updates.tuple_windows().map(|(start, end)| Interval { start, end })).collect_vec();
    if !between.is_empty() {
        return between;
    }
    let kernels = events.work.iter().map(|(_, it)| it).chain(events.calls.iter().map(|call| &call.interval));
    let times = kernels.flat_map(|it| [it.start, it.end]).chain(events.launches.iter().map(|&(_, time)| time));
    times.minmax().into_option().map(|(start, end)| (0, Interval { start, end })).into_iter().collect()
}

/// `None` for a kernel that was launched before the trace began. Without launches, a call's own start has to do.
fn launch_time(call: &Call, launches: &[(u64, f64)]) -> Option<f64> {
    let (Some(correlation), Some(&(first, _))) = (call.correlation, launches.first()) else {
        return Some(call.interval.start);
    };
    match launches.binary_search_by_key(&correlation, |&(correlation, _)| correlation) {
        Ok(at) => Some(launches[at].1),
        // The numbers rise with time, so the launch before it is near.
        Err(at) => (correlation > first).then(|| launches[at - 1].1),
    }
}

/// When the GPU computed: intervals that do not overlap, each with the sum of those before it.
struct Work(Vec<(Interval, f64)>);

impl Work {
    fn of(intervals: impl Iterator<Item = Interval>) -> Self {
        let joined = intervals.sorted_unstable_by(|a, b| a.start.total_cmp(&b.start)).coalesce(|a, b| {
            if b.start <= a.end { Ok(Interval { start: a.start, end: a.end.max(b.end) }) } else { Err((a, b)) }
        });
        let with_sum = |sum: &mut f64, it: Interval| Some((it, std::mem::replace(sum, *sum + (it.end - it.start))));
        Self(joined.scan(0.0, with_sum).collect())
    }

    fn within(&self, interval: Interval) -> f64 {
        self.before(interval.end) - self.before(interval.start)
    }

    fn before(&self, time: f64) -> f64 {
        let last = self.0[..self.0.partition_point(|(interval, _)| interval.start < time)].last();
        last.map_or(0.0, |(interval, earlier)| earlier + (interval.end.min(time) - interval.start))
    }
}
