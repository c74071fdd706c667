//! Scores the doctor on simulated slow jobs. It sees their traces or dumps and the ranks' hosts, and nothing else.

pub mod files;
pub mod job;

use busbw_diagnose::doctor::{Policy, diagnose};
use itertools::Itertools;

use self::{
    files::{Files, host_of, record},
    job::{Fault, Random, Training},
};

const MISSING: f64 = 0.1;
const COST: f64 = 0.05;

#[derive(Clone, Copy, Debug, Default)]
pub struct Score {
    pub runs: usize,
    /// Faulty runs in which each straggler left a file, as did at least as many sound ranks of its stage.
    pub decidable: usize,
    /// Of those, the ones in which each was named with its host.
    pub right: usize,
    /// Of those, the ones in which each rule was the right one too.
    pub right_cause: usize,
    /// Runs, decidable or not, that accused an innocent rank or host.
    pub innocent: usize,
    /// Of as many healthy runs.
    pub false_alarms: usize,
}

/// Runs so many jobs, each once healthy and once with stragglers: one in even runs, and two in odd ones.
pub fn score(ranks: u32, files: Files, runs: usize) -> Score {
    let steps = if files == Files::Traces { 5 } else { 20 };
    let mut score = Score { runs, ..Score::default() };
    for seed in 0..runs {
        let mut random = Random(seed + 100_000 * ranks as usize, 0);
        let mut job = any_layout(ranks, &mut random);
        let healthy = diagnose(&record(&job, files, steps, MISSING, &mut random), &Policy::default());
        score.false_alarms += usize::from(healthy.findings.iter().any(|it| it.is_alarm()));

        let guilty = (0..=seed % 2).map(|_| random.below(ranks)).unique().collect_vec();
        let fault = |&rank: &u32| match random.below(2) {
            0 => job.costing(COST, |size| Fault::Host(rank, 2e6 * size)),
            _ => job.costing(COST, |size| Fault::Gpu(rank, size)),
        };
        job.faults = guilty.iter().map(fault).collect();
        let cluster = record(&job, files, steps, MISSING, &mut random);
        let findings = diagnose(&cluster, &Policy::default()).findings;
        let hosts = guilty.iter().map(|&rank| host_of(rank)).collect_vec();
        score.innocent += usize::from(findings.iter().any(|it| {
            it.accused_ranks().iter().any(|rank| !guilty.contains(rank))
                || it.accused_hosts().iter().any(|host| !hosts.contains(host))
        }));

        let dumped = cluster.job.recordings.iter().map(|it| it.rank);
        let seen = dumped.chain(cluster.job.profiles.iter().filter_map(|it| it.rank)).collect_vec();
        let in_stage = |ranks: &[u32], of| ranks.iter().filter(|&&it| job.stage_of(it) == job.stage_of(of)).count();
        let has_peer = |rank| in_stage(&seen, rank) >= 2 * in_stage(&guilty, rank);
        if guilty.iter().all(|&rank| seen.contains(&rank) && has_peer(rank)) {
            let rule = |rank| {
                let naming = findings.iter().find(|it| it.accused_ranks().contains(&rank));
                naming.filter(|it| it.accused_hosts().contains(&&host_of(rank))).map(|it| it.rule)
            };
            let wanted =
                |fault: &Fault| if matches!(fault, Fault::Host(..)) { "straggler-cpu" } else { "straggler-gpu" };
            score.decidable += 1;
            score.right += usize::from(guilty.iter().all(|&rank| rule(rank).is_some()));
            score.right_cause +=
                usize::from(guilty.iter().zip(&job.faults).all(|(&rank, it)| rule(rank) == Some(wanted(it))));
        }
    }
    score
}

fn any_layout(ranks: u32, random: &mut Random) -> Training {
    let tensor = 1 << random.below(4);
    let stages = (1 << random.below(4)).min(ranks / tensor);
    Training::new(tensor, stages, ranks / tensor / stages, random)
}
