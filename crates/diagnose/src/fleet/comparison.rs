//! A fleet's runs, set against each other.

use std::collections::HashMap;

use busbw_model::{Cluster, Machine, Measurement, Source, criteria::Criteria};
use itertools::Itertools;

use super::{
    baseline::{Sample, typical_share},
    levels::{Level, levels},
    locate::{LocatedFaults, locate},
    networks::{Fallbacks, fallbacks},
    rulings::Ruling,
    survey::Survey,
};
use crate::finding::Finding;

/// What the rules about a fleet look at.
pub struct Comparison<'a> {
    pub cluster: &'a Cluster,
    pub survey: Survey<'a>,
    pub faults: LocatedFaults,
    pub fallbacks: Fallbacks<'a>,
    /// Empty until [`Comparison::with_levels`].
    pub levels: Vec<Level>,
    /// The surest first. Empty until [`Comparison::with_suspects`].
    pub suspects: Vec<Finding>,
    /// One for each of a contract's limits. Empty until [`Comparison::with_criteria`].
    pub rulings: Vec<Ruling<'a>>,
}

impl<'a> Comparison<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        let survey = Survey::of(cluster);
        let (faults, fallbacks) = (locate(&survey.fleet), fallbacks(&survey));
        Self { cluster, survey, faults, fallbacks, levels: Vec::new(), suspects: Vec::new(), rulings: Vec::new() }
    }

    /// Predicts each kind of run, on the machine that was ordered if that is known.
    pub fn with_levels(self, ordered: Option<&Machine>) -> Self {
        Self { levels: levels(self.cluster, ordered, &self.survey, &self.faults), ..self }
    }

    /// What the doctor found on the nodes may tell a GPU from its NIC and its cable.
    pub fn with_suspects(self, on_nodes: &[Finding]) -> Self {
        Self { suspects: super::accusation::suspects(&self, on_nodes), ..self }
    }

    pub fn with_criteria(self, criteria: Option<&'a Criteria>) -> Self {
        let terms = criteria.into_iter().flat_map(|criteria| &criteria.terms);
        Self { rulings: terms.map(|(term, source)| Ruling::of(&self, term, source)).collect(), ..self }
    }

    /// For each node, the median bandwidth of its runs over that of their healthy peers.
    pub fn shares(&self, spans_nodes: bool) -> HashMap<usize, f64> {
        let samples = self.faults.baseline.samples.iter().filter(|sample| sample.spans_nodes() == spans_nodes);
        let levels =
            samples.flat_map(|sample| sample.placements.iter().filter_map(|it| Some((it.node, sample.level()?))));
        levels.into_group_map().into_iter().filter_map(|(node, levels)| Some((node, typical_share(levels)?))).collect()
    }

    /// Each sample, and whether it is slow or failed beyond reasonable doubt.
    pub fn samples(&self) -> impl Iterator<Item = (&Sample, bool)> + Clone {
        self.faults.baseline.samples.iter().zip(self.faults.is_bad.iter().copied())
    }

    pub fn sample(&self, at: usize) -> &Sample {
        &self.faults.baseline.samples[at]
    }

    /// The line that shows how a trial ended.
    pub fn line(&self, trial: usize) -> &'a Source {
        ending_line(self.survey.runs[trial])
    }
}

pub fn ending_line(run: &Measurement) -> &Source {
    let wrong = run.first_wrong_row();
    let largest = run.largest().map(|row| &row.source);
    wrong.or(run.failed_validation.as_ref()).or(largest).unwrap_or(&run.source)
}
