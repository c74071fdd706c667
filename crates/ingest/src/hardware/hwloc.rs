//! hwloc's XML, versions 1 to 3, as `lstopo` writes it.
//!
//! Its link speeds are left out: they are one idle moment's GB/s, which tells neither speed nor width.

use std::collections::BTreeMap;

use busbw_model::{
    BusId, CpuSet, Fact, HostName, Machine, NumaNode, Source,
    machine::{Cpu, DeviceRef, Gpu, Nic, Parent, PathLabel, PciClass, Peer, PortState},
};
use itertools::Itertools;
use roxmltree::Node;

use super::{add_gpu, add_nic};
use crate::{
    reader::{Found, Xml},
    text::{hex, pattern, pci_id},
};

pub fn read(xml: &Xml<'_>) -> Option<Found> {
    let root = xml.root.children().find(|node| node.has_tag_name("object"))?;
    let mut machine = Machine::named(info(root, "HostName").map(HostName::new));
    describe_platform(&mut machine, xml, root);
    let objects = || root.descendants().filter(|node| node.has_tag_name("object"));
    for node in objects() {
        match node.attribute("type") {
            Some("Bridge" | "PCIDev") => add_pci_device(&mut machine, node, &xml.source(node)),
            Some("OSDev") => add_os_device(&mut machine, node, &xml.source(node)),
            _ => None,
        };
    }
    let by_index: BTreeMap<&str, Node<'_, '_>> =
        objects().filter_map(|node| Some((node.attribute("gp_index")?, node))).collect();
    for matrix in xml.root.children() {
        add_gpu_links(&mut machine, matrix, &by_index, xml);
    }
    Some(Found::host("hwloc XML", machine))
}

fn describe_platform(machine: &mut Machine, xml: &Xml<'_>, root: Node<'_, '_>) {
    let (platform, source) = (&mut machine.platform, xml.source(root));
    let of_type = |kinds: &'static [&str]| {
        root.descendants().filter(move |node| node.attribute("type").is_some_and(|it| kinds.contains(&it)))
    };
    let text = |node, name| Fact::maybe(info(node, name).map(str::to_owned), &source);
    (platform.board, platform.firmware) = (text(root, "DMIProductName"), text(root, "DMIBIOSVersion"));
    platform.kernel = text(root, "OSRelease");
    if let Some(package) = of_type(&["Package", "Socket"]).next() {
        platform.sockets = Fact::new(of_type(&["Package", "Socket"]).count() as u32, &source);
        platform.cpu = Fact::maybe(cpu(root, package), &xml.source(package));
        platform.cpu_name = text(package, "CPUModel");
    }
    // GPU memory can be a NUMA node too, and borrows its CPU's set.
    for node in of_type(&["NUMANode"]).filter(|node| node.attribute("subtype").is_none()) {
        let cpus = bitmap(node, "cpuset").filter(|cpus| !cpus.0.is_empty());
        if let Some((id, cpus)) = node.attribute("os_index").and_then(|id| id.parse().ok()).zip(cpus) {
            platform.numa_nodes.insert(NumaNode(id), Fact::new(cpus, &xml.source(node)));
        }
    }
}

fn cpu(root: Node<'_, '_>, package: Node<'_, '_>) -> Option<Cpu> {
    let number = |name| info(package, name)?.parse().ok();
    match info(root, "Architecture") {
        Some("aarch64") => Some(Cpu::Arm),
        Some("ppc64" | "ppc64le") => Some(Cpu::Power),
        _ => Cpu::x86(info(package, "CPUVendor")?, number("CPUFamilyNumber"), number("CPUModelNumber")),
    }
}

fn add_pci_device(machine: &mut Machine, node: Node<'_, '_>, source: &Source) -> Option<()> {
    let kind = pattern!(r"^(\w{4}) \[(\w{4}):(\w{4})\] \[(\w{4}):(\w{4})\]").captures(node.attribute("pci_type")?)?;
    let near = node.ancestors().find_map(|above| bitmap(above, "nodeset")).unwrap_or_default();
    let with_cpus =
        near.0.iter().map(|&id| NumaNode(id.into())).filter(|id| machine.platform.numa_nodes.contains_key(id));
    let numa_node = with_cpus.exactly_one().ok();
    let device = machine.pci.entry(address(node)?, source);
    device.class = Fact::maybe(hex(&kind[1]).map(PciClass), source);
    device.id = Fact::maybe(pci_id(&kind[2], &kind[3]), source);
    device.subsystem = Fact::maybe(pci_id(&kind[4], &kind[5]), source);
    device.name = Fact::maybe(info(node, "PCIDevice").map(str::to_owned), source);
    device.parent = Fact::new(node.parent().and_then(address).map_or(Parent::HostBridge, Parent::Bridge), source);
    device.numa_node = Fact::maybe(numa_node, source);
    Some(())
}

fn add_os_device(machine: &mut Machine, node: Node<'_, '_>, source: &Source) -> Option<()> {
    let (name, bus_id) = (node.attribute("name")?, node.parent().and_then(address));
    if let Some(model) = info(node, "GPUModel").filter(|_| bus_id.is_some()) {
        let index = name.strip_prefix("nvml").or(name.strip_prefix("rsmi")).and_then(|index| index.parse().ok());
        let (name, xgmi_hive) =
            (Fact::new(model.to_owned(), source), Fact::maybe(info(node, "XGMIHiveID").and_then(hex), source));
        let gpu = Gpu { index, bus_id, name, xgmi_hive, source: source.clone(), ..Gpu::default() };
        add_gpu(machine, gpu);
    } else if info(node, "NodeGUID").is_some() {
        let state =
            info(node, "Port1State").map(|state| if state == "4" { PortState::Active } else { PortState::Down });
        let nic =
            Nic { bus_id, rdma: Fact::new(true, source), state: Fact::maybe(state, source), ..Nic::new(name, source) };
        add_nic(machine, nic);
    }
    Some(())
}

/// NVLink and xGMI come as a square matrix of MB/s between objects.
fn add_gpu_links(
    machine: &mut Machine,
    matrix: Node<'_, '_>,
    objects: &BTreeMap<&str, Node<'_, '_>>,
    xml: &Xml<'_>,
) -> Option<()> {
    let kind = matrix.attribute("name").filter(|name| matches!(*name, "NVLinkBandwidth" | "XGMIBandwidth"))?;
    let words = |tag| {
        matrix
            .children()
            .filter(move |node| node.has_tag_name(tag))
            .filter_map(|node| node.text())
            .flat_map(str::split_whitespace)
    };
    let ends: Vec<Peer> =
        words("indexes").map(|index| Some(peer(*objects.get(index.rsplit(':').next()?)?))).collect::<Option<_>>()?;
    let source = xml.source(matrix);
    for ((from, to), megabytes) in ends.iter().cartesian_product(&ends).zip(words("u64values")) {
        let megabytes: f64 = megabytes.parse::<u32>().ok()?.into();
        let Peer::Gpu(reference) = from else { continue };
        if from == to || megabytes == 0.0 {
            continue;
        }
        if let ("XGMIBandwidth", Peer::Gpu(other)) = (kind, to) {
            let pair = machine.pairs.entry((reference.clone(), other.clone())).or_default();
            (pair.xgmi, pair.path) = (Fact::new(true, &source), Fact::new(PathLabel::Xgmi, &source));
        } else if let Some(gpu) = machine.gpus.iter_mut().find(|gpu| gpu.is(reference)) {
            let each = gpu.spec().and_then(|spec| spec.links).map_or(25.0, |links| links.each.0);
            gpu.bundles.insert(to.clone(), Fact::new((megabytes / 1e3 / each).round() as u32, &source));
        }
    }
    Some(())
}

fn peer(object: Node<'_, '_>) -> Peer {
    match (object.attribute("type"), object.parent().and_then(address)) {
        (Some("OSDev"), Some(gpu)) => Peer::Gpu(DeviceRef::Address(gpu)),
        (Some("PCIDev"), _) => Peer::Switch(address(object)),
        _ => Peer::Cpu,
    }
}

fn address(node: Node<'_, '_>) -> Option<BusId> {
    node.attribute("pci_busid")?.parse().ok()
}

fn info<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.children()
        .find(|child| child.has_tag_name("info") && child.attribute("name") == Some(name))?
        .attribute("value")
}

/// hwloc writes 32 bits to a word, and leaves a word of zeros empty.
fn bitmap(node: Node<'_, '_>, attribute: &str) -> Option<CpuSet> {
    let words = node.attribute(attribute)?.split(',').map(|word| format!("{:0>8}", word.trim_start_matches("0x")));
    CpuSet::from_mask(&words.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::{address, host};

    const SYNTHETIC: &str = r#"<topology version="2.0"><object type="Machine" nodeset="0x3">
<object type="Package" gp_index="2" nodeset="0x2"><info name="CPUVendor" value="GenuineIntel"/>
<object type="NUMANode" os_index="1" cpuset="0x1,,0x2"/>
<object type="Bridge" bridge_type="0-1">
<object type="Bridge" pci_busid="0000:80:01.0" pci_type="0604 [8086:2030] [8086:0000] 04">
<object type="PCIDev" pci_busid="0000:81:00.0" pci_type="0302 [10de:1db5] [10de:1249] a1">
<object type="OSDev" gp_index="7" name="nvml3"><info name="GPUModel" value="Tesla V100-SXM2-32GB"/></object>
</object></object></object></object></object>
<distances2hetero name="NVLinkBandwidth"><indexes>OSDev:7 Package:2</indexes>
<u64values>1000000 75000</u64values><u64values>75000 0</u64values></distances2hetero></topology>"#;

    #[test]
    fn the_tree_the_numa_nodes_and_nvlink_are_read() {
        let machine = host(SYNTHETIC);
        let gpu = &machine.gpus[0];
        assert_eq!(
            (gpu.index, gpu.numa_node.value(), gpu.bundles[&Peer::Cpu].value()),
            (Some(3), Some(NumaNode(1)), Some(3))
        );
        assert_eq!(machine.pci.hops(address("81:00.0"))[0].port.unwrap().bus_id, address("80:01.0"));
        assert_eq!(machine.platform.numa_nodes[&NumaNode(1)].get().unwrap().to_string(), "1,64");
    }
}
