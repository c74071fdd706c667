//! The dumps of PyTorch's flight recorder, pickled or in JSON.

mod calls;
mod entries;
mod fields;
mod groups;
mod json;
mod pickle;
mod rank;
mod tree;

use std::{
    io::{self, Read},
    sync::Arc,
};

use busbw_model::recording::Recording;
use flate2::Crc;

use crate::{
    Ingest, limits, printable,
    reader::{Evidence, Found},
    resolve::Digest,
    unpack::refusal,
};

const FORMAT: &str = "flight-recorder";
const PICKLE_START: u8 = 0x80;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Why a dump cannot be used. Its newest calls come last, so a part of one would show its rank as late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Damage {
    #[error("is a flight recorder's dump that is cut off, so it was not used; if it is a copy, copy it again")]
    CutOff,
    #[error("is a flight recorder's dump that is damaged, so it was not used; copy it again, as a binary file")]
    Malformed,
    #[error(
        "is damaged, or holds more than plain data (pickle opcode {0:#04x}); busbw ran none of it and did not use it"
    )]
    Opcode(u8),
    #[error("is a dump larger than {}; record fewer calls with TORCH_FR_BUFFER_SIZE", limits::DUMP_SIZE)]
    TooLarge,
    #[error("is a dump of more than {} values; record fewer calls with TORCH_FR_BUFFER_SIZE", limits::DUMP_VALUES)]
    TooManyValues,
    #[error(
        "is a dump of more than {} calls or {} groups, so it was not used",
        limits::DUMP_ENTRIES,
        limits::GROUPS_OF_RANK
    )]
    TooManyEntries,
    #[error(
        "is a flight recorder's dump whose name does not tell its rank; end the name with the rank, as in trace_13"
    )]
    NoRank,
}

/// Whether a file starts as a dump does. A profiler's trace has a `pg_config` too, but not as its first key.
pub fn is_dump(head: &[u8]) -> bool {
    let has = |word: &str| memchr::memmem::find(head, word.as_bytes()).is_some();
    let is_pickle = matches!(head, [PICKLE_START, 2..=5, ..]);
    let is_json = || {
        let first_keys = ["version", "entries", "comm_lib_version", "nccl_version", "nccl_comm_state", "pg_config"];
        let object = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head).trim_ascii_start().strip_prefix(b"{");
        let key = object.and_then(|rest| rest.trim_ascii_start().strip_prefix(b"\"")?.split(|&it| it == b'"').next());
        first_keys.iter().any(|name| key == Some(name.as_bytes()))
    };
    (is_pickle || is_json())
        && (["pg_config", "profiling_name", "comm_lib_version", "nccl_comm_state"].into_iter().any(has)
            || has("entries") && (has("seq_id") || has("frames") && has("filename")))
}

pub fn read(ingest: &mut Ingest, name: &str, source: &mut dyn Read) -> io::Result<()> {
    let mut bytes = Vec::new();
    match source.take(limits::DUMP_SIZE.0 + 1).read_to_end(&mut bytes) {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
        _ => {}
    }
    let file: Arc<str> = printable(name).into();
    let recording = recording(&file, &bytes).map_err(|damage| refusal(damage.to_string()))?;
    let mut evidence = Evidence::default();
    evidence.job.recordings.push(recording);
    let mut checksum = Crc::new();
    checksum.update(&bytes);
    ingest.accept(&file, Digest::of(&checksum), vec![Found { format: FORMAT, evidence }]);
    Ok(())
}

fn recording(file: &Arc<str>, bytes: &[u8]) -> Result<Recording, Damage> {
    let (tree, root) = match bytes {
        _ if bytes.len() as u64 > limits::DUMP_SIZE.0 => Err(Damage::TooLarge),
        [PICKLE_START, ..] => pickle::read(bytes),
        _ => json::read(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)),
    }?;
    let recording = entries::read(&tree, root)?;
    Ok(Recording { rank: rank::of(file, &recording).ok_or(Damage::NoRank)?, file: file.clone(), ..recording })
}

#[cfg(test)]
mod tests;
