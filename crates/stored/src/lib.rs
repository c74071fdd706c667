//! The files that busbw writes and users keep: captures, results, records of clusters and processes, and histories.
//!
//! These types are the formats. A field is added with a default, and none is renamed or removed without a new
//! version and a migration, so that what any release stored opens in every later one.

#![forbid(unsafe_code)]

mod capture;
pub mod cluster;
pub mod history;
pub mod nvml;
pub mod paths;
pub mod processes;
pub mod records;
pub mod results;
mod secrets;

pub use capture::{Capture, ConfigSpace, Library, MachinePart, Process, Sample, ToolRun, Unseen};
