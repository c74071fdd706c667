//! Questions about the job as a whole that many rules ask.

use std::net::IpAddr;

use busbw_model::{
    Cluster, ConnectError, JobEvent, Machine, Observation, Role, Source, Version, job::Rank, machine::Gpu,
};
use itertools::Itertools;

use crate::{finding::Probe, outcome::Outcome};

pub fn needs_log() -> Outcome {
    Outcome::needs("the job's log", Probe::FULL_LOG)
}

pub fn needs_layout() -> Outcome {
    Outcome::needs("the layout", Probe::LAYOUT)
}

pub fn has_results(cluster: &Cluster) -> bool {
    cluster.measurements.iter().any(|run| !run.rows.is_empty())
}

/// Whether there is any output of a job, in which an error would have shown.
pub fn has_job_output(cluster: &Cluster) -> bool {
    !cluster.measurements.is_empty()
        || !cluster.job.progress.is_empty()
        || !cluster.job.recordings.is_empty()
        || !cluster.job.snapshots.is_empty()
        || cluster.hosts.iter().any(|host| host.has_job_output())
}

/// The first line of an event on each host that logged it.
pub fn logged(cluster: &Cluster, event: JobEvent) -> impl Iterator<Item = (&Machine, &Source)> {
    cluster.hosts.iter().filter_map(move |host| Some((host, host.job_events.first(event)?)))
}

/// The lines of the first of these events that any host logged; empty if none did.
pub fn lines_of<'a>(cluster: &'a Cluster, events: &[JobEvent]) -> Vec<&'a Source> {
    let lines = |&event| logged(cluster, event).map(|(_, source)| source).collect_vec();
    events.iter().map(lines).find(|lines| !lines.is_empty()).unwrap_or_default()
}

/// Whether any process printed an error that names why the job stopped.
pub fn has_named_cause(cluster: &Cluster) -> bool {
    cluster.hosts.iter().flat_map(|host| host.job_events.iter()).any(|(event, _)| event.role() == Role::Cause)
}

/// The oldest NCCL that the job's output shows.
pub fn nccl_version(cluster: &Cluster) -> Option<(Version, &Source)> {
    cluster
        .hosts
        .iter()
        .filter_map(|host| host.nccl.version.with_source())
        .map(|(&version, line)| (version, line))
        .min()
}

/// The first line of a failed connection that passes a test of its error and its address.
pub fn failed_connection(
    cluster: &Cluster,
    is_wanted: impl Fn(ConnectError, Option<IpAddr>) -> bool,
) -> Option<&Source> {
    let events = cluster.hosts.iter().flat_map(|host| host.job_events.iter());
    let failed =
        events.filter(|(event, _)| matches!(**event, JobEvent::ConnectFailed { error, to } if is_wanted(error, to)));
    Observation::earliest(failed.map(|(_, seen)| seen)).map(|seen| &seen.first)
}

/// Whether an address is loopback's or on Docker's default bridge, where no other host can be.
pub fn is_local_address(address: Option<IpAddr>) -> bool {
    let is_on_bridge = matches!(address, Some(IpAddr::V4(address)) if address.octets().starts_with(&[172, 17, 0]));
    is_on_bridge || address.is_some_and(|address| address.is_loopback())
}

/// The host, then the evidence that names no host and so may be about it as well as about its peers.
pub fn with_unnamed<'a>(cluster: &'a Cluster, host: &'a Machine) -> impl Iterator<Item = &'a Machine> + Clone {
    /// More unnamed machines than this are a fleet's, and none stands for the others.
    const MOST: usize = 4;
    let unnamed = cluster.hosts.iter().rev().take(MOST).take_while(|other| other.name.is_none() && host.name.is_some());
    std::iter::once(host).chain(unnamed)
}

/// Whether one of a host's ranks runs on this GPU. Without any ranks, every GPU may take part.
pub fn takes_part(ranks: &[&Rank], gpu: &Gpu) -> bool {
    let is_on_it = |rank: &&Rank| {
        gpu.index.is_some() && rank.index == gpu.index || gpu.bus_id.is_some() && rank.bus_id == gpu.bus_id
    };
    ranks.is_empty() || ranks.iter().any(is_on_it)
}

/// The name to show for a host.
pub fn name_of(host: &Machine) -> &str {
    host.name.as_ref().map_or("an unnamed host", |name| name.as_str())
}
