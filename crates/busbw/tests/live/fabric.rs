//! `busbw cluster run` on InfiniBand nodes that do not exist. The launcher is a script that gives each host a `/sys` of
//! its own, and puts fixed bandwidths in place of the measured ones, so that no result depends on a clock.

use std::{fs, os::unix::fs::PermissionsExt};

use itertools::Itertools;
use serde_json::{Value, json};

use crate::rig::{Ran, Rig, each, items};

/// GPU 1's rail is slow on `cable`, `nic`, `gpu` and `staged`. `cable` counts errors, and `staged` has no GPUDirect there.
/// `bare` has it nowhere.
const SSH: &str = r#"#!/bin/sh
export HOST=$5; command=$6; via=NET/IB/0/GDRDMA
meeting=$(echo "$command" | grep -o 'rendezvous [^ ]*')
case "$HOST $command" in
    *--sysroot*) command=$command$HOST ;;
esac
case "$HOST $command" in
    staged*"--gpus 0000:02:00.0 "*) via=NET/IB/1; touch "$meeting" ;;
    bare*) via=NET/IB/0 ;;
    cable*"--gpus 0000:02:00.0 "*) touch "$meeting"; echo 900 >cable/sys/class/infiniband/mlx5_1/ports/1/counters/symbol_error ;;
    nic*"--gpus 0000:02:00.0 "* | gpu*"--gpus 0000:02:00.0 "*) touch "$meeting" ;;
esac
[ -z "$meeting" ] || export BUSBW_TEST="$BUSBW_TEST,via=$via"
output=$(sh -c "$command"); status=$?
rate=23; [ ! -e "$meeting" ] || rate=12
printf '%s\n' "$output" | sed -E "s/(busbw_gbs\": )[0-9.e-]+/\1$rate/"
exit $status
"#;

/// The client of `staged` cannot reach GPU memory at all.
const IB_WRITE_BW: &str = r#"#!/bin/sh
case "$HOST $*" in
    staged*--use_cuda*) echo "Couldn't allocate MR" >&2; exit 1 ;;
    nic*mlx5_1*127.0.0.1 | cable*mlx5_1*127.0.0.1 | gpu*mlx5_1*--use_cuda_bus_id=0000:02:00.0*) rate=98.2 ;;
    *127.0.0.1) rate=196.3 ;;
    *) exit 0 ;;
esac
echo " #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]"
echo " 1048576    35000            0.00               $rate 		   0.023401"
"#;

/// Each host has two GPUs, each with a NIC on its own PCIe switch.
fn accept(hosts: &[&str]) -> (Ran, Value) {
    let rig = Rig::bare(busbw_testlib::NVIDIA, "gpus=2,memory=8");
    for gpu in 0..2 {
        let (port, bus) = (Rig::port(gpu), 0x10 * (gpu + 1));
        let switch = format!("{port}/0000:{bus:x}:00.0");
        let [for_gpu, for_nic] = [0, 1].map(|slot| format!("{switch}/0000:{:x}:0{slot}.0", bus + 1));
        rig.add_function(&port, "0x1022", "0x1483", "0x060400");
        [&switch, &for_gpu, &for_nic].iter().for_each(|it| rig.add_function(it, "0x11f8", "0x4000", "0x060400"));
        rig.add_function(&format!("{for_gpu}/0000:{:02x}:00.0", gpu + 1), "0x10de", "0x26b9", "0x030200");
        rig.add_adapter(&format!("{for_nic}/0000:{:x}:00.0", bus + 2), &format!("mlx5_{gpu}"));
    }
    for (name, script) in [("ssh", SSH), ("ib_write_bw", IB_WRITE_BW)] {
        rig.write(name, script);
        fs::set_permissions(rig.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let copies = format!("for host in {}; do mkdir $host; cp -a sys proc var $host; done", hosts.iter().join(" "));
    assert!(rig.program("/bin/sh").env("PATH", "/usr/bin:/bin").args(["-c", &copies]).status().unwrap().success());

    let hosts = hosts.iter().join(",");
    rig.write("map", format!("SwitchName=leaf Nodes={hosts},elsewhere\n"));
    let flags = format!("--launcher ./ssh --interface lo --size 256K --format json --fabric map --hosts {hosts}");
    let mut command = rig.command(&format!("cluster run {flags}"));
    let ran: Ran = command.env("PATH", format!("{}:/usr/bin:/bin", rig.path("").display())).output().unwrap().into();
    let report = ran.json();
    (ran, report)
}

fn suspects(report: &Value) -> Vec<String> {
    let describe = |it: &Value| format!("{} {}", it["kind"].as_str().unwrap(), it["name"].as_str().unwrap());
    items(&report["suspects"]).iter().map(describe).sorted().collect()
}

fn failing<'a>(report: &'a Value, item: &str) -> Vec<&'a Value> {
    items(&report["nodes"]).iter().filter(|node| node["checks"][item] != "pass").map(|node| &node["name"]).collect()
}

#[test]
fn counters_and_ib_write_bw_tell_a_cable_from_a_nic() {
    let (ran, report) = accept(&["cable", "nic", "n1", "n2", "n3", "n4"]);
    assert_eq!(suspects(&report), ["cable cable/mlx5_1", "nic nic/mlx5_1"], "{ran:?}");
    assert_eq!((failing(&report, "ports"), failing(&report, "rdma").len()), (vec![&json!("cable")], 0));
    assert!(each(&report["suspects"], "notes").to_string().contains("slow from host memory too"));
}

#[test]
fn gpudirect_is_told_from_the_fabric() {
    let (ran, report) = accept(&["gpu", "staged", "n1", "n2", "n3", "n4"]);
    assert_eq!(suspects(&report), ["gpu gpu/GPU1", "gpu staged/GPU1"], "{ran:?}");
    let notes = each(&report["suspects"], "notes").to_string();
    assert!(notes.contains("GPUDirect is at fault") && notes.contains("used RDMA without GPUDirect"), "{notes}");
    assert_eq!(failing(&report, "rdma"), ["staged"]);
    assert!(
        items(&report["findings"]).iter().any(|it| it["rule"] == "rail-fallback" && it["hosts"] == json!(["staged"]))
    );
    ran.expect(1, &["without ib_write_bw from gpu memory on staged/mlx5_1: Couldn't allocate MR"]);
}

#[test]
fn a_node_without_gpudirect_is_found_though_its_partners_have_it() {
    let (ran, report) = accept(&["a", "b", "bare"]);
    assert_eq!((failing(&report, "rdma"), &report["exclude"]), (vec![&json!("bare")], &json!(["bare"])), "{ran:?}");
    assert!(each(&report["findings"], "fix").to_string().contains("nvidia-peermem"));
}

#[test]
fn a_sound_run_is_healthy_though_its_map_names_more_nodes() {
    let (ran, report) = accept(&["a", "b", "c"]);
    assert_eq!((ran.status, &report["verdict"], items(&report["nodes"]).len()), (0, &json!("healthy"), 3), "{ran:?}");
}
