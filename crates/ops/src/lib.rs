//! Work that takes several steps or processes.

#![forbid(unsafe_code)]

pub mod bench;
pub mod cluster;
pub mod history;
pub mod job;
pub mod live;
pub mod tune;
pub mod watch;
pub mod worker;
