//! What one group of a job should reach on the hardware that the input shows.

use busbw_model::{Bytes, Cluster, Collective, Machine, RankList, machine::DeviceRef};
use busbw_predict::{
    Scenario,
    prediction::{Prediction, Predictor},
};
use itertools::Itertools;

use super::timeline::Group;

/// `None` unless the input tells the GPUs, and how the group is spread over hosts.
pub fn predict(cluster: &Cluster, group: &Group, collective: Collective, size: Bytes) -> Option<Prediction> {
    let (members, places) = (group.members.as_ref()?, &cluster.job.places);
    let nodes =
        node_count(cluster, group, members).filter(|&nodes| nodes > 0 && members.len().is_multiple_of(nodes))?;
    let names = members.iter().filter_map(|rank| places.get(&rank)?.host.as_ref()).counts();
    let is_own = |host: &Machine| host.name.as_ref().is_some_and(|name| names.contains_key(name));
    // A job's nodes are usually alike, so one that is described stands for the rest.
    let known =
        cluster.hosts.iter().filter(|host| !host.gpus.is_empty() && host.gpus.iter().all(|gpu| gpu.spec().is_some()));
    let host = known.rev().max_by_key(|host| (host.detail(), is_own(host)))?;

    let mut scenario = Scenario::observed(cluster, host);
    let gpus = &scenario.machine.gpus;
    let on_host = members.iter().filter_map(|rank| places.get(&rank)).filter(|place| place.host == host.name);
    let references = on_host.filter_map(|it| it.bus_id.map(DeviceRef::Address).or(it.gpu.map(DeviceRef::GpuIndex)));
    let named = references.filter_map(|reference| gpus.iter().position(|gpu| gpu.is(&reference)));
    let chosen = named.chain(0..gpus.len()).unique().take(members.len() / nodes).collect_vec();
    (chosen.len() * nodes == members.len()).then_some(())?;
    scenario.keep_gpus(&chosen);
    scenario.nodes = nodes as u32;
    if cluster.job.rank_count.value() != Some(members.len() as u32) {
        // The rings in the log are those of the whole job.
        (scenario.log.ring_search, scenario.log.ring_orders) = Default::default();
    }
    Some(Predictor::new(&scenario).ok()?.at(collective, size))
}

fn node_count(cluster: &Cluster, group: &Group, members: &RankList) -> Option<usize> {
    let job = &cluster.job;
    let by_places = || {
        let hosts: Option<Vec<_>> = members.iter().map(|rank| job.places.get(&rank)?.host.as_ref()).collect();
        Some(hosts?.into_iter().unique().count())
    };
    // Launchers number the ranks of each node in a row.
    let by_numbers = || {
        let on_each = job.rank_count.value()?.checked_div(job.node_count.value()?).filter(|&count| count > 0)?;
        Some(members.iter().map(|rank| rank / on_each).unique().count())
    };
    group.node_count.map(|count| count as usize).or_else(by_places).or_else(by_numbers)
}
