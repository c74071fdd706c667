//! A fleet against each limit of its contract.

mod nodes;
mod runs;

use std::collections::{BTreeMap, HashSet};

use busbw_model::{Source, criteria::Term};

use super::{Comparison, Status};

#[derive(Clone, Debug)]
pub struct Ruling<'a> {
    pub term: &'a Term,
    /// Its line in the criteria.
    pub source: &'a Source,
    /// What is measured, the limit, and the worst value with where it was found.
    pub title: String,
    pub limit: String,
    pub worst: Option<String>,
    /// On what there is, which may not cover every node.
    pub status: Status,
    /// The nodes on which it was judged. One that only took part in a run that fell short has `Warn`.
    pub by_node: BTreeMap<usize, Status>,
    pub needs_every_node: bool,
    /// What would let it be judged.
    pub needs: String,
    pub evidence: Option<&'a Source>,
}

/// A ruling without its term.
#[derive(Default)]
struct Judgement<'a> {
    title: String,
    limit: String,
    needs: String,
    is_of_whole_fleet: bool,
    readings: Vec<Reading<'a>>,
}

/// One value, of one node or of the nodes of one run.
struct Reading<'a> {
    nodes: Vec<usize>,
    is_met: bool,
    /// The higher, the worse.
    badness: f64,
    words: String,
    source: Option<&'a Source>,
}

impl<'a> Comparison<'a> {
    /// The worst value of what a limit is about.
    pub fn worst_of(&self, term: &Term) -> Option<String> {
        let readings = self.judge(term).readings;
        worst(&readings).map(|it| place(self, it, &readings))
    }

    pub fn nodes_judged_on(&self, term: &Term) -> HashSet<usize> {
        self.judge(term).readings.into_iter().flat_map(|reading| reading.nodes).collect()
    }

    fn judge(&self, term: &Term) -> Judgement<'a> {
        let fleet = self;
        match term {
            Term::NodeNames(names) => nodes::named(fleet, names),
            Term::NodeCount(count) => nodes::counted(fleet, *count),
            Term::GpuCount(count) => nodes::gpus(fleet, *count),
            Term::Ports(count, rate) => nodes::ports(fleet, *count, *rate),
            Term::Part(part, model) => nodes::model(fleet, *part, model),
            Term::Version(software, wanted) => nodes::version(fleet, *software, wanted),
            Term::Errors(kind, most) => nodes::errors(fleet, *kind, *most),
            Term::BurnIn(time) => nodes::burn_in(fleet, *time),
            Term::Celsius(most) => nodes::heat(fleet, *most),
            Term::Spread(most) => runs::spread(fleet, *most),
            Term::Bandwidth(shape, least) => runs::bandwidth(fleet, *shape, *least),
            Term::Latency(shape, most) => runs::latency(fleet, *shape, *most),
        }
    }
}

impl<'a> Ruling<'a> {
    pub(super) fn of(fleet: &Comparison<'a>, term: &'a Term, source: &'a Source) -> Self {
        let Judgement { title, limit, needs, is_of_whole_fleet, readings } = fleet.judge(term);
        let worst = worst(&readings);
        Self {
            term,
            source,
            title,
            limit,
            needs,
            needs_every_node: !is_of_whole_fleet,
            status: worst.map_or(Status::Unchecked, |it| if it.is_met { Status::Pass } else { Status::Fail }),
            evidence: worst.and_then(|it| it.source),
            worst: worst.map(|it| place(fleet, it, &readings)),
            by_node: by_node(&readings, &fleet.faults.nodes()),
        }
    }
}

fn worst<'r, 'a>(readings: &'r [Reading<'a>]) -> Option<&'r Reading<'a>> {
    readings.iter().rev().max_by(|a, b| b.is_met.cmp(&a.is_met).then(a.badness.total_cmp(&b.badness)))
}

/// The value, with its nodes unless all readings agree.
fn place(fleet: &Comparison<'_>, worst: &Reading<'_>, all: &[Reading<'_>]) -> String {
    let name = |at: usize| fleet.survey.names[worst.nodes[at]];
    match worst.nodes.len() {
        _ if all.len() > 1 && all.iter().all(|other| other.words == worst.words) => worst.words.clone(),
        1 => format!("{} on {}", worst.words, name(0)),
        2 => format!("{} on {} and {}", worst.words, name(0), name(1)),
        _ => worst.words.clone(),
    }
}

/// A run that falls short is the fault of its only node, of one that is `blamed` already, or of the only one that met the limit in no other run.
fn by_node(readings: &[Reading<'_>], blamed: &HashSet<usize>) -> BTreeMap<usize, Status> {
    let met = readings.iter().filter(|reading| reading.is_met).flat_map(|reading| &reading.nodes);
    let cleared: BTreeMap<_, _> = met.map(|&node| (node, Status::Pass)).collect();
    let mut marks = cleared.clone();
    for Reading { nodes, .. } in readings.iter().filter(|reading| !reading.is_met) {
        let has_culprit = nodes.iter().any(|node| blamed.contains(node));
        let is_doubted = |node: &&usize| if has_culprit { blamed.contains(node) } else { !cleared.contains_key(node) };
        let doubted: Vec<_> = nodes.iter().filter(|node| nodes.len() == 1 || is_doubted(node)).collect();
        let status = if doubted.len() == 1 { Status::Fail } else { Status::Warn };
        for &node in doubted {
            let mark = marks.entry(node).or_default();
            *mark = status.max(*mark);
        }
    }
    marks
}
