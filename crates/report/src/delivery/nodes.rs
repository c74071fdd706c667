//! The sections with what was measured: on the whole, on each node, and before a retest.

use std::collections::HashMap;

use busbw_diagnose::acceptance::{Acceptance, Item, Level, NodeReport, Status};
use busbw_model::{Bandwidth, HostName, Machine, duration_words};
use itertools::Itertools;

use super::{Section, Table, Topic, cell, marked, maybe, status_cell};
use crate::{ClusterReport, words};

/// With more nodes, those that pass move to an appendix.
const MOST_IN_BODY: usize = 64;

pub(super) fn bandwidth(report: &Acceptance) -> Option<Section> {
    let is_mixed = !report.levels.iter().map(|level| &level.gpu).all_equal();
    let row = |level: &Level| {
        let [name, shape, size, runs, typical, slowest, predicted, _] = words::level(level).map(cell);
        let floor = maybe(level.least_predicted().map(Bandwidth::figure));
        let result =
            if level.is_held_back { marked(Status::Unchecked, "has a slow node") } else { status_cell(level.status) };
        [
            name,
            maybe(level.gpu.as_ref().filter(|_| is_mixed)),
            shape,
            size,
            runs,
            typical,
            slowest,
            predicted,
            floor,
            result,
        ]
    };
    let headings = [
        "Operation",
        "GPU",
        "Nodes x GPUs",
        "Message",
        "Runs",
        "Typical",
        "Slowest",
        "Predicted",
        "Least expected",
        "Result",
    ];
    let caption =
        "Bus bandwidth in GB/s for each kind of run. The result is that of the typical run; single nodes follow below.";
    Section::new(Topic::Figures, "Bandwidth", [caption], Table::new(headings, report.levels.iter().map(row)))
        .if_filled()
}

/// The section, and the appendix that a large cluster needs.
pub(super) fn figures(report: ClusterReport<'_>) -> (Section, Option<Section>) {
    let (all, machines) = (&report.acceptance.nodes, by_name(report));
    let caption = "Each node's all-reduce, in GB/s and in percent of the usual. \"With others\" is the node's slowest way to the network.";
    if all.len() <= MOST_IN_BODY {
        return (Section::new(Topic::Nodes, "Nodes", [caption], table(all, &machines)), None);
    }
    let has_trouble = all.iter().any(|node| node.status > Status::Pass);
    let troubled =
        all.iter().filter(|node| node.status > Status::Pass).sorted_by_key(|node| std::cmp::Reverse(node.status));
    let lead = if has_trouble {
        "The table has the nodes that fail or have a warning."
    } else {
        "No node fails or has a warning."
    };
    let body = Section::new(
        Topic::Nodes,
        "Nodes",
        [format!("{lead} An appendix has every node's figures.")],
        table(troubled, &machines),
    );
    (body, Some(Section::new(Topic::Figures, "Appendix: every node", [caption], table(all, &machines))))
}

fn by_name(report: ClusterReport<'_>) -> HashMap<&HostName, &Machine> {
    report.cluster.hosts.iter().filter_map(|host| Some((host.name.as_ref()?, host))).collect()
}

fn table<'a>(nodes: impl IntoIterator<Item = &'a NodeReport>, machines: &HashMap<&HostName, &Machine>) -> Table {
    let row = |node: &NodeReport| {
        let machine = machines.get(&node.name);
        let burn_in = || machine.into_iter().flat_map(|machine| machine.burn_in());
        let percent = |share: Option<f64>| maybe(share.map(|share| format!("{:.0}%", 100.0 * share)));
        let unmet = node
            .checks
            .iter()
            .filter(|(_, status)| **status > Status::Pass)
            .map(|(&item, _)| short_name(item))
            .join(", ");
        let lacks = if node.checks.is_empty() {
            "any result".to_owned()
        } else {
            node.lacks.iter().map(|&it| short_name(it)).join(", ")
        };
        let remarks = [("not met: ", unmet), ("missing: ", lacks)].into_iter().filter(|(_, items)| !items.is_empty());
        let retested = machine.is_some_and(|it| !it.retests.is_empty()).then(|| "retested".to_owned());
        [
            cell(&node.name),
            status_cell(node.status),
            maybe(node.alone.map(|it| it.busbw.figure())),
            percent(node.alone.and_then(|it| it.share)),
            maybe(node.with_others.map(|it| it.busbw.figure())),
            percent(node.with_others.and_then(|it| it.share)),
            maybe(burn_in().last().map(|(time, _)| duration_words(time))),
            maybe(burn_in().filter_map(|(_, stretch)| stretch.celsius).max().map(|celsius| format!("{celsius} C"))),
            cell(remarks.map(|(label, items)| format!("{label}{items}")).chain(retested).join("; ")),
        ]
    };
    let headings = ["Node", "Result", "Alone", "Of usual", "With others", "Of usual", "Burn-in", "Hottest", "Remark"];
    Table::new(headings, nodes.into_iter().map(row))
}

fn short_name(item: Item) -> &'static str {
    match item {
        Item::Runs => "runs",
        Item::Data => "data check",
        Item::Alike => "same build",
        Item::Doctor => "hardware check",
        Item::Alone => "speed alone",
        Item::Pairs => "speed with others",
        Item::Rdma => "RDMA",
        Item::Ports => "port errors",
        Item::Fabric => "fabric",
        Item::Predicted => "predicted bandwidth",
        Item::Scaling => "run on all nodes",
        Item::BurnIn => "burn-in",
        Item::Nodes => "delivery",
        Item::Hardware => "agreed hardware",
        Item::Versions => "agreed versions",
        Item::Bandwidth => "agreed bandwidth",
        Item::Latency => "agreed latency",
        Item::Spread => "agreed spread",
        Item::Errors => "agreed error count",
    }
}

pub(super) fn retests(report: ClusterReport<'_>) -> Option<Section> {
    let machines = by_name(report);
    let figure = |rate: Option<Bandwidth>| maybe(rate.map(Bandwidth::figure));
    let rows =
        report.acceptance.nodes.iter().filter_map(|node| Some((node, &machines.get(&node.name)?.retests))).flat_map(
            |(node, retests)| {
                let earlier =
                    (1..).zip(retests.iter().sorted_by_key(|retest| retest.at)).map(|(number, retest): (usize, _)| {
                        let result = if retest.findings.is_empty() {
                            marked(Status::Pass, "no finding")
                        } else {
                            status_cell(Status::Fail)
                        };
                        let counts =
                            format!("no, replaced on {}; kept in {}", retest.at.strftime("%Y-%m-%d"), retest.kept_in);
                        [
                            cell(&node.name),
                            cell(number),
                            result,
                            figure(retest.alone),
                            figure(retest.with_others),
                            cell(retest.findings.join("; ")),
                            cell(counts),
                        ]
                    });
                let latest = [
                    cell(&node.name),
                    cell(retests.len() + 1),
                    status_cell(node.status),
                    figure(node.alone.map(|it| it.busbw)),
                    figure(node.with_others.map(|it| it.busbw)),
                    cell(""),
                    cell("yes"),
                ];
                earlier.chain((!retests.is_empty()).then_some(latest))
            },
        );
    let table = Table::new(["Node", "Test", "Result", "Alone", "With others", "Findings", "Counts"], rows);
    Section::new(Topic::List, "Retests", ["These nodes were tested again. Only the last test of each counts."], table)
        .if_filled()
}
