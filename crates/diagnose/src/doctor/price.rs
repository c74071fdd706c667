//! What a finding costs: repair it in the model and predict again.

use std::collections::HashSet;

use busbw_model::{Cluster, HostId, Machine};
use busbw_predict::{
    Scenario,
    prediction::{NOTICEABLE, large_all_reduce},
};
use itertools::Itertools;

use super::{headline::main_run, price_in_fabric::Prices};
use crate::finding::{Confidence, Cost, Finding, Severity};

/// Each price takes several predictions, so a fleet's long tail of findings goes without.
const MOST_PRICED: usize = 48;

/// The cost of each of `wanted`, which are among `all`, on its own host.
pub(super) fn costs<'a>(
    cluster: &Cluster,
    all: &[Finding],
    wanted: impl Iterator<Item = &'a Finding>,
) -> Vec<Option<Cost>> {
    let main = main_host(cluster, all);
    let mut budget = MOST_PRICED;
    let mut in_fabric = None;
    let price = |finding: &Finding| {
        if !finding.cables.is_empty() && budget > 0 {
            budget -= 1;
            let prices = in_fabric.get_or_insert_with(|| Prices::new(cluster, all, mended_node(cluster, all, main)));
            if let Some(cost) = prices.cost(finding) {
                return Some(cost);
            }
        }
        let host = finding.host.or(main).filter(|_| finding.repair.is_some())?;
        budget = budget.checked_sub(1)?;
        let is_rival =
            |other: &&Finding| !std::ptr::eq(*other, finding) && is_fault(other) && applies(other, Some(host));
        cost(scenario_on(cluster, host)?, finding, &all.iter().filter(is_rival).collect_vec())
    };
    wanted.map(price).collect()
}

/// A whole node with its own faults mended, if its GPUs are known well enough to predict it.
fn mended_node(cluster: &Cluster, all: &[Finding], host: Option<HostId>) -> Option<Scenario> {
    let machine =
        Some(&cluster[host?]).filter(|it| it.gpus.iter().all(|gpu| gpu.spec().is_some()) && !it.nics.is_empty())?;
    let faults = all.iter().filter(|finding| is_fault(finding) && applies(finding, host)).collect_vec();
    Some(repaired(&Scenario::observed(cluster, machine), &faults))
}

fn cost(mut now: Scenario, finding: &Finding, rivals: &[&Finding]) -> Option<Cost> {
    // The fabric's own faults are priced apart, and must not hide a node's.
    now.network = None;
    let here = cost_in(&now, finding, rivals);
    let is_free = |cost: &Cost| !cost.is_noticeable();
    if here.as_ref().is_none_or(is_free)
        && now.nodes == 1
        && now.machine.nics.iter().any(|nic| nic.rdma.value() == Some(true))
    {
        now.nodes = Scenario::NODES_FOR_NETWORK;
        return cost_in(&now, finding, rivals).filter(|across| !is_free(across)).or(here);
    }
    here
}

fn cost_in(now: &Scenario, finding: &Finding, rivals: &[&Finding]) -> Option<Cost> {
    let with = |fixed: &[&Finding]| large_all_reduce(&repaired(now, fixed)).ok();
    let (now_gbs, alone) = (with(&[])?, with(&[finding])?);
    let mut cost =
        Cost { now_gbs, fixed_gbs: alone.max(now_gbs), nodes: now.nodes, masked_by: Vec::new(), in_fabric: None };
    if alone / now_gbs >= NOTICEABLE || rivals.is_empty() {
        return Some(cost);
    }
    let everything = with(&[rivals, &[finding]].concat())?;
    if everything / with(rivals)? >= NOTICEABLE {
        let is_needed = |&at: &usize| {
            let others = [&rivals[..at], &rivals[at + 1..], &[finding]].concat();
            with(&others).is_some_and(|without| everything / without >= NOTICEABLE)
        };
        let needed = (0..rivals.len()).filter(is_needed).map(|at| rivals[at].rule).unique().collect_vec();
        cost.masked_by = if needed.is_empty() { vec![rivals[0].rule] } else { needed };
        cost.fixed_gbs = everything;
    }
    Some(cost)
}

pub(super) fn repaired(now: &Scenario, findings: &[&Finding]) -> Scenario {
    let mut scenario = now.clone();
    findings.iter().filter_map(|finding| finding.repair.as_ref()).for_each(|repair| repair.apply(&mut scenario));
    scenario
}

/// Whether the finding counts towards the possible bandwidth. A note is how the machine was built.
pub(super) fn is_fault(finding: &Finding) -> bool {
    finding.repair.is_some() && finding.severity != Severity::Note && finding.confidence != Confidence::Possible
}

pub(super) fn applies(finding: &Finding, host: Option<HostId>) -> bool {
    finding.host.is_none() || finding.host == host
}

/// The job as it ran on a host: the main benchmark's if there is one.
pub(super) fn scenario_on(cluster: &Cluster, host: HostId) -> Option<Scenario> {
    let host = &cluster[host];
    match main_run(cluster) {
        Some(run) => Scenario::of_run_on(cluster, run, host),
        None => Some(Scenario::observed(cluster, host)),
    }
}

/// The host that the three numbers are about. The slowest node sets the pace, so a faulty one comes first.
pub(super) fn main_host(cluster: &Cluster, findings: &[Finding]) -> Option<HostId> {
    let faulty =
        findings.iter().filter(|finding| is_fault(finding)).filter_map(|finding| finding.host).collect::<HashSet<_>>();
    let ran_on = main_run(cluster).map(|run| run.hosts()).unwrap_or_default().into_iter().collect::<HashSet<_>>();
    let candidates = cluster.each_host().rev().filter(|(_, host)| !host.gpus.is_empty());
    let weight = |&(at, host): &(HostId, &Machine)| {
        let took_part = host.name.as_ref().is_some_and(|name| ran_on.contains(&name));
        (took_part, faulty.contains(&at), host.detail())
    };
    candidates.max_by_key(weight).map(|(at, _)| at)
}
