//! What went wrong, or is worth knowing, in the output of NCCL and the programs that use it.

mod framework;
mod serving;

use std::net::IpAddr;

use serde::Deserialize;

use crate::{EventKind, Observations};

pub use self::{
    framework::FrameworkEvent,
    serving::{Obstacle, ServingEvent, Stage},
};

/// A message, whatever its wording in a given release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobEvent {
    /// libibverbs could not be loaded. Harmless on one node or plain Ethernet.
    VerbsLibraryMissing,
    /// Verbs found no active port that `NCCL_IB_HCA` allows.
    NoRdmaDevice,
    /// A device is in sysfs but cannot be opened, as in a container.
    RdmaDeviceUnopenable,
    /// The libfabric plugin is present but found no provider.
    FabricPluginFailed,
    /// The network that `NCCL_NET` demands is not there.
    NetworkUnavailable,
    /// InfiniBand at one end met RoCE at the other.
    LinkTypesDiffer,
    /// Two ranks chose different networks: one sockets, the other verbs.
    WrongSocketType {
        printer_on_sockets: bool,
    },
    /// No interface matches `NCCL_SOCKET_IFNAME`.
    NoInterface,
    #[serde(skip)]
    ConnectFailed {
        error: ConnectError,
        to: Option<IpAddr>,
    },
    /// A connection was refused and will be tried again, as happens while a peer is still starting.
    ConnectRetried,

    /// A peer's connection handle made no sense.
    GarbledHandle,
    VersionsDiffer,
    /// A message had another size than its receiver expected.
    MessageTruncated,
    /// Ranks joined one communicator with the same number, or with different counts of ranks.
    RanksDisagree,
    /// The program called NCCL in a way that it forbids.
    InvalidCall,
    /// A Unix socket between two ranks of one host failed.
    LocalSocketFailed,
    TooManyFiles,
    /// A peer closed its connection, which follows a failure somewhere else.
    PeerGone,
    /// Two ranks can use neither P2P, shared memory nor a network.
    NoTransport,

    /// Neither a peer-memory module nor DMA-BUF is there for GPUDirect RDMA.
    NoPeerMemory,
    /// The NIC could do GPUDirect RDMA.
    PeerMemory,
    /// The GPU's driver offers DMA-BUF, with which GPUDirect RDMA needs no module.
    DmaBuf,
    /// NVSHMEM found no transport that reaches a peer's GPU.
    NoRouteToGpu,
    /// NVSHMEM could not start IBGDA, with which a GPU drives the NIC itself.
    GpuInitiatedRdmaFailed,
    /// A GPU and a NIC are too far apart for GPUDirect RDMA, which is normal for some pairs.
    GpuDirectTooFar,
    /// A ring or tree connection receives from the network by way of host memory.
    StagedReceive,

    /// A failed verbs work request, by its `ibv_wc_status`.
    Completion {
        status: u8,
    },
    /// A queue pair's peer did not answer, and the line does not tell their addresses.
    QueuePairTimedOut,
    /// The same between two IPv4 addresses.
    NoRouteBetweenNics,
    /// The same from or to a link-local address.
    LinkLocalGidFailed,
    /// The NIC's driver would not create a queue, for another reason than the locked-memory limit.
    QueueRefused,
    /// The kernel refused a queue pair's path: a bad GID index, or unlike link types.
    QueuePairRefused,
    /// Memory could not be pinned for a region, a queue or a completion queue.
    PinningFailed,
    /// The NIC could not map GPU memory, for another reason than the locked-memory limit.
    RegistrationFailed,
    PortError,
    /// The NIC reported a fatal error of its own.
    NicFailed,
    /// A port's GID table changed, as when its link drops or an address is added.
    AddressesChanged,
    /// A libfabric request, as on EFA, ended in an error.
    FabricRequestFailed,
    /// libfabric or its plugin cannot do what one of its variables demands.
    FabricSettingRefused,
    /// libfabric ended a process that forked.
    ForkUnsafe,

    DuplicateGpu,
    /// More GPUs were asked for than the host shows: `invalid device ordinal` and its like.
    TooFewGpus,
    NoGpuVisible,
    /// The GPU takes no further process: exclusive mode, MPS, a licence or a fault.
    GpuUnavailable,
    /// NVML cannot reach one of the GPUs.
    GpuLost,
    /// An uncorrectable error in a GPU's memory.
    EccError,
    /// The driver ended a kernel, and does not say whether the program or the GPU is at fault.
    KernelAborted,
    /// NCCL could not allocate GPU memory. The reason is on an earlier line.
    GpuAllocationFailed,
    HostOutOfMemory,
    /// `/dev/shm` is full.
    ShmExhausted,
    /// A file in `/dev/shm` could not be made, or is not there for a peer.
    ShmUnreachable,
    /// Host memory could not be allocated or shared through the driver's cuMem calls.
    HostMemorySharingFailed,
    /// A handle to GPU memory could not be exported, or opened by another process.
    IpcFailed,
    HipIpcFailed,
    /// RCCL did not find `iommu=pt` on the kernel's command line.
    IommuNotPassThrough,
    /// RCCL asks for `HSA_FORCE_FINE_GRAIN_PCIE=1`.
    FineGrainMissing,
    /// RCCL recommends `HSA_NO_SCRATCH_RECLAIM=1`.
    ScratchReclaimOn,
    /// RCCL demands it.
    ScratchReclaimRefused,
    /// HIP reports that the GPU's PCIe path has no atomics.
    AtomicsMissing,
    /// HIP's error 401, which is how a launch fails without atomics, among other things.
    HipLaunchRefused,
    /// The driver refuses P2P between two GPUs.
    P2pRefused,
    /// The driver refuses P2P between GPUs that NVLink joins.
    P2pRefusedOnNvlink,
    /// A program demanded peer access between GPUs for which the driver offers none.
    PeerAccessRefused,
    /// A GPU has more peers over PCIe than it can map.
    TooManyPeers,
    /// CUDA failed to map a peer's memory.
    PeerMappingFailed,
    /// NCCL's own diagnostics copied data between two GPUs and got other data back.
    PeerDataWrong,
    /// busbw's own check found wrong data.
    WrongData,
    /// CUDA error 802: the NVSwitch fabric is not set up.
    SystemNotReady,
    /// Setting up NVLink multicast failed.
    NvlsFailed,
    /// NVLink joins several nodes, but the IMEX service does not let them share memory.
    ImexFailed,
    /// CUDA reports an uncorrectable NVLink error.
    NvlinkError,

    /// NCCL's kernels want more on-chip shared memory than the GPU has.
    KernelsTooLarge,
    /// The library was built for a newer CUDA than the driver runs.
    DriverTooOld,
    /// NCCL was asked to join a CUDA graph, which its build or the driver cannot do.
    GraphCaptureUnsupported,
    /// The library holds no code for this GPU.
    NoCodeForGpu,
    /// The driver's libraries and its kernel module are of different releases.
    DriverHalvesDiffer,
    /// CUDA errors 803 and 804: the libcuda in use does not fit the kernel module or the GPU.
    DriverLibraryUnfit,
    /// One of the driver's libraries is absent, or only the toolkit's stub.
    DriverLibraryMissing,
    /// NVSHMEM's host library, device library and plugins are of different releases.
    NvshmemPartsDiffer,
    /// A program needs a symbol that the NCCL it loaded does not have.
    SymbolMissing,
    /// `NCCL_ALGO` or `NCCL_PROTO` leaves nothing that can run the collective.
    NoAlgorithm,
    /// A GPU is missing from `/sys`.
    SysfsIncomplete,
    /// The file that `NCCL_TOPO_FILE` or `NCCL_GRAPH_FILE` names is malformed, or is another machine's.
    TopologyFileInvalid,
    TopologyFileMissing,
    /// NCCL's graph names network device 0, which is not in its topology.
    FusedNicMissing,
    /// NCCL could not build its topology or its rings, in any other way.
    TopologyFailed,

    /// NCCL's diagnostics found that ranks differ in their `NCCL_*` variables.
    SettingsDiffer,
    /// NCCL's diagnostics found something else that needs review.
    DiagnosticRemark,
    /// A watchdog or a test's own deadline ended a collective.
    Timeout,
    /// The program reported that an NCCL or CUDA call failed.
    CallFailed,
    Framework(FrameworkEvent),
    Serving(ServingEvent),
    /// It looks like trouble, but healthy jobs print it. It is never recorded.
    Harmless,
    /// A warning that is none of the above.
    #[serde(skip)]
    UnknownWarning(Wording),
    /// A process failed in a way that is none of the above.
    Failed(ProcessFailure),
}

/// What a message says about a job's end, from the most telling to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It names why the job stopped.
    Cause,
    /// The job goes on. It may still cost speed, or explain a later failure.
    Remark,
    /// It only shows that this process failed or waited in vain.
    Symptom,
    /// A victim prints it after another process has failed.
    Echo,
}

/// Tells messages apart by their words alone, whatever their numbers and addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Wording(pub u64);

impl Wording {
    /// Stands for all that come after a file has shown very many.
    pub const OTHERS: Self = Self(0);
}

/// From the nearest to the cause to the furthest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProcessFailure {
    /// An exception of a kind that only the program or its data can cause.
    Mistake,
    /// Any other account of the program's own: an exception, a failed assertion or a GPU runtime's error.
    Exception,
    /// A signal for a fault in its own code ended it: SIGSEGV, SIGILL or SIGFPE.
    Crash,
    /// Another signal ended it. Victims abort too.
    Signal,
    /// A launcher or a scheduler reports that it ended badly.
    Exit,
    /// A watchdog or a launcher ends it because something else has failed.
    CleanUp,
}

/// What a job's output shows of how far it got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    /// NCCL wrote to the log.
    Started,
    /// A benchmark's heading has no row under it.
    NoFirstResult,
    /// A user or a deadline ended it.
    Interrupted { had_results: bool },
    /// A progress bar for downloading or preparing data has not reached its end.
    PreparingData,
    /// A training step reported its loss.
    Step,
    /// NCCL closed a communicator in good order, which waits for its collectives.
    CommunicatorClosed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConnectError {
    Refused,
    TimedOut,
    NoRoute,
    Other,
}

impl JobEvent {
    /// `IBV_WC_LOC_PROT_ERR`: the NIC could not reach the memory that it was given.
    pub const LOCAL_PROTECTION: Self = Self::Completion { status: 4 };
    /// `IBV_WC_WR_FLUSH_ERR`, which only follows an earlier error.
    pub const FLUSHED: Self = Self::Completion { status: 5 };
    /// `IBV_WC_RETRY_EXC_ERR`: the peer never answered.
    pub const RETRIES_EXCEEDED: Self = Self::Completion { status: 12 };

    pub fn role(self) -> Role {
        match self {
            Self::Framework(event) => event.role(),
            Self::Serving(event) => event.role(),
            Self::Failed(ProcessFailure::CleanUp) => Role::Echo,
            Self::PeerGone | Self::FLUSHED => Role::Echo,
            Self::Timeout
            | Self::CallFailed
            | Self::GpuAllocationFailed
            | Self::LocalSocketFailed
            | Self::WrongData
            | Self::Failed(_) => Role::Symptom,
            Self::VerbsLibraryMissing
            | Self::NoRdmaDevice
            | Self::RdmaDeviceUnopenable
            | Self::FabricPluginFailed
            | Self::NoPeerMemory
            | Self::PeerMemory
            | Self::DmaBuf
            | Self::GpuInitiatedRdmaFailed
            | Self::AddressesChanged
            | Self::TopologyFileMissing
            | Self::GpuDirectTooFar
            | Self::ConnectRetried
            | Self::StagedReceive
            | Self::PeerDataWrong
            | Self::SettingsDiffer
            | Self::DiagnosticRemark
            | Self::PortError
            | Self::IommuNotPassThrough
            | Self::FineGrainMissing
            | Self::ScratchReclaimOn
            | Self::P2pRefused
            | Self::KernelsTooLarge
            | Self::Harmless
            | Self::UnknownWarning(_) => Role::Remark,
            _ => Role::Cause,
        }
    }

    /// Whether this is a known error with which the job ends, so that a missing result is no hang.
    pub fn is_fatal(self) -> bool {
        self.role() != Role::Remark && !matches!(self, Self::Timeout | Self::WrongData | Self::Failed(_))
    }
}

impl EventKind for JobEvent {
    const MOST_ENTRIES: usize = 1 << 20;
}

impl EventKind for Progress {
    const MOST_ENTRIES: usize = 1 << 20;
}

impl Observations<JobEvent> {
    pub fn any_failure(&self) -> bool {
        self.iter().any(|(event, _)| event.is_fatal() || matches!(event, JobEvent::Failed(_)))
    }
}
