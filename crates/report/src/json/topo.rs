//! `busbw topo`

use busbw_model::{Bandwidth, BusId, CpuSet, HostName, LineRate, NumaNode};
use busbw_predict::topology;
use schemars::JsonSchema;
use serde::Serialize;

use super::{document, each};

json_enum!(BranchKind from topology::BranchKind { Switch = "switch", Chipset = "chipset", Gpu = "gpu", Nic = "nic" });

#[derive(Serialize, JsonSchema)]
pub(super) struct Hosts<'a> {
    hosts: Vec<Topology<'a>>,
    /// Only where the input has a map.
    #[serde(skip_serializing_if = "Option::is_none")]
    fabric: Option<super::fabric::Fabric<'a>>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct RouteOf<'a> {
    route: Route<'a>,
}

#[derive(Serialize, JsonSchema)]
struct Topology<'a> {
    name: Option<&'a HostName>,
    /// The hardware in a few words: `8 x L40S, 2 x 200 Gb/s, two sockets`.
    summary: &'a str,
    gpus: Vec<GpuView<'a>>,
    nics: Vec<NicView<'a>>,
    paths: Vec<PairView<'a>>,
    tree: Vec<Root<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct GpuView<'a> {
    index: u32,
    bus_id: Option<BusId>,
    model: Option<&'a str>,
    numa_node: Option<NumaNode>,
    cpus: Option<&'a CpuSet>,
}

#[derive(Serialize, JsonSchema)]
struct NicView<'a> {
    name: &'a str,
    bus_id: Option<BusId>,
    numa_node: Option<NumaNode>,
    rate_gbps: Option<LineRate>,
    rdma: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
struct PairView<'a> {
    a: &'a str,
    b: &'a str,
    #[serde(rename = "type")]
    label: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Root<'a> {
    numa_node: Option<NumaNode>,
    /// False for the devices whose place in the PCI tree no input shows.
    placed: bool,
    children: Vec<Branch<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Branch<'a> {
    kind: BranchKind,
    /// `GPU3`, a NIC's name, `switch` or `chipset`.
    name: &'a str,
    bus_id: Option<BusId>,
    /// The model or the port's rate.
    detail: Option<&'a str>,
    /// The link towards the CPU.
    link: Option<LinkView>,
    /// NVLink or xGMI, in words.
    gpu_links: Option<&'a str>,
    children: Vec<Branch<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct LinkView {
    /// The rate under load.
    rate: Option<String>,
    gbs: Bandwidth,
    /// Set if the link is weak: what the device below it could do.
    could_do: Option<String>,
    /// The link was seen at a lower speed, which it does to save power.
    idle: bool,
}

#[derive(Serialize, JsonSchema)]
struct Route<'a> {
    from: &'a str,
    to: &'a str,
    #[serde(rename = "type")]
    label: Option<String>,
    /// Empty if no input shows the way.
    steps: Vec<Step<'a>>,
}

/// One link, and the place that it leads to.
#[derive(Serialize, JsonSchema)]
struct Step<'a> {
    link: &'a str,
    gbs: Option<Bandwidth>,
    weak: bool,
    /// The ports at the link's two ends, in the direction of travel.
    ports: &'a [BusId],
    acs_redirect: bool,
    /// The counters that are not zero; `None` if no input shows any counter.
    errors: Option<&'a [String]>,
    shared_with: &'a [String],
    reaches: &'a str,
}

pub fn topology(hosts: &[topology::Topology], cluster: &busbw_model::Cluster) -> String {
    document(Hosts { hosts: each(hosts), fabric: super::fabric::Fabric::of(cluster) })
}

pub fn route(route: &topology::Route) -> String {
    document(RouteOf { route: route.into() })
}

impl<'a> From<&'a topology::Topology> for Topology<'a> {
    fn from(topology: &'a topology::Topology) -> Self {
        Self {
            name: topology.name.as_ref(),
            summary: &topology.summary,
            gpus: each(&topology.gpus),
            nics: each(&topology.nics),
            paths: each(&topology.paths),
            tree: each(&topology.tree),
        }
    }
}

impl<'a> From<&'a topology::GpuView> for GpuView<'a> {
    fn from(gpu: &'a topology::GpuView) -> Self {
        Self {
            index: gpu.index,
            bus_id: gpu.bus_id,
            model: gpu.model.as_deref(),
            numa_node: gpu.numa_node,
            cpus: gpu.cpus.as_ref(),
        }
    }
}

impl<'a> From<&'a topology::NicView> for NicView<'a> {
    fn from(nic: &'a topology::NicView) -> Self {
        Self { name: &nic.name, bus_id: nic.bus_id, numa_node: nic.numa_node, rate_gbps: nic.rate_gbps, rdma: nic.rdma }
    }
}

impl<'a> From<&'a topology::PairView> for PairView<'a> {
    fn from(pair: &'a topology::PairView) -> Self {
        Self { a: &pair.a, b: &pair.b, label: pair.label.as_ref().map(ToString::to_string) }
    }
}

impl<'a> From<&'a topology::Root> for Root<'a> {
    fn from(root: &'a topology::Root) -> Self {
        Self { numa_node: root.numa_node, placed: root.placed, children: each(&root.children) }
    }
}

impl<'a> From<&'a topology::Branch> for Branch<'a> {
    fn from(branch: &'a topology::Branch) -> Self {
        Self {
            kind: branch.kind.into(),
            name: &branch.name,
            bus_id: branch.bus_id,
            detail: branch.detail.as_deref(),
            link: branch.link.as_ref().map(LinkView::from),
            gpu_links: branch.gpu_links.as_deref(),
            children: each(&branch.children),
        }
    }
}

impl From<&topology::LinkView> for LinkView {
    fn from(link: &topology::LinkView) -> Self {
        Self {
            rate: link.rate.as_ref().map(ToString::to_string),
            gbs: link.gbs,
            could_do: link.could_do.as_ref().map(ToString::to_string),
            idle: link.idle,
        }
    }
}

impl<'a> From<&'a topology::Route> for Route<'a> {
    fn from(route: &'a topology::Route) -> Self {
        Self {
            from: &route.from,
            to: &route.to,
            label: route.label.as_ref().map(ToString::to_string),
            steps: each(&route.steps),
        }
    }
}

impl<'a> From<&'a topology::Step> for Step<'a> {
    fn from(step: &'a topology::Step) -> Self {
        Self {
            link: &step.link,
            gbs: step.gbs,
            weak: step.weak,
            ports: &step.ports,
            acs_redirect: step.acs_redirect,
            errors: step.errors.as_deref(),
            shared_with: &step.shared_with,
            reaches: &step.reaches,
        }
    }
}
