//! What the flight recorder's dumps show of a job that stopped: who waits for whom, down to those who wait for nobody.

mod chain;
mod gpu;
mod graph;
mod mismatch;
mod pattern;
mod standing;
mod waits;

use std::collections::HashSet;

use busbw_model::job::Job;
use itertools::Itertools;

pub use self::{
    chain::{Chain, Link},
    gpu::StuckSign,
    mismatch::Mismatch,
    standing::{Standing, Standings},
    waits::{Sample, Wait},
};
use self::{graph::Graph, pattern::History};

/// There may be several faults at once, so each kind has its own list of ranks.
#[derive(Clone, Debug)]
pub struct Hang<'a> {
    pub standings: Standings<'a>,
    /// Empty if no call is unfinished, or if the dumps are of different moments.
    pub waits: Vec<Wait<'a>>,
    /// Ranks that are in no call while others wait for them.
    pub late: Vec<u32>,
    pub stuck: Vec<(u32, StuckSign)>,
    pub mismatches: Vec<Mismatch<'a>>,
    /// Ranks that left their routine, and wait in a call that their peers are not going to make.
    pub out_of_order: Vec<u32>,
    /// Where the waits end, if they end at none of those.
    pub open: Option<Open>,
}

#[derive(Clone, Debug)]
pub struct Open {
    pub kind: OpenKind,
    /// Positions in [`Hang::waits`].
    pub waits: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OpenKind {
    /// All members are in the call.
    Stalled,
    /// All that left a dump are in the call. These did not, and nothing shows that they waited too.
    Unheard {
        suspects: Vec<u32>,
        /// There is one, no other rank is as silent, and the log has a timeout from all others in one of its calls.
        is_singled_out: bool,
    },
    /// Ranks wait for each other. If all keep their routine, the order is right and data was lost.
    Circle { keeps_routine: bool },
}

/// What the job's other output tells of its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Failed,
    Clean,
    Unknown,
}

impl<'a> Hang<'a> {
    /// `None` without dumps. `waited` has the ranks whose logs show a timeout of their own.
    pub fn of(job: &'a Job, ending: Ending, waited: &HashSet<u32>) -> Option<Self> {
        if job.recordings.is_empty() {
            return None;
        }
        let standings = Standings::of(&job.recordings, ending == Ending::Failed);
        let waits = if standings.is_moving || ending == Ending::Clean { Vec::new() } else { Wait::all(&standings) };
        let graph = Graph::of(&waits);
        let mismatches = Mismatch::all(&standings, &waits);
        let mismatched: HashSet<_> = mismatches.iter().filter(|it| it.has_stopped_group).map(|it| it.group).collect();
        let idle = standings.all.iter().filter(|rank| rank.is_idle()).map(Standing::rank).collect_vec();
        let late = idle.iter().copied().filter(|&rank| graph.is_awaited(rank)).collect_vec();
        let stuck = gpu::stuck(&standings, &waits, &graph, &late, |group| mismatched.contains(&group));
        let circles = graph.circles();
        let mut hang = Self { standings, waits, late, stuck, mismatches, out_of_order: Vec::new(), open: None };
        hang.blame_extra_call();
        hang.blame_circles(&circles);
        hang.blame_skipped_calls();
        if hang.guilty().is_empty() && mismatched.is_empty() {
            hang.look_further(&idle, waited, circles);
        } else {
            hang.open = hang.beside_mismatch(waited);
        }
        Some(hang)
    }

    /// Whether ranks wait in vain, as far as the dumps can tell.
    pub fn has_stopped(&self) -> bool {
        self.open.is_some() || !self.guilty().is_empty() || self.mismatches.iter().any(|it| it.has_stopped_group)
    }

    /// Whether the dumps tell who is at fault, or that every rank came.
    pub fn is_decided(&self) -> bool {
        let is_guess = |open: &Open| matches!(open.kind, OpenKind::Unheard { .. });
        self.has_stopped() && (self.only_silent().is_some() || !self.open.as_ref().is_some_and(is_guess))
    }

    /// In order.
    pub fn guilty(&self) -> Vec<u32> {
        let mismatched = self.mismatches.iter().filter(|it| it.has_stopped_group).flat_map(|it| &it.guilty);
        let stuck = self.stuck.iter().map(|(rank, _)| rank);
        let all = self.late.iter().chain(stuck).chain(mismatched).chain(&self.out_of_order).copied();
        all.chain(self.only_silent()).sorted().dedup().collect()
    }

    /// The rank that others wait for and that left no trace, if it is the only one. Victims lose their dumps too.
    pub fn only_silent(&self) -> Option<u32> {
        match &self.open.as_ref()?.kind {
            OpenKind::Unheard { suspects, is_singled_out: true } => suspects.first().copied(),
            _ => None,
        }
    }

    /// The ranks of which there is no dump.
    pub fn unrecorded(&self) -> impl Iterator<Item = u32> {
        (0..self.standings.groups.rank_count).filter(|&rank| self.standings.get(rank).is_none())
    }

    /// The call that a rank was to make next: of those that wait for it, the one of the smallest group.
    pub fn missed_by(&self, rank: u32) -> Option<&Wait<'a>> {
        let missed = self.waits.iter().filter(|wait| wait.absent.contains(&rank) || wait.unrecorded.contains(&rank));
        missed.min_by_key(|wait| (wait.absent.len(), self.standings.groups[wait.group].members.len()))
    }

    fn histories(&self, ranks: impl IntoIterator<Item = u32>) -> Vec<History<'a>> {
        ranks.into_iter().filter_map(|rank| self.standings.get(rank)).map(|it| (it.recording, it.history)).collect()
    }

    /// Where most ranks are in no call, the few that wait may have made one too many. A barrier is meant for waiting.
    fn blame_extra_call(&mut self) {
        if 2 * self.late.len() <= self.standings.all.len() || self.waits.iter().any(|it| it.sample.call().is_barrier())
        {
            return;
        }
        let waiting = self.waits.iter().flat_map(|wait| &wait.waiting).copied().sorted().dedup().collect_vec();
        let breakers = pattern::rule_breakers(&self.histories(self.standings.all.iter().map(Standing::rank)));
        if breakers == waiting {
            (self.late, self.out_of_order) = (Vec::new(), breakers);
        }
    }

    /// The ranks on circles: each waits for another of them, and is waited for.
    fn ranks_on(&self, circles: &[usize]) -> Vec<u32> {
        let awaited: HashSet<_> = circles.iter().flat_map(|&wait| &self.waits[wait].absent).collect();
        let waiting = circles.iter().flat_map(|&wait| &self.waits[wait].waiting);
        waiting.filter(|rank| awaited.contains(rank)).copied().sorted().dedup().collect()
    }

    fn blame_circles(&mut self, circles: &[usize]) {
        let (ranks, guilty) = (self.ranks_on(circles), self.guilty());
        let is_new = |rank: &u32| guilty.binary_search(rank).is_err();
        let breakers = pattern::rule_breakers(&self.histories(ranks.iter().copied()));
        // Those who wait for a rank that left its routine may have been led off theirs.
        let is_explained = !ranks.iter().all(is_new) || self.mismatches.iter().any(|it| it.has_stopped_group);
        if breakers.is_empty() && !is_explained {
            // A rank that left an asynchronous call open waits for nobody.
            let free = ranks.iter().filter(|&&rank| self.standings.get(rank).is_some_and(Standing::went_on));
            self.late.extend(free.exactly_one().ok().filter(|_| guilty.is_empty()));
        } else {
            self.out_of_order.extend(breakers.into_iter().filter(is_new));
        }
    }

    /// Another fault can hold a rank that left out a call, so that no circle forms. Its routine still shows it.
    fn blame_skipped_calls(&mut self) {
        let guilty = self.guilty();
        let awaited = self.waits.iter().flat_map(|wait| &wait.absent).copied().sorted().dedup().collect_vec();
        let waiting = self.waits.iter().flat_map(|wait| &wait.waiting).copied();
        let all = waiting.filter(|_| !awaited.is_empty()).sorted().dedup();
        let breakers = pattern::order_breakers(&self.histories(all));
        let is_breaker = |rank: &u32| breakers.binary_search(rank).is_ok();
        // Where several went off their routine together, the program meant them to.
        let lone =
            self.waits.iter().filter_map(|wait| wait.waiting.iter().copied().filter(is_breaker).exactly_one().ok());
        let lone = lone.filter(|rank| awaited.binary_search(rank).is_ok() && guilty.binary_search(rank).is_err());
        self.out_of_order = lone.chain(self.out_of_order.iter().copied()).sorted().dedup().collect();
    }

    fn look_further(&mut self, idle: &[u32], waited: &HashSet<u32>, circles: Vec<usize>) {
        // A batch ends as a whole, so one part that waits for an absent rank holds the others, and their peers.
        let held: HashSet<_> = self.waits.iter().filter(|it| !it.is_attended()).flat_map(|it| &it.waiting).collect();
        let is_held = |wait: &Wait<'_>| {
            let peer = self.standings.peer(wait.group, wait.sample.call());
            peer.is_some_and(|peer| held.contains(&peer) || held.contains(&wait.waiting[0]))
        };
        let ends = self.waits.iter().positions(|wait| wait.is_attended() && !is_held(wait)).collect_vec();
        let is_whole = |wait: &Wait<'_>| wait.unrecorded.is_empty() && !wait.has_unknown_peers;
        // Where some have finished the call and wait in nothing, the others may just have been dumped a moment sooner.
        let is_over = |wait: &Wait<'_>| !wait.finished.is_empty() && waited.is_empty() && !idle.is_empty();
        let stalled = ends.iter().copied().filter(|&it| is_whole(&self.waits[it]) && !is_over(&self.waits[it]));
        let (stalled, blind) =
            (stalled.collect_vec(), ends.iter().copied().filter(|&it| !is_whole(&self.waits[it])).collect_vec());
        self.open = match idle {
            _ if !stalled.is_empty() => Some(Open { kind: OpenKind::Stalled, waits: stalled }),
            _ if blind.iter().all(|&it| is_over(&self.waits[it])) && circles.is_empty() => None,
            // In a job that hangs, every rank but the guilty one comes to wait.
            [only] if !blind.is_empty() && self.standings.all.len() > 2 => return self.late.push(*only),
            _ if !circles.is_empty() => {
                let keeps_routine = pattern::all_keep_routine(&self.histories(self.ranks_on(&circles)));
                Some(Open { kind: OpenKind::Circle { keeps_routine }, waits: circles })
            }
            _ => Some(self.among_unrecorded(blind, waited)),
        };
    }

    /// The one rank with neither a dump nor a timeout, where all others have logged one.
    fn only_one_unheard(&self, waited: &HashSet<u32>) -> Option<u32> {
        let unheard = (0..self.standings.groups.rank_count).filter(|rank| !waited.contains(rank));
        unheard.exactly_one().ok().filter(|&rank| self.standings.get(rank).is_none())
    }

    /// A mismatch in a call that is only queued is a fault, but it does not explain why an earlier call waits.
    fn beside_mismatch(&self, waited: &HashSet<u32>) -> Option<Open> {
        let rank = self
            .only_one_unheard(waited)
            .filter(|_| self.late.is_empty() && self.stuck.is_empty() && self.out_of_order.is_empty())?;
        let is_reached = |mismatch: &Mismatch<'_>| {
            let sequence = mismatch.sides[0][0].entry.sequence;
            self.waits.iter().any(|wait| wait.group == mismatch.group && wait.sample.entry.sequence >= sequence)
        };
        let waits =
            self.waits.iter().positions(|wait| wait.is_attended() && wait.unrecorded.contains(&rank)).collect_vec();
        let kind = OpenKind::Unheard { suspects: vec![rank], is_singled_out: true };
        (!waits.is_empty() && !self.mismatches.iter().any(is_reached)).then_some(Open { kind, waits })
    }

    fn among_unrecorded(&self, waits: Vec<usize>, waited: &HashSet<u32>) -> Open {
        let silent = self.unrecorded().filter(|rank| !waited.contains(rank)).count();
        let missing = waits.iter().flat_map(|&wait| &self.waits[wait].unrecorded).filter(|rank| !waited.contains(rank));
        let suspects = missing.counts().into_iter().max_set_by_key(|&(_, count)| count);
        let suspects = suspects.into_iter().map(|(&rank, _)| rank).sorted().collect_vec();
        let is_heard = |wait: &Wait<'_>| {
            !wait.unrecorded.iter().all(|it| waited.contains(it)) && wait.waiting.iter().all(|it| waited.contains(it))
        };
        let is_singled_out = silent == 1 && waits.iter().any(|&wait| is_heard(&self.waits[wait]));
        let kind = match self.only_one_unheard(waited) {
            // The waits may lead to it through ranks that timed out and lost their dumps.
            Some(rank) => OpenKind::Unheard { suspects: vec![rank], is_singled_out: true },
            None if suspects.is_empty() => OpenKind::Stalled,
            None => OpenKind::Unheard { suspects, is_singled_out },
        };
        Open { kind, waits }
    }
}
