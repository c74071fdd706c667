//! What a format's reader is given, and what it gives back.

use std::sync::Arc;

use busbw_model::{Conflicts, HostName, InputProblem, LogTime, Machine, Measurement, Source, job::Job};

use crate::{fabric::Sightings, paste::stamp};

pub use crate::document::{Json, Xml};

/// A state machine that picks one format's lines out of a mixed paste.
///
/// A reader sees every line that no earlier reader claimed, prose included. It
/// lives for one command's output on one host. NCCL's log lines never reach it.
pub trait Reader {
    fn read(&mut self, line: &Line<'_>) -> Claim;

    /// What was found: nothing if the format did not appear.
    fn finish(self: Box<Self>) -> Vec<Found>;

    /// Whether it is well into a listing that may run to a million lines, and so is to see the next line first.
    fn is_in_listing(&self) -> bool {
        false
    }
}

/// A format that is one XML document, told by its root element.
pub struct XmlFormat {
    pub root: &'static str,
    pub read: fn(&Xml<'_>) -> Option<Found>,
}

/// A format that is one JSON document. It answers `None` to a document of another format.
pub type JsonFormat = fn(&Json<'_>) -> Option<Found>;

/// A line with quoting, launcher prefixes, time stamps and colour removed.
///
/// Blank lines are never passed on, and tabs have become spaces.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    pub file: &'a Arc<str>,
    /// The number in the original input, from 1.
    pub number: u32,
    pub text: &'a str,
    /// What was removed from its start.
    pub prefix: &'a str,
    /// The host that a prompt or a prefix ties the line to.
    pub host: Option<&'a HostName>,
    /// The command at the last shell prompt, which tells what a bare value means.
    pub command: Option<&'a str>,
    /// What `date` last printed above it.
    pub clock: Option<LogTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// No later reader needs this line.
    Mine,
    NotMine,
}

/// The evidence from one format. Hosts left unnamed are those of the stretch that was read.
#[derive(Debug)]
pub struct Found {
    pub format: &'static str,
    pub evidence: Evidence,
}

/// What one reader found. Its hosts and devices are still as the text named them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evidence {
    pub hosts: Vec<Machine>,
    pub fabric: Sightings,
    pub job: Job,
    pub measurements: Vec<Measurement>,
    pub conflicts: Conflicts,
    pub problems: Vec<InputProblem>,
    pub criteria: Option<Box<busbw_model::criteria::Criteria>>,
}

impl Evidence {
    /// Evidence about one host and nothing else.
    pub fn of_host(machine: Machine) -> Self {
        Self { hosts: vec![machine], ..Self::default() }
    }
}

/// A line is a reader's if its parser got to the end.
pub fn claim(parsed: Option<()>) -> Claim {
    if parsed.is_some() { Claim::Mine } else { Claim::NotMine }
}

impl Line<'_> {
    pub fn source(&self) -> Source {
        let time = if self.prefix.is_empty() { None } else { stamp::time(self.prefix) };
        Source { time, ..Source::new(self.file.clone(), Some(self.number), self.text) }
    }

    /// The source of a counter's reading, which is as old as the last `date`.
    pub fn reading(&self) -> Source {
        let source = self.source();
        Source { time: source.time.or(self.clock), ..source }
    }
}

impl Found {
    /// The format of something that was met but could not be used, and has only a problem to report.
    pub const NO_FORMAT: &'static str = "";

    pub fn problem(file: &str, message: String) -> Self {
        let problems = vec![InputProblem::unread(file, message)];
        Self { format: Self::NO_FORMAT, evidence: Evidence { problems, ..Evidence::default() } }
    }

    pub fn host(format: &'static str, machine: Machine) -> Self {
        Self { format, evidence: Evidence::of_host(machine) }
    }
}
