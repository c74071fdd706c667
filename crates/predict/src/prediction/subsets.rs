//! Quick ring predictions for many subsets of one node's GPUs, alone or running at once.

use std::collections::HashMap;

use busbw_model::Bandwidth;
use itertools::Itertools;

use super::{
    graph::Graph,
    guess::{Case, Guesses},
    load::{Kernel, Physics},
    nccl::{Connections, Group, Rings},
    parameters::Parameters,
    patterns::{Part, load_rings},
};
use crate::Scenario;

pub struct Subsets<'a> {
    scenario: &'a Scenario,
    graph: Graph,
    parameters: Parameters,
    /// For each subset tried, its peak and the time that it takes of each link.
    loads: HashMap<Vec<usize>, (Bandwidth, Vec<f64>)>,
}

impl<'a> Subsets<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let graph = Graph::build(scenario, &mut Guesses::new(Case::Likely));
        Self { scenario, graph, parameters: Parameters::default(), loads: HashMap::new() }
    }

    /// How many different subsets have been worked out so far.
    pub fn effort(&self) -> usize {
        self.loads.len()
    }

    /// Each group's ring bandwidth while all run at once. A lone GPU is judged by its way to the CPU.
    pub fn together(&mut self, groups: &[Vec<usize>]) -> Vec<Bandwidth> {
        let groups = groups.iter().map(|group| group.iter().copied().sorted().collect_vec()).collect_vec();
        for group in &groups {
            if !self.loads.contains_key(group) {
                self.loads.insert(group.clone(), self.load(group));
            }
        }
        let loads = groups.iter().map(|group| &self.loads[group]).collect_vec();
        let total = |edge: usize| loads.iter().map(|(_, seconds)| seconds[edge]).sum::<f64>();
        let rate = |(alone, seconds): &&(Bandwidth, Vec<f64>)| {
            seconds
                .iter()
                .positions(|&own| own > 0.0)
                .map(|edge| Bandwidth(1.0 / total(edge)))
                .fold(*alone, Bandwidth::min)
        };
        loads.iter().map(rate).collect()
    }

    fn load(&self, gpus: &[usize]) -> (Bandwidth, Vec<f64>) {
        let physics = Physics::new(self.scenario, &self.graph, &self.parameters, Case::Likely);
        let connections = Connections::among_gpus(self.scenario, &self.graph, gpus.to_vec());
        let load = if let [_] = gpus {
            let mut load = physics.load(Kernel::OneWay);
            load.with_host(&connections.between[0][0]);
            load
        } else {
            let rings = Rings::search(self.scenario, &self.graph, &connections, false);
            let kernel = if gpus.len() == 2 { Kernel::Pair } else { Kernel::Ring };
            load_rings(&physics, &Group { connections: connections.into(), rings }, kernel, Part::Whole)
        };
        (load.peak().map_or(Bandwidth(0.0), |peak| peak.busbw), load.seconds())
    }
}
