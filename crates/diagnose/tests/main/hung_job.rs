//! A simulated job with tensor, pipeline and data parallelism, run until nothing moves. busbw sees what it would leave.
//!
//! Each GPU runs its rank's calls in order. A call ends when all who take part have come to it with the same terms. A host
//! makes a whole step's calls ahead of its GPU, and waits for it at the end of the step.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use busbw_diagnose::doctor::{Diagnosis, Policy, diagnose};
use busbw_model::{
    Cluster, HostName, Origin, RankList, Source,
    place::Place,
    recording::{CallState, CodeLine, Entry, Partner, RecordedCall, RecordedGroup, Recording},
    wait::{Call, Wait},
};
use itertools::Itertools;
use proptest::{
    prelude::RngExt,
    test_runner::{RngAlgorithm, TestRng},
};

const RANKS_OF_HOST: u32 = 8;
const STEPS: usize = 9;
const START_NS: i64 = 1_790_000_000_000_000_000;
const CALL_NS: i64 = 5_000_000;
const MOST_CLOCK_ERROR_NS: i64 = 10_000_000_000;
const LOST_DUMPS: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The host stops before a call.
    Late,
    /// The same, and it writes no dump.
    Frozen,
    GpuStuck,
    SkippedCall,
    WrongSize,
    /// A call never ends, and no rank is to blame.
    DeadLink,
}

pub const FAULTS: [Fault; 6] =
    [Fault::Late, Fault::Frozen, Fault::GpuStuck, Fault::SkippedCall, Fault::WrongSize, Fault::DeadLink];

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub tensor: u32,
    pub stages: u32,
    pub replicas: u32,
}

/// A rank's groups, by their positions in its recording.
const WORLD: u32 = 0;
const TENSOR: u32 = 1;
const PIPELINE: u32 = 2;
const DATA: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Planned {
    group: u32,
    operation: &'static str,
    partner: Partner,
    elements: u64,
    line: u32,
}

#[derive(Default)]
struct Process {
    program: Vec<Planned>,
    /// The position in the program at which each step ends.
    step_ends: Vec<usize>,
    finished: usize,
    /// With the position in the program at which it strikes.
    fault: Option<(Fault, usize)>,
}

pub struct Job {
    layout: Layout,
    ranks: Vec<Process>,
}

/// What is kept of a job's end.
#[derive(Clone, Copy)]
pub struct Remains {
    pub ring: usize,
    pub is_timed: bool,
}

impl Layout {
    fn rank_count(self) -> u32 {
        self.tensor * self.stages * self.replicas
    }

    fn stage(self, rank: u32) -> u32 {
        rank / (self.tensor * self.replicas)
    }

    /// The first member, the distance between members, and their number.
    fn span(self, rank: u32, group: u32) -> (u32, u32, u32) {
        let of_stage = self.tensor * self.replicas;
        match group {
            WORLD => (0, 1, self.rank_count()),
            TENSOR => (rank - rank % self.tensor, 1, self.tensor),
            PIPELINE => (rank % of_stage, of_stage, self.stages),
            _ => (rank - rank % of_stage + rank % self.tensor, self.tensor, self.replicas),
        }
    }

    fn members(self, rank: u32, group: u32) -> impl Iterator<Item = u32> {
        let (first, step, count) = self.span(rank, group);
        (0..count).map(move |index| first + index * step)
    }

    /// Two microbatches forwards, then backwards, then the gradients and the loss.
    fn step(self, rank: u32) -> Vec<Planned> {
        let call = |group, operation, partner, elements, line| Planned { group, operation, partner, elements, line };
        let all = |group, operation, elements, line| {
            (self.span(rank, group).2 > 1).then(|| call(group, operation, Partner::AllMembers, elements, line))
        };
        let stage = self.stage(rank);
        let (before, after) = (stage.checked_sub(1), Some(stage + 1).filter(|&next| next < self.stages));
        let send = |to: Option<u32>, line| Some(call(PIPELINE, "send", Partner::SendsTo(to?), 4096, line));
        let receive = |from: Option<u32>, line| Some(call(PIPELINE, "recv", Partner::ReceivesFrom(from?), 4096, line));
        let forward = [
            receive(before, 10),
            all(TENSOR, "_all_gather_base", 8192, 11),
            all(TENSOR, "_reduce_scatter_base", 8192, 12),
            send(after, 13),
        ];
        let backward = [receive(after, 20), all(TENSOR, "all_reduce", 4096, 21), send(before, 22)];
        let end = [all(DATA, "all_reduce", 1 << 24, 30), all(WORLD, "all_reduce", 4, 31)];
        [&forward[..], &forward, &backward, &backward, &end].into_iter().flatten().flatten().copied().collect()
    }
}

impl Job {
    /// Each fault comes with its rank, its step, and its call within the step.
    pub fn run(layout: Layout, faults: &[(Fault, u32, usize, usize)]) -> Self {
        let process = |rank| {
            let step = layout.step(rank);
            let step_ends = (1..=STEPS).map(|count| count * step.len()).collect();
            Process { program: step.repeat(STEPS), step_ends, ..Process::default() }
        };
        let mut job = Self { layout, ranks: (0..layout.rank_count()).map(process).collect() };
        for &(fault, rank, step, call) in faults {
            let own = &mut job.ranks[rank as usize];
            let at = step * own.step_ends[0] + call % own.step_ends[0];
            own.fault = Some((fault, at));
            match fault {
                Fault::WrongSize => own.program[at].elements += 2,
                Fault::SkippedCall => {
                    own.program.remove(at);
                    own.step_ends[step..].iter_mut().for_each(|end| *end -= 1);
                }
                _ => {}
            }
        }
        job.run_until_still();
        job
    }

    fn run_until_still(&mut self) {
        let mut arrived: HashMap<_, Vec<u32>> = HashMap::new();
        let mut ready = (0..self.layout.rank_count()).collect_vec();
        while let Some(rank) = ready.pop() {
            let own = &self.ranks[rank as usize];
            let is_held = |(fault, at)| at == own.finished && ![Fault::WrongSize, Fault::SkippedCall].contains(&fault);
            let Some(call) = own.program.get(own.finished).filter(|_| !own.fault.is_some_and(is_held)) else {
                continue;
            };
            let (first, step, count) = self.layout.span(rank, call.group);
            let (meeting, needed) = match call.partner {
                Partner::SendsTo(stage) => ((PIPELINE, rank, first + stage * step), 2),
                Partner::ReceivesFrom(stage) => ((PIPELINE, first + stage * step, rank), 2),
                _ => ((call.group, first, 0), count),
            };
            let present = arrived.entry(meeting).or_default();
            present.push(rank);
            let terms = |&rank: &u32| {
                let call = self.ranks[rank as usize].program[self.ranks[rank as usize].finished];
                (call.elements, Some(call.operation).filter(|_| call.group != PIPELINE))
            };
            if present.len() == needed as usize && present.iter().map(terms).all_equal() {
                present.iter().for_each(|&rank| self.ranks[rank as usize].finished += 1);
                ready.append(present);
            }
        }
    }

    /// The faults that the job got as far as, by rank.
    pub fn reached(&self) -> BTreeMap<u32, Fault> {
        let reached = |own: &Process| own.fault.filter(|&(_, at)| own.finished >= at).map(|(fault, _)| fault);
        (0..).zip(&self.ranks).filter_map(|(rank, own)| Some((rank, reached(own)?))).collect()
    }

    /// Every rank's dump but those of frozen ranks, and each rank's host.
    pub fn cluster(&self, remains: Remains) -> Cluster {
        let mut cluster = Cluster::default();
        let (reached, mut lists) = (self.reached(), HashMap::new());
        for rank in 0..self.layout.rank_count() {
            cluster.job.places.insert(rank, Place { host: Some(host_of(rank)), ..Place::default() });
            if reached.get(&rank) != Some(&Fault::Frozen) {
                cluster.job.recordings.push(self.recording(rank, remains, &mut lists));
            }
        }
        cluster
    }

    fn recording(&self, rank: u32, remains: Remains, lists: &mut HashMap<(u32, u32), RankList>) -> Recording {
        let own = &self.ranks[rank as usize];
        let group = |(group, description): (u32, &str)| {
            let first = self.layout.span(rank, group).0;
            let members = lists.entry((group, first)).or_insert_with(|| self.layout.members(rank, group).collect());
            let name = if group == WORLD { "0".into() } else { format!("{group}-{first}").into() };
            let members = Some(members.clone());
            RecordedGroup { name, description: Some(description.into()), members, ..RecordedGroup::default() }
        };
        let groups = (0..).zip(["default_pg", "tensor", "pipeline", "data"]).map(group).collect();
        let distinct = own.program.iter().copied().unique().collect_vec();
        let mut numbers = [0; 4];
        let entry = |(at, call): (usize, &Planned)| {
            numbers[call.group as usize] += u32::from(call.partner == Partner::AllMembers);
            let is_running = remains.is_timed && at == own.finished && own.fault != Some((Fault::GpuStuck, at));
            Entry {
                created_ns: START_NS + at as i64 * CALL_NS,
                sequence: numbers[call.group as usize],
                call: distinct.iter().position(|other| other == call).unwrap() as u32,
                duration_ms: if remains.is_timed && at < own.finished { 1.0 } else { 0.0 },
                state: match at < own.finished {
                    true => CallState::Finished,
                    false if is_running => CallState::Started,
                    false => CallState::Enqueued,
                },
                seen_after_ms: 0,
                continues_batch: false,
            }
        };
        let made = own.made();
        let entries = own.program[..made].iter().enumerate().map(entry).collect_vec();
        Recording {
            rank,
            file: format!("trace_{rank}").into(),
            groups,
            calls: distinct.iter().map(|call| call.recorded()).collect(),
            entries: entries[made.saturating_sub(remains.ring)..].to_vec(),
            timeout_ms: Some(600_000),
        }
    }
}

impl Process {
    /// How many calls the host has made.
    fn made(&self) -> usize {
        let step_end = self.step_ends.iter().copied().find(|&end| end > self.finished).unwrap_or(self.program.len());
        match self.fault {
            Some((Fault::Late | Fault::Frozen, at)) => step_end.min(at),
            _ => step_end,
        }
    }
}

impl Planned {
    fn recorded(self) -> RecordedCall {
        RecordedCall {
            group: self.group,
            operation: self.operation.into(),
            partner: self.partner,
            is_on_host: false,
            input_elements: self.elements,
            output_elements: self.elements,
            element_type: Some("BFloat16".into()),
            own_code: Some(CodeLine { file: "train.py".into(), line: self.line, function: "step".into() }),
            stack: self.line.into(),
        }
    }
}

fn host_of(rank: u32) -> HostName {
    HostName::new(&format!("n{}", rank / RANKS_OF_HOST))
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Score {
    /// The runs with a guilty rank in which the evidence that was left shows every one.
    pub decidable: usize,
    /// Those of them in which each guilty rank and its host are named.
    pub right: usize,
    /// The runs in which any other rank is.
    pub with_innocent: usize,
    /// The runs in which no fault of any kind is reported.
    pub quiet: usize,
}

/// Random layouts, each with up to `most_faults` faults at once. With none, the dumps are taken after the last call.
///
/// `logged_share` of the ranks that wait log their timeout before the launcher ends them.
pub fn score(rank_count: u32, runs: usize, most_faults: usize, logged_share: f64) -> Score {
    let mut score = Score::default();
    for run in 0..runs {
        let seed = [rank_count as u64, run as u64, most_faults as u64, 17].map(u64::to_le_bytes).concat();
        let random = &mut TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
        let job = random_job(random, rank_count, most_faults);
        let remains = Remains { ring: random.random_range(80..160), is_timed: random.random() };
        let mut cluster = job.cluster(remains);
        let logged = lose_evidence(&mut cluster, &job, logged_share, random);
        let diagnosis = diagnose(&cluster, &Policy::default());
        let (ranks, hosts) = accused(&diagnosis);
        let guilty = job.reached().into_iter().filter(|&(_, fault)| fault != Fault::DeadLink).collect_vec();
        let has_dump = |rank| cluster.job.recordings.binary_search_by_key(&rank, |it| it.rank).is_ok();
        let silent = (0..rank_count).filter(|rank| !has_dump(*rank) && !logged.contains(rank)).count();
        let shows = |&(rank, fault): &(u32, Fault)| match fault {
            Fault::Frozen => silent == 1 && job.reached().len() == 1,
            Fault::GpuStuck => has_dump(rank) && remains.is_timed,
            _ => has_dump(rank) && job.is_witnessed(rank, has_dump),
        };
        let is_decidable = !guilty.is_empty() && guilty.iter().all(shows);
        let is_right = guilty.iter().all(|(rank, _)| ranks.contains(rank) && hosts.contains(&host_of(*rank)));
        let has_innocent = ranks.iter().any(|rank| job.ranks[*rank as usize].fault.is_none());
        score.decidable += usize::from(is_decidable);
        score.right += usize::from(is_decidable && is_right);
        score.with_innocent += usize::from(has_innocent);
        score.quiet += usize::from(!diagnosis.findings.iter().any(|finding| finding.is_alarm()));
    }
    score
}

impl Job {
    /// Whether another rank that left a dump got as far as the call at which a rank's fault struck.
    fn is_witnessed(&self, rank: u32, has_dump: impl Fn(u32) -> bool) -> bool {
        let Some((fault, at)) = self.ranks[rank as usize].fault else { return false };
        let step = self.layout.step(rank);
        let call = step[at % step.len()];
        let (first, distance, _) = self.layout.span(rank, call.group);
        let has_come = |peer: u32| {
            let other = &self.ranks[peer as usize];
            let is_same = |its: &&Planned| match call.partner {
                Partner::AllMembers => its.line == call.line,
                _ => its.group == PIPELINE && its.line.abs_diff(call.line) < 4 && its.operation != call.operation,
            };
            let before = step.iter().cycle().take(at).filter(|its| its.line == call.line).count();
            let reached = if fault == Fault::WrongSize { other.made() } else { other.made().min(other.finished + 1) };
            has_dump(peer) && other.program[..reached].iter().filter(is_same).count() > before
        };
        match call.partner {
            Partner::SendsTo(stage) | Partner::ReceivesFrom(stage) => has_come(first + stage * distance),
            _ => self.layout.members(rank, call.group).filter(|&peer| peer != rank).any(has_come),
        }
    }
}

fn random_job(random: &mut TestRng, rank_count: u32, most_faults: usize) -> Job {
    let tensor = 1 << random.random_range(0..=3);
    let stages = (1 << random.random_range(0..=3)).min(rank_count / tensor);
    let layout = Layout { tensor, stages, replicas: rank_count / tensor / stages };
    let step = random.random_range(3..STEPS - 2);
    let count = if most_faults == 0 { 0 } else { random.random_range(1..=most_faults) };
    let fault = |_| {
        let fault = FAULTS[random.random_range(0..FAULTS.len())];
        (fault, random.random_range(0..rank_count), step, random.random_range(0..1000))
    };
    Job::run(layout, &(0..count).map(fault).unique_by(|it| it.1).collect_vec())
}

/// Sets each host's clock wrong, loses some dumps, and adds the log's timeouts. Returns the ranks that logged one.
fn lose_evidence(cluster: &mut Cluster, job: &Job, logged_share: f64, random: &mut TestRng) -> BTreeSet<u32> {
    let mut logged = BTreeSet::new();
    for on_host in cluster.job.recordings.chunk_by_mut(|a, b| a.rank / RANKS_OF_HOST == b.rank / RANKS_OF_HOST) {
        let error = random.random_range(-MOST_CLOCK_ERROR_NS..MOST_CLOCK_ERROR_NS);
        on_host.iter_mut().flat_map(|it| &mut it.entries).for_each(|entry| entry.created_ns += error);
    }
    for (rank, own) in (0..).zip(&job.ranks) {
        if own.made() > own.finished && random.random_bool(logged_share) {
            let (origin, call) = (
                Origin { rank: Some(rank), ..Origin::default() },
                Call { operation: "UNKNOWN".into(), elements: None },
            );
            cluster.job.waits.push(Wait {
                origin,
                group: None,
                member: None,
                sequence: 0,
                call,
                timeout: None,
                source: Source::default(),
            });
            logged.insert(rank);
        }
    }
    cluster.job.recordings.retain(|_| !random.random_bool(LOST_DUMPS));
    logged
}

fn accused(diagnosis: &Diagnosis) -> (BTreeSet<u32>, BTreeSet<HostName>) {
    let findings = || diagnosis.findings.iter();
    (
        findings().flat_map(|it| it.accused_ranks()).collect(),
        findings().flat_map(|it| it.accused_hosts()).cloned().collect(),
    )
}
