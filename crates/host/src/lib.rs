//! Reads the machine that busbw runs on, and runs whatever can hang in child processes.

pub mod binding;
pub mod capture;
pub mod channel;
pub mod child;
mod disk;
pub mod fabric;
pub mod libraries;
pub mod locality;
pub mod network;
pub mod nvml;
pub mod program;
pub mod ranks;
pub mod redact;
