//! `ibnetdiscover`, in its plain and `--ports` forms.

use std::mem;

use busbw_model::fabric::{LinkSpeed, NodeKind};
use foldhash::HashMap;
use itertools::Itertools;

use super::{MapKind, SeenLink, SeenNode, SeenPort, Sightings, found};
use crate::{
    job::rdma::{lanes, rate_of},
    reader::{Claim, Found, Line, Reader, claim},
    text::{after, hex, leading_number},
};

#[derive(Default)]
pub struct Discovery {
    map: Sightings,
    earlier: Vec<Found>,
    /// Each node by its GUID, and whether its own ports have been listed.
    known: HashMap<u64, (u32, bool)>,
    /// The node whose ports the plain form is listing.
    node: Option<u32>,
}

impl Reader for Discovery {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        const KEYS: [&str; 6] = ["vendid", "devid", "sysimgguid", "switchguid", "caguid", "rtguid"];
        let text = line.text.trim_ascii_start();
        claim(match text.as_bytes() {
            [b'[', ..] => self.port_entry(text, line),
            [b'S', b'W', b' ', ..] | [b'C', b'A', b' ', ..] | [b'R', b'T', b' ', ..] => self.port_row(text, line),
            [b'S' | b'C' | b'R' | b'H', ..] => self.heading(text),
            [b'#', ..] if text.starts_with("# Topology file") => {
                self.end_map();
                Some(())
            }
            [b'v' | b'd' | b's' | b'c' | b'r', ..] => {
                KEYS.iter().any(|key| text.strip_prefix(key).is_some_and(|rest| rest.starts_with("=0x"))).then_some(())
            }
            _ => None,
        })
    }

    fn finish(mut self: Box<Self>) -> Vec<Found> {
        self.end_map();
        self.earlier
    }

    fn is_in_listing(&self) -> bool {
        !self.map.links.is_empty()
    }
}

impl Discovery {
    /// `Switch 41 "S-b859" # "MF0;leaf08:MQM8700/U1" enhanced port 0 lid 9 lmc 0`
    fn heading(&mut self, text: &str) -> Option<()> {
        ["Switch ", "Ca ", "Hca ", "Rt "].iter().find(|kind| text.starts_with(**kind))?;
        let (id, rest) = quoted(text)?;
        let (guid, node) = self.node_by_id(id, rest)?;
        self.known.insert(guid, (node, true));
        self.node = Some(node);
        Some(())
    }

    /// `[1](c42a) "S-b859"[3] # lid 50 lmc 0 "MF0;leaf01:MQM8700/U1" lid 2 4xHDR`
    fn port_entry(&mut self, text: &str, line: &Line<'_>) -> Option<()> {
        let near = SeenPort { node: self.node?, number: leading_number(&text[1..])? };
        let (id, rest) = quoted(text)?;
        let number = leading_number(rest.strip_prefix('[')?)?;
        let (guid, node) = self.node_by_id(id, rest)?;
        // An adapter's port has a GUID and a LID of its own.
        for (node, piece) in [(near.node, &text[..text.len() - rest.len()]), (node, rest)] {
            if self.map.nodes[node as usize].kind == NodeKind::Switch {
                continue;
            }
            let piece = piece.split('#').next().unwrap_or_default();
            let port_guid = piece.split_once('(').and_then(|(_, rest)| hex(rest.split(')').next()?));
            self.note_port_guid(node, port_guid);
        }
        let last_words = &rest[rest.rfind('"').map_or(0, |quote| quote + 1)..];
        let speed = last_words.split(' ').find_map(|word| word.split_once('x')).and_then(|(w, rate)| speed(w, rate));
        let line = (!self.known[&guid].1 || node == near.node).then(|| self.map.quote(line));
        self.map.links.push(SeenLink { speed, line, ..SeenLink::between(near, SeenPort { node, number }) });
        Some(())
    }

    /// `CA 182 1 0x0011 4x QDR - SW 18 18 0x0006 ( 'node179 HCA-1' - 'leaf' )`
    fn port_row(&mut self, text: &str, line: &Line<'_>) -> Option<()> {
        let Some((fields, names)) = text.split_once("( '") else {
            // A switch's port without a link.
            let (_, _, _, guid, width) = text.split_ascii_whitespace().next_tuple()?;
            return (guid.starts_with("0x") && lanes(width).is_some()).then_some(());
        };
        let (near_name, far_name) = names.strip_suffix("' )")?.split_once("' - '")?;
        let (kind, lid, port, id, width, generation, _, far_kind, far_lid, far_port, far_id) =
            fields.split_ascii_whitespace().collect_tuple()?;
        let mut end = |kind: &str, lid: &str, port: &str, id: &str, name: &str| {
            let node = self.node_with(hex(id)?, || SeenNode::described(kind_of(kind), name).with_lid(lid.parse().ok()));
            Some(SeenPort { node, number: port.parse().ok()? })
        };
        let (near, far) = (end(kind, lid, port, id, near_name)?, end(far_kind, far_lid, far_port, far_id, far_name)?);
        let line = Some(self.map.quote(line));
        self.map.links.push(SeenLink { speed: speed(width, generation), line, ..SeenLink::between(near, far) });
        Some(())
    }

    /// `id` is `S-b859`, and the description is the next quotation.
    fn node_by_id(&mut self, id: &str, rest: &str) -> Option<(u64, u32)> {
        let (kind, guid) = id.split_once('-')?;
        let guid = hex(guid)?;
        let described = || {
            let (description, rest) = quoted(rest).unwrap_or(("", ""));
            SeenNode::described(kind_of(kind), description).with_lid(after(rest, " lid ").and_then(leading_number))
        };
        Some((guid, self.node_with(guid, described)))
    }

    fn node_with(&mut self, guid: u64, described: impl FnOnce() -> SeenNode) -> u32 {
        let add = || (self.map.add_node(SeenNode { guids: [Some(guid), None], ..described() }), false);
        self.known.entry(guid).or_insert_with(add).0
    }

    /// A second port's GUID is kept as another sighting of the node.
    fn note_port_guid(&mut self, node: u32, guid: Option<u64>) {
        let seen = &mut self.map.nodes[node as usize];
        if seen.guids[1].is_none() {
            seen.guids[1] = guid;
        } else if guid.is_some() && seen.guids[1] != guid {
            let other = SeenNode { guids: [seen.guids[0], guid], lid: None, ..seen.clone() };
            self.map.add_node(other);
        }
    }

    fn end_map(&mut self) {
        self.earlier.extend(found("ibnetdiscover", Sightings { kind: MapKind::LinksUp, ..mem::take(&mut self.map) }));
        (self.known, self.node) = Default::default();
    }
}

fn kind_of(letters: &str) -> NodeKind {
    match letters {
        "S" | "SW" => NodeKind::Switch,
        "H" | "CA" => NodeKind::Adapter,
        _ => NodeKind::Service,
    }
}

/// The first quotation, and what follows it.
fn quoted(text: &str) -> Option<(&str, &str)> {
    text.split_once('"')?.1.split_once('"')
}

/// A speed that is too new for the program reads `???`.
fn speed(width: &str, generation: &str) -> Option<LinkSpeed> {
    LinkSpeed::new(lanes(width)?, rate_of(1, generation)?)
}
