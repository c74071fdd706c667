//! The vendors' programs that time copies over single links.

mod cuda_samples;
mod nvbandwidth;
mod rocm;

use std::collections::BTreeMap;

use busbw_model::{
    Bandwidth, BusId, Fact, Machine, Source,
    machine::{DeviceRef, Gpu, GpuVendor, LinkEnd, LinkTest, P2pStatus},
};
pub use cuda_samples::CudaSamples;
pub use nvbandwidth::{Nvbandwidth, read_nvbandwidth_json};
pub use rocm::Rocm;

use crate::{hardware::add_gpu, limits};

/// One program's results. It counts devices in CUDA's or HIP's order, which need not be the driver's.
#[derive(Default)]
struct Results {
    machine: Machine,
    addresses: BTreeMap<u8, BusId>,
}

impl Results {
    fn name_gpu(&mut self, ordinal: u8, name: &str, bus_id: Option<BusId>, source: &Source) {
        self.addresses.extend(bus_id.map(|bus_id| (ordinal, bus_id)));
        let gpu = Gpu { name: Fact::new(name.to_owned(), source), ..Gpu::known_as(&self.reference(ordinal), source) };
        add_gpu(&mut self.machine, gpu);
    }

    /// Without an address, the ordinal has to stand for the driver's index.
    fn reference(&self, ordinal: u8) -> DeviceRef {
        self.addresses.get(&ordinal).map_or(DeviceRef::GpuIndex(ordinal.into()), |&bus_id| DeviceRef::Address(bus_id))
    }

    fn gpu(&mut self, ordinal: u8, vendor: GpuVendor, source: &Source) -> LinkEnd {
        let reference = self.reference(ordinal);
        let gpu = Gpu { vendor: Some(vendor), ..Gpu::known_as(&reference, source) };
        add_gpu(&mut self.machine, gpu);
        LinkEnd::Device(reference)
    }

    fn peer_access(&mut self, a: u8, b: u8, is_granted: bool, source: &Source) {
        let status = if is_granted { P2pStatus::Ok } else { P2pStatus::Unsupported };
        let key = (self.reference(a.min(b)), self.reference(a.max(b)));
        self.machine.pairs.entry(key).or_default().p2p = Fact::new(status, source);
    }

    /// Copies within one device, and between two parts of host memory, cross no link of ours.
    fn add(&mut self, test: LinkTest) {
        let is_host = |end: &LinkEnd| matches!(end, LinkEnd::HostMemory(_));
        let has_room = self.machine.link_tests.len() <= limits::READINGS;
        if has_room && test.from != test.to && !(is_host(&test.from) && is_host(&test.to)) {
            self.machine.link_tests.push(test);
        }
    }
}

fn figure(word: &str) -> Option<f64> {
    word.parse().ok().filter(|value: &f64| value.is_finite() && *value >= 0.0)
}

/// One direction's rate, from a figure that may be the sum of both.
fn one_way(gigabytes: f64, is_sum: bool) -> Option<Bandwidth> {
    Some(Bandwidth(if is_sum { gigabytes / 2.0 } else { gigabytes }))
}

/// A matrix row: its device's number, then figures or `N/A`. A heading, which has no decimal point, is none.
fn numbered_row(text: &str) -> Option<(u8, Vec<Option<f64>>)> {
    let mut words = text.split_whitespace();
    let row = words.next()?.parse().ok()?;
    let cell =
        |word: &str| if word == "N/A" { Some(None) } else { figure(word).filter(|_| word.contains('.')).map(Some) };
    let cells: Vec<_> = words.take(u8::MAX.into()).map(cell).collect::<Option<_>>()?;
    (!cells.is_empty()).then_some((row, cells))
}

#[cfg(test)]
fn rates(machine: &Machine) -> Vec<(LinkEnd, LinkEnd, f64)> {
    let rated =
        machine.link_tests.iter().filter_map(|test| Some((test.from.clone(), test.to.clone(), test.bandwidth?.0)));
    rated.collect()
}
