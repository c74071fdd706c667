//! The GPUs that one thread drives, and their communicator.

use std::{env, thread};

use busbw_model::Bytes;
use busbw_stored::results::{FailureKind, Member};
use itertools::Itertools;

use super::{participant::Participant, setup};
use crate::{
    Outcome, failure,
    gpu::{Device, Driver, Inspector, Span, Stream},
    nccl::{Communicator, Nccl, UniqueId},
    plan::{Job, Registration, Sweeps},
    protocol::{Activity, Assembly, Event, Note},
};

/// Where a sweep without `-e` ends at the latest. Eight B200 are within 2% of their plateau there.
const DEFAULT_LARGEST: Bytes = Bytes::gib(8);
/// What is left free for NCCL's own buffers, at most.
const RESERVE: Bytes = Bytes::gib(4);

pub(super) struct LocalRanks<'a> {
    pub participant: &'a Participant,
    pub nccl: &'static Nccl,
    pub sweeps: &'a Sweeps,
    pub lanes: Vec<Lane>,
    /// The size of each buffer.
    pub largest: Bytes,
    /// The ranks in the present communicator.
    pub ranks: u32,
    /// The ranks of the whole job.
    members: Vec<Member>,
}

/// One GPU.
pub(super) struct Lane {
    /// Its rank in the whole job.
    pub rank: u32,
    pub stream: Stream,
    pub send: Span,
    pub receive: Span,
    pub inspector: Option<Inspector>,
    /// `None` while a smaller set of ranks is measured.
    pub communicator: Option<Communicator>,
}

impl<'a> LocalRanks<'a> {
    /// Agrees with the other participants on who takes part, and allocates the buffers.
    pub fn assemble(
        participant: &'a Participant,
        (driver, nccl): (&'static Driver, &'static Nccl),
        devices: &[Device],
        job: &Job,
        sweeps: &'a Sweeps,
    ) -> Outcome<Self> {
        let first_rank = participant.number * devices.len() as u32;
        let group = sweeps.split.map_or(0, |split| split.group_of(job.place.process));
        participant.now(Activity::Calling, (first_rank..).take(devices.len()));
        participant.starting("agreeing on the ranks");
        let members =
            agree(participant, nccl, (first_rank..).zip(devices).map(|(rank, it)| setup::member(it, rank, group)))?;

        participant.starting("opening the GPUs");
        let gpus: Vec<_> = devices.iter().map(|device| driver.open(device)).try_collect()?;
        let free: Vec<_> = gpus.iter().map(|gpu| gpu.free_memory()).try_collect()?;
        let free = participant.meet(free.iter().min().map(|free| free.0 as f64), Vec::new()).min as u64;
        // Ranks that pose as separate hosts share one GPU's memory.
        let sharers = members.iter().counts_by(|it| (&it.host, it.bus_id)).into_values().max().unwrap_or(1) as u64;
        let largest = largest_size(sweeps, Bytes(free / sharers))?;
        let library = Some((nccl.path.clone(), nccl.version));
        participant.publish(Event::Assembled(Assembly { members: members.clone(), library, largest }));

        participant.starting("allocating buffers");
        let mut lanes = Vec::new();
        for (rank, gpu) in (first_rank..).zip(gpus) {
            let stream = gpu.stream()?;
            let inspector =
                (sweeps.checks > 0).then(|| Inspector::new(stream, participant.progress_reporter())).transpose()?;
            // The smallest size still leaves room for the element that lines the ranks up.
            let [send, receive] = [nccl.allocate(gpu, largest.0.max(8))?, nccl.allocate(gpu, largest.0.max(8))?];
            lanes.push(Lane { rank, stream, send, receive, inspector, communicator: None });
        }
        Ok(Self { participant, nccl, sweeps, lanes, largest, ranks: 0, members })
    }

    /// The ranks that share this thread's group.
    fn group(&self) -> impl Iterator<Item = &Member> {
        let own = self.members[self.lanes[0].rank as usize].group;
        self.members.iter().filter(move |member| member.group == own)
    }

    pub fn group_size(&self) -> u32 {
        self.group().count() as u32
    }

    /// Forms a communicator of the group's first `ranks` ranks.
    pub fn connect(&mut self, ranks: u32) -> Outcome<()> {
        self.participant.starting("forming the communicator");
        let taking_part: Vec<_> = self.group().take(ranks as usize).cloned().collect();
        let (leader, own_group) = (taking_part[0].rank, taking_part[0].group);
        let offer = (leader == self.lanes[0].rank).then(|| self.nccl.unique_id()).transpose()?;
        let offers = offer.map(|id| Note::Id { group: own_group, id: id.0.into() }).into_iter().collect();
        let id = self.participant.meet(None, offers).notes.into_iter().find_map(|note| match note {
            Note::Id { group, id } if group == own_group => id.try_into().ok().map(UniqueId),
            _ => None,
        });
        let id = id.ok_or_else(|| failure(FailureKind::Setup, "no rank offered a communicator's id"))?;
        let place =
            |lane: &Lane| Some((lane.stream.gpu, taking_part.iter().position(|it| it.rank == lane.rank)? as u32));
        let own: Vec<_> = self.lanes.iter().map_while(place).collect();
        for (lane, communicator) in self.lanes.iter_mut().zip(self.nccl.connect(id, ranks, &own)?) {
            lane.communicator = Some(communicator);
        }
        self.ranks = ranks;
        if self.sweeps.registration != Registration::None {
            let buffers =
                self.lanes.iter_mut().filter_map(|it| Some((it.communicator.as_mut()?, [it.send, it.receive])));
            self.nccl.register(self.sweeps.registration, buffers.collect())?;
        }
        Ok(())
    }

    pub fn disconnect(&mut self) -> Outcome<()> {
        self.participant.starting("closing the communicator");
        self.participant.barrier();
        self.lanes.iter_mut().filter_map(|lane| lane.communicator.take()).try_for_each(Communicator::destroy)
    }

    /// The lanes in the present communicator.
    pub fn active(&self) -> impl Iterator<Item = (&Lane, &Communicator)> {
        self.lanes.iter().filter_map(|lane| Some((lane, lane.communicator.as_ref()?)))
    }

    /// Polls until every stream is empty, watching for errors in the background.
    pub fn wait(&self) -> Outcome<()> {
        let mut pending: Vec<_> = self.active().collect();
        while !pending.is_empty() {
            let before = pending.len();
            self.participant.now(Activity::WaitingForGpu, pending.iter().map(|(lane, _)| lane.rank));
            while pending.len() == before {
                for index in (0..before).rev() {
                    let (lane, communicator) = pending[index];
                    if lane.stream.is_idle()? {
                        pending.remove(index);
                    } else {
                        communicator.check()?;
                    }
                }
                if pending.len() == before {
                    // NCCL's proxy threads may need this core.
                    thread::yield_now();
                }
            }
        }
        self.participant.now(Activity::Calling, self.lanes.iter().map(|lane| lane.rank));
        Ok(())
    }
}

/// Shares this participant's ranks, and returns everyone's if they can work together.
fn agree(participant: &Participant, nccl: &Nccl, own: impl Iterator<Item = Member>) -> Outcome<Vec<Member>> {
    let mut notes: Vec<_> = own.map(Note::Member).collect();
    let gpus = notes.len();
    notes.push(Note::Library {
        rank: participant.number * gpus as u32,
        path: nccl.path.clone(),
        version: nccl.version,
    });
    let meeting = participant.meet(Some(gpus as f64), notes);
    let disagreement = |message| Err(failure(FailureKind::Setup, message));
    if meeting.min != meeting.max {
        return disagreement(format!(
            "some processes drive {} GPUs and others {}; give all the same -g",
            meeting.min, meeting.max
        ));
    }
    let (mut members, mut libraries) = (Vec::new(), Vec::new());
    for note in meeting.notes {
        match note {
            Note::Member(member) => members.push(member),
            Note::Library { rank, path, version } => {
                libraries.push((version, format!("rank {rank} loads {version} ({path})")))
            }
            _ => {}
        }
    }
    if let Some((_, other)) = libraries.iter().find(|(version, _)| *version != libraries[0].0) {
        return disagreement(format!("{}, but {other}; choose one with --nccl-lib", libraries[0].1));
    }
    if members.iter().counts_by(|member| member.group).values().unique().count() > 1 {
        return disagreement(
            "NCCL_TESTS_SPLIT makes groups of different sizes; choose a value that divides the job".into(),
        );
    }
    let twin = members.iter().duplicates_by(|member| (member.host.clone(), member.bus_id)).next();
    if let Some(Member { rank, host, bus_id, .. }) = twin.filter(|_| env::var_os("NCCL_HOSTID").is_none()) {
        let message =
            format!("rank {rank} shares the GPU at {bus_id} on {host} with another; start one rank for each GPU");
        return Err(failure(FailureKind::TooFewGpus, message));
    }
    Ok(members)
}

/// The largest size for which two buffers fit.
fn largest_size(sweeps: &Sweeps, free: Bytes) -> Outcome<Bytes> {
    let fits = Bytes((free.0 - RESERVE.0.min(free.0 / 4)) / 2);
    if sweeps.sizes.min > fits {
        let message = format!("two buffers of {} do not fit in the {free} that are free; lower -b", sweeps.sizes.min);
        return Err(failure(FailureKind::Setup, message));
    }
    Ok(match sweeps.sizes.max {
        Some(max) => max.min(fits),
        None => Bytes(1 << fits.min(DEFAULT_LARGEST).0.max(1).ilog2()).max(sweeps.sizes.min),
    })
}
