//! Decides which sightings are of one node: by GUID, else by LID and name, else by a name that only one node has.

use std::{hash::Hash, sync::Arc};

use busbw_model::{
    HostName,
    fabric::{Node, NodeId, NodeKind},
    natural_order,
};
use foldhash::HashMap;
use itertools::Itertools;

use crate::fabric::{MapKind, SeenNode, Sightings};

pub struct Identities {
    /// The switches first, in the order of their names.
    pub nodes: Vec<Node>,
    /// For each sighting of each map; `None` where several nodes fit.
    pub of_sightings: Vec<Vec<Option<NodeId>>>,
    pub by_guid: HashMap<u64, NodeId>,
}

/// Nodes by a key that several may share, and which then finds none.
struct Index<K>(HashMap<K, Option<NodeId>>);

#[derive(Default)]
struct Directory {
    nodes: Vec<Node>,
    lids: Vec<Option<u16>>,
    by_guid: HashMap<u64, NodeId>,
    by_name: Index<String>,
    by_lid: Index<u16>,
}

pub fn identify(maps: &[Sightings]) -> Identities {
    let mut directory = Directory::default();
    let with_guids = |map: &Sightings| map.nodes.iter().map(|seen| directory.with_guid(seen, map.kind)).collect_vec();
    let mut of_sightings = maps.iter().map(with_guids).collect_vec();
    for (map, ids) in maps.iter().zip(&mut of_sightings).filter(|(_, ids)| ids.contains(&None)) {
        // LIDs change and repeat, so those of the same listing count first.
        let mut local = Index::default();
        for (seen, id) in map.nodes.iter().zip(ids.iter()) {
            seen.lid.zip(*id).into_iter().for_each(|(lid, id)| local.add((lid, name_of(seen)), id));
        }
        for (seen, id) in map.nodes.iter().zip(ids).filter(|(_, id)| id.is_none()) {
            let in_listing = seen.lid.and_then(|lid| local.get(&(lid, name_of(seen))));
            *id = in_listing.or_else(|| directory.without_guid(seen, map.kind));
        }
    }
    directory.finish(of_sightings)
}

/// A description cannot always tell a host and its adapter from a switch's name of two words, so they count as one.
fn name_of(seen: &SeenNode) -> String {
    joined(seen.host.as_ref(), &seen.name)
}

fn joined(host: Option<&HostName>, name: &str) -> String {
    host.map_or_else(|| name.to_owned(), |host| [host.as_str(), name].join(" ").trim_end().to_owned())
}

impl Directory {
    fn with_guid(&mut self, seen: &SeenNode, kind: MapKind) -> Option<NodeId> {
        let mut guids = seen.guids.iter().flatten().peekable();
        guids.peek()?;
        let id = guids.clone().find_map(|guid| self.by_guid.get(guid).copied()).unwrap_or_else(|| self.add(seen, kind));
        guids.for_each(|&guid| _ = self.by_guid.entry(guid).or_insert(id));
        Some(self.complete(id, seen))
    }

    fn without_guid(&mut self, seen: &SeenNode, kind: MapKind) -> Option<NodeId> {
        let name = name_of(seen);
        let by_lid = seen.lid.and_then(|lid| self.by_lid.get(&lid)).filter(|id| {
            let node = &self.nodes[id.index()];
            name.is_empty() || joined(node.host.as_ref(), &node.name) == name
        });
        // A maker's name is shared, even if only one node with it has been met so far.
        let is_own_name =
            seen.lid.is_none() || seen.host.is_some() || !seen.name.contains(' ') && !seen.name.is_empty();
        let by_name = || self.by_name.get(&name).filter(|_| is_own_name).or_else(|| self.by_other_name(seen));
        let id = match by_lid.or_else(by_name) {
            Some(id) => id,
            None if seen.lid.is_none() && self.by_name.0.contains_key(&name) => return None,
            None => self.add(seen, kind),
        };
        Some(self.complete(id, seen))
    }

    /// ibdiagnet calls a switch `leaf01/U1`, and a host's second adapter `gpu01/U2`.
    fn by_other_name(&self, seen: &SeenNode) -> Option<NodeId> {
        let number: u8 = seen.name.strip_prefix('U')?.parse().ok().filter(|&number| number > 0)?;
        let names =
            [String::new(), format!("HCA-{number}"), format!("mlx5_{}", number - 1), format!("mlx4_{}", number - 1)];
        names.iter().find_map(|name| self.by_name.get(&joined(seen.host.as_ref(), name)))
    }

    fn add(&mut self, seen: &SeenNode, kind: MapKind) -> NodeId {
        let (guid, is_ethernet) = (seen.guids[0].or(seen.guids[1]), kind == MapKind::Neighbours);
        let (kind, name) = (NodeKind::Unknown, Arc::default());
        self.nodes.push(Node { kind, guid, name, host: None, ports: 0..0, is_listed: false, is_ethernet });
        self.lids.push(seen.lid);
        NodeId(self.nodes.len() as u32 - 1)
    }

    /// Adds what a sighting knows and the node lacks.
    fn complete(&mut self, id: NodeId, seen: &SeenNode) -> NodeId {
        let node = &mut self.nodes[id.index()];
        node.kind = node.kind.min(seen.kind);
        let has_name = !node.name.is_empty() || node.host.is_some();
        if !has_name && (!seen.name.is_empty() || seen.host.is_some())
            || node.host.is_none() && seen.host.is_some() && node.kind == NodeKind::Adapter
        {
            (node.host, node.name) = (seen.host.clone(), seen.name.clone());
            self.by_name.add(name_of(seen), id);
        }
        seen.lid.into_iter().for_each(|lid| self.by_lid.add(lid, id));
        id
    }

    fn finish(mut self, mut of_sightings: Vec<Vec<Option<NodeId>>>) -> Identities {
        for (node, lid) in self.nodes.iter_mut().zip(self.lids) {
            let is_shared = node.host.is_none() && self.by_name.get(&node.name.to_string()).is_none();
            if let Some(host) = node.host.take_if(|_| node.kind == NodeKind::Switch) {
                node.name = joined(Some(&host), &node.name).into();
            } else if node.host.is_some() && node.kind == NodeKind::Unknown {
                node.kind = NodeKind::Adapter;
            } else if is_shared || node.host.is_none() && node.kind == NodeKind::Adapter {
                node.name = told_apart(node, lid).into();
            }
        }
        let (mut switches, others): (Vec<_>, Vec<_>) =
            self.nodes.into_iter().enumerate().partition(|(_, node)| node.kind == NodeKind::Switch);
        switches.sort_by(|(_, a), (_, b)| natural_order(&a.name, &b.name));
        let (mut moved, mut nodes) = (vec![NodeId(0); switches.len() + others.len()], Vec::new());
        for (was_at, node) in switches.into_iter().chain(others) {
            moved[was_at] = NodeId(nodes.len() as u32);
            nodes.push(node);
        }
        let ids = of_sightings.iter_mut().flatten().flatten().chain(self.by_guid.values_mut());
        ids.for_each(|id| *id = moved[id.index()]);
        Identities { nodes, of_sightings, by_guid: self.by_guid }
    }
}

/// The name of a node that has its maker's, or none.
fn told_apart(node: &Node, lid: Option<u16>) -> String {
    let kind = match node.kind {
        NodeKind::Switch => "switch",
        NodeKind::Adapter => "adapter",
        NodeKind::Service | NodeKind::Unknown => "node",
    };
    match (node.guid, lid) {
        (Some(guid), _) => format!("{kind} {guid:#018x}"),
        (None, Some(lid)) => format!("LID {lid}"),
        (None, None) => format!("an unnamed {kind}"),
    }
}

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Eq + Hash> Index<K> {
    fn add(&mut self, key: K, id: NodeId) {
        self.0.entry(key).and_modify(|known| *known = known.filter(|&known| known == id)).or_insert(Some(id));
    }

    fn get(&self, key: &K) -> Option<NodeId> {
        *self.0.get(key)?
    }
}
