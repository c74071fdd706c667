//! The fabric in `busbw topo`, and `busbw plan nodes`.

use busbw_model::{Bandwidth, Cluster, HostName, LineRate, fabric::NodeId, hostlist};
use busbw_predict::{fabric::NodeChoice, prediction::parameters::Parameters};
use schemars::JsonSchema;
use serde::Serialize;

use super::{document, finding::CableEnd};
use crate::fabric;

#[derive(Serialize, JsonSchema)]
pub(super) struct Fabric<'a> {
    /// The switches' names, tier by tier from the leaves up.
    tiers: Vec<Vec<&'a str>>,
    /// Whether nearly all links between switches join two tiers.
    is_tree: bool,
    kinds: Vec<HostKind<'a>>,
    leaves: Vec<Leaf<'a>>,
    cables: Vec<Cable>,
}

/// Hosts that are built with the same adapters.
#[derive(Serialize, JsonSchema)]
struct HostKind<'a> {
    hosts: Vec<&'a HostName>,
    adapters: Vec<String>,
    is_rail_optimised: bool,
}

#[derive(Serialize, JsonSchema)]
struct Leaf<'a> {
    name: &'a str,
    /// Leaves of one pod share their spines.
    pod: usize,
    rails: Vec<String>,
    hosts: Vec<&'a HostName>,
    links_down: usize,
    links_up: usize,
    /// Bandwidth down over bandwidth up.
    ratio: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
struct Cable {
    /// The end at the host, or at the lower switch, comes first.
    ends: [CableEnd; 2],
    rate_gbps: Option<LineRate>,
    lanes: Option<u8>,
    /// The GPUs whose traffic it carries, where its host is described.
    gpus: Vec<u32>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct NodePlan<'a> {
    /// In the order for their ranks.
    hosts: &'a [HostName],
    /// The same, as Slurm takes them.
    host_list: String,
    /// How many groups of hosts that share their leaves it spans.
    groups: usize,
    pods: usize,
    /// The most bus bandwidth that the network allows their all-reduce.
    network_busbw_gbs: Option<Bandwidth>,
    /// Nodes with a fault.
    left_out: &'a [HostName],
    /// Chosen nodes that hang below a faulty uplink.
    hindered: &'a [HostName],
}

pub fn node_plan(choice: &NodeChoice) -> String {
    document(NodePlan {
        hosts: &choice.hosts,
        host_list: hostlist::compress(choice.hosts.iter().map(HostName::as_str)),
        groups: choice.groups,
        pods: choice.pods,
        network_busbw_gbs: choice.network.as_ref().map(|it| it.all_reduce_limit(&Parameters::default())),
        left_out: &choice.left_out,
        hindered: &choice.hindered,
    })
}

impl<'a> Fabric<'a> {
    pub fn of(cluster: &'a Cluster) -> Option<Self> {
        let graph = Some(&cluster.fabric).filter(|graph| !graph.cables.is_empty())?;
        let names = |switches: Vec<NodeId>| switches.into_iter().map(|switch| &*graph[switch].name).collect();
        let mut hosts = vec![Vec::new(); graph.layout.kinds.len()];
        graph.layout.hosts.iter().for_each(|host| hosts[host.kind].push(&host.name));
        let kinds = graph.layout.kinds.iter().zip(hosts).map(|(kind, hosts)| HostKind {
            hosts,
            adapters: kind.rails.iter().map(fabric::adapter_name).collect(),
            is_rail_optimised: kind.is_rail_optimised(),
        });
        let leaves =
            fabric::leaves(graph).into_iter().map(|fabric::Leaf { name, pod, rails, hosts, capacity, .. }| Leaf {
                name,
                pod,
                rails,
                hosts,
                links_down: capacity.links_down,
                links_up: capacity.links_up,
                ratio: capacity.ratio(),
            });
        let cables = graph.each_cable().filter(|&(id, _)| !graph.is_internal(id)).map(|(id, cable)| Cable {
            ends: graph.ends(id).each_ref().map(CableEnd::from),
            rate_gbps: cable.speed.map(|speed| speed.rate()),
            lanes: cable.speed.map(|speed| speed.lanes),
            gpus: busbw_predict::routes::gpus_on_cable(cluster, id),
        });
        Some(Self {
            tiers: fabric::tiers(graph).into_iter().map(names).collect(),
            is_tree: graph.layout.is_tree,
            kinds: kinds.collect(),
            leaves: leaves.collect(),
            cables: cables.collect(),
        })
    }
}
