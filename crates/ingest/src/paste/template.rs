//! The form of a prefix, with the numbers and the padding that change from line to line left open.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::stamp;
use crate::text::pattern;

/// Prefixes are sought within this many bytes of a line's start.
const REACH: usize = 160;
/// A run of this many hexadecimal digits is an id.
const SHORTEST_ID: usize = 7;
const NUMBER: u8 = b'0';

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Template {
    symbols: Box<[u8]>,
    /// The spaces after it that are no part of the line's own indent.
    pub gap: usize,
}

/// How unlike the start of a sentence or of a tool's own line a prefix looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// It holds a time or brackets.
    Stamp,
    /// It holds a number or a separator.
    Label,
    Words,
}

impl Template {
    pub fn of(prefix: &str) -> Self {
        Self { symbols: symbols(prefix).map(|(symbol, _)| symbol).collect(), gap: 0 }
    }

    /// Splits a line that starts with this prefix.
    pub fn split<'a>(&self, line: &'a str) -> Option<(&'a str, &'a str)> {
        let (mut found, mut end) = (symbols(line), 0);
        for &expected in &self.symbols {
            end = found.next().filter(|&(symbol, _)| symbol == expected)?.1;
        }
        let (prefix, rest) = line.split_at_checked(end)?;
        let is_mid_word = prefix.ends_with(char::is_alphanumeric) && rest.starts_with(char::is_alphanumeric);
        (!is_mid_word).then(|| line.split_at(end + indent(rest).min(self.gap)))
    }
}

/// A hash of what lines have in common if they differ only in numbers and padding.
pub fn shape(line: &str) -> u64 {
    let (mut shape, mut length) = ([0; REACH], 0);
    for (symbol, _) in symbols(line).take_while(|&(_, end)| end <= REACH) {
        shape[length] = symbol;
        length += 1;
    }
    FixedState::default().hash_one(&shape[..length])
}

/// Each start of the line that could be a prefix, the shortest first.
///
/// Marks alone, such as `|` or `-`, can only be the end of a prefix that began `earlier`.
pub fn possible_prefixes(line: &str, earlier: bool) -> impl Iterator<Item = (&str, Look)> {
    // A comment, JSON, an item of a list, a row of numbers and an exception's name mean something that must not be cut off.
    let is_content =
        pattern!(r"^ *(?:#|//|[{\x22]|[0-9]+[.)]$|[0-9.]+ +[0-9.]+(?: |$))|(?:Error|Exception|Warning)(?-u:\b)");
    let is_possible =
        move |prefix: &&str| !is_content.is_match(prefix) && (earlier || prefix.contains(char::is_alphanumeric));
    // The end of `03:04:00.1` would pass for a PCI address.
    let clock = pattern!(r"\d\d:\d\d:\d\d").find(line).map(|clock| clock.range());
    let ends = line.as_bytes().windows(2).take(REACH).enumerate().filter_map(move |(at, pair)| {
        let is_in_clock = clock.as_ref().is_some_and(|clock| clock.contains(&at));
        let closes = matches!(pair[0], b']' | b')' | b':' | b'|' | b'>' | b',') && !is_in_clock;
        (pair[0] != b' ' && (pair[1] == b' ' || closes)).then_some(at + 1)
    });
    ends.map(|end| &line[..end]).filter(is_possible).map(|prefix| (prefix, Look::of(prefix)))
}

pub fn indent(text: &str) -> usize {
    text.bytes().take_while(|&byte| byte == b' ').count()
}

impl Look {
    fn of(prefix: &str) -> Self {
        if prefix.trim_start().starts_with(['[', '(', '<']) || stamp::time(prefix).is_some() {
            Self::Stamp
        } else if prefix.contains(|c: char| c.is_ascii_digit()) || prefix.ends_with([':', '|', '>', ']']) {
            Self::Label
        } else {
            Self::Words
        }
    }
}

/// The bytes after the indent, with each number and each run of spaces as one, and where each ends.
fn symbols(line: &str) -> impl Iterator<Item = (u8, usize)> {
    let (bytes, mut at) = (line.as_bytes(), indent(line));
    std::iter::from_fn(move || {
        let first = *bytes.get(at)?;
        let run = |passes: fn(&u8) -> bool| bytes[at..].iter().take(REACH).take_while(|byte| passes(byte)).count();
        let (symbol, length) = match first {
            b' ' => (b' ', run(|&byte| byte == b' ')),
            _ if !first.is_ascii_hexdigit() => (first, 1),
            _ => match run(u8::is_ascii_hexdigit) {
                id @ SHORTEST_ID.. => (NUMBER, id),
                _ if first.is_ascii_digit() => (NUMBER, run(u8::is_ascii_digit)),
                _ => (first, 1),
            },
        };
        at += length;
        Some((symbol, at))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_ids_and_padding_may_change_but_words_may_not() {
        let template = Template { gap: 1, ..Template::of("  9 [req 0badcafe] INFO  |") };
        assert_eq!(template.split("10 [req 77e01f3a] INFO |   x"), Some(("10 [req 77e01f3a] INFO | ", "  x")));
        assert_eq!(template.split("10 [req 77e01f3a] INFO |"), Some(("10 [req 77e01f3a] INFO |", "")));
        assert_eq!(template.split("10 [job 77e01f3a] INFO | x"), None);
        assert_eq!(Template::of("node").split("nodes: 2"), None);
    }

    #[test]
    fn what_changes_a_lines_meaning_is_never_a_prefix() {
        for line in ["# export NCCL_ALGO=Ring", "// x y", "1. NCCL_ALGO=Ring", "- x", "RuntimeError: [rank0]: x"] {
            assert_eq!(possible_prefixes(line, false).next(), None, "{line}");
        }
    }
}
