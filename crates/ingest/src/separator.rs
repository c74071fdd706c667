//! Rows of CSV as a tool wrote them, or as a spreadsheet saved them again.

use csv::{ReaderBuilder, Trim};

/// What is left of a tab once a paste has been cleaned.
pub const TAB: &str = "    ";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Separator {
    #[default]
    Comma,
    Semicolon,
    Tab,
}

impl Separator {
    /// The separator of a heading whose names hold none.
    pub fn of(heading: &str) -> Self {
        match heading {
            _ if heading.contains(',') => Self::Comma,
            _ if heading.contains(';') => Self::Semicolon,
            _ if heading.trim().contains(TAB) => Self::Tab,
            _ => Self::Comma,
        }
    }

    /// A row's cells, without quotes and surrounding space. Tabs at a line's end are lost, and with them empty cells.
    pub fn cells(self, row: &str) -> Vec<String> {
        let (row, separator) = match self {
            Self::Comma => (row.trim().to_owned(), b','),
            Self::Semicolon => (row.trim().to_owned(), b';'),
            Self::Tab => (row.trim().replace(TAB, "\t"), b'\t'),
        };
        // Building a reader takes far longer than reading one line with it.
        if !row.contains('"') {
            return row.split(char::from(separator)).map(|cell| cell.trim().to_owned()).collect();
        }
        let mut reader =
            ReaderBuilder::new().has_headers(false).delimiter(separator).trim(Trim::All).from_reader(row.as_bytes());
        reader.deserialize().next().and_then(Result::ok).unwrap_or_default()
    }
}
