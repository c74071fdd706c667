//! One machine's raw answers, kept so that any later release can diagnose them again.
//!
//! A capture holds what the kernel and the vendor libraries said, failures included, and no
//! conclusions. Every field has a default, so that files of earlier releases still open.

use std::{collections::BTreeMap, net::IpAddr};

use busbw_model::{BusId, Version};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    nvml::{Nvml, Replies},
    results::Results,
};

/// Everything the doctor reads from one machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Capture {
    /// The format's version. It is written first, and tells a capture from other JSON.
    #[serde(rename = "busbw_capture")]
    pub version: u32,
    /// The release of busbw that took it.
    pub taken_by: Option<String>,
    pub taken_at: Option<Timestamp>,
    /// Whether host names, serials and addresses were replaced.
    pub redacted: bool,
    /// What busbw's own process could see and do. A copied tree has none.
    pub process: Option<Process>,
    /// Text files by absolute path, without their last newline.
    pub files: BTreeMap<String, String>,
    /// Symbolic links and their targets.
    pub links: BTreeMap<String, String>,
    /// As much of each `config` file as the kernel gave.
    pub config_space: BTreeMap<String, ConfigSpace>,
    /// The kernel's lines about GPUs, NICs, PCIe and the IOMMU.
    pub kernel_log: Option<String>,
    pub nvml: Option<Nvml>,
    /// Each NCCL and RCCL found, the one a job would load first.
    pub libraries: Vec<Library>,
    /// Later readings of link state and counters, in order of time.
    pub samples: Vec<Sample>,
    /// What could not be read.
    pub unseen: Vec<Unseen>,
    /// What `--measure` measured.
    pub results: Option<Results>,
    /// What `--fabric` ran, in order of time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fabric: Vec<ToolRun>,
}

/// One run of a tool that describes the fabric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolRun {
    pub command: String,
    pub taken_at: Option<Timestamp>,
    pub output: String,
    /// Why there is no output, then what to try.
    pub failure: Option<String>,
}

impl Capture {
    /// The version that this release writes.
    pub const VERSION: u32 = 1;

    /// An empty capture of the current version.
    pub fn new() -> Self {
        Self { version: Self::VERSION, ..Self::default() }
    }

    /// The text of a file, without surrounding space.
    pub fn file(&self, path: &str) -> Option<&str> {
        self.files.get(path).map(|text| text.trim())
    }
}

/// The bytes of a PCI function's configuration space, stored as hex.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConfigSpace(#[serde(with = "hex")] pub Vec<u8>);

impl ConfigSpace {
    /// What the kernel lets anyone read.
    pub const PUBLIC_BYTES: usize = 64;
}

/// The surroundings of the capturing process, which a job started beside it would share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub is_root: bool,
    pub in_container: bool,
    /// `docker` or `kubernetes`, where the container is known to be one of theirs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_kind: Option<String>,
    /// The size of `/dev/shm`.
    pub shm_bytes: Option<u64>,
    pub shm_free_bytes: Option<u64>,
    /// Variables that steer GPUs and their networks, and no others.
    pub variables: BTreeMap<String, String>,
    /// NCCL's and RCCL's configuration files, strongest first; their text is in `files`.
    pub config_files: Vec<String>,
    /// IP addresses by interface.
    pub addresses: BTreeMap<String, Vec<IpAddr>>,
}

/// One copy of NCCL or RCCL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Library {
    pub path: String,
    pub version: Option<Version>,
    /// What led to it, such as `LD_LIBRARY_PATH`.
    pub found_by: String,
}

/// A later reading of what changes while a machine runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    /// Time since the capture's first reading.
    pub seconds: f64,
    /// The GPUs whose PCIe link busbw kept busy during this reading.
    pub loaded: Vec<BusId>,
    /// The files that no longer read as in [`Capture::files`].
    pub changed_files: BTreeMap<String, String>,
    /// NVML's answers, in the order of [`Nvml::gpus`]. Empty if it gave none.
    pub gpus: Vec<Replies>,
}

/// Something that could not be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unseen {
    pub what: MachinePart,
    pub why: String,
    /// How to let busbw read it.
    pub remedy: String,
}

/// The parts of a machine that can be hidden from busbw.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MachinePart {
    PciTree,
    ConfigSpace,
    KernelLog,
    Nvml,
    AmdTopology,
}

impl std::fmt::Display for Unseen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "could not read {}: {}; {}", self.what.name(), self.why, self.remedy)
    }
}

impl MachinePart {
    fn name(self) -> &'static str {
        match self {
            Self::PciTree => "the PCI tree",
            Self::ConfigSpace => "PCI config space (ACS, payload sizes, atomics)",
            Self::KernelLog => "the kernel log",
            Self::Nvml => "NVIDIA's driver",
            Self::AmdTopology => "the links of some AMD GPUs",
        }
    }
}
