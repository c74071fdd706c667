//! How late each host makes its calls. This needs the hosts' clocks side by side, and those may differ.

use busbw_model::{
    job::Job,
    recording::{Entry, GroupId, Groups, Recording},
};
use foldhash::HashSet;
use itertools::Itertools;

use super::{
    Cause, Straggler,
    dumps::created,
    late::{self, Delays},
    split::Calls,
    stages::Stages,
    timeline::{Rank, Timelines},
};
use crate::statistics::median;

/// How often the watchdog looks for finished calls, in microseconds.
const POLL: f64 = 100_000.0;

/// How late a rank was in one step, in the call where it was latest, and how long it waited for later ones in all.
#[derive(Clone, Copy, Default)]
struct Lateness {
    late: f64,
    waiting: f64,
}

/// The collectives of the steps, numbered so that the members' entries of one have the same.
struct Arrivals<'a> {
    recordings: &'a [Recording],
    groups: &'a Groups,
    ranks: &'a [Rank],
    /// For each group, its lowest sequence number, the position of that call, and how many follow.
    spans: Vec<(u32, usize, usize)>,
    call_count: usize,
}

#[derive(Clone, Copy)]
struct Arrival {
    step: usize,
    /// A position in the recording's groups.
    group: usize,
    call: usize,
    made: f64,
    /// It had finished by then.
    ended: Option<f64>,
    /// No queue of earlier calls stood between the host and the GPU, so a late host made the GPU late.
    is_awaited: bool,
}

/// What to take off each rank's times in each of its groups, and how far the result may be off.
struct Clocks {
    offsets: Vec<Vec<f64>>,
    uncertainty: f64,
}

/// The delays that dumps without durations show.
pub fn delays(
    job: &Job,
    groups: &Groups,
    timelines: &mut Timelines<'_>,
    calls: &Calls,
    stages: &Stages,
    step: f64,
) -> Delays {
    let arrivals = Arrivals::of(job, groups, timelines);
    let Some(clocks) = arrivals.clocks(job, timelines.step_count()) else { return Delays::default() };
    let lateness = arrivals.lateness(&clocks.offsets);
    for (rank, lateness) in timelines.ranks.iter_mut().zip(&lateness) {
        rank.steps.iter_mut().zip(lateness).for_each(|(step, lateness)| step.own = lateness.own());
    }
    let mut delays = late::find(timelines, stages, step, clocks.uncertainty);
    let Some(last) = delays.stragglers.last() else { return delays };
    let is_late = |steps: &Vec<_>| in_worst_steps(steps, last.late_steps, |it| it.late) >= last.late_by.0 / 2.0;
    let is_late = lateness.iter().map(is_late).collect_vec();
    let unseen = may_follow_unseen_delay(timelines, calls, stages, &is_late);
    // Sends are not paired, so in a pipeline any delay that the stages' turns could explain may have come that way.
    let least = if stages.pipeline_of_rank.is_empty() { 0.0 } else { step / 2.0 };
    delays.stragglers.retain(|it| it.late_by.0 >= least && !unseen.contains(&it.position));
    Delays { is_untraced: delays.stragglers.is_empty(), ..delays }
}

/// A rank whose host is as late as its GPU is held up by the host. One whose host is on time is not.
pub fn tell_causes(job: &Job, groups: &Groups, timelines: &Timelines<'_>, stragglers: &mut [Straggler]) {
    let arrivals = Arrivals::of(job, groups, timelines);
    let clocks = arrivals.clocks(job, timelines.step_count());
    let clocks = clocks.filter(|clocks| stragglers.iter().all(|it| 2.0 * clocks.uncertainty < it.late_by.0));
    let lateness = arrivals.lateness(clocks.as_ref().map_or(&[], |clocks| &clocks.offsets));
    for straggler in stragglers {
        let share = |part: fn(&Lateness) -> f64| {
            in_worst_steps(&lateness[straggler.position], straggler.late_steps, part) / straggler.late_by.0
        };
        // Clocks that were not set side by side would hardly differ by just this delay, or by nothing.
        straggler.cause = match (share(|it| it.late), clocks.is_some()) {
            (0.5.., true) | (0.5..1.5, false) => Cause::Host,
            (_, true) => Cause::Gpu,
            (_, false) if share(|it| it.late.max(it.waiting)) < 0.5 => Cause::Gpu,
            (_, false) => Cause::Unknown,
        };
    }
}

/// The median of the `count` highest.
fn in_worst_steps(steps: &[Lateness], count: usize, part: fn(&Lateness) -> f64) -> f64 {
    median(steps.iter().map(part).k_largest_by(count, f64::total_cmp)).unwrap_or(0.0)
}

/// The ranks that may have waited where no dump shows it: for a send, or for a rank that left no dump.
fn may_follow_unseen_delay(
    timelines: &Timelines<'_>,
    calls: &Calls,
    stages: &Stages,
    is_late: &[bool],
) -> HashSet<usize> {
    let uses = calls.uses.iter().enumerate().flat_map(|(position, uses)| uses.iter().map(move |it| (it, position)));
    let users = uses.map(|(used, position)| ((used.group, used.is_sending), position)).into_group_map();
    let in_doubt = users.into_iter().filter(|((group, is_sending), users)| {
        let lacks_members = timelines.groups[*group].size > Some(users.len() as u32);
        lacks_members && (*is_sending || users.iter().all(|&position| is_late[position]))
    });
    let pipelines = stages.pipeline_of_rank.iter().copied().zip(0..).filter(|&(_, position)| is_late[position]);
    let late_together = pipelines.into_group_map().into_values().filter(|late| late.len() > 1);
    in_doubt.map(|(_, users)| users).chain(late_together).flatten().collect()
}

impl Lateness {
    /// A rank that passes on a delay has waited for as long as it is late.
    fn own(&self) -> f64 {
        (self.late - self.waiting).max(0.0)
    }
}

impl<'a> Arrivals<'a> {
    fn of(job: &'a Job, groups: &'a Groups, timelines: &'a Timelines<'_>) -> Self {
        let mut ranges = vec![(u32::MAX, 0, 0); groups.iter().len()];
        for rank in &timelines.ranks {
            for (GroupId(group), entry, _) in groups.collectives(&job.recordings[rank.origin], rank.origin) {
                let (lowest, highest, count) = &mut ranges[group];
                (*lowest, *highest, *count) = (entry.sequence.min(*lowest), entry.sequence.max(*highest), *count + 1);
            }
        }
        let mut call_count = 0;
        let span = |(lowest, highest, count): (u32, u32, usize)| {
            // Numbers that lie further apart than there are entries would only take memory.
            let length = (highest.saturating_sub(lowest) as usize + 1).min(count);
            call_count += length;
            (highest.saturating_sub(length.saturating_sub(1) as u32), call_count - length, length)
        };
        let spans = ranges.into_iter().map(span).collect();
        Self { recordings: &job.recordings, groups, ranks: &timelines.ranks, spans, call_count }
    }

    fn each(&self, mut visit: impl FnMut(usize, Arrival)) {
        for (position, rank) in self.ranks.iter().enumerate() {
            let (recording, ids) = (&self.recordings[rank.origin], self.groups.of_recording(rank.origin));
            // Other collectives may end on one rank before another has made them.
            let is_paired = recording
                .calls
                .iter()
                .map(|it| it.needs_everyone() && self.groups[ids[it.group as usize]].has_common_numbers)
                .collect_vec();
            let seen = |entry: &Entry| {
                (entry.seen_after_ms > 0).then(|| created(entry) + 1e3 * f64::from(entry.seen_after_ms))
            };
            for (step, at) in
                rank.steps.iter().enumerate().flat_map(|(step, it)| it.calls.clone().map(move |at| (step, at)))
            {
                let (entry, call) = (&recording.entries[at], recording.call(&recording.entries[at]));
                let (lowest, first, length) = self.spans[ids[call.group as usize].0];
                let offset = entry.sequence.wrapping_sub(lowest) as usize;
                if is_paired[entry.call as usize] && offset < length {
                    let next_made = || recording.entries.get(at + 1).filter(|_| call.is_on_host).map(created);
                    let (made, ended) = (created(entry), seen(entry).or_else(next_made));
                    let is_awaited = seen(&recording.entries[at - 1]).is_none_or(|before| before <= made + 1.1 * POLL);
                    let group = call.group as usize;
                    visit(position, Arrival { step, group, call: first + offset, made, ended, is_awaited });
                }
            }
        }
    }

    fn clocks(&self, job: &Job, steps: usize) -> Option<Clocks> {
        let hosts = self.ranks.iter().map(|rank| job.places.get(&rank.number)?.host.as_ref());
        let is_on_host = self.recordings.iter().flat_map(|it| &it.calls).all(|call| call.is_on_host);
        match hosts.clone().all_equal_value() {
            Ok(Some(_)) => Some(Clocks { offsets: Vec::new(), uncertainty: 0.0 }),
            _ if is_on_host => Some(Clocks { offsets: Vec::new(), uncertainty: self.largest_clock_error()? }),
            // The mean of a rank's polls is off by 29 ms over the root of their number, and that counts twice.
            _ => Some(Clocks {
                offsets: self.offsets_by_ends()?,
                uncertainty: POLL * (3.0 / (steps as f64).sqrt()).min(1.0),
            }),
        }
    }

    /// No rank leaves a call before all have made it. Where some call took everyone a short time, the clocks agree.
    fn largest_clock_error(&self) -> Option<f64> {
        let spans = self.first_and_last(&[]);
        let (mut shortest, mut is_consistent) = (vec![f64::INFINITY; self.ranks.len()], true);
        self.each(|position, it| {
            let (ended, (first, last)) = (it.ended.unwrap_or(f64::INFINITY), spans[it.call]);
            is_consistent &= ended >= last;
            shortest[position] = shortest[position].min(ended - first);
        });
        shortest.into_iter().reduce(f64::max).filter(|error| is_consistent && error.is_finite())
    }

    /// A call ends at one moment on all members, so on average their watchdogs see that at one moment too.
    fn offsets_by_ends(&self) -> Option<Vec<Vec<f64>>> {
        let mut references = vec![None; self.call_count];
        let mut sums =
            self.ranks.iter().map(|rank| vec![(0.0, 0.0); self.groups.of_recording(rank.origin).len()]).collect_vec();
        // Each rank is set beside the mean of those before it, whose own offsets are known by then.
        let mut own: Vec<Arrival> = Vec::new();
        let mut settle = |position: usize, own: &mut Vec<Arrival>| {
            for it in own.iter() {
                if let (Some(ended), Some((mean, _))) = (it.ended, references[it.call]) {
                    let (sum, count): &mut (f64, f64) = &mut sums[position][it.group];
                    (*sum, *count) = (*sum + (ended - mean), *count + 1.0);
                }
            }
            for it in own.drain(..) {
                let (Some(ended), (sum, count)) = (it.ended, sums[position][it.group]) else { continue };
                let (mean, weight): &mut (f64, f64) = references[it.call].get_or_insert((0.0, 0.0));
                *weight += 1.0;
                *mean += (ended - sum / count.max(1.0) - *mean) / *weight;
            }
        };
        let (mut current, mut has_ends) = (0, true);
        self.each(|position, it| {
            if position != current {
                settle(std::mem::replace(&mut current, position), &mut own);
            }
            has_ends &= it.ended.is_some() || it.step > 0;
            own.push(it);
        });
        settle(current, &mut own);
        has_ends.then(|| {
            sums.into_iter().map(|own| own.into_iter().map(|(sum, count)| sum / count.max(1.0)).collect()).collect()
        })
    }

    fn first_and_last(&self, offsets: &[Vec<f64>]) -> Vec<(f64, f64)> {
        let mut spans = vec![(f64::INFINITY, f64::NEG_INFINITY); self.call_count];
        self.each(|position, it| {
            let (made, (first, last)) = (it.made_by(offsets.get(position)), spans[it.call]);
            spans[it.call] = (first.min(made), last.max(made));
        });
        spans
    }

    /// For each rank and step. Without offsets the clocks are taken as they are.
    fn lateness(&self, offsets: &[Vec<f64>]) -> Vec<Vec<Lateness>> {
        let spans = self.first_and_last(offsets);
        let mut all = self.ranks.iter().map(|rank| vec![Lateness::default(); rank.steps.len()]).collect_vec();
        let mut released = vec![f64::NEG_INFINITY; self.ranks.len()];
        self.each(|position, it| {
            let (made, (first, last)) = (it.made_by(offsets.get(position)), spans[it.call]);
            let step = &mut all[position][it.step];
            step.late = step.late.max(if it.is_awaited { made - first } else { 0.0 });
            // A host that runs ahead waits for several calls at once. This goes by its own clock.
            let (start, end) = (it.made.max(released[position]), it.made + (last - made));
            step.waiting += (end - start).max(0.0);
            released[position] = start.max(end);
        });
        all
    }
}

impl Arrival {
    fn made_by(&self, offsets: Option<&Vec<f64>>) -> f64 {
        self.made - offsets.map_or(0.0, |offsets| offsets[self.group])
    }
}
