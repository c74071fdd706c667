//! Which of a job's hosts to keep out of the next, and the command that does it.

use busbw_model::{HostName, hostlist, machine::Layer};
use itertools::Itertools;

use super::Diagnosis;
use crate::{
    context::Context,
    course::Span,
    finding::{Action, Confidence, Finding, Fix, Severity},
    wording::listing,
};

impl Diagnosis {
    /// The hosts with a fault of their own. A host that only fell silent is among them, though it is not yet to be drained.
    pub fn unfit_hosts(&self) -> Vec<&HostName> {
        self.faults_of_hosts().flat_map(Finding::accused_hosts).sorted().dedup().collect()
    }

    /// The errors that lie in a host itself, and not in a job, its settings or a guess.
    pub fn faults_of_hosts(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| {
            finding.severity == Severity::Error
                && finding.confidence != Confidence::Possible
                && (matches!(finding.action, Some(Action::Drain | Action::FixHardware))
                    || ["node-failed", "fabric-manager"].contains(&finding.rule))
        })
    }
}

/// Puts the scheduler's command before the repair. On one machine there is no other node to run on.
pub(super) fn add_commands(context: &Context<'_>, findings: &mut [Finding]) {
    let job = &context.cluster.job;
    let has_nodes = context.span == Span::Nodes || !job.places.values().filter_map(|it| it.host.as_ref()).all_equal();
    if !has_nodes || !context.course.has_failed() {
        return;
    }
    for finding in findings.iter_mut().filter(|it| it.action == Some(Action::Drain)) {
        let hosts = finding.accused_hosts();
        let Some(first) = hosts.first() else { continue };
        let word = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
        let (command, undo) = if job.layers.contains_key(&Layer::Kubernetes) {
            let node = format!("\"$(kubectl get pod {} -o 'jsonpath={{.spec.nodeName}}')\"", word(first.as_str()));
            (format!("for each pod, `kubectl cordon {node}`"), "`kubectl uncordon` of the same node".to_owned())
        } else {
            let nodes = word(&hostlist::compress(hosts.iter().map(|host| host.as_str())));
            let update = format!("scontrol update nodename={nodes} state=");
            (format!("in Slurm, `{update}drain reason='busbw: {}'`", finding.rule), format!("`{update}resume`"))
        };
        let fix = Fix::new(format!("drain {}, then restart the job; {command}", listing(&hosts))).undo(undo);
        finding.fix.insert(0, fix);
    }
}
