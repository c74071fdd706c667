//! What the kernel, the drivers and their tools have reported about a host.

use std::collections::BTreeMap;

use super::{DeviceRef, PcieCounter};
use crate::{BusId, Bytes, Conflicts, Lanes, Merge, PciId, Repeats, Source};

/// Repeats are folded, so an error storm takes no more room than one error.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostEvents(BTreeMap<HostEvent, Repeats>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostEvent {
    /// A kernel log was read, so that the absence of an error means something.
    KernelLog,
    Xid(Xid),
    /// An NVSwitch's error.
    SwitchXid(Xid),
    /// The driver cannot reach a GPU.
    GpuLost(Option<BusId>),
    /// The driver could not start a GPU.
    GpuInitFailed(BusId),
    /// amdgpu reset a GPU after an engine stopped answering.
    AmdGpuReset(BusId),
    /// amdgpu met a hardware error that it could not correct.
    AmdGpuUncorrectable(BusId),
    /// nvidia-smi found no driver, or no GPU behind it.
    NoDriver,
    NvlinksAllInactive(DeviceRef),
    XgmiErrors {
        gpu: DeviceRef,
        uncorrected: bool,
    },
    /// One report through Advanced Error Reporting, by the device that saw the error.
    Aer {
        device: BusId,
        severity: AerSeverity,
    },
    /// A status bit of such a report.
    AerCause {
        device: BusId,
        cause: PcieCounter,
    },
    /// The link below this port went down without warning.
    LinkLost(BusId),
    /// At boot, the link above `device` was narrower than the device.
    NarrowAtBoot {
        device: BusId,
        limit: BusId,
        width: Lanes,
        capable: Lanes,
    },
    /// The kernel found no address range for a BAR, and did not later place it at that size.
    BarNotPlaced {
        device: BusId,
        size: Option<Bytes>,
    },
    /// The compute driver skipped an AMD GPU of this kind for lack of PCIe atomics.
    AtomicsRejected(PciId),
    AtomicsUnsupported(Option<BusId>),
    /// Devices have been given IOMMU groups.
    IommuActive,
    /// The kernel's default domain, which it prints even when no IOMMU runs.
    IommuDefault {
        pass_through: bool,
    },
    IommuFault(Option<BusId>),
    FabricManager(FabricManager),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Xid {
    pub device: BusId,
    pub code: u32,
    /// Only NVLink and NVSwitch errors say whether they are fatal, and on which link.
    pub fatal: Option<bool>,
    pub link: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AerSeverity {
    Corrected,
    NonFatal,
    Fatal,
}

/// The last known state of NVIDIA's Fabric Manager service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FabricManager {
    Running,
    /// It found no NVSwitch, and so has nothing to do.
    NotNeeded,
    NotInstalled,
    Stopped,
    Failed,
    VersionMismatch,
}

impl HostEvents {
    /// Far more kinds than a failing machine logs. One more is kept, to show that later ones were dropped.
    pub const MOST_KINDS: usize = 10_000;

    pub fn record(&mut self, event: HostEvent, source: &Source) {
        if self.0.len() <= Self::MOST_KINDS || self.0.contains_key(&event) {
            self.0.entry(event).or_insert_with(|| Repeats { first: source.clone(), count: 0 }).count += 1;
        }
    }

    pub fn kinds(&self) -> usize {
        self.0.len()
    }

    /// Drops events that a later line has overtaken.
    pub fn forget(&mut self, is_overtaken: impl Fn(&HostEvent) -> bool) {
        self.0.retain(|event, _| !is_overtaken(event));
    }

    /// The line on which an event first appeared.
    pub fn first(&self, event: &HostEvent) -> Option<&Source> {
        self.0.get(event).map(|repeats| &repeats.first)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&HostEvent, &Repeats)> + Clone {
        self.0.iter()
    }

    /// The events of one kind, as `pick` reads them, in the order of their first lines.
    pub fn select<T>(&self, pick: impl Fn(&HostEvent) -> Option<T>) -> Vec<(T, &Repeats)> {
        let mut picked: Vec<_> = self.iter().filter_map(|(event, repeats)| Some((pick(event)?, repeats))).collect();
        picked.sort_by_key(|&(_, repeats)| &repeats.first);
        picked
    }
}

impl Merge for HostEvents {
    /// A bug report holds the same log several times over, so counts are not added up.
    fn merge(&mut self, other: Self, _: &mut Conflicts) {
        for (event, repeats) in other.0 {
            self.0.entry(event).and_modify(|known| known.count = known.count.max(repeats.count)).or_insert(repeats);
        }
    }
}
