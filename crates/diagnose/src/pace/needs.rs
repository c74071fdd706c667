//! What the evidence of a job's steps lacks, and how to record it.

use super::{Evidence, FEWEST_STEPS, Pace};
use crate::{
    finding::{Need, Probe},
    wording::listing,
};

pub fn profile() -> Probe {
    Probe::steps("record five steps on every rank with torch.profiler, and give busbw the traces")
}

pub fn more_steps() -> Need {
    Need::new(format!("{FEWEST_STEPS} or more steps of every rank"), profile())
}

pub fn durations() -> Need {
    let how = "run the job with TORCH_NCCL_ENABLE_TIMING=1 and dump again, or record five steps with torch.profiler";
    Need::new("how long each call took", Probe::steps(how))
}

/// To rule out a late host.
pub fn for_hosts(pace: &Pace) -> Option<Need> {
    let unseen: Vec<_> = pace.unseen().collect();
    if !pace.has_enough_steps() {
        Some(more_steps())
    } else if pace.has_untraced_delay {
        Some(Need { what: "why some ranks make their calls late".into(), ..durations() })
    } else if !unseen.is_empty() {
        let what = format!("the steps of {} of the {} ranks ({})", unseen.len(), pace.rank_count, listing(&unseen));
        Some(Need::new(what, Probe::steps("copy every rank's trace or dump into one folder")))
    } else {
        None
    }
}

/// To rule out a slow GPU or link.
pub fn for_calls(pace: &Pace) -> Option<Need> {
    (pace.evidence == Evidence::UntimedDumps).then(durations).or_else(|| for_hosts(pace))
}
