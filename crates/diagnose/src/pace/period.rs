//! Finds the steps in a list of calls that marks none.

use std::ops::Range;

use itertools::Itertools;

use super::FEWEST_STEPS;

/// Each step ends with the rarest call that comes at even distances. Steps with more or fewer calls are left out.
///
/// `kinds` gives each call's kind, a number below `kind_count`, or `None` for a call that cannot end a step. Between
/// kinds that are as rare, the greater `preference` decides, so that all ranks of a stage choose the same.
pub fn steps<Preference: Ord>(
    kinds: impl Iterator<Item = Option<usize>>,
    kind_count: usize,
    preference: impl Fn(usize) -> Preference,
) -> Vec<Range<usize>> {
    let (mut positions, mut call_count) = (vec![Vec::new(); kind_count], 0);
    for (position, kind) in kinds.enumerate() {
        kind.into_iter().for_each(|kind| positions[kind].push(position));
        call_count += 1;
    }
    let regular = positions.iter().enumerate().filter_map(|(kind, at)| Some((even_distance(at, call_count)?, kind)));
    let Some((period, kind)) = regular.max_by_key(|&(period, kind)| (period, preference(kind))) else {
        return Vec::new();
    };
    let between = positions[kind].iter().tuple_windows().map(|(before, last)| before + 1..last + 1);
    between.filter(|calls| calls.len() == period).collect()
}

/// The distance that two thirds of the positions keep, if they span a good part of the list.
fn even_distance(positions: &[usize], call_count: usize) -> Option<usize> {
    let span = positions.last()? - positions[0];
    let distances = || positions.windows(2).map(|pair| pair[1] - pair[0]);
    // Boyer and Moore's vote finds a majority without counting each value.
    let vote = |(leader, lead): (usize, usize), distance| match lead {
        0 => (distance, 1),
        _ if distance == leader => (leader, lead + 1),
        _ => (leader, lead - 1),
    };
    let (period, _) = distances().fold((0, 0), vote);
    let kept = distances().filter(|&distance| distance == period).count();
    (kept >= FEWEST_STEPS && 3 * kept >= 2 * distances().len() && 3 * span >= call_count).then_some(period)
}

#[cfg(test)]
mod tests {
    fn steps(calls: &str) -> Vec<&str> {
        let kinds = calls.bytes().map(|letter| Some(usize::from(letter - b'a')));
        super::steps(kinds, 26, |kind| kind).into_iter().map(|range| &calls[range]).collect()
    }

    #[test]
    fn steps_end_with_the_rarest_regular_call_and_odd_ones_are_left_out() {
        assert_eq!(steps("xxxxaabaabaabaazbaabaabaabaa"), ["aab"; 5]);
        assert_eq!(steps("aabcaabcaabcaabc"), ["aabc"; 3]);
        assert_eq!(steps("abcabcab"), [""; 0]);
    }
}
