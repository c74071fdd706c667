//! The table that plain `nvidia-smi` prints.

use busbw_model::{
    Fact, Source, catalog,
    machine::{GpuProcess, MemorySign},
};

use super::fields::{Field, Inventory, take_list};
use crate::{
    reader::{Claim, Found, Line, Reader, claim},
    text::pattern,
};

#[derive(Default)]
pub struct Table {
    inventory: Inventory,
}

impl Reader for Table {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        let text = line.text.trim();
        if !text.starts_with('|') && !text.starts_with("NVIDIA-SMI") {
            return Claim::NotMine;
        }
        let readers = [Self::banner, Self::identity, Self::readings, Self::mig_mode, Self::process];
        let source = line.source();
        claim(readers.into_iter().find_map(|read| read(self, text, &source)))
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        self.inventory.finish().found("nvidia-smi")
    }
}

impl Table {
    fn banner(&mut self, text: &str, source: &Source) -> Option<()> {
        let banner =
            pattern!(r"NVIDIA-SMI .*(?:Driver|KMD) Version: (\S+)(?:.*CUDA.* Version: (\S+))?").captures(text)?;
        self.inventory.next_gpu();
        self.inventory.end_listing();
        self.inventory.set(Field::Driver, &banner[1], source);
        self.inventory.set(Field::Cuda, banner.get(2).map_or("N/A", |cuda| cuda.as_str()), source);
        Some(())
    }

    fn identity(&mut self, text: &str, source: &Source) -> Option<()> {
        let row = pattern!(r"^\|\s*(\d+)\s+(.+?)\s+(?:On|Off|WDDM|TCC|N/A)\s*\|\s*([0-9A-Fa-f]+:[0-9A-Fa-f:.]+)\s");
        let (_, [index, name, bus_id]) = row.captures(text)?.extract();
        self.inventory.next_gpu();
        self.inventory.set(Field::Index, index, source);
        self.inventory.set(Field::BusId, bus_id, source);
        if let Some(errors) = pattern!(r"\|\s*(\d+)\s*\|$").captures(text) {
            self.inventory.set(Field::Health(MemorySign::Uncorrected, ""), &errors[1], source);
        }
        // A name that was cut to fit is worth keeping only if it still tells the model.
        if !name.ends_with("...") || catalog::gpu_by_name(name).is_some() {
            self.inventory.set(Field::Name, name, source);
        }
        Some(())
    }

    fn readings(&mut self, text: &str, source: &Source) -> Option<()> {
        self.inventory.gpu.index?;
        // One failed sensor prints ERR! too, but a GPU that has gone fails them all.
        if text.matches("ERR!").count() >= 3 {
            self.inventory.gpu.state.lost = Fact::new(true, source);
            return Some(());
        }
        let row = pattern!(r"(\S+)\s+(P\d+)\s[^|]*\|\s*(\d+)MiB /\s*(\d+)MiB\s*\|\s*(\S+)");
        let (_, values) = row.captures(text)?.extract::<5>();
        let fields = [Field::Celsius, Field::PerformanceState, Field::MemoryUsed, Field::Memory, Field::Utilization];
        fields.into_iter().zip(values).for_each(|(field, value)| self.inventory.set(field, value, source));
        Some(())
    }

    fn mig_mode(&mut self, text: &str, source: &Source) -> Option<()> {
        self.inventory.gpu.index?;
        let (_, [mode]) = pattern!(r"^\|\s*\|\s*\|\s*(Enabled|Disabled)\*?\s*\|$").captures(text)?.extract();
        self.inventory.set(Field::Mig, mode, source);
        Some(())
    }

    fn process(&mut self, text: &str, source: &Source) -> Option<()> {
        if text.contains("Processes:") {
            self.inventory.next_gpu();
            let gpus = self.inventory.machine.gpus.iter_mut().filter(|gpu| !gpu.state.processes.is_known());
            gpus.for_each(|gpu| gpu.state.processes = Fact::new(Vec::new(), source));
            return Some(());
        }
        let row = pattern!(r"^\|\s*(\d+)\s+(?:\S+\s+\S+\s+)?(\d+)\s+(?:M\+)?C\s+(.+?)\s+\S+\s*\|$");
        let (_, [index, pid, name]) = row.captures(text)?.extract();
        let pid = pid.parse().ok()?;
        let gpu = self.inventory.machine.gpus.iter_mut().rfind(|gpu| gpu.index == index.parse().ok())?;
        let mut processes = take_list(&mut gpu.state.processes);
        processes.push(GpuProcess { pid, name: Some(name.to_owned()) });
        gpu.state.processes = Fact::new(processes, source);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use busbw_model::Version;

    use crate::hardware::{address, host};

    #[test]
    fn the_table_gives_versions_gpus_and_compute_processes() {
        let machine = host(
            "| NVIDIA-SMI 535.104.05   Driver Version: 535.104.05   CUDA Version: 12.2     |
             |   0  NVIDIA A100-SXM...  On   | 00000000:07:00.0 Off |                    0 |
             | N/A   61C    P0   310W / 400W |  70000MiB / 81920MiB |     99%      Default |
             |   1  NVIDIA GeForce ...  Off  | 00000000:0B:00.0 Off |                  N/A |
             |ERR!  ERR! ERR!    ERR! / ERR! |      0MiB / 24576MiB |    ERR!      Default |
             | Processes:                                                                  |
             |    0   N/A  N/A      1200      G   /usr/lib/xorg/Xorg                  4MiB |
             |    0   N/A  N/A      4711      C   python                          69000MiB |",
        );
        assert_eq!(machine.software.driver_cuda.value(), Some(Version::new(12, 2)));
        let [busy, lost] = &machine.gpus[..] else { panic!("{:?}", machine.gpus) };
        assert_eq!((busy.model(), busy.state.utilization_percent.value()), (Some("A100 SXM"), Some(99)));
        assert_eq!(busy.state.processes.get().unwrap().iter().map(|it| it.pid).collect::<Vec<_>>(), [4711]);
        assert_eq!((lost.bus_id, lost.model(), lost.state.lost.value()), (Some(address("0b:00.0")), None, Some(true)));
    }
}
