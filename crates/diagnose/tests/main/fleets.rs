//! The report on synthetic piles of nccl-tests logs, and the search on simulated fleets.

use busbw_diagnose::{
    acceptance::{self, Acceptance, Item, Status},
    doctor::Policy,
    finding::Confidence,
    verdict::Verdict,
};
use itertools::Itertools;

use crate::{fat_tree, logs::log};

pub const ALL: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7];

pub fn report(logs: impl IntoIterator<Item = String>) -> Acceptance {
    report_with(logs, &Policy::default())
}

pub fn report_with(logs: impl IntoIterator<Item = String>, policy: &Policy) -> Acceptance {
    let mut ingest = busbw_ingest::Ingest::default();
    logs.into_iter().enumerate().for_each(|(at, log)| ingest.read(&format!("{at}.log"), log.as_bytes()));
    acceptance::accept(&ingest.finish(), policy)
}

/// Every pair of so many nodes, at its share of a healthy bandwidth that scatters a little.
pub fn all_pairs(nodes: usize, gpus: &[usize], share: impl Fn([usize; 2]) -> f64) -> Vec<String> {
    let healthy = |a, b| 46.0 * gpus.len() as f64 * (0.98 + ((a * 7 + b * 3) % 5) as f64 / 100.0);
    (0..nodes).tuple_combinations().map(|(a, b)| log(&[a, b], gpus, healthy(a, b) * share([a, b]))).collect()
}

fn named(report: &Acceptance) -> Vec<String> {
    report.suspects().map(|(_, it)| format!("{} {}", it.component.kind(), it.component)).collect()
}

pub fn status(report: &Acceptance, item: Item) -> Status {
    report.checklist.iter().find(|check| check.item == item).unwrap().status
}

pub fn slow_if(is_slow: bool) -> f64 {
    if is_slow { 0.8 } else { 1.0 }
}

#[test]
fn a_healthy_fleet_passes_and_a_uniformly_slow_one_does_not() {
    let alone = |busbw: f64| (0..6).map(move |node| log(&[node], ALL, busbw + node as f64));
    let healthy = report(alone(470.0).chain(all_pairs(6, ALL, |_| 1.0)));
    assert_eq!((healthy.diagnosis.verdict, named(&healthy).len()), (Verdict::Healthy, 0));
    let slow = report(alone(200.0));
    assert_eq!((status(&slow, Item::Predicted), named(&slow).len()), (Status::Fail, 0));
}

#[test]
fn a_node_is_blamed_for_all_its_pairs_and_a_path_for_one() {
    for nodes in [3, 4, 12] {
        assert_eq!(named(&report(all_pairs(nodes, ALL, |pair| slow_if(pair.contains(&2))))), ["node n2"]);
    }
    let paths = report(all_pairs(9, ALL, |pair| slow_if([[1, 4], [2, 5]].contains(&pair))));
    assert_eq!(named(&paths), ["path n1 <-> n4", "path n2 <-> n5"]);
    assert!(paths.exclude.is_empty());
    // Two bad paths that meet in one node are likelier to be that node at a bad time, which a retest settles.
    let meeting = report(all_pairs(9, ALL, |pair| slow_if([[1, 4], [1, 5]].contains(&pair))));
    assert_eq!((named(&meeting), meeting.exclude.len()), (vec!["node n1".to_owned()], 0));
}

#[test]
fn rank_lines_narrow_a_fault_to_a_rail_or_a_gpu() {
    let rails = (0..4).flat_map(|gpu| all_pairs(5, &[gpu], |pair| slow_if(gpu == 2 && pair.contains(&3))));
    assert_eq!(named(&report(rails)), ["nic n3/GPU2"]);
    let one_partner = (0..8).map(|gpu| log(&[0, 1], &[gpu], 46.0 * slow_if(gpu == 5)));
    assert_eq!(named(&report(one_partner)), ["nic n0/GPU5", "nic n1/GPU5"]);
    let within =
        |(node, gpus): (usize, Vec<usize>)| log(&[node], &gpus, 360.0 * slow_if(node == 1 && gpus.contains(&3)));
    assert_eq!(named(&report((0..3).cartesian_product((0..4).combinations(2)).map(within))), ["gpu n1/GPU3"]);
}

#[test]
fn a_map_tells_a_slow_leaf_from_its_nodes_and_from_thin_uplinks() {
    let map = (0..4).map(|leaf| format!("SwitchName=s{leaf} Nodes=n[{}-{}]\n", leaf * 3, leaf * 3 + 2)).join("");
    let with_map = |share: &dyn Fn([usize; 2]) -> f64| {
        report(all_pairs(12, ALL, |pair| share(pair.map(|node| node / 3))).into_iter().chain([map.clone()]))
    };
    assert_eq!(named(&with_map(&|[a, b]| slow_if(a != b && [a, b].contains(&1)))), ["switch s1"]);
    assert_eq!(named(&with_map(&|leaves| slow_if(leaves.contains(&1)))), ["switch s1"]);
    let thin = with_map(&|[a, b]| slow_if(a != b));
    assert_eq!((named(&thin).len(), status(&thin, Item::Fabric)), (0, Status::Warn));
}

#[test]
fn ibnetdiscover_gives_each_rail_its_own_leaf() {
    // Three pods of four nodes, each with a leaf for each of two rails.
    let leaf = |(pod, rail): (usize, usize)| {
        let port = |node| {
            format!("[{}]\t\"H-{node}{rail}a\"[1]({node}{rail}a) \t\t# \"n{node} mlx5_{rail}\" lid 9 4xNDR\n", node + 1)
        };
        let ports = (pod * 4..pod * 4 + 4).map(port).join("");
        format!("Switch\t65 \"S-{pod}{rail}b\"\t\t# \"pod{pod}-rail{rail}\" base port 0 lid 1 lmc 0\n{ports}\n")
    };
    let map = (0..3).cartesian_product(0..2).map(leaf).join("");
    let crosses = |[a, b]: [usize; 2]| a / 4 != b / 4 && [a / 4, b / 4].contains(&1);
    let logs = (0..2).flat_map(|rail| all_pairs(12, &[rail], |pair| slow_if(rail == 1 && crosses(pair))));
    let report = report(logs.chain([map]));
    assert_eq!(named(&report), ["switch pod1-rail1"]);
    assert_eq!(report.diagnosis.findings[0].participants().join(" "), "n4 n5 n6 n7");
    assert!(report.exclude.is_empty());
}

#[test]
fn logs_show_a_node_on_tcp_among_nodes_on_rdma() {
    let rdma = |on_tcp: &[usize]| {
        let info = |node: usize| {
            let (network, via) = if on_tcp.contains(&node) { ("Socket", "Socket/0") } else { ("IB", "IB/0/GDRDMA") };
            let prefix = format!("n{node}:7:7 [0] NCCL INFO");
            format!("{prefix} Using network {network}\n{prefix} Channel 00/0 : 8[0] -> 0[0] [receive] via NET/{via}\n")
        };
        let report = report((0..4).map(info).chain(all_pairs(4, ALL, |_| 1.0)));
        report.nodes.iter().map(|node| node.checks.get(&Item::Rdma).copied()).collect_vec()
    };
    let [pass, warn] = [Status::Pass, Status::Warn].map(Some);
    assert_eq!([rdma(&[]), rdma(&[2]), rdma(&[0, 1, 2, 3])], [[pass; 4], [pass, pass, warn, pass], [None; 4]]);
}

#[test]
fn one_slow_pair_leaves_both_in_doubt_and_says_what_to_run() {
    let first_round = || (0..4).map(|pair| log(&[2 * pair, 2 * pair + 1], ALL, 370.0 * slow_if(pair == 1)));
    let open = report(first_round());
    assert_eq!(named(&open), ["node n2", "node n3"]);
    assert!(open.suspects().all(|(it, _)| it.confidence == Confidence::Possible) && open.exclude.is_empty());
    assert_eq!(open.next_runs.iter().map(|run| run.hosts.iter().join("+")).collect_vec(), ["n2+n0", "n3+n1"]);
    assert_eq!(named(&report(first_round().chain([log(&[2, 0], ALL, 371.0), log(&[3, 1], ALL, 290.0)]))), ["node n3"]);
}

#[test]
fn a_node_that_died_halfway_is_named_and_one_missing_result_is_only_to_be_repeated() {
    let died = report(all_pairs(10, ALL, |[a, b]| if b == 9 && a > 3 { 0.0 } else { 1.0 }));
    assert_eq!((named(&died), died.diagnosis.verdict), (vec!["node n9".to_owned()], Verdict::Broken));
    let cut = report(all_pairs(6, ALL, |pair| if pair == [1, 2] { 0.0 } else { 1.0 }));
    assert_eq!((named(&cut).len(), cut.next_runs.len(), status(&cut, Item::Runs)), (0, 1, Status::Fail));
}

#[test]
fn the_search_finds_the_faults_of_simulated_fleets() {
    let score = fat_tree::score(48, 10, true);
    for (tally, least) in [(score.whole, 0.99), (score.within, 0.95)] {
        assert!(tally.precision() >= least && tally.recall() >= least, "{score:?}");
    }
    assert!(score.most_pair_rounds <= 8 && score.usual.recall() < score.whole.recall(), "{score:?}");
    assert_eq!(fat_tree::score(48, 5, false).quiet[0], 5);
}
