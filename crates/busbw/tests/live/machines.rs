//! Whole machines of the test library, healthy and with a fault, under each command that runs on one.

use std::collections::BTreeSet;

use busbw_testlib::profiles::{GB200_TRAY, HGX_B200, Links, MI250X, MI300X, Profile, TEN_PCIE, TWO_GEFORCE};
use serde_json::{Value, json};

use crate::rig::{Ran, Rig, alarms, each, items};

/// The alarms about the machine's state. Those about its speed are left out: the test library moves data at a CPU's pace.
fn faults(report: &Value) -> Vec<&str> {
    let is_of_state =
        |rule: &&str| ["nvlink", "xgmi", "fabric", "pcie", "link", "gpu"].iter().any(|it| rule.starts_with(it));
    alarms(report).into_iter().filter(is_of_state).collect()
}

/// Runs every command on the healthy machine, then on the one that `spoil` and `setting` give a fault that `rule` finds.
fn check(profile: Profile, setting: &str, spoil: fn(&Rig), rule: &str) {
    for (rig, expected) in
        [(Rig::of(profile, "free-kib=256"), None), (Rig::of(profile, &format!("free-kib=256,{setting}")), Some(rule))]
    {
        if expected.is_some() {
            spoil(&rig);
        }
        let report = rig.run("doctor --format json").json();
        assert_eq!(alarms(&report), Vec::from_iter(expected), "{report:#}");
        assert_eq!(report["verdict"] == "healthy", expected.is_none());
        for command in ["doctor --measure", "bench -b 4K -e 4K -n 1", "bench links"] {
            let report = rig.run(&format!("{command} --format json")).results();
            assert_eq!(faults(&report), Vec::from_iter(expected), "{command}: {report:#}");
        }
        let watched = rig.run("watch --count 2 --interval 10ms");
        assert_eq!(watched.stdout.contains(rule), expected.is_some(), "{watched:?}");
        assert_eq!(items(&rig.run("run --print=json").json()["bindings"]).len(), profile.gpus);
        the_planned_gpus_are_the_ones_that_a_job_gets(&rig);
    }
}

fn the_planned_gpus_are_the_ones_that_a_job_gets(rig: &Rig) {
    let plan = rig.run("plan gpus 2 --format json").json();
    let settings = items(&plan["groups"][0]["environment"]).iter().filter_map(|it| it.as_str()?.split_once('='));
    let job = Ran::from(rig.command("bench -b 8 -e 8 -n 1 --format json").envs(settings).output().unwrap()).results();
    let address = |gpu: &Value| format!("0000:{:02x}:00.0", gpu.as_u64().unwrap() + 1);
    let planned: Vec<_> = items(&plan["gpus"]).iter().map(address).collect();
    assert_eq!(each(&job["environment"]["ranks"], "bus_id"), json!(planned));
}

fn uncorrected_xgmi_errors(rig: &Rig) {
    rig.write(&format!("{}/ras/xgmi_wafl_err_count", Rig::gpu(1)), "ue: 2\nce: 0\n");
}

#[test]
fn hgx_b200() {
    check(HGX_B200, "link-errors=5", |_| {}, "nvlink-errors");
}

#[test]
fn gb200_tray() {
    check(GB200_TRAY, &format!("health={}", 0x19a), |_| {}, "fabric-manager");
}

#[test]
fn mi300x() {
    check(MI300X, "", uncorrected_xgmi_errors, "xgmi-degraded");
}

#[test]
fn mi250x() {
    check(MI250X, "", uncorrected_xgmi_errors, "xgmi-degraded");
}

#[test]
fn ten_pcie_gpus() {
    check(TEN_PCIE, "replays=9", |_| {}, "pcie-errors");
}

#[test]
fn two_geforce_cards() {
    check(TWO_GEFORCE, "replays=1", |_| {}, "pcie-errors");
}

#[test]
fn relayed_xgmi_pairs_are_no_links_and_the_widest_pair_is_chosen() {
    let rig = Rig::of(MI250X, "");
    let chosen = rig.run("plan gpus 2 --gpus 1,2,3 --format json").json();
    assert_eq!(items(&chosen["gpus"]).iter().filter_map(Value::as_u64).collect::<BTreeSet<_>>(), [2, 3].into());
    let predicted = |rig: Rig| rig.run("doctor --format json").json()["bandwidth"]["predicted_gbs"].as_f64().unwrap();
    assert!(predicted(rig) < 0.6 * predicted(Rig::of(Profile { links: Links::Xgmi(|_, _| 1), ..MI250X }, "")));
}

#[test]
fn a_gpu_in_mig_mode_is_no_fault_and_is_not_planned_for() {
    let rig = Rig::of(HGX_B200, "mig=0");
    let report = rig.run("doctor --format json").json();
    assert_eq!((alarms(&report), &report["findings"][0]["rule"]), (vec![], &json!("mig-mode")), "{report:#}");
    assert_eq!(rig.run("plan gpus 2 --format json").json()["unavailable"], json!([0]));
}

#[test]
fn a_board_s_ports_for_its_switches_are_no_nics_to_a_user_without_root() {
    let rig = Rig::of(HGX_B200, "");
    for number in 0..6 {
        let (device, function) = if number < 4 { (0x10, number) } else { (0x10 + number, 0) };
        let directory = format!("sys/devices/pci0000:00/0000:00:{device:x}.{function}");
        rig.add_adapter(&directory, &format!("mlx5_{number}"));
        if number < 4 {
            rig.write(&format!("{directory}/infiniband/mlx5_{number}/ports/1/rate"), "100 Gb/sec (2X HDR)");
        }
    }
    let report = rig.run("doctor --format json").json();
    assert!(!items(&each(&report["findings"], "rule")).contains(&json!("mixed-nics")), "{report:#}");
}

#[test]
fn rccl_s_demand_for_a_setting_is_explained() {
    let report = Rig::of(MI300X, "scratch-reclaim").run("bench -e 8 --format json").json();
    assert_eq!(alarms(&report), ["scratch-reclaim"], "{report:#}");
}
