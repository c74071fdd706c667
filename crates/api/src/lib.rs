//! Inputs and a question in, a report out.
//!
//! Every front end comes through here, so none holds logic of its own. Like the crates below it, it touches no
//! file, clock, environment or process, and so builds for WebAssembly too.

#![forbid(unsafe_code)]

mod doctor;
mod job;
mod nodes;

use busbw_ingest::Ingest;
use busbw_model::{Cluster, InputProblem};
use itertools::Itertools;

pub use crate::{
    doctor::{Format, Report, Request, diagnose, find_rule},
    job::{JobChoices, pick_host},
    nodes::choose_nodes,
};

/// Why there is no report. Each message ends in what to try.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.iter().map(|problem| format!("{}: {}", problem.file, problem.message)).join("\n"))]
    NothingRead(Vec<InputProblem>),
    #[error("there is no rule {id:?}; {}`busbw explain` lists them", .nearest.map(|id| format!("did you mean {id}? ")).unwrap_or_default())]
    NoSuchRule { id: String, nearest: Option<&'static str> },
    #[error("the input describes no host; add the output of `nvidia-smi topo -m` or `lspci -vvv`")]
    NoHost,
    #[error("the input has no host {name:?}; it names: {known}")]
    NoSuchHost { name: String, known: String },
    #[error("there is no GPU {wanted}; the GPUs are {}", .known.iter().join(", "))]
    NoSuchGpu { wanted: u32, known: Vec<u32> },
    #[error("the map has no rates for these hosts, or lacks some of them; check --hosts against `busbw topo`")]
    NotOnMap,
    #[error("--gpus names a GPU twice; list each once")]
    GpuTwice,
    #[error(
        "the input shows {seen} of the job's {ranks} GPUs, and not how many a node has; give the whole log, or the \
        job's number of nodes with --nodes N"
    )]
    PartOfJob { seen: usize, ranks: u32 },
}

/// Joins all that was read. It fails only if nothing could be used; the rest is among the cluster's problems.
pub fn resolve(inputs: Ingest) -> Result<Cluster, Error> {
    let cluster = inputs.finish();
    if cluster.inputs.is_empty() { Err(Error::NothingRead(cluster.problems)) } else { Ok(cluster) }
}
