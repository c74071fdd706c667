//! Synthetic output for the tests of the rules about jobs and networks.

use itertools::Itertools;

use super::check;
use crate::{
    finding::{Finding, Severity},
    rule::Rule,
};

/// The rule's first finding, which must be at least a warning.
#[track_caller]
pub fn alarm(rule: &Rule, paste: &str) -> Finding {
    let findings = check(rule, paste);
    findings
        .iter()
        .find(|finding| finding.severity != Severity::Note)
        .unwrap_or_else(|| panic!("no alarm: {findings:?}"))
        .clone()
}

/// The name of the host on which a finding in this paste was made.
pub fn host_of(finding: &Finding, paste: &str) -> String {
    busbw_ingest::read_text("paste.txt", paste)[finding.host.unwrap()].name.as_ref().unwrap().to_string()
}

/// Whether the rule judges the paste, and gives notes at most.
#[track_caller]
pub fn is_calm(rule: &Rule, paste: &str) -> bool {
    check(rule, paste).iter().all(|finding| finding.severity == Severity::Note)
}

/// A host's log, with one line for each message: `INFO ...` or `WARN ...`.
pub fn log(host: &str, messages: &[&str]) -> String {
    let pid: u32 = host.bytes().map(u32::from).sum();
    messages.iter().map(|message| format!("{host}:{pid}:{pid} [0] NCCL {message}\n")).collect()
}

pub const TWO_NODES: &str = "INFO comm 0x1 rank 0 nRanks 16 nNodes 2 localRanks 8 localRank 0 MNNVL 0";
pub const ONE_NODE: &str = "INFO comm 0x1 rank 0 nRanks 8 nNodes 1 localRanks 8 localRank 0 MNNVL 0";
pub const RETRIES_EXCEEDED: &str = "WARN NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129";

/// InfiniBand ports, each given as its card's number, its state and its rate.
pub fn ibstat(ports: &[(u32, &str, u32)]) -> String {
    let port = |(index, (card, state, rate)): (usize, &(u32, &str, u32))| {
        let physical = if *state == "Down" { "Polling" } else { "LinkUp" };
        format!(
            "CA 'mlx5_{index}'\nCA type: MT4129\nSystem image GUID: 0x{card}00\nPort 1:\n\
             State: {state}\nPhysical state: {physical}\nRate: {rate}\nLink layer: InfiniBand\n"
        )
    };
    ports.iter().enumerate().map(port).collect()
}

/// Two readings of one port's counter.
pub fn readings(counter: &str, counts: &[u64]) -> String {
    counts.iter().map(|count| format!("# Port counters: Lid 5 port 1\n{counter}:......{count}\n")).collect()
}

/// Two runs of `ethtool -S` on eth2, a minute apart.
pub fn statistics(counters: &[(&str, [u64; 2])]) -> String {
    let run = |minute: usize| {
        let counts = counters.iter().map(|(name, counts)| format!("     {name}: {}\n", counts[minute])).join("");
        format!("$ date\nMon Mar  2 08:0{minute}:00 UTC 2026\n$ ethtool -S eth2\n{counts}")
    };
    run(0) + &run(1)
}

/// A matrix of GPUs that all meet at `between`, with one NIC for each cell of `to_nics` on every row.
pub fn matrix(gpus: usize, between: &str, to_nics: &[&str], affinity: &str) -> String {
    let names = (0..gpus).map(|gpu| format!("GPU{gpu}")).chain((0..to_nics.len()).map(|nic| format!("mlx5_{nic}")));
    let row = |gpu| {
        let cells = (0..gpus).map(|other| if other == gpu { "X" } else { between }).chain(to_nics.iter().copied());
        format!("GPU{gpu} {} {affinity}\n", { cells }.join(" "))
    };
    format!("{} CPU Affinity NUMA Affinity\n{}", { names }.join(" "), (0..gpus).map(row).join(""))
}

/// The header of an all-reduce on eight A100s a node.
pub fn header(nodes: u32) -> String {
    let rank = |rank| {
        format!(
            "#  Rank {rank} Group 0 Pid {rank}7 on n{} device {} [0x{}1] NVIDIA A100-SXM4-80GB\n",
            rank / 8,
            rank % 8,
            rank % 8
        )
    };
    (0..8 * nodes).map(rank).join("")
        + "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
}

/// A finished all-reduce on eight A100s a node, with each row given as its size's power of two and its bus bandwidth.
pub fn table(nodes: u32, rows: &[(u32, f64)]) -> String {
    let ranks = f64::from(8 * nodes);
    let row = |&(power, busbw): &(u32, f64)| {
        let (size, algbw) = (1u64 << power, busbw * ranks / (2.0 * (ranks - 1.0)));
        let result = format!("{:.1} {algbw:.2} {busbw:.2} 0", size as f64 / algbw / 1e3);
        format!("{size} {} float sum -1 {result} {result}\n", size / 4)
    };
    header(nodes) + &rows.iter().map(row).join("") + "# Out of bounds values : 0 OK\n"
}

/// The lines with which a job's ranks join it, two on each host.
pub fn joined(count: u32) -> String {
    let line = |rank: u32| {
        let (host, gpu) = (rank / 2, rank % 2);
        format!(
            "n{host}:1{rank}:1 [{gpu}] NCCL INFO comm 0x1 rank {rank} nranks {count} cudaDev {gpu} busId {gpu}8000 - Init COMPLETE\n"
        )
    };
    (0..count).map(line).join("")
}

/// The watchdog's line of each of these ranks, for an all-reduce.
pub fn timeouts(ranks: impl IntoIterator<Item = u32>, sequence: u32, elements: u32) -> String {
    let work = format!("WorkNCCL(SeqNum={sequence}, OpType=ALLREDUCE, NumelIn={elements}, NumelOut={elements})");
    let line = |rank| format!("[rank{rank}]:[Rank {rank}] Watchdog caught collective operation timeout: {work}\n");
    ranks.into_iter().map(line).join("")
}

/// A rank's timeout in all-reduce 90 of a group such as `3(tensor)`, and the line that names the group.
pub fn in_group(rank: u32, group: &str, member: u32) -> String {
    timeouts([rank], 90, 64).replace(&format!("[Rank {rank}]"), &format!("[Rank {member}]"))
        + &status(rank, group, member, 90)
}

/// The line of a rank whose call 90 has failed, and that has made this many.
pub fn status(rank: u32, group: &str, member: u32, made: u32) -> String {
    format!(
        "[rank{rank}]:[PG ID 1 PG GUID {group} Rank {member}]  failure detected by watchdog at work sequence id: 90 \
         PG status: last enqueued work: {made}, last completed work: 89\n"
    )
}
