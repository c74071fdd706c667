//! Gathers adapters into hosts, and hosts into kinds that are built alike.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::{Adapter, CabledHost, HostKind, HostPort, Rail};
use crate::{
    HostName,
    fabric::{Fabric, NodeKind},
    natural_order,
};

/// How many of the commonest kinds a host is tried against, which keeps the work linear.
const KINDS_TRIED: usize = 16;
/// Servers for storage or logins have fewer adapters than this.
const MANY_ADAPTERS: usize = 4;

/// Hosts with the same adapters, whose names differ only in their digits.
struct Group {
    adapters: Vec<Adapter>,
    stem: String,
    hosts: Vec<usize>,
    /// Of a kind's first group: the stems of the others that joined it, such as those of other racks.
    other_stems: HashSet<String>,
}

pub(super) fn sort_into_kinds(fabric: &Fabric) -> (Vec<CabledHost>, Vec<HostKind>) {
    let mut hosts = cabled_hosts(fabric);
    let mut founders = Vec::<Group>::new();
    let mut kinds = Vec::<HostKind>::new();
    for group in groups(fabric, &hosts) {
        let tried = || founders.iter().take(KINDS_TRIED);
        let known = (tried().position(|founder| group.is_named_like(founder) && group.is_variant_of(founder)))
            .or_else(|| tried().position(|founder| group.has_same_build(founder)))
            .or_else(|| tried().position(|founder| group.is_variant_of(founder)));
        let kind = known.unwrap_or(kinds.len());
        if known.is_none() {
            let rail = |adapter: &Adapter| Rail {
                adapter: adapter.clone(),
                speed: None,
                carries_jobs: true,
                has_own_leaves: false,
            };
            kinds.push(HostKind { rails: group.adapters.iter().map(rail).collect(), size: 0, is_compute: false });
        }
        let usual = &founders.get(kind).unwrap_or(&group).adapters;
        let is_by_position = usual.len() == group.adapters.len();
        let is_named_otherwise = is_by_position && *usual != group.adapters
            || group.hosts.len() <= 2 && founders.get(kind).is_some_and(|founder| !group.is_named_like(founder));
        for &host in &group.hosts {
            (hosts[host].kind, hosts[host].is_named_otherwise) = (kind, is_named_otherwise);
            for (at, (port, adapter)) in hosts[host].ports.iter_mut().zip(&group.adapters).enumerate() {
                port.rail = if is_by_position { Some(at) } else { usual.iter().position(|it| it == adapter) };
            }
        }
        kinds[kind].size += group.hosts.len();
        match known {
            Some(kind) => founders[kind].other_stems.extend((group.hosts.len() > 2).then_some(group.stem)),
            None => founders.push(group),
        }
    }
    mark_compute(&mut kinds);
    (hosts, kinds)
}

fn cabled_hosts(fabric: &Fabric) -> Vec<CabledHost> {
    let mut ports = HashMap::<&HostName, Vec<HostPort>>::default();
    for (id, node) in fabric.each_node().filter(|(_, node)| node.kind == NodeKind::Adapter) {
        let Some(host) = &node.host else { continue };
        for link in fabric.links_of(id).filter(|link| fabric[link.to].kind == NodeKind::Switch) {
            let port = HostPort { port: link.port, cable: link.cable, leaf: link.to, rail: None };
            ports.entry(host).or_default().push(port);
        }
    }
    let host = |(name, mut ports): (&HostName, Vec<HostPort>)| {
        ports.sort_by(|a, b| {
            let by_name = natural_order(&fabric.node_of(a.port).name, &fabric.node_of(b.port).name);
            by_name.then(fabric[a.port].number.cmp(&fabric[b.port].number))
        });
        CabledHost { name: name.clone(), kind: 0, ports, homes: Vec::new(), is_named_otherwise: false }
    };
    // Machines that were never named all give the same name, and are no one host.
    let is_one_machine = |host: &CabledHost| host.ports.iter().map(|it| adapter(fabric, it)).all_unique();
    let hosts = ports.into_iter().map(host).filter(is_one_machine);
    hosts.sorted_by(|a, b| natural_order(a.name.as_str(), b.name.as_str())).collect()
}

pub(super) fn adapter(fabric: &Fabric, port: &HostPort) -> Adapter {
    (fabric.node_of(port.port).name.clone(), fabric[port.port].number)
}

/// The largest first.
fn groups(fabric: &Fabric, hosts: &[CabledHost]) -> Vec<Group> {
    let adapters = hosts.iter().map(|host| host.ports.iter().map(|port| adapter(fabric, port)).collect_vec());
    let mut groups = HashMap::<_, Vec<usize>>::default();
    for (at, key) in adapters.zip(stems(hosts)).enumerate() {
        groups.entry(key).or_default().push(at);
    }
    let mut alike = HashMap::<Vec<Adapter>, usize>::default();
    groups.iter().for_each(|((adapters, _), hosts)| *alike.entry(adapters.clone()).or_default() += hosts.len());
    let groups = groups.into_iter().map(|((adapters, stem), hosts)| Group {
        adapters,
        stem,
        hosts,
        other_stems: HashSet::default(),
    });
    let weight = |it: &Group| (Reverse((it.hosts.len(), alike[&it.adapters], it.adapters.len())), it.hosts[0]);
    groups.sorted_by_cached_key(weight).collect()
}

/// What the names of like hosts share: all but their digits, or their start where a cloud has given them random ends.
fn stems(hosts: &[CabledHost]) -> Vec<String> {
    let names = hosts.iter().map(|host| host.name.as_str().split('.').next().unwrap_or_default()).collect_vec();
    let mut stems = names.iter().map(|name| name.replace(|c: char| c.is_ascii_digit(), "")).collect_vec();
    let by_shape = (0..hosts.len()).into_group_map_by(|&at| (hosts[at].ports.len(), names[at].len()));
    let Some(((_, length), usual)) = by_shape.into_iter().max_by_key(|(shape, like)| (shape.0 * like.len(), *shape))
    else {
        return stems;
    };
    let first = names[usual[0]].as_bytes();
    let shared = |&at: &usize| names[at].bytes().zip(first).take_while(|(own, other)| own == *other).count();
    let start = &first[..usual.iter().map(shared).min().unwrap_or(0)];
    if usual.len() >= 4 && !start.is_empty() && 2 * usual.iter().map(|&at| &stems[at]).unique().count() > usual.len() {
        let random = names.iter().positions(|name| name.len() == length && name.as_bytes().starts_with(start));
        random.for_each(|at| stems[at] = "*".into());
    }
    stems
}

impl Group {
    fn is_named_like(&self, founder: &Self) -> bool {
        self.stem == founder.stem || founder.other_stems.contains(&self.stem)
    }

    /// One or two adapters say little of what a host is for, so there names count too, if they tell anything.
    fn has_same_build(&self, founder: &Self) -> bool {
        self.adapters == founder.adapters && (self.adapters.len() >= MANY_ADAPTERS || founder.hosts.len() <= 2)
    }

    /// Whether these are the founder's like with adapters lost, added or renamed, and not another model.
    fn is_variant_of(&self, founder: &Self) -> bool {
        let (own, usual) = (self.adapters.len(), founder.adapters.len());
        let shared = self.adapters.iter().filter(|adapter| founder.adapters.contains(adapter)).count();
        let is_named_alike = self.is_named_like(founder);
        let is_common = self.hosts.len() >= 2 && self.hosts.len() * 10 >= founder.hosts.len();
        if own > usual {
            usual >= MANY_ADAPTERS && shared == usual && own - usual <= 2
        } else if own == usual {
            is_named_alike && !is_common
        } else if is_common && (own.is_multiple_of(MANY_ADAPTERS) || 2 * own <= usual) {
            false
        } else if is_named_alike {
            shared == own || usual - own <= 2 && 2 * shared >= own
        } else {
            shared == own && usual >= MANY_ADAPTERS && 4 * own >= 3 * usual
        }
    }
}

fn mark_compute(kinds: &mut [HostKind]) {
    let has_many = |kind: &HostKind| kind.rails.len() >= MANY_ADAPTERS;
    let main = kinds.iter().position_min_by_key(|it| Reverse((has_many(it) && it.size > 1, it.size * it.rails.len())));
    for (at, kind) in kinds.iter_mut().enumerate() {
        kind.is_compute = Some(at) == main || has_many(kind);
    }
}
