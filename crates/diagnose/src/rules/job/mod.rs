//! Why a job failed, where the reason is its program, its launch or its scheduler and not the links.

mod application_error;
mod collective_mismatch;
mod collective_stalled;
mod culprits;
mod gpu_out_of_memory;
mod gpu_stuck;
mod launch_failed;
pub(super) mod meeting;
mod node_failed;
mod rank_killed;
mod rank_late;
mod recorded;
mod rendezvous_failed;
pub(super) mod shared_memory;
mod slow;
mod watched;

pub(super) use culprits::{at_time, who};

use crate::{context::Context, finding::Finding, outcome::Outcome, rule::Rule, rules::situation::has_job_output};

pub static RULES: &[&Rule] = &[
    &node_failed::RULE,
    &gpu_out_of_memory::RULE,
    &launch_failed::RULE,
    &application_error::RULE,
    &rank_killed::RULE,
    &collective_mismatch::RULE,
    &gpu_stuck::RULE,
    &rank_late::RULE,
    &rendezvous_failed::RULE,
    &collective_stalled::RULE,
    &slow::stragglers::ON_HOST,
    &slow::stragglers::ON_GPU,
    &slow::rotating_pauses::RULE,
    &slow::slow_collectives::RULE,
    &slow::steps_slowed::RULE,
];

/// These rules ask why a job failed, so one that did not is none of their business.
fn of_failed_job(context: &Context<'_>, find: fn(&Context<'_>) -> Option<Finding>) -> Outcome {
    match has_job_output(context.cluster).then(|| find(context)).flatten() {
        Some(finding) => Outcome::of([finding]),
        None if context.course.has_failed() => Outcome::PASSED,
        None => Outcome::NOT_APPLICABLE,
    }
}
