//! Ties the fabric's adapters to the hosts' own ports, from which the PCI tree leads on to a GPU.

use busbw_model::{
    BusId, Cluster, HostName, Machine, Merge,
    fabric::{Fabric, NodeId, NodeKind},
    machine::Nic,
};
use foldhash::HashMap;
use itertools::Itertools;

use crate::fabric::{MapKind, SeenLink, SeenNode, SeenPort, Sightings};

/// The cables that LLDP shows, as one map for each file.
pub(super) fn neighbours(hosts: &[Machine]) -> Vec<Sightings> {
    let mut maps = Vec::<Sightings>::new();
    for (host, name) in hosts.iter().zip(names_in_fabric(hosts)) {
        let knows_rdma = host.nics.iter().any(|nic| nic.is_rdma() && nic.neighbour.is_known());
        // udev names the board's own ports `eno`, and those serve management.
        let is_on_board = |nic: &Nic| nic.name.starts_with("eno");
        let has_cards = host.nics.iter().any(|nic| nic.neighbour.is_known() && !is_on_board(nic));
        let is_wanted = |nic: &&Nic| if knows_rdma { nic.is_rdma() } else { !has_cards || !is_on_board(nic) };
        for nic in host.nics.iter().filter(is_wanted) {
            let Some((neighbour, source)) = nic.neighbour.with_source() else { continue };
            if maps.last().is_none_or(|map| map.excerpt.file != source.file) {
                maps.push(Sightings::of_kind(MapKind::Neighbours));
            }
            let Some(map) = maps.last_mut() else { continue };
            let adapter = SeenNode { host: name.clone(), ..SeenNode::named(NodeKind::Adapter, interface_of(nic)) };
            // A stack has one chassis id for several names, so the name decides.
            let switch = SeenNode {
                label: Some((*neighbour.port).into()),
                ..SeenNode::named(NodeKind::Switch, &neighbour.switch)
            };
            let [near, far] = [adapter, switch].map(|node| SeenPort { node: map.add_node(node), number: 1 });
            let line = Some(map.excerpt.add(&source.file, source.line.unwrap_or(1), &source.text));
            map.links.push(SeenLink { line, ..SeenLink::between(near, far) });
        }
    }
    maps
}

fn interface_of(nic: &Nic) -> &str {
    nic.interface.get().unwrap_or(&nic.name)
}

/// lldpctl does not name its own host. Without a prompt it goes by the part of its file's path that the others lack.
fn names_in_fabric(hosts: &[Machine]) -> Vec<Option<HostName>> {
    fn parts(host: &Machine) -> Option<Vec<&str>> {
        let source = host.nics.iter().find_map(|nic| nic.neighbour.source()).filter(|_| host.name.is_none())?;
        Some(source.file.split(['/', '.']).collect())
    }
    let paths = hosts.iter().map(parts).collect_vec();
    let uses = paths.iter().flatten().flat_map(|parts| parts.iter().unique()).counts();
    let count = paths.iter().flatten().count();
    let name = |(host, parts): (&Machine, &Option<Vec<&str>>)| {
        let Some(parts) = parts else { return host.name.clone() };
        let own = parts.iter().filter(|part| uses[part] < count).join("/");
        Some(HostName::new(if own.is_empty() { "unnamed" } else { &own }))
    };
    hosts.iter().zip(&paths).map(name).collect()
}

pub(super) fn join(fabric: &mut Fabric, by_guid: &HashMap<u64, NodeId>, cluster: &mut Cluster) {
    if fabric.nodes.is_empty() || cluster.hosts.is_empty() {
        return;
    }
    move_details_to_hosts(fabric, cluster);
    let adapters = fabric.each_node().filter(|(_, node)| node.kind == NodeKind::Adapter);
    let by_name: HashMap<_, _> =
        adapters.filter_map(|(id, it)| Some(((it.host.clone()?, it.name.clone()), id))).collect();
    for ((id, host), name) in cluster.each_host().zip(names_in_fabric(&cluster.hosts)) {
        for (place, nic) in host.nics.iter().enumerate() {
            let named = |device: &str| by_name.get(&(name.clone()?, device.into()));
            let by_guid = nic.guid.value().and_then(|guid| by_guid.get(&guid));
            let Some(&node) = by_guid.or_else(|| named(&nic.name)).or_else(|| named(interface_of(nic))) else {
                continue;
            };
            let Some(port) = fabric.port_numbered(node, nic.port.unwrap_or(1).into()) else { continue };
            fabric.nics.insert(port, (id, place));
            let node = &mut fabric.nodes[node.index()];
            if node.host.is_none() && host.name.is_some() && node.kind == NodeKind::Adapter {
                (node.host, node.name) = (host.name.clone(), (*nic.name).into());
            }
        }
    }
}

/// A port that mlxlink was asked about by its PCI address is the host's port at that address.
fn move_details_to_hosts(fabric: &mut Fabric, cluster: &mut Cluster) {
    let named = cluster.hosts.iter().enumerate().filter_map(|(at, host)| Some((host.name.clone()?, at)));
    let places: HashMap<_, _> = named.collect();
    for (port, details) in std::mem::take(&mut fabric.details) {
        let node = fabric.node_of(port);
        let host = node.host.as_ref().and_then(|name| places.get(name)).zip(node.name.parse::<BusId>().ok());
        match host.and_then(|(&at, address)| cluster.hosts[at].nics.iter_mut().find(|it| it.bus_id == Some(address))) {
            Some(nic) => nic.merge(details, &mut cluster.conflicts),
            None => drop(fabric.details.insert(port, details)),
        }
    }
}
