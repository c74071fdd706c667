//! A machine beside its own past: baselines, steps and slides, and what else changed.

mod changes;
#[cfg(test)]
pub(crate) mod simulation;
mod state;
mod trend;

use std::time::Duration;

use busbw_model::{
    Bandwidth, Evidence,
    history::{History, Series},
};
pub use changes::{Change, Comparison, changes};
use jiff::Timestamp;
pub use state::{run_of, setup_of, state_of};
pub use trend::{Baseline, Decline, FEWEST_RUNS, Trend};

use crate::{
    doctor::{Context, Diagnosis, Unchecked, Verdict},
    rules::OVER_TIME,
};

/// One series with its judgement; `None` if it has too little history.
pub type Judged<'a> = (&'a Series, Option<Trend>);

pub fn judge(history: &History) -> Vec<Judged<'_>> {
    history.series.iter().map(|series| (series, Trend::of(series, history.threshold))).collect()
}

/// When a series stops counting as current.
#[derive(Clone, Copy, Debug)]
pub struct MaxAge {
    pub now: Timestamp,
    pub age: Duration,
}

/// Judges the latest run of each series in the evidence's history.
///
/// A young series that nobody has continued does not keep the whole inconclusive.
pub fn check(evidence: &Evidence, max_age: Option<MaxAge>) -> Diagnosis {
    let context = Context::new(evidence);
    let judged = judge(&evidence.history);
    let (known, young): (Vec<_>, Vec<_>) = judged.iter().partition(|(_, trend)| trend.is_some());
    let is_stale = |series: &Series| {
        max_age.is_some_and(|max| max.now.duration_since(series.latest().at).as_secs_f64() > max.age.as_secs_f64())
    };
    let stale: Vec<_> = known.iter().map(|(series, _)| *series).filter(|series| is_stale(series)).collect();
    let mut needs: Vec<_> = stale
        .iter()
        .map(|series| format!("a newer run of {series}; the latest is from {}", series.latest().at))
        .chain(young.iter().map(|(series, _)| lack(series)))
        .collect();
    if judged.is_empty() {
        needs.push("recorded runs: `busbw history record`".into());
    }
    let newest = |part: &[&Judged<'_>]| part.iter().map(|(series, _)| series.latest().at).max();
    let is_thin = known.is_empty() || !stale.is_empty() || newest(&young) > newest(&known);

    let (mut findings, mut passed, mut unchecked) = (Vec::new(), Vec::new(), Vec::new());
    for rule in OVER_TIME {
        let found = rule.apply(&context).into_findings();
        if found.is_empty() && !is_thin {
            passed.push(rule.id);
        }
        findings.extend(found);
        unchecked.extend(needs.iter().map(|needs| Unchecked { rule: rule.id, needs: needs.clone() }));
    }
    findings.sort_by_key(|finding| finding.severity);
    let verdict = Verdict::of(&findings, is_thin);
    Diagnosis { verdict, findings, passed, unchecked, ignored: Vec::new(), headline: None }
}

fn lack(series: &Series) -> String {
    match series.points.len() {
        runs if runs < FEWEST_RUNS => format!("{FEWEST_RUNS} runs of {series}, which has {runs}"),
        _ => format!("stable runs of {series} without an error finding, or `busbw history baseline` to accept one"),
    }
}

/// `13% below`, `2% above` or `level with`.
pub fn standing(measured: Bandwidth, baseline: Bandwidth) -> String {
    match (100.0 * (measured / baseline - 1.0)).round() {
        0.0 => "level with".into(),
        percent => format!("{}% {}", percent.abs(), if percent < 0.0 { "below" } else { "above" }),
    }
}
