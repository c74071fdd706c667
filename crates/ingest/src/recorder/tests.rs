use std::collections::HashMap;

use busbw_model::{
    Cluster, ProblemKind,
    recording::{CallState, Partner, Recording},
};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::{Damage, recording};
use crate::Ingest;

const START_NS: i64 = 1_790_000_000_000_000_000;

/// Writes protocol 2 as PyTorch does: each text once, and then by its slot.
#[derive(Default)]
struct Pickler {
    bytes: Vec<u8>,
    slots: HashMap<String, u32>,
}

impl Pickler {
    fn write(&mut self, value: &Value) {
        match value {
            Value::Null => self.bytes.push(b'N'),
            Value::Bool(flag) => self.bytes.push(if *flag { 0x88 } else { 0x89 }),
            Value::Number(number) => match number.as_i64() {
                Some(small @ 0..256) => self.bytes.extend([b'K', small as u8]),
                Some(large) => self.bytes.extend([0x8a, 8].into_iter().chain(large.to_le_bytes())),
                None => self.bytes.extend([b'G'].into_iter().chain(number.as_f64().unwrap().to_be_bytes())),
            },
            Value::String(text) => self.text(text),
            Value::Array(items) => {
                self.bytes.extend(b"](");
                items.iter().for_each(|item| self.write(item));
                self.bytes.push(b'e');
            }
            Value::Object(pairs) => {
                self.bytes.extend(b"}(");
                for (key, value) in pairs {
                    self.text(key);
                    self.write(value);
                }
                self.bytes.push(b'u');
            }
        }
    }

    fn text(&mut self, text: &str) {
        let (slot, [short, long]) = match self.slots.get(text) {
            Some(&slot) => (slot, *b"hj"),
            None => {
                self.bytes.extend([b'X'].into_iter().chain((text.len() as u32).to_le_bytes()).chain(text.bytes()));
                self.slots.insert(text.to_owned(), self.slots.len() as u32);
                (self.slots.len() as u32 - 1, *b"qr")
            }
        };
        match u8::try_from(slot) {
            Ok(slot) => self.bytes.extend([short, slot]),
            Err(_) => self.bytes.extend([long].into_iter().chain(slot.to_le_bytes())),
        }
    }
}

fn pickle(value: &Value) -> Vec<u8> {
    let mut pickler = Pickler { bytes: vec![0x80, 2], ..Pickler::default() };
    pickler.write(value);
    [&pickler.bytes[..], b"."].concat()
}

fn entry(name: &str, sequence: u32, state: &str) -> Value {
    json!({
        "record_id": sequence, "pg_id": 0, "process_group": ["0", "default_pg"], "collective_seq_id": sequence,
        "p2p_seq_id": 0, "profiling_name": name, "time_created_ns": START_NS + i64::from(sequence) * 1_000_000,
        "input_sizes": [[4, 8]], "output_sizes": [[4, 8]], "input_dtypes": ["Float"], "state": state,
        "duration_ms": 1.5, "timeout_ms": 600_000, "retired": false,
        "frames": [
            {"name": "all_reduce", "filename": "/opt/lib/python3.12/site-packages/torch/c10d.py", "line": 7},
            {"name": format!("step{sequence}"), "filename": "/srv/train.py", "line": sequence},
        ],
    })
}

fn dump(entries: Vec<Value>) -> Value {
    json!({"entries": entries, "pg_config": {"0": {"name": "0", "desc": "default_pg", "ranks": "[0, 1, 2, 3]"}}})
}

/// All calls but the last have finished.
fn hung_at(last: u32) -> Value {
    let state = |number| if number == last { "scheduled" } else { "completed" };
    dump((1..=last).map(|number| entry("nccl:all_reduce", number, state(number))).collect())
}

fn with(mut value: Value, changes: Value) -> Value {
    value.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    value
}

fn read(bytes: &[u8]) -> Result<Recording, Damage> {
    recording(&"trace_2".into(), bytes)
}

fn folder(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Cluster {
    let mut ingest = Ingest::default();
    files.into_iter().for_each(|(name, bytes)| ingest.read(&name, &bytes[..]));
    ingest.finish()
}

#[test]
fn a_pickle_with_over_256_slots_and_its_json_give_the_same() {
    let value = hung_at(300);
    let own = read(&pickle(&value)).unwrap();
    assert_eq!(Ok(&own), read(value.to_string().as_bytes()).as_ref());
    let last = own.entries[299];
    assert_eq!((own.rank, own.job_size(), last.sequence, last.state), (2, Some(4), 300, CallState::Enqueued));
    assert_eq!(own.call(&last).own_code.as_ref().unwrap().to_string(), "/srv/train.py:300 in step300");
    assert_eq!((own.call(&last).common_size(), last.duration_ms), (Some(32), 1.5));
}

#[test]
fn what_python_saves_again_is_read() {
    // Protocol 4 has frames, short texts and implicit slots.
    let bytes = b"\x80\x04\x95\x00\x00\x00\x00\x00\x00\x00\x00}\x94(\x8c\x07entries\x94]\x94}\x94(\x8c\x06seq_id\x94M\x2c\x01\
        \x8c\x0ftime_created_ns\x94J\x01\x00\x00\x00\x8c\x0eprofiling_name\x94\x8c\x0enccl:broadcast\x94ua\x8c\x01x\x94h\x01\x85\x94u.";
    let own = read(bytes).unwrap();
    assert_eq!((own.entries[0].sequence, &*own.calls[0].operation), (300, "broadcast"));
}

#[test]
fn the_oldest_format_has_one_counter_and_unnamed_groups() {
    let old = |name: &str, number: u32| json!({"pg_id": 1, "seq_id": number, "profiling_name": name, "time_created_ns": START_NS, "state": "completed"});
    let entries = [old("nccl:all_reduce", 1), old("nccl:send 0->1", 2)];
    let own = read(&pickle(&json!({"entries": entries, "pg_config": {"0": [0, 1, 2, 3], "1": [2, 3]}}))).unwrap();
    let group = own.group(&own.calls[1]);
    assert_eq!((own.calls[1].partner, group.members.as_ref().unwrap().get(1)), (Partner::SendsTo(1), Some(3)));
    assert!(group.has_one_counter && !group.is_world());
}

#[test]
fn the_parts_of_a_batch_take_the_state_of_its_end() {
    let batch = |number: u32, state| {
        [("nccl:send 2->3", "scheduled"), ("nccl:recv 2<-1", "scheduled"), ("nccl:coalesced", state)]
            .map(|(name, state)| with(entry(name, 0, state), json!({"p2p_seq_id": number})))
    };
    let own = read(&pickle(&dump([batch(1, "completed"), batch(2, "started")].concat()))).unwrap();
    let states: Vec<_> = own.entries.iter().map(|entry| (entry.state, entry.continues_batch)).collect();
    use CallState::*;
    assert_eq!(states, [(Finished, false), (Finished, true), (Started, false), (Started, true)]);
}

#[test]
fn the_parts_of_finished_batches_in_a_dump_of_active_calls_are_dropped() {
    let part = |name, number: u32, record: u32| {
        with(entry(name, 0, "scheduled"), json!({"p2p_seq_id": number, "record_id": record}))
    };
    let entries = vec![part("nccl:send 2->3", 1, 0), part("nccl:send 2->3", 2, 2), part("nccl:coalesced", 2, 3)];
    let status = json!({"pg_status": {"0": {"last_enqueued_collective": 2, "last_completed_collective": 1}}});
    let own = read(&pickle(&with(dump(entries), status))).unwrap();
    assert_eq!(own.entries.iter().map(|it| it.state).collect::<Vec<_>>(), [CallState::Enqueued]);
}

#[test]
fn a_pickle_that_would_run_code_is_refused_and_the_other_dumps_are_used() {
    let hostile = b"\x80\x02}X\x09\x00\x00\x00pg_configcbuiltins\nprint\n)Rs.".to_vec();
    let cluster = folder([("trace_0".into(), hostile), ("trace_1".into(), pickle(&hung_at(3)))]);
    assert_eq!(cluster.job.recordings.iter().map(|it| it.rank).collect::<Vec<_>>(), [1]);
    assert!(cluster.problems[0].message.contains("opcode 0x63"), "{:?}", cluster.problems);
}

#[test]
fn no_part_of_a_cut_dump_is_used() {
    for whole in [pickle(&hung_at(2)), hung_at(2).to_string().into_bytes()] {
        for length in 2..whole.len() {
            assert_eq!(read(&whole[..length]), Err(Damage::CutOff), "{length}");
        }
    }
}

#[test]
fn a_value_that_is_named_again_and_again_is_refused() {
    // One long list of sizes, which each of many entries names many times.
    let many = |item: &[u8]| [b"](", &item.repeat(3000)[..], b"e"].concat();
    let key = |text: &str| [&[0x8c, text.len() as u8], text.as_bytes()].concat();
    let bytes = [
        &b"\x80\x02}("[..],
        &key("x"),
        &many(b"K\x01"),
        b"q\x00",
        &key("y"),
        b"}(",
        &key("input_sizes"),
        &many(b"h\x00"),
        b"uq\x01",
        &key("entries"),
        &many(b"h\x01"),
        b"u.",
    ];
    assert_eq!(read(&bytes.concat()), Err(Damage::TooManyValues));
    assert!(read(&[&b"\x80\x02"[..], &b"](".repeat(100_000), &b"e".repeat(100_000), b"."].concat()).is_err());
    assert!(read(format!("{{\"entries\":{}", "[".repeat(100_000)).as_bytes()).is_err());
}

#[test]
fn a_dump_of_an_earlier_run_is_left_out_but_not_one_from_a_host_whose_clock_is_behind() {
    let ranks_kept = |last: u32, age_s: i64| {
        let mut other = hung_at(last);
        for entry in other["entries"].as_array_mut().unwrap() {
            entry["time_created_ns"] = json!(entry["time_created_ns"].as_i64().unwrap() - age_s * 1_000_000_000);
        }
        let dumps = [hung_at(40), hung_at(40), hung_at(40), other];
        let cluster = folder(dumps.iter().enumerate().map(|(rank, dump)| (format!("trace_{rank}"), pickle(dump))));
        (cluster.job.recordings.len(), cluster.problems.iter().any(|it| it.kind == ProblemKind::Hidden))
    };
    assert_eq!(ranks_kept(40, 120), (4, false));
    assert_eq!([ranks_kept(12, 120), ranks_kept(90, 600), ranks_kept(40, 86_400)], [(3, true); 3]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(17), cases: 3000, failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_dump_is_refused_or_hangs_together(
        is_json: bool,
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>(), 0..3), 1..6),
    ) {
        let mut bytes = if is_json { hung_at(3).to_string().into_bytes() } else { pickle(&hung_at(3)) };
        for (place, byte, how) in changes {
            let at = place.index(bytes.len());
            match how {
                0 => bytes[at] = byte,
                1 => bytes.insert(at, byte),
                _ => drop(bytes.remove(at)),
            }
        }
        if let Ok(own) = read(&bytes) {
            prop_assert!(own.entries.iter().all(|entry| (entry.call as usize) < own.calls.len()));
            prop_assert!(own.calls.iter().all(|call| (call.group as usize) < own.groups.len()));
        }
    }

    #[test]
    fn any_row_of_opcodes_is_refused(opcodes in prop::collection::vec(prop::sample::select(&b"(])}.eaushqjrKNt\x85\x86\x87\x94\x00\x01"[..]), 0..40)) {
        prop_assert!(read(&[&b"\x80\x02"[..], &opcodes].concat()).is_err());
    }
}
