//! Reads JSON into a [`Tree`].

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::{
    Damage,
    tree::{ContainerId, Tree, Value},
};

pub fn read(bytes: &[u8]) -> Result<(Tree, Value), Damage> {
    let mut builder = Builder::default();
    match (&mut builder).deserialize(&mut serde_json::Deserializer::from_slice(bytes)) {
        Ok(root) => Ok((builder.tree, root)),
        Err(error) if error.is_eof() => Err(Damage::CutOff),
        Err(_) => builder.check_room().and(Err(Damage::Malformed)),
    }
}

#[derive(Default)]
struct Builder {
    tree: Tree,
    /// The items of the containers that are still open.
    stack: Vec<Value>,
}

impl Builder {
    fn check_room(&self) -> Result<(), Damage> {
        self.tree.check_room(self.stack.len())
    }

    fn push<E: Error>(&mut self, value: Value) -> Result<(), E> {
        self.stack.push(value);
        self.check_room().map_err(E::custom)
    }

    fn close<E: Error>(&mut self, start: usize) -> Result<ContainerId, E> {
        let id = self.tree.add_container();
        self.tree.extend(id, &self.stack[start..]).map_err(E::custom)?;
        self.stack.truncate(start);
        Ok(id)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Builder {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Builder {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Nothing)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Integer(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.try_into().map_or(Value::Nothing, Value::Integer))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Float(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(self.tree.add_text(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let start = self.stack.len();
        while let Some(item) = items.next_element_seed(&mut *self)? {
            self.push(item)?;
        }
        self.close(start).map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut pairs: A) -> Result<Value, A::Error> {
        let start = self.stack.len();
        while let Some(key) = pairs.next_key_seed(&mut *self)? {
            self.push(key)?;
            let value = pairs.next_value_seed(&mut *self)?;
            self.push(value)?;
        }
        self.close(start).map(Value::Dictionary)
    }
}
