//! The keys of a dump's dictionaries, from PyTorch 2.3 on (its torch/csrc/distributed/c10d/FlightRecorder.hpp).

use std::{cell::Cell, ops::Index};

use super::{
    Damage,
    tree::{TextId, Tree, Value},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Entries,
    GroupConfigs,
    GroupStatuses,
    Description,
    Ranks,
    LastEnqueued,
    LastCompleted,
    RecordId,
    GroupId,
    Group,
    Sequence,
    PeerSequence,
    Operation,
    Created,
    SeenFinished,
    Duration,
    Timeout,
    InputSizes,
    OutputSizes,
    InputTypes,
    State,
    Retired,
    Frames,
    Name,
    File,
    Line,
    Other,
}

impl Key {
    fn of(text: &str) -> Self {
        match text {
            "entries" => Self::Entries,
            "pg_config" => Self::GroupConfigs,
            "pg_status" => Self::GroupStatuses,
            "desc" => Self::Description,
            "ranks" => Self::Ranks,
            "last_enqueued_collective" => Self::LastEnqueued,
            "last_completed_collective" => Self::LastCompleted,
            "record_id" => Self::RecordId,
            "pg_id" => Self::GroupId,
            "process_group" => Self::Group,
            "collective_seq_id" | "seq_id" => Self::Sequence,
            "p2p_seq_id" => Self::PeerSequence,
            "profiling_name" => Self::Operation,
            "time_created_ns" => Self::Created,
            "time_discovered_completed_ns" => Self::SeenFinished,
            "duration_ms" => Self::Duration,
            "timeout_ms" => Self::Timeout,
            "input_sizes" => Self::InputSizes,
            "output_sizes" => Self::OutputSizes,
            "input_dtypes" => Self::InputTypes,
            "state" => Self::State,
            "retired" => Self::Retired,
            "frames" => Self::Frames,
            "name" => Self::Name,
            "filename" => Self::File,
            "line" => Self::Line,
            _ => Self::Other,
        }
    }
}

/// One dictionary's values by their keys. An absent one is [`Value::Nothing`].
pub struct Fields([Value; Key::Other as usize + 1]);

impl Index<Key> for Fields {
    type Output = Value;

    fn index(&self, key: Key) -> &Value {
        &self.0[key as usize]
    }
}

/// A tree whose keys are known, with a bound on how much of it is looked at.
///
/// A pickle can name one value any number of times, so a small file could otherwise take years to walk.
pub struct Dump<'a> {
    pub tree: &'a Tree,
    /// By the id of each text.
    keys: Vec<Key>,
    visits_left: Cell<usize>,
}

impl<'a> Dump<'a> {
    /// Far above a real dump, in which each value is visited once or twice.
    const VISITS_FOR_EACH_VALUE: usize = 64;

    pub fn new(tree: &'a Tree) -> Self {
        let keys = tree.texts().iter().map(|text| Key::of(text)).collect();
        Self { tree, keys, visits_left: Cell::new(Self::VISITS_FOR_EACH_VALUE * (tree.size() + (1 << 16))) }
    }

    /// Nothing, once the bound is passed. [`Self::check_bound`] tells.
    #[inline]
    pub fn items(&self, value: Value) -> &'a [Value] {
        let items = self.tree.items(value);
        if self.visit(items.len()) { items } else { &[] }
    }

    /// A text that is to be read through, under the same bound.
    pub fn text(&self, value: Value) -> Option<&'a std::sync::Arc<str>> {
        self.tree.text(value).filter(|text| self.visit(text.len() / 16))
    }

    pub fn pairs(&self, dictionary: Value) -> impl Iterator<Item = (Value, Value)> + use<'a> {
        self.items(dictionary).chunks_exact(2).map(|pair| (pair[0], pair[1]))
    }

    #[inline]
    pub fn fields(&self, dictionary: Value) -> Fields {
        let mut fields = Fields([Value::Nothing; Key::Other as usize + 1]);
        for (key, value) in self.pairs(dictionary) {
            if let Value::Text(TextId(id)) = key {
                fields.0[self.keys[id as usize] as usize] = value;
            }
        }
        fields
    }

    pub fn number(&self, value: Value) -> Option<u64> {
        self.tree.integer(value)?.try_into().ok()
    }

    pub fn check_bound(&self) -> Result<(), Damage> {
        if self.visits_left.get() == 0 { Err(Damage::TooManyValues) } else { Ok(()) }
    }

    #[inline]
    fn visit(&self, count: usize) -> bool {
        self.visits_left.set(self.visits_left.get().saturating_sub(count));
        self.visits_left.get() > 0
    }
}
