//! Who waits for whom. Calls are nodes beside the ranks, so that its size follows the ranks and not their pairs.

use std::collections::{HashMap, VecDeque};

use itertools::Itertools;

use super::waits::Wait;

pub struct Graph<'w, 'a> {
    waits: &'w [Wait<'a>],
    /// By rank: the waits that it is in, and those that it is absent from.
    own: HashMap<u32, Vec<usize>>,
    awaited_in: HashMap<u32, Vec<usize>>,
}

impl<'w, 'a> Graph<'w, 'a> {
    pub fn of(waits: &'w [Wait<'a>]) -> Self {
        let all = || waits.iter().enumerate();
        let own = all().flat_map(|(index, wait)| wait.waiting.iter().map(move |&rank| (rank, index)));
        let awaited =
            all().flat_map(|(index, it)| it.absent.iter().chain(&it.unrecorded).map(move |&rank| (rank, index)));
        Self { waits, own: own.into_group_map(), awaited_in: awaited.into_group_map() }
    }

    pub fn waits_of(&self, rank: u32) -> impl Iterator<Item = usize> {
        self.own.get(&rank).into_iter().flatten().copied()
    }

    pub fn waits_for(&self, rank: u32) -> impl Iterator<Item = usize> {
        self.awaited_in.get(&rank).into_iter().flatten().copied()
    }

    pub fn is_awaited(&self, rank: u32) -> bool {
        self.awaited_in.contains_key(&rank)
    }

    /// For each wait, through how many others it leads to one of these. `None` if it leads to none.
    pub fn distances(&self, starts: impl IntoIterator<Item = usize>) -> Vec<Option<u32>> {
        let mut distances = vec![None; self.waits.len()];
        let mut next: VecDeque<_> = starts.into_iter().map(|wait| (wait, 0)).collect();
        while let Some((wait, distance)) = next.pop_front() {
            if distances[wait].is_none() {
                distances[wait] = Some(distance);
                let behind = self.waits[wait].waiting.iter().flat_map(|&rank| self.waits_for(rank));
                next.extend(behind.map(|wait| (wait, distance + 1)));
            }
        }
        distances
    }

    /// The waits on circles, and on paths from one circle to another.
    pub fn circles(&self) -> Vec<usize> {
        let ahead = |wait: usize| self.waits[wait].absent.iter().flat_map(|&rank| self.waits_of(rank)).collect();
        let behind = |wait: usize| self.waits[wait].waiting.iter().flat_map(|&rank| self.waits_for(rank)).collect();
        let (not_first, not_last) = (self.never_freed(&ahead), self.never_freed(&behind));
        (0..self.waits.len()).filter(|&wait| not_first[wait] && not_last[wait]).collect()
    }

    /// Takes away the waits that nothing leads to, again and again, and tells which remain.
    fn never_freed(&self, leads_to: &dyn Fn(usize) -> Vec<usize>) -> Vec<bool> {
        let mut holders = vec![0_usize; self.waits.len()];
        (0..self.waits.len()).flat_map(leads_to).for_each(|wait| holders[wait] += 1);
        let mut free = holders.iter().positions(|&count| count == 0).collect_vec();
        while let Some(freed) = free.pop() {
            for wait in leads_to(freed) {
                holders[wait] -= 1;
                free.extend((holders[wait] == 0).then_some(wait));
            }
        }
        holders.into_iter().map(|count| count > 0).collect()
    }
}
