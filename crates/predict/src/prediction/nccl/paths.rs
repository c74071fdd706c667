//! The route that NCCL takes between two nodes of the graph, and its type.

use std::{cell::OnceCell, fmt};

use busbw_model::Bandwidth;
use smallvec::SmallVec;

use crate::prediction::graph::{Edge, EdgeId, Graph, Medium, Node, NodeId, UNLIMITED};

/// NCCL's classes of route, near to far. They differ from nvidia-smi's: there is no NODE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PathType {
    Loc,
    Nvl,
    /// Two NVLink hops by way of another GPU.
    Nvb,
    C2c,
    Pix,
    Pxb,
    /// C2C to the CPU, then PCIe to a NIC.
    P2c,
    /// NVLink to the GPU that is next to the NIC.
    Pxn,
    Phb,
    Sys,
    Net,
    Dis,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Path {
    pub edges: SmallVec<[EdgeId; 6]>,
    pub kind: PathType,
    pub bandwidth: Bandwidth,
}

/// The path from every node to each other, found when its target is first asked for.
pub struct Paths<'a> {
    graph: &'a Graph,
    incoming: Vec<Vec<EdgeId>>,
    /// By GPU, whether it can forward for a neighbour.
    may_relay: Vec<bool>,
    to: Vec<OnceCell<Vec<Path>>>,
    nearest_cpu: Vec<OnceCell<Option<NodeId>>>,
}

impl PathType {
    /// Reads `NCCL_P2P_LEVEL` or `NCCL_NET_GDR_LEVEL`; `None` for what NCCL ignores.
    pub fn from_level(text: &str) -> Option<Self> {
        use PathType::*;
        let by_name =
            [Loc, Nvl, Nvb, C2c, Pix, Pxb, P2c, Pxn, Phb, Sys].into_iter().find(|kind| kind.to_string() == text);
        by_name.or_else(|| Some([Loc, Pix, Pxb, Phb, Sys][text.parse::<usize>().ok()?.min(4)]))
    }
}

impl fmt::Display for PathType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_uppercase())
    }
}

impl Path {
    const NONE: Self = Self { edges: SmallVec::new_const(), kind: PathType::Dis, bandwidth: Bandwidth(0.0) };

    pub fn then(&self, next: &Self) -> Self {
        let edges = self.edges.iter().chain(&next.edges).copied().collect();
        Self { edges, kind: self.kind.max(next.kind), bandwidth: self.bandwidth.min(next.bandwidth) }
    }
}

impl<'a> Paths<'a> {
    /// `may_relay` says which GPUs can forward for a neighbour.
    pub fn new(graph: &'a Graph, may_relay: impl Fn(usize) -> bool) -> Self {
        let count = graph.nodes.len();
        let mut incoming = vec![Vec::new(); count];
        for (id, edge) in graph.edges.iter().enumerate() {
            incoming[edge.to].push(id);
        }
        let may_relay = (0..graph.gpus.len()).map(may_relay).collect();
        Self { graph, incoming, may_relay, to: vec![OnceCell::new(); count], nearest_cpu: vec![OnceCell::new(); count] }
    }

    pub fn between(&self, from: NodeId, to: NodeId) -> &Path {
        &self.to[to].get_or_init(|| towards(self.graph, &self.incoming, to, &self.may_relay))[from]
    }

    /// The path by way of the CPU nearest to `anchor`.
    pub fn through_cpu(&self, from: NodeId, anchor: NodeId, to: NodeId) -> Path {
        let graph = self.graph;
        let is_own = |path: &Path| {
            !path.edges.iter().any(|&id| graph.edges[id].medium.joins_gpus() && graph.is_gpu(graph.edges[id].to))
        };
        let nearest = self.nearest_cpu[anchor].get_or_init(|| {
            let cpus = (0..graph.nodes.len()).filter(|&node| graph.is_cpu(node));
            cpus.min_by_key(|&cpu| (!is_own(self.between(anchor, cpu)), self.between(anchor, cpu).edges.len()))
        });
        nearest.map_or(Path::NONE, |cpu| self.between(from, cpu).then(self.between(cpu, to)))
    }
}

/// Searches breadth first from the target: the fewest hops win, then the widest.
fn towards(graph: &Graph, incoming: &[Vec<EdgeId>], target: NodeId, may_relay: &[bool]) -> Vec<Path> {
    let mut best = vec![Path::NONE; graph.nodes.len()];
    best[target] = Path { edges: SmallVec::new_const(), kind: PathType::Loc, bandwidth: UNLIMITED };
    let mut frontier = vec![target];
    while !frontier.is_empty() {
        let mut next = Vec::new();
        for &id in frontier.iter().flat_map(|&node| &incoming[node]) {
            let edge = &graph.edges[id];
            let rest = &best[edge.to];
            if let (Node::Gpu(relay), false) = (graph.nodes[edge.to], edge.to == target) {
                let is_forwarding = edge.medium.joins_gpus() && graph.is_gpu(edge.from) && rest.edges.len() == 1;
                if !is_forwarding || !may_relay[relay] {
                    continue;
                }
            }
            let bandwidth = rest.bandwidth.min(edge.planned);
            let is_new = best[edge.from].kind == PathType::Dis;
            let old = &best[edge.from];
            // Between equals a GPU's own way wins, so that the devices' order decides nothing.
            let was_relayed = old.edges.first().is_some_and(|&first| graph.is_gpu(graph.edges[first].to));
            let is_better =
                bandwidth > old.bandwidth || (bandwidth == old.bandwidth && was_relayed && !graph.is_gpu(edge.to));
            if is_new || (old.edges.len() == rest.edges.len() + 1 && is_better) {
                let edges = std::iter::once(id).chain(rest.edges.iter().copied()).collect();
                best[edge.from] = Path { edges, kind: extend(graph, edge, rest, target), bandwidth };
                next.extend(is_new.then_some(edge.from));
            }
        }
        frontier = next;
    }
    best
}

/// The type of `rest` with `edge` put in front.
fn extend(graph: &Graph, edge: &Edge, rest: &Path, target: NodeId) -> PathType {
    let ends = [edge.from, edge.to].map(|node| graph.nodes[node]);
    let is_switch = |node: &Node| matches!(node, Node::Switch(_));
    let own = match edge.medium {
        Medium::NvLink(_) | Medium::Xgmi(_) if graph.is_gpu(edge.to) && edge.to != target => PathType::Nvb,
        Medium::NvLink(_) | Medium::Xgmi(_) => PathType::Nvl,
        Medium::C2c => PathType::C2c,
        Medium::BetweenCpus => PathType::Sys,
        Medium::Wire(_) => PathType::Loc,
        _ if graph.is_cpu(edge.from) || graph.is_cpu(edge.to) => PathType::Phb,
        _ if ends.iter().all(is_switch) => PathType::Pxb,
        _ => PathType::Pix,
    };
    match (own, rest.kind) {
        (PathType::C2c, PathType::Phb) | (PathType::Phb, PathType::C2c) => PathType::P2c,
        (PathType::Phb, PathType::P2c) => PathType::P2c,
        _ => own.max(rest.kind),
    }
}
