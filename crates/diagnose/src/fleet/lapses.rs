//! The runs that fell short without making their nodes slow on the whole: once among fine ones, or at some sizes.

use std::collections::{BTreeMap, HashMap};

use busbw_model::{Bytes, Source};
use itertools::Itertools;

use super::{comparison::Comparison, trial::Ending};

/// Smaller messages scatter too much.
const SMALLEST_SIZE: Bytes = Bytes::mib(1);
const FEWEST_PEERS: usize = 3;
/// The shares of the usual below which several sizes in a row, or a single one, are no scatter.
const DIP: f64 = 0.6;
const DEEP_DIP: f64 = 0.33;
/// A whole run is slow below this share, unless the fleet's runs scatter by a fifth of that.
const SLOW_RUN: f64 = 0.8;

/// One node's runs of that sort.
pub struct Lapse<'a> {
    pub node: usize,
    /// Of the worst: its share of the usual bandwidth, the sizes if not all were slow, and its line.
    pub share: f64,
    pub sizes: Option<(Bytes, Bytes)>,
    pub line: &'a Source,
    pub spans_nodes: bool,
    pub slow_runs: usize,
    /// Its runs of the same kind, those included.
    pub runs: usize,
    /// It ran alone, or with more than one partner.
    pub is_its_own: bool,
}

type Shortfall = (usize, f64, Option<(Bytes, Bytes)>);

impl<'a> Comparison<'a> {
    pub fn slow_once(&self) -> Vec<Lapse<'a>> {
        let baseline = &self.faults.baseline;
        let trials = self.samples().filter(|(_, is_bad)| !is_bad).flat_map(|(sample, _)| {
            let least = SLOW_RUN.ln().min(-5.0 * baseline.noise(sample));
            sample
                .trials
                .iter()
                .filter_map(move |&at| Some((at, baseline.levels[at].filter(|&it| it < least)?.exp(), None)))
        });
        self.by_node(trials.collect())
    }

    pub fn slow_at_some_sizes(&self) -> Vec<Lapse<'a>> {
        let trials = &self.survey.fleet.trials;
        let rates = |at: usize| {
            let all = if let Ending::Rates(rates) = &trials[at].ending { &rates[..] } else { &[] };
            &all[all.partition_point(|(size, _)| *size < SMALLEST_SIZE)..]
        };
        let rows =
            (0..trials.len()).flat_map(|at| rates(at).iter().map(move |&(size, rate)| ((trials[at].kind, size), rate)));
        let median = |mut rates: Vec<f64>| {
            let middle = Some(rates.len() / 2).filter(|_| rates.len() >= FEWEST_PEERS)?;
            Some(*rates.select_nth_unstable_by(middle, f64::total_cmp).1)
        };
        let usual: HashMap<_, _> = rows.into_group_map().into_iter().map(|(key, rates)| (key, median(rates))).collect();
        let dip = |at: usize| {
            let shares =
                rates(at).iter().filter_map(|&(size, rate)| Some((size, rate / usual[&(trials[at].kind, size)]?)));
            let shares = shares.collect_vec();
            let dips = shares
                .chunk_by(|a, b| (a.1 < DIP) == (b.1 < DIP))
                .map(|row| (row.iter().map(|it| it.1).fold(f64::MAX, f64::min), row));
            let dips = dips.filter(|&(lowest, row)| lowest < if row.len() > 1 { DIP } else { DEEP_DIP });
            let (share, row) = dips.min_by(|a, b| a.0.total_cmp(&b.0))?;
            Some((at, share, Some((row[0].0, row[row.len() - 1].0))))
        };
        let sound = self.samples().filter(|(_, is_bad)| !is_bad).flat_map(|(sample, _)| &sample.trials).copied();
        let is_fine_on_top = |&at: &usize| self.faults.baseline.levels[at].is_none_or(|level| level > SLOW_RUN.ln());
        self.by_node(sound.filter(is_fine_on_top).filter_map(dip).collect())
    }

    /// A run with a known culprit is that one's doing, and so is one with a node that falls short with other partners too.
    fn by_node(&self, mut shortfalls: Vec<Shortfall>) -> Vec<Lapse<'a>> {
        let trials = &self.survey.fleet.trials;
        let nodes = |at: usize| trials[at].placements.iter().map(|placement| placement.node);
        let blamed = self.faults.nodes();
        shortfalls.retain(|&(at, ..)| nodes(at).len() <= 2 && nodes(at).all(|node| !blamed.contains(&node)));
        if shortfalls.is_empty() {
            return Vec::new();
        }
        let of_node = shortfalls.iter().flat_map(|it| nodes(it.0).map(move |node| (node, it))).into_group_map();
        let is_its_own = |node: usize| {
            let own = of_node[&node].iter().map(|it| nodes(it.0).collect_vec());
            own.clone().any(|nodes| nodes.len() == 1) || !{ own }.all_equal()
        };
        let runs = (0..trials.len()).flat_map(|at| nodes(at).map(move |node| (node, trials[at].kind))).counts();
        let lapse = |(&node, own): (&usize, &Vec<&Shortfall>)| {
            let own = own.iter().filter(|it| is_its_own(node) || !nodes(it.0).any(is_its_own)).collect_vec();
            let &&&(at, share, sizes) = own.iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
            let row = sizes.and_then(|(first, _)| self.survey.runs[at].rows.iter().find(|row| row.size == first));
            Some(Lapse {
                node,
                share,
                sizes,
                line: row.map_or_else(|| self.line(at), |row| &row.source),
                spans_nodes: nodes(at).len() > 1,
                slow_runs: own.iter().filter(|it| trials[it.0].kind == trials[at].kind).count(),
                runs: runs[&(node, trials[at].kind)],
                is_its_own: is_its_own(node),
            })
        };
        of_node.iter().collect::<BTreeMap<_, _>>().into_iter().filter_map(lapse).collect()
    }
}
