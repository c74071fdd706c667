//! `ib_write_bw` and its siblings, which measure one port against a peer.

use busbw_model::{
    Bandwidth, Bytes, Fact, Machine,
    machine::{DeviceRef, LinkEnd, LinkTest},
};
use itertools::Itertools;

use super::{figure, rdma_port};
use crate::{
    reader::{Claim, Found, Line, Reader, claim},
    text::link_layer,
};

/// Smaller messages measure the message rate, not the link.
const SMALLEST_TELLING: Bytes = Bytes::kib(64);

#[derive(Default)]
pub struct Perftest {
    machine: Machine,
    is_recognised: bool,
    device: Option<String>,
    both_ways: bool,
    /// GB/s for one of the table's units, while its rows are being read.
    unit: Option<f64>,
    best: Option<LinkTest>,
}

impl Reader for Perftest {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        claim(self.read_line(line.text.trim(), line))
    }

    fn finish(mut self: Box<Self>) -> Vec<Found> {
        self.machine.link_tests.extend(self.best.take());
        Vec::from_iter(self.is_recognised.then(|| Found::host("perftest", self.machine)))
    }
}

impl Perftest {
    fn read_line(&mut self, text: &str, line: &Line<'_>) -> Option<()> {
        if text.ends_with(" BW Test") {
            self.machine.link_tests.extend(self.best.take());
            (self.is_recognised, self.both_ways, self.unit) = (true, text.contains("Bidirectional"), None);
        } else if text.starts_with("#bytes") && text.contains("BW average[") {
            // perftest's MB is 2^20 bytes.
            (self.is_recognised, self.unit) =
                (true, Some(if text.contains("[Gb/") { 1.0 / 8.0 } else { 1.048_576e-3 }));
        } else if text.starts_with("Dual-port") {
            let name = text.split_once("Device")?.1.trim_start_matches([' ', '\t', ':']);
            self.machine.nics.add(rdma_port(name, None, &line.source()), &mut Default::default());
            self.device = Some(name.to_owned());
        } else if let Some(layer) = text.strip_prefix("Link type") {
            let nic = self.machine.nics.iter_mut().find(|nic| Some(&nic.name) == self.device.as_ref())?;
            nic.link_layer = Fact::maybe(link_layer(layer.trim_start_matches([' ', '\t', ':'])), &line.source());
        } else {
            return self.row(text, line);
        }
        Some(())
    }

    /// Bytes, iterations, peak, average and message rate.
    fn row(&mut self, text: &str, line: &Line<'_>) -> Option<()> {
        let unit = self.unit? / if self.both_ways { 2.0 } else { 1.0 };
        let (size, iterations, _, average, _) = text.split_ascii_whitespace().collect_tuple()?;
        let (size, bandwidth) = (Bytes(size.parse().ok()?), Some(Bandwidth(figure(average)? * unit)));
        iterations.parse::<u64>().ok()?;
        if size >= SMALLEST_TELLING && self.best.as_ref().is_none_or(|best| bandwidth > best.bandwidth) {
            let from = LinkEnd::Device(DeviceRef::Nic(self.device.clone().unwrap_or_default()));
            self.best = Some(LinkTest {
                bandwidth,
                both_ways: self.both_ways,
                ..LinkTest::new(from, LinkEnd::Remote, &line.source())
            });
        }
        Some(())
    }
}
