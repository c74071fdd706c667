//! Picks the job that a prediction or a plan is about.

use busbw_diagnose::doctor;
use busbw_model::{
    Cluster, Collective, HostName, Machine, Measurement, Source, Version,
    machine::{Device, Gpu},
};
use busbw_predict::{Leaves, Scenario, fabric::Network, prediction, routes, topology};
use itertools::Itertools;

use crate::Error;

/// Each kind of node takes a prediction of its own.
const MOST_BUILDS: usize = 32;

/// Where the job is to differ from what the input shows.
#[derive(Clone, Debug, Default)]
pub struct JobChoices {
    pub host: Option<String>,
    pub nodes: Option<u32>,
    /// By their indices; empty for those of the input's run, or all.
    pub gpus: Vec<u32>,
    pub p2p: Option<bool>,
    pub nccl: Option<Version>,
    pub variables: Vec<(String, String)>,
    pub leaves: Option<Leaves>,
}

impl JobChoices {
    pub fn scenario(&self, cluster: &Cluster) -> Result<Scenario, Error> {
        let host = pick_host(cluster, self.host.as_deref())?;
        // A run that hung has no rows, but its ranks still tell what the job was.
        let started = || cluster.measurements.iter().find(|run| run.rank_count != Some(1));
        let run = doctor::main_run(cluster).or_else(started).filter(|_| self.gpus.is_empty());
        let as_run = match run {
            Some(run) => self.as_run(cluster, run, host)?,
            None => None,
        };
        let mut scenario = as_run.unwrap_or_else(|| Scenario::observed(cluster, host));
        if !self.gpus.is_empty() {
            scenario.keep_gpus(&self.places_on(host)?);
        }
        let changes_nodes = self.nodes.is_some_and(|nodes| nodes != scenario.nodes);
        if changes_nodes
            || self.p2p.is_some()
            || self.nccl.is_some()
            || !self.variables.is_empty()
            || !self.gpus.is_empty()
        {
            scenario.forget_log();
        }
        scenario.nodes = self.nodes.unwrap_or(scenario.nodes);
        scenario.network.take_if(|_| changes_nodes);
        (scenario.p2p, scenario.leaves) = (self.p2p, self.leaves);
        scenario.nccl = self.nccl.or(scenario.nccl);
        self.variables.iter().for_each(|(name, value)| scenario.variables.set(name, value, &Source::default()));
        Ok(scenario)
    }

    /// As [`Self::scenario`], but on the input's own nodes and fabric: the slowest node and the narrowest link decide.
    ///
    /// `hosts` are the job's in the order of its ranks; without them, the map's first.
    pub fn on_cluster(&self, cluster: &Cluster, hosts: &[HostName], collective: Collective) -> Result<Scenario, Error> {
        let usual = self.scenario(cluster)?;
        let is_unplaced = usual.network.is_none() && cluster.measurements.is_empty() && self.leaves.is_none();
        let network = match hosts {
            [] if is_unplaced => {
                let wanted = self.nodes.or(cluster.job.node_count.value()).map(|nodes| nodes as usize);
                let whole = Network::of_all(cluster);
                whole.and_then(|it| Network::of(cluster, it.hosts.get(..wanted.unwrap_or(it.hosts.len()))?, &[]))
            }
            [] => usual.network.clone(),
            hosts => Some(Network::between(cluster, hosts).ok_or(Error::NotOnMap)?),
        };
        let place = |scenario: Scenario| network.iter().cloned().fold(scenario, Scenario::on);
        let usual = place(usual);
        if usual.nodes == 1 || self.host.is_some() {
            return Ok(usual);
        }
        let in_job = |name: &HostName| match &network {
            Some(network) => cluster.fabric.layout.host_named(name).is_some_and(|host| network.hosts.contains(&host)),
            None => {
                doctor::main_run(cluster).is_none_or(|run| run.ranks.iter().any(|it| it.host.as_ref() == Some(name)))
            }
        };
        // A host of which less is known would differ only in what is guessed of it.
        let is_described = |host: &&Machine| host.gpus.len() >= usual.machine.gpus.len() && !host.nics.is_empty();
        let hosts = cluster.hosts.iter().filter(is_described).filter(|host| host.name.as_ref().is_some_and(in_job));
        let others = hosts.unique_by(|host| build_of(host)).take(MOST_BUILDS).filter_map(|host| {
            let choices =
                Self { host: host.name.as_ref().map(ToString::to_string), nodes: Some(usual.nodes), ..self.clone() };
            choices.scenario(cluster).ok().map(place)
        });
        let speed = |scenario: &Scenario| prediction::large(scenario, [collective]).map_or(f64::MAX, |[busbw]| busbw.0);
        let all = [usual.clone()].into_iter().chain(others).map(|scenario| (speed(&scenario), scenario));
        Ok(all.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(usual.clone(), |(_, slowest)| slowest))
    }

    /// An excerpt may show neither all ranks nor the number of nodes, which the user then has to give.
    fn as_run(&self, cluster: &Cluster, run: &Measurement, host: &Machine) -> Result<Option<Scenario>, Error> {
        let (seen, ranks) = (run.ranks.len(), run.rank_count.unwrap_or(0));
        if run.node_count.is_some() || seen >= ranks as usize || !Scenario::may_have_unseen_gpus(host) {
            return Ok(Scenario::of_run_on(cluster, run, host));
        }
        let spread = Measurement { node_count: self.nodes, ..run.clone() };
        Scenario::of_run_on(cluster, &spread, host).map(Some).ok_or(Error::PartOfJob { seen, ranks })
    }

    fn places_on(&self, host: &Machine) -> Result<Vec<usize>, Error> {
        if !self.gpus.iter().all_unique() {
            return Err(Error::GpuTwice);
        }
        let known = host.gpus.iter().map(|gpu| routes::gpu_number(host, gpu)).collect_vec();
        let place = |&wanted: &u32| {
            known
                .iter()
                .position(|&number| number == wanted)
                .ok_or_else(|| Error::NoSuchGpu { wanted, known: known.clone() })
        };
        self.gpus.iter().map(place).collect()
    }
}

/// What may make one node slower than another.
fn build_of(host: &Machine) -> String {
    let links = |device| routes::links_above(host, device).iter().map(|link| link.usable_rate()).collect_vec();
    let up = |gpu: &Gpu| gpu.ports.values().map(|port| port.state.value()).collect_vec();
    let gpus = host.gpus.iter().map(|gpu| (links(Device::Gpu(gpu)), up(gpu))).collect_vec();
    let nics = host.nics.iter().map(|nic| (nic.is_usable(), nic.rate.value(), links(Device::Nic(nic)))).collect_vec();
    format!("{} {gpus:?} {nics:?}", topology::summary(host))
}

/// The host of this name, else the best-described one.
pub fn pick_host<'a>(cluster: &'a Cluster, name: Option<&str>) -> Result<&'a Machine, Error> {
    let Some(name) = name else {
        return cluster.hosts.iter().rev().max_by_key(|host| host.detail()).ok_or(Error::NoHost);
    };
    let known = || cluster.hosts.iter().filter_map(|host| host.name.as_ref()).take(20).join(", ");
    cluster.host(&HostName::new(name)).ok_or_else(|| Error::NoSuchHost { name: name.to_owned(), known: known() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_rank_s_line_does_not_tell_the_size_of_a_node() {
        let shape = |comm: &str, nodes| {
            let log = format!(
                "8589934592 2147483648 float sum -1 85820 100.09 187.67 0 85895 100.01 187.51 0
                 n1:7:7 [0] NCCL INFO comm 0x1 rank 0 nranks 16 {comm} cudaDev 0 busId 100000 - Destroy COMPLETE"
            );
            let scenario =
                JobChoices { nodes, ..JobChoices::default() }.scenario(&busbw_ingest::read_text("log", &log));
            scenario.ok().map(|scenario| (scenario.nodes, scenario.machine.gpus.len()))
        };
        assert_eq!([shape("", None), shape("", Some(2)), shape("nNodes 4", None)], [None, Some((2, 8)), Some((4, 4))]);
    }
}
