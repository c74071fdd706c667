//! Reads a JSON document value by value, holding only a block of it.

use std::io::{self, Read};

use serde::Deserialize;
use serde_json::Deserializer;

use crate::{limits, unpack::refusal};

pub const BLOCK: usize = 256 << 10;

pub struct Stream<'a> {
    bytes: &'a mut dyn Read,
    buffer: Vec<u8>,
    start: usize,
}

/// A kind of value whose parsed form borrows from the block.
pub trait Borrowing {
    type Value<'a>: Deserialize<'a>;
}

impl<T: for<'a> Deserialize<'a>> Borrowing for Option<T> {
    type Value<'a> = T;
}

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a mut dyn Read) -> Self {
        Self { bytes, buffer: Vec::new(), start: 0 }
    }

    /// The next byte that is no white space, comma or colon. It is not consumed.
    pub fn peek(&mut self) -> io::Result<u8> {
        loop {
            let rest = &self.buffer[self.start..];
            let skipped = rest.iter().take_while(|&&byte| byte.is_ascii_whitespace() || b",:".contains(&byte)).count();
            self.start += skipped;
            match self.buffer.get(self.start) {
                Some(&byte) => return Ok(byte),
                None => self.fill()?,
            }
        }
    }

    pub fn skip_byte(&mut self) {
        self.start += 1;
    }

    /// The next value. One of another type, or with a flaw, is `None` and is not consumed.
    pub fn value<T: for<'de> Deserialize<'de>>(&mut self) -> io::Result<Option<T>> {
        self.with_value::<Option<T>, T>(|value| value)
    }

    /// The same for a value that lives only while `take` looks at it.
    pub fn with_value<Kind: Borrowing, Taken>(
        &mut self,
        mut take: impl FnMut(Kind::Value<'_>) -> Taken,
    ) -> io::Result<Option<Taken>> {
        self.peek()?;
        loop {
            // A number at the end of the block may go on in the next.
            let rest = &self.buffer[self.start..];
            let end = rest.iter().rposition(|byte| !b"0123456789.eE+-".contains(byte)).map_or(0, |last| last + 1);
            let mut values = Deserializer::from_slice(&rest[..end]).into_iter::<Kind::Value<'_>>();
            match values.next() {
                Some(Ok(value)) => {
                    let taken = take(value);
                    self.start += values.byte_offset();
                    return Ok(Some(taken));
                }
                Some(Err(error)) if !error.is_eof() => return Ok(None),
                unfinished => drop(unfinished),
            }
            drop(values);
            self.fill()?;
        }
    }

    /// Passes over a flawed value, up to the next object whose first key is `key`.
    pub fn skip_to_object_with(&mut self, key: &[u8]) -> io::Result<()> {
        loop {
            self.skip_byte();
            while self.buffer.get(self.start) != Some(&b'{') {
                match memchr::memchr(b'{', &self.buffer[self.start..]) {
                    Some(brace) => self.start += brace,
                    None => {
                        self.start = self.buffer.len();
                        self.fill()?;
                    }
                }
            }
            while self.buffer[self.start + 1..].trim_ascii_start().len() < key.len() {
                self.fill()?;
            }
            if self.buffer[self.start + 1..].trim_ascii_start().starts_with(key) {
                return Ok(());
            }
        }
    }

    /// Reads at least as much again as is unconsumed, so that a long value is parsed only a few times.
    fn fill(&mut self) -> io::Result<()> {
        self.buffer.drain(..self.start);
        self.start = 0;
        let (kept, limit) = (self.buffer.len(), limits::TRACE_VALUE_SIZE);
        if kept as u64 >= limit.0 {
            return Err(refusal(format!("has an event longer than {limit}, so reading stopped; profile again")));
        }
        let outcome = self.bytes.take(kept.max(BLOCK) as u64).read_to_end(&mut self.buffer);
        // An error after some bytes comes again at the next read.
        match (self.buffer.len() > kept, outcome) {
            (true, _) => Ok(()),
            (false, Ok(_)) => Err(io::ErrorKind::UnexpectedEof.into()),
            (false, Err(error)) => Err(error),
        }
    }
}
