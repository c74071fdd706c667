//! Everything read from all inputs, with each host and device known once.

use std::ops;

use crate::{Conflicts, HostName, Machine, Measurement, Variables, criteria::Criteria, fabric::Fabric, job::Job};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub inputs: Vec<Input>,
    /// Inputs, or parts of them, that could not be used.
    pub problems: Vec<InputProblem>,
    /// The lines of all texts.
    pub lines: LineCount,
    /// Those with names first.
    pub hosts: Vec<Machine>,
    pub fabric: Fabric,
    pub job: Job,
    pub measurements: Vec<Measurement>,
    pub conflicts: Conflicts,
    /// The contracts among the inputs, each once.
    pub criteria: Vec<Criteria>,
}

/// One of a cluster's hosts, whether or not any input names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(usize);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LineCount {
    pub all: u64,
    /// Those of no form that busbw knows or needs.
    pub unused: u64,
}

impl LineCount {
    pub fn add(&mut self, is_used: bool) {
        *self += Self { all: 1, unused: u64::from(!is_used) };
    }
}

impl std::ops::AddAssign for LineCount {
    fn add_assign(&mut self, other: Self) {
        (self.all, self.unused) = (self.all + other.all, self.unused + other.unused);
    }
}

/// A format that was recognised in a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Input {
    pub file: String,
    pub format: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputProblem {
    pub file: String,
    /// The cause, then what to try.
    pub message: String,
    pub kind: ProblemKind,
}

/// What it means for a verdict that something was not used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProblemKind {
    /// It may hold a fault, so nothing can be called healthy.
    Unread,
    /// A part of a machine that its user may not see, such as the kernel log without root, or a dump of an earlier run.
    Hidden,
    /// A file in a folder that is no tool's output, such as a picture or a checkpoint.
    Stray,
}

impl Input {
    /// The format of the records that `busbw cluster run` writes.
    pub const CLUSTER_RECORD: &str = "busbw-cluster";
}

impl InputProblem {
    pub fn unread(file: impl Into<String>, message: impl Into<String>) -> Self {
        Self { file: file.into(), message: message.into(), kind: ProblemKind::Unread }
    }
}

impl Cluster {
    /// One host and nothing else.
    pub fn of_host(machine: Machine) -> Self {
        Self { hosts: vec![machine], ..Self::default() }
    }

    pub fn each_host(&self) -> impl DoubleEndedIterator<Item = (HostId, &Machine)> + Clone {
        self.hosts.iter().enumerate().map(|(position, host)| (HostId(position), host))
    }

    pub fn host(&self, name: &HostName) -> Option<&Machine> {
        self.hosts.iter().find(|host| host.name.as_ref() == Some(name))
    }

    /// The variables in force on a host: its own, then the job's.
    pub fn variables(&self, host: &Machine) -> Variables {
        host.software.variables.over(&self.job.variables)
    }

    pub fn has_cluster_run(&self) -> bool {
        self.inputs.iter().any(|input| input.format == Input::CLUSTER_RECORD)
    }

    pub fn unread(&self) -> impl Iterator<Item = &InputProblem> + Clone {
        self.problems.iter().filter(|problem| problem.kind == ProblemKind::Unread)
    }
}

impl ops::Index<HostId> for Cluster {
    type Output = Machine;

    fn index(&self, HostId(position): HostId) -> &Machine {
        &self.hosts[position]
    }
}
