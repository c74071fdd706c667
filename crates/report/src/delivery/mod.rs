//! The report that a customer signs, as sections of text and tables. HTML, Markdown and CSV all show these.

mod burn_in;
mod equipment;
mod nodes;
mod plain;
mod result;

use busbw_diagnose::acceptance::Status;
use busbw_model::criteria::Delivery;
use itertools::Itertools;

pub use self::plain::{csv, markdown};
use crate::{ClusterReport, terminal::printable};

/// What the document needs beyond the judgement.
#[derive(Clone, Debug, Default)]
pub struct Handover {
    pub delivery: Delivery,
    /// What `--expect` named, and the machine that it describes.
    pub expected: Option<(String, busbw_model::Machine)>,
    pub checksums: Checksums,
}

/// The SHA-256 of each file that was judged.
#[derive(Clone, Debug, Default)]
pub struct Checksums {
    /// Each file's name and digest.
    pub files: Vec<(String, String)>,
    /// The digest of their [listing](Self::listing).
    pub of_listing: String,
}

impl Checksums {
    /// As `sha256sum` prints and checks it.
    pub fn listing(&self) -> String {
        self.files.iter().map(|(file, digest)| format!("{digest}  {}\n", printable(file))).collect()
    }
}

pub(crate) struct Section {
    pub topic: Topic,
    pub title: &'static str,
    pub paragraphs: Vec<String>,
    pub table: Table,
}

/// What a section is about, by which HTML lays it out and adds its drawings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Topic {
    Result,
    /// Names with their values.
    Facts,
    Checklist,
    Figures,
    Nodes,
    Fabric,
    List,
    Signatures,
    Identifiers,
}

#[derive(Default)]
pub(crate) struct Table {
    pub headings: Vec<&'static str>,
    pub rows: Vec<Vec<Cell>>,
}

#[derive(Clone, Default)]
pub(crate) struct Cell {
    pub text: String,
    /// It is shown with a colour and a sign.
    pub status: Option<Status>,
}

pub(crate) fn sections(report: ClusterReport<'_>, handover: &Handover) -> Vec<Section> {
    let inventory = busbw_diagnose::acceptance::inventory(report.cluster, handover.expected.as_ref().map(|it| &it.1));
    let (nodes, all_nodes) = nodes::figures(report);
    let all = [
        Some(result::result(report, &handover.delivery)),
        Some(result::method(report, handover)),
        Some(result::checklist(report.acceptance)),
        nodes::bandwidth(report.acceptance),
        Some(nodes),
        nodes::retests(report),
        burn_in::timeline(report.cluster),
        equipment::inventory(&inventory),
        equipment::fabric(report),
        equipment::repairs(report),
        Some(result::open_items(report)),
        Some(result::checksums(&handover.checksums)),
        Some(result::signatures(report.acceptance, &handover.delivery)),
        all_nodes,
        equipment::identifiers(report.cluster, &inventory),
        result::files(&handover.checksums),
    ];
    all.into_iter().flatten().collect()
}

impl Section {
    fn new(
        topic: Topic,
        title: &'static str,
        paragraphs: impl IntoIterator<Item = impl Into<String>>,
        table: Table,
    ) -> Self {
        Self { topic, title, paragraphs: paragraphs.into_iter().map(Into::into).collect(), table }
    }

    fn if_filled(self) -> Option<Self> {
        Some(self).filter(|section| !section.table.rows.is_empty())
    }
}

impl Table {
    /// Columns that are empty in every row are left out.
    fn new<const COLUMNS: usize>(
        headings: [&'static str; COLUMNS],
        rows: impl IntoIterator<Item = [Cell; COLUMNS]>,
    ) -> Self {
        let rows = rows.into_iter().collect_vec();
        let is_used: [bool; COLUMNS] =
            std::array::from_fn(|column| rows.iter().any(|row| !row[column].text.is_empty()));
        fn used<T>(all: impl IntoIterator<Item = T>, is_used: &[bool]) -> Vec<T> {
            all.into_iter().zip(is_used).filter_map(|(it, is_used)| is_used.then_some(it)).collect()
        }
        Self { headings: used(headings, &is_used), rows: rows.into_iter().map(|row| used(row, &is_used)).collect() }
    }
}

fn cell(text: impl ToString) -> Cell {
    Cell { text: text.to_string(), status: None }
}

fn maybe(text: Option<impl ToString>) -> Cell {
    text.map(cell).unwrap_or_default()
}

fn marked(status: Status, text: impl ToString) -> Cell {
    Cell { text: text.to_string(), status: Some(status) }
}

fn status_cell(status: Status) -> Cell {
    marked(
        status,
        match status {
            Status::Pass => "pass",
            Status::Warn => "warning",
            Status::Fail => "fail",
            Status::Unchecked => "not checked",
        },
    )
}
