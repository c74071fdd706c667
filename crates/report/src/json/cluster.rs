//! `busbw cluster report` and `busbw cluster run`

use std::collections::{BTreeMap, HashMap};

use busbw_diagnose::{
    acceptance::{self, Acceptance},
    finding as found,
};
use busbw_model::{Bandwidth, BusId, Bytes, Collective, HostName, machine::Retest};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    doctor::{Missing, Question, missing},
    document,
    finding::{self, Confidence, Finding, Problem, Source, Verdict},
};
use crate::{ClusterReport, fleet_answer};

json_enum!(Item from acceptance::Item {
    Runs = "runs", Data = "data", Alike = "alike", Doctor = "doctor", Alone = "alone", Pairs = "pairs", Rdma = "rdma",
    Ports = "ports", Fabric = "fabric", Predicted = "predicted", Scaling = "scaling", BurnIn = "burn-in", Nodes = "nodes",
    Hardware = "hardware", Versions = "versions", Bandwidth = "bandwidth", Latency = "latency", Spread = "spread",
    Errors = "errors",
});

json_enum!(Decision from acceptance::Decision { Accepted = "accepted", Rejected = "rejected", Incomplete = "incomplete" });

json_enum!(
    /// From the least to the most telling.
    Status from acceptance::Status { Unchecked = "unchecked", Pass = "pass", Warn = "warn", Fail = "fail" }
);

json_enum!(SuspectKind from found::ComponentKind {
    Switch = "switch", Node = "node", Gpu = "gpu", Nic = "nic", Cable = "cable", Path = "path",
});

#[derive(Serialize, JsonSchema)]
pub(super) struct Report<'a> {
    question: Question,
    verdict: Verdict,
    acceptance: Decision,
    /// The answer in a sentence or two.
    summary: String,
    missing: Vec<Missing<'a>>,
    /// The surest first, and of those the worst.
    suspects: Vec<Suspect<'a>>,
    /// The nodes to keep out of jobs.
    exclude: Vec<&'a HostName>,
    checklist: Vec<Check<'a>>,
    nodes: Vec<NodeReport<'a>>,
    /// The nodes that are built alike, the largest group first.
    groups: Vec<Group<'a>>,
    levels: Vec<Level<'a>>,
    /// The cells of the pair matrix that were measured.
    pairs: Vec<PairCell<'a>>,
    next_runs: Vec<NextRun<'a>>,
    runs: usize,
    /// Runs that do not name their hosts, or had one rank.
    runs_left_out: usize,
    problems: Vec<Problem<'a>>,
    findings: Vec<Finding<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Suspect<'a> {
    kind: SuspectKind,
    /// `node7`, `node7/GPU3`, `node7/mlx5_3`, `leaf2` or `node7 <-> node9`.
    name: String,
    confidence: Confidence,
    symptom: Symptom,
    /// The node, the ends of the path, or the nodes below the switch.
    hosts: Vec<&'a HostName>,
    gpu: Option<u32>,
    bus_id: Option<BusId>,
    /// The typical bandwidth of its slow runs over that of their peers.
    share: Option<f64>,
    /// Why it is suspected, to follow its name.
    message: String,
    notes: &'a [String],
    evidence: Vec<Source<'a>>,
    fix: &'a str,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Symptom {
    Lost,
    WrongData,
    Fails,
    SlowAlone,
    SlowWithOthers,
    /// The doctor found an error there, whatever the runs show.
    Finding,
}

#[derive(Serialize, JsonSchema)]
struct Check<'a> {
    item: Item,
    title: &'a str,
    status: Status,
    /// Who failed it, or what it would need.
    detail: &'a str,
    limit: &'a str,
    /// `default`, `prediction`, or `criteria, line 12`.
    limit_from: String,
    /// The worst value that was measured, and where.
    worst: Option<&'a str>,
    /// False if it is waived or does not apply.
    required: bool,
}

#[derive(Serialize, JsonSchema)]
struct NodeReport<'a> {
    name: &'a HostName,
    status: Status,
    /// The items that could be checked on it.
    checks: BTreeMap<Item, Status>,
    leaf: Option<&'a str>,
    /// The median bandwidth of its runs over that of their healthy peers.
    share_alone: Option<f64>,
    share_with_others: Option<f64>,
    /// Its slowest all-reduce by itself.
    alone_gbs: Option<Bandwidth>,
    /// The all-reduce of its slowest rail, with the best of that rail's partners.
    with_others_gbs: Option<Bandwidth>,
    /// The items for which other nodes have evidence, and it has none.
    lacks: Vec<Item>,
    /// The tests that a retest replaced, the oldest first. They do not count.
    earlier_tests: Vec<EarlierTest<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct EarlierTest<'a> {
    replaced_at: String,
    findings: &'a [String],
    alone_gbs: Option<Bandwidth>,
    with_others_gbs: Option<Bandwidth>,
    /// Where its files are, within the folder of the run.
    kept_in: &'a str,
}

#[derive(Serialize, JsonSchema)]
struct Group<'a> {
    hardware: &'a str,
    hosts: &'a [HostName],
}

/// The healthy runs of one kind. Peers cannot show that all of them are slow; the prediction can.
#[derive(Serialize, JsonSchema)]
struct Level<'a> {
    /// The GPUs' model, as the runs name it.
    gpu: Option<&'a str>,
    collective: Option<Collective>,
    nodes: usize,
    gpus_per_node: usize,
    size: Bytes,
    runs: usize,
    typical_gbs: Bandwidth,
    slowest_gbs: Bandwidth,
    predicted_gbs: Option<Bandwidth>,
    floor_gbs: Option<Bandwidth>,
    status: Status,
    /// What would settle it, if the runs are far below the usual but the hardware is not known well enough.
    doubt: Option<&'static str>,
}

/// The worst run between two nodes.
#[derive(Serialize, JsonSchema)]
struct PairCell<'a> {
    a: &'a HostName,
    b: &'a HostName,
    status: Status,
    /// Its bandwidth over that of its healthy peers. `None` if it failed, or has no peers.
    share: Option<f64>,
    busbw_gbs: Option<Bandwidth>,
}

/// A run that would tell suspects apart.
#[derive(Serialize, JsonSchema)]
struct NextRun<'a> {
    hosts: &'a [HostName],
    purpose: &'a str,
}

pub fn cluster(ClusterReport { cluster, acceptance: report }: ClusterReport<'_>) -> String {
    let diagnosis = &report.diagnosis;
    let retests: HashMap<_, _> =
        cluster.hosts.iter().filter_map(|host| Some((host.name.as_ref()?, &host.retests[..]))).collect();
    document(Report {
        question: diagnosis.coverage.question.into(),
        verdict: diagnosis.verdict.into(),
        acceptance: report.decision.into(),
        summary: fleet_answer::summary(report),
        missing: missing(&diagnosis.coverage),
        suspects: suspects(report),
        exclude: report.exclude.iter().map(|it| &it.host).collect(),
        checklist: report.checklist.iter().map(check).collect(),
        nodes: report.nodes.iter().map(|it| node(it, retests.get(&it.name).copied().unwrap_or_default())).collect(),
        groups: report.groups.iter().map(|it| Group { hardware: &it.hardware, hosts: &it.hosts }).collect(),
        levels: report.levels.iter().map(level).collect(),
        pairs: report.pairs.iter().map(pair).collect(),
        next_runs: report.next_runs.iter().map(|it| NextRun { hosts: &it.hosts, purpose: &it.purpose }).collect(),
        runs: report.runs,
        runs_left_out: report.runs_left_out,
        problems: cluster.problems.iter().map(Problem::from).collect(),
        findings: finding::all(&diagnosis.findings),
    })
}

/// What the runs point at, and each further node that the doctor rules out.
fn suspects(report: &Acceptance) -> Vec<Suspect<'_>> {
    let excluded = report.exclude.iter().sorted_by_key(|it| it.finding);
    let by_doctor =
        excluded.map(|it| (&it.host, &report.diagnosis.findings[it.finding])).filter(|(_, it)| it.suspicion.is_none());
    let by_doctor = by_doctor.map(|(host, finding)| Suspect {
        kind: SuspectKind::Node,
        name: host.to_string(),
        confidence: finding.confidence.into(),
        symptom: Symptom::Finding,
        hosts: vec![host],
        gpu: None,
        bus_id: None,
        share: None,
        message: format!("fails the check {}: {}", finding.rule, finding.message),
        notes: &[],
        evidence: Vec::new(),
        fix: finding.fix.first().map_or("", |fix| &fix.action),
    });
    let (doubtful, firm): (Vec<_>, Vec<_>) =
        report.suspects().partition(|(it, _)| it.confidence == found::Confidence::Possible);
    firm.into_iter().map(by_runs).chain(by_doctor).chain(doubtful.into_iter().map(by_runs)).collect()
}

fn by_runs<'a>((finding, suspicion): (&'a found::Finding, &'a found::Suspicion)) -> Suspect<'a> {
    let component = &suspicion.component;
    Suspect {
        kind: component.kind().into(),
        name: component.to_string(),
        confidence: finding.confidence.into(),
        symptom: match suspicion.symptom {
            found::Symptom::Lost => Symptom::Lost,
            found::Symptom::WrongData => Symptom::WrongData,
            found::Symptom::Fails => Symptom::Fails,
            found::Symptom::SlowAlone => Symptom::SlowAlone,
            found::Symptom::SlowWithOthers => Symptom::SlowWithOthers,
        },
        hosts: component.node().into_iter().chain(finding.participants()).collect(),
        gpu: suspicion.gpu,
        bus_id: suspicion.bus_id,
        share: suspicion.share,
        message: suspicion.reason.clone(),
        notes: &finding.notes,
        evidence: finding.evidence.iter().map(Source::from).collect(),
        fix: finding.fix.first().map_or("", |fix| &fix.action),
    }
}

fn check(check: &acceptance::Check) -> Check<'_> {
    Check {
        item: check.item.into(),
        title: &check.title,
        status: check.status.into(),
        detail: &check.detail,
        limit: &check.limit,
        limit_from: check.origin.to_string(),
        worst: check.worst.as_deref(),
        required: check.excuse.is_none(),
    }
}

fn node<'a>(node: &'a acceptance::NodeReport, retests: &'a [Retest]) -> NodeReport<'a> {
    let earlier = |test: &'a Retest| EarlierTest {
        replaced_at: test.at.to_string(),
        findings: &test.findings,
        alone_gbs: test.alone,
        with_others_gbs: test.with_others,
        kept_in: &test.kept_in,
    };
    NodeReport {
        name: &node.name,
        status: node.status.into(),
        checks: node.checks.iter().map(|(&item, &status)| (item.into(), status.into())).collect(),
        leaf: node.leaf.as_deref(),
        share_alone: node.share_alone,
        share_with_others: node.share_with_others,
        alone_gbs: node.alone.map(|it| it.busbw),
        with_others_gbs: node.with_others.map(|it| it.busbw),
        lacks: node.lacks.iter().map(|&item| item.into()).collect(),
        earlier_tests: retests.iter().sorted_by_key(|it| it.at).map(earlier).collect(),
    }
}

fn level(level: &acceptance::Level) -> Level<'_> {
    Level {
        gpu: level.gpu.as_deref(),
        collective: level.collective,
        nodes: level.nodes,
        gpus_per_node: level.gpus_per_node,
        size: level.size,
        runs: level.runs,
        typical_gbs: level.typical_gbs,
        slowest_gbs: level.slowest_gbs,
        predicted_gbs: level.predicted_gbs,
        floor_gbs: level.floor_gbs,
        status: level.status.into(),
        doubt: level.doubt,
    }
}

fn pair(pair: &acceptance::PairCell) -> PairCell<'_> {
    PairCell { a: &pair.a, b: &pair.b, status: pair.status.into(), share: pair.share, busbw_gbs: pair.busbw_gbs }
}
