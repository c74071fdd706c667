//! Orders and majorities that several crates need.

use std::cmp::Ordering;

/// Puts `n2` before `n10`.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    fn pieces(name: &str) -> impl Iterator<Item = (usize, &[u8])> {
        let pieces = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        pieces.map(|piece| (if piece[0].is_ascii_digit() { piece.len() } else { 0 }, piece))
    }
    pieces(a).cmp(pieces(b))
}

/// The value that comes most often, and how often. Of equally common ones, the greatest.
pub fn commonest<T: Ord + Clone>(values: impl IntoIterator<Item = T>) -> Option<(T, usize)> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable();
    values.chunk_by(|a, b| a == b).max_by_key(|run| run.len()).map(|run| (run[0].clone(), run.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_names_count_as_numbers_and_a_tie_goes_to_the_greater() {
        assert!(natural_order("n2", "n10").is_lt() && natural_order("a10", "b2").is_lt());
        assert_eq!(commonest([4, 16, 4, 16, 8]), Some((16, 2)));
    }
}
