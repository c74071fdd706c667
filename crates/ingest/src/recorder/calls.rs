//! What each entry called, and from where. A loop repeats a few calls, and each is worked out once.

use std::hash::{BuildHasher, Hash};

use busbw_model::recording::{CodeLine, Partner, RecordedCall};
use foldhash::{HashMap, fast::FixedState};

use super::{
    fields::{Dump, Fields, Key},
    groups::{Groups, shortened},
    tree::{ContainerId, TextId, Value},
};
use crate::text::pattern;

#[derive(Default)]
pub struct Calls {
    pub list: Vec<RecordedCall>,
    known: HashMap<Identity, u32>,
    /// The hash of each frame. A pickle holds a frame once, however many stacks have it.
    frames: HashMap<ContainerId, u64>,
}

#[derive(PartialEq, Eq, Hash)]
struct Identity {
    group: Option<u64>,
    operation: Option<TextId>,
    element_type: Option<TextId>,
    elements: [u64; 2],
    stack: u64,
}

impl Calls {
    /// The position of an entry's call in the list.
    pub fn of_entry(&mut self, dump: &Dump<'_>, entry: &Fields, groups: &mut Groups) -> u32 {
        let id_of = |value| if let Value::Text(id) = value { Some(id) } else { None };
        let element_type = dump.items(entry[Key::InputTypes]).first().copied().unwrap_or(Value::Nothing);
        let group_name = dump.items(entry[Key::Group]).first().and_then(|&name| id_of(name));
        let frames = dump.items(entry[Key::Frames]);
        let identity = Identity {
            group: group_name.map(|TextId(id)| id.into()).or_else(|| dump.number(entry[Key::GroupId])),
            operation: id_of(entry[Key::Operation]),
            element_type: id_of(element_type),
            elements: [Key::InputSizes, Key::OutputSizes].map(|key| elements(dump, entry[key])),
            stack: frames.iter().fold(0, |sum: u64, &frame| sum.rotate_left(7) ^ self.hash_of_frame(dump, frame)),
        };
        *self.known.entry(identity).or_insert_with_key(|identity| {
            let name = dump.text(entry[Key::Operation]).map(|name| shortened(name)).unwrap_or_default();
            let (backend, name) = name.split_once(':').unwrap_or(("", &name));
            let (operation, partner) = operation_and_partner(name);
            self.list.push(RecordedCall {
                group: groups.of_entry(dump, entry),
                operation: operation.into(),
                partner,
                is_on_host: backend == "gloo",
                input_elements: identity.elements[0],
                output_elements: identity.elements[1],
                element_type: dump.text(element_type).map(|name| shortened(name)),
                own_code: frames.iter().find_map(|&frame| own_code(dump, frame)),
                stack: identity.stack,
            });
            self.list.len() as u32 - 1
        })
    }

    fn hash_of_frame(&mut self, dump: &Dump<'_>, frame: Value) -> u64 {
        let Value::Dictionary(id) = frame else { return 0 };
        *self.frames.entry(id).or_insert_with(|| {
            let fields = dump.fields(frame);
            hash((dump.text(fields[Key::File]), dump.number(fields[Key::Line])))
        })
    }
}

fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// Of all tensors together.
fn elements(dump: &Dump<'_>, sizes: Value) -> u64 {
    let of_tensor =
        |&shape: &Value| dump.items(shape).iter().filter_map(|&it| dump.number(it)).fold(1, u64::saturating_mul);
    dump.items(sizes).iter().map(of_tensor).fold(0, u64::saturating_add)
}

/// From `all_reduce`, `send 0->3`, `recv 3<-0` or `recv 3<-?`.
fn operation_and_partner(name: &str) -> (&str, Partner) {
    let operation = name.split(' ').next().unwrap_or(name);
    let arrow = pattern!(r" [0-9]+(->|<-)([0-9]+)$").captures(name);
    match arrow.and_then(|found| Some((found.get(1)?.as_str(), found[2].parse().ok()?))) {
        Some(("->", peer)) => (operation, Partner::SendsTo(peer)),
        Some((_, peer)) => (operation, Partner::ReceivesFrom(peer)),
        None if operation.starts_with("send") || operation.starts_with("recv") => (operation, Partner::Unknown),
        None => (operation, Partner::AllMembers),
    }
}

fn own_code(dump: &Dump<'_>, frame: Value) -> Option<CodeLine> {
    let fields = dump.fields(frame);
    let file = dump.tree.text(fields[Key::File]).filter(|file| file.len() < 4096)?;
    // With TORCH_NCCL_TRACE_CPP_STACK, frames of C++ come first.
    if !file.ends_with(".py") || CodeLine::is_installed(file) {
        return None;
    }
    let line = dump.number(fields[Key::Line])?.try_into().ok()?;
    Some(CodeLine { file: shortened(file), line, function: shortened(dump.text(fields[Key::Name])?) })
}
