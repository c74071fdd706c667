//! Sets the cables against a plan: miswired, planned but absent, and present but unplanned.

use std::collections::{HashMap, HashSet};

use busbw_model::fabric::{CableEnd, CableId, Fabric, NodeId, NodeKind, PlannedCable, PortId, Quote};
use itertools::Itertools;

use super::plan_labels::{Devices, Form, Label, label_of};

#[derive(Default)]
pub struct PlanComparison {
    /// Each with the port that is as planned, and the row's end for the other.
    pub miswired: Vec<(PortId, Row)>,
    pub absent: Vec<Row>,
    pub unplanned: Vec<CableId>,
    /// The cables that the plan speaks of, and the nodes whose uplinks or adapters it lists.
    pub covered_cables: HashSet<CableId>,
    pub covered_nodes: HashSet<NodeId>,
    pub matching: usize,
    /// The rows about devices of which no map lists the cables.
    pub unseen: usize,
    /// Whether some labels did not fit the fabric's numbers, so that only their devices were compared.
    pub is_coarse: bool,
}

/// A row of the plan, with a host's end first.
#[derive(Clone)]
pub struct Row {
    pub quote: Quote,
    pub ends: [CableEnd; 2],
    /// Where the fabric has the devices. Of a host's adapters, any.
    pub nodes: [Option<NodeId>; 2],
    pub labels: [Label; 2],
    forms: [(Form, bool); 2],
}

impl PlanComparison {
    /// `None` without a plan, or without a map that has any of its devices.
    pub fn of(fabric: &Fabric) -> Option<Self> {
        if fabric.plan.is_empty() || fabric.cables.is_empty() {
            return None;
        }
        let devices = Devices::of(fabric);
        let rows = fabric.plan.iter().map(|planned| Row::of(fabric, &devices, planned));
        let mut rows = rows.unique_by(|row| sorted(row.labels.clone())).collect_vec();
        rows.iter().find(|row| row.nodes.iter().all(Option::is_some))?;
        let cables = fabric.each_cable().filter(|&(id, _)| !fabric.is_internal(id));
        let cables = cables.map(|(id, cable)| (id, cable.ends.map(|end| label_of(fabric, end)))).collect_vec();
        let mut comparison = Self { is_coarse: drop_unfit_ports(&mut rows, &cables), ..Self::default() };
        comparison.note_scope(fabric, &devices, &rows);
        let rows = comparison.take_matches(rows, &cables);
        comparison.explain(fabric, &devices, rows, &cables);
        Some(comparison)
    }

    /// A plan may list only the cables between switches, only those of hosts, or only one rack's.
    fn note_scope(&mut self, fabric: &Fabric, devices: &Devices, rows: &[Row]) {
        let is_trunk =
            |row: &&Row| row.nodes.iter().all(|it| it.is_some_and(|node| fabric[node].kind == NodeKind::Switch));
        let hosts = rows.iter().filter(|row| row.forms[0].1).map(|row| &row.labels[0].device);
        let trunk_ends = rows.iter().filter(is_trunk).map(|row| {
            let tier = |side: usize| row.nodes[side].and_then(|node| fabric.layout.tier(node));
            &row.labels[usize::from(tier(1) < tier(0))].device
        });
        self.covered_nodes =
            hosts.chain(trunk_ends).unique().filter_map(|it| devices.nodes.get(it)).flatten().copied().collect();
    }

    /// Returns the rows that no cable fits.
    fn take_matches(&mut self, mut rows: Vec<Row>, cables: &[(CableId, [Label; 2])]) -> Vec<Row> {
        let blanks = |row: &Row| row.labels.iter().filter(|label| label.port.is_empty()).count();
        for wanted in 0..=2 {
            if !rows.iter().any(|row| blanks(row) == wanted) {
                continue;
            }
            let free = cables.iter().rev().filter(|(id, _)| !self.covered_cables.contains(id));
            let mut by_labels =
                free.flat_map(|(id, labels)| blanked(labels, wanted).map(|key| (key, *id))).into_group_map();
            rows.retain(|row| {
                let fitting = by_labels.get_mut(&sorted(row.labels.clone())).filter(|_| blanks(row) == wanted);
                !fitting.is_some_and(|ids| std::iter::from_fn(|| ids.pop()).any(|id| self.covered_cables.insert(id)))
            });
        }
        self.matching = self.covered_cables.len();
        rows
    }

    fn explain(&mut self, fabric: &Fabric, devices: &Devices, rows: Vec<Row>, cables: &[(CableId, [Label; 2])]) {
        let free = cables.iter().filter(|(id, _)| !self.covered_cables.contains(id)).collect_vec();
        let ends = free.iter().flat_map(|(id, labels)| labels.iter().zip(fabric[*id].ends));
        let ports: HashMap<&Label, PortId> = ends.clone().collect();
        let mut of_devices = ends.map(|(label, port)| (&label.device, port)).into_group_map();
        let mut rows = rows.into_iter().map(Some).collect_vec();
        // Every row gets the chance to claim the cable at its host before any claims one by its switch.
        for side in [0, 1] {
            for slot in &mut rows {
                let Some(row) = slot else { continue };
                let label = &row.labels[side];
                let mut claim =
                    |port: &PortId| fabric[*port].cable.is_some_and(|cable| self.covered_cables.insert(cable));
                let port = match label.port.is_empty() && row.forms[side].1 {
                    true => of_devices
                        .get_mut(&label.device)
                        .and_then(|ports| std::iter::from_fn(|| ports.pop()).find(&mut claim)),
                    false => ports.get(label).copied().filter(claim),
                };
                if let Some((port, row)) = port.and_then(|port| Some((port, slot.take()?))) {
                    self.miswired.push((port, if side == 0 { row } else { row.reversed() }));
                }
            }
        }
        let is_listed = |label: &Label| {
            devices.nodes.get(&label.device).is_some_and(|it| it.iter().all(|&node| fabric[node].is_listed))
        };
        let (absent, unseen): (Vec<_>, Vec<_>) = rows.into_iter().flatten().partition(|row| {
            let is_on_ethernet = |side: usize| row.nodes[side].is_some_and(|node| fabric[node].is_ethernet);
            (0..2).any(|side| is_listed(&row.labels[side]) && (!is_on_ethernet(side) || row.forms[side].1))
        });
        (self.absent, self.unseen) = (absent, unseen.len());
        let planned_leaves: HashSet<_> = (self.covered_cables.iter().filter(|&&cable| !fabric.joins_switches(cable)))
            .map(|&cable| fabric[fabric[cable].ends[1]].node)
            .collect();
        let is_in_scope = |&cable: &CableId| {
            let [near, far] = fabric[cable].ends.map(|end| fabric[end].node);
            match fabric.joins_switches(cable) {
                true => self.covered_nodes.contains(&near),
                false => planned_leaves.contains(&far),
            }
        };
        self.unplanned =
            free.iter().map(|(id, _)| *id).filter(|id| !self.covered_cables.contains(id)).filter(is_in_scope).collect();
    }
}

impl Row {
    fn of(fabric: &Fabric, devices: &Devices, planned: &PlannedCable) -> Self {
        let [(a, form_a), (b, form_b)] = planned.ends.each_ref().map(|end| devices.planned(fabric, end));
        let labels = [a, b];
        let nodes = labels.each_ref().map(|label| {
            let nodes = devices.nodes.get(&label.device)?;
            let is_chip = |node: &&NodeId| {
                fabric[**node]
                    .name
                    .split_once('/')
                    .is_some_and(|(_, chip)| label.port.starts_with(&chip.to_lowercase()))
            };
            nodes.iter().find(is_chip).or(nodes.first()).copied()
        });
        let is_host = |side: usize, form| nodes[side].map_or(form == Form::Name, |node| fabric[node].host.is_some());
        let forms = [(form_a, is_host(0, form_a)), (form_b, is_host(1, form_b))];
        let end = |side: usize| {
            let written = &planned.ends[side];
            let bare =
                written.port.strip_prefix("Port ").or(written.port.strip_prefix("port ")).unwrap_or(&written.port);
            match nodes[side].and_then(|node| fabric[node].host.clone()) {
                Some(host) if forms[side].0 == Form::Name => {
                    CableEnd { host: Some(host), device: (*labels[side].port).into(), port: None }
                }
                Some(host) => CableEnd { host: Some(host), device: "".into(), port: Some(bare.into()) },
                None if forms[side].1 => CableEnd {
                    host: Some(busbw_model::HostName::new(&written.device)),
                    device: (*labels[side].port).into(),
                    port: None,
                },
                None => match nodes[side].filter(|_| forms[side].0 == Form::Number) {
                    Some(switch) => CableEnd { port: Some((*labels[side].port).into()), ..fabric.end_at(switch) },
                    None => CableEnd { host: None, device: written.device.clone(), port: Some(bare.into()) },
                },
            }
        };
        let row = Self { quote: planned.quote, ends: [end(0), end(1)], nodes, labels, forms };
        let height =
            |side: usize| (!forms[side].1, nodes[side].and_then(|node| fabric.layout.tier(node)).unwrap_or(u8::MAX));
        if height(1) < height(0) { row.reversed() } else { row }
    }

    fn reversed(mut self) -> Self {
        self.ends.reverse();
        self.nodes.reverse();
        self.labels.reverse();
        self.forms.reverse();
        self
    }
}

/// Blanks the ports of each form of label that mostly fails where the devices are right. Returns whether any did.
fn drop_unfit_ports(rows: &mut [Row], cables: &[(CableId, [Label; 2])]) -> bool {
    let ends = cables.iter().flat_map(|(_, [a, b])| [(a, b), (b, a)]);
    let joined: HashSet<_> = ends.clone().map(|(own, far)| (&own.device, &far.device)).collect();
    let exact: HashSet<_> = ends.clone().map(|(own, far)| (own, &far.device)).collect();
    let in_use: HashSet<_> = ends.map(|(own, _)| own).collect();
    let mut balance = HashMap::<_, (usize, usize)>::new();
    for (row, side) in rows.iter().cartesian_product(0..2) {
        let (own, far) = (&row.labels[side], &row.labels[1 - side].device);
        if joined.contains(&(&own.device, far)) {
            let (fits, all) = balance.entry(row.forms[side]).or_default();
            // A host's adapter fits if it has that name, wherever its cable goes.
            *fits += usize::from(if row.forms[side].1 { in_use.contains(own) } else { exact.contains(&(own, far)) });
            *all += 1;
        }
    }
    let is_unfit = |form: &(Form, bool)| {
        balance.get(form).is_some_and(|&(fits, all)| 2 * fits < all && (all > 4 || *form != (Form::Number, false)))
    };
    for row in rows.iter_mut() {
        row.labels
            .iter_mut()
            .zip(&row.forms)
            .filter(|(_, form)| is_unfit(form))
            .for_each(|(label, _)| label.port.clear());
    }
    // Of several rows that can no longer be told apart, none can say which port is meant.
    let twins = rows.iter().filter(|row| row.forms.iter().any(is_unfit)).map(|row| row.labels.clone()).counts();
    for row in rows.iter_mut().filter(|row| twins.get(&row.labels) > Some(&1)) {
        row.ends.iter_mut().for_each(|end| end.port = None);
    }
    balance.keys().any(is_unfit)
}

fn sorted(mut labels: [Label; 2]) -> [Label; 2] {
    labels.sort();
    labels
}

/// The ways to write a cable with this many of its ports left out.
fn blanked(labels: &[Label; 2], count: usize) -> impl Iterator<Item = [Label; 2]> {
    let ways: &[[bool; 2]] = [&[[false, false]][..], &[[true, false], [false, true]], &[[true, true]]][count];
    ways.iter().map(|blanks| {
        let label = |side: usize| Label {
            port: if blanks[side] { String::new() } else { labels[side].port.clone() },
            ..labels[side].clone()
        };
        sorted([label(0), label(1)])
    })
}
