//! `iblinkinfo`, under headings or with `--line`. `ibqueryerrors -r` prints the same rows.

use busbw_model::{
    LineRate,
    fabric::{LinkSpeed, NodeKind},
    machine::{PhysicalState, PortState},
};
use foldhash::{HashMap, HashSet};

use super::{MapKind, SeenLink, SeenNode, SeenPort, Sightings, found};
use crate::{
    job::rdma::{lanes, physical_state, port_state},
    reader::{Claim, Found, Line, Reader, claim},
    text::{after, hex},
};

#[derive(Default)]
pub struct LinkInfo {
    map: Sightings,
    /// The kind, GUID and description of the node whose ports are being listed.
    heading: Option<(NodeKind, Option<u64>, String)>,
    by_guid: HashMap<u64, u32>,
    /// The nodes that were met as a far end, which has no GUID.
    by_lid: HashMap<u16, u32>,
    listed_lids: HashSet<u16>,
}

/// `2 1[ ] ==( 4X 53.125 Gbps Active/ LinkUp)==> 101 1[ ] "gpu01 mlx5_1" ( Could be 4X )`
pub struct Row<'a> {
    pub near: End<'a>,
    pub far: Option<End<'a>>,
    speed: Option<LinkSpeed>,
    could_be: Option<LinkSpeed>,
    state: Option<PortState>,
    physical_state: Option<PhysicalState>,
}

pub struct End<'a> {
    guid: Option<u64>,
    lid: Option<u16>,
    pub number: u16,
    description: Option<&'a str>,
}

impl Reader for LinkInfo {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        let text = line.text.trim_ascii_start();
        claim(match text.as_bytes() {
            [b'0'..=b'9', ..] => Row::parse(text).map(|row| self.add(&row, line)),
            [b'S' | b'C' | b'R', ..] => heading(text).map(|heading| self.heading = Some(heading)),
            _ => None,
        })
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        Vec::from_iter(found("iblinkinfo", Sightings { kind: MapKind::Ports, ..self.map }))
    }

    fn is_in_listing(&self) -> bool {
        !self.map.links.is_empty()
    }
}

/// `Switch: 0xb859 MF0;leaf01:MQM8700/U1:` or `CA: gpu01 mlx5_0:`. Old releases have no colon after `Switch`.
fn heading(text: &str) -> Option<(NodeKind, Option<u64>, String)> {
    let (kind, rest) = text.strip_suffix(':')?.split_once(' ')?;
    match kind {
        "Switch:" | "Switch" => {
            let (guid, description) = rest.strip_prefix("0x")?.split_once(' ').unwrap_or((&rest[2..], ""));
            Some((NodeKind::Switch, Some(hex(guid)?), description.to_owned()))
        }
        "CA:" => Some((NodeKind::Adapter, None, rest.to_owned())),
        "Router:" => Some((NodeKind::Service, None, rest.to_owned())),
        _ => None,
    }
}

impl LinkInfo {
    fn add(&mut self, row: &Row<'_>, line: &Line<'_>) {
        let near = SeenPort { node: self.near_node(&row.near), number: row.near.number };
        self.listed_lids.extend(self.map.nodes[near.node as usize].lid);
        let far = row.far.as_ref().map(|far| SeenPort { node: self.far_node(far), number: far.number });
        let is_repeat = row.far.as_ref().and_then(|far| far.lid).is_some_and(|lid| self.listed_lids.contains(&lid));
        let is_plain = row.state == Some(PortState::Active) && row.could_be.is_none();
        let line = (!is_repeat || !is_plain).then(|| self.map.quote(line));
        self.map.links.push(row.link(near, far, line));
    }

    fn near_node(&mut self, end: &End<'_>) -> u32 {
        // An adapter's rows start with its port's GUID, and a switch's do not.
        let fits = |(kind, ..): &&(NodeKind, _, _)| (*kind == NodeKind::Switch) == end.guid.is_none();
        let heading = self.heading.as_ref().filter(fits).filter(|_| end.description.is_none());
        let (kind, guid, description) = match heading {
            Some((kind, guid, description)) => (*kind, guid.or(end.guid), &**description),
            None if end.guid.is_none() || end.number > 2 => (NodeKind::Switch, end.guid, end.description.unwrap_or("")),
            None => (NodeKind::Unknown, end.guid, end.description.unwrap_or("")),
        };
        let seen = || SeenNode { guids: [guid, None], ..SeenNode::described(kind, description).with_lid(end.lid) };
        let node = match guid {
            Some(guid) => *self.by_guid.entry(guid).or_insert_with(|| self.map.add_node(seen())),
            None => self.map.add_node(seen()),
        };
        if kind == NodeKind::Switch {
            self.map.nodes[node as usize].kind = kind;
        }
        node
    }

    fn far_node(&mut self, end: &End<'_>) -> u32 {
        let node = match (end.guid, end.lid.filter(|lid| (1..0xc000).contains(lid))) {
            (Some(guid), _) => *self.by_guid.entry(guid).or_insert_with(|| self.map.add_node(end.node())),
            (None, Some(lid)) => {
                // Two subnets use the same LIDs, and a switch's name is compared only for its first word.
                let is_same = |node: &u32| {
                    let (seen, description) = (&self.map.nodes[*node as usize], end.description.unwrap_or(""));
                    description.contains(seen.host.as_ref().map_or_else(|| chassis(&seen.name), |host| host.as_str()))
                };
                let known = self.by_lid.get(&lid).copied().filter(is_same);
                let node = known.unwrap_or_else(|| self.map.add_node(end.node()));
                self.by_lid.insert(lid, node);
                node
            }
            (None, None) => self.map.add_node(end.node()),
        };
        if end.number > 2 {
            self.map.nodes[node as usize].kind = NodeKind::Switch;
        }
        node
    }
}

fn chassis(name: &str) -> &str {
    name.split('/').next().unwrap_or(name)
}

impl<'a> Row<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let open = text.find('=').filter(|&at| text[at..].starts_with("==("))?;
        let close = open + text[open..].find('>').filter(|&at| text[open..open + at].ends_with(")=="))?;
        let (near, middle, rest) = (&text[..open], text.get(open + 3..close - 3)?, &text[close + 1..]);
        let (before, physical) = middle.split_once('/')?;
        let mut words = before.split_ascii_whitespace();
        let state = match words.next_back()? {
            "Active" => Some(PortState::Active),
            other => port_state(other),
        };
        let physical_state = match physical.split_ascii_whitespace().next()? {
            "LinkUp" => Some(PhysicalState::LinkUp),
            other => physical_state(other),
        };
        let speed = (|| LinkSpeed::new(lanes(words.next()?)?, per_lane(words.next()?)?))();
        let remark = &rest[rest.rfind('"').map_or(0, |quote| quote + 1)..];
        let far = End::parse(&rest[..rest.len() - remark.len()]).filter(|_| state != Some(PortState::Down));
        let could_be = speed.and_then(|speed| could_be(speed, remark));
        Some(Self { near: End::parse(near)?, far, speed, could_be, state, physical_state })
    }

    pub fn link(&self, near: SeenPort, far: Option<SeenPort>, line: Option<u32>) -> SeenLink {
        let Self { speed, could_be, state, physical_state, .. } = *self;
        SeenLink { near, far, speed, could_be, state, physical_state, line }
    }
}

impl<'a> End<'a> {
    /// `0x0c42 "gpu01 mlx5_0" 2 1[ ]`, with the description first, last or not at all.
    fn parse(text: &'a str) -> Option<Self> {
        let (before, description, behind) = match text.split_once('"') {
            Some((before, rest)) => rest.rsplit_once('"').map(|(inside, behind)| (before, Some(inside), behind))?,
            None => (text, None, ""),
        };
        let mut words = before.split_ascii_whitespace().chain(behind.split_ascii_whitespace()).peekable();
        let guid = words.next_if(|word| word.starts_with("0x")).and_then(hex);
        let lid = Some(words.next()?.parse().ok()?);
        let number = words.next()?.split_once('[')?.0.parse().ok()?;
        Some(Self { guid, lid, number, description })
    }

    pub fn node(&self) -> SeenNode {
        let kind = if self.number > 2 { NodeKind::Switch } else { NodeKind::Unknown };
        SeenNode { guids: [self.guid, None], ..SeenNode::described(kind, self.description.unwrap_or("")) }
            .with_lid(self.lid)
    }
}

/// The nominal rate of a lane, from its signalling rate: 53.125 is 50.
pub fn per_lane(figure: &str) -> Option<LineRate> {
    let signalling: f64 = figure.parse().ok()?;
    let nominal =
        [200.0, 100.0, 50.0, 25.0, 14.0, 10.0, 5.0, 2.5].into_iter().find(|&nominal| signalling >= nominal)?;
    Some(LineRate(nominal))
}

/// `Could be 4X Could be 53.125 Gbps`. Simulators offer 12X, which no port of today has.
fn could_be(speed: LinkSpeed, mut remark: &str) -> Option<LinkSpeed> {
    let (mut width, mut rate) = (speed.lanes, speed.per_lane());
    while let Some(rest) = remark.contains('C').then(|| after(remark, "Could be ")).flatten() {
        let word = rest.split([' ', ')']).next()?;
        match word.ends_with('X') {
            true => width = lanes(word).filter(|&lanes| lanes <= 4).unwrap_or(width),
            false => rate = per_lane(word).unwrap_or(rate),
        }
        remark = rest;
    }
    LinkSpeed::new(width, rate).filter(|better| better.rate() > speed.rate())
}
