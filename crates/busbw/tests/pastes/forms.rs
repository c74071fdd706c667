//! However output is pasted, it gives the evidence of its clean form.

use std::{collections::BTreeMap, fmt::Debug, io::Write};

use busbw_ingest::{Ingest, read_text};
use busbw_model::{EventKind, Observations, machine::Layer};
use bzip2::write::BzEncoder;
use flate2::{Compression, write::GzEncoder};
use itertools::Itertools;
use lzma_rust2::{XzOptions, XzWriter};
use regex::Regex;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::json;
use zip::{ZipWriter, write::SimpleFileOptions};

type Form = (&'static str, fn(&str) -> Vec<u8>);

fn prefixed(text: &str, prefix: &str) -> Vec<u8> {
    text.lines().map(|line| format!("{prefix}{line}\n")).join("").into()
}

pub fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn packed<W: Write>(mut encoder: W, text: &str) -> W {
    encoder.write_all(text.as_bytes()).unwrap();
    encoder
}

/// These keep each line at its number.
const IN_PLACE: [Form; 20] = [
    ("CRLF", |text| text.replace('\n', "\r\n").into()),
    ("UTF-16", |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ("byte order mark", |text| format!("\u{feff}{text}").into()),
    ("gzip", |text| gzipped(text.as_bytes())),
    ("xz", |text| packed(XzWriter::new(Vec::new(), XzOptions::with_preset(0)).unwrap(), text).finish().unwrap()),
    ("bzip2", |text| packed(BzEncoder::new(Vec::new(), bzip2::Compression::fast()), text).finish().unwrap()),
    ("zstd in frames", |text| {
        text.as_bytes().chunks(3000).flat_map(|part| compress_to_vec(part, CompressionLevel::Fastest)).collect()
    }),
    ("Docker", |text| {
        text.lines()
            .map(|line| {
                format!(
                    "{}\n",
                    json!({"log": format!("{line}\n"), "stream": "stdout", "time": "2026-01-02T03:04:05.6Z"})
                )
            })
            .join("")
            .into()
    }),
    ("cat -n", |text| {
        (1..).zip(text.lines()).map(|(number, line): (u32, _)| format!("{number:6}\t{line}\n")).join("").into()
    }),
    ("tabs as spaces", |text| text.replace('\t', "    ").into()),
    ("no-break spaces", |text| text.replace(' ', "\u{a0}").into()),
    ("colour", |text| text.lines().map(|line| format!("\x1b[1;32m{line}\x1b[0m\n")).join("").into()),
    ("indented", |text| prefixed(text, "    ")),
    ("quoted", |text| prefixed(text, "> > ")),
    ("mpirun", |text| prefixed(text, "[1,0]<stdout>:")),
    ("srun", |text| prefixed(text, " 0: ")),
    ("torchrun", |text| prefixed(text, "[rank0]: ")),
    ("Ray", |text| prefixed(text, "\x1b[36m(RayTrainWorker pid=812, ip=192.0.2.9)\x1b[0m ")),
    ("Kubernetes", |text| prefixed(text, "2026-01-02T03:04:05.678901234Z stdout F ")),
    ("time stamps", |text| prefixed(text, "[2026-01-02 03:04:05] ")),
];

const MOVED: [Form; 3] = [
    ("doubled line breaks", |text| text.replace('\n', "\n\n").into()),
    ("old Mac line breaks", |text| text.replace('\n', "\r").into()),
    ("bug report", |text| {
        format!("Hallo, 训练很慢。Voilà la sortie :\n\n```console\n{text}\n```\nAny idea? Спасибо!\n").into()
    }),
];

/// The evidence in some bytes, with each source replaced by `kept`, in which `$1` is its line's number.
pub fn digest(sources: &Regex, bytes: &[u8], kept: &str) -> String {
    let mut ingest = Ingest::default();
    ingest.read("paste", bytes);
    let mut evidence = ingest.finish();
    // Problems name lines, and a port without a name goes by its line.
    evidence.problems.clear();
    evidence.lines = Default::default();
    // A form's prefix rightly tells the process that wrote a line, and that Kubernetes ran it.
    evidence.job.waits.iter_mut().for_each(|wait| wait.origin = Default::default());
    (evidence.job.processes, evidence.job.places, evidence.job.tallies) = Default::default();
    evidence.job.layers.remove(&Layer::Kubernetes);
    evidence.hosts.iter_mut().for_each(|host| drop(host.platform.layers.remove(&Layer::Kubernetes)));
    let on_hosts = evidence.hosts.iter_mut().map(|host| [counts(&mut host.events), counts(&mut host.job_events)]);
    let observed =
        (on_hosts.collect::<Vec<_>>(), counts(&mut evidence.job.progress), counts(&mut evidence.job.silent_peers));
    // A fabric keeps its lines packed, so they are compared as the sources that they stand for.
    let fabric = &mut evidence.fabric;
    let of_cables = fabric.each_cable().map(|(id, _)| fabric.source_of(id));
    let quoted = of_cables.chain(fabric.counts.chunks(1).map(|count| fabric.source_of_counts(count))).collect_vec();
    fabric.excerpts.clear();
    fabric.sweeps.iter_mut().for_each(|sweep| sweep.time = None);
    sources.replace_all(&format!("{evidence:?}{observed:?}{quoted:?}"), kept).into_owned()
}

/// Takes out what was observed, and how often. A form's prefix rightly adds a rank or a time to it.
fn counts<Kind: EventKind + Debug>(observations: &mut Observations<Kind>) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    observations.drain().for_each(|(kind, seen)| *counts.entry(format!("{kind:?}")).or_default() += seen.count);
    counts
}

pub fn sources() -> Regex {
    let time = r"(?:None|Some\(\w+(?:\([^)]*\)| \{[^}]*\})\))";
    let source = r#"Source \{ file: "[^"]*", line: ([^,]*), text: "(?:[^"\\]|\\.)*", time: "#;
    Regex::new(&format!(r"{source}{time} \}}|start: {time}|the port at paste:[0-9]+")).unwrap()
}

#[test]
fn every_form_of_every_sample_gives_the_clean_result() {
    let sources = sources();
    let mut differing = Vec::new();
    for (name, text) in crate::samples() {
        assert!(!read_text("paste", &text).inputs.is_empty(), "{name} is not recognised");
        for (forms, kept) in [(&IN_PLACE[..], "$1"), (&MOVED[..], "")] {
            let clean = digest(&sources, text.as_bytes(), kept);
            let changed = forms.iter().filter(|(_, form)| digest(&sources, &form(&text), kept) != clean);
            differing.extend(changed.map(|(form, _)| format!("{form}: {name}")));
        }
    }
    assert!(differing.is_empty(), "{}", differing.join("\n"));
}

#[test]
fn the_files_of_an_archive_are_read_under_their_own_names() {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in
        [("n1/env.gz", gzipped(b"NCCL_ALGO=Ring")), ("n1/sys/class/infiniband/mlx5_0/ports/1/state", b"1: DOWN".into())]
    {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, &content[..]).unwrap();
    }
    let mut ingest = Ingest::default();
    ingest.read("all", &gzipped(&archive.into_inner().unwrap())[..]);
    let evidence = ingest.finish();
    let inputs = evidence.inputs.iter().map(|input| (&*input.file, input.format)).collect_vec();
    assert_eq!(inputs, [("all/n1/env.gz", "environment"), ("all/n1", "sysfs")]);
}

fn zipped(files: &[(&str, &[u8])]) -> Vec<u8> {
    // A writer that cannot seek gives each file's size after it, as macOS and GitHub do.
    let mut archive = ZipWriter::new_stream(Vec::new());
    for (path, content) in files {
        archive.start_file(*path, SimpleFileOptions::default()).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn a_hostname_file_names_the_machine_of_its_folder() {
    let listing = b"GPU 0: NVIDIA L40S (UUID: GPU-00000000-0000-0000-0000-000000000000)\n";
    let files: [(_, &[u8]); 4] = [
        ("a/sos_commands/nvidia/list", listing),
        ("a/sos_commands/host/hostname", b"node7\n"),
        ("b\\hostname", b"node8\n"),
        ("b\\list.gz", &gzipped(listing)),
    ];
    let mut ingest = Ingest::default();
    ingest.read("all.zip", &zipped(&files)[..]);
    let hosts = ingest.finish().hosts;
    let gpus = hosts.iter().map(|host| (host.name.as_ref().unwrap().as_str(), host.gpus.len())).collect_vec();
    assert_eq!(gpus, [("node7", 1), ("node8", 1)]);
}

#[test]
fn a_cut_or_changed_archive_is_never_taken_for_a_whole_one() {
    let text: String = (0..400).map(|number| format!("NCCL_X{number}={}\n", number * number)).collect();
    let compressed = IN_PLACE.iter().filter(|(name, _)| ["gzip", "xz", "bzip2", "zstd in frames"].contains(name));
    for (name, whole) in
        compressed.map(|(name, form)| (*name, form(&text))).chain([("zip", zipped(&[("env", text.as_bytes())]))])
    {
        let mut changed = whole.clone();
        changed[whole.len() / 2] ^= 0x55;
        for bytes in [&whole[..whole.len() / 2], &changed] {
            let mut ingest = Ingest::default();
            ingest.read("packed", bytes);
            assert!(ingest.finish().unread().next().is_some(), "{name}");
        }
    }
}

#[test]
fn evidence_without_a_name_joins_only_the_one_host_that_it_fits() {
    let rank = |host, gpu| format!("# Rank 0 Pid 7 on {host} device 0 [0x1b] {gpu}\n# Out of bounds values : 0 OK\n");
    let listing = "GPU 0: NVIDIA L40S (UUID: GPU-00000000-0000-0000-0000-000000000000)\n";
    let with_uuid = |paste: String| {
        let hosts = read_text("paste", &(paste + listing)).hosts;
        hosts
            .into_iter()
            .filter(|host| host.gpus[0].uuid.is_some())
            .map(|host| host.name.map(|name| name.to_string()))
            .collect_vec()
    };
    assert_eq!(with_uuid(rank("a", "Tesla T4") + &rank("b", "NVIDIA L40S")), [Some("b".into())]);
    assert_eq!(with_uuid(rank("a", "NVIDIA L40S") + &rank("b", "NVIDIA L40S")), [None]);
    assert_eq!(
        with_uuid(rank("a", "NVIDIA L40S") + &rank("A.example.org", "NVIDIA L40S")),
        [Some("A.example.org".into())]
    );
}
