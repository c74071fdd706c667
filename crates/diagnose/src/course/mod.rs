//! How far a job got, and how it ended, from all that its processes reported.

mod causes;
mod odd_rank;
mod startup;
mod waits;

use std::collections::HashSet;

use busbw_model::{
    Cluster, FrameworkEvent, JobEvent, LogTime, Observation, ProcessFailure, Progress, Role, Source, Stage,
    job::Transport,
};

use jiff::SignedDuration;

pub use self::{
    causes::Causes,
    odd_rank::{OddRank, OddSign},
    startup::Startup,
    waits::{Absence, Waits},
};

use crate::{
    hang::{Chain, Ending, Hang},
    live::{self, Explained, Live, Motion},
};

/// How many nodes the job runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span {
    OneNode,
    Nodes,
    /// There is no job, or its excerpt does not tell.
    Unknown,
}

impl Span {
    pub fn of(cluster: &Cluster) -> Self {
        let job = &cluster.job;
        let logs = || cluster.hosts.iter().map(|host| &host.nccl);
        match job.node_count.value() {
            Some(2..) => Self::Nodes,
            Some(_) => Self::OneNode,
            None if logs().any(|log| log.transports.contains_key(&Transport::Net)) => Self::Nodes,
            None if job.ran_apart.is_some() || job.rank_count.value() == Some(1) => Self::OneNode,
            None if logs().filter(|log| log.network.is_known() || log.bootstrap.is_known()).nth(1).is_some() => {
                Self::Nodes
            }
            None if job.rank_count.value().is_some_and(|count| count as usize <= job.ranks.len()) => Self::OneNode,
            None => Self::Unknown,
        }
    }
}

/// A root's broadcast can finish with no peer answering, so the first collectives prove nothing.
const FIRST_COLLECTIVES: u64 = 2;

#[derive(Clone, Debug, Default)]
pub struct Course<'a> {
    /// A line which proves that collectives finished.
    pub finished_collectives: Option<&'a Source>,
    pub stall: Option<Stall<'a>>,
    /// The earliest error that has a known meaning and ends a job.
    pub known_error: Option<&'a Observation>,
    pub causes: Causes<'a>,
    pub waits: Waits<'a>,
    /// Every other failure of a process.
    pub failures: Vec<(ProcessFailure, &'a Observation)>,
    pub startup: Startup<'a>,
    /// What the flight recorder's dumps show, if there are any.
    pub hang: Option<Hang<'a>>,
    /// What a look at the running processes shows, if there was one.
    pub live: Option<Live<'a>>,
}

/// The job stopped making progress.
#[derive(Clone, Copy, Debug)]
pub struct Stall<'a> {
    pub source: &'a Source,
    /// A deadline proves it. Without one, the output may only have been cut off.
    pub timed_out: bool,
    /// No collective had finished, so the links themselves are in doubt.
    pub is_at_start: bool,
}

impl<'a> Course<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        let events = || cluster.hosts.iter().flat_map(|host| host.job_events.iter());
        let timeouts = || events().filter(|(event, _)| **event == JobEvent::Timeout).map(|(_, seen)| seen);
        let timeout = Observation::earliest(timeouts());
        // A deadline makes the calls that were waiting fail, and their peers lose them.
        let follows_timeout = |event: JobEvent| timeout.is_some() && event.role() >= Role::Symptom;
        let of_libraries = events().filter(|&(&event, _)| {
            event.is_fatal() && !follows_timeout(event) && !matches!(event, JobEvent::Framework(_))
        });
        let failure = |(event, seen): (&JobEvent, &'a Observation)| match event {
            JobEvent::Failed(failure) => Some((*failure, seen)),
            _ => None,
        };
        let progress = &cluster.job.progress;
        let lowest_waiting = timeouts().filter_map(|seen| Some((seen.sequence?.0, &seen.first))).min();
        let by_sequence = lowest_waiting.filter(|&(number, _)| number > FIRST_COLLECTIVES).map(|(_, line)| line);
        let startup = Startup::of(cluster);
        let has_peers =
            cluster.job.rank_count.value() > Some(1) || startup.has_peers == Some(true) || timeout.is_some();
        let by_steps = progress.first(Progress::Step).filter(|_| has_peers);
        let has_connected = cluster.hosts.iter().any(|host| !host.nccl.transports.is_empty());
        let by_closing = progress.first(Progress::CommunicatorClosed).filter(|_| has_connected);
        let finished_collectives = by_steps.or(by_sequence).or(by_closing);
        let mut causes = Causes::of(cluster);
        // A job that shows no work between NCCL's start and its time limit may have hung all the while.
        let is_idle =
            progress.has(Progress::Started) && finished_collectives.is_none() && !progress.has(Progress::Step);
        let ended_idle = if is_idle { causes.take_last_resort() } else { None };
        let of_frameworks = causes.all().filter(|(event, _)| event.is_fatal()).map(|(_, seen)| seen);
        let known_error = Observation::earliest(of_libraries.map(|(_, seen)| seen).chain(of_frameworks));
        let mut course = Self {
            finished_collectives,
            stall: None,
            known_error,
            causes,
            waits: Waits::of(cluster),
            failures: events().filter_map(failure).collect(),
            startup,
            hang: None,
            live: None,
        };
        course.stall = match timeout {
            Some(seen) => {
                let had_results = cluster.measurements.iter().any(|run| !run.finished && !run.rows.is_empty())
                    || course.startup.has_reached(Stage::WarmedUp);
                let is_explained = course.known_error.is_some()
                    || course.waits.mismatch().is_some()
                    || progress.has(Progress::PreparingData);
                let is_at_start = by_steps.or(by_sequence).is_none() && !had_results && !is_explained;
                Some(Stall { source: &seen.first, timed_out: true, is_at_start })
            }
            None => host_timeout(cluster)
                .or_else(|| course.silent_stall(cluster))
                .or_else(|| {
                    let stall = course.startup.stall(&course.failures, finished_collectives.is_some());
                    stall.filter(|_| known_error.is_none())
                })
                .or_else(|| Some(Stall { source: &ended_idle?.first, timed_out: false, is_at_start: false })),
        };
        let ending = match course.has_failed() {
            true => Ending::Failed,
            // The calls that a moving job's dumps leave open were merely under way.
            false if Motion::of(&cluster.job.snapshots).is_moving() => Ending::Clean,
            false if progress.has(Progress::CommunicatorClosed) => Ending::Clean,
            false => Ending::Unknown,
        };
        let on_host = events().filter(|(event, _)| **event == FrameworkEvent::HostTimeout.into()).map(|(_, seen)| seen);
        let waited =
            timeouts().chain(on_host).map(|seen| &seen.origin).chain(cluster.job.waits.iter().map(|it| &it.origin));
        let waited: HashSet<_> = waited.filter_map(|origin| origin.rank).collect();
        let came = waited.iter().copied().chain(live::ranks_that_came(&cluster.job)).collect();
        course.hang = Hang::of(&cluster.job, ending, &came);
        course.live = Live::of(cluster, course.explained(ending), &waited);
        course
    }

    fn explained(&self, ending: Ending) -> Explained {
        let by_waits = self.waits.mismatch().is_some()
            || self.waits.odd_rank().is_some()
            || matches!(self.waits.absence(), Some(Absence::Idle(_)));
        // A rank that is blamed only for leaving no dump is better known by its process.
        let by_dumps = self.hang.as_ref().is_some_and(|hang| hang.is_decided() && hang.only_silent().is_none());
        if self.has_own_failure() {
            Explained::ByFailure
        } else if by_waits || by_dumps || ending == Ending::Clean {
            Explained::ByCalls
        } else {
            Explained::Not
        }
    }

    /// Whether the running processes show who is at fault. The dumps and timeouts are then not asked.
    pub fn is_decided_live(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.fault.is_some())
    }

    /// Whether the job ended in an error or stalled, which a setting that only costs speed does not explain.
    pub fn has_failed(&self) -> bool {
        self.stall.is_some()
            || self.known_error.is_some()
            || !self.failures.is_empty()
            || self.hang.as_ref().is_some_and(Hang::has_stopped)
            || self.is_decided_live()
    }

    /// Whether something failed for a reason of its own, and not by waiting for another or being ended for that.
    pub fn has_own_failure(&self) -> bool {
        let ends_a_wait =
            [FrameworkEvent::TimeLimit, FrameworkEvent::Terminated, FrameworkEvent::RankAbsent].map(JobEvent::from);
        self.causes.of_library.is_some()
            || self.causes.all().any(|(event, _)| !ends_a_wait.contains(&event))
            || self.has_died_before_timeout()
    }

    pub fn has_died_before_timeout(&self) -> bool {
        let Some(stall) = self.stall.filter(|stall| stall.timed_out) else { return false };
        self.failures.iter().any(|(failure, seen)| {
            *failure <= ProcessFailure::Crash
                && seen.first.is_before(stall.source) == Some(true)
                && self.causes.survived.iter().all(|(_, survived)| survived.first != seen.first)
        })
    }

    /// Who waited, by the dumps or else by the log's timeouts.
    pub fn chain(&self, cluster: &Cluster, mut guilty: Vec<u32>) -> Option<Chain> {
        guilty.sort_unstable();
        guilty.dedup();
        match &self.hang {
            Some(hang) if !hang.waits.is_empty() && self.has_failed() => Some(Chain::of(hang, guilty)),
            _ => Chain::of_timeouts(&self.waits.all, cluster.job.rank_count.value(), guilty),
        }
    }

    /// How long after the calls that never ended began this was. The log and the dumps each give one answer.
    pub fn since_stop(&self, time: LogTime) -> impl Iterator<Item = SignedDuration> {
        let logged = self
            .waits
            .all
            .iter()
            .filter_map(|wait| time.since(wait.source.time?)?.checked_add(wait.timeout?.try_into().ok()?));
        let recorded =
            self.hang.iter().flat_map(|hang| &hang.waits).filter_map(|it| time.since(it.sample.entry.time()?));
        logged.max().into_iter().chain(recorded.max())
    }

    pub fn stall_at_start(&self) -> Option<&'a Source> {
        self.stall.filter(|stall| stall.is_at_start).map(|stall| stall.source)
    }

    /// Output that ends in an error has not stalled. An interruption makes errors of its own, though.
    fn silent_stall(&self, cluster: &'a Cluster) -> Option<Stall<'a>> {
        let signs = [
            (Progress::Interrupted { had_results: false }, true),
            (Progress::NoFirstResult, self.failures.is_empty()),
            (Progress::Interrupted { had_results: true }, true),
        ];
        signs.into_iter().filter(|&(_, counts)| counts && self.known_error.is_none()).find_map(|(sign, _)| {
            let is_at_start = sign != Progress::Interrupted { had_results: true };
            Some(Stall { source: cluster.job.progress.first(sign)?, timed_out: false, is_at_start })
        })
    }
}

/// No GPU takes part in such a wait, so it casts no doubt on the links between them.
fn host_timeout(cluster: &Cluster) -> Option<Stall<'_>> {
    let timeouts = cluster.hosts.iter().flat_map(|host| host.job_events.of_kind(FrameworkEvent::HostTimeout.into()));
    Some(Stall { source: &Observation::earliest(timeouts)?.first, timed_out: true, is_at_start: false })
}
