//! Times and checks one collective at one size.
//!
//! Successive operations move through the buffers, as in nccl-tests. A lone batch is timed as there too: on the
//! host's clock, started after a barrier and stopped when the streams are empty.

use std::time::{Duration, Instant};

use busbw_model::{Bytes, Collective};
use itertools::Itertools;

use super::local_ranks::{Lane, LocalRanks};
use crate::{
    Outcome,
    data::{DataType, Op, Reduction},
    gpu::{Graph, Marker, Pattern, Table},
    nccl::Operation,
    plan::{Average, Blocking},
    protocol::{Event, Note},
    shape::{self, Shape},
};

/// Written where results belong before each check, so that an operation that does nothing fails it.
const POISON: u8 = 0xa5;

/// An operation, but for its size and placement.
#[derive(Clone, Copy)]
pub(super) struct Series {
    pub collective: Collective,
    pub data_type: DataType,
    pub op: Op,
    pub root: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placement {
    OutOfPlace,
    InPlace,
}

/// An operation, ready to be run on one thread's ranks.
#[derive(Clone, Copy)]
pub(super) struct Trial<'a> {
    local: &'a LocalRanks<'a>,
    series: Series,
    pub shape: Shape,
    placement: Placement,
}

/// What a checked operation gave.
pub(super) struct Checked {
    pub wrong: u64,
    /// The slowest rank's time.
    pub time: Duration,
}

impl LocalRanks<'_> {
    /// Loads the tables that a series needs.
    pub fn prepare(&mut self, series: Series) -> Outcome<()> {
        let reduction = Reduction { data_type: series.data_type, op: series.op, ranks: self.ranks };
        for lane in self.lanes.iter_mut().filter(|_| shape::reduces(series.collective)) {
            if let (Some(inspector), Some(communicator)) = (&mut lane.inspector, &lane.communicator) {
                inspector.prepare(reduction, communicator.rank)?;
            }
        }
        Ok(())
    }

    pub fn trial(&self, series: Series, size: Bytes, placement: Placement) -> Trial<'_> {
        let shape = Shape::new(series.collective, self.ranks, series.root, series.data_type.width(), size);
        Trial { local: self, series, shape, placement }
    }

    /// A time to bring to a meeting. A participant that sat the operation out has none.
    fn own(&self, time: Duration) -> Option<f64> {
        self.active().next().map(|_| time.as_secs_f64())
    }

    /// The seconds that stand for all participants' times.
    fn agreed(&self, time: Duration) -> f64 {
        let meeting = self.participant.meet(self.own(time), Vec::new());
        match self.sweeps.average {
            Average::First => meeting.first,
            Average::Mean => meeting.mean,
            Average::Fastest => meeting.min,
            Average::Slowest => meeting.max,
        }
    }
}

fn times(each: Duration, operations: f64) -> Duration {
    Duration::try_from_secs_f64(each.as_secs_f64() * operations).unwrap_or(Duration::MAX)
}

impl Trial<'_> {
    /// A rank's buffers for the operation numbered `turn`.
    fn operation(&self, lane: &Lane, rank: u32, turn: u64) -> Operation {
        let (shape, size) = (self.shape, self.shape.size().0);
        let shift = size * (turn % self.local.largest.0.checked_div(size).unwrap_or(1).max(1));
        let (source, (from, to)) = match self.placement {
            Placement::OutOfPlace => (lane.send, (0, 0)),
            Placement::InPlace => (lane.receive, shape.in_place_offsets(rank)),
        };
        Operation {
            shape,
            data_type: self.series.data_type,
            op: self.series.op,
            send: source.slice(shift + from * shape.width, shape.send_count() * shape.width),
            receive: lane.receive.slice(shift + to * shape.width, shape.receive_count() * shape.width),
        }
    }

    fn start(&self, turn: u64) -> Outcome<()> {
        let start_all = || {
            self.local.active().try_for_each(|(lane, it)| it.start(&self.operation(lane, it.rank, turn), lane.stream))
        };
        if self.local.lanes.len() > 1 { self.local.nccl.group(start_all) } else { start_all() }
    }

    /// Runs `count` operations off the clock, and returns how long they took this participant.
    pub fn run(&self, count: u32) -> Outcome<Duration> {
        let clock = Instant::now();
        (0..count).try_for_each(|turn| self.start(turn.into()))?;
        self.local.wait()?;
        Ok(clock.elapsed())
    }

    /// Runs one operation, and returns the slowest participant's time.
    pub fn rehearse(&self) -> Outcome<Duration> {
        let time = self.run(1)?;
        Ok(Duration::from_secs_f64(self.local.participant.meet(self.local.own(time), Vec::new()).max))
    }

    /// Queues the writing of each rank's input.
    pub fn fill(&self, seed: u64) -> Outcome<()> {
        let table = if shape::reduces(self.shape.collective) { Table::Input } else { Table::Noise };
        for (lane, communicator) in self.local.active() {
            let Some(inspector) = &lane.inspector else { continue };
            let operation = self.operation(lane, communicator.rank, 0);
            let first_key = self.shape.input_key(seed, communicator.rank);
            lane.stream.set(operation.receive, POISON)?;
            inspector.fill(operation.send, Pattern { table, width: self.shape.width, first_key })?;
        }
        Ok(())
    }

    /// Whether the operation has a result to check.
    pub fn can_be_checked(&self) -> bool {
        self.local.sweeps.checks > 0 && (self.placement == Placement::OutOfPlace || self.shape.is_defined_in_place())
    }

    /// Runs one operation on fresh data, and counts the wrong elements of all ranks.
    pub fn check(&self, seed: u64) -> Outcome<Checked> {
        let local = self.local;
        self.fill(seed)?;
        local.wait()?;
        local.participant.barrier();
        let time = if local.sweeps.graph_launches > 0 {
            self.replay(&self.capture(|| self.start(0))?, 1)?
        } else {
            self.run(1)?
        };
        let time = Duration::from_secs_f64(local.participant.meet(local.own(time), Vec::new()).max);

        let (shape, mut wrong, mut notes) = (self.shape, 0, Vec::new());
        let table = if shape::reduces(shape.collective) { Table::Result } else { Table::Noise };
        for (lane, communicator) in local.active() {
            let Some(inspector) = &lane.inspector else { continue };
            let received = self.operation(lane, communicator.rank, 0).receive;
            let own = inspector.count_wrong(shape.expected(seed, communicator.rank).into_iter().map(|part| {
                let span = received.slice(part.offset * shape.width, part.count * shape.width);
                (span, Pattern { table, width: shape.width, first_key: part.first_key })
            }))?;
            notes.extend((own > 0).then_some(Note::Wrong { rank: lane.rank }));
            wrong += own;
        }
        Ok(Checked { wrong: local.total_wrong(wrong, notes), time })
    }

    /// Times `iterations` iterations, each of which should take about `estimate`, and returns one operation's share.
    pub fn time(&self, iterations: u32, estimate: Duration) -> Outcome<f64> {
        let (local, sweeps) = (self.local, self.local.sweeps);
        let operations = f64::from(iterations) * f64::from(sweeps.aggregate) * f64::from(sweeps.graph_launches.max(1));
        let expected = times(estimate, operations);
        local.participant.expect(expected);
        let elapsed = if sweeps.graph_launches > 0 {
            let graphs = self.capture(|| (0..iterations).try_for_each(|iteration| self.iterate(iteration)))?;
            self.line_up(expected)?;
            self.replay(&graphs, sweeps.graph_launches)?
        } else {
            self.line_up(expected)?;
            self.iterate_on_the_clock(iterations)?
        };
        Ok(local.agreed(elapsed) / operations)
    }

    /// Times batches as [`Self::time`] does, but back to back and by the GPUs' own clocks.
    ///
    /// Filling and draining the pipeline has a fixed cost, which nccl-tests spreads over 20 operations and which would
    /// show in a batch of few. So the streams never run empty: a short operation goes before the first batch and after
    /// the last.
    pub fn time_batches(&self, batches: usize, iterations: u32, estimate: Duration) -> Outcome<Vec<f64>> {
        const LONGEST_PADDING: Duration = Duration::from_millis(10);
        let (local, sweeps) = (self.local, self.local.sweeps);
        if sweeps.graph_launches > 0 || sweeps.blocking != Blocking::No {
            return (0..batches).map(|_| self.time(iterations, estimate)).collect();
        }
        let operations = f64::from(iterations) * f64::from(sweeps.aggregate);
        local.participant.expect(times(estimate, operations * batches as f64));
        let halvings = estimate.div_duration_f64(LONGEST_PADDING).log2().ceil() as u32;
        let padding = local.trial(self.series, Bytes(self.shape.size().0 >> halvings.min(32)), self.placement);
        let mark_all = || local.active().map(|(lane, _)| lane.stream.mark()).collect::<Outcome<Vec<Marker>>>();

        local.participant.barrier();
        padding.start(0)?;
        let mut markers = vec![mark_all()?];
        for batch in 0..batches as u32 {
            (0..iterations).try_for_each(|iteration| self.iterate(batch * iterations + iteration))?;
            markers.push(mark_all()?);
        }
        padding.run(1)?;
        let batch_time = |(starts, ends): (&Vec<Marker>, &Vec<Marker>)| {
            let each: Vec<_> = ends.iter().zip(starts).map(|(end, start)| end.since(start)).try_collect()?;
            // Events tell time in steps of about half a microsecond.
            Ok(local.agreed(each.into_iter().fold(Duration::from_nanos(500), Duration::max)) / operations)
        };
        markers.iter().tuple_windows().map(batch_time).collect()
    }

    /// Lets all participants start together. The hub releases them one by one, so before work that is
    /// short enough for that to show, a tiny all-reduce aligns them again.
    fn line_up(&self, work: Duration) -> Outcome<()> {
        let participant = self.local.participant;
        participant.barrier();
        let skew = Duration::from_micros(50 + 5 * u64::from(participant.participants));
        if participant.participants > 1 && work < skew * 100 {
            let series = Series { collective: Collective::AllReduce, data_type: DataType::Int32, op: Op::Sum, root: 0 };
            self.local.trial(series, Bytes(4), Placement::InPlace).run(1)?;
        }
        Ok(())
    }

    fn iterate_on_the_clock(&self, iterations: u32) -> Outcome<Duration> {
        let (mut clock, mut banked) = (Instant::now(), Duration::ZERO);
        for iteration in 0..iterations {
            self.iterate(iteration)?;
            if self.local.sweeps.blocking == Blocking::WaitThenMeetUntimed {
                self.local.wait()?;
                banked += clock.elapsed();
                self.local.participant.barrier();
                clock = Instant::now();
            }
        }
        self.local.wait()?;
        Ok(banked + clock.elapsed())
    }

    fn iterate(&self, iteration: u32) -> Outcome<()> {
        let (local, aggregate) = (self.local, u64::from(self.local.sweeps.aggregate));
        let mut turns = u64::from(iteration) * aggregate..(u64::from(iteration) + 1) * aggregate;
        let mut start_all = || turns.try_for_each(|turn| self.start(turn));
        if aggregate > 1 { local.nccl.group(start_all) } else { start_all() }?;
        if matches!(local.sweeps.blocking, Blocking::Wait | Blocking::WaitAndMeet) {
            local.wait()?;
        }
        if local.sweeps.blocking == Blocking::WaitAndMeet {
            local.participant.barrier();
        }
        Ok(())
    }

    fn capture(&self, work: impl FnOnce() -> Outcome<()>) -> Outcome<Vec<Graph>> {
        self.local.active().try_for_each(|(lane, _)| lane.stream.begin_capture())?;
        work()?;
        self.local.active().map(|(lane, _)| lane.stream.end_capture()).try_collect()
    }

    fn replay(&self, graphs: &[Graph], launches: u32) -> Outcome<Duration> {
        let clock = Instant::now();
        (0..launches).try_for_each(|_| graphs.iter().try_for_each(Graph::launch))?;
        self.local.wait()?;
        Ok(clock.elapsed())
    }
}

impl LocalRanks<'_> {
    /// Adds up everyone's wrong elements, and tells the hub which ranks had any.
    pub fn total_wrong(&self, own: u64, notes: Vec<Note>) -> u64 {
        let meeting = self.participant.meet(Some(own as f64), notes);
        let ranks: Vec<_> = meeting
            .notes
            .iter()
            .filter_map(|note| if let Note::Wrong { rank } = note { Some(*rank) } else { None })
            .collect();
        if !ranks.is_empty() {
            self.participant.publish(Event::Wrong { ranks, phase: self.participant.phase_name() });
        }
        meeting.sum as u64
    }
}
