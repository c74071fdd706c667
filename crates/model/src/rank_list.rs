//! The members of a group of ranks.

/// Ranks in a given order, kept as even runs, so that a group of any size takes a few bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RankList(Vec<Run>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Run {
    first: u32,
    step: u32,
    count: u32,
}

impl RankList {
    pub fn push(&mut self, rank: u32) {
        match self.0.last_mut() {
            Some(run) if run.count == 1 && rank > run.first => (run.step, run.count) = (rank - run.first, 2),
            Some(run) if u64::from(rank) == u64::from(run.last()) + u64::from(run.step) => run.count += 1,
            _ => self.0.push(Run { first: rank, step: 1, count: 1 }),
        }
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|run| run.count as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone {
        self.0.iter().flat_map(|run| (0..run.count).map(move |index| run.first + index * run.step))
    }

    /// The rank that has this number within the group.
    pub fn get(&self, mut position: u32) -> Option<u32> {
        for run in &self.0 {
            match position.checked_sub(run.count) {
                Some(further) => position = further,
                None => return Some(run.first + position * run.step),
            }
        }
        None
    }

    pub fn contains(&self, rank: u32) -> bool {
        self.0.iter().any(|run| (run.first..=run.last()).contains(&rank) && (rank - run.first).is_multiple_of(run.step))
    }

    pub fn highest(&self) -> Option<u32> {
        self.0.iter().map(|run| run.last()).max()
    }
}

impl Run {
    fn last(self) -> u32 {
        self.first + (self.count - 1) * self.step
    }
}

impl FromIterator<u32> for RankList {
    fn from_iter<Ranks: IntoIterator<Item = u32>>(ranks: Ranks) -> Self {
        let mut list = Self::default();
        ranks.into_iter().for_each(|rank| list.push(rank));
        list
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_order_comes_back_and_an_even_list_is_one_run() {
        for ranks in [vec![], vec![7], vec![0, 1, 4, 5, 8, 9], vec![9, 3, 3, 6, u32::MAX, 0]] {
            let list: RankList = ranks.iter().copied().collect();
            assert_eq!(list.iter().collect::<Vec<_>>(), ranks);
            assert_eq!((list.len(), list.highest()), (ranks.len(), ranks.iter().copied().max()));
            for number in 0..12 {
                assert_eq!(list.get(number), ranks.get(number as usize).copied());
                assert_eq!(list.contains(number), ranks.contains(&number));
            }
        }
        assert_eq!((3..100_000).step_by(8).collect::<RankList>().0.len(), 1);
    }
}
