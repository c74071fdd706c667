//! `busbw cluster criteria`

use anyhow::ensure;
use busbw_api::{JobChoices, pick_host};
use busbw_model::hostlist;

use crate::{
    input::Inputs,
    output::{self, Status},
};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  busbw cluster criteria --machine hgx-h100 --hosts gpu[01-48] > criteria.toml
  busbw cluster criteria good-node.json --nodes 48")]
pub struct Args {
    #[command(flatten)]
    inputs: Inputs,
    /// How many such nodes are delivered [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    nodes: Option<u32>,
    /// Their names, such as gpu[01-16],gpu20
    #[arg(long, value_name = "LIST", conflicts_with = "nodes")]
    hosts: Option<String>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<Status> {
        if self.inputs.lists_machines()? {
            return Ok(Status::Fine);
        }
        let named = self.hosts.as_deref().map(hostlist::expand).transpose()?.map(|names| names.len() as u32);
        ensure!(named != Some(0), "--hosts names no node; give a list such as gpu[01-16]");
        let cluster = self.inputs.read_and_warn()?;
        let machine = pick_host(&cluster, None)?;
        ensure!(!machine.gpus.is_empty(), "the input names no GPU; give a capture of one node, or pick a --machine");
        let on = |nodes| JobChoices { nodes: Some(nodes), ..JobChoices::default() }.scenario(&cluster).ok();
        let count = named.or(self.nodes).unwrap_or(2);
        output::print(&busbw_report::criteria_file::draft(machine, count, self.hosts.as_deref(), on))?;
        Ok(Status::Fine)
    }
}
