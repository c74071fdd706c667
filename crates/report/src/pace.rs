//! The words and tables for a job's steps, in every format.

use busbw_diagnose::pace::{Evidence, Pace, RankPace, Reference, Split, Standing, Transfer, needs, rate};
use itertools::Itertools;

use crate::words::count;

/// Up to this many ranks, each has a row.
const MOST_ROWS: usize = 8;
const MOST_TRANSFERS: usize = 4;

/// The names of the parts of a step, in the order of [`Split::parts`]. A part that the evidence cannot show has none.
pub fn part_names(pace: &Pace) -> [Option<&'static str>; 4] {
    let has_kernels =
        pace.evidence == Evidence::Traces && pace.ranks.iter().any(|it| it.split.is_some_and(|it| it.idle.0 > 0.0));
    let own = if has_kernels { "computing" } else { "own work" };
    [Some(own), has_kernels.then_some("GPU idle"), Some("waiting"), Some("transfer")]
}

/// `A step takes 218 ms, from 5 steps in the traces of 4 ranks.`
pub fn introduction(pace: &Pace) -> String {
    let files = match pace.evidence {
        Evidence::Traces => "traces",
        Evidence::TimedDumps | Evidence::UntimedDumps => "dumps",
        Evidence::Inspector => "inspector's records",
    };
    let (steps, ranks) = (count(pace.steps, "step"), count(pace.ranks.len(), "rank"));
    let limit = match pace.evidence {
        Evidence::UntimedDumps => {
            let how = needs::durations().probe;
            format!(" They do not time the calls, so they cannot show a slow GPU or link; for that, {how}.")
        }
        _ if pace.unseen().next().is_some() => " Waiting for a rank without a file counts as transfer.".to_owned(),
        _ => String::new(),
    };
    format!("A step takes {}, from {steps} in the {files} of {ranks}.{limit}", pace.step)
}

/// All ranks of a small job. Of a large one, the stragglers and those that wait least.
pub fn notable(pace: &Pace, most: usize) -> Vec<&RankPace> {
    let stragglers = pace.stragglers.iter().filter_map(|it| pace.rank(it.rank));
    let waiting = |rank: &RankPace| rank.split.map_or(0.0, |it| it.waiting.0);
    let others = pace.ranks.iter().k_smallest_by(most, |a, b| waiting(a).total_cmp(&waiting(b)));
    let count = if pace.ranks.len() <= most { most } else { (pace.stragglers.len() + 2).min(most) };
    stragglers.chain(others).unique_by(|it| it.rank).take(count).sorted_by_key(|it| it.rank).collect()
}

/// `rank 2`, or `rank 2, late`.
pub fn label(pace: &Pace, rank: u32) -> String {
    let is_late = pace.has_enough_steps() && pace.stragglers.iter().any(|it| it.rank == rank);
    format!("rank {rank}{}", if is_late { ", late" } else { "" })
}

/// The headings, then a row for each notable rank and one for the median. Empty if calls are not timed.
pub fn table(pace: &Pace) -> Vec<Vec<String>> {
    let Some(usual) = pace.usual_split() else { return Vec::new() };
    let names = part_names(pace);
    let row = |(label, split): (String, Split)| {
        let parts = names.iter().zip(split.parts()).filter(|(name, _)| name.is_some());
        [label]
            .into_iter()
            .chain(parts.map(|(_, time)| format!("{time} {:>3.0}%", 100.0 * time.0 / split.total().0.max(1.0))))
            .collect()
    };
    let ranks = notable(pace, MOST_ROWS).into_iter().filter_map(|it| Some((label(pace, it.rank), it.split?)));
    let median = (pace.ranks.len() > MOST_ROWS).then(|| ("median".to_owned(), usual));
    let headings = [""].into_iter().chain(names.into_iter().flatten()).map(str::to_owned).collect();
    [headings].into_iter().chain(ranks.chain(median).map(row)).collect()
}

/// A sentence for each kind of group that no finding speaks of.
pub fn transfers(pace: &Pace) -> Vec<String> {
    let sentence = |transfer: &Transfer| {
        let judgement = match (transfer.reference, transfer.standing) {
            (Some((Reference::Prediction, predicted)), Standing::Sound) => {
                format!(", which is fine beside the predicted {predicted}")
            }
            (Some((Reference::Prediction, predicted)), _) => {
                format!(", where {predicted} is predicted for an idle machine")
            }
            _ => String::new(),
        };
        format!(
            "In {}, {} of {} reaches {}{judgement}. Its transfers cost {} of a step.",
            transfer.name(),
            transfer.collective,
            transfer.size,
            rate(transfer.busbw),
            pace.percent(transfer.cost)
        )
    };
    pace.transfers.iter().filter(|it| it.standing != Standing::Slow).take(MOST_TRANSFERS).map(sentence).collect()
}
