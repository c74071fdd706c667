//! Cabling plans: NVIDIA's NDT files, and any table with a device and a port for each end.

use std::sync::Arc;

use busbw_model::{InputProblem, fabric::PlannedEnd};
use itertools::Itertools;

use super::{Sightings, found};
use crate::{
    reader::{Claim, Found, Line, Reader, claim},
    separator::Separator,
};

#[derive(Default)]
pub struct Plan {
    columns: Option<Columns>,
    /// The devices of the last row. A spreadsheet saves merged cells as one full and the rest empty.
    devices: [Option<Arc<str>>; 2],
    seen: Sightings,
    /// The first row that names half of an end, and how many do.
    broken: Option<(InputProblem, usize)>,
}

#[derive(Clone, Copy)]
struct Columns {
    separator: Separator,
    devices: [usize; 2],
    ports: [usize; 2],
}

impl Reader for Plan {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        match Columns::of(line.text) {
            Some(columns) => {
                (self.columns, self.devices) = (Some(columns), Default::default());
                Claim::Mine
            }
            None => claim(self.row(line)),
        }
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        let mut found = found("cabling-plan", self.seen);
        if let Some((found, (mut problem, count))) = found.as_mut().zip(self.broken) {
            problem.message += &format!("; {count} such rows were left out, so complete or remove them");
            found.evidence.problems.push(problem);
        }
        Vec::from_iter(found)
    }
}

impl Plan {
    fn row(&mut self, line: &Line<'_>) -> Option<()> {
        let Columns { separator, devices, ports } = self.columns?;
        let cells = separator.cells(line.text);
        if cells.len() < 2 || line.text.trim_start().starts_with('#') {
            return None;
        }
        let cell = |column: usize| cells.get(column).map(|cell| &**cell).filter(|cell| !is_blank(cell));
        let mut end = |side: usize| {
            let port = cell(ports[side])?;
            if let Some(device) = cell(devices[side]).filter(|&it| self.devices[side].as_deref() != Some(it)) {
                self.devices[side] = Some(device.into());
            }
            Some(PlannedEnd { device: self.devices[side].clone()?, port: port.into() })
        };
        match [end(0), end(1)] {
            [Some(from), Some(to)] => {
                let quote = self.seen.quote(line);
                self.seen.plan.push(([from, to], quote));
            }
            _ if devices.iter().all(|&column| cell(column).is_some()) => {
                let message = || format!("line {} gives two devices and not both of their ports", line.number);
                self.broken.get_or_insert_with(|| (InputProblem::unread(line.file.to_string(), message()), 0)).1 += 1;
            }
            // A spare port, or a title between the rows.
            _ => {}
        }
        Some(())
    }
}

fn is_blank(cell: &str) -> bool {
    ["", "-", "n/a", "spare", "unused", "empty"].iter().any(|blank| cell.eq_ignore_ascii_case(blank))
}

impl Columns {
    /// By the heading's words, in any order: `StartDevice`, `dst_port`, `Leaf switch`, `HCA`.
    fn of(heading: &str) -> Option<Self> {
        const PORTS: [&str; 8] = ["port", "interface", "iface", "intf", "adapter", "hca", "nic", "ifname"];
        const DEVICES: [&str; 8] = ["device", "switch", "host", "node", "server", "leaf", "spine", "system"];
        const SIDES: [&str; 11] =
            ["src", "dst", "source", "dest", "destination", "from", "to", "start", "end", "local", "remote"];
        const OTHERS: [&str; 14] = [
            "location", "rack", "type", "guid", "model", "speed", "state", "status", "count", "role", "lid", "serial",
            "mac", "slot",
        ];
        // Nearly every line of every input comes here, so most must fail on one search.
        let has_port = |at: usize| heading.as_bytes()[at..].get(..4).is_some_and(|it| it.eq_ignore_ascii_case(b"port"));
        let has_columns =
            heading.len() < 1000 && (heading.contains([',', ';']) || heading.contains(crate::separator::TAB));
        if !has_columns || !memchr::memchr2_iter(b'p', b'P', heading.as_bytes()).any(has_port) {
            return None;
        }
        let separator = Separator::of(heading);
        let cells = separator.cells(heading);
        let is_title = |cell: &String| cell.len() <= 32 && !cell.contains(['=', '"', '(', '[', '/']);
        let letters = |cell: &String| cell.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
        let names = cells.iter().map(|cell| if is_title(cell) { letters(cell) } else { String::new() }).collect_vec();
        // `Port 21` and `leaf01` are values, while `port1` and `device2` may be titles.
        let names = names.iter().map(|name| name.trim_start_matches("fields").trim_end_matches(['1', '2']));
        let has = |name: &str, words: &[&str]| words.iter().any(|word| name.contains(word));
        let is_usable = |name: &str| !has(name, &OTHERS) && !name.contains(|c: char| c.is_ascii_digit());
        let is_port = |name: &str| has(name, &PORTS) && is_usable(name) && !has(name, &["transport", "support"]);
        let is_device = |name: &str| {
            (has(name, &DEVICES) || SIDES.contains(&name.trim_end_matches("name"))) && is_usable(name) && !is_port(name)
        };
        let devices: [usize; 2] = names.clone().positions(is_device).next_array()?;
        let ports: [usize; 2] = names.clone().positions(is_port).next_array()?;
        let is_row = cells.iter().filter(|cell| cell.contains(|c: char| c.is_ascii_digit())).count() > 4
            || [devices, ports].concat().iter().filter(|&&at| cells[at].ends_with(['1', '2'])).count() % 4 != 0
            || devices.iter().any(|&at| cells[at].ends_with(['1', '2']) && !letters(&cells[at]).contains("device"));
        (!is_row).then_some(Self { separator, devices, ports })
    }
}
