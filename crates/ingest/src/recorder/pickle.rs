//! Reads the plain data in a Python pickle. Any opcode that would import, call or build an object is refused.
//!
//! The opcodes are described in Python's `pickletools`. PyTorch writes protocol 2; the others here are what Python
//! itself writes when someone loads a dump and saves it again.

use super::{
    Damage,
    tree::{Tree, Value},
};

pub fn read(bytes: &[u8]) -> Result<(Tree, Value), Damage> {
    let mut machine = Machine { rest: bytes, ..Machine::default() };
    let root = machine.run()?;
    Ok((machine.tree, root))
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    tree: Tree,
    stack: Vec<Value>,
    /// The heights of the stack at which the items of open containers start.
    marks: Vec<usize>,
    memo: Vec<Value>,
}

mod opcode {
    pub const MARK: u8 = b'(';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const STOP: u8 = b'.';
    pub const BINFLOAT: u8 = b'G';
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const NONE: u8 = b'N';
    pub const BINUNICODE: u8 = b'X';
    pub const EMPTY_LIST: u8 = b']';
    pub const APPEND: u8 = b'a';
    pub const APPENDS: u8 = b'e';
    pub const BINGET: u8 = b'h';
    pub const LONG_BINGET: u8 = b'j';
    pub const BINPUT: u8 = b'q';
    pub const LONG_BINPUT: u8 = b'r';
    pub const SETITEM: u8 = b's';
    pub const TUPLE: u8 = b't';
    pub const SETITEMS: u8 = b'u';
    pub const EMPTY_DICT: u8 = b'}';
    pub const PROTO: u8 = 0x80;
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE3: u8 = 0x87;
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const LONG1: u8 = 0x8a;
    pub const SHORT_BINUNICODE: u8 = 0x8c;
    pub const MEMOIZE: u8 = 0x94;
    pub const FRAME: u8 = 0x95;
}

impl<'a> Machine<'a> {
    /// An opcode adds a value or two, so the limit need only be checked now and then.
    const OPCODES_BETWEEN_CHECKS: usize = 4096;

    fn run(&mut self) -> Result<Value, Damage> {
        loop {
            for _ in 0..Self::OPCODES_BETWEEN_CHECKS {
                match self.take()? {
                    [opcode::STOP] => return self.top(),
                    [opcode] => self.step(opcode)?,
                }
            }
            self.tree.check_room(self.stack.len() + self.marks.len() + self.memo.len())?;
        }
    }

    #[inline(always)]
    fn step(&mut self, opcode: u8) -> Result<(), Damage> {
        use opcode::*;
        let value = match opcode {
            BINGET => self.take().and_then(|[slot]| self.recall(slot.into()))?,
            LONG_BINGET => self.length().and_then(|slot| self.recall(slot))?,
            NONE => Value::Nothing,
            NEWTRUE | NEWFALSE => Value::Bool(opcode == NEWTRUE),
            BININT1 => Value::Integer(u8::from_le_bytes(self.take()?).into()),
            BININT2 => Value::Integer(u16::from_le_bytes(self.take()?).into()),
            BININT => Value::Integer(i32::from_le_bytes(self.take()?).into()),
            LONG1 => self.long()?,
            BINFLOAT => Value::Float(f64::from_be_bytes(self.take()?)),
            BINUNICODE => self.length().and_then(|length| self.text(length))?,
            SHORT_BINUNICODE => self.take().and_then(|[length]| self.text(length.into()))?,
            EMPTY_LIST | EMPTY_TUPLE => Value::List(self.tree.add_container()),
            EMPTY_DICT => Value::Dictionary(self.tree.add_container()),
            TUPLE1..=TUPLE3 => self.below_top(usize::from(opcode - TUPLE1) + 1).and_then(|start| self.tuple(start))?,
            TUPLE => self.last_mark().and_then(|start| self.tuple(start))?,
            APPENDS | SETITEMS => return self.last_mark().and_then(|start| self.fill(start)),
            APPEND => return self.below_top(1).and_then(|start| self.fill(start)),
            SETITEM => return self.below_top(2).and_then(|start| self.fill(start)),
            BINPUT => return self.take().and_then(|[slot]| self.remember(slot.into())),
            LONG_BINPUT => return self.length().and_then(|slot| self.remember(slot)),
            MEMOIZE => return self.remember(self.memo.len()),
            MARK => {
                self.marks.push(self.stack.len());
                return Ok(());
            }
            PROTO => return self.take::<1>().map(drop),
            FRAME => return self.take::<8>().map(drop),
            _ => return Err(Damage::Opcode(opcode)),
        };
        self.stack.push(value);
        Ok(())
    }

    #[inline(always)]
    fn take<const COUNT: usize>(&mut self) -> Result<[u8; COUNT], Damage> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(Damage::CutOff)?;
        self.rest = rest;
        Ok(*taken)
    }

    fn take_slice(&mut self, length: usize) -> Result<&'a [u8], Damage> {
        self.rest.split_off(..length).ok_or(Damage::CutOff)
    }

    fn length(&mut self) -> Result<usize, Damage> {
        Ok(u32::from_le_bytes(self.take()?) as usize)
    }

    fn text(&mut self, length: usize) -> Result<Value, Damage> {
        let text = String::from_utf8_lossy(self.take_slice(length)?);
        Ok(self.tree.add_text(&text))
    }

    /// Two's complement, lowest byte first. No number that busbw needs is longer than 8 bytes.
    #[inline(always)]
    fn long(&mut self) -> Result<Value, Damage> {
        let [length] = self.take()?;
        Ok(match self.take_slice(length.into())? {
            [] => Value::Integer(0),
            [low @ .., high] if length <= 8 => {
                Value::Integer(low.iter().rfold(i64::from(*high as i8), |sum, &byte| sum << 8 | i64::from(byte)))
            }
            _ => Value::Nothing,
        })
    }

    fn top(&self) -> Result<Value, Damage> {
        self.stack.last().copied().ok_or(Damage::Malformed)
    }

    fn below_top(&self, count: usize) -> Result<usize, Damage> {
        self.stack.len().checked_sub(count).ok_or(Damage::Malformed)
    }

    #[inline(always)]
    fn last_mark(&mut self) -> Result<usize, Damage> {
        self.marks.pop().filter(|&start| start <= self.stack.len()).ok_or(Damage::Malformed)
    }

    #[inline(always)]
    fn recall(&self, slot: usize) -> Result<Value, Damage> {
        self.memo.get(slot).copied().ok_or(Damage::Malformed)
    }

    /// Writers fill the slots in order, some from 1.
    fn remember(&mut self, slot: usize) -> Result<(), Damage> {
        if slot > self.memo.len() + 1 {
            return Err(Damage::Malformed);
        }
        self.memo.resize(self.memo.len().max(slot + 1), Value::Nothing);
        self.memo[slot] = self.top()?;
        Ok(())
    }

    fn tuple(&mut self, start: usize) -> Result<Value, Damage> {
        let id = self.tree.add_container();
        self.tree.extend(id, &self.stack[start..])?;
        self.stack.truncate(start);
        Ok(Value::List(id))
    }

    /// Moves the values from `start` up into the container below them.
    #[inline(always)]
    fn fill(&mut self, start: usize) -> Result<(), Damage> {
        let ([.., Value::List(id) | Value::Dictionary(id)], items) = self.stack.split_at(start) else {
            return Err(Damage::Malformed);
        };
        self.tree.extend(*id, items)?;
        self.stack.truncate(start);
        Ok(())
    }
}
