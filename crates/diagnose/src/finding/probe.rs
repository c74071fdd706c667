//! How to learn what the input does not show.

use std::{borrow::Cow, fmt};

use busbw_model::machine::GpuVendor;

/// A way to find something out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Probe {
    text: Cow<'static, str>,
    /// Whether the text can be pasted into a shell, rather than telling what to do.
    pub is_command: bool,
    /// The command to use instead where the first needs NVIDIA's tools.
    on_amd: Option<&'static str>,
}

/// Something that a check or a question lacks, and how to get it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Need {
    pub what: Cow<'static, str>,
    pub probe: Probe,
}

impl Probe {
    /// Makes PyTorch record each rank's calls, and write them out when one times out.
    pub const RECORD_CALLS: Self = Self::command("busbw run --record dumps -- <your job>");
    pub const LIVE: Self = Self::command("sudo busbw");
    pub const FABRIC: Self = Self::command("sudo busbw --fabric");
    pub const MEASURE: Self = Self::command("sudo busbw --measure");
    pub const ALL_REDUCE: Self = Self::command("busbw bench all-reduce");
    /// The log that settles most doubts.
    pub const FULL_LOG: Self =
        Self::command("NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,ENV,NET,GRAPH <your job> 2>&1 | busbw -");
    pub const WITHOUT_P2P: Self = Self::command("NCCL_P2P_DISABLE=1 <the same test>");
    pub const LAYOUT: Self = Self::by_vendor("nvidia-smi topo -m", "rocm-smi --showtopo");
    pub const GPU_LIST: Self = Self::by_vendor("nvidia-smi -L", "rocm-smi --showproductname");
    pub const GPU_DETAILS: Self = Self::by_vendor("nvidia-smi -q", "sudo busbw");
    pub const P2P_STATUS: Self = Self::by_vendor("nvidia-smi topo -p2p r", "busbw bench links");

    pub const fn command(text: &'static str) -> Self {
        Self { text: Cow::Borrowed(text), is_command: true, on_amd: None }
    }

    pub const fn by_vendor(on_nvidia: &'static str, on_amd: &'static str) -> Self {
        Self { text: Cow::Borrowed(on_nvidia), is_command: true, on_amd: Some(on_amd) }
    }

    pub fn steps(text: impl Into<Cow<'static, str>>) -> Self {
        Self { text: text.into(), is_command: false, on_amd: None }
    }

    /// Picks the command for a machine's GPUs. Where their make is unknown, NVIDIA's is the likelier.
    pub fn for_vendor(self, vendor: Option<GpuVendor>) -> Self {
        self.on_amd.filter(|_| vendor == Some(GpuVendor::Amd)).map_or(self, Self::command)
    }
}

impl Need {
    pub fn new(what: impl Into<Cow<'static, str>>, probe: impl Into<Probe>) -> Self {
        Self { what: what.into(), probe: probe.into() }
    }

    pub fn for_vendor(self, vendor: Option<GpuVendor>) -> Self {
        Self { probe: self.probe.for_vendor(vendor), ..self }
    }
}

impl From<&'static str> for Probe {
    fn from(command: &'static str) -> Self {
        Self::command(command)
    }
}

impl From<String> for Probe {
    fn from(command: String) -> Self {
        Self { text: command.into(), is_command: true, on_amd: None }
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.what, self.probe)
    }
}
