//! Tells which rank left its own routine. Where ranks disagree and no majority decides, that one is at fault.

use busbw_model::recording::{Entry, Recording};
use itertools::Itertools;

/// A rank's calls up to the moment in question.
pub type History<'a> = (&'a Recording, &'a [Entry]);

/// Below this share of repeated calls, a history shows no routine.
const LEAST_ROUTINE: f64 = 0.4;

/// The minority whose last calls are new to them, while others repeat what they did before.
pub fn rule_breakers(histories: &[History<'_>]) -> Vec<u32> {
    // Sizes say most, but some programs change them in every step.
    [Detail::WithSizes, Detail::Order].into_iter().find_map(|detail| breakers(histories, detail)).unwrap_or_default()
}

/// Those whose last call is one that they often make, but never after the calls that it follows now.
pub fn order_breakers(histories: &[History<'_>]) -> Vec<u32> {
    const OFTEN: usize = 3;
    let is_familiar = |(_, entries): &&History<'_>| {
        entries.last().is_some_and(|last| entries.iter().filter(|entry| entry.call == last.call).count() > OFTEN)
    };
    let breakers = breakers(histories, Detail::Order).unwrap_or_default();
    let own = histories.iter().filter(|(recording, _)| breakers.binary_search(&recording.rank).is_ok());
    own.filter(is_familiar).map(|(recording, _)| recording.rank).collect()
}

pub fn all_keep_routine(histories: &[History<'_>]) -> bool {
    histories.iter().all(|&history| routine(history, Detail::Order) >= LEAST_ROUTINE)
}

#[derive(Clone, Copy, PartialEq)]
enum Detail {
    WithSizes,
    Order,
}

fn breakers(histories: &[History<'_>], detail: Detail) -> Option<Vec<u32>> {
    let shares = histories.iter().map(|&history| routine(history, detail)).collect_vec();
    let usual = *shares.iter().sorted_by(|a, b| a.total_cmp(b)).nth(shares.len() / 2)?;
    let ranks = histories.iter().zip(shares).filter(|&(_, share)| share < usual / 2.0);
    Some(ranks.map(|((recording, _), _)| recording.rank).collect_vec())
        .filter(|it| usual >= LEAST_ROUTINE && !it.is_empty())
}

/// The share of a history that its longest ending covers which had occurred before. A steady loop comes close to 1.
fn routine((recording, entries): History<'_>, detail: Detail) -> f64 {
    let mut known = std::collections::HashMap::new();
    let kinds = recording.calls.iter().enumerate().map(|(position, call)| match detail {
        Detail::WithSizes => position,
        Detail::Order => *known.entry((call.group, &call.operation, call.partner, call.stack)).or_insert(position),
    });
    let kinds = kinds.collect_vec();
    let backwards = entries.iter().rev().map(|entry| kinds[entry.call as usize]).collect_vec();
    longest_repeated_start(&backwards) as f64 / backwards.len().max(1) as f64
}

/// The length of the longest start that occurs again later. It is the largest of Knuth, Morris and Pratt's prefix function.
fn longest_repeated_start(items: &[usize]) -> usize {
    let mut matched = vec![0; items.len()];
    for end in 1..items.len() {
        let mut length = matched[end - 1];
        while length > 0 && items[end] != items[length] {
            length = matched[length - 1];
        }
        matched[end] = length + usize::from(items[end] == items[length]);
    }
    matched.into_iter().max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::longest_repeated_start;

    #[test]
    fn a_repeat_may_overlap_itself() {
        assert_eq!(longest_repeated_start(&[1, 2, 1, 2, 1, 2, 9]), 4);
        assert_eq!(longest_repeated_start(&[1, 1, 2, 1, 2, 1, 2]), 1);
        assert_eq!(longest_repeated_start(&[]), 0);
    }
}
