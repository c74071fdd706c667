//! The design that a fabric's cables show: its tiers, its kinds of host and their rails.
//!
//! It is worked out by majority, so that it is the same with a few faults as without.

mod hosts;
mod rails;
mod tiers;

use std::sync::Arc;

use itertools::Itertools;

use super::{CableId, Fabric, Link, LinkSpeed, NodeId, NodeKind, PortId};
use crate::{HostName, LineRate};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    /// In the order of their names.
    pub hosts: Vec<CabledHost>,
    pub kinds: Vec<HostKind>,
    /// By node.
    places: Vec<Option<Place>>,
    /// Whether nearly all links between switches join two tiers, as in a fat tree and unlike in a mesh.
    pub is_tree: bool,
}

/// Where a switch stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// 0 for a leaf.
    pub tier: u8,
    /// The same for the switches of a tier that share switches above them. The leaves of one family are a pod.
    pub family: u32,
    /// The same for switches that can reach each other.
    pub plane: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CabledHost {
    pub name: HostName,
    pub kind: usize,
    pub ports: Vec<HostPort>,
    /// For each rail of its kind, the leaf that its neighbours use.
    pub homes: Vec<Option<NodeId>>,
    /// Whether its name or its adapters' names are unlike its kind's, so that it may be another machine.
    pub is_named_otherwise: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostPort {
    pub port: PortId,
    pub cable: CableId,
    pub leaf: NodeId,
    /// `None` for a port that its kind lacks.
    pub rail: Option<usize>,
}

/// Hosts that are built with the same adapters.
#[derive(Clone, Debug, PartialEq)]
pub struct HostKind {
    pub rails: Vec<Rail>,
    pub size: usize,
    /// Whether jobs run on them, and they do not just store or manage.
    pub is_compute: bool,
}

/// The same port of all hosts of a kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Rail {
    pub adapter: Adapter,
    /// The commonest.
    pub speed: Option<LinkSpeed>,
    /// Whether it is as fast as the kind's others. A slower one is for storage or management.
    pub carries_jobs: bool,
    /// Whether neighbouring hosts have it on one leaf, and other rails on others.
    pub has_own_leaves: bool,
}

/// A host's port, as its name and its number.
pub type Adapter = (Arc<str>, u16);

/// What a switch's links carry in each direction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Capacity {
    pub links_down: usize,
    pub links_up: usize,
    pub down: LineRate,
    pub up: LineRate,
}

impl Layout {
    pub fn of(fabric: &Fabric) -> Self {
        let (mut hosts, mut kinds) = hosts::sort_into_kinds(fabric);
        rails::find(fabric, &mut hosts, &mut kinds);
        let (places, is_tree) = tiers::find(fabric);
        Self { hosts, kinds, places, is_tree }
    }

    /// `None` for an adapter, and for a switch of which no cable is known.
    pub fn place(&self, node: NodeId) -> Option<Place> {
        *self.places.get(node.index())?
    }

    pub fn tier(&self, node: NodeId) -> Option<u8> {
        Some(self.place(node)?.tier)
    }

    pub fn tier_count(&self) -> u8 {
        self.places.iter().flatten().map(|place| place.tier.saturating_add(1)).max().unwrap_or(0)
    }

    pub fn host_named(&self, name: &HostName) -> Option<usize> {
        self.hosts.binary_search_by(|host| crate::natural_order(host.name.as_str(), name.as_str())).ok()
    }

    /// The kind that a job most likely runs on.
    pub fn main_kind(&self) -> Option<usize> {
        let compute = self.kinds.iter().enumerate().rev().filter(|(_, kind)| kind.is_compute);
        compute.max_by_key(|(_, kind)| kind.size * kind.rails.len()).map(|(at, _)| at)
    }

    /// The hosts of a kind, with those that share leaves and pods next to each other.
    pub fn neighbours_in_order(&self, kind: usize) -> Vec<usize> {
        let mut hosts: Vec<_> = (0..self.hosts.len()).filter(|&host| self.hosts[host].kind == kind).collect();
        // Leaves and pods go by their first host.
        let (mut leaves, mut pods) = (foldhash::HashMap::default(), foldhash::HashMap::default());
        let mut keys = vec![(0, 0); self.hosts.len()];
        for &host in &hosts {
            let leaf = self.first_leaf(host);
            let pod = leaf.and_then(|leaf| self.place(leaf)).map(|place| place.family);
            keys[host] = (*pods.entry(pod).or_insert(host), *leaves.entry(leaf).or_insert(host));
        }
        hosts.sort_by_key(|&host| keys[host]);
        hosts
    }

    /// The leaf that a host shares with its neighbours, even if its own cable to it is astray.
    pub fn first_leaf(&self, host: usize) -> Option<NodeId> {
        let CabledHost { kind, ports, homes, .. } = &self.hosts[host];
        let rail = self.kinds[*kind].rails.iter().position(|rail| rail.has_own_leaves && rail.carries_jobs);
        rail.and_then(|rail| homes[rail]).or(ports.first().map(|port| port.leaf))
    }
}

impl HostKind {
    /// The leaf on which one of its hosts should have a rail.
    pub fn leaf_for(&self, host: &CabledHost, rail: usize) -> Option<NodeId> {
        let home = host.homes[rail].filter(|_| self.rails[rail].has_own_leaves);
        home.or(host.only_leaf().filter(|_| !self.is_rail_optimised()))
    }

    pub fn is_rail_optimised(&self) -> bool {
        self.rails.iter().any(|rail| rail.has_own_leaves)
    }
}

impl CabledHost {
    /// The one leaf of a host in a fabric without rails.
    pub fn only_leaf(&self) -> Option<NodeId> {
        self.ports.iter().map(|port| port.leaf).all_equal_value().ok()
    }

    pub fn on_rail(&self, rail: usize) -> Option<&HostPort> {
        self.ports.iter().find(|port| port.rail == Some(rail))
    }
}

impl Fabric {
    /// A switch's links to the tier above. Outside a tree, all its links to switches.
    pub fn uplinks_of(&self, switch: NodeId) -> impl Iterator<Item = Link> + Clone {
        let layout = &self.layout;
        self.trunks_of(switch).filter(move |link| !layout.is_tree || layout.tier(link.to) > layout.tier(switch))
    }

    pub fn capacity(&self, switch: NodeId) -> Capacity {
        let is_below = |link: &Link| match self[link.to].kind {
            NodeKind::Switch => self.layout.is_tree && self.layout.tier(link.to) < self.layout.tier(switch),
            kind => kind != NodeKind::Service,
        };
        let add = |(count, sum): (usize, LineRate), link: Link| {
            (count + 1, sum + self[link.cable].speed.map_or(LineRate(0.0), LinkSpeed::rate))
        };
        let (links_down, down) = self.links_of(switch).filter(is_below).fold((0, LineRate(0.0)), add);
        let (links_up, up) = self.uplinks_of(switch).fold((0, LineRate(0.0)), add);
        Capacity { links_down, links_up, down, up }
    }

    /// The hosts whose traffic climbs through a switch, by their places in the layout.
    pub fn hosts_below(&self, switch: NodeId) -> Vec<usize> {
        let (mut level, mut hosts) = (vec![switch], Vec::new());
        while !level.is_empty() {
            let links = level.iter().flat_map(|&upper| self.links_of(upper).map(move |link| (upper, link.to)));
            let (switches, adapters): (Vec<_>, Vec<_>) = links.partition(|&(_, to)| self[to].kind == NodeKind::Switch);
            hosts.extend(adapters.iter().filter_map(|&(_, to)| self.layout.host_named(self[to].host.as_ref()?)));
            let lower = switches.into_iter().filter(|&(upper, to)| self.layout.tier(to) < self.layout.tier(upper));
            level = lower.map(|(_, to)| to).collect();
            level.sort_unstable();
            level.dedup();
        }
        hosts.sort_unstable();
        hosts.dedup();
        hosts
    }
}

impl Capacity {
    /// Bandwidth down over bandwidth up.
    pub fn ratio(&self) -> Option<f64> {
        (self.up.0 > 0.0 && self.down.0 > 0.0).then(|| self.down / self.up)
    }
}
