//! Reduces evidence to a fleet and its trials, and keeps the names that they had.

use std::collections::{BTreeMap, HashMap};

use busbw_model::{
    BusId, Bytes, Cluster, HostName, Machine, Measurement, Source,
    fabric::{CableId, HostPort, NodeId},
    job::Rank,
    machine::Nic,
    natural_order,
};
use busbw_predict::routes;
use itertools::Itertools;

use super::trial::{Ending, Fleet, GpuSet, Node, Placement, Trial};

/// Smaller messages measure latency, which says little of a link.
pub const SMALLEST_JUDGED: Bytes = Bytes::kib(256);

pub struct Survey<'a> {
    pub fleet: Fleet,
    /// By node, in the order of their names.
    pub names: Vec<&'a HostName>,
    pub machines: Vec<Option<&'a Machine>>,
    /// By trial.
    pub runs: Vec<&'a Measurement>,
    /// The runs that had one rank, or do not list their hosts.
    pub left_out: Vec<&'a Measurement>,
    pub leaves: Vec<Leaf>,
    /// For each node, the cable of each GPU.
    pub cables: Vec<Vec<Option<CableId>>>,
    /// For each node, its GPUs with their numbers.
    gpus: Vec<BTreeMap<GpuPlace, u32>>,
}

pub struct Leaf {
    pub name: String,
    /// A line that names it.
    pub source: Option<Source>,
    /// `None` if only Slurm tells of it.
    pub switch: Option<NodeId>,
}

/// A GPU as well as the evidence tells it. A device number is the last resort, since each job counts its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuPlace {
    pub bus_id: Option<BusId>,
    pub index: Option<u32>,
}

impl<'a> Survey<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        let (runs, left_out): (Vec<_>, Vec<_>) = cluster.measurements.iter().partition(|run| is_placed(run));
        let by_name: HashMap<_, _> =
            cluster.hosts.iter().filter_map(|host| Some((host.name.as_ref()?, host))).collect();
        let names = by_name.keys().copied().chain(cluster.job.lost_hosts.keys());
        let names = names
            .chain(runs.iter().flat_map(|run| run.hosts()))
            .unique()
            .sorted_by(|a, b| natural_order(a.as_str(), b.as_str()));
        let names = names.collect_vec();
        let nodes: HashMap<_, _> = names.iter().enumerate().map(|(node, &name)| (name, node)).collect();
        let machines = names.iter().map(|name| by_name.get(name).copied()).collect_vec();
        let gpus = number_gpus(&machines, runs.iter().flat_map(|run| &run.ranks), &nodes);
        let node = |(name, gpus): (&&HostName, &BTreeMap<GpuPlace, u32>)| Node {
            gpus: gpus.values().copied().collect(),
            leaves: Vec::new(),
            pod: None,
            is_lost: cluster.job.lost_hosts.contains_key(*name),
        };
        let fleet = Fleet { nodes: names.iter().zip(&gpus).map(node).collect(), trials: Vec::new() };
        let cables = vec![Vec::new(); names.len()];
        let mut survey = Self { fleet, names, machines, runs, left_out, leaves: Vec::new(), cables, gpus };
        survey.place_on_leaves(cluster, &nodes);
        let mut kinds = HashMap::new();
        let trial = |&run: &&Measurement| {
            let placements = survey.placements(run, &nodes);
            let models = run.ranks.iter().map(|rank| &rank.gpu_name).dedup().sorted().dedup().collect_vec();
            let variables = run.settings();
            // Within one rack, NVLink makes a run several times as fast as between two.
            let racks = placements.iter().filter_map(|it| survey.machines[it.node]?.nvlink_domains().next());
            let is_in_one_rack = run.variables.number("NCCL_MNNVL_ENABLE") != Some(0) && racks.dedup().count() == 1;
            let key = (
                is_in_one_rack,
                run.collective,
                run.rank_count,
                run.ranks.len(),
                placements.len(),
                format!("{models:?} {variables:?}"),
            );
            let next = kinds.len();
            Trial { kind: *kinds.entry(key).or_insert(next), ending: survey.ending(run, &placements), placements }
        };
        survey.fleet.trials = survey.runs.iter().map(trial).collect();
        survey
    }

    pub fn gpu(&self, node: usize, number: u32) -> GpuPlace {
        let found = self.gpus[node].iter().find(|(_, own)| **own == number);
        found.map_or(GpuPlace { bus_id: None, index: Some(number) }, |(id, _)| *id)
    }

    /// The RDMA port that NCCL would use for a GPU.
    pub fn nic(&self, node: usize, number: u32) -> Option<&'a Nic> {
        let (machine, id) = (self.machines[node]?, self.gpu(node, number));
        let place = machine.gpus.iter().position(|gpu| GpuPlace { bus_id: gpu.bus_id, index: gpu.index } == id)?;
        routes::nic_of_gpu(machine, place)
    }

    /// The cable that a GPU's traffic takes, where a map shows it.
    pub fn cable(&self, node: usize, number: u32) -> Option<CableId> {
        self.cables[node].get(number as usize).copied().flatten()
    }

    fn placements(&self, run: &Measurement, nodes: &HashMap<&HostName, usize>) -> Vec<Placement> {
        let placed = run.ranks.iter().filter_map(|rank| Some((nodes[rank.host.as_ref()?], rank)));
        let numbers = placed.map(|(node, rank)| (node, self.gpus[node][&GpuPlace::of(rank)])).sorted().collect_vec();
        let placement =
            |own: &[(usize, u32)]| Placement { node: own[0].0, gpus: own.iter().map(|it| it.1).collect::<GpuSet>() };
        numbers.chunk_by(|a, b| a.0 == b.0).map(placement).collect()
    }

    fn ending(&self, run: &Measurement, placements: &[Placement]) -> Ending {
        let has_erred = || {
            placements
                .iter()
                .filter_map(|placement| self.machines[placement.node])
                .any(|it| it.job_events.any_failure())
        };
        if run.has_wrong_data() {
            return Ending::WrongData;
        } else if run.rows.is_empty() || run.breaks_off || !run.finished && has_erred() {
            return Ending::Failed;
        }
        let rates = run.rows.iter().filter(|row| row.size >= SMALLEST_JUDGED).map(|row| (row.size, row.best_busbw().0));
        let rates = rates.filter(|(_, rate)| rate.is_normal() && *rate > 0.0);
        // Of a size that was run several times, the best stands.
        let ordered = rates.sorted_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        Ending::Rates(ordered.dedup_by(|a, b| a.0 == b.0).collect())
    }

    /// Cables tell each port's leaf, and go before Slurm's one leaf for each node.
    fn place_on_leaves(&mut self, cluster: &'a Cluster, nodes: &HashMap<&HostName, usize>) {
        let (fabric, mut numbers) = (&cluster.fabric, HashMap::new());
        for (host, &node) in fabric.layout.hosts.iter().filter_map(|host| Some((host, nodes.get(&host.name)?))) {
            let rails = fabric.layout.kinds[host.kind].rails.iter().positions(|rail| rail.carries_jobs).collect_vec();
            let count = self.fleet.nodes[node].gpus.iter().last().map_or(1, |last| last as usize + 1);
            let port_of = |gpu: usize| {
                let is_its = |port: &&HostPort, nic| {
                    fabric.nics.get(&port.port).is_some_and(|&(id, at)| std::ptr::eq(&cluster[id].nics[at], nic))
                };
                let by_pci =
                    self.nic(node, gpu as u32).and_then(|nic| host.ports.iter().find(|port| is_its(port, nic)));
                by_pci.or_else(|| host.on_rail(*rails.get(gpu * rails.len() / count)?))
            };
            let ports = (0..count).map(port_of).collect_vec();
            let mut leaf = |port: &HostPort| {
                *numbers.entry(port.leaf).or_insert_with(|| {
                    let (name, source) = (fabric[port.leaf].name.to_string(), fabric.source_of(port.cable));
                    self.leaves.push(Leaf { name, source, switch: Some(port.leaf) });
                    self.leaves.len() - 1
                })
            };
            let leaves = ports.iter().map(|port| leaf(port.unwrap_or(&host.ports[0]))).collect_vec();
            let own = &mut self.fleet.nodes[node];
            own.pod = fabric.layout.place(ports[0].unwrap_or(&host.ports[0]).leaf).map(|place| place.family);
            own.leaves = if leaves.iter().all_equal() { vec![leaves[0]] } else { leaves };
            self.cables[node] = ports.iter().map(|port| port.map(|port| port.cable)).collect();
        }
        for switch in &fabric.switches {
            let below = switch.hosts.iter().filter_map(|host| nodes.get(host).copied());
            let unplaced = below.filter(|&node| self.fleet.nodes[node].leaves.is_empty()).collect_vec();
            unplaced.iter().for_each(|&node| self.fleet.nodes[node].leaves = vec![self.leaves.len()]);
            if !unplaced.is_empty() {
                self.leaves.push(Leaf { name: switch.name.clone(), source: Some(switch.source.clone()), switch: None });
            }
        }
    }
}

impl GpuPlace {
    fn of(rank: &Rank) -> Self {
        Self { bus_id: rank.bus_id, index: rank.index.or(rank.device.filter(|_| rank.bus_id.is_none())) }
    }
}

/// Whether a run had several ranks, and lists them well enough to tell its nodes.
fn is_placed(run: &Measurement) -> bool {
    let is_whole = run.rank_count.is_none_or(|count| count as usize <= run.ranks.len())
        || run.node_count == Some(run.hosts().len() as u32);
    is_whole && run.ranks.len() > 1 && run.rank_count != Some(1) && run.ranks.iter().all(|rank| rank.host.is_some())
}

/// A node's GPUs go by the driver's index if each has one, and else by their order on the bus.
fn number_gpus<'a>(
    machines: &[Option<&Machine>],
    ranks: impl Iterator<Item = &'a Rank>,
    nodes: &HashMap<&HostName, usize>,
) -> Vec<BTreeMap<GpuPlace, u32>> {
    let listed = |machine: &Option<&Machine>| {
        let gpus = machine.iter().flat_map(|machine| machine.gpus.iter());
        gpus.map(|gpu| (GpuPlace { bus_id: gpu.bus_id, index: gpu.index }, 0)).collect::<BTreeMap<_, _>>()
    };
    let mut all = machines.iter().map(listed).collect_vec();
    for (host, rank) in ranks.filter_map(|rank| Some((rank.host.as_ref()?, rank))) {
        all[nodes[host]].insert(GpuPlace::of(rank), 0);
    }
    for gpus in &mut all {
        let has_indices = gpus.keys().all(|id| id.index.is_some());
        for (place, (id, number)) in gpus.iter_mut().enumerate() {
            *number = id.index.filter(|_| has_indices).unwrap_or(place as u32);
        }
    }
    all
}
