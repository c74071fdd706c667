//! The network between hosts, as one graph of switches, adapters, ports and cables.
//!
//! A large fabric has half a million ports, so its parts are small, refer to each other by position, and turn a
//! line of input into a [`Source`] only when a finding quotes it.

mod counts;
mod layout;
mod notes;
mod quotes;

use std::{collections::BTreeMap, fmt, ops, sync::Arc};

pub use self::{counts::*, layout::*, notes::*, quotes::*};
use crate::{
    HostId, HostName, LineRate, Source,
    machine::{Nic, PhysicalState, PortState},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fabric {
    /// The switches first, in the order of their names.
    pub nodes: Vec<Node>,
    /// Node by node, in the order of their numbers.
    pub ports: Vec<Port>,
    pub cables: Vec<Cable>,
    /// In the order of port, counter and sweep.
    pub counts: Vec<Count>,
    pub sweeps: Vec<Sweep>,
    /// What tools such as mlxlink tell of ports that belong to no known host.
    pub details: BTreeMap<PortId, Nic>,
    /// The port in a described host that an adapter's port is, by its place among that host's.
    pub nics: BTreeMap<PortId, (HostId, usize)>,
    pub plan: Vec<PlannedCable>,
    pub remarks: Vec<Remark>,
    pub limits: Vec<BitErrorLimits>,
    /// Which hosts and switches hang under which switch, where only that is known.
    pub switches: Vec<SwitchGroup>,
    pub layout: Layout,
    pub excerpts: Vec<Excerpt>,
}

macro_rules! positions {
    ($($id:ident of $item:ident in $list:ident, $each:ident;)+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(pub u32);

        impl $id {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl ops::Index<$id> for Fabric {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$list[id.index()]
            }
        }

        impl Fabric {
            pub fn $each(&self) -> impl Iterator<Item = ($id, &$item)> + Clone {
                (0..).map($id).zip(&self.$list)
            }
        }
    )+};
}
positions! {
    NodeId of Node in nodes, each_node;
    PortId of Port in ports, each_port;
    CableId of Cable in cables, each_cable;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub kind: NodeKind,
    /// The node's GUID, else that of a port.
    pub guid: Option<u64>,
    /// `leaf02` or `mlx5_1`. No two switches have the same.
    pub name: Arc<str>,
    pub host: Option<HostName>,
    pub ports: ops::Range<u32>,
    /// Whether a map lists all of its links, so that one that is absent is down.
    pub is_listed: bool,
    /// Whether it is known from LLDP, which shows no links between switches.
    pub is_ethernet: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NodeKind {
    Switch,
    Adapter,
    /// SHARP's part of a switch, a router or a gateway: it looks like an adapter and is in no host.
    Service,
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub node: NodeId,
    /// 0 where no tool tells it.
    pub number: u16,
    /// The name of an Ethernet switch's port.
    pub label: Option<Arc<str>>,
    pub cable: Option<CableId>,
    /// The worst of its readings.
    pub state: Option<PortState>,
    pub physical_state: Option<PhysicalState>,
    /// The line that shows a port that is not active.
    pub quote: Option<Quote>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cable {
    /// The end at the host, or at the lower switch, comes first.
    pub ends: [PortId; 2],
    /// The lowest of its readings.
    pub speed: Option<LinkSpeed>,
    /// What both ends support, where a tool says that it is more.
    pub could_be: Option<LinkSpeed>,
    /// Whether one map shows it and another does not.
    pub was_down: bool,
    pub quote: Option<Quote>,
}

/// A link's width and rate. The faster is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkSpeed {
    megabits: u32,
    pub lanes: u8,
}

/// One end of a cable, as a technician finds it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CableEnd {
    pub host: Option<HostName>,
    /// A switch, or an adapter of the host.
    pub device: Arc<str>,
    /// `None` for an adapter's only port, or where it is not known.
    pub port: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SwitchGroup {
    pub name: String,
    pub hosts: Vec<HostName>,
    pub switches: Vec<String>,
    pub source: Source,
}

impl Fabric {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
            && self.sweeps.is_empty()
            && self.plan.is_empty()
            && self.remarks.is_empty()
            && self.limits.is_empty()
            && self.switches.is_empty()
    }

    pub fn ports_of(&self, node: NodeId) -> impl Iterator<Item = PortId> + Clone + use<> {
        self[node].ports.clone().map(PortId)
    }

    pub fn port_numbered(&self, node: NodeId, number: u16) -> Option<PortId> {
        let ops::Range { start, end } = self[node].ports;
        let found = self.ports[start as usize..end as usize].binary_search_by_key(&number, |port| port.number);
        Some(PortId(start + found.ok()? as u32))
    }

    pub fn node_of(&self, port: PortId) -> &Node {
        &self[self[port].node]
    }

    pub fn far_end(&self, port: PortId) -> Option<PortId> {
        self[self[port].cable?].ends.into_iter().find(|&end| end != port)
    }

    /// A node's cables, each with its own port and the node at the other end.
    pub fn links_of(&self, node: NodeId) -> impl Iterator<Item = Link> + Clone {
        self.ports_of(node)
            .filter_map(|port| Some(Link { port, cable: self[port].cable?, to: self[self.far_end(port)?].node }))
    }

    /// Its cables to other switches.
    pub fn trunks_of(&self, node: NodeId) -> impl Iterator<Item = Link> + Clone {
        self.links_of(node).filter(move |link| self[link.to].kind == NodeKind::Switch && link.to != node)
    }

    pub fn joins_switches(&self, cable: CableId) -> bool {
        self[cable].ends.iter().all(|&end| self.node_of(end).kind == NodeKind::Switch)
    }

    /// Whether it is no cable at all, but a link inside a switch.
    pub fn is_internal(&self, cable: CableId) -> bool {
        self[cable].ends.iter().any(|&end| self.node_of(end).kind == NodeKind::Service)
    }

    pub fn each_switch(&self) -> impl Iterator<Item = (NodeId, &Node)> + Clone {
        self.each_node().filter(|(_, node)| node.kind == NodeKind::Switch)
    }

    /// Whether all links of all InfiniBand switches are known.
    pub fn is_whole(&self) -> bool {
        self.each_switch().all(|(id, node)| node.is_listed || node.is_ethernet || self.links_of(id).next().is_none())
    }

    pub fn end(&self, id: PortId) -> CableEnd {
        let (port, node) = (&self[id], self.node_of(id));
        let is_only = node.kind != NodeKind::Switch && node.host.is_some() && port.number == 1;
        let number = || (port.number > 0 && !is_only).then(|| port.number.to_string().into());
        CableEnd { port: port.label.clone().or_else(number), ..self.end_at(port.node) }
    }

    /// Any port of a node.
    pub fn end_at(&self, node: NodeId) -> CableEnd {
        CableEnd { host: self[node].host.clone(), device: self[node].name.clone(), port: None }
    }

    pub fn ends(&self, cable: CableId) -> [CableEnd; 2] {
        self[cable].ends.map(|port| self.end(port))
    }

    pub fn source(&self, quote: Quote) -> Source {
        self.excerpts[quote.excerpt as usize].source(quote.line)
    }

    pub fn source_of(&self, cable: CableId) -> Option<Source> {
        self[cable].quote.map(|quote| self.source(quote))
    }
}

/// A cable as seen from one of its ends.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub port: PortId,
    pub cable: CableId,
    pub to: NodeId,
}

impl LinkSpeed {
    pub fn new(lanes: u8, per_lane: LineRate) -> Option<Self> {
        let megabits = (per_lane.0 * 1e3 * f64::from(lanes)).round();
        (1.0..1e9).contains(&megabits).then_some(Self { megabits: megabits as u32, lanes })
    }

    pub fn rate(self) -> LineRate {
        LineRate(f64::from(self.megabits) / 1e3)
    }

    pub fn per_lane(self) -> LineRate {
        LineRate(self.rate().0 / f64::from(self.lanes))
    }

    /// One lane below 100 Gb/s is never a design.
    pub fn has_lost_lanes(self) -> bool {
        self.lanes == 1 && self.per_lane() < LineRate(100.0)
    }
}

impl fmt::Display for LinkSpeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{} ({}X)", self.rate(), self.lanes))
    }
}

/// `gpu05 mlx5_2`, or `leaf03 port 5`.
impl fmt::Display for CableEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.host.as_ref().map(ToString::to_string);
        let port = self.port.as_ref().map(|port| format!("port {port}"));
        let words = [host.as_deref(), Some(&self.device), port.as_deref()].into_iter().flatten();
        f.pad(&words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "))
    }
}
