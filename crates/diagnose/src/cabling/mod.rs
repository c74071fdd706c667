//! Sets a fabric's cables against its plan and against each other, and ties findings to cables.

pub mod naming;
pub mod plan;
pub mod plan_labels;
pub mod speeds;
pub mod uplinks;
