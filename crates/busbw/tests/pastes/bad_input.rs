//! Input that cannot be used gets a message that names the cause.

use busbw_ingest::{Ingest, limits};
use busbw_model::{Cluster, EventKind, machine::HostEvent};

use crate::forms::gzipped;

fn read(bytes: impl std::io::Read) -> Cluster {
    let mut ingest = Ingest::default();
    ingest.read("input", bytes);
    ingest.finish()
}

#[track_caller]
fn assert_refused(bytes: &[u8], cause: &str) {
    let problems = read(bytes).problems;
    assert!(problems.iter().any(|problem| problem.message.contains(cause)), "{cause}: {problems:?}");
}

#[test]
fn each_kind_of_unusable_input_is_named() {
    assert_refused(b" \n\n", "is empty");
    assert_refused(b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0", "is binary");
    assert_refused(b"PK\x03\x04\x14\0", "zip archive");
    assert_refused(b"Dear all, my job is slow.", "no output that busbw knows");
    assert_refused(b"<system>\n<cpu numaid=0/>\n</system>", "not valid XML");
}

#[test]
fn a_cut_off_archive_gives_what_it_held() {
    let settings: String = (0..2000).map(|number| format!("NCCL_SETTING_{number}=1\n")).collect();
    let whole = gzipped(settings.as_bytes());
    let cluster = read(&whole[..whole.len() / 2]);
    assert_eq!(cluster.job.variables.get("NCCL_SETTING_0"), Some("1"));
    assert!(cluster.problems[0].message.contains("cut off"), "{:?}", cluster.problems);
}

#[test]
fn input_past_a_limit_is_refused() {
    assert!(read(std::io::repeat(b'x')).problems[0].message.contains("line 1 is longer"));
    assert_refused("[".repeat(limits::NESTING + 1).as_bytes(), "levels deep");
    assert_refused(format!("<system>{}", "<pci>".repeat(limits::NESTING)).as_bytes(), "levels deep");
    assert_refused(&(0..=limits::ARCHIVE_DEPTH).fold(b"text".to_vec(), |bytes, _| gzipped(&bytes)), "layers deep");
    let gpus: String =
        (0..=limits::GPUS_PER_HOST).map(|gpu| format!("GPU {gpu}: Tesla T4 (UUID: GPU-{gpu})\n")).collect();
    assert_refused(gpus.as_bytes(), "GPUs on one host");
}

#[test]
fn no_reading_past_a_limit_is_dropped_silently() {
    let lines = |count: usize, line: fn(usize) -> String| (0..=count).map(line).collect::<String>();
    let copies = format!("0{}\n", " 9.5".repeat(101)).repeat(limits::READINGS / 100 + 1);
    assert_refused(format!("Unidirectional P2P=Enabled Bandwidth Matrix\n{copies}").as_bytes(), "results of copies");
    assert_refused("ACSCtl: SrcValid+\n".repeat(limits::READINGS + 1).as_bytes(), "registers without their device");
    let xids = lines(HostEvent::MOST_ENTRIES, |code| format!("NVRM: Xid (PCI:0000:41:00): {code}, x\n"));
    assert_refused(xids.as_bytes(), "different kernel events");
    let log = lines(limits::HOSTS, |host| format!("n{host}:{host}:1 [0] NCCL INFO x\n"));
    assert_refused(log.as_bytes(), "more than 65536 hosts");
    assert_refused(format!("utilization.gpu\n{}", "5\n".repeat(300)).as_bytes(), "GPUs on one host");
    assert_refused(format!("busbw_machine = 1{}[[gpu]]", "\n".repeat(20_000)).as_bytes(), "past line 20000");
}

#[test]
fn an_archive_that_expands_without_end_is_refused() {
    let mut header = tar::Header::new_gnu();
    header.set_path("sys/kernel/huge").unwrap();
    header.set_size(1 << 32);
    header.set_cksum();
    let members = [gzipped(header.as_bytes()), gzipped(&vec![0; 1 << 20]).repeat(200)].concat();
    assert_refused(&gzipped(&members), "expands to over");
}

#[test]
fn variables_and_ranks_past_their_limits_are_reported() {
    let log = |count, line: fn(u32) -> String| -> String {
        (0..count).map(|number| format!("n1:7:7 [0] NCCL INFO {}\n", line(number))).collect()
    };
    let variable = |number| format!("NCCL_SETTING_{number} set by environment to 1.");
    let rank = |number| format!("comm 0x1 rank {number} nranks 999 cudaDev {number} nvmlDev {number} - Init COMPLETE");
    for (line, limit) in [(variable as fn(u32) -> String, 1000), (rank, 256)] {
        assert_eq!(read(log(limit, line).as_bytes()).problems, []);
        assert!(read(log(limit + 1, line).as_bytes()).problems[0].message.contains(&limit.to_string()));
    }
}
