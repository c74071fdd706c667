//! What a real fabric allows a job on some of its hosts, and which hosts to pick.

mod choice;
mod flows;

use busbw_model::{
    Bandwidth, Cluster, HostName,
    fabric::{CableId, LinkSpeed, NodeId},
};

pub use self::choice::{NodeChoice, NodeRequest, TooFewNodes, choose_nodes};
use crate::prediction::parameters::{Parameter, Parameters};

/// The most that each node of a job can send, for each pattern of traffic.
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    /// In the order of their ranks, by their places in the fabric's layout.
    pub hosts: Vec<usize>,
    /// The ports that a whole node has for jobs.
    pub rails: usize,
    /// Each rail makes a ring through all hosts.
    pub ring: Narrowest,
    /// Data changes rails inside its node, as NCCL's PXN does over NVLink.
    pub all_to_all: Narrowest,
    /// Each port sends to every port of every other node.
    pub across_rails: Narrowest,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Narrowest {
    /// On the wire, over all of a node's ports.
    pub rate: Bandwidth,
    pub words: String,
}

/// A change to the fabric that is supposed, in order to price it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    Speed(CableId, LinkSpeed),
    /// A host's port is connected, or moved to another leaf.
    Attach {
        host: usize,
        rail: usize,
        leaf: NodeId,
    },
    Uplink {
        from: NodeId,
        to: Option<NodeId>,
    },
    Cut(CableId),
}

impl Network {
    /// `None` for fewer than two hosts, or where no rate is known.
    pub fn of(cluster: &Cluster, hosts: &[usize], changes: &[Change]) -> Option<Self> {
        flows::Job::new(cluster, hosts, changes)?.network()
    }

    /// Between all hosts of the kind that jobs most likely run on.
    pub fn of_all(cluster: &Cluster) -> Option<Self> {
        let layout = &cluster.fabric.layout;
        Self::of(cluster, &layout.neighbours_in_order(layout.main_kind()?), &[])
    }

    /// `None` unless the fabric has all of them.
    pub fn between<'a>(cluster: &Cluster, names: impl IntoIterator<Item = &'a HostName>) -> Option<Self> {
        let hosts: Option<Vec<_>> = names.into_iter().map(|name| cluster.fabric.layout.host_named(name)).collect();
        Self::of(cluster, &hosts?, &[])
    }

    /// The bus bandwidth of a large ring all-reduce, if nothing inside the nodes is slower.
    pub fn all_reduce_limit(&self, parameters: &Parameters) -> Bandwidth {
        self.ring.rate * parameters.value(Parameter::Rdma)
    }

    /// The same of an alltoall on nodes of this many GPUs.
    pub fn all_to_all_limit(&self, pattern: &Narrowest, gpus: usize, parameters: &Parameters) -> Bandwidth {
        let ranks = (gpus * self.hosts.len()) as f64;
        let remote = (ranks - gpus as f64) / (ranks - 1.0);
        pattern.rate * (parameters.value(Parameter::Rdma) / (gpus as f64 * remote))
    }
}
