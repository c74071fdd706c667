//! Ranks whose hosts made the call, and whose GPUs do not show that they ran it.

use std::collections::HashSet;

use busbw_model::recording::{CallState, GroupId};
use itertools::Itertools;

use super::{
    graph::Graph,
    standing::{Place, Standing, Standings},
    waits::Wait,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StuckSign {
    /// Its kernel never started, while those of the others did.
    NeverStarted,
    /// Its peers finished the call, which they cannot without it. After a GPU's error, its events are never seen to end.
    PeersFinished,
}

/// `is_explained` tells the groups whose state follows from a mismatch.
pub fn stuck(
    standings: &Standings<'_>,
    waits: &[Wait<'_>],
    graph: &Graph<'_, '_>,
    late: &[u32],
    is_explained: impl Fn(GroupId) -> bool,
) -> Vec<(u32, StuckSign)> {
    let busy = || standings.all.iter().filter(|rank| !rank.is_idle());
    let started = busy().filter(|rank| rank.current[0].state == CallState::Started).count();
    let groups_of = |rank| standings.position(rank).into_iter().flat_map(|it| standings.groups.of_recording(it));
    // Where the world is the only group, it is the engine's tensor group.
    let is_close = |&&group: &&GroupId| !standings.groups[group].is_world() || standings.groups.iter().len() == 1;
    let with_late: HashSet<_> = late.iter().flat_map(|&rank| groups_of(rank)).filter(is_close).collect();
    let sign = |rank: &Standing<'_>| {
        let wait = &waits[graph.waits_of(rank.rank()).next()?];
        if wait.sample.call().is_on_host || rank.went_on() {
            return None;
        }
        let has_started = rank.current[0].state == CallState::Started;
        // A kernel that is not recorded, such as an engine's own all-reduce, may be waiting for the late rank.
        let is_free = || wait.is_attended() || groups_of(rank.rank()).all(|group| !with_late.contains(group));
        if !has_started && started > 0 && is_timed(rank) && is_free() {
            return Some(StuckSign::NeverStarted);
        }
        if is_explained(wait.group) {
            return None;
        }
        let peer = standings.position(*wait.finished.first()?).filter(|_| graph.is_awaited(rank.rank()))?;
        // A link that fails at the very end of a call leaves that one call unfinished, on the ranks behind it.
        let is_alone = wait.waiting.len() == 1 && !has_started && wait.sample.call().needs_everyone();
        (is_alone || has_finished_later_call(standings, rank, peer, wait.group)).then_some(StuckSign::PeersFinished)
    };
    let stuck = busy().filter_map(|rank| Some((rank.rank(), sign(rank)?))).collect_vec();
    // What most ranks show is how the job was stopped or recorded, and no fault of theirs.
    if 2 * stuck.len() > standings.all.len() { Vec::new() } else { stuck }
}

/// Whether it ran with `TORCH_NCCL_ENABLE_TIMING`, as far as its finished calls tell.
fn is_timed(rank: &Standing<'_>) -> bool {
    let finished = &rank.history[..rank.history.len() - rank.current.len()];
    finished.is_empty() || finished.iter().rev().any(|entry| entry.duration_ms > 0.0)
}

fn has_finished_later_call(standings: &Standings<'_>, rank: &Standing<'_>, peer: usize, group: GroupId) -> bool {
    let own_group = rank.recording.call(&rank.current[0]).group;
    let next_together = rank.queued().iter().find(|entry| {
        let call = rank.recording.call(entry);
        call.group == own_group && call.needs_everyone()
    });
    let furthest = rank.made(group).unwrap_or(0);
    next_together.is_some_and(|entry| standings.place(peer, group, entry.sequence, furthest) == Place::Finished)
}
