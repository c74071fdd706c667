//! Finds the cables that are slower than they should be, and tells them from split ports and older equipment.

use std::collections::HashMap;

use busbw_model::{
    commonest,
    fabric::{CableId, Fabric, LinkSpeed, NodeId},
};

use crate::finding::{Confidence, Severity};

pub struct Slow {
    pub cable: CableId,
    pub speed: LinkSpeed,
    pub verdict: Shortfall,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shortfall {
    pub severity: Severity,
    pub confidence: Confidence,
    pub expected: LinkSpeed,
    /// It follows "the speed that".
    pub reason: &'static str,
}

/// The cables that should be alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Peers {
    Rail {
        kind: usize,
        rail: usize,
    },
    /// Those of adapters that do not name their hosts, in one plane.
    Unnamed(u32),
    Trunks {
        plane: u32,
        tier: u8,
    },
    None,
}

struct Comparison<'a> {
    fabric: &'a Fabric,
    /// By cable, with its host's place in the layout.
    peers: Vec<(Peers, usize)>,
    tallies: HashMap<Peers, Vec<(LinkSpeed, usize)>>,
}

pub fn slow_cables(fabric: &Fabric) -> Vec<Slow> {
    let comparison = Comparison::of(fabric);
    let slow = |(cable, speed)| Some(Slow { cable, speed, verdict: comparison.judge(cable, speed)? });
    rated(fabric).filter_map(slow).collect()
}

fn rated(fabric: &Fabric) -> impl Iterator<Item = (CableId, LinkSpeed)> {
    fabric.each_cable().filter(|&(id, _)| !fabric.is_internal(id)).filter_map(|(id, cable)| Some((id, cable.speed?)))
}

impl<'a> Comparison<'a> {
    fn of(fabric: &'a Fabric) -> Self {
        let layout = &fabric.layout;
        let of_cable = |(id, _): (CableId, _)| {
            let [near, far] = fabric[id].ends.map(|end| fabric[end].node);
            match (layout.place(near), layout.place(far)) {
                (Some(lower), Some(_)) => Peers::Trunks { plane: lower.plane, tier: lower.tier },
                (None, Some(leaf)) => Peers::Unnamed(leaf.plane),
                _ => Peers::None,
            }
        };
        let mut peers: Vec<_> = fabric.each_cable().map(of_cable).map(|peers| (peers, 0)).collect();
        for (at, host) in layout.hosts.iter().enumerate() {
            for port in &host.ports {
                let rail = port.rail.map(|rail| Peers::Rail { kind: host.kind, rail });
                peers[port.cable.index()] = (rail.unwrap_or(Peers::None), at);
            }
        }
        let mut tallies = HashMap::<_, Vec<(LinkSpeed, usize)>>::new();
        for (cable, speed) in rated(fabric) {
            let tally = tallies.entry(peers[cable.index()].0).or_default();
            match tally.iter_mut().find(|(known, _)| *known == speed) {
                Some((_, count)) => *count += 1,
                None => tally.push((speed, 1)),
            }
        }
        Self { fabric, peers, tallies }
    }

    fn judge(&self, cable: CableId, speed: LinkSpeed) -> Option<Shortfall> {
        let (peers, host) = self.peers[cable.index()];
        let tally = &self.tallies[&peers];
        let (usual, _) = *tally.iter().max_by_key(|&&(speed, count)| (count, speed))?;
        let all: usize = tally.iter().map(|(_, count)| count).sum();
        let alike = tally.iter().find(|(known, _)| *known == speed)?.1;
        let is_odd = alike == 1 || 10 * alike <= all || alike <= 5 && 3 * alike <= all;
        let carries_jobs = match peers {
            Peers::Rail { kind, rail } => {
                let kind = &self.fabric.layout.kinds[kind];
                kind.is_compute && kind.rails[rail].carries_jobs
            }
            _ => true,
        };
        let grave = if carries_jobs { Severity::Error } else { Severity::Warning };
        let found = |severity, confidence, expected, reason| Some(Shortfall { severity, confidence, expected, reason });
        let is_below_peers = peers != Peers::None && speed.rate() < usual.rate();
        if let Some(better) = self.fabric[cable].could_be {
            // A login node or a storage port often gets whatever cable is at hand.
            if !carries_jobs && !is_below_peers && !speed.has_lost_lanes() {
                return found(Severity::Note, Confidence::Certain, better, "both ends support");
            }
            let is_design = alike >= 4 && 2 * alike > all && !speed.has_lost_lanes();
            let usual_choice = if better.per_lane() == speed.per_lane() { Severity::Note } else { Severity::Warning };
            return found(
                if is_design { usual_choice } else { grave },
                Confidence::Certain,
                better,
                "both ends support",
            );
        }
        if speed.has_lost_lanes() {
            let (expected, reason) = match is_below_peers {
                true => (usual, "the cables like it have"),
                false => (LinkSpeed::new(4, speed.per_lane())?, "four lanes give"),
            };
            return found(grave, Confidence::Likely, expected, reason);
        }
        if !is_below_peers {
            let expected = self.of_other_rails(peers).filter(|others| carries_jobs && speed.rate() < others.rate())?;
            return found(Severity::Warning, Confidence::Possible, expected, "the other rails have");
        }
        let [near, far] = self.fabric[cable].ends.map(|end| self.fabric[end].node);
        let severity = match peers {
            Peers::Trunks { .. } if self.has_only(near, speed) || self.has_only(far, speed) => Severity::Note,
            Peers::Trunks { .. } if is_odd => grave,
            Peers::Trunks { .. } if self.is_split(cable, speed) => Severity::Note,
            Peers::Trunks { .. } => Severity::Warning,
            Peers::Rail { .. } if self.has_faster_port(host, speed) && (is_odd || carries_jobs) => grave,
            _ if is_odd && !self.is_split(cable, speed) => Severity::Warning,
            _ => Severity::Note,
        };
        found(severity, Confidence::Likely, usual, "the cables like it have")
    }

    fn of_other_rails(&self, peers: Peers) -> Option<LinkSpeed> {
        let Peers::Rail { kind, .. } = peers else { return None };
        let rails = &self.fabric.layout.kinds[kind].rails;
        let differ = rails.iter().any(|rail| rail.speed != rails[0].speed);
        differ.then(|| commonest(rails.iter().filter_map(|rail| rail.speed)))?.map(|(speed, _)| speed)
    }

    /// Whether a switch has several links to others and no link that is faster than this, as an older one has.
    fn has_only(&self, switch: NodeId, speed: LinkSpeed) -> bool {
        let fabric = self.fabric;
        let mut trunks = fabric.trunks_of(switch);
        trunks.clone().nth(1).is_some()
            && trunks.all(|link| fabric[link.cable].speed == Some(speed))
            && fabric
                .links_of(switch)
                .all(|link| fabric.is_internal(link.cable) || fabric[link.cable].speed <= Some(speed))
    }

    fn has_faster_port(&self, host: usize, speed: LinkSpeed) -> bool {
        let mut ports = self.fabric.layout.hosts[host].ports.iter();
        ports.any(|port| self.fabric[port.cable].speed.is_some_and(|other| other.rate() > speed.rate()))
    }

    /// A split port's two halves are next to each other, and have two lanes each.
    fn is_split(&self, cable: CableId, speed: LinkSpeed) -> bool {
        let port = &self.fabric[self.fabric[cable].ends[1]];
        let twin = if port.number % 2 == 1 { port.number.saturating_add(1) } else { port.number.saturating_sub(1) };
        let twin = self.fabric.port_numbered(port.node, twin).and_then(|twin| self.fabric[twin].cable);
        speed.lanes == 2 && twin.is_some_and(|twin| self.fabric[twin].speed == Some(speed))
    }
}
