//! The flags that describe a job, shared by every command that predicts.

use busbw_api::JobChoices;
use busbw_model::{Cluster, Variables, Version};
use busbw_predict::{Leaves, Scenario};

use crate::output;

const OLDEST_MODELLED: Version = Version::new(2, 18);

#[derive(Debug, Default, clap::Args)]
pub struct Job {
    /// How many such nodes take part [default: as in the input, else 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    nodes: Option<u32>,
    /// Only these GPUs of each node, by index
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    gpus: Vec<u32>,
    /// The host to use, where the input describes several
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// Whether the driver grants PCIe P2P [default: the evidence, else the stock driver]
    #[arg(long)]
    p2p: Option<Switch>,
    /// NCCL's version [default: the evidence, else 2.27]
    #[arg(long, value_name = "VERSION")]
    nccl: Option<Version>,
    /// Set an NCCL variable
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
    /// Nodes under each leaf switch
    #[arg(long, value_name = "N", requires = "oversubscription", value_parser = clap::value_parser!(u32).range(1..))]
    nodes_per_leaf: Option<u32>,
    /// A leaf's bandwidth down over its bandwidth up: 3, or 3:1
    #[arg(long, value_name = "RATIO", requires = "nodes_per_leaf", value_parser = ratio)]
    oversubscription: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Switch {
    On,
    Off,
}

impl Job {
    pub fn scenario(&self, cluster: &Cluster) -> anyhow::Result<Scenario> {
        Ok(self.choices().scenario(cluster)?)
    }

    pub fn choices(&self) -> JobChoices {
        let leaves = self.nodes_per_leaf.zip(self.oversubscription);
        let choices = JobChoices {
            host: self.host.clone(),
            nodes: self.nodes,
            gpus: self.gpus.clone(),
            p2p: self.p2p.map(|switch| switch == Switch::On),
            nccl: self.nccl,
            variables: self.env.clone(),
            leaves: leaves.map(|(nodes_each, oversubscription)| Leaves { nodes_each, oversubscription }),
        };
        if self.nccl.is_some_and(|nccl| nccl < OLDEST_MODELLED) {
            output::warning(&format!("releases before NCCL {OLDEST_MODELLED} are predicted as {OLDEST_MODELLED} is"));
        }
        choices
    }
}

fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE, such as NCCL_P2P_LEVEL=SYS")?;
    match Variables::is_relevant(name) {
        true => Ok((name.to_owned(), value.to_owned())),
        false => Err(format!("{name:?} does not steer NCCL; its variables start with NCCL_")),
    }
}

fn ratio(text: &str) -> Result<f64, &'static str> {
    let (down, up) = text.split_once(':').unwrap_or((text, "1"));
    let ratio = down.parse::<f64>().ok().zip(up.parse::<f64>().ok()).map(|(down, up)| down / up);
    ratio.filter(|ratio| ratio.is_finite() && *ratio >= 1.0).ok_or("write a ratio of at least 1, such as 2 or 3:1")
}
