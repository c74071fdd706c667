//! Finds where a JSON document ends, and closes one that was cut short.

use busbw_model::Source;
use serde_json::Value;

use super::{LogLine, Step, Text, strings};
use crate::{fabric, hardware, job, limits, reader::Found, snapshot};

/// A valid document, whatever state it was pasted in.
pub struct Json<'a> {
    pub value: &'a Value,
    /// Whether the end was missing, so that an absence proves nothing.
    pub cut_short: bool,
    text: &'a Text,
}

impl Json<'_> {
    pub fn file(&self) -> &std::sync::Arc<str> {
        &self.text.file
    }

    /// The document's text, for [`Self::source_at`].
    pub fn text(&self) -> &str {
        &self.text.content
    }

    /// The input line at an offset into the text. The caller words the quote,
    /// because a line of JSON may be the whole document, secrets included.
    pub fn source_at(&self, offset: usize, quote: &str) -> Source {
        self.text.source(offset, quote)
    }

    /// The input line on which `needle` first appears.
    pub fn source(&self, needle: &str, quote: &str) -> Source {
        self.source_at(self.text().find(needle).unwrap_or(0), quote)
    }
}

#[derive(Default)]
pub struct Scanner {
    /// The brackets that would close what is open, outermost first.
    closers: Vec<u8>,
    in_string: bool,
    escaped: bool,
    /// The end of the last whole member. No bracket lies after it, so `closers` holds there too.
    last_whole: usize,
}

impl Scanner {
    pub fn starting_at(text: &str) -> Option<Self> {
        let after_brackets = text.trim_start_matches(['[', '{', ' ', '\t']);
        let opens_object = text[..text.len() - after_brackets.len()].contains('{');
        (after_brackets.is_empty() || opens_object && after_brackets.starts_with('"')).then(Self::default)
    }

    pub fn scan(&mut self, line: &str, content: &mut String) -> Step {
        if self.in_string || !may_be_json(line) {
            return Step::Foreign;
        }
        for (index, byte) in line.bytes().enumerate() {
            let offset = content.len() + index;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = self.in_string,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b',' => self.last_whole = offset,
                b'{' | b'[' if self.closers.len() == limits::NESTING => return Step::TooDeep,
                b'{' | b'[' => {
                    self.closers.push(if byte == b'{' { b'}' } else { b']' });
                    self.last_whole = offset + 1;
                }
                b'}' | b']' => {
                    self.closers.pop();
                    self.last_whole = offset + 1;
                    if self.closers.is_empty() {
                        content.push_str(&line[..=index]);
                        return Step::Complete;
                    }
                }
                _ => {}
            }
        }
        content.extend([line, "\n"]);
        Step::More
    }

    pub fn finish(self, mut text: Text, log_lines: &mut Vec<LogLine>) -> Option<Found> {
        let cut_short = !self.closers.is_empty();
        text.content.truncate(self.last_whole);
        text.content.extend(self.closers.iter().rev().map(|&closer| char::from(closer)));
        let value = match serde_json::from_str(&text.content)
            .or_else(|_| serde_json::from_str(&snapshot::ras::json::with_missing_commas(&text.content)))
        {
            Ok(value) => value,
            // Braces with no quoted key between them are code or prose, not a broken document.
            Err(_) if !text.content.contains("\":") => return None,
            Err(error) => return Some(text.unusable(&format!("is not valid JSON ({error}); give the file unedited"))),
        };
        if crate::capture::is_stored_value(&value) {
            return Some(text.unusable("is one of busbw's own files after other text; give it as a file of its own"));
        }
        let json = Json { value: &value, cut_short, text: &text };
        let mut found = hardware::JSON_FORMATS
            .iter()
            .chain(job::JSON_FORMATS)
            .chain(snapshot::JSON_FORMATS)
            .chain(fabric::JSON_FORMATS)
            .find_map(|read| read(&json))
            .or_else(|| {
                let strings = strings::of_document(&text.content);
                for string in &strings {
                    let (number, host) =
                        (text.number_at(string.offset).unwrap_or(1), string.writer.host.map(str::to_owned));
                    string.for_each_line(|line| {
                        log_lines.push(LogLine { number, text: line.to_owned(), host: host.clone() })
                    });
                }
                (cut_short && !strings.is_empty())
                    .then(|| Found { format: Found::NO_FORMAT, evidence: Default::default() })
            })?;
        if cut_short {
            text.note_cut(&mut found);
        }
        Some(found)
    }
}

fn may_be_json(line: &str) -> bool {
    let is_scalar = |word: &str| matches!(word, "true" | "false" | "null") || word.parse::<f64>().is_ok();
    let first_word = line.split([',', ']', '}']).next().unwrap_or_default().trim();
    match line.as_bytes() {
        [b'[', rest @ ..] => rest.first().is_none_or(|next| !next.is_ascii_alphabetic()),
        [b'"' | b'{' | b'}' | b']' | b',' | b':', ..] => true,
        _ => is_scalar(first_word),
    }
}
