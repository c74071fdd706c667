//! A limit of the contract is not met.

use crate::{
    finding::{Action, Finding, Fix, Probe, Subject, Topic},
    fleet::{Comparison, Ruling, Status},
    outcome::Outcome,
    rule::Rule,
    wording::count,
};

pub static RULE: Rule = Rule {
    id: "criteria-unmet",
    summary: "a fleet does not meet a limit of its criteria file",
    explanation: "`busbw cluster report --criteria` sets every run and every node against the contract's limits, with no \
        margin. A run on several nodes that falls short accuses only a node that met the limit with no partner while \
        its partners did.",
    remedy: "Repair the nodes that are named, then test them again with `busbw cluster run --retest`.",
    symptom: false,
    topic: Topic::Criteria,
    action: Action::Investigate,
    watched: false,
    check: |context| context.fleet.map_or(Outcome::NOT_APPLICABLE, check),
};

fn check(fleet: &Comparison<'_>) -> Outcome {
    Outcome::of(fleet.rulings.iter().filter(|ruling| ruling.status == Status::Fail).map(|it| finding(fleet, it)))
}

fn finding(fleet: &Comparison<'_>, ruling: &Ruling<'_>) -> Finding {
    let with = |wanted| {
        ruling.by_node.iter().filter(move |(_, status)| **status == wanted).map(|(&node, _)| fleet.survey.names[node])
    };
    let more = match with(Status::Fail).count() {
        0 | 1 => String::new(),
        nodes => format!("; {} fall short", count(nodes, "node")),
    };
    let worst = ruling.worst.as_deref().unwrap_or_default();
    Finding::error(format!("{}: {worst}, where the criteria ask for {}{more}", ruling.title, ruling.limit))
        .subjects(with(Status::Fail))
        .subjects(with(Status::Warn).cloned().map(Subject::Participant))
        .evidence([ruling.source].into_iter().chain(ruling.evidence))
        .fix(Fix::new("repair what falls short, then test it again with `busbw cluster run --retest`"))
        .confirm(Probe::MEASURE)
}
