//! What launchers and schedulers say of the processes and nodes that ended.
//!
//! torchrun reports one exit on up to three lines, and only its summary names the rank and the host.

use std::collections::{BTreeMap, BTreeSet};

use busbw_model::{FrameworkEvent, HostName, JobEvent, Origin, ProcessFailure, Sighting, Source, hostlist};

use super::launches::{Launches, task};
use crate::{
    reader::Line,
    text::{leading_number, number_after, pattern},
};

/// Further exits are recorded line by line, so that a log of any length takes bounded room.
const MOST_EXITS: usize = 1 << 16;
/// The most hosts of one line that are each given its event.
const MOST_HOSTS: usize = 64;

const CLEAN_UP: JobEvent = JobEvent::Failed(ProcessFailure::CleanUp);
const KILLED: JobEvent = JobEvent::Framework(FrameworkEvent::Killed);
const TERMINATED: JobEvent = JobEvent::Framework(FrameworkEvent::Terminated);

/// A launcher, by the host or by srun's label in front of its lines.
type Launcher = (Option<HostName>, Option<u32>);
/// A launcher and the process id of one of its children.
type Child = (Launcher, u32);

#[derive(Default)]
pub struct Exits {
    by_child: BTreeMap<Child, Exit>,
    /// Those whose process id another node's process turned out to have too.
    displaced: Vec<Exit>,
    /// The children that torchrun has itself sent a signal.
    signalled: BTreeSet<Child>,
    /// What each launcher's summary has said so far of the process that it is at, with its local rank.
    entries: BTreeMap<Launcher, (Origin, Option<u32>)>,
    /// Whether Slurm has reported an end already, after which it kills the other tasks.
    slurm_is_ending: bool,
}

pub struct Exit {
    pub event: JobEvent,
    pub sighting: Sighting,
    pub source: Source,
}

impl Exits {
    /// The limit that has been reached, if any, and what it counts.
    pub fn limit_reached(&self) -> Option<(usize, &'static str)> {
        (self.entries.len().max(self.by_child.len() + self.displaced.len()).max(self.signalled.len()) >= MOST_EXITS)
            .then_some((MOST_EXITS, "ends of processes"))
    }

    /// Takes the line if it gives the host or the rank of an entry in torchrun's summary.
    pub fn take_field(&mut self, line: &Line<'_>, launches: &mut Launches) -> bool {
        let text = line.text.trim_start();
        let value = |name| Some(text.strip_prefix(name)?.strip_prefix(' ')?.trim_start().strip_prefix(": ")?.trim());
        if self.entries.len() >= MOST_EXITS {
            return false;
        }
        if let Some(host) = value("host").filter(|_| text.starts_with("host      :")) {
            let host = host_name(host).inspect(|host| launches.note_host(line, host));
            self.entries.insert(launcher(line), (Origin { host, ..Origin::default() }, None));
        } else if let Some(rank) = value("rank").filter(|rank| rank.contains("(local_rank")) {
            let (origin, local_rank) = self.entries.entry(launcher(line)).or_default();
            (origin.rank, *local_rank) = (leading_number(rank), number_after(rank, "(local_rank:"));
        } else {
            return false;
        }
        true
    }

    /// Keeps the event if torchrun reports it of one of its children, and gives it back otherwise.
    pub fn keep(
        &mut self,
        event: JobEvent,
        line: &Line<'_>,
        mut sighting: Sighting,
        launches: &mut Launches,
    ) -> Option<Sighting> {
        let forms = pattern!(
            r"(?-u)exitcode *: -?[0-9]+[\ -~]*\(pid: ([0-9]+)\)|received by PID ([0-9]+)|(?:Sending|shutdown) process ([0-9]+) (?:closing|via)"
        );
        let found = forms.captures(line.text).filter(|_| self.by_child.len() + self.displaced.len() < MOST_EXITS);
        let Some(pid) = found.and_then(|found| found.iter().skip(1).flatten().next()?.as_str().parse().ok()) else {
            return Some(sighting);
        };
        let child = (launcher(line), pid);
        if event == CLEAN_UP {
            if self.signalled.len() < MOST_EXITS {
                self.signalled.insert(child);
            }
            return Some(sighting);
        }
        let is_first = line.text.contains("failed (exitcode");
        let (entry, local_rank) = if is_first { None } else { self.entries.remove(&child.0) }.unwrap_or_default();
        let origin = Origin { host: entry.host.or_else(|| line.host.cloned()), rank: entry.rank, pid: Some(pid) };
        launches.note_child(&origin, local_rank);
        match self.by_child.get_mut(&child).map(|known| &mut known.sighting.origin) {
            Some(_) if !is_first && origin.rank.is_none() => {}
            Some(known) if !is_first && known.rank.is_none_or(|rank| Some(rank) == origin.rank) => *known = origin,
            _ => {
                let is_ended = event == TERMINATED || event == KILLED && self.signalled.contains(&child);
                let event = if is_ended && !is_first { CLEAN_UP } else { event };
                sighting.origin = origin;
                self.displaced.extend(self.by_child.insert(child, Exit { event, sighting, source: line.source() }));
            }
        }
        None
    }

    /// srun words its own killing of the remaining tasks like any other.
    pub fn as_slurm_means(&mut self, event: JobEvent, text: &str) -> JobEvent {
        let is_of_task = pattern!(r"(?-u)srun: error: [\ -~]*: tasks? [0-9]").is_match(text);
        let is_clean_up = is_of_task && self.slurm_is_ending && [KILLED, TERMINATED].contains(&event);
        self.slurm_is_ending |= is_of_task || text.contains(" CANCELLED AT ");
        if is_clean_up { CLEAN_UP } else { event }
    }

    pub fn finish(&mut self) -> impl Iterator<Item = Exit> + use<> {
        std::mem::take(&mut self.displaced).into_iter().chain(std::mem::take(&mut self.by_child).into_values())
    }
}

fn launcher(line: &Line<'_>) -> Launcher {
    (line.host.cloned(), task(line.prefix))
}

/// The processes or nodes that a line is about, where those are not its writer.
pub fn subjects(event: JobEvent, text: &str) -> Option<Vec<Origin>> {
    let on_hosts = pattern!(
        r"(?x-u) srun:\ error:\ ([\w.,\[\]-]+):\ tasks?\ [0-9] | Node\ failure\ on\ ([\w.,\[\]-]+)
        | slurmstepd-([\w.-]+):\ error:\ Detected | launch\ for\ [\ -~]*\ failed\ on\ node\ ([\w.-]+)"
    );
    if let Some(list) = on_hosts.captures(text).and_then(|found| found.iter().skip(1).flatten().next()) {
        let hosts = hostlist::expand(list.as_str()).unwrap_or_default();
        let on_host = |host: &String| Origin { host: host_name(host), ..Origin::default() };
        return Some(hosts.iter().take(MOST_HOSTS).map(on_host).collect()).filter(|all: &Vec<_>| !all.is_empty());
    }
    if let Some(found) = pattern!(r"(?-u)process rank ([0-9]+) with PID ([0-9]+) on node ([\w.-]+)").captures(text) {
        // Open MPI prints 0 for the id of a process that it does not know.
        let pid = found[2].parse().ok().filter(|&pid| pid != 0);
        return Some(vec![Origin { host: host_name(&found[3]), rank: found[1].parse().ok(), pid }]);
    }
    let of_rank = |rank| Origin { rank: Some(rank), ..Origin::default() };
    let JobEvent::Framework(event) = event else {
        return number_after(text, "MPI_ABORT was invoked on rank ").map(|rank| vec![of_rank(rank)]);
    };
    match event {
        FrameworkEvent::RankAbsent => {
            let lists = pattern!(
                r"(?-u)Ranks? ([0-9, ]+) failed to pass|\[([0-9, ]+)\] (?:are the lagging|finished collective)"
            );
            let list = lists.captures(text).and_then(|found| found.iter().skip(1).flatten().next());
            let ranks = list.into_iter().flat_map(|list| list.as_str().split(',')).filter_map(leading_number);
            let named: Vec<_> = ranks.take(MOST_HOSTS).map(of_rank).collect();
            Some(if named.is_empty() { vec![Origin::default()] } else { named })
        }
        FrameworkEvent::NodeSilent | FrameworkEvent::NodeFailed => {
            let node = pattern!(r"(?-u)Remote daemon: [\ -~]* on node ([\w.-]+)|node name: ([\w.-]+)").captures(text);
            let host = node.and_then(|found| host_name(found.iter().skip(1).flatten().next()?.as_str()));
            Some(vec![Origin { host, ..Origin::default() }])
        }
        // Whoever waited for a Ray task prints this, wherever the task ran.
        FrameworkEvent::OomKilled if text.contains("running low on memory") || text.contains("memory pressure") => {
            Some(vec![Origin::default()])
        }
        _ => None,
    }
}

/// Without its domain, as NCCL writes it. An address is no name.
pub fn host_name(name: &str) -> Option<HostName> {
    let short = name.split('.').next()?;
    (short != "localhost" && short.contains(|c: char| c.is_ascii_alphabetic())).then(|| HostName::new(short))
}
