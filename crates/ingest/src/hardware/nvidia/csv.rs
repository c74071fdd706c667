//! `nvidia-smi --query-gpu=... --format=csv`. Without its heading, the command tells the columns.

use super::fields::{Field, Inventory, throttle};
use crate::{
    hardware::found,
    reader::{Claim, Found, Line, Reader, claim},
    text::after,
};

#[derive(Default)]
pub struct Csv {
    inventory: Inventory,
    columns: Vec<Option<Field>>,
    rows: u32,
    command: Option<String>,
}

impl Reader for Csv {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        if self.command.as_deref() != line.command {
            self.command = line.command.map(str::to_owned);
            let asked = line.command.and_then(|command| after(command, "--query-gpu")?.get(1..)?.split(" -").next());
            (self.columns, self.rows) = (asked.map(columns).unwrap_or_default(), 0);
        }
        claim(self.heading(line.text.trim()).or_else(|| self.row(line)))
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        found("nvidia-smi CSV", self.inventory.finish())
    }
}

impl Csv {
    fn heading(&mut self, text: &str) -> Option<()> {
        let is_name = |c: char| c.is_ascii_alphanumeric() || "._, []%/".contains(c);
        if !text.starts_with(|c: char| c.is_ascii_lowercase()) || !text.chars().all(is_name) {
            return None;
        }
        let columns = columns(text);
        // `index` and `name` alone head many tables that are not this one.
        columns.iter().flatten().find(|field| !matches!(field, Field::Index | Field::Name))?;
        (self.columns, self.rows) = (columns, 0);
        Some(())
    }

    fn row(&mut self, line: &Line<'_>) -> Option<()> {
        let values = || line.text.split(',').map(str::trim);
        let fits = |(field, value): (&Option<Field>, &str)| match field {
            Some(
                Field::Index | Field::Speed | Field::Width | Field::UsableSpeed | Field::UsableWidth | Field::Driver,
            ) => value.starts_with(|c: char| c.is_ascii_digit() || c == '[' || c == 'N'),
            _ => true,
        };
        if self.columns.is_empty()
            || values().count() != self.columns.len()
            || !self.columns.iter().zip(values()).all(fits)
        {
            // Anything else after the rows ends the table.
            self.columns.retain(|_| self.rows == 0);
            return None;
        }
        let source = line.source();
        for (field, value) in self.columns.iter().zip(values()).filter_map(|(field, value)| Some(((*field)?, value))) {
            self.inventory.set(field, value, &source);
        }
        let gpu = &mut self.inventory.gpu;
        if gpu.index.is_none() && gpu.bus_id.is_none() {
            // In a loop, rows without an index do not tell the GPUs apart.
            let is_loop = self.command.as_ref().is_some_and(|it| it.contains(" -l") || it.contains("--loop"));
            gpu.index = Some(if is_loop { 0 } else { self.rows.min(u8::MAX.into()) });
        }
        self.rows = self.rows.saturating_add(1);
        self.inventory.next_gpu();
        Some(())
    }
}

fn columns(names: &str) -> Vec<Option<Field>> {
    names.split(',').map(|name| field(name.split(" [").next()?.trim().trim_matches(['"', '\'']))).collect()
}

fn field(name: &str) -> Option<Field> {
    Some(match name {
        "index" => Field::Index,
        "name" | "gpu_name" => Field::Name,
        "uuid" | "gpu_uuid" => Field::Uuid,
        "pci.bus_id" | "gpu_bus_id" => Field::BusId,
        "pci.device_id" => Field::DeviceId,
        "driver_version" => Field::Driver,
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
        "clocks_throttle_reasons.active" | "clocks_event_reasons.active" => Field::ThrottleMask,
        _ if name.starts_with("clocks_") && !name.contains("counters") => throttle(name)?,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use busbw_model::{Lanes, PcieGen};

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
    fn the_fastest_of_many_samples_stands() {
        let machine = host("index, utilization.gpu [%], pcie.link.gen.current\n0, 60 %, 1\n0, 99 %, 4\n0, 0 %, 1");
        assert_eq!(machine.gpus[0].link.loaded_speed.value(), Some(PcieGen::Gen4));
    }
}
