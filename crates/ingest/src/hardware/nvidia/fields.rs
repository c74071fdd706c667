//! The values that nvidia-smi's table, `-q`, XML and CSV share, whatever each calls them.

use std::mem;

use busbw_model::{
    Bytes, Counter, Fact, Machine, PciId, PcieGen, Source,
    machine::{
        Device, FabricFault, FabricState, Gpu, GpuProcess, GpuVendor, MemorySign, NvlinkDomain, PcieCounter, Throttle,
    },
};
use itertools::Itertools;

use crate::{
    hardware::listings::Listings,
    limits,
    text::{hex, lanes, leading_number, pattern},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Driver,
    Cuda,
    Index,
    Name,
    Uuid,
    Serial,
    BusId,
    DeviceId,
    Vbios,
    Virtualization,
    CardSpeed,
    UsableSpeed,
    Speed,
    UsableWidth,
    Width,
    Errors(PcieCounter),
    Bar,
    Memory,
    MemoryUsed,
    Utilization,
    PerformanceState,
    Celsius,
    Throttle(Throttle),
    ThrottleMask,
    FabricState,
    FabricStatus,
    FabricBandwidth,
    /// One of the lines that can show a sign, told apart by a word of its name.
    Health(MemorySign, &'static str),
    RecoveryAction,
    /// A line that says whether this fault is there.
    FabricFault(FabricFault),
    FabricConfiguration,
    Clique,
    Cluster,
    Mig,
    NoProcesses,
    ProcessId,
    ProcessType,
    ProcessName,
}

/// Builds GPUs one at a time. A GPU that comes again starts another listing.
#[derive(Default)]
pub struct Inventory {
    /// The listing that is being read, with the GPUs that have ended so far.
    pub machine: Machine,
    pub gpu: Gpu,
    earlier: Listings,
    /// The last process is a display client, which disturbs no measurement.
    skips_process: bool,
    /// The halves of the GPU's NVLink domain, which come in either order.
    domain: (Option<String>, Option<u32>),
}

impl Inventory {
    pub fn set(&mut self, field: Field, value: &str, source: &Source) {
        let value = value.trim();
        if value.contains("GPU is lost") {
            self.gpu.state.lost = Fact::new(true, source);
        } else if value.contains("requires reset") {
            self.gpu.note_memory(MemorySign::ResetRequired, Fact::new(1, source));
        }
        let is_placeholder = ["N/A", "[", "Unknown", "ERR", "GPU is", "GPU req"].iter().any(|it| value.starts_with(it));
        if self.gpu.vendor.is_none() && !matches!(field, Field::Driver | Field::Cuda) {
            (self.gpu.vendor, self.gpu.source) = (Some(GpuVendor::Nvidia), source.clone());
        }
        if !is_placeholder {
            self.identity(field, value, source);
            self.link(field, value, source);
            self.state(field, value, source);
            self.health(field, value, source);
        }
        if matches!(field, Field::Index | Field::BusId) && self.is_listed() {
            self.end_listing();
        }
    }

    /// Ends the current GPU.
    pub fn next_gpu(&mut self) {
        let mut gpu = mem::take(&mut self.gpu);
        self.domain = (None, None);
        // A GPU at work, in one of its fast states, has no reason to save power on its link.
        let state = &gpu.state;
        if state.utilization_percent.value() >= Some(50) && state.performance_state.value().is_none_or(|it| it <= 2) {
            (gpu.link.loaded_speed, gpu.link.loaded_width) = (gpu.link.speed.clone(), gpu.link.width.clone());
        }
        self.machine.gpus.extend(gpu.vendor.is_some().then_some(gpu));
        if self.machine.gpus.len() > limits::GPUS_PER_HOST {
            self.end_listing();
        }
    }

    /// Puts away the GPUs that have ended so far.
    pub fn end_listing(&mut self) {
        let mut listing = mem::take(&mut self.machine);
        // People mask UUIDs with one made-up value, which must not make their GPUs one.
        if !listing.gpus.iter().filter_map(|gpu| gpu.uuid.as_ref()).all_unique() {
            listing.gpus.iter_mut().for_each(|gpu| gpu.uuid = None);
        }
        self.earlier.add(listing);
    }

    pub fn finish(mut self) -> Listings {
        self.next_gpu();
        self.end_listing();
        self.earlier
    }

    fn is_listed(&self) -> bool {
        let references = Device::Gpu(&self.gpu).references();
        references.iter().any(|reference| self.machine.gpus.find(reference).is_some())
    }

    fn identity(&mut self, field: Field, value: &str, source: &Source) {
        let (gpu, text) = (&mut self.gpu, || Fact::new(value.to_owned(), source));
        match field {
            Field::Driver if !self.machine.software.driver.is_known() => self.machine.software.driver = text(),
            Field::Cuda => self.machine.software.driver_cuda = Fact::maybe(value.parse().ok(), source),
            Field::Index => gpu.index = leading_number::<u8>(value).map(u32::from),
            Field::Name => gpu.name = text(),
            Field::Uuid if pattern!(r"^GPU-[0-9a-f-]{36}$").is_match(value) => gpu.uuid = Some(value.to_owned()),
            Field::Serial => gpu.serial = text(),
            Field::BusId => gpu.bus_id = value.parse().ok(),
            Field::DeviceId => {
                gpu.pci_id = Fact::maybe(hex(value).map(|id: u32| PciId::new(id as u16, (id >> 16) as u16)), source)
            }
            Field::Vbios => gpu.vbios = text(),
            Field::Virtualization if matches!(value, "Pass-Through" | "VGPU") => {
                self.machine.platform.virtual_machine = Fact::new(true, source);
            }
            Field::Bar => gpu.bar = mebibytes(value, source),
            Field::Memory => gpu.memory = mebibytes(value, source),
            Field::Mig => gpu.mig = Fact::new(value == "Enabled", source),
            Field::Cluster | Field::Clique => {
                match field {
                    Field::Cluster => self.domain.0 = Some(value.to_owned()),
                    _ => self.domain.1 = value.parse().ok(),
                }
                let domain = self.domain.0.as_ref().zip(self.domain.1);
                gpu.nvlink_domain =
                    Fact::maybe(domain.and_then(|(cluster, clique)| NvlinkDomain::new(cluster, clique)), source);
            }
            _ => {}
        }
    }

    fn link(&mut self, field: Field, value: &str, source: &Source) {
        let link = &mut self.gpu.link;
        let speed = || Fact::maybe(leading_number(value).and_then(PcieGen::new), source);
        match field {
            Field::CardSpeed => link.max_speed = speed(),
            Field::UsableSpeed => link.usable_speed = speed(),
            Field::Speed => link.speed = speed(),
            Field::UsableWidth => link.usable_width = Fact::maybe(lanes(value), source),
            Field::Width => link.width = Fact::maybe(lanes(value), source),
            Field::Errors(kind) => {
                self.gpu.pcie_errors.extend(leading_number(value).map(|it| (kind, Counter::once(it, source))))
            }
            _ => {}
        }
    }

    fn state(&mut self, field: Field, value: &str, source: &Source) {
        let state = &mut self.gpu.state;
        match field {
            Field::MemoryUsed => state.memory_used = mebibytes(value, source),
            Field::Utilization => state.utilization_percent = Fact::maybe(leading_number(value), source),
            Field::PerformanceState => {
                state.performance_state = Fact::maybe(leading_number(value.trim_start_matches('P')), source)
            }
            Field::Celsius => state.celsius = Fact::maybe(leading_number(value), source),
            Field::Throttle(reason) => {
                add_throttle(&mut state.throttled_by, (value == "Active").then_some(reason), source)
            }
            Field::ThrottleMask => state.throttled_by = Fact::maybe(hex(value).map(Throttle::in_mask), source),
            Field::FabricState => state.fabric = Fact::maybe(fabric_state(value), source),
            Field::FabricStatus if state.fabric.value() == Some(FabricState::Ready) && value != "Success" => {
                state.fabric = Fact::new(FabricState::Failed, source);
            }
            Field::FabricBandwidth | Field::FabricFault(_) | Field::FabricConfiguration => {
                if let Some(worse) = fabric_health(field, value).filter(|&it| Some(it) > state.fabric.value()) {
                    state.fabric = Fact::new(worse, source);
                }
            }
            Field::NoProcesses => state.processes = Fact::new(Vec::new(), source),
            Field::ProcessId | Field::ProcessType | Field::ProcessName => self.process(field, value, source),
            _ => {}
        }
    }

    fn health(&mut self, field: Field, value: &str, source: &Source) {
        let (sign, count) = match (field, value) {
            (Field::Health(sign, _), "Yes" | "No") => (sign, Some(u64::from(value == "Yes"))),
            (Field::Health(sign, _), _) => (sign, leading_number(value)),
            (Field::RecoveryAction, _) if value.contains("Reboot") => (MemorySign::RebootRequired, Some(1)),
            (Field::RecoveryAction, _) => (MemorySign::ResetRequired, Some(value.contains("Reset").into())),
            _ => return,
        };
        self.gpu.note_memory(sign, Fact::maybe(count, source));
    }

    fn process(&mut self, field: Field, value: &str, source: &Source) {
        let processes = &mut self.gpu.state.processes;
        let mut list = take_list(processes);
        match field {
            Field::ProcessId => {
                self.skips_process = false;
                list.extend(value.parse().map(|pid| GpuProcess { pid, name: None }));
            }
            Field::ProcessType if !value.contains('C') => self.skips_process = list.pop().is_some(),
            Field::ProcessName if !self.skips_process => {
                list.last_mut().into_iter().for_each(|it| it.name = Some(value.to_owned()))
            }
            _ => {}
        }
        *processes = Fact::new(list, source);
    }
}

/// Takes a list out of its fact, to be added to and put back.
pub fn take_list<T>(fact: &mut Fact<Vec<T>>) -> Vec<T> {
    match mem::take(fact) {
        Fact::Known { value, .. } => value,
        Fact::Missing(_) => Vec::new(),
    }
}

/// The quoted line is that of the last active reason.
fn add_throttle(reasons: &mut Fact<Vec<Throttle>>, active: Option<Throttle>, source: &Source) {
    if active.is_some() || !reasons.is_known() {
        *reasons = Fact::new(take_list(reasons).into_iter().chain(active).collect(), source);
    }
}

fn fabric_state(value: &str) -> Option<FabricState> {
    match value {
        "Not Started" => Some(FabricState::NotStarted),
        "In Progress" => Some(FabricState::InProgress),
        "Completed" => Some(FabricState::Ready),
        _ => None,
    }
}

/// What one line of the fabric's health finds wrong.
fn fabric_health(field: Field, value: &str) -> Option<FabricState> {
    let value = value.to_ascii_lowercase();
    let fault = match field {
        Field::FabricBandwidth => return (value == "degraded").then_some(FabricState::Degraded),
        Field::FabricFault(fault) => (value == "true").then_some(fault)?,
        _ if value.contains("partition") => FabricFault::NoPartition,
        _ if value.contains("insufficient") => FabricFault::TooFewLinks,
        _ => ["incorrect", "incompatible", "invalid"]
            .iter()
            .any(|it| value.contains(it))
            .then_some(FabricFault::Misconfigured)?,
    };
    Some(FabricState::Unhealthy(fault))
}

/// The number is whole, so a mark before three digits is a spreadsheet's grouping.
fn mebibytes(value: &str, source: &Source) -> Fact<Bytes> {
    let ungrouped = pattern!(r"^([0-9]{1,3})[.,' ]([0-9]{3})\b").replace(value, "$1$2");
    Fact::maybe(leading_number(&ungrouped).map(Bytes::mib), source)
}

/// Reads the name of a line about memory in any of its spellings. `within` has those of the sections that it is in.
pub fn health(within: &str, name: &str) -> Option<Field> {
    use MemorySign::*;
    /// Each with a word of its section. The first that fits counts.
    const LINES: [(&str, &str, MemorySign); 17] = [
        ("volatile", "dram_uncorrectable", Uncorrected),
        ("volatile", "sram_uncorrectable_parity", Uncorrected),
        ("volatile", "sram_uncorrectable", Uncorrected),
        ("volatile_double_bit", "total", Uncorrected),
        ("", "uncorrected_volatile_total", Uncorrected),
        ("", "channel_repair_pending", RepairPending),
        ("", "tpc_repair_pending", RepairPending),
        ("", "pending_page", RepairPending),
        ("retired_pages", "pending", RepairPending),
        ("remapped_rows", "pending", RepairPending),
        ("remapped_rows", "failure", RepairFailed),
        ("", "remapping_failure", RepairFailed),
        ("", "unrepairable_memory", RepairFailed),
        ("", "sram_threshold_exceeded", WornOut),
        ("", "aggregate_sram_thresholdexceeded", WornOut),
        ("", "reset_required", ResetRequired),
        ("", "reset_recommended", ResetRequired),
    ];
    let plain = |text: &str| text.to_ascii_lowercase().replace([' ', '.'], "_");
    let (within, name) = (plain(within), plain(name));
    let line = LINES.into_iter().find(|(section, word, _)| within.contains(section) && name.contains(word));
    line.map(|(_, word, sign)| Field::Health(sign, word))
        .or((name == "gpu_recovery_action").then_some(Field::RecoveryAction))
}

/// Reads a clock event's name in any of its spellings.
pub fn throttle(name: &str) -> Option<Field> {
    let name = name.to_ascii_lowercase().replace(' ', "_");
    let reasons = [
        ("applications_clocks_setting", Throttle::ApplicationClocks),
        ("sw_power_cap", Throttle::PowerCap),
        ("hw_slowdown", Throttle::HardwareSlowdown),
        ("sw_thermal_slowdown", Throttle::SoftwareThermal),
        ("hw_thermal_slowdown", Throttle::HardwareThermal),
        ("hw_power_brake_slowdown", Throttle::PowerBrake),
    ];
    reasons.into_iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, reason)| Field::Throttle(reason))
}
