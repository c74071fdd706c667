//! Plain data in three flat lists, which a pickle and JSON are both read into.
//!
//! A dump holds a few hundred thousand small dictionaries, and allocating each would take most of the time.

use std::{ops::Range, sync::Arc};

use foldhash::HashMap;

use super::Damage;
use crate::limits;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Nothing,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(TextId),
    /// A list or a tuple.
    List(ContainerId),
    /// Its items are keys and values in turn.
    Dictionary(ContainerId),
}

/// Equal texts have one id, and ids count from 0 in the order in which texts first appear.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TextId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContainerId(pub u32);

#[derive(Default)]
pub struct Tree {
    texts: Vec<Arc<str>>,
    text_ids: HashMap<Arc<str>, TextId>,
    containers: Vec<Range<u32>>,
    items: Vec<Value>,
}

impl Tree {
    pub fn add_text(&mut self, text: &str) -> Value {
        Value::Text(self.text_ids.get(text).copied().unwrap_or_else(|| {
            let (id, text) = (TextId(self.texts.len() as u32), Arc::<str>::from(text));
            self.texts.push(text.clone());
            self.text_ids.insert(text, id);
            id
        }))
    }

    #[inline]
    pub fn add_container(&mut self) -> ContainerId {
        self.containers.push(0..0);
        ContainerId(self.containers.len() as u32 - 1)
    }

    #[inline]
    pub fn extend(&mut self, ContainerId(id): ContainerId, more: &[Value]) -> Result<(), Damage> {
        let range = &mut self.containers[id as usize];
        let mut start = self.items.len() as u32;
        if range.end == start {
            start = range.start;
        } else if range.start < range.end {
            self.items.extend_from_within(range.start as usize..range.end as usize);
        }
        self.items.extend_from_slice(more);
        *range = start..self.items.len() as u32;
        self.check_room(0)
    }

    /// Refuses more values than the limit, counting those that a reader holds apart.
    #[inline]
    pub fn check_room(&self, held_apart: usize) -> Result<(), Damage> {
        if self.size() + held_apart > limits::DUMP_VALUES { Err(Damage::TooManyValues) } else { Ok(()) }
    }

    pub fn size(&self) -> usize {
        self.items.len() + self.containers.len() + self.texts.len()
    }

    pub fn texts(&self) -> &[Arc<str>] {
        &self.texts
    }

    pub fn text(&self, value: Value) -> Option<&Arc<str>> {
        if let Value::Text(TextId(id)) = value { Some(&self.texts[id as usize]) } else { None }
    }

    /// The JSON form quotes some of its numbers.
    pub fn integer(&self, value: Value) -> Option<i64> {
        if let Value::Integer(number) = value { Some(number) } else { self.text(value)?.parse().ok() }
    }

    /// Nothing, for a value that is no container.
    #[inline]
    pub fn items(&self, value: Value) -> &[Value] {
        let (Value::List(ContainerId(id)) | Value::Dictionary(ContainerId(id))) = value else { return &[] };
        let range = &self.containers[id as usize];
        &self.items[range.start as usize..range.end as usize]
    }
}
