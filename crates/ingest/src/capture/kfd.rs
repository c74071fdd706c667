//! AMD's GPUs and their xGMI links, from the compute driver's topology (Linux, amdkfd/kfd_topology.c).

use std::collections::BTreeMap;

use busbw_model::{
    BusId, Conflicts, Fact, Machine, NumaNode, PciId,
    catalog::vendor,
    machine::{DeviceRef, Gpu, GpuArch, GpuVendor, P2pStatus, PathLabel, Peer},
};
use busbw_stored::paths::Place;
use itertools::Itertools;

use super::view::{Directory, File, View, sourced};

const XGMI: u64 = 11;

/// A node with compute units: a GPU, or one partition of it.
struct Node<'a> {
    bus_id: BusId,
    properties: File<'a>,
    directory: &'a Directory<'a>,
}

pub(super) fn read(view: &View<'_>, machine: &mut Machine) {
    let mut nodes = BTreeMap::new();
    let mut cpus = Vec::new();
    for (name, directory) in view.all(Place::Kfd) {
        let (Ok(id), Some(properties)) = (name.parse::<u64>(), directory.file("properties")) else { continue };
        if number(properties, "simd_count") > 0 {
            nodes.insert(id, Node { bus_id: bus_id(properties, machine), properties, directory });
        } else if number(properties, "cpu_cores_count") > 0 {
            cpus.push(id);
        }
    }
    if machine.platform.numa_nodes.is_empty() {
        machine.platform.numa_nodes.extend(cpus.iter().map(|&id| (NumaNode(id as u32), Fact::default())));
    }
    // Partitions share their GPU's links, so the first speaks for all.
    let gpus: Vec<_> = nodes.values().unique_by(|node| node.bus_id).collect();
    for node in &gpus {
        // ROCm counts the nodes that it can read, partitions included.
        let rocm_index = nodes.values().position(|it| it.bus_id == node.bus_id).map(|place| place as u32);
        let mut gpu = Gpu { rocm_index, ..node.gpu() };
        for (to, link) in node.links("io_links/") {
            match nodes.get(&to) {
                Some(peer) if peer.bus_id != node.bus_id && number(link, "type") == XGMI => {
                    let count = sourced(link.field("type"), |_| Some(direct_links(link)));
                    gpu.bundles.insert(Peer::Gpu(DeviceRef::Address(peer.bus_id)), count);
                }
                None if cpus.contains(&to) => {
                    gpu.numa_node = sourced(link.field("node_to"), |_| Some(NumaNode(to as u32)))
                }
                _ => {}
            }
        }
        machine.gpus.add(gpu, &mut Conflicts::default());
    }
    for (a, b) in gpus.iter().tuple_combinations() {
        let to_peer = |folder| a.links(folder).find(|(to, _)| nodes.get(to).is_some_and(|it| it.bus_id == b.bus_id));
        let pair = machine.pairs.entry((DeviceRef::Address(a.bus_id), DeviceRef::Address(b.bus_id))).or_default();
        pair.p2p = match to_peer("io_links/").or_else(|| to_peer("p2p_links/")) {
            Some((_, link)) => {
                pair.path = sourced(link.parsed_field("type"), |kind: u64| (kind == XGMI).then_some(PathLabel::Xgmi));
                sourced(link.field("node_to"), |_| Some(P2pStatus::Ok))
            }
            // Kernels before 6.0 have no such count, and list no PCIe peers at all.
            None if a.links("p2p_links/").count() as u64 >= number(a.properties, "p2p_links_count") => {
                sourced(a.properties.field("p2p_links_count"), |_| Some(P2pStatus::Unsupported))
            }
            None => Fact::default(),
        };
    }
}

fn number(file: File<'_>, key: &str) -> u64 {
    file.parsed_field(key).map_or(0, |(number, _)| number)
}

/// Whether the weight of a pair is that of several xGMI hops.
pub(crate) fn is_relayed(weight: u64) -> bool {
    const ONE_HOP: u64 = 15;
    weight >= 2 * ONE_HOP
}

/// The kernel lists every pair of a hive. The minimum is one link's rate and the maximum that of all of them, which is 0
/// for a pair that others relay. Before MI200 both are always 0, and only the weight tells.
fn direct_links(link: File<'_>) -> u32 {
    match (number(link, "min_bandwidth"), number(link, "max_bandwidth")) {
        (0, 0) => u32::from(!is_relayed(number(link, "weight"))),
        (_, 0) => 0,
        (one, all) => all.checked_div(one).unwrap_or(1).max(1) as u32,
    }
}

/// A partition puts its own number where the function belongs.
fn bus_id(properties: File<'_>, machine: &Machine) -> BusId {
    let exact = BusId::from_routing_id(number(properties, "domain") as u32, number(properties, "location_id") as u16);
    if machine.gpus.iter().any(|gpu| gpu.bus_id == Some(exact)) { exact } else { exact.first_function() }
}

impl<'a> Node<'a> {
    fn links(&self, folder: &str) -> impl Iterator<Item = (u64, File<'a>)> + use<'a> {
        let links = self.directory.between(folder, "/properties");
        links.into_iter().filter_map(|(_, link)| Some((link.parsed_field("node_to")?.0, link)))
    }

    fn gpu(&self) -> Gpu {
        let properties = self.properties;
        Gpu {
            bus_id: Some(self.bus_id),
            vendor: Some(GpuVendor::Amd),
            pci_id: sourced(properties.parsed_field("device_id"), |device| Some(PciId::new(vendor::AMD_GPU, device))),
            // 90010 is gfx90a.
            arch: sourced(properties.parsed_field("gfx_target_version"), |target: u32| {
                let digits = format!("{}{:x}{:x}", target / 10_000, target / 100 % 100, target % 100);
                u16::from_str_radix(&digits, 16).ok().filter(|&arch| arch > 0).map(GpuArch::Gfx)
            }),
            xgmi_hive: sourced(properties.parsed_field("hive_id"), Some),
            source: properties.field("location_id").map_or_else(|| properties.source(), |(_, source)| source),
            ..Gpu::default()
        }
    }
}
