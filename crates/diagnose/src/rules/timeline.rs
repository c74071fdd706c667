//! Whether a fault in a kernel log still counts, by when it was and what came after it.

use std::{collections::HashMap, mem::discriminant};

use busbw_model::{HostName, LogTime, Machine, Moment, Observation, machine::HostEvent};
use itertools::Itertools;
use jiff::SignedDuration;

use crate::{
    context::Context,
    finding::{Confidence, Finding, Severity},
    hang::Hang,
};

/// More than the clocks of two zones can differ by.
const LONG_BEFORE_JOB: SignedDuration = SignedDuration::from_hours(27);
const LONG_BEFORE_END: SignedDuration = SignedDuration::from_hours(7 * 24);
/// The same for a fault that stays until it is mended, which an excerpt may not show.
const VERY_LONG_BEFORE_END: SignedDuration = SignedDuration::from_hours(30 * 24);
/// PyTorch waits up to 30 minutes for a collective before it says so.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(35);
/// How far apart a job's line and the kernel's line about one failure can be.
const SLACK: SignedDuration = SignedDuration::from_mins(2);

/// When the job ran, as far as its lines have dates.
pub struct Timeline {
    job: Option<(LogTime, LogTime)>,
    has_failed: bool,
    has_stalled: bool,
    /// The job got hold of its GPUs.
    has_started: bool,
    /// On the hosts where the job was watched, its start by the kernel's clock.
    starts: HashMap<Option<HostName>, LogTime>,
}

/// One host's kernel log, beside the job.
pub struct KernelLog<'a> {
    timeline: &'a Timeline,
    machine: &'a Machine,
    boots: Vec<&'a Observation>,
}

/// How a kind of fault behaves over time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nature {
    /// It strikes whatever runs at that moment.
    Passing,
    /// It stays until it is mended.
    Lasting,
    /// People take links down on purpose, so one that came back counts only if a job is known to have met it.
    Link,
    /// It is about what is installed, so once mended it is over, however often it was logged.
    Setting,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It happened while a job that failed was running.
    DuringJob,
    /// Nothing shows that it is over.
    Open,
    Past(Past),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Past {
    /// When it was, to follow "that was".
    words: String,
    /// Hardware that failed lately is not known to be sound just because it was restarted.
    leaves_doubt: bool,
}

/// A line of a file.
type Place<'a> = (&'a str, Moment);

impl Timeline {
    pub fn of(context: &Context<'_>) -> Self {
        let (cluster, course) = (context.cluster, &context.course);
        let reports = cluster.hosts.iter().flat_map(|host| host.job_events.iter().map(|(_, seen)| seen));
        let lines = reports.chain(cluster.job.progress.iter().map(|(_, seen)| seen));
        let recorded = cluster.job.recordings.iter().map(|it| [it.entries.first(), it.entries.last()]);
        let mut dates = lines
            .map(|seen| [seen.first.time, seen.last.time])
            .chain(recorded.map(|ends| ends.map(|entry| entry?.time())))
            .flatten()
            .flatten()
            .filter(|time| matches!(time, LogTime::Dated { .. } | LogTime::Zoned(_)))
            .peekable();
        let any = dates.peek().copied();
        Self {
            job: dates.minmax_by_key(|time| time.since(any?)).into_option(),
            has_failed: course.has_failed(),
            has_stalled: course.stall.is_some() || course.hang.as_ref().is_some_and(Hang::has_stopped),
            has_started: course.stall.is_some()
                || course.finished_collectives.is_some()
                || !cluster.job.ranks.is_empty()
                || !cluster.job.recordings.is_empty()
                || !cluster.job.snapshots.is_empty(),
            starts: cluster.job.snapshots.nodes.iter().filter_map(|it| Some((it.host.clone(), it.started?))).collect(),
        }
    }

    pub fn on<'a>(&'a self, machine: &'a Machine) -> KernelLog<'a> {
        let boots = machine.events.iter().filter(|(event, _)| matches!(event, HostEvent::Boot(_)));
        KernelLog { timeline: self, machine, boots: boots.map(|(_, seen)| seen).collect() }
    }

    /// How long before the job's first dated line the fault ended, and how long after its last one it began.
    fn gaps(&self, fault: &Observation) -> Option<(SignedDuration, SignedDuration)> {
        let (start, end) = self.job?;
        let times = || [fault.first.time, fault.last.time].into_iter().flatten();
        Some((times().filter_map(|at| start.since(at)).min()?, times().filter_map(|at| at.since(end)).min()?))
    }

    /// Of a fault's repeats only the first and the last have their times kept, so one of those has to fit.
    fn is_during_job(&self, fault: &Observation) -> bool {
        let lead = if self.has_stalled { LONGEST_WAIT } else { SLACK };
        let fits = |at: LogTime| {
            let (start, end) = self.job?;
            Some(start.since(at)? <= lead && at.since(end)? <= SLACK)
        };
        self.has_failed && [fault.first.time, fault.last.time].into_iter().flatten().any(|at| fits(at) == Some(true))
    }
}

impl KernelLog<'_> {
    /// A later boot mends every fault; `mends` are the other events that mend this one.
    pub fn standing(&self, fault: &Observation, nature: Nature, mends: &[HostEvent]) -> Standing {
        if nature != Nature::Setting && self.timeline.is_during_job(fault) {
            return Standing::DuringJob;
        }
        let past = |(after, leaves_doubt)| {
            let when = fault.last.time.map(|time| format!("{}, ", time.in_words())).unwrap_or_default();
            Standing::Past(Past { words: format!("{when}{after}"), leaves_doubt })
        };
        let is_hardware = nature == Nature::Passing || nature == Nature::Lasting;
        let old = self.age(fault, nature).map(|age| (age, false));
        old.or_else(|| Some((self.mended(fault, nature, mends)?.to_owned(), is_hardware))).map_or(Standing::Open, past)
    }

    pub fn boots(&self) -> usize {
        self.boots.len()
    }

    fn age(&self, fault: &Observation, nature: Nature) -> Option<String> {
        let lasts = matches!(nature, Nature::Lasting | Nature::Setting);
        let start = self.timeline.starts.get(&self.machine.name);
        if let Some(before) = start.and_then(|start| start.since(fault.last.time?)) {
            return (before > if lasts { LONG_BEFORE_JOB } else { SLACK }).then(|| "before the job started".to_owned());
        }
        if let Some((before, after)) = self.timeline.gaps(fault) {
            return if after > LONG_BEFORE_JOB {
                Some(format!("{} after the job", days(after)))
            } else {
                let is_over = before > LONG_BEFORE_JOB && (!lasts || self.timeline.has_started);
                is_over.then(|| format!("{} before the job", days(before)))
            };
        }
        let end = self.machine.events.of_kind(HostEvent::KernelLog).next()?.last.time?;
        let last = end.since(fault.last.time?)?;
        let before = fault.first.time.and_then(|first| end.since(first)).map_or(last, |first| first.min(last));
        let long = if lasts { VERY_LONG_BEFORE_END } else { LONG_BEFORE_END };
        (before > long).then(|| format!("{} before the log ends", days(before)))
    }

    fn mended(&self, fault: &Observation, nature: Nature, mends: &[HostEvent]) -> Option<&'static str> {
        let boots = self.boots.iter().map(|&seen| (seen, "before the machine was restarted"));
        let others = mends.iter().flat_map(|mend| {
            let words = match mend {
                HostEvent::DriverLoaded => "before the driver was loaded again",
                _ => "and it recovered afterwards",
            };
            self.machine.events.of_kind(mend.clone()).map(move |seen| (seen, words))
        });
        let [first, last] = places(fault);
        let mends = boots.chain(others).flat_map(|(seen, words)| places(seen).map(|place| (place, words)));
        let (after, between): (Vec<_>, Vec<_>) =
            mends.filter(|&(mend, _)| is_after(mend, first)).partition(|&(mend, _)| is_after(mend, last));
        let came_back = between.iter().any(|&(mend, _)| is_after(last, mend));
        let may_have_ended_job = self.timeline.has_failed && self.timeline.gaps(fault).is_none();
        let still_counts = matches!(nature, Nature::Passing | Nature::Lasting) && (came_back || may_have_ended_job);
        after.first().filter(|_| !still_counts).map(|&(_, words)| words)
    }
}

impl Standing {
    /// A capture asks the driver after its log was written, so a sound answer shows that a fault is over.
    pub fn unless_cleared(self, is_cleared: bool) -> Self {
        match self {
            Self::Open if is_cleared => {
                Self::Past(Past { words: "before the GPU was reset".into(), leaves_doubt: false })
            }
            standing => standing,
        }
    }

    pub fn is_past(&self) -> bool {
        matches!(self, Self::Past(_))
    }

    /// Turns the finding about a fault that is over into a note that says when it was.
    pub fn apply(&self, finding: Finding) -> Finding {
        let Self::Past(Past { words, leaves_doubt }) = self else { return finding };
        Finding {
            message: format!("{}; that was {words}", finding.message),
            leaves_doubt: *leaves_doubt && finding.is_alarm(),
            severity: Severity::Note,
            confidence: Confidence::Certain,
            breaks: false,
            fix: Vec::new(),
            explains: Vec::new(),
            repair: None,
            ..finding
        }
    }
}

/// Of several signs of one fault, those that count if any does, with the standing of them all.
pub fn current_or_past<T>(signs: impl IntoIterator<Item = (T, Standing)>) -> Option<(Vec<T>, Standing)> {
    let (past, current): (Vec<_>, Vec<_>) = signs.into_iter().partition(|(_, standing)| standing.is_past());
    let signs = if current.is_empty() { past } else { current };
    let standing = signs.iter().map(|(_, it)| it).find_or_last(|it| **it == Standing::DuringJob)?.clone();
    Some((signs.into_iter().map(|(sign, _)| sign).collect(), standing))
}

fn places(seen: &Observation) -> [Place<'_>; 2] {
    [Moment { line: seen.first.line, time: seen.first.time }, seen.last].map(|moment| (&*seen.first.file, moment))
}

/// Lines and clocks must agree: a bug report repeats its logs in any order, and a clock may be set after a boot.
fn is_after((file, own): Place<'_>, (other_file, other): Place<'_>) -> bool {
    let by_line = own.line.zip(other.line).filter(|_| file == other_file).map(|(own, other)| own > other);
    match (by_line, own.time.zip(other.time)) {
        (Some(false), _) | (None, None) => false,
        (Some(true), None) => true,
        (_, Some((own, other))) => {
            let gap = own.since(other).filter(|_| discriminant(&own) == discriminant(&other));
            gap.is_some_and(|gap| gap.is_positive() || gap.is_zero() && by_line.is_some())
        }
    }
}

fn days(gap: SignedDuration) -> String {
    match (gap.as_hours() + 12) / 24 {
        1 => "a day".to_owned(),
        days => format!("{days} days"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: &str =
        "[rank0]:[E102 03:12:41.100000000 ProcessGroupNCCL.cpp:632] Watchdog caught collective operation timeout\n";

    fn xid(time: &str) -> String {
        format!("{time} n1 kernel: NVRM: Xid (PCI:0000:28:00): 48, DBE\n")
    }

    fn boot(time: &str) -> String {
        format!("{time} n1 kernel: Linux version 6.8.0\n")
    }

    fn standing(paste: &[&str]) -> String {
        let cluster = busbw_ingest::read_text("paste", &paste.concat());
        let timeline = Timeline::of(&Context::new(&cluster));
        let host = cluster.hosts.iter().find(|host| !host.events.is_empty()).unwrap();
        let fault = host.events.select(|event| matches!(event, HostEvent::Xid(_)).then_some(()))[0].1;
        match timeline.on(host).standing(fault, Nature::Passing, &[]) {
            Standing::Past(past) => past.words,
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_fault_is_placed_beside_the_job() {
        assert_eq!(standing(&[&xid("Nov  2 11:15:02"), TIMEOUT]), "on 2 Nov at 11:15:02, 61 days before the job");
        assert_eq!(standing(&[&xid("Jan  2 03:02:40"), &boot("Jan  2 03:08:00"), TIMEOUT]), "DuringJob");
        // The two clocks may be of different zones.
        assert_eq!(standing(&[&xid("Jan  1 19:02:40"), TIMEOUT]), "Open");
        assert_eq!(standing(&["[ 12.000000] NVRM: Xid (PCI:0000:28:00): 48, DBE\n", TIMEOUT]), "Open");
    }

    #[test]
    fn a_later_boot_mends_a_fault_unless_it_came_back() {
        let (first, restart) = (xid("Nov  2 11:00:00"), boot("Nov  2 11:05:00"));
        assert_eq!(standing(&[&first, &restart]), "on 2 Nov at 11:00:00, before the machine was restarted");
        assert_eq!(standing(&[&first, &restart, &xid("Nov  2 12:00:00"), &boot("Nov  2 12:05:00")]), "Open");
        assert_eq!(standing(&[&first, &boot("Nov  1 09:00:00")]), "Open");
        assert_eq!(standing(&[&first, &restart, "Watchdog caught collective operation timeout"]), "Open");
    }

    #[test]
    fn a_fault_long_before_the_log_s_end_is_over() {
        let end_at = |seconds| {
            standing(&[
                "[ 12.000000] NVRM: Xid (PCI:0000:28:00): 48, DBE\n",
                &format!("[{seconds}.000000] usb 1-1: reset"),
            ])
        };
        assert_eq!([end_at(864_012), end_at(86_412)], ["12 s after boot, 10 days before the log ends", "Open"]);
    }
}
