//! Chooses what to run next: first a few rounds on all nodes, then those that separate the suspects.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use itertools::Itertools;

use super::{
    locate::{LocatedFaults, Part, locate},
    trial::{Fleet, GpuSet, Placement},
};

/// The most rounds of pairs in one search.
pub const MOST_PAIR_ROUNDS: usize = 8;
/// Two rounds load the leaves' uplinks, and a third stays below them.
pub const SURVEY_ROUNDS: usize = 3;
/// Good nodes that run the same GPUs as a slow one, to show what those should reach.
const CONTROLS: usize = 3;

/// Runs that share no node, and so go at the same time.
pub type Batch = Vec<Vec<Placement>>;

/// Each node by itself.
pub fn alone(fleet: &Fleet) -> Batch {
    alive(fleet).map(|node| vec![fleet.whole(node)]).filter(|placements| placements[0].gpus.count() > 1).collect()
}

/// Neighbouring GPUs of each node that may be slow inside, so that every GPU runs with two others.
pub fn within_nodes(fleet: &Fleet) -> Vec<Batch> {
    let faults = locate(fleet);
    let parts = faults.culprits.iter().map(|culprit| &culprit.part).chain(&faults.unsettled);
    let doubted: BTreeSet<_> =
        parts.filter(|part| matches!(part, Part::Inside(_))).filter_map(|it| it.node()).collect();
    let (slow, good): (Vec<_>, Vec<_>) = alive(fleet).partition(|node| doubted.contains(node));
    let controls = good.into_iter().take(if slow.is_empty() { 0 } else { CONTROLS });
    let nodes = slow.into_iter().chain(controls).filter(|&node| fleet.nodes[node].gpus.count() > 2);
    in_turns(nodes.map(|node| {
        let gpus = fleet.nodes[node].gpus.iter().collect_vec();
        let neighbours = gpus.iter().circular_tuple_windows();
        neighbours.map(|(&a, &b)| vec![Placement { node, gpus: GpuSet::from_iter([a, b]) }]).collect()
    }))
}

/// The pairs of a round, counted from 0. The search ends at the first empty one.
pub fn pairs(fleet: &Fleet, round: usize) -> Vec<Batch> {
    match round {
        ..SURVEY_ROUNDS => survey(fleet, round),
        SURVEY_ROUNDS..MOST_PAIR_ROUNDS => follow_up(fleet, &locate(fleet), round),
        _ => Vec::new(),
    }
}

/// One of the first rounds: every node with a new partner, rail by rail.
fn survey(fleet: &Fleet, round: usize) -> Vec<Batch> {
    let met = meetings(fleet);
    let mut order = alive(fleet).sorted_by_key(|&node| shuffled(round, node)).collect_vec();
    let has_leaves = order.iter().map(|&node| leaf(fleet, node)).unique().nth(1).is_some();
    let stays_below = round + 1 == SURVEY_ROUNDS;
    if stays_below {
        order.sort_by_key(|&node| leaf(fleet, node));
    }
    // Of an odd number, a node that has had the most partners sits out.
    if let Some(busiest) = order.iter().position_max_by_key(|&&node| met[node].len()).filter(|_| order.len() % 2 == 1) {
        order.remove(busiest);
    }
    // The first round climbs as high as the fabric goes, and the second stays below the cores.
    let pod = |node: usize| fleet.nodes[node].pod;
    let pods = order.iter().map(|&node| (pod(node), leaf(fleet, node))).unique().counts_by(|(pod, _)| pod);
    let has_cores = pods.len() > 1 && pods.values().all(|&leaves| leaves > 1);
    if has_cores && round == 1 {
        order.sort_by_key(|&node| pod(node));
    }
    let suits = |a: usize, b: usize| {
        !met[a].contains(&b)
            && (!has_leaves || stays_below == (leaf(fleet, a) == leaf(fleet, b)))
            && (!has_cores || (round == 0) != (pod(a) == pod(b)))
    };
    let rails = |(a, b): (usize, usize)| on_rails(fleet, a, b, fleet.nodes[a].gpus);
    in_turns(pair_up(order, suits).into_iter().map(rails))
}

/// Each doubted rail with a new partner that is above doubt, below the same leaf if there is one.
///
/// It is empty once nothing is in doubt.
fn follow_up(fleet: &Fleet, faults: &LocatedFaults, round: usize) -> Vec<Batch> {
    let mut doubted = BTreeMap::<usize, Vec<u32>>::new();
    for &part in &faults.unsettled {
        match part {
            Part::Rail(node, gpu) => doubted.entry(node).or_default().push(gpu),
            Part::Network(node) | Part::Running(node) => {
                doubted.entry(node).or_default().extend(fleet.nodes[node].gpus.iter());
            }
            _ => {}
        }
    }
    let blamed = faults.nodes();
    let slow_leaves = faults.culprits.iter().filter_map(|culprit| culprit.part.leaf()).collect::<HashSet<_>>();
    let is_behind_slow_leaf = |node: usize| fleet.nodes[node].leaves.iter().any(|leaf| slow_leaves.contains(leaf));
    let shuffle = alive(fleet).filter(|node| !blamed.contains(node)).sorted_by_key(|&node| shuffled(round, node));
    let spare = shuffle.collect_vec();
    let by_leaf = spare.iter().copied().into_group_map_by(|&node| leaf(fleet, node));
    let (met, mut taken, mut pairs) = (meetings(fleet), HashSet::new(), Vec::new());
    for (&node, gpus) in doubted.iter().filter(|(node, _)| !fleet.nodes[**node].is_lost) {
        let near = by_leaf.get(&leaf(fleet, node)).into_iter().flatten();
        let far = spare.iter().filter(|&&other| !is_behind_slow_leaf(other) && !is_behind_slow_leaf(node));
        let is_sound = |other: &usize| doubted.get(other).is_none_or(|its| its.iter().all(|gpu| !gpus.contains(gpu)));
        let mut free = near.chain(far).filter(|&&other| other != node && !taken.contains(&other));
        let is_new = |other: &&usize| !met[node].contains(other);
        let partner = free.clone().filter(is_new).find(|other| is_sound(other)).or_else(|| free.find(is_new));
        if let Some(&partner) = partner.filter(|_| !taken.contains(&node)) {
            taken.extend([node, partner]);
            let its = doubted.get(&partner).into_iter().flatten();
            pairs.push(on_rails(fleet, node, partner, gpus.iter().chain(its).copied().collect()));
        }
    }
    in_turns(pairs.into_iter())
}

/// Groups of 2, 4, 8 and so on of these nodes, and then all of them. Neighbours in the fabric stay together.
pub fn scaling(fleet: &Fleet, good: &[usize]) -> Vec<Batch> {
    let usual = good.iter().map(|&node| fleet.nodes[node].gpus.count()).max();
    let full = good.iter().filter(|&&node| Some(fleet.nodes[node].gpus.count()) == usual);
    let placements = full.sorted_by_key(|&&node| leaf(fleet, node)).map(|&node| fleet.whole(node)).collect_vec();
    let sizes =
        (1..usize::BITS).map(|power| 1 << power).take_while(|&size| size < placements.len()).chain([placements.len()]);
    let groups = |size| placements.chunks_exact(size).map(|group| group.iter().copied().sorted().collect()).collect();
    sizes.filter(|&size| size > 1).map(groups).collect()
}

/// The nodes that are `due` in pairs of whole nodes, which change from round to round and cross the leaves.
///
/// One that is left over joins a pair, or else takes a partner that is `done`.
pub fn for_burn_in(fleet: &Fleet, due: &[usize], done: &[usize], round: usize) -> Batch {
    let mut groups = Batch::new();
    for (count, mut alike) in
        due.iter().copied().into_group_map_by(|&node| fleet.nodes[node].gpus.count()).into_iter().sorted()
    {
        alike.sort_by_key(|&node| (leaf(fleet, node), node));
        let partners = done.iter().copied().filter(|&node| fleet.nodes[node].gpus.count() == count).collect_vec();
        alike.extend(partners.get(round % partners.len().max(1)).filter(|_| alike.len() == 1));
        let (first, second) = alike.split_at(alike.len() / 2);
        let mut second = second.iter().cycle().skip(round).take(second.len());
        let mut own = first.iter().zip(&mut second).map(|(&a, &b)| vec![a, b]).collect_vec();
        match own.last_mut() {
            Some(last) => last.extend(second),
            None => own.push(second.copied().collect()),
        }
        groups.extend(own.into_iter().map(|nodes| nodes.into_iter().sorted().map(|node| fleet.whole(node)).collect()));
    }
    groups
}

/// Groups of a size, such that each placement is in one. Those left over run afterwards, with the ones before them.
pub fn covering(placements: &[Placement], size: usize) -> Vec<Batch> {
    let whole = placements.chunks_exact(size);
    let last = placements.rchunks_exact(size).next().filter(|_| !whole.remainder().is_empty());
    [whole.map(<[_]>::to_vec).collect()].into_iter().chain(last.map(|group| vec![group.to_vec()])).collect()
}

/// Pairs the nodes in order where they suit each other, and as well as it can where they do not.
fn pair_up(order: Vec<usize>, suits: impl Fn(usize, usize) -> bool) -> Vec<(usize, usize)> {
    /// How far ahead a partner is looked for, which keeps the work linear.
    const REACH: usize = 256;
    let (mut waiting, mut pairs) = (VecDeque::from(order), Vec::<(usize, usize)>::new());
    let mut unsuited = Vec::new();
    while let Some(node) = waiting.pop_front() {
        match waiting.iter().take(REACH).position(|&other| suits(node, other)).and_then(|at| waiting.remove(at)) {
            Some(other) => pairs.push((node, other)),
            None => unsuited.push(node),
        }
    }
    for (a, b) in unsuited.into_iter().tuples() {
        let swap = pairs.iter_mut().find(|(c, d)| suits(a, *c) && suits(b, *d));
        let last = swap.map_or(a, |(_, d)| std::mem::replace(d, a));
        pairs.push((last, b));
    }
    pairs
}

fn on_rails(fleet: &Fleet, a: usize, b: usize, rails: GpuSet) -> Vec<Vec<Placement>> {
    let shared =
        rails.iter().map(GpuSet::one).filter(|&gpu| [a, b].iter().all(|&it| fleet.nodes[it].gpus.includes(gpu)));
    shared.map(|gpus| [a.min(b), a.max(b)].map(|node| Placement { node, gpus }).to_vec()).collect()
}

/// The first run of each list together, then the second, and so on.
fn in_turns(lists: impl Iterator<Item = Vec<Vec<Placement>>>) -> Vec<Batch> {
    let turns: HashMap<_, _> = lists.flat_map(|runs| runs.into_iter().enumerate()).into_group_map();
    turns.into_iter().sorted_by_key(|(turn, _)| *turn).map(|(_, batch)| batch).collect()
}

fn alive(fleet: &Fleet) -> impl Iterator<Item = usize> {
    fleet.nodes.iter().positions(|node| !node.is_lost && node.gpus.count() > 0)
}

fn leaf(fleet: &Fleet, node: usize) -> Option<usize> {
    fleet.nodes[node].leaves.first().copied()
}

/// Each node's partners so far.
fn meetings(fleet: &Fleet) -> Vec<Vec<usize>> {
    let mut met = vec![Vec::new(); fleet.nodes.len()];
    for trial in &fleet.trials {
        if let [a, b] = trial.placements[..]
            && !met[a.node].contains(&b.node)
        {
            met[a.node].push(b.node);
            met[b.node].push(a.node);
        }
    }
    met
}

/// An order that looks random but is the same every time, so that a run can resume. This is SplitMix64's mixer.
pub fn shuffled(round: usize, node: usize) -> u64 {
    let mixed = ((round as u64) << 32 ^ node as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ mixed >> 31
}
