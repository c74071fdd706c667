//! Draws a fabric with its faults: the switches tier by tier, and then every host's cables as a grid.

mod hosts;
mod switches;

use busbw_diagnose::finding::{CableWork, Finding, Severity, Site};
use busbw_model::fabric::{CableEnd, Fabric};
use maud::{Markup, html};

use super::figure;
use crate::{fabric, terminal::printable};

const MOST_ROWS: usize = 200;

/// A fault to draw, with its finding's number in the repair list.
struct Mark {
    number: usize,
    site: Site,
    tone: &'static str,
    words: String,
}

pub(super) fn section(graph: &Fabric, findings: &[Finding]) -> Markup {
    html! { (titled_drawing(graph, findings)) (repair_list(findings)) }
}

pub(super) fn titled_drawing(graph: &Fabric, findings: &[Finding]) -> Markup {
    html! { @if graph.layout.tier_count() > 0 { h2 { "Fabric" } (drawing(graph, findings)) } }
}

pub(super) fn repair_list(findings: &[Finding]) -> Markup {
    let repairs = fabric::repairs(findings);
    let end = |end: Option<&CableEnd>| end.map(|end| printable(&end.to_string()));
    html! {
        @if !repairs.is_empty() {
            h2 { "Repair list" }
            div.scroll { table.rows {
                thead { tr { @for heading in ["", "Do", "From", "To", "Belongs on", "Rule"] { th { (heading) } } } }
                tbody { @for &(number, finding, work) in repairs.iter().take(MOST_ROWS) { tr {
                    td { span class={ "number " (tone(finding)) } { (number) } }
                    td { (work.task) }
                    @for cell in [Some(&work.from), work.to.as_ref(), work.move_to.as_ref()] { td { (end(cell).unwrap_or_default()) } }
                    td.faint { (finding.rule) }
                } } }
            } }
            @if repairs.len() > MOST_ROWS { p.faint { (repairs.len() - MOST_ROWS) " more are in the list that " code { "--format csv" } " prints." } }
        }
    }
}

pub(super) fn drawing(graph: &Fabric, findings: &[Finding]) -> Markup {
    let mark = |(number, finding, work): (usize, &Finding, &CableWork)| Mark {
        number,
        site: work.site,
        tone: tone(finding),
        words: printable(&format!("{}: {} {}", finding.rule, work.task, work.cable_words())),
    };
    let marks: Vec<_> = fabric::repairs(findings).into_iter().map(mark).collect();
    html! {
        @if graph.layout.tier_count() > 0 {
            (figure(switches::draw(graph, &marks), switches::caption(graph)))
            (hosts::draw(graph, &marks))
        }
    }
}

fn tone(finding: &Finding) -> &'static str {
    if finding.severity == Severity::Error { "bad" } else { "warning" }
}

/// A finding's number, so that colour is not all that marks a fault.
fn badge(x: f64, y: f64, mark: &Mark) -> Markup {
    html! {
        g class={ "badge " (mark.tone) } {
            title { (mark.words) }
            circle cx=(px(x)) cy=(px(y)) r="8" {}
            text x=(px(x)) y=(px(y + 3.6)) text-anchor="middle" { (mark.number) }
        }
    }
}

fn px(value: f64) -> String {
    format!("{value:.1}")
}

/// At most so many characters, keeping the end, where names differ.
fn clipped(name: &str, most: usize) -> String {
    let name = printable(name);
    match name.chars().count().checked_sub(most) {
        Some(over @ 1..) => format!("…{}", name.chars().skip(over + 1).collect::<String>()),
        _ => name,
    }
}
