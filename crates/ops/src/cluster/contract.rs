//! The runs that the criteria ask for, where the other stages have not made them.

use busbw_diagnose::fleet::{Comparison, Placement, rounds};
use busbw_model::criteria::{RunShape, Term};
use itertools::Itertools;

use super::{ClusterError, Session, steps::Workload};

impl Session<'_> {
    /// `is_due` picks the limits by their numbers of nodes.
    pub(super) fn test_criteria(&mut self, is_due: impl Fn(u32) -> bool) -> Result<(), ClusterError> {
        let Some(criteria) = &self.dispatcher.options.criteria else { return Ok(()) };
        for (term, _) in &criteria.terms {
            let (Term::Bandwidth(shape, _) | Term::Latency(shape, _)) = term else { continue };
            if !is_due(shape.nodes) {
                continue;
            }
            let (fleet, judged) = (self.fleet(), Comparison::of(&self.cluster).nodes_judged_on(term));
            let good = fleet.nodes.iter().positions(|node| !node.is_lost).collect_vec();
            if good.iter().any(|node| !judged.contains(node)) {
                let RunShape { collective, nodes, gpus_per_node, size } = *shape;
                let place = |node: usize| {
                    let gpus =
                        fleet.nodes[node].gpus.iter().take(gpus_per_node.map_or(usize::MAX, |count| count as usize));
                    Placement { node, gpus: gpus.collect() }
                };
                let batches = rounds::covering(&good.into_iter().map(place).collect_vec(), nodes as usize);
                self.stage(&shape.to_string(), Workload { collectives: &[collective], size }, &batches)?;
            }
        }
        Ok(())
    }
}
