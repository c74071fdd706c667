//! Made-up looks at running jobs: who is named, and that a sound job or a victim never is.

use busbw_diagnose::{
    doctor::{Diagnosis, Policy, diagnose},
    finding::{Action, Confidence},
    verdict::Verdict,
};
use busbw_ingest::Ingest;
use itertools::Itertools;
use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

/// One letter for each rank: `w`orks, s`p`ins, is `b`locked, `z` sleeps, is s`t`opped, waits for a `d`isk, `c`opies
/// files, `e`nds, or `-` is gone.
fn node(host: &str, first_rank: u32, ranks: &str) -> Value {
    let process = |(rank, letter): (u32, char)| {
        let reading = |number: u64| {
            let (state, channel, wakes) = match letter {
                'w' | 'c' => (['R', 'S'][number as usize % 2], "futex_wait", 40),
                'p' => ('R', "", 0),
                'b' => ('S', "futex_wait", 0),
                'z' => ('S', "hrtimer_nanosleep", 0),
                't' => ('T', "do_signal_stop", 0),
                'd' => ('D', "rpc_wait_bit_killable", 0),
                'e' => (if number < 2 { 'R' } else { 'X' }, "", 0),
                _ => return None,
            };
            let traffic = if letter == 'c' { number << 24 } else { 0 };
            Some(json!({"state": state, "wait_channel": channel, "waits": number * wakes, "file_traffic": traffic}))
        };
        Some(
            json!({"pid": 100 + rank, "rank": rank, "uses_gpu": true, "readings": (0..4).map(reading).collect::<Option<Value>>()?}),
        )
    };
    let all = (first_rank..).zip(ranks.chars());
    let started = all.clone().map(|(rank, _)| rank).collect_vec();
    let processes = all.filter_map(process).collect_vec();
    json!({"busbw_processes": 1, "host": host, "watched_ms": 10_000, "started_ranks": started, "processes": processes})
}

/// A report on ranks whose pids are 100 and up, four to a node. Each communicator lists ranks and their counts.
fn ras(communicators: &[&[(u32, Option<u64>)]]) -> String {
    let communicator = |(hash, members): (usize, &&[(u32, Option<u64>)])| {
        let rank = |(number, &(rank, count)): (usize, &(u32, Option<u64>))| {
            json!({"rank": number, "host": format!("192.0.2.{}", rank / 4), "pid": 100 + rank, "nvml_dev": rank % 4,
                "status": {"unresponsive": count.is_none()}, "collective_counts": {"AllReduce": count}})
        };
        let (ranks, missing): (Vec<_>, Vec<_>) =
            members.iter().enumerate().map(rank).partition(|it| it["status"]["unresponsive"] == false);
        json!({"hash": format!("0x{hash}"), "size": members.len(), "ranks": ranks, "missing_ranks": missing})
    };
    let all = communicators.iter().enumerate().map(communicator).collect_vec();
    format!("OK\n{:#}\n", json!({"communicators_count": all.len(), "communicators": all}))
}

/// One communicator of all ranks. A count of 0 is a rank that gives no answer.
fn world(counts: &[u64]) -> String {
    ras(&[&(0..).zip(counts).map(|(rank, &count)| (rank, Some(count).filter(|&count| count > 0))).collect_vec()])
}

const IN_ALL_REDUCE: (&str, &str) =
    ("idle", "all_reduce (torch/distributed/distributed_c10d.py:9)\n step (train.py:20)");
const IN_BARRIER: (&str, &str) = ("idle", "barrier (torch/distributed/distributed_c10d.py:7)\n step (train.py:30)");
const IN_RECEIVE: (&str, &str) = ("idle", "recv (torch/distributed/distributed_c10d.py:8)\n step (train.py:10)");
const IN_ITEM: (&str, &str) = ("active", "log (train.py:40)");
const IN_LOADER: (&str, &str) =
    ("idle", "wait (threading.py:1)\n get (torch/utils/data/dataloader.py:2)\n load (data.py:5)");
const IN_LOOP: (&str, &str) = ("active+gil", "search (data.py:9)");

fn stacks(all: &[(&str, &str)]) -> String {
    let dump =
        |(pid, (state, frames))| format!("Process {pid}: python\nThread {pid} ({state}): \"MainThread\"\n {frames}\n");
    (100..).zip(all.iter().copied()).map(dump).join("")
}

/// The dump of a rank of four that finished some calls, and may be in one more.
fn dump(rank: u32, finished: u32, is_waiting: bool) -> (String, String) {
    let entry = |number: u32| {
        json!({"record_id": number - 1, "pg_id": 0, "process_group": ["0", "default_pg"], "collective_seq_id": number,
            "profiling_name": "nccl:all_reduce", "time_created_ns": number, "input_sizes": [[8]], "output_sizes": [[8]],
            "state": if number <= finished { "completed" } else { "scheduled" }, "retired": number <= finished})
    };
    let entries = (1..=finished + u32::from(is_waiting)).map(entry).collect_vec();
    let groups = json!({"0": {"name": "0", "desc": "default_pg", "ranks": "[0, 1, 2, 3]"}});
    (format!("trace_{rank}"), format!(r#"{{"version": "2.10", "pg_config": {groups}, "entries": {}}}"#, json!(entries)))
}

fn judge_with(dumps: &[(String, String)], files: &[&dyn ToString]) -> Diagnosis {
    let mut ingest = Ingest::default();
    dumps.iter().for_each(|(name, text)| ingest.read(name, text.as_bytes()));
    files.iter().enumerate().for_each(|(at, text)| ingest.read(&format!("file{at}"), text.to_string().as_bytes()));
    diagnose(&ingest.finish(), &Policy::default())
}

fn judge(files: &[&dyn ToString]) -> Diagnosis {
    judge_with(&[], files)
}

/// Each alarm with the ranks and hosts that it accuses, or else the verdict.
fn answer(diagnosis: &Diagnosis) -> String {
    let alarms = diagnosis.findings.iter().filter(|finding| finding.is_alarm());
    assert!(alarms.clone().all(|finding| finding.action != Some(Action::Drain)), "{:?}", diagnosis.findings);
    let named =
        alarms.map(|it| format!("{} {:?} {}", it.rule, it.accused_ranks(), it.accused_hosts().iter().join(",")));
    Some({ named }.join("; ").trim_end().to_owned())
        .filter(|it| !it.is_empty())
        .unwrap_or(diagnosis.verdict.to_string())
}

#[test]
fn a_process_s_state_accuses_it_only_while_the_others_wait() {
    for (ranks, expected) in [
        ("pptp", "rank-late [6] n2"),
        ("wwtw", "rank-late [6] n2"),
        ("pzpp", "rank-late [5] n2"),
        ("bbbd", "rank-late [7] n2"),
        ("p-pp", "rank-killed [5] n2"),
        ("wzww", "inconclusive"),
        ("w-ww", "inconclusive"),
        ("zzzp", "inconclusive"),
        ("---p", "inconclusive"),
        ("eepp", "inconclusive"),
        ("pbpp", "inconclusive"),
        ("czpp", "inconclusive"),
    ] {
        assert_eq!(answer(&judge(&[&node("n2", 4, ranks)])), expected, "{ranks}");
    }
    assert_eq!(answer(&judge(&[&node("n1", 0, "pppp"), &node("n2", 4, "pppz")])), "rank-late [7] n2");
}

#[test]
fn a_node_is_named_if_it_did_not_answer_but_not_if_busbw_could_not_start_there() {
    let lost = |is_so: bool| json!({"busbw_processes": 1, "host": "n2", "no_answer": "why", "is_unreachable": is_so});
    assert_eq!(answer(&judge(&[&node("n1", 0, "pppp"), &lost(true)])), "node-failed [] n2");
    assert_eq!(answer(&judge(&[&node("n1", 0, "pppp"), &lost(false)])), "inconclusive");
    assert_eq!(answer(&judge(&[&node("n1", 0, "wwww"), &lost(true)])), "inconclusive");
    let silent = judge(&[&world(&[5, 5, 5, 5, 0, 0, 0, 0])]);
    assert_eq!((silent.findings[0].rule, silent.findings[0].message.contains("192.0.2.1")), ("node-failed", true));
}

#[test]
fn an_idle_gpu_among_busy_ones_is_late_unless_its_rank_writes_files() {
    let gpu = |(index, percent): (u32, u32)| {
        format!(
            "|   {index}  NVIDIA H100 80GB HBM3   On  |   00000000:0{index}:00.0 Off |        0 |\n\
             | N/A   40C    P0     126W /  700W |   900MiB /  81559MiB |   {percent}%   Default |\n"
        )
    };
    let users = (0..3).map(|index| format!("|    {index}   N/A  N/A   10{index}   C   python   900MiB |\n")).join("");
    let smi = |percents: [u32; 3]| {
        let head = "me@n1:~$ nvidia-smi\n| NVIDIA-SMI 580.1   Driver Version: 580.1   CUDA Version: 13.0 |";
        format!("{head}\n{}| Processes: |\n{users}", (0..).zip(percents).map(gpu).join(""))
    };
    let late = judge(&[&node("n1", 0, "pbp"), &smi([100, 0, 100])]);
    assert!(late.findings[0].message.starts_with("rank 1 on n1 (GPU 1) has an idle GPU"), "{:?}", late.findings);
    assert_eq!(answer(&judge(&[&node("n1", 0, "pcp"), &smi([100, 0, 100])])), "inconclusive");
    assert_eq!(answer(&judge(&[&node("n1", 0, "pbp"), &smi([100, 0, 0])])), "inconclusive");
}

#[test]
fn a_fault_in_the_kernel_s_log_is_the_cause_only_if_it_came_after_the_job_s_start() {
    let with_xid = |ranks: &str, seconds: u32| {
        let mut watched = node("n1", 0, ranks);
        watched["started_after_boot_ms"] = json!(900_000_000);
        let log =
            format!("me@n1:~$ dmesg\n[{seconds}.000000] NVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus.\n");
        judge(&[&watched, &log])
    };
    let cause = &with_xid("pdpp", 900_500).findings[0];
    assert_eq!((cause.rule, cause.accused_ranks(), cause.action), ("gpu-off-bus", vec![1], Some(Action::Drain)));
    assert_eq!([answer(&with_xid("pzpp", 500)), answer(&with_xid("wwww", 500))], ["rank-late [1] n1", "inconclusive"]);
}

#[test]
fn a_stack_accuses_only_if_no_rank_waits_in_such_a_one() {
    let with = |odd, usual| judge(&[&node("n1", 0, "pbp"), &stacks(&[usual, odd, usual]), &world(&[5, 5, 5])]);
    let in_loader = with(IN_LOADER, IN_ITEM);
    assert_eq!(answer(&in_loader), "rank-late [1] n1");
    assert_eq!(in_loader.findings[0].notes[0], "It is at data.py:5 in load, and the others at train.py:40 in log.");
    assert!(with(IN_LOOP, IN_ALL_REDUCE).findings[0].message.contains("holds the GIL"));
    assert_eq!(answer(&with(IN_BARRIER, IN_ALL_REDUCE)), "collective-mismatch [1] n1");
    for (odd, usual) in
        [(IN_ITEM, IN_ALL_REDUCE), (IN_RECEIVE, IN_ALL_REDUCE), (IN_LOADER, IN_LOADER), (IN_ITEM, IN_LOADER)]
    {
        assert_eq!(answer(&with(odd, usual)), "inconclusive", "{odd:?} among {usual:?}");
    }
    let looks = stacks(&[IN_ITEM, IN_LOADER, IN_ITEM]) + &stacks(&[IN_ALL_REDUCE, IN_LOADER, IN_ITEM]);
    assert_eq!(answer(&judge(&[&looks])), "inconclusive");
}

#[test]
fn launches_are_followed_across_groups_and_the_odd_rank_may_be_ahead() {
    assert_eq!(answer(&judge(&[&world(&[14, 14, 11, 14])])), "rank-late [2]");
    assert_eq!(answer(&judge(&[&world(&[14, 16, 14, 14])])), "collective-mismatch [1]");
    assert_eq!(answer(&judge(&[&world(&[14, 0, 14, 14])])), "rank-late [1]");
    assert_eq!(judge(&[&world(&[11, 14, 14, 14])]).findings[0].confidence, Confidence::Possible);
    // Rank 2 waits for rank 3, and so is behind rank 0 in its other group.
    let all = [0, 1, 2, 3].map(|rank| (rank, Some(1)));
    let pairs = [[(2, Some(9)), (3, Some(8))], [(0, Some(5)), (2, Some(4))], [(1, Some(5)), (3, Some(4))]];
    assert_eq!(answer(&judge(&[&ras(&[&all, &pairs[0], &pairs[1], &pairs[2]])])), "rank-late [3]");
    assert_eq!(answer(&judge(&[&ras(&[&all, &pairs[1], &pairs[2]])])), "inconclusive");
}

#[test]
fn only_calls_between_two_looks_make_a_running_job_healthy() {
    let log = "n1:100:100 [0] NCCL INFO comm 0x1 rank 0 nranks 3 cudaDev 0 busId 18000 - Init COMPLETE\n\
               step 1 loss 2.5\nstep 2 loss 2.4\nstep 3 loss 2.3\n";
    assert_eq!(judge(&[&log]).verdict, Verdict::Healthy);
    let [early, later] = [[5, 5, 4], [9, 8, 9]].map(|counts| world(&counts));
    assert_eq!(answer(&judge(&[&log, &node("n1", 0, "www")])), "inconclusive");
    assert_eq!(answer(&judge(&[&log, &world(&[5, 5, 5])])), "inconclusive");
    assert_eq!(answer(&judge(&[&log, &world(&[5, 5, 5]).repeat(2)])), "inconclusive");
    assert_eq!(answer(&judge(&[&log, &(early.clone() + &later)])), "healthy");
    assert_eq!(answer(&judge(&[&(early.clone() + &world(&[9, 9, 4]))])), "inconclusive");
    assert_eq!(answer(&judge(&[&(early + &later.repeat(2))])), "rank-late [1]");
}

#[test]
fn processes_tell_which_of_the_ranks_without_a_dump_is_at_fault() {
    let dumps = [0, 1].map(|rank| dump(rank, 5, true));
    let with = |file: &dyn ToString| answer(&judge_with(&dumps, &[file]));
    assert_eq!(answer(&judge_with(&dumps, &[])), "collective-stalled []");
    assert_eq!(with(&node("n1", 0, "pppt")), "rank-late [3] n1");
    assert_eq!(with(&node("n1", 0, "pp-p")), "rank-killed [2] n1");
    assert_eq!(with(&world(&[6, 6, 6, 0])), "rank-late [3]");
    // Rank 3's dump was only lost: RAS saw it launch the call.
    let dumps = [0, 1, 2].map(|rank| dump(rank, 5, true));
    let timeouts = (0..3).map(|rank| format!("[rank{rank}]: Watchdog caught collective operation timeout\n")).join("");
    assert_eq!(judge_with(&dumps, &[&timeouts]).findings[0].accused_ranks(), [3]);
    let cleared = judge_with(&dumps, &[&timeouts, &world(&[6, 6, 6, 6])]).findings;
    assert!(cleared[0].rule == "collective-stalled" && cleared.iter().all(|it| it.accused_ranks().is_empty()));
}

#[test]
fn a_failure_in_the_log_or_dumps_that_decide_outrank_the_signs() {
    let log = "[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n";
    assert_eq!(answer(&judge(&[&log, &node("n1", 0, "p-pp")])), "gpu-out-of-memory [1] n1");
    let dumps = [0, 1, 2, 3].map(|rank| dump(rank, 5, rank != 2));
    let looks = stacks(&[IN_ITEM, IN_ITEM, IN_LOADER, IN_ITEM]);
    let late = judge_with(&dumps, &[&world(&[6, 8, 5, 8]), &looks]);
    assert_eq!(answer(&late), "rank-late [2]");
    assert!(late.findings[0].notes.contains(&"Rank 2 is at data.py:5 in load.".to_owned()));
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..Config::default() })]

    #[test]
    fn ranks_at_work_raise_no_alarm_wherever_a_look_finds_them(
        ranks in prop::collection::vec((select(vec!['w', 'c']), 1..9u64, select(vec![IN_ALL_REDUCE, IN_BARRIER, IN_ITEM, IN_LOADER, IN_LOOP])), 2..9),
    ) {
        let (letters, counts, places): (String, Vec<_>, Vec<_>) = ranks.into_iter().multiunzip();
        prop_assert_eq!(answer(&judge(&[&node("n1", 0, &letters), &world(&counts), &stacks(&places)])), "inconclusive");
    }
}
