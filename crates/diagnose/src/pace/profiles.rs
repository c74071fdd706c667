//! Timelines from the profiler's traces and the inspector's records.

use busbw_model::{
    Collective, RankList,
    job::Job,
    profile::{CallPosition, Profile, Profiler, TimedCall},
};
use foldhash::{HashMap, HashMapExt};
use itertools::Itertools;

use super::{
    Evidence, period,
    timeline::{Call, Group, Rank, Step, Timelines},
};

pub fn timelines(job: &Job, profiler: Profiler) -> Option<Timelines<'_>> {
    let chosen = one_for_each_rank(job, profiler);
    let highest = chosen.last()?.0;
    let rank_count = chosen.iter().filter_map(|(_, it)| it.rank_count).fold(highest + 1, u32::max);
    let (groups, ids) = groups(&chosen, rank_count);
    let rank = |(origin, &(number, profile)): (usize, &(u32, &Profile))| {
        let steps = if profiler == Profiler::PyTorch { marked_steps(profile) } else { found_steps(profile) };
        (!steps.is_empty()).then(|| Rank { number, file: profile.file.clone(), origin, steps })
    };
    let ranks = chosen.iter().enumerate().filter_map(rank).collect_vec();
    let read_calls = move |rank: &Rank, calls: &mut Vec<Call>| {
        let (profile, ids) = (chosen[rank.origin].1, &ids[rank.origin]);
        for (position, step) in rank.steps.iter().enumerate() {
            let mut counts = HashMap::new();
            calls.extend(profile.calls[step.calls.clone()].iter().map(|call| Call {
                step: position,
                group: ids[call.group as usize],
                pairing: (call.collective != Collective::Sendrecv).then(|| pairing(call, &mut counts)),
                collective: call.collective,
                size: call.size,
                peer: call.peer,
                duration: call.duration.0,
                exposed: call.exposed.0,
            }));
        }
    };
    let evidence = if profiler == Profiler::PyTorch { Evidence::Traces } else { Evidence::Inspector };
    let knows_overlap = evidence == Evidence::Traces;
    let read_calls = Box::new(read_calls);
    (!ranks.is_empty()).then(|| Timelines { evidence, knows_overlap, rank_count, groups, ranks, read_calls })
}

/// A profiler on a schedule writes several traces for each rank. Those of the steps that most ranks show are used.
fn one_for_each_rank(job: &Job, profiler: Profiler) -> Vec<(u32, &Profile)> {
    let all = job.profiles.iter().filter(|it| it.profiler == profiler).filter_map(|it| Some((it.rank?, it)));
    let last_step = |profile: &Profile| profile.steps.last().map(|step| step.number);
    let counts = all.clone().map(|(_, profile)| last_step(profile)).counts();
    let weight = |profile: &Profile| (counts[&last_step(profile)], last_step(profile), profile.calls.len());
    let best_first = all.sorted_by_key(|&(rank, profile)| (rank, std::cmp::Reverse(weight(profile))));
    best_first.dedup_by(|a, b| a.0 == b.0).collect()
}

/// The job's groups, and for each profile the positions of its own among them.
fn groups(profiles: &[(u32, &Profile)], rank_count: u32) -> (Vec<Group>, Vec<Vec<usize>>) {
    let (mut groups, mut seen, mut known) = (Vec::new(), Vec::<Vec<u32>>::new(), HashMap::new());
    let mut ids = Vec::new();
    for &(rank, profile) in profiles {
        let own = profile.groups.iter().map(|own| {
            let id = *known.entry((&own.name, &own.members, own.is_on_host)).or_insert_with(|| {
                let (description, members) = (own.description.clone(), own.members.clone());
                let (size, node_count, is_on_host) = (own.size, own.node_count, own.is_on_host);
                groups.push(Group { description, members, size, node_count, is_on_host });
                seen.push(Vec::new());
                groups.len() - 1
            });
            seen[id].push(rank);
            id
        });
        ids.push(own.collect());
    }
    let world: RankList = (0..rank_count).collect();
    for (group, seen) in groups.iter_mut().zip(seen).filter(|(group, _)| group.members.is_none()) {
        group.members = match group.size {
            Some(size) if size == rank_count => Some(world.clone()),
            size => (size == Some(seen.len() as u32)).then(|| seen.into_iter().collect()),
        };
    }
    (groups, ids)
}

fn pairing(call: &TimedCall, counts: &mut HashMap<(u32, Collective), u64>) -> u64 {
    let (number, count) = match call.position {
        CallPosition::Counted { sequence, .. } => (sequence, 0),
        CallPosition::InStep(step) => {
            (step, *counts.entry((call.group, call.collective)).and_modify(|count| *count += 1).or_default())
        }
    };
    u64::from(number) << 32 | count << 4 | call.collective as u64
}

fn marked_steps(profile: &Profile) -> Vec<Step> {
    let mut end = 0;
    let steps = profile.steps.iter().map(|step| {
        let start = end;
        end += profile.calls[start..].iter().take_while(|it| it.position == CallPosition::InStep(step.number)).count();
        let computing = step.computing.map(|time| time.0);
        Step { number: step.number, calls: start..end, length: step.length.0, computing, ..Step::default() }
    });
    steps.collect()
}

fn found_steps(profile: &Profile) -> Vec<Step> {
    let kind = |call: &TimedCall| (profile.groups[call.group as usize].size, call.size, call.collective, call.group);
    let collectives = profile.calls.iter().filter(|call| call.collective != Collective::Sendrecv);
    let kinds = collectives.map(kind).sorted().dedup().collect_vec();
    let numbered = profile.calls.iter().map(|call| kinds.binary_search(&kind(call)).ok());
    let end = |position: usize| match profile.calls[position].position {
        CallPosition::Counted { sequence, written } => Some((sequence, written.0)),
        CallPosition::InStep(_) => None,
    };
    let step = |calls: std::ops::Range<usize>| {
        let ((_, start), (number, end)) = (end(calls.start - 1)?, end(calls.end - 1)?);
        Some(Step { number, calls, length: end - start, ..Step::default() })
    };
    period::steps(numbered, kinds.len(), |kind| kind).into_iter().filter_map(step).collect()
}
