//! The JSON lines of NCCL's inspector: one for each call that finished.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, Read},
    sync::Arc,
};

use busbw_model::{
    Bytes, Collective, HostName, Micros,
    profile::{CallPosition, Profile, ProfiledGroup, Profiler, TimedCall},
};
use serde::Deserialize;

use crate::{limits, paste, printable, unpack::refusal};

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(borrow)]
    header: Header<'a>,
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(borrow, alias = "p2p_perf")]
    coll_perf: Performance<'a>,
}

#[derive(Deserialize)]
struct Header<'a> {
    id: &'a str,
    comm_name: Option<String>,
    rank: u32,
    n_ranks: u32,
    nnodes: Option<u32>,
}

#[derive(Deserialize)]
struct Metadata<'a> {
    dump_timestamp_us: u64,
    hostname: &'a str,
    pid: u32,
}

#[derive(Deserialize)]
struct Performance<'a> {
    #[serde(alias = "p2p")]
    coll: &'a str,
    #[serde(alias = "p2p_sn")]
    coll_sn: u64,
    #[serde(alias = "p2p_msg_size_bytes")]
    coll_msg_size_bytes: u64,
    #[serde(alias = "p2p_exec_time_us")]
    coll_exec_time_us: u64,
    #[serde(alias = "p2p_timing_source")]
    coll_timing_source: Option<&'a str>,
    p2p_peer: Option<u32>,
}

#[derive(Default)]
struct Process {
    profile: Profile,
    groups: HashMap<String, u32>,
}

/// One profile for each process, as files may have been joined, and what kept a part from being read.
pub fn read(file: &Arc<str>, bytes: &mut dyn Read) -> (Vec<Profile>, Option<io::Error>) {
    let mut processes = BTreeMap::<(String, u32), Process>::new();
    let (mut records, mut flawed) = (0, 0);
    let outcome = paste::for_each_line(bytes, |_, line| match serde_json::from_str::<Record<'_>>(line) {
        Ok(record) if record.header.rank < record.header.n_ranks && record.header.n_ranks <= limits::RANKS => {
            records += 1;
            if records <= limits::TIMED_EVENTS {
                processes.entry((record.metadata.hostname.to_owned(), record.metadata.pid)).or_default().add(&record);
            }
        }
        _ => flawed += 1,
    });
    let limit = limits::TIMED_EVENTS;
    let damage = outcome.err().or_else(|| match flawed {
        _ if records > limit => Some(refusal(format!("has over {limit} records; give a shorter part of it"))),
        0 => None,
        _ => Some(refusal(format!("has damaged or foreign lines ({flawed}), which were left out"))),
    });
    let profile = |((host, pid), process): ((String, u32), Process)| Profile {
        profiler: Profiler::Inspector,
        file: file.clone(),
        host: Some(HostName::new(&printable(&host))),
        pid: Some(pid),
        ..process.profile
    };
    (processes.into_iter().map(profile).filter(|profile| !profile.calls.is_empty()).collect(), damage)
}

impl Process {
    fn add(&mut self, Record { header, metadata, coll_perf: call }: &Record<'_>) {
        let Some(collective) = Collective::of_operation(call.coll) else { return };
        // This clock times the host's call, which returns before any data has moved.
        if call.coll_timing_source == Some("collective_cpu") {
            return;
        }
        let is_per_rank = matches!(collective, Collective::AllGather | Collective::ReduceScatter);
        let size = call.coll_msg_size_bytes.checked_mul(if is_per_rank { header.n_ranks.into() } else { 1 });
        let (duration, group) = (Micros(call.coll_exec_time_us as f64), self.group(header));
        self.profile.calls.push(TimedCall {
            group,
            collective,
            peer: call.p2p_peer,
            size: size.map(Bytes),
            position: CallPosition::Counted {
                sequence: call.coll_sn as u32,
                written: Micros(metadata.dump_timestamp_us as f64),
            },
            duration,
            exposed: duration,
        });
    }

    fn group(&mut self, header: &Header<'_>) -> u32 {
        let groups = &mut self.profile.groups;
        *self.groups.entry(header.id.to_owned()).or_insert_with(|| {
            let description = header.comm_name.as_deref().filter(|name| !["", "unknown"].contains(name));
            groups.push(ProfiledGroup {
                name: Some(printable(header.id).into()),
                description: description.map(|name| printable(name).into()),
                size: Some(header.n_ranks),
                node_count: header.nnodes,
                member: Some(header.rank),
                ..ProfiledGroup::default()
            });
            groups.len() as u32 - 1
        })
    }
}
