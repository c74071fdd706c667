//! The one rank that the watchdog's lines set apart from the other members of its group.

use std::collections::{BTreeMap, HashMap, HashSet};

use busbw_model::{
    Source,
    wait::{Call, Group, Wait},
};
use itertools::Itertools;

use super::Waits;

/// Ranks that are further apart are of different runs.
const LARGEST_GAP: u64 = 64;

#[derive(Clone, Copy, Debug)]
pub struct OddRank<'a> {
    pub sign: OddSign,
    pub own: Stand<'a>,
    /// One of those that agree.
    pub usual: Stand<'a>,
    pub agreeing: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OddSign {
    /// It is still in a call that the others have finished.
    Behind,
    /// It has finished a call that cannot end on one rank alone.
    Ahead,
    /// Its host has made more calls, as after leaving out one that the others wait for.
    MadeMore,
}

/// Where a rank is in one group.
#[derive(Clone, Copy, Debug)]
pub struct Stand<'a> {
    pub rank: u32,
    /// The number of its oldest unfinished call, and of the last that it made.
    pub open: u64,
    pub made: Option<u64>,
    call: Option<&'a Call>,
    pub source: &'a Source,
}

impl<'a> Waits<'a> {
    /// `None` unless all groups that set a rank apart agree on it.
    pub fn odd_rank(&self) -> Option<OddRank<'a>> {
        let of_rank = self.all.iter().filter_map(|&wait| Some((wait.origin.rank?, wait))).into_group_map();
        let of_group = self.all.iter().filter_map(|&wait| Some((wait.likely_group()?, wait))).into_group_map();
        let tallies = self.tallies.iter().into_group_map_by(|tally| &tally.group);
        let odd = of_group.keys().chain(tallies.keys()).sorted().dedup().filter_map(|&group| {
            let waits = of_group.get(group).map_or(&[][..], Vec::as_slice);
            let mut stands = stands_of(waits)?;
            for tally in tallies.get(group).into_iter().flatten() {
                let open = tally.completed.map_or(1, |last| last.saturating_add(1));
                let stand = Stand { rank: tally.rank, open, made: None, call: None, source: &tally.source };
                stands.entry(tally.rank).or_insert(stand).made = tally.enqueued;
            }
            let size = match group {
                Group::World => self.rank_count.or(stands.keys().last().map(|rank| rank.saturating_add(1))),
                Group::Named { .. } => waits.iter().filter_map(|wait| wait.member?.checked_add(1)).max(),
            };
            let odd = odd_among(&stands.into_values().collect_vec(), size? as usize)?;
            let is_elsewhere =
                of_rank.get(&odd.own.rank).into_iter().flatten().any(|it| it.likely_group() != Some(group));
            // Nobody finishes such a call while a member is held in another group.
            let has_entered = odd.sign == OddSign::Behind && odd.own.call.is_some_and(Call::needs_everyone);
            (has_entered || !is_elsewhere).then_some(odd)
        });
        let odd = odd.collect_vec();
        odd.first().copied().filter(|_| odd.iter().map(|it| it.own.rank).all_equal())
    }

    /// The rank that is the only one missing from a group's call and has no timeout of its own, with that call.
    ///
    /// A rank that waits elsewhere began to do so sooner than those who wait for it, so its timeout is in the log too.
    pub fn awaited_rank(&self) -> Option<(u32, &'a Wait)> {
        let named = self.all.iter().copied().filter(|wait| wait.call.is_collective());
        let named = named.filter_map(|wait| Some((wait.group.as_ref().filter(|it| **it != Group::World)?, wait)));
        let by_call = named.map(|(group, wait)| ((group, wait.sequence), wait)).into_group_map();
        let size = |waits: &[&Wait]| waits.iter().filter_map(|wait| wait.member?.checked_add(1)).max().unwrap_or(0);
        let described = by_call.iter().filter_map(|((group, _), waits)| Some((group.description()?, size(waits))));
        let sizes: HashMap<_, _> = described.into_grouping_map().max();
        let waiting: HashSet<_> = self.all.iter().filter_map(|wait| wait.origin.rank).collect();
        let missing = by_call.iter().filter_map(|((group, _), waits)| {
            let size = group.description().and_then(|it| sizes.get(it).copied()).unwrap_or_else(|| size(waits));
            let is_in_job = |&rank: &u32| self.rank_count.is_none_or(|count| rank < count);
            Some((only_missing(waits, size).filter(is_in_job).filter(|rank| !waiting.contains(rank))?, waits[0]))
        });
        let missing = missing.sorted_by_key(|&(rank, wait)| (rank, &wait.source)).dedup_by(|a, b| a.0 == b.0);
        missing.exactly_one().ok()
    }
}

/// `None` if sends are counted among the group's calls, or if several groups share its name.
fn stands_of<'a>(waits: &[&'a Wait]) -> Option<BTreeMap<u32, Stand<'a>>> {
    let mut stands = BTreeMap::new();
    let mut members = HashMap::new();
    for wait in waits.iter().sorted_by_key(|wait| wait.sequence) {
        let rank = wait.origin.rank.filter(|_| wait.call.is_collective())?;
        if *members.entry(wait.member?).or_insert(rank) != rank {
            return None;
        }
        let stand = Stand { rank, open: wait.sequence, made: None, call: Some(&wait.call), source: &wait.source };
        stands.entry(rank).or_insert(stand);
    }
    Some(stands)
}

fn odd_among<'a>(stands: &[Stand<'a>], size: usize) -> Option<OddRank<'a>> {
    let is_idle = |stand: &Stand<'_>| stand.call.is_none() && stand.made < Some(stand.open);
    if stands.iter().any(is_idle) {
        return None;
    }
    let apart = |key: fn(&Stand<'_>) -> Option<u64>| {
        let sides = stands.iter().filter(|it| key(it).is_some()).into_group_map_by(|it| key(it)).into_values();
        let (own, usual) = sides.sorted_by_key(Vec::len).collect_tuple()?;
        // A few lines of a large job's log make no majority.
        (own.len() == 1 && usual.len() > 1 && 2 * usual.len() > size).then(|| (*own[0], *usual[0], usual.len()))
    };
    let is_one_call = stands.iter().map(|stand| stand.open).all_equal();
    let (own, usual, agreeing) = if is_one_call { apart(|it| it.made) } else { apart(|it| Some(it.open)) }?;
    let sign = match own.open.abs_diff(usual.open) {
        // A rank that logs or saves waits for its GPU more often, so fewer calls mean nothing.
        0 if own.made > usual.made && agreeing > 2 => OddSign::MadeMore,
        1..=LARGEST_GAP if own.open < usual.open => OddSign::Behind,
        1..=LARGEST_GAP if usual.call.is_none_or(Call::needs_everyone) => OddSign::Ahead,
        _ => return None,
    };
    Some(OddRank { sign, own, usual, agreeing })
}

/// Frameworks take a group's ranks at even steps, so the members that came give the number of the one that did not.
fn only_missing(waits: &[&Wait], size: u32) -> Option<u32> {
    let came: BTreeMap<_, _> = waits.iter().map(|wait| wait.member.zip(wait.origin.rank)).collect::<Option<_>>()?;
    if came.len() != waits.len() || came.len() + 1 != size as usize {
        return None;
    }
    let ((&first, &start), (&last, &end)) = (came.first_key_value()?, came.last_key_value()?);
    let step = end.checked_sub(start)?.checked_div(last - first)?;
    let base = start.checked_sub(first.checked_mul(step)?)?;
    let rank = |member: u32| base.checked_add(member.checked_mul(step)?);
    let is_even = came.iter().all(|(&member, &own)| rank(member) == Some(own));
    rank((0..size).find(|member| !came.contains_key(member))?).filter(|_| is_even)
}
