//! `busbw plan nodes`

use std::num::NonZeroUsize;

use anyhow::ensure;
use busbw_diagnose::doctor::Policy;
use busbw_model::{HostName, hostlist};
use busbw_report::{json, terminal};
use itertools::Itertools;

use crate::{config::Config, input::Inputs, output};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sbatch -w \"$(busbw plan nodes 16 fabric/)\" job.sh
  busbw plan nodes 16 fabric/ --among \"$(sinfo -h -t idle -o %N)\"
  sudo busbw plan nodes 8 --fabric --format hostfile > hosts")]
pub struct Args {
    /// How many nodes the job needs
    #[arg(value_name = "N", value_parser = count)]
    count: NonZeroUsize,
    #[command(flatten)]
    inputs: Inputs,
    /// Pick only from these nodes, such as gpu[01-48] [default: all that compute]
    #[arg(long, value_name = "LIST")]
    among: Option<String>,
    /// The form of the list
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    /// A Slurm host list
    #[default]
    Text,
    /// One name on each line
    Hostfile,
    Json,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let among = self.among.as_deref().map(hostlist::expand).transpose()?;
        ensure!(
            among.as_ref().is_none_or(|names| !names.is_empty()),
            "--among names no node; wait until some are free"
        );
        let policy = Policy { ignore: Config::load(None)?.ignore, ..Policy::default() };
        let cluster = self.inputs.read_and_warn()?;
        let choice = busbw_api::choose_nodes(&cluster, self.count.get(), &among.unwrap_or_default(), &policy)?;
        let names = choice.hosts.iter().map(HostName::as_str);
        let list = match self.format {
            Format::Json => return output::print(&json::node_plan(&choice)),
            Format::Text => terminal::printable(&hostlist::compress(names)),
            Format::Hostfile => names.map(terminal::printable).join("\n"),
        };
        terminal::node_choice(&choice).iter().for_each(|remark| output::note(remark));
        output::print(&(list + "\n"))
    }
}

fn count(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "\n  give the number of nodes first, as in `busbw plan nodes 16 ibnetdiscover.txt`")
}
