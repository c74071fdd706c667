//! A dump's entries, each with the state that its call was really in.

use busbw_model::recording::{CallState, Entry, Partner, RecordedCall, Recording};

use super::{
    Damage,
    calls::Calls,
    fields::{Dump, Fields, Key},
    groups::{Groups, Status},
    tree::{Tree, Value},
};
use crate::limits;

/// An entry, with the numbers that tie it to those beside it.
#[derive(Clone, Copy)]
struct Numbered {
    entry: Entry,
    record: u64,
    peer_sequence: u64,
}

/// All but the rank and the file, which a dump does not know.
pub fn read(tree: &Tree, root: Value) -> Result<Recording, Damage> {
    let dump = Dump::new(tree);
    let root = dump.fields(root);
    if root[Key::Entries] == Value::Nothing && root[Key::GroupConfigs] == Value::Nothing {
        return Err(Damage::Malformed);
    }
    let (mut groups, mut calls) = (Groups::read(&dump, &root), Calls::default());
    let listed = dump.items(root[Key::Entries]);
    let (mut numbered, mut timeout_ms) = (Vec::with_capacity(listed.len().min(limits::DUMP_ENTRIES)), None);
    for &entry in listed {
        if numbered.len() == limits::DUMP_ENTRIES || groups.list.len() > limits::GROUPS_OF_RANK {
            return Err(Damage::TooManyEntries);
        }
        let fields = dump.fields(entry);
        let call = calls.of_entry(&dump, &fields, &mut groups);
        dump.check_bound()?;
        numbered.push(read_entry(&dump, &fields, call, calls.list[call as usize].is_on_host).ok_or(Damage::Malformed)?);
        timeout_ms = dump.number(fields[Key::Timeout]);
    }
    dump.check_bound()?;
    let mut recording = Recording { calls: calls.list, timeout_ms, ..Recording::default() };
    let statuses = groups.statuses();
    if numbered.iter().all(|it| it.entry.state != CallState::Finished) {
        finish_orphans(&mut numbered, &recording, |call| statuses.get(&call.group).copied().unwrap_or_default());
        // Without the other finished calls between them, they would show a routine that the program does not have.
        numbered.retain(|it| it.entry.state != CallState::Finished);
    }
    recording.entries = without_batch_ends(&numbered, &recording);
    recording.groups = groups.list;
    for (position, status) in statuses {
        recording.groups[position as usize].last_enqueued = status.enqueued;
    }
    mark_shared_counters(&mut recording);
    Ok(recording)
}

fn read_entry(dump: &Dump<'_>, fields: &Fields, call: u32, is_on_host: bool) -> Option<Numbered> {
    let created_ns = dump.tree.integer(fields[Key::Created])?;
    // Gloo, and NCCL after an abort, end a call that timed out in the same way as one that worked.
    let lasted_ns = dump.tree.integer(fields[Key::SeenFinished]).map(|end| end.saturating_sub(created_ns));
    let lasted_ms = lasted_ns.map(|lasted| lasted / 1_000_000);
    let timeout_ms = dump.tree.integer(fields[Key::Timeout]).filter(|&timeout| timeout > 0);
    let timed_out = lasted_ms.zip(timeout_ms).is_some_and(|(lasted, timeout)| lasted >= timeout);
    let state = match dump.tree.text(fields[Key::State]).map(|state| &**state) {
        _ if timed_out => CallState::Enqueued,
        _ if fields[Key::Retired] == Value::Bool(true) => CallState::Finished,
        Some("completed") => CallState::Finished,
        Some("started") => CallState::Started,
        _ => CallState::Enqueued,
    };
    let duration_ms = match fields[Key::Duration] {
        Value::Float(duration) if (0.0..1e12).contains(&duration) => duration as f32,
        // No watchdog stands between such a call's end and its record.
        _ if is_on_host && state == CallState::Finished => lasted_ns.unwrap_or(0).max(0) as f32 / 1e6,
        _ => 0.0,
    };
    let seen_after_ms = lasted_ns.filter(|&lasted| lasted > 0).and(lasted_ms).and_then(|ms| ms.max(1).try_into().ok());
    let sequence = dump.number(fields[Key::Sequence])?.try_into().ok()?;
    Some(Numbered {
        entry: Entry {
            created_ns,
            sequence,
            call,
            duration_ms,
            seen_after_ms: seen_after_ms.unwrap_or(0),
            state,
            continues_batch: false,
        },
        record: dump.number(fields[Key::RecordId]).unwrap_or(0),
        peer_sequence: dump.number(fields[Key::PeerSequence]).unwrap_or(0),
    })
}

/// The calls of a batch follow each other, and share its numbers.
fn is_one_batch(recording: &Recording, a: &Numbered, b: &Numbered) -> bool {
    (a.entry.sequence, a.peer_sequence) == (b.entry.sequence, b.peer_sequence)
        && recording.call(&a.entry).group == recording.call(&b.entry).group
}

fn is_batch_end(call: &RecordedCall) -> bool {
    &*call.operation == "coalesced"
}

/// The parts of a batch never change their state. One more entry after them has it, and is dropped here.
fn without_batch_ends(numbered: &[Numbered], recording: &Recording) -> Vec<Entry> {
    let mut entries = Vec::with_capacity(numbered.len());
    for batch in numbered.chunk_by(|a, b| is_one_batch(recording, a, b)) {
        match batch {
            [parts @ .., end] if is_batch_end(recording.call(&end.entry)) => {
                let Entry { state, duration_ms, .. } = end.entry;
                entries.extend(parts.iter().enumerate().map(|(position, part)| Entry {
                    state,
                    duration_ms: if position == 0 { duration_ms } else { 0.0 },
                    continues_batch: position > 0,
                    ..part.entry
                }));
            }
            _ => entries.extend(batch.iter().map(|it| it.entry)),
        }
    }
    entries
}

/// With TORCH_INCLUDE_ONLY_ACTIVE, a finished batch loses its last entry and keeps its parts, which look unfinished.
fn finish_orphans(numbered: &mut [Numbered], recording: &Recording, status_of: impl Fn(&RecordedCall) -> Status) {
    let mut batches = numbered.chunk_by_mut(|a, b| is_one_batch(recording, a, b)).peekable();
    while let Some(batch) = batches.next() {
        let last = batch[batch.len() - 1];
        let call = recording.call(&last.entry);
        let status = status_of(call);
        let has_lost_its_end = match batches.peek() {
            Some(next) => next[0].record > last.record + 1,
            None => status.enqueued.is_some() && status.enqueued == status.finished,
        };
        // A gap may also follow a lone send that is still open. The status holds either kind of number.
        let is_passed = status.finished >= Some(last.peer_sequence.min(u64::from(last.entry.sequence) + 1));
        let is_over = is_passed || batch.len() > 1 || status.enqueued.is_some() && status.enqueued == status.finished;
        if call.partner != Partner::AllMembers && has_lost_its_end && is_over {
            batch.iter_mut().for_each(|part| part.entry.state = CallState::Finished);
        }
    }
}

/// In PyTorch 2.3 a send or a receive advances the counter of collectives, and up to 2.5 a batch of them does.
fn mark_shared_counters(recording: &mut Recording) {
    let mut last = vec![None; recording.groups.len()];
    for entry in &recording.entries {
        let call = &recording.calls[entry.call as usize];
        let before = last[call.group as usize].replace(entry.sequence);
        // A dump of unfinished calls alone may leave out collectives in between.
        let advances = before.is_some_and(|before| before != entry.sequence) && entry.state == CallState::Finished;
        recording.groups[call.group as usize].has_one_counter |= advances && call.partner != Partner::AllMembers;
    }
}
