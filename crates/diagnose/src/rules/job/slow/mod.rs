//! Why a job that runs is slower than it could be.

pub mod rotating_pauses;
pub mod slow_collectives;
pub mod steps_slowed;
pub mod stragglers;

use busbw_model::Micros;

use crate::{
    context::Context,
    finding::{Finding, Need, Severity},
    outcome::Outcome,
    pace::Pace,
};

/// A larger share of a step is an error, and a smaller one a warning.
const CLEARLY_SLOWER: f64 = 0.2;

fn severity(pace: &Pace, cost: Micros) -> Severity {
    if cost / pace.step >= CLEARLY_SLOWER { Severity::Error } else { Severity::Warning }
}

/// `lacks` tells what the evidence would need before the rule may pass.
fn of_timed_job(
    context: &Context<'_>,
    lacks: fn(&Pace) -> Option<Need>,
    find: impl FnOnce(&Pace) -> Vec<Finding>,
) -> Outcome {
    let Some(pace) = &context.pace else { return Outcome::NOT_APPLICABLE };
    let findings = find(pace);
    match lacks(pace).filter(|_| findings.is_empty()) {
        Some(need) => Outcome::needs(need.what, need.probe),
        None => Outcome::of(findings),
    }
}
