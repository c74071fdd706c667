//! One adapter is far slower in `ib_write_bw` than the others.

use busbw_model::{
    Bandwidth, Machine,
    machine::{DeviceRef, LinkEnd, LinkTest},
};
use itertools::Itertools;

use crate::{
    finding::{Action, Component, Confidence, Finding, Fix, Probe, Subject, Suspicion, Symptom, Topic},
    fleet::Comparison,
    outcome::Outcome,
    rule::Rule,
};

pub static RULE: Rule = Rule {
    id: "slow-port",
    summary: "an adapter of a fleet is far slower in `ib_write_bw` than the others",
    explanation: "Results of ports with the same line rate are compared, or of the same name where the rate is unknown. One \
        below 80% of the usual is named. A test measures both of its ends, so the partner's port may be the one at \
        fault.",
    remedy: "Run `sudo busbw` on both ends, and repeat the test with another partner.",
    symptom: true,
    topic: Topic::Fleet,
    action: Action::Investigate,
    watched: false,
    check: |context| context.fleet.map_or(Outcome::NOT_APPLICABLE, check),
};

const FEWEST_PEERS: usize = 3;
const LEAST_SHARE: f64 = 0.8;

fn check(fleet: &Comparison<'_>) -> Outcome {
    let is_blamed = |host: &Machine| {
        fleet.suspects.iter().any(|it| it.accused_hosts().into_iter().any(|it| Some(it) == host.name.as_ref()))
    };
    let tests =
        fleet.cluster.hosts.iter().flat_map(|host| host.link_tests.iter().filter_map(move |test| of_port(host, test)));
    let findings = tests.into_group_map().into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).flat_map(|(_, mut alike)| {
        alike.sort_by(|a, b| a.rate.0.total_cmp(&b.rate.0));
        let (usual, count) = (alike[alike.len() * 3 / 4].rate, alike.len());
        let slow = alike.into_iter().filter(move |it| count >= FEWEST_PEERS && it.rate < usual * LEAST_SHARE);
        slow.filter(|it| !is_blamed(it.host)).filter_map(move |it| finding(&it, usual))
    });
    Outcome::of(findings)
}

struct Written<'a> {
    host: &'a Machine,
    port: &'a str,
    rate: Bandwidth,
    test: &'a LinkTest,
}

/// With what it can be compared, and the result.
fn of_port<'a>(host: &'a Machine, test: &'a LinkTest) -> Option<((String, bool), Written<'a>)> {
    let (LinkEnd::Device(DeviceRef::Nic(port)), LinkEnd::Remote) = (&test.from, &test.to) else { return None };
    let line_rate = host.nics.iter().find(|nic| nic.name == *port).and_then(|nic| nic.rate.value());
    let kind = line_rate.map_or_else(|| port.clone(), |rate| rate.to_string());
    Some(((kind, test.both_ways), Written { host, port, rate: test.bandwidth?, test }))
}

fn finding(written: &Written<'_>, usual: Bandwidth) -> Option<Finding> {
    let component = Component::Nic(written.host.name.clone()?, DeviceRef::Nic(written.port.to_owned()));
    let reason = format!("reaches {} in ib_write_bw, where others reach {usual}", written.rate);
    let finding = Finding::error(format!("{component} {reason}"))
        .confidence(Confidence::Likely)
        .subjects(component.node().map(Subject::from).into_iter().chain([component.clone().into()]))
        .evidence([&written.test.source])
        .fix(Fix::new("run `sudo busbw` on the node and on its partner, then repeat the test with another partner"))
        .confirm(Probe::LIVE);
    let (symptom, share) = (Symptom::SlowWithOthers, Some(written.rate / usual));
    Some(Finding {
        suspicion: Some(Suspicion { component, symptom, share, gpu: None, bus_id: None, reason }),
        ..finding
    })
}
