//! `nvidia-smi -q -x`.

use busbw_model::machine::{FabricFault, PcieCounter};
use roxmltree::Node;

use super::fields::{Field, Inventory, health, throttle};
use crate::reader::{Evidence, Found, Xml};

pub fn read_xml(xml: &Xml<'_>) -> Option<Found> {
    let mut inventory = Inventory::default();
    for node in xml.root.descendants().filter(Node::is_element) {
        if node.has_tag_name("gpu") {
            inventory.next_gpu();
            inventory.set(Field::BusId, node.attribute("id").unwrap_or("N/A"), &xml.source(node));
        } else if let Some(field) = field(node) {
            inventory.set(field, node.text().unwrap_or_default(), &xml.source(node));
        }
    }
    inventory.next_gpu();
    let attached = xml.root.children().find(|node| node.has_tag_name("attached_gpus")).and_then(|node| node.text());
    let gpus = &mut inventory.machine.gpus;
    if attached.and_then(|count| count.parse().ok()) == Some(gpus.len()) {
        gpus.iter_mut().zip(0..).for_each(|(gpu, index)| gpu.index = Some(index));
    }
    let hosts = inventory.finish().machines().collect();
    Some(Found { format: "nvidia-smi -q -x", evidence: Evidence { hosts, ..Evidence::default() } })
}

fn field(node: Node<'_, '_>) -> Option<Field> {
    let parent = node.parent_element()?;
    if node.ancestors().any(|ancestor| ancestor.has_tag_name("mig_devices")) {
        return None;
    }
    Some(match (parent.tag_name().name(), node.tag_name().name()) {
        ("nvidia_smi_log", "driver_version") => Field::Driver,
        ("nvidia_smi_log", "cuda_version") => Field::Cuda,
        ("gpu", "product_name") => Field::Name,
        ("gpu", "uuid") => Field::Uuid,
        ("gpu", "serial") => Field::Serial,
        ("gpu", "vbios_version") => Field::Vbios,
        ("gpu", "performance_state") => Field::PerformanceState,
        ("gpu", "processes") => Field::NoProcesses,
        (_, "virtualization_mode") => Field::Virtualization,
        (_, "pci_device_id") => Field::DeviceId,
        (_, "max_link_gen") => Field::UsableSpeed,
        (_, "current_link_gen") => Field::Speed,
        (_, "max_device_link_gen") => Field::CardSpeed,
        (_, "max_link_width") => Field::UsableWidth,
        (_, "current_link_width") => Field::Width,
        (_, "replay_counter") => Field::Errors(PcieCounter::Replay),
        (_, "replay_rollover_counter") => Field::Errors(PcieCounter::ReplayRollover),
        ("fb_memory_usage", "total") => Field::Memory,
        ("fb_memory_usage", "used") => Field::MemoryUsed,
        ("bar1_memory_usage", "total") => Field::Bar,
        (_, "gpu_util") => Field::Utilization,
        (_, "gpu_temp") => Field::Celsius,
        ("fabric", "state") => Field::FabricState,
        ("fabric", "status") => Field::FabricStatus,
        ("health", "bandwidth") => Field::FabricBandwidth,
        ("health", "route_recovery_in_progress") => Field::FabricFault(FabricFault::RouteRecovery),
        ("health", "route_unhealthy") => Field::FabricFault(FabricFault::RouteUnhealthy),
        ("health", "access_timeout_recovery") => Field::FabricFault(FabricFault::TimeoutRecovery),
        ("health", "incorrect_configuration") => Field::FabricConfiguration,
        ("fabric", "cliqueId") => Field::Clique,
        ("fabric", "clusterUuid") => Field::Cluster,
        ("mig_mode", "current_mig") => Field::Mig,
        ("process_info", "pid") => Field::ProcessId,
        ("process_info", "type") => Field::ProcessType,
        ("process_info", "process_name") => Field::ProcessName,
        ("clocks_throttle_reasons" | "clocks_event_reasons", name) => throttle(name)?,
        ("double_bit", name) => health(&format!("{}_double_bit", parent.parent_element()?.tag_name().name()), name)?,
        (within, name) => health(within, name)?,
    })
}

#[cfg(test)]
mod tests {
    use busbw_model::{Bytes, PcieGen};

    use crate::hardware::host;

    #[test]
    fn a_mig_slice_s_memory_is_not_the_gpu_s() {
        let machine = host(
            r#"<nvidia_smi_log><attached_gpus>1</attached_gpus><gpu id="00000000:07:00.0">
            <product_name>NVIDIA A30</product_name><pci><max_link_gen>4</max_link_gen></pci>
            <bar1_memory_usage><total>32768 MiB</total></bar1_memory_usage>
            <mig_devices><mig_device><bar1_memory_usage><total>8191 MiB</total></bar1_memory_usage></mig_device></mig_devices>
            </gpu></nvidia_smi_log>"#,
        );
        let gpu = &machine.gpus[0];
        assert_eq!((gpu.index, gpu.model(), gpu.bar.value()), (Some(0), Some("A30"), Some(Bytes::gib(32))));
        assert_eq!(gpu.link.usable_speed.value(), Some(PcieGen::Gen4));
    }
}
