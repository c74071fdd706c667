//! Merges the fragments of all inputs, host by host.

mod disagreements;
mod fabric;
mod fit;
mod names;
mod networks;
mod order;
mod origins;
mod places;
mod profiles;
mod ranks;
mod recordings;
mod snapshots;
mod unnamed;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use busbw_model::{Cluster, Conflicts, Fact, HostName, Machine, Merge, job::Rank, machine::Nic};
use itertools::Itertools;

pub use self::{names::ANONYMOUS_HOST, order::Digest};
use self::{names::Names, unnamed::Unnamed};
use crate::reader::Evidence;

/// What one reader found in one file.
pub struct Fragment {
    pub file: Arc<str>,
    pub digest: Digest,
    pub format: &'static str,
    pub evidence: Evidence,
}

/// `anonymous` has the captures that all give their host one made-up name.
pub fn resolve(fragments: Vec<Fragment>, anonymous: &BTreeSet<Digest>) -> Cluster {
    let mut fragments = order::by_file(fragments);
    profiles::resolve(&mut fragments);
    names::number_anonymous_hosts(&mut fragments, anonymous);
    let names = Names::of(&fragments);
    fragments.iter_mut().for_each(|fragment| names.respell(&mut fragment.evidence));

    let mut whole = Cluster::default();
    let (mut hosts, mut sightings) = (Hosts::default(), Vec::new());
    let (mut named, mut unnamed) = (Vec::new(), Unnamed::default());
    for Fragment { file, format, evidence, .. } in fragments {
        for machine in evidence.hosts {
            match &machine.name {
                Some(name) => named.push((hosts.position(name, &file), format, machine)),
                None => unnamed.add(format, machine, &file),
            }
        }
        for rank in evidence.measurements.iter().flat_map(|run| &run.ranks).chain(&evidence.job.ranks) {
            match &rank.host {
                Some(name) => {
                    let position = hosts.position(name, &file);
                    ranks::remember(&mut hosts.list[position].ranks, rank);
                }
                None => unnamed.add_rank(rank, &file),
            }
        }
        sightings.extend((!evidence.fabric.is_empty()).then_some(evidence.fabric));
        whole.job.merge(evidence.job, &mut whole.conflicts);
        whole.measurements.extend(evidence.measurements);
        whole.criteria.extend(
            evidence.criteria.map(|it| *it).filter(|it| !whole.criteria.iter().any(|known| known.asks_the_same_as(it))),
        );
        whole.conflicts.found.extend(evidence.conflicts.found);
    }
    named.sort_by_key(|&(_, format, _)| order::of_format(format));
    for (position, _, machine) in named {
        hosts.list[position].machine.merge(machine, &mut whole.conflicts);
    }
    hosts.list.sort_by_cached_key(|host| (!host.machine.is_captured, host.machine.name.as_ref().map(order::of_name)));
    let alone = unnamed.join(&mut hosts.list, &mut whole.conflicts);

    for Host { mut machine, ranks, .. } in hosts.list.into_iter().chain(alone) {
        join_interfaces(&mut machine);
        crate::hardware::settle(&mut machine, &mut whole.conflicts);
        ranks::place_gpus(&mut machine, &ranks);
        whole.conflicts.found.extend(disagreements::on_host(&machine));
        whole.hosts.push(machine);
    }
    fabric::resolve(sightings, &mut whole);
    whole.conflicts.found.extend(disagreements::in_fabric(&whole.fabric));
    ranks::resolve(&mut whole);
    count_ranks_and_nodes(&mut whole);
    origins::resolve(&mut whole);
    networks::resolve(&mut whole);
    snapshots::resolve(&mut whole);
    recordings::resolve(&mut whole);
    whole
}

/// A host while its evidence is gathered.
#[derive(Default)]
struct Host {
    machine: Machine,
    /// One rank for each GPU that some job used here.
    ranks: Vec<Rank>,
    files: HashSet<Arc<str>>,
}

#[derive(Default)]
struct Hosts {
    list: Vec<Host>,
    positions: HashMap<HostName, usize>,
}

impl Hosts {
    fn position(&mut self, name: &HostName, file: &Arc<str>) -> usize {
        let position = *self.positions.entry(name.clone()).or_insert_with(|| {
            let machine = Machine::named(Some(name.clone()));
            self.list.push(Host { machine, ..Host::default() });
            self.list.len() - 1
        });
        self.list[position].files.insert(file.clone());
        position
    }
}

/// An interface that `ip` or `ethtool` lists by itself is the same port as the RDMA device that it belongs to.
fn join_interfaces(machine: &mut Machine) {
    let owned: HashSet<_> =
        machine.nics.iter().filter(|nic| nic.is_rdma()).filter_map(|nic| nic.interface.get().cloned()).collect();
    let interfaces: Vec<_> = machine.nics.extract_if(.., |nic| !nic.is_rdma() && owned.contains(&nic.name)).collect();
    for interface in interfaces {
        if let Some(port) = machine.nics.iter_mut().find(|nic| nic.interface.get() == Some(&interface.name)) {
            // An IP interface may be down while its port carries RDMA.
            port.merge(Nic { state: Fact::default(), ..interface }, &mut Conflicts::default());
        }
    }
}

/// The largest run stands for the job where no log gave its size, and failing that a hostfile does.
fn count_ranks_and_nodes(whole: &mut Cluster) {
    let job = &mut whole.job;
    if let (Some(first), false, true) =
        (job.planned_hosts.first(), job.node_count.is_known(), whole.measurements.is_empty())
    {
        job.node_count =
            Fact::new(job.planned_hosts.iter().map(|host| &host.name).unique().count() as u32, &first.source);
    }
    let Some(run) = whole.measurements.iter().rev().max_by_key(|run| (run.node_count, run.rank_count)) else { return };
    for (fact, count) in [(&mut whole.job.rank_count, run.rank_count), (&mut whole.job.node_count, run.node_count)] {
        if count > fact.value() {
            *fact = Fact::maybe(count, &run.source);
        }
    }
}
