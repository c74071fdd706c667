//! A node's curve has a dip that its peers' have not.

use super::lapse;
use crate::{
    finding::{Action, Topic},
    fleet::Comparison,
    outcome::Outcome,
    rule::Rule,
};

pub static RULE: Rule = Rule {
    id: "slow-at-some-sizes",
    summary: "a node of a fleet is far slower than the others at some message sizes",
    explanation: "Jobs send messages of all sizes, so `busbw cluster report` compares the whole curve from 1 MiB up. It names \
        a node that is 40% below the median at two sizes in a row, or at a third of it at one. Another NCCL version, \
        variable or tuner often does that.",
    remedy: "Compare the node's NCCL version and variables with the others', then run `sudo busbw --measure` on it.",
    symptom: true,
    topic: Topic::Fleet,
    action: Action::Investigate,
    watched: false,
    check: |context| context.fleet.map_or(Outcome::NOT_APPLICABLE, check),
};

fn check(fleet: &Comparison<'_>) -> Outcome {
    Outcome::of(fleet.slow_at_some_sizes().iter().map(|it| lapse::finding(fleet, it)))
}
