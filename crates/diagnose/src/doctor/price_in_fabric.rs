//! What a fault in the fabric costs: its nodes' bandwidth with that fault alone, and with none.

use std::collections::HashMap;

use busbw_model::{Bandwidth, Cluster, Collective};
use busbw_predict::{
    Scenario,
    fabric::{Change, Network},
    prediction::{large, parameters::Parameters},
};
use itertools::Itertools;

use crate::finding::{Cost, FabricCost, Finding};

pub(super) struct Prices<'a> {
    cluster: &'a Cluster,
    /// The repairs of all faults.
    repairs: Vec<Change>,
    /// A node of the job with its own faults mended, if one is described.
    node: Option<Scenario>,
    /// For each kind of host, all of them in the mended fabric, and what they reach there.
    mended: HashMap<usize, Option<(Network, Figures)>>,
}

/// All-reduce, alltoall, and alltoall across the rails.
type Figures = [Bandwidth; 3];

/// What mends the faults among these findings.
pub(super) fn repairs(findings: &[Finding]) -> Vec<Change> {
    let faults = findings.iter().filter(|finding| finding.is_alarm());
    faults.flat_map(changes).filter(|change| !matches!(change, Change::Cut(_))).collect()
}

fn changes(finding: &Finding) -> impl Iterator<Item = Change> {
    finding.cables.iter().filter_map(|work| work.change)
}

impl<'a> Prices<'a> {
    pub fn new(cluster: &'a Cluster, all: &[Finding], node: Option<Scenario>) -> Self {
        Self { cluster, repairs: repairs(all), node, mended: HashMap::new() }
    }

    /// For a job on all hosts like those that it touches. A smaller job that includes one fares much the same.
    pub fn cost(&mut self, finding: &Finding) -> Option<Cost> {
        let (fabric, layout) = (&self.cluster.fabric, &self.cluster.fabric.layout);
        changes(finding).next().filter(|_| finding.is_alarm() && !finding.breaks)?;
        let sites = finding.cables.iter().map(|work| work.site.without_far_end()).unique();
        let touched = sites.flat_map(|site| site.hosts(fabric)).sorted().dedup().collect_vec();
        let kinds = touched.iter().map(|&host| layout.hosts[host].kind).filter(|&kind| layout.kinds[kind].is_compute);
        let (kind, _) = busbw_model::commonest(kinds)?;
        if !self.mended.contains_key(&kind) {
            let network = Network::of(self.cluster, &layout.neighbours_in_order(kind), &self.repairs);
            self.mended.insert(kind, network.and_then(|network| Some((network.clone(), self.figures(network)?))));
        }
        let (mended, fixed) = self.mended[&kind].as_ref()?;

        let (cuts, own): (Vec<_>, Vec<_>) = changes(finding).partition(|change| matches!(change, Change::Cut(_)));
        let mut own = own.into_iter().counts();
        let is_own = |change: &Change| {
            own.get_mut(change).is_some_and(|left| left.checked_sub(1).map(|fewer| *left = fewer).is_some())
        };
        let (own, others): (Vec<Change>, Vec<_>) = self.repairs.iter().copied().partition(is_own);
        let now = self.figures(Network::of(self.cluster, &mended.hosts, &[others, cuts].concat())?)?;
        let pair = |at: usize| [now[at].min(fixed[at]), fixed[at]];
        let in_fabric = FabricCost {
            touches: touched.iter().map(|&host| layout.hosts[host].name.clone()).collect(),
            all_to_all: pair(1),
            across_rails: self.node.is_none().then(|| pair(2)),
            is_network_only: self.node.is_none(),
            if_lost: own.is_empty(),
        };
        let ([now_gbs, fixed_gbs], nodes) = (pair(0), mended.hosts.len() as u32);
        Some(Cost { now_gbs, fixed_gbs, nodes, masked_by: Vec::new(), in_fabric: Some(in_fabric) })
    }

    fn figures(&self, network: Network) -> Option<Figures> {
        let Some(node) = &self.node else {
            let usual = Parameters::default();
            let all_to_all = |pattern| network.all_to_all_limit(pattern, network.rails, &usual);
            return Some([
                network.all_reduce_limit(&usual),
                all_to_all(&network.all_to_all),
                all_to_all(&network.across_rails),
            ]);
        };
        let [all_reduce, all_to_all] =
            large(&node.clone().on(network), [Collective::AllReduce, Collective::Alltoall]).ok()?;
        Some([all_reduce, all_to_all, all_to_all])
    }
}
