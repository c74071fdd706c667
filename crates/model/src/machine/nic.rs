//! Network ports: InfiniBand, RoCE, other RDMA fabrics and plain Ethernet.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv6Addr},
    ops,
};

use super::{Module, Qos, Signal};
use crate::{BusId, Conflicts, Counters, Fact, LineRate, Merge, NumaNode, Source, merge_fields, series::lowest};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nics(pub Vec<Nic>);

/// One port of an RDMA device (`mlx5_0`), or an interface with no RDMA device (`eth0`).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nic {
    pub name: String,
    /// Counted from 1; `None` where the source does not tell ports apart.
    pub port: Option<u8>,
    pub bus_id: Option<BusId>,
    pub numa_node: Fact<NumaNode>,
    pub rdma: Fact<bool>,
    pub link_layer: Fact<LinkLayer>,
    pub model: Fact<String>,
    pub firmware: Fact<String>,
    /// Ports with the same GUID and port number are one physical port.
    pub guid: Fact<u64>,
    /// The system image GUID, which the ports of one card share.
    pub card: Fact<u64>,
    /// The IP interface of an RDMA port.
    pub interface: Fact<String>,
    pub addresses: Vec<IpAddr>,
    pub state: Fact<PortState>,
    pub physical_state: Fact<PhysicalState>,
    pub rate: Fact<LineRate>,
    pub lanes: Fact<u8>,
    /// The most that both the port and its cable support, which only mlxlink tells.
    pub supported_rate: Fact<LineRate>,
    /// Each reading of its bit errors, and of its cable's module.
    pub signals: Vec<Signal>,
    pub modules: Vec<Module>,
    pub qos: Qos,
    pub neighbour: Fact<Neighbour>,
    /// The verbs MTU, 256 to 4096.
    pub rdma_mtu: Fact<u32>,
    pub interface_mtu: Fact<u32>,
    pub gids: BTreeMap<u32, Fact<Gid>>,
    /// By their names in sysfs, such as `symbol_error`.
    pub counters: Counters<String>,
    pub gpu_direct: Fact<bool>,

    /// It manages NVSwitches and carries no traffic between nodes.
    pub manages_switches: bool,
    pub source: Source,
}
merge_fields!(Nic: port, bus_id, link_layer, firmware, addresses, counters, signals, modules, qos, neighbour, manages_switches;
    quietly numa_node, rdma, model, guid, card, supported_rate, interface, gids, gpu_direct;
    worst state by lowest, physical_state by |state| (*state != PhysicalState::LinkUp, *state), rate by lowest,
    lanes by lowest, rdma_mtu by lowest, interface_mtu by lowest; keep name, source);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkLayer {
    InfiniBand,
    Ethernet,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortState {
    Down,
    /// The link is up, but no subnet manager has configured the port.
    Init,
    Armed,
    Active,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PhysicalState {
    Sleep,
    /// Looking for a partner: no cable, or nothing at its far end.
    Polling,
    Disabled,
    Training,
    LinkUp,
    ErrorRecovery,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    pub address: Ipv6Addr,
    pub roce_v2: Option<bool>,
}

/// The switch port at the far end, as LLDP tells it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbour {
    pub switch: String,
    pub port: String,
}

impl Nic {
    /// The name of an interface whose tool was shown without its command.
    pub const UNNAMED_INTERFACE: &str = "the queried interface";

    /// Whether one of `ethtool -S`'s thousands of counters tells of the wire, of a priority or of RDMA.
    pub fn bears_on_rdma(counter: &str) -> bool {
        let is_of_priority = counter.starts_with("rx_prio") || counter.starts_with("tx_prio");
        let has_ending = |endings: &[&str]| endings.iter().any(|ending| counter.ends_with(ending));
        has_ending(&["_phy", "_pause", "_pause_duration", "_rdma_unicast_bytes", "rx_fcs_err_frames"])
            || is_of_priority && has_ending(&["_bytes", "_discards"])
            || counter.starts_with("tx_pause_storm_")
    }

    pub fn new(name: &str, source: &Source) -> Self {
        Self { name: name.to_owned(), source: source.clone(), ..Self::default() }
    }

    /// Whether these could be two readings of one port, whose counts all move the same way.
    pub fn may_share_counters_with(&self, other: &Self) -> bool {
        let order = |(name, own): (&String, &crate::Counter)| Some(own.total.cmp(&other.counters.get(name)?.total));
        let mut moves = self.counters.iter().filter_map(order).filter(|order| order.is_ne());
        moves.next().is_none_or(|first| moves.all(|order| order == first))
    }

    pub fn is_rdma(&self) -> bool {
        self.rdma.value() == Some(true)
    }

    /// Whether nothing shows that two ports of the same name are on different cards.
    pub fn may_be_on_card_of(&self, other: &Self) -> bool {
        let first_gid = |nic: &Self| nic.gids.get(&0).and_then(Fact::value).map(|gid| gid.address);
        let gids = first_gid(self).zip(first_gid(other)).filter(|_| self.port == other.port);
        self.card.value().zip(other.card.value()).is_none_or(|(a, b)| a == b) && gids.is_none_or(|(a, b)| a == b)
    }

    /// Whether NCCL could use the port. One whose state is unknown counts.
    pub fn is_usable(&self) -> bool {
        !self.manages_switches && self.state.value().is_none_or(|state| state == PortState::Active)
    }
}

impl Nics {
    pub fn find(&self, name: &str) -> Option<&Nic> {
        self.iter().find(|nic| nic.name == name)
    }

    /// Adds a port, or merges it with the entry that is the same one.
    pub fn add(&mut self, nic: Nic, conflicts: &mut Conflicts) {
        let is_same = |known: &&mut Nic| known.name == nic.name && known.port.zip(nic.port).is_none_or(|(a, b)| a == b);
        match self.0.iter_mut().find(is_same) {
            Some(known) => known.merge(nic, conflicts),
            None => self.0.push(nic),
        }
    }
}

impl From<[Nic; 1]> for Nics {
    fn from(only: [Nic; 1]) -> Self {
        Self(only.into())
    }
}

impl Merge for Nics {
    fn merge(&mut self, other: Self, conflicts: &mut Conflicts) {
        other.0.into_iter().for_each(|nic| self.add(nic, conflicts));
    }
}

impl ops::Deref for Nics {
    type Target = Vec<Nic>;

    fn deref(&self) -> &Vec<Nic> {
        &self.0
    }
}

impl ops::DerefMut for Nics {
    fn deref_mut(&mut self) -> &mut Vec<Nic> {
        &mut self.0
    }
}
