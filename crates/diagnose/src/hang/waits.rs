//! The calls in which ranks wait, each with the ranks that it waits for.

use busbw_model::recording::{Entry, GroupId, Partner, RecordedCall, Recording};
use itertools::Itertools;

use super::standing::{Place, Standings};

/// Of one batch. A pipeline's have a few, and following every part of a larger one would take cubic time.
const MOST_PARTS: usize = 32;

#[derive(Clone, Debug)]
pub struct Wait<'a> {
    pub group: GroupId,
    /// The call, as the first of those who wait recorded it.
    pub sample: Sample<'a>,
    pub waiting: Vec<u32>,
    /// Members whose dumps show that they are elsewhere.
    pub absent: Vec<u32>,
    /// Members of which there is no dump.
    pub unrecorded: Vec<u32>,
    pub finished: Vec<u32>,
    /// The dumps do not tell all who take part.
    pub has_unknown_peers: bool,
}

/// One entry of one rank.
#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    pub recording: &'a Recording,
    pub entry: &'a Entry,
}

impl<'a> Sample<'a> {
    pub fn call(self) -> &'a RecordedCall {
        self.recording.call(self.entry)
    }
}

impl<'a> Wait<'a> {
    pub fn all(standings: &Standings<'a>) -> Vec<Self> {
        let (mut waits, mut in_collectives) = (Vec::new(), Vec::new());
        for (position, rank) in standings.all.iter().enumerate() {
            for entry in rank.current.iter().take(MOST_PARTS) {
                let sample = Sample { recording: rank.recording, entry };
                let group = standings.group_of(position, sample.call());
                if sample.call().partner != Partner::AllMembers {
                    waits.push(Self::for_peer(standings, group, sample));
                } else if !entry.continues_batch {
                    let sequence = if standings.groups[group].has_common_numbers { entry.sequence } else { 0 };
                    in_collectives.push((group, sequence, sample));
                }
            }
        }
        in_collectives.sort_by_key(|&(group, sequence, _)| (group, sequence));
        for in_group in in_collectives.chunk_by(|a, b| a.0 == b.0) {
            let of_call = |in_call: &[(GroupId, u32, Sample<'a>)]| Self {
                waiting: in_call.iter().map(|(.., sample)| sample.recording.rank).collect(),
                ..Self::new(in_call[0].0, in_call[0].2)
            };
            let mut own = in_group.chunk_by(|a, b| a.1 == b.1).map(of_call).collect_vec();
            let (last, slowest) = (own.len() - 1, own[0].waiting[0]);
            // Going through all members for every call of a group could take quadratic time, and tell nothing more.
            for (index, wait) in own.iter_mut().enumerate() {
                if index == 0 || index == last { wait.place_members(standings) } else { wait.absent.push(slowest) }
            }
            waits.append(&mut own);
        }
        waits
    }

    /// Whether nobody who left a dump is elsewhere.
    pub fn is_attended(&self) -> bool {
        self.absent.is_empty()
    }

    fn new(group: GroupId, sample: Sample<'a>) -> Self {
        let (waiting, [absent, unrecorded, finished]) = (vec![sample.recording.rank], <[_; 3]>::default());
        Self { group, sample, waiting, absent, unrecorded, finished, has_unknown_peers: false }
    }

    fn place_members(&mut self, standings: &Standings<'a>) {
        let group = &standings.groups[self.group];
        let furthest = self.waiting.iter().filter_map(|&rank| standings.get(rank)?.made(self.group)).max().unwrap_or(0);
        self.has_unknown_peers = !group.has_listed_members;
        for member in group.members.iter() {
            let place = |position| standings.place(position, self.group, self.sample.entry.sequence, furthest);
            match standings.position(member).map(place) {
                None => self.unrecorded.push(member),
                Some(Place::NotMade | Place::Queued) => self.absent.push(member),
                Some(Place::Finished) => self.finished.push(member),
                Some(Place::Inside) => {}
            }
        }
    }

    fn for_peer(standings: &Standings<'a>, group: GroupId, sample: Sample<'a>) -> Self {
        let mut wait = Self::new(group, sample);
        match standings.peer(group, sample.call()) {
            None => wait.has_unknown_peers = true,
            Some(peer) if standings.get(peer).is_none() => wait.unrecorded.push(peer),
            Some(peer) if wait.counterpart(standings).is_none() => wait.absent.push(peer),
            Some(_) => {}
        }
        wait
    }

    /// For a send the receive that its peer is in, and the other way round.
    pub fn counterpart(&self, standings: &Standings<'a>) -> Option<Sample<'a>> {
        let own = self.sample.call();
        let position = standings.position(standings.peer(self.group, own)?)?;
        let other = &standings.all[position];
        other.current.iter().map(|entry| Sample { recording: other.recording, entry }).find(|sample| {
            let call = sample.call();
            standings.group_of(position, call) == self.group
                && std::mem::discriminant(&call.partner) != std::mem::discriminant(&own.partner)
                && standings.peer(self.group, call) == Some(self.sample.recording.rank)
        })
    }
}
