//! Prices a change before someone buys it.

use busbw_model::{Bandwidth, Collective, Lanes, LineRate, Micros};

use super::{
    Change, Layout, PlanError, Workload,
    change::{fastest_card, is_compute_nic},
    plan_model,
};
use crate::{
    Scenario,
    prediction::{self, NOTICEABLE, Predictor},
};

/// A smaller gain is within the prediction's error.
const WORTHWHILE: f64 = 1.1;

#[derive(Clone, Debug)]
pub struct WhatIf {
    pub change: String,
    pub nodes: u32,
    pub before: Effect,
    pub after: Effect,
    /// In tokens a second if a model was given, else in all-reduce bandwidth.
    pub gain: f64,
    pub worth_it: bool,
}

#[derive(Clone, Debug)]
pub struct Effect {
    pub busbw_gbs: Bandwidth,
    /// The time of a 16 KiB all-reduce.
    pub time_us: Micros,
    pub bottleneck: String,
    pub layout: Option<Layout>,
    pub tokens_per_second: Option<f64>,
}

/// Prices all of `changes` made together.
pub fn what_if(scenario: &Scenario, changes: &[Change], workload: Option<&Workload>) -> Result<WhatIf, PlanError> {
    let mut now = scenario.without_log();
    if now.nodes == 1 && changes.iter().any(Change::concerns_network) {
        now.nodes = Scenario::NODES_FOR_NETWORK;
    }
    price(&now, Effect::of(&now, workload)?, changes, workload)
}

fn price(now: &Scenario, before: Effect, changes: &[Change], workload: Option<&Workload>) -> Result<WhatIf, PlanError> {
    let mut changed = now.clone();
    let words: Vec<_> = changes.iter().map(|change| change.apply(&mut changed)).collect::<Result<_, _>>()?;
    let after = if changed == *now { before.clone() } else { Effect::of(&changed, workload)? };
    let gain = after
        .tokens_per_second
        .zip(before.tokens_per_second)
        .map_or(after.busbw_gbs / before.busbw_gbs, |(after, before)| after / before);
    Ok(WhatIf { change: words.join("; "), nodes: now.nodes, before, after, gain, worth_it: gain >= WORTHWHILE })
}

/// The usual upgrades that this machine could take and that would speed up its links, the best first.
pub fn rank_changes(scenario: &Scenario, workload: Option<&Workload>) -> Result<Vec<WhatIf>, PlanError> {
    let now = scenario.without_log();
    let before = Effect::of(&now, workload)?;
    let mut options = vec![
        vec![Change::EnableP2p],
        vec![Change::AddBridges],
        vec![Change::MoveToCpu],
        vec![Change::Lanes(Lanes::X16)],
        vec![Change::Generation(fastest_card(&scenario.machine))],
        vec![Change::AddSwitch],
        vec![Change::AddSwitch, Change::EnableP2p],
    ];
    if scenario.nodes > 1 {
        let nics = || scenario.machine.nics.iter().filter(|nic| is_compute_nic(nic));
        let fastest = nics().filter_map(|nic| nic.rate.value()).fold(LineRate(50.0), LineRate::max);
        options.push(vec![Change::NicRate(fastest * 2.0)]);
        options.push(vec![Change::NicCount((2 * nics().count()).clamp(1, scenario.machine.gpus.len()))]);
    }
    let mut useful: Vec<(&[Change], WhatIf)> = Vec::new();
    for changes in &options {
        let Ok(priced) = price(&now, before.clone(), changes, workload) else { continue };
        let parts = useful.iter().filter(|(part, _)| part.iter().all(|change| changes.contains(change)));
        // Two changes together are listed only if they beat each alone.
        let to_beat = parts.map(|(_, part)| part.after.busbw_gbs).fold(priced.before.busbw_gbs, Bandwidth::max);
        if priced.after.busbw_gbs / to_beat > NOTICEABLE || priced.gain > NOTICEABLE && changes.len() == 1 {
            useful.push((changes, priced));
        }
    }
    useful.sort_by(|(_, a), (_, b)| b.gain.total_cmp(&a.gain));
    Ok(useful.into_iter().map(|(_, priced)| priced).collect())
}

impl Effect {
    fn of(scenario: &Scenario, workload: Option<&Workload>) -> Result<Self, PlanError> {
        let predictor = Predictor::new(scenario)?;
        let large = predictor.at(Collective::AllReduce, prediction::LARGE);
        let plan = workload.map(|workload| plan_model(scenario, workload)).transpose()?;
        let best = plan.as_ref().map(|plan| &plan.layouts[0]);
        Ok(Self {
            busbw_gbs: large.busbw,
            time_us: predictor.at(Collective::AllReduce, prediction::SMALL).time,
            bottleneck: large.bottleneck.words,
            layout: best.map(|best| best.layout),
            tokens_per_second: best.map(|best| best.tokens_per_second),
        })
    }
}
