//! Where the ranks of a job run.

use std::{net::IpAddr, sync::Arc};

use crate::{BusId, EventKind, HostName};

/// A rank's host, process and GPU, as far as the input tells.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub host: Option<HostName>,
    pub pid: Option<u32>,
    /// The driver's index, as `nvidia-smi` shows it.
    pub gpu: Option<u32>,
    pub bus_id: Option<BusId>,
}

/// What one input says of one of the job's processes. The resolver joins these by rank, and by host and process id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// In the whole job, never in one of its groups.
    pub rank: Option<u32>,
    /// Its number among the ranks of its torchrun, which numbers them in a row.
    pub local_rank: Option<u32>,
    pub place: Place,
    pub file: Arc<str>,
}

/// An address from which a process got no answer. It is text to compare, never a place to connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SilentPeer(pub IpAddr);

impl EventKind for SilentPeer {
    const MOST_ENTRIES: usize = 1 << 20;
}

impl Process {
    /// A rank of which only the host is known.
    pub fn on_host(rank: u32, host: HostName, file: Arc<str>) -> Self {
        Self { rank: Some(rank), local_rank: None, place: Place { host: Some(host), ..Place::default() }, file }
    }
}
