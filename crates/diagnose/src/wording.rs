//! Phrases that findings share.

use itertools::Itertools;

/// `a`, `a and b`, or `a, b, c and 5 more`.
pub fn listing(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 4;
    let items = items.into_iter().map(|item| item.to_string()).unique().collect_vec();
    match &items[..] {
        [] => String::new(),
        [only] => only.clone(),
        [first @ .., last] if items.len() <= SHOWN => format!("{} and {last}", first.join(", ")),
        _ => format!("{} and {} more", items[..SHOWN - 1].join(", "), items.len() - SHOWN + 1),
    }
}

/// `1 run` or `2 runs`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `12%`, with a decimal below one per cent.
pub fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share < 0.0095), 100.0 * share)
}
