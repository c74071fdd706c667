//! The commands that are run on the nodes.

use std::time::Duration;

use busbw_bench::launch::rendezvous::TOKEN_VARIABLE;
use busbw_model::{Bytes, Collective};
use itertools::Itertools;

use super::{ClusterOptions, Host};

/// Reads busbw from standard input into a new private folder, and prints that folder.
const RECEIVE: &str =
    r#"d=$(mktemp -d "${TMPDIR:-/tmp}/busbw.XXXXXX") && cat >"$d/busbw" && chmod 700 "$d/busbw" && echo "$d/busbw""#;
/// Large enough for any link to be at its plateau, and small enough for many checks a second.
const BURN_IN_SIZE: Bytes = Bytes::mib(256);
const ITERATIONS: u32 = 10;
/// Without it, NCCL takes NVLink between the nodes of a rack such as the GB200 NVL72, and no adapter is tested.
pub const OVER_NETWORK: (&str, &str) = ("NCCL_MNNVL_ENABLE", "0");

/// A process's place among those that are to meet.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub process: usize,
    pub processes: usize,
    /// It tells hosts apart for NCCL where their own names do not, as in containers.
    pub host: &'a Host,
    /// Where process 0 listens.
    pub address: &'a str,
    pub token: &'a str,
}

/// What a benchmark runs.
#[derive(Clone, Copy)]
pub struct Workload<'a> {
    pub collectives: &'a [Collective],
    /// A size to cover besides the usual ones.
    pub size: Option<Bytes>,
}

/// Commands for a node on which busbw is `program`.
pub struct Steps<'a> {
    pub options: &'a ClusterOptions,
    pub program: &'a str,
    /// Whether to keep a run off the NVLink that joins the nodes of a rack.
    pub is_for_network: bool,
}

pub fn words<'a>(parts: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    parts.into_iter().map(str::to_owned).collect()
}

pub fn nothing() -> Vec<String> {
    words(["true"])
}

pub fn receive() -> Vec<String> {
    words(["sh", "-c", RECEIVE])
}

/// Removes a copy that [`receive`] made, and its folder if that is then empty.
pub fn remove(copy: &str) -> Vec<String> {
    words(["sh", "-c", r#"rm -f "$1" && rmdir "${1%/*}""#, "sh", copy])
}

impl Steps<'_> {
    pub fn version(&self) -> Vec<String> {
        words([self.program, "--version"])
    }

    pub fn capture(&self, host: &Host) -> Vec<String> {
        let reads_fabric = self.options.reads_fabric && self.options.hosts.first() == Some(host);
        let fabric = reads_fabric.then(|| words(["--fabric", "--interval", "1s", "--timeout", &self.seconds(1)]));
        [self.busbw(None), words(["capture"]), fabric.unwrap_or_default(), self.sysroot()].concat()
    }

    pub fn greet(&self, place: Place<'_>) -> Vec<String> {
        [self.busbw(Some(place)), words(["cluster", "greet", place.address, &self.seconds(1)])].concat()
    }

    /// Three sizes show a level, where one may be a fluke.
    pub fn bench(
        &self,
        Workload { collectives, size }: Workload<'_>,
        gpus: &[String],
        place: Place<'_>,
    ) -> Vec<String> {
        let (usual, size) = (self.options.size.0, size.unwrap_or(self.options.size).0);
        let first = if size <= usual / 4 { size } else { size / 4 };
        let names = collectives.iter().map(|collective| collective.name()).join(" ");
        self.on_gpus(&format!("{names} -b {first} -e {} -f 2 -n {ITERATIONS}", size.max(usual)), gpus, place)
    }

    pub fn soak(&self, time: Duration, gpus: &[String], place: Place<'_>) -> Vec<String> {
        self.on_gpus(
            &format!("--duration {}s -e {}", time.as_secs(), self.options.size.min(BURN_IN_SIZE).0),
            gpus,
            place,
        )
    }

    /// One process drives all of a node's GPUs.
    fn on_gpus(&self, test: &str, gpus: &[String], place: Place<'_>) -> Vec<String> {
        let meeting = ["--rendezvous", place.address];
        [
            self.busbw(Some(place)),
            words(["bench"].into_iter().chain(test.split(' '))),
            words(["--gpus", &gpus.join(","), "-g", &gpus.len().to_string(), "--format", "json"]),
            words(["--timeout", &self.seconds(1), "--startup-timeout", &self.seconds(2)]),
            words(meeting.into_iter().filter(|_| place.processes > 1)),
            words(self.options.force.then_some("--force")),
            self.sysroot(),
        ]
        .concat()
    }

    /// `env` carries the variables, since each launcher forwards them in a way of its own.
    fn busbw(&self, place: Option<Place<'_>>) -> Vec<String> {
        let forwarded = self.options.variables.iter().map(|(name, value)| format!("{name}={value}"));
        let own = place.into_iter().flat_map(|Place { process, processes, host, token, .. }| {
            [
                format!("RANK={process}"),
                format!("WORLD_SIZE={processes}"),
                format!("NCCL_HOSTID={host}"),
                format!("{TOKEN_VARIABLE}={token}"),
            ]
        });
        let route = self.is_for_network.then(|| format!("{}={}", OVER_NETWORK.0, OVER_NETWORK.1));
        ["env".to_owned()]
            .into_iter()
            .chain(forwarded)
            .chain(route)
            .chain(own)
            .chain([self.program.to_owned()])
            .collect_vec()
    }

    fn seconds(&self, times: u64) -> String {
        (self.options.timeout.as_secs().max(1) * times).to_string()
    }

    fn sysroot(&self) -> Vec<String> {
        words(self.options.sysroot.iter().flat_map(|root| ["--sysroot", root]))
    }
}
