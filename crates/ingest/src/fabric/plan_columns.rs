//! Finds the columns of a cabling plan that hold each end's device and port.

use itertools::Itertools;

use crate::{
    separator::{Separator, TAB},
    text::pattern,
};

const PORTS: [&str; 9] = ["port", "interface", "iface", "intf", "adapter", "hca", "nic", "ifname", "termination"];
const DEVICES: [&str; 8] = ["device", "switch", "host", "node", "server", "leaf", "spine", "system"];
const SIDES: [&str; 21] = [
    "src",
    "dst",
    "source",
    "dest",
    "destination",
    "target",
    "from",
    "to",
    "start",
    "end",
    "local",
    "remote",
    "peer",
    "neighbor",
    "neighbour",
    "near",
    "far",
    "aend",
    "bend",
    "zend",
    "uplink",
];
const OTHERS: [&str; 16] = [
    "location",
    "rack",
    "type",
    "guid",
    "model",
    "speed",
    "state",
    "status",
    "count",
    "role",
    "lid",
    "serial",
    "mac",
    "slot",
    "transport",
    "support",
];
/// A longer line is no heading, and a longer cell no title.
const LONGEST_LINE: usize = 1000;
const LONGEST_TITLE: usize = 32;

#[derive(Clone, Copy)]
pub struct Columns {
    /// `None` for a table in Markdown.
    separator: Option<Separator>,
    devices: [usize; 2],
    /// `None` where a cell holds both, as `leaf01:7`.
    ports: Option<[usize; 2]>,
}

impl Columns {
    /// By the heading's words, in any order: `StartDevice`, `dst_port`, `Leaf switch`, `HCA`.
    pub fn of_heading(heading: &str) -> Option<Self> {
        // Nearly every line of every input comes here, so most must fail on one search.
        if heading.len() > LONGEST_LINE || !may_be_table(heading) {
            return None;
        }
        if !pattern!(r"(?i-u)port|interface|termination|side_?a").is_match(heading) {
            return None;
        }
        let separator = separator_of(heading);
        let cells = cells(separator, heading);
        let is_title = |cell: &String| cell.len() <= LONGEST_TITLE && !cell.contains(['=', '"', '[', '/']);
        let letters = |cell: &String| cell.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
        let names = cells.iter().map(|cell| if is_title(cell) { letters(cell) } else { String::new() }).collect_vec();
        let words = names.iter().map(|name| name.trim_start_matches("fields").trim_end_matches(['1', '2']));
        let devices: [usize; 2] = words.clone().positions(is_device).next_array()?;
        let ports: [usize; 2] = words.positions(is_port).next_array()?;
        // `device1,port1,device2,port2` is a heading, and `node1,port1,leaf2,port2` a row.
        let is_pair = |[a, b]: [usize; 2]| match names[a].strip_suffix('1') {
            Some(word) => names[b].strip_suffix('2') == Some(word),
            None => !names[a].ends_with('2') && !names[b].ends_with(['1', '2']),
        };
        let numbered = cells.iter().filter(|cell| cell.contains(|c: char| c.is_ascii_digit())).count();
        (numbered <= 4 && is_pair(devices) && is_pair(ports)).then_some(Self { separator, devices, ports: Some(ports) })
    }

    /// A plan may have no heading, or one that names no port. Then its first row must be plainly a cable.
    pub fn of_bare_row(row: &str) -> Option<Self> {
        if row.len() > 4 * LONGEST_TITLE || !may_be_table(row) {
            return None;
        }
        let mark = pattern!(r"(?i-u)(?:mlx\d_|ibp|hca-|leaf|spine)[-_]?\d");
        let (device, port) = (
            pattern!(r"^[A-Za-z][\w.-]*$"),
            pattern!(r"(?i)^(?:(?:port ?|p|swp|ib|ethernet)?\d{1,3}(?:/\d+)*|mlx\d_\d+|ibp\w+|hca-\d+)$"),
        );
        let separator = mark.is_match(row).then(|| separator_of(row))?;
        let ports = match cells(separator, row).len() {
            2 => return Self { separator, devices: [0, 1], ports: None }.if_fits(row, device, port),
            4 => Some([1, 3]),
            _ => return None,
        };
        Self { separator, devices: [0, 2], ports }.if_fits(row, device, port)
    }

    fn if_fits(self, row: &str, device: &regex::Regex, port: &regex::Regex) -> Option<Self> {
        self.ends(row)?.iter().zip([device, port, device, port]).all(|(cell, form)| form.is_match(cell)).then_some(self)
    }

    /// One end's device and port, and then the other's. `None` for a line that is no row.
    pub fn ends(&self, row: &str) -> Option<[String; 4]> {
        let cells = Some(cells(self.separator, row)).filter(|cells| cells.len() >= 2)?;
        let cell = |column: usize| cells.get(column).map_or("", String::as_str);
        let end = |side: usize| match (cell(self.devices[side]), self.ports) {
            (device, Some(ports)) => (device, cell(ports[side])),
            (both, None) => both.split_once([':', ' ', '/']).unwrap_or((both, "")),
        };
        let (from, to) = (end(0), end(1));
        Some([from.0, from.1, to.0, to.1].map(str::to_owned))
    }
}

fn may_be_table(line: &str) -> bool {
    memchr::memchr3(b',', b';', b'|', line.as_bytes()).is_some() || line.trim_ascii().contains(TAB)
}

fn separator_of(line: &str) -> Option<Separator> {
    (!line.trim_start().starts_with('|')).then(|| Separator::of(line))
}

fn cells(separator: Option<Separator>, row: &str) -> Vec<String> {
    match separator {
        Some(separator) => separator.cells(row),
        None => row.split('|').map(|cell| cell.trim().to_owned()).collect(),
    }
}

fn has(name: &str, words: &[&str]) -> bool {
    words.iter().any(|word| name.contains(word))
}

fn is_usable(name: &str) -> bool {
    !has(name, &OTHERS) && !name.contains(|c: char| c.is_ascii_digit())
}

/// NetBox calls a port `side_a_name`.
fn is_port(name: &str) -> bool {
    (has(name, &PORTS) || name.starts_with("side") && name.ends_with("name")) && is_usable(name)
}

fn is_device(name: &str) -> bool {
    (has(name, &DEVICES) || SIDES.contains(&name.trim_end_matches("name"))) && is_usable(name) && !is_port(name)
}
