//! Finds the nodes that are slow only at times. Their fine runs clear them of any steady fault, which leaves only this.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{
    baseline::Sample,
    locate::{Culprit, Part},
};

/// If more of the nodes seem so, it is the fabric between them that is unsteady.
const LARGEST_SHARE: f64 = 0.1;
/// How many nodes of a fleet may be expected to look so by the chance of bad paths alone.
const MOST_BY_CHANCE: f64 = 0.5;

/// The nodes that are slow with several partners, or with one and by themselves. `slow` has the samples that nothing explains.
pub(super) fn nodes(samples: &[Sample], slow: &[usize], culprits: &[Culprit], node_count: usize) -> Vec<usize> {
    let pair = |sample: &Sample| sample.placements.iter().map(|it| it.node).collect_tuple::<(_, _)>();
    let slow: BTreeSet<_> = slow.iter().filter_map(|&at| pair(&samples[at])).collect();
    if slow.is_empty() {
        return Vec::new();
    }
    let all: BTreeSet<_> = samples.iter().filter_map(pair).collect();
    let partners = all.iter().flat_map(|&(a, b)| [a, b]).counts();
    let mut witnesses = BTreeMap::<usize, BTreeSet<usize>>::new();
    for (node, partner) in slow.iter().flat_map(|&(a, b)| [(a, b), (b, a)]) {
        witnesses.entry(node).or_default().insert(partner);
    }
    for culprit in culprits.iter().filter(|culprit| matches!(culprit.part, Part::Inside(_) | Part::Gpu(..))) {
        culprit.part.node().and_then(|node| Some(witnesses.get_mut(&node)?.insert(node)));
    }
    let alone = slow.iter().filter(|(a, b)| witnesses[a].len() == 1 && witnesses[b].len() == 1).count();
    let bad_paths = (alone as f64 + 0.5) / all.len() as f64;
    let mut found = BTreeSet::new();
    for (&node, own) in witnesses.iter().sorted_by_key(|(_, own)| std::cmp::Reverse(own.len())) {
        let count = own.iter().filter(|&partner| !found.contains(partner)).count();
        let ways = (0..count).map(|taken| (partners[&node] + 1 - taken) as f64 / (taken + 1) as f64 * bad_paths);
        if count > 1 && ways.product::<f64>() * (node_count as f64) < MOST_BY_CHANCE {
            found.insert(node);
        }
    }
    if found.len() > 1 && found.len() as f64 > LARGEST_SHARE * node_count as f64 {
        Vec::new()
    } else {
        found.into_iter().collect()
    }
}
