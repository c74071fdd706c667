//! What NCCL will choose on a machine: transports, GPUDirect and rings.

mod packing;
mod paths;
pub(super) mod release;
mod rings;
mod summary;
mod transport;

use std::rc::Rc;

use busbw_model::job::Transport;
pub(super) use packing::Channel;
pub(super) use paths::Path;
pub use paths::PathType;
pub(super) use rings::Rings;
pub use summary::{GpuPath, NcclChoices, NicPath, RingSummary};
pub(super) use transport::{Connections, GpuConnection, NicConnection, widest};

use super::{
    graph::{Graph, Node},
    guess::Guesses,
};
use crate::Scenario;

/// NCCL's plan for one node.
#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub graph: Graph,
    /// All GPUs, before any split.
    pub whole: Rc<Connections>,
    /// Usually one. NCCL splits a node whose NICs are wider than the way between its GPUs.
    pub groups: Vec<Group>,
    /// Whether rings leave through NICs.
    pub with_nics: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Group {
    pub connections: Rc<Connections>,
    pub rings: Rings,
}

impl Plan {
    pub fn new(scenario: &Scenario, guesses: &mut Guesses) -> Self {
        let graph = Graph::build(scenario, guesses);
        let whole = Rc::new(Connections::new(scenario, &graph, (0..graph.gpus.len()).collect(), true));
        let members = whole.groups(&graph);
        let with_nics = members.len() > 1 || (scenario.nodes > 1 && !graph.multi_node_nvlink);
        let stays_whole = members.len() == 1
            && (with_nics || whole.between.iter().flatten().all(|link| link.transport != Transport::Net));
        let group = |gpus| {
            let connections =
                if stays_whole { whole.clone() } else { Connections::new(scenario, &graph, gpus, with_nics).into() };
            let logged = logged_rings(scenario).filter(|_| !with_nics);
            let rings = logged.unwrap_or_else(|| Rings::search(scenario, &graph, &connections, with_nics));
            Group { connections, rings }
        };
        let groups = members.into_iter().map(group).collect();
        Self { graph, whole, groups, with_nics }
    }

    /// Whether the switch can do the reduction (NVLS).
    pub fn has_nvls(&self, scenario: &Scenario) -> bool {
        let over_nvlink = self.whole.between.iter().flatten().all(|link| link.path.kind <= PathType::Nvl);
        let is_able =
            self.graph.nodes.contains(&Node::NvSwitch) && self.graph.lowest_sm() >= 90 && self.graph.gpus.len() > 2;
        let is_wanted =
            scenario.variables.number("NCCL_NVLS_ENABLE") != Some(0) && scenario.log.nvls.value() != Some(false);
        over_nvlink && is_able && is_wanted
    }
}

/// The rings that a log shows, if each visits exactly this node's GPUs.
fn logged_rings(scenario: &Scenario) -> Option<Rings> {
    let (log, gpus) = (&scenario.log, &scenario.machine.gpus);
    let place = |&rank: &u32| gpus.iter().position(|gpu| gpu.rank == Some(rank)).unwrap_or(rank as usize);
    let channel = |ranks: &Vec<u32>| {
        let order: Vec<_> = ranks.iter().map(place).collect();
        let is_complete = order.len() == gpus.len() && (0..gpus.len()).all(|gpu| order.contains(&gpu));
        is_complete.then_some(Channel { order, nics: None })
    };
    let search = log.ring_search.value()?;
    let channels: Vec<_> = log
        .ring_orders
        .values()
        .take(search.channels as usize)
        .map(|ranks| channel(ranks.get()?))
        .collect::<Option<_>>()?;
    (!channels.is_empty() && channels.len() == search.channels as usize)
        .then_some(Rings { channels, speed: search.per_channel })
}
