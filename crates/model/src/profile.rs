//! How long a rank's steps and calls took, from PyTorch's profiler or NCCL's inspector.

use std::sync::Arc;

use crate::{Bytes, Collective, HostName, Micros, RankList, Source};

/// What one file timed of one process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub profiler: Profiler,
    pub file: Arc<str>,
    /// In the whole job.
    pub rank: Option<u32>,
    pub rank_count: Option<u32>,
    pub host: Option<HostName>,
    pub pid: Option<u32>,
    /// `None` if no kernel ran, or if the file does not name GPUs.
    pub gpu: Option<ProfiledGpu>,
    pub groups: Vec<ProfiledGroup>,
    /// In order. The inspector knows of no steps.
    pub steps: Vec<ProfiledStep>,
    /// Those that finished, step by step.
    pub calls: Vec<TimedCall>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Profiler {
    #[default]
    PyTorch,
    Inspector,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProfiledGpu {
    pub name: String,
    /// The CUDA or HIP device number.
    pub device: u32,
    /// How many GPUs the process saw.
    pub visible: u32,
}

/// A process group or a communicator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ProfiledGroup {
    /// `None` stands for all calls whose group the trace does not tell.
    pub name: Option<Arc<str>>,
    /// What the program calls it, such as `tensor`.
    pub description: Option<Arc<str>>,
    pub members: Option<RankList>,
    pub size: Option<u32>,
    pub node_count: Option<u32>,
    /// This process's number within it.
    pub member: Option<u32>,
    /// The host itself does the work, as with Gloo, and no GPU.
    pub is_on_host: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProfiledStep {
    pub number: u32,
    pub length: Micros,
    /// How long the GPU ran anything but collectives. `None` if the trace has no kernels.
    pub computing: Option<Micros>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimedCall {
    /// A position in [`Profile::groups`].
    pub group: u32,
    /// A send, a receive or a batch of them is [`Collective::Sendrecv`].
    pub collective: Collective,
    /// The other end of a send or a receive, by its number in the group.
    pub peer: Option<u32>,
    /// As nccl-tests counts it: the whole result of an all-gather.
    pub size: Option<Bytes>,
    pub position: CallPosition,
    /// Waiting for the other members included.
    pub duration: Micros,
    /// The part of it during which neither computing nor an earlier call ran.
    pub exposed: Micros,
}

/// What pairs a call with those of the group's other members.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallPosition {
    /// It was made in the step of this number.
    InStep(u32),
    /// NCCL counts a communicator's calls of each kind. The time is when the record was written, by the host's clock.
    Counted { sequence: u32, written: Micros },
}

impl Profile {
    /// These files have no lines worth quoting, so the caller words the quote.
    pub fn source(&self, quote: &str) -> Source {
        Source::new(self.file.clone(), None, quote)
    }
}
