//! Who waited for whom in a job that stopped: the steps from the cause outwards, and every rank as a square.

use std::fmt::Write;

use busbw_diagnose::hang::{Chain, Link};
use busbw_model::{Cluster, RankList};
use itertools::Itertools;
use maud::{Markup, html};

use super::figure;
use crate::{terminal::printable, words::count};

const WIDTH: f64 = 880.0;
/// Room for the label of each row.
const MARGIN: f64 = 110.0;
const LARGEST_CELL: f64 = 44.0;
const SMALLEST_NUMBERED_CELL: f64 = 23.0;
const ROW_OF_TEXT: f64 = 16.0;
const MOST_NAMED: usize = 6;

pub fn section(cluster: &Cluster, chain: &Chain) -> Markup {
    let caption = "Each square is a rank, in the order of their numbers.";
    html! {
        h2 { "Who waits for whom" }
        (steps(cluster, chain))
        (figure(grid(cluster, chain), caption))
    }
}

/// The class that colours the ranks at one distance from the cause.
fn shade(distance: u32) -> &'static str {
    ["waits-near", "waits-next"].get(distance as usize).unwrap_or(&"waits-far")
}

fn steps(cluster: &Cluster, chain: &Chain) -> Markup {
    let rest = [
        ("waits-idle", &chain.idle, "in no call"),
        (
            "waits-unheard",
            &chain.unrecorded,
            if chain.is_from_dumps { "with no dump" } else { "with no timeout in the log" },
        ),
    ];
    html! {
        ol.chain {
            @if !chain.guilty.is_empty() {
                li { div.step.waits-guilty { b { "At fault" } p { (named(cluster, &chain.guilty)) } } }
            }
            @for step in chain.links.chunk_by(|a, b| a.distance == b.distance) {
                li { @for each in step { (link(chain, each)) } }
            }
        }
        @for (class, ranks, what) in rest.into_iter().filter(|(_, ranks, _)| !ranks.is_empty()) {
            p.faint { span class={ "swatch " (class) } {} (count(ranks.len(), "rank")) " " (what) ": " (numbers(ranks)) }
        }
    }
}

fn link(chain: &Chain, link: &Link) -> Markup {
    let whom = match link.distance {
        0 if chain.guilty.is_empty() || !chain.is_from_dumps => "",
        0 if chain.guilty.len() == 1 => " for it",
        Chain::LAST_DISTANCE.. => " further back",
        _ => " for those",
    };
    let groups = match (link.description.as_deref().filter(|&it| it != "default_pg"), link.group_count) {
        (Some(description), 1) => format!(" of group {description}"),
        (Some(description), groups) => format!(" of {groups} {description} groups"),
        (None, 1) => String::new(),
        (None, groups) => format!(" of {groups} groups"),
    };
    html! {
        div class={ "step " (shade(link.distance)) } {
            b { (count(link.ranks.len(), "rank")) @if link.ranks.len() == 1 { " waits" } @else { " wait" } (whom) }
            p { "in " (printable(link.operation.as_deref().unwrap_or("several kinds of call"))) (printable(&groups)) }
            @if let Some(code) = &link.own_code { p { code { (printable(&code.to_string())) } } }
            p.faint { (numbers(&link.ranks)) }
        }
    }
}

fn first_few(items: impl Iterator<Item = String>, all: usize) -> String {
    let more = all.checked_sub(MOST_NAMED).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
    items.take(MOST_NAMED).join(", ") + &more.unwrap_or_default()
}

fn numbers(ranks: &RankList) -> String {
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", first_few(ranks.iter().map(|rank| rank.to_string()), ranks.len()))
}

fn host(cluster: &Cluster, rank: u32) -> Option<String> {
    Some(printable(cluster.job.places.get(&rank)?.host.as_ref()?.as_str()))
}

fn named(cluster: &Cluster, ranks: &RankList) -> String {
    let name = |rank| format!("rank {rank}{}", host(cluster, rank).map(|it| format!(" on {it}")).unwrap_or_default());
    first_few(ranks.iter().map(name), ranks.len())
}

struct Grid {
    columns: u32,
    cell: f64,
}

impl Grid {
    /// Rows are powers of two, so that hosts and tensor groups line up.
    fn of(rank_count: u32) -> Self {
        let columns = (4 * rank_count).isqrt().next_power_of_two().max(8);
        Self { columns, cell: ((WIDTH - MARGIN - 12.0) / f64::from(columns)).min(LARGEST_CELL) }
    }

    fn corner(&self, rank: u32) -> (f64, f64) {
        (MARGIN + self.cell * f64::from(rank % self.columns), 12.0 + self.cell * f64::from(rank / self.columns))
    }

    fn centre(&self, rank: u32) -> (String, String) {
        let (x, y) = self.corner(rank);
        (format!("{:.1}", x + self.cell / 2.0), format!("{:.1}", y + self.cell / 2.0))
    }

    /// One outline for all of them. Squares too small to tell apart are joined along their rows.
    fn path(&self, ranks: &RankList) -> String {
        let gap = if self.cell >= 5.0 { (self.cell / 12.0).max(1.0) } else { 0.0 };
        let runs = ranks.iter().map(|rank| (rank, 1)).coalesce(|(first, length), next| {
            let continues = gap == 0.0 && next.0 == first + length && !next.0.is_multiple_of(self.columns);
            if continues { Ok((first, length + 1)) } else { Err(((first, length), next)) }
        });
        runs.fold(String::new(), |mut path, (first, length)| {
            let ((x, y), height) = (self.corner(first), self.cell - gap);
            let width = self.cell * f64::from(length) - gap;
            let _ = write!(path, "M{:.1} {:.1}h{width:.1}v{height:.1}h-{width:.1}z", x + gap / 2.0, y + gap / 2.0);
            path
        })
    }
}

fn grid(cluster: &Cluster, chain: &Chain) -> Markup {
    let grid = Grid::of(chain.rank_count);
    let rows = chain.rank_count.div_ceil(grid.columns);
    let links = chain.links.iter().map(|link| (shade(link.distance), &link.ranks));
    let others = [("waits-idle", &chain.idle), ("waits-unheard", &chain.unrecorded), ("waits-guilty", &chain.guilty)];
    let labelled_rows = (0..rows).step_by(((ROW_OF_TEXT / grid.cell).ceil() as usize).next_power_of_two());
    let label = |first: u32| {
        let row = first..chain.rank_count.min(first + grid.columns);
        let host = row.map(|rank| host(cluster, rank)).all_equal_value().ok().flatten();
        host.filter(|name| name.len() < 15).unwrap_or_else(|| format!("rank {first}"))
    };
    html! {
        svg viewBox=(format!("0 0 {WIDTH} {:.0}", grid.cell * f64::from(rows) + 24.0)) role="img" aria-label="The state of each rank" {
            @for (class, ranks) in links.chain(others) {
                g class=(class) {
                    path d=(grid.path(ranks)) {}
                    @for rank in ranks.iter().filter(|_| grid.cell >= SMALLEST_NUMBERED_CELL) {
                        @let (x, y) = grid.centre(rank);
                        text x=(x) y=(y) dy="4" text-anchor="middle" { (rank) }
                    }
                }
            }
            @for first in labelled_rows.map(|row| row * grid.columns) {
                text.small x=(MARGIN - 12.0) y=(grid.centre(first).1) dy="4" text-anchor="end" { (label(first)) }
            }
            @for rank in chain.guilty.iter().take(4 * MOST_NAMED).filter(|_| grid.cell < SMALLEST_NUMBERED_CELL) {
                @let (x, y) = grid.centre(rank);
                circle.marker cx=(x) cy=(y) r="10" {}
            }
        }
    }
}
