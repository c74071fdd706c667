//! nvbandwidth, as text and as JSON. Only its copy-engine tests are kept, which compare with other tools'.

use busbw_model::{
    Fact, Source,
    machine::{GpuVendor, LinkEnd, LinkTest},
};
use itertools::Itertools;
use serde_json::Value;

use super::{Results, figure, numbered_row, one_way};
use crate::{
    hardware::found,
    reader::{Claim, Found, Json, Line, Reader, claim},
    text::pattern,
};

#[derive(Default)]
pub struct Nvbandwidth {
    results: Results,
    test: String,
    matrix: Option<Matrix>,
}

/// What a matrix's description says of its cells.
#[derive(Clone, Copy)]
struct Matrix {
    rows_are_host: bool,
    row_receives: bool,
    both_ways: bool,
    is_sum: bool,
}

impl Reader for Nvbandwidth {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        let text = line.text.trim();
        if let Some((row, cells)) = self.matrix.and_then(|_| numbered_row(text)) {
            return claim(self.row(row, cells, &line.source()));
        }
        if !text.starts_with(|c: char| c.is_ascii_digit()) {
            self.matrix = None;
        }
        claim(match text.split_once(' ').unwrap_or((text, "")) {
            ("Running", test) if test.contains('_') && !test.contains(' ') => {
                self.test = test.to_owned();
                Some(())
            }
            ("Device", entry) => self.device(entry, &line.source()),
            ("memcpy", _) => self.describe(text),
            ("Waived" | "Waived:" | "Waiving", _) => self.waive(&line.source()),
            _ => None,
        })
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        found("nvbandwidth", self.results.machine)
    }
}

pub fn read_nvbandwidth_json(json: &Json<'_>) -> Option<Found> {
    let root = json.value.get("nvbandwidth")?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut reader = Nvbandwidth::default();
    if let Some(driver) = root["Driver Version"].as_str() {
        reader.results.machine.software.driver = Fact::new(driver.to_owned(), &json.source(driver, driver));
    }
    for entry in list(&root["GPU Device list"]).iter().filter_map(Value::as_str) {
        reader.device(entry, &json.source(entry, entry));
    }
    for test in list(&root["testcases"]) {
        reader.test = test["name"].as_str().unwrap_or_default().to_owned();
        let source =
            json.source(&format!("\"{}\"", reader.test), &format!("{}: {}", reader.test, test["bandwidth_matrix"]));
        reader.describe(test["bandwidth_description"].as_str().unwrap_or_default());
        if test["status"] == "Waived" {
            reader.waive(&source);
        }
        for (row, cells) in (0..=u8::MAX).zip(list(&test["bandwidth_matrix"])) {
            let cells = list(&cells).iter().map(|cell| cell.as_f64().or_else(|| figure(cell.as_str()?))).collect();
            reader.row(row, cells, &source);
        }
    }
    Some(Found::host("nvbandwidth JSON", reader.results.machine))
}

impl Nvbandwidth {
    fn device(&mut self, entry: &str, source: &Source) -> Option<()> {
        let (_, [ordinal, name, bus_id]) = pattern!(r"^(\d+): (.+?) \(([0-9a-fA-F:.]+)\)").captures(entry)?.extract();
        self.results.name_gpu(ordinal.parse().ok()?, name, Some(bus_id.parse().ok()?), source);
        Some(())
    }

    fn describe(&mut self, description: &str) -> Option<()> {
        self.matrix = None;
        let shape = pattern!(r"^memcpy CE (CPU|GPU)\(row\) (->|<-|<->) GPU\(column\)").captures(description)?;
        let (rows_are_host, both_ways) = (&shape[1] == "CPU", &shape[2] == "<->");
        let row_receives = &shape[2] == "<-" || both_ways && self.test.contains("to_host");
        self.matrix = Some(Matrix { rows_are_host, row_receives, both_ways, is_sum: description.contains("Total") });
        Some(())
    }

    fn row(&mut self, row: u8, cells: Vec<Option<f64>>, source: &Source) -> Option<()> {
        let Matrix { rows_are_host, row_receives, both_ways, is_sum } = self.matrix?;
        let with_others = self.test.split('_').contains(&"all");
        for (column, value) in (0..=u8::MAX).zip(cells).filter_map(|(column, cell)| Some((column, cell?))) {
            let mut gpu = |ordinal| self.results.gpu(ordinal, GpuVendor::Nvidia, source);
            let (near, far) = (if rows_are_host { LinkEnd::HostMemory(None) } else { gpu(row) }, gpu(column));
            let (from, to) = if row_receives { (far, near) } else { (near, far) };
            let (p2p, bandwidth) = ((!rows_are_host).then_some(true), one_way(value, is_sum));
            if value > 0.0 {
                self.results.add(LinkTest {
                    p2p,
                    both_ways,
                    with_others,
                    bandwidth,
                    ..LinkTest::new(from, to, source)
                });
            }
        }
        Some(())
    }

    /// The tests between GPUs are waived when no two have peer access.
    fn waive(&mut self, source: &Source) -> Option<()> {
        (self.test.starts_with("device_to_device") || source.text.contains("device_to_device")).then_some(())?;
        for (a, b) in self.results.addresses.keys().copied().collect_vec().into_iter().tuple_combinations() {
            self.results.peer_access(a, b, false, source);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use busbw_model::machine::{DeviceRef, P2pStatus};

    use super::*;
    use crate::hardware::{copy_tests::rates, host};

    #[test]
    fn the_arrow_gives_the_direction_and_other_tests_are_left_out() {
        let machine = host(
            "Running device_to_host_memcpy_ce.\nmemcpy CE CPU(row) <- GPU(column) bandwidth (GB/s)\n0 1\n0 25.10 12.50
             Running host_device_latency_sm.\nmemory latency SM CPU(row) <-> GPU(column) (ns)\n0 1\n0 700.00 710.00",
        );
        let (gpu, memory) = (|index| LinkEnd::Device(DeviceRef::GpuIndex(index)), LinkEnd::HostMemory(None));
        assert_eq!(rates(&machine), [(gpu(0), memory.clone(), 25.1), (gpu(1), memory, 12.5)]);
    }

    #[test]
    fn json_with_waived_peer_tests_shows_no_p2p() {
        let machine = host(
            r#"{"nvbandwidth": {"GPU Device list": ["0: NVIDIA L4 (00000000:01:00): (a)", "1: NVIDIA L4 (00000000:02:00): (a)"],
            "testcases": [{"name": "device_to_device_memcpy_read_ce", "status": "Waived"},
            {"name": "host_to_all_memcpy_ce", "bandwidth_matrix": [["12.5", "12.25"]],
            "bandwidth_description": "memcpy CE CPU(row) -> GPU(column) bandwidth (GB/s)"}]}}"#,
        );
        assert_eq!(machine.pairs.values().map(|pair| pair.p2p.value()).collect_vec(), [Some(P2pStatus::Unsupported)]);
        assert_eq!(machine.link_tests.iter().map(|test| test.with_others).collect_vec(), [true, true]);
    }
}
