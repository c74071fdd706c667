//! The report on a cluster. It stays one page for a thousand nodes by showing all of them small, and only the bad ones in full.

use busbw_diagnose::{
    acceptance::{Acceptance, Item, Level, NodeReport, Status},
    finding::{ComponentKind, Confidence, Finding, Suspicion},
};
use itertools::Itertools;
use maud::{Markup, html};

use super::{
    cards,
    chart::{Chart, Line},
    doctor, figure, figures_table,
    heat_map::{Cell, heat_map},
    page, prose,
};
use crate::{
    ClusterReport, answer, fleet_answer,
    pair_matrix::PairMatrix,
    terminal::printable,
    words::{self, count, host_list, shell_word},
};

const MOST_LISTED: usize = 60;
/// With more nodes, the tiles lose their names.
const MOST_NAMED: usize = 64;
const MOST_IN_MATRIX: usize = 26;

pub fn cluster(whole: ClusterReport<'_>) -> String {
    let report = whole.acceptance;
    let findings = report.diagnosis.findings.iter().filter(|it| it.suspicion.is_none()).cloned().collect_vec();
    let with = |status| report.nodes.iter().filter(|node| node.status == status).count();
    let (paths, parts): (Vec<_>, Vec<_>) =
        report.suspects().partition(|(_, it)| it.component.kind() == ComponentKind::Path);
    let body = html! {
        p { strong { (prose(&fleet_answer::summary(report))) } }
        @if let Some(step) = fleet_answer::next_step(report) { p { strong { "Do: " } (prose(&step)) } }
        (cards([("pass", Status::Pass), ("warn", Status::Warn), ("fail", Status::Fail)].map(|(label, status)| {
            (label, Some(with(status).to_string()), "nodes", format!("of {}", report.nodes.len()))
        })))
        @if !report.exclude.is_empty() { p { "For Slurm: " code { "--exclude=" (shell_word(&words::exclusion(report))) } } }
        h2 { "Checklist" }
        table.rows.stacked { @for check in &report.checklist { tr { td { (mark(check.status)) } td { (check.title) } td.faint { (prose(&check.detail)) } } } }
        @if !report.levels.is_empty() { h2 { "Bus bandwidth, GB/s" } (levels(&report.levels)) }
        h2 { "Nodes" }
        (nodes(report))
        (super::fabric::section(&whole.cluster.fabric, &report.diagnosis.findings))
        @if report.suspects().next().is_some() {
            h2 { "Suspects" }
            @for part in parts.iter().take(MOST_LISTED) { (suspect(*part)) }
            @if parts.len() > MOST_LISTED { p.faint { (parts.len() - MOST_LISTED) " more are in the JSON report." } }
            @if !paths.is_empty() { (bad_paths(&paths)) }
        }
        @for run in report.next_runs.iter().take(MOST_LISTED) { p { b { "Run next: " } (printable(&host_list(&run.hosts))) " " (prose(&run.purpose)) } }
        (matrix(report))
        @if !findings.is_empty() { (doctor::findings(&findings)) }
        (inputs(whole))
    };
    page(
        "Cluster acceptance",
        &format!("{}, {}", count(report.nodes.len(), "node"), count(report.runs, "run")),
        Some(report.diagnosis.verdict),
        body,
    )
}

/// A colour, a sign that says the same without it, and the word.
fn look(status: Status) -> (&'static str, &'static str, &'static str) {
    match status {
        Status::Pass => ("good", "✓", "pass"),
        Status::Warn => ("warning", "▲", "warn"),
        Status::Fail => ("bad", "✕", "fail"),
        Status::Unchecked => ("unknown", "–", "not checked"),
    }
}

fn mark(status: Status) -> Markup {
    let (tone, sign, word) = look(status);
    html! { span class={ "mark " (tone) } { (sign) " " (word) } }
}

fn levels(levels: &[Level]) -> Markup {
    let row = |level: &Level| {
        let low = if level.status == Status::Fail { "✕ low" } else { "" };
        words::level(level).into_iter().chain([low.to_owned()]).collect()
    };
    html! {
        @for alike in levels[..levels.len().min(MOST_LISTED)].chunk_by(|a, b| a.gpu == b.gpu) {
            @if let Some(gpu) = &alike[0].gpu { p.faint { (printable(gpu)) } }
            (figures_table(&["collective", "nodes x GPUs", "size", "runs", "typical", "slowest", "predicted", "floor", ""], alike.iter().map(row)))
        }
    }
}

/// The unread inputs are never cut short.
fn inputs(report: ClusterReport<'_>) -> Markup {
    let (unread, gaps) = (answer::unread(report.cluster), fleet_answer::further_gaps(report));
    let remarks = fleet_answer::input_remarks(report, false);
    html! {
        @if !(unread.is_empty() && gaps.is_empty() && remarks.is_empty()) { h2 { "What was not judged" } }
        @for line in &unread { p { b { "Unread: " } (prose(line)) } }
        @for gap in &gaps { p { b { "Not shown: " } (prose(gap)) } }
        @for remark in remarks.iter().take(MOST_LISTED) { p.faint { (prose(remark)) } }
    }
}

fn suspect((finding, suspicion): (&Finding, &Suspicion)) -> Markup {
    let (tone, sign, _) = look(if finding.confidence == Confidence::Possible { Status::Warn } else { Status::Fail });
    let kind = suspicion.component.kind();
    html! {
        article class=(tone) {
            p.label { span.mark { (sign) " " (kind.to_string()) } " · " (finding.confidence) }
            h3 { (prose(&finding.message)) }
            @for note in &finding.notes { p { (prose(note)) } }
            (doctor::quotes(&finding.evidence))
            dl {
                @if kind == ComponentKind::Switch { dt { "Below it" } dd { (printable(&host_list(finding.participants()))) } }
                (fixes(finding))
            }
        }
    }
}

fn fixes(finding: &Finding) -> Markup {
    html! { @for fix in &finding.fix { dt { "Fix" } dd { (prose(&fix.action)) } } }
}

fn bad_paths(paths: &[(&Finding, &Suspicion)]) -> Markup {
    html! {
        article.bad {
            p.label { span.mark { "✕ path" } }
            h3 { (count(paths.len(), "bad pair")) ", whose nodes are fine with other partners" }
            ul.columns {
                @for (_, path) in paths.iter().take(MOST_LISTED) {
                    li { (printable(&path.component.to_string())) ": " (path.share.map_or_else(|| "no sound result".to_owned(), |share| format!("{:.0}%", 100.0 * share))) }
                }
                @if paths.len() > MOST_LISTED { li { "and " (paths.len() - MOST_LISTED) " more" } }
            }
            dl { (fixes(paths[0].0)) }
        }
    }
}

fn nodes(report: &Acceptance) -> Markup {
    let are_named = report.nodes.len() <= MOST_NAMED;
    let title = |item| report.checklist.iter().find(|check| check.item == item).map_or("", |check| check.title);
    let troubled = report
        .nodes
        .iter()
        .filter(|node| node.status > Status::Pass)
        .sorted_by_key(|node| std::cmp::Reverse(node.status))
        .collect_vec();
    html! {
        div.tiles {
            @for node in &report.nodes {
                @let ((tone, sign, word), name) = (look(node.status), printable(node.name.as_str()));
                span class=(tone) title={ (name) ": " (word) } { (sign) @if are_named { " " (name) } }
            }
        }
        @for group in report.groups.iter().take(MOST_LISTED).filter(|group| !group.hardware.is_empty()) {
            p.faint { (printable(&host_list(&group.hosts))) ": " (printable(&group.hardware)) }
        }
        (spread(report, "alone", Item::Alone, |node| node.share_alone))
        (spread(report, "with others", Item::Pairs, |node| node.share_with_others))
        table.rows.stacked {
            @for node in troubled.iter().take(MOST_LISTED) {
                tr {
                    td { (mark(node.status)) }
                    td { (printable(node.name.as_str())) }
                    td.faint { "Not met: " (node.checks.iter().filter(|(_, status)| **status > Status::Pass).map(|(item, _)| title(*item)).join("; ")) }
                }
            }
        }
        @if troubled.len() > MOST_LISTED { p.faint { (troubled.len() - MOST_LISTED) " more are in the JSON report." } }
    }
}

fn matrix(report: &Acceptance) -> Markup {
    let matrix = PairMatrix::of(report, MOST_IN_MATRIX);
    let cell = |row, column| {
        matrix.cell(row, column).map_or_else(Cell::default, |pair| {
            let is_low = pair.status == Status::Fail;
            let text = pair
                .share
                .map_or_else(|| if is_low { "x" } else { "?" }.to_owned(), |share| format!("{:.0}", 100.0 * share));
            Cell { text, heat: pair.share.map_or(0.0, |share| share.powi(3)), is_low }
        })
    };
    let names = matrix.hosts.iter().map(ToString::to_string).collect_vec();
    let caption = "Each pair's bandwidth in percent of its peers'. ! is bad, x gave no sound result, and an empty cell was not run.";
    let caption = std::iter::once(caption).chain(matrix.doubt()).join(" ");
    html! {
        @if matrix.is_worth_drawing() || matrix.scope.is_some() { h2 { "Pairs" } }
        @if let Some(scope) = &matrix.scope { p { (scope) } }
        @if matrix.is_worth_drawing() { (figure(heat_map(&names, &names, cell), &caption)) }
    }
}

/// Every node beside its peers, which shows how alike the passing ones are.
fn spread(report: &Acceptance, name: &'static str, item: Item, share: fn(&NodeReport) -> Option<f64>) -> Markup {
    let nodes = || (0..).map(f64::from).zip(&report.nodes);
    let point = |(at, node): (f64, &NodeReport)| Some((at, 100.0 * share(node)?));
    // The end of a name is what tells it from its neighbours.
    let label = |node: &NodeReport| printable(node.name.as_str()).chars().tail(9).collect();
    let chart = Chart {
        unit: "%",
        floor: 80.0,
        lines: vec![Line { name, class: "scatter", points: nodes().filter_map(point).collect() }],
        alarms: nodes().filter(|(_, node)| node.checks.get(&item) > Some(&Status::Pass)).filter_map(point).collect(),
        ..Chart::new(
            "Each node's bandwidth beside its peers'",
            180.0,
            nodes().map(|(at, node)| (at, label(node))).collect(),
        )
    };
    let caption = format!("Each node {name}, in percent of the usual bandwidth. Ringed nodes do not pass.");
    html! { @if chart.lines[0].points.len() > 2 { (figure(chart.render(), &caption)) } }
}
