//! Adds the ports that NCCL would use to the graph.

use std::collections::BTreeMap;

use busbw_model::{
    Lanes, LineRate, PcieGen, PcieRate,
    job::Network,
    machine::{Device, Nic},
};

use super::{EdgeId, GraphNic, Medium, NicKind, Node, NodeId, build::Builder};
use crate::{Scenario, routes};

const AMAZON: u16 = 0x1d0f;
const RATE_FACTS: &str = "ibstat, or ethtool";
/// Interfaces that NCCL takes only if there is no other.
const LAST_RESORT_INTERFACES: [&str; 3] = ["lo", "docker", "virbr"];

/// The ports in the log if there is one, else the RDMA ports, else the interfaces for sockets.
pub(super) fn chosen_nics(scenario: &Scenario) -> Vec<&Nic> {
    let usable = || scenario.machine.nics.iter().filter(|nic| nic.is_usable());
    let select = |wanted: &dyn Fn(&Nic) -> bool| {
        Some(usable().filter(|nic| wanted(nic)).collect::<Vec<_>>()).filter(|nics| !nics.is_empty())
    };
    let listed = |variable, name: &str| scenario.variables.selects(variable, name);
    let logged = scenario.log.nics.get();
    let is_logged = |nic: &Nic| {
        logged.is_some_and(|names| names.iter().any(|name| *name == nic.name || nic.interface.get() == Some(name)))
    };
    let is_rdma =
        |nic: &Nic| !uses_sockets(scenario) && nic.rdma.value() != Some(false) && listed("NCCL_IB_HCA", &nic.name);
    let is_socket = |nic: &Nic| {
        let name = nic.interface.get().unwrap_or(&nic.name);
        listed("NCCL_SOCKET_IFNAME", name) && !LAST_RESORT_INTERFACES.iter().any(|prefix| name.starts_with(prefix))
    };
    select(&is_logged).or_else(|| select(&is_rdma)).or_else(|| select(&is_socket)).unwrap_or_default()
}

fn uses_sockets(scenario: &Scenario) -> bool {
    let by_setting = scenario.variables.is_on("NCCL_IB_DISABLE")
        || scenario.variables.get("NCCL_NET").is_some_and(|net| net.eq_ignore_ascii_case("socket"));
    scenario.log.network.get().map_or(by_setting, |network| *network == Network::Socket)
}

impl Builder<'_> {
    /// Returns each port's card, which is what hangs in the PCI tree.
    pub(super) fn add_nics(&mut self, nics: &[&Nic]) -> Vec<NodeId> {
        let (mut cards, mut wires) = (BTreeMap::new(), BTreeMap::new());
        let mut add = |nic: &Nic| {
            let card = match nic.bus_id {
                Some(bus_id) => {
                    *cards.entry(bus_id.first_function()).or_insert_with(|| self.graph.add_node(Node::NicCard))
                }
                None => self.graph.add_node(Node::NicCard),
            };
            let (kind, rate) = (self.kind_of(nic), self.rate_of(nic));
            let gpu_direct = kind != NicKind::Socket && self.has_gpu_direct(nic);
            let (name, uses_ats) = (nic.name.clone(), routes::uses_ats(self.machine(), Device::Nic(nic)));
            let wire = self.add_port(card, rate, |node| GraphNic { node, name, kind, gpu_direct, uses_ats });
            if let Some(guid) = nic.guid.value().filter(|&guid| guid != 0) {
                let first = *wires.entry((guid, nic.port)).or_insert(wire);
                if first != wire {
                    self.graph.share(wire, first);
                }
            }
            card
        };
        nics.iter().map(|nic| add(nic)).collect()
    }

    /// Gives a job on several nodes the ports that the map shows, or else the network that such GPUs usually have.
    pub(super) fn assume_nics(&mut self) {
        if self.scenario.nodes == 1 || !self.graph.nics.is_empty() {
            return;
        }
        let gpus = self.graph.gpus.len();
        let slot = self.guess_rate(Device::Gpu(&self.machine().gpus[0]));
        let (full, sockets) = (fastest_port(slot), uses_sockets(self.scenario));
        let likely = if self.is_on_board() { (gpus, full) } else { (1, LineRate(100.0)) };
        let assumed = format!("each node has {} x {} for NCCL", likely.0, likely.1);
        let choices = [(1, LineRate(if self.is_on_board() { 10.0 } else { 1.0 })), likely, (gpus, full * 2.0)];
        let mapped =
            self.scenario.network.as_ref().map(|it| (it.rails, LineRate(8.0 * it.ring.rate.0 / it.rails as f64)));
        let (count, rate) = mapped.unwrap_or_else(|| self.guesses.pick(choices, assumed, "ibstat"));
        // Only a board built for it is sure to have its adapters beside its GPUs.
        let is_doubted = self.guesses.case.is_pessimistic() && !(mapped.is_some() && self.is_on_board());
        let kind = if sockets || is_doubted && mapped.is_none() { NicKind::Socket } else { NicKind::Rdma };
        for at in 0..count {
            let card = self.graph.add_node(Node::NicCard);
            let upper = self.above[&self.graph.gpus[at].node];
            let link = PcieRate::new(slot.speed, Lanes::X16);
            self.hang(card, upper, link, link);
            let (name, gpu_direct) = (format!("NIC{at}"), kind == NicKind::Rdma && !is_doubted);
            self.add_port(card, rate, |node| GraphNic { node, name, kind, gpu_direct, uses_ats: false });
        }
    }

    fn add_port(&mut self, card: NodeId, rate: LineRate, nic_at: impl FnOnce(NodeId) -> GraphNic) -> EdgeId {
        let node = self.graph.add_node(Node::Port(self.graph.nics.len()));
        self.graph.nics.push(nic_at(node));
        self.graph.join(card, node, Medium::Wire(rate), rate.bandwidth(), rate.bandwidth())
    }

    fn kind_of(&self, nic: &Nic) -> NicKind {
        let vendor = nic.bus_id.and_then(|bus_id| self.machine().pci.get(bus_id)?.id.value()).map(|id| id.vendor);
        match nic.rdma.value() {
            _ if uses_sockets(self.scenario) => NicKind::Socket,
            Some(false) => NicKind::Socket,
            _ if vendor == Some(AMAZON) => NicKind::Efa,
            _ => NicKind::Rdma,
        }
    }

    fn rate_of(&mut self, nic: &Nic) -> LineRate {
        let stated = nic.rate.value().filter(|rate| rate.0 > 0.0);
        // One node needs no network, so a port of unknown rate must not tempt NCCL onto it.
        let alone = (self.scenario.nodes == 1).then_some(LineRate(10.0));
        stated.or(alone).unwrap_or_else(|| {
            if nic.rdma.value() == Some(false) {
                return self.guesses.pick([1.0, 10.0, 100.0].map(LineRate), "the Ethernet runs at 10 Gb/s", RATE_FACTS);
            }
            let slot = routes::links_above(self.machine(), Device::Nic(nic))[0].usable_rate();
            let full = fastest_port(slot.unwrap_or_else(|| self.guess_rate(Device::Nic(nic))));
            self.guesses.pick([full * 0.125, full, full * 2.0], format!("RDMA ports run at {full}"), RATE_FACTS)
        })
    }

    fn has_gpu_direct(&mut self, nic: &Nic) -> bool {
        let known = self.scenario.log.gpu_direct.value().or(nic.gpu_direct.value());
        known.or((self.scenario.nodes == 1).then_some(true)).unwrap_or_else(|| {
            self.guesses.pick([false, true, true], "GPUDirect RDMA is set up", "an NCCL_DEBUG=INFO log")
        })
    }
}

/// The fastest standard port that a slot feeds.
fn fastest_port(slot: PcieRate) -> LineRate {
    let at_x16 = match slot.speed {
        PcieGen::Gen1 | PcieGen::Gen2 => 40.0,
        PcieGen::Gen3 => 100.0,
        PcieGen::Gen4 => 200.0,
        PcieGen::Gen5 => 400.0,
        PcieGen::Gen6 => 800.0,
    };
    LineRate(at_x16 * f64::from(slot.width.count()) / 16.0)
}
