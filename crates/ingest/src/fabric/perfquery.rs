//! `perfquery`: the counters of one InfiniBand port.

use busbw_model::{
    Conflicts, Counter, Merge,
    fabric::{IbCounter, NodeKind},
    machine::Nic,
};

use super::{SeenNode, SeenPort, Sightings, found, on_host};
use crate::{
    job::rdma::{argument, rdma_port},
    reader::{Claim, Found, Line, Reader, claim},
    text::number_after,
};

#[derive(Default)]
pub struct Perfquery {
    /// The port being read, and its place in the fabric unless it is the host's own.
    port: Option<(Nic, Option<SeenPort>)>,
    is_extended: bool,
    own: Vec<Nic>,
    seen: Sightings,
}

impl Reader for Perfquery {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        claim(self.line(line.text.trim(), line))
    }

    fn finish(mut self: Box<Self>) -> Vec<Found> {
        self.end_port();
        on_host("perfquery", self.own).into_iter().chain(found("perfquery", self.seen)).collect()
    }
}

impl Perfquery {
    /// `# Port counters: Lid 5 port 1 (CapMask: 0x5A00)`, then `SymbolErrorCounter:....0`.
    fn line(&mut self, text: &str, line: &Line<'_>) -> Option<()> {
        if let Some(heading) = text.trim_start_matches("# ").strip_prefix("Port ") {
            self.start_port(heading.split_once("counters: ")?.1, line);
            self.is_extended = heading.starts_with("extended");
            return Some(());
        }
        let (name, value) = text.split_once(":.")?;
        let (kind, count) = (IbCounter::named(name)?, value.trim_start_matches('.').parse().ok()?);
        if self.port.is_none() {
            self.start_port("", line);
        }
        let counter = Counter::once(count, &line.reading());
        let counter = if self.is_extended { counter } else { counter.of_width(kind.bits()) };
        let reading = [(kind.name().to_owned(), counter)].into();
        Merge::merge(&mut self.port.as_mut()?.0.counters, reading, &mut Conflicts::default());
        Some(())
    }

    fn start_port(&mut self, place: &str, line: &Line<'_>) {
        self.end_port();
        // With a LID among its arguments, perfquery only leaves through that device.
        let asks_far_port = line.command.is_some_and(|command| {
            let words: Vec<_> = command.split(' ').collect();
            words.windows(2).any(|pair| pair[0] != "-P" && pair[1].parse::<u32>().is_ok())
        });
        let device = argument(line.command, &["-C", "--Ca"]).filter(|_| !asks_far_port);
        let in_fabric = device.is_none().then(|| {
            let number = |label| number_after(place, label).and_then(|number| number.try_into().ok());
            let name = if number("Lid ").is_some() { "" } else { "the queried port" };
            let node = self.seen.add_node(SeenNode::named(NodeKind::Unknown, name).with_lid(number("Lid ")));
            SeenPort { node, number: number(" port ").unwrap_or(0) }
        });
        self.port = Some((rdma_port(device.unwrap_or_default(), None, &line.source()), in_fabric));
    }

    fn end_port(&mut self) {
        match self.port.take() {
            Some((nic, Some(port))) => self.seen.details.push((port, nic)),
            Some((nic, None)) => self.own.push(nic),
            None => {}
        }
    }
}
