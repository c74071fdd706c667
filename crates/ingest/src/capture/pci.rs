//! The PCI tree, from `/sys/bus/pci` and configuration space (Linux, drivers/pci/pci-sysfs.c).

use std::collections::BTreeMap;

use busbw_model::{
    BusId, Bytes, Conflicts, Fact, Gap, Lanes, Machine, Merge, NumaNode, PciId, PcieGen, Source,
    catalog::vendor,
    machine::{DeviceRef, Gpu, GpuVendor, HostEvent, Parent, PciClass, PciDevice, PcieCounter, PcieLink, Registers},
};
use busbw_stored::{
    ConfigSpace,
    paths::{Place, locate},
};

use super::view::{Directory, File, View, fact, parsed, sourced};
use crate::{hardware::LoadedReadings, pci_config, text::hex};

/// The lines of the `aer_dev_*` files that tell of a link's health, under both of their spellings.
const AER_COUNTERS: [(&str, [&str; 2], PcieCounter); 7] = [
    ("aer_dev_correctable", ["RxErr", "Receiver Error"], PcieCounter::ReceiverError),
    ("aer_dev_correctable", ["BadTLP", "Bad TLP"], PcieCounter::BadTlp),
    ("aer_dev_correctable", ["BadDLLP", "Bad DLLP"], PcieCounter::BadDllp),
    ("aer_dev_correctable", ["Rollover", "RELAY_NUM Rollover"], PcieCounter::ReplayRollover),
    ("aer_dev_correctable", ["Timeout", "Replay Timer Timeout"], PcieCounter::ReplayTimeout),
    ("aer_dev_nonfatal", ["TOTAL_ERR_NONFATAL"; 2], PcieCounter::NonFatal),
    ("aer_dev_fatal", ["TOTAL_ERR_FATAL"; 2], PcieCounter::Fatal),
];

pub(super) fn read(view: &View<'_>, machine: &mut Machine) {
    for (name, directory) in view.all(Place::Pci) {
        let Ok(bus_id) = name.parse() else { continue };
        let device = device(view, bus_id, directory);
        if let Some(gpu) = gpu(view, &device, directory) {
            machine.gpus.push(gpu);
        }
        // Corrected errors count only while they grow.
        for (key, uncorrected) in [("ue", true), ("ce", false)] {
            let errors =
                directory.file("ras/xgmi_wafl_err_count").and_then(|it| view.counter(it, |it| it.parsed_field(key)));
            if let Some(errors) = errors.filter(|it| if uncorrected { it.total > 0 } else { it.growth() > Some(0) }) {
                machine
                    .events
                    .record(HostEvent::XgmiErrors { gpu: DeviceRef::Address(bus_id), uncorrected }, &errors.source);
            }
        }
        machine.pci.devices.insert(bus_id, device);
    }
    for (path, space) in &view.capture.config_space {
        let device = locate(path).name.parse().ok().and_then(|bus_id| machine.pci.devices.get_mut(&bus_id));
        if let Some(device) = device {
            add_config_space(device, path, &space.0);
        }
    }
    for (slot, file) in view.between("/sys/bus/pci/slots/", "/address") {
        if let Some(device) = file.text.parse().ok().and_then(|bus_id| machine.pci.devices.get_mut(&bus_id)) {
            device.registers.slot = Fact::new(slot.to_owned(), &file.source());
        }
    }
    // The GPUs whose load each link carries.
    let mut carried = BTreeMap::<_, Vec<_>>::new();
    for gpu in machine.gpus.iter().filter_map(|gpu| gpu.bus_id) {
        let hops = view.pci(gpu).map(Directory::ancestry).unwrap_or_default();
        hops.into_iter().for_each(|hop| carried.entry(hop).or_default().push(gpu));
    }
    for (hop, gpus) in carried {
        let (Some(device), Some(directory)) = (machine.pci.devices.get_mut(&hop), view.pci(hop)) else { continue };
        let mut readings = LoadedReadings::of_own_load();
        for (sample, file) in view.samples.iter().zip(view.readings(directory).skip(1)) {
            readings.add_own(link_state(file), gpus.iter().any(|gpu| sample.loaded.contains(gpu)));
        }
        readings.finish(&mut device.registers.link);
    }
    for (name, directory) in view.all(Place::Pci) {
        let Some(device) = name.parse().ok().and_then(|bus_id| machine.pci.devices.get_mut(&bus_id)) else { continue };
        let saves_power = device.saves_link_power();
        for file in view.readings(directory).skip(1) {
            device.registers.link.add_readings(link_state(file), saves_power);
        }
    }
}

fn link_state<'a>(file: impl Fn(&str) -> Option<File<'a>>) -> PcieLink {
    PcieLink {
        speed: speed(file("current_link_speed")),
        width: width(file("current_link_width")),
        ..PcieLink::default()
    }
}

fn device(view: &View<'_>, bus_id: BusId, directory: &Directory<'_>) -> PciDevice {
    let source = directory.source();
    let id = |vendor, device| {
        let vendor = hex(directory.file(vendor).map_or("", |file| file.text));
        fact(directory.file(device), |device| Some(PciId::new(vendor?, hex(device)?)))
    };
    let parent = match directory.ancestry()[..] {
        [.., parent, _] => Some(Parent::Bridge(parent)),
        // A tree copied with its links followed has lost the ancestry.
        _ => directory.path.contains(&format!("/pci{:04x}:", bus_id.domain)).then_some(Parent::HostBridge),
    };
    PciDevice {
        id: id("vendor", "device"),
        subsystem: id("subsystem_vendor", "subsystem_device"),
        class: fact(directory.file("class"), |class| Some(PciClass((hex::<u32>(class)? >> 8) as u16))),
        parent: Fact::maybe(parent, &source),
        numa_node: numa_node(directory),
        driver: parsed(directory.link("driver")),
        virtual_function: directory.link("physfn").is_some(),
        registers: registers(view, directory),
        ..PciDevice::new(bus_id, &source)
    }
}

fn numa_node(directory: &Directory<'_>) -> Fact<NumaNode> {
    fact(directory.file("numa_node"), |node| node.parse().ok().map(NumaNode))
}

fn speed(file: Option<File<'_>>) -> Fact<PcieGen> {
    fact(file, PcieGen::from_transfer_rate)
}

fn width(file: Option<File<'_>>) -> Fact<Lanes> {
    fact(file, |lanes| Lanes::new(lanes.parse().ok()?))
}

fn registers(view: &View<'_>, directory: &Directory<'_>) -> Registers {
    let counter = |&(file, names, kind): &(&str, [&str; 2], PcieCounter)| {
        let pick = |file: File<'_>| names.iter().find_map(|name| file.parsed_field(name));
        Some((kind, view.counter(directory.file(file)?, pick)?))
    };
    Registers {
        link: PcieLink {
            max_speed: speed(directory.file("max_link_speed")),
            max_width: width(directory.file("max_link_width")),
            ..link_state(|name| directory.file(name))
        },
        errors: AER_COUNTERS.iter().filter_map(counter).collect(),
        largest_bar: sourced(directory.file("resource").and_then(largest_bar), |size| Some(Bytes(size))),
        ..Registers::default()
    }
}

/// The first six lines of `resource` are the BARs, each as `start end flags`.
fn largest_bar(file: File<'_>) -> Option<(u64, Source)> {
    const IS_MEMORY: u64 = 0x200;
    let size = |line: &str| {
        let [start, end, flags] = line.split_whitespace().filter_map(hex).collect::<Vec<u64>>()[..] else {
            return None;
        };
        end.checked_sub(start)?.checked_add(1).filter(|_| flags & IS_MEMORY != 0)
    };
    file.lines().take(6).filter_map(|(line, source)| Some((size(line)?, source))).max_by_key(|(size, _)| *size)
}

fn add_config_space(device: &mut PciDevice, path: &str, bytes: &[u8]) {
    let source = Source::new(path, None, "");
    let mut decoded = pci_config::decode(device.bus_id, bytes, &source);
    // Both are the kernel's own reading, a moment apart, so they count as one.
    let known = &device.registers;
    let told = &mut decoded.registers;
    told.link.speed = unless_known(&known.link.speed, &told.link.speed);
    told.link.width = unless_known(&known.link.width, &told.link.width);
    told.link.max_speed = unless_known(&known.link.max_speed, &told.link.max_speed);
    told.link.max_width = unless_known(&known.link.max_width, &told.link.max_width);
    told.largest_bar = unless_known(&known.largest_bar, &told.largest_bar);
    device.merge(decoded, &mut Conflicts::default());
    if bytes.len() <= ConfigSpace::PUBLIC_BYTES {
        let registers = &mut device.registers;
        registers.atomics = Fact::Missing(Gap::NeedsRoot);
        registers.max_payload = Fact::Missing(Gap::NeedsRoot);
        registers.max_read_request = Fact::Missing(Gap::NeedsRoot);
    }
}

fn unless_known<T: Clone>(known: &Fact<T>, other: &Fact<T>) -> Fact<T> {
    if known.is_known() { Fact::default() } else { other.clone() }
}

/// What the files of a GPU's own function say. Whether a function is a GPU is settled with all inputs.
/// Linux, amdgpu_ras.c. A bad page is reserved (R), about to be (P), or could not be (F).
fn read_memory_health(directory: &Directory<'_>, gpu: &mut Gpu) {
    use busbw_model::machine::MemorySign;
    for (_, file) in directory.between("ras/", "_err_count").into_iter().filter(|(block, _)| *block != "xgmi_wafl") {
        gpu.note_memory(MemorySign::Uncorrected, sourced(file.parsed_field("ue"), Some));
    }
    for (page, source) in directory.file("ras/gpu_vram_bad_pages").into_iter().flat_map(File::lines) {
        let sign = [(": P", MemorySign::RepairPending), (": F", MemorySign::RepairFailed)]
            .into_iter()
            .find(|it| page.ends_with(it.0));
        sign.into_iter().for_each(|(_, sign)| gpu.note_memory(sign, Fact::new(1, &source)));
    }
}

fn gpu(view: &View<'_>, device: &PciDevice, directory: &Directory<'_>) -> Option<Gpu> {
    let is_amd = directory.file("mem_info_vram_total").is_some();
    let is_nvidia = device.id.value().is_some_and(|id| id.vendor == vendor::NVIDIA)
        && device.class.value().is_some_and(PciClass::may_be_gpu);
    let from_driver = view.between(&format!("/proc/driver/nvidia/gpus/{}/", device.bus_id), "");
    if !is_amd && !is_nvidia && from_driver.is_empty() {
        return None;
    }
    let bytes = |name| fact(directory.file(name), |bytes| bytes.parse().ok().map(Bytes));
    let mut gpu = Gpu {
        bus_id: Some(device.bus_id),
        pci_id: device.id.clone(),
        name: parsed(directory.file("product_name")),
        serial: parsed(directory.file("serial_number")),
        memory: bytes("mem_info_vram_total"),
        bar: bytes("mem_info_vis_vram_total"),
        vbios: parsed(directory.file("vbios_version")),
        numa_node: device.numa_node.clone(),
        // Without a node, the list is every CPU and proves nothing.
        local_cpus: parsed(directory.file("local_cpulist").filter(|_| device.numa_node.is_known())),
        source: device.source.clone(),
        ..Gpu::default()
    };
    if !from_driver.is_empty() {
        gpu.vendor = Some(GpuVendor::Nvidia);
        gpu.name = sourced(from_driver.iter().find_map(|(_, file)| file.field("Model")), |name| Some(name.to_owned()));
    }
    let replays = directory.file("pcie_replay_count").and_then(|file| view.counter(file, File::count));
    gpu.pcie_errors.extend(replays.map(|counter| (PcieCounter::Replay, counter)));
    gpu.state.utilization_percent = parsed(directory.file("gpu_busy_percent"));
    gpu.state.memory_used = bytes("mem_info_vram_used");
    read_memory_health(directory, &mut gpu);
    let junction = directory.between("hwmon/", "/temp2_input").first().map(|&(_, file)| view.latest(file));
    gpu.state.celsius = fact(junction, |millidegrees| Some(millidegrees.parse::<i32>().ok()? / 1000));
    Some(gpu)
}
