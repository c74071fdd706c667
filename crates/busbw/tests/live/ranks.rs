//! Jobs of several processes, which meet on loopback.

use std::{
    io::Write,
    net::{SocketAddr, TcpListener, TcpStream},
    process::{Child, Command},
    thread,
    time::Duration,
};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    faults::{await_row, signal},
    rig::{Ran, Rig, each},
};

struct Job {
    rig: Rig,
    size: usize,
    address: SocketAddr,
}

impl Job {
    fn new(size: usize, settings: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        Self { rig: Rig::new(size, settings), size, address }
    }

    fn rank(&self, rank: usize, flags: &str) -> Command {
        let mut command = self.rig.command(&format!("bench {flags} --rendezvous {}", self.address));
        command.env("RANK", rank.to_string()).env("WORLD_SIZE", self.size.to_string()).env("BUSBW_TOKEN", "ours");
        command
    }

    fn start(&self, flags: &str, change: impl Fn(usize, &mut Command)) -> Vec<Child> {
        let start = |rank| {
            let mut command = self.rank(rank, flags);
            change(rank, &mut command);
            command.spawn().unwrap()
        };
        (0..self.size).map(start).collect()
    }

    /// Rank 0's outcome, once all have ended alike and left nothing behind.
    fn finish(&self, ranks: Vec<Child>) -> Ran {
        let mut all: Vec<_> = ranks.into_iter().map(Ran::of).collect();
        assert!(all[1..].iter().all(|other| other.status == all[0].status && other.stdout.is_empty()), "{all:?}");
        assert_eq!(self.rig.processes(), [""; 0]);
        all.remove(0)
    }

    fn run(&self, flags: &str) -> Ran {
        self.finish(self.start(flags, |_, _| {}))
    }
}

const TABLE: &str = "-b 1K -e 8K -f 2 -n 2 -w 0 --format nccl-tests";

#[test]
fn each_process_takes_its_own_gpu() {
    let results = Job::new(3, "").run("all-reduce alltoall --scaling -b 1K -e 2K --format json").results();
    assert_eq!(each(&results["environment"]["ranks"], "device"), json!([0, 1, 2]));
    assert_eq!(each(&results["sweeps"], "ranks"), json!([2, 2, 3, 3]));
}

#[test]
fn torchruns_variables_need_no_flag() {
    let rig = Rig::new(2, "");
    let start = |rank: usize| {
        let mut command = rig.command("bench -e 8 --format json");
        command.envs([("WORLD_SIZE", "2"), ("LOCAL_WORLD_SIZE", "2"), ("MASTER_ADDR", "localhost")]);
        command.env("RANK", rank.to_string()).env("TORCHELASTIC_RUN_ID", rig.path("")).spawn().unwrap()
    };
    let [first, _] = [start(0), start(1)].map(Ran::of);
    assert_eq!(
        (&first.results()["environment"]["launcher"], &first.results()["sweeps"][0]["ranks"]),
        (&json!("torchrun"), &json!(2))
    );
}

#[test]
fn a_split_forms_separate_communicators() {
    let job = Job::new(4, "");
    let ran =
        job.finish(job.start(&format!("all-gather {TABLE}"), |_, rank| _ = rank.env("NCCL_TESTS_SPLIT", "MOD 2")));
    assert!(ran.status == 0 && ran.stdout.contains("Rank  3 Group  1"), "{ran:?}");
    assert_eq!(ran.rows()[0][..2], ["1024", "128"]);
}

#[test]
fn the_average_says_whose_time_counts() {
    let job = Job::new(2, "slow=1");
    let slowest = job.run("broadcast -b 4K -e 4K -n 2 -a 3 --format nccl-tests");
    assert!(slowest.rows()[0][5].parse::<f64>().unwrap() >= 20_000.0);
}

#[test]
fn ranks_that_disagree_do_not_start() {
    let job = Job::new(2, "");
    let differing = |change: fn(&mut Command) -> &mut Command| {
        job.finish(job.start("-e 1K", |number, rank| _ = (number == 1).then(|| change(rank))))
    };
    differing(|rank| rank.args(["-c", "0"])).expect(2, &["rank 1 on", "disagrees on checks: 0, but rank 0 has 1"]);
    differing(|rank| rank.env("BUSBW_TEST", "version=22105"))
        .expect(2, &["rank 0 loads 2.27.7", "but rank 1 loads 2.21.5"]);
    differing(|rank| rank.args(["-g", "2"])).expect(2, &["some processes drive 1 GPUs and others 2"]);
    differing(|rank| rank.env("NCCL_TESTS_DEVICE", "0")).expect(2, &["rank 1 shares the GPU at 0000:01:00.0"]);
}

#[test]
fn a_rank_that_never_comes_is_named() {
    let job = Job::new(3, "");
    let ranks = [0, 2].map(|rank| job.rank(rank, &format!("{TABLE} --startup-timeout 5")).spawn().unwrap());
    job.finish(ranks.into()).expect(4, &["rank 1 did not reach rank 0"]);
}

#[test]
fn strangers_can_neither_join_nor_hold_up_a_job() {
    let job = Job::new(2, "");
    let leader = job.rank(0, TABLE).spawn().unwrap();
    let connect = || {
        (0..6000).find_map(|_| {
            TcpStream::connect(job.address).inspect_err(|_| thread::sleep(Duration::from_millis(10))).ok()
        })
    };
    let (_silent, mut noisy) = (connect().unwrap(), connect().unwrap());
    noisy.write_all(&b"GET / HTTP/1.1\r\n".repeat(20)).unwrap();
    let impostor = job.rank(1, &format!("{TABLE} --startup-timeout 1")).env("BUSBW_TOKEN", "theirs").output().unwrap();
    Ran::from(impostor).expect(4, &["it belongs to another job"]);
    let ran = job.finish(vec![leader, job.rank(1, TABLE).spawn().unwrap()]);
    assert_eq!((ran.status, ran.rows().len()), (0, 4));
}

#[test]
fn the_rank_that_crashes_is_blamed_and_not_those_who_notice() {
    let ran = Job::new(3, "crash=2").run(TABLE);
    ran.expect(1, &["rank 2 on", "failed while measuring all-reduce at 4 KiB", "SIGABRT"]);
    assert_eq!(ran.rows().len(), 2);
}

#[test]
fn the_rank_that_the_others_wait_for_is_blamed() {
    let ran = Job::new(2, "call-hang=1").run(&format!("{TABLE} -T 2"));
    ran.expect(4, &["error: rank 1 on", "while measuring all-reduce at 4 KiB: a call into the library"]);
}

#[test]
fn a_signal_to_any_rank_ends_them_all() {
    let job = Job::new(2, "hang=0");
    let mut ranks = job.start(&format!("{TABLE} -T 600"), |_, _| {});
    await_row(&mut ranks[0]);
    signal(&ranks[1], Signal::TERM);
    job.finish(ranks).expect(130, &["interrupted while", "(rank 1 on"]);
}

#[test]
fn the_others_do_not_wait_for_a_leader_that_is_killed() {
    let job = Job::new(2, "hang=0");
    let mut ranks = job.start(&format!("{TABLE} -T 600"), |_, _| {});
    await_row(&mut ranks[0]);
    ranks[0].kill().unwrap();
    ranks.into_iter().map(Ran::of).collect::<Vec<_>>()[1].expect(1, &["rank 0 is gone"]);
}

/// Cray's plugin for srun sets PMI's rank and size but gives no socket, and a container may have no PMIx to talk to.
#[test]
fn srun_s_ranks_meet_where_its_plugin_cannot_be_used() {
    for plugin in [&["PMI_RANK", "PMI_SIZE"][..], &["PMI_RANK", "PMI_SIZE", "PMI_FD"]] {
        let job = Job::new(2, "");
        let start = |rank: &str| {
            let mut command = job.rig.command("bench -e 8 --format json");
            command.envs(plugin.iter().zip([rank, "2", "-1"])).env("SLURM_JOB_ID", job.address.port().to_string());
            command.envs([("SLURM_PROCID", rank), ("SLURM_STEP_NUM_TASKS", "2"), ("SLURM_STEP_TASKS_PER_NODE", "2")]);
            command.env("SLURM_STEP_NODELIST", "localhost").spawn().unwrap()
        };
        assert_eq!(job.finish(["0", "1"].map(start).into()).results()["sweeps"][0]["ranks"], 2);
    }
}

#[test]
fn trays_that_imex_does_not_join_are_told_to_start_it() {
    let job = Job { rig: Rig::of(busbw_testlib::profiles::GB200_TRAY, "no-imex"), ..Job::new(2, "") };
    let ranks = job.start("-e 8 --format json", |rank, command| {
        command.env("NCCL_HOSTID", format!("tray{rank}"));
    });
    let report = job.finish(ranks).json();
    let finding = &report["findings"][0];
    assert_eq!(finding["rule"], "fabric-manager", "{report:#}");
    assert!(finding["fix"][0]["action"].as_str().unwrap().starts_with("start nvidia-imex"), "{report:#}");
}
