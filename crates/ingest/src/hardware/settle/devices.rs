//! Makes one list of GPUs and one of NICs from sources that name them differently.

use busbw_model::{
    BusId, Conflicts, Fact, LineRate, Machine, Merge,
    machine::{DeviceRef, Gpu, LinkLayer, Nic, PciClass, PciDevice, PcieLink},
};
use itertools::Itertools;

use crate::{hardware::add_gpu, text::pattern};

/// Gives ports their addresses, and puts devices that only a driver named under the bridge that leads to their bus.
pub fn locate(machine: &mut Machine) {
    let adapters =
        machine.pci.devices.values().filter(|device| device.is_fast_nic()).map(|device| device.bus_id).collect_vec();
    let is_only_port = machine.nics.iter().filter(|nic| nic.is_rdma()).count() == 1;
    for nic in machine.nics.iter_mut().filter(|nic| nic.bus_id.is_none() && nic.is_rdma()) {
        let only_adapter = adapters.first().copied().filter(|_| is_only_port && adapters.len() == 1);
        nic.bus_id = address_in_name(&nic.name).filter(|address| adapters.contains(address)).or(only_adapter);
    }
    let gpus = machine.gpus.iter().map(|gpu| (gpu.bus_id, &gpu.source));
    for (bus_id, source) in gpus.chain(machine.nics.iter().map(|nic| (nic.bus_id, &nic.source))) {
        let leads_here =
            |bus_id: &BusId| {
                machine.pci.devices.values().any(|bridge| {
                    (bridge.bus_id.domain, bridge.secondary_bus.value()) == (bus_id.domain, Some(bus_id.bus))
                })
            };
        if let Some(bus_id) = bus_id.filter(|bus_id| machine.pci.get(*bus_id).is_none()).filter(leads_here) {
            machine.pci.entry(bus_id, source);
        }
    }
}

/// udev's names spell the address in decimal: `roceP2p1s0f1` is at 0002:01:00.1.
fn address_in_name(name: &str) -> Option<BusId> {
    let parts = pattern!(r"^(?:ib|roce|rdma)(?:P([0-9]+))?p([0-9]+)s([0-9]+)(?:f([0-9]))?$").captures(name)?;
    let part = |group| parts.get(group).map_or(Some(0), |digits| digits.as_str().parse::<u8>().ok());
    Some(BusId::new(part(1)?.into(), part(2)?, part(3)?, part(4)?))
}

pub fn settle_gpus(machine: &mut Machine, conflicts: &mut Conflicts) {
    // Where a driver has listed its GPUs, the others on the bus are hidden from the job, or lost.
    let driver_has_listed = machine.gpus.iter().any(|gpu| gpu.index.is_some() && gpu.bus_id.is_some());
    let on_bus = machine.pci.devices.values().filter(|device| device.is_gpu() && !driver_has_listed);
    for gpu in on_bus.map(|device| Gpu::known_as(&DeviceRef::Address(device.bus_id), &device.source)).collect_vec() {
        add_gpu(machine, gpu);
    }
    for gpu in machine.gpus.iter_mut() {
        if let Some(device) = gpu.bus_id.and_then(|bus_id| machine.pci.get(bus_id)) {
            // The driver's figure for the BAR is the part that it uses, and no reading of the same thing.
            let bar = if gpu.bar.is_known() { Fact::default() } else { device.registers.largest_bar.clone() };
            gpu.merge(Gpu { bar, ..gpu_of(device) }, &mut Conflicts::default());
        }
    }
    join_numbers_with_addresses(machine, conflicts);
    if machine.platform.virtual_machine.value() != Some(true) {
        add_widths_on_bus(machine);
    }
}

/// Where the driver and the registers give a GPU's link different widths, those are two readings.
fn add_widths_on_bus(machine: &mut Machine) {
    for gpu in machine.gpus.iter_mut() {
        let Some(on_bus) = gpu.bus_id.and_then(|bus_id| machine.pci.get(bus_id)) else { continue };
        let PcieLink { speed, width, .. } = on_bus.registers.link.clone();
        if gpu.link.width.value().zip(width.value()).is_some_and(|(by_driver, on_bus)| by_driver != on_bus) {
            gpu.link.add_readings(PcieLink { speed, width, ..PcieLink::default() }, true);
        }
    }
}

pub fn settle_nics(machine: &mut Machine) {
    // Where ports have names, an adapter without one is idle, or is one of them: neither is another NIC.
    if machine.nics.iter().all(|nic| nic.rdma.value() == Some(false) || nic.bus_id.is_some() && !nic.is_rdma()) {
        let is_new = |device: &&PciDevice| machine.nics.iter().all(|nic| nic.bus_id != Some(device.bus_id));
        let adapters = machine.pci.devices.values().filter(|device| device.is_fast_nic());
        let unnamed = adapters.filter(is_new).map(nic_of).collect_vec();
        machine.nics.extend(unnamed);
    }
    for nic in machine.nics.iter_mut() {
        if let Some(device) = nic.bus_id.and_then(|bus_id| machine.pci.get(bus_id)) {
            nic.numa_node.merge(device.numa_node.clone(), &mut Conflicts::default());
        }
    }
    mark_switch_ports(machine);
}

/// From the HGX B200 on, the host manages the NVSwitches through one adapter with four slow InfiniBand functions.
/// Only root can read the mark in its product data.
fn mark_switch_ports(machine: &mut Machine) {
    const FASTEST: LineRate = LineRate(100.0);

    if !machine.gpus.iter().any(Gpu::is_on_blackwell_board) {
        return;
    }
    let adapter = |nic: &Nic| {
        let is_slow = nic.rate.value().is_none_or(|rate| rate <= FASTEST);
        Some(nic.bus_id?.first_function()).filter(|_| is_slow && nic.link_layer.value() == Some(LinkLayer::InfiniBand))
    };
    let functions = machine.nics.iter().filter_map(adapter).counts();
    if let Ok((&bridge, _)) = functions.iter().filter(|&(_, &count)| count == 4).exactly_one() {
        machine.nics.iter_mut().for_each(|nic| nic.manages_switches |= adapter(nic) == Some(bridge));
    }
}

fn gpu_of(device: &PciDevice) -> Gpu {
    // pci.ids puts the product in brackets after the chip.
    let product = |name: &String| {
        let bracketed = name.strip_suffix(']').and_then(|name| name.rsplit_once('['));
        bracketed.map_or(name.as_str(), |(_, product)| product).to_owned()
    };
    let name = device.name.with_source().map(|(name, source)| Fact::new(product(name), source));
    Gpu {
        vendor: device.gpu_vendor(),
        name: name.unwrap_or_default(),
        pci_id: device.id.clone(),
        numa_node: device.numa_node.clone(),
        ..Gpu::default()
    }
}

/// Until a tool names it, an adapter goes by its address.
fn nic_of(device: &PciDevice) -> Nic {
    let is_infiniband = device.class.value() == Some(PciClass::INFINIBAND);
    Nic {
        bus_id: Some(device.bus_id),
        model: device.name.clone(),
        rdma: Fact::maybe(is_infiniband.then_some(true), &device.source),
        ..Nic::new(&device.bus_id.to_string(), &device.source)
    }
}

/// Joins the GPUs known only by index with those known only by address: drivers count in bus order.
///
/// If the counts differ, nothing tells which is which. The longer list then stands for the
/// host, and takes the other's model if that is the same throughout.
fn join_numbers_with_addresses(machine: &mut Machine, conflicts: &mut Conflicts) {
    let mut numbered = machine.gpus.take_if(|gpu| gpu.bus_id.is_none());
    let mut addressed = machine.gpus.take_if(|gpu| gpu.index.is_none());
    numbered.sort_by_key(|gpu| gpu.index);
    addressed.sort_by_key(|gpu| gpu.bus_id);
    // A listing that was cut short holds the first GPUs.
    let is_prefix = numbered.len() < addressed.len() && numbered.iter().zip(0..).all(|(gpu, at)| gpu.index == Some(at));
    if numbered.len() == addressed.len() || is_prefix {
        let mut numbered = numbered.into_iter();
        for gpu in &mut addressed {
            gpu.merge(numbered.next().unwrap_or_default(), conflicts);
        }
        return machine.gpus.extend(addressed);
    }
    let (mut longer, shorter) =
        if numbered.len() > addressed.len() { (numbered, addressed) } else { (addressed, numbered) };
    if let Some(sample) = shorter.first().filter(|_| shorter.iter().map(Gpu::model).all_equal()) {
        for gpu in &mut longer {
            let model = Gpu {
                vendor: sample.vendor,
                name: sample.name.clone(),
                pci_id: sample.pci_id.clone(),
                ..Gpu::default()
            };
            if gpu.model().is_none() {
                gpu.merge(model, &mut Conflicts::default());
            }
        }
    }
    machine.gpus.extend(longer);
}

#[cfg(test)]
mod tests {
    use crate::hardware::{address, host};

    const TWO_CARDS: &str = "81:00.0 3D controller: NVIDIA Corporation AD102GL [L40S] (rev a1)
                             21:00.0 3D controller: NVIDIA Corporation AD102GL [L40S] (rev a1)";

    #[test]
    fn indices_follow_bus_order() {
        let machine = host(&format!("GPU0 GPU1\nGPU0 X SYS\nGPU1 SYS X\n{TWO_CARDS}"));
        let gpus: Vec<_> = machine.gpus.iter().map(|gpu| (gpu.index.unwrap(), gpu.bus_id.unwrap())).collect();
        assert_eq!(gpus, [(0, address("21:00.0")), (1, address("81:00.0"))]);
    }

    #[test]
    fn a_gpu_that_only_its_driver_lists_hangs_from_the_bridge_to_its_bus() {
        let machine = host(
            "40:01.1 PCI bridge: Advanced Micro Devices, Inc. [AMD] Device 1483\nBus: primary=40, secondary=41, subordinate=41
             index, pci.bus_id\n0, 00000000:41:00.0",
        );
        assert_eq!(machine.pci.hops(address("41:00.0"))[0].port.unwrap().bus_id, address("40:01.1"));
    }

    #[test]
    fn an_excerpt_adds_no_gpus_but_lends_its_model() {
        let machine = host(&format!("GPU0 GPU1 GPU2\nGPU0 X SYS SYS\n{TWO_CARDS}"));
        let gpus: Vec<_> = machine.gpus.iter().map(|gpu| (gpu.bus_id, gpu.model())).collect();
        assert_eq!(gpus, [(None, Some("L40S")); 3]);
    }
}
