//! Loads a job's traffic onto a fabric, and finds what fills first.
//!
//! A node shares its traffic equally among its ports, and a switch among its uplinks, as static routing does. So the
//! slowest of them sets the pace for all.

use std::collections::HashMap;

use busbw_model::{
    Cluster, LineRate,
    fabric::{CableId, Fabric, HostPort, LinkSpeed, NodeId},
};
use itertools::Itertools;

use super::{Change, Narrowest, Network};

pub(super) struct Job<'a> {
    fabric: &'a Fabric,
    hosts: &'a [usize],
    /// For each host, its port on each rail that carries jobs.
    ports: Vec<Vec<Option<Port>>>,
    /// Each switch's uplinks, by its node's id.
    uplinks: Vec<Uplinks>,
}

#[derive(Clone, Copy)]
struct Port {
    leaf: usize,
    pod: usize,
    rate: LineRate,
    /// Its part of its node's traffic.
    share: f64,
}

#[derive(Default)]
struct Uplinks {
    to: Vec<Option<NodeId>>,
    slowest: Option<LineRate>,
}

/// For each leaf, in units of one node's traffic: what leaves it, and what leaves its pod too.
struct Load {
    off_leaf: Vec<f64>,
    off_pod: Vec<f64>,
}

impl<'a> Job<'a> {
    pub fn new(cluster: &'a Cluster, hosts: &'a [usize], changes: &[Change]) -> Option<Self> {
        let fabric = &cluster.fabric;
        let (mut speeds, mut leaves) = (HashMap::<CableId, Option<LinkSpeed>>::new(), HashMap::new());
        for &change in changes {
            match change {
                Change::Speed(cable, speed) => drop(speeds.entry(cable).or_insert(Some(speed))),
                Change::Cut(cable) => drop(speeds.insert(cable, None)),
                Change::Attach { host, rail, leaf } => drop(leaves.insert((host, rail), leaf)),
                Change::Uplink { .. } => {}
            }
        }
        let changed = |cable: CableId| (!speeds.is_empty()).then(|| speeds.get(&cable).copied()).flatten();
        let is_cut = |cable: CableId| changed(cable) == Some(None);
        let rate = |cable: CableId| Some(changed(cable).flatten().or(fabric[cable].speed)?.rate());
        // LLDP gives no rate, but the host's own port may.
        let of_nic =
            |port: &HostPort| fabric.nics.get(&port.port).and_then(|&(host, at)| cluster[host].nics[at].rate.value());
        let ports_of = |&at: &usize| {
            let host = &fabric.layout.hosts[at];
            let rails = fabric.layout.kinds[host.kind].rails.iter().enumerate().filter(|(_, rail)| rail.carries_jobs);
            let mut ports = rails
                .map(|(number, rail)| {
                    let own = host.on_rail(number);
                    let moved = (!leaves.is_empty()).then(|| leaves.get(&(at, number)).copied()).flatten();
                    let leaf =
                        moved.or(own.map(|port| port.leaf)).filter(|_| !own.is_some_and(|it| is_cut(it.cable)))?;
                    let rate =
                        own.and_then(|it| rate(it.cable).or_else(|| of_nic(it))).or(rail.speed.map(LinkSpeed::rate))?;
                    Some(Port { leaf: leaf.index(), pod: fabric.layout.place(leaf)?.family as usize, rate, share: 1.0 })
                })
                .collect_vec();
            let working = ports.iter().flatten().count();
            ports.iter_mut().flatten().for_each(|port| port.share /= working as f64);
            (working > 0).then_some(ports)
        };
        let ports = hosts.iter().map(ports_of).collect::<Option<Vec<_>>>().filter(|ports| ports.len() > 1)?;
        let uplinks_of = |(switch, _)| {
            let links = fabric.uplinks_of(switch).filter(|link| !is_cut(link.cable)).collect_vec();
            let slowest = links.iter().filter_map(|link| rate(link.cable)).reduce(LineRate::min);
            Uplinks { to: links.iter().map(|link| Some(link.to)).collect(), slowest }
        };
        let mut uplinks = fabric.each_switch().map(uplinks_of).collect_vec();
        for change in changes {
            if let Change::Uplink { from, to } = *change {
                uplinks[from.index()].to.push(to);
            }
        }
        Some(Self { fabric, hosts, ports, uplinks })
    }

    pub fn network(&self) -> Option<Network> {
        let on_hosts = self.narrowest_host()?;
        let narrowest = |load: Load| {
            self.narrowest_uplinks(&load)
                .filter(|it| it.rate < on_hosts.rate * 0.999)
                .unwrap_or_else(|| on_hosts.clone())
        };
        Some(Network {
            hosts: self.hosts.to_vec(),
            rails: self.rails(),
            ring: narrowest(self.ring()),
            all_to_all: narrowest(self.all_to_all()),
            across_rails: narrowest(self.across_rails()),
        })
    }

    fn rails(&self) -> usize {
        self.ports.iter().map(Vec::len).max().unwrap_or(0)
    }

    fn no_load(&self) -> Load {
        Load { off_leaf: vec![0.0; self.uplinks.len()], off_pod: vec![0.0; self.uplinks.len()] }
    }

    fn ring(&self) -> Load {
        let (mut sent, mut received) = (self.no_load(), self.no_load());
        for (own, next) in self.ports.iter().circular_tuple_windows() {
            for (rail, from) in own.iter().enumerate().filter_map(|(rail, port)| Some((rail, (*port)?))) {
                // Where the next node lacks the rail, its neighbour takes the traffic.
                let Some(to) = next.iter().cycle().skip(rail).flatten().next() else { continue };
                for (load, leaf) in [(&mut sent, from.leaf), (&mut received, to.leaf)] {
                    load.off_leaf[leaf] += if from.leaf == to.leaf { 0.0 } else { from.share };
                    load.off_pod[leaf] += if from.pod == to.pod { 0.0 } else { from.share };
                }
            }
        }
        let greater = |a: Vec<f64>, b: Vec<f64>| a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect();
        Load { off_leaf: greater(sent.off_leaf, received.off_leaf), off_pod: greater(sent.off_pod, received.off_pod) }
    }

    fn all_to_all(&self) -> Load {
        let mut load = self.no_load();
        for rail in 0..self.rails() {
            let ports = self.ports.iter().filter_map(|ports| ports.get(rail..=rail));
            self.spread(&mut load, ports, |_| 1.0);
        }
        load
    }

    fn across_rails(&self) -> Load {
        let mut load = self.no_load();
        self.spread(&mut load, self.ports.iter().map(Vec::as_slice), |port| port.share);
        load
    }

    /// Each of these ports sends to the same ports of all other hosts, which receive by their `weight`.
    fn spread<'p>(
        &self,
        load: &mut Load,
        hosts: impl Iterator<Item = &'p [Option<Port>]> + Clone,
        weight: fn(&Port) -> f64,
    ) {
        let Load { off_leaf: mut on_leaf, off_pod: mut in_pod } = self.no_load();
        for port in hosts.clone().flatten().flatten() {
            on_leaf[port.leaf] += weight(port);
            in_pod[port.pod] += weight(port);
        }
        let others = (self.hosts.len() - 1) as f64;
        for own in hosts {
            let own_on = |is_there: &dyn Fn(&Port) -> bool| {
                own.iter().flatten().filter(|it| is_there(it)).map(weight).sum::<f64>()
            };
            for port in own.iter().flatten() {
                let near = on_leaf[port.leaf] - own_on(&|it| it.leaf == port.leaf);
                let in_reach = in_pod[port.pod] - own_on(&|it| it.pod == port.pod);
                load.off_leaf[port.leaf] += port.share * (1.0 - near / others);
                load.off_pod[port.leaf] += port.share * (1.0 - in_reach / others);
            }
        }
    }

    fn narrowest_host(&self) -> Option<Narrowest> {
        let rate =
            |ports: &Vec<Option<Port>>| ports.iter().flatten().map(|it| it.rate.0 / it.share).fold(f64::MAX, f64::min);
        let rates = self.ports.iter().map(rate).collect_vec();
        let slowest = rates.iter().position_min_by(|a, b| a.total_cmp(b))?;
        let owner = match rates.iter().all(|&rate| rate < rates[slowest] * 1.001) {
            true => "each node".to_owned(),
            false => self.fabric.layout.hosts[self.hosts[slowest]].name.to_string(),
        };
        Some(Narrowest { rate: LineRate(rates[slowest]).bandwidth(), words: format!("the cables of {owner}") })
    }

    /// A switch with no known uplinks, as LLDP shows it, is taken to have enough.
    fn narrowest_uplinks(&self, load: &Load) -> Option<Narrowest> {
        let mut carried = load.off_leaf.clone();
        for (uplinks, off_pod) in self.uplinks.iter().zip(&load.off_pod).filter(|_| self.fabric.layout.is_tree) {
            uplinks.to.iter().flatten().for_each(|spine| carried[spine.index()] += off_pod / uplinks.to.len() as f64);
        }
        let limit = |(switch, (uplinks, carried)): (usize, (&Uplinks, f64))| {
            (carried > 1e-9).then_some((switch, uplinks.slowest?.0 * uplinks.to.len() as f64 / carried))
        };
        let limits = self.uplinks.iter().zip(carried).enumerate().filter_map(limit).collect_vec();
        let &(switch, rate) = limits.iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
        let name = &self.fabric.nodes[switch].name;
        let words = match limits.iter().filter(|(_, other)| *other < rate * 1.001).count() {
            1 => format!("the uplinks of {name}"),
            count => format!("the uplinks of {count} switches, such as {name}"),
        };
        Some(Narrowest { rate: LineRate(rate).bandwidth(), words })
    }
}
