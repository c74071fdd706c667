//! What a rule is.

use crate::{
    cabling::naming,
    context::Context,
    finding::{Action, Confidence, Finding, Severity, Topic},
    outcome::Outcome,
    wsl,
};

/// One file under `rules/` defines each. `busbw explain` and docs/rules.md print its texts.
#[derive(Debug)]
pub struct Rule {
    pub id: &'static str,
    /// When it fires, in one line.
    pub summary: &'static str,
    /// What it means, why it costs, and what looks like it but is healthy.
    pub explanation: &'static str,
    /// How to fix it in general. A finding's own fix fits the machine at hand.
    pub remedy: &'static str,
    /// It reports an effect, and so is listed after every cause.
    pub symptom: bool,
    pub topic: Topic,
    /// What its findings usually call for.
    pub action: Action,
    /// It is about what changes while a machine runs, so `busbw watch` checks it.
    pub watched: bool,
    pub check: fn(&Context<'_>) -> Outcome,
}

impl Rule {
    /// Checks it, and completes its findings and needs with what holds for all of them.
    pub fn apply(&self, context: &Context<'_>) -> Outcome {
        let mut outcome = (self.check)(context);
        wsl::adapt(self.id, &mut outcome, context);
        if matches!(self.topic, Topic::LinkRate | Topic::LinkErrors | Topic::Congestion | Topic::Cabling) {
            naming::complete(context.cluster, &mut outcome.findings);
        }
        for finding in &mut outcome.findings {
            (finding.rule, finding.topic, finding.is_symptom) = (self.id, self.topic, self.symptom);
            finding.action = self.action_for(finding);
            finding.confirm = finding.confirm.take().map(|probe| probe.for_vendor(context.vendor(finding.host)));
        }
        for gap in &mut outcome.gaps {
            gap.need = gap.need.clone().for_vendor(context.vendor(gap.host));
        }
        outcome
    }

    /// Nothing is changed on a mere possibility, and no node is drained for a warning.
    fn action_for(&self, finding: &Finding) -> Option<Action> {
        Some(match finding.action.unwrap_or(self.action) {
            _ if !finding.is_alarm() => return None,
            _ if finding.confidence == Confidence::Possible => Action::Investigate,
            Action::Drain if finding.severity != Severity::Error => Action::Investigate,
            action => action,
        })
    }
}
