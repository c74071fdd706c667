//! Pairs the calls of each group's members, and so splits their time into waiting and transfer.

use busbw_model::{Bytes, Collective};
use foldhash::HashMap;

use super::{
    Evidence,
    timeline::{Call, Timelines},
};
use crate::statistics::median;

/// Up to this size a call's time is latency.
pub const SMALL: Bytes = Bytes::kib(64);

/// What the ranks' calls show together.
pub struct Calls {
    /// For each group.
    pub paired: Vec<HashMap<Pairing, Paired>>,
    /// For each rank, the groups in which it made calls.
    pub uses: Vec<Vec<Use>>,
    /// What a small collective takes when nobody is late. Members leave a call up to this far apart.
    pub latency: f64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Pairing {
    Numbered(u64),
    /// Sends have no common number, so the quickest of each size stands for their transfer.
    BySize(Option<Bytes>),
}

#[derive(Clone, Copy)]
pub struct Paired {
    pub collective: Collective,
    pub size: Option<Bytes>,
    /// All members end at about one moment, so the last to come waited for nobody.
    pub shortest: f64,
    pub members: u32,
}

/// One rank's collectives in one group, or its sends and receives. The figures are for the mean step.
#[derive(Clone, Default)]
pub struct Use {
    pub group: usize,
    pub is_sending: bool,
    /// By their numbers in the group.
    pub peers: Vec<u32>,
    pub calls: f64,
    pub time: f64,
    pub transfer: f64,
    pub bytes: f64,
}

/// Fills in the parts of each step. `usual_length` stands in for lengths that only the host's clock gives.
pub fn measure(timelines: &mut Timelines<'_>, usual_length: f64) -> Calls {
    let mut paired = vec![HashMap::<Pairing, Paired>::default(); timelines.groups.len()];
    let mut calls = Vec::new();
    let is_timed = timelines.evidence != Evidence::UntimedDumps;
    for rank in timelines.ranks.iter().filter(|_| is_timed) {
        calls.clear();
        (timelines.read_calls)(rank, &mut calls);
        for call @ &Call { group, collective, size, duration, .. } in &calls {
            let first = Paired { collective, size, shortest: duration, members: 0 };
            let known = paired[group].entry(Pairing::of(call)).or_insert(first);
            (known.shortest, known.members) = (known.shortest.min(duration), known.members + 1);
        }
    }
    let mut uses = Vec::new();
    let mut slots = vec![[None; 2]; timelines.groups.len()];
    for rank in &mut timelines.ranks {
        calls.clear();
        (timelines.read_calls)(rank, &mut calls);
        let (mut own, weight) = (Vec::<Use>::new(), 1.0 / rank.steps.len() as f64);
        for call in &calls {
            let shortest = paired[call.group].get(&Pairing::of(call)).map_or(0.0, |it| it.shortest);
            // The transfer comes last, as does the part that computing no longer hides.
            let transfer = shortest.min(call.exposed);
            rank.steps[call.step].transfer += transfer;
            rank.steps[call.step].waiting += call.exposed - transfer;
            let is_sending = call.collective == Collective::Sendrecv;
            let slot = *slots[call.group][usize::from(is_sending)].get_or_insert_with(|| {
                own.push(Use { group: call.group, is_sending, ..Use::default() });
                own.len() - 1
            });
            own[slot].add(call, transfer, weight);
        }
        own.iter().for_each(|used| slots[used.group] = [None; 2]);
        uses.push(own);
        for step in &mut rank.steps {
            step.own = if timelines.knows_overlap { step.length } else { usual_length } - step.waiting - step.transfer;
        }
    }
    let is_small = |it: &&Paired| {
        it.members > 1 && it.collective != Collective::Sendrecv && it.size.is_some_and(|size| size <= SMALL)
    };
    let latency = median(paired.iter().flat_map(HashMap::values).filter(is_small).map(|it| it.shortest));
    Calls { paired, uses, latency: latency.unwrap_or(0.0) }
}

impl Pairing {
    fn of(call: &Call) -> Self {
        call.pairing.map_or(Self::BySize(call.size), Self::Numbered)
    }
}

impl Use {
    /// A stage has two neighbours, and a rank with many more exchanges with its whole group.
    const MOST_PEERS: usize = 8;

    fn add(&mut self, call: &Call, transfer: f64, weight: f64) {
        self.calls += weight;
        self.time += call.exposed * weight;
        self.transfer += transfer * weight;
        self.bytes += call.size.map_or(0.0, |size| size.0 as f64 * weight);
        let is_new = |peer: &u32| self.peers.len() < Self::MOST_PEERS && !self.peers.contains(peer);
        let peer = call.peer.filter(is_new);
        self.peers.extend(peer);
    }
}
