//! The topology and xGMI tables of `rocm-smi` and `amd-smi`.

use std::collections::BTreeMap;

use busbw_model::{
    Conflicts, Fact, LineRate, Machine, Merge, NumaNode, PciId, Source,
    catalog::vendor,
    machine::{DeviceRef, Gpu, GpuArch, GpuPort, GpuPortState, GpuVendor, HostEvent, P2pStatus, Pair, PathLabel, Peer},
};

use super::{add_gpu, found};
use crate::{
    capture::kfd::is_relayed,
    reader::{Claim, Found, Line, Reader, claim},
    text::{hex, leading_number, pattern},
};

#[derive(Default)]
pub struct Smi {
    machine: Machine,
    /// The columns of the matrix that is being read.
    columns: Vec<DeviceRef>,
    table: Table,
    is_amd_smi: bool,
    /// The GPUs of rocm-smi's summary, by their nodes in the kernel.
    nodes: BTreeMap<u32, DeviceRef>,
}

/// What a matrix's cells are, where they do not tell by themselves.
#[derive(Clone, Copy, Default, PartialEq)]
enum Table {
    Access,
    Weight,
    Bandwidth,
    #[default]
    Other,
}

impl Reader for Smi {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        let text = line.text.trim();
        let is_title = |title| text.starts_with("==") && text.contains(title);
        if text.ends_with(" TABLE:") || is_title("between two GPUs") || is_title("= Bandwidth =") {
            self.table = match () {
                () if text.starts_with("ACCESS") || text.contains("accessibility") => Table::Access,
                () if text.starts_with("WEIGHT") || text.contains("Weight") => Table::Weight,
                () if text.starts_with("NUMA BW") || text.contains("Bandwidth") => Table::Bandwidth,
                () => Table::Other,
            };
            self.is_amd_smi |= text.ends_with(':');
            return Claim::Mine;
        }
        if !text.starts_with(|c: char| c == 'G' || c.is_ascii_digit()) {
            return Claim::NotMine;
        }
        let words: Vec<&str> = text.split_whitespace().collect();
        if let Some(columns) = words.iter().map(|word| device(word)).collect() {
            self.columns = columns;
            return Claim::NotMine;
        }
        claim(
            self.matrix_row(&words, line).or_else(|| self.xgmi_row(&words, line)).or_else(|| self.property(text, line)),
        )
    }

    fn finish(mut self: Box<Self>) -> Vec<Found> {
        if self.nodes.len() == self.machine.gpus.len() {
            for gpu in self.machine.gpus.iter_mut() {
                gpu.rocm_index = self.nodes.values().position(|it| gpu.is(it)).map(|place| place as u32);
            }
        }
        found(if self.is_amd_smi { "amd-smi" } else { "rocm-smi" }, self.machine)
    }
}

impl Smi {
    fn matrix_row(&mut self, words: &[&str], line: &Line<'_>) -> Option<()> {
        let (row, cells) = words.split_first()?;
        let row = device(row).filter(|row| self.columns.contains(row))?;
        let is_link_type = cells.iter().any(|cell| matches!(*cell, "XGMI" | "PCIE"));
        if !is_link_type && self.table == Table::Other {
            return None;
        }
        let source = line.source();
        for (column, &cell) in self.columns.clone().into_iter().zip(cells) {
            self.add(gpu(&column, &source));
            if column <= row {
                continue;
            }
            let mut pair = Pair::default();
            match cell {
                "XGMI" => (pair.xgmi, pair.path) = (Fact::new(true, &source), Fact::new(PathLabel::Xgmi, &source)),
                "PCIE" => pair.xgmi = Fact::new(false, &source),
                "True" | "ENABLED" => pair.p2p = Fact::new(P2pStatus::Ok, &source),
                "False" | "DISABLED" => pair.p2p = Fact::new(P2pStatus::Unsupported, &source),
                _ => pair.xgmi_links = Fact::maybe(direct_links(self.table, cell), &source),
            }
            self.machine.pairs.entry((row.clone(), column)).or_default().merge(pair, &mut Conflicts::default());
        }
        Some(())
    }

    /// A row of `amd-smi xgmi`: a link's rate, or each link's state.
    fn xgmi_row(&mut self, words: &[&str], line: &Line<'_>) -> Option<()> {
        let [index, address, values @ ..] = words else { return None };
        let source = line.source();
        let mut gpu = Gpu { bus_id: Some(address.parse().ok()?), ..gpu(&device(index)?, &source) };
        if let [_, "Gb/s", rate, "Gb/s", "XGMI", ..] = values {
            gpu.link_speed = Fact::new(LineRate(rate.parse::<u32>().ok()?.into()).bandwidth(), &source);
        } else if !values.is_empty() && values.iter().all(|state| matches!(*state, "U" | "D" | "X")) {
            // X is a port that this board does not use.
            for (number, &state) in (0..).zip(values).filter(|(_, state)| **state != "X") {
                let state = if state == "U" { GpuPortState::Active } else { GpuPortState::Inactive };
                gpu.ports.insert(number, GpuPort { state: Fact::new(state, &source), ..GpuPort::default() });
            }
        } else if values.iter().position(|&cell| cell == "SELF") == gpu.index.map(|own| own as usize) {
            // Since ROCm 7.1, one cell for each peer, such as `U/D`. The table of ports says the same in more detail.
            let has_ports = self.machine.gpus.find(&device(index)?).is_some_and(|known| !known.ports.is_empty());
            let is_linked =
                |(_, cell): &(u32, &&str)| !has_ports && cell.split('/').any(|state| matches!(state, "U" | "D"));
            for (peer, cell) in (0..).zip(values).filter(is_linked) {
                gpu.bundles
                    .insert(Peer::Gpu(DeviceRef::GpuIndex(peer)), Fact::new(cell.matches('U').count() as u32, &source));
            }
        } else {
            return None;
        }
        self.is_amd_smi = true;
        self.add(gpu);
        Some(())
    }

    /// A line of rocm-smi's `--show...` lists, or a row of its summary.
    fn property(&mut self, text: &str, line: &Line<'_>) -> Option<()> {
        let listed = pattern!(r"^GPU[ \[](\d+)\]?\s*: (?:\(Topology\) )?([^:]+):\s*(.*)").captures(text);
        let summary = || pattern!(r"^(\d+)\s+(\d+)\s+(0x[0-9a-f]{4}),\s+\d+\s").captures(text);
        let (index, key, value) = match listed.map(|found| found.extract()) {
            Some((_, [index, key, value])) => (index, key.to_ascii_lowercase(), value),
            None => {
                let (_, [index, node, id]) = summary()?.extract();
                self.nodes.insert(node.parse().ok()?, DeviceRef::GpuIndex(index.parse::<u8>().ok()?.into()));
                (index, "device id".to_owned(), id)
            }
        };
        let (reference, source) = (DeviceRef::GpuIndex(index.parse::<u8>().ok()?.into()), line.source());
        let mut gpu = gpu(&reference, &source);
        match key.as_str() {
            "numa node" => gpu.numa_node = Fact::maybe(leading_number(value).map(NumaNode), &source),
            "pci bus" => gpu.bus_id = value.parse().ok(),
            "card series" | "device name" => gpu.name = Fact::new(value.to_owned(), &source),
            "device id" => gpu.pci_id = Fact::maybe(hex(value).map(|id| PciId::new(vendor::AMD_GPU, id)), &source),
            "gfx version" => gpu.arch = Fact::maybe(hex(value.trim_start_matches("gfx")).map(GpuArch::Gfx), &source),
            "xgmi error count" if value.starts_with("No errors") => {}
            "xgmi error count" if value.contains("detected") => {
                self.machine.events.record(HostEvent::XgmiErrors { gpu: reference, uncorrected: false }, &source);
            }
            _ => return None,
        }
        self.add(gpu);
        Some(())
    }

    fn add(&mut self, gpu: Gpu) {
        add_gpu(&mut self.machine, gpu);
    }
}

/// What a cell tells of the links between two GPUs, if xGMI joins them: a weight of several hops, or `50000-200000`.
fn direct_links(table: Table, cell: &str) -> Option<u32> {
    match table {
        Table::Weight => cell.parse().is_ok_and(is_relayed).then_some(0),
        Table::Bandwidth => {
            let (one, all) = cell.split_once('-')?;
            all.parse::<u32>().ok()?.checked_div(one.parse().ok()?).filter(|&count| count <= 16)
        }
        Table::Access | Table::Other => None,
    }
}

fn device(word: &str) -> Option<DeviceRef> {
    match word.strip_prefix("GPU") {
        Some(index) => Some(DeviceRef::GpuIndex(index.parse::<u8>().ok()?.into())),
        None => word.parse().ok().filter(|_| word.contains('.')).map(DeviceRef::Address),
    }
}

fn gpu(reference: &DeviceRef, source: &Source) -> Gpu {
    Gpu { vendor: Some(GpuVendor::Amd), ..Gpu::known_as(reference, source) }
}

#[cfg(test)]
mod tests {
    use busbw_model::{Bandwidth, machine::Device};

    use super::*;
    use crate::hardware::host;

    #[test]
    fn rocm_smi_tells_xgmi_from_pcie() {
        let machine = host(
            "=== Weight between two GPUs ===\nGPU0 GPU1 GPU2\nGPU0 0 15 40
             === Link Type between two GPUs ===\nGPU0 GPU1 GPU2\nGPU0 0 XGMI PCIE\nGPU1 XGMI 0 PCIE
             GPU[2] : (Topology) Numa Node: 1\nGPU[2] : Card series: AMD Instinct MI210",
        );
        let xgmi = |other| machine.pair(Device::Gpu(&machine.gpus[0]), Device::Gpu(&machine.gpus[other])).xgmi.value();
        assert_eq!([1, 2].map(xgmi), [Some(true), Some(false)]);
        assert_eq!((machine.gpus[2].numa_node.value(), machine.gpus[2].model()), (Some(NumaNode(1)), Some("MI210")));
    }

    #[test]
    fn amd_smi_gives_link_rates_and_states() {
        let machine = host(
            "LINK METRIC TABLE:\nGPU0 0000:0c:00.0 32 Gb/s 512 Gb/s XGMI
             XGMI LINK STATUS:\nGPU0 0000:0c:00.0 X U D",
        );
        let gpu = &machine.gpus[0];
        let states: Vec<_> = gpu.ports.iter().map(|(number, port)| (*number, port.state.value().unwrap())).collect();
        assert_eq!(states, [(1, GpuPortState::Active), (2, GpuPortState::Inactive)]);
        assert_eq!(gpu.link_speed.value(), Some(Bandwidth(64.0)));
    }

    #[test]
    fn amd_smi_s_matrix_of_states_counts_the_working_links_to_each_peer() {
        let machine = host("XGMI LINK STATUS:\nbdf GPU0 GPU1 GPU2 GPU3\nGPU0 0000:0c:00.0 SELF U/U D N/A");
        let links: Vec<_> = machine.gpus[0].bundles.iter().map(|(peer, count)| (peer.clone(), count.value())).collect();
        let peer = |index| Peer::Gpu(DeviceRef::GpuIndex(index));
        assert_eq!(links, [(peer(1), Some(2)), (peer(2), Some(0))]);
    }
}
