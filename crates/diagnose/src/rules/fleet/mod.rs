//! A machine beside its peers, and beside its own past.

mod bandwidth_drift;
mod bandwidth_drop;
mod burn_in_fault;
mod config_differs;
mod corrupt_runs;
mod criteria_unmet;
mod decline;
mod fabric_fault;
mod failed_node;
mod failed_runs;
mod fewer_gpus;
mod lapse;
mod latest_run_failed;
mod latest_run_faulty;
mod low_level;
mod rail_fallback;
mod recorded;
mod slow_at_scale;
mod slow_at_some_sizes;
mod slow_at_times;
mod slow_fleet;
mod slow_node;
mod slow_port;

use crate::{
    finding::{Finding, Suspicion},
    fleet::Comparison,
    rule::Rule,
};

pub static RULES: &[&Rule] = &[
    &config_differs::RULE,
    &fewer_gpus::RULE,
    &failed_node::RULE,
    &slow_node::RULE,
    &slow_at_times::RULE,
    &slow_at_some_sizes::RULE,
    &slow_port::RULE,
    &fabric_fault::RULE,
    &rail_fallback::RULE,
    &corrupt_runs::RULE,
    &failed_runs::RULE,
    &slow_fleet::RULE,
    &slow_at_scale::RULE,
    &burn_in_fault::RULE,
    &criteria_unmet::RULE,
    &latest_run_failed::RULE,
    &latest_run_faulty::RULE,
    &bandwidth_drop::RULE,
    &bandwidth_drift::RULE,
];

/// One search finds all of a fleet's suspects, and each rule takes those that it is about.
fn suspects(fleet: &Comparison<'_>, is_wanted: fn(&Suspicion) -> bool) -> impl Iterator<Item = Finding> {
    fleet.suspects.iter().filter(move |finding| finding.suspicion.as_ref().is_some_and(is_wanted)).cloned()
}
