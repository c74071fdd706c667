//! Joins the lines of each process's Python traceback into one record.

use std::collections::BTreeMap;

use busbw_model::{Origin, Source, recording::CodeLine};

use crate::{reader::Line, text::pattern};

/// Further processes' tracebacks are read line by line, so that a log of any length takes bounded room.
const MOST_OPEN: usize = 1 << 14;
/// Lines after which a traceback that has not gone on is taken to be cut off.
const PATIENCE: u32 = 10_000;

#[derive(Default)]
pub struct Tracebacks {
    open: BTreeMap<Origin, Traceback>,
    /// How each process's next traceback has been announced, and on which line.
    announced: BTreeMap<Origin, (Kind, u32)>,
    latest_line: u32,
    has_overflowed: bool,
}

pub struct Traceback {
    pub start: Source,
    pub kind: Kind,
    /// The innermost frame so far that is in no installed package.
    pub own_code: Option<Source>,
    /// The indent of the latest frame. What stands deeper is its code.
    frame_indent: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The first of a chain, and so its root cause.
    Root,
    /// It was raised while an earlier one was handled.
    Chained,
    /// Python or a logger prints it, and the program goes on.
    Tolerated,
}

impl Tracebacks {
    /// The limit that has been reached, if any, and what it counts.
    pub fn limit_reached(&self) -> Option<(usize, &'static str)> {
        (self.has_overflowed).then_some((MOST_OPEN, "tracebacks at once"))
    }

    /// Takes the line if it is part of a traceback, other than the exception that ends it.
    pub fn take(&mut self, line: &Line<'_>, origin: impl Fn() -> Origin) -> bool {
        let text = line.text.trim_start();
        let marks = pattern!(
            r"(?x-u) Traceback\ \(most\ recent\ call\ last\):$ | During\ handling\ of\ the\ above\ exception
            | The\ above\ exception\ was\ the\ direct | Exception\ ignored\ (?:in|on|while) | ---\ Logging\ error\ ---
            | Error\ in\ atexit"
        );
        match marks.find(text).map(|mark| mark.as_str()) {
            Some(mark) if mark.starts_with("Traceback") => self.begin(line, origin()),
            Some(mark) if self.announced.len() < MOST_OPEN => {
                let kind = if mark.contains("above") { Kind::Chained } else { Kind::Tolerated };
                self.announced.insert(origin(), (kind, line.number));
            }
            _ => return self.is_any_open(line) && self.go_on(line, &origin()),
        }
        true
    }

    pub fn is_any_open(&self, line: &Line<'_>) -> bool {
        !self.open.is_empty() && line.number.saturating_sub(self.latest_line) < PATIENCE
    }

    pub fn is_open(&self, origin: &Origin) -> bool {
        self.open.contains_key(origin)
    }

    pub fn close(&mut self, origin: &Origin) -> Option<Traceback> {
        self.open.remove(origin)
    }

    /// Those that never reached their exception.
    pub fn cut_off(&mut self) -> impl Iterator<Item = (Origin, Traceback)> + use<> {
        std::mem::take(&mut self.open).into_iter()
    }

    fn begin(&mut self, line: &Line<'_>, origin: Origin) {
        /// Other processes' lines may stand between an announcement and its traceback.
        const REACH: u32 = 100;
        let announced = self.announced.remove(&origin).filter(|&(_, at)| line.number.saturating_sub(at) < REACH);
        let is_mild = |text| pattern!(r"(?-u)\b(?:WARNING|WARN|INFO|DEBUG)\b|\bW[0-9]{4} ").is_match(text);
        let kind = match announced {
            _ if is_mild(line.prefix) || is_mild(line.text) => Kind::Tolerated,
            Some((kind, _)) => kind,
            None => Kind::Root,
        };
        self.latest_line = line.number;
        self.has_overflowed |= self.open.len() >= MOST_OPEN;
        if self.open.len() < MOST_OPEN {
            let new = || Traceback { start: line.source(), kind, own_code: None, frame_indent: None };
            self.open.entry(origin).or_insert_with(new);
        }
    }

    fn go_on(&mut self, line: &Line<'_>, origin: &Origin) -> bool {
        let Some(traceback) = self.open.get_mut(origin) else { return false };
        let text = line.text.trim_start();
        let indent = line.text.len() - text.len();
        if let Some((path, _)) = text.strip_prefix("File \"").and_then(|rest| rest.split_once("\", line ")) {
            if !CodeLine::is_installed(path) {
                traceback.own_code = Some(line.source());
            }
            (traceback.frame_indent, self.latest_line) = (Some(indent), line.number);
            return true;
        }
        // PyTorch raises a worker's exception again, with the worker's own traceback after it.
        let is_passed_on = text.contains(": Caught ") && (text.contains(" in replica ") || text.contains(" process "));
        traceback.frame_indent = traceback.frame_indent.filter(|&frame| indent > frame);
        is_passed_on || traceback.frame_indent.is_some()
    }
}
