//! The counters that were read across a whole fabric, cable by cable.

use busbw_model::{
    fabric::{Count, CountForm, Fabric, PortId},
    machine::Nic,
};
use itertools::Itertools;

use super::ports::Reading;
use crate::{
    finding::{Finding, Probe},
    outcome::Outcome,
};

/// A counter that never changed and stands below this says nothing, and most of a fabric's are such.
const NOTABLE: u64 = 15;

/// How much longer a port waited to send.
pub struct Wait<'a> {
    pub port: PortId,
    pub growth: u64,
    pub counts: &'a [Count],
}

/// Judges the counters that `is_wanted` picks, at both ends of each cable together.
pub fn judge_cables(
    fabric: &Fabric,
    is_wanted: fn(&str) -> bool,
    judge: impl Fn(&[Reading<'_>], &[PortId]) -> Option<Finding>,
) -> Outcome {
    if fabric.sweeps.is_empty() {
        let has_map = fabric.nodes.iter().any(|node| node.is_listed && !node.is_ethernet);
        return if has_map {
            Outcome::needs("the fabric's counters, read twice", Probe::FABRIC)
        } else {
            Outcome::NOT_APPLICABLE
        };
    }
    let is_notable = |counts: &&[Count]| {
        counts.iter().any(|it| it.value >= NOTABLE || it.value != counts[0].value || it.form == CountForm::Rise)
    };
    let series = each_series(fabric).filter(|counts| is_wanted(counts[0].counter.name())).filter(is_notable);
    let cable_of = |counts: &&[Count]| fabric[counts[0].port].cable.ok_or(counts[0].port);
    let series = series.filter(|counts| !cable_of(counts).is_ok_and(|cable| fabric.is_internal(cable)));
    let series = series.sorted_by_key(cable_of).collect_vec();
    let finding = |series: &[&[Count]]| {
        let ports = series.iter().map(|counts| counts[0].port).dedup().collect_vec();
        let nics = ports.iter().map(|&port| as_port(fabric, port, series)).collect_vec();
        let mut finding = judge(&Reading::of(nics.iter(), |_| true), &ports)?;
        let named = ports.iter().zip(&nics).filter(|(_, nic)| finding.subjects.contains(&(*nic).into()));
        let named = named.map(|(&port, _)| port).collect_vec();
        finding.subjects.clear();
        if is_undated(fabric, series) {
            finding = finding.because("The readings have no times, so the lower is taken for the earlier. That is wrong if the counters were cleared in between.");
        }
        Some(finding.seen_at(fabric, &named))
    };
    let outcome = Outcome::of(series.chunk_by(|a, b| cable_of(a) == cable_of(b)).filter_map(finding));
    match fabric.sweeps.len() {
        1 => outcome.and(Outcome::needs("a second reading of the fabric's counters", Probe::FABRIC)),
        _ => outcome,
    }
}

fn each_series(fabric: &Fabric) -> impl Iterator<Item = &[Count]> {
    fabric.counts.chunk_by(|a, b| (a.port, a.counter) == (b.port, b.counter))
}

fn as_port(fabric: &Fabric, port: PortId, series: &[&[Count]]) -> Nic {
    let counter = |counts: &&[Count]| {
        let mut counter = fabric.counter(counts)?;
        counter.source = fabric.source_of_counts(counts)?;
        Some((counts[0].counter.name().to_owned(), counter))
    };
    let counters = series.iter().filter(|counts| counts[0].port == port).filter_map(counter).collect();
    Nic { name: fabric.end(port).to_string(), counters, ..Nic::default() }
}

/// Whether a growth rests on one file that lacks the counter, with nothing to say which file is the older.
fn is_undated(fabric: &Fabric, series: &[&[Count]]) -> bool {
    let sweep = |count: &Count| &fabric.sweeps[count.sweep as usize];
    let file = |count: &Count| &fabric.excerpts[sweep(count).excerpt as usize].file;
    series.iter().any(|counts| {
        let has_implied = counts.iter().any(|count| count.form == CountForm::Implied);
        has_implied && counts.iter().any(|count| sweep(count).time.is_none()) && !counts.iter().map(file).all_equal()
    })
}

/// How much a counter of a port grew, by the sweeps or by its host's own readings. `None` if it was not read twice.
pub fn growth_at(cluster: &busbw_model::Cluster, port: PortId, name: &str) -> Option<u64> {
    let fabric = &cluster.fabric;
    let on_host = fabric.nics.get(&port).and_then(|&(host, at)| cluster[host].nics[at].counters.get(name)?.growth());
    let counts = fabric.counts_at(port).find(|counts| counts[0].counter.name() == name);
    counts.and_then(|counts| fabric.counter(counts)?.growth()).max(on_host)
}

/// `None` unless the fabric was swept twice. Every port of a busy fabric waits, so this builds no series.
pub fn waits(fabric: &Fabric) -> Option<Vec<Wait<'_>>> {
    fabric.sweeps.iter().filter(|sweep| sweep.is_broad).nth(1)?;
    let wait = |counts: &'_ [Count]| {
        let (lowest, highest) = counts.iter().map(|count| count.value).minmax().into_option()?;
        (highest > lowest).then_some((counts[0].port, highest - lowest))
    };
    let series = each_series(fabric).filter(|counts| counts[0].counter.name() == "port_xmit_wait");
    Some(series.filter_map(|counts| wait(counts).map(|(port, growth)| Wait { port, growth, counts })).collect())
}
