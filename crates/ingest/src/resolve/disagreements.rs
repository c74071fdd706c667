//! Lists the facts whose readings differ, with how many of them showed the value that is used.

use busbw_model::{
    Conflict, Fact, Machine,
    fabric::Fabric,
    machine::{DeviceRef, Nic, PcieLink},
};

#[derive(Default)]
struct List(Vec<Conflict>);

pub fn on_host(machine: &Machine) -> Vec<Conflict> {
    let mut list = List::default();
    for gpu in machine.gpus.iter() {
        let number = gpu.index.map(|index| index.to_string()).or(gpu.bus_id.map(|bus_id| bus_id.to_string()));
        let name = &|| format!("GPU {}", number.as_deref().unwrap_or_default());
        list.link(&gpu.link, name);
        list.add(&gpu.bar, "BAR size", name);
        list.add(&gpu.state.lost, "presence", name);
        list.add(&gpu.state.throttled_by, "throttling", name);
        list.add(&gpu.state.fabric, "fabric state", name);
        gpu.bundles.values().for_each(|links| list.add(links, "count of links", name));
        for (number, port) in &gpu.ports {
            let name = &|| format!("link {number} of {}", name());
            if port.state.value() == Some(busbw_model::machine::GpuPortState::Inactive) {
                list.add(&port.state, "state", name);
            }
            list.add(&port.speed, "rate", name);
        }
    }
    for (bus_id, device) in &machine.pci.devices {
        let (registers, name) = (&device.registers, &|| bus_id.to_string());
        list.link(&registers.link, name);
        if !device.saves_link_power() {
            list.add(&registers.link.speed, "link speed", name);
        }
        list.add(&registers.acs, "ACS", name);
        list.add(&registers.largest_bar, "BAR size", name);
        list.add(&registers.max_payload, "payload size", name);
    }
    machine.nics.iter().for_each(|nic| list.port(nic));
    for ((a, b), pair) in &machine.pairs {
        let name = &|| format!("{} and {}", device_name(a), device_name(b));
        list.add(&pair.path, "path", name);
        list.add(&pair.p2p, "peer access", name);
        list.add(&pair.xgmi, "xGMI link", name);
    }
    list.add(&machine.platform.iommu, "mode", &|| "the IOMMU".to_owned());
    if let Some(host) = &machine.name {
        list.0.iter_mut().for_each(|conflict| conflict.what.extend([" on ", host.as_str()]));
    }
    list.0
}

pub fn in_fabric(fabric: &Fabric) -> Vec<Conflict> {
    let mut list = List::default();
    fabric.details.values().for_each(|port| list.port(port));
    list.0
}

impl List {
    fn add<T>(&mut self, fact: &Fact<T>, what: &str, owner: &dyn Fn() -> String) {
        let Some((kept, tally)) = fact.source().zip(fact.tally()) else { return };
        self.0.extend(tally.dissent.clone().map(|dropped| Conflict {
            what: format!("the {what} of {}", owner()),
            kept: kept.clone(),
            dropped,
            readings: Some((tally.agreeing, tally.all)),
        }));
    }

    fn link(&mut self, link: &PcieLink, owner: &dyn Fn() -> String) {
        self.add(link.loaded_width.or(&link.width), "link width", owner);
        self.add(&link.loaded_speed, "link speed under load", owner);
        self.add(link.max_width.or(&link.usable_width), "greatest link width", owner);
    }

    fn port(&mut self, nic: &Nic) {
        let name = &|| nic.name.clone();
        self.add(&nic.state, "state", name);
        self.add(&nic.rate, "rate", name);
        self.add(&nic.rdma_mtu, "RDMA MTU", name);
        self.add(&nic.interface_mtu, "MTU", name);
    }
}

fn device_name(device: &DeviceRef) -> String {
    match device {
        DeviceRef::GpuIndex(index) => format!("GPU {index}"),
        DeviceRef::Address(bus_id) => bus_id.to_string(),
        DeviceRef::Nic(name) => name.clone(),
    }
}
