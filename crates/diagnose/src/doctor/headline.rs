//! The three numbers: possible, predicted and measured.

use busbw_model::{Bytes, Cluster, Collective, Measurement, measurement::Row};
use busbw_predict::{
    Scenario,
    fabric::Network,
    prediction::{self, Assumption, Prediction, Predictor},
};

use super::{price, price_in_fabric};
use crate::{finding::Finding, layers::Layers, wsl};

#[derive(Clone, Debug)]
pub struct Headline {
    /// `None` for a table that does not tell. Its figures then stand without predictions.
    pub collective: Option<Collective>,
    /// The job that the figures are for, where the evidence describes one.
    pub scenario: Option<Scenario>,
    pub predictor: Option<Predictor>,
    pub large: Figures,
    pub small: Figures,
    /// Every measured size, with its prediction.
    pub sweep: Vec<Figures>,
}

/// The three numbers at one size.
#[derive(Clone, Debug)]
pub struct Figures {
    pub size: Bytes,
    /// With every likely fault fixed.
    pub possible: Option<Prediction>,
    pub predicted: Option<Prediction>,
    pub measured: Option<Row>,
}

impl Headline {
    /// `None` if there is neither a prediction nor a measurement.
    pub(super) fn of(cluster: &Cluster, findings: &[Finding]) -> Option<Self> {
        let run = main_run(cluster);
        let subject = price::main_host(cluster, findings);
        let mut scenario = subject.and_then(|host| price::scenario_on(cluster, host));
        // With a map and no job, the figures are for all of the fabric's nodes.
        if let Some(whole) =
            (run.is_none() && !cluster.job.node_count.is_known()).then(|| Network::of_all(cluster)).flatten()
        {
            scenario = scenario.map(|scenario| scenario.on(whole));
        }
        let mut predictor = scenario.as_ref().and_then(|scenario| Predictor::new(scenario).ok());
        if Layers::of(cluster, subject.map(|host| &cluster[host])).wsl.is_some() {
            let guesses = predictor.iter_mut().flat_map(|predictor| &mut predictor.assumptions);
            guesses.for_each(|guess| guess.settled_by = wsl::ASK_WINDOWS);
        }
        let faults: Vec<_> =
            findings.iter().filter(|finding| price::is_fault(finding) && price::applies(finding, subject)).collect();
        let repairs = price_in_fabric::repairs(findings);
        let repaired = scenario.as_ref().filter(|_| !faults.is_empty() || !repairs.is_empty()).and_then(|now| {
            let network = now.network.as_ref().and_then(|it| Network::of(cluster, &it.hosts, &repairs));
            Predictor::new(&Scenario { network, ..price::repaired(now, &faults) }).ok()
        });
        let collective = run.map_or(Some(Collective::AllReduce), |run| run.collective);
        let figures = |size, measured: Option<&Row>| {
            let predicted = predictor.as_ref().and_then(|predictor| Some(predictor.at(collective?, size)));
            let fixed = repaired.as_ref().and_then(|repaired| Some(repaired.at(collective?, size)));
            let possible =
                fixed.filter(|fixed| predicted.as_ref().is_none_or(|now| fixed.time < now.time)).or(predicted.clone());
            Figures { size, possible, predicted, measured: measured.cloned() }
        };
        let rows = run.map_or(&[][..], |run| &run.rows);
        let largest = run.and_then(Measurement::largest);
        let large = figures(largest.map_or(prediction::LARGE, |row| row.size), largest);
        let small = figures(prediction::SMALL, rows.iter().find(|row| row.size == prediction::SMALL));
        let sweep = rows.iter().filter(|row| row.size.0 > 0).map(|row| figures(row.size, Some(row))).collect();
        (predictor.is_some() || largest.is_some()).then_some(Self {
            collective,
            scenario,
            predictor,
            large,
            small,
            sweep,
        })
    }

    pub fn collective_name(&self) -> &'static str {
        self.collective.map_or("unnamed test", Collective::name)
    }

    /// Whether the prediction is worth showing: it is for known GPUs, and its range would show a fault that halves it.
    pub fn is_telling(&self) -> bool {
        let gpus_are_known =
            self.scenario.as_ref().is_some_and(|it| it.machine.gpus.iter().all(|gpu| gpu.spec().is_some()));
        let is_guessed = !gpus_are_known && !self.assumptions().is_empty();
        !is_guessed && self.large.predicted.as_ref().is_some_and(|it| it.low * 2.0 > it.high)
    }

    pub fn assumptions(&self) -> &[Assumption] {
        self.predictor.as_ref().map_or(&[], |predictor| &predictor.assumptions)
    }
}

/// The run that speaks for the evidence: an all-reduce if there is one, the most ranks, the largest size, the first.
///
/// One rank alone moves nothing, so its run does not count.
pub fn main_run(cluster: &Cluster) -> Option<&Measurement> {
    let weight = |run: &&Measurement| {
        let is_all_reduce = run.collective == Some(Collective::AllReduce);
        (is_all_reduce, run.rank_count.unwrap_or(run.ranks.len() as u32), run.largest().map(|row| row.size))
    };
    cluster.measurements.iter().rev().filter(|run| !run.rows.is_empty() && run.rank_count != Some(1)).max_by_key(weight)
}
