//! How NCCL connects each GPU to the other GPUs and to the NICs.

use busbw_model::{Bandwidth, job::Transport, machine::GpuArch};
use itertools::Itertools;

use super::{
    paths::{Path, PathType, Paths},
    release,
};
use crate::{
    Scenario,
    prediction::graph::{Graph, GraphGpu},
};

/// The connections within a set of GPUs that NCCL treats as one node.
///
/// The tables are indexed by place in `gpus`, and by place in the graph's NICs.
#[derive(Clone, Debug)]
pub struct Connections {
    pub gpus: Vec<usize>,
    pub between: Vec<Vec<GpuConnection>>,
    pub to_nic: Vec<Vec<NicConnection>>,
}

#[derive(Clone, Debug)]
pub struct GpuConnection {
    /// The type of the direct route, before any rerouting.
    pub physical: PathType,
    pub transport: Transport,
    pub path: Path,
    /// The route that data takes if ACS sends it up to the CPU.
    pub by_cpu: Path,
}

#[derive(Clone, Debug)]
pub struct NicConnection {
    pub physical: PathType,
    /// Whether receiving uses GPUDirect RDMA.
    pub gpu_direct: bool,
    pub gpu_direct_read: bool,
    /// The GPU that sends on this one's behalf (PXN).
    pub relay: Option<usize>,
    pub send: Path,
    pub receive: Path,
    pub send_by_cpu: Path,
    pub receive_by_cpu: Path,
}

/// How GPUs that are equally near a NIC share it out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turns {
    /// As NCCL does, which is what gets reported.
    ByNumber,
    /// For the bandwidth, which then does not depend on how the devices are numbered.
    ByShape,
}

struct Planner<'a> {
    scenario: &'a Scenario,
    graph: &'a Graph,
    gpus: &'a [usize],
    paths: Paths<'a>,
    /// For each GPU of the graph, its widest route to a NIC under the same switches, if NICs may join GPUs.
    to_close_nic: Vec<Bandwidth>,
}

impl Connections {
    pub fn new(scenario: &Scenario, graph: &Graph, gpus: Vec<usize>, with_nics: bool) -> Self {
        Self::taking_turns(scenario, graph, gpus, with_nics, Turns::ByShape)
    }

    pub fn taking_turns(scenario: &Scenario, graph: &Graph, gpus: Vec<usize>, with_nics: bool, turns: Turns) -> Self {
        let planner = Planner::new(scenario, graph, &gpus, with_nics);
        let (between, owners) = (planner.connect_all(), planner.owners(turns));
        let to_nics = |(&gpu, peers): (&usize, &Vec<_>)| {
            let reads_directly = planner.reads_directly(gpu, peers);
            let reach = |(nic, &owner)| planner.reach(gpu, peers, nic, owner, reads_directly);
            owners.iter().enumerate().map(reach).collect()
        };
        let to_nic = gpus.iter().zip(&between).map(to_nics).collect();
        Self { gpus, between, to_nic }
    }

    /// Leaves the NICs out altogether.
    pub fn among_gpus(scenario: &Scenario, graph: &Graph, gpus: Vec<usize>) -> Self {
        let between = Planner::new(scenario, graph, &gpus, false).connect_all();
        Self { to_nic: vec![Vec::new(); gpus.len()], gpus, between }
    }

    /// Where a GPU of the graph stands in the tables.
    pub fn place(&self, gpu: usize) -> Option<usize> {
        self.gpus.iter().position(|&member| member == gpu)
    }

    /// Every pair has a direct link of the same width. The libraries ship rings that fill such a mesh.
    pub fn is_even_mesh(&self) -> bool {
        let mut links = self.between.iter().flatten().filter(|link| link.physical != PathType::Loc);
        self.gpus.len() > 2
            && links.clone().map(|link| link.path.bandwidth).all_equal()
            && links.all(|link| link.path.kind == PathType::Nvl && link.path.edges.len() == 1)
    }

    /// The sets of GPUs that reach each other without the network.
    ///
    /// NCCL groups in one pass over its own order: NUMA node by NUMA node, GPUs beside a NIC first.
    pub fn groups(&self, graph: &Graph) -> Vec<Vec<usize>> {
        let cpu = |at: usize| {
            self.between[at][at].by_cpu.edges.iter().map(|&id| graph.edges[id].to).find(|&node| graph.is_cpu(node))
        };
        let lacks_nic = |at: usize| at > 0 && self.to_nic[at].iter().all(|link| link.physical > PathType::Pxb);
        let order = (0..self.gpus.len()).sorted_by_key(|&at| (cpu(at), lacks_nic(at))).collect_vec();
        let mut group_of = vec![0; order.len()];
        for (turn, &at) in order.iter().enumerate() {
            let reached =
                order[..turn].iter().filter(|&&earlier| self.between[at][earlier].transport != Transport::Net);
            group_of[at] = reached.map(|&earlier| group_of[earlier]).min().unwrap_or(turn);
        }
        let members = |group: &usize| group_of.iter().positions(|own| own == group).map(|at| self.gpus[at]).collect();
        group_of.iter().unique().map(members).collect()
    }
}

impl<'a> Planner<'a> {
    fn new(scenario: &'a Scenario, graph: &'a Graph, gpus: &'a [usize], with_nics: bool) -> Self {
        let forwards = !scenario.variables.is_on("NCCL_NVB_DISABLE");
        let is_nvidia = |gpu: usize| !matches!(graph.gpus[gpu].arch, Some(GpuArch::Gfx(_)));
        let paths = Paths::new(graph, |gpu| forwards && is_nvidia(gpu) && gpus.contains(&gpu));
        let log = &scenario.log.transports;
        let is_ruled_out = scenario.variables.is_on("NCCL_NET_DISABLE_INTRA")
            || (!log.is_empty() && !log.contains_key(&Transport::Net));
        let nics = if with_nics && !is_ruled_out { &graph.nics[..] } else { &[] };
        let to_close_nic = |gpu: &GraphGpu| {
            let close =
                nics.iter().map(|nic| paths.between(gpu.node, nic.node)).filter(|path| path.kind <= PathType::Pxb);
            close.map(|path| path.bandwidth).fold(Bandwidth(0.0), Bandwidth::max)
        };
        Self { scenario, graph, gpus, to_close_nic: graph.gpus.iter().map(to_close_nic).collect(), paths }
    }

    fn connect_all(&self) -> Vec<Vec<GpuConnection>> {
        self.gpus.iter().map(|&a| self.gpus.iter().map(|&b| self.connect(a, b)).collect()).collect()
    }

    fn connect(&self, a: usize, b: usize) -> GpuConnection {
        let (from, to) = (self.graph.gpus[a].node, self.graph.gpus[b].node);
        let direct = self.paths.between(from, to);
        let by_cpu = self.paths.through_cpu(from, to, to);
        let p2p = a == b || self.allows_p2p(a, b, direct.kind);
        let mut path = if p2p { direct.clone() } else { by_cpu.clone() };
        let is_spared = a == b || (p2p && direct.kind == PathType::Nvb);
        let no_shm = !p2p && self.scenario.variables.is_on("NCCL_SHM_DISABLE") && !self.graph.nics.is_empty();
        let transport = match p2p {
            _ if no_shm || (!is_spared && self.prefers_network(a, b, path.bandwidth)) => Transport::Net,
            true => Transport::P2p,
            false => Transport::Shm,
        };
        if transport == Transport::Net {
            path.kind = PathType::Net;
        }
        GpuConnection { physical: direct.kind, transport, path, by_cpu }
    }

    fn allows_p2p(&self, a: usize, b: usize, kind: PathType) -> bool {
        let seen = |transport| self.scenario.log.transports.contains_key(&transport);
        match (seen(Transport::P2p), seen(Transport::Shm)) {
            (false, true) => return false,
            (true, false) if self.scenario.nodes == 1 && !seen(Transport::Net) => return true,
            _ => {}
        }
        let variables = &self.scenario.variables;
        // RCCL kept the default that NCCL had before 2.23.
        let is_rccl = matches!(self.graph.gpus[a].arch, Some(GpuArch::Gfx(_)));
        let release = if is_rccl { busbw_model::Version::new(2, 21) } else { self.scenario.nccl_version() };
        let level = match variables.is_on("NCCL_P2P_DISABLE") {
            true => Some(PathType::Loc),
            false => variables.get("NCCL_P2P_LEVEL").and_then(PathType::from_level),
        };
        let level = level.unwrap_or_else(|| release::default_p2p_level(self.graph.cpu, self.gpus.len(), release));
        kind <= level && (kind <= PathType::Nvb || self.graph.pcie_p2p[a][b])
    }

    /// Two GPUs talk through their NICs if each has a close one that is wider than their own route.
    fn prefers_network(&self, a: usize, b: usize, own: Bandwidth) -> bool {
        self.to_close_nic[a].min(self.to_close_nic[b]) > own
    }

    fn to_nic(&self, gpu: usize, nic: usize) -> &Path {
        self.paths.between(self.graph.gpus[gpu].node, self.graph.nics[nic].node)
    }

    /// The GPU that relays for each NIC: its nearest GPUs take their nearest NICs in turn.
    fn owners(&self, turns: Turns) -> Vec<Option<usize>> {
        let graph = self.graph;
        let by_shape = |node: usize| (turns == Turns::ByShape).then(|| graph.shape[node]);
        let gpus = self.gpus.iter().copied().sorted_by_key(|&gpu| by_shape(graph.gpus[gpu].node));
        let nics = (0..graph.nics.len()).sorted_by_key(|&nic| by_shape(graph.nics[nic].node));
        let mut turn_of = vec![vec![None; graph.nics.len()]; graph.gpus.len()];
        for &gpu in self.gpus {
            let nearest = widest(nics.clone(), |nic| self.to_nic(gpu, nic));
            nearest.into_iter().enumerate().for_each(|(turn, nic)| turn_of[gpu][nic] = Some(turn));
        }
        let owner = |nic: usize| {
            let nearest_gpus = widest(gpus.clone(), |gpu| self.to_nic(gpu, nic));
            let (willing, turns): (Vec<usize>, Vec<usize>) =
                nearest_gpus.iter().filter_map(|&gpu| Some((gpu, turn_of[gpu][nic]?))).unzip();
            Some(willing[turns.first()? % willing.len()])
        };
        (0..graph.nics.len()).map(owner).collect()
    }

    fn reach(
        &self,
        gpu: usize,
        peers: &[GpuConnection],
        nic: usize,
        owner: Option<usize>,
        reads_directly: bool,
    ) -> NicConnection {
        let (gpu_node, nic_node) = (self.graph.gpus[gpu].node, self.graph.nics[nic].node);
        let own = self.to_nic(gpu, nic);
        let to_peer = |peer: usize| self.gpus.iter().position(|&known| known == peer).map(|at| &peers[at].path);
        let relay = owner.filter(|&owner| {
            let theirs = self.to_nic(owner, nic);
            owner != gpu
                && theirs.kind <= PathType::Pxb
                && !self.scenario.variables.is_on("NCCL_PXN_DISABLE")
                && to_peer(owner).is_some_and(|path| path.kind == PathType::Nvl)
                && (theirs.bandwidth > own.bandwidth || own.kind > PathType::Pxb)
        });
        let gpu_direct = self.has_gpu_direct(gpu, nic, self.to_nic(relay.unwrap_or(gpu), nic).kind);
        let relay = relay.filter(|_| gpu_direct);
        let sender = self.graph.gpus[relay.unwrap_or(gpu)].node;
        let relayed = |path: Path| match relay.and_then(to_peer) {
            Some(first) => Path { kind: PathType::Pxn, ..first.then(&path) },
            None => path,
        };
        let send_by_cpu = relayed(self.paths.through_cpu(sender, sender, nic_node));
        let receive_by_cpu = self.paths.through_cpu(nic_node, gpu_node, gpu_node);
        let (send, receive) = match !gpu_direct && own.kind < PathType::Phb {
            true => (send_by_cpu.clone(), receive_by_cpu.clone()),
            false => {
                (relayed(self.paths.between(sender, nic_node).clone()), self.paths.between(nic_node, gpu_node).clone())
            }
        };
        let gpu_direct_read = gpu_direct && reads_directly;
        NicConnection {
            physical: own.kind,
            gpu_direct,
            gpu_direct_read,
            relay,
            send,
            receive,
            send_by_cpu,
            receive_by_cpu,
        }
    }

    fn has_gpu_direct(&self, gpu: usize, nic: usize, distance: PathType) -> bool {
        let nearest = || self.gpus.iter().map(|&gpu| self.to_nic(gpu, nic).kind).min();
        let logged = self.scenario.log.gpu_direct.value();
        let set = self.scenario.variables.get("NCCL_NET_GDR_LEVEL").and_then(PathType::from_level);
        let level = set
            .or_else(|| (logged == Some(true)).then(nearest)?.filter(|&kind| kind > PathType::Pxb))
            .unwrap_or(PathType::P2c);
        self.graph.gpus[gpu].gpu_direct && self.graph.nics[nic].gpu_direct && distance <= level
    }

    fn reads_directly(&self, gpu: usize, peers: &[GpuConnection]) -> bool {
        let is_recent = self.graph.gpus[gpu].sm() >= 80 && self.scenario.nccl_version().at_least(2, 19);
        let by_default = is_recent || peers.len() == 1 || peers.iter().any(|peer| peer.path.kind == PathType::Nvl);
        self.scenario.variables.number("NCCL_NET_GDR_READ").map_or(by_default, |read| read != 0)
    }
}

/// The candidates with the widest path, and among those the nearest type.
pub fn widest<'a>(candidates: impl Iterator<Item = usize>, path: impl Fn(usize) -> &'a Path) -> Vec<usize> {
    candidates
        .min_set_by(|&a, &b| path(b).bandwidth.0.total_cmp(&path(a).bandwidth.0).then(path(a).kind.cmp(&path(b).kind)))
}
