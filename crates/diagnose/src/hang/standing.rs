//! Where each rank stood when it wrote its dump.

use std::collections::HashMap;

use busbw_model::recording::{CallState, Entry, GroupId, Groups, Partner, RecordedCall, Recording};

#[derive(Clone, Debug)]
pub struct Standings<'a> {
    pub groups: Groups,
    /// In the order of the recordings, which is that of the ranks.
    pub all: Vec<Standing<'a>>,
    /// A rank finished a call that another's dump has not even made, so they are of different moments.
    pub is_moving: bool,
}

#[derive(Clone, Debug)]
pub struct Standing<'a> {
    pub recording: &'a Recording,
    /// The entries up to and with the call that it is in.
    pub history: &'a [Entry],
    /// Its oldest unfinished call, or all of that call's batch. A host runs ahead of its GPU, so later ones tell nothing.
    pub current: &'a [Entry],
    counts: HashMap<GroupId, Counts>,
}

/// The numbers of a rank's collectives in one group.
#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    /// `None` if no entry tells, as after the ring has wrapped.
    made: Option<u32>,
    /// The same by the group's status, which may count sends instead.
    made_by_status: Option<u32>,
    first_unfinished: Option<u32>,
    /// Of those that cannot finish before every member has entered.
    last_finished_together: Option<u32>,
}

/// A rank, against one collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    NotMade,
    /// It has made the call, but is held in an earlier one.
    Queued,
    Inside,
    Finished,
}

impl<'a> Standings<'a> {
    pub fn of(recordings: &'a [Recording], has_failed: bool) -> Self {
        let groups = Groups::of(recordings);
        let mut all: Vec<_> =
            recordings.iter().enumerate().map(|(at, it)| Standing::of(it, groups.of_recording(at))).collect();
        let mut made_by_all = vec![u32::MAX; groups.iter().len()];
        for (group, counts) in all.iter().flat_map(|rank| &rank.counts) {
            made_by_all[group.0] = made_by_all[group.0].min(counts.made.unwrap_or(u32::MAX));
        }
        let is_impossible = |group: GroupId, number| groups[group].has_common_numbers && number > made_by_all[group.0];
        for (position, rank) in all.iter_mut().enumerate() {
            let Some(last) = rank.recording.entries.last().filter(|_| rank.is_idle()) else { continue };
            let call = rank.recording.call(last);
            let group = groups.of_recording(position)[call.group as usize];
            // A call that ends in an error is recorded as finished.
            if (has_failed || call.is_on_host) && call.needs_everyone() && is_impossible(group, last.sequence) {
                rank.reopen_last(group);
            }
        }
        let mut finished = all.iter().flat_map(|rank| &rank.counts);
        let is_moving =
            finished.any(|(&group, it)| it.last_finished_together.is_some_and(|last| is_impossible(group, last)));
        Self { groups, all, is_moving }
    }

    pub fn get(&self, rank: u32) -> Option<&Standing<'a>> {
        self.position(rank).map(|position| &self.all[position])
    }

    pub fn position(&self, rank: u32) -> Option<usize> {
        self.all.binary_search_by_key(&rank, Standing::rank).ok()
    }

    /// The group of one of a rank's calls.
    pub fn group_of(&self, position: usize, call: &RecordedCall) -> GroupId {
        self.groups.of_recording(position)[call.group as usize]
    }

    /// The other end of a send or a receive, by its number in the job.
    pub fn peer(&self, group: GroupId, call: &RecordedCall) -> Option<u32> {
        let group = &self.groups[group];
        let (Partner::SendsTo(member) | Partner::ReceivesFrom(member)) = call.partner else { return None };
        if group.has_listed_members { group.members.get(member) } else { group.is_world().then_some(member) }
    }

    /// `furthest` is the highest number that any of those who wait has made in the group.
    pub fn place(&self, position: usize, group: GroupId, sequence: u32, furthest: u32) -> Place {
        let rank = &self.all[position];
        let has_numbers = self.groups[group].has_common_numbers;
        let is_this = |entry: &Entry| {
            let call = rank.recording.call(entry);
            call.partner == Partner::AllMembers
                && self.group_of(position, call) == group
                && (entry.sequence == sequence || !has_numbers)
        };
        let counts = rank.counts.get(&group).copied().unwrap_or_default();
        let made = counts.made.or(counts.made_by_status.filter(|&made| made <= furthest));
        match counts.first_unfinished {
            _ if rank.current.first().is_some_and(is_this) => Place::Inside,
            Some(_) if !has_numbers => Place::Queued,
            _ if !has_numbers || made < Some(sequence) => Place::NotMade,
            Some(first) if first <= sequence => Place::Queued,
            _ => Place::Finished,
        }
    }
}

impl<'a> Standing<'a> {
    fn of(recording: &'a Recording, ids: &[GroupId]) -> Self {
        let by_status =
            |last: Option<u64>| Counts { made_by_status: last.and_then(|it| it.try_into().ok()), ..Counts::default() };
        let mut counts: Vec<_> = recording.groups.iter().map(|group| by_status(group.last_enqueued)).collect();
        let needs_everyone: Vec<_> = recording.calls.iter().map(RecordedCall::needs_everyone).collect();
        for entry in &recording.entries {
            let call = recording.call(entry);
            let own = &mut counts[call.group as usize];
            // A send or a receive repeats the number of the last collective.
            own.made = own.made.max(Some(entry.sequence));
            if entry.state != CallState::Finished && call.partner == Partner::AllMembers {
                own.first_unfinished.get_or_insert(entry.sequence);
            } else if entry.state == CallState::Finished && needs_everyone[entry.call as usize] {
                own.last_finished_together = Some(entry.sequence);
            }
        }
        let entries = &recording.entries[..];
        let start = entries.iter().position(|entry| entry.state != CallState::Finished).unwrap_or(entries.len());
        let later_parts = entries.iter().skip(start + 1).take_while(|entry| entry.continues_batch).count();
        let end = entries.len().min(start + 1 + later_parts);
        let counts = ids.iter().copied().zip(counts).collect();
        Self { recording, history: &entries[..end], current: &entries[start..end], counts }
    }

    fn reopen_last(&mut self, group: GroupId) {
        self.current = &self.history[self.history.len() - 1..];
        let counts = self.counts.entry(group).or_default();
        counts.first_unfinished = counts.made;
        counts.last_finished_together = counts.made.and_then(|made| made.checked_sub(1));
    }

    pub fn rank(&self) -> u32 {
        self.recording.rank
    }

    pub fn is_idle(&self) -> bool {
        self.current.is_empty()
    }

    pub fn made(&self, group: GroupId) -> Option<u32> {
        self.counts.get(&group)?.made
    }

    /// The entries after the call that it is in.
    pub fn queued(&self) -> &'a [Entry] {
        &self.recording.entries[self.history.len()..]
    }

    /// Whether its newest call finished, so that those still open were asynchronous and did not hold it.
    pub fn went_on(&self) -> bool {
        self.queued().last().is_some_and(|entry| entry.state == CallState::Finished)
    }
}
