//! The reports of NCCL's RAS service, as its src/ras/client_support.cc writes them from 2.24 to 2.30.

pub mod json;
pub mod text;

use std::{collections::HashMap, net::IpAddr};

use busbw_model::{
    Origin, Source,
    snapshot::{RasProcess, RasReport, Snapshots},
};

use crate::reader::Found;

/// A report while it is read, in which each process is listed once.
#[derive(Default)]
struct Draft {
    report: RasReport,
    /// By node and pid. A node is kept as it was written, since people strike addresses out.
    positions: HashMap<(String, u32), usize>,
}

impl Draft {
    fn process(&mut self, node: &str, pid: u32, source: impl FnOnce() -> Source) -> usize {
        let key = (node.to_owned(), pid);
        if let Some(&position) = self.positions.get(&key) {
            return position;
        }
        let position = self.add(Some(pid), node.parse().ok(), source());
        self.positions.insert(key, position);
        position
    }

    fn add(&mut self, pid: Option<u32>, address: Option<IpAddr>, source: Source) -> usize {
        let origin = Origin { pid, ..Origin::default() };
        self.report.processes.push(RasProcess { origin, address, source, ..RasProcess::default() });
        self.report.processes.len() - 1
    }
}

fn found(reports: Vec<RasReport>) -> Option<Found> {
    super::found("nccl-ras", Snapshots { ras: reports, ..Snapshots::default() })
}
