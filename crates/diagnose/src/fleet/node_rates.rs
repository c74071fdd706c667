//! One figure for each node by itself, and one for it with another.

use std::collections::HashMap;

use busbw_model::{Bandwidth, Collective};
use itertools::Itertools;

use super::{Comparison, Level};

#[derive(Clone, Copy, Debug)]
pub struct NodeRate {
    pub busbw: Bandwidth,
    /// Over that of the typical run of its kind, if there are several.
    pub share: Option<f64>,
}

impl Comparison<'_> {
    /// Each node's slowest all-reduce on one node or two, in the commonest kind of run that it took part in.
    pub fn node_rates(&self, nodes: usize) -> HashMap<usize, NodeRate> {
        let survey = &self.survey;
        let of_level = |level: &Level| {
            let rows = level.trials.iter().filter_map(|&at| Some((at, survey.runs[at].largest()?.best_busbw())));
            let placed =
                rows.flat_map(|(at, rate)| survey.fleet.trials[at].placements.iter().map(move |&it| (it, rate)));
            // A pair may be slow through the partner, so each rail counts with its best.
            let by_placement = placed.into_grouping_map().reduce(|a, _, b| if (b > a) == (nodes > 1) { b } else { a });
            let by_node = by_placement.into_iter().map(|(placement, rate)| (placement.node, rate));
            let usual = Some(level.typical_gbs).filter(|_| level.trials.len() > 1);
            let slowest = by_node.into_grouping_map().min_by(|_, a, b| a.0.total_cmp(&b.0));
            slowest
                .into_iter()
                .map(move |(node, busbw)| (node, NodeRate { busbw, share: usual.map(|usual| busbw / usual) }))
        };
        let levels = self
            .levels
            .iter()
            .filter(|it| it.nodes == nodes && it.collective.is_none_or(|it| it == Collective::AllReduce));
        let levels = levels
            .sorted_by_key(|it| if nodes == 1 { (it.gpus_per_node, it.runs) } else { (it.runs, it.gpus_per_node) });
        levels.flat_map(of_level).collect()
    }
}
