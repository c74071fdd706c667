//! Sets each group's bandwidth, with the waiting taken out, against what it should be.

use busbw_model::{Bandwidth, Bytes, Cluster, Collective, Micros, RankList};
use itertools::Itertools;

use super::{
    LEAST_DELAY, LEAST_SHARE, expectation,
    split::{Calls, Paired, SMALL},
    stages::Stages,
    timeline::{Group, Timelines},
};
use crate::{
    statistics::{mean, median},
    wording::listing,
};

/// Half of Gigabit Ethernet, the slowest network that is built.
const SLOWEST_NETWORK: Bandwidth = Bandwidth(0.0625);
/// A group is slow below this share of what its like reach. One link at half its speed gives a little over 0.5.
const SHARE_OF_PEERS: f64 = 0.65;
/// The same for the floor of the prediction, which is for a benchmark that has the GPUs and the links to itself.
const SHARE_OF_FLOOR: f64 = 0.5;
/// Each takes milliseconds, and a job has few kinds of group.
const MOST_PREDICTIONS: usize = 16;

#[derive(Clone, Debug)]
pub struct Transfer {
    pub description: Option<String>,
    /// Of the group itself if it is slower than its like, and otherwise of the usual one of its kind.
    pub members: RankList,
    /// How many groups it stands for.
    pub groups: usize,
    /// The collective and the size that move most of its data.
    pub collective: Collective,
    pub size: Bytes,
    pub busbw: Bandwidth,
    /// Its transfers' part of a member's step, as far as computing does not hide them.
    pub cost: Micros,
    pub reference: Option<(Reference, Bandwidth)>,
    pub standing: Standing,
    /// Members without a file. If one of them was late, its delay counts as transfer.
    pub unseen: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reference {
    /// The groups of its kind.
    Peers,
    Prediction,
    SlowestNetwork,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// No fault can have halved it.
    Sound,
    Slow,
    Unjudged,
}

struct Measured<'a> {
    group: &'a Group,
    transfer: Transfer,
}

pub fn judge(cluster: &Cluster, timelines: &Timelines<'_>, calls: &Calls, stages: &Stages, step: f64) -> Vec<Transfer> {
    let costs =
        calls.uses.iter().flatten().filter(|it| !it.is_sending).map(|it| (it.group, it.transfer)).into_group_map();
    let measured = costs.into_iter().sorted_by_key(|&(id, _)| id).filter_map(|(id, costs)| {
        let group = &timelines.groups[id];
        Some(Measured { group, transfer: measure(timelines, group, calls.paired[id].values(), &costs)? })
    });
    let kinds = measured.into_group_map_by(|it| (it.group.kind(), it.transfer.collective, it.transfer.size.0.ilog2()));
    let least = (LEAST_SHARE * step).max(LEAST_DELAY);
    let mut all = Vec::new();
    let commonest_first = kinds.into_iter().sorted_by_key(|(kind, groups)| (std::cmp::Reverse(groups.len()), *kind));
    for (position, (_, mut alike)) in commonest_first.enumerate() {
        alike.sort_by(|a, b| a.transfer.busbw.0.total_cmp(&b.transfer.busbw.0));
        let Measured { group, transfer: usual } = &alike[alike.len() / 2];
        let beside_peers = |it: &Measured<'_>| {
            it.transfer.slower_than(Reference::Peers, usual.busbw, SHARE_OF_PEERS * usual.busbw.0, least)
        };
        let slower = alike.iter().filter_map(beside_peers).collect_vec();
        let usual = Transfer { groups: alike.len() - slower.len(), ..usual.clone() };
        let is_predicted = position < MOST_PREDICTIONS && !group.is_on_host;
        let predicted =
            is_predicted.then(|| expectation::predict(cluster, group, usual.collective, usual.size)).flatten();
        all.extend(slower);
        all.push(match predicted {
            Some(predicted) => {
                let slow = usual.slower_than(
                    Reference::Prediction,
                    predicted.busbw,
                    SHARE_OF_FLOOR * predicted.floor.0,
                    least,
                );
                let standing = if usual.busbw * 2.0 > predicted.high { Standing::Sound } else { Standing::Unjudged };
                slow.unwrap_or(Transfer {
                    reference: Some((Reference::Prediction, predicted.busbw)),
                    standing,
                    ..usual
                })
            }
            None if group.is_on_host => usual,
            None => usual.slower_than_any_network(least).unwrap_or(usual),
        });
    }
    all.extend(between_stages(timelines, calls, stages, step).and_then(|it| it.slower_than_any_network(step / 2.0)));
    all.sort_by(|a, b| b.cost.0.total_cmp(&a.cost.0));
    all
}

/// `costs` has one figure for each member that left a file.
fn measure<'a>(
    timelines: &Timelines<'_>,
    group: &Group,
    calls: impl Iterator<Item = &'a Paired>,
    costs: &[f64],
) -> Option<Transfer> {
    let members = group.members.clone().filter(|members| members.len() > 1 && 2 * costs.len() > members.len())?;
    // In the other collectives, members move different amounts or leave at different times.
    let is_even = |it: &&Paired| {
        matches!(it.collective, Collective::AllReduce | Collective::AllGather | Collective::ReduceScatter)
            && it.members as usize == costs.len()
            && it.shortest > 0.0
    };
    let sized = calls
        .filter(is_even)
        .filter_map(|it| Some((it.collective, it.size.filter(|&size| size > SMALL)?, it.shortest)));
    let classes = sized.into_group_map_by(|&(collective, size, _)| (collective, size.0.ilog2()));
    let bytes = |calls: &[(_, Bytes, _)]| calls.iter().map(|(_, size, _)| u128::from(size.0)).sum::<u128>();
    let ((collective, _), calls) = classes.into_iter().max_by_key(|(class, calls)| (bytes(calls), *class))?;
    let algbw = median(calls.iter().map(|&(_, size, time)| Bandwidth::of(size, Micros(time)).0))?;
    let is_unseen = |rank: &u32| timelines.ranks.binary_search_by_key(rank, |it| it.number).is_err();
    Some(Transfer {
        description: group.description.as_deref().map(str::to_owned),
        groups: 1,
        collective,
        size: Bytes(median(calls.iter().map(|(_, size, _)| size.0 as f64))? as u64),
        busbw: Bandwidth(algbw * collective.bus_factor(members.len() as u32)),
        cost: Micros(mean(costs.iter().copied())?),
        reference: None,
        standing: Standing::Unjudged,
        unseen: members.iter().filter(is_unseen).collect(),
        members,
    })
}

/// A send may end before its data arrives, so no call times it. But what is left of a step after every stage's own time
/// and collectives can only have gone into sends.
fn between_stages(timelines: &Timelines<'_>, calls: &Calls, stages: &Stages, step: f64) -> Option<Transfer> {
    let (mut left, mut bytes) = (step, 0.0);
    for members in &stages.members {
        let most = |of: &dyn Fn(usize) -> f64| members.iter().map(|&position| of(position)).fold(0.0, f64::max);
        let uses =
            |position: usize, is_sending| calls.uses[position].iter().filter(move |it| it.is_sending == is_sending);
        let longest_own = |position: usize| timelines.ranks[position].steps.iter().map(|it| it.own).fold(0.0, f64::max);
        left -= most(&|position| longest_own(position) + uses(position, false).map(|it| it.transfer).sum::<f64>());
        // Both ends count each message.
        bytes += most(&|position| uses(position, true).map(|it| it.bytes).sum::<f64>() / 2.0);
    }
    let size = Bytes(bytes as u64);
    (timelines.has_all_ranks() && left > 0.0 && size > SMALL).then(|| Transfer {
        description: None,
        members: (0..timelines.rank_count).collect(),
        groups: 1,
        collective: Collective::Sendrecv,
        size,
        busbw: Bandwidth::of(size, Micros(left)),
        cost: Micros(left),
        reference: None,
        standing: Standing::Unjudged,
        unseen: Vec::new(),
    })
}

/// In MB/s where GB/s would round it away.
pub fn rate(bandwidth: Bandwidth) -> String {
    if bandwidth.0 < 0.1 { format!("{:.1} MB/s", bandwidth.0 * 1e3) } else { bandwidth.to_string() }
}

impl Transfer {
    /// `group data (ranks 1 and 3)`, or `each of 64 groups of 8 ranks`.
    pub fn name(&self) -> String {
        let description = self.description.as_ref().map(|words| format!(" {words}")).unwrap_or_default();
        match self.groups {
            1 => format!("group{description} (ranks {})", listing(self.members.iter())),
            groups => format!("each of {groups}{description} groups of {} ranks", self.members.len()),
        }
    }

    /// What a step would gain at the reference's bandwidth.
    pub fn loss(&self) -> Micros {
        self.cost * self.reference.map_or(0.0, |(_, reference)| (1.0 - self.busbw / reference).max(0.0))
    }

    fn slower_than(&self, reference: Reference, usual: Bandwidth, lowest: f64, least_loss: f64) -> Option<Self> {
        let judged = || Self { reference: Some((reference, usual)), standing: Standing::Slow, ..self.clone() };
        (self.busbw.0 < lowest).then(judged).filter(|it| it.loss().0 >= least_loss)
    }

    fn slower_than_any_network(&self, least_loss: f64) -> Option<Self> {
        /// What a ring over TCP may take for each member, whatever the size.
        const LATENCY: Micros = Micros(500.0);
        let bytes = Bytes((self.size.0 as f64 * self.collective.bus_factor(self.members.len() as u32)) as u64);
        let lowest = Bandwidth::of(bytes, SLOWEST_NETWORK.time_for(bytes) + LATENCY * self.members.len() as f64);
        self.slower_than(Reference::SlowestNetwork, SLOWEST_NETWORK * 2.0, lowest.0, least_loss)
    }
}
