//! Completes who wrote each of a job's lines, from where each rank runs.

use std::collections::HashMap;

use busbw_model::{Cluster, Origin};
use itertools::Itertools;

/// Gives a line with a rank its host, and one with a host and a process its rank, and files it under that host.
pub fn resolve(cluster: &mut Cluster) {
    let ranks_of_processes = super::places::resolve(cluster);
    let positions: HashMap<_, _> = cluster.hosts.iter().enumerate().map(|(at, host)| (host.name.clone(), at)).collect();
    let filed = cluster.hosts.iter_mut().map(|host| host.job_events.drain()).collect_vec();
    for (position, events) in filed.into_iter().enumerate() {
        for (event, mut seen) in events {
            let Origin { host, rank, pid } = seen.origin;
            // The host that a line was filed under has the one spelling of its name.
            let named = host.and(cluster.hosts[position].name.clone());
            let rank = rank.or_else(|| ranks_of_processes.get(&(named.clone()?, pid?)).copied());
            let host = rank.and_then(|rank| cluster.job.places.get(&rank)?.host.clone()).or(named);
            let position = host.as_ref().and_then(|_| positions.get(&host)).copied().unwrap_or(position);
            seen.origin = Origin { rank, host, pid };
            cluster.hosts[position].job_events.add(event, seen);
        }
    }
    cluster.hosts.retain(|host| *host != busbw_model::Machine::default());
}

#[cfg(test)]
mod tests {
    use busbw_model::JobEvent;

    use crate::read_text;

    const TWO_HOSTS: &str = "\
n1:10:10 [0] NCCL INFO comm 0x1 rank 1 nranks 2 cudaDev 0 busId 18000 - Init COMPLETE
n1:10:10 [0] NCCL INFO comm 0x2 rank 0 nranks 4 cudaDev 0 busId 18000 - Init COMPLETE
n2:20:20 [0] NCCL INFO comm 0x2 rank 1 nranks 4 cudaDev 0 busId 18000 - Init COMPLETE
";

    /// The host that holds the only error, then the host and rank of its origin.
    fn origin_of(error: &str) -> (Option<String>, Option<String>, Option<u32>) {
        let cluster = read_text("job.log", &format!("{TWO_HOSTS}{error}"));
        let host = cluster.hosts.iter().find(|host| host.job_events.has(JobEvent::TooFewGpus)).unwrap();
        let origin = &host.job_events.iter().next().unwrap().1.origin;
        (host.name.as_ref().map(ToString::to_string), origin.host.as_ref().map(ToString::to_string), origin.rank)
    }

    #[test]
    fn an_error_goes_to_its_rank_s_host_and_not_to_the_host_that_spoke_last() {
        let n1 = || Some("n1".to_owned());
        assert_eq!(origin_of("[rank0]: RuntimeError: CUDA error: invalid device ordinal"), (n1(), n1(), Some(0)));
        assert_eq!(origin_of("n1:10:11 [0] a.cc:1 NCCL WARN invalid device ordinal"), (n1(), n1(), Some(0)));
    }

    #[test]
    fn an_unknown_origin_stays_unknown() {
        assert_eq!(origin_of("RuntimeError: CUDA error: invalid device ordinal"), (None, None, None));
        assert_eq!(origin_of("[rank3]: RuntimeError: CUDA error: invalid device ordinal"), (None, None, Some(3)));
    }
}
