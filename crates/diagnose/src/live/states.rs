//! Signs in what the kernel and the driver say of the ranks' processes.

use std::collections::HashSet;

use busbw_model::{
    Cluster, Origin, Source,
    snapshot::{Activity, Snapshots, WatchedProcess},
};
use itertools::Itertools;

use super::{Culprit, Fault, Sign};
use crate::finding::Confidence;

/// In one watch. A library's keep-alive messages and a log's lines stay far below it.
const MUCH_TRAFFIC: u64 = 1 << 20;

/// A GPU that waits in one of NCCL's kernels counts as busy all the time.
const BUSY_PERCENT: u8 = 90;
const IDLE_PERCENT: u8 = 2;

/// Whether it did what a rank does that waits for a collective: spin, poll, or block.
pub fn may_wait(process: &WatchedProcess) -> bool {
    matches!(process.activity, Activity::Running | Activity::Polling | Activity::Blocked)
        && !is_busy_with_files(process)
}

pub fn is_busy_with_files(process: &WatchedProcess) -> bool {
    process.file_traffic >= MUCH_TRAFFIC
}

pub fn stopped(seen: &Snapshots) -> Option<Fault<'_>> {
    let stopped = seen.watched_processes().filter(|process| process.activity == Activity::Stopped);
    Fault::of(Sign::Stopped, Confidence::Certain, stopped.map(named))
}

/// At a job's end, all but one rank may have left while that one saves the model.
pub fn gone(seen: &Snapshots) -> Option<Fault<'_>> {
    let running: HashSet<_> = seen.watched_processes().map(|process| process.origin.rank).collect();
    let started = seen.nodes.iter().flat_map(|node| node.started_ranks.iter().map(move |&rank| (node, rank)));
    let mut culprits = started
        .filter(|(_, rank)| !running.contains(&Some(*rank)))
        .map(|(node, rank)| Culprit {
            origin: Origin { host: node.host.clone(), rank: Some(rank), pid: None },
            source: &node.source,
        })
        .collect_vec();
    culprits.sort_by_key(|culprit| culprit.origin.rank);
    let is_minority = (1..running.len()).contains(&culprits.len());
    let is_awaited = !running.contains(&None) && seen.watched_processes().all(may_wait);
    (is_minority && is_awaited).then_some(Fault { sign: Sign::Gone, culprits, confidence: Confidence::Likely })
}

/// Where most nodes give no answer, the fault more likely lies with the one that asked.
pub fn unreachable(seen: &Snapshots) -> Option<Fault<'_>> {
    let lost = seen.nodes.iter().filter(|node| node.is_unreachable);
    let culprits = lost
        .map(|node| Culprit { origin: Origin { host: node.host.clone(), ..Origin::default() }, source: &node.source })
        .collect_vec();
    let is_minority = (1..=seen.nodes.len() / 2).contains(&culprits.len());
    let is_awaited = seen.watched_processes().any(may_wait);
    (is_minority && is_awaited).then_some(Fault {
        sign: Sign::NodeUnreachable,
        culprits,
        confidence: Confidence::Likely,
    })
}

/// No library waits for a collective in a long sleep, or in a call that no signal ends.
pub fn asleep(seen: &Snapshots) -> Option<Fault<'_>> {
    let signs = [(Activity::StuckInKernel, Sign::StuckInKernel), (Activity::Sleeping, Sign::Sleeping)];
    signs.into_iter().find_map(|(activity, sign)| {
        let (own, others): (Vec<_>, Vec<_>) = seen.watched_processes().partition(|it| it.activity == activity);
        // Of two ranks, the one that sleeps may be waiting for a file that the other is to write.
        let confidence = if own.len() < others.len() { Confidence::Likely } else { Confidence::Possible };
        Fault::of(sign, confidence, own.iter().copied().map(named)).filter(|_| own.len() <= others.len())
    })
}

/// A rank's GPU has nothing to do, while those of all the others never rest.
pub fn idle_gpu(cluster: &Cluster) -> Option<Fault<'_>> {
    let gpus = cluster.hosts.iter().flat_map(|host| host.gpus.iter().map(move |gpu| ((&host.name, gpu.index), gpu)));
    let gpus = gpus.into_group_map();
    let (mut idle, mut busy) = (Vec::new(), 0);
    for WatchedProcess { origin, .. } in cluster.job.snapshots.watched_processes() {
        let index = cluster.job.places.get(&origin.rank?)?.gpu?;
        match gpus.get(&(&origin.host, Some(index)))?[0].state.utilization_percent.with_source()? {
            (&(..=IDLE_PERCENT), source) => idle.push((origin, source)),
            (&(BUSY_PERCENT..), _) => busy += 1,
            _ => return None,
        }
    }
    (idle.len() < busy).then(|| Fault::of(Sign::IdleGpu, Confidence::Likely, idle))?
}

fn named(process: &WatchedProcess) -> (&Origin, &Source) {
    (&process.origin, &process.source)
}
