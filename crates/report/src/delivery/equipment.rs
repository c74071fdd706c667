//! The sections that list what was delivered: parts, versions, serial numbers and the fabric.

use busbw_diagnose::acceptance::{Holding, Status};
use busbw_model::{Cluster, Machine, fabric::CableEnd, natural_order};
use itertools::Itertools;

use super::{Section, Table, Topic, cell, marked, maybe};
use crate::{ClusterReport, fabric, words::host_list};

/// A longer list of nodes is only counted, unless they are the odd ones.
const LONGEST_LIST: usize = 60;

pub(super) fn inventory(all: &[Holding]) -> Option<Section> {
    let row = |holding: &Holding| {
        let nodes = Some(host_list(&holding.hosts)).filter(|list| holding.is_odd || list.len() <= LONGEST_LIST);
        let mark = if holding.is_odd { marked(Status::Warn, "differs") } else { cell("") };
        [cell(&holding.what), cell(&holding.value), cell(holding.hosts.len()), maybe(nodes), mark]
    };
    let caption = match all.iter().any(|holding| holding.is_odd) {
        true => "What differs from the other nodes, or from the order, is marked.",
        false => "No node differs from the others in what is known of it.",
    };
    Section::new(
        Topic::List,
        "Inventory",
        [caption],
        Table::new(["Part or setting", "Value", "Count", "Nodes", "Remark"], all.iter().map(row)),
    )
    .if_filled()
}

pub(super) fn identifiers(cluster: &Cluster, inventory: &[Holding]) -> Option<Section> {
    let odd = inventory
        .iter()
        .filter(|it| it.is_odd)
        .flat_map(|it| it.hosts.iter().map(|host| (host, &it.what)))
        .into_group_map();
    let row = |host: &Machine| {
        let name = host.name.as_ref()?;
        let gpus = host.gpus.iter().filter_map(|gpu| gpu.serial.get().or(gpu.uuid.as_ref())).join(" ");
        let ports = host.nics.iter().filter(|nic| nic.is_rdma());
        let ports = ports.filter_map(|nic| Some(format!("{}={:016x}", nic.name, nic.guid.value()?))).dedup().join(" ");
        let differs = odd.get(name).map(|what| marked(Status::Warn, what.iter().join(", "))).unwrap_or_default();
        (!gpus.is_empty() || !ports.is_empty()).then(|| [cell(name), cell(gpus), cell(ports), differs])
    };
    let rows = cluster.hosts.iter().filter_map(row).sorted_by(|a, b| natural_order(&a[0].text, &b[0].text));
    let table =
        Table::new(["Node", "GPUs' serial numbers or UUIDs, from GPU 0 on", "Adapters' GUIDs", "Differs in"], rows);
    Section::new(Topic::Identifiers, "Appendix: serial numbers", None::<&str>, table).if_filled()
}

pub(super) fn fabric(ClusterReport { cluster, acceptance }: ClusterReport<'_>) -> Option<Section> {
    let graph = &cluster.fabric;
    let Some(title) = fabric::title(graph) else {
        let leaves =
            acceptance.nodes.iter().filter_map(|node| Some((node.leaf.as_ref()?, &node.name))).into_group_map();
        let rows = leaves
            .into_iter()
            .sorted_by(|a, b| natural_order(a.0, b.0))
            .map(|(leaf, nodes)| [cell(leaf), cell(host_list(nodes))]);
        let table = Table::new(["Switch", "Nodes"], rows);
        let caption = if table.rows.is_empty() {
            "No map of the fabric was given."
        } else {
            "The map names the switches, but not their cables."
        };
        return (acceptance.nodes.len() > 1).then(|| Section::new(Topic::Fabric, "Fabric", [caption], table));
    };
    let tiers = fabric::tiers(graph)
        .iter()
        .enumerate()
        .map(|(tier, switches)| fabric::tier_words(graph, tier, switches.len()))
        .join(", ");
    let leaves = fabric::leaves(graph);
    let alike = leaves.iter().into_group_map_by(|leaf| (leaf.hosts.len(), fabric::ratio(&leaf.capacity)));
    let rows = alike.into_iter().sorted_by_key(|(key, leaves)| (!leaves.len(), key.clone())).map(
        |((hosts, ratio), leaves)| {
            let names = busbw_model::hostlist::compress(leaves.iter().map(|leaf| leaf.name));
            [
                cell(if names.len() > 2 * LONGEST_LIST { format!("{} of them", leaves.len()) } else { names }),
                cell(hosts),
                maybe(ratio),
            ]
        },
    );
    let caption = format!("The map shows {title}{}{tiers}.", if tiers.is_empty() { "" } else { ": " });
    Some(Section::new(
        Topic::Fabric,
        "Fabric",
        [caption],
        Table::new(["Leaf switches", "Nodes on each", "Bandwidth down to up"], rows),
    ))
}

pub(super) fn repairs(report: ClusterReport<'_>) -> Option<Section> {
    let end = |end: Option<&CableEnd>| maybe(end);
    let rows = fabric::repairs(&report.acceptance.diagnosis.findings).into_iter().map(|(number, finding, work)| {
        [
            cell(number),
            cell(work.task),
            end(Some(&work.from)),
            end(work.to.as_ref()),
            end(work.move_to.as_ref()),
            cell(finding.rule),
        ]
    });
    let table = Table::new(["Mark", "Do", "From", "To", "Belongs on", "Finding"], rows);
    Section::new(Topic::List, "Cables to repair", None::<&str>, table).if_filled()
}
