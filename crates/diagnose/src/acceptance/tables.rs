//! The fleet at a glance: its nodes, the groups that are built alike, and its pairs.

use std::collections::BTreeMap;

use busbw_model::{Bandwidth, HostName, Machine, criteria::Item};
use busbw_predict::topology;
use itertools::Itertools;

use super::{checklist::Check, coverage::Judged, is_described};
use crate::fleet::{Comparison, LocatedFaults, NodeRate, Status, Survey, baseline::Sample};

#[derive(Clone, Debug)]
pub struct NodeReport {
    pub name: HostName,
    pub status: Status,
    /// The items that could be checked on it.
    pub checks: BTreeMap<Item, Status>,
    pub leaf: Option<String>,
    /// The median bandwidth of its runs over that of their healthy peers.
    pub share_alone: Option<f64>,
    pub share_with_others: Option<f64>,
    /// Its slowest all-reduce by itself.
    pub alone: Option<NodeRate>,
    /// The all-reduce of its slowest rail, with the best of that rail's partners.
    pub with_others: Option<NodeRate>,
    /// The items for which other nodes have evidence, and it has none.
    pub lacks: Vec<Item>,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub hardware: String,
    pub hosts: Vec<HostName>,
}

/// The worst run between two nodes.
#[derive(Clone, Debug)]
pub struct PairCell {
    pub a: HostName,
    pub b: HostName,
    pub status: Status,
    /// Its bandwidth over that of its healthy peers. `None` if it failed, or has no peers.
    pub share: Option<f64>,
    pub busbw_gbs: Option<Bandwidth>,
}

/// A node that no run has judged has not passed, however sound the rest of it is.
pub(super) fn nodes(
    fleet: &Comparison<'_>,
    marks: Vec<BTreeMap<Item, Status>>,
    judged: &Judged<'_>,
    checklist: &[Check],
) -> Vec<NodeReport> {
    let survey = &fleet.survey;
    let [alone, with_others] = [false, true].map(|spans_nodes| fleet.shares(spans_nodes));
    let [rate_alone, rate_with_others] = [1, 2].map(|nodes| fleet.node_rates(nodes));
    let lacking = checklist
        .iter()
        .flat_map(|check| check.lacking.iter().map(|name| (name, check.item)))
        .unique()
        .into_group_map();
    let lacks = |name: &HostName| lacking.get(name).cloned().unwrap_or_default();
    let known = marks.into_iter().enumerate().map(|(at, checks)| NodeReport {
        name: survey.names[at].clone(),
        status: checks
            .values()
            .copied()
            .max()
            .filter(|&it| it != Status::Pass || judged.by_node[at] && !lacking.contains_key(survey.names[at]))
            .unwrap_or_default(),
        checks,
        leaf: survey.fleet.nodes[at].leaves.first().map(|&leaf| survey.leaves[leaf].name.clone()),
        share_alone: alone.get(&at).copied(),
        share_with_others: with_others.get(&at).copied(),
        alone: rate_alone.get(&at).copied(),
        with_others: rate_with_others.get(&at).copied(),
        lacks: lacks(survey.names[at]),
    });
    let absent = judged.only_listed.iter().map(|&name| NodeReport {
        name: name.clone(),
        status: Status::Unchecked,
        checks: BTreeMap::new(),
        leaf: None,
        share_alone: None,
        share_with_others: None,
        alone: None,
        with_others: None,
        lacks: lacks(name),
    });
    known.chain(absent).sorted_by(|a, b| busbw_model::natural_order(a.name.as_str(), b.name.as_str())).collect()
}

pub(super) fn groups(survey: &Survey<'_>) -> Vec<Group> {
    // Rank lines show only the GPUs that were used, so their count says nothing.
    let hardware = |machine: &Machine| match is_described(machine) {
        true => topology::summary(machine),
        false => machine.gpus.iter().filter_map(|gpu| gpu.model()).unique().join(" and "),
    };
    let described =
        survey.machines.iter().zip(&survey.names).filter_map(|(it, &name)| Some((hardware((*it)?), name.clone())));
    let groups = described.into_group_map().into_iter().map(|(hardware, hosts)| Group { hardware, hosts });
    groups.sorted_by_key(|group| (!group.hosts.len(), group.hardware.clone())).collect()
}

pub(super) fn pairs(survey: &Survey<'_>, faults: &LocatedFaults) -> Vec<PairCell> {
    let of_two = faults.baseline.samples.iter().zip(&faults.is_bad).filter(|(sample, _)| sample.placements.len() == 2);
    let by_nodes = of_two.into_group_map_by(|(sample, _)| (sample.placements[0].node, sample.placements[1].node));
    let cell = |((a, b), samples): ((usize, usize), Vec<(&Sample, &bool)>)| {
        let badness = |it: &(&Sample, &bool)| (*it.1, it.0.has_broken(), -it.0.level().unwrap_or(0.0));
        let (sample, &is_bad) = samples.into_iter().reduce(|a, b| if badness(&b) > badness(&a) { b } else { a })?;
        let status = match (is_bad, sample.level()) {
            (true, _) => Status::Fail,
            (false, Some(_)) => Status::Pass,
            (false, None) => Status::Unchecked,
        };
        let row = survey.runs[sample.trials[0]].largest().filter(|_| !sample.has_broken());
        let (a, b) = (survey.names[a].clone(), survey.names[b].clone());
        Some(PairCell {
            a,
            b,
            status,
            share: sample.level().map(f64::exp),
            busbw_gbs: row.map(busbw_model::measurement::Row::best_busbw),
        })
    };
    by_nodes.into_iter().sorted_by_key(|(nodes, _)| *nodes).filter_map(cell).collect()
}
