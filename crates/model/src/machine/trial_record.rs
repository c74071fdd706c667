//! What an acceptance test keeps of one host besides its runs: its burn-in, and how it fared before a retest.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;

use crate::{Bandwidth, BusId, HostName, Source};

/// One host's part in one unbroken run of checked traffic.
#[derive(Clone, Debug, PartialEq)]
pub struct BurnIn {
    pub started_at: Timestamp,
    pub partners: Vec<HostName>,
    pub stretches: Vec<Stretch>,
    /// Why the run ended early.
    pub failure: Option<String>,
    pub source: Source,
}

/// The worst of some minutes. Counts are of these minutes alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stretch {
    pub length: Duration,
    pub busbw: Bandwidth,
    pub celsius: Option<i32>,
    pub retrains: u64,
    pub errors: u64,
    pub wrong: u64,
    pub throttled: BTreeSet<String>,
    pub xids: BTreeSet<u64>,
    /// The GPUs on which any of that happened.
    pub gpus: BTreeSet<BusId>,
}

/// The result that a retest replaced.
#[derive(Clone, Debug, PartialEq)]
pub struct Retest {
    pub at: Timestamp,
    /// What was held against the host. Nothing, if it had passed.
    pub findings: Vec<String>,
    pub alone: Option<Bandwidth>,
    pub with_others: Option<Bandwidth>,
    /// The folder that has the earlier files, within that of the run.
    pub kept_in: String,
}

impl super::Machine {
    /// Its burn-in's stretches in order, each with the time under load at its end.
    pub fn burn_in(&self) -> impl Iterator<Item = (Duration, &Stretch)> {
        let mut runs: Vec<_> = self.burn_ins.iter().collect();
        runs.sort_by_key(|run| run.started_at);
        runs.into_iter().flat_map(|run| &run.stretches).scan(Duration::ZERO, |time, stretch| {
            *time = time.saturating_add(stretch.length);
            Some((*time, stretch))
        })
    }
}
