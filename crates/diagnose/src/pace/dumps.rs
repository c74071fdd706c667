//! Timelines from the flight recorder's dumps.

use busbw_model::{
    Collective,
    recording::{CallState, Entry, Groups, Partner, RecordedCall, Recording},
};
use itertools::Itertools;

use super::{
    Evidence, period,
    timeline::{Call, Group, Rank, Step, Timelines},
};

pub fn timelines<'a>(recordings: &'a [Recording], groups: &'a Groups) -> Option<Timelines<'a>> {
    let is_on_host = recordings.iter().flat_map(|it| &it.calls).all(|call| call.is_on_host);
    let rank = |(origin, recording): (usize, &Recording)| {
        let steps = steps(recording, is_on_host);
        (!steps.is_empty()).then(|| Rank { number: recording.rank, file: recording.file.clone(), origin, steps })
    };
    let mut ranks = recordings.iter().enumerate().filter_map(rank).collect_vec();
    let is_timed = |rank: &Rank| {
        let entries = recordings[rank.origin].entries[rank.steps[0].calls.clone()].iter();
        let (timed, all) = entries
            .filter(|it| !it.continues_batch)
            .fold((0, 0), |(timed, all), entry| (timed + usize::from(entry.duration_ms > 0.0), all + 1));
        2 * timed > all
    };
    let has_times = 2 * ranks.iter().filter(|rank| is_timed(rank)).count() > ranks.len();
    // A rank without times would seem to spend none in its calls.
    ranks.retain(|rank| !has_times || is_timed(rank));
    let group = |(id, group): (_, &busbw_model::recording::Group)| {
        let first = group.recordings[0];
        let own = groups.of_recording(first).iter().position(|&own| own == id);
        Group {
            description: group.description.clone(),
            members: Some(group.members.clone()),
            size: Some(group.members.len() as u32),
            node_count: None,
            is_on_host: recordings[first].calls.iter().any(|call| call.is_on_host && own == Some(call.group as usize)),
        }
    };
    (!ranks.is_empty()).then(|| Timelines {
        evidence: if has_times { Evidence::TimedDumps } else { Evidence::UntimedDumps },
        knows_overlap: is_on_host,
        rank_count: groups.rank_count,
        groups: groups.iter().map(group).collect(),
        ranks,
        read_calls: Box::new(move |rank, calls| read_calls(&recordings[rank.origin], groups, rank, is_on_host, calls)),
    })
}

/// In microseconds, by the host's clock.
pub fn created(entry: &Entry) -> f64 {
    entry.created_ns as f64 / 1e3
}

fn duration(entry: &Entry) -> f64 {
    f64::from(entry.duration_ms) * 1e3
}

fn steps(recording: &Recording, is_on_host: bool) -> Vec<Step> {
    // Stacks are left out, as JSON dumps have none and ranks may reach one call by different ways.
    let kind = |call: &RecordedCall| {
        let size = recording.group(call).members.as_ref().map(|members| members.len());
        (size, call.input_elements, call.operation.clone(), call.group)
    };
    let collectives = recording.calls.iter().filter(|call| call.partner == Partner::AllMembers);
    let kinds = collectives.map(kind).sorted().dedup().collect_vec();
    let of_calls = recording.calls.iter().map(|call| kinds.binary_search(&kind(call)).ok()).collect_vec();
    let finished = recording.entries.iter().take_while(|entry| entry.state == CallState::Finished);
    let end = |entry: &Entry| created(entry) + if is_on_host { duration(entry) } else { 0.0 };
    let step = |calls: std::ops::Range<usize>| {
        let (before, last) = (&recording.entries[calls.start - 1], &recording.entries[calls.end - 1]);
        Step { number: last.sequence, calls, length: end(last) - end(before), ..Step::default() }
    };
    let ranges = period::steps(finished.map(|entry| of_calls[entry.call as usize]), kinds.len(), |kind| kind);
    ranges.into_iter().map(step).collect()
}

fn read_calls(recording: &Recording, groups: &Groups, rank: &Rank, is_on_host: bool, calls: &mut Vec<Call>) {
    let ids = groups.of_recording(rank.origin);
    let pattern = |call: &RecordedCall| {
        let id = ids[call.group as usize];
        let (collective, peer) = match call.partner {
            Partner::AllMembers => (Collective::of_operation(&call.operation).unwrap_or(Collective::Broadcast), None),
            Partner::SendsTo(peer) | Partner::ReceivesFrom(peer) => (Collective::Sendrecv, Some(peer)),
            Partner::Unknown => (Collective::Sendrecv, None),
        };
        let pairing = (call.partner == Partner::AllMembers && groups[id].has_common_numbers).then_some(0);
        Call { step: 0, group: id.0, pairing, collective, size: call.size(), peer, duration: 0.0, exposed: 0.0 }
    };
    let patterns = recording.calls.iter().map(pattern).collect_vec();
    for (position, step) in rank.steps.iter().enumerate() {
        let before = &recording.entries[step.calls.start - 1];
        let mut reached = created(before) + duration(before);
        for entry in recording.entries[step.calls.clone()].iter().filter(|entry| !entry.continues_batch) {
            let (pattern, duration) = (patterns[entry.call as usize], duration(entry));
            // A call that the host carries out starts when it is made, which shows how it overlaps the one before.
            let end = reached.max(created(entry) + duration);
            let exposed = if is_on_host { duration.min(end - reached) } else { duration };
            reached = end;
            let pairing = pattern.pairing.map(|_| entry.sequence.into());
            calls.push(Call { step: position, pairing, duration, exposed, ..pattern });
        }
    }
}
