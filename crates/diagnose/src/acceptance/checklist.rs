//! Pass or fail for each item of an acceptance test, on the whole and node by node.

use std::collections::{BTreeMap, HashMap};

use busbw_model::{HostName, Machine, job::Network};
use itertools::Itertools;

use super::is_described;
use crate::{
    checks::Checks,
    finding::{ComponentKind, Confidence, Finding, Severity, Suspicion, Symptom, Topic},
    fleet::{Comparison, Status},
    wording::listing,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    Runs,
    Data,
    Alike,
    Doctor,
    Alone,
    Pairs,
    Rdma,
    Ports,
    Fabric,
    Predicted,
    Scaling,
}

#[derive(Clone, Debug)]
pub struct Check {
    pub item: Item,
    pub title: &'static str,
    pub status: Status,
    /// Who failed it, or what it would need.
    pub detail: String,
}

/// The marks for the fleet and for each node. Only a finding fails or warns.
pub(super) struct Checklist<'a> {
    fleet: &'a Comparison<'a>,
    nodes: HashMap<&'a HostName, usize>,
    marks: BTreeMap<Item, Mark>,
    pub by_node: Vec<BTreeMap<Item, Status>>,
}

#[derive(Clone, Default)]
struct Mark {
    status: Status,
    /// Who or what failed the item.
    names: Vec<String>,
    remarks: Vec<String>,
}

/// Each item with its title and what it needs.
const ITEMS: [(Item, &str, &str); 11] = [
    (Item::Runs, "every node runs to the end", "nccl-tests logs with their rank lines"),
    (Item::Data, "the data is right", "runs with checks on"),
    (Item::Alike, "nodes are alike, and as ordered", "three captures, or one and --expect"),
    (Item::Doctor, "the doctor passes each node", "a capture of each node"),
    (Item::Alone, "each node keeps up alone", "like runs on several single nodes"),
    (Item::Pairs, "each node keeps up with others", "like runs on several pairs"),
    (Item::Rdma, "RDMA and GPUDirect are in use", "RDMA ports, and NCCL's log"),
    (Item::Ports, "ports count no errors", "counters before and after"),
    (Item::Fabric, "switches and paths keep up", "like runs on several pairs"),
    (Item::Predicted, "the fleet meets the prediction", "large runs, and their nodes' layout"),
    (Item::Scaling, "it scales as predicted", "runs on 2, 4, 8... nodes"),
];

impl<'a> Checklist<'a> {
    pub fn of(fleet: &'a Comparison<'a>, checks: &Checks) -> Self {
        let names = &fleet.survey.names;
        let nodes = names.iter().enumerate().map(|(node, &name)| (name, node)).collect();
        let mut list = Self { fleet, nodes, marks: BTreeMap::new(), by_node: vec![BTreeMap::new(); names.len()] };
        list.add_sound_runs();
        list.add_passed(checks);
        let suspicions = checks.findings.iter().filter_map(|finding| finding.suspicion.as_ref());
        let paths = suspicions.filter(|it| it.component.kind() == ComponentKind::Path).counts_by(|it| it.symptom);
        for finding in &checks.findings {
            match (&finding.suspicion, finding.severity) {
                (Some(suspicion), _) => list.add_suspect(finding, suspicion, &paths),
                (None, Severity::Error) => list.add_alarm(finding, Status::Fail),
                (None, Severity::Warning) => list.add_alarm(finding, Status::Warn),
                (None, Severity::Note) => list.add_note(finding),
            }
        }
        list
    }

    pub fn checks(&self) -> Vec<Check> {
        let check = |(item, title, needs)| {
            let Mark { status, names, remarks } = self.marks.get(&item).cloned().unwrap_or_default();
            let needs = if status == Status::Unchecked { format!("needs {needs}") } else { String::new() };
            let detail = [needs, listing(names), listing(remarks)].iter().filter(|part| !part.is_empty()).join("; ");
            Check { item, title, status, detail }
        };
        ITEMS.map(check).to_vec()
    }

    fn add_sound_runs(&mut self) {
        let fleet = self.fleet;
        for (sample, _) in fleet.samples().filter(|(_, is_bad)| !is_bad) {
            let nodes = sample.placements.iter().map(|placement| placement.node);
            let is_checked =
                sample.trials.iter().any(|&at| fleet.survey.runs[at].rows.iter().any(|row| row.wrong.is_some()));
            let compared: &[_] = if sample.spans_nodes() { &[Item::Pairs, Item::Fabric] } else { &[Item::Alone] };
            let items = compared.iter().filter(|_| sample.level().is_some()).chain(is_checked.then_some(&Item::Data));
            for &item in items.chain([&Item::Runs]) {
                self.mark(item, Status::Pass, nodes.clone().filter(|_| item != Item::Fabric));
            }
        }
        for level in fleet.levels.iter().filter(|level| level.status == Status::Pass) {
            self.mark(if level.is_at_scale() { Item::Scaling } else { Item::Predicted }, Status::Pass, []);
        }
    }

    fn add_passed(&mut self, checks: &Checks) {
        for passed in checks.passed.iter().chain(&checks.passed_in_part) {
            let item = Item::from(passed.topic);
            let hosts =
                passed.hosts.iter().map(|&host| &self.fleet.cluster[host]).filter(|host| item.can_pass_on(host));
            let nodes = self.nodes_of(hosts.filter_map(|host| host.name.as_ref()));
            if !nodes.is_empty() {
                self.mark(item, Status::Pass, nodes);
            }
        }
    }

    /// `paths` counts the bad paths of each symptom.
    fn add_suspect(&mut self, finding: &Finding, suspicion: &Suspicion, paths: &HashMap<Symptom, usize>) {
        let Suspicion { component, symptom, .. } = suspicion;
        let item = match symptom {
            Symptom::Lost | Symptom::Fails => Item::Runs,
            Symptom::WrongData => Item::Data,
            _ if component.node().is_none() => Item::Fabric,
            Symptom::SlowAlone => Item::Alone,
            Symptom::SlowWithOthers => Item::Pairs,
        };
        self.mark(item, Status::Fail, []).names.push(match component.kind() {
            ComponentKind::Path if paths[symptom] > 1 => format!("{} paths", paths[symptom]),
            _ => component.to_string(),
        });
        let status = if finding.confidence == Confidence::Possible { Status::Warn } else { Status::Fail };
        self.mark(item, status, self.nodes_of(component.node()));
    }

    fn add_alarm(&mut self, finding: &Finding, status: Status) {
        let (item, hosts) = (Item::from(finding.topic), finding.accused_hosts());
        if item == Item::Runs {
            // To have been there when a run failed is no proof of a fault.
            self.mark(item, Status::Warn, self.nodes_of(finding.participants().chain(hosts.iter().copied())));
        } else {
            self.mark(item, status, self.nodes_of(hosts.iter().copied()));
        }
        let mark = self.mark(item, status, []);
        match (&finding.brief, item) {
            (Some(brief), _) => mark.remarks.push(brief.clone()),
            (None, Item::Alike | Item::Rdma | Item::Ports) if !hosts.is_empty() => {
                mark.names.extend(hosts.iter().map(ToString::to_string));
            }
            (None, _) => mark.names.push(finding.rule.to_owned()),
        }
    }

    /// Hardware that cannot have GPUDirect passes, and a note says why.
    fn add_note(&mut self, note: &Finding) {
        let is_on_rdma = note.host.is_some_and(|host| !is_on_tcp(&self.fleet.cluster[host]));
        if note.topic == Topic::Rdma && is_on_rdma {
            self.mark(Item::Rdma, Status::Unchecked, []).remarks.push(note.message.clone());
        }
    }

    fn nodes_of<'b>(&self, names: impl IntoIterator<Item = &'b HostName>) -> Vec<usize> {
        names.into_iter().filter_map(|name| self.nodes.get(name).copied()).collect()
    }

    fn mark(&mut self, item: Item, status: Status, nodes: impl IntoIterator<Item = usize>) -> &mut Mark {
        for node in nodes {
            let mark = self.by_node[node].entry(item).or_default();
            *mark = status.max(*mark);
        }
        let mark = self.marks.entry(item).or_default();
        mark.status = status.max(mark.status);
        mark
    }
}

impl Item {
    /// Some rule passes on almost any scrap of output, so a host must also show what the item is about.
    fn can_pass_on(self, host: &Machine) -> bool {
        match self {
            Self::Alike => is_described(host),
            Self::Doctor => host.is_captured || !host.pci.devices.is_empty(),
            Self::Rdma => host.nccl.gpu_direct.is_known() && !is_on_tcp(host),
            Self::Ports => !host.nics.is_empty(),
            // These pass by their runs.
            Self::Runs | Self::Data | Self::Alone | Self::Pairs | Self::Fabric | Self::Predicted | Self::Scaling => {
                false
            }
        }
    }
}

fn is_on_tcp(host: &Machine) -> bool {
    host.nccl.network.get() == Some(&Network::Socket)
}

impl From<Topic> for Item {
    fn from(topic: Topic) -> Self {
        match topic {
            Topic::Failures => Self::Runs,
            Topic::Data => Self::Data,
            Topic::Likeness => Self::Alike,
            Topic::Rdma => Self::Rdma,
            Topic::LinkErrors | Topic::Congestion => Self::Ports,
            Topic::Fabric | Topic::Cabling => Self::Fabric,
            Topic::Fleet => Self::Predicted,
            Topic::Scaling => Self::Scaling,
            Topic::Machine | Topic::LinkRate | Topic::Results | Topic::Trend => Self::Doctor,
        }
    }
}
