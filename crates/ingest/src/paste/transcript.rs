//! Follows the commands in a paste, and gives each one's output to readers of its own.
//!
//! A paste is cut into stretches at each command. Within a stretch, lines that
//! a prefix ties to a host go to that host's own set of readers.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use busbw_model::{HostName, LogTime, first_bytes};

use super::{prefix, prompt, scrub, stamp};
use crate::{
    document::{Documents, LogLine},
    fabric, hardware,
    job::{self, NcclLogs, Shell},
    reader::{Claim, Found, Line, Reader},
};

/// Hosts whose readers are kept open at once. It bounds the memory that prefixes can cost.
const OPEN_HOSTS: usize = 2048;

/// Every reader searches the command for each line, so only this much of it is kept.
const COMMAND_LENGTH: usize = 16 << 10;

pub struct Transcript {
    file: Arc<str>,
    logs: NcclLogs,
    shell: Shell,
    stretch: Stretch,
    readers: BTreeMap<Option<HostName>, Readers>,
    found: Vec<Found>,
    lines_of_documents: Vec<LogLine>,
    /// Whether the last line was a document's or a setting, and so can be no error as well.
    is_whole_format: bool,
    /// The reader that took the last line, if that had no prefix and is part of a long listing.
    listing: Option<usize>,
}

/// The output of one command, or all that comes before the first.
#[derive(Default)]
struct Stretch {
    host: Option<HostName>,
    command: Option<String>,
    command_line: u32,
    command_goes_on: bool,
    has_output: bool,
    /// Whether the command stood behind a learned prefix.
    is_behind_prefix: bool,
    /// What `date` last printed, here or in an earlier stretch.
    clock: Option<LogTime>,
}

struct Readers {
    documents: Documents,
    of_lines: Vec<Box<dyn Reader>>,
}

/// A line, parted into its prefixes and its own text.
#[derive(Default)]
pub struct Record<'a> {
    pub number: u32,
    pub prefix: &'a str,
    pub text: &'a str,
    /// The host that a prefix of a known form names.
    pub host: Option<&'a str>,
    /// What looks like a host in a learned prefix. A prompt behind that prefix knows better.
    pub label: Option<&'a str>,
    pub learned_prefixes: usize,
}

/// What a line was taken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Blank,
    /// A command, or the fence of a block.
    Boundary,
    Format,
    None,
}

impl Transcript {
    pub fn new(file: Arc<str>) -> Self {
        Self {
            logs: NcclLogs::new(file.clone()),
            shell: Shell::default(),
            stretch: Stretch::default(),
            readers: BTreeMap::new(),
            found: Vec::new(),
            lines_of_documents: Vec::new(),
            is_whole_format: false,
            listing: None,
            file,
        }
    }

    /// Reads NCCL's messages within a line, and returns the text in front of them.
    pub fn take_log_lines<'a>(&mut self, number: u32, text: &'a str) -> &'a str {
        let before = self.logs.take_log_lines(number, text);
        self.stretch.has_output |= before.len() < text.len();
        before
    }

    /// Whether NCCL's lines have named this host.
    pub fn has_host(&self, name: &str) -> bool {
        self.logs.has_host(name)
    }

    /// Offers a line to the readers of formats. One that none takes may be offered again without more of its prefix.
    pub fn offer(&mut self, record: &Record<'_>) -> Use {
        self.listing = None;
        if scrub::is_fence(record.text) {
            self.fence();
            return Use::Boundary;
        }
        let text = record.bare_text();
        if text.trim_start().is_empty() {
            Use::Blank
        } else if self.take_command(record.number, &text) {
            self.stretch.is_behind_prefix = record.learned_prefixes > 0;
            Use::Boundary
        } else {
            self.output(record, &text)
        }
    }

    /// Gives a bare line straight to the reader that took the last one, if that is in a long listing.
    ///
    /// Returns whether it took this one too. Seeking prefixes, commands and errors costs more than reading the line.
    pub fn continue_listing(&mut self, number: u32, text: &str) -> bool {
        let (Some(at), host) = (self.listing, &self.stretch.host) else { return false };
        let line = self.stretch.line(&self.file, &Record { number, ..Record::default() }, text, host.as_ref());
        self.readers.get_mut(host).is_some_and(|readers| readers.of_lines[at].read(&line) == Claim::Mine)
    }

    /// Seeks errors in the line that was last offered, and returns whether anything was made of it.
    pub fn read_errors(&mut self, record: &Record<'_>, usage: Use) -> bool {
        if matches!(usage, Use::Blank | Use::Boundary) || self.is_whole_format {
            return true;
        }
        let (host, text) = (self.stretch.host_of(record), record.bare_text());
        let line = self.stretch.line(&self.file, record, &text, host.as_ref());
        self.logs.read_other(&line) || usage == Use::Format || self.logs.read_unclaimed(&line)
    }

    /// The log lines that JSON documents have held since the last call.
    pub fn take_lines_of_documents(&mut self) -> Vec<LogLine> {
        std::mem::take(&mut self.lines_of_documents)
    }

    pub fn finish(mut self) -> Vec<Found> {
        self.end_stretch();
        self.found.extend(self.shell.finish());
        if let Some(log) = self.logs.finish() {
            job::complete_from_log(&mut self.found, &log.evidence);
            self.found.push(log);
        }
        self.found
    }

    /// Takes the line if it is a command or continues one.
    fn take_command(&mut self, number: u32, text: &str) -> bool {
        let part = if self.stretch.command_goes_on {
            text
        } else if let Some(prompt) = prompt::parse(text) {
            self.end_stretch();
            self.stretch.host = prompt.host.map(HostName::new);
            self.stretch.command_line = number;
            prompt.command
        } else {
            return false;
        };
        self.stretch.command_goes_on = part.ends_with('\\');
        let command = self.stretch.command.get_or_insert_default();
        command.extend([if command.is_empty() { "" } else { " " }, part.trim_end_matches('\\').trim()]);
        command.truncate(first_bytes(command, COMMAND_LENGTH).len());
        if !self.stretch.command_goes_on {
            let (file, number, host) = (&self.file, self.stretch.command_line, self.stretch.host.as_ref());
            self.shell.command(&Line { file, number, text: command, prefix: "", host, command: None, clock: None });
            self.logs.command();
        }
        true
    }

    fn output(&mut self, record: &Record<'_>, text: &str) -> Use {
        if self.readers.len() > OPEN_HOSTS {
            self.close_readers();
        }
        self.stretch.has_output = true;
        self.stretch.clock = stamp::printed_date(text).or(self.stretch.clock);
        let host = self.stretch.host_of(record);
        let line = self.stretch.line(&self.file, record, text, host.as_ref());
        let readers = self.readers.entry(host.clone()).or_insert_with(Readers::new);
        self.is_whole_format = readers.documents.read(&line) == Claim::Mine || self.shell.read(&line) == Claim::Mine;
        self.lines_of_documents.append(&mut readers.documents.log_lines);
        let mut of_lines = readers.of_lines.iter_mut().filter(|_| !self.is_whole_format);
        let taker = of_lines.position(|it| it.read(&line) == Claim::Mine);
        let is_bare = record.prefix.is_empty() && host == self.stretch.host;
        self.listing = taker.filter(|&at| is_bare && readers.of_lines[at].is_in_listing());
        if self.is_whole_format || taker.is_some() { Use::Format } else { Use::None }
    }

    /// The end of a block ends its command's output, unless that is still to come in the next block.
    fn fence(&mut self) {
        if self.stretch.command.is_some() && self.stretch.has_output {
            self.end_stretch();
        }
    }

    pub fn end_stretch(&mut self) {
        self.close_readers();
        self.shell.command_ended();
        self.stretch = Stretch { clock: self.stretch.clock, ..Stretch::default() };
    }

    fn close_readers(&mut self) {
        for (host, mut readers) in std::mem::take(&mut self.readers) {
            readers.documents.close();
            self.lines_of_documents.append(&mut readers.documents.log_lines);
            let of_lines = readers.of_lines.into_iter().flat_map(|reader| reader.finish());
            for mut found in readers.documents.found.into_iter().chain(of_lines) {
                for machine in found.evidence.hosts.iter_mut().filter(|machine| machine.name.is_none()) {
                    machine.name.clone_from(&host);
                }
                found.evidence.measurements.iter_mut().for_each(|run| self.shell.add_variables_to(run));
                self.found.push(found);
            }
        }
    }
}

impl Readers {
    fn new() -> Self {
        Self {
            documents: Documents::default(),
            of_lines: crate::snapshot::readers()
                .into_iter()
                .chain(fabric::readers())
                .chain(job::readers())
                .chain(hardware::readers())
                .collect(),
        }
    }
}

impl Stretch {
    fn host_of(&self, record: &Record<'_>) -> Option<HostName> {
        let label = record.label.filter(|_| !self.is_behind_prefix || self.host.is_none());
        record.host.or(label).map(HostName::new).or_else(|| self.host.clone())
    }

    fn line<'a>(
        &'a self,
        file: &'a Arc<str>,
        record: &Record<'a>,
        text: &'a str,
        host: Option<&'a HostName>,
    ) -> Line<'a> {
        Line {
            file,
            number: record.number,
            text,
            prefix: record.prefix,
            host,
            command: self.command.as_deref(),
            clock: self.clock,
        }
    }
}

impl<'a> Record<'a> {
    /// The text without the tags inside it and the backticks around it.
    fn bare_text(&self) -> Cow<'a, str> {
        prefix::without_inner_tags(self.text.trim_start_matches('`').trim_end_matches(['`', ' ']))
    }
}
