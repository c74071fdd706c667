//! Compares each switch's uplinks with those of the switches like it.

use std::collections::{BTreeMap, HashMap};

use busbw_model::{
    commonest,
    fabric::{CableId, Fabric, Link, NodeId},
};
use itertools::Itertools;

#[derive(Default)]
pub struct Uplinks {
    pub short: Vec<Short>,
    pub strays: Vec<Stray>,
    /// The odd cables that join two leaves of a tree.
    pub between_leaves: Vec<CableId>,
}

/// A switch with fewer uplinks than its like.
pub struct Short {
    pub switch: NodeId,
    pub usual: usize,
    /// For each that it lacks, the port and the switch that the others use, as far as they agree.
    pub missing: Vec<(Option<u16>, Option<NodeId>)>,
    /// Many switches are short in the very same way.
    pub is_design: bool,
}

/// An uplink that goes to the wrong switch.
pub struct Stray {
    pub link: Link,
    pub belongs_on: NodeId,
}

struct Switch {
    id: NodeId,
    family: u32,
    /// Its links down. On a leaf for jobs, those of other hosts are left out.
    load: usize,
    links: Vec<Link>,
    /// How many links it has to each switch above.
    spread: Spread,
}

type Spread = BTreeMap<NodeId, usize>;

/// What most of a set of switches have.
struct Pattern {
    spread: Spread,
    ports: BTreeMap<u16, NodeId>,
    total: usize,
    /// Whether it has as many links to each switch above, and nearly all of the set follow it.
    is_strict: bool,
}

impl Uplinks {
    pub fn of(fabric: &Fabric) -> Self {
        let mut found = Self::default();
        if !fabric.layout.is_tree || !fabric.is_whole() {
            return found;
        }
        let compute_leaves = compute_leaves(fabric);
        let has_spines = |leaf: NodeId| compute_leaves.contains_key(&leaf) && fabric.uplinks_of(leaf).next().is_some();
        let level = fabric.each_cable().filter(|(_, cable)| cable.ends.iter().all(|&end| has_spines(fabric[end].node)));
        found.between_leaves = level.map(|(id, _)| id).collect();
        // As many as that are a design, such as leaves in pairs.
        if 4 * found.between_leaves.len() > compute_leaves.len().max(4) {
            found.between_leaves.clear();
        }
        let mut roles = BTreeMap::<_, Vec<Switch>>::new();
        for (id, _) in fabric.each_switch() {
            let Some(place) = fabric.layout.place(id).filter(|place| place.tier <= 1) else { continue };
            let links = fabric.uplinks_of(id).collect_vec();
            let spread = links.iter().map(|link| link.to).counts().into_iter().collect();
            let load = compute_leaves.get(&id).copied().unwrap_or_else(|| fabric.capacity(id).links_down);
            let switch = Switch { id, family: place.family, load, links, spread };
            if load > 0 {
                roles.entry((place.plane, place.tier, compute_leaves.contains_key(&id))).or_default().push(switch);
            }
        }
        for mut peers in roles.into_values() {
            // A half-filled leaf may have half the uplinks, so it goes with those that are filled like it.
            peers.sort_by_key(|switch| switch.load);
            let is_alike = |a: &Switch, b: &Switch| b.load <= a.load * 5 / 4 + 1;
            let (alone, sets): (Vec<_>, Vec<_>) = peers.chunk_by(is_alike).partition(|likes| likes.len() == 1);
            sets.iter().for_each(|likes| found.compare(fabric, likes, likes));
            alone.iter().for_each(|only| found.compare(fabric, only, &peers));
        }
        found.short.sort_by_key(|short| short.switch);
        found
    }

    fn compare(&mut self, fabric: &Fabric, judged: &[Switch], likes: &[Switch]) {
        let totals = || likes.iter().map(|switch| switch.links.len());
        let Some(((commonest_total, _), most)) = commonest(totals()).zip(totals().max()) else { return };
        let families = likes.iter().into_group_map_by(|switch| switch.family);
        let patterns: HashMap<_, _> =
            families.iter().map(|(&family, members)| (family, Pattern::of(fabric, members))).collect();
        let overall = Pattern::of(fabric, &likes.iter().collect_vec());
        // Where most of the switches have lost some, the ports that they use between them still show how many there should be.
        let used = likes
            .iter()
            .flat_map(|switch| &switch.links)
            .map(|link| fabric[link.port].number)
            .sorted()
            .dedup()
            .collect_vec();
        let has_hole = |switch: &Switch| !is_orderly(&switch.ports(fabric));
        let is_one_row = is_row(&used) && used.len() <= most + 1;
        let row = if is_one_row && likes.iter().any(has_hole) { used.len() } else { 0 };
        let twins = likes.iter().map(|switch| &switch.spread).counts();
        let fullest = likes.iter().map(|switch| switch.load).max().unwrap_or(0);
        for switch in judged {
            let pattern = &patterns[&switch.family];
            // Where uplinks take turns among the spines, the usual counts add up to no switch's total.
            let is_regular =
                (commonest_total..=most).contains(&pattern.total) || pattern.total > most && pattern.fills_its_ports();
            let usual = if is_regular { pattern.total } else { commonest_total };
            let (usual, own) = (usual.max(row), switch.links.len());
            let pattern = Some(pattern).filter(|_| is_regular);
            if own >= usual {
                self.strays.extend(
                    pattern
                        .filter(|it| it.is_strict && own == usual)
                        .into_iter()
                        .flat_map(|it| it.strays(fabric, switch)),
                );
                continue;
            }
            let is_even = pattern.is_none_or(|pattern| pattern.is_followed_evenly_by(switch));
            let has_enough = switch.load * usual <= fullest * own;
            let ports = switch.ports(fabric);
            let gaps = pattern.filter(|_| 2 * switch.load <= fullest).and_then(|it| it.gaps_in_first_half(&ports));
            if let Some(gaps) = gaps {
                let missing = gaps.iter().map(|&port| (Some(port), None)).collect();
                self.short.push(Short { switch: switch.id, usual: usual / 2, missing, is_design: false });
                continue;
            }
            if is_even && has_enough && usual - own >= 2 && is_orderly(&ports) {
                continue;
            }
            let alike = twins[&switch.spread];
            let is_common = alike >= 3 && 4 * alike >= likes.len() || alike >= 2 && 2 * alike >= likes.len();
            let covers_all = pattern.is_some_and(|it| it.spread.len() == switch.spread.len());
            let is_level = covers_all && switch.spread.values().all_equal();
            let is_design = is_common && is_even && (2 * own <= usual || is_level && 4 * own <= 3 * usual);
            let mut missing = missing(fabric, switch, usual - own, pattern, &overall);
            if usual == row && missing.iter().any(|(port, _)| port.is_none()) {
                missing = used.iter().filter(|port| !ports.contains(port)).map(|&port| (Some(port), None)).collect();
            }
            self.short.push(Short { switch: switch.id, usual, missing, is_design });
        }
    }
}

fn is_row<'a>(ports: impl IntoIterator<Item = &'a u16>) -> bool {
    ports.into_iter().tuple_windows().all(|(&a, &b)| a + 1 == b)
}

/// As somebody would choose ports: in a row, or in like runs with like gaps.
fn is_orderly(ports: &[u16]) -> bool {
    let runs = ports.chunk_by(|&a, &b| a + 1 == b);
    runs.clone().map(<[u16]>::len).all_equal() && runs.tuple_windows().map(|(a, b)| b[0] - a[0]).all_equal()
}

/// The leaves that mostly serve jobs, each with its ports for them. Leaves for storage or management are built otherwise.
fn compute_leaves(fabric: &Fabric) -> HashMap<NodeId, usize> {
    let mut ports = HashMap::<NodeId, [usize; 2]>::new();
    for host in &fabric.layout.hosts {
        let kind = &fabric.layout.kinds[host.kind];
        for port in &host.ports {
            let computes = kind.is_compute && port.rail.is_some_and(|rail| kind.rails[rail].carries_jobs);
            ports.entry(port.leaf).or_default()[usize::from(computes)] += 1;
        }
    }
    let serves_jobs =
        |&(leaf, [others, for_jobs]): &(NodeId, [usize; 2])| for_jobs > others && fabric.layout.tier(leaf) == Some(0);
    ports.into_iter().filter(serves_jobs).map(|(leaf, [_, for_jobs])| (leaf, for_jobs)).collect()
}

fn missing(
    fabric: &Fabric,
    switch: &Switch,
    count: usize,
    own: Option<&Pattern>,
    overall: &Pattern,
) -> Vec<(Option<u16>, Option<NodeId>)> {
    let is_free = |number: u16| fabric.port_numbered(switch.id, number).is_none_or(|port| fabric[port].cable.is_none());
    let free =
        |pattern: &Pattern| pattern.ports.clone().into_iter().filter(|&(number, _)| is_free(number)).collect_vec();
    let lacking = own.map(|pattern| pattern.lacking(switch)).filter(|lacking| lacking.len() == count);
    let ports = [own, Some(overall)].into_iter().flatten().map(free).find(|ports| ports.len() == count);
    match (ports, lacking) {
        (Some(ports), Some(lacking)) if ports.iter().map(|&(_, to)| to).sorted().eq(lacking.iter().copied()) => {
            ports.into_iter().map(|(number, to)| (Some(number), Some(to))).collect()
        }
        (Some(ports), Some(lacking)) if lacking.iter().all_equal() => {
            ports.into_iter().map(|(number, _)| (Some(number), Some(lacking[0]))).collect()
        }
        (_, Some(lacking)) => lacking.into_iter().map(|to| (None, Some(to))).collect(),
        (Some(ports), None) => ports.into_iter().map(|(number, _)| (Some(number), None)).collect(),
        (None, None) => vec![(None, None); count],
    }
}

impl Switch {
    /// The numbers of its uplinks' ports, in order.
    fn ports(&self, fabric: &Fabric) -> Vec<u16> {
        self.links.iter().map(|link| fabric[link.port].number).sorted().collect()
    }
}

impl Pattern {
    /// A failing spine takes links from most leaves at once. Then the few that still have as many to each are right.
    fn of(fabric: &Fabric, switches: &[&Switch]) -> Self {
        let most = Self::by_majority(fabric, switches);
        let is_whole = |switch: &&Switch| {
            switch.spread.values().all_equal()
                && most.spread.iter().all(|(to, count)| switch.spread.get(to) >= Some(count))
                && !switch.spread.keys().map(|to| most.spread.get(to)).all_equal()
        };
        let whole = switches.iter().copied().filter(is_whole).collect_vec();
        let is_pattern = whole.len() >= 2 && whole.iter().map(|switch| &switch.spread).all_equal();
        if is_pattern { Self::by_majority(fabric, &whole) } else { most }
    }

    fn by_majority(fabric: &Fabric, switches: &[&Switch]) -> Self {
        let counts =
            switches.iter().flat_map(|switch| &switch.spread).map(|(&to, &count)| (to, count)).into_group_map();
        let usual = |(to, counts): (NodeId, Vec<usize>)| {
            let without = switches.len() - counts.len();
            commonest(counts).filter(|&(_, with)| with >= without).map(|(count, _)| (to, count))
        };
        let spread: Spread = counts.into_iter().filter_map(usual).collect();
        let links = switches.iter().flat_map(|switch| &switch.links).map(|link| (fabric[link.port].number, link.to));
        let used = links.into_group_map().into_iter().filter(|(_, to)| 2 * to.len() >= switches.len());
        let ports = used.filter_map(|(number, to)| Some((number, commonest(to)?.0))).collect();
        let followers =
            switches.iter().filter(|switch| switch.spread.iter().all(|(to, count)| spread.get(to) >= Some(count)));
        let is_strict =
            spread.values().all_equal() && switches.len() >= 4 && 3 * followers.count() >= 2 * switches.len();
        Self { total: spread.values().sum(), spread, ports, is_strict }
    }

    /// Whether it has one link on each of a row of ports, and as many to each switch above.
    fn fills_its_ports(&self) -> bool {
        is_row(self.ports.keys()) && self.ports.len() == self.total && self.spread.values().all_equal()
    }

    /// The free ones, if `used` are most but not all of the first half of its ports, as on a half-filled leaf that lost some.
    fn gaps_in_first_half(&self, used: &[u16]) -> Option<Vec<u16>> {
        let (taken, free): (Vec<u16>, Vec<u16>) =
            self.ports.keys().take(self.total / 2).partition(|port| used.contains(port));
        (taken == used && !free.is_empty() && taken.len() >= free.len() && !(is_orderly(used) && free.len() > 1))
            .then_some(free)
    }

    /// Each switch above, as often as a link to it is lacking.
    fn lacking(&self, switch: &Switch) -> Vec<NodeId> {
        let own = |to| switch.spread.get(to).copied().unwrap_or(0);
        self.spread.iter().flat_map(|(to, &count)| std::iter::repeat_n(*to, count.saturating_sub(own(to)))).collect()
    }

    /// As somebody would spread fewer links on purpose: over all the switches above, or alike over some.
    fn is_followed_evenly_by(&self, switch: &Switch) -> bool {
        let counts = self.spread.keys().map(|to| switch.spread.get(to).copied().unwrap_or(0));
        counts.minmax().into_option().is_some_and(|(fewest, most)| most - fewest <= 1)
            || switch.spread.values().all_equal()
    }

    fn strays(&self, fabric: &Fabric, switch: &Switch) -> Vec<Stray> {
        let (mut lacking, mut spread, mut strays) = (self.lacking(switch), switch.spread.clone(), Vec::new());
        let usual_at = |link: &Link| self.ports.get(&fabric[link.port].number).copied();
        // Of several links to one switch, the stray is at a port that the others use for another.
        for link in switch.links.iter().sorted_by_key(|link| usual_at(link) == Some(link.to)) {
            let Some(count) = spread.get_mut(&link.to).filter(|count| Some(&**count) > self.spread.get(&link.to))
            else {
                continue;
            };
            if !lacking.is_empty() {
                *count -= 1;
                let at = lacking.iter().position(|&to| Some(to) == usual_at(link)).unwrap_or(0);
                strays.push(Stray { link: *link, belongs_on: lacking.remove(at) });
            }
            spread.retain(|_, count| *count > 0);
        }
        strays
    }
}
