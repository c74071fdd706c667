//! What tools report about a pair of devices.

use std::{fmt, str::FromStr};

use super::{Gpu, Nic};
use crate::{
    BusId, Fact, ParseError, merge_fields,
    series::{highest, lowest},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pair {
    pub path: Fact<PathLabel>,
    /// Whether the driver grants peer reads and writes.
    pub p2p: Fact<P2pStatus>,
    /// Whether xGMI joins the two. AMD's tools say no more about a pair that it does not.
    pub xgmi: Fact<bool>,
    /// How many xGMI links join the two directly. With none, other GPUs relay their traffic.
    pub xgmi_links: Fact<u32>,
}
merge_fields!(Pair: ; worst path by PathLabel::badness, p2p by highest, xgmi by lowest, xgmi_links by lowest);

/// A device as a source named it. It stays valid however devices are merged later.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DeviceRef {
    /// The driver's index, as in nvidia-smi.
    GpuIndex(u32),
    Address(BusId),
    Nic(String),
}

#[derive(Clone, Copy, Debug)]
pub enum Device<'a> {
    Gpu(&'a Gpu),
    Nic(&'a Nic),
}

impl Device<'_> {
    pub fn bus_id(self) -> Option<BusId> {
        match self {
            Self::Gpu(gpu) => gpu.bus_id,
            Self::Nic(nic) => nic.bus_id,
        }
    }

    /// Every way in which a source may name this device.
    pub fn references(self) -> Vec<DeviceRef> {
        let own = match self {
            Self::Gpu(gpu) => gpu.index.map(DeviceRef::GpuIndex),
            Self::Nic(nic) => Some(DeviceRef::Nic(nic.name.clone())),
        };
        own.into_iter().chain(self.bus_id().map(DeviceRef::Address)).collect()
    }
}

/// A cell of `nvidia-smi topo -m`, near to far.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PathLabel {
    /// This many bonded NVLinks.
    NvLink(u32),
    Xgmi,
    Pix,
    Pxb,
    Phb,
    Node,
    Sys,
}

impl PathLabel {
    /// Farther is worse, and so are fewer links.
    pub fn badness(&self) -> impl Ord + use<> {
        match *self {
            Self::NvLink(count) => (Self::NvLink(0), lowest(&count)),
            other => (other, lowest(&0)),
        }
    }
}

impl FromStr for PathLabel {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Ok(match text {
            "XGMI" => Self::Xgmi,
            "PIX" => Self::Pix,
            "PXB" => Self::Pxb,
            "PHB" => Self::Phb,
            "NODE" => Self::Node,
            // Drivers of 2016 wrote SOC.
            "SYS" | "SOC" => Self::Sys,
            _ => {
                let links = text.strip_prefix("NV").and_then(|count| count.parse::<u8>().ok());
                Self::NvLink(links.ok_or_else(|| ParseError::new(text, "a path such as NV12, PIX or SYS"))?.into())
            }
        })
    }
}

impl fmt::Display for PathLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NvLink(count) => f.pad(&format!("NV{count}")),
            Self::Xgmi => f.pad("XGMI"),
            Self::Pix => f.pad("PIX"),
            Self::Pxb => f.pad("PXB"),
            Self::Phb => f.pad("PHB"),
            Self::Node => f.pad("NODE"),
            Self::Sys => f.pad("SYS"),
        }
    }
}

/// The driver's answer about peer access, after NVML's `nvmlGpuP2PStatus_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum P2pStatus {
    Ok,
    ChipsetUnsupported,
    GpuUnsupported,
    TopologyUnsupported,
    DisabledByDriverOption,
    Unsupported,
}
