//! Names the processes that failed first, and counts those that only followed.

use busbw_model::{HostName, JobEvent, Observation, Origin, ProcessFailure, Role, Source};
use itertools::Itertools;

use crate::{
    context::Context,
    finding::{Confidence, Finding, Subject},
    wording::listing,
};

/// The processes that one kind of failure is reported of.
pub(super) struct Culprits<'a> {
    /// The earliest report, among those that name a process if any does.
    pub first: &'a Observation,
    all: Vec<&'a Observation>,
}

impl<'a> Culprits<'a> {
    pub fn of(context: &Context<'a>, event: impl Into<JobEvent>) -> Option<Self> {
        let all = context.course.causes.of_kind(event);
        let best_named = all.iter().copied().max_set_by_key(|it| (it.origin.rank.is_some(), it.origin.host.is_some()));
        Some(Self { first: Observation::earliest(best_named)?, all })
    }

    /// `rank 2 on n1`, `ranks 0 and 1`, or the little that is known.
    pub fn who(&self, context: &Context<'_>) -> String {
        match &self.ranks()[..] {
            ranks @ [_, ..] => ranks_with_hosts(context, ranks).0,
            [] if self.hosts().len() > 1 => format!("processes on {}", listing(self.hosts())),
            _ => who(&self.first.origin),
        }
    }

    pub fn hosts(&self) -> Vec<&'a HostName> {
        self.all.iter().filter_map(|seen| seen.origin.host.as_ref()).sorted().dedup().collect()
    }

    /// An error that quotes them and accuses nobody.
    pub fn report(&self, context: &Context<'_>, what: impl Into<String>) -> Finding {
        let earliest = Observation::earliest(self.all.iter().copied()).filter(|it| it.first != self.first.first);
        let finding = Finding::error(what.into() + &at_time(&self.first.first)).breaks().evidence([&self.first.first]);
        let finding = finding.evidence(&self.first.own_code).evidence(earliest.map(|seen| &seen.first));
        match context.course.causes.of_library {
            Some(other)
                if other.first != self.first.first && other.first.is_before(&self.first.first) == Some(true) =>
            {
                finding.confidence(Confidence::Possible).because("It may follow from another error, which came first.")
            }
            _ => finding,
        }
    }

    /// An error that says what they did, and names them.
    pub fn accuse(&self, context: &Context<'_>, what: &str) -> Finding {
        let ranks = self.ranks();
        let finding = self.report(context, format!("{} {what}", self.who(context)));
        let finding = finding.subjects(ranks.iter().copied().map(Subject::Rank)).subjects(self.hosts());
        match victims(context, &ranks) {
            _ if ranks.is_empty() => finding,
            0 => finding,
            1 => finding.because("The errors of one other rank only follow from this."),
            count => finding.because(format!("The errors of {count} other ranks only follow from this.")),
        }
    }

    fn ranks(&self) -> Vec<u32> {
        self.all.iter().filter_map(|seen| seen.origin.rank).sorted().dedup().collect()
    }
}

/// Makes a finding no surer than this.
pub(super) fn at_most(confidence: Confidence, finding: Finding) -> Finding {
    let least = finding.confidence.max(confidence);
    finding.confidence(least)
}

/// Names ranks and their hosts. Returns the words for them too: `rank 13 on gpu02 (GPU 5)`.
pub(crate) fn ranks_with_hosts(context: &Context<'_>, ranks: &[u32]) -> (String, Vec<Subject>) {
    let places = ranks.iter().filter_map(|rank| context.cluster.job.places.get(rank));
    let hosts = places.clone().filter_map(|place| place.host.as_ref()).sorted().dedup().collect_vec();
    let on = if hosts.is_empty() { String::new() } else { format!(" on {}", listing(&hosts)) };
    let words = match ranks {
        [rank] => {
            let gpu = places.filter_map(|place| Some(format!(" (GPU {})", place.gpu?))).join("");
            format!("rank {rank}{on}{gpu}")
        }
        _ => format!("ranks {}{on}", listing(ranks)),
    };
    (words, ranks.iter().copied().map(Subject::Rank).chain(hosts.into_iter().map(Subject::from)).collect())
}

pub fn who(origin: &Origin) -> String {
    match (origin.rank, &origin.host) {
        (Some(rank), Some(host)) => format!("rank {rank} on {host}"),
        (Some(rank), None) => format!("rank {rank}"),
        (None, Some(host)) => format!("a process on {host}"),
        (None, None) => "a process".to_owned(),
    }
}

/// ` at 03:12:41`, or nothing.
pub fn at_time(line: &Source) -> String {
    line.time.and_then(|time| time.clock()).map(|clock| format!(" at {clock}")).unwrap_or_default()
}

fn victims(context: &Context<'_>, guilty: &[u32]) -> usize {
    let events = context.cluster.hosts.iter().flat_map(|host| host.job_events.iter());
    let follows = |event: JobEvent| {
        event.role() == Role::Echo || [JobEvent::Timeout, JobEvent::Failed(ProcessFailure::Signal)].contains(&event)
    };
    let ranks = events.filter(|(event, _)| follows(**event)).filter_map(|(_, seen)| seen.origin.rank);
    ranks.filter(|rank| guilty.binary_search(rank).is_err()).unique().count()
}
