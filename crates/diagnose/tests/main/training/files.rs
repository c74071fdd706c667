//! What the profiler or the flight recorder would keep of a simulated job.

use std::collections::HashMap;

use busbw_model::{
    Bytes, Cluster, Collective, HostName, Micros, RankList,
    place::Place,
    profile::{CallPosition, Profile, ProfiledGroup, ProfiledStep, TimedCall},
    recording::{CallState, Entry, Partner, RecordedCall, RecordedGroup, Recording},
};
use itertools::Itertools;

use super::job::{Axis, Call, GPUS_PER_HOST, Random, Step, Training};

/// Hosts' clocks are off by up to this much either way.
const SKEW: f64 = 5e6;
const POLL: f64 = 100_200.0;
const LAUNCH: f64 = 200.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Files {
    Traces,
    TimedDumps,
    UntimedDumps,
}

pub fn host_of(rank: u32) -> HostName {
    HostName::new(&format!("gpu{}", rank / GPUS_PER_HOST))
}

/// Each file is lost with the chance `missing`.
pub fn record(job: &Training, files: Files, steps: usize, missing: f64, random: &mut Random) -> Cluster {
    let mut cluster = Cluster::default();
    let skews = (0..job.ranks().div_ceil(GPUS_PER_HOST)).map(|_| SKEW * (2.0 * random.uniform() - 1.0)).collect_vec();
    let waits_for_gpu = random.uniform() < 0.5;
    let mut lists = HashMap::new();
    for (rank, steps) in (0..).zip(job.run(steps, random)) {
        let place = Place { host: Some(host_of(rank)), gpu: Some(rank % GPUS_PER_HOST), ..Place::default() };
        cluster.job.places.insert(rank, place);
        let groups = Axis::ALL.map(|axis| {
            let first = job.group(axis, rank).0;
            let name = if axis == Axis::World { "0".to_owned() } else { format!("{axis:?}{first}") };
            (name, lists.entry((axis, first)).or_insert_with(|| job.members(axis, rank)).clone())
        });
        let host = Host {
            clock: 1.8e15 + skews[(rank / GPUS_PER_HOST) as usize],
            phase: POLL * random.uniform(),
            waits_for_gpu,
        };
        match files {
            _ if random.uniform() < missing => {}
            Files::Traces => cluster.job.profiles.push(trace(job, rank, groups, &steps)),
            _ => cluster.job.recordings.push(dump(job, rank, groups, &steps, &host, files == Files::TimedDumps)),
        }
    }
    cluster
}

fn trace(job: &Training, rank: u32, groups: [(String, RankList); 4], steps: &[Step]) -> Profile {
    let group = |(name, members): (String, RankList)| ProfiledGroup {
        name: Some(name.into()),
        size: Some(members.len() as u32),
        members: Some(members),
        ..ProfiledGroup::default()
    };
    let call = |number, call: &Call| TimedCall {
        group: call.axis as u32,
        collective: if call.peer.is_some() { Collective::Sendrecv } else { Collective::AllReduce },
        peer: call.peer.map(|(stage, _)| stage),
        size: Some(Bytes(call.axis.bytes())),
        position: CallPosition::InStep(number),
        duration: Micros(call.end - call.start),
        exposed: Micros(call.end - call.start),
    };
    let step = |(number, it): (u32, &Step)| ProfiledStep {
        number,
        length: Micros(it.end - it.start),
        computing: Some(Micros(it.computing)),
    };
    Profile {
        file: format!("rank{rank}.json").into(),
        rank: Some(rank),
        rank_count: Some(job.ranks()),
        groups: groups.map(group).into(),
        steps: (0..).zip(steps).map(step).collect(),
        calls: (0..).zip(steps).flat_map(|(number, it)| it.calls.iter().map(move |it| call(number, it))).collect(),
        ..Profile::default()
    }
}

struct Host {
    clock: f64,
    /// When its watchdog looks.
    phase: f64,
    /// It makes each call only when the GPU gets there, instead of running ahead to the end of the step.
    waits_for_gpu: bool,
}

fn dump(
    job: &Training,
    rank: u32,
    groups: [(String, RankList); 4],
    steps: &[Step],
    host: &Host,
    is_timed: bool,
) -> Recording {
    let kinds = steps[0].calls.iter().map(|call| (call.axis, call.peer)).unique().collect_vec();
    let call = |&(axis, peer): &(Axis, Option<(u32, bool)>)| {
        let (operation, partner) = match peer {
            None => ("all_reduce", Partner::AllMembers),
            Some((stage, true)) => ("send", Partner::SendsTo(stage)),
            Some((stage, false)) => ("recv", Partner::ReceivesFrom(stage)),
        };
        RecordedCall {
            group: axis as u32,
            operation: operation.into(),
            partner,
            is_on_host: false,
            input_elements: axis.bytes(),
            output_elements: axis.bytes(),
            element_type: Some("Byte".into()),
            own_code: None,
            stack: 0,
        }
    };
    let mut sequences = [0; 4];
    let calls =
        steps.iter().flat_map(|step| (0..).zip(&step.calls).map(move |(position, call)| (step, position, call)));
    let entry = |(step, position, call): (&Step, u32, &Call)| {
        let ahead = call.start.min(step.loaded + LAUNCH * f64::from(position));
        let made = if host.waits_for_gpu { call.start } else { ahead };
        let seen = ((call.end - host.phase) / POLL).ceil() * POLL + host.phase;
        sequences[call.axis as usize] += u32::from(call.peer.is_none());
        Entry {
            created_ns: ((host.clock + made) * 1e3) as i64,
            sequence: sequences[call.axis as usize],
            call: kinds.iter().position(|&kind| kind == (call.axis, call.peer)).unwrap() as u32,
            duration_ms: if is_timed { (call.end - call.start) as f32 / 1e3 } else { 0.0 },
            seen_after_ms: (((seen - made) / 1e3) as u16).max(1),
            state: CallState::Finished,
            continues_batch: false,
        }
    };
    let group = |(name, members): (String, RankList)| RecordedGroup {
        name: name.into(),
        members: Some(members),
        ..RecordedGroup::default()
    };
    // Each rank's ring starts elsewhere.
    let entries = calls.map(entry).skip((rank % job.ranks().min(5)) as usize).collect();
    let (file, calls) = (format!("trace_{rank}").into(), kinds.iter().map(call).collect());
    Recording { rank, file, groups: groups.map(group).into(), calls, entries, ..Recording::default() }
}
