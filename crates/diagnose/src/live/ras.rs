//! The processes that give RAS no answer.

use busbw_model::{
    job::Job,
    snapshot::{RasAnswer, RasProcess, RasReport},
};
use itertools::Itertools;

use super::{Fault, Sign};
use crate::finding::Confidence;

/// The newest report, and the one that it is best compared with: each node's clock and file are its own.
pub fn latest(reports: &[RasReport]) -> Option<(&RasReport, Option<&RasReport>)> {
    let mut all = reports.iter().collect_vec();
    let any = all.iter().find_map(|report| report.source.time);
    all.sort_by_key(|report| report.source.time.zip(any).and_then(|(time, any)| time.since(any)));
    let (&last, earlier) = all.split_last()?;
    let of_same_file = earlier.iter().rfind(|report| report.source.file == last.source.file);
    // Reports of one second in two files are one moment, seen from two nodes.
    let of_other_moment = earlier.last().filter(|it| it.source.time.is_none() || it.source.time != last.source.time);
    Some((last, of_same_file.or(of_other_moment).copied()))
}

pub fn silent(job: &Job) -> Option<Fault<'_>> {
    let (report, _) = latest(&job.snapshots.ras)?;
    let silent = report.processes.iter().filter(|process| process.answer != RasAnswer::Given);
    // The first releases list a process once by its number and once by its rank, with nothing to join the two.
    let silent = silent.max_set_by_key(|process| process.origin.pid.is_some());
    // Seen from a node that is cut off, all the others are silent.
    if report.gpu_count.is_some_and(|count| 2 * silent.len() > count as usize) {
        return None;
    }
    let is_lost = silent.iter().all(|process| process.answer == RasAnswer::ConsideredDead)
        || report.processes.iter().any(|process| process.has_error);
    let sign = match whole_node(report, &silent) {
        Some(node) => Sign::NodeSilent(node),
        None if is_lost => Sign::Lost,
        None => Sign::Unresponsive,
    };
    Fault::of(sign, Confidence::Likely, silent.into_iter().map(|process| (&process.origin, &process.source)))
}

fn whole_node(report: &RasReport, silent: &[&RasProcess]) -> Option<String> {
    let address = silent.iter().map(|process| process.address).all_equal_value().ok()??;
    let name = silent[0].origin.host.as_ref().map_or_else(|| format!("the node at {address}"), ToString::to_string);
    (silent.len() > 1 && report.processes_per_node == Some(silent.len() as u32)).then_some(name)
}
