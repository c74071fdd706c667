//! Which ranks are meant to do equal work: all of them, or in a pipeline those of one stage.

use itertools::Itertools;

use super::{split::Calls, timeline::Timelines};

/// Ranks go by their positions in [`Timelines::ranks`].
pub struct Stages {
    pub members: Vec<Vec<usize>>,
    pub of_rank: Vec<usize>,
    /// The same number for the ranks that sends and receives join. Empty without a pipeline.
    pub pipeline_of_rank: Vec<usize>,
}

impl Stages {
    /// Collectives join the ranks of a stage, except in a group that holds two ranks of one pipeline.
    pub fn of(timelines: &Timelines<'_>, calls: &Calls) -> Self {
        let count = timelines.ranks.len();
        if !calls.uses.iter().flatten().any(|used| used.is_sending) {
            return Self { members: vec![(0..count).collect()], of_rank: vec![0; count], pipeline_of_rank: Vec::new() };
        }
        let mut pipelines = pipelines(timelines, calls);
        let uses = calls.uses.iter().enumerate().flat_map(|(position, uses)| uses.iter().map(move |it| (position, it)));
        let users = uses.filter(|(_, used)| !used.is_sending).map(|(position, used)| (used.group, position));
        let mut stages = Sets::new(count);
        for (group, users) in users.into_group_map() {
            let seen = users.iter().map(|&position| timelines.ranks[position].number);
            let listed = timelines.groups[group].members.iter().flat_map(|members| members.iter());
            let members = seen.chain(listed).filter(|&rank| rank < timelines.rank_count).unique();
            if !timelines.is_world(group) && members.map(|rank| pipelines.root(rank as usize)).all_unique() {
                users.iter().for_each(|&position| stages.join(users[0], position));
            }
        }
        let by_root = (0..count).into_group_map_by(|&position| stages.root(position));
        let members = by_root.into_values().sorted().collect_vec();
        let mut of_rank = vec![0; count];
        for (stage, positions) in members.iter().enumerate() {
            positions.iter().for_each(|&position| of_rank[position] = stage);
        }
        let pipeline_of_rank = timelines.ranks.iter().map(|rank| pipelines.root(rank.number as usize)).collect();
        Self { members, of_rank, pipeline_of_rank }
    }
}

/// By the ranks' numbers, so that a rank without a file still joins its neighbours.
fn pipelines(timelines: &Timelines<'_>, calls: &Calls) -> Sets {
    let mut sets = Sets::new(timelines.rank_count as usize);
    let mut is_joined = vec![false; timelines.groups.len()];
    for (rank, uses) in timelines.ranks.iter().zip(&calls.uses) {
        for used in uses.iter().filter(|used| used.is_sending) {
            let Some(members) = &timelines.groups[used.group].members else { continue };
            let is_for_sends = !timelines.is_world(used.group) && !std::mem::replace(&mut is_joined[used.group], true);
            let whole_group = members.iter().take_while(|_| is_for_sends);
            let peers = used.peers.iter().filter_map(|&peer| members.get(peer)).chain(whole_group);
            peers
                .filter(|&peer| peer < timelines.rank_count)
                .for_each(|peer| sets.join(rank.number as usize, peer as usize));
        }
    }
    sets
}

/// Disjoint sets, as each element's parent.
struct Sets(Vec<usize>);

impl Sets {
    fn new(count: usize) -> Self {
        Self((0..count).collect())
    }

    fn root(&mut self, mut element: usize) -> usize {
        while self.0[element] != element {
            self.0[element] = self.0[self.0[element]];
            element = self.0[element];
        }
        element
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        self.0[a.max(b)] = a.min(b);
    }
}
