//! One file, read apart from all others, so that many can be read at once.

use std::io::Read;

use crate::{
    Ingest,
    unpack::{self, Budget, Unused},
    unused::Given,
};

/// All that a file held. [`Ingest::add`] or [`crate::Folder::add`] takes it in.
pub struct Part {
    pub(crate) name: String,
    pub(crate) found: Ingest,
    pub(crate) unused: Option<Unused>,
}

impl Part {
    /// Reads text, a job's record, or an archive of those.
    pub fn read(name: &str, given: Given, bytes: impl Read) -> Self {
        let (mut found, budget) = (Ingest::default(), Budget::default());
        let unused = unpack::read(&mut found, name, given, &mut budget.earn_from(bytes), &budget).err();
        Self { name: name.to_owned(), found, unused }
    }
}
