//! Gives each host one spelling: tools print it short or in full, in either case.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
};

use busbw_model::HostName;

use super::{Digest, Fragment};
use crate::reader::Evidence;

/// What release 1 calls every host whose capture it redacts.
pub const ANONYMOUS_HOST: &str = "host";

/// Gives the host of each such capture a name of its own, if there are several.
pub fn number_anonymous_hosts(fragments: &mut [Fragment], anonymous: &BTreeSet<Digest>) {
    let numbers: BTreeMap<_, _> = anonymous.iter().zip(1_usize..).filter(|_| anonymous.len() > 1).collect();
    for Fragment { digest, evidence, .. } in fragments {
        let Some(number) = numbers.get(digest) else { continue };
        let ranks = evidence.measurements.iter_mut().flat_map(|run| &mut run.ranks).chain(&mut evidence.job.ranks);
        let names = evidence.hosts.iter_mut().map(|host| &mut host.name).chain(ranks.map(|rank| &mut rank.host));
        for name in names.filter(|name| name.as_ref().is_none_or(|name| name.as_str() == ANONYMOUS_HOST)) {
            *name = Some(HostName::new(&format!("{ANONYMOUS_HOST}-{number}")));
        }
    }
}

/// For each short name, its spellings by their domain; the empty domain is the short name itself.
pub struct Names(HashMap<String, BTreeMap<String, HostName>>);

impl Names {
    pub fn of(fragments: &[Fragment]) -> Self {
        let mut names = HashMap::<_, BTreeMap<_, _>>::new();
        // A host's adapters may not all spell it alike, and then the short name stands.
        let mut on_maps = fragments.iter().flat_map(|it| &it.evidence.fabric.nodes).filter_map(|it| it.host.as_ref());
        let has_full_names = on_maps.any(|name| name.as_str().contains('.'));
        for Fragment { evidence, .. } in fragments {
            let ranks = evidence.measurements.iter().flat_map(|run| &run.ranks).chain(&evidence.job.ranks);
            let of_ranks = ranks.map(|rank| &rank.host).chain(evidence.job.processes.iter().map(|it| &it.place.host));
            let on_map = evidence.fabric.nodes.iter().filter_map(|node| node.host.as_ref());
            let on_map = on_map.filter(|name| has_full_names && !name.as_str().contains('.'));
            for name in evidence.hosts.iter().map(|host| &host.name).chain(of_ranks).flatten().chain(on_map) {
                let (short, domain) = split(name);
                names.entry(short).or_default().entry(domain).or_insert_with(|| name.clone());
            }
        }
        Self(names)
    }

    pub fn respell(&self, evidence: &mut Evidence) {
        let ranks = evidence.measurements.iter_mut().flat_map(|run| &mut run.ranks).chain(&mut evidence.job.ranks);
        let adapters = evidence.fabric.nodes.iter_mut().map(|node| &mut node.host);
        let of_processes = evidence.job.processes.iter_mut().map(|process| &mut process.place.host);
        let of_ranks = ranks.map(|rank| &mut rank.host).chain(of_processes).chain(evidence.job.snapshots.hosts_mut());
        for name in evidence.hosts.iter_mut().map(|host| &mut host.name).chain(of_ranks).chain(adapters) {
            *name = name.take().filter(|name| !is_placeholder(name)).map(|name| self.spelling(name));
        }
        let planned = evidence.job.planned_hosts.iter_mut().map(|host| &mut host.name);
        for name in evidence.fabric.switches.iter_mut().flat_map(|switch| &mut switch.hosts).chain(planned) {
            *name = self.spelling(name.clone());
        }
    }

    /// A short name stands for the full one, unless it is short for several.
    fn spelling(&self, name: HostName) -> HostName {
        let (short, domain) = split(&name);
        let Some(spellings) = self.0.get(&short) else { return name };
        let mut full = spellings.iter().filter(|(domain, _)| !domain.is_empty());
        match (full.next(), full.next()) {
            (Some((_, only)), None) => only.clone(),
            _ => spellings.get(&domain).or(spellings.get("")).cloned().unwrap_or(name),
        }
    }
}

fn split(name: &HostName) -> (String, String) {
    let name = name.as_str().to_ascii_lowercase();
    let (short, domain) = name.split_once('.').filter(|_| name.parse::<IpAddr>().is_err()).unwrap_or((&name, ""));
    (short.to_owned(), domain.to_owned())
}

/// A name that any host may go by, or that stands in for one that was struck out.
fn is_placeholder(name: &HostName) -> bool {
    let (short, _) = split(name);
    matches!(&*short, "localhost" | "hostname" | "redacted")
        || short.starts_with('<')
        || short.chars().all(|c| c == 'x' || c == '*')
}
