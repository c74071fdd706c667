//! Tells which rank left its own routine. Where ranks disagree and no majority decides, that one is at fault.

use busbw_model::recording::{Entry, Recording};
use itertools::Itertools;

/// A rank's calls up to the moment in question.
pub type History<'a> = (&'a Recording, &'a [Entry]);

/// From this share of repeated calls on, a history is one steady loop.
const STEADY: f64 = 0.4;
/// A program that logs or saves now and then repeats only its last steps. Fewer calls than this show no routine.
const LEAST_REPEATED: usize = 6;

/// The minority whose last calls are new to them, while others repeat what they did before.
pub fn rule_breakers(histories: &[History<'_>]) -> Vec<u32> {
    // Sizes say most, but some programs change them in every step.
    [Detail::WithSizes, Detail::Order]
        .into_iter()
        .find_map(|detail| breakers(histories, detail, Routine::exists))
        .unwrap_or_default()
}

/// Those whose last call is one that they often make, but never after the calls that it follows now.
pub fn order_breakers(histories: &[History<'_>]) -> Vec<u32> {
    const OFTEN: usize = 3;
    let is_familiar = |(_, entries): &&History<'_>| {
        entries.last().is_some_and(|last| entries.iter().filter(|entry| entry.call == last.call).count() > OFTEN)
    };
    let breakers = breakers(histories, Detail::Order, Routine::is_steady).unwrap_or_default();
    let own = histories.iter().filter(|(recording, _)| breakers.binary_search(&recording.rank).is_ok());
    own.filter(is_familiar).map(|(recording, _)| recording.rank).collect()
}

pub fn all_keep_routine(histories: &[History<'_>]) -> bool {
    histories.iter().all(|&history| routine(history, Detail::Order).exists())
}

#[derive(Clone, Copy, PartialEq)]
enum Detail {
    WithSizes,
    Order,
}

/// The longest ending of a history that had occurred before.
#[derive(Clone, Copy)]
struct Routine {
    calls: usize,
    /// Of the whole history. A steady loop comes close to 1.
    share: f64,
}

impl Routine {
    fn is_steady(self) -> bool {
        self.share >= STEADY
    }

    fn exists(self) -> bool {
        self.is_steady() || self.calls >= LEAST_REPEATED
    }
}

fn breakers(histories: &[History<'_>], detail: Detail, is_enough: fn(Routine) -> bool) -> Option<Vec<u32>> {
    let routines = histories.iter().map(|&history| routine(history, detail)).collect_vec();
    let usual = *routines.iter().sorted_by(|a, b| a.share.total_cmp(&b.share)).nth(routines.len() / 2)?;
    let ranks = histories.iter().zip(routines).filter(|(_, own)| own.share < usual.share / 2.0);
    Some(ranks.map(|((recording, _), _)| recording.rank).collect_vec()).filter(|it| is_enough(usual) && !it.is_empty())
}

fn routine((recording, entries): History<'_>, detail: Detail) -> Routine {
    let mut known = std::collections::HashMap::new();
    let kinds = recording.calls.iter().enumerate().map(|(position, call)| match detail {
        Detail::WithSizes => position,
        Detail::Order => *known.entry((call.group, &call.operation, call.partner, call.stack)).or_insert(position),
    });
    let kinds = kinds.collect_vec();
    let backwards = entries.iter().rev().map(|entry| kinds[entry.call as usize]).collect_vec();
    let calls = longest_repeated_start(&backwards);
    Routine { calls, share: calls as f64 / backwards.len().max(1) as f64 }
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
