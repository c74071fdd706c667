//! Makes one cable of each that is seen from both ends or by several tools, and keeps its worst reading.

use busbw_model::{
    Conflict, Conflicts,
    fabric::{Cable, CableId, Fabric, NodeId, NodeKind, PortId, Quote},
    machine::{PhysicalState, PortState},
};
use foldhash::{HashMap, HashSet};

use super::Map;
use crate::fabric::{MapKind, SeenLink};

/// Maps of different days disagree on many cables, and a few show that.
const MOST_CONFLICTS: usize = 20;

pub(super) fn add(fabric: &mut Fabric, maps: &[Map], conflicts: &mut Conflicts) {
    let mut found = Vec::new();
    for map in maps {
        map.seen.links.iter().for_each(|link| _ = add_link(fabric, map, link, &mut found));
    }
    found.truncate(MOST_CONFLICTS);
    conflicts.found.extend(found);
    let mut listed_by = vec![u32::MAX; fabric.ports.len()];
    maps.iter()
        .filter(|map| map.seen.kind != MapKind::Mentions)
        .for_each(|map| mark_listed(fabric, map, &mut listed_by));
    for at in 0..fabric.cables.len() {
        let is_down = fabric.cables[at].ends.iter().any(|&end| fabric[end].state == Some(PortState::Down));
        fabric.cables[at].was_down |= is_down;
    }
}

fn add_link(fabric: &mut Fabric, map: &Map, link: &SeenLink, conflicts: &mut Vec<Conflict>) -> Option<()> {
    let (near, quote) = (map.port(fabric, link.near)?, link.line.map(|line| map.quote(line)));
    let port = &mut fabric.ports[near.index()];
    if link.state.is_some() && (port.state.is_none() || link.state < port.state) {
        (port.state, port.physical_state) = (link.state, link.physical_state);
        port.quote = quote.filter(|_| link.state != Some(PortState::Active));
    }
    if link.physical_state == Some(PhysicalState::Disabled) {
        port.physical_state = link.physical_state;
    }
    let far = map.port(fabric, link.far?).filter(|&far| far != near)?;
    let mut disagree = |fabric: &Fabric, what: String, kept: Option<Quote>, dropped: Option<Quote>| {
        let Some((kept, dropped)) = kept.zip(dropped).filter(|_| conflicts.len() < MOST_CONFLICTS) else { return };
        conflicts.push(Conflict { what, kept: fabric.source(kept), dropped: fabric.source(dropped), readings: None });
    };
    match (fabric[near].cable, fabric[far].cable) {
        (None, None) => {
            let id = Some(CableId(fabric.cables.len() as u32));
            let ends = [near.min(far), near.max(far)];
            fabric.cables.push(Cable { ends, speed: link.speed, could_be: link.could_be, was_down: false, quote });
            (fabric.ports[near.index()].cable, fabric.ports[far.index()].cable) = (id, id);
        }
        (Some(id), Some(other)) if id == other => {
            let Cable { speed, quote: known, .. } = fabric[id];
            let is_slower = link.speed.is_some() && (speed.is_none() || link.speed < speed);
            if speed.is_some() && link.speed.is_some() && speed != link.speed {
                let (kept, dropped) = if is_slower { (quote, known) } else { (known, quote) };
                disagree(fabric, format!("the rate at {}", fabric.end(near)), kept, dropped);
            }
            let cable = &mut fabric.cables[id.index()];
            if is_slower || link.could_be > cable.could_be || known.is_none() {
                cable.quote = quote.or(known);
            }
            cable.speed = if is_slower { link.speed } else { speed };
            cable.could_be = cable.could_be.max(link.could_be);
        }
        _ if map.seen.kind == MapKind::Mentions => {}
        (own, theirs) => {
            let kept = fabric[own.or(theirs)?].quote;
            disagree(fabric, format!("the cable at {}", fabric.end(near)), kept, quote);
        }
    }
    Some(())
}

/// A map lists a node whole if it shows from that node's side each cable that it shows from the other.
fn mark_listed(fabric: &mut Fabric, map: &Map, listed_by: &mut [u32]) {
    let ends = |link: &SeenLink| Some((map.port(fabric, link.near)?, link.far.and_then(|far| map.port(fabric, far))));
    let links: Vec<(PortId, Option<PortId>)> = map.seen.links.iter().filter_map(ends).collect();
    let mut is_whole = HashMap::<NodeId, bool>::default();
    for &(near, far) in &links {
        listed_by[near.index()] = map.excerpt;
        far.iter().for_each(|_| _ = is_whole.insert(fabric[near].node, true));
    }
    let mut has_unlisted_switch = false;
    for far in links.iter().filter_map(|&(_, far)| far).filter(|far| listed_by[far.index()] != map.excerpt) {
        is_whole.insert(fabric[far].node, false);
        has_unlisted_switch |= fabric.node_of(far).kind == NodeKind::Switch;
    }
    for (node, _) in is_whole.into_iter().filter(|&(_, is_whole)| is_whole) {
        fabric.nodes[node.index()].is_listed = true;
        if map.seen.kind == MapKind::LinksUp && !has_unlisted_switch && fabric[node].kind == NodeKind::Switch {
            let absent = fabric.ports_of(node).filter(|port| listed_by[port.index()] != map.excerpt);
            let absent: HashSet<_> = absent.filter_map(|port| fabric[port].cable).collect();
            absent.into_iter().for_each(|cable| fabric.cables[cable.index()].was_down = true);
        }
    }
}
