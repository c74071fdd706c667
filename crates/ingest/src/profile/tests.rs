use std::io::Write;

use busbw_model::{Bytes, Cluster, Collective, Micros, ProblemKind};
use flate2::{Compression, write::GzEncoder};
use itertools::Itertools;
use proptest::{prelude::*, test_runner::RngSeed};

use crate::Ingest;

const ARGUMENTS: &str = r#""Collective name": "_allgather_base", "In msg nelems": 256, "Out msg nelems": 512,
    "dtype": "BFloat16", "Group size": 2, "Process Group Name": "3", "Process Group Ranks": "[1, 3]","#;

/// Steps of 1,000 us. In each a kernel runs from 100 to 500, and a collective from 400 to 900.
fn trace(steps: u32, arguments: &str) -> String {
    let events = (0..steps).map(|step| {
        let at = |time| step * 1000 + time;
        let (start, kernel, call) = (at(0), at(100), at(400));
        format!(
            r#"{{"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#{step}", "pid": 77, "ts": {start}, "dur": 1000}},
            {{"ph": "X", "cat": "kernel", "name": "gemm", "pid": 5, "ts": {kernel}, "dur": 400}},
            {{"ph": "X", "cat": "kernel", "name": "ncclKernel_AllGather_RING_LL(Work*)", "pid": 5, "ts": {call}.0, "dur": 500,
              "args": {{{arguments} "device": 5}}}}"#
        )
    });
    let devices = (0..8).map(|id| format!(r#"{{"id": {id}, "name": "NVIDIA H100"}}"#)).join(",");
    format!(
        r#" {{"schemaVersion": 1, "deviceProperties": [{devices}], "distributedInfo": {{"rank": 3, "world_size": 4}},
        "host_name": "gpu02", "traceEvents": [{}]}}"#,
        events.format(",")
    )
}

fn record(rank: u32, sequence: u32) -> String {
    format!(
        "{{\"header\":{{\"id\":\"0xa1\",\"rank\":{rank},\"n_ranks\":4,\"nnodes\":1}},\"metadata\":{{\
         \"inspector_output_format_version\":\"v4.0\",\"dump_timestamp_us\":9{sequence},\"hostname\":\"gpu02\",\"pid\":{rank}}},\
         \"coll_perf\":{{\"coll\":\"AllGather\",\"coll_sn\":{sequence},\"coll_msg_size_bytes\":8,\"coll_exec_time_us\":70}}}}\n"
    )
}

fn read(bytes: &[u8]) -> Cluster {
    let mut ingest = Ingest::default();
    ingest.read("file", bytes);
    ingest.finish()
}

#[test]
fn a_trace_gives_steps_calls_and_the_place_of_its_rank() {
    let job = read(trace(3, ARGUMENTS).as_bytes()).job;
    let (profile, place) = (&job.profiles[0], &job.places[&3]);
    assert_eq!((place.host.as_ref().unwrap().as_str(), place.pid, place.gpu), ("gpu02", Some(77), Some(5)));
    assert_eq!((profile.steps.len(), profile.steps[2].computing), (3, Some(Micros(400.0))));
    let call = profile.calls[2];
    assert_eq!((call.size, call.duration, call.exposed), (Some(Bytes(1024)), Micros(500.0), Micros(400.0)));
    assert_eq!(profile.groups[0].members, Some([1, 3].into_iter().collect()));
}

#[test]
fn an_old_trace_tells_the_collective_by_its_kernel() {
    let call = read(trace(1, "").as_bytes()).job.profiles[0].calls[0];
    assert_eq!((call.collective, call.size), (Collective::AllGather, None));
}

#[test]
fn packing_a_byte_order_mark_and_the_borders_of_blocks_change_nothing() {
    let text = trace(1500, ARGUMENTS);
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    write!(packed, "\u{feff}{}", text.replace('\n', "\r\n")).unwrap();
    let profiles = read(text.as_bytes()).job.profiles;
    assert_eq!((profiles[0].calls.len(), &profiles), (1500, &read(&packed.finish().unwrap()).job.profiles));
}

#[test]
fn a_block_may_end_anywhere_in_a_number() {
    let text = trace(1, "").replace("\"dur\": 400", "\"dur\": 4.0e+2");
    let (before, after) = text.split_once("\"traceEvents\"").unwrap();
    let number = text.find("4.0e+2").unwrap();
    for digits in 0..7 {
        let padding = " ".repeat(super::stream::BLOCK - number - digits);
        let cluster = read(format!("{before}{padding}\"traceEvents\"{after}").as_bytes());
        assert_eq!((cluster.problems.len(), cluster.job.profiles[0].steps[0].computing), (0, Some(Micros(400.0))));
    }
}

#[test]
fn damage_costs_only_its_own_part_and_is_named() {
    let text = trace(5, ARGUMENTS);
    let cases = [
        (text[..text.len() - 50].to_owned(), "is cut off", 3),
        (text.replacen("\"gemm\"", "\"ge\"mm\"", 1), "has damaged events (1)", 5),
        (text.replace("]}", &format!(",{}]}}", "{\"ph\" x},".repeat(20_000))), "has over 10000 damaged events", 4),
        (text.replace("]}", &format!(",{{\"args\": {}", "[".repeat(17 << 20))), "has an event longer than 16 MiB", 4),
    ];
    for (damaged, message, steps) in cases {
        let cluster = read(damaged.as_bytes());
        assert!(cluster.problems[0].message.starts_with(message), "{:?}", cluster.problems);
        assert_eq!((cluster.problems[0].kind, cluster.job.profiles[0].steps.len()), (ProblemKind::Unread, steps));
    }
}

#[test]
fn the_inspector_gives_whole_sizes_and_each_process_its_rank() {
    let job = read([record(2, 0), record(1, 0), record(2, 1)].concat().as_bytes()).job;
    let calls = job.profiles.iter().map(|it| (it.rank, it.calls.len(), it.calls[0].size)).collect_vec();
    assert_eq!(calls, [(Some(1), 1, Some(Bytes(32))), (Some(2), 2, Some(Bytes(32)))]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_damage_leaves_times_that_make_sense(
        is_trace: bool,
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4_usize, "[-0-9e.\"{}\\[\\],:\\\\n\u{e9}]{0,24}"), 1..6),
    ) {
        let whole = if is_trace { trace(4, ARGUMENTS) } else { (0..8).map(|call| record(1, call)).collect() };
        let mut bytes = whole.into_bytes();
        for (at, removed, added) in edits {
            let at = at.index(bytes.len() - removed);
            bytes.splice(at..at + removed, added.into_bytes());
        }
        let cluster = read(&bytes);
        prop_assert!(!cluster.inputs.is_empty() || !cluster.problems.is_empty());
        for profile in &cluster.job.profiles {
            prop_assert!(profile.steps.iter().all(|step| step.length.0.is_finite() && step.length.0 >= 0.0));
            for call in &profile.calls {
                prop_assert!((0.0..=call.duration.0 + 1.0).contains(&call.exposed.0));
                prop_assert!((call.group as usize) < profile.groups.len());
            }
        }
    }
}
