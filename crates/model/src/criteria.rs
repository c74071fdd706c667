//! What a contract asks of a cluster.

use std::{collections::BTreeMap, fmt, time::Duration};

use crate::{Bandwidth, Bytes, Collective, HostName, LineRate, Micros, Source};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Criteria {
    pub delivery: Delivery,
    /// Each with its line, in the order of the file.
    pub terms: Vec<(Term, Source)>,
    /// The items that need not be checked, each with the reason.
    pub waivers: BTreeMap<Item, String>,
}

/// Who hands what over to whom.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delivery {
    pub site: Option<String>,
    pub customer: Option<String>,
    pub operator: Option<String>,
    pub date: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Term {
    NodeNames(Vec<HostName>),
    NodeCount(u32),
    /// How far below the usual bandwidth a node may lie, as a share.
    Spread(f64),
    GpuCount(u32),
    /// At least so many RDMA ports are up, at that rate or more.
    Ports(u32, Option<LineRate>),
    Part(Part, String),
    Version(Software, WantedVersion),
    Bandwidth(RunShape, Bandwidth),
    Latency(RunShape, Micros),
    /// The most by which one node's counters may grow.
    Errors(LinkKind, u64),
    BurnIn(Duration),
    Celsius(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Gpu,
    Cpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Software {
    Driver,
    Nccl,
    Kernel,
    Bios,
    GpuFirmware,
    AdapterFirmware,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WantedVersion {
    /// `570.86` is met by 570.86.15.
    StartingWith(String),
    AtLeast(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    Port,
    Pcie,
    GpuLink,
}

/// The runs that a limit is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RunShape {
    pub collective: Collective,
    pub nodes: u32,
    /// `None` stands for whole nodes.
    pub gpus_per_node: Option<u32>,
    /// `None` stands for each run's largest.
    pub size: Option<Bytes>,
}

/// What a row of the checklist is about. The first twelve need no criteria.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Item {
    Runs,
    Data,
    Alike,
    Doctor,
    Alone,
    Pairs,
    Rdma,
    Ports,
    Fabric,
    Predicted,
    Scaling,
    BurnIn,
    Nodes,
    Hardware,
    Versions,
    Bandwidth,
    Latency,
    Spread,
    Errors,
}

impl Criteria {
    /// Whatever the names of their files and the numbers of their lines.
    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        (&self.delivery, &self.waivers) == (&other.delivery, &other.waivers)
            && self.terms.iter().map(|it| &it.0).eq(other.terms.iter().map(|it| &it.0))
    }

    pub fn nodes(&self) -> impl Iterator<Item = &HostName> {
        self.terms
            .iter()
            .filter_map(|(term, _)| if let Term::NodeNames(names) = term { Some(names) } else { None })
            .flatten()
    }

    pub fn burn_in(&self) -> Option<Duration> {
        self.terms.iter().find_map(|(term, _)| if let Term::BurnIn(time) = term { Some(*time) } else { None })
    }
}

impl Term {
    pub fn item(&self) -> Item {
        match self {
            Self::NodeNames(_) | Self::NodeCount(_) => Item::Nodes,
            Self::Spread(_) => Item::Spread,
            Self::GpuCount(_) | Self::Ports(..) | Self::Part(..) => Item::Hardware,
            Self::Version(..) => Item::Versions,
            Self::Bandwidth(..) => Item::Bandwidth,
            Self::Latency(..) => Item::Latency,
            Self::Errors(..) => Item::Errors,
            Self::BurnIn(_) | Self::Celsius(_) => Item::BurnIn,
        }
    }
}

impl WantedVersion {
    pub fn is_met_by(&self, found: &str) -> bool {
        match self {
            Self::StartingWith(wanted) => numbers_and_words(found).starts_with(&numbers_and_words(wanted)),
            Self::AtLeast(wanted) => numbers_and_words(found) >= numbers_and_words(wanted),
        }
    }
}

/// Parts that are numbers compare as numbers, so that 2.9 comes before 2.27.
fn numbers_and_words(version: &str) -> Vec<Result<u64, String>> {
    let parts = version.split(|c: char| !c.is_alphanumeric()).filter(|part| !part.is_empty());
    parts.map(|part| part.parse().map_err(|_| part.to_lowercase())).collect()
}

impl fmt::Display for WantedVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StartingWith(version) => version.fmt(f),
            Self::AtLeast(version) => write!(f, "{version} or later"),
        }
    }
}

/// `all-reduce of 1 GiB on 2 nodes`
impl fmt::Display for RunShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.collective)?;
        self.size.map_or(Ok(()), |size| write!(f, " of {size}"))?;
        write!(f, " on {} node{}", self.nodes, if self.nodes == 1 { "" } else { "s" })?;
        self.gpus_per_node.map_or(Ok(()), |gpus| write!(f, " with {gpus} GPU{} each", if gpus == 1 { "" } else { "s" }))
    }
}

#[cfg(test)]
mod tests {
    use super::WantedVersion::*;

    #[test]
    fn versions_are_compared_part_by_part() {
        assert_eq!(
            ["570.86.15", "570.8", "570.861"].map(|it| StartingWith("570.86".into()).is_met_by(it)),
            [true, false, false]
        );
        assert_eq!(["2.27.7", "2.9", "2.27"].map(|it| AtLeast("2.27".into()).is_met_by(it)), [true, false, true]);
    }
}
