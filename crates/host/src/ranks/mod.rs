//! Finds the ranks of running jobs in `/proc`, and reads what they let an onlooker see.

pub mod dumps;
mod jobs;
mod label;
pub mod logs;
mod process;
pub mod ras;

use std::{sync::mpsc, thread, time::Duration};

pub use self::{
    jobs::{Rank, RunningJob},
    process::Process,
};

/// The result of `work`, unless it takes longer than `limit`, as on a file system that hangs. It is then left behind.
pub fn within<T: Send + 'static>(limit: Duration, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || sender.send(work())).ok()?;
    receiver.recv_timeout(limit).ok()
}
