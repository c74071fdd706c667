//! Walks each collective through its sizes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use busbw_model::{Bytes, Collective, Micros};
use busbw_stored::results::{FailureKind, Point, Sweep, Timing};
use itertools::iproduct;

use super::{
    local_ranks::LocalRanks,
    nccl_log::NcclLog,
    timing::{Placement, Series, Trial},
};
use crate::{
    Outcome,
    data::{DataType, Op},
    failure,
    plan::{Job, Method, Sizes, Step},
    protocol::{Event, Note, Phase},
    shape, statistics,
};

/// A batch is this long, so that reading the clock is about a thousandth of it.
const BATCH: Duration = Duration::from_millis(10);
const MOST_ITERATIONS: u32 = 200;
const FEWEST_BATCHES: usize = 3;
/// A figure is stable when its standard error is this share of it.
const STABLE: f64 = 0.005;
/// A size that is not stable after this long, or this many batches, is reported with its spread.
const PATIENCE: Duration = Duration::from_millis(300);
const MOST_BATCHES: usize = 15;

/// The curve is still rising while each size is this much faster than the one before.
const RISING: f64 = 1.02;
/// Smaller sizes can lie on a step of the curve, before NCCL changes protocol or adds channels.
const SURELY_LARGE: Bytes = Bytes::gib(1);
/// An operation that takes this long is bound by bandwidth, whatever its size.
const SLOW: Micros = Micros(400_000.0);

pub(super) fn run(local: &mut LocalRanks<'_>, job: &Job) -> Outcome<()> {
    let mut log =
        NcclLog::new(job.log.as_deref().filter(|_| local.participant.number.is_multiple_of(job.devices.threads)));
    let all = local.group_size();
    let smaller = (1..).map(|power| 1 << power).take_while(|&ranks| local.sweeps.scaling && ranks < all);
    let mut seed = 0;
    for ranks in smaller.chain([all]).collect::<Vec<_>>() {
        local.connect(ranks)?;
        log.transports.clear();
        for series in all_series(local)? {
            local.prepare(series)?;
            if !(Walk { local, series, log: &mut log, seed: &mut seed }).run()? {
                return Ok(());
            }
        }
        local.disconnect()?;
    }
    Ok(())
}

/// Every combination of collective, type, operation and root that was asked for.
pub(super) fn all_series(local: &LocalRanks<'_>) -> Outcome<Vec<Series>> {
    let sweeps = local.sweeps;
    let lacks_fp8 = f64::from(local.lanes.iter().any(|lane| !lane.stream.gpu.has_fp8()));
    let has_fp8 = local.participant.meet(Some(lacks_fp8), Vec::new()).max == 0.0;
    let has_type = |it: &DataType| local.nccl.has_type(*it) && (has_fp8 || *it < DataType::F8e4m3);
    let types =
        sweeps.data_type.map_or_else(|| DataType::ALL.iter().copied().filter(has_type).collect(), |one| vec![one]);
    let ops = sweeps
        .op
        .map_or_else(|| Op::ALL.iter().copied().filter(|&op| local.nccl.has_op(op)).collect(), |one| vec![one]);
    let roots = sweeps.root.map_or(0..local.ranks, |root| root..root.saturating_add(1));
    let mut series = Vec::new();
    for &collective in &sweeps.collectives {
        let ops = if shape::reduces(collective) { &ops[..] } else { &[Op::Sum] };
        let roots = if shape::has_root(collective) { roots.clone() } else { 0..1 };
        if roots.start >= local.ranks {
            let message = format!("the root {} is not among the {} ranks; lower -r", roots.start, local.ranks);
            return Err(failure(FailureKind::Setup, message));
        }
        series.extend(iproduct!(&types, ops, roots).map(|(&data_type, &op, root)| Series {
            collective,
            data_type,
            op,
            root,
        }));
    }
    Ok(series)
}

impl Series {
    /// The sweep before its first point.
    pub fn heading(self, ranks: u32) -> Sweep {
        // nccl-tests lists an operation for sendrecv too.
        let has_op = shape::reduces(self.collective) || self.collective == Collective::Sendrecv;
        Sweep {
            collective: self.collective,
            data_type: self.data_type.to_string(),
            op: has_op.then(|| self.op.to_string()),
            root: shape::has_root(self.collective).then_some(self.root),
            ranks,
            ..Sweep::default()
        }
    }

    /// The phase of one size. Even a link of 100 MB/s has time for one operation in it.
    pub fn phase(self, verb: &str, size: Bytes) -> Phase {
        let allowance = Duration::from_secs_f64(size.0 as f64 / 1e8);
        Phase { name: format!("{verb} {} at {size}", self.collective), allowance, ..Phase::default() }
    }
}

/// One series on its way through the sizes.
struct Walk<'a> {
    local: &'a LocalRanks<'a>,
    series: Series,
    log: &'a mut NcclLog,
    /// Changes for each check, so that no earlier result can pass it.
    seed: &'a mut u64,
}

impl Walk<'_> {
    /// Returns whether the run should go on.
    fn run(mut self) -> Outcome<bool> {
        let (local, sweeps) = (self.local, self.local.sweeps);
        local.participant.publish(Event::SweepBegan(self.series.heading(local.ranks)));
        self.warm_up()?;
        for _ in (0_u64..).take_while(|&cycle| sweeps.cycles == 0 || cycle < sweeps.cycles.into()) {
            let mut previous = None;
            for size in sweeps.sizes.up_to(local.largest) {
                let Some(point) = self.measure(size)? else { continue };
                local.participant.publish(Event::Point(point.clone()));
                // nccl-tests prints its whole table whatever the checks say.
                if point.wrong > Some(0) && !matches!(sweeps.method, Method::Fixed(_)) {
                    return Ok(false);
                }
                if self.has_ended(previous.as_ref(), &point) {
                    break;
                }
                previous = Some(point);
            }
        }
        let rank = local.lanes[0].rank;
        let own = self.log.transports.iter().map(|name| Note::Transport { rank, name: name.clone() }).collect();
        let mut transports = BTreeMap::<_, BTreeSet<_>>::new();
        for note in local.participant.meet(None, own).notes {
            if let Note::Transport { rank, name } = note {
                transports.entry(name).or_default().insert(rank);
            }
        }
        local.participant.publish(Event::SweepEnded { transports });
        Ok(true)
    }

    /// NCCL connects at the first operation of each algorithm. nccl-tests therefore warms every size
    /// beforehand; the other methods run each size's check first.
    fn warm_up(&self) -> Outcome<()> {
        let sweeps = self.local.sweeps;
        if let Method::Fixed(_) = sweeps.method {
            self.local.participant.barrier();
            for size in (Sizes { step: Step::Factor(2), ..sweeps.sizes }).up_to(self.local.largest) {
                let phase = self.series.phase("warming up", size);
                self.local
                    .participant
                    .enter(Phase { allowance: phase.allowance.saturating_mul(sweeps.warmups), ..phase });
                self.local.trial(self.series, size, Placement::OutOfPlace).run(sweeps.warmups)?;
            }
        }
        Ok(())
    }

    fn has_ended(&self, previous: Option<&Point>, point: &Point) -> bool {
        let (Some(previous), None) = (previous, self.local.sweeps.sizes.max) else { return false };
        let (before, now) = (previous.out_of_place, point.out_of_place);
        // A small size that is slow is waiting for a connection, not for bandwidth.
        let is_slow = now.time_us > SLOW && before.time_us > SLOW * 0.25 && point.size >= Bytes::mib(1);
        let is_rising = now.algbw_gbs > before.algbw_gbs * RISING;
        match self.local.sweeps.method {
            Method::Smoke => is_slow,
            _ if point.size >= SURELY_LARGE => is_slow || !is_rising,
            _ => is_slow && !is_rising,
        }
    }

    fn measure(&mut self, size: Bytes) -> Outcome<Option<Point>> {
        let (local, method) = (self.local, self.local.sweeps.method);
        let [apart, in_place] =
            [Placement::OutOfPlace, Placement::InPlace].map(|it| local.trial(self.series, size, it));
        if apart.shape.count == 0 && !matches!(method, Method::Fixed(_)) {
            return Ok(None);
        }
        let verb = if method == Method::Smoke { "trying" } else { "measuring" };
        local.participant.enter(self.series.phase(verb, apart.shape.size()));
        let mut point = Point { size: apart.shape.size(), count: apart.shape.count, ..Point::default() };
        let in_place_wrong = match method {
            Method::Fixed(iterations) => {
                point.out_of_place = self.time_once(apart, iterations)?;
                point.in_place = Some(self.time_once(in_place, iterations)?);
                point.in_place.and_then(|timing| timing.wrong)
            }
            Method::Smoke => {
                let (wrong, time) = self.check(apart)?;
                point.out_of_place = Timing { wrong, iterations: 1, ..self.timing(apart, time.as_secs_f64()) };
                (point.algorithm, point.protocol) = self.log.read_on().unzip();
                None
            }
            Method::UntilStable => {
                point.out_of_place = self.time_until_stable(apart)?;
                if in_place.can_be_checked() { self.check(in_place)?.0 } else { None }
            }
        };
        point.wrong = point.out_of_place.wrong.map(|wrong| wrong + in_place_wrong.unwrap_or(0));
        Ok(Some(point))
    }

    /// Runs the checks, or one plain operation if there are none, and returns the last one's time too.
    fn check(&mut self, trial: Trial<'_>) -> Outcome<(Option<u64>, Duration)> {
        if !trial.can_be_checked() {
            return Ok((None, trial.rehearse()?));
        }
        let mut outcome = (Some(0), Duration::ZERO);
        for _ in 0..self.local.sweeps.checks {
            self.local.participant.expect(outcome.1);
            *self.seed += 1;
            let checked = trial.check(*self.seed)?;
            outcome = (Some(checked.wrong), checked.time);
            if checked.wrong > 0 {
                break;
            }
        }
        Ok(outcome)
    }

    fn time_once(&mut self, trial: Trial<'_>, iterations: u32) -> Outcome<Timing> {
        trial.fill(0)?;
        let seconds = trial.time(iterations, trial.rehearse()?)?;
        let wrong = if trial.can_be_checked() { self.check(trial)?.0 } else { None };
        Ok(Timing { wrong, iterations: iterations.into(), ..self.timing(trial, seconds) })
    }

    fn time_until_stable(&mut self, trial: Trial<'_>) -> Outcome<Timing> {
        let (wrong, mut estimate) = self.check(trial)?;
        let batch_for = |each: Duration| (BATCH.div_duration_f64(each).ceil() as u32).clamp(1, MOST_ITERATIONS);
        let (mut times, mut iterations, mut spent) = (Vec::new(), 0, 0.0);
        // Every participant sees the same times, and so makes the same choices.
        while !is_settled(&times, Duration::from_secs_f64(spent)) {
            let batch = batch_for(estimate);
            let round = trial.time_batches(FEWEST_BATCHES, batch, estimate)?;
            estimate = Duration::from_secs_f64(statistics::median(&round));
            // A batch sized by an operation that was still connecting is too short to count.
            if batch_for(estimate) <= batch * 4 {
                iterations += u64::from(batch) * round.len() as u64;
                spent += round.iter().sum::<f64>() * f64::from(batch);
                times.extend(round);
            }
        }
        let spread = Some(statistics::spread(&times));
        Ok(Timing { wrong, spread, iterations, ..self.timing(trial, statistics::median(&times)) })
    }

    fn timing(&self, trial: Trial<'_>, seconds: f64) -> Timing {
        Timing::new(self.series.collective, self.local.ranks, trial.shape.size(), Micros(seconds * 1e6))
    }
}

fn is_settled(times: &[f64], spent: Duration) -> bool {
    let error = statistics::spread(times) / (times.len() as f64).sqrt();
    times.len() >= FEWEST_BATCHES && (error <= STABLE || spent >= PATIENCE || times.len() >= MOST_BATCHES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_repeated_only_while_its_figure_moves_and_there_is_time() {
        let (steady, noisy, brief) = ([100.0, 100.2, 100.1], [100.0, 120.0, 90.0], Duration::from_millis(30));
        assert!(is_settled(&steady, brief) && !is_settled(&steady[..2], brief));
        assert!(!is_settled(&noisy, brief) && is_settled(&noisy, PATIENCE));
    }
}
