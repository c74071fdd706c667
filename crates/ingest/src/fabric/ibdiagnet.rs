//! ibdiagnet's log, or what it prints: its complaints about links and counters, and its summary.

use busbw_model::{
    HostName,
    fabric::{CountForm, IbCounter, LinkSpeed, NodeKind, RemarkKind, Stage},
};
use itertools::Itertools;

use super::{SeenCount, SeenLink, SeenNode, SeenPort, SeenSweep, Sightings, found, link_info::per_lane};
use crate::{
    job::rdma::{lanes, rate_of},
    reader::{Claim, Found, Line, Reader, claim},
    text::{after, hex, leading_number, pattern},
};

#[derive(Default)]
pub struct Log {
    seen: Sightings,
    /// Whether a line has shown that this is ibdiagnet, as other programs mark their errors with `-E-` too.
    is_sure: bool,
    is_in_summary: bool,
    /// What `--lw` or `--ls` asked for in the check that is being reported.
    expected: Option<String>,
    /// The port whose counters follow.
    port: Option<SeenPort>,
}

impl Reader for Log {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        let text = line.text.trim();
        claim(match text.as_bytes() {
            [b'-', level @ (b'I' | b'W' | b'E'), b'-', b' ', ..] => self.message(*level, text[4..].trim_start(), line),
            _ if self.port.is_some() => self.count(text, line),
            _ => None,
        })
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        Vec::from_iter(found("ibdiagnet", self.seen).filter(|_| self.is_sure))
    }
}

impl Log {
    fn message(&mut self, level: u8, text: &str, line: &Line<'_>) -> Option<()> {
        const OWN_WORDS: [&str; 5] = ["ibdiagnet", "Discovering ...", "Fabric Discover", "Check finished", "<-->"];
        self.port = None;
        self.is_in_summary |= text.split_ascii_whitespace().take(3).eq(["Stage", "Warnings", "Errors"]);
        self.is_sure |= self.is_in_summary || OWN_WORDS.iter().any(|words| text.contains(words));
        if level == b'I' {
            self.information(text, line);
        } else if !text.contains("finished with") && !text.contains("errors will be dumped") {
            self.complaint(level == b'E', text, line);
        }
        self.is_sure.then_some(())
    }

    fn information(&mut self, text: &str, line: &Line<'_>) {
        if text.starts_with("Link ") && text.contains("Check") {
            self.expected = after(text, "given = ").map(|rest| rest.trim_end_matches(')').to_owned());
        }
        let row = pattern!(r"^(.*?) +\d+ +(\d+)(?: .*)?$").captures(text).filter(|_| self.is_in_summary);
        let Some((name, errors)) = row.and_then(|row| Some((row.get(1)?.as_str(), row[2].parse().ok()?))) else {
            return;
        };
        let topic = match name {
            _ if name.starts_with("Speed") => Stage::Rates,
            "Port Counters" => Stage::Counters,
            "Nodes Information" => Stage::Nodes,
            _ => Stage::Other,
        };
        self.remark(RemarkKind::Stage { topic, errors }, None, line);
    }

    fn complaint(&mut self, is_error: bool, text: &str, line: &Line<'_>) {
        let (place, what) = text.split_once(" - ").unwrap_or((text, text));
        let names = place.split([' ', '<', '>', '(', ')']).map(|word| word.trim_matches('-'));
        let ends = names.filter_map(|name| self.port_named(name)).take(2).collect_vec();
        let port = ends.first().copied();
        let kind = if let Some(rise) = pattern!(r#""(\w+)" increased.*value=(\d+)"#).captures(what) {
            self.is_sure |= port.is_some();
            self.add_count(port, &rise[1], rise[2].parse().ok(), CountForm::Rise, line);
            RemarkKind::Counter
        } else if text.starts_with("lid=") {
            self.port = port;
            self.is_sure |= port.is_some();
            RemarkKind::Counter
        } else if let Some(kind) = self.rate_remark(what) {
            if let [near, far] = ends[..] {
                let line = Some(self.seen.quote(line));
                self.seen.links.push(SeenLink { line, ..SeenLink::between(near, far) });
            }
            kind
        } else if what.contains("BER") && is_error && port.is_some() {
            RemarkKind::BitErrors
        } else if what.contains("FW version") {
            RemarkKind::Firmware
        } else if is_error {
            RemarkKind::Other
        } else {
            return;
        };
        self.remark(kind, port, line);
    }

    /// `Unexpected actual link speed 25`, or `Unexpected width, actual link width is 2x`, perhaps with what it should be.
    fn rate_remark(&self, text: &str) -> Option<RemarkKind> {
        let found = pattern!(r"actual link (width|speed)(?: is)? ([0-9A-Za-z.]+)").captures(text)?;
        let should_be = after(text, "should be ").map(|rest| rest.trim_end_matches(')'));
        let (expected, both_ends_allow) = (should_be.or(self.expected.as_deref()), should_be.is_some());
        let speed = |text: &str| LinkSpeed::new(1, per_lane(text).or_else(|| rate_of(1, text))?);
        Some(match &found[1] {
            "width" => {
                RemarkKind::Width { lanes: lanes(&found[2])?, expected: expected.and_then(lanes), both_ends_allow }
            }
            _ => RemarkKind::Speed { actual: speed(&found[2])?, expected: expected.and_then(speed), both_ends_allow },
        })
    }

    /// `symbol_error_counter : 65535 (overflow)`, or `symbol_error_counter=12 (threshold=0)`.
    fn count(&mut self, text: &str, line: &Line<'_>) -> Option<()> {
        let (name, value) = text.split_once([':', '='])?;
        let form = if value.contains("overflow") { CountForm::Narrow } else { CountForm::Wide };
        let value = leading_number(value).filter(|_| !name.trim().contains(' '))?;
        self.add_count(self.port, name.trim(), Some(value), form, line);
        Some(())
    }

    fn add_count(&mut self, port: Option<SeenPort>, name: &str, value: Option<u64>, form: CountForm, line: &Line<'_>) {
        let counter = IbCounter::named(name.trim_end_matches("_extended").trim_end_matches("_ext"));
        let (Some(port), Some(counter), Some(value)) = (port, counter, value) else { return };
        if self.seen.sweeps.is_empty() {
            let mut sweep = SeenSweep::default();
            (sweep.sweep.time, sweep.sweep.is_broad) = (line.reading().time, true);
            self.seen.sweeps.push(sweep);
        }
        let line = self.seen.quote(line);
        self.seen.counts.push(SeenCount { port, counter, form, value, sweep: 0, line });
    }

    fn remark(&mut self, kind: RemarkKind, port: Option<SeenPort>, line: &Line<'_>) {
        let quote = self.seen.quote(line);
        self.seen.remarks.push((kind, port, quote));
    }

    /// `Sb83f/Nb83f/P3` by GUID, `leaf01/U1/P3` or `core/L02/U1/P3` for a switch, `gpu03/U2/P1` or `gpu03/mlx5_1/P1`.
    fn port_named(&mut self, name: &str) -> Option<SeenPort> {
        let (path, number) = name.trim_end_matches([':', ',']).rsplit_once("/P")?;
        let number: u16 = number.parse().ok()?;
        let (system, chip) = path.split_once('/')?;
        let guid = chip.strip_prefix('N').filter(|digits| digits.len() >= 12).and_then(hex);
        let kind = if number > 2 { NodeKind::Switch } else { NodeKind::Unknown };
        let node = match guid {
            Some(_) => SeenNode { guids: [guid, None], ..SeenNode::named(kind, "") },
            None if chip.contains('/') => SeenNode::named(NodeKind::Switch, path),
            None if number > 2 => SeenNode::named(kind, if chip == "U1" { system } else { path }),
            None => SeenNode { host: Some(HostName::new(system)), ..SeenNode::named(kind, chip) },
        };
        Some(SeenPort { node: self.seen.add_node(node), number })
    }
}
