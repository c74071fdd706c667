//! What the calls that timed out show when they are laid side by side.

use std::collections::BTreeSet;

use busbw_model::{
    Cluster,
    wait::{Group, Tally, Wait},
};
use itertools::Itertools;

#[derive(Clone, Debug, Default)]
pub struct Waits<'a> {
    pub all: Vec<&'a Wait>,
    pub(super) tallies: &'a [Tally],
    /// The job's size, where NCCL's or the launcher's lines tell it.
    pub(super) rank_count: Option<u32>,
}

/// Ranks that did not wait with the others.
#[derive(Clone, Debug)]
pub enum Absence<'a> {
    /// They say themselves that they have no call pending.
    Idle(Vec<&'a Tally>),
    /// They report no timeout.
    Silent(Vec<u32>),
}

impl<'a> Waits<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        let job = &cluster.job;
        // Where lines name their rank, one that does not is a copy that a process prints as it ends.
        let has_ranks = job.waits.iter().any(|wait| wait.origin.rank.is_some());
        let all = job.waits.iter().filter(|wait| wait.origin.rank.is_some() == has_ranks);
        let all = all.sorted_by_key(|wait| (wait.origin.rank, wait.member, &wait.source)).collect();
        // A launcher's summary lists its own ranks, and jobs come in even numbers. An odd one has lost its last rank's line.
        let listed = job.places.last_key_value().filter(|_| job.processes.iter().any(|it| it.local_rank.is_some()));
        let listed = listed
            .map(|(last, _)| last + 1)
            .filter(|&count| count.is_multiple_of(2) && count as usize == job.places.len());
        let is_all = |&count: &u32| job.waits.iter().all(|wait| wait.origin.rank < Some(count));
        Self { all, tallies: &job.tallies, rank_count: job.rank_count.value().or(listed.filter(is_all)) }
    }

    /// The waits of one group's members in one collective for which they made different calls, the commonest call first.
    pub fn mismatch(&self) -> Option<Vec<Vec<&'a Wait>>> {
        let collectives = self.all.iter().copied().filter(|wait| wait.call.is_collective() && wait.member.is_some());
        let by_call = collectives.into_group_map_by(|wait| (wait.sequence, wait.group.clone()));
        by_call.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).find_map(|(_, waits)| {
            let is_one_group = waits.iter().map(|wait| wait.member).all_unique()
                && waits.iter().all(|wait| wait.likely_group().is_some());
            let alike = waits.into_iter().into_group_map_by(|wait| {
                (wait.call.operation.clone(), wait.call.elements.filter(|_| wait.call.has_one_size()))
            });
            let kinds = alike.into_values().sorted_by_key(|waits| (std::cmp::Reverse(waits.len()), waits[0].member));
            Some(kinds.collect_vec()).filter(|kinds| is_one_group && kinds.len() > 1)
        })
    }

    /// The ranks that time out, by their numbers in the job. Empty unless every wait's is known.
    pub fn ranks(&self) -> BTreeSet<u32> {
        let is_one_group = self.is_one_call();
        let rank = |wait: &&Wait| wait.origin.rank.or(wait.member.filter(|_| is_one_group));
        self.all.iter().map(rank).collect::<Option<_>>().unwrap_or_default()
    }

    /// Whether every rank of the job waits in one and the same call.
    pub fn is_everyone_in_one_call(&self) -> bool {
        self.is_one_call() && self.rank_count.is_some_and(|count| count > 1 && self.ranks().len() == count as usize)
    }

    /// The ranks for which the others wait, if no absent rank can itself be waiting for another.
    pub fn absence(&self) -> Option<Absence<'a>> {
        let waiting = self.ranks();
        let highest = *waiting.iter().chain(self.tallies.iter().map(|tally| &tally.rank)).max()?;
        let count = self.rank_count.unwrap_or(0).max(highest.checked_add(1)?);
        let missing = count as usize - waiting.len();
        if missing == 0 || missing > waiting.len() || missing > 1 && !self.is_one_call() {
            return None;
        }
        let of_world = self.tallies.iter().filter(|it| it.group == Group::World);
        let idle = of_world.filter(|it| !waiting.contains(&it.rank) && it.enqueued == it.completed);
        let is_behind = |tally: &&Tally| !self.is_one_call() || tally.enqueued < Some(self.all[0].sequence);
        let idle = idle.filter(is_behind).unique_by(|tally| tally.rank).sorted_by_key(|tally| tally.rank).collect_vec();
        let silent = (0..count).filter(|rank| !waiting.contains(rank)).collect_vec();
        // A rank that has a call pending is only slow to report it.
        let is_unheard = self.tallies.iter().all(|tally| waiting.contains(&tally.rank));
        if idle.is_empty() { is_unheard.then_some(Absence::Silent(silent)) } else { Some(Absence::Idle(idle)) }
    }

    fn is_one_call(&self) -> bool {
        self.all.iter().map(|wait| (wait.sequence, &wait.call)).all_equal()
            && self.all.iter().all(|wait| wait.call.is_collective() && wait.likely_group() == Some(&Group::World))
    }
}
