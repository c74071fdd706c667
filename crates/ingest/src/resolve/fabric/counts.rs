//! Puts the counters' readings in order, and adds those that a tool left out because they were zero.

use busbw_model::fabric::{Count, CountForm, Fabric, NodeId, Sweep};
use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::Map;
use crate::fabric::SeenSweep;

/// How many sweeps at either end of a long series are searched for one that left a counter out.
const SWEEPS_SEARCHED: usize = 8;

/// What tells whether two sweeps are of one fabric.
struct Reach {
    seen: SeenSweep,
    nodes: HashSet<NodeId>,
    plane: Option<u32>,
}

pub(super) fn add(fabric: &mut Fabric, maps: Vec<Map>) {
    let mut reaches = Vec::<Reach>::new();
    fabric.counts.reserve(maps.iter().map(|map| map.seen.counts.len()).sum());
    for map in maps {
        let first = reaches.len() as u32;
        fabric.sweeps.extend(map.seen.sweeps.iter().map(|seen| Sweep { excerpt: map.excerpt, ..seen.sweep }));
        reaches.extend(map.seen.sweeps.iter().map(|seen| Reach {
            seen: seen.clone(),
            nodes: HashSet::default(),
            plane: None,
        }));
        for seen in &map.seen.counts {
            let Some(port) = map.port(fabric, seen.port) else { continue };
            let (sweep, node) = (first + seen.sweep, fabric[port].node);
            let reach = &mut reaches[sweep as usize];
            if reach.nodes.insert(node) && reach.plane.is_none() {
                let switches = [Some(node), fabric.far_end(port).map(|far| fabric[far].node)];
                reach.plane = switches.into_iter().find_map(|node| Some(fabric.layout.place(node?)?.plane));
            }
            fabric.counts.push(Count {
                port,
                counter: seen.counter,
                form: seen.form,
                sweep,
                value: seen.value,
                line: seen.line,
            });
        }
    }
    let order = |count: &Count| (count.port, count.counter, count.sweep, count.line);
    fabric.counts.sort_unstable_by_key(order);
    let implied = implied(fabric, &reaches);
    if !implied.is_empty() {
        fabric.counts.extend(implied);
        fabric.counts.sort_by_key(order);
    }
}

fn implied(fabric: &Fabric, reaches: &[Reach]) -> Vec<Count> {
    let planes = fabric.each_switch().filter(|(_, node)| node.is_listed).filter_map(|(id, _)| fabric.layout.place(id));
    let is_one_plane = planes.map(|place| place.plane).all_equal();
    let whole = (0..).zip(&fabric.sweeps).filter(|(_, sweep)| sweep.is_broad && sweep.ports_read.is_some());
    let whole = whole.sorted_by_key(|(_, sweep)| sweep.time).map(|(at, _)| at).collect::<Vec<u32>>();
    let mut are_comparable = HashMap::default();
    let mut implied = Vec::new();
    for series in fabric.counts.chunk_by(|a, b| (a.port, a.counter) == (b.port, b.counter)) {
        let first = series[0];
        let mut left_out_by = |&sweep: &u32| {
            series.binary_search_by_key(&sweep, |count| count.sweep).err()?;
            let (own, other) = (&reaches[first.sweep as usize], &reaches[sweep as usize]);
            let is_same =
                are_comparable.entry((first.sweep, sweep)).or_insert_with(|| own.is_like(other, is_one_plane));
            let value = other.seen.unshown.get(&first.counter).copied().unwrap_or(Some(0));
            let value = value.filter(|_| *is_same && !first.counter.is_traffic())?;
            Some(Count { form: CountForm::Implied, sweep, value, line: other.seen.last_line, ..first })
        };
        let earliest = whole.iter().take(SWEEPS_SEARCHED).find_map(&mut left_out_by);
        let latest = whole.iter().rev().take(SWEEPS_SEARCHED).find_map(left_out_by);
        implied.extend(earliest.into_iter().chain(latest).dedup());
    }
    implied
}

impl Reach {
    fn is_like(&self, other: &Self, is_one_plane: bool) -> bool {
        let sizes = self.seen.sweep.ports_read.zip(other.seen.sweep.ports_read);
        let is_as_large = sizes.is_some_and(|(a, b)| a.abs_diff(b) <= a.max(b) / 10 + 1);
        is_as_large
            && match (self.seen.through.as_ref().zip(other.seen.through.as_ref()), self.plane.zip(other.plane)) {
                (_, Some((own, theirs))) => own == theirs,
                (Some((own, theirs)), None) => own == theirs,
                (None, None) => is_one_plane && (other.nodes.is_empty() || !self.nodes.is_disjoint(&other.nodes)),
            }
    }
}
