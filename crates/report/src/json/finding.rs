//! Findings and verdicts, which several commands print.

use busbw_diagnose::{finding as found, verdict};
use busbw_model::{Bandwidth, HostName, InputProblem};
use schemars::JsonSchema;
use serde::Serialize;

json_enum!(Verdict from verdict::Verdict {
    Healthy = "healthy", Degraded = "degraded", Broken = "broken", Inconclusive = "inconclusive",
});

json_enum!(Severity from found::Severity {
    /// It breaks collectives or clearly slows them.
    Error = "error",
    /// A likely fault, or a small cost.
    Warning = "warning",
    /// How the machine was built, or how to read a number.
    Note = "note",
});

json_enum!(Confidence from found::Confidence { Certain = "certain", Likely = "likely", Possible = "possible" });

json_enum!(Action from found::Action {
    Drain = "drain", Restart = "restart", FixCode = "fix-code", FixSettings = "fix-settings",
    FixHardware = "fix-hardware", Investigate = "investigate",
});

json_enum!(Task from found::Task {
    /// Reseat and clean it, and replace it if that does not help.
    Replace = "replace",
    Move = "move",
    Connect = "connect",
    /// The cable itself may be sound.
    Check = "check",
});

json_enum!(ProblemKind from busbw_model::ProblemKind {
    /// It may hold a fault, so nothing is called healthy.
    Unread = "unread",
    /// A part of a machine that its user may not see.
    Hidden = "hidden",
    /// A file in a folder that is no tool's output.
    Stray = "stray",
});

#[derive(Serialize, JsonSchema)]
pub(crate) struct Finding<'a> {
    rule: &'static str,
    severity: Severity,
    confidence: Confidence,
    /// One sentence without a full stop, like a compiler's.
    message: &'a str,
    /// Bus ids, NIC names or host names.
    subjects: Vec<String>,
    /// The global ranks at fault, never the victims.
    ranks: Vec<u32>,
    /// The hosts at fault, never the victims.
    hosts: Vec<&'a HostName>,
    evidence: Vec<Source<'a>>,
    /// Further sentences: why it matters, what else it could be.
    notes: &'a [String],
    cost: Option<Cost<'a>>,
    action: Option<Action>,
    fix: Vec<Fix<'a>>,
    /// The one command that would settle any doubt.
    confirm: Option<String>,
    /// The cables that it is about, where a map shows them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cables: Vec<CableWork<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct CableWork<'a> {
    task: Task,
    from: CableEnd,
    /// Where the other end is, or for an absent cable should be.
    to: Option<CableEnd>,
    /// Where that end belongs.
    move_to: Option<CableEnd>,
    /// The GPUs whose traffic it carries, where the host is described.
    gpus: &'a [u32],
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct CableEnd {
    host: Option<HostName>,
    /// A switch, or an adapter of the host.
    device: String,
    /// `None` for an adapter's only port, or where it is not known.
    port: Option<String>,
}

/// What a fault in the fabric costs. "Now" is with that fault alone.
#[derive(Serialize, JsonSchema)]
struct FabricCost<'a> {
    /// The nodes whose traffic crosses it.
    touches: &'a [HostName],
    alltoall_now_gbs: Bandwidth,
    alltoall_fixed_gbs: Bandwidth,
    /// The same without NCCL's PXN; `None` where the nodes are described, and the figures above are for them.
    across_rails_now_gbs: Option<Bandwidth>,
    across_rails_fixed_gbs: Option<Bandwidth>,
    /// The figures are what the network allows, as no node is described.
    network_only: bool,
    /// The figures for now are those without the link, as the cost of its errors is unknown.
    if_lost: bool,
}

/// A line of an input, or a file or answer inside a capture.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Source<'a> {
    file: &'a str,
    line: Option<u32>,
    text: &'a str,
}

/// The predicted all-reduce before and after a repair.
#[derive(Serialize, JsonSchema)]
struct Cost<'a> {
    now_gbs: Bandwidth,
    fixed_gbs: Bandwidth,
    /// The nodes that both figures are for. A NIC's fault shows only on several.
    nodes: u32,
    /// Other findings that hide this one's cost; `fixed_gbs` needs them fixed too.
    masked_by: &'a [&'static str],
    #[serde(skip_serializing_if = "Option::is_none")]
    fabric: Option<FabricCost<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Fix<'a> {
    action: &'a str,
    risk: Option<&'a str>,
    undo: Option<&'a str>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "InputProblem")]
pub(crate) struct Problem<'a> {
    file: &'a str,
    /// The cause, then what to try.
    message: &'a str,
    kind: ProblemKind,
}

pub(crate) fn all(findings: &[found::Finding]) -> Vec<Finding<'_>> {
    findings.iter().map(Finding::from).collect()
}

impl<'a> From<&'a found::Finding> for Finding<'a> {
    fn from(finding: &'a found::Finding) -> Self {
        let cost = |cost: &'a found::Cost| Cost {
            now_gbs: cost.now_gbs,
            fixed_gbs: cost.fixed_gbs,
            nodes: cost.nodes,
            masked_by: &cost.masked_by,
            fabric: cost.in_fabric.as_ref().map(|cost| FabricCost {
                touches: &cost.touches,
                alltoall_now_gbs: cost.all_to_all[0],
                alltoall_fixed_gbs: cost.all_to_all[1],
                across_rails_now_gbs: cost.across_rails.map(|[now, _]| now),
                across_rails_fixed_gbs: cost.across_rails.map(|[_, fixed]| fixed),
                network_only: cost.is_network_only,
                if_lost: cost.if_lost,
            }),
        };
        let work = |work: &'a found::CableWork| CableWork {
            task: work.task.into(),
            from: (&work.from).into(),
            to: work.to.as_ref().map(CableEnd::from),
            move_to: work.move_to.as_ref().map(CableEnd::from),
            gpus: &work.gpus,
        };
        let fix =
            |fix: &'a found::Fix| Fix { action: &fix.action, risk: fix.risk.as_deref(), undo: fix.undo.as_deref() };
        Self {
            rule: finding.rule,
            severity: finding.severity.into(),
            confidence: finding.confidence.into(),
            message: &finding.message,
            subjects: finding.subjects.iter().map(ToString::to_string).collect(),
            ranks: finding.accused_ranks(),
            hosts: finding.accused_hosts(),
            evidence: finding.evidence.iter().map(Source::from).collect(),
            notes: &finding.notes,
            cost: finding.cost.as_ref().map(cost),
            action: finding.action.map(Action::from),
            fix: finding.fix.iter().map(fix).collect(),
            confirm: finding.confirm.as_ref().map(ToString::to_string),
            cables: finding.cables.iter().map(work).collect(),
        }
    }
}

impl From<&busbw_model::fabric::CableEnd> for CableEnd {
    fn from(end: &busbw_model::fabric::CableEnd) -> Self {
        Self { host: end.host.clone(), device: end.device.to_string(), port: end.port.as_deref().map(str::to_owned) }
    }
}

impl<'a> From<&'a busbw_model::Source> for Source<'a> {
    fn from(source: &'a busbw_model::Source) -> Self {
        Self { file: &source.file, line: source.line, text: &source.text }
    }
}

impl<'a> From<&'a InputProblem> for Problem<'a> {
    fn from(problem: &'a InputProblem) -> Self {
        Self { file: &problem.file, message: &problem.message, kind: problem.kind.into() }
    }
}
