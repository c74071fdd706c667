//! Clears the ranks that only seem late where the evidence does not show which calls overlap.
//!
//! A rank that waits for a straggler in one group comes late to another. If the calls there run beside computing, as
//! those of gradients in buckets do, its peers wait in each of them, and so seem to lose more than it did.

use foldhash::HashMap;
use itertools::Itertools;

use super::{
    Straggler,
    split::{Calls, Use},
    stages::Stages,
    timeline::{Kind, Timelines},
};
use crate::statistics::median;

/// A stage, a kind of group, and whether the calls are sends and receives.
type Role = (usize, Kind, bool);

/// Keeps those that wait no longer than their peers in any kind of group, or that are late even if calls overlap.
pub fn keep_proven(
    stragglers: &mut Vec<Straggler>,
    timelines: &Timelines<'_>,
    calls: &Calls,
    stages: &Stages,
    least: f64,
) {
    if stragglers.is_empty() {
        return;
    }
    let role = |position: usize, used: &Use| -> Role {
        (stages.of_rank[position], timelines.groups[used.group].kind(), used.is_sending)
    };
    let times = |position: usize| {
        calls.uses[position].iter().map(|used| (role(position, used), used.time)).into_grouping_map().sum()
    };
    let by_role = (0..calls.uses.len()).flat_map(times).into_group_map();
    let usual: HashMap<_, _> = by_role.into_iter().filter_map(|(role, times)| Some((role, median(times)?))).collect();
    stragglers.retain(|&Straggler { position, late_by, .. }| {
        let own = times(position);
        let saved = |role: &Role| usual[role] - own[role];
        let collectives = || calls.uses[position].iter().filter(|used| !used.is_sending);
        // Where a rank has two kinds of group, the closer one splits tensors, and computing waits for each of its calls.
        let parts = collectives()
            .filter(|used| !timelines.is_world(used.group))
            .map(|used| timelines.groups[used.group].kind());
        let closest = parts.clone().min().filter(|_| !parts.clone().all_equal());
        let may_overlap = collectives().filter(|used| Some(timelines.groups[used.group].kind()) != closest);
        let in_doubt: f64 =
            may_overlap.map(|used| saved(&role(position, used)).max(0.0) * (1.0 - 1.0 / used.calls.max(1.0))).sum();
        own.keys().all(|role| -saved(role) < least) || late_by.0 - in_doubt >= least
    });
}
