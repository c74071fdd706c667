//! A value together with how we know it, or why we do not.

use std::{fmt, sync::Arc};

use crate::{LogTime, Tally, secrets};

/// One thing that the evidence may tell.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact<T> {
    Known { value: T, source: Source, tally: Option<Box<Tally>> },
    Missing(Gap),
}

/// Where a fact was read: a line of an input, or a file or answer inside a capture.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source {
    pub file: Arc<str>,
    pub line: Option<u32>,
    pub text: Arc<str>,
    /// When the line was written, where it says so.
    pub time: Option<LogTime>,
}

/// Why a fact is missing. Later variants say more, and win in a merge.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    #[default]
    NotGiven,
    /// The device or driver has no such thing. This is never the same as zero.
    Unsupported,
    NeedsRoot,
    Failed(Arc<str>),
}

impl Source {
    /// Enough for any tool's line; a longer one is cut so that reports stay small.
    const LONGEST_QUOTE: usize = 400;

    /// Secrets are masked here, and control characters become spaces, so no quoted input can steer a terminal.
    pub fn new(file: impl Into<Arc<str>>, line: Option<u32>, text: &str) -> Self {
        // Masking looks past the end of the quote, where the `@` that gives a password away may be.
        let text = secrets::mask(first_bytes(text.trim(), 10 * Self::LONGEST_QUOTE));
        let quoted = text.char_indices().nth(Self::LONGEST_QUOTE).map_or(&*text, |(end, _)| &text[..end]);
        let text = if quoted.contains(char::is_control) {
            quoted.replace(char::is_control, " ").into()
        } else {
            quoted.into()
        };
        Self { file: file.into(), line, text, time: None }
    }

    /// By their times where those can be compared, else by their lines in one file.
    pub fn is_before(&self, other: &Self) -> Option<bool> {
        let by_time = self.time.zip(other.time).and_then(|(own, theirs)| own.compare(theirs));
        let by_line =
            self.line.zip(other.line).filter(|_| self.file == other.file).map(|(own, theirs)| own.cmp(&theirs));
        by_time.filter(|order| order.is_ne()).or(by_line).map(|order| order.is_lt())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

impl<T> Default for Fact<T> {
    fn default() -> Self {
        Self::Missing(Gap::NotGiven)
    }
}

impl<T> Fact<T> {
    pub fn new(value: T, source: &Source) -> Self {
        Self::Known { value, source: source.clone(), tally: None }
    }

    /// A fact that is known if there is a value.
    pub fn maybe(value: Option<T>, source: &Source) -> Self {
        value.map_or_else(Self::default, |value| Self::new(value, source))
    }

    pub fn get(&self) -> Option<&T> {
        self.with_source().map(|(value, _)| value)
    }

    pub fn source(&self) -> Option<&Source> {
        self.with_source().map(|(_, source)| source)
    }

    pub fn with_source(&self) -> Option<(&T, &Source)> {
        match self {
            Self::Known { value, source, .. } => Some((value, source)),
            Self::Missing(_) => None,
        }
    }

    pub fn gap(&self) -> Option<&Gap> {
        match self {
            Self::Known { .. } => None,
            Self::Missing(gap) => Some(gap),
        }
    }

    pub fn is_known(&self) -> bool {
        self.get().is_some()
    }

    /// This fact if it is known, else the other.
    pub fn or<'a>(&'a self, other: &'a Self) -> &'a Self {
        if self.is_known() { self } else { other }
    }

    /// Puts a supposed value in place, as a repair or a what-if does.
    pub fn suppose(&mut self, value: T) {
        *self = Self::new(value, &self.source().cloned().unwrap_or_default());
    }
}

impl<T: Copy> Fact<T> {
    pub fn value(&self) -> Option<T> {
        self.get().copied()
    }
}

/// At most so many bytes from a text's start, in whole characters.
pub fn first_bytes(text: &str, most: usize) -> &str {
    (0..=most.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}
