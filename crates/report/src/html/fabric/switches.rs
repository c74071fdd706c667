//! The tiers of switches. A few are drawn with their names and links, and many as marks with a band for each pod.

use std::collections::HashMap;

use busbw_diagnose::finding::Site;
use busbw_model::fabric::{Fabric, NodeId};
use itertools::Itertools;
use maud::{Markup, html};

use super::{Mark, badge, clipped, px};
use crate::{fabric, terminal::printable};

const WIDTH: f64 = 880.0;
const LEFT: f64 = 84.0;
const ROW: f64 = 104.0;
const BOX: f64 = 26.0;
/// More pairs of switches than this are no lines to follow.
const MOST_LINES: usize = 160;
/// Further tiers are those of a mesh, and are not drawn.
const MOST_TIERS: usize = 5;
/// More names beside their marks would run into each other.
const MOST_CALLOUTS: usize = 5;
const CHARACTER: f64 = 6.6;

#[derive(Clone, Copy)]
struct Spot {
    x: f64,
    y: f64,
    width: f64,
}

pub(super) fn caption(graph: &Fabric) -> &'static str {
    match pairs(graph).len() {
        0 => "No links between switches are known.",
        1..=MOST_LINES => {
            "A line is all cables between two switches. Below each leaf is its bandwidth down to its bandwidth up."
        }
        _ => {
            "Each mark is a switch, a band is all cables from one pod to the tier above, and a dashed line is a faulty or absent one. Ratios are bandwidth down to bandwidth up."
        }
    }
}

/// Each two switches that are joined, the lower first.
fn pairs(graph: &Fabric) -> Vec<(NodeId, NodeId)> {
    let trunks = graph.each_cable().filter(|&(id, _)| graph.joins_switches(id));
    trunks.map(|(_, cable)| cable.ends.map(|end| graph[end].node).into()).unique().collect()
}

pub(super) fn draw(graph: &Fabric, marks: &[Mark]) -> Markup {
    let mut tiers = fabric::tiers(graph);
    tiers.truncate(MOST_TIERS);
    let top_of = |tier: usize| 14.0 + ROW * (tiers.len() - 1 - tier) as f64;
    let pods = tiers
        .iter()
        .map(|row| row.chunk_by(|&a, &b| fabric::pod_of(graph, a) == fabric::pod_of(graph, b)).collect_vec())
        .collect_vec();
    let spots: HashMap<_, _> = pods.iter().enumerate().flat_map(|(tier, pods)| spread(pods, top_of(tier))).collect();
    let pairs = pairs(graph);
    let faulty = marks.iter().filter_map(|mark| match mark.site {
        Site::Uplink { from, to } => Some((mark, from, *spots.get(&from)?, to.and_then(|to| spots.get(&to).copied()))),
        _ => None,
    });
    let faulty = faulty.unique_by(|&(mark, _, _, to)| (mark.number, mark.site, to.is_some())).collect_vec();
    let badges = faulty.iter().unique_by(|&&(mark, from, ..)| (mark.number, from)).into_group_map_by(|it| it.1);
    let has_slanted_names = tiers[0].first().is_some_and(|leaf| (14.0..44.0).contains(&spots[leaf].width));
    let height = top_of(0) + BOX + if has_slanted_names { 84.0 } else { 40.0 };
    html! {
        svg viewBox={ "0 0 " (WIDTH) " " (height) } role="img" aria-label="The fabric's switches, tier by tier" {
            @if pairs.len() <= MOST_LINES {
                path.wire d=(pairs.iter().filter_map(|(a, b)| Some(wire(*spots.get(a)?, *spots.get(b)?))).join("")) {}
            } @else {
                g.bundle { @for pod in pods.iter().flatten() { (band(graph, pod, &spots)) } }
            }
            @for &(mark, _, from, to) in &faulty {
                @let to = to.unwrap_or(Spot { y: from.y - BOX - 30.0, ..from });
                path class={ "broken " (mark.tone) } d=(wire(from, to)) { title { (mark.words) } }
            }
            @for (tier, row) in tiers.iter().enumerate() {
                text.name x="0" y=(px(top_of(tier) + 17.0)) { (clipped(&fabric::tier_words(graph, tier, row.len()), 12)) }
                @for &switch in row { (switch_box(graph, switch, spots[&switch], badges.get(&switch).map(|own| own[0].0))) }
            }
            @for pod in pods[0].iter().filter(|pod| spots[&pod[0]].width < 14.0) { (pod_label(graph, pod, &spots)) }
            @for (_, own) in badges.iter().sorted_by_key(|(switch, _)| **switch) {
                @for (at, (mark, _, spot, _)) in own.iter().take(3).enumerate() { (badge(spot.x, spot.y - 11.0 - 17.0 * at as f64, mark)) }
                @if badges.len() <= MOST_CALLOUTS && own[0].2.width < 44.0 { (callout(graph, own[0].1, own[0].2)) }
            }
        }
    }
}

/// The name of a faulty switch that is too small to hold it.
fn callout(graph: &Fabric, switch: NodeId, Spot { x, y, .. }: Spot) -> Markup {
    let (x, anchor) = if x > WIDTH - 180.0 { (x - 11.0, "end") } else { (x + 11.0, "start") };
    let ratio = fabric::ratio(&graph.capacity(switch)).unwrap_or_default();
    html! { text.name.halo x=(px(x)) y=(px(y - 7.0)) text-anchor=(anchor) { (clipped(&graph[switch].name, 14)) " " (ratio) } }
}

/// One row's switches, with a gap between pods.
fn spread(pods: &[&[NodeId]], y: f64) -> Vec<(NodeId, Spot)> {
    let (room, count) = (WIDTH - LEFT - 10.0, pods.iter().map(|pod| pod.len()).sum::<usize>() as f64);
    let gap = (room / 8.0 / pods.len() as f64).min(14.0);
    let slot = (room - gap * (pods.len() - 1) as f64) / count;
    let width = if slot >= 3.0 { (slot * 0.88).min(120.0) } else { slot };
    let numbered =
        pods.iter().enumerate().flat_map(|(pod, switches)| switches.iter().map(move |&switch| (pod, switch)));
    let spot = |(at, (pod, switch)): (usize, (usize, NodeId))| {
        (switch, Spot { x: LEFT + slot * (at as f64 + 0.5) + gap * pod as f64, y, width })
    };
    numbered.enumerate().map(spot).collect()
}

fn wire(lower: Spot, upper: Spot) -> String {
    let [from, to] = [lower.x, upper.x].map(px);
    match lower.y == upper.y {
        true => format!(
            "M{from} {0}Q{1} {2} {to} {0}",
            px(lower.y),
            px(f64::midpoint(lower.x, upper.x)),
            px(lower.y - 26.0)
        ),
        false => format!("M{from} {}L{to} {}", px(lower.y), px(upper.y + BOX)),
    }
}

fn extent(spots: impl Iterator<Item = Spot>) -> Option<(f64, f64, f64)> {
    let (left, right) = spots.minmax_by(|a, b| a.x.total_cmp(&b.x)).into_option()?;
    Some((left.x - left.width / 2.0, right.x + right.width / 2.0, left.y))
}

fn band(graph: &Fabric, pod: &[NodeId], spots: &HashMap<NodeId, Spot>) -> Markup {
    let above = pod.iter().flat_map(|&switch| graph.uplinks_of(switch)).filter_map(|link| spots.get(&link.to).copied());
    let Some(((left, right, y), (from, to, top))) = extent(pod.iter().map(|switch| spots[switch])).zip(extent(above))
    else {
        return html! {};
    };
    let corners =
        [(left, y), (right, y), (to, top + BOX), (from, top + BOX)].map(|(x, y)| format!("{},{}", px(x), px(y)));
    html! { polygon points=(corners.join(" ")) {} }
}

fn switch_box(graph: &Fabric, switch: NodeId, Spot { x, y, width }: Spot, mark: Option<&Mark>) -> Markup {
    let (name, capacity) = (&graph[switch].name, graph.capacity(switch));
    let ratio = fabric::ratio(&capacity).unwrap_or_default();
    let is_leaf = graph.layout.tier(switch) == Some(0);
    let class = match mark {
        Some(mark) => format!("box struck {}", mark.tone),
        None => (if width < 6.0 { "cell" } else { "box" }).to_owned(),
    };
    html! {
        rect class=(class) x=(px(x - width / 2.0)) y=(px(y)) width=(format!("{width:.2}")) height=(BOX) rx=[(width >= 14.0).then_some(3)] {
            @if width >= 3.0 { title { (printable(name)) ": " (capacity.links_down) " down, " (capacity.links_up) " up" } }
        }
        @if width >= 44.0 {
            text x=(px(x)) y=(px(y + 17.0)) text-anchor="middle" { (clipped(name, (width / CHARACTER) as usize)) }
            @if is_leaf { text.small x=(px(x)) y=(px(y + BOX + 15.0)) text-anchor="middle" { (ratio) } }
        } @else if width >= 14.0 && is_leaf {
            text.small transform={ "translate(" (px(x + 4.0)) " " (px(y + BOX + 8.0)) ") rotate(-55)" } text-anchor="end" {
                (clipped(name, 9)) " " (ratio)
            }
        }
    }
}

/// Below leaves that are too many to name: how many, and their usual ratio.
fn pod_label(graph: &Fabric, pod: &[NodeId], spots: &HashMap<NodeId, Spot>) -> Markup {
    let Some((left, right, y)) = extent(pod.iter().map(|switch| spots[switch])) else { return html! {} };
    let ratio = busbw_model::commonest(pod.iter().filter_map(|&leaf| fabric::ratio(&graph.capacity(leaf))));
    let names = [pod[0], pod[pod.len() - 1]].map(|leaf| &*graph[leaf].name).into_iter().dedup().join(" to ");
    let is_too_long = names.chars().count() as f64 * CHARACTER > right - left;
    let names = if is_too_long { graph[pod[0]].name.to_string() } else { names };
    let lines = [names, ratio.map(|(ratio, _)| ratio).unwrap_or_default()];
    let fitting = lines.iter().filter(|line| line.chars().count() as f64 * CHARACTER <= right - left + 6.0);
    html! {
        @for (at, line) in fitting.enumerate() {
            text.small x=(px(f64::midpoint(left, right))) y=(px(y + BOX + 15.0 + 14.0 * at as f64)) text-anchor="middle" { (printable(line)) }
        }
    }
}
