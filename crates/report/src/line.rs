//! The doctor's answer in one line, fit for a scheduler's drain reason.

use busbw_diagnose::doctor::Diagnosis;

use crate::{answer, terminal::printable};

/// sinfo and Kubernetes' conditions cut a longer one short.
const MOST_CHARACTERS: usize = 200;

/// `VERDICT: ...`, or `VERDICT (drain): RULE: ...` for an error of the node's own.
pub fn line(diagnosis: &Diagnosis) -> String {
    let alarms = || diagnosis.findings.iter().filter(|finding| finding.is_alarm());
    let own = diagnosis.faults_of_hosts().next();
    let text = match own.or(alarms().next()) {
        Some(lead) => {
            let more = Some(alarms().count() - 1).filter(|&more| more > 0).map(|more| format!(" (and {more} more)"));
            format!("{}: {}{}", lead.rule, lead.message, more.unwrap_or_default())
        }
        None => answer::summary(diagnosis),
    };
    let line = printable(&format!("{}{}: {text}", diagnosis.verdict, if own.is_some() { " (drain)" } else { "" }));
    // scontrol takes quotes off a reason, and a shell would run what is in backticks.
    let plain = line.chars().filter(|c| !matches!(c, '"' | '`')).map(|c| if c.is_whitespace() { ' ' } else { c });
    plain.take(MOST_CHARACTERS).chain(['\n']).collect()
}
