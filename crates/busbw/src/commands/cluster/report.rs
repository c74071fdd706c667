//! `busbw cluster report`

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use busbw_api::find_rule;
use busbw_diagnose::{
    acceptance::{self, Acceptance, Decision},
    doctor::Policy,
    finding::Severity,
};
use busbw_ingest::criteria_file;
use busbw_model::{Cluster, criteria::Delivery};
use busbw_report::{
    ClusterReport,
    delivery::{self, Handover},
    html, json, terminal,
};

use jiff::{Timestamp, tz::TimeZone};

use super::checksums;
use crate::{
    config::Config,
    input::{self, Expect, Inputs, read_small_text},
    output::{self, Status},
    spinner,
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  busbw cluster report busbw-cluster               the folder of a run
  busbw cluster report logs/ topology.conf         logs that you already have
  busbw cluster report busbw-cluster --criteria contract.toml --format html > delivery.html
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
    /// The contract's limits [default: a criteria file among the inputs]
    #[arg(long, value_name = "FILE")]
    criteria: Option<PathBuf>,
    /// Where the cluster stands, for the document
    #[arg(long, value_name = "TEXT")]
    site: Option<String>,
    /// Who receives it
    #[arg(long, value_name = "TEXT")]
    customer: Option<String>,
    /// Who tested it
    #[arg(long, value_name = "TEXT")]
    operator: Option<String>,
    /// The document's date [default: that of the criteria, else today]
    #[arg(long, value_name = "TEXT")]
    date: Option<String>,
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
    /// The document to print and sign
    Html,
    /// The same document
    Markdown,
    /// Only the nodes to keep out of jobs, as a Slurm host list
    Exclude,
    /// The same document, for a spreadsheet
    Csv,
    /// The files that were judged, as sha256sum lists them
    Checksums,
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
        let parse = |(path, text): (&PathBuf, String)| {
            let name = path.display().to_string();
            criteria_file::parse(&name, &text).map_err(|error| anyhow!("{name}: {error}"))
        };
        let criteria = self.criteria.as_ref().zip(self.criteria_text()?).map(parse).transpose()?;
        Ok(Policy { ignore, require: Vec::new(), expected: self.expect.read()?, criteria })
    }

    pub fn criteria_text(&self) -> anyhow::Result<Option<String>> {
        let read = |path: &PathBuf| {
            read_small_text(path).with_context(|| format!("cannot read {}; check the path", path.display()))
        };
        self.criteria.as_ref().map(read).transpose()
    }

    pub fn judge(&self, paths: &[PathBuf], policy: &Policy) -> anyhow::Result<(Cluster, Acceptance)> {
        let cluster = Inputs { paths: paths.to_vec(), ..Inputs::default() }.read()?;
        ensure!(
            policy.criteria.is_some() || cluster.criteria.len() < 2,
            "the inputs hold {} different criteria files; name the one that counts with --criteria",
            cluster.criteria.len()
        );
        let report = spinner::during("comparing the nodes", || acceptance::accept(&cluster, policy));
        Ok((cluster, report))
    }

    fn handover(&self, whole: ClusterReport<'_>, paths: &[PathBuf], policy: &Policy) -> anyhow::Result<Handover> {
        let agreed = whole.acceptance.criteria.as_ref().map(|it| it.delivery.clone()).unwrap_or_default();
        let delivery = Delivery {
            site: self.site.clone().or(agreed.site),
            customer: self.customer.clone().or(agreed.customer),
            operator: self.operator.clone().or(agreed.operator),
            date: self
                .date
                .clone()
                .or(agreed.date)
                .or_else(|| Some(TimeZone::system().to_datetime(Timestamp::now()).date().to_string())),
        };
        let expected = self.expect.name().zip(policy.expected.clone());
        Ok(Handover { delivery, expected, checksums: checksums::of(whole.cluster, paths, self.criteria.as_deref())? })
    }

    pub fn report(&self, paths: Vec<PathBuf>) -> anyhow::Result<Status> {
        let policy = self.policy()?;
        let (cluster, report) = self.judge(&paths, &policy)?;
        ensure!(
            cluster.hosts.iter().any(|host| host.name.is_some()) || !cluster.job.lost_hosts.is_empty(),
            "the input names no node; give nccl-tests logs with their `Rank ... on HOST` lines, or captures. \
             For one machine, use `busbw doctor`"
        );
        let whole = ClusterReport { cluster: &cluster, acceptance: &report };
        let handover = || self.handover(whole, &paths, &policy);
        output::print(&match self.format {
            Format::Text => terminal::cluster(whole, self.verbose),
            Format::Html => html::cluster(whole, &handover()?),
            Format::Markdown => delivery::markdown(whole, &handover()?),
            Format::Checksums => handover()?.checksums.listing(),
            Format::Json => json::cluster(whole),
            Format::Csv => delivery::csv(whole, &handover()?),
            Format::Exclude => {
                input::warn_of_problems(&cluster);
                busbw_report::exclusion(&report) + "\n"
            }
        })?;
        Ok(match report.decision {
            Decision::Rejected => Status::Fault,
            // Without a contract, the question is whether the nodes that ran are sound.
            Decision::Incomplete if report.criteria.is_some() => Status::Inconclusive,
            _ => Status::of(report.diagnosis.verdict, report.diagnosis.worst(), Severity::Error),
        })
    }
}
