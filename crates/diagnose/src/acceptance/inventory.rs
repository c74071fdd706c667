//! What the nodes are built of and set up with, and which of them are the odd ones.

use std::collections::HashSet;

use busbw_model::{Cluster, HostName, Machine, natural_order};
use itertools::Itertools;

use crate::fleet::likeness;

/// The nodes that have one value of a property.
#[derive(Clone, Debug)]
pub struct Holding {
    pub what: String,
    pub value: String,
    pub hosts: Vec<HostName>,
    pub is_odd: bool,
}

/// What a delivery note lists comes first, in this order.
const ORDER: [&str; 14] = [
    "GPU model",
    "GPU count",
    "GPU firmware",
    ADAPTER,
    "RDMA ports",
    "NIC firmware",
    "CPU",
    "socket count",
    BOARD,
    "BIOS",
    SYSTEM,
    "kernel",
    "driver",
    "NCCL",
];
const ADAPTER: &str = "NIC model";
const BOARD: &str = "board";
const SYSTEM: &str = "operating system";

pub fn inventory(cluster: &Cluster, expected: Option<&Machine>) -> Vec<Holding> {
    let differences = likeness::differences(cluster, expected).unwrap_or_default().0;
    let odd: HashSet<_> = differences.iter().map(|it| (&it.what, &it.found)).collect();
    let named = cluster.hosts.iter().filter_map(|host| Some((host.name.as_ref()?, host)));
    let held = named.flat_map(|(name, host)| likeness::properties(host).chain(further(host)).map(move |it| (it, name)));
    let in_runs = cluster.measurements.iter().filter_map(|run| Some((run.nccl_version?, run.hosts())));
    let in_runs = in_runs.flat_map(|(version, hosts)| hosts.into_iter().map(move |host| (version, host))).unique();
    let in_runs = in_runs.map(|(version, host)| (("NCCL".to_owned(), version.to_string()), host));
    let mut held = held.chain(in_runs).unique().into_group_map().into_iter().collect_vec();
    held.sort_by_cached_key(|((what, value), hosts)| {
        (ORDER.iter().position(|it| it == what).unwrap_or(ORDER.len()), what.clone(), !hosts.len(), value.clone())
    });
    let totals = held.iter().map(|((what, _), hosts)| (what, hosts.len())).into_grouping_map().sum();
    let holding = |((what, value), hosts): &((String, String), Vec<&HostName>)| Holding {
        is_odd: odd.contains(&(what, value))
            || [ADAPTER, BOARD, SYSTEM].contains(&&**what) && 2 * hosts.len() < totals[what],
        what: what.clone(),
        value: value.clone(),
        hosts: hosts.iter().sorted_by(|a, b| natural_order(a.as_str(), b.as_str())).map(|&it| it.clone()).collect(),
    };
    held.iter().map(holding).collect()
}

/// What is listed, though no rule compares it.
fn further(host: &Machine) -> impl Iterator<Item = (String, String)> {
    let adapters =
        host.nics.iter().filter(|nic| nic.is_rdma()).filter_map(|nic| nic.model.get()).sorted().dedup().join(" and ");
    let all = [
        (ADAPTER, Some(adapters)),
        (BOARD, host.platform.board.get().cloned()),
        (SYSTEM, host.platform.os.get().cloned()),
    ];
    all.into_iter().filter_map(|(what, value)| Some((what.to_owned(), value.filter(|it| !it.is_empty())?)))
}
