//! Routes, NCCL's choices, predicted bandwidth, plans and tuning, all derived from the model.
//!
//! It knows no rules, and touches no file, clock, environment or process.

#![forbid(unsafe_code)]

pub mod fabric;
pub mod plan;
pub mod prediction;
pub mod routes;
mod scenario;
pub mod topology;
pub mod tune;

pub use scenario::{Leaves, Scenario};
