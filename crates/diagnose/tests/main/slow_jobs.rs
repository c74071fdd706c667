//! The rules for slow jobs, on recorded and on simulated training.

use std::{fs, path::Path};

use busbw_diagnose::{
    doctor::{Diagnosis, Policy, diagnose},
    finding::{Action, Finding},
    verdict::Verdict,
};
use busbw_model::{
    Cluster, Micros,
    profile::{CallPosition, Profiler},
    recording::Entry,
};
use itertools::Itertools;

use crate::training::{
    self,
    files::{Files, host_of, record},
    job::{Axis, Fault, Random, Training},
};

/// Tensor, pipeline and data parallelism.
fn job([tensor, stages, data]: [u32; 3], files: Files, faults: &[Fault]) -> Cluster {
    let mut random = Random(7, 0);
    let mut job = Training::new(tensor, stages, data, &mut random);
    job.faults = faults.to_vec();
    record(&job, files, 12, 0.0, &mut random)
}

fn doctor(cluster: &Cluster) -> Diagnosis {
    diagnose(cluster, &Policy::default())
}

fn alarms(cluster: &Cluster) -> Vec<(&'static str, Vec<u32>)> {
    doctor(cluster).findings.iter().filter(|it| it.is_alarm()).map(|it| (it.rule, it.accused_ranks())).collect()
}

fn lead(cluster: &Cluster) -> Finding {
    doctor(cluster).findings.remove(0)
}

#[test]
fn recorded_jobs_show_their_injected_fault() {
    let cases: [(_, Option<(_, &[u32])>); 8] = [
        ("late-host-traces", Some(("straggler-cpu", &[1]))),
        ("late-host-untimed-dumps", Some(("straggler-cpu", &[2]))),
        ("late-host-gloo", Some(("straggler-cpu", &[1]))),
        ("slow-gpu-timed-dumps", Some(("straggler-gpu", &[1]))),
        ("slow-link-timed-dumps", Some(("slow-collectives", &[]))),
        ("pauses-untimed-dumps", Some(("rotating-pauses", &[]))),
        ("healthy-gloo", None),
        ("healthy-pipeline", None),
    ];
    for (folder, wanted) in cases {
        let mut ingest = busbw_ingest::Ingest::default();
        for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recorded").join(folder)).unwrap() {
            let file = file.unwrap();
            ingest.read(file.file_name().to_str().unwrap(), fs::File::open(file.path()).unwrap());
        }
        let cluster = ingest.finish();
        assert_eq!(doctor(&cluster).pace.map(|pace| pace.ranks.len()), Some(4), "{folder}");
        assert_eq!(alarms(&cluster).first().map(|(rule, ranks)| (*rule, &ranks[..])), wanted, "{folder}");
    }
}

#[test]
fn stragglers_that_cost_five_per_cent_are_named_and_nobody_else() {
    for (files, ranks, runs) in [(Files::Traces, 8, 60), (Files::Traces, 64, 20), (Files::TimedDumps, 32, 20)] {
        let score = training::score(ranks, files, runs);
        assert!(score.decidable > score.runs / 2 && score.right == score.decidable, "{files:?} {score:?}");
        assert_eq!((score.innocent, score.false_alarms), (0, 0), "{files:?}");
        assert!(files != Files::Traces || score.right_cause == score.right);
    }
}

#[test]
fn dumps_tell_a_late_host_from_a_slow_gpu_whatever_the_clocks() {
    for files in [Files::Traces, Files::TimedDumps, Files::UntimedDumps] {
        assert_eq!(alarms(&job([4, 1, 8], files, &[Fault::Host(13, 3e5)])), [("straggler-cpu", vec![13])], "{files:?}");
        assert_eq!(alarms(&job([4, 1, 8], files, &[Fault::Pauses(3e5)])), [("rotating-pauses", vec![])], "{files:?}");
        assert_eq!(alarms(&job([4, 1, 8], files, &[])), [], "{files:?}");
    }
    let finding = lead(&job([4, 2, 4], Files::Traces, &[Fault::Gpu(13, 0.5)]));
    assert!(
        finding.rule == "straggler-gpu" && finding.message.starts_with("rank 13 on gpu1 (GPU 5) is "),
        "{finding:?}"
    );
}

#[test]
fn evidence_that_cannot_decide_is_not_healthy() {
    let probe = |cluster: &Cluster| {
        let diagnosis = doctor(cluster);
        assert_eq!(diagnosis.verdict, Verdict::Inconclusive);
        diagnosis.coverage.gaps[0].probe.to_string()
    };
    assert!(probe(&job([4, 1, 8], Files::UntimedDumps, &[])).contains("TORCH_NCCL_ENABLE_TIMING=1"));
    let mut one_step = job([4, 1, 2], Files::Traces, &[Fault::Host(3, 3e5)]);
    one_step.job.profiles.iter_mut().for_each(|profile| profile.steps.truncate(1));
    assert!(probe(&one_step).contains("five steps"));
    assert_eq!(doctor(&job([4, 1, 8], Files::TimedDumps, &[])).verdict, Verdict::Healthy);
}

#[test]
fn the_peers_of_a_straggler_without_a_file_are_not_accused() {
    for files in [Files::Traces, Files::TimedDumps, Files::UntimedDumps] {
        let mut cluster = job([4, 2, 4], files, &[Fault::Gpu(13, 0.9)]);
        cluster.job.profiles.retain(|it| it.rank != Some(13));
        cluster.job.recordings.retain(|it| it.rank != 13);
        assert!(alarms(&cluster).iter().all(|(_, ranks)| ranks.is_empty()), "{files:?}");
        assert_ne!(doctor(&cluster).verdict, Verdict::Healthy);
    }
}

#[test]
fn waits_that_overlap_in_dumps_do_not_accuse_the_rank_that_passes_a_delay_on() {
    let mut cluster = job([2, 1, 8], Files::TimedDumps, &[Fault::Host(5, 5e4)]);
    // Four buckets of gradients, in each of which the others wait for as long as they did in the one.
    for dump in &mut cluster.job.recordings {
        let buckets = |entry: &Entry| {
            let count = if dump.call(entry).group == Axis::Data as u32 { 4 } else { 1 };
            let entry = *entry;
            (0..count).map(move |bucket| Entry { sequence: entry.sequence * count + bucket, ..entry })
        };
        dump.entries = dump.entries.iter().flat_map(buckets).collect();
    }
    assert_eq!(alarms(&cluster).into_iter().flat_map(|(_, ranks)| ranks).collect_vec(), [5]);
}

#[test]
fn the_inspector_shows_a_straggler_too() {
    let mut cluster = job([2, 1, 4], Files::Traces, &[Fault::Gpu(5, 0.3)]);
    for profile in &mut cluster.job.profiles {
        (profile.profiler, profile.steps) = (Profiler::Inspector, Vec::new());
        for (sequence, call) in (0..).zip(&mut profile.calls) {
            call.position = CallPosition::Counted { sequence, written: Micros(f64::from(sequence) * 5e4) };
        }
    }
    assert_eq!(alarms(&cluster), [("straggler-gpu", vec![5])]);
}

#[test]
fn a_slow_group_is_set_beside_its_like_and_no_rank_is_blamed() {
    let finding = lead(&job([4, 1, 4], Files::Traces, &[Fault::Link(6, 2.0)]));
    assert!(
        finding.message.starts_with("all-reduce in group (ranks 2, 6, 10 and 14) reaches 10.7 GB/s, 33% of"),
        "{finding:?}"
    );
    assert_eq!((finding.accused_ranks(), finding.accused_hosts()), (vec![], vec![]));
}

/// Gives the job's first host what this text shows.
fn on_hardware(mut cluster: Cluster, text: &str) -> Cluster {
    cluster.hosts = busbw_ingest::read_text("host.txt", text).hosts;
    cluster.hosts[0].name = Some(host_of(0));
    cluster
}

#[test]
fn known_hardware_tells_whether_the_links_are_fine() {
    let names = (0..2).map(|gpu| format!("GPU {gpu}: NVIDIA A100-SXM4-80GB (UUID: GPU-{gpu})\n")).join("");
    let hardware = names + "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV12\t0-7\nGPU1\tNV12\t X \t0-7\n";
    let mut cluster = on_hardware(job([1, 1, 2], Files::Traces, &[]), &hardware);
    let slow = lead(&cluster);
    assert!(slow.rule == "slow-collectives" && slow.message.contains("that it should"), "{slow:?}");
    for call in cluster.job.profiles.iter_mut().flat_map(|it| &mut it.calls).filter(|it| it.group == Axis::Data as u32)
    {
        (call.duration, call.exposed) = (Micros(3000.0), Micros(3000.0));
    }
    let shown = doctor(&cluster).coverage.shown;
    assert!(shown.iter().any(|it| it.starts_with("the links are fine")), "{shown:?}");
}

#[test]
fn throttling_is_tied_to_a_straggler_only_on_its_own_gpu() {
    let with_brake_on = |braked| {
        let rows = (0..8).map(|gpu| format!("{gpu}, {}\n", if gpu == braked { "0x80" } else { "0x00" })).join("");
        let text = format!("index, clocks_event_reasons.active\n{rows}");
        let findings = doctor(&on_hardware(job([2, 1, 4], Files::Traces, &[Fault::Gpu(5, 0.3)]), &text)).findings;
        findings.into_iter().find(|it| it.rule == "straggler-gpu").unwrap()
    };
    let tied = with_brake_on(5);
    assert!(tied.notes[0].contains("power brake") && tied.action == Some(Action::FixHardware), "{tied:?}");
    assert_eq!(with_brake_on(2).action, Some(Action::Investigate));
}
