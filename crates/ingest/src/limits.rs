//! How much input is read. Each limit is far above real use, and past it comes a refusal.

use busbw_model::{Bytes, EventKind, Machine, machine::HostEvent};

/// The length of one line. A JSON document is often a single line.
pub const LINE_LENGTH: Bytes = Bytes::mib(16);
/// The length of one XML or JSON document, which is held in memory whole.
pub const DOCUMENT_SIZE: Bytes = Bytes::mib(64);
/// Levels of XML elements or JSON values.
pub const NESTING: usize = 100;
/// The size of one zip archive, which is held in memory whole.
pub const ZIP_SIZE: Bytes = Bytes::mib(512);
/// The memory that unpacking xz may take. `xz -9` needs half of it, and zstd's decoder has the same limit.
pub const DICTIONARY_SIZE: Bytes = Bytes::mib(128);
/// Layers of packing around a file. A `.log.gz` inside a `.tar.gz` has three.
pub const ARCHIVE_DEPTH: u32 = 6;
/// What any archive may expand to.
pub const FREE_EXPANSION: Bytes = Bytes::mib(64);
/// How many times its own size an archive may expand to beyond that. Logs reach about 50.
pub const EXPANSION_RATIO: u64 = 500;
/// NULs in a row in a log. `copytruncate` leaves as many as the log was long.
pub const NUL_RUN: Bytes = Bytes::gib(16);
/// The same in a folder's file that is no log by its name, and may well be an empty disk image.
pub const NUL_RUN_IN_OTHER_FILES: Bytes = Bytes::mib(64);
/// Stray files that one folder lists by name. The rest are counted.
pub const LISTED_STRAYS: usize = 1000;
/// GPUs on one host. Eight partitioned MI300X show as 64.
pub const GPUS_PER_HOST: usize = 256;
/// Network ports on one host, virtual functions included.
pub const NICS_PER_HOST: usize = 4096;
/// PCI functions on one host.
pub const PCI_DEVICES_PER_HOST: usize = 16_384;
/// Variables on one host. NCCL has about 300.
pub const VARIABLES: usize = 1000;
/// Hosts in one log or host list.
pub const HOSTS: usize = busbw_model::hostlist::MOST_HOSTS;
/// Results of copy tests on one host, and lines of `lspci` without their device.
pub const READINGS: usize = 100_000;
/// Rows of one benchmark table.
pub const TABLE_ROWS: usize = 100_000;

/// The size of one dump of the flight recorder, which is held in memory whole. PyTorch's usual 2,000 calls take 1 MiB.
pub const DUMP_SIZE: Bytes = Bytes::mib(128);
/// Numbers, texts and lists in one dump. A call takes about 100.
pub const DUMP_VALUES: usize = 16_000_000;
/// Calls in one dump.
pub const DUMP_ENTRIES: usize = 250_000;
/// Process groups in one dump.
pub const GROUPS_OF_RANK: usize = 4096;
/// The length of one event of a profiler's trace, which is otherwise read as a stream.
pub const TRACE_VALUE_SIZE: Bytes = Bytes::mib(16);
/// Kernels and their launches in one trace, and records in one file of the inspector. Those before the limit are used.
pub const TIMED_EVENTS: usize = 4_000_000;
/// Damaged events in one trace.
pub const FLAWED_EVENTS: usize = 10_000;
/// Step times in one log. Those before the limit are used.
pub const LOGGED_STEPS: usize = 2_000_000;
/// Ranks of one job.
pub const RANKS: u32 = 1 << 20;

/// The refusal for a host past a limit. Readers keep one entry past each, so that nothing is cut silently.
pub(crate) fn exceeded_by(machine: &Machine) -> Option<String> {
    const SEVERAL_HOSTS: &str = "give each host's output as a file of its own";
    const LOOP: &str = "give a shorter part of it";
    let counts = [
        (machine.gpus.len(), GPUS_PER_HOST, "GPUs", SEVERAL_HOSTS),
        (machine.nics.len(), NICS_PER_HOST, "network ports", SEVERAL_HOSTS),
        (machine.pci.devices.len(), PCI_DEVICES_PER_HOST, "PCI devices", SEVERAL_HOSTS),
        (machine.pci.unplaced.len(), READINGS, "registers without their device", LOOP),
        (machine.software.variables.count(), VARIABLES, "variables", "give one job's settings"),
        (machine.link_tests.len(), READINGS, "results of copies", LOOP),
        (machine.events.len(), HostEvent::MOST_ENTRIES, "different kernel events", LOOP),
    ];
    let (_, limit, what, advice) = counts.into_iter().find(|(count, limit, ..)| count > limit)?;
    Some(format!("lists more than {limit} {what} on one host; {advice}"))
}
