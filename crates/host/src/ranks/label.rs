//! Which rank of which job a launcher's variables make a process. Its children inherit the same label.

use std::path::PathBuf;

use super::Process;

/// A rank and the job's size. An inner launcher's come first, since its ranks inherit those of the outer.
const LAUNCHERS: [(&str, &str); 4] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    (SLURM_RANK, "SLURM_STEP_NUM_TASKS"),
];
const SLURM_RANK: &str = "SLURM_PROCID";

/// More ranks than this on one node are a mistake in the variables.
const MOST_ON_A_NODE: u32 = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    pub job: JobKey,
    pub rank: u32,
}

/// What the ranks of one job have in common, and those of two jobs do not.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct JobKey {
    rank_variable: &'static str,
    pub size: u32,
    names: Vec<Option<String>>,
    /// Jobs in two containers may both meet at `localhost:29500`.
    network: Option<PathBuf>,
}

impl Label {
    pub fn of(process: &Process) -> Option<Self> {
        let numbers = |(rank, size)| Some((rank, process.number(rank)?, process.number(size)?));
        let (rank_variable, rank, size) =
            LAUNCHERS.into_iter().find_map(numbers).filter(|&(_, rank, size)| size > 1 && rank < size)?;
        // Ranks that meet at one port are one job, even if each has a step of its own.
        let meeting = if process.variable("MASTER_PORT").is_some() { "MASTER_PORT" } else { "SLURM_STEP_ID" };
        let names = [
            meeting,
            "MASTER_ADDR",
            "TORCHELASTIC_RUN_ID",
            "SLURM_JOB_ID",
            "PMIX_NAMESPACE",
            "OMPI_MCA_ess_base_jobid",
        ];
        let is_local = process.variable("MASTER_ADDR").is_none_or(|at| at == "localhost" || at.starts_with("127."));
        let names = names.iter().map(|name| process.variable(name).map(str::to_owned)).collect();
        Some(Self {
            job: JobKey { rank_variable, size, names, network: process.network.clone().filter(|_| is_local) },
            rank,
        })
    }

    /// The ranks that this one's launcher says it started on this node.
    pub fn started_beside(&self, process: &Process) -> Vec<u32> {
        let row = |local_rank, local_size| {
            let first = self.rank.checked_sub(process.number(local_rank)?)?;
            let length = process.number(local_size).filter(|&length| length <= MOST_ON_A_NODE)?;
            Some((first..first.saturating_add(length).min(self.job.size)).collect())
        };
        match self.job.rank_variable {
            "RANK" if process.variable("TORCHELASTIC_RUN_ID").is_some() => row("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
            SLURM_RANK => process.variable("SLURM_GTIDS").map(|ids| ids.split(',').flat_map(str::parse).collect()),
            // Other launchers may deal ranks to the nodes in turn.
            _ if process.number("OMPI_COMM_WORLD_LOCAL_SIZE") == Some(self.job.size) => {
                row("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE")
            }
            _ => None,
        }
        .unwrap_or_default()
    }
}
