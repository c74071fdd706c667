//! The record of a node's processes that `busbw job` writes.

use std::{sync::Arc, time::Duration};

use busbw_model::{
    Fact, HostName, InputProblem, LogTime, Machine, Origin, ProblemKind, Source,
    place::{Place, Process},
    snapshot::{Activity, WatchedNode, WatchedProcess},
};
use busbw_stored::processes::{ProcessRecord, RankProcess, Reading};
use itertools::Itertools;

use super::py_spy;
use crate::{printable, reader::Found};

/// In a second. A library that polls for a collective wakes far more often, and so does a step that sleeps a little.
const MOST_WAKES_OF_A_SLEEPER: f64 = 2.0;

pub fn read(file: &Arc<str>, record: &ProcessRecord) -> Found {
    let host = HostName::new(&printable(&record.host));
    let mut found = Found::host("busbw-processes", Machine::named(Some(host.clone())));
    let no_answer = record.no_answer.as_ref().map(|why| format!("{host} could not be read: {why}"));
    let unread = |message: String| InputProblem::unread(&**file, message);
    let unseen = record.unseen.iter().map(|it| InputProblem { kind: ProblemKind::Hidden, ..unread(it.clone()) });
    found.evidence.problems = no_answer.clone().map(unread).into_iter().chain(unseen).collect();
    let time = record.taken_at.map(LogTime::Zoned);
    let source = |text: &str| Source { time, ..Source::new(file.clone(), None, text) };
    let running = record.processes.iter().filter_map(|process| process.rank).join(", ");
    let started = format!("ranks started on {host}: {}; running: {running}", record.started_ranks.iter().join(", "));
    let watched = Duration::from_millis(record.watched_ms);
    let mut node = WatchedNode {
        host: Some(host.clone()),
        addresses: record.addresses.clone(),
        watched,
        started: record.started_after_boot_ms.map(|ms| LogTime::SinceBoot(Duration::from_millis(ms))),
        rank_count: record.rank_count,
        has_ras: record.has_ras,
        is_unreachable: record.is_unreachable,
        started_ranks: record.started_ranks.clone(),
        processes: Vec::new(),
        source: source(&no_answer.unwrap_or(started)),
    };
    let job = &mut found.evidence.job;
    for process in &record.processes {
        let origin = Origin { host: Some(host.clone()), rank: process.rank, pid: Some(process.pid) };
        // NCCL's lines give the number inside the container.
        let place = Place { host: Some(host.clone()), pid: process.inner_pid.or(origin.pid), ..Place::default() };
        job.processes.push(Process { rank: process.rank, local_rank: None, place, file: file.clone() });
        let activity = activity(&process.readings, watched);
        let stacks = process.stacks.iter().filter_map(|sample| py_spy::stack(origin.clone(), sample, source));
        job.snapshots.stacks.extend(stacks);
        node.processes.push(WatchedProcess {
            origin,
            inner_pid: process.inner_pid,
            activity,
            uses_gpu: process.uses_gpu,
            file_traffic: growth(&process.readings, |reading| reading.file_traffic),
            has_dump_pipe: process.has_dump_pipe,
            has_dump_changed: process.has_dump_changed,
            source: source(&quote(process, watched)),
        });
    }
    job.rank_count = Fact::maybe(record.rank_count, &node.source);
    job.processes.extend(record.started_ranks.iter().map(|&rank| Process::on_host(rank, host.clone(), file.clone())));
    job.snapshots.nodes.push(node);
    found
}

fn activity(readings: &[Reading], watched: Duration) -> Activity {
    let is_always = |states: &str| readings.iter().all(|reading| states.contains(reading.state));
    let waits = growth(readings, |reading| Some(reading.waits));
    // Before 3.11, Python sleeps in `select`.
    let is_timer = |name: &str| name.contains("nanosleep") || name.starts_with("do_select");
    let asleep = readings.iter().filter(|reading| reading.wait_channel.as_deref().is_some_and(is_timer)).count();
    let wakes_seldom = waits as f64 <= MOST_WAKES_OF_A_SLEEPER * watched.as_secs_f64();
    match readings {
        [.., last] if ['Z', Reading::GONE].contains(&last.state) => Activity::Ended,
        [] | [_] => Activity::Varied,
        _ if is_always("Tt") && waits == 0 => Activity::Stopped,
        _ if is_always("S") && asleep == readings.len() && wakes_seldom => Activity::Sleeping,
        _ if !wakes_seldom && 4 * asleep >= 3 * readings.len() => Activity::Polling,
        _ if waits > 0 => Activity::Varied,
        _ if is_always("D") => Activity::StuckInKernel,
        _ if is_always("S") => Activity::Blocked,
        _ if is_always("R") => Activity::Running,
        _ => Activity::Varied,
    }
}

fn growth(readings: &[Reading], counter: fn(&Reading) -> Option<u64>) -> u64 {
    readings.iter().filter_map(counter).minmax().into_option().map_or(0, |(least, most)| most - least)
}

fn quote(process: &RankProcess, watched: Duration) -> String {
    let rank = process.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
    let states = process.readings.iter().map(|reading| reading.state).dedup().join(", ");
    let channels = process.readings.iter().map(|reading| reading.wait_channel.as_deref());
    let place = { channels }.all_equal_value().ok().flatten().map(|name| format!(" in {name}")).unwrap_or_default();
    let wakes = growth(&process.readings, |reading| Some(reading.waits));
    format!("{rank}process {}: state {states}{place}; woke {wakes} times in {} s", process.pid, watched.as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_are_one_activity_only_if_all_of_them_agree() {
        let of = |states: &str, channel: &str, waits_each: u64| {
            let reading = |(number, state)| Reading {
                state,
                wait_channel: Some(channel.to_owned()),
                waits: 500 + number * waits_each,
                file_traffic: None,
            };
            activity(&(0..).zip(states.chars()).map(reading).collect_vec(), Duration::from_secs(10))
        };
        assert_eq!(
            [of("TTT", "", 0), of("STT", "", 0), of("T", "", 0)],
            [Activity::Stopped, Activity::Varied, Activity::Varied]
        );
        assert_eq!(
            [of("SSX", "", 0), of("DDD", "", 0), of("DDD", "", 9)],
            [Activity::Ended, Activity::StuckInKernel, Activity::Varied]
        );
        assert_eq!([of("SSS", "futex_wait", 0), of("SSS", "futex_wait", 1)], [Activity::Blocked, Activity::Varied]);
        assert_eq!(
            [5, 5000].map(|waits| of("SSS", "hrtimer_nanosleep", waits)),
            [Activity::Sleeping, Activity::Polling]
        );
        assert_eq!(of("RRR", "", 0), Activity::Running);
    }
}
