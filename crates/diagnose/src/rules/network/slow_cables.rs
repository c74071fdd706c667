//! Words the cables of a fabric that run slower than they should, for `ib-link-degraded`.

use std::collections::{BTreeMap, HashSet};

use busbw_model::{
    HostName,
    fabric::{Fabric, NodeId, Remark, RemarkKind},
};
use busbw_predict::fabric::Change;
use itertools::Itertools;

use crate::{
    cabling::{
        naming::fix_for,
        speeds::{Slow, slow_cables},
    },
    finding::{CableWork, Confidence, Finding, Fix, Probe, Severity, Task},
    outcome::Outcome,
    wording::listing,
};

/// So many like faults at one host or one switch are one finding.
const MANY: usize = 4;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Place<'a> {
    Host(&'a HostName),
    Switch(NodeId),
}

pub fn check(fabric: &Fabric) -> Outcome {
    if fabric.cables.iter().all(|cable| cable.speed.is_none()) && fabric.remarks.is_empty() {
        return Outcome::NOT_APPLICABLE;
    }
    let mut groups = BTreeMap::<_, Vec<Slow>>::new();
    let all = slow_cables(fabric);
    let host_of = |slow: &Slow| fabric.node_of(fabric[slow.cable].ends[0]).host.as_ref();
    let on_hosts = all.iter().filter_map(|slow| Some((host_of(slow)?, slow.verdict, slow.speed))).counts();
    for slow in all {
        let [near, far] = fabric[slow.cable].ends.map(|end| fabric[end].node);
        let switch = if fabric.joins_switches(slow.cable) { near } else { far };
        let host = host_of(&slow).filter(|&host| on_hosts[&(host, slow.verdict, slow.speed)] >= MANY);
        let place = (slow.verdict.severity != Severity::Note).then(|| host.map_or(Place::Switch(switch), Place::Host));
        groups.entry((slow.verdict, slow.speed, place)).or_default().push(slow);
    }
    let mut findings = Vec::new();
    for ((_, _, place), group) in groups {
        match place {
            Some(_) if group.len() < MANY => findings.extend(group.chunks(1).map(|one| finding(fabric, one, ""))),
            Some(Place::Host(host)) => findings.push(finding(fabric, &group, &format!(" of {host}"))),
            Some(Place::Switch(switch)) => {
                findings.push(finding(fabric, &group, &format!(" at {}", fabric[switch].name)))
            }
            None => findings.push(finding(fabric, &group, "")),
        }
    }
    let mut told: HashSet<_> = findings.iter().flat_map(|it| &it.cables).filter_map(|work| work.cable).collect();
    let is_new = |finding: &Finding| finding.cables[0].cable.is_none_or(|cable| told.insert(cable));
    findings.extend(fabric.remarks.iter().filter_map(|remark| of_ibdiagnet(fabric, remark)).filter(is_new));
    Outcome::of(findings)
}

fn finding(fabric: &Fabric, group: &[Slow], place: &str) -> Finding {
    let Slow { speed, verdict, .. } = group[0];
    let work = group.iter().map(|slow| CableWork {
        change: Some(Change::Speed(slow.cable, verdict.expected)),
        ..CableWork::on(fabric, slow.cable, Task::Replace)
    });
    let work = work.collect_vec();
    let which = match &work[..] {
        [only] => format!("{} runs", only.cable_words()),
        _ => format!("{} cables{place} run", work.len()),
    };
    let message = format!("{which} at {speed}, not at the {} that {}", verdict.expected, verdict.reason);
    let finding = Finding::new(verdict.severity, message).confidence(verdict.confidence);
    if verdict.severity == Severity::Note {
        let lines = group.iter().take(3).filter_map(|slow| fabric.source_of(slow.cable)).collect_vec();
        return finding
            .evidence(&lines)
            .because("Split ports, older equipment and ports that carry no job are often like this.");
    }
    with_fix(finding, &work).about_cables(fabric, work)
}

/// `--lw` and `--ls` ask the same of every link, so where a map has the link's speed, its peers decide instead.
fn of_ibdiagnet(fabric: &Fabric, remark: &Remark) -> Option<Finding> {
    let (actual, expected, is_below, is_sure) = match remark.kind {
        RemarkKind::Width { lanes, expected, both_ends_allow } => (
            format!("{lanes}X"),
            expected.map(|it| format!("{it}X")),
            expected.map_or(lanes < 4, |it| lanes < it),
            both_ends_allow,
        ),
        RemarkKind::Speed { actual, expected, both_ends_allow } => {
            let is_below = expected.is_none_or(|expected| actual < expected);
            (format!("{} a lane", actual.rate()), expected.map(|it| it.rate().to_string()), is_below, both_ends_allow)
        }
        _ => return None,
    };
    let port = remark.port?;
    let is_mapped =
        fabric[port].cable.is_some_and(|cable| fabric.is_internal(cable) || !is_sure && fabric[cable].speed.is_some());
    if !is_below || is_mapped {
        return None;
    }
    let work = [CableWork::at_port(fabric, port, Task::Replace)];
    let asked = expected
        .map_or("less than ibdiagnet expects".to_owned(), |it| format!("not at the {it} that ibdiagnet expects"));
    let message = format!("{} runs at {actual}, {asked}", work[0].cable_words());
    let finding =
        if is_sure { Finding::error(message) } else { Finding::warning(message).confidence(Confidence::Likely) };
    Some(with_fix(finding.evidence([&fabric.source(remark.quote)]), &work).about_cables(fabric, work))
}

fn with_fix(finding: Finding, work: &[CableWork]) -> Finding {
    finding
        .fix(fix_for(&listing(work.iter().map(CableWork::cable_words))))
        .fix(Fix::new("check that the cable is rated for the speed, and that the switch port is not set lower"))
        .explains(&["ib-congestion"])
        .confirm(Probe::steps(
            "`sudo mlxlink -d <device> -m`, which shows the speeds that the port and its cable support",
        ))
}

#[cfg(test)]
mod tests {
    use crate::rules::{fabric::samples::*, job_samples::*, network::ib_link_degraded::RULE};

    #[test]
    fn a_host_whose_cables_are_all_slow_is_one_finding() {
        let findings = crate::rules::check(&RULE, &rails(6, 4).at("n3 ", "4xEDR").text());
        assert!(findings.len() == 1 && findings[0].message.starts_with("4 cables of n3 run at 100"), "{findings:?}");
    }

    #[test]
    fn a_leaf_s_slow_uplinks_are_a_design_only_if_the_whole_switch_is_older() {
        let slow = || rails(4, 4).at("leaf1 ", "4xEDR");
        assert!(alarm(&RULE, &slow().text()).message.starts_with("4 cables at leaf1"));
        let older = rails(4, 4).with("nfs1 mlx5_0", "old", 1).with("nfs2 mlx5_0", "old", 2);
        let older = older.with("old 21", "spine0", 30).with("old 22", "spine1", 30);
        assert!(is_calm(&RULE, &older.at("old ", "4xEDR").at("nfs", "4xEDR").text()));
    }
}
