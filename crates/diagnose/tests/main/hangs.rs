//! What the doctor says of simulated jobs that hang, with and without their hosts' kernel logs.

use busbw_diagnose::{
    doctor::{Diagnosis, Policy, diagnose},
    finding::{Action, Confidence},
};
use busbw_model::Cluster;

use crate::hung_job::{Fault, Job, Layout, Remains, score};

const LAYOUT: Layout = Layout { tensor: 4, stages: 2, replicas: 4 };

/// Rank 13, on n1, meets the fault in its first all-gather of a step. The calls are made at 14:13:20 UTC.
fn stopped_by(fault: Fault, is_timed: bool) -> Cluster {
    Job::run(LAYOUT, &[(fault, 13, 5, 0)]).cluster(Remains { ring: 2000, is_timed })
}

fn lead(diagnosis: &Diagnosis) -> (&'static str, Vec<u32>) {
    (diagnosis.findings[0].rule, diagnosis.findings[0].accused_ranks())
}

fn doctor(cluster: &Cluster) -> Diagnosis {
    diagnose(cluster, &Policy::default())
}

fn beside_xid(fault: Fault, host: &str, stamp: &str) -> Diagnosis {
    let line = format!("{stamp} {host} kernel: NVRM: Xid (PCI:0000:28:00): 48, DBE\n");
    doctor(&Cluster { job: stopped_by(fault, true).job, ..busbw_ingest::read_text("kern.log", &line) })
}

#[test]
fn each_fault_gets_its_rule_and_the_victims_are_counted() {
    use Fault::*;
    for (fault, rule) in [
        (Late, "rank-late"),
        (GpuStuck, "gpu-stuck"),
        (SkippedCall, "collective-mismatch"),
        (WrongSize, "collective-mismatch"),
    ] {
        let diagnosis = doctor(&stopped_by(fault, true));
        assert_eq!(lead(&diagnosis), (rule, vec![13]), "{fault:?}");
        assert!(diagnosis.findings[0].message.contains("rank 13 on n1") && diagnosis.unfit_hosts().is_empty());
        assert_eq!(diagnosis.waits.unwrap().waiting_count(), 31, "{fault:?}");
    }
}

#[test]
fn nobody_is_named_for_a_dead_link_an_untimed_gpu_or_a_missing_dump() {
    for (fault, is_timed) in [(Fault::DeadLink, true), (Fault::GpuStuck, false), (Fault::Frozen, true)] {
        assert_eq!(lead(&doctor(&stopped_by(fault, is_timed))), ("collective-stalled", vec![]), "{fault:?}");
    }
    let untimed = doctor(&stopped_by(Fault::GpuStuck, false));
    assert!(untimed.findings[0].confirm.as_ref().unwrap().to_string().contains("TORCH_NCCL_ENABLE_TIMING=1"));
}

#[test]
fn a_host_none_of_whose_ranks_left_a_dump_is_kept_out_but_not_drained() {
    let mut cluster = stopped_by(Fault::Frozen, true);
    cluster.job.recordings.retain(|it| it.rank / 8 != 1);
    let diagnosis = doctor(&cluster);
    assert_eq!((diagnosis.findings[0].rule, diagnosis.findings[0].action), ("node-failed", Some(Action::Investigate)));
    assert_eq!(diagnosis.unfit_hosts()[0].as_str(), "n1");
}

#[test]
fn an_xid_on_the_guilty_host_at_the_right_time_is_the_cause() {
    let diagnosis = beside_xid(Fault::GpuStuck, "n1", "Sep 21 14:13:25");
    let cause = &diagnosis.findings[0];
    assert_eq!((lead(&diagnosis), cause.action), (("gpu-xid", vec![13]), Some(Action::Drain)));
    assert!(cause.message.ends_with("at 14:13:25, which stopped rank 13"), "{}", cause.message);
    assert!(cause.fix[0].action.contains("scontrol update nodename=n1 state=drain"));
    assert!(diagnosis.findings[1].is_symptom && diagnosis.findings[1].fix.is_empty());

    let in_other_zone = beside_xid(Fault::GpuStuck, "n1", "Sep 21 16:13:25");
    assert_eq!((lead(&in_other_zone).0, in_other_zone.findings[0].confidence), ("gpu-xid", Confidence::Likely));
    assert_eq!(lead(&beside_xid(Fault::DeadLink, "n1", "Sep 21 14:13:25")).0, "gpu-xid");
}

#[test]
fn an_xid_of_another_time_or_host_does_not_lead() {
    for (host, stamp) in [("n1", "Sep 21 14:23:30"), ("n1", "Jul 21 14:13:25"), ("n2", "Sep 21 09:00:00")] {
        assert_eq!(lead(&beside_xid(Fault::Late, host, stamp)), ("rank-late", vec![13]), "{host} {stamp}");
    }
}

#[test]
fn two_faults_at_once_are_found_through_lost_dumps_and_wrong_clocks() {
    for (ranks, runs) in [(8, 150), (64, 60)] {
        let faulty = score(ranks, runs, 2, 1.0);
        assert!(faulty.decidable > runs / 2 && 100 * faulty.right >= 98 * faulty.decidable, "{faulty:?}");
        assert_eq!((faulty.with_innocent, score(ranks, 20, 0, 1.0).quiet), (0, 20));
    }
}
