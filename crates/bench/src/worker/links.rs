//! Copies over each link: between host memory and each GPU, and between each pair of GPUs.

use std::time::{Duration, Instant};

use busbw_host::binding::{self, Node};
use busbw_model::{BusId, Bytes, NumaNode};
use busbw_stored::results::{FailureKind, LinkRoute, Memory};
use itertools::{Itertools, iproduct};

use super::{
    participant::Participant,
    setup,
    transfer::{self, End, Transfer},
};
use crate::{
    Outcome, failure,
    gpu::{Device, Driver, Gpu, Inspector, Span, Stream},
    plan::Extent,
    protocol::{Activity, Assembly, Event, Phase},
};

/// How long links are kept busy before their state is read, for power saving to let go of them.
const WAKING: Duration = Duration::from_millis(200);

pub(super) fn run(
    participant: &Participant,
    driver: &'static Driver,
    devices: &[Device],
    extent: Extent,
) -> Outcome<()> {
    let members = (0..).zip(devices).map(|(rank, device)| setup::member(device, rank, 0)).collect();
    participant.publish(Event::Assembled(Assembly { members, ..Assembly::default() }));
    participant.starting("opening the GPUs");
    let gpus: Vec<_> = devices.iter().map(|device| driver.open(device)).try_collect()?;
    let free: Vec<_> = gpus.iter().map(|gpu| gpu.free_memory()).try_collect()?;
    let bytes = free.iter().map(|free| free.0 / 4).fold(buffer_size(extent).0, u64::min);
    let stations: Vec<_> = (0..)
        .zip(devices)
        .zip(gpus)
        .map(|((rank, it), gpu)| Station::new(participant, rank, it, gpu, bytes))
        .try_collect()?;

    participant.starting("pinning host memory");
    let mut nodes = binding::usable_nodes();
    let is_needed = |node: &Node| extent == Extent::Full || stations.iter().any(|it| it.node == Some(node.number));
    if nodes.len() < 2 || !nodes.iter().any(is_needed) {
        nodes.clear();
    }
    nodes.retain(is_needed);
    let nodes = if nodes.is_empty() { vec![None] } else { nodes.iter().map(Some).collect() };
    let hosts = nodes.into_iter().map(|node| Host::new(node, stations[0].gpu, bytes)).try_collect()?;

    let mut test = Test { participant, stations: &stations, hosts, extent, seed: 0 };
    test.hold_load()?;
    test.host_copies()?;
    test.pair_copies()?;
    test.hold_load()
}

/// 5 or 10 ms of a Gen5 x16 link. Pinning more would take longer than the copies do.
fn buffer_size(extent: Extent) -> Bytes {
    match extent {
        Extent::Short => Bytes::mib(256),
        Extent::Full => Bytes::mib(512),
    }
}

/// A GPU with a buffer and a stream for each direction.
struct Station {
    rank: u32,
    bus_id: BusId,
    node: Option<u32>,
    gpu: Gpu,
    inspector: Inspector,
    outward: Stream,
    inward: Stream,
    source: Span,
    sink: Span,
}

/// Two GPUs, the lower rank first.
type Pair<'a> = (&'a Station, &'a Station);

/// Pinned memory on one NUMA node.
#[derive(Clone, Copy)]
struct Host {
    node: Option<u32>,
    source: Span,
    sink: Span,
}

impl Station {
    fn new(participant: &Participant, rank: u32, device: &Device, gpu: Gpu, bytes: u64) -> Outcome<Self> {
        let (outward, inward) = (gpu.stream()?, gpu.stream()?);
        let (source, sink) = (gpu.allocate(bytes)?, gpu.allocate(bytes)?);
        let (bus_id, inspector) = (device.bus_id, Inspector::new(outward, participant.progress_reporter())?);
        Ok(Self { rank, bus_id, node: binding::node_of(bus_id), gpu, inspector, outward, inward, source, sink })
    }

    fn end(&self, span: Span) -> End<'_> {
        End { span, inspector: &self.inspector, stream: self.outward }
    }

    /// The copies from host memory and to it.
    fn with_host(&self, host: Host) -> [Transfer<'_>; 2] {
        let (here, there) = (Memory::Gpu(self.bus_id), Memory::Host(host.node.map(NumaNode)));
        [
            Transfer {
                route: route(there, here, None),
                stream: self.inward,
                from: self.end(host.source),
                to: self.end(self.sink),
            },
            Transfer {
                route: route(here, there, None),
                stream: self.outward,
                from: self.end(self.source),
                to: self.end(host.sink),
            },
        ]
    }

    /// The copy that this GPU pushes to another.
    fn to_peer<'a>(&'a self, peer: &'a Self, p2p: bool) -> Transfer<'a> {
        let route = route(Memory::Gpu(self.bus_id), Memory::Gpu(peer.bus_id), Some(p2p));
        Transfer { route, stream: self.outward, from: self.end(self.source), to: peer.end(peer.sink) }
    }
}

fn route(from: Memory, to: Memory, p2p: Option<bool>) -> LinkRoute {
    LinkRoute { from, to, p2p, both_ways: false, with_others: false }
}

impl Host {
    fn new(node: Option<&Node>, gpu: Gpu, bytes: u64) -> Outcome<Self> {
        let allocate = || {
            let (source, sink) = (gpu.allocate_pinned(bytes)?, gpu.allocate_pinned(bytes)?);
            Ok(Self { node: node.map(|node| node.number), source, sink })
        };
        let Some(node) = node else { return allocate() };
        let cannot_move =
            |error| failure(FailureKind::Setup, format!("cannot run on NUMA node {}: {error}", node.number));
        node.run(allocate).map_err(cannot_move)?
    }

    /// One of `shares` equal parts, for GPUs that copy at the same time.
    fn share(self, index: usize, shares: usize) -> Self {
        let bytes = self.source.bytes() / shares as u64 / 4096 * 4096;
        let part = |span: Span| span.slice(index as u64 * bytes, bytes);
        Self { source: part(self.source), sink: part(self.sink), ..self }
    }
}

struct Test<'a> {
    participant: &'a Participant,
    stations: &'a [Station],
    hosts: Vec<Host>,
    extent: Extent,
    seed: u64,
}

impl<'a> Test<'a> {
    fn nearest_host(&self, station: &Station) -> Host {
        *self.hosts.iter().find(|host| host.node == station.node).unwrap_or(&self.hosts[0])
    }

    /// Every GPU's copies with its nearest memory, fit to run at the same time.
    fn all_with_host(&self) -> Vec<[Transfer<'a>; 2]> {
        let share = |(index, station): (usize, &'a Station)| {
            station.with_host(self.nearest_host(station).share(index, self.stations.len()))
        };
        self.stations.iter().enumerate().map(share).collect()
    }

    /// Keeps every slot busy in both directions while the hub reads link state and counters.
    fn hold_load(&self) -> Outcome<()> {
        let transfers: Vec<_> =
            self.all_with_host().into_iter().flatten().map(|it| it.limited_to(Bytes::mib(16).0)).collect();
        self.enter("loading the PCIe links".into(), &transfers);
        let round = || {
            transfers.iter().try_for_each(Transfer::copy)?;
            transfers.iter().try_for_each(|transfer| transfer.stream.wait())
        };
        let clock = Instant::now();
        while clock.elapsed() < WAKING {
            round()?;
        }
        self.participant.publish(Event::Loaded(self.stations.iter().map(|station| station.bus_id).collect()));
        while !self.participant.may_resume() {
            round()?;
            self.participant.expect(Duration::ZERO);
        }
        Ok(())
    }

    fn host_copies(&mut self) -> Outcome<()> {
        for station in self.stations {
            let hosts = if self.extent == Extent::Full { self.hosts.clone() } else { vec![self.nearest_host(station)] };
            for host in hosts {
                self.each_way_and_both(station.with_host(host))?;
            }
        }
        let all = self.all_with_host();
        (0..2).try_for_each(|direction| self.all_at_once(all.iter().map(|pair| pair[direction]).collect()))
    }

    /// All copies without P2P come first, so that they are measured even where P2P hangs.
    fn pair_copies(&mut self) -> Outcome<()> {
        let (mut staged, mut offered) = (Vec::new(), Vec::new());
        for (a, b) in self.stations.iter().tuple_combinations() {
            let has_p2p = a.gpu.can_reach(b.gpu)? && b.gpu.can_reach(a.gpu)?;
            offered.extend(has_p2p.then_some((a, b)));
            if (self.extent == Extent::Full || !has_p2p) && a.gpu.stages_copies_to(b.gpu)? {
                staged.push((a, b));
                self.each_way_and_both([a.to_peer(b, false), b.to_peer(a, false)])?;
            }
        }
        if self.extent == Extent::Full {
            self.all_at_once(self.ring_among(&staged, false))?;
        }
        for &(a, b) in &offered {
            self.with_access(&[(a, b)], |test| test.each_way_and_both([a.to_peer(b, true), b.to_peer(a, true)]))?;
        }
        if self.extent == Extent::Full {
            let last = self.stations.len() as u32 - 1;
            offered.retain(|(a, b)| b.rank - a.rank == 1 || b.rank - a.rank == last);
            self.with_access(&offered, |test| test.all_at_once(test.ring_among(&offered, true)))?;
        }
        Ok(())
    }

    /// Each GPU's copy to the next, where the two are one of `pairs`.
    fn ring_among(&self, pairs: &[Pair<'a>], p2p: bool) -> Vec<Transfer<'a>> {
        let is_listed =
            |(a, b): &Pair<'_>| pairs.iter().any(|(x, y)| [x.rank, y.rank] == [a.rank.min(b.rank), a.rank.max(b.rank)]);
        self.stations.iter().circular_tuple_windows().filter(is_listed).map(|(a, b)| a.to_peer(b, p2p)).collect()
    }

    /// Enables peer access for `work` alone: without an NVSwitch, a GPU may have only eight peers at a time.
    fn with_access(&mut self, pairs: &[Pair<'a>], work: impl FnOnce(&mut Self) -> Outcome<()>) -> Outcome<()> {
        for &(a, b) in pairs {
            let transfers = [a.to_peer(b, true), b.to_peer(a, true)];
            self.enter(format!("mapping {} and {} into each other", a.bus_id, b.bus_id), &transfers);
            a.gpu.enable_access_to(b.gpu)?;
            b.gpu.enable_access_to(a.gpu)?;
        }
        work(self)?;
        pairs.iter().try_for_each(|(a, b)| a.gpu.disable_access_to(b.gpu).and(b.gpu.disable_access_to(a.gpu)))
    }

    fn each_way_and_both(&mut self, mut pair: [Transfer<'a>; 2]) -> Outcome<()> {
        self.measure(&pair[..1])?;
        self.measure(&pair[1..])?;
        if self.extent == Extent::Full {
            pair.iter_mut().for_each(|transfer| transfer.route.both_ways = true);
            self.measure(&pair)?;
        }
        Ok(())
    }

    fn all_at_once(&mut self, mut transfers: Vec<Transfer<'a>>) -> Outcome<()> {
        transfers.iter_mut().for_each(|transfer| transfer.route.with_others = true);
        if transfers.len() > 1 { self.measure(&transfers) } else { Ok(()) }
    }

    fn measure(&mut self, transfers: &[Transfer<'a>]) -> Outcome<()> {
        self.enter(format!("copying {}", transfers[0].route), transfers);
        self.seed += 1;
        for result in transfer::measure(transfers, self.extent, self.seed)? {
            if result.wrong > 0 {
                let ranks = self.ranks_on(&[result.route]);
                self.participant.publish(Event::Wrong { ranks, phase: format!("copying {}", result.route) });
            }
            self.participant.publish(Event::Link(result));
        }
        Ok(())
    }

    fn enter(&self, name: String, transfers: &[Transfer<'_>]) {
        let routes: Vec<_> = transfers.iter().map(|transfer| transfer.route).collect();
        self.participant.now(Activity::WaitingForGpu, self.ranks_on(&routes));
        self.participant.enter(Phase { name, routes, ..Phase::default() });
    }

    fn ranks_on(&self, routes: &[LinkRoute]) -> Vec<u32> {
        let touches =
            |(station, route): &(&Station, &LinkRoute)| [route.from, route.to].contains(&Memory::Gpu(station.bus_id));
        iproduct!(self.stations, routes).filter(touches).map(|(station, _)| station.rank).dedup().collect()
    }
}
