//! What a technician is to do with a cable.

use std::fmt;

use busbw_model::{
    Bandwidth, HostName,
    fabric::{CableEnd, CableId, Fabric, NodeId, NodeKind, PortId},
};
use busbw_predict::fabric::Change;

/// One row of the repair list.
#[derive(Clone, Debug, PartialEq)]
pub struct CableWork {
    pub task: Task,
    /// The end at the host, or at the lower switch.
    pub from: CableEnd,
    /// Where the other end is, or for an absent cable should be.
    pub to: Option<CableEnd>,
    /// Where that end belongs.
    pub move_to: Option<CableEnd>,
    pub cable: Option<CableId>,
    pub site: Site,
    /// The GPUs whose traffic it carries, where the host is described.
    pub gpus: Vec<u32>,
    /// What doing it changes in the model.
    pub change: Option<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// Reseat and clean it, and replace it if that does not help.
    Replace,
    Move,
    Connect,
    /// The cable itself may be sound.
    Check,
}

/// Where in the fabric's layout it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    Host { host: usize, rail: Option<usize> },
    Uplink { from: NodeId, to: Option<NodeId> },
    Elsewhere,
}

/// What a fault in the fabric costs besides the all-reduce. Each pair is with the fault, and without it.
#[derive(Clone, Debug, PartialEq)]
pub struct FabricCost {
    /// The nodes whose traffic crosses it.
    pub touches: Vec<HostName>,
    pub all_to_all: [Bandwidth; 2],
    /// Without NCCL's PXN, where the nodes are not known well enough to tell whether they have it.
    pub across_rails: Option<[Bandwidth; 2]>,
    /// The figures are what the network allows, as no node is described.
    pub is_network_only: bool,
    /// Errors cost an amount that nothing tells, so the figures are for losing the link.
    pub if_lost: bool,
}

impl CableWork {
    pub fn at(task: Task, from: CableEnd, site: Site) -> Self {
        Self { task, from, to: None, move_to: None, cable: None, site, gpus: Vec::new(), change: None }
    }

    pub fn on(fabric: &Fabric, cable: CableId, task: Task) -> Self {
        let ([from, to], [near, far]) = (fabric.ends(cable), fabric[cable].ends);
        let site = match Site::of(fabric, near) {
            Site::Uplink { from, .. } => Site::Uplink { from, to: Some(fabric[far].node) },
            site => site,
        };
        Self { to: Some(to), cable: Some(cable), ..Self::at(task, from, site) }
    }

    /// On the port's cable, if that is known.
    pub fn at_port(fabric: &Fabric, port: PortId, task: Task) -> Self {
        fabric[port]
            .cable
            .map_or_else(|| Self::at(task, fabric.end(port), Site::Elsewhere), |it| Self::on(fabric, it, task))
    }

    pub fn ends(&self) -> impl Iterator<Item = &CableEnd> {
        [Some(&self.from), self.to.as_ref()].into_iter().flatten()
    }

    /// `the cable from gpu13 mlx5_1 to leaf02 port 13`
    pub fn cable_words(&self) -> String {
        match &self.to {
            Some(to) => format!("the cable from {} to {to}", self.from),
            None => format!("the cable at {}", self.from),
        }
    }
}

impl Site {
    fn of(fabric: &Fabric, port: PortId) -> Self {
        let node = fabric.node_of(port);
        if node.kind == NodeKind::Switch {
            return Self::Uplink { from: fabric[port].node, to: None };
        }
        let Some(host) = node.host.as_ref().and_then(|name| fabric.layout.host_named(name)) else {
            return Self::Elsewhere;
        };
        let own = fabric.layout.hosts[host].ports.iter().find(|it| it.port == port);
        Self::Host { host, rail: own.and_then(|it| it.rail) }
    }

    pub fn without_far_end(self) -> Self {
        if let Self::Uplink { from, .. } = self { Self::Uplink { from, to: None } } else { self }
    }

    /// The hosts whose traffic crosses it, by their places in the layout.
    pub fn hosts(self, fabric: &Fabric) -> Vec<usize> {
        match self {
            Self::Host { host, .. } => vec![host],
            Self::Uplink { from, .. } => fabric.hosts_below(from),
            Self::Elsewhere => Vec::new(),
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Replace => "replace",
            Self::Move => "move",
            Self::Connect => "connect",
            Self::Check => "check",
        })
    }
}
