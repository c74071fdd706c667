//! What the kernel, the drivers and their tools have reported about a host.

use serde::Deserialize;

use super::{DeviceRef, PcieCounter};
use crate::{BusId, Bytes, EventKind, Lanes, LogTime, PciId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostEvent {
    /// A kernel log was read, so that the absence of an error means something.
    KernelLog,
    /// The machine started. The time keeps a journal's boots apart.
    Boot(Option<LogTime>),
    /// NVIDIA's kernel module was loaded.
    DriverLoaded,
    /// NVIDIA's kernel module refused a program whose driver libraries are of another release.
    DriverMismatch,
    Xid(Xid),
    /// An NVSwitch's error.
    SwitchXid(Xid),
    /// The driver cannot reach a GPU.
    GpuLost(Option<BusId>),
    Gpu(GpuMessage, Option<BusId>),
    Nic(NicMessage, Option<BusId>),
    /// nvidia-peermem or nv_peer_mem could not be loaded.
    PeerMemoryRefused,
    OutOfMemory(OomKill),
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
    LinkRestored(BusId),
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
    /// A test of `dcgmi diag`.
    Diagnostic(Diagnostic),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnostic {
    pub test: String,
    pub result: TestResult,
    /// Empty where it names none.
    pub gpus: Vec<u32>,
    /// DCGM's own words for what went wrong.
    pub reason: Option<String>,
    /// Whether it is about how the node is set up, and not about its hardware.
    pub is_setup: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TestResult {
    Passed,
    Skipped,
    Warned,
    Failed,
}

/// What a GPU's kernel driver reports in words, whatever the wording in a given release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GpuMessage {
    /// The driver could not start the GPU. The next few messages say why.
    InitFailed,
    NeedsOpenModule,
    NeedsClosedModule,
    /// This release of the driver does not know the GPU, or no longer does.
    Unsupported,
    PowerCablesMissing,
    /// So much memory has been retired that the driver gives the GPU up.
    TooManyBadPages,
    /// nouveau, vfio-pci or another driver took the GPU first.
    TakenByOtherDriver,
    /// A program used an address that is not mapped.
    PageFault,
    /// An engine or the queue scheduler stopped answering.
    Hung,
    /// The driver began a reset, which follows a hang or a hardware error.
    Reset,
    ResetFailed,
    Uncorrectable,
    /// The driver could not find out which NVLinks are connected.
    NvlinkSetupFailed,
    XgmiSetupFailed,
    NeedsReset,
    NeedsReboot,
    /// The driver no longer asks for either, or nvidia-smi has reset the GPU.
    Recovered,
}

/// The same for a network adapter's driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NicMessage {
    /// Also printed when an interface is brought up before its link has trained.
    LinkDown,
    LinkUp,
    CableRefused,
    CablePlugged,
    Overheated,
    /// The adapter switched ports off for lack of power.
    PortsUnpowered,
    InitFailed,
    /// The firmware left a command unanswered.
    CommandTimedOut,
    /// The firmware has stopped, or the adapter cannot be reached.
    Failed,
    Recovered,
}

/// A process that the kernel killed for lack of memory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OomKill {
    /// As the host numbers it, which a container does not.
    pub pid: Option<u32>,
    pub program: String,
    /// A container's or a job's limit was reached, not the end of the host's memory.
    pub at_limit: bool,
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

impl EventKind for HostEvent {
    const MOST_ENTRIES: usize = 10_000;

    /// A bug report holds the same log several times over, so counts are not added up.
    fn joint_count(a: u64, b: u64) -> u64 {
        a.max(b)
    }
}
