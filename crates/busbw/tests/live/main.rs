//! Drives the real binary against a synthetic `/sys` and the test library, which stands in for
//! the drivers and NCCL.

mod acting;
mod capture;
mod cluster;
mod collectives;
mod drop_in;
mod fabric;
mod faults;
mod gate;
mod history;
mod history_dates;
mod history_failures;
mod history_file;
mod job;
mod launchers;
mod links;
mod machines;
mod nightly;
mod ranks;
mod rig;
mod saving;
mod secrets;
mod stored;
mod stored_names;
mod trees;
mod watch;
