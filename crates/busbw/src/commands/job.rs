//! `busbw job`

use std::{path::PathBuf, time::Duration};

use busbw_model::parse_duration;
use busbw_ops::job::{self, Request, SlurmJob, Target};
use jiff::Timestamp;

use super::doctor::Judging;
use crate::{
    input::Inputs,
    output::{self, Status},
    spinner,
};

/// In less time, a rank between two steps looks the same as one that is stuck.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  busbw job                              the job on this machine, left untouched
  busbw job --slurm 4711                 all nodes of a Slurm job
  busbw job --slurm 4711 --stacks --ras  ask the ranks where they are")]
pub struct Args {
    /// Look at every node of this Slurm job or step, through srun
    #[arg(long, value_name = "JOBID")]
    slurm: Option<SlurmJob>,
    /// Of several jobs on this machine, the one with this rank or launcher
    #[arg(long, conflicts_with = "slurm")]
    pid: Option<u32>,
    /// A new folder for the evidence [default: busbw-job-TIME]
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// How long to watch; make it longer than one step
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = watch_time)]
    watch: Duration,
    /// Read each rank's Python stack with py-spy
    #[arg(long)]
    stacks: bool,
    /// Tell each rank to write a dump of its flight recorder
    #[arg(long)]
    dumps: bool,
    /// Ask NCCL's RAS service, which can crash a job with NCCL 2.27.3
    #[arg(long)]
    ras: bool,
    #[command(flatten)]
    judging: Judging,
}

impl Args {
    pub fn run(self) -> anyhow::Result<Status> {
        let judge = self.judging.prepare(None)?;
        let by_time = || Timestamp::now().strftime("busbw-job-%Y%m%dT%H%M%SZ").to_string().into();
        let folder = self.output.unwrap_or_else(by_time);
        let target = self.slurm.map_or(Target::Local { pid: self.pid }, Target::Slurm);
        let request = Request { watch: self.watch, stacks: self.stacks, dumps: self.dumps, ras: self.ras };
        spinner::during("watching the job", || job::gather(&target, &request, &folder))?;
        output::note(&format!("the evidence is in {}", folder.display()));
        judge.report(&Inputs { paths: vec![folder], ..Inputs::default() }.read()?, None)
    }
}

fn watch_time(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|time| *time >= SHORTEST_WATCH).ok_or_else(|| "give at least 1s".into())
}
