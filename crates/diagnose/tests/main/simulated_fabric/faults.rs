//! Plants faults and harmless counts, and scores what the doctor makes of them.

use std::collections::HashSet;

use busbw_diagnose::doctor::{Policy, diagnose};
use busbw_ingest::Ingest;
use itertools::Itertools;

use super::{Design, Dice, Generation, Role, Simulated};

/// Counted in cables. An alarm that names no cable counts as one wrong cable.
#[derive(Clone, Debug, Default)]
pub struct Score {
    pub planted: usize,
    pub named: usize,
    pub right: usize,
    /// Each miss and each false alarm, with its seed.
    pub misses: Vec<String>,
}

impl Simulated {
    /// Old errors that do not grow, waiting under load, and a host that restarted between the readings.
    pub fn add_noise(&mut self, dice: &mut Dice) {
        let mut cables = (0..self.cables.len().min(24)).map(|_| dice.below(self.cables.len())).unique().collect_vec();
        cables.retain(|&at| {
            self.cables[at].is_up && !self.counts.iter().any(|(end, ..)| self.cables[at].ends.contains(end))
        });
        for (turn, at) in cables.into_iter().enumerate() {
            let (end, size) = (self.cables[at].ends[1], 1 + dice.below(5000) as u64);
            self.counts.push(match turn % 4 {
                0 => (end, "SymbolErrorCounter", [size; 2]),
                1 => (end, "LinkDownedCounter", [size % 9, size % 9 + u64::from(turn == 1)]),
                _ => (end, "PortXmitWait", [size, size * 9000]),
            });
        }
    }

    /// Each on cables that no other fault has touched.
    pub fn plant(&mut self, design: &Design, faults: usize, dice: &mut Dice) {
        let mut touched = HashSet::new();
        let mut planted = 0;
        while planted < faults {
            let at = dice.below(self.cables.len());
            let others = self.fault_at(at, design, &touched, dice);
            planted += usize::from(!others.is_empty());
            self.faulty.extend(others.iter().map(|&at| self.lower_end(at)).collect_vec());
            touched.extend(others);
        }
    }

    /// Returns the cables that it made faulty, which are none if the fault does not fit there.
    fn fault_at(&mut self, at: usize, design: &Design, touched: &HashSet<usize>, dice: &mut Dice) -> Vec<usize> {
        let (role, [near, far]) = (self.cables[at].role, self.cables[at].ends);
        let free = || (0..self.cables.len()).filter(|other| !touched.contains(other));
        match (dice.below(7), role) {
            _ if touched.contains(&at) => return Vec::new(),
            (0 | 1, Role::Rail { host, rail }) if design.rails_per_leaf < design.rails => {
                let is_partner = |&other: &usize| {
                    matches!(self.cables[other].role, Role::Rail { host: its, rail: theirs } if its == host && theirs != rail)
                        && self.cables[other].ends[1].0 != far.0
                };
                let partners = free().filter(is_partner).collect_vec();
                let Some(other) = (!partners.is_empty()).then(|| dice.pick(&partners)) else { return Vec::new() };
                self.cables[at].ends[1] = std::mem::replace(&mut self.cables[other].ends[1], far);
                return vec![at, other];
            }
            (2, Role::Rail { host, .. }) => {
                let is_left =
                    |it: &&super::Cable| it.is_up && matches!(it.role, Role::Rail { host: its, .. } if its == host);
                if self.cables.iter().filter(is_left).count() < 2 {
                    return Vec::new();
                }
                self.cables[at].is_up = false;
            }
            (1 | 2, Role::Uplink) => {
                let own = free()
                    .filter(|&it| self.cables[it].role == Role::Uplink && self.cables[it].ends[0].0 == near.0)
                    .collect_vec();
                let count = if dice.below(3) == 0 { dice.below(own.len() * 3 / 4 + 1) } else { 1 };
                let lost = (0..count).map(|_| dice.pick(&own)).unique().filter(|_| own.len() > 2).collect_vec();
                lost.iter().for_each(|&it| self.cables[it].is_up = false);
                return lost;
            }
            (3, Role::Rail { .. } | Role::Uplink) => self.cables[at].lanes /= dice.pick(&[2, self.cables[at].lanes]),
            (4, Role::Rail { .. } | Role::Uplink) => {
                self.cables[at].generation =
                    if design.generation == Generation::Ndr { Generation::Hdr } else { Generation::Edr }
            }
            (5, Role::Rail { .. } | Role::Uplink) => {
                let (before, name) = (dice.pick(&[0, 40, 900]), dice.pick(&["SymbolErrorCounter", "PortRcvErrors"]));
                self.counts.push((dice.pick(&[near, far]), name, [before, before + 10 + dice.below(9000) as u64]));
            }
            (6, Role::Rail { .. } | Role::Uplink) => {
                let drops = 1 + dice.below(6) as u64;
                self.counts.extend([near, far].map(|end| (end, "LinkDownedCounter", [2, 2 + drops])));
            }
            _ => return Vec::new(),
        }
        vec![at]
    }

    fn lower_end(&self, cable: usize) -> String {
        let (node, port) = self.cables[cable].ends[0];
        let node = &self.nodes[node];
        if node.is_switch { format!("{} port {port}", node.name) } else { node.name.clone() }
    }
}

impl Score {
    /// Fabrics of about this many nodes, each with up to five faults or with none.
    pub fn of(nodes: usize, seeds: std::ops::Range<usize>, has_faults: bool) -> Self {
        let mut score = Self::default();
        for seed in seeds {
            let dice = &mut Dice::new(seed * 8192 + nodes);
            // A third have a last group of leaves that is not full.
            let design = Design::random(nodes + dice.pick(&[0, 0, 4, 8]) * usize::from(nodes < 4096), dice);
            let mut fabric = design.build();
            fabric.plant(&design, if has_faults { 1 + seed % 5 } else { 0 }, dice);
            fabric.add_noise(dice);
            let mut ingest = Ingest::default();
            fabric.files().iter().for_each(|(name, text)| ingest.read(name, text.as_bytes()));
            let findings = diagnose(&ingest.finish(), &Policy::default()).findings;
            let named = findings.iter().filter(|it| it.is_alarm()).flat_map(|finding| match &finding.cables[..] {
                [] => vec![finding.message.clone()],
                cables => cables.iter().map(|work| work.from.to_string()).collect(),
            });
            score.add(&fabric.faulty, &named.collect_vec(), &format!("seed {seed}, {design:?}"));
        }
        score
    }

    pub fn add(&mut self, planted: &[String], named: &[String], case: &str) {
        let [planted, named] = [planted, named].map(|cables| cables.iter().collect::<HashSet<_>>());
        let [missed, wrong] =
            [(&planted, &named), (&named, &planted)].map(|(a, b)| a.difference(b).sorted().join(", "));
        self.misses.extend((planted != named).then(|| format!("missed [{missed}], named [{wrong}]: {case}")));
        self.planted += planted.len();
        self.named += named.len();
        self.right += planted.intersection(&named).count();
    }

    pub fn precision(&self) -> f64 {
        self.right as f64 / self.named as f64
    }

    pub fn recall(&self) -> f64 {
        self.right as f64 / self.planted as f64
    }
}
