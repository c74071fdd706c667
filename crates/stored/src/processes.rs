//! What `busbw job` saw of a running job's processes on one node.
//!
//! Environments and command lines hold people's tokens, so it has no field for either.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessRecord {
    /// The format's version. It is written first, and tells a record from other JSON.
    #[serde(rename = "busbw_processes")]
    pub version: u32,
    pub host: String,
    pub taken_at: Option<Timestamp>,
    /// Why the node could not be read. The record then holds nothing else of it.
    pub no_answer: Option<String>,
    /// That was because the node itself did not answer.
    pub is_unreachable: bool,
    /// The job's ranks on all nodes.
    pub rank_count: Option<u32>,
    /// The ranks that the launcher says it started on this node.
    pub started_ranks: Vec<u32>,
    pub addresses: Vec<IpAddr>,
    /// NCCL's RAS service can be asked here.
    pub has_ras: bool,
    /// When the first rank started, by the clock of the kernel's log.
    pub started_after_boot_ms: Option<u64>,
    /// From the first reading to the last.
    pub watched_ms: u64,
    pub processes: Vec<RankProcess>,
    /// What could not be had, each with the reason and what to try.
    pub unseen: Vec<String>,
}

impl ProcessRecord {
    /// The version that this release writes.
    pub const VERSION: u32 = 1;

    pub fn of_host(host: &str) -> Self {
        Self { version: Self::VERSION, host: host.to_owned(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RankProcess {
    pub pid: u32,
    /// Its number inside its container, where that differs.
    pub inner_pid: Option<u32>,
    /// In the whole job.
    pub rank: Option<u32>,
    pub uses_gpu: bool,
    pub has_dump_pipe: bool,
    /// If it was told twice to write a dump, whether it made a call in between.
    pub has_dump_changed: Option<bool>,
    /// In order of time.
    pub readings: Vec<Reading>,
    /// The main thread's frames at each look, innermost first.
    pub stacks: Vec<StackSample>,
}

/// The main thread, as /proc shows it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    /// The kernel's letter, or [`Reading::GONE`].
    pub state: char,
    /// The kernel's function in which it waits.
    pub wait_channel: Option<String>,
    /// How often it has given up the CPU to wait.
    pub waits: u64,
    /// The bytes that the whole process has read and written.
    pub file_traffic: Option<u64>,
}

impl Reading {
    /// The state of a process that no longer exists.
    pub const GONE: char = 'X';
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StackSample {
    pub is_on_cpu: bool,
    pub holds_gil: bool,
    pub frames: Vec<StackFrame>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StackFrame {
    pub function: String,
    pub file: String,
    /// 0 if it is unknown.
    pub line: u32,
}
