//! Formats that describe one host's hardware.

mod amd;
mod copy_tests;
mod dcgm;
mod hwloc;
mod kernel;
mod listings;
mod load;
mod lspci;
mod nccl_topology;
mod nvidia;
mod presence;
mod settle;

pub use listings::Listings;
pub use load::LoadedReadings;
pub use settle::settle;

use busbw_model::{
    Conflicts, Machine,
    machine::{Gpu, Nic},
};

use crate::{
    limits,
    reader::{Found, JsonFormat, Reader, XmlFormat},
};

pub const XML_FORMATS: &[XmlFormat] = &[
    XmlFormat { root: "system", read: nccl_topology::read },
    XmlFormat { root: "nvidia_smi_log", read: nvidia::read_xml },
    XmlFormat { root: "topology", read: hwloc::read },
];
pub const JSON_FORMATS: &[JsonFormat] = &[copy_tests::read_nvbandwidth_json, dcgm::read_json];

pub fn readers() -> Vec<Box<dyn Reader>> {
    vec![
        Box::new(crate::machine_file::reader()),
        Box::new(crate::criteria_file::reader()),
        Box::<dcgm::Table>::default(),
        Box::<lspci::Listing>::default(),
        Box::<lspci::Tree>::default(),
        Box::<nvidia::Topology>::default(),
        Box::<nvidia::Query>::default(),
        Box::<nvidia::Table>::default(),
        Box::<nvidia::Csv>::default(),
        Box::<nvidia::Links>::default(),
        Box::<nvidia::Messages>::default(),
        Box::<amd::Smi>::default(),
        Box::<copy_tests::CudaSamples>::default(),
        Box::<copy_tests::Nvbandwidth>::default(),
        Box::<copy_tests::Rocm>::default(),
        Box::<kernel::Log>::default(),
        Box::<kernel::Settings>::default(),
        Box::<kernel::FabricManagerLog>::default(),
    ]
}

/// One device past the limit is kept, so that the host is refused and not silently cut.
pub fn add_gpu(machine: &mut Machine, gpu: Gpu) {
    if machine.gpus.len() <= limits::GPUS_PER_HOST {
        machine.gpus.add(gpu, &mut Conflicts::default());
    }
}

pub fn add_nic(machine: &mut Machine, nic: Nic) {
    if machine.nics.len() <= limits::NICS_PER_HOST {
        machine.nics.add(nic, &mut Conflicts::default());
    }
}

/// A reader's result: nothing if it learnt nothing.
fn found(format: &'static str, machine: Machine) -> Vec<Found> {
    if machine == Machine::default() { Vec::new() } else { vec![Found::host(format, machine)] }
}

/// The one host that a paste describes.
#[cfg(test)]
fn host(paste: &str) -> Machine {
    let mut evidence = crate::read_text("paste.txt", paste);
    assert_eq!(evidence.hosts.len(), 1, "{:?}", evidence.problems);
    evidence.hosts.remove(0)
}

#[cfg(test)]
fn address(text: &str) -> busbw_model::BusId {
    text.parse().unwrap()
}
