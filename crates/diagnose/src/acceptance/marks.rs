//! What the evidence says of each item of an acceptance test, on the whole and node by node.

use std::collections::{BTreeMap, HashMap, HashSet};

use busbw_model::{HostName, Machine, criteria::Item, job::Network};
use itertools::Itertools;

use super::is_described;
use crate::{
    checks::Checks,
    finding::{ComponentKind, Confidence, Finding, Severity, Suspicion, Symptom, Topic},
    fleet::{Comparison, Level, Part, Status},
};

/// Runs that have no peers pass by the prediction only if none is further below the typical one.
const ALIKE: f64 = 0.9;

/// The marks for the fleet and for each node. Only a finding fails or warns.
pub(super) struct Marks<'a> {
    fleet: &'a Comparison<'a>,
    nodes: HashMap<&'a HostName, usize>,
    pub by_item: BTreeMap<Item, Mark>,
    pub by_node: Vec<BTreeMap<Item, Status>>,
}

#[derive(Clone, Default)]
pub(super) struct Mark {
    pub status: Status,
    /// Who or what failed the item.
    pub names: Vec<String>,
    pub remarks: Vec<String>,
    /// The nodes for which there is evidence.
    pub covered: HashSet<usize>,
    /// Whether runs failed it, and not only what the hardware reports.
    pub has_slow_runs: bool,
}

impl<'a> Marks<'a> {
    pub fn of(fleet: &'a Comparison<'a>, checks: &Checks) -> Self {
        let names = &fleet.survey.names;
        let nodes = names.iter().enumerate().map(|(node, &name)| (name, node)).collect();
        let mut list = Self { fleet, nodes, by_item: BTreeMap::new(), by_node: vec![BTreeMap::new(); names.len()] };
        list.add_sound_runs();
        list.add_levels();
        list.add_passed(checks);
        list.add_contract();
        let suspicions = checks.findings.iter().filter_map(|finding| finding.suspicion.as_ref());
        let paths = suspicions.filter(|it| it.component.kind() == ComponentKind::Path).counts_by(|it| it.symptom);
        for finding in checks.findings.iter().filter(|finding| finding.topic != Topic::Criteria) {
            match (&finding.suspicion, finding.severity) {
                (Some(suspicion), _) => list.add_suspect(finding, suspicion, &paths),
                (None, Severity::Error) => list.add_alarm(finding, Status::Fail),
                (None, Severity::Warning) => list.add_alarm(finding, Status::Warn),
                (None, Severity::Note) => list.add_note(finding),
            }
        }
        list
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
                self.mark(item, Status::Pass, nodes.clone().filter(|_| item != Item::Fabric))
                    .covered
                    .extend(nodes.clone());
            }
        }
        for (node, _) in fleet
            .survey
            .machines
            .iter()
            .enumerate()
            .filter(|(_, it)| it.is_some_and(|it| it.burn_in().next().is_some()))
        {
            self.mark(Item::BurnIn, Status::Pass, [node]);
        }
    }

    fn add_levels(&mut self) {
        let fleet = self.fleet;
        let trials = &fleet.survey.fleet.trials;
        let nodes = |level: &'a Level| level.trials.iter().flat_map(|&at| &trials[at].placements).map(|it| it.node);
        let passing = || fleet.levels.iter().filter(|level| level.status == Status::Pass);
        // Both the links within the nodes and those between them must have been set against a prediction.
        let judged = [false, true].into_iter().filter(|&spans| fleet.levels.iter().any(|it| (it.nodes > 1) == spans));
        let judged = judged.map(|spans| {
            let predicted =
                passing().filter(|it| (it.nodes > 1) == spans && (it.floor_gbs.is_some() || !it.is_at_scale()));
            predicted.flat_map(nodes).collect::<HashSet<_>>()
        });
        let covered = judged.reduce(|a, b| &a & &b).unwrap_or_default();
        if !covered.is_empty() {
            self.mark(Item::Predicted, Status::Pass, []).covered.extend(covered);
        }
        for level in passing() {
            if level.is_at_scale() {
                let of_its_gpu = fleet.levels.iter().filter(|it| it.gpu == level.gpu).flat_map(nodes).unique().count();
                let covered = &mut self.mark(Item::Scaling, Status::Pass, []).covered;
                covered.extend(nodes(level).filter(|_| 2 * level.nodes > of_its_gpu));
            } else if level.slowest_gbs >= level.typical_gbs * ALIKE {
                let item = if level.nodes == 1 { Item::Alone } else { Item::Pairs };
                self.mark(item, Status::Pass, nodes(level));
                if item == Item::Pairs {
                    self.mark(Item::Fabric, Status::Pass, []).covered.extend(nodes(level));
                }
            }
        }
    }

    /// Each limit has a row of its own, so only the nodes are marked.
    fn add_contract(&mut self) {
        for ruling in &self.fleet.rulings {
            for (&node, &status) in &ruling.by_node {
                let mark = self.by_node[node].entry(ruling.term.item()).or_default();
                *mark = status.max(*mark);
            }
        }
    }

    fn add_passed(&mut self, checks: &Checks) {
        for passed in checks.passed.iter().chain(&checks.passed_in_part) {
            let item = item_of(passed.topic);
            let hosts =
                passed.hosts.iter().map(|&host| &self.fleet.cluster[host]).filter(|host| can_pass_on(item, host));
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
        let grade = if finding.severity == Severity::Error { Status::Fail } else { Status::Warn };
        self.mark(item, grade, []).has_slow_runs = true;
        self.mark(item, grade, []).names.push(match component.kind() {
            ComponentKind::Path if paths[symptom] > 1 => format!("{} paths", paths[symptom]),
            _ => component.to_string(),
        });
        let status = if finding.confidence == Confidence::Possible { Status::Warn } else { grade };
        let nodes = self.nodes_of(component.node());
        // One finding tells of all that is slow on a node.
        let parts = self.fleet.faults.culprits.iter().map(|culprit| culprit.part);
        let is_slow_outside = |part: Part| {
            matches!(part, Part::Rail(..) | Part::Network(_)) && part.node().is_some_and(|it| nodes.contains(&it))
        };
        if item == Item::Alone && { parts }.any(is_slow_outside) {
            self.mark(Item::Pairs, status, nodes.clone()).names.extend(component.node().map(ToString::to_string));
        }
        self.mark(item, status, nodes);
    }

    fn add_alarm(&mut self, finding: &Finding, status: Status) {
        let is_of_cable = !finding.cables.is_empty() || finding.topic == Topic::LinkRate;
        let (item, hosts) = (if is_of_cable { Item::Fabric } else { item_of(finding.topic) }, finding.accused_hosts());
        if item == Item::Runs {
            // To have been there when a run failed is no proof of a fault.
            self.mark(item, Status::Warn, self.nodes_of(finding.participants().chain(hosts.iter().copied())));
        } else {
            self.mark(item, status, self.nodes_of(hosts.iter().copied()));
        }
        let mark = self.mark(item, status, []);
        match (&finding.brief, item) {
            (Some(brief), _) => mark.remarks.push(brief.clone()),
            (None, Item::Alike | Item::Rdma | Item::Ports | Item::BurnIn) if !hosts.is_empty() => {
                mark.names.extend(hosts.iter().map(ToString::to_string));
            }
            (None, Item::Doctor | Item::Fabric) if !hosts.is_empty() => {
                mark.names.push(format!("{} ({})", crate::wording::listing(&hosts), finding.rule))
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
        let mark = self.by_item.entry(item).or_default();
        for node in nodes {
            let own = self.by_node[node].entry(item).or_default();
            *own = status.max(*own);
            mark.covered.insert(node);
        }
        mark.status = status.max(mark.status);
        mark
    }
}

/// Some rule passes on almost any scrap of output, so a host must also show what the item is about.
fn can_pass_on(item: Item, host: &Machine) -> bool {
    match item {
        Item::Alike => is_described(host),
        Item::Doctor => host.is_captured || !host.pci.devices.is_empty(),
        Item::Rdma => host.nccl.gpu_direct.is_known() && !is_on_tcp(host),
        Item::Ports => !host.nics.is_empty(),
        // The others pass by their runs.
        _ => false,
    }
}

fn is_on_tcp(host: &Machine) -> bool {
    host.nccl.network.get() == Some(&Network::Socket)
}

fn item_of(topic: Topic) -> Item {
    match topic {
        Topic::Failures => Item::Runs,
        Topic::Data => Item::Data,
        Topic::Likeness => Item::Alike,
        Topic::Rdma => Item::Rdma,
        Topic::LinkErrors | Topic::Congestion => Item::Ports,
        Topic::Fabric | Topic::Cabling => Item::Fabric,
        Topic::Fleet | Topic::Criteria => Item::Predicted,
        Topic::Scaling => Item::Scaling,
        Topic::BurnIn => Item::BurnIn,
        Topic::Machine | Topic::LinkRate | Topic::Results | Topic::Trend => Item::Doctor,
    }
}
