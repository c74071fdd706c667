//! Formats that describe a job, its results and the network.

mod cluster;
mod nccl_graph;
mod nccl_log;
mod nccl_tests;
pub mod rdma;
mod setup;
mod shell;
mod step_times;
mod system;

use crate::reader::Evidence;
pub use nccl_log::{NcclLogs, holds_log_line, starts_log_line};
pub use nccl_tests::may_be_piece_of_table;
pub use shell::Shell;

use crate::reader::{Found, JsonFormat, Reader, XmlFormat};

pub const XML_FORMATS: &[XmlFormat] = &[XmlFormat { root: "graphs", read: nccl_graph::read }];
pub const JSON_FORMATS: &[JsonFormat] = &[nccl_tests::json::read];

pub fn readers() -> Vec<Box<dyn Reader>> {
    let own: [Box<dyn Reader>; 3] = [
        Box::<crate::capture::CsvResults>::default(),
        Box::<nccl_tests::Tables>::default(),
        Box::<cluster::Layout>::default(),
    ];
    own.into_iter().chain(rdma::readers()).chain(system::readers()).collect()
}

/// Gives a file's tables what only the log around them tells.
pub fn complete_from_log(found: &mut [Found], log: &Evidence) {
    let version = log.hosts.iter().find_map(|host| host.nccl.version.value());
    let logged_ranks = log.job.rank_count.value();
    for run in found.iter_mut().flat_map(|found| &mut found.evidence.measurements) {
        run.nccl_version = run.nccl_version.or(version);
        run.rank_count = run.rank_count.or(logged_ranks);
        if run.rank_count == logged_ranks {
            if run.ranks.is_empty() {
                run.ranks.clone_from(&log.job.ranks);
            }
            let on_one_host = log.hosts.len() == 1 && logged_ranks == Some(log.job.ranks.len() as u32);
            run.node_count = run.node_count.or(log.job.node_count.value()).or(on_one_host.then_some(1));
        }
    }
}

/// Whether a line stands for output that was left out.
fn is_elision(text: &str) -> bool {
    let marks = text.trim().trim_matches(['[', ']', '<', '>', '(', ')', ' ']);
    marks.starts_with("...") || marks.starts_with('…') || matches!(marks, "." | ".." | "⋮" | "snip" | "truncated")
}
