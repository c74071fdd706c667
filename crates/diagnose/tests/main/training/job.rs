//! A simulated training job with tensor, pipeline and data parallelism. Times are in microseconds.
//!
//! A step loads a batch, sends four micro-batches forward and back through the stages, reduces the gradients, and ends
//! with a small all-reduce of all ranks. A collective ends on all members one transfer after the last has come.

use busbw_diagnose::fleet::rounds::shuffled;
use busbw_model::RankList;
use itertools::Itertools;

pub const GPUS_PER_HOST: u32 = 8;
const MICRO_BATCHES: usize = 4;
const FORWARD: f64 = 30_000.0;
const LOADING: f64 = 4000.0;
/// The deviations of the GPUs' speeds, and of one kernel from the next.
const SPREAD: f64 = 0.005;
const JITTER: f64 = 0.01;

#[derive(Clone, Copy)]
pub struct Random(pub usize, pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Axis {
    World,
    Tensor,
    Pipeline,
    Data,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The rank loads its batch for this much longer.
    Host(u32, f64),
    /// The rank's kernels take this share longer.
    Gpu(u32, f64),
    /// In each step another rank loads for this much longer.
    Pauses(f64),
    /// The transfers of the rank's data group take this share longer.
    Link(u32, f64),
}

#[derive(Clone)]
pub struct Training {
    pub tensor: u32,
    pub data: u32,
    pub stages: u32,
    pub faults: Vec<Fault>,
    /// Each rank's time for a forward pass.
    forward: Vec<f64>,
}

#[derive(Clone, Copy)]
pub struct Call {
    pub axis: Axis,
    /// The other stage, and whether the call sends to it.
    pub peer: Option<(u32, bool)>,
    pub start: f64,
    pub end: f64,
}

#[derive(Clone, Default)]
pub struct Step {
    pub start: f64,
    pub loaded: f64,
    pub end: f64,
    pub computing: f64,
    pub calls: Vec<Call>,
}

impl Random {
    pub fn uniform(&mut self) -> f64 {
        self.1 += 1;
        (shuffled(self.0, self.1) >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn below(&mut self, count: u32) -> u32 {
        (self.uniform() * f64::from(count)) as u32
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.uniform()).ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }
}

impl Axis {
    pub const ALL: [Self; 4] = [Self::World, Self::Tensor, Self::Pipeline, Self::Data];

    pub fn bytes(self) -> u64 {
        [16, 64 << 20, 16 << 20, 512 << 20][self as usize]
    }

    fn transfer(self) -> f64 {
        [100.0, 1000.0, 800.0, 25_000.0][self as usize]
    }
}

impl Training {
    /// Stages differ in their work by up to a tenth, and the last has up to 15% more.
    pub fn new(tensor: u32, stages: u32, data: u32, random: &mut Random) -> Self {
        let mut forward = Vec::new();
        for stage in 1..=stages {
            let work = 0.95 + 0.1 * random.uniform() + if stage == stages { 0.15 * random.uniform() } else { 0.0 };
            forward.extend((0..tensor * data).map(|_| FORWARD * work * (1.0 + SPREAD * random.normal())));
        }
        Self { tensor, data, stages, faults: Vec::new(), forward }
    }

    pub fn ranks(&self) -> u32 {
        self.tensor * self.data * self.stages
    }

    pub fn stage_of(&self, rank: u32) -> u32 {
        rank / (self.tensor * self.data)
    }

    /// The first member of a rank's group, the distance between members, and their number.
    pub fn group(&self, axis: Axis, rank: u32) -> (u32, u32, u32) {
        let (distance, count) = match axis {
            Axis::World => (1, self.ranks()),
            Axis::Tensor => (1, self.tensor),
            Axis::Data => (self.tensor, self.data),
            Axis::Pipeline => (self.tensor * self.data, self.stages),
        };
        (rank - rank / distance % count * distance, distance, count)
    }

    pub fn members(&self, axis: Axis, rank: u32) -> RankList {
        let (first, distance, count) = self.group(axis, rank);
        (0..count).map(|member| first + member * distance).collect()
    }

    /// The fault at the size that makes a step this share longer.
    pub fn costing(&self, share: f64, fault: impl Fn(f64) -> Fault) -> Fault {
        let length = |faults| Self { faults, ..self.clone() }.step(0.0, &mut Random(0, 0), 0.0)[0].end;
        let healthy = length(Vec::new());
        let halve = |(low, high): (f64, f64), _| {
            let middle = low.midpoint(high);
            if length(vec![fault(middle)]) < healthy * (1.0 + share) { (middle, high) } else { (low, middle) }
        };
        fault((0..10).fold((0.0, 1.0), halve).1)
    }

    /// Each rank's steps.
    pub fn run(&self, count: usize, random: &mut Random) -> Vec<Vec<Step>> {
        let mut all = vec![Vec::new(); self.ranks() as usize];
        for _ in 0..count {
            let start = all[0].last().map_or(0.0, |step: &Step| step.end);
            all.iter_mut().zip(self.step(start, random, JITTER)).for_each(|(steps, step)| steps.push(step));
        }
        all
    }

    fn step(&self, start: f64, random: &mut Random, jitter: f64) -> Vec<Step> {
        let noise = |random: &mut Random| if jitter > 0.0 { jitter * random.normal() } else { 0.0 };
        let mut loading = self.forward.iter().map(|_| LOADING * (10.0 * noise(random)).exp()).collect_vec();
        let mut forward = self.forward.clone();
        for &fault in &self.faults {
            match fault {
                Fault::Host(rank, delay) => loading[rank as usize] += delay,
                Fault::Pauses(delay) => loading[random.below(self.ranks()) as usize] += delay,
                Fault::Gpu(rank, share) => forward[rank as usize] *= 1.0 + share,
                Fault::Link(..) => {}
            }
        }
        let begin = |time: &f64| Step { start, loaded: start + time, end: start + time, ..Step::default() };
        let mut steps = loading.iter().map(begin).collect_vec();
        let width = (self.tensor * self.data) as usize;
        for (work, order) in [(1.0, (0..self.stages).collect_vec()), (2.0, (0..self.stages).rev().collect())] {
            for _ in 0..MICRO_BATCHES {
                let mut sent = vec![0.0; width];
                for (position, &stage) in order.iter().enumerate() {
                    let ranks = stage as usize * width..(stage as usize + 1) * width;
                    for (rank, sent) in ranks.clone().zip(&sent) {
                        let step = &mut steps[rank];
                        if let Some(before) = position.checked_sub(1) {
                            step.call(
                                Axis::Pipeline,
                                Some((order[before], false)),
                                step.end.max(*sent) + Axis::Pipeline.transfer(),
                            );
                        }
                        let time = forward[rank] * work * (1.0 + noise(random));
                        (step.computing, step.end) = (step.computing + time, step.end + time);
                    }
                    self.reduce(Axis::Tensor, ranks.clone(), &mut steps);
                    for (step, sent) in steps[ranks].iter_mut().zip(&mut sent).filter(|_| position + 1 < order.len()) {
                        *sent = step.end;
                        step.call(
                            Axis::Pipeline,
                            Some((order[position + 1], true)),
                            step.end + Axis::Pipeline.transfer(),
                        );
                    }
                }
            }
        }
        [Axis::Data, Axis::World].into_iter().for_each(|axis| self.reduce(axis, 0..steps.len(), &mut steps));
        steps
    }

    fn reduce(&self, axis: Axis, ranks: std::ops::Range<usize>, steps: &mut [Step]) {
        for rank in ranks.start as u32..ranks.end as u32 {
            let (first, distance, count) = self.group(axis, rank);
            if first == rank && count > 1 {
                let members = (0..count).map(|member| (first + member * distance) as usize);
                let slower = |fault: &Fault| match *fault {
                    Fault::Link(rank, share) if axis == Axis::Data && self.group(axis, rank).0 == first => share,
                    _ => 0.0,
                };
                let transfer = axis.transfer() * (1.0 + self.faults.iter().map(slower).sum::<f64>());
                let end = members.clone().map(|rank| steps[rank].end).fold(0.0, f64::max) + transfer;
                members.for_each(|rank| steps[rank].call(axis, None, end));
            }
        }
    }
}

impl Step {
    fn call(&mut self, axis: Axis, peer: Option<(u32, bool)>, end: f64) {
        self.calls.push(Call { axis, peer, start: std::mem::replace(&mut self.end, end), end });
    }
}
