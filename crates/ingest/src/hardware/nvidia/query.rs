//! `nvidia-smi -q`, whole or as `-d` and `grep` leave it.

use busbw_model::{
    BusId, LogTime, Source,
    machine::{FabricFault, PcieCounter},
};

use super::fields::{Field, Inventory, health, throttle};
use crate::{
    paste::stamp,
    reader::{Claim, Found, Line, Reader},
    text::{leading_number, pattern},
};

#[derive(Default)]
pub struct Query {
    inventory: Inventory,
    /// The last line without a value. Indentation is not to be trusted, so nesting is ignored.
    heading: String,
    /// Among the ECC errors since the last reset, and not those of the GPU's whole life.
    is_volatile: bool,
    /// The fields of a GPU that came without its address line.
    seen: Vec<Field>,
    has_address: bool,
    attached: Option<usize>,
    /// The index that `-i` gave the listing's first GPU.
    first_index: u32,
    taken_at: Option<LogTime>,
    command: Option<String>,
}

impl Reader for Query {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        let text = line.text.trim();
        if text.contains("=NVSMI LOG=") || self.command.as_deref() != line.command {
            self.next_listing(line);
        }
        let Some((key, value)) = text.split_once(" :") else { return self.heading(text, line) };
        let key = key.trim_end();
        if key == "Timestamp" && !self.has_address {
            self.taken_at = stamp::time(value);
        }
        if key == "Attached GPUs" {
            self.attached = leading_number(value);
            return Claim::Mine;
        }
        let is_inside = self.has_address
            || !self.heading.is_empty()
            || self.command.as_ref().is_some_and(|it| it.contains("nvidia-smi"));
        let within =
            if self.is_volatile && self.heading == "Double Bit" { "Volatile Double Bit" } else { &self.heading };
        let known =
            field(&self.heading, key, value.trim()).or_else(|| health(Some(within).filter(|_| is_inside)?, key));
        let Some(field) = known.filter(|field| is_inside || *field == Field::Driver) else {
            return Claim::NotMine;
        };
        if !self.has_address && self.seen.contains(&field) && is_once_per_gpu(field) {
            self.next_gpu();
        }
        if !self.seen.contains(&field) {
            self.seen.push(field);
        }
        // Only counters need the time, by which their readings are ordered.
        let (source, taken_at) = (line.source(), self.taken_at.filter(|_| matches!(field, Field::Errors(_))));
        self.inventory.set(field, value, &Source { time: taken_at.or(source.time), ..source });
        Claim::Mine
    }

    fn finish(mut self: Box<Self>) -> Vec<Found> {
        self.number_gpus();
        self.inventory.finish().found("nvidia-smi -q")
    }
}

impl Query {
    fn heading(&mut self, text: &str, line: &Line<'_>) -> Claim {
        if let Some(address) = text.strip_prefix("GPU ").filter(|address| address.parse::<BusId>().is_ok()) {
            self.next_gpu();
            self.has_address = true;
            self.inventory.set(Field::BusId, address, &line.source());
            return Claim::Mine;
        }
        self.is_volatile = text == "Volatile" || self.is_volatile && text.ends_with(" Bit");
        self.heading.clear();
        if self.has_address || HEADINGS.contains(&text) {
            self.heading.push_str(text);
        }
        Claim::NotMine
    }

    fn next_gpu(&mut self) {
        self.inventory.next_gpu();
        self.seen.clear();
    }

    fn next_listing(&mut self, line: &Line<'_>) {
        self.number_gpus();
        let selected = line.command.and_then(|command| pattern!(r"(?:-i|--id)[ =]?(\d+)\b").captures(command));
        self.inventory.end_listing();
        self.first_index = selected.and_then(|found| found[1].parse::<u8>().ok()).map_or(0, u32::from);
        (self.command, self.attached, self.has_address) = (line.command.map(str::to_owned), None, false);
        self.taken_at = None;
        self.heading.clear();
    }

    /// The listing is in index order, which tells the indices if no GPU was left out.
    fn number_gpus(&mut self) {
        self.next_gpu();
        let gpus = &mut self.inventory.machine.gpus;
        if self.attached == Some(gpus.len()) || !self.has_address {
            gpus.iter_mut().zip(self.first_index..).for_each(|(gpu, index)| gpu.index = Some(index));
        }
    }
}

/// The headings that start an excerpt.
const HEADINGS: [&str; 13] = [
    "BAR1 Memory Usage",
    "Clocks Event Reasons",
    "Clocks Throttle Reasons",
    "Fabric",
    "FB Memory Usage",
    "GPU Link Info",
    "Health",
    "Link Width",
    "MIG Mode",
    "PCIe Generation",
    "Remapped Rows",
    "Retired Pages",
    "Volatile",
];

fn is_once_per_gpu(field: Field) -> bool {
    !matches!(field, Field::Driver | Field::Cuda | Field::ProcessId | Field::ProcessType | Field::ProcessName)
}

fn field(heading: &str, key: &str, value: &str) -> Option<Field> {
    Some(match (heading, key) {
        (_, "Driver Version") if value.starts_with(|c: char| c.is_ascii_digit()) => Field::Driver,
        (_, "CUDA Version") => Field::Cuda,
        (_, "Product Name") => Field::Name,
        (_, "GPU UUID") => Field::Uuid,
        ("", "Serial Number") => return None,
        (_, "Serial Number") => Field::Serial,
        (_, "VBIOS Version") => Field::Vbios,
        (_, "Virtualization Mode" | "Virtualization mode") => Field::Virtualization,
        (_, "Device Id") => Field::DeviceId,
        (_, "Bus Id") => Field::BusId,
        ("PCIe Generation", "Max") => Field::UsableSpeed,
        ("PCIe Generation", "Current") => Field::Speed,
        ("PCIe Generation", "Device Max") => Field::CardSpeed,
        ("Link Width", "Max") => Field::UsableWidth,
        ("Link Width", "Current") => Field::Width,
        (_, "Replays Since Reset" | "Replays since reset") => Field::Errors(PcieCounter::Replay),
        (_, "Replay Number Rollovers") => Field::Errors(PcieCounter::ReplayRollover),
        (_, "Performance State") => Field::PerformanceState,
        ("FB Memory Usage", "Total") => Field::Memory,
        ("FB Memory Usage", "Used") => Field::MemoryUsed,
        ("BAR1 Memory Usage", "Total") => Field::Bar,
        ("Utilization", "Gpu" | "GPU") => Field::Utilization,
        (_, "GPU Current Temp") => Field::Celsius,
        ("Fabric", "State") => Field::FabricState,
        ("Fabric", "Status") => Field::FabricStatus,
        ("Health", "Bandwidth") => Field::FabricBandwidth,
        (_, "Route Recovery in progress") => Field::FabricFault(FabricFault::RouteRecovery),
        (_, "Route Unhealthy") => Field::FabricFault(FabricFault::RouteUnhealthy),
        (_, "Access Timeout Recovery") => Field::FabricFault(FabricFault::TimeoutRecovery),
        (_, "Incorrect Configuration") => Field::FabricConfiguration,
        (_, "CliqueId") => Field::Clique,
        (_, "ClusterUUID") => Field::Cluster,
        ("MIG Mode", "Current") => Field::Mig,
        (_, "Processes") if value == "None" => Field::NoProcesses,
        ("Processes", "Process ID") => Field::ProcessId,
        ("Processes", "Type") => Field::ProcessType,
        ("Processes", "Name") => Field::ProcessName,
        _ if value.ends_with("Active") => throttle(key)?,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use busbw_model::{
        Bytes, Lanes, PcieGen,
        machine::{FabricState, Throttle},
    };

    use crate::hardware::host;

    const SYNTHETIC: &str = "==============NVSMI LOG==============
        Driver Version : 550.54.15
        Attached GPUs : 1
        GPU 00000000:3B:00.0
        Product Name : NVIDIA H100 80GB HBM3
        PCI
        Device Id : 0x233010DE
        PCIe Generation
        Max : 5
        Current : 3
        Link Width
        Max : 16x
        Current : 8x
        Performance State : P0
        Clocks Event Reasons
        SW Power Cap : Not Active
        HW Thermal Slowdown : Active
        Clocks Event Reasons Counters
        SW Thermal Slowdown : 0 us
        Utilization
        GPU : 97 %
        Fabric
        State : In Progress
        Status : N/A
        Processes
        Process ID : 11
        Type : G
        Name : Xorg
        Process ID : 12
        Type : C
        Name : python";

    #[test]
    fn a_listing_needs_no_indentation() {
        let machine = host(SYNTHETIC);
        let [gpu] = &machine.gpus[..] else { panic!("{:?}", machine.gpus) };
        assert_eq!((gpu.index, gpu.model()), (Some(0), Some("H100 SXM")));
        assert_eq!((gpu.link.loaded_speed.value(), gpu.link.width.value()), (Some(PcieGen::Gen3), Some(Lanes::X8)));
        assert_eq!(gpu.state.throttled_by.get().unwrap(), &[Throttle::HardwareThermal]);
        assert_eq!(gpu.state.fabric.value(), Some(FabricState::InProgress));
        let [process] = &gpu.state.processes.get().unwrap()[..] else { panic!("{:?}", gpu.state) };
        assert_eq!((process.pid, process.name.as_deref()), (12, Some("python")));
    }

    #[test]
    fn an_idle_gpu_s_link_is_not_its_loaded_link() {
        assert!(!host(&SYNTHETIC.replace("97 %", "0 %")).gpus[0].link.loaded_speed.is_known());
    }

    #[test]
    fn each_repeat_in_an_excerpt_is_the_next_gpu() {
        let machine = host("BAR1 Memory Usage\nTotal : 256 MiB\n--\nBAR1 Memory Usage\nTotal : 32768 MiB");
        let bars: Vec<_> = machine.gpus.iter().map(|gpu| (gpu.index.unwrap(), gpu.bar.value().unwrap())).collect();
        assert_eq!(bars, [(0, Bytes::mib(256)), (1, Bytes::gib(32))]);
    }
}
