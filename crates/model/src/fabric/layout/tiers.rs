//! Tells leaves from spines and cores. Hosts mark the leaves, but a spine may carry a few too, and a leaf none.

use std::collections::VecDeque;

use itertools::Itertools;

use super::Place;
use crate::fabric::{Fabric, NodeId, NodeKind};

/// Each switch's place, and whether the fabric is a tree.
pub(super) fn find(fabric: &Fabric) -> (Vec<Option<Place>>, bool) {
    let switches = fabric.each_switch().map(|(id, _)| id).filter(|&id| fabric.links_of(id).next().is_some());
    let switches = switches.collect_vec();
    let mut leaves = sure_leaves(fabric, &switches);
    let mut tiers = distances(fabric, &leaves);
    // What hangs below the spines of one pod is a leaf, and what joins pods is a core.
    let pods = families(fabric, &switches, &tiers);
    let is_leaf_too = |&switch: &NodeId| match tiers[switch.index()] {
        // It leads on to a pod with few hosts.
        Some(2) if fabric.trunks_of(switch).any(|link| tiers[link.to.index()] == Some(3)) => false,
        Some(2) => {
            let spines = fabric.trunks_of(switch).filter(|link| tiers[link.to.index()] == Some(1));
            let leaf_below = |spine| fabric.trunks_of(spine).find(|link| tiers[link.to.index()] == Some(0));
            spines.filter_map(|spine| Some(pods[leaf_below(spine.to)?.to.index()])).all_equal()
        }
        Some(4) => host_ports(fabric, switch) > 0,
        None => true,
        _ => false,
    };
    leaves.extend(switches.iter().copied().filter(is_leaf_too).collect_vec());
    tiers = distances(fabric, &leaves);

    let trunks = switches.iter().flat_map(|&from| fabric.trunks_of(from).map(move |link| (from, link.to)));
    let (families, planes) = (families(fabric, &switches, &tiers), groups(fabric, trunks.clone()));
    let mut places = vec![None; fabric.nodes.len()];
    for at in switches.iter().map(|switch| switch.index()) {
        places[at] = tiers[at].map(|tier| Place { tier, family: families[at], plane: planes[at] });
    }
    let (level, all) = trunks.fold((0, 0), |(level, all), (a, b)| {
        (level + usize::from(tiers[a.index()] == tiers[b.index()] && tiers[a.index()] == Some(0)), all + 1)
    });
    (places, level * 4 <= all)
}

fn host_ports(fabric: &Fabric, switch: NodeId) -> usize {
    fabric.links_of(switch).filter(|link| matches!(fabric[link.to].kind, NodeKind::Adapter | NodeKind::Unknown)).count()
}

/// The switches with about as many hosts as is usual, and not far fewer than their neighbours.
fn sure_leaves(fabric: &Fabric, switches: &[NodeId]) -> Vec<NodeId> {
    let mut hosts = vec![0; fabric.nodes.len()];
    switches.iter().for_each(|&switch| hosts[switch.index()] = host_ports(fabric, switch));
    let sorted = hosts.iter().copied().filter(|&count| count > 0).sorted().collect_vec();
    let (half, mut passed) = (sorted.iter().sum::<usize>() / 2, 0);
    let is_past_half = |&count: &usize| {
        passed += count;
        passed > half
    };
    let usual = sorted.into_iter().find(is_past_half).unwrap_or(1);
    let is_sure = |&switch: &NodeId| {
        let own = hosts[switch.index()];
        let fuller = fabric.trunks_of(switch).filter(|link| hosts[link.to.index()] >= 2 * own).count();
        4 * own >= usual && 2 * fuller <= fabric.trunks_of(switch).count()
    };
    switches.iter().copied().filter(is_sure).collect()
}

fn distances(fabric: &Fabric, leaves: &[NodeId]) -> Vec<Option<u8>> {
    let mut tiers = vec![None; fabric.nodes.len()];
    leaves.iter().for_each(|leaf| tiers[leaf.index()] = Some(0_u8));
    let mut waiting: VecDeque<_> = leaves.iter().copied().collect();
    while let Some(switch) = waiting.pop_front() {
        for link in fabric.trunks_of(switch) {
            if tiers[link.to.index()].is_none() {
                tiers[link.to.index()] = tiers[switch.index()].map(|tier| tier.saturating_add(1));
                waiting.push_back(link.to);
            }
        }
    }
    tiers
}

/// Joins the switches of a tier through those of the tier above.
fn families(fabric: &Fabric, switches: &[NodeId], tiers: &[Option<u8>]) -> Vec<u32> {
    let below = |upper: NodeId| {
        let links = fabric.trunks_of(upper).filter(move |link| tiers[link.to.index()] < tiers[upper.index()]);
        links.map(|link| link.to).tuple_windows()
    };
    groups(fabric, switches.iter().flat_map(|&upper| below(upper)))
}

/// Numbers each node by the first of those that the pairs join it to.
fn groups(fabric: &Fabric, pairs: impl Iterator<Item = (NodeId, NodeId)>) -> Vec<u32> {
    fn first_of(earlier: &mut [u32], mut node: u32) -> u32 {
        while earlier[node as usize] != node {
            earlier[node as usize] = earlier[earlier[node as usize] as usize];
            node = earlier[node as usize];
        }
        node
    }
    let mut earlier = (0..fabric.nodes.len() as u32).collect_vec();
    for (a, b) in pairs {
        let [a, b] = [a, b].map(|node| first_of(&mut earlier, node.0));
        earlier[a.max(b) as usize] = a.min(b);
    }
    (0..earlier.len() as u32).map(|node| first_of(&mut earlier, node)).collect()
}
