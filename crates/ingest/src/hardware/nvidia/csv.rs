//! `nvidia-smi --query-gpu=... --format=csv`. Without its heading, the command tells the columns.

use super::fields::{Field, Inventory, health, throttle};
use crate::{
    reader::{Claim, Found, Line, Reader, claim},
    separator::Separator,
    text::{after, pattern},
};

#[derive(Default)]
pub struct Csv {
    inventory: Inventory,
    separator: Separator,
    columns: Vec<Option<Field>>,
    rows: u32,
    command: Option<String>,
}

impl Reader for Csv {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        if self.command.as_deref() != line.command {
            self.command = line.command.map(str::to_owned);
            let asked = line.command.and_then(|command| after(command, "--query-gpu")?.get(1..)?.split(" -").next());
            self.start(Separator::Comma, asked.map(|names| names.split(',').map(field).collect()).unwrap_or_default());
        }
        claim(self.heading(line.text.trim()).or_else(|| self.row(line)))
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        self.inventory.finish().found("nvidia-smi CSV")
    }
}

impl Csv {
    fn start(&mut self, separator: Separator, columns: Vec<Option<Field>>) {
        (self.separator, self.columns, self.rows) = (separator, columns, 0);
    }

    fn heading(&mut self, text: &str) -> Option<()> {
        let is_name = |c: char| c.is_ascii_alphanumeric() || "._,; []%/\"".contains(c);
        let starts_as_name = text.trim_start_matches(['"', ' ']).starts_with(char::is_alphabetic);
        // Every telling heading has one of these, and most other lines need not be split.
        if !starts_as_name || !text.chars().all(is_name) || !pattern!(r"(?i)[._]|uuid|pstate").is_match(text) {
            return None;
        }
        let separator = Separator::of(text);
        let columns: Vec<_> = separator.cells(text).iter().map(|name| field(name)).collect();
        // `index` and `name` alone head many tables that are not this one.
        columns.iter().flatten().find(|field| !matches!(field, Field::Index | Field::Name))?;
        // `lsblk` and its like print a UUID column in capitals, aligned with spaces.
        (!text.contains("UUID") || text.contains('.')).then(|| self.start(separator, columns))
    }

    fn row(&mut self, line: &Line<'_>) -> Option<()> {
        if self.columns.is_empty() {
            return None;
        }
        let values = self.separator.cells(line.text);
        let fields = || self.columns.iter().zip(&values).filter_map(|(field, value)| Some(((*field)?, value)));
        if values.len() != self.columns.len() || !fields().all(|(field, value)| fits(field, value)) {
            // A loop may print a date or an error between its readings. Rows that any prose could pass for end there.
            if self.rows > 0 && self.columns.iter().flatten().filter(|field| is_number(**field)).count() < 2 {
                self.columns.clear();
            }
            self.rows = 0;
            return None;
        }
        let source = line.source();
        fields().for_each(|(field, value)| self.inventory.set(field, value, &source));
        if self.inventory.gpu.index.is_none() && self.inventory.gpu.bus_id.is_none() {
            // In a loop, rows without an index do not tell the GPUs apart.
            let is_loop = self.command.as_ref().is_some_and(|it| it.contains(" -l") || it.contains("--loop"));
            self.inventory.set(Field::Index, &if is_loop { 0 } else { self.rows }.to_string(), &source);
        }
        self.rows = self.rows.saturating_add(1);
        self.inventory.next_gpu();
        Some(())
    }
}

fn is_number(field: Field) -> bool {
    use Field::{BusId, Driver, Index, Speed, UsableSpeed, UsableWidth, Width};
    matches!(field, Index | BusId | Speed | Width | UsableSpeed | UsableWidth | Driver)
}

fn fits(field: Field, value: &str) -> bool {
    !is_number(field) || value.starts_with(|c: char| c.is_ascii_digit() || c == '[' || c == 'N')
}

fn field(heading: &str) -> Option<Field> {
    let name = heading.split(" [").next()?.trim().trim_matches(['"', '\'']).to_ascii_lowercase();
    Some(match &*name {
        "index" => Field::Index,
        "name" | "gpu_name" => Field::Name,
        "uuid" | "gpu_uuid" => Field::Uuid,
        "pci.bus_id" | "gpu_bus_id" => Field::BusId,
        "pci.device_id" => Field::DeviceId,
        "driver_version" => Field::Driver,
        "serial" | "gpu_serial" => Field::Serial,
        "vbios_version" => Field::Vbios,
        "pcie.link.gen.max" => Field::UsableSpeed,
        "pcie.link.gen.gpumax" => Field::CardSpeed,
        "pcie.link.gen.current" | "pcie.link.gen.gpucurrent" => Field::Speed,
        "pcie.link.width.max" => Field::UsableWidth,
        "pcie.link.width.current" => Field::Width,
        "memory.total" => Field::Memory,
        "memory.used" => Field::MemoryUsed,
        "utilization.gpu" => Field::Utilization,
        "pstate" => Field::PerformanceState,
        "temperature.gpu" => Field::Celsius,
        "fabric.state" => Field::FabricState,
        "fabric.status" => Field::FabricStatus,
        "fabric.cliqueid" => Field::Clique,
        "fabric.clusteruuid" => Field::Cluster,
        "mig.mode.current" => Field::Mig,
        "clocks_throttle_reasons.active" | "clocks_event_reasons.active" => Field::ThrottleMask,
        _ if name.starts_with("clocks_") && !name.contains("counters") => throttle(&name)?,
        _ => health(&name, &name)?,
    })
}

#[cfg(test)]
mod tests {
    use busbw_model::{Bytes, Lanes, PcieGen};

    use crate::hardware::host;

    #[test]
    fn the_heading_names_the_columns_and_prose_ends_the_rows() {
        let machine = host(
            "name, power.draw [W], pcie.link.width.current
             NVIDIA L4, 31.2 W, 16
             NVIDIA L4, 30.9 W, 4
             So, as you see, the second is odd",
        );
        let widths: Vec<_> =
            machine.gpus.iter().map(|gpu| (gpu.index.unwrap(), gpu.link.width.value().unwrap())).collect();
        assert_eq!(widths, [(0, Lanes::X16), (1, Lanes::X4)]);
    }

    #[test]
    fn a_slow_sample_at_the_start_of_a_load_does_not_count() {
        let machine = host("index, utilization.gpu [%], pcie.link.gen.current\n0, 60 %, 1\n0, 99 %, 4\n0, 0 %, 1");
        assert_eq!(machine.gpus[0].link.loaded_speed.value(), Some(PcieGen::Gen4));
    }

    #[test]
    fn a_spreadsheet_s_copy_gives_the_same_gpu() {
        for copy in [
            "index, name, memory.total [MiB], pcie.link.width.current\n3, NVIDIA L4, 23034 MiB, 8",
            "index; name; memory.total [MiB]; pcie.link.width.current\n3; NVIDIA L4;23.034;8",
            "index\t name\t memory.total [MiB]\t pcie.link.width.current\n3.0\t NVIDIA L4\t23034.0\t8.0",
            "\"Index\",\" Name\",\" Memory.Total [MiB]\",\" PCIE.LINK.WIDTH.CURRENT\"\n\"3\",\" NVIDIA L4\",\"23,034\",\"8\"",
        ] {
            let gpu = &host(copy).gpus[0];
            assert_eq!(
                (gpu.index, gpu.model(), gpu.memory.value(), gpu.link.width.value()),
                (Some(3), Some("L4"), Some(Bytes::mib(23034)), Some(Lanes::X8)),
                "{copy}"
            );
        }
    }

    #[test]
    fn another_tool_s_uuid_column_is_no_gpu() {
        assert_eq!(crate::read_text("paste", "NAME    UUID\nsda1    0a1b-2c3d").hosts, []);
    }
}
