//! Keeps all nodes under checked traffic, in pairs that change, until each has had its time.

use std::{collections::HashMap, time::Duration};

use busbw_diagnose::fleet::{Survey, rounds};
use busbw_model::{BusId, HostName, duration_words};
use busbw_stored::{
    cluster::{BurnIn, ClusterRecord, Entry, Stretch},
    results::{Results, SoakTick, Vitals},
};
use itertools::Itertools;

use super::{ClusterError, News, Session, dispatcher::in_parallel, trials::Launch};

pub(super) const STAGE: &str = "burn-in";
/// The most that an interruption can cost.
const LONGEST_RUN: Duration = Duration::from_secs(30 * 60);
const STRETCHES_IN_RUN: usize = 6;
/// A second broken run, with another partner, shows whose fault it is.
const MOST_BROKEN: usize = 2;

/// What a node has behind it.
#[derive(Clone, Copy, Default)]
struct Progress {
    time: Duration,
    runs: usize,
    broken: usize,
}

impl Session<'_> {
    pub(super) fn burn_in(&mut self) -> Result<(), ClusterError> {
        let wanted = self.dispatcher.options.burn_in;
        if wanted.is_zero() {
            return Ok(());
        }
        let turn = wanted.div_f64((wanted.as_secs_f64() / LONGEST_RUN.as_secs_f64()).ceil().max(2.0));
        let mut progress = HashMap::<HostName, Progress>::new();
        for name in self.folder.results().iter().filter(|name| name.starts_with(STAGE)) {
            if let Some(ClusterRecord { entry: Entry::BurnIn(run), .. }) = self.folder.read(name) {
                progress.entry(run.host.clone()).or_default().add(&run);
            }
        }
        for round in 0.. {
            let (survey, fleet) = (Survey::of(&self.cluster), self.fleet());
            let of = |node: usize| progress.get(survey.names[node]).copied().unwrap_or_default();
            let fit = fleet.nodes.iter().positions(|node| !node.is_lost).filter(|&node| of(node).broken < MOST_BROKEN);
            let (due, done): (Vec<_>, Vec<_>) = fit.partition(|&node| of(node).time < wanted);
            let Some(longest) = due.iter().map(|&node| wanted - of(node).time).max() else { break };
            let groups = rounds::for_burn_in(&fleet, &due, &done, round);
            let launches = groups.iter().filter_map(|group| self.launch(STAGE, &survey, group)).collect_vec();
            if launches.is_empty() {
                break;
            }
            let title = format!("{STAGE}, {} to go", duration_words(longest));
            (self.tell)(News::Stage { title: &title, launches: launches.len() });
            let runs = in_parallel(&launches, |launch| self.soak(launch, longest.min(turn))).concat();
            for run in runs {
                let own = progress.entry(run.host.clone()).or_default();
                own.add(&run);
                let name = format!("{STAGE}/{}-{}-{}.json", run.host, run.started_at.as_second(), own.runs);
                self.folder.record(&name, Entry::BurnIn(run))?;
            }
            let broken = launches.iter().flat_map(Launch::nodes);
            self.notice_losses(broken.filter(|&node| progress[&self.nodes[node].name].broken > 0).collect())?;
        }
        Ok(())
    }

    /// One record for each of its nodes.
    fn soak(&self, launch: &Launch, time: Duration) -> Vec<BurnIn> {
        let (started_at, time) = (jiff::Timestamp::now(), Duration::from_secs(time.as_secs_f64().ceil() as u64));
        let outcome = self.start(launch, time, |steps, gpus, place| steps.soak(time, gpus, place));
        (self.tell)(News::Launched { is_reused: false });
        let Results { soak, failure, environment, .. } =
            outcome.unwrap_or_else(|failure| Results { failure: Some(*failure), ..Results::default() });
        let failure = failure.map(|it| it.message).or(soak.is_empty().then(|| "it gave no result".to_owned()));
        let names = launch.nodes().into_iter().map(|node| &self.nodes[node].name).collect_vec();
        let record = |(at, &host): (usize, &&HostName)| {
            // The benchmark calls a host what that calls itself, which may not be the name that it was given by.
            let first_rank = launch.ranks.iter().position(|rank| rank.host == *host);
            let own_name =
                first_rank.and_then(|rank| environment.ranks.get(rank)).map(|rank| &rank.host).filter(|_| at > 0);
            BurnIn {
                host: host.clone(),
                started_at,
                partners: names.iter().filter(|&&other| other != host).map(|&other| other.clone()).collect(),
                stretches: stretches(&soak, own_name),
                failure: failure.clone(),
            }
        };
        names.iter().enumerate().map(record).collect()
    }
}

impl Progress {
    fn add(&mut self, run: &BurnIn) {
        let lengths = run.stretches.iter().map(|it| Duration::try_from_secs_f64(it.seconds).unwrap_or_default());
        self.time = lengths.fold(self.time, Duration::saturating_add);
        self.runs += 1;
        self.broken += usize::from(run.has_broken());
    }
}

/// A host's part in a soak test. `host` is `None` for that of rank 0.
fn stretches(ticks: &[SoakTick], host: Option<&HostName>) -> Vec<Stretch> {
    // The ticks' counts run from the start of the test.
    let (mut start, mut counted) = (0.0, HashMap::<BusId, [u64; 2]>::new());
    let stretch = |ticks: &[SoakTick]| {
        let end = ticks[ticks.len() - 1].seconds;
        let mut stretch = Stretch {
            seconds: end - std::mem::replace(&mut start, end),
            busbw_gbs: ticks.iter().map(|tick| tick.busbw_gbs).min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default(),
            wrong: ticks.iter().map(|tick| tick.wrong).sum(),
            ..Stretch::default()
        };
        for gpu in ticks.iter().flat_map(|tick| &tick.gpus).filter(|gpu| gpu.host.as_ref() == host) {
            add_reading(&mut stretch, gpu, counted.entry(gpu.bus_id).or_default());
        }
        stretch
    };
    ticks.chunks(ticks.len().div_ceil(STRETCHES_IN_RUN).max(1)).map(stretch).collect()
}

/// `counted` has the GPU's retrains and errors so far.
fn add_reading(stretch: &mut Stretch, gpu: &Vitals, counted: &mut [u64; 2]) {
    let totals = [gpu.retrains.unwrap_or(0).max(counted[0]), gpu.errors.unwrap_or(0).max(counted[1])];
    let [retrains, errors] = [totals[0] - counted[0], totals[1] - counted[1]];
    *counted = totals;
    stretch.celsius = stretch.celsius.max(gpu.celsius);
    stretch.retrains += retrains;
    stretch.errors += errors;
    stretch.throttled.extend(gpu.throttled.iter().cloned());
    stretch.xids.extend(&gpu.xids);
    let is_troubled =
        retrains + errors > 0 || !gpu.xids.is_empty() || busbw_model::machine::Throttle::any_abnormal(&gpu.throttled);
    stretch.gpus.extend(is_troubled.then_some(gpu.bus_id));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_host_gets_its_own_readings_and_counts_are_those_of_the_stretch() {
        let gpu = |host: Option<&str>, errors: u64| json!({"host": host, "bus_id": "0000:01:00.0", "errors": errors, "throttled": [], "xids": []});
        let tick = |seconds: f64, errors| json!({"seconds": seconds, "gpus": [gpu(None, 0), gpu(Some("far"), errors)]});
        let ticks: Vec<_> = serde_json::from_value(json!([tick(1.0, 0), tick(2.5, 7), tick(3.0, 9)])).unwrap();
        let far = HostName::new("far");
        let of = |host| stretches(&ticks, host).iter().map(|it| (it.seconds, it.errors)).collect_vec();
        assert_eq!(of(Some(&far)), [(1.0, 0), (1.5, 7), (0.5, 2)]);
        assert_eq!(of(None), [(1.0, 0), (1.5, 0), (0.5, 0)]);
    }
}
