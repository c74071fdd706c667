//! Runs batches of benchmarks, keeps their results, and notices the nodes that die meanwhile.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use busbw_diagnose::fleet::{Fleet, GpuPlace, Placement, Survey, rounds::Batch};
use busbw_model::{HostName, Variables};
use busbw_stored::{
    cluster::{ClusterRecord, Entry, Run},
    results::{Failure, FailureKind, Member, Results, SavedResults},
};
use hmac_sha256::Hash;
use itertools::Itertools;

use super::{
    ClusterError, News, Session, burn_in,
    dispatcher::{Node, in_parallel, json_in},
    steps::{OVER_NETWORK, Place, Steps, Workload},
};

/// A launch may take this many times the deadline for one step.
const PATIENCE: u32 = 10;
/// After this many failures in one stage, the same nodes are not tried again in it. Each may cost a deadline.
const MOST_FAILURES: usize = 2;

/// One benchmark to launch.
pub(super) struct Launch {
    /// Its file in the folder.
    name: String,
    /// Positions in `Session::nodes`, each with its GPUs' addresses.
    placements: Vec<(usize, Vec<String>)>,
    pub ranks: Vec<Member>,
    /// Its nodes share NVLink, and yet it is to load their adapters.
    is_for_network: bool,
}

impl Session<'_> {
    /// The fleet as the planner should see it.
    pub(super) fn fleet(&self) -> Fleet {
        let Survey { mut fleet, names, .. } = Survey::of(&self.cluster);
        for (node, name) in fleet.nodes.iter_mut().zip(names) {
            node.is_lost |= self.set_aside.contains(name) || !self.positions.contains_key(name);
        }
        fleet
    }

    /// Runs the batches one after another. Returns the nodes of the runs that failed.
    pub(super) fn stage(
        &mut self,
        title: &str,
        workload: Workload<'_>,
        batches: &[Batch],
    ) -> Result<BTreeSet<HostName>, ClusterError> {
        let survey = Survey::of(&self.cluster);
        let launch = |placements: &Vec<Placement>| self.launch(title, &survey, placements);
        let batches = batches.iter().map(|batch| batch.iter().filter_map(launch).collect_vec()).collect_vec();
        let total = batches.iter().map(Vec::len).sum();
        if total > 0 {
            (self.tell)(News::Stage { title, launches: total });
        }
        let mut failures = HashMap::<Vec<usize>, usize>::new();
        for batch in batches {
            let is_wanted = |launch: &Launch| {
                let is_alive = launch.ranks.iter().all(|rank| !self.cluster.job.lost_hosts.contains_key(&rank.host));
                is_alive && failures.get(&launch.nodes()).is_none_or(|&count| count < MOST_FAILURES)
            };
            let batch = batch.into_iter().filter(is_wanted).collect_vec();
            let runs: Vec<_> = in_parallel(&batch, |it| self.result(it, workload)).into_iter().try_collect()?;
            self.take_in(&batch, &runs)?;
            let failed = batch.iter().zip(&runs).filter(|(_, run)| run.failure.is_some());
            failed.for_each(|(launch, _)| *failures.entry(launch.nodes()).or_default() += 1);
        }
        Ok(failures.into_keys().flatten().map(|node| self.nodes[node].name.clone()).collect())
    }

    pub(super) fn launch(&self, title: &str, survey: &Survey<'_>, planned: &[Placement]) -> Option<Launch> {
        let (mut placements, mut ranks) = (Vec::new(), Vec::new());
        for placement in planned {
            let (host, machine, first) = (survey.names[placement.node], survey.machines[placement.node]?, ranks.len());
            for device in placement.gpus.iter() {
                let GpuPlace { bus_id, index } = survey.gpu(placement.node, device);
                let name = machine.gpus.iter().find(|gpu| gpu.bus_id == bus_id)?.model().unwrap_or("GPU");
                let (rank, host, gpu) = (ranks.len() as u32, host.clone(), name.to_owned());
                ranks.push(Member { rank, group: 0, host, pid: 0, device, index, bus_id: bus_id?, gpu });
            }
            placements
                .push((*self.positions.get(host)?, ranks[first..].iter().map(|it| it.bus_id.to_string()).collect()));
        }
        let digest = Hash::hash(ranks.iter().map(|rank| format!("{} {}", rank.host, rank.bus_id)).join(" ").as_bytes());
        let stage = title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).join("-");
        let is_rail = planned.iter().all(|it| it.gpus.iter().count() == 1);
        let has_rack_links =
            |it: &Placement| survey.machines[it.node].is_some_and(|host| host.nvlink_domains().next().is_some());
        Some(Launch {
            is_for_network: planned.len() > 1
                && (is_rail || title == burn_in::STAGE)
                && planned.iter().any(has_rack_links),
            name: format!("{stage}/{}-{}.json", ranks.first()?.host, hex::encode(&digest[..4])),
            placements,
            ranks,
        })
    }

    /// The result that an earlier run left, or else a new one. A failure is always tried again.
    fn result(&self, launch: &Launch, workload: Workload<'_>) -> Result<Run, ClusterError> {
        if let Some(ClusterRecord { entry: Entry::Run(run @ Run { failure: None, .. }), .. }) =
            self.folder.read(&launch.name)
        {
            (self.tell)(News::Launched { is_reused: true });
            return Ok(run);
        }
        let run = self.measure(launch, workload);
        self.folder.record(&launch.name, Entry::Run(run.clone()))?;
        (self.tell)(News::Launched { is_reused: false });
        Ok(run)
    }

    fn measure(&self, launch: &Launch, workload: Workload<'_>) -> Run {
        let planned = Run { ranks: launch.ranks.clone(), collectives: workload.collectives.to_vec(), ..Run::default() };
        let route = launch.is_for_network.then(|| (OVER_NETWORK.0.to_owned(), OVER_NETWORK.1.to_owned()));
        match self.start(launch, Duration::ZERO, |steps, gpus, place| steps.bench(workload, gpus, place)) {
            Ok(results) => Run {
                variables: Variables::shareable(&self.dispatcher.options.variables).into_iter().chain(route).collect(),
                library_version: results.environment.library_version,
                sweeps: results.sweeps,
                failure: results.failure,
                ..planned
            },
            Err(failure) => Run { failure: Some(*failure), ..planned },
        }
    }

    /// Runs a benchmark that is meant to take `time`, and returns its first node's results.
    pub(super) fn start(
        &self,
        launch: &Launch,
        time: Duration,
        command: impl Fn(Steps<'_>, &[String], Place<'_>) -> Vec<String> + Sync,
    ) -> Result<Results, Box<Failure>> {
        let options = self.dispatcher.options;
        let limit = options.timeout * PATIENCE + time;
        let start = |node: &Node, place: Place<'_>| {
            let steps = Steps { is_for_network: launch.is_for_network, ..self.dispatcher.steps(&node.program) };
            let words = command(steps, &launch.placements[place.process].1, place);
            // The status is that of one run's verdict, which the report on all runs replaces.
            let ended =
                options.launcher.start(&node.host, &words, None, limit).map_err(|why| (FailureKind::Crash, why))?;
            json_in::<SavedResults>(&ended.stdout).map(|saved| saved.results).ok_or_else(|| {
                let could_not_begin = ended.status.is_some_and(|status| status.code() == Some(2));
                let why = options.launcher.failure(&ended, limit).unwrap_or_else(|| "no result".into());
                (
                    if could_not_begin { FailureKind::Setup } else { FailureKind::Crash },
                    format!("on {}: {why}", node.host),
                )
            })
        };
        let nodes = launch.placements.iter().map(|(node, _)| &self.nodes[*node]).collect_vec();
        self.dispatcher.meet(&nodes, start).swap_remove(0).map_err(|(kind, why)| Box::new(Failure::new(kind, why)))
    }

    /// Asks the nodes of failed runs whether they still answer.
    pub(super) fn notice_losses(&mut self, doubted: Vec<usize>) -> Result<(), ClusterError> {
        let obstacles = in_parallel(&doubted, |&node| self.dispatcher.obstacle(&self.nodes[node].host));
        for (node, why) in doubted.into_iter().zip(obstacles).filter_map(|(node, why)| Some((node, why?))) {
            self.lose(self.nodes[node].name.clone(), format!("it stopped answering during the run; {why}"))?;
        }
        Ok(())
    }

    fn take_in(&mut self, batch: &[Launch], runs: &[Run]) -> Result<(), ClusterError> {
        let failed = || batch.iter().zip(runs).filter_map(|(launch, run)| Some((launch, run.failure.as_ref()?)));
        self.notice_losses(failed().flat_map(|(launch, _)| launch.nodes()).collect())?;
        let cannot_begin = failed().filter(|(_, failure)| failure.kind.is_setup()).count();
        if let Some((_, failure)) =
            failed().next().filter(|_| cannot_begin == runs.len() && self.cluster.measurements.is_empty())
        {
            return Err(ClusterError::NoBenchmark(failure.message.clone()));
        }
        for (launch, run) in batch.iter().zip(runs) {
            let added = busbw_ingest::capture::cluster::evidence(&launch.name, &Entry::Run(run.clone()));
            self.cluster.measurements.extend(added.measurements);
        }
        Ok(())
    }
}

impl Launch {
    pub fn nodes(&self) -> Vec<usize> {
        self.placements.iter().map(|(node, _)| *node).collect()
    }
}
