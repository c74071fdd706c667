//! Something outside the job ended it.

use busbw_model::{FrameworkEvent, machine::HostEvent};

use super::culprits::{Culprits, at_most};
use crate::{
    context::Context,
    finding::{Action, Confidence, Finding, Fix, Probe, Topic},
    outcome::Outcome,
    rule::Rule,
    rules::{
        situation::has_job_output,
        timeline::{Nature, Standing, current_or_past},
    },
};

pub static RULE: Rule = Rule {
    id: "rank-killed",
    summary: "a signal from outside the job ended a rank",
    explanation: "A process that gets SIGKILL prints nothing, so the log holds only its peers' errors and the launcher's exit \
        code: -9, or 137 from a shell. The usual sender is the kernel, when the host or the job's cgroup has no memory \
        left. A time limit, preemption, an eviction and a closed terminal end a job too. The signals with which a \
        launcher cleans up after another failure do not count.",
    remedy: "Find the sender. For the OOM killer, ask for more host memory or use less. For a time limit or preemption, \
        resume from a checkpoint. For SIGHUP, start the job under tmux or a scheduler.",
    symptom: false,
    topic: Topic::Failures,
    action: Action::Restart,
    watched: false,
    check: |context| {
        super::of_failed_job(context, |it| find(it).or_else(|| super::watched::killed(it)))
            .and(in_kernel_log_alone(context))
    },
};

pub(super) const KERNEL_LOG: Probe = Probe::command("sudo dmesg -T | grep -iE 'out of memory|oom-kill|killed process'");
const ACCOUNTING: Probe = Probe::command("sacct -j <job> -o jobid,state,elapsed,timelimit,maxrss");
/// How the kernel's names for the processes of training and serving begin.
const WORKERS: [&str; 6] = ["python", "pt_", "torchrun", "ray::", "VLLM::", "sglang::"];
const RESUME: &str = "start the job again from its last checkpoint";

fn find(context: &Context<'_>) -> Option<Finding> {
    let of = |event| Culprits::of(context, event);
    let killed = of(FrameworkEvent::Killed);
    Some(if let Some(monitor) = of(FrameworkEvent::OomKilled) {
        // The scheduler knows why, and the launcher which rank.
        let culprits = killed.as_ref().filter(|it| it.first.origin.rank.is_some()).unwrap_or(&monitor);
        let mut finding = culprits.accuse(context, "ran out of host memory and got killed");
        if !finding.evidence.contains(&monitor.first.first) {
            finding = finding.evidence([&monitor.first.first]);
        }
        finding.action(Action::FixSettings).fix(less_memory()).confirm(KERNEL_LOG)
    } else if let Some(finding) = by_kernel(context, killed.as_ref()) {
        finding.action(Action::FixSettings).fix(less_memory()).confirm(KERNEL_LOG)
    } else if let Some(report) = of(FrameworkEvent::Preempted) {
        let finding = report.report(context, "the scheduler took the job's nodes for other work");
        finding.fix(Fix::new(RESUME)).confirm(Probe::steps("read the scheduler's record of the job"))
    } else if let Some(report) = of(FrameworkEvent::Evicted) {
        report
            .report(context, "Kubernetes evicted the pod")
            .action(Action::FixSettings)
            .fix(Fix::new("raise the pod's request for the resource that the message names, or use less of it"))
            .confirm("kubectl describe pod <pod>")
    } else if let Some(report) = of(FrameworkEvent::TimeLimit) {
        report
            .report(context, "the job reached its time limit")
            .because("If its output stopped long before that, it had hung, and more time will not help.")
            .fix(Fix::new(format!("{RESUME}, with a longer --time")))
            .confirm(ACCOUNTING)
    } else if let Some(report) = of(FrameworkEvent::HungUp) {
        report
            .report(context, "the job lost its terminal and got SIGHUP")
            .because("torchrun handles SIGHUP itself, so nohup does not protect it.")
            .fix(Fix::new("start the job under tmux, screen, setsid or a scheduler"))
            .confirm(Probe::steps("compare the time with the end of your login in `last`"))
    } else if let Some(killed) = killed {
        at_most(Confidence::Likely, killed.accuse(context, "got SIGKILL from outside the job"))
            .because("Most often the kernel sends it, when the host or the container has no memory left.")
            .action(Action::Investigate)
            .fix(Fix::new(
                "look for the OOM killer in the kernel's log of that host; if it is there, the next fix applies",
            ))
            .fix(less_memory())
            .confirm(KERNEL_LOG)
    } else {
        let finding = of(FrameworkEvent::Terminated)?.report(context, "the job was told to stop with SIGTERM");
        finding
            .confidence(Confidence::Possible)
            .because("A user or a scheduler sends it, and so does a launcher when a rank on another node has failed.")
            .fix(Fix::new("read the other nodes' logs; if none failed earlier, start the job again"))
            .confirm(Probe::steps("read the scheduler's record of the job"))
            .yields_to_cause()
    })
}

/// The kernel kills processes of any job, so its line needs the right time, or else a failure that fits.
fn by_kernel(context: &Context<'_>, killed: Option<&Culprits<'_>>) -> Option<Finding> {
    let course = &context.course;
    let is_unexplained = course.causes.of_library.is_none() && course.causes.all().next().is_none();
    if killed.is_none() && !(course.has_failed() && is_unexplained) {
        return None;
    }
    let timeline = context.timeline();
    let (host, kill, seen) = context.cluster.hosts.iter().find_map(|host| {
        let log = timeline.on(host);
        host.events.iter().find_map(|(event, seen)| {
            let HostEvent::OutOfMemory(kill) = event else { return None };
            let is_worker = WORKERS.iter().any(|name| kill.program.starts_with(name));
            match log.standing(seen, Nature::Passing, &[]) {
                Standing::DuringJob if is_worker || killed.is_some() => Some((host, kill, seen)),
                Standing::Open if is_worker && course.stall_at_start().is_none() => Some((host, kill, seen)),
                _ => None,
            }
        })
    })?;
    let whose =
        if kill.at_limit { "the job's or the container's memory limit" } else { "the end of the host's memory" };
    let finding = match killed {
        Some(killed) => killed.accuse(context, "ran out of host memory and got killed"),
        None => {
            Finding::error(format!("the kernel killed {} for lack of host memory", kill.program)).subjects(&host.name)
        }
    };
    Some(at_most(Confidence::Likely, finding).breaks().evidence([&seen.first]).because(format!("It reached {whose}.")))
}

/// With no job beside the log, only its name ties a killed process to one.
fn in_kernel_log_alone(context: &Context<'_>) -> Outcome {
    if has_job_output(context.cluster) {
        return Outcome::NOT_APPLICABLE;
    }
    let timeline = context.timeline();
    context.each_host(|host| {
        let log = timeline.on(host);
        let kills = host.events.select(|event| match event {
            HostEvent::OutOfMemory(kill) if WORKERS.iter().any(|name| kill.program.starts_with(name)) => {
                Some(kill.program.clone())
            }
            _ => None,
        });
        let signs = kills.iter().map(|kill| (kill, log.standing(kill.1, Nature::Passing, &[])));
        let Some((kills, standing)) = current_or_past(signs) else { return Outcome::NOT_APPLICABLE };
        let (program, seen) = kills[kills.len() - 1];
        let finding = Finding::warning(format!("the kernel killed {program} for lack of host memory"))
            .confidence(Confidence::Likely)
            .evidence([&seen.first])
            .action(Action::FixSettings)
            .fix(less_memory())
            .confirm(KERNEL_LOG);
        Outcome::of([standing.apply(finding)])
    })
}

fn less_memory() -> Fix {
    Fix::new(
        "give the job more host memory, or use less: fewer data-loader workers, and not one whole model for each rank",
    )
    .risk("a larger request may wait longer in the queue, and fewer workers may load data more slowly")
    .undo("restore the setting")
}

#[cfg(test)]
mod tests {
    use super::RULE;
    use crate::rules::{check, job_samples::*};

    fn entry(rank: u32, code: i32, pid: u32) -> String {
        format!(
            "[0]:\n  time      : 2027-01-02_03:12:41\n  host      : gpu02.example.org\n  \
             rank      : {rank} (local_rank: 1)\n  exitcode  : {code} (pid: {pid})\n  error_file: <N/A>\n"
        )
    }

    #[test]
    fn srun_s_task_is_a_rank_only_if_its_labels_are_the_ranks_numbers() {
        let log = |second_task: u32| {
            let lost = |task, rank| format!("{task}: [rank{rank}]: RuntimeError: Connection closed by peer\n");
            "srun: error: n2: task 1: Killed\n".to_owned() + &lost(0, 0) + &lost(second_task, 3)
        };
        assert_eq!(alarm(&RULE, &log(3)).names(), ["rank 1", "n2"]);
        assert_eq!(alarm(&RULE, &log(0)).names(), ["n2"]);
    }

    #[test]
    fn torchrun_s_lines_are_one_record_and_the_ranks_that_it_ends_are_innocent() {
        let paste = "Sending process 70 closing signal SIGTERM\nSending process 72 closing signal SIGTERM\n\
                     E0102 03:12:41.5 9 api.py:869] failed (exitcode: -9) local_rank: 1 (pid: 71) of binary: python\n"
            .to_owned()
            + &entry(8, -15, 70)
            + &entry(10, -9, 72)
            + &entry(9, -9, 71)
            + "  traceback : Signal 9 (SIGKILL) received by PID 71\n";
        let finding = alarm(&RULE, &paste);
        assert_eq!(finding.message, "rank 9 on gpu02 got SIGKILL from outside the job at 03:12:41");
        assert_eq!(finding.names(), ["rank 9", "gpu02"]);
    }

    #[test]
    fn slurm_and_mpirun_name_the_host() {
        let by_mpirun = "mpirun noticed that process rank 3 with PID 0 on node n2 exited on signal 9 (Killed).";
        assert_eq!(alarm(&RULE, by_mpirun).names(), ["rank 3", "n2"]);
        let by_srun = "srun: error: n2: task 1: Out Of Memory\nsrun: error: n1: task 0: Killed\n";
        assert_eq!(alarm(&RULE, by_srun).message, "a process on n2 ran out of host memory and got killed");
    }

    #[test]
    fn the_kernel_s_log_tells_why_a_peer_is_gone() {
        let gone = log("n1", &["WARN socketProgress: Connection closed by remote peer n2<4>"]);
        let kill =
            |program| format!("{gone}[ 812.100000] Out of memory: Killed process 71 ({program}) total-vm:91kB\n");
        assert_eq!(alarm(&RULE, &kill("python3")).message, "the kernel killed python3 for lack of host memory");
        assert!(check(&RULE, &kill("firefox")).is_empty());
    }

    #[test]
    fn a_kill_after_another_failure_is_a_clean_up() {
        for earlier in [
            "srun: error: n2: task 1: Exited with exit code 1",
            "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE)",
        ] {
            assert!(check(&RULE, &format!("{earlier}\nsrun: error: n1: task 0: Killed\n")).is_empty(), "{earlier}");
        }
    }

    #[test]
    fn a_time_limit_is_the_cause_only_if_the_job_was_working() {
        let limit = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2027-01-02T03:12:41 DUE TO TIME LIMIT ***\n";
        let finding = alarm(&RULE, &(log("n1", &[TWO_NODES]) + "step 9 loss 0.3\n" + limit));
        assert!(finding.message == "the job reached its time limit at 03:12:41" && finding.subjects.is_empty());
        assert!(check(&RULE, &(log("n1", &[TWO_NODES]) + limit)).is_empty());
    }

    #[test]
    fn a_kernel_log_alone_shows_a_worker_s_end() {
        let kill = |program| format!("[ 812.000000] Out of memory: Killed process 71 ({program}) total-vm:9kB");
        assert_eq!(alarm(&RULE, &kill("python3")).message, "the kernel killed python3 for lack of host memory");
        assert!(crate::rules::does_not_apply(&RULE, &kill("chrome")));
    }
}
