//! Puts a plan's labels and the fabric's names into one spelling.

use std::collections::HashMap;

use busbw_model::fabric::{Fabric, NodeId, NodeKind, PlannedEnd, PortId};
use itertools::Itertools;

/// A port of a chassis or a host, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    pub device: String,
    /// Empty where only the device is compared.
    pub port: String,
}

/// How a plan writes a kind of port. All labels of one form fit the fabric's numbers, or none does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Number,
    /// The cage and the half of it, on a switch with two ports in each.
    Cage,
    Blade,
    Name,
}

/// The fabric's chassis and hosts.
pub struct Devices {
    pub nodes: HashMap<String, Vec<NodeId>>,
    by_guid: HashMap<u64, NodeId>,
    /// Whether the plan's `1/2` is a module and its port, as some second number is too high for half of a cage.
    has_modules: bool,
}

impl Devices {
    pub fn of(fabric: &Fabric) -> Self {
        let nodes = fabric.each_node().filter(|(_, node)| node.kind != NodeKind::Service);
        let mut ports =
            fabric.plan.iter().flat_map(|row| &row.ends).filter_map(|end| numbers(&end.port.to_lowercase()));
        Self {
            has_modules: ports.any(|numbers| matches!(numbers[..], [.., 1, 3..=u16::MAX])),
            nodes: nodes.clone().map(|(id, _)| (device_of(fabric, id), id)).into_group_map(),
            by_guid: nodes.filter_map(|(id, node)| Some((node.guid?, id))).collect(),
        }
    }

    pub fn planned(&self, fabric: &Fabric, end: &PlannedEnd) -> (Label, Form) {
        let (device, port) = (end.device.to_lowercase(), end.port.to_lowercase());
        let guid =
            device.strip_prefix("0x").and_then(|digits| self.by_guid.get(&u64::from_str_radix(digits, 16).ok()?));
        // A description in full, `MF0;leaf01:MQM9700/U1`, or a host with its adapter.
        let whole = guid.map_or(device, |&node| fabric.end_at(node).to_string().to_lowercase());
        let whole = whole.strip_prefix("mf0;").and_then(|rest| rest.split(':').next()).unwrap_or(&whole);
        let (device, adapter) = match whole.split_once(' ').filter(|_| !self.nodes.contains_key(whole)) {
            Some((host, adapter)) if self.nodes.contains_key(short(host)) => (short(host), Some(adapter)),
            _ => (short(whole), None),
        };
        let is_ethernet = self.nodes.get(device).is_some_and(|nodes| fabric[nodes[0]].is_ethernet);
        let on_blade = || {
            let (blade, port) = port.strip_prefix("blade")?.split_once("_port")?;
            let [blade, chip, number] = numbers(&format!("{blade}/{port}"))?.try_into().ok()?;
            Some(format!("l{blade:02}/u{chip}/{number}"))
        };
        let is_host = self.nodes.get(device).is_some_and(|nodes| fabric[nodes[0]].host.is_some());
        // A host's `ib0` is a name.
        let as_number =
            numbers(&port).filter(|_| !(is_host && port.starts_with("ib") || is_ethernet && port.starts_with("sw")));
        let (port, form) = match (adapter, as_number.as_deref(), on_blade()) {
            (Some(adapter), Some(&[number]), _) => (adapter_label(adapter, number), Form::Name),
            (_, _, Some(label)) => (label, Form::Blade),
            (_, Some([number]), _) => (number.to_string(), Form::Number),
            (_, Some([.., 1, number]), _) if self.has_modules && !is_ethernet => (number.to_string(), Form::Number),
            (_, Some(&[.., cage @ 1..=1000, half @ 1..=2]), _) if !is_ethernet => {
                ((2 * cage + half - 2).to_string(), Form::Cage)
            }
            // NDT repeats the host before its adapter.
            _ => {
                let name = port.rsplit(' ').next().unwrap_or_default();
                let name = name.strip_suffix("/1").or(name.strip_suffix(":1")).filter(|_| !is_ethernet).unwrap_or(name);
                (name.to_owned(), Form::Name)
            }
        };
        (Label { device: device.to_owned(), port }, form)
    }
}

/// Those of `Port 21`, `P07`, `IB1/2/1` or `sw2p1`. A spreadsheet may have made `21.0` of the first.
fn numbers(port: &str) -> Option<Vec<u16>> {
    let bare = ["port", "ib", "sw", "p"].iter().find_map(|start| port.strip_prefix(start)).unwrap_or(port);
    let bare = bare.trim_start_matches([' ', '_']);
    bare.strip_suffix(".0").unwrap_or(bare).split(['/', 'p']).map(|part| part.trim().parse().ok()).collect()
}

pub fn label_of(fabric: &Fabric, id: PortId) -> Label {
    let (port, node) = (&fabric[id], fabric.node_of(id));
    let name = node.name.to_lowercase();
    let label = match (&port.label, name.split_once('/')) {
        (Some(label), _) => label.to_lowercase(),
        _ if node.host.is_some() => adapter_label(&name, port.number),
        (_, Some((_, chip))) => format!("{chip}/{}", port.number),
        _ => port.number.to_string(),
    };
    Label { device: device_of(fabric, port.node), port: label }
}

fn adapter_label(name: &str, number: u16) -> String {
    if number > 1 { format!("{name}/{number}") } else { name.to_owned() }
}

fn device_of(fabric: &Fabric, node: NodeId) -> String {
    let name = fabric[node].host.as_ref().map_or(&*fabric[node].name, |host| host.as_str());
    let chassis = if fabric[node].host.is_some() { name } else { name.split('/').next().unwrap_or(name) };
    short(chassis).to_lowercase()
}

/// Without its domain. A name with digits after a dot, as an address has, stays whole.
fn short(name: &str) -> &str {
    name.split_once('.').filter(|(_, domain)| domain.starts_with(char::is_alphabetic)).map_or(name, |(short, _)| short)
}
