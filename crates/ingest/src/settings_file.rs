//! The TOML files that users write, and the line on which one is wrong.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use busbw_model::Source;
use serde::de::DeserializeOwned;
use toml::Spanned;

use crate::reader::{Claim, Found, Line, Reader};

const MOST_LINES: u32 = 20_000;

/// A file that cannot be right.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} (`{text}`): {message}")]
pub struct SettingsError {
    pub line: u32,
    text: Arc<str>,
    pub message: String,
}

/// A file's text, for turning a byte range into a line.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub name: &'a str,
    pub content: &'a str,
}

impl Text<'_> {
    /// `marker` is the key that gives the format's version, and `unmarked` what to say if it is missing.
    pub fn parse<File: DeserializeOwned>(
        self,
        marker: &str,
        version: u32,
        unmarked: &str,
    ) -> Result<File, SettingsError> {
        let explain = |error: toml::de::Error| self.error(error.span().unwrap_or_default(), error.message());
        // A newer file may hold keys that this release does not know, so its version is checked first.
        let keys: BTreeMap<String, Spanned<toml::Value>> = toml::from_str(self.content).map_err(explain)?;
        match keys.get(marker) {
            Some(own) if own.get_ref().as_integer().is_some_and(|own| own != i64::from(version)) => {
                Err(self.error(own.span(), format!("this busbw reads version {version}; upgrade it")))
            }
            Some(_) => toml::from_str(self.content).map_err(explain),
            None => Err(self.error(0..0, unmarked)),
        }
    }

    pub fn source(self, span: Range<usize>) -> Source {
        let line = self.content.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        Source::new(self.name, Some(line as u32 + 1), self.content.lines().nth(line).unwrap_or_default())
    }

    pub fn error(self, span: Range<usize>, message: impl Into<String>) -> SettingsError {
        let Source { line, text, .. } = self.source(span);
        SettingsError { line: line.unwrap_or(1), text, message: crate::printable(&message.into()) }
    }
}

type Parse = fn(&str, &str) -> Result<Found, SettingsError>;

/// Finds such a file among other inputs, and takes everything from its marker on.
pub(crate) struct SettingsReader {
    marker: &'static str,
    parse: Parse,
    name: Option<Arc<str>>,
    content: String,
    lines: u32,
}

impl SettingsReader {
    pub fn new(marker: &'static str, parse: Parse) -> Self {
        Self { marker, parse, name: None, content: String::new(), lines: 0 }
    }
}

impl Reader for SettingsReader {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        if self.name.is_none() && line.text.trim_start().starts_with(self.marker) {
            self.name = Some(line.file.clone());
        }
        if self.name.is_none() {
            return Claim::NotMine;
        }
        if line.number <= MOST_LINES {
            // Skipped lines are put back empty, so that errors name the original line.
            self.content.extend((self.lines + 1..line.number).map(|_| '\n'));
            self.content.extend([line.text, "\n"]);
        }
        self.lines = line.number;
        Claim::Mine
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        let Some(name) = self.name else { return Vec::new() };
        let found = match self.lines {
            ..=MOST_LINES => (self.parse)(&name, &self.content).map_err(|error| error.to_string()),
            _ => Err(format!("is a TOML file that goes on past line {MOST_LINES}; give it as a file of its own")),
        };
        vec![found.unwrap_or_else(|message| Found::problem(&name, message))]
    }
}
