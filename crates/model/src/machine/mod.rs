//! One host: its devices, the links between them and its software.

mod event;
mod gpu;
mod keys;
mod link_test;
mod nic;
mod nvswitch;
mod pair;
mod pci;
mod pci_path;
mod platform;
mod port_health;
mod software;
mod trial_record;

use std::{collections::BTreeMap, net::IpAddr};

use crate::{JobEvent, Observations};

pub use event::*;
pub use gpu::*;
pub use link_test::*;
pub use nic::*;
pub use nvswitch::*;
pub use pair::*;
pub use pci::*;
pub use pci_path::*;
pub use platform::*;
pub use port_health::*;
pub use software::*;
pub use trial_record::*;

use crate::{Conflicts, HostName, Merge, job::NcclLog, merge_fields};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub name: Option<HostName>,
    pub platform: Platform,
    pub pci: PciTree,
    pub gpus: Gpus,
    pub nics: Nics,
    /// What tools say about two devices, keyed as the tool named them. See [`Machine::pair`].
    pub pairs: BTreeMap<(DeviceRef, DeviceRef), Pair>,
    pub link_tests: Vec<LinkTest>,
    pub burn_ins: Vec<BurnIn>,
    pub retests: Vec<Retest>,
    /// What the kernel and the drivers reported.
    pub events: Observations<HostEvent>,
    /// What a job's processes reported. A line that names no host is filed under the only one that it can be from,
    /// or else under an unnamed one; its origin tells which is known.
    pub job_events: Observations<JobEvent>,
    /// Whether busbw read the machine itself, so that what is missing could not be seen.
    pub is_captured: bool,
    /// The faults of PCIe links that are supposed mended, to price them.
    pub link_repairs: BTreeMap<LinkId, LinkRepair>,
    pub software: Software,
    pub nccl: NcclLog,
}
merge_fields!(Machine: name, platform, pci, gpus, nics, pairs, link_tests, burn_ins, retests, events, job_events, is_captured, software, nccl; keep link_repairs);

impl Machine {
    pub fn named(name: Option<HostName>) -> Self {
        Self { name, ..Self::default() }
    }

    /// Whether a module is loaded that lets adapters reach NVIDIA's GPUs without DMA-BUF.
    pub fn has_peer_memory(&self) -> bool {
        ["nvidia_peermem", "nv_peer_mem"].iter().any(|name| self.software.modules.contains_key(*name))
    }

    pub fn has_job_output(&self) -> bool {
        self.nccl != NcclLog::default() || !self.job_events.is_empty()
    }

    /// The NVLink domains that its GPUs are in. There is one, unless a rack's partitions cut through the host.
    pub fn nvlink_domains(&self) -> impl Iterator<Item = &NvlinkDomain> {
        itertools::Itertools::unique(self.gpus.iter().filter_map(|gpu| gpu.nvlink_domain.get()))
    }

    /// The addresses by which other hosts may know it.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let interfaces =
            self.nccl.bootstrap.get().into_iter().chain(self.nccl.socket_interfaces.get().into_iter().flatten());
        interfaces.filter_map(|it| it.address).chain(self.nics.iter().flat_map(|nic| nic.addresses.iter().copied()))
    }

    /// Whether it only holds lines that could not be tied to any host.
    pub fn is_unknown_origin(&self) -> bool {
        self.name.is_none()
            && self.gpus.is_empty()
            && self.nics.is_empty()
            && self.pci.devices.is_empty()
            && self.events.is_empty()
            && !self.job_events.is_empty()
    }

    /// How well its layout is known. Of several hosts, the one with the most stands for the others.
    pub fn detail(&self) -> impl Ord + use<> {
        (!self.gpus.is_empty(), self.pci.devices.len() + self.pairs.len() + self.nics.len(), self.gpus.len())
    }

    /// What is known of two devices, in either order and however the sources named them.
    pub fn pair(&self, a: Device<'_>, b: Device<'_>) -> Pair {
        let mut pair = Pair::default();
        if self.pairs.is_empty() {
            return pair;
        }
        for (x, y) in itertools::iproduct!(a.references(), b.references()) {
            for key in [(x.clone(), y.clone()), (y, x)] {
                if let Some(found) = self.pairs.get(&key) {
                    pair.merge(found.clone(), &mut Conflicts::default());
                }
            }
        }
        pair
    }
}
