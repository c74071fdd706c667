//! Words what differs from a cabling plan, for `miswired` and `missing-link`.

use std::collections::HashMap;

use busbw_model::fabric::{Fabric, NodeKind, PortId};
use busbw_predict::fabric::Change;
use itertools::Itertools;

use super::miswired::{DOWN_MEANWHILE, move_words, swap_finding};
use crate::{
    cabling::{
        plan::{PlanComparison, Row},
        plan_labels::label_of,
    },
    context::Context,
    finding::{CableWork, Finding, Fix, Probe, Severity, Site, Task},
    outcome::Outcome,
    wording::{count, listing},
};

/// Says so if there is a plan and nothing to set it against.
pub fn lacks_map(context: &Context<'_>) -> Outcome {
    match !context.cluster.fabric.plan.is_empty() && context.plan().is_none() {
        true => Outcome::needs("a map that has the plan's devices", Probe::FABRIC),
        false => Outcome::NOT_APPLICABLE,
    }
}

pub fn miswired(fabric: &Fabric, plan: &PlanComparison) -> Vec<Finding> {
    let moves = plan
        .miswired
        .iter()
        .filter_map(|(port, row)| Some((moved(fabric, *port, row)?, row, label_of(fabric, fabric.far_end(*port)?))));
    let moves = moves.collect_vec();
    let places: HashMap<_, _> =
        moves.iter().enumerate().map(|(at, (_, row, now))| ((now, &row.labels[1]), at)).collect();
    let mut findings = Vec::new();
    for (at, ((work, severity), row, now)) in moves.iter().enumerate() {
        let finding = match places.get(&(&row.labels[1], now)).filter(|&&other| other != at) {
            Some(&other) if other < at => continue,
            Some(&other) => swap_finding(fabric, *severity, [work.clone(), moves[other].0.0.clone()]),
            None => Finding::new(*severity, format!("{} is planned for {}", work.cable_words(), row.ends[1]))
                .fix(Fix::new(format!("{}, or correct the plan", move_words(work))).risk(DOWN_MEANWHILE))
                .about_cables(fabric, [work.clone()]),
        };
        findings.push(finding.evidence([&fabric.source(row.quote)]));
    }
    let unplanned = |&cable| {
        let work = CableWork::on(fabric, cable, Task::Check);
        Finding::warning(format!("{} is not in the plan", work.cable_words()))
            .fix(Fix::new("add it to the plan, or remove the cable if nothing needs it"))
            .about_cables(fabric, [work])
    };
    findings.extend(plan.unplanned.iter().map(unplanned));
    findings.extend(plan.is_coarse.then(|| {
        Finding::note(
            "some of the plan's port labels do not fit the fabric's numbers, so only their devices were compared",
        )
    }));
    findings
}

/// `port` is the end that is as planned. Another port of the right switch costs nothing, and is only a warning.
fn moved(fabric: &Fabric, port: PortId, row: &Row) -> Option<(CableWork, Severity)> {
    let (far, work) = (fabric.far_end(port)?, CableWork::on(fabric, fabric[port].cable?, Task::Move));
    let change = match (work.site, row.nodes[1]) {
        (Site::Host { host, rail: Some(rail) }, Some(leaf)) if fabric[leaf].kind == NodeKind::Switch => {
            Some(Change::Attach { host, rail, leaf })
        }
        _ => None,
    };
    let severity = if row.nodes[1] == Some(fabric[far].node) { Severity::Warning } else { Severity::Error };
    let (from, to) = (fabric.end(port), Some(fabric.end(far)));
    Some((CableWork { from, to, move_to: Some(row.ends[1].clone()), change, ..work }, severity))
}

/// One finding for each host or switch that lacks cables, or for a switch that is not there at all.
pub fn absent(fabric: &Fabric, plan: &PlanComparison) -> Vec<Finding> {
    let owner = |row: &&Row| row.labels[usize::from(row.nodes[1].is_none())].device.clone();
    let groups = plan.absent.iter().into_group_map_by(owner).into_iter().sorted_by(|a, b| a.0.cmp(&b.0));
    let finding = |(_, rows): (String, Vec<&Row>)| {
        let work = rows.iter().map(|row| to_connect(fabric, row)).collect_vec();
        let lost = (0..2).find(|&side| rows[0].nodes[side].is_none()).map(|side| &rows[0].ends[side]);
        let name =
            |end: &busbw_model::fabric::CableEnd| end.host.as_ref().map_or(end.device.to_string(), ToString::to_string);
        let message = match (&work[..], lost) {
            ([only], _) => format!("{} is planned but absent", only.cable_words()),
            (_, Some(lost)) => format!("{} is planned with {}, and is absent", name(lost), count(work.len(), "cable")),
            (_, None) => format!("{} planned cables of {} are absent", work.len(), name(&work[0].from)),
        };
        let cables = listing(work.iter().map(CableWork::cable_words));
        let sources = rows.iter().map(|row| fabric.source(row.quote)).collect_vec();
        Finding::error(message)
            .fix(Fix::new(format!("connect {cables}; if it is there, reseat it and check that both devices are on")))
            .evidence(&sources)
            .about_cables(fabric, work)
    };
    groups.map(finding).collect()
}

fn to_connect(fabric: &Fabric, row: &Row) -> CableWork {
    let layout = &fabric.layout;
    let host = row.ends[0].host.as_ref().and_then(|name| layout.host_named(name));
    let (site, change) = match (host, row.nodes) {
        (Some(host), [_, leaf]) => {
            let own = &layout.hosts[host];
            let rails = &layout.kinds[own.kind].rails;
            let lacking = (0..rails.len()).filter(|&rail| own.on_rail(rail).is_none());
            let rail = lacking.min_by_key(|&rail| !rails[rail].adapter.0.eq_ignore_ascii_case(&row.labels[0].port));
            let leaf = leaf.filter(|&leaf| fabric[leaf].kind == NodeKind::Switch);
            (Site::Host { host, rail }, rail.zip(leaf).map(|(rail, leaf)| Change::Attach { host, rail, leaf }))
        }
        (None, [Some(from), to]) if fabric[from].kind == NodeKind::Switch => {
            let to = to.filter(|&to| fabric[to].kind == NodeKind::Switch);
            (Site::Uplink { from, to }, Some(Change::Uplink { from, to }))
        }
        _ => (Site::Elsewhere, None),
    };
    CableWork { to: Some(row.ends[1].clone()), change, ..CableWork::at(Task::Connect, row.ends[0].clone(), site) }
}

#[cfg(test)]
mod tests {
    use crate::rules::{
        check,
        fabric::{missing_link, miswired, samples::*},
    };

    fn messages(map: &Map, plan: &str) -> Vec<String> {
        let paste = format!("$ ibnetdiscover\n{}$ cat plan.csv\n{plan}", map.text());
        [&miswired::RULE, &missing_link::RULE]
            .iter()
            .flat_map(|rule| check(rule, &paste))
            .map(|it| it.message)
            .collect()
    }

    #[test]
    fn each_of_the_three_differences_is_told_once() {
        let plan = rails(4, 4).plan();
        let built = rails(4, 4).swap("n1 mlx5_0", "n2 mlx5_0").without("leaf3 22").with("login1 mlx5_0", "leaf0", 9);
        assert_eq!(
            messages(&built, &plan),
            [
                "the cables of n1 mlx5_0 and n2 mlx5_0 are swapped",
                "the cable from login1 mlx5_0 to leaf0 port 9 is not in the plan",
                "the cable from leaf3 port 22 to spine0 port 8 is planned but absent",
            ]
        );
        assert!(messages(&rails(4, 4), &plan).is_empty());
    }

    #[test]
    fn the_plan_outranks_the_pattern_and_may_cover_a_part() {
        let odd = rails(6, 4).swap("n3 mlx5_1", "n3 mlx5_2").without("n4 mlx5_0");
        assert!(messages(&odd, &odd.plan()).is_empty());
        let trunks: String =
            rails(4, 4).plan().lines().filter(|row| !row.starts_with('n')).map(|row| format!("{row}\n")).collect();
        assert!(messages(&rails(4, 4), &trunks).is_empty());
    }

    #[test]
    fn labels_that_do_not_fit_are_compared_by_device() {
        let plan = rails(4, 4).plan().replace("mlx5_", "ibp");
        let found = messages(&rails(4, 4).without("n2 mlx5_1").with("n2 mlx5_1", "leaf2", 9), &plan);
        assert_eq!(found[1], "the cable from n2 mlx5_1 to leaf2 port 9 is planned for leaf1 port 2");
        assert!(found.len() == 2 && found[0].contains("only their devices"), "{found:?}");
    }

    #[test]
    fn a_swap_is_one_finding_however_the_plan_spells_ports() {
        let spellings: [fn(u8) -> String; 5] = [
            |port| format!("Port {port}"),
            |port| format!("P{port:02}"),
            |port| format!("IB1/{port}"),
            |port| format!("IB1/{}/{}", port.div_ceil(2), 2 - port % 2),
            |port| format!("sw{}p{}", port.div_ceil(2), 2 - port % 2),
        ];
        for spelling in spellings {
            let rows: String = (1..=4).map(|host| format!("N{host},mlx5_0,LEAF0,{}\n", spelling(host))).collect();
            let found = messages(&rails(4, 4).swap("n1 mlx5_0", "n4 mlx5_0"), &format!("host,hca,switch,port\n{rows}"));
            assert_eq!(found, ["the cables of n1 mlx5_0 and n4 mlx5_0 are swapped"], "{rows}");
        }
    }

    #[test]
    fn a_cage_s_two_halves_are_two_ports() {
        let plan = "host,adapter,switch,port\nn1,mlx5_0,leaf0,1/1\nn2,mlx5_0,leaf0,1/2\nn3,mlx5_0,leaf0,2/1\nn4,mlx5_0,leaf0,2/2\n";
        assert!(messages(&rails(4, 4), plan).is_empty());
    }
}
