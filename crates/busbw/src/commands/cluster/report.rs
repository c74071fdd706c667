//! `busbw cluster report`

use std::path::PathBuf;

use anyhow::ensure;
use busbw_api::find_rule;
use busbw_diagnose::{acceptance, doctor::Policy, finding::Severity};
use busbw_report::{ClusterReport, html, json, terminal};

use crate::{
    config::Config,
    input::{self, Expect, Inputs},
    output::{self, Status},
    spinner,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  busbw cluster report busbw-cluster               the folder of a run
  busbw cluster report logs/ topology.conf         logs that you already have
  sbatch -x \"$(busbw cluster report logs/ --format exclude)\" job.sh")]
pub struct Args {
    /// Folders, logs, captures, archives, topology.conf or ibnetdiscover's output, or - for standard input
    #[arg(value_name = "INPUT", required = true)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    judging: Judging,
}

/// How a cluster is judged and its report shown.
#[derive(clap::Args)]
pub struct Judging {
    #[command(flatten)]
    pub expect: Expect,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Show every suspect, with all its evidence
    #[arg(short, long)]
    verbose: bool,
    /// Silence a rule
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    ignore: Vec<String>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Html,
    /// Only the nodes to keep out of jobs, as a Slurm host list
    Exclude,
    /// The repair list, with a row for each cable
    Csv,
}

impl Args {
    pub fn run(self) -> anyhow::Result<Status> {
        self.judging.report(self.paths)
    }
}

impl Judging {
    pub fn policy(&self) -> anyhow::Result<Policy> {
        let ignore = [self.ignore.clone(), Config::load(None)?.ignore].concat();
        ignore.iter().try_for_each(|id| find_rule(id).map(drop))?;
        Ok(Policy { ignore, require: Vec::new(), expected: self.expect.read()? })
    }

    pub fn report(&self, paths: Vec<PathBuf>) -> anyhow::Result<Status> {
        let policy = self.policy()?;
        let cluster = Inputs { paths, ..Inputs::default() }.read()?;
        let report = spinner::during("comparing the nodes", || acceptance::accept(&cluster, &policy));
        ensure!(
            cluster.hosts.iter().any(|host| host.name.is_some()) || !cluster.job.lost_hosts.is_empty(),
            "the input names no node; give nccl-tests logs with their `Rank ... on HOST` lines, or captures. \
             For one machine, use `busbw doctor`"
        );
        let whole = ClusterReport { cluster: &cluster, acceptance: &report };
        output::print(&match self.format {
            Format::Text => terminal::cluster(whole, self.verbose),
            Format::Html => html::cluster(whole),
            Format::Json => json::cluster(whole),
            Format::Csv => busbw_report::repair_list(&report.diagnosis.findings),
            Format::Exclude => {
                input::warn_of_problems(&cluster);
                busbw_report::exclusion(&report) + "\n"
            }
        })?;
        Ok(Status::of(report.diagnosis.verdict, report.diagnosis.worst(), Severity::Error))
    }
}
