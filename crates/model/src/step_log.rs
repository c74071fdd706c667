//! The times of steps, as a training program prints them.

use std::sync::Arc;

use crate::Source;

/// Steps in a row that were meant to do equal work: a restart or another batch size begins a new one.
#[derive(Clone, Debug, PartialEq)]
pub struct StepLog {
    pub file: Arc<str>,
    pub measure: StepMeasure,
    /// The first of its lines.
    pub source: Source,
    pub steps: Vec<LoggedStep>,
}

/// What the program prints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepMeasure {
    /// The time of a step, or the mean since the line before.
    Time,
    /// Tokens or samples a second. Its inverse compares as a time does.
    Throughput,
    /// A progress bar's running average, which spreads a pause over many steps.
    SmoothedTime,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoggedStep {
    pub number: u32,
    pub line: u32,
    /// For a step, or with [`StepMeasure::Throughput`] for a token or a sample.
    pub seconds: f32,
    /// The log speaks of an evaluation, a checkpoint or other such work just before or after it.
    pub is_beside_other_work: bool,
}
