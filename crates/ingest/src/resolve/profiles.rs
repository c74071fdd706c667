//! Gives the inspector's processes their ranks, and tells the job where each profiled rank runs.

use std::sync::Arc;

use busbw_model::{
    Fact,
    place::{Place, Process},
    profile::{Profile, Profiler},
};
use itertools::Itertools;

use super::Fragment;

const FULL_NODE: u32 = 8;

pub fn resolve(fragments: &mut [Fragment]) {
    let whole_job = whole_job(fragments);
    for job in fragments.iter_mut().map(|fragment| &mut fragment.evidence.job) {
        for profile in &mut job.profiles {
            if let Some(group) = profile.groups.iter().find(|group| group.member.is_some() && group.name == whole_job) {
                (profile.rank, profile.rank_count) = (group.member, group.size);
                job.rank_count = Fact::maybe(group.size, &profile.source("its largest communicator"));
            }
            // Where a process sees only some of a node's GPUs, its device number is not the driver's index.
            let gpu = profile.gpu.as_ref().filter(|gpu| gpu.visible >= FULL_NODE).map(|gpu| gpu.device);
            let place = Place { host: profile.host.clone(), pid: profile.pid, gpu, bus_id: None };
            job.processes.push(Process { rank: profile.rank, local_rank: None, place, file: profile.file.clone() });
        }
    }
}

/// The inspector numbers ranks within a communicator. This is the one that holds every process, if any may.
fn whole_job(fragments: &[Fragment]) -> Option<Arc<str>> {
    let jobs = || fragments.iter().map(|fragment| &fragment.evidence.job);
    let inspected = jobs().flat_map(|job| &job.profiles).filter(|it| it.profiler == Profiler::Inspector).collect_vec();
    let largest = |profile: &Profile| profile.groups.iter().map(|group| (group.size, group.name.clone())).max();
    let (size, name) = inspected.iter().filter_map(|profile| largest(profile)).all_equal_value().ok()?;
    let is_any_larger =
        jobs().any(|job| job.rank_count.value() > size || job.recordings.iter().any(|it| Some(it.rank) >= size));
    name.filter(|_| !is_any_larger)
}
