//! Recordings of real PyTorch jobs, each with one fault put in.

use std::{collections::BTreeSet, fs};

use serde_json::Value;

use crate::{busbw, repository};

const JOBS: &str = "crates/busbw/tests/jobs";

fn numbers(list: &Value) -> BTreeSet<u64> {
    list.as_array().into_iter().flatten().map(|rank| rank.as_u64().unwrap()).collect()
}

fn accused(report: &Value) -> BTreeSet<u64> {
    report["findings"].as_array().unwrap().iter().flat_map(|finding| numbers(&finding["ranks"])).collect()
}

#[test]
fn each_recording_gets_its_rule_and_its_rank_and_its_log_alone_accuses_no_other() {
    let folders = fs::read_dir(repository().join(JOBS)).unwrap().map(|entry| entry.unwrap().path());
    for folder in folders.filter(|path| path.is_dir()) {
        let expected: Value = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
        let name = format!("{JOBS}/{}", folder.file_name().unwrap().display());
        let report = busbw(&format!("{name} --format json")).json();
        assert_eq!(
            (&report["findings"][0]["rule"], accused(&report)),
            (&expected["rule"], numbers(&expected["ranks"])),
            "{name}"
        );
        if folder.join("job.log").exists() {
            let from_log = busbw(&format!("{name}/job.log --format json")).json();
            assert!(from_log["verdict"] == "broken" && accused(&from_log).is_subset(&accused(&report)), "{name}");
        }
    }
}

#[test]
fn only_a_node_s_own_fault_excludes_it() {
    let exclude = |log: &str| crate::busbw_reading("doctor --format exclude -", log);
    let on_host = |error: &str| {
        let joined = "gpu02:71:71 [5] NCCL INFO comm 0x1 rank 13 nranks 16 cudaDev 5 busId 18000 - Init COMPLETE";
        exclude(&format!("{joined}\n[rank13]: RuntimeError: CUDA error: {error}\n"))
    };
    let (of_node, of_code) = (on_host("uncorrectable ECC error encountered"), on_host("device-side assert triggered"));
    assert_eq!([(of_node.status, &*of_node.stdout), (of_code.status, &*of_code.stdout)], [(1, "gpu02\n"), (1, "\n")]);
}

#[test]
fn the_page_draws_who_waits_for_whom() {
    let page = busbw(&format!("{JOBS}/gloo-4-run2 --format html")).stdout;
    let chain = page.split_once("Who waits for whom").unwrap().1;
    let at = |text| chain.find(text).unwrap_or_else(|| panic!("no {text:?} in {chain}"));
    assert!(at("<p>rank 2</p>") < at(" for it") && at(" for it") < at(" for those"));
}
