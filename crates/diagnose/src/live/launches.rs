//! Compares the collectives that RAS says each rank has launched.
//!
//! A host launches ahead of its GPU, and sends and receives are not counted. So equal counts prove nothing.

use std::collections::{HashMap, HashSet};

use busbw_model::{
    Source,
    snapshot::{Launches, RasAnswer, RasReport},
};
use itertools::Itertools;

use super::{Fault, Motion, Sign, ras::latest};
use crate::finding::Confidence;

pub fn motion(reports: &[RasReport]) -> Motion {
    let Some((last, Some(earlier))) = latest(reports) else { return Motion::Unknown };
    if last.lists_all && earlier.lists_all {
        let (before, after) = (totals(earlier), totals(last));
        let processes = last.processes.iter().map(|it| (it.address, it.origin.pid));
        return Motion::of_changes(processes.map(|process| Some(before.get(&process)? != after.get(&process)?)));
    }
    // The text has counts only where they differ, and in a job that hangs they differ in the same way each time.
    match (counts(earlier), counts(last)) {
        (before, after) if before != after => Motion::Some,
        (_, after) if after.is_empty() => Motion::Unknown,
        _ => Motion::Still,
    }
}

fn totals(report: &RasReport) -> HashMap<(Option<std::net::IpAddr>, Option<u32>), u64> {
    let sets = report.communicators.iter().flat_map(|it| it.launches.values().flatten());
    let counts = sets.flat_map(|set| set.processes.iter().map(|&position| (&report.processes[position], set.count)));
    counts
        .map(|(it, count)| ((it.address, it.origin.pid), count))
        .into_grouping_map()
        .fold(0, |sum: u64, _, it| sum.wrapping_add(it))
}

fn counts(report: &RasReport) -> HashSet<(u64, &str, u64)> {
    differing(report).flat_map(|(hash, kind, sets)| sets.iter().map(move |set| (hash, kind, set.count))).collect()
}

/// Each communicator and kind of collective in which the members' counts differ.
fn differing(report: &RasReport) -> impl Iterator<Item = (u64, &str, &[Launches])> {
    let all =
        report.communicators.iter().flat_map(|it| it.launches.iter().map(|(kind, sets)| (it.hash, &**kind, &sets[..])));
    all.filter(|(.., sets)| sets.len() > 1)
}

/// The ranks that have launched all that any member of their communicators has. Only the JSON lists them.
pub fn ranks_in_step(reports: &[RasReport]) -> Vec<u32> {
    let Some((report, _)) = latest(reports).filter(|(report, _)| report.lists_all) else { return Vec::new() };
    let behind = differing(report).flat_map(|(.., sets)| {
        let most = sets.iter().map(|set| set.count).max();
        sets.iter().filter(move |set| Some(set.count) < most).flat_map(|set| &set.processes)
    });
    let behind: HashSet<_> = behind.collect();
    let in_step =
        report.processes.iter().enumerate().filter(|(at, it)| it.answer == RasAnswer::Given && !behind.contains(at));
    in_step.filter_map(|(_, process)| process.origin.rank).collect()
}

/// Where one process stands among the members whose counts differ.
#[derive(Default)]
struct Standing<'a> {
    /// The communicators in which it is behind most members, or behind its only peer.
    behind: HashSet<u64>,
    /// Those in which nobody has launched more.
    level: HashSet<u64>,
    /// Whether it is ahead of most members somewhere.
    leads: bool,
    source: Option<&'a Source>,
}

pub fn odd(reports: &[RasReport]) -> Option<Fault<'_>> {
    let (report, _) = latest(reports).filter(|(it, _)| it.processes.iter().all(|it| it.answer == RasAnswer::Given))?;
    let mut standings = HashMap::<usize, Standing<'_>>::new();
    for (hash, _, sets) in differing(report) {
        let members: u64 = sets.iter().map(|set| u64::from(set.member_count)).sum();
        let (least, most) = sets.iter().map(|set| set.count).minmax().into_option()?;
        for (set, &position) in sets.iter().flat_map(|set| set.processes.iter().map(move |position| (set, position))) {
            let (own, share) = (standings.entry(position).or_default(), 2 * u64::from(set.member_count));
            let (is_behind, leads) = (set.count == least && share <= members, set.count == most && share < members);
            own.behind.extend(is_behind.then_some(hash));
            own.level.extend((set.count == most).then_some(hash));
            own.leads |= leads;
            own.source = own.source.or((is_behind || leads).then_some(&set.source));
        }
    }
    let fault = |sign, confidence, chosen: &[(&usize, &Standing<'_>)]| {
        let positions = chosen.iter().map(|&(&position, _)| position).collect_vec();
        let named = positions.iter().filter_map(|at| Some((&report.processes[*at].origin, standings[at].source?)));
        Fault::of(sign, confidence, named)
    };
    let having = |test: fn(&Standing<'_>) -> bool| standings.iter().filter(|(_, it)| test(it)).collect_vec();
    let communicators = differing(report).map(|(hash, ..)| hash).unique().count();
    let has_error = report.processes.iter().any(|process| process.has_error);

    let other_kinds = having(|it| it.leads && !it.behind.is_disjoint(&it.level));
    // One who is ahead anywhere waits there. Of the rest, the cause is missed by every group that it is in.
    let last =
        having(|it| it.level.is_empty() && !it.behind.is_empty()).into_iter().max_set_by_key(|(_, it)| it.behind.len());
    let leaders = having(|it| it.leads);
    let is_whole_job = report.communicators.iter().all(|it| it.size == report.gpu_count);
    match (other_kinds.len(), last.len(), leaders.len()) {
        (1, ..) => fault(Sign::LaunchedOthers, Confidence::Likely, &other_kinds),
        // Ranks that are behind by turns in several groups may each wait for a send, which RAS does not count.
        (_, 2.., _) if communicators > 1 => None,
        (_, 1.., _) if has_error => fault(Sign::LaunchedOthers, Confidence::Likely, &last),
        (_, 1.., _) => {
            // Rank 0 alone often reads the loss to log it, and so waits sooner than the others, whoever is at fault.
            let is_first = last.iter().all(|&(&at, _)| report.processes[at].origin.rank == Some(0));
            let is_clear = !is_first && (communicators > 1 || is_whole_job);
            fault(Sign::LaunchedFewer, if is_clear { Confidence::Likely } else { Confidence::Possible }, &last)
        }
        (_, _, 1) if communicators == 1 => {
            fault(Sign::LaunchedOthers, if has_error { Confidence::Likely } else { Confidence::Possible }, &leaders)
        }
        _ => None,
    }
}
