//! NCCL's choices in the terms that its logs use.

use busbw_model::{Bandwidth, Version, job::Transport};
use itertools::Itertools;

use super::{Connections, Group, PathType, Plan, transport::Turns};
use crate::Scenario;

#[derive(Clone, Debug)]
pub struct NcclChoices {
    pub version: Version,
    /// One for each pair, in the order of the machine's GPUs.
    pub gpu_paths: Vec<GpuPath>,
    pub nic_paths: Vec<NicPath>,
    /// The rings of the first GPU's group.
    pub ring: RingSummary,
    /// The sets of GPUs that NCCL joins through the network as if they were separate nodes.
    pub groups: Vec<Vec<usize>>,
    pub nvls: bool,
}

#[derive(Clone, Debug)]
pub struct GpuPath {
    /// Bus ids, or `GPU3` where the address is not known.
    pub a: String,
    pub b: String,
    /// The places of both GPUs among the machine's.
    pub ranks: [usize; 2],
    pub kind: PathType,
    pub transport: Transport,
    /// NCCL's planning figure for the route that it takes.
    pub nccl_bw: Bandwidth,
}

#[derive(Clone, Debug)]
pub struct NicPath {
    pub gpu: String,
    pub rank: usize,
    pub nic: String,
    pub kind: PathType,
    pub gdr: bool,
    pub gdr_read: bool,
    /// The rank that relays this GPU's sends (PXN).
    pub via: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct RingSummary {
    pub channels: u32,
    pub bw_intra: Bandwidth,
    pub orders: Vec<Vec<usize>>,
    /// The NICs by which each ring enters and leaves; empty on one node.
    pub nets: Vec<[String; 2]>,
}

impl NcclChoices {
    pub(in crate::prediction) fn of(plan: &Plan, scenario: &Scenario) -> Self {
        let count = plan.graph.gpus.len();
        let as_nccl = |group: &Group| {
            Connections::taking_turns(
                scenario,
                &plan.graph,
                group.connections.gpus.clone(),
                plan.with_nics,
                Turns::ByNumber,
            )
        };
        let groups = plan.groups.iter().map(as_nccl).collect_vec();
        Self {
            gpu_paths: (0..count).tuple_combinations().map(|(a, b)| gpu_path(plan, &groups, a, b)).collect(),
            nic_paths: (0..count)
                .cartesian_product(0..plan.graph.nics.len())
                .map(|(gpu, nic)| nic_path(plan, &groups, gpu, nic))
                .collect(),
            ..Self::without_paths(plan, scenario)
        }
    }

    pub(in crate::prediction) fn without_paths(plan: &Plan, scenario: &Scenario) -> Self {
        Self {
            version: scenario.nccl_version(),
            gpu_paths: Vec::new(),
            nic_paths: Vec::new(),
            ring: ring_summary(plan, &plan.groups[0], scenario),
            groups: plan.groups.iter().map(|group| group.connections.gpus.clone()).collect(),
            nvls: plan.has_nvls(scenario),
        }
    }
}

/// A GPU's group, and its place in it.
fn find(groups: &[Connections], gpu: usize) -> (&Connections, usize) {
    let place = |group| Some((group, Connections::place(group, gpu)?));
    groups.iter().find_map(place).expect("every GPU is in a group")
}

fn name(plan: &Plan, gpu: usize) -> String {
    let gpu = &plan.graph.gpus[gpu];
    gpu.bus_id.map_or_else(|| format!("GPU{}", gpu.number), |bus_id| bus_id.to_string())
}

fn gpu_path(plan: &Plan, groups: &[Connections], a: usize, b: usize) -> GpuPath {
    let ((group, from), (other, to)) = (find(groups, a), find(groups, b));
    let whole = &plan.whole.between[a][b];
    let within = std::ptr::eq(group, other).then(|| &group.between[from][to]);
    GpuPath {
        a: name(plan, a),
        b: name(plan, b),
        ranks: [a, b],
        kind: whole.physical,
        transport: within.map_or(Transport::Net, |link| link.transport),
        nccl_bw: within.unwrap_or(whole).path.bandwidth,
    }
}

fn nic_path(plan: &Plan, groups: &[Connections], gpu: usize, nic: usize) -> NicPath {
    let (group, at) = find(groups, gpu);
    let link = &group.to_nic[at][nic];
    NicPath {
        gpu: name(plan, gpu),
        rank: gpu,
        nic: plan.graph.nics[nic].name.clone(),
        kind: link.physical,
        gdr: link.gpu_direct,
        gdr_read: link.gpu_direct_read,
        via: link.relay,
    }
}

fn ring_summary(plan: &Plan, group: &Group, scenario: &Scenario) -> RingSummary {
    let logged = scenario.log.ring_search.value();
    let channels = &group.rings.channels;
    let order = |channel: &super::Channel| {
        let mut ranks: Vec<_> = channel.order.iter().map(|&at| group.connections.gpus[at]).collect();
        // A closed ring has no start, and NCCL prints it from the lowest rank.
        let start = ranks.iter().position_min().filter(|_| channel.nics.is_none());
        ranks.rotate_left(start.unwrap_or(0));
        ranks
    };
    let nic_names = |(entry, exit): (usize, usize)| [entry, exit].map(|nic| plan.graph.nics[nic].name.clone());
    RingSummary {
        channels: logged.map_or(channels.len() as u32, |search| search.channels),
        bw_intra: logged.map_or(group.rings.speed, |search| search.per_channel),
        orders: channels.iter().map(order).collect(),
        nets: channels.iter().filter_map(|channel| channel.nics.map(nic_names)).collect(),
    }
}
