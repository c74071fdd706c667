//! Packs as many rings of one speed into the links as they hold.

use busbw_model::{Bandwidth, machine::Cpu};
use itertools::Itertools;
use smallvec::SmallVec;

use super::{
    paths::{Path, PathType},
    release::INTEL_SURCHARGE,
    transport::{Connections, widest},
};
use crate::prediction::graph::{EdgeId, Graph, Medium, Node};

/// Rounding must not cost a link its last channel.
const SLACK: f64 = 1e-3;
/// Up to this many GPUs, the search may close rings that gain nothing as often as its steps allow.
const FEW_GPUS: usize = 16;

/// One ring through a group's GPUs, by their places in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Channel {
    pub order: Vec<usize>,
    /// The NICs by which the ring enters and leaves the node.
    pub nics: Option<(usize, usize)>,
}

/// What one attempt may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub speed: Bandwidth,
    pub between_gpus: PathType,
    pub to_nics: PathType,
    pub identical: bool,
    pub crossing: Crossing,
    /// The attempt is of no use with fewer channels than this.
    pub at_least: usize,
    pub at_most: usize,
}

/// Whether a ring may leave by another NIC than it came in by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crossing {
    Never,
    /// Every second ring swaps the NICs of the one before, which keeps both on their rails.
    Mirrored,
    Freely,
}

/// A step of a ring, with what it takes from each link for a speed of 1.
struct Step {
    kind: PathType,
    charges: Charges,
}

type Charges = SmallVec<[(EdgeId, f64); 6]>;

/// A step, by its place in one of the tables of [`Steps`].
#[derive(Clone, Copy)]
enum StepId {
    Between(usize, usize),
    Send(usize, usize),
    Receive(usize, usize),
}

/// Steps that begin on the same link, the nearest type first.
struct Outlet {
    first: EdgeId,
    steps: Vec<StepId>,
}

/// A group's possible steps, worked out once for all attempts.
pub struct Steps {
    capacity: Vec<f64>,
    between: Vec<Vec<Step>>,
    send: Vec<Vec<Step>>,
    receive: Vec<Vec<Step>>,
    /// For each GPU the others, most promising first.
    neighbours: Vec<Vec<usize>>,
    gpu_order: Vec<usize>,
    /// Each NIC with a GPU at which a ring from it may start, most promising first.
    entries: Vec<(usize, usize)>,
    nic_order: Vec<usize>,
    /// For each GPU the NICs, by the type and then the length of the way there.
    nearest_exits: Vec<Vec<usize>>,
    /// For each GPU the ways out of it, and after them the ways in from the NICs, if rings use any.
    outlets: Vec<Vec<Outlet>>,
}

impl Steps {
    pub fn new(graph: &Graph, group: &Connections, with_nics: bool) -> Self {
        let count = group.gpus.len();
        let step = |path: &Path| Step { kind: path.kind, charges: charges(graph, path) };
        let gpu_order: Vec<_> = (0..count).sorted_by_key(|&at| graph.shape[graph.gpus[group.gpus[at]].node]).collect();
        let nearness = |path: &Path| (std::cmp::Reverse(path.bandwidth.0.to_bits()), path.edges.len());
        let neighbours = |from: usize| {
            let others = gpu_order.iter().copied().filter(|&to| to != from);
            others.sorted_by_key(|&to| nearness(&group.between[from][to].path)).collect()
        };
        let nics = if with_nics { graph.nics.len() } else { 0 };
        let nic_order: Vec<_> = (0..nics).sorted_by_key(|&nic| graph.shape[graph.nics[nic].node]).collect();
        let receive = |(nic, gpu): (usize, usize)| &group.to_nic[gpu][nic].receive;
        let nearest_gpus = |&nic: &usize| {
            widest(gpu_order.iter().copied(), |gpu| receive((nic, gpu))).into_iter().map(move |gpu| (nic, gpu))
        };
        let entries = nic_order
            .iter()
            .flat_map(nearest_gpus)
            .sorted_by_key(|&entry| (receive(entry).kind, nearness(receive(entry))))
            .collect();
        let mut steps = Self {
            capacity: graph.edges.iter().map(|edge| edge.planned.0).collect(),
            between: group.between.iter().map(|row| row.iter().map(|link| step(&link.path)).collect()).collect(),
            send: group.to_nic.iter().map(|row| row.iter().map(|link| step(&link.send)).collect()).collect(),
            receive: group.to_nic.iter().map(|row| row.iter().map(|link| step(&link.receive)).collect()).collect(),
            neighbours: (0..count).map(neighbours).collect(),
            gpu_order,
            entries,
            nic_order,
            nearest_exits: Vec::new(),
            outlets: Vec::new(),
        };
        let nearest_exits =
            |sends: &Vec<Step>| (0..nics).sorted_by_key(|&nic| (sends[nic].kind, sends[nic].charges.len())).collect();
        steps.nearest_exits = steps.send.iter().map(nearest_exits).collect();
        let leaving = |gpu| {
            let to_peers = (0..count).map(move |to| StepId::Between(gpu, to));
            steps.by_first_link(to_peers.chain((0..nics).map(move |nic| StepId::Send(gpu, nic))))
        };
        let entering = steps.by_first_link(steps.entries.iter().map(|&(nic, gpu)| StepId::Receive(gpu, nic)));
        steps.outlets = (0..count).map(leaving).chain((nics > 0).then_some(entering)).collect();
        steps
    }

    fn step(&self, id: StepId) -> &Step {
        match id {
            StepId::Between(from, to) => &self.between[from][to],
            StepId::Send(gpu, nic) => &self.send[gpu][nic],
            StepId::Receive(gpu, nic) => &self.receive[gpu][nic],
        }
    }

    fn by_first_link(&self, steps: impl Iterator<Item = StepId>) -> Vec<Outlet> {
        let keyed = steps.filter_map(|id| Some((self.step(id).charges.first()?.0, self.step(id).kind, id)));
        let keyed = keyed.sorted_by_key(|&(first, kind, _)| (first, kind)).collect_vec();
        let outlet =
            |alike: &[(EdgeId, _, StepId)]| Outlet { first: alike[0].0, steps: alike.iter().map(|it| it.2).collect() };
        keyed.chunk_by(|a, b| a.0 == b.0).map(outlet).collect()
    }

    /// The most channels found within `limits`, or none if they are too few.
    pub fn pack(&self, limits: Limits, budget: usize) -> Vec<Channel> {
        let mut packer =
            Packer { steps: self, limits, left: self.capacity.clone(), channels: Vec::new(), best: Vec::new(), budget };
        packer.limits.at_most = limits.at_most.min(packer.room());
        packer.add_channel();
        if packer.best.len() >= limits.at_least { packer.best } else { Vec::new() }
    }

    /// The fastest speed at which all of these channels fit at once.
    pub fn top_speed(&self, channels: &[Channel]) -> Bandwidth {
        let mut load = vec![0.0; self.capacity.len()];
        for &(edge, charge) in channels.iter().flat_map(|channel| self.steps_of(channel)).flat_map(|step| &step.charges)
        {
            load[edge] += charge;
        }
        Bandwidth(
            self.capacity
                .iter()
                .zip(load)
                .map(|(capacity, load)| (capacity + SLACK) / load)
                .fold(f64::INFINITY, f64::min),
        )
    }

    /// A ring that always takes the nearest GPU next, whatever the links hold.
    pub fn plain_ring(&self) -> Channel {
        let entry = self.entries.first().copied();
        let mut order = vec![entry.map_or(self.gpu_order[0], |(_, gpu)| gpu)];
        while let Some(&next) = self.neighbours[order[order.len() - 1]].iter().find(|next| !order.contains(next)) {
            order.push(next);
        }
        Channel { order, nics: entry.map(|(nic, _)| (nic, nic)) }
    }

    fn steps_of<'a>(&'a self, channel: &'a Channel) -> impl Iterator<Item = &'a Step> {
        let (first, last) = (channel.order[0], channel.order[channel.order.len() - 1]);
        let ends = match channel.nics {
            Some((entry, exit)) => vec![&self.receive[first][entry], &self.send[last][exit]],
            None => vec![&self.between[last][first]],
        };
        channel.order.iter().tuple_windows().map(|(&from, &to)| &self.between[from][to]).chain(ends)
    }
}

fn charges(graph: &Graph, path: &Path) -> Charges {
    let edges = || path.edges.iter().map(|&id| (id, &graph.edges[id]));
    let from_gpu = edges().next().is_some_and(|(_, edge)| graph.is_gpu(edge.from));
    let is_surcharged = from_gpu && path.kind == PathType::Phb && matches!(graph.cpu, Some(Cpu::Intel { .. }));
    let mut charges = Charges::new();
    for (id, edge) in edges() {
        charges.push((id, if is_surcharged && matches!(edge.medium, Medium::Pcie(_)) { INTEL_SURCHARGE } else { 1.0 }));
        charges.extend(edge.also_loads.map(|shared| (shared, 1.0)));
        // An older GPU answers a NIC's writes with traffic of its own.
        if !from_gpu && matches!(graph.nodes[edge.to], Node::Gpu(gpu) if graph.gpus[gpu].sm() < 80) {
            charges.push((id ^ 1, 0.125));
        }
    }
    charges
}

/// Some of a group's GPUs, of which there are at most [`MOST_GPUS`](crate::prediction::MOST_GPUS).
#[derive(Clone, Copy)]
struct GpuSet(u128);

impl GpuSet {
    fn of(gpus: &[usize]) -> Self {
        Self(gpus.iter().fold(0, |set, gpu| set | 1 << gpu))
    }

    fn has(self, gpu: usize) -> bool {
        self.0 >> gpu & 1 == 1
    }
}

/// A depth-first search with a budget of steps, so that it is repeatable.
struct Packer<'a> {
    steps: &'a Steps,
    limits: Limits,
    left: Vec<f64>,
    channels: Vec<Channel>,
    best: Vec<Channel>,
    budget: usize,
}

impl Packer<'_> {
    fn add_channel(&mut self) {
        if self.channels.len() > self.best.len() {
            self.best = self.channels.clone();
        } else if !self.channels.is_empty() && self.steps.between.len() > FEW_GPUS {
            // The checks below look at every pair, which is the work of a whole ring's steps.
            self.budget = self.budget.saturating_sub(self.steps.between.len());
        }
        let needed = self.limits.at_least.max(self.best.len() + 1);
        if self.is_done() || self.channels.len() + self.room() < needed || !self.is_connected() {
            return;
        }
        let steps = self.steps;
        if steps.nic_order.is_empty() {
            return self.extend(&mut vec![steps.gpu_order[0]], None);
        }
        for &(nic, gpu) in &steps.entries {
            if self.mirrored().is_none_or(|(_, exit)| exit == nic) {
                self.with(&steps.receive[gpu][nic], self.limits.to_nics, |packer| {
                    packer.extend(&mut vec![gpu], Some(nic))
                });
            }
        }
    }

    fn extend(&mut self, order: &mut Vec<usize>, entry: Option<usize>) {
        let (steps, last) = (self.steps, order[order.len() - 1]);
        if order.len() == steps.between.len() {
            return self.close(order, entry);
        }
        let repeat = self.channels.last().filter(|_| self.limits.identical).map(|previous| previous.order[order.len()]);
        let exit = entry.and_then(|entry| self.best_exit(order, entry));
        let visited = GpuSet::of(order);
        let unvisited = steps.neighbours[last]
            .iter()
            .copied()
            .filter(|&next| !visited.has(next) && repeat.is_none_or(|gpu| gpu == next));
        // The GPU from which the ring leaves best is kept for the end.
        let (sooner, later) =
            (unvisited.clone().filter(|&next| Some(next) != exit), unvisited.filter(|&next| Some(next) == exit));
        for next in sooner.chain(later) {
            if self.is_done() {
                return;
            }
            order.push(next);
            self.with(&steps.between[last][next], self.limits.between_gpus, |packer| {
                if entry.is_none_or(|entry| packer.can_leave(order, entry)) {
                    packer.extend(order, entry);
                }
            });
            order.pop();
        }
    }

    fn close(&mut self, order: &[usize], entry: Option<usize>) {
        let (steps, last) = (self.steps, order[order.len() - 1]);
        let finish = |packer: &mut Self, nics| {
            packer.channels.push(Channel { order: order.to_vec(), nics });
            packer.add_channel();
            packer.channels.pop();
        };
        let Some(entry) = entry else {
            return self.with(&steps.between[last][order[0]], self.limits.between_gpus, |packer| finish(packer, None));
        };
        let only = self.only_exit(entry);
        for &exit in only.as_ref().map_or(&steps.nic_order[..], std::slice::from_ref) {
            self.with(&steps.send[last][exit], self.limits.to_nics, |packer| finish(packer, Some((entry, exit))));
        }
    }

    /// Runs `then` with the step's bandwidth taken from its links, if they have it.
    fn with(&mut self, step: &Step, limit: PathType, then: impl FnOnce(&mut Self)) {
        if self.is_done() || !self.fits(step, limit) {
            return;
        }
        self.budget -= 1;
        let speed = self.limits.speed.0;
        step.charges.iter().for_each(|&(edge, charge)| self.left[edge] -= charge * speed);
        then(self);
        step.charges.iter().for_each(|&(edge, charge)| self.left[edge] += charge * speed);
    }

    fn fits(&self, step: &Step, limit: PathType) -> bool {
        step.kind <= limit
            && step.charges.iter().all(|&(edge, charge)| self.left[edge] + SLACK >= charge * self.limits.speed.0)
    }

    fn is_done(&self) -> bool {
        self.budget == 0 || self.best.len() >= self.limits.at_most
    }

    /// The NICs of the ring that the next one must mirror.
    fn mirrored(&self) -> Option<(usize, usize)> {
        self.channels
            .last()?
            .nics
            .filter(|_| self.limits.crossing == Crossing::Mirrored && self.channels.len() % 2 == 1)
    }

    /// The one NIC by which a ring must leave, if it has no choice.
    fn only_exit(&self, entry: usize) -> Option<usize> {
        match self.limits.crossing {
            Crossing::Never => Some(entry),
            Crossing::Mirrored | Crossing::Freely => self.mirrored().map(|(entry, _)| entry),
        }
    }

    /// The GPUs that could still end this ring, each with its best way out.
    fn ways_out<'b>(&'b self, order: &'b [usize], entry: usize) -> impl Iterator<Item = (usize, &'b Step)> {
        let (is_full, visited, only) =
            (order.len() == self.steps.between.len(), GpuSet::of(order), self.only_exit(entry));
        let may_end = move |gpu: &usize| if is_full { order.last() == Some(gpu) } else { !visited.has(*gpu) };
        let best_way = move |gpu: usize| {
            let nics = only.as_ref().map_or(&self.steps.nearest_exits[gpu][..], std::slice::from_ref);
            let mut near =
                nics.iter().map(|&nic| &self.steps.send[gpu][nic]).take_while(|step| step.kind <= self.limits.to_nics);
            Some((gpu, near.find(|step| self.fits(step, self.limits.to_nics))?))
        };
        self.steps.gpu_order.iter().copied().filter(may_end).filter_map(best_way)
    }

    fn can_leave(&self, order: &[usize], entry: usize) -> bool {
        self.ways_out(order, entry).next().is_some()
    }

    fn best_exit(&self, order: &[usize], entry: usize) -> Option<usize> {
        self.ways_out(order, entry).min_by_key(|(_, step)| (step.kind, step.charges.len())).map(|(gpu, _)| gpu)
    }

    /// An upper bound on further channels: each must leave every GPU, and come in by a NIC.
    fn room(&self) -> usize {
        let Limits { between_gpus, to_nics, speed, at_most, .. } = self.limits;
        let fits = |&id: &StepId| {
            self.fits(self.steps.step(id), if matches!(id, StepId::Between(..)) { between_gpus } else { to_nics })
        };
        let through = |outlet: &Outlet| {
            let room = ((self.left[outlet.first] + SLACK) / speed.0) as usize;
            let mut near = outlet.steps.iter().take_while(|&&id| self.steps.step(id).kind <= between_gpus.max(to_nics));
            if room > 0 && near.any(fits) { room } else { 0 }
        };
        let rooms = self.steps.outlets.iter().map(|outlets| outlets.iter().map(through).sum());
        rooms.fold(if self.steps.nic_order.is_empty() { at_most } else { usize::MAX }, usize::min)
    }

    /// Whether the steps that still fit can reach every GPU at all.
    fn is_connected(&self) -> bool {
        let fits = |from: usize, to: usize| self.fits(&self.steps.between[from][to], self.limits.between_gpus);
        let reaches_all = |joined: &dyn Fn(usize, usize) -> bool| {
            let (mut open, mut unseen) = (vec![0], (1..self.steps.between.len()).collect::<Vec<_>>());
            while let Some(from) = open.pop() {
                open.extend(unseen.extract_if(.., |&mut to| joined(from, to)));
            }
            unseen.is_empty()
        };
        match self.steps.nic_order.is_empty() {
            true => reaches_all(&fits) && reaches_all(&|a, b| fits(b, a)),
            false => reaches_all(&|a, b| fits(a, b) || fits(b, a)),
        }
    }
}
