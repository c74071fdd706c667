//! Every cable of every host, as grids with a column for each host and a row for each rail.

use std::collections::HashMap;

use busbw_diagnose::finding::Site;
use busbw_model::{
    commonest,
    fabric::{Fabric, HostKind},
    hostlist,
};
use itertools::Itertools;
use maud::{Markup, html};

use super::{Mark, badge, clipped, px};
use crate::{fabric, terminal::printable};

/// With more hosts than this, the cells are small and only faulty hosts are named.
const MOST_NAMED: usize = 128;
const MOST_UNFOLDED: usize = 512;
/// Groups with a fault.
const MOST_ENLARGED: usize = 6;
const COLUMNS: usize = 32;
const MOST_KINDS: usize = 6;

struct Panel<'a> {
    graph: &'a Fabric,
    kind: &'a HostKind,
    hosts: &'a [usize],
    marks: Vec<(usize, Option<usize>, &'a Mark)>,
}

pub(super) fn draw(graph: &Fabric, marks: &[Mark]) -> Markup {
    let layout = &graph.layout;
    let on_hosts = marks.iter().filter_map(|mark| match mark.site {
        Site::Host { host, rail } => Some((host, (rail, mark))),
        _ => None,
    });
    let on_hosts: HashMap<_, Vec<_>> = on_hosts.into_group_map();
    let has_marks = |kind: usize| on_hosts.keys().any(|&host| layout.hosts[host].kind == kind);
    let kinds = layout.kinds.iter().enumerate().filter(|&(at, kind)| kind.is_compute || has_marks(at)).take(MOST_KINDS);
    html! {
        @for (at, kind) in kinds {
            @let order = layout.neighbours_in_order(at);
            h3 { (printable(&fabric::kind_words(graph, at, kind))) }
            @let panels = panels(graph, &order).into_iter().map(|hosts| {
                let own = hosts.iter().enumerate().flat_map(|(column, host)| {
                    on_hosts.get(host).into_iter().flatten().map(move |&(rail, mark)| (column, rail, mark))
                });
                Panel { graph, kind, hosts, marks: own.collect() }
            });
            (arranged(&panels.collect_vec(), order.len()))
        }
        @if !layout.hosts.is_empty() {
            p.faint { "Each square is one cable: a column is a host, and a row is a rail. Numbers refer to the repair list." }
        }
    }
}

/// Of many hosts, the groups with a fault come first and in full size, and the view of all is folded away.
fn arranged(panels: &[Panel<'_>], hosts: usize) -> Markup {
    let faulty = panels.iter().filter(|panel| !panel.marks.is_empty()).collect_vec();
    let all = html! { div.panels { @for panel in panels { (if hosts <= MOST_NAMED { panel.large() } else { panel.small() }) } } };
    if hosts <= MOST_NAMED || faulty.len() > MOST_ENLARGED {
        return all;
    }
    html! {
        div.panels { @for panel in &faulty { (panel.large()) } }
        details open[hosts <= MOST_UNFOLDED && faulty.is_empty()] {
            summary { "All " (hosts) " hosts, " @if faulty.is_empty() { "none with a faulty cable" } @else { "with no faulty cable but those above" } }
            (all)
        }
    }
}

/// Hosts that share their leaves stay together, and small sets of them share a panel.
fn panels<'a>(graph: &Fabric, order: &'a [usize]) -> Vec<&'a [usize]> {
    let groups = order.chunk_by(|&a, &b| graph.layout.first_leaf(a) == graph.layout.first_leaf(b));
    let mut sizes = Vec::<usize>::new();
    for size in groups.flat_map(|group| group.chunks(COLUMNS + COLUMNS / 4).map(<[_]>::len)) {
        let is_small = size <= 4 || order.len() > MOST_NAMED;
        match sizes.last_mut().filter(|last| is_small && **last + size <= COLUMNS) {
            Some(last) => *last += size,
            None => sizes.push(size),
        }
    }
    let mut rest = order;
    sizes.into_iter().filter_map(|size| rest.split_off(..size)).collect()
}

impl Panel<'_> {
    fn name(&self, column: usize) -> &str {
        let name = self.graph.layout.hosts[self.hosts[column]].name.as_str();
        name.split('.').next().unwrap_or(name)
    }

    /// The adapter, and its leaf if the panel's hosts share one.
    fn row_label(&self, rail: usize) -> String {
        let leaves = self.hosts.iter().filter_map(|&host| self.graph.layout.hosts[host].homes[rail]);
        let leaf = commonest(leaves).filter(|&(_, count)| count == self.hosts.len());
        let leaf = leaf.map(|(leaf, _)| format!(" → {}", clipped(&self.graph[leaf].name, 14))).unwrap_or_default();
        clipped(&fabric::adapter_name(&self.kind.rails[rail]), 12) + &leaf
    }

    fn large(&self) -> Markup {
        const CELL: f64 = 18.0;
        let labels = (0..self.kind.rails.len()).map(|rail| self.row_label(rail)).collect_vec();
        let left = 10.0 + 6.2 * labels.iter().map(|label| label.chars().count()).max().unwrap_or(0) as f64;
        let longest = (0..self.hosts.len()).map(|column| self.name(column).chars().count().min(14)).max().unwrap_or(0);
        let bottom = CELL * labels.len() as f64 + 2.0;
        let (width, height) = (left + CELL * self.hosts.len() as f64 + 4.0, bottom + 16.0 + 6.6 * longest as f64);
        html! {
            svg width=(px(width)) viewBox={ "0 0 " (px(width)) " " (px(height)) } role="img" aria-label="The cables of these hosts" {
                @for (rail, label) in labels.iter().enumerate() {
                    text.small x=(px(left - 6.0)) y=(px(CELL * rail as f64 + 14.0)) text-anchor="end" { (label) }
                }
                (self.cells(left, 2.0, CELL, 2.0))
                @for column in 0..self.hosts.len() {
                    @let class = if self.marks.iter().any(|it| it.0 == column) { "name" } else { "small" };
                    text class=(class) transform={ "translate(" (px(left + CELL * (column as f64 + 0.7))) " " (px(bottom + 6.0)) ") rotate(-60)" } text-anchor="end" {
                        (clipped(self.name(column), 14))
                    }
                }
                @for &(column, rail, mark) in &self.marks {
                    (badge(left + CELL * column as f64 + 8.0, CELL * rail.unwrap_or(0) as f64 + 10.0, mark))
                }
            }
        }
    }

    fn small(&self) -> Markup {
        const CELL: f64 = 6.0;
        const MARGIN: f64 = 6.0;
        let (columns, rows) = (self.hosts.len().max(COLUMNS) as f64, self.kind.rails.len() as f64);
        let (width, height) = (CELL * columns + 2.0 * MARGIN, CELL * rows + 2.0 * MARGIN);
        let names =
            |columns: &mut dyn Iterator<Item = usize>| hostlist::compress(columns.map(|column| self.name(column)));
        let all = Some(names(&mut (0..self.hosts.len()))).filter(|list| list.len() <= 30);
        let all = all.unwrap_or_else(|| format!("{} and {} more", self.name(0), self.hosts.len() - 1));
        let faulty = names(&mut self.marks.iter().map(|mark| mark.0).dedup());
        html! {
            figure style={ "width:" (px(width)) "px" } {
                svg width=(px(width)) viewBox={ "0 0 " (px(width)) " " (px(height)) } role="img" aria-label="The cables of these hosts" {
                    (self.cells(MARGIN, MARGIN, CELL, 1.0))
                    @for &(column, rail, mark) in &self.marks {
                        (badge(MARGIN + CELL * (column as f64 + 0.4), MARGIN + CELL * (rail.unwrap_or(0) as f64 + 0.4), mark))
                    }
                }
                figcaption {
                    (clipped(&all, 32))
                    @if let Some((.., mark)) = self.marks.first() { " " span class={ "mark " (mark.tone) } { (clipped(&faulty, 28)) } }
                }
            }
        }
    }

    /// Each run of cables is one dashed line, which keeps the page small.
    fn cells(&self, left: f64, top: f64, cell: f64, gap: f64) -> Markup {
        let row = |rail: usize| {
            let is_cabled = |&column: &usize| self.graph.layout.hosts[self.hosts[column]].on_rail(rail).is_some();
            let columns = (0..self.hosts.len()).filter(is_cabled).collect_vec();
            let y = px(top + cell * rail as f64 + (cell - gap) / 2.0);
            let run = |run: &[usize]| {
                format!("M{} {y}h{}", px(left + cell * run[0] as f64), px(cell * run.len() as f64 - gap))
            };
            columns.chunk_by(|a, b| a + 1 == *b).map(run).join("")
        };
        let rows = (0..self.kind.rails.len()).map(row).join("");
        html! { path.cells d=(rows) stroke-width=(cell - gap) stroke-dasharray={ (cell - gap) " " (gap) } {} }
    }
}
