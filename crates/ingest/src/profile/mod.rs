//! The files of PyTorch's profiler and of NCCL's inspector, which are told by their first bytes and read as streams.

mod events;
mod groups;
mod inspector;
mod steps;
mod stream;
#[cfg(test)]
mod tests;
mod trace;

use std::{io::Read, sync::Arc};

use busbw_model::{
    Fact,
    job::Job,
    profile::{Profile, Profiler},
};
use memchr::memmem;

use crate::{
    Ingest, printable,
    reader::{Evidence, Found},
    resolve::Digest,
    unpack::{Unused, refusal},
};

/// Whose file begins with these bytes.
pub fn writer_of(head: &[u8]) -> Option<Profiler> {
    let head = head.trim_ascii_start();
    let has = |key: &str| memmem::find(head, format!("\"{key}\"").as_bytes()).is_some();
    if !head.starts_with(b"{") {
        None
    } else if has("inspector_output_format_version") && has("header") {
        Some(Profiler::Inspector)
    } else {
        let lists_devices = has("deviceProperties") && (has("schemaVersion") || has("computeMajor"));
        let is_trace = has("traceEvents") || has("distributedInfo") || lists_devices;
        is_trace.then_some(Profiler::PyTorch)
    }
}

/// What was read before any damage is kept, and the damage is returned.
pub fn read(ingest: &mut Ingest, name: &str, profiler: Profiler, bytes: &mut dyn Read) -> Result<(), Unused> {
    let file: Arc<str> = printable(name).into();
    let (format, (profiles, damage)) = match profiler {
        Profiler::PyTorch => ("pytorch-trace", trace::read(&file, bytes)),
        Profiler::Inspector => ("nccl-inspector", inspector::read(&file, bytes)),
    };
    let Some(first) = profiles.first() else {
        let empty = || refusal("times no collective; profile a few whole steps of the distributed job");
        return Err(damage.unwrap_or_else(empty).into());
    };
    let digest = digest_of(first);
    let rank_count = first.rank_count.map(|count| Fact::new(count, &first.source(&format!("world size {count}"))));
    let job = Job { rank_count: rank_count.unwrap_or_default(), profiles, ..Job::default() };
    ingest.accept(&file, digest, vec![Found { format, evidence: Evidence { job, ..Evidence::default() } }]);
    damage.map_or(Ok(()), |error| Err(error.into()))
}

fn digest_of(profile: &Profile) -> Digest {
    let durations: Vec<_> = profile.calls.iter().take(16).map(|call| call.duration).collect();
    Digest::of_stored(&(profile.rank, &profile.host, profile.pid, durations))
}
