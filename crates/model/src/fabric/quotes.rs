//! The lines that a fabric was read from, packed closely.

use std::sync::Arc;

use crate::Source;

/// Lines of one file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Excerpt {
    pub file: Arc<str>,
    text: String,
    /// Each line's number in the file, and where it ends in `text`.
    lines: Vec<(u32, usize)>,
}

/// One line of one of a fabric's excerpts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quote {
    pub excerpt: u32,
    pub line: u32,
}

impl Excerpt {
    /// Keeps a line, and returns its place.
    pub fn add(&mut self, file: &Arc<str>, number: u32, text: &str) -> u32 {
        if self.lines.is_empty() {
            self.file = file.clone();
        }
        self.text.push_str(text.trim_ascii());
        self.lines.push((number, self.text.len()));
        self.lines.len() as u32 - 1
    }

    pub fn number(&self, line: u32) -> u32 {
        self.lines[line as usize].0
    }

    pub fn source(&self, line: u32) -> Source {
        let start = line.checked_sub(1).map_or(0, |before| self.lines[before as usize].1);
        let (number, end) = self.lines[line as usize];
        Source::new(self.file.clone(), Some(number), &self.text[start..end])
    }
}
