//! What a look at a job's running processes shows: whether the job moves, and who holds it up.
//!
//! A rank that is stopped or gone is a fact. Every other sign counts only while the rest of the job waits.

mod launches;
mod ras;
mod stacks;
mod states;

use std::collections::HashSet;

use busbw_model::{
    Cluster, HostName, Origin, Source,
    job::Job,
    recording::{CallState, CodeLine, Partner, Recording},
    snapshot::{Activity, Snapshots, WatchedProcess},
};
use itertools::Itertools;

use self::stacks::own_code;
use crate::finding::Confidence;

#[derive(Clone, Debug)]
pub struct Live<'a> {
    pub seen: &'a Snapshots,
    pub motion: Motion,
    /// Only where nothing else in the input knows better.
    pub fault: Option<Fault<'a>>,
}

/// Whether the ranks made calls between two looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Motion {
    /// There was no second look.
    Unknown,
    Still,
    Some,
    All,
}

#[derive(Clone, Debug)]
pub struct Fault<'a> {
    pub sign: Sign,
    /// Never empty.
    pub culprits: Vec<Culprit<'a>>,
    pub confidence: Confidence,
}

#[derive(Clone, Debug)]
pub struct Culprit<'a> {
    pub origin: Origin,
    pub source: &'a Source,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sign {
    /// By a signal or a debugger.
    Stopped,
    /// Its launcher started it, and it no longer runs.
    Gone,
    /// The scheduler could not start a process on these nodes.
    NodeUnreachable,
    /// No process of one node answers RAS. It has the node's name or address.
    NodeSilent(String),
    /// RAS has given it up, or its peers have lost their connections too.
    Lost,
    Unresponsive,
    StuckInKernel,
    Sleeping,
    /// It runs Python's own code, and so holds the GIL.
    InPython,
    /// Its stack shows it outside the call that the others are in.
    Elsewhere,
    /// Its stack shows it in another collective than the others.
    InOtherCall,
    IdleGpu,
    LaunchedFewer,
    /// It has launched more, or other kinds, or with an error that a mismatch causes.
    LaunchedOthers,
}

/// How much the logs and dumps explain by themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Explained {
    Not,
    /// They name a rank or a call, or show that the job ended well.
    ByCalls,
    /// A process reported a failure of its own.
    ByFailure,
}

impl Motion {
    pub fn of(seen: &Snapshots) -> Self {
        let by_dumps = Self::of_changes(seen.watched_processes().map(|process| process.has_dump_changed));
        by_dumps.max(launches::motion(&seen.ras))
    }

    /// Takes, for each process, whether it made a call.
    fn of_changes(changes: impl Iterator<Item = Option<bool>>) -> Self {
        let changes: HashSet<_> = changes.collect();
        match (changes.contains(&Some(true)), changes.len()) {
            (true, 1) => Self::All,
            (true, _) => Self::Some,
            _ if changes.contains(&Some(false)) => Self::Still,
            _ => Self::Unknown,
        }
    }

    pub fn is_moving(self) -> bool {
        self >= Self::Some
    }
}

impl<'a> Live<'a> {
    /// `None` if the input holds no such look. `waited` has the ranks whose logs show a timeout of their own.
    pub fn of(cluster: &'a Cluster, explained: Explained, waited: &HashSet<u32>) -> Option<Self> {
        let (job, seen) = (&cluster.job, &cluster.job.snapshots);
        let mut live = Some(Self { seen, motion: Motion::of(seen), fault: None }).filter(|_| !seen.is_empty())?;
        // A rank that has timed out has waited, whatever became of it afterwards.
        let stands = |fault: &Fault<'_>| !fault.ranks().any(|rank| waited.contains(&rank));
        let facts = || {
            let absent = || [states::unreachable(seen), states::gone(seen)].into_iter().flatten().find(stands);
            states::stopped(seen).or_else(|| absent().filter(|_| !live.motion.is_moving()))
        };
        let signs = || {
            let of_waiting =
                [states::asleep(seen), stacks::odd(job), states::idle_gpu(cluster), launches::odd(&seen.ras)];
            let of_waiting = of_waiting.into_iter().flatten().filter(|fault| live.waits_for(fault));
            ras::silent(job).into_iter().chain(of_waiting).find(stands)
        };
        live.fault = match explained {
            Explained::ByFailure => None,
            Explained::Not if !live.motion.is_moving() => facts().or_else(signs),
            _ => facts(),
        };
        Some(live)
    }

    /// Whether the input has two looks at the job. One alone cannot tell a hang from a moment in a sound step.
    pub fn has_watched(&self) -> bool {
        self.motion != Motion::Unknown || self.seen.watched_processes().next().is_some()
    }

    /// A rank that reads or writes files is at work, as on a checkpoint, and the others rightly wait for it.
    fn waits_for(&self, fault: &Fault<'_>) -> bool {
        let blamed = fault.keys();
        let (own, others): (Vec<_>, Vec<_>) =
            self.seen.watched_processes().partition(|it| blamed.contains(&key(&it.origin)));
        let stand_still = self.motion == Motion::Still;
        !own.into_iter().any(states::is_busy_with_files) && (stand_still || others.into_iter().all(states::may_wait))
    }

    /// Where a process stands in the user's own code.
    pub fn place_of(&self, origin: &Origin) -> Option<CodeLine> {
        own_code(self.seen.stacks.iter().rfind(|stack| key(&stack.origin) == key(origin))?)
    }

    /// The place that all other processes share, if they do.
    pub fn place_of_others(&self, fault: &Fault<'_>) -> Option<CodeLine> {
        let blamed = fault.keys();
        let others = self.seen.stacks.iter().filter(|stack| !blamed.contains(&key(&stack.origin)));
        others.map(own_code).all_equal_value().ok()?
    }

    pub fn process(&self, origin: &Origin) -> Option<&'a WatchedProcess> {
        self.seen.watched_processes().find(|process| key(&process.origin) == key(origin))
    }

    /// How many of the other ranks were seen to wait.
    pub fn victims(&self, fault: &Fault<'_>) -> usize {
        let blamed = fault.keys();
        self.seen.watched_processes().filter(|it| !blamed.contains(&key(&it.origin)) && states::may_wait(it)).count()
    }

    /// Whether every rank ran and waited by turns, as one that works does.
    pub fn all_are_active(&self) -> bool {
        self.seen.watched_processes().map(|process| process.activity).all_equal_value() == Ok(Activity::Varied)
    }
}

impl<'a> Fault<'a> {
    fn of(
        sign: Sign,
        confidence: Confidence,
        culprits: impl IntoIterator<Item = (&'a Origin, &'a Source)>,
    ) -> Option<Self> {
        let culprits = culprits.into_iter().map(|(origin, source)| Culprit { origin: origin.clone(), source });
        let culprits = culprits.sorted_by(|a, b| key(&a.origin).cmp(&key(&b.origin))).collect_vec();
        (!culprits.is_empty()).then_some(Self { sign, culprits, confidence })
    }

    fn keys(&self) -> HashSet<Key<'_>> {
        self.culprits.iter().map(|culprit| key(&culprit.origin)).collect()
    }

    pub fn ranks(&self) -> impl Iterator<Item = u32> {
        self.culprits.iter().filter_map(|culprit| culprit.origin.rank)
    }

    pub fn hosts(&self) -> Vec<&HostName> {
        self.culprits.iter().filter_map(|culprit| culprit.origin.host.as_ref()).sorted().dedup().collect()
    }
}

/// What tells one process from another, whichever input names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key<'a> {
    Rank(u32),
    Process(Option<&'a HostName>, Option<u32>),
}

fn key(origin: &Origin) -> Key<'_> {
    origin.rank.map_or(Key::Process(origin.host.as_ref(), origin.pid), Key::Rank)
}

/// The ranks that RAS shows to have made the calls in which the dumps wait. It counts only NCCL's collectives.
pub fn ranks_that_came(job: &Job) -> Vec<u32> {
    let are_counted = |dump: &Recording| {
        let mut open = dump.entries.iter().filter(|entry| entry.state != CallState::Finished).map(|it| dump.call(it));
        open.all(|call| call.partner == Partner::AllMembers && !call.is_on_host)
    };
    let ranks = launches::ranks_in_step(&job.snapshots.ras);
    if ranks.is_empty() || job.recordings.iter().all(are_counted) { ranks } else { Vec::new() }
}
