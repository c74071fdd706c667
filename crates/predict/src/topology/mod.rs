//! A host's layout, ready to be shown: a tree, a matrix and single routes.

mod route;
mod tree;

use std::collections::HashMap;

use busbw_model::{
    BusId, CpuSet, HostName, LineRate, Machine, NumaNode,
    machine::{Device, Gpu, Nic, PathLabel},
};
use itertools::Itertools;
pub use route::{Route, RouteError, Step, route};
pub use tree::{Branch, BranchKind, LinkView, Root};

use crate::routes::{self, GpuLinks};

#[derive(Clone, Debug)]
pub struct Topology {
    pub name: Option<HostName>,
    /// The hardware in a few words: `8 x L40S, 2 x 200 Gb/s, two sockets`.
    pub summary: String,
    pub gpus: Vec<GpuView>,
    pub nics: Vec<NicView>,
    pub paths: Vec<PairView>,
    pub tree: Vec<Root>,
}

#[derive(Clone, Debug)]
pub struct GpuView {
    pub index: u32,
    pub bus_id: Option<BusId>,
    pub model: Option<String>,
    pub numa_node: Option<NumaNode>,
    pub cpus: Option<CpuSet>,
}

#[derive(Clone, Debug)]
pub struct NicView {
    pub name: String,
    pub bus_id: Option<BusId>,
    pub numa_node: Option<NumaNode>,
    pub rate_gbps: Option<LineRate>,
    pub rdma: Option<bool>,
}

#[derive(Clone, Debug)]
pub struct PairView {
    pub a: String,
    pub b: String,
    pub label: Option<PathLabel>,
}

impl Topology {
    pub fn of(machine: &Machine) -> Self {
        let links = GpuLinks::of(machine);
        let devices = shown_devices(machine);
        let pair = |(&a, &b): (&Device<'_>, &Device<'_>)| PairView {
            a: routes::device_name(machine, a),
            b: routes::device_name(machine, b),
            label: routes::label(machine, &links, a, b),
        };
        let gpu_view = |gpu: &Gpu| {
            let numa_node = routes::numa_node(machine, Device::Gpu(gpu));
            let of_node = || machine.platform.numa_nodes.get(&numa_node?)?.get();
            let cpus = gpu.local_cpus.get().or_else(of_node).cloned();
            GpuView {
                index: routes::gpu_number(machine, gpu),
                bus_id: gpu.bus_id,
                model: gpu.model().map(str::to_owned),
                numa_node,
                cpus,
            }
        };
        let nic_view = |nic: &Nic| NicView {
            name: nic.name.clone(),
            bus_id: nic.bus_id,
            numa_node: routes::numa_node(machine, Device::Nic(nic)),
            rate_gbps: nic.rate.value(),
            rdma: nic.rdma.value(),
        };
        Self {
            name: machine.name.clone(),
            summary: summary(machine),
            gpus: machine.gpus.iter().map(gpu_view).collect(),
            nics: shown_nics(machine).map(nic_view).collect(),
            paths: devices.iter().tuple_combinations().filter(|(a, _)| matches!(a, Device::Gpu(_))).map(pair).collect(),
            tree: tree::roots(machine, &links, &devices),
        }
    }

    /// The label between two devices by their names, with the pairs indexed once.
    pub fn labels(&self) -> impl Fn(&str, &str) -> Option<PathLabel> {
        let labels: HashMap<_, _> = self.paths.iter().map(|path| ((&*path.a, &*path.b), path.label)).collect();
        move |a, b| *labels.get(&(a, b)).or_else(|| labels.get(&(b, a)))?
    }
}

/// The hardware in a few words; empty if nothing is known of it.
pub fn summary(machine: &Machine) -> String {
    let tally = |names: Vec<String>| {
        names.into_iter().sorted().dedup_with_count().map(|(count, name)| format!("{count} x {name}")).collect_vec()
    };
    let gpus = tally(machine.gpus.iter().map(|gpu| gpu.model().unwrap_or("GPU").to_owned()).collect());
    let rdma = shown_nics(machine).filter(|nic| nic.rdma.value() != Some(false) && nic.is_usable());
    let nics =
        tally(rdma.map(|nic| nic.rate.value().map_or_else(|| "NIC".to_owned(), |rate| rate.to_string())).collect());
    let cpus = match (machine.platform.sockets.value(), machine.platform.numa_nodes.len()) {
        (Some(2), _) => Some("two sockets".to_owned()),
        (Some(sockets @ 3..), _) => Some(format!("{sockets} sockets")),
        (_, nodes @ 2..) => Some(format!("{nodes} NUMA nodes")),
        _ => None,
    };
    let vm = (machine.platform.virtual_machine.value() == Some(true)).then(|| "in a VM".to_owned());
    gpus.into_iter().chain(nics).chain(cpus).chain(vm).join(", ")
}

/// Loopback, bridges and other interfaces with no hardware have no place in a layout.
fn shown_nics(machine: &Machine) -> impl Iterator<Item = &Nic> {
    machine.nics.iter().filter(|nic| nic.bus_id.is_some() || nic.rdma.value() != Some(false)).unique_by(|nic| &nic.name)
}

/// The GPUs, then the NICs that are hardware.
pub fn shown_devices(machine: &Machine) -> Vec<Device<'_>> {
    machine.gpus.iter().map(Device::Gpu).chain(shown_nics(machine).map(Device::Nic)).collect()
}
