//! NVML's answers as a capture stores them: each under the name of the call that gave it.
//!
//! Names and numbers are those of NVIDIA's `nvml.h`.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// What NVML said about the driver and each GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Nvml {
    pub system: Replies,
    /// In NVML's order, which is nvidia-smi's.
    pub gpus: Vec<Replies>,
}

/// Answers by call: `nvmlDeviceGetName`, or with arguments `nvmlDeviceGetNvLinkState(3)`.
pub type Replies = BTreeMap<String, Reply>;

/// One answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Reply {
    Number(u64),
    Text(String),
    /// The members of a structure, or the items of a list.
    Numbers(Vec<u64>),
    /// An `nvmlReturn_t` other than success.
    Failed {
        error: u32,
    },
}

impl Reply {
    pub fn number(&self) -> Option<u64> {
        match self {
            Self::Number(number) => Some(*number),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn numbers(&self) -> Option<&[u64]> {
        match self {
            Self::Numbers(numbers) => Some(numbers),
            _ => None,
        }
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(out, "{number}"),
            Self::Text(text) => out.write_str(text),
            Self::Numbers(numbers) => write!(out, "{numbers:?}"),
            Self::Failed { error } => write!(out, "error {error} ({})", error_text(*error)),
        }
    }
}

/// The key of a call that takes arguments besides the device.
pub fn key(call: &str, arguments: &[u32]) -> String {
    format!("{call}({})", itertools::join(arguments, ","))
}

/// `NVML_ERROR_DRIVER_NOT_LOADED`.
pub const DRIVER_NOT_LOADED: u32 = 9;
/// `NVML_ERROR_GPU_IS_LOST`.
pub const GPU_IS_LOST: u32 = 15;
/// `NVML_ERROR_RESET_REQUIRED`.
pub const RESET_REQUIRED: u32 = 16;
/// `NVML_ERROR_LIB_RM_VERSION_MISMATCH`.
pub const VERSION_MISMATCH: u32 = 18;

/// What an `nvmlReturn_t` means.
pub fn error_text(code: u32) -> &'static str {
    match code {
        2 => "invalid argument",
        3 => "not supported",
        4 => "no permission",
        DRIVER_NOT_LOADED => "the driver is not loaded",
        13 => "this driver lacks the call",
        GPU_IS_LOST => "the GPU is lost",
        RESET_REQUIRED => "the GPU needs a reset",
        17 => "blocked by the operating system",
        VERSION_MISMATCH => "driver/library version mismatch",
        _ => "unknown error",
    }
}

/// A value of `nvmlDeviceGetFieldValues`: its name without `NVML_FI_DEV_`, and its id.
pub type Field = (&'static str, u32);

/// A GPU's PCIe error counts.
pub const PCIE_FIELDS: &[Field] = &[
    ("PCIE_REPLAY_COUNTER", 94),
    ("PCIE_REPLAY_ROLLOVER_COUNTER", 95),
    ("PCIE_L0_TO_RECOVERY_COUNTER", 169),
    ("PCIE_COUNT_CORRECTABLE_ERRORS", 173),
    ("PCIE_COUNT_NAKS_RECEIVED", 174),
    ("PCIE_COUNT_RECEIVER_ERROR", 175),
    ("PCIE_COUNT_BAD_TLP", 176),
    ("PCIE_COUNT_NAKS_SENT", 177),
    ("PCIE_COUNT_BAD_DLLP", 178),
    ("PCIE_COUNT_NON_FATAL_ERROR", 179),
    ("PCIE_COUNT_FATAL_ERROR", 180),
    ("PCIE_COUNT_LCRC_ERROR", 182),
];

/// The health of a GPU's memory.
pub const MEMORY_FIELDS: &[Field] = &[
    ("ECC_DBE_VOL_TOTAL", 4),
    ("RETIRED_PENDING", 31),
    ("REMAPPED_PENDING", 144),
    ("REMAPPED_FAILURE", 145),
    ("GET_GPU_RECOVERY_ACTION", 230),
];

/// One NVLink's state and speed.
pub const NVLINK_STATE_FIELDS: &[Field] = &[("NVLINK_GET_SPEED", 164), ("NVLINK_GET_STATE", 165)];

/// One NVLink's error counts: Hopper answers the first three, Blackwell the rest.
pub const NVLINK_ERROR_FIELDS: &[Field] = &[
    ("NVLINK_ERROR_DL_REPLAY", 161),
    ("NVLINK_ERROR_DL_RECOVERY", 162),
    ("NVLINK_ERROR_DL_CRC", 163),
    ("NVLINK_COUNT_MALFORMED_PACKET_ERRORS", 206),
    ("NVLINK_COUNT_BUFFER_OVERRUN_ERRORS", 207),
    ("NVLINK_COUNT_RCV_ERRORS", 208),
    ("NVLINK_COUNT_RCV_REMOTE_ERRORS", 209),
    ("NVLINK_COUNT_RCV_GENERAL_ERRORS", 210),
    ("NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS", 211),
    ("NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS", 213),
    ("NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS", 214),
    ("NVLINK_COUNT_EFFECTIVE_ERRORS", 219),
    ("NVLINK_COUNT_EFFECTIVE_BER", 220),
    ("NVLINK_COUNT_SYMBOL_ERRORS", 221),
];

/// Facts about all of a GPU's NVLinks.
pub const NVLINK_FIELDS: &[Field] = &[("NVLINK_SPEED_MBPS_COMMON", 90), ("NVLINK_LINK_COUNT", 91)];

/// The KiB of data sent and received, which for the link [`ALL_NVLINKS`] is the sum over all.
pub const NVLINK_TRAFFIC_FIELDS: &[Field] = &[("NVLINK_THROUGHPUT_DATA_TX", 138), ("NVLINK_THROUGHPUT_DATA_RX", 139)];
pub const ALL_NVLINKS: u32 = u32::MAX;

/// The call that gives the KB/s sent (0) or received (1) during 20 ms.
pub const PCIE_TRAFFIC: &str = "nvmlDeviceGetPcieThroughput";

/// The key of the UUID of the cluster of NVSwitches that a GPU belongs to. A UUID of zeros is left out.
pub const FABRIC_CLUSTER: &str = "nvmlDeviceGetGpuFabricInfo.clusterUuid";

/// The most links that any GPU has (`NVML_NVLINK_MAX_LINKS` of CUDA 13.3).
pub const MAX_NVLINKS: u32 = 36;

/// The key of the Xid codes that the driver announced for a GPU since the reading before.
pub const XID_EVENTS: &str = "nvmlEventSetWait_v2";
