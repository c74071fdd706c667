//! `nvidia-smi -L`, and what prints under the same lines: `nvlink -s`, `-e` and `-R`, and `pci -gErrCnt`.

use busbw_model::{
    Bandwidth, BusId, Conflicts, Counter, Fact, Machine, Merge, Source,
    machine::{DeviceRef, GpuPort, GpuPortCounter, GpuPortState, HostEvent, PcieCounter, Peer},
};
use itertools::Itertools;

use super::fields::{Field, Inventory};
use crate::{
    reader::{Claim, Found, Line, Reader, claim},
    text::pattern,
};

#[derive(Default)]
pub struct Links {
    inventory: Inventory,
}

impl Reader for Links {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        let text = line.text.trim();
        claim(if text.starts_with("GPU ") {
            self.gpus(text, line)
        } else if text.starts_with("Link ") {
            self.port(text, line)
        } else {
            self.other(text, line)
        })
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        let found = |mut machine: Machine| {
            tell_switches(&mut machine);
            let has_ports = machine.gpus.iter().any(|gpu| !gpu.ports.is_empty());
            let has_counters = machine.gpus.iter().any(|gpu| !gpu.pcie_errors.is_empty());
            let format = match (has_ports, has_counters) {
                (true, _) => "nvidia-smi nvlink",
                (false, true) => "nvidia-smi pci",
                (false, false) => "nvidia-smi -L",
            };
            Found::host(format, machine)
        };
        self.inventory.finish().machines().map(found).collect()
    }
}

impl Links {
    /// A paste outside a code block runs the whole list into one line.
    fn gpus(&mut self, text: &str, line: &Line<'_>) -> Option<()> {
        let entries = pattern!(r"GPU (\d+): ([^()]+?(?:\([^():]*\))?) \(UUID: ?([^)]*)(?:\)|$)").captures_iter(text);
        entries
            .map(|entry| {
                let source = Source::new(line.file.clone(), Some(line.number), &entry[0]);
                self.inventory.next_gpu();
                let values = [Field::Index, Field::Name, Field::Uuid].into_iter().zip(entry.extract::<3>().1);
                values.for_each(|(field, value)| self.inventory.set(field, value, &source));
            })
            .last()
    }

    fn port(&mut self, text: &str, line: &Line<'_>) -> Option<()> {
        let (number, value) = text.strip_prefix("Link ")?.split_once(':')?;
        let (number, source) = (u32::from(number.parse::<u8>().ok()?), line.source());
        let mut port = GpuPort::default();
        describe_port(&mut port, value.trim(), &source)?;
        // Output through grep has lost its GPUs' lines, so links that start over are the next GPU's.
        let ports = &self.inventory.gpu.ports;
        let is_told = |known: &GpuPort| {
            known.state.is_known() && port.state.is_known()
                || port.errors.keys().any(|kind| known.errors.contains_key(kind))
        };
        let starts_over = ports.keys().next_back() > Some(&number) && ports.get(&number).is_some_and(is_told);
        if starts_over || self.inventory.gpu.index.is_none() {
            let index = self.inventory.gpu.index.map_or(0, |index| index + 1);
            self.inventory.next_gpu();
            self.inventory.set(Field::Index, &index.to_string(), &source);
        }
        let known = self.inventory.gpu.ports.entry(number).or_default();
        // Two of the tool's counters may be of one kind, and are no series.
        known.errors.append(&mut port.errors);
        known.merge(port, &mut Conflicts::default());
        Some(())
    }

    fn other(&mut self, text: &str, line: &Line<'_>) -> Option<()> {
        let index = self.inventory.gpu.index?;
        if text.contains("all links are inActive") {
            let event = HostEvent::NvlinksAllInactive(DeviceRef::GpuIndex(index));
            self.inventory.machine.events.record(event, &line.source());
            return Some(());
        }
        if text.starts_with("MIG ") && text.contains("(UUID: MIG-") {
            self.inventory.set(Field::Mig, "Enabled", &line.source());
            return Some(());
        }
        let (name, count) = text.split_once(':')?;
        self.inventory.set(Field::Errors(pcie_counter(name)?), count, &line.source());
        Some(())
    }
}

fn describe_port(port: &mut GpuPort, value: &str, source: &Source) -> Option<()> {
    if let Some(rate) = value.strip_suffix("GB/s") {
        port.speed =
            Fact::new(Bandwidth(rate.trim().parse().ok().filter(|rate: &f64| (1.0..1e4).contains(rate))?), source);
        port.state = Fact::new(GpuPortState::Active, source);
    } else if value.contains("inactive") {
        port.state = Fact::new(GpuPortState::Inactive, source);
    } else if value.eq_ignore_ascii_case("<sleep>") {
        port.state = Fact::new(GpuPortState::Asleep, source);
    } else if let Some(remote) = value.strip_prefix("Remote Device ") {
        let (address, far_port) = remote.split_once(": Link ").unwrap_or((remote, ""));
        let peer = address.parse().map_or(Peer::Switch(None), |address| Peer::Gpu(DeviceRef::Address(address)));
        (port.peer, port.peer_port) = (Fact::new(peer, source), Fact::maybe(far_port.parse().ok(), source));
    } else if let Some(rate) = value.strip_prefix("Effective BER:") {
        port.bit_error_rate = Fact::maybe(rate.trim().parse().ok(), source);
    } else {
        let (name, count) = value.rsplit_once(':')?;
        port.errors.insert(port_counter(name)?, Counter::once(count.trim().parse().ok()?, source));
    }
    Some(())
}

fn port_counter(name: &str) -> Option<GpuPortCounter> {
    Some(match name {
        "Replay Errors" => GpuPortCounter::Replay,
        "Recovery Errors" | "Link recovery successful events" => GpuPortCounter::Recovery,
        "Link recovery failed events" => GpuPortCounter::FailedRecovery,
        "CRC Errors" | "CRC FLIT Errors" => GpuPortCounter::Crc,
        "ECC Errors" => GpuPortCounter::Ecc,
        "Effective Errors" => GpuPortCounter::Uncorrected,
        "Malformed packet Errors" | "Malformed Packet Errors" => GpuPortCounter::Malformed,
        "Buffer overrun Errors" => GpuPortCounter::Overrun,
        "Rx Errors" => GpuPortCounter::Receive,
        "Rx remote Errors" => GpuPortCounter::Remote,
        "Rx General Errors" => GpuPortCounter::HeaderMismatch,
        "Local link integrity Errors" => GpuPortCounter::Integrity,
        "Symbol Errors" => GpuPortCounter::Symbol,
        _ => return None,
    })
}

fn pcie_counter(name: &str) -> Option<PcieCounter> {
    Some(match name {
        "REPLAY_COUNTER" => PcieCounter::Replay,
        "REPLAY_ROLLOVER_COUNTER" => PcieCounter::ReplayRollover,
        "L0_TO_RECOVERY_COUNTER" => PcieCounter::Recovery,
        "NAKS_RECEIVED" => PcieCounter::NakReceived,
        "NAKS_SENT" => PcieCounter::NakSent,
        "RECEIVER_ERROR" => PcieCounter::ReceiverError,
        "BAD_TLP" => PcieCounter::BadTlp,
        "BAD_DLLP" => PcieCounter::BadDllp,
        "LCRC_ERROR" => PcieCounter::Lcrc,
        "NON_FATAL_ERROR" => PcieCounter::NonFatal,
        "FATAL_ERROR" => PcieCounter::Fatal,
        _ => return None,
    })
}

/// `-R` does not say what the far end is. No GPU is its own peer, so one that a whole board links to is a switch.
fn tell_switches(machine: &mut Machine) {
    let remote = |port: &GpuPort| match port.peer.get()? {
        Peer::Gpu(DeviceRef::Address(address)) => Some(*address),
        _ => None::<BusId>,
    };
    let linked_from = machine.gpus.iter().flat_map(|gpu| gpu.ports.values().filter_map(remote).unique()).counts();
    let board = machine.gpus.len().clamp(2, 8);
    for port in machine.gpus.iter_mut().flat_map(|gpu| gpu.ports.values_mut()) {
        if let Some(switch) = remote(port).filter(|address| linked_from[address] >= board) {
            port.peer.suppose(Peer::Switch(Some(switch)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::{address, host};

    #[test]
    fn state_peers_and_errors_of_one_port_come_together() {
        let machine = host(
            "GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-x)\nLink 0: 25 GB/s\nLink 1: <inactive>
             GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-x)\nLink 0: Remote Device 00000000:C4:00.0: Link 34
             Link 0: CRC Errors: 12
             GPU 1: NVIDIA A100-SXM4-80GB (UUID: GPU-x)\nLink 0: Remote Device 00000000:C4:00.0: Link 35",
        );
        let ports = &machine.gpus[0].ports;
        assert_eq!((machine.gpus.len(), ports[&1].state.value()), (2, Some(GpuPortState::Inactive)));
        assert_eq!(ports[&0].peer.get(), Some(&Peer::Switch(Some(address("c4:00.0")))));
        assert_eq!((ports[&0].peer_port.value(), ports[&0].errors[&GpuPortCounter::Crc].total), (Some(34), 12));
    }

    #[test]
    fn one_masked_uuid_does_not_make_gpus_one() {
        let entry = |index| format!("GPU {index}: NVIDIA L4 (UUID: GPU-00000000-0000-0000-0000-000000000000) ");
        assert_eq!(host(&(0..3).map(entry).join("")).gpus.len(), 3);
    }

    #[test]
    fn links_that_start_over_are_the_next_gpu_s() {
        let machine = host("Link 0: 25 GB/s\nLink 1: 25 GB/s\nLink 0: 25 GB/s\nLink 1: <inactive>");
        assert_eq!(machine.gpus.iter().map(|gpu| gpu.working_ports()).collect_vec(), [2, 1]);
    }

    #[test]
    fn two_readings_of_a_counter_show_its_growth() {
        let reading = |count| format!("GPU 0: NVIDIA L4 (UUID: GPU-x)\n    REPLAY_COUNTER: {count}\n");
        let machine = host(&(reading(5) + &reading(905)));
        assert_eq!(machine.gpus[0].pcie_errors[&PcieCounter::Replay].growth(), Some(900));
    }
}
