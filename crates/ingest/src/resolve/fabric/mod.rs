//! Makes one graph of all that the tools showed of a fabric, and joins it to the hosts.

mod cables;
mod counts;
mod hosts;
mod identity;

use std::{mem, sync::Arc};

use busbw_model::{
    Cluster, Merge,
    fabric::{Fabric, Layout, NodeId, PlannedCable, Port, PortId, Quote, Remark},
};
use foldhash::HashMap;
use itertools::Itertools;

use crate::fabric::{SeenPort, Sightings};

/// One tool's sightings, with the ports that they turned out to be of.
struct Map {
    seen: Sightings,
    /// Its excerpt's place in the fabric.
    excerpt: u32,
    nodes: Vec<Option<NodeId>>,
    /// The number given to a port that has only a name, by the sighting that names it.
    numbers: HashMap<u32, u16>,
}

pub fn resolve(mut sightings: Vec<Sightings>, cluster: &mut Cluster) {
    sightings.extend(hosts::neighbours(&cluster.hosts));
    sightings.sort_by_key(|seen| seen.kind);
    let identity::Identities { nodes, of_sightings, by_guid } = identity::identify(&sightings);
    let mut fabric = Fabric { nodes, ..Fabric::default() };
    let map = |(excerpt, (mut seen, nodes)): (u32, (Sightings, _))| {
        fabric.excerpts.push(mem::take(&mut seen.excerpt));
        Map { seen, excerpt, nodes, numbers: HashMap::default() }
    };
    let mut maps = (0..).zip(sightings.into_iter().zip(of_sightings)).map(map).collect_vec();
    add_ports(&mut fabric, &mut maps);
    cables::add(&mut fabric, &maps, &mut cluster.conflicts);
    for map in &mut maps {
        (map.seen.links, map.seen.nodes) = Default::default();
        add_notes(&mut fabric, map, cluster);
    }
    hosts::join(&mut fabric, &by_guid, cluster);
    fabric.layout = Layout::of(&fabric);
    for at in 0..fabric.cables.len() {
        let [near, far] = fabric.cables[at].ends.map(|end| fabric.layout.tier(fabric[end].node));
        if near > far {
            fabric.cables[at].ends.reverse();
        }
    }
    counts::add(&mut fabric, maps);
    let switches = mem::take(&mut fabric.switches).into_iter();
    fabric.switches = switches.unique_by(|it| (it.name.clone(), it.hosts.clone(), it.switches.clone())).collect();
    cluster.fabric = fabric;
}

/// Gives each node the ports that any tool mentions.
fn add_ports(fabric: &mut Fabric, maps: &mut [Map]) {
    let mut labels = HashMap::<NodeId, HashMap<Arc<str>, u16>>::default();
    let mut numbers = vec![Vec::<u16>::new(); fabric.nodes.len()];
    for map in maps {
        for (at, (seen, node)) in (0..).zip(map.seen.nodes.iter().zip(&map.nodes)) {
            let Some((label, node)) = seen.label.clone().zip(*node) else { continue };
            let known = labels.entry(node).or_default();
            let next = u16::try_from(known.len() + 1).unwrap_or(u16::MAX);
            map.numbers.insert(at, *known.entry(label).or_insert(next));
        }
        let Sightings { links, counts, details, remarks, .. } = &map.seen;
        let ports = (links.iter().flat_map(|link| [Some(link.near), link.far]).flatten())
            .chain(counts.iter().map(|count| count.port))
            .chain(details.iter().map(|(port, _)| *port))
            .chain(remarks.iter().filter_map(|(_, port, _)| *port));
        for (node, number) in ports.filter_map(|port| map.place(port)) {
            let known = &mut numbers[node.index()];
            if let Err(at) = known.binary_search(&number) {
                known.insert(at, number);
            }
        }
    }
    fabric.ports.reserve(numbers.iter().map(Vec::len).sum());
    for (node, numbers) in (0..).map(NodeId).zip(numbers) {
        let start = fabric.ports.len() as u32;
        let port =
            |number| Port { node, number, label: None, cable: None, state: None, physical_state: None, quote: None };
        fabric.ports.extend(numbers.into_iter().map(port));
        fabric.nodes[node.index()].ports = start..fabric.ports.len() as u32;
    }
    for (node, labels) in labels {
        for (label, number) in labels {
            if let Some(port) = fabric.port_numbered(node, number) {
                fabric.ports[port.index()].label = Some(label);
            }
        }
    }
}

fn add_notes(fabric: &mut Fabric, map: &mut Map, cluster: &mut Cluster) {
    for (port, mut nic) in mem::take(&mut map.seen.details) {
        let Some(port) = map.port(fabric, port) else { continue };
        nic.name = fabric.end(port).to_string();
        Merge::merge(&mut fabric.details, [(port, nic)].into(), &mut cluster.conflicts);
    }
    for (kind, port, line) in mem::take(&mut map.seen.remarks) {
        let port = port.and_then(|port| map.port(fabric, port));
        fabric.remarks.push(Remark { kind, port, quote: map.quote(line) });
    }
    let plan = mem::take(&mut map.seen.plan).into_iter();
    fabric.plan.extend(plan.map(|(ends, line)| PlannedCable { ends, quote: map.quote(line) }));
    fabric.limits.append(&mut map.seen.limits);
    fabric.switches.append(&mut map.seen.switches);
}

impl Map {
    fn place(&self, port: SeenPort) -> Option<(NodeId, u16)> {
        let named = (!self.numbers.is_empty()).then(|| self.numbers.get(&port.node).copied()).flatten();
        Some((self.nodes[port.node as usize]?, named.unwrap_or(port.number)))
    }

    fn port(&self, fabric: &Fabric, port: SeenPort) -> Option<PortId> {
        self.place(port).and_then(|(node, number)| fabric.port_numbered(node, number))
    }

    fn quote(&self, line: u32) -> Quote {
        Quote { excerpt: self.excerpt, line }
    }
}
