//! The delivery report in Markdown and CSV.

use itertools::Itertools;

use super::{Handover, Section, sections};
use crate::{ClusterReport, history::inert, markdown::text};

pub fn markdown(report: ClusterReport<'_>, handover: &Handover) -> String {
    // A table's cell ends at a bar even within code.
    let line = |cells: Vec<&str>| {
        format!("| {} |", cells.iter().map(|cell| cell.split('|').map(text).join("\\|")).join(" | "))
    };
    let blocks = sections(report, handover).into_iter().flat_map(|Section { title, paragraphs, table, .. }| {
        let rows = table.rows.iter().map(|row| line(row.iter().map(|cell| &*cell.text).collect()));
        let lines = [line(table.headings.clone()), "|---".repeat(table.headings.len()) + "|"]
            .into_iter()
            .chain(rows)
            .join("\n");
        let paragraphs = paragraphs.into_iter().map(|paragraph| text(&paragraph));
        [format!("## {title}")].into_iter().chain(paragraphs).chain((!table.rows.is_empty()).then_some(lines))
    });
    ["# Acceptance report".to_owned()].into_iter().chain(blocks).join("\n\n") + "\n"
}

/// The first column has the section, and the second whether the row is text, a table's heading or one of its rows.
pub fn csv(report: ClusterReport<'_>, handover: &Handover) -> String {
    let sections = sections(report, handover);
    let width = sections.iter().map(|section| section.table.headings.len()).max().unwrap_or(0);
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut write = |section: &str, kind: &str, cells: Vec<&str>| {
        let record = [section, kind].into_iter().chain(cells).pad_using(width + 2, |_| "").map(inert);
        writer.write_record(record).expect("every row has the same columns, and memory takes any");
    };
    let numbers = (1..=width).map(|column| format!("column_{column}")).collect_vec();
    write("section", "kind", numbers.iter().map(String::as_str).collect());
    for Section { title, paragraphs, table, .. } in &sections {
        paragraphs.iter().for_each(|paragraph| write(title, "text", vec![paragraph]));
        table.rows.first().into_iter().for_each(|_| write(title, "heading", table.headings.clone()));
        table.rows.iter().for_each(|row| write(title, "row", row.iter().map(|cell| &*cell.text).collect()));
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}
