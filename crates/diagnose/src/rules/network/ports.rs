//! What the rules about ports share: which ports carry the job, and how their counters grew.

use busbw_model::{
    Cluster, Counter, JobEvent, Machine, Source,
    machine::{LinkLayer, Nic},
};
use itertools::Itertools;

pub use crate::cabling::naming::cable_fix;
use crate::{
    context::Context,
    finding::{Finding, Subject},
    outcome::Outcome,
    rules::situation::lines_of,
    wording::listing,
};

pub fn needs_ports() -> Outcome {
    Outcome::needs("the ports' states and rates", "ibstat")
}

pub fn rdma_ports(host: &Machine) -> impl Iterator<Item = &Nic> + Clone {
    host.nics.iter().filter(|nic| nic.is_rdma() && !nic.manages_switches)
}

/// The ports that NCCL takes: those in its log, else the active ones that `NCCL_IB_HCA` allows.
pub fn used_ports<'a>(cluster: &Cluster, host: &'a Machine) -> Vec<&'a Nic> {
    let variables = cluster.variables(host);
    let is_used = |nic: &&Nic| match host.nccl.nics.get() {
        Some(names) => names.contains(&nic.name),
        None => nic.is_usable() && variables.selects("NCCL_IB_HCA", &nic.name),
    };
    rdma_ports(host).filter(is_used).collect()
}

/// Whether two ports are meant for the same work, as far as is known.
pub fn are_alike(a: &Nic, b: &Nic) -> bool {
    let differ = |a: Option<&String>, b: Option<&String>| a.zip(b).is_some_and(|(a, b)| a != b);
    a.link_layer.value() == b.link_layer.value() && !differ(a.model.get(), b.model.get())
}

/// Whether this many compute ports are what a builder would fit, so that others serve storage or nothing.
pub fn is_full_set(host: &Machine, count: usize) -> bool {
    count.is_multiple_of(4) && count > 0 || count >= host.gpus.len() && host.gpus.len() > 1
}

/// The lines that show NICs failing to reach each other, unless a port's own failure explains that.
pub fn unreachable_peer(cluster: &Cluster) -> Vec<&Source> {
    let is_explained = !lines_of(
        cluster,
        &[JobEvent::PortError, JobEvent::NicFailed, JobEvent::LOCAL_PROTECTION, JobEvent::LinkTypesDiffer],
    )
    .is_empty();
    let lines = lines_of(
        cluster,
        &[
            JobEvent::LinkLocalGidFailed,
            JobEvent::NoRouteBetweenNics,
            JobEvent::QueuePairTimedOut,
            JobEvent::QueuePairRefused,
            JobEvent::RETRIES_EXCEEDED,
        ],
    );
    if is_explained { Vec::new() } else { lines }
}

/// Whether the job may run over RoCE: a port in use is Ethernet, or no port's kind is known.
pub fn may_use_roce(cluster: &Cluster) -> bool {
    let layers = cluster
        .hosts
        .iter()
        .flat_map(|host| used_ports(cluster, host))
        .filter_map(|nic| nic.link_layer.value())
        .sorted()
        .dedup()
        .collect_vec();
    layers != [LinkLayer::InfiniBand]
}

/// One counter of one port.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub port: &'a Nic,
    pub name: &'a str,
    pub counter: &'a Counter,
}

impl<'a> Reading<'a> {
    pub fn of(ports: impl Iterator<Item = &'a Nic>, is_wanted: fn(&str) -> bool) -> Vec<Self> {
        let readings =
            ports.flat_map(|port| port.counters.iter().map(move |(name, counter)| Self { port, name, counter }));
        readings.filter(|reading| is_wanted(reading.name)).collect()
    }
}

/// Runs a check on each port of each host, and on those that belong to none. An alarm names the port's host.
pub fn each_port(context: &Context<'_>, check: impl Fn(&Nic) -> Outcome) -> Outcome {
    let all = |ports: &mut dyn Iterator<Item = &Nic>| ports.map(&check).fold(Outcome::NOT_APPLICABLE, Outcome::and);
    let on_hosts = context.each_host(|host| {
        let mut outcome = all(&mut host.nics.iter().filter(|nic| !host.is_captured || carries_job(nic)));
        for alarm in outcome.findings.iter_mut().filter(|it| it.is_alarm() && context.cluster.hosts.len() == 1) {
            alarm.subjects.extend(host.name.as_ref().map(Subject::from));
        }
        outcome
    });
    on_hosts.and(all(&mut context.cluster.fabric.details.values()))
}

/// A live capture also reads management ports, which no collective crosses.
fn carries_job(nic: &Nic) -> bool {
    nic.is_usable() && (nic.is_rdma() || nic.bus_id.is_none())
}

/// The share of the time between two readings that the pauses of a counter such as `rx_prio3_pause` lasted.
pub fn paused_share(port: &Nic, pauses: &str) -> Option<f64> {
    let micros = port.counters.get(&format!("{pauses}_duration"))?;
    Some(micros.growth()? as f64 / micros.span()?.as_micros() as f64)
}

/// Judges the counters that `is_wanted` picks, on each host and then on the ports that belong to none.
pub fn judge_counters(
    context: &Context<'_>,
    is_wanted: fn(&str) -> bool,
    judge: impl Fn(&[Reading<'_>]) -> Outcome,
) -> Outcome {
    let of_ports = |ports: Vec<&Nic>| {
        let readings = Reading::of(ports.iter().copied(), is_wanted);
        match (&readings[..], ports.iter().any(|port| port.is_rdma())) {
            ([], true) => Outcome::needs("port counters, read twice", "busbw"),
            ([], false) => Outcome::NOT_APPLICABLE,
            _ => judge(&readings),
        }
    };
    let on_hosts = context.each_host(|host| of_ports(host.nics.iter().filter(|nic| carries_job(nic)).collect()));
    on_hosts.and(of_ports(context.cluster.fabric.details.values().collect()))
}

/// One finding for all the readings, worded by `message` from the list of their ports.
pub fn about_readings(readings: &[&Reading<'_>], message: impl FnOnce(String) -> Finding) -> Option<Finding> {
    let worst = readings.iter().max_by_key(|reading| reading.counter.growth().unwrap_or(reading.counter.total))?;
    let ports = || readings.iter().map(|reading| &reading.port.name);
    let detail = match worst.counter.growth().filter(|&growth| growth > 0) {
        Some(growth) => format!("{} of {} grew by {growth} between two readings.", worst.name, worst.port.name),
        None => {
            format!("{} of {} stands at {} since its last reset.", worst.name, worst.port.name, worst.counter.total)
        }
    };
    Some(
        message(listing(ports()))
            .because(detail)
            .subjects(readings.iter().map(|reading| reading.port))
            .evidence(readings.iter().map(|reading| &reading.counter.source)),
    )
}
