//! Copies the dumps that a node's ranks have written, and asks for new ones.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use busbw_host::ranks::{Rank, dumps::DumpFile};
use busbw_ingest::{Ingest, limits};

use super::files::File;

/// PyTorch looks into the pipe once a second.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(200);

/// A whole dump. One that is still being written, or a file of any other kind, makes none.
pub struct Dump {
    name: String,
    bytes: Vec<u8>,
    /// When the rank made its latest call.
    pub last_call_ns: Option<i64>,
}

impl Dump {
    fn read(rank: &Rank, file: &DumpFile) -> Option<Self> {
        let name = format!("trace_rank_{}", rank.number.filter(|_| file.size <= limits::DUMP_SIZE.0)?);
        let bytes = fs::read(&file.path).ok()?;
        let mut ingest = Ingest::default();
        ingest.read(&name, &*bytes);
        let last_call_ns = ingest.finish().job.recordings.first()?.entries.last().map(|entry| entry.created_ns);
        Some(Self { name, bytes, last_call_ns })
    }

    pub fn into_file(self) -> File {
        File::new(&self.name, self.bytes)
    }

    /// The dump that this very process wrote, as after a timeout.
    pub fn of_this_run(rank: &Rank) -> Option<Self> {
        Self::read(rank, rank.dump_files().last().filter(|file| rank.has_written(file))?)
    }

    /// The dump that a new one would overwrite.
    pub fn of_any_run(rank: &Rank) -> Option<Self> {
        Self::read(rank, rank.dump_files().last()?)
    }
}

/// Asks all ranks at once, and gives each one's answer. A rank that is stopped or holds the GIL may give none.
///
/// A dump that was asked for is taken away. Left there, it would pass for that of a later failure.
pub fn ask(ranks: &[Rank]) -> Vec<Option<Dump>> {
    let mut awaited: Vec<_> = ranks.iter().map(Rank::dump_files).enumerate().collect();
    awaited.retain(|&(position, _)| ranks[position].ask_for_dump().is_ok());
    let (start, mut dumps) = (Instant::now(), ranks.iter().map(|_| None).collect::<Vec<_>>());
    while !awaited.is_empty() && start.elapsed() < ANSWER_LIMIT {
        thread::sleep(PAUSE);
        awaited.retain(|(position, before)| {
            let rank = &ranks[*position];
            let Some(new) = rank.dump_files().pop().filter(|file| !before.contains(file)) else { return true };
            dumps[*position] = Dump::read(rank, &new);
            let was_due = before.iter().any(|file| rank.has_written(file));
            if dumps[*position].is_some() && !was_due {
                // One that stays is still told from a later run's by its age.
                let _ = fs::remove_file(&new.path);
            }
            dumps[*position].is_none()
        });
    }
    dumps
}
