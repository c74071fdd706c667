//! Calls that should be one and the same on all members of a group, and are not.

use std::{cmp::Reverse, collections::BTreeMap};

use busbw_model::recording::{CallState, GroupId, Partner, RecordedCall};
use itertools::Itertools;

use super::{
    pattern::{self, History},
    standing::Standings,
    waits::{Sample, Wait},
};

/// Differences this close together are one fault, of which the first is the cause.
const SERIES_LENGTH: u32 = 256;
/// A mismatched call can finish and upset the next. One further back than this did not stop the group.
const LONGEST_DELAY: u32 = 8;

#[derive(Clone, Debug)]
pub struct Mismatch<'a> {
    pub group: GroupId,
    /// The ranks that agree with each other, the innocent or the most first.
    pub sides: Vec<Vec<Sample<'a>>>,
    /// Empty where neither a majority nor a routine decides.
    pub guilty: Vec<u32>,
    pub has_majority: bool,
    /// Whether the group is stuck in it or soon after. If not, it has only given wrong data.
    pub has_stopped_group: bool,
}

/// What must be equal. Shapes need not be, nor the sizes of an all-to-all, a gather or a scatter.
fn terms(call: &RecordedCall) -> (&str, Option<(u64, Option<&str>)>) {
    (&call.operation, call.common_size().map(|size| (size, call.element_type.as_deref())))
}

impl<'a> Mismatch<'a> {
    pub fn all(standings: &Standings<'a>, waits: &[Wait<'a>]) -> Vec<Self> {
        let stuck_at = waits.iter().map(|wait| (wait.group, wait.sample.entry.sequence)).into_grouping_map().min();
        let of_collectives = differing_numbers(standings).into_iter().map(|(group, numbers)| {
            let last = numbers[numbers.len() - 1];
            let first = numbers[numbers.partition_point(|&number| last - number > SERIES_LENGTH)];
            let has_stopped_group = stuck_at.get(&group).is_some_and(|&at| at <= last.saturating_add(LONGEST_DELAY));
            Self { has_stopped_group, ..Self::between(group, sides_in(standings, group, first)) }
        });
        of_collectives.chain(waits.iter().filter_map(|wait| Self::of_send(standings, wait))).collect()
    }

    fn of_send(standings: &Standings<'a>, wait: &Wait<'a>) -> Option<Self> {
        let (send, receive) = (wait.sample, wait.counterpart(standings)?);
        // The parts of a batch may be several sends to one peer.
        let is_alone =
            |sample: Sample<'_>| standings.get(sample.recording.rank).is_some_and(|it| it.current.len() == 1);
        let (sent, expected) = (send.call().input_elements, receive.call().output_elements);
        let differs = matches!(send.call().partner, Partner::SendsTo(_)) && sent.min(expected) > 0 && sent != expected;
        (differs && is_alone(send) && is_alone(receive))
            .then(|| Self::between(wait.group, vec![vec![send], vec![receive]]))
    }

    fn between(group: GroupId, mut sides: Vec<Vec<Sample<'a>>>) -> Self {
        let rank = |sample: &Sample<'_>| sample.recording.rank;
        sides.sort_by_key(|side| (Reverse(side.len()), rank(&side[0])));
        let has_majority = 2 * sides[0].len() > sides.iter().map(Vec::len).sum();
        let guilty = if has_majority {
            sides[1..].iter().flatten().map(rank).sorted().collect()
        } else {
            let histories = sides.iter().flatten().map(|&sample| history_to(sample)).collect_vec();
            let breakers = pattern::rule_breakers(&histories).into_iter().sorted().collect_vec();
            sides.sort_by_key(|side| breakers.binary_search(&rank(&side[0])).is_ok());
            breakers
        };
        Self { group, sides, guilty, has_majority, has_stopped_group: true }
    }

    /// Whether every member's record of it reads finished.
    pub fn has_finished(&self) -> bool {
        self.sides.iter().flatten().all(|sample| sample.entry.state == CallState::Finished)
    }
}

fn history_to(Sample { recording, entry }: Sample<'_>) -> History<'_> {
    let position = recording.entries.iter().rposition(|other| std::ptr::eq(other, entry));
    (recording, &recording.entries[..position.map_or(0, |position| position + 1)])
}

/// For each group that has any, the numbers under which its members made different calls, in order.
fn differing_numbers(standings: &Standings<'_>) -> BTreeMap<GroupId, Vec<u32>> {
    const NOT_SEEN: u32 = u32::MAX;
    let mut ids = std::collections::HashMap::new();
    // For each group its highest number, and the terms of each call counted back from that.
    let mut tables = vec![(0, Vec::new()); standings.groups.iter().len()];
    for (id, group) in standings.groups.iter() {
        let members = || group.recordings.iter().map(|&position| &standings.all[position]);
        tables[id.0].0 = members().filter_map(|rank| rank.made(id)).max().unwrap_or(0);
    }
    let mut differing: BTreeMap<GroupId, Vec<u32>> = BTreeMap::new();
    for (position, rank) in standings.all.iter().enumerate() {
        let calls = rank.recording.calls.iter().map(|call| {
            let next = ids.len() as u32;
            *ids.entry(terms(call)).or_insert(next)
        });
        let calls = calls.collect_vec();
        for (group, entry, _) in standings.groups.collectives(rank.recording, position) {
            let (highest, table) = &mut tables[group.0];
            let back = (*highest - entry.sequence) as usize;
            // A rank further behind than twice its ring shares little with the others, and must not size the table.
            if back > 2 * rank.recording.entries.len() + SERIES_LENGTH as usize {
                continue;
            }
            if back >= table.len() {
                table.resize(back + 1, NOT_SEEN);
            }
            match table[back] {
                NOT_SEEN => table[back] = calls[entry.call as usize],
                seen if seen == calls[entry.call as usize] => {}
                _ => differing.entry(group).or_default().push(entry.sequence),
            }
        }
    }
    differing.values_mut().for_each(|numbers| numbers.sort_unstable());
    differing
}

fn sides_in<'a>(standings: &Standings<'a>, group: GroupId, sequence: u32) -> Vec<Vec<Sample<'a>>> {
    let samples = standings.groups[group].recordings.iter().flat_map(|&position| {
        let recording = standings.all[position].recording;
        let own = standings.groups.collectives(recording, position);
        let found = own.filter(move |&(id, entry, _)| id == group && entry.sequence == sequence);
        found.map(move |(_, entry, _)| Sample { recording, entry })
    });
    samples.into_group_map_by(|sample| terms(sample.call())).into_values().collect()
}
