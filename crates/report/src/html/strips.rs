//! Each rank's step as a strip of computing, idling, waiting and transfer.

use busbw_diagnose::pace::{Pace, RankPace, Split};
use itertools::Itertools;
use maud::{Markup, html};

use super::{figure, figures_table, prose};
use crate::{pace, words::count};

const WIDTH: f64 = 880.0;
const LABELS: f64 = 130.0;
/// Up to this many ranks, each has a strip with its label.
const MOST_LABELLED: usize = 32;
/// Of more, so many notable ones have.
const MOST_NOTABLE: usize = 10;
/// The ranks of a large job share this many thin strips.
const THIN_STRIPS: usize = 128;
const THIN: f64 = 3.0;
const LABELLED: f64 = 22.0;
const THIN_STRIPS_FOR_EACH_LABEL: usize = 16;
/// Waiting is pale and transfer dark, so that they differ without colour too.
const FILLS: [&str; 4] = ["var(--accent)", "var(--warning)", "var(--shade)", "var(--ink)"];

pub(super) fn section(pace: &Pace) -> Markup {
    let table = pace::table(pace);
    html! {
        h2 { "Steps" }
        p { (prose(&pace::introduction(pace))) }
        @if let Some((headings, rows)) = table.split_first() {
            (labelled(pace))
            @if pace.ranks.len() > MOST_LABELLED { (overview(pace)) }
            details {
                summary { "The figures" }
                (figures_table(&headings.iter().map(String::as_str).collect_vec(), rows.to_vec()))
            }
        }
        @for sentence in pace::transfers(pace) { p { (prose(&sentence)) } }
    }
}

fn labelled(pace: &Pace) -> Markup {
    let is_small = pace.ranks.len() <= MOST_LABELLED;
    let ranks = pace::notable(pace, if is_small { MOST_LABELLED } else { MOST_NOTABLE });
    let ranks = ranks.into_iter().filter_map(|it| Some((pace::label(pace, it.rank), it.split?)));
    let rows = ranks.chain(pace.usual_split().filter(|_| !is_small).map(|it| ("median".to_owned(), it))).collect_vec();
    let top = |row: usize| LABELLED * (row as f64 + 1.4);
    let drawing = html! {
        svg viewBox={ "0 0 " (WIDTH) " " (top(rows.len())) } role="img" aria-label="Each rank's step, in parts" {
            @for (at, (name, fill)) in pace::part_names(pace).into_iter().zip(FILLS).filter_map(|(name, fill)| Some((name?, fill))).enumerate() {
                @let left = LABELS + 110.0 * at as f64;
                rect x=(left) y="4" width="12" height="12" fill=(fill) stroke="var(--wire)" {}
                text x=(left + 18.0) y="14" { (name) }
            }
            @for (row, (label, split)) in rows.iter().enumerate() {
                text.name[label.ends_with("late")] x=(LABELS - 8.0) y=(top(row) + 13.0) text-anchor="end" { (label) }
                (strip(pace, label, *split, top(row), LABELLED - 4.0))
            }
        }
    };
    let scope = if is_small { "each rank" } else { "the ranks that wait least" };
    figure(drawing, &format!("The mean step of {scope}. A straggler hardly waits, and all others wait for it."))
}

/// Where ranks share a strip, it shows the one that waits least, so that a single straggler is never averaged away.
fn overview(pace: &Pace) -> Markup {
    let each = pace.ranks.len().div_ceil(THIN_STRIPS);
    let late = pace.stragglers.iter().map(|it| it.rank).filter(|_| pace.has_enough_steps()).sorted().collect_vec();
    let is_late = |rank: &RankPace| late.binary_search(&rank.rank).is_ok();
    let waiting = |rank: &RankPace| (!is_late(rank), rank.split.map_or(0, |it| it.waiting.0 as u64));
    let rows =
        pace.ranks.chunks(each).filter_map(|ranks| Some((ranks[0].rank, ranks.iter().min_by_key(|it| waiting(it))?)));
    let top = |row: usize| 8.0 + THIN * row as f64;
    let drawing = html! {
        svg viewBox={ "0 0 " (WIDTH) " " (top(pace.ranks.len().div_ceil(each)) + 8.0) } role="img" aria-label="The steps of all ranks" {
            @for (row, (first, shown)) in rows.enumerate() {
                @if row % THIN_STRIPS_FOR_EACH_LABEL == 0 {
                    text.small x=(LABELS - 20.0) y=(top(row) + 5.0) text-anchor="end" { "rank " (first) }
                }
                @if is_late(shown) { path d={ "M" (LABELS - 14.0) " " (top(row) - 3.5) "l11 5l-11 5z" } fill="var(--bad)" {} }
                @if let Some(split) = shown.split { (strip(pace, &format!("rank {}", shown.rank), split, top(row), THIN)) }
            }
        }
    };
    let shared = (each > 1).then(|| format!(" Each strip stands for {each}, and shows the one that waits least."));
    let marks = if late.is_empty() { "" } else { " An arrow marks a straggler." };
    figure(drawing, &format!("All {}, in order.{}{marks}", count(pace.ranks.len(), "rank"), shared.unwrap_or_default()))
}

fn strip(pace: &Pace, label: &str, split: Split, top: f64, height: f64) -> Markup {
    let scale = (WIDTH - LABELS) / split.total().max(pace.step).0;
    let named = pace::part_names(pace).into_iter().zip(split.parts()).zip(FILLS);
    let parts = named.filter_map(|((name, time), fill)| Some((name?, time, fill))).collect_vec();
    let lefts = parts.iter().scan(LABELS, |left, (_, time, _)| Some(std::mem::replace(left, *left + time.0 * scale)));
    html! {
        g shape-rendering="crispEdges" {
            title { (label) ": " (parts.iter().map(|(name, time, _)| format!("{name} {time}")).join(", ")) }
            @for ((_, time, fill), left) in parts.iter().zip(lefts) {
                rect x=(format!("{left:.1}")) y=(top) width=(format!("{:.1}", time.0 * scale)) height=(height) fill=(fill) {}
            }
        }
    }
}
