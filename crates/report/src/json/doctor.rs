//! The doctor's report.

use busbw_diagnose::{
    doctor::{self as diagnosed, Figures, Headline},
    verdict,
};
use busbw_model::{Bandwidth, Bytes, Collective, HostName, Micros};
use busbw_predict::prediction;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    document, each,
    finding::{self, Finding, Problem, Verdict},
    pace::Steps,
    predict::Assumption,
};
use crate::{DoctorReport, answer, words};

json_enum!(Question from verdict::Question {
    Machine = "machine", Run = "run", Job = "job", Fabric = "fabric", Fleet = "fleet", Trend = "trend",
});

json_enum!(PeerState from diagnosed::PeerState { On = "on", Off = "off", Untested = "untested" });

#[derive(Serialize, JsonSchema)]
pub(crate) struct Doctor<'a> {
    question: Question,
    verdict: Verdict,
    /// The answer in a sentence or two.
    summary: String,
    missing: Vec<Missing<'a>>,
    notice: Option<&'a str>,
    inputs: Vec<Input<'a>>,
    /// The lines of all texts, without blank ones.
    lines: u64,
    /// Those of no form that busbw knows or needs.
    unused_lines: u64,
    problems: Vec<Problem<'a>>,
    disagreements: Vec<String>,
    findings: Vec<Finding<'a>>,
    passed: Vec<&'static str>,
    ignored: &'a [&'static str],
    unchecked: Vec<Unchecked>,
    p2p: Vec<PeerAccess<'a>>,
    copies: Vec<Copies>,
    bandwidth: ThreeBandwidths<'a>,
    latency: ThreeTimes,
    sweep: Vec<ThreeBandwidths<'a>>,
    assumptions: Vec<Assumption<'a>>,
    /// Present where traces or dumps time a job's steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<Steps<'a>>,
}

#[derive(Default, Serialize, JsonSchema)]
struct ThreeBandwidths<'a> {
    collective: Option<Collective>,
    size: Bytes,
    possible_gbs: Option<Bandwidth>,
    predicted_gbs: Option<Bandwidth>,
    floor_gbs: Option<Bandwidth>,
    low_gbs: Option<Bandwidth>,
    high_gbs: Option<Bandwidth>,
    measured_gbs: Option<Bandwidth>,
    bottleneck: Option<&'a str>,
}

#[derive(Serialize, JsonSchema)]
struct ThreeTimes {
    size: Bytes,
    possible_us: Option<Micros>,
    predicted_us: Option<Micros>,
    measured_us: Option<Micros>,
}

pub fn doctor(report: DoctorReport<'_>) -> String {
    document(doctor_fields(report))
}

pub(crate) fn doctor_fields(DoctorReport { cluster, diagnosis, notice }: DoctorReport<'_>) -> Doctor<'_> {
    let headline = diagnosis.headline.as_ref();
    let small = headline.map(|headline| &headline.small);
    let unknown = || ThreeBandwidths {
        collective: Some(Collective::AllReduce),
        size: prediction::LARGE,
        ..ThreeBandwidths::default()
    };
    Doctor {
        question: diagnosis.coverage.question.into(),
        verdict: diagnosis.verdict.into(),
        summary: answer::summary(diagnosis),
        missing: missing(&diagnosis.coverage),
        notice,
        inputs: cluster.inputs.iter().map(|input| Input { file: &input.file, format: input.format }).collect(),
        lines: cluster.lines.all,
        unused_lines: cluster.lines.unused,
        problems: cluster.problems.iter().map(Problem::from).collect(),
        disagreements: cluster.conflicts.found.iter().map(words::disagreement).collect(),
        findings: finding::all(&diagnosis.findings),
        passed: diagnosis.passed.iter().map(|passed| passed.rule).collect(),
        ignored: &diagnosis.ignored,
        unchecked: diagnosis
            .unchecked
            .iter()
            .map(|check| Unchecked { rule: check.rule, needs: check.need.to_string() })
            .collect(),
        p2p: diagnosis
            .peer_access
            .iter()
            .map(|it| PeerAccess { hosts: &it.hosts, state: it.state.into(), reason: &it.reason })
            .collect(),
        copies: answer::copies(cluster)
            .into_iter()
            .map(|(route, lowest_gbs, highest_gbs)| Copies { route, lowest_gbs, highest_gbs })
            .collect(),
        bandwidth: headline.map_or_else(unknown, |headline| three_bandwidths(headline, &headline.large)),
        latency: ThreeTimes {
            size: prediction::SMALL,
            possible_us: small.and_then(|small| Some(small.possible.as_ref()?.time)),
            predicted_us: small.and_then(|small| Some(small.predicted.as_ref()?.time)),
            measured_us: small.and_then(|small| Some(small.measured.as_ref()?.time)),
        },
        sweep: headline
            .iter()
            .flat_map(|headline| headline.sweep.iter().map(|figures| three_bandwidths(headline, figures)))
            .collect(),
        assumptions: each(headline.map_or(&[], Headline::assumptions)),
        steps: diagnosis.pace.as_ref().map(Steps::from),
    }
}

pub(super) fn missing(coverage: &verdict::Coverage) -> Vec<Missing<'_>> {
    coverage.gaps.iter().map(|need| Missing { what: &need.what, how: need.probe.to_string() }).collect()
}

fn three_bandwidths<'a>(headline: &Headline, figures: &'a Figures) -> ThreeBandwidths<'a> {
    let predicted = figures.predicted.as_ref();
    ThreeBandwidths {
        collective: headline.collective,
        size: figures.size,
        possible_gbs: figures.possible.as_ref().map(|possible| possible.busbw),
        predicted_gbs: predicted.map(|predicted| predicted.busbw),
        floor_gbs: predicted.map(|predicted| predicted.floor),
        low_gbs: predicted.map(|predicted| predicted.low),
        high_gbs: predicted.map(|predicted| predicted.high),
        measured_gbs: figures.measured.as_ref().map(|row| row.busbw),
        bottleneck: predicted.map(|predicted| &*predicted.bottleneck.words),
    }
}

/// A format that was recognised in a file.
#[derive(Serialize, JsonSchema)]
struct Input<'a> {
    file: &'a str,
    format: &'static str,
}

#[derive(Serialize, JsonSchema)]
struct Unchecked {
    rule: &'static str,
    needs: String,
}

/// Something that the question needs and the input lacks.
#[derive(Serialize, JsonSchema)]
pub(super) struct Missing<'a> {
    what: &'a str,
    /// The command, or the steps, that would show it.
    how: String,
}

/// Whether the GPUs of these hosts exchange data directly.
#[derive(Serialize, JsonSchema)]
struct PeerAccess<'a> {
    hosts: &'a [HostName],
    state: PeerState,
    reason: &'a str,
}

/// The slowest and the fastest of one kind of measured copy.
#[derive(Serialize, JsonSchema)]
struct Copies {
    route: &'static str,
    lowest_gbs: Bandwidth,
    highest_gbs: Bandwidth,
}
