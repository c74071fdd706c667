//! What `busbw cluster run` learnt from one launch. Its folder holds one file for each.

use std::collections::{BTreeMap, BTreeSet};

use busbw_model::{Bandwidth, BusId, Collective, HostName, Version};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::results::{Failure, Member, Sweep};

/// The file in which the folder keeps the settings of its run. It is no input.
pub const SETTINGS_FILE: &str = ".busbw-cluster";
/// The results that retests replaced. They are read only if that folder is named.
pub const REPLACED_FOLDER: &str = ".replaced";
/// The criteria that a folder is judged by, unless others are named.
pub const CRITERIA_FILE: &str = "criteria.toml";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterRecord {
    /// The format's version. It is written first, and tells a record from other JSON.
    #[serde(rename = "busbw_cluster")]
    pub version: u32,
    pub entry: Entry,
}

impl ClusterRecord {
    /// The version that this release writes.
    pub const VERSION: u32 = 1;
}

/// Hosts have the names under which they were launched on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Run(Run),
    /// Nothing could be started on a host, or the others could not reach it.
    Lost {
        host: HostName,
        why: String,
    },
    /// `ib_write_bw` from one NIC to a peer, out of a GPU's memory or the host's.
    Write {
        host: HostName,
        nic: String,
        gpu: Option<u32>,
        peer: HostName,
        gbs: Bandwidth,
    },
    BurnIn(BurnIn),
    Retest(Retest),
}

/// One host's part in one unbroken run of checked traffic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BurnIn {
    pub host: HostName,
    pub started_at: Timestamp,
    pub partners: Vec<HostName>,
    pub stretches: Vec<Stretch>,
    pub failure: Option<String>,
}

impl BurnIn {
    pub fn has_broken(&self) -> bool {
        self.failure.is_some() || self.stretches.iter().any(|stretch| stretch.wrong > 0)
    }
}

/// The worst of some minutes. Counts are of these minutes alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stretch {
    pub seconds: f64,
    pub busbw_gbs: Bandwidth,
    pub celsius: Option<i32>,
    pub retrains: u64,
    pub errors: u64,
    pub wrong: u64,
    pub throttled: BTreeSet<String>,
    pub xids: BTreeSet<u64>,
    /// The GPUs on which any of that happened.
    pub gpus: BTreeSet<BusId>,
}

/// How a host had fared when it was tested again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retest {
    pub host: HostName,
    pub at: Timestamp,
    pub findings: Vec<String>,
    pub alone_gbs: Option<Bandwidth>,
    pub with_others_gbs: Option<Bandwidth>,
    /// Where its earlier files are, within the folder.
    pub kept_in: String,
}

/// Collectives on some GPUs of some hosts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// As they were planned, so that a run which never began still names them.
    pub ranks: Vec<Member>,
    pub collectives: Vec<Collective>,
    pub variables: BTreeMap<String, String>,
    pub library_version: Option<Version>,
    pub sweeps: Vec<Sweep>,
    pub failure: Option<Failure>,
}
