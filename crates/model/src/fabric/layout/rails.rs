//! Finds each rail's speed, and the leaf on which each host should have it.

use std::cmp::Ordering;

use foldhash::HashMap;
use itertools::Itertools;

use super::{CabledHost, HostKind, HostPort, hosts::adapter};
use crate::{
    commonest,
    fabric::{Fabric, Link, LinkSpeed, NodeId, NodeKind},
};

/// Fewer hosts make no majority.
const FEWEST_HOSTS: usize = 3;

pub(super) fn find(fabric: &Fabric, hosts: &mut [CabledHost], kinds: &mut [HostKind]) {
    let mut by_kind: Vec<Vec<&mut CabledHost>> = kinds.iter().map(|_| Vec::new()).collect();
    hosts.iter_mut().for_each(|host| by_kind[host.kind].push(host));
    let mut unnamed = unnamed_adapters(fabric);
    for (kind, mut hosts) in kinds.iter_mut().zip(by_kind) {
        find_homes(kind, &mut hosts);
        hosts.iter_mut().for_each(|host| follow_renumbering(fabric, kind, host));
        find_own_leaves(kind, &hosts);
        hosts.iter_mut().for_each(|host| adopt_unnamed(fabric, kind, host, &mut unnamed));
        for (at, rail) in kind.rails.iter_mut().enumerate() {
            let speeds = hosts.iter().filter_map(|host| fabric[host.on_rail(at)?.cable].speed);
            rail.speed = commonest(speeds).map(|(speed, _)| speed);
        }
        find_those_for_jobs(kind);
    }
}

/// Beside a set of like ports, such as eight, the slower or other ones are for storage or management.
fn find_those_for_jobs(kind: &mut HostKind) {
    let usual = commonest(kind.rails.iter().filter_map(|rail| rail.speed)).map(|(speed, _)| speed);
    let is_set = |count: usize| count.is_power_of_two() || count.is_multiple_of(4);
    let is_whole_set = is_set(kind.rails.len());
    let is_for_jobs =
        |speed: Option<LinkSpeed>| match speed.map(LinkSpeed::rate).partial_cmp(&usual.map(LinkSpeed::rate)) {
            Some(Ordering::Greater) => true,
            Some(Ordering::Equal) => speed == usual || is_whole_set,
            _ => false,
        };
    // Seven fast ports beside one slow one are a set of eight.
    if is_set(kind.rails.iter().filter(|rail| is_for_jobs(rail.speed)).count()) || !kind.rails.len().is_power_of_two() {
        kind.rails.iter_mut().for_each(|rail| rail.carries_jobs = is_for_jobs(rail.speed));
    }
}

/// The hosts on a leaf tell where each rail belongs, and a host's own leaves then vote.
fn find_homes(kind: &HostKind, hosts: &mut [&mut CabledHost]) {
    let rails = 0..kind.rails.len();
    let mut on_leaves = HashMap::<NodeId, Vec<usize>>::default();
    for (at, host) in hosts.iter().enumerate() {
        host.ports.iter().map(|port| port.leaf).unique().for_each(|leaf| on_leaves.entry(leaf).or_default().push(at));
    }
    let usual = |(leaf, neighbours): (NodeId, Vec<usize>)| {
        let leaves = |rail| neighbours.iter().filter_map(|&at| Some(hosts[at].on_rail(rail)?.leaf)).collect();
        (leaf, rails.clone().map(|rail| majority(leaves(rail), 2)).collect_vec())
    };
    let usual: HashMap<_, _> = on_leaves.into_iter().map(usual).collect();
    for host in hosts {
        let home = |rail: usize| majority(host.ports.iter().filter_map(|port| usual[&port.leaf][rail]).collect(), 1);
        host.homes = rails.clone().map(home).collect();
    }
}

fn majority(votes: Vec<NodeId>, fewest: usize) -> Option<NodeId> {
    let all = votes.len();
    commonest(votes).filter(|&(_, count)| count >= fewest && 2 * count > all).map(|(leaf, _)| leaf)
}

/// When a card drops off the bus or one is added, the kernel numbers the others anew. Their order stays.
fn follow_renumbering(fabric: &Fabric, kind: &HostKind, host: &mut CabledHost) {
    let (own, usual) = (host.ports.len(), kind.rails.len());
    let has_foreign_name = host.ports.iter().any(|port| port.rail.is_none());
    let lacks_the_last = host.ports.iter().zip(&kind.rails).all(|(port, rail)| adapter(fabric, port) == rail.adapter);
    let is_in_place = host.ports.iter().all(|port| port.rail.is_some_and(|rail| host.homes[rail] == Some(port.leaf)));
    if own == usual || is_in_place || !has_foreign_name && !lacks_the_last {
        return;
    }
    let mut next = 0;
    let place = |leaf: NodeId| {
        let rail = (next..usual).find(|&rail| host.homes[rail] == Some(leaf))?;
        next = rail + 1;
        Some(rail)
    };
    let rails = host.ports.iter().map(|port| port.leaf).map(place).collect_vec();
    if rails.iter().flatten().count() == own.min(usual) {
        host.ports.iter_mut().zip(rails).for_each(|(port, rail)| port.rail = rail);
    }
}

/// For each switch, its links to adapters that name no host.
fn unnamed_adapters(fabric: &Fabric) -> HashMap<NodeId, Vec<Link>> {
    let is_unnamed = |link: &Link| {
        fabric[link.to].host.is_none() && matches!(fabric[link.to].kind, NodeKind::Adapter | NodeKind::Unknown)
    };
    fabric.each_switch().map(|(id, _)| (id, fabric.links_of(id).filter(is_unnamed).collect())).collect()
}

/// An adapter that came up before its host had a name keeps its maker's. It is the host's if it sits in the host's gap.
fn adopt_unnamed(fabric: &Fabric, kind: &HostKind, host: &mut CabledHost, unnamed: &mut HashMap<NodeId, Vec<Link>>) {
    if host.ports.len() >= kind.rails.len() {
        return;
    }
    let numbers = host.ports.iter().filter_map(|port| Some(fabric[fabric.far_end(port.port)?].number));
    let usual = commonest(numbers).filter(|&(_, count)| count >= 2 && 2 * count > host.ports.len());
    for rail in 0..kind.rails.len() {
        let Some(leaf) = kind.leaf_for(host, rail).filter(|_| host.on_rail(rail).is_none()) else { continue };
        let links = unnamed.entry(leaf).or_default();
        let is_in_gap = |link: &Link| usual.is_none_or(|(number, _)| fabric[link.port].number == number);
        let Some(link) = links.iter().position(is_in_gap).map(|at| links.remove(at)) else { continue };
        let port = fabric.far_end(link.port).map(|port| HostPort { port, cable: link.cable, leaf, rail: Some(rail) });
        host.ports.extend(port);
    }
}

fn find_own_leaves(kind: &mut HostKind, hosts: &[&mut CabledHost]) {
    let spread = hosts.iter().filter(|host| !host.homes.iter().flatten().all_equal()).count();
    let tally = |rail: usize| {
        let at_home = hosts.iter().filter_map(|host| Some(host.on_rail(rail)?.leaf == host.homes[rail]?));
        at_home.fold((0, 0), |(right, all), is_right| (right + usize::from(is_right), all + 1))
    };
    let tallies = (0..kind.rails.len()).map(tally).collect_vec();
    let (right, all) = tallies.iter().fold((0, 0), |sums, tally| (sums.0 + tally.0, sums.1 + tally.1));
    // Two ports that were plugged in at random often look orderly.
    let least_percent = if kind.rails.len() > 2 { 75 } else { 85 };
    let has_rails = hosts.len() >= FEWEST_HOSTS && 2 * spread > hosts.len() && 100 * right >= least_percent * all;
    for (rail, (right, all)) in kind.rails.iter_mut().zip(tallies) {
        rail.has_own_leaves = has_rails && 2 * all > hosts.len() && (4 * right >= 3 * all || all - right <= 1);
    }
}
