//! How a hang spread, folded so that it is as short for 10,000 ranks as for 8.

use std::{collections::HashSet, sync::Arc};

use busbw_model::{RankList, recording::CodeLine, wait};
use itertools::Itertools;

use super::{Hang, graph::Graph};

#[derive(Clone, Debug, PartialEq)]
pub struct Chain {
    pub rank_count: u32,
    pub guilty: RankList,
    /// Nearest to the cause first.
    pub links: Vec<Link>,
    /// Those that wait in nothing and are not blamed.
    pub idle: RankList,
    pub unrecorded: RankList,
    /// A log tells in which call each rank waited, but not for whom.
    pub is_from_dumps: bool,
}

/// The waits of one kind at one distance from the cause.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    /// 0 for those that wait for the guilty ranks, or in the call that stalled. The others wait for the step before.
    pub distance: u32,
    /// Such as `all_reduce`. `None` stands for several.
    pub operation: Option<Arc<str>>,
    /// What the program calls the groups.
    pub description: Option<Arc<str>>,
    pub own_code: Option<CodeLine>,
    pub group_count: usize,
    pub ranks: RankList,
}

impl Chain {
    /// A deep pipeline has a step for each stage, and the last step here stands for all further ones.
    pub const LAST_DISTANCE: u32 = 5;
    const KINDS_AT_A_DISTANCE: usize = 3;

    /// The guilty ranks are in order.
    pub fn of(hang: &Hang<'_>, guilty: Vec<u32>) -> Self {
        let graph = Graph::of(&hang.waits);
        let is_innocent = |rank: &u32| guilty.binary_search(rank).is_err();
        let near_guilty = guilty.iter().flat_map(|&rank| graph.waits_for(rank).chain(graph.waits_of(rank)));
        let distances =
            graph.distances(near_guilty.chain(hang.open.iter().flat_map(|open| open.waits.iter().copied())));
        let beyond = distances.iter().flatten().max().map_or(0, |furthest| furthest + 1);
        // A rank in a batch has several waits, and is counted in the nearest.
        let nearest = hang.standings.all.iter().map(|it| it.rank()).filter(is_innocent).filter_map(|rank| {
            let (distance, wait) = graph.waits_of(rank).map(|wait| (distances[wait].unwrap_or(beyond), wait)).min()?;
            Some((distance.min(Self::LAST_DISTANCE), (wait, rank)))
        });
        let by_distance = nearest.into_group_map().into_iter().sorted().enumerate();
        let idle = hang.standings.all.iter().filter(|it| it.is_idle()).map(|it| it.rank());
        Self {
            rank_count: hang.standings.groups.rank_count,
            links: by_distance.flat_map(|(distance, (_, ranks))| links(hang, distance as u32, ranks)).collect(),
            idle: idle.filter(is_innocent).collect(),
            unrecorded: hang.unrecorded().filter(is_innocent).collect(),
            guilty: guilty.into_iter().collect(),
            is_from_dumps: true,
        }
    }

    /// `None` unless several ranks report a timeout.
    pub fn of_timeouts(waits: &[&wait::Wait], rank_count: Option<u32>, guilty: Vec<u32>) -> Option<Self> {
        const MOST_RANKS: u32 = 1 << 20;
        const MOST_KINDS: usize = 6;
        let is_innocent = |rank: &u32| guilty.binary_search(rank).is_err();
        let heard = waits.iter().filter_map(|&wait| Some((wait.origin.rank.filter(is_innocent)?, wait)));
        let heard = heard.unique_by(|&(rank, _)| rank).collect_vec();
        let ranks: HashSet<_> = heard.iter().map(|&(rank, _)| rank).collect();
        let highest = *ranks.iter().chain(&guilty).max().filter(|&&rank| rank < MOST_RANKS && ranks.len() > 1)?;
        let rank_count = rank_count.unwrap_or(0).clamp(highest + 1, MOST_RANKS);
        let description = |wait: &wait::Wait| wait.group.as_ref()?.description().cloned();
        let kinds = heard.into_iter().into_group_map_by(|(_, wait)| (wait.call.operation.clone(), description(wait)));
        let link = |waits: Vec<(u32, &wait::Wait)>| Link {
            distance: 0,
            operation: waits.iter().map(|(_, wait)| &wait.call.operation).all_equal_value().ok().cloned(),
            description: waits.iter().map(|(_, wait)| description(wait)).all_equal_value().ok().flatten(),
            own_code: None,
            group_count: waits.iter().map(|(_, wait)| &wait.group).unique().count(),
            ranks: waits.iter().map(|&(rank, _)| rank).sorted().collect(),
        };
        Some(Self {
            rank_count,
            links: largest(kinds.into_values(), MOST_KINDS, |&(rank, _)| rank).into_iter().map(link).collect(),
            idle: RankList::default(),
            unrecorded: (0..rank_count).filter(|rank| is_innocent(rank) && !ranks.contains(rank)).collect(),
            guilty: guilty.into_iter().collect(),
            is_from_dumps: false,
        })
    }

    pub fn waiting_count(&self) -> usize {
        self.links.iter().map(|link| link.ranks.len()).sum()
    }
}

/// The largest kinds first, and as the last of at most so many all the rest together.
fn largest<T: Clone>(kinds: impl Iterator<Item = Vec<T>>, most: usize, rank: fn(&T) -> u32) -> Vec<Vec<T>> {
    let mut kinds = kinds.sorted_by_key(|kind| (std::cmp::Reverse(kind.len()), rank(&kind[0]))).collect_vec();
    if kinds.len() > most {
        let rest = kinds.split_off(most - 1).concat();
        kinds.push(rest);
    }
    kinds
}

/// Takes ranks with the position of the wait of each.
fn links(hang: &Hang<'_>, distance: u32, ranks: Vec<(usize, u32)>) -> Vec<Link> {
    let operation = |wait: usize| Arc::<str>::from(hang.waits[wait].sample.call().operation_in_words());
    let description = |wait: usize| hang.standings.groups[hang.waits[wait].group].description.clone();
    let kinds = ranks.into_iter().into_group_map_by(|&(wait, _)| (operation(wait), description(wait))).into_values();
    let kinds = largest(kinds, Chain::KINDS_AT_A_DISTANCE, |&(_, rank)| rank);
    let link = |ranks: Vec<(usize, u32)>| {
        let waits = || ranks.iter().map(|&(wait, _)| wait).dedup();
        Link {
            distance,
            operation: waits().map(operation).all_equal_value().ok(),
            description: waits().map(description).all_equal_value().ok().flatten(),
            own_code: waits()
                .map(|it| &hang.waits[it].sample.call().own_code)
                .all_equal_value()
                .ok()
                .cloned()
                .flatten(),
            group_count: waits().map(|wait| hang.waits[wait].group).unique().count(),
            ranks: ranks.iter().map(|&(_, rank)| rank).sorted().collect(),
        }
    };
    kinds.into_iter().map(link).collect()
}
