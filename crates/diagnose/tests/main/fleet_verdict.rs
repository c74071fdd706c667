//! What a fleet needs to be healthy, and the findings that stand behind its checklist.

use busbw_diagnose::{
    acceptance::{Acceptance, Decision, Item, Status},
    doctor::Policy,
    finding::{Action, Component, Probe, Subject},
    verdict::Verdict,
};
use busbw_model::{HostName, machine::DeviceRef};
use itertools::Itertools;

use crate::{
    fleets::{ALL, all_pairs, report, report_with, slow_if, status},
    logs::log,
};

fn each_alone(nodes: usize, busbw: f64) -> impl Iterator<Item = String> {
    (0..nodes).map(move |node| log(&[node], ALL, busbw + node as f64))
}

/// Four sound nodes, and one more input.
fn sound_and(more: &str) -> Acceptance {
    report(each_alone(4, 470.0).chain([more.to_owned()]))
}

fn gaps(report: &Acceptance) -> Vec<&str> {
    report.diagnosis.coverage.gaps.iter().map(|need| &*need.what).collect()
}

fn rules(report: &Acceptance) -> Vec<&str> {
    report.diagnosis.findings.iter().map(|finding| finding.rule).collect()
}

fn passing(report: &Acceptance, item: Item) -> Vec<&str> {
    let nodes = report.nodes.iter().filter(|node| node.checks.get(&item) == Some(&Status::Pass));
    nodes.map(|node| node.name.as_str()).collect()
}

fn ibstat(node: usize, rate: u32) -> String {
    format!(
        "root@n{node}:~# ibstat\nCA 'mlx5_0'\n\tCA type: MT4129\n\tNumber of ports: 1\n\tPort 1:\n\t\tState: Active\n\
         \t\tPhysical state: LinkUp\n\t\tRate: {rate}\n\t\tLink layer: InfiniBand\n"
    )
}

#[test]
fn sound_nodes_are_healthy_by_their_peers_or_by_the_prediction() {
    let map = || "SwitchName=s0 Nodes=n[0-3]\n".to_owned();
    for logs in [each_alone(4, 470.0).collect(), all_pairs(4, ALL, |_| 1.0)] {
        assert_eq!(report(logs.into_iter().chain([map()])).diagnosis.verdict, Verdict::Healthy);
    }
    assert_eq!(report(each_alone(1, 470.0)).diagnosis.verdict, Verdict::Healthy);
}

#[test]
fn a_node_that_any_input_names_needs_a_run() {
    let cable = "Switch\t65 \"S-1b\"\t\t# \"leaf\" base port 0 lid 1 lmc 0\n[1]\t\"H-4a\"[1](4a) \t\t# \"n4 mlx5_0\" lid 9 4xNDR\n";
    for naming in ["n3 slots=8\nn4 slots=8\n", "SwitchName=s0 Nodes=n[0-4]\n", cable, &ibstat(4, 400)] {
        let report = sound_and(naming);
        assert_eq!((report.diagnosis.verdict, gaps(&report)), (Verdict::Inconclusive, vec!["a run on n4"]), "{naming}");
        assert_eq!((report.nodes[4].name.as_str(), report.nodes[4].status), ("n4", Status::Unchecked));
    }
}

#[test]
fn a_run_that_nothing_can_judge_does_not_pass_its_node() {
    let small = log(&[4], ALL, 470.0).replace("maxBytes 8589934592", "maxBytes 32768");
    let is_large = |line: &&str| line.split_whitespace().next().and_then(|size| size.parse().ok()) > Some(32768u64);
    let small = sound_and(&small.lines().filter(|line| !is_large(line)).join("\n"));
    assert_eq!(
        (gaps(&small), small.nodes[4].status),
        (vec!["anything to compare the runs of n4 with"], Status::Unchecked)
    );
    let nameless = log(&[4], ALL, 20.0).lines().filter(|line| !line.contains("Rank")).join("\n");
    assert_eq!(gaps(&sound_and(&nameless)), ["the nodes of 1 run"]);
}

#[test]
fn a_failure_or_an_unknown_warning_in_a_jobs_log_rules_out_healthy() {
    const CRASH: &str = "n2:7:7 [0] NCCL INFO Using network IB\nTraceback (most recent call last):\n  \
        File \"train.py\", line 3, in <module>\nZeroDivisionError: division by zero\n";
    let crashed = sound_and(CRASH);
    assert_eq!((crashed.diagnosis.verdict, rules(&crashed)), (Verdict::Broken, vec!["application-error"]));
    assert_eq!((status(&crashed, Item::Runs), crashed.exclude.len()), (Status::Fail, 0));
    let policy = Policy { ignore: vec!["application-error".into(), "unknown-error".into()], ..Policy::default() };
    let ignored = report_with(each_alone(4, 470.0).chain([CRASH.to_owned()]), &policy);
    assert_eq!(ignored.diagnosis.verdict, Verdict::Inconclusive);
    let warned = sound_and("n2:7:7 [0] misc/new.cc:12 NCCL WARN the flux is sideways\n");
    assert_eq!((warned.diagnosis.verdict, rules(&warned)), (Verdict::Inconclusive, vec!["unknown-warning"]));
}

#[test]
fn wrong_data_counts_even_in_a_run_that_names_no_node() {
    let wrong = log(&[4], ALL, 470.0).replace("      0\n", "      9\n");
    let report = sound_and(&wrong.lines().filter(|line| !line.contains("Rank")).join("\n"));
    assert_eq!((report.diagnosis.verdict, rules(&report)), (Verdict::Broken, vec!["corrupt-runs"]));
    assert_eq!(status(&report, Item::Data), Status::Fail);
}

#[test]
fn whatever_fails_on_the_checklist_is_a_finding() {
    let large = (0..4).map(|first| log(&[first, first + 4, first + 8], ALL, 370.0 * slow_if(first == 1)));
    let cases = [
        (each_alone(4, 200.0).collect(), Item::Predicted, "slow-fleet"),
        (large.collect(), Item::Scaling, "slow-at-scale"),
        (all_pairs(6, ALL, |pair| if pair == [1, 2] { 0.0 } else { 1.0 }), Item::Runs, "failed-runs"),
        (all_pairs(10, ALL, |[a, b]| if b == 9 && a > 3 { 0.0 } else { 1.0 }), Item::Runs, "failed-node"),
        (all_pairs(6, ALL, |pair| slow_if(pair == [1, 2])), Item::Fabric, "fabric-fault"),
        (all_pairs(6, ALL, |pair| slow_if(pair.contains(&2))), Item::Pairs, "slow-node"),
    ];
    for (logs, item, rule) in cases {
        let report = report(logs);
        assert!(
            status(&report, item) == Status::Fail && rules(&report).contains(&rule),
            "{rule}: {:?}",
            rules(&report)
        );
    }
}

#[test]
fn a_low_run_that_holds_a_suspect_is_not_laid_on_the_whole_fleet() {
    let alone = (0..4).map(|node| log(&[node], ALL, if node == 2 { 1.0 } else { 470.0 }));
    let report = report(alone.chain([log(&[0, 1, 2, 3], ALL, 0.01)]));
    assert_eq!((rules(&report), status(&report, Item::Scaling)), (vec!["slow-node"], Status::Unchecked));
}

#[test]
fn a_suspect_has_typed_subjects_an_action_and_a_probe() {
    let rails = report((0..4).flat_map(|gpu| all_pairs(5, &[gpu], |pair| slow_if(gpu == 2 && pair.contains(&3)))));
    let [nic] = &rails.diagnosis.findings[..] else { panic!("{:?}", rules(&rails)) };
    let n3 = HostName::new("n3");
    assert!(nic.subjects.contains(&Subject::Component(Component::Nic(n3.clone(), DeviceRef::GpuIndex(2)))));
    assert_eq!((nic.accused_hosts(), nic.action, &nic.confirm), (vec![&n3], Some(Action::Drain), &Some(Probe::LIVE)));

    let paths = report(all_pairs(6, ALL, |pair| slow_if(pair == [1, 2])));
    let path = &paths.diagnosis.findings[0];
    assert_eq!(path.subjects[0], Subject::Component(Component::Path(["n1", "n2"].map(HostName::new))));
    assert_eq!((path.accused_hosts().len(), path.action), (0, Some(Action::Investigate)));
}

#[test]
fn a_node_passes_only_what_was_checked_on_it() {
    let counters = "root@n1:~# grep . /sys/class/infiniband/mlx5_0/ports/1/counters/*\n\
        /sys/class/infiniband/mlx5_0/ports/1/counters/symbol_error:0\n\
        /sys/class/infiniband/mlx5_0/ports/1/counters/link_downed:0\n";
    let ports = (0..4).map(|node| ibstat(node, if node == 3 { 200 } else { 400 })).join("");
    let report = sound_and(&(ports + counters));
    assert_eq!(passing(&report, Item::Ports), ["n1"]);
    assert_eq!(passing(&report, Item::Alike), ["n0", "n1", "n2"]);
    assert!(passing(&report, Item::Doctor).is_empty());
}

#[test]
fn an_item_passes_only_if_every_node_has_its_evidence() {
    let report = report(each_alone(6, 470.0).chain(all_pairs(4, ALL, |_| 1.0)));
    assert_eq!(
        [Item::Alone, Item::Pairs, Item::Fabric].map(|item| status(&report, item)),
        [Status::Pass, Status::Unchecked, Status::Unchecked]
    );
    assert_eq!(
        (gaps(&report), report.nodes[5].status),
        (vec!["a run across the network on n4 and n5"], Status::Unchecked)
    );
}

#[test]
fn each_run_and_the_whole_curve_are_judged() {
    let slow_once = sound_and(&log(&[1], ALL, 250.0));
    assert_eq!((rules(&slow_once), slow_once.decision), (vec!["slow-at-times"], Decision::Incomplete));
    assert_eq!(rules(&sound_and(&log(&[4], &ALL[..7], 470.0))), ["fewer-gpus"]);
    let (fast, slow) = (log(&[4], ALL, 470.0), log(&[4], ALL, 90.0));
    let is_middle = |line: &str| ["33554432 ", "67108864 "].iter().any(|size| line.trim_start().starts_with(size));
    let cliff = fast.lines().zip(slow.lines()).map(|(fast, slow)| if is_middle(fast) { slow } else { fast }).join("\n");
    assert_eq!(rules(&sound_and(&cliff)), ["slow-at-some-sizes"]);
}

#[test]
fn bandwidth_must_hold_on_all_nodes() {
    let on = |nodes: usize, busbw| {
        let groups = (0..8).collect_vec().chunks(nodes).map(|group| log(group, ALL, busbw)).collect_vec();
        status(&report(all_pairs(8, ALL, |_| 1.0).into_iter().chain(groups)), Item::Scaling)
    };
    assert_eq!([on(8, 360.0), on(4, 360.0), on(8, 60.0)], [Status::Pass, Status::Unchecked, Status::Fail]);
}

#[test]
fn the_worst_suspect_comes_first() {
    let report =
        report((0..8).map(|node| log(&[node], ALL, [470.0, 350.0, 470.0, 120.0].get(node).copied().unwrap_or(471.0))));
    assert_eq!(report.suspects().map(|(_, it)| it.component.to_string()).collect_vec(), ["n3", "n1"]);
}
