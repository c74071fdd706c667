//! The commands on a fabric: the doctor, its repair list, `topo`, `predict`, `plan nodes`, and `--fabric` with stand-ins.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use itertools::Itertools;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Ran, busbw, busbw_reading, command,
    simulated_fabric::{Design, Role, Simulated},
};

/// The lower end of each cable that an alarm names, and the message of one that names none.
pub fn named_cables(report: &Value) -> Vec<String> {
    let words = |end: &Value| match (end["host"].as_str(), end["device"].as_str().unwrap()) {
        (Some(host), adapter) => format!("{host} {adapter}"),
        (None, switch) => format!("{switch} port {}", end["port"].as_str().unwrap_or("?")),
    };
    let alarms = report["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] != "note");
    let named = |finding: &Value| match finding["cables"].as_array() {
        Some(cables) => cables.iter().map(|work| words(&work["from"])).collect(),
        None => vec![finding["message"].to_string()],
    };
    alarms.flat_map(named).collect()
}

pub fn install(folder: &Path, name: &str, script: &str) {
    fs::write(folder.join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755)).unwrap();
}

/// Three groups of eight hosts. gpu00002's mlx5_3 is narrow, and the first leaf of the second group has lost uplinks.
fn faulty() -> Simulated {
    let mut fabric = Design { ports_down: 8, ports_up: 8, ..Design::plain(24) }.build();
    fabric.cables[11].lanes = 1;
    let uplinks = fabric.cables.iter_mut().filter(|cable| cable.role == Role::Uplink);
    uplinks.skip(8 * 8).take(3).for_each(|cable| cable.is_up = false);
    fabric
}

fn saved(fabric: &Simulated) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    fabric.files().iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let path = folder.path().display().to_string();
    (folder, path)
}

#[test]
fn the_repair_list_has_a_row_for_each_cable_and_no_formula() {
    let mut fabric = faulty();
    fabric.nodes[3].name = "=1+1".into();
    let (_folder, path) = saved(&fabric);
    let ran = busbw(&format!("{path} --format csv"));
    let rows: Vec<Vec<_>> = ran.stdout.lines().skip(1).map(|row| row.split(',').take(10).collect()).collect();
    assert_eq!((ran.status, rows.len()), (1, 4), "{ran:?}");
    assert_eq!(rows[0], ["replace", "error", "likely", "ib-link-degraded", "gpu00002", "mlx5_3", "", "", "'=1+1", "2"]);
    assert_eq!(busbw(&format!("topo {path} --format csv")).stdout, ran.stdout);
    assert_eq!(rows[3][4..], ["", "leaf0009", "11", "", "spine0002", "17"]);
}

#[test]
fn topo_shows_tiers_rails_and_each_leaf_s_ratio() {
    let (_folder, path) = saved(&faulty());
    let text = busbw(&format!("topo {path}")).stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    for words in ["4 spines", "8 ports each, rail-optimised", "leaf0009 8 5 1.6:1 mlx5_0 gpu[00009-00016]"] {
        assert!(text.contains(words), "{text}");
    }
    assert_eq!(busbw(&format!("topo {path} --format json")).json()["fabric"]["leaves"][8]["ratio"], 1.6);
    let page = busbw(&format!("topo {path} --format html")).stdout;
    assert!(page.contains("Repair list") && page.matches("class=\"badge").count() == 2);
}

#[test]
fn a_switch_s_port_leads_to_a_gpu() {
    let (_folder, path) = saved(&faulty());
    let matrix = "me@gpu00002:~$ nvidia-smi topo -m\n GPU0 GPU1 mlx5_2 mlx5_3 CPU Affinity\nGPU0 X SYS PIX SYS 0-7\nGPU1 SYS X SYS PIX 8-15\n";
    let report = busbw_reading(&format!("{path} - --format json"), matrix).json();
    let slow = report["findings"].as_array().unwrap().iter().find(|it| it["rule"] == "ib-link-degraded").unwrap();
    assert_eq!(slow["cables"][0]["gpus"], json!([1]));
}

#[test]
fn a_prediction_takes_the_fabric_between_the_job_s_own_hosts() {
    let (_folder, path) = saved(&faulty());
    let on = |hosts: &str| busbw(&format!("predict --machine hgx-h100 {path} --size 1G {hosts}")).stdout;
    assert!(on("").contains("on 24 nodes") && on("").contains("limited by the cables of gpu00002"), "{}", on(""));
    assert!(!on("--hosts gpu[00003-00008]").contains("cables"));
    assert!(on("--hosts gpu[00003-00024] --collective alltoall").contains("uplinks of leaf0009"));
    busbw(&format!("predict --machine hgx-h100 {path} --hosts n[1-2]")).is_refused("the map");
}

#[test]
fn of_unlike_nodes_the_slowest_sets_the_pace() {
    let node = |(name, rate): (&str, u32)| {
        let port = format!("CA 'mlx5_0'\n Port 1:\n State: Active\n Rate: {rate}\n");
        format!("me@{name}:~$ nvidia-smi -L\nGPU 0: NVIDIA H100 PCIe\nme@{name}:~$ ibstat\n{port}")
    };
    let text =
        busbw_reading("predict - --nodes 3 --size 1G", &[("a1", 200), ("a2", 100), ("a3", 200)].map(node).concat())
            .stdout;
    assert!(text.starts_with("a2:") && text.contains("100 Gb/s port"), "{text}");
}

#[test]
fn plan_nodes_takes_sound_neighbours_first() {
    let (_folder, path) = saved(&faulty());
    let plan = |arguments: &str| busbw(&format!("plan nodes {arguments} {path}"));
    assert_eq!(plan("7").stdout, "gpu[00001,00003-00008]\n");
    assert_eq!(plan("8").stdout, "gpu[00017-00024]\n");
    assert_eq!(plan("16 --format json").json()["hindered"], json!(["gpu00009"]));
    assert_eq!(plan("2 --among gpu[00002-00003,00020-00021] --format hostfile").stdout, "gpu00020\ngpu00021\n");
    plan("24").is_refused("only 23 of the 24");
    let slurm = "SwitchName=a Nodes=n[1-4]\nSwitchName=b Nodes=n[5-6]\nSwitchName=top Switches=a,b\n";
    assert_eq!(busbw_reading("plan nodes 2 -", slurm).stdout, "n[5-6]\n");
}

/// The cables that all pairs on three leaves blame, where one cable counts errors and some pairs are slow.
fn blamed(damaged: usize, is_slow: fn(usize, usize) -> bool) -> Value {
    let mut fabric = Design { rails: 1, ports_down: 4, ports_up: 4, spines: 2, ..Design::plain(12) }.build();
    fabric.counts.push((fabric.cables[damaged].ends[1], "SymbolErrorCounter", [0, 900]));
    let run = |(a, b): (usize, usize)| {
        let rank =
            |(rank, host)| format!("# Rank {rank} Pid 7 on gpu{host:05} device 0 [0x10] NVIDIA H100 80GB HBM3\n");
        let gbs = if is_slow(a, b) { 15.0 } else { 45.0 };
        let (ranks, figures) = ([(0, a), (1, b)].map(rank).concat(), format!("{:.0} {gbs} {gbs} 0", 1_073_742.0 / gbs));
        format!(
            "# nThread 1 nGpus 1 minBytes 8\n{ranks}# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n\
             1073741824 268435456 float sum -1 {figures} {figures}\n# Avg bus bandwidth : 8\n"
        )
    };
    let (_folder, path) = saved(&fabric);
    let logs: String = (1..=12).tuple_combinations().map(run).collect();
    let report = busbw_reading(&format!("cluster report {path} - --format json"), &logs).json();

    let mut findings = report["findings"].as_array().unwrap().iter();
    findings
        .find(|it| it["rule"] != "ib-errors" && it["cables"].is_array())
        .map_or(Value::Null, |it| it["cables"].clone())
}

#[test]
fn slow_pairs_blame_a_cable_or_an_uplink_only_where_its_counters_agree() {
    let with_third_host = |a, b| a == 3 || b == 3;
    let leaving_first_leaf = |a, b| a <= 4 && b > 4;
    let (third_host, first_uplink) = (2, 12);
    assert_eq!(blamed(third_host, with_third_host)[0]["to"], json!({"host": null, "device": "leaf0001", "port": "3"}));
    assert_eq!(
        blamed(first_uplink, leaving_first_leaf)[0]["to"],
        json!({"host": null, "device": "spine0001", "port": "1"})
    );
    assert_eq!([blamed(7, with_third_host), blamed(20, leaving_first_leaf)], [Value::Null, Value::Null]);
}

/// Runs `busbw --fabric` with scripts in the place of the three tools.
fn live(counters: &str, arguments: &str) -> Ran {
    let (folder, path) = saved(&Design::plain(4).build());
    fs::create_dir(folder.path().join("sys")).unwrap();
    install(folder.path(), "ibnetdiscover", &format!("/bin/cat {path}/ibnetdiscover.txt"));
    install(folder.path(), "iblinkinfo", &format!("/bin/cat {path}/iblinkinfo.txt"));
    install(folder.path(), "ibqueryerrors", &counters.replace("FOLDER", &path));
    let mut busbw = command(&format!("--fabric --interval 0s --sysroot {path} {arguments}"));
    Ran::of(busbw.env("PATH", &path).spawn().unwrap())
}

#[test]
fn a_plan_is_set_against_the_live_fabric() {
    let folder = tempfile::tempdir().unwrap();
    let plan = folder.path().join("plan.csv");
    let row = |host: u32| format!("gpu0000{host},mlx5_0,leaf0001,{}\n", [1, 2, 4, 3][host as usize - 1]);
    fs::write(&plan, format!("host,adapter,switch,port\n{}", (1..=4).map(row).collect::<String>())).unwrap();
    let report = live("/bin/cat FOLDER/errors-1.txt", &format!("{} --format json", plan.display())).json();
    assert_eq!(named_cables(&report), ["gpu00003 mlx5_0", "gpu00004 mlx5_0"]);
}

#[test]
fn a_tool_that_prints_nothing_or_hangs_is_no_evidence() {
    assert_eq!(live("/bin/cat FOLDER/errors-1.txt; exit 1", "").status, 0);
    for (script, arguments, words) in
        [("exit 0", "", "showed nothing"), ("exec /bin/sleep 600", "--timeout 3s", "did not end")]
    {
        let ran = live(script, &format!("{arguments} --format json"));
        assert!(ran.status == 3 && ran.stdout.contains(words), "{ran:?}");
    }
}
