//! The burn-in of all nodes on one time line.

use std::time::Duration;

use busbw_diagnose::acceptance::Status;
use busbw_model::{
    Cluster, HostName, duration_words,
    machine::{Stretch, Throttle},
};
use itertools::Itertools;

use super::{Cell, Section, Table, Topic, cell, marked, maybe};
use crate::words::{count, host_list};

const PERIODS: u32 = 8;
const MOST_NAMED: usize = 4;

/// A stretch, with its node.
type Placed<'a> = (&'a HostName, &'a Stretch);

pub(super) fn timeline(cluster: &Cluster) -> Option<Section> {
    let hosts = cluster.hosts.iter().filter_map(|host| Some((host.name.as_ref()?, host)));
    let all =
        hosts.flat_map(|(name, host)| host.burn_in().map(move |(end, stretch)| (end, (name, stretch)))).collect_vec();
    // A node that was another's partner in a retest has run for longer than the rest.
    let lengths = cluster.hosts.iter().filter_map(|host| Some(host.burn_in().last()?.0)).sorted().collect_vec();
    let usual = *lengths.get(lengths.len() / 2)?;
    let period = Duration::from_secs((usual / PERIODS).as_secs().max(1));
    let number = |end: Duration, stretch: &Stretch| {
        (((end - stretch.length / 2).as_secs_f64() / period.as_secs_f64()) as u32).min(PERIODS - 1)
    };
    let by_period = all.into_iter().map(|(end, placed)| (number(end, placed.1), placed)).into_group_map();
    let rows =
        by_period.iter().sorted_by_key(|(number, _)| **number).map(|(&number, placed)| row(period * number, placed));
    let table = Table::new(
        [
            "From",
            "Slowest GB/s",
            "Hottest GPU",
            "Slowed clocks",
            "PCIe retrains",
            "Link errors",
            "Xids",
            "Wrong values",
        ],
        rows,
    );
    let caption = format!(
        "{} ran checked traffic on all their GPUs and network links, with the GPUs kept hot, for {} or more. Each row has the worst of all nodes. An Xid is an error that the GPU's driver reports.",
        count(lengths.len(), "node"),
        duration_words(lengths[0]),
    );
    Some(Section::new(Topic::Figures, "Burn-in", [caption], table))
}

fn row(start: Duration, placed: &[Placed<'_>]) -> [Cell; 8] {
    let nodes = |happened: &dyn Fn(&Stretch) -> bool| {
        let nodes = placed.iter().filter(|(_, stretch)| happened(stretch)).map(|(node, _)| *node).dedup().collect_vec();
        if nodes.len() > MOST_NAMED { count(nodes.len(), "node") } else { host_list(nodes) }
    };
    let event = |status, what: String, happened: &dyn Fn(&Stretch) -> bool| match nodes(happened) {
        nodes if nodes.is_empty() => cell("none"),
        nodes => marked(status, format!("{what} on {nodes}")),
    };
    let counted = |status, of: fn(&Stretch) -> u64| {
        event(status, placed.iter().map(|(_, it)| of(it)).fold(0, u64::saturating_add).to_string(), &|it| of(it) > 0)
    };
    let stretches = || placed.iter().map(|(_, stretch)| stretch);
    let reasons =
        stretches().flat_map(|it| &it.throttled).filter(|&reason| Throttle::any_abnormal([reason])).unique().join(", ");
    let hottest = placed.iter().rev().filter_map(|(node, it)| Some((it.celsius?, node))).max_by_key(|it| it.0);
    [
        cell(if start.is_zero() { "start".to_owned() } else { duration_words(start) }),
        maybe(
            placed
                .iter()
                .min_by(|a, b| a.1.busbw.0.total_cmp(&b.1.busbw.0))
                .map(|(node, it)| format!("{} with {node}", it.busbw.figure())),
        ),
        maybe(hottest.map(|(celsius, node)| format!("{celsius} C on {node}"))),
        event(Status::Warn, reasons, &|it| Throttle::any_abnormal(&it.throttled)),
        counted(Status::Warn, |it| it.retrains),
        counted(Status::Warn, |it| it.errors),
        event(Status::Fail, stretches().flat_map(|it| &it.xids).unique().join(", "), &|it| !it.xids.is_empty()),
        counted(Status::Fail, |it| it.wrong),
    ]
}
