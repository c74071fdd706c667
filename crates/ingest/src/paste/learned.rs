//! Learns prefixes that no list holds from the input itself.
//!
//! Tools' own lines often start alike too, so a shared start alone proves nothing. It is a prefix only if
//! the readers understand more of the lines without it.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::{
    prefix, prompt, stamp,
    template::{self, Look, Template},
};
use crate::{job, text::pattern};

/// Prefixes may be nested: a launcher's around a logger's.
pub const LEVELS: usize = 3;
/// How many lines after a line are looked at to judge its prefix.
pub const LOOKAHEAD: usize = 64;
pub const LOOKBEHIND: usize = 4;
/// The lines of a long message that are tried with its first.
const MESSAGE_LINES: usize = 8;
/// The prefixes are dropped after this many lines in a row without one, since another tool's line might match.
const LINES_TO_EXPIRY: u32 = 8;
const MOST_TEMPLATES: usize = 64;
const MOST_SHAPES: usize = 1 << 14;
/// The work, in lines, that trials may take before the input has earned more. Each line read earns one.
const FIRST_CREDIT: usize = 50_000;

pub struct Learned {
    /// Each with its level: the number of learned prefixes that stand before it.
    templates: Vec<(usize, Template)>,
    lines_without: u32,
    /// The shapes of lines that were judged and showed no prefix.
    judged: HashSet<u64>,
    /// Templates that failed, each with the count of lines from which it may be tried again.
    failed: HashMap<Template, usize>,
    lines: usize,
    spent: usize,
}

/// A line among its neighbours, each without the prefixes that are known by now.
pub struct Window<'a> {
    pub behind: Vec<&'a str>,
    /// What was removed from the line.
    pub known: &'a str,
    pub level: usize,
    pub line: &'a str,
    pub ahead: Vec<&'a str>,
    /// Whether nothing was removed from the next line.
    pub next_is_bare: bool,
}

/// A possible prefix, with the lines on which to try it.
struct Candidate<'a> {
    template: Template,
    lines: Vec<&'a str>,
    least_gain: usize,
}

/// Why a line is examined.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// It is about to be read, and a reader might take it whole and then miss its like.
    BeforeReading,
    NotUnderstood,
}

impl Learned {
    pub fn new() -> Self {
        let (judged, failed) = (HashSet::default(), HashMap::default());
        Self { templates: Vec::new(), lines_without: 0, judged, failed, lines: 0, spent: 0 }
    }

    /// The longest prefix that a line has at this level, and the rest.
    pub fn split<'a>(&self, level: usize, line: &'a str) -> Option<(&'a str, &'a str)> {
        let templates = self.templates.iter().filter(|(its_level, _)| *its_level == level);
        templates.filter_map(|(_, template)| template.split(line)).max_by_key(|(prefix, _)| prefix.len())
    }

    /// Whether lines of this shape are still to be judged.
    pub fn is_new(&self, line: &str) -> bool {
        self.spent < FIRST_CREDIT + self.lines && !self.judged.contains(&template::shape(line))
    }

    pub fn mark_judged(&mut self, line: &str) {
        if self.judged.len() == MOST_SHAPES {
            self.judged.clear();
        }
        self.judged.insert(template::shape(line));
    }

    /// Counts a line that was read.
    pub fn pass(&mut self, had_prefix: bool) {
        self.lines += 1;
        self.lines_without = if had_prefix { 0 } else { self.lines_without.saturating_add(1) };
        if self.lines_without == LINES_TO_EXPIRY {
            self.forget();
        }
    }

    pub fn forget(&mut self) {
        self.templates.clear();
    }

    /// Seeks the prefix of a line, and returns whether it has one.
    ///
    /// `understood` counts the lines that fresh readers make sense of.
    pub fn learn(&mut self, occasion: Occasion, window: &Window<'_>, understood: impl Fn(&[&str]) -> usize) -> bool {
        let score = |lines: &[&str]| understood(lines) + 2 * lines.iter().filter(|line| is_sure_start(line)).count();
        let (mut best, mut uncut) = (None, (Vec::new(), 0));
        for (prefix, look) in template::possible_prefixes(window.line, !window.known.is_empty()) {
            self.spent += 1;
            let template = Template::of(prefix);
            let is_sure = is_sure_start(&window.line[prefix.len()..]);
            let goes_on = || window.ahead.iter().take(3).all(|next| template.split(next).is_some());
            let has_failed = || self.failed.get(&template).is_some_and(|&until| self.lines < until);
            if !is_sure && (occasion == Occasion::BeforeReading && !goes_on() || has_failed()) {
                continue;
            }
            let Some(Candidate { template, lines, least_gain }) = window.candidate(prefix, look, is_sure) else {
                continue;
            };
            let cut = lines.iter().map(|line| template.split(line).map_or(*line, |(_, rest)| rest)).collect_vec();
            self.spent += 2 * lines.len();
            if uncut.0 != lines {
                uncut.1 = score(&lines);
                uncut.0 = lines;
            }
            let gain = score(&cut).saturating_sub(uncut.1);
            if gain < least_gain {
                self.note_failure(Template::of(prefix));
            } else if best.as_ref().is_none_or(|&(most, _)| gain > most) {
                best = Some((gain, template));
            }
        }
        let Some((_, template)) = best else { return false };
        if self.templates.len() == MOST_TEMPLATES {
            self.templates.remove(0);
        }
        self.templates.push((window.level, template));
        true
    }

    /// The lines of one trial need no second one, so the template rests until half of them have passed.
    fn note_failure(&mut self, template: Template) {
        if self.failed.len() == MOST_SHAPES {
            self.failed.clear();
        }
        self.failed.insert(template, self.lines + LOOKAHEAD / 2);
    }
}

impl<'a> Window<'a> {
    /// `is_sure` tells that what follows the prefix can only be the start of a line.
    fn candidate(&self, prefix: &str, look: Look, is_sure: bool) -> Option<Candidate<'a>> {
        let mut template = Template::of(prefix);
        let has_it = |line: &&str| template.split(line).is_some();
        let all = || self.behind.iter().chain([&self.line]).chain(&self.ahead).copied();
        let (mut lines, count) = (all().filter(has_it).collect_vec(), all().count());
        let is_on_all = lines.len() == count;
        // Before NCCL's message there may also be the start of a table's row, but only on a few lines.
        if job::holds_log_line(self.line) && 4 * lines.len() < 3 * count {
            return None;
        }
        let rests = lines.iter().filter_map(|line| Some(template.split(line)?.1)).filter(|rest| !rest.is_empty());
        let mut gap = rests.map(template::indent).min().unwrap_or(0);
        // A logger puts its header before only the first line of a long message.
        let heads_message = self.next_is_bare
            && self.ahead.first().is_some_and(|next| !has_it(next) && stamp::time(next).is_none())
            && stamp::time(self.known).or(stamp::time(prefix)).is_some();
        let is_lone_label = is_sure && host_label(prefix).is_some();
        if heads_message {
            (lines, gap) = (all().skip(self.behind.len()).take(MESSAGE_LINES).collect(), gap.min(1));
        } else if lines.len() < 2 && !is_lone_label && !is_on_all {
            return None;
        }
        template.gap = gap;
        let least_gain = match look {
            Look::Stamp => 1,
            _ if is_on_all || heads_message => 1,
            Look::Label => 2,
            Look::Words => 8,
        };
        Some(Candidate { template, lines, least_gain })
    }
}

/// Whether a text starts in a way that nothing but the start of a line does.
fn is_sure_start(text: &str) -> bool {
    let text = text.trim_start();
    let heading = pattern!(r"^(?:Traceback \(most recent|# +(?:nThread|Rank|Using devices|size|Collective test) ?)");
    heading.is_match(text) || prefix::starts_with_tag(text) || prompt::names_host(text) || job::starts_log_line(text)
}

/// The host in a learned prefix: a field called so, a word that `is_known`, or a label with no other words.
pub fn host(prefix: &str, is_known: impl Fn(&str) -> bool) -> Option<&str> {
    let field = pattern!(r"(?-u:\b)(?:host|hostname|node)[=:] ?([A-Za-z][0-9A-Za-z_.-]*)").captures(prefix);
    let mut words = prefix.split(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c));
    field
        .and_then(|field| Some(field.get(1)?.as_str()))
        .or_else(|| words.find(|word| !word.is_empty() && is_known(word)))
        .or_else(|| host_label(prefix))
}

fn host_label(prefix: &str) -> Option<&str> {
    let label =
        pattern!(r"^ *[\[(<]?([A-Za-z][0-9A-Za-z_.-]*)(?:[\])>]:?|:| +\|) *$").captures(prefix)?.get(1)?.as_str();
    let is_other_thing = pattern!(
        r"(?i-u)^(?:rank|local_?rank|worker|task|proc|process|thread|pid|step|epoch|iter|job|line|device|cuda|pip|[tdpe]p|(?:gpu[0-7]$))[-_]?[0-9]*$|\.(?:py|sh)$"
    );
    let is_name = label.contains(|c: char| c.is_ascii_digit() || c == '-');
    (is_name && !is_other_thing.is_match(label)).then_some(label)
}
