//! RDMA ports and network interfaces (Linux, drivers/infiniband/core/sysfs.c and net/core/net-sysfs.c).

use std::collections::BTreeSet;

use busbw_model::{
    BusId, Counter, Counters, Fact, LineRate, Machine,
    fabric::IbCounter,
    machine::{Gid, LinkLayer, Nic, PhysicalState, PortState},
};
use busbw_stored::paths::{ETHTOOL_STATISTICS, Place};

use super::view::{Directory, File, View, fact, parsed, worst};
use crate::text::{guid, link_layer};

/// The `type` of an IP-over-InfiniBand interface.
const IPOIB: &str = "32";

pub(super) fn read(view: &View<'_>, machine: &mut Machine) {
    for (name, directory) in view.all(Place::Infiniband) {
        let ports = directory.between("ports/", "");
        let numbers: BTreeSet<u8> = ports.iter().filter_map(|(path, _)| path.split('/').next()?.parse().ok()).collect();
        machine.nics.extend(numbers.into_iter().map(|port| rdma_port(view, name, directory, port)));
    }
    for (name, directory) in view.all(Place::Net) {
        let bus_id = bus_id(directory);
        let port = parsed::<u8>(directory.file("dev_port")).value().unwrap_or(0).saturating_add(1);
        let is_named = |nic: &Nic| nic.interface.get().is_some_and(|interface| interface == name);
        let is_beneath = |nic: &Nic| bus_id.is_some() && nic.bus_id == bus_id && nic.rdma.value() == Some(true);
        let owner = (machine.nics.iter().position(is_named))
            .or_else(|| machine.nics.iter().position(|nic| is_beneath(nic) && nic.port == Some(port)));
        match owner {
            Some(owner) if machine.nics[owner].interface_mtu.is_known() => {}
            Some(owner) => add_interface(view, name, directory, &mut machine.nics[owner]),
            // Bridges, tunnels and members of an RDMA bond are no ports of their own.
            None if bus_id.is_none() || machine.nics.iter().any(is_beneath) => {}
            None => machine.nics.push(plain_port(view, name, directory)),
        }
    }
    for nic in machine.nics.iter_mut() {
        let device = nic.bus_id.and_then(|bus_id| machine.pci.get(bus_id));
        nic.numa_node = device.map(|device| device.numa_node.clone()).unwrap_or_default();
        nic.manages_switches = nic.bus_id.and_then(|bus_id| view.pci(bus_id)?.file("vpd")).is_some();
    }
}

fn bus_id(directory: &Directory<'_>) -> Option<BusId> {
    let from_link = || directory.link("device")?.text.parse().ok();
    let from_event = || Some(directory.file("device/uevent")?.parsed_field("PCI_SLOT_NAME")?.0);
    // A USB adapter's nearest PCI function is its host controller.
    let from_path = directory.ancestry().pop().filter(|_| !directory.path.contains("/usb"));
    from_path.or_else(from_link).or_else(from_event)
}

fn rdma_port<'a>(view: &View<'a>, name: &str, directory: &Directory<'a>, port: u8) -> Nic {
    let folder = format!("ports/{port}/");
    let file = |name: &str| directory.file(&format!("{folder}{name}"));
    let reading = |file: &dyn Fn(&str) -> Option<File<'a>>| rdma_state(|name| file(&format!("{folder}{name}")));
    let Nic { state, physical_state, rate, lanes, .. } = worst(view.readings(directory).map(|file| reading(&file)));
    let gid = |(index, gid): (&str, File<'_>)| {
        let roce_v2 = file(&format!("gid_attrs/types/{index}")).map(|kind| kind.text == "RoCE v2");
        Some((index.parse().ok()?, fact(Some(gid), |address| Some(Gid { address: address.parse().ok()?, roce_v2 }))))
    };
    let counters =
        ["counters/", "hw_counters/"].into_iter().flat_map(|it| directory.between(&format!("{folder}{it}"), ""));
    let source = directory.source();
    Nic {
        port: Some(port),
        bus_id: bus_id(directory),
        rdma: Fact::new(true, &source),
        link_layer: fact(file("link_layer"), link_layer),
        model: parsed(directory.file("hca_type")),
        firmware: parsed(directory.file("fw_ver")),
        guid: fact(directory.file("node_guid"), guid),
        interface: parsed(file("gid_attrs/ndevs/0")),
        state,
        physical_state,
        rate,
        lanes,
        gids: directory.between(&format!("{folder}gids/"), "").into_iter().filter_map(gid).collect(),
        counters: counters_of(view, counters.filter(|(name, _)| *name != "lifespan")),
        ..Nic::new(name, &source)
    }
}

fn rdma_state<'a>(file: impl Fn(&str) -> Option<File<'a>>) -> Nic {
    let state = fact(file("state"), |state| match state.split(':').next()? {
        "1" => Some(PortState::Down),
        "2" => Some(PortState::Init),
        "3" => Some(PortState::Armed),
        "4" | "5" => Some(PortState::Active),
        _ => None,
    });
    // A port that is down prints a made-up rate.
    let rate = file("rate").filter(|_| state.value() != Some(PortState::Down));
    Nic {
        state,
        physical_state: fact(file("phys_state"), physical_state),
        rate: fact(rate, |rate| rate.split(' ').next()?.parse().ok().map(LineRate)),
        lanes: fact(rate, |rate| rate.split_once('(')?.1.split_once('X')?.0.parse().ok()),
        ..Nic::default()
    }
}

fn interface_state<'a>(file: impl Fn(&str) -> Option<File<'a>>) -> Nic {
    Nic {
        state: fact(file("operstate"), |state| match state {
            "up" => Some(PortState::Active),
            "down" | "lowerlayerdown" => Some(PortState::Down),
            _ => None,
        }),
        // An unknown speed reads as -1, which old kernels print unsigned.
        rate: fact(file("speed"), |megabits| {
            Some(LineRate(f64::from(megabits.parse::<i32>().ok().filter(|&it| it > 0)?) / 1e3))
        }),
        ..Nic::default()
    }
}

fn physical_state(text: &str) -> Option<PhysicalState> {
    use PhysicalState::{Disabled, ErrorRecovery, LinkUp, Polling, Sleep, Training};
    let number: usize = text.split(':').next()?.parse().ok()?;
    [Sleep, Polling, Disabled, Training, LinkUp, ErrorRecovery].get(number.checked_sub(1)?).copied()
}

fn plain_port<'a>(view: &View<'a>, name: &str, directory: &Directory<'a>) -> Nic {
    let Nic { state, rate, .. } = worst(view.readings(directory).map(interface_state));
    let source = directory.source();
    let mut nic = Nic {
        bus_id: bus_id(directory),
        rdma: Fact::new(false, &source),
        link_layer: fact(directory.file("type"), |kind| {
            Some(if kind == IPOIB { LinkLayer::InfiniBand } else { LinkLayer::Ethernet })
        }),
        state,
        rate,
        ..Nic::new(name, &source)
    };
    add_interface(view, name, directory, &mut nic);
    nic
}

fn add_interface<'a>(view: &View<'a>, name: &str, directory: &Directory<'a>, nic: &mut Nic) {
    nic.interface = Fact::new(name.to_owned(), &directory.source());
    nic.interface_mtu = parsed(directory.file("mtu"));
    let addresses = view.capture.process.iter().filter_map(|process| process.addresses.get(name));
    nic.addresses = addresses.flatten().copied().collect();
    let flaps = directory.file("carrier_down_count").map(|file| ("carrier_down_count", file));
    nic.counters.extend(counters_of(view, directory.between("statistics/", "").into_iter().chain(flaps)));
    let Some(statistics) = directory.file(ETHTOOL_STATISTICS) else { return };
    for name in statistics.text.lines().filter_map(|line| line.split(' ').next()) {
        nic.counters.extend(view.counter(statistics, |file| file.parsed_field(name)).map(|it| (name.to_owned(), it)));
    }
}

fn counters_of<'a>(view: &View<'a>, files: impl Iterator<Item = (&'a str, File<'a>)>) -> Counters<String> {
    let counter = |(name, file): (&str, File<'a>)| {
        let counter = view.counter(file, File::count)?;
        let bits = IbCounter::named(name).map(IbCounter::bits);
        Some((name.to_owned(), bits.into_iter().fold(counter, Counter::of_width)))
    };
    files.filter_map(counter).collect()
}
