//! Every reading of a series is judged, in a loop, in repeated listings, in several files or in a capture.

use busbw_diagnose::{
    doctor::{Policy, diagnose},
    finding::Severity,
};
use busbw_ingest::{Ingest, read_text};
use busbw_model::{
    Cluster, Lanes, LineRate, PcieGen, ProblemKind,
    machine::{GpuPortState, PortState},
};
use itertools::Itertools;
use serde_json::json;

pub fn read_files(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Cluster {
    let mut ingest = Ingest::default();
    files.iter().for_each(|(name, content)| ingest.read(name.as_ref(), content.as_ref()));
    ingest.finish()
}

fn alarms(cluster: &Cluster) -> Vec<&'static str> {
    let findings = diagnose(cluster, &Policy::default()).findings;
    findings.iter().filter(|finding| finding.severity != Severity::Note).map(|finding| finding.rule).collect()
}

const HEADING: &str = "index, name, pci.bus_id, pcie.link.gen.max, pcie.link.width.max, \
    pcie.link.gen.current, pcie.link.width.current, utilization.gpu [%]\n";

/// A loop in which GPU 0 is sound and busy, and GPU 1 has each speed, width and utilisation in turn.
fn csv(readings: &[(u8, u8, u8)]) -> String {
    let sample = |(speed, width, load): &(u8, u8, u8)| {
        format!(
            "0, NVIDIA L40S, 00000000:18:00.0, 4, 16, 4, 16, 99 %\n\
             1, NVIDIA L40S, 00000000:2A:00.0, 4, 16, {speed}, {width}, {load} %\n"
        )
    };
    HEADING.to_owned() + &readings.iter().map(sample).join("")
}

const SOUND: (u8, u8, u8) = (4, 16, 99);
const NARROW: (u8, u8, u8) = (4, 4, 99);
const SLOW: (u8, u8, u8) = (1, 16, 99);
const IDLE: (u8, u8, u8) = (1, 8, 0);

/// A sound listing, a faulty one, and the rule that the second must bring however they are given.
pub fn sound_and_faulty() -> Vec<(String, String, &'static str)> {
    let nvlink = |second: &str| {
        let gpu = |index, link: &str| {
            format!("GPU {index}: NVIDIA A100-SXM4-80GB (UUID: GPU-x)\nLink 0: 25 GB/s\nLink 1: {link}\n")
        };
        gpu(0, "25 GB/s") + &gpu(1, second)
    };
    let ibstat = |state: &str, rate: u32| {
        let port = |name, state, rate| {
            format!("CA '{name}'\nCA type: MT4123\nPort 1:\nState: {state}\nRate: {rate}\nLink layer: InfiniBand\n")
        };
        port("mlx5_0", "Active", 200) + &port("mlx5_1", state, rate)
    };
    let query = |state: &str| {
        format!(
            "==============NVSMI LOG==============\nAttached GPUs : 1\nGPU 00000000:18:00.0\n\
             Product Name : NVIDIA L40S\nHW Thermal Slowdown : {state}\n"
        )
    };
    let lspci = |redirect: char, width: u8| {
        let port = |slot, redirect| {
            format!(
                "02:0{slot}.0 PCI bridge: PLX Technology, Inc. PEX 8747\nBus: primary=02, secondary=0{slot}, subordinate=0{slot}\n\
                 Capabilities: [68] Express (v2) Downstream Port (Slot+)\n\
                 ACSCtl: SrcValid- TransBlk- ReqRedir{redirect} CmpltRedir{redirect} UpstreamFwd- EgressCtrl- DirectTrans-\n"
            )
        };
        let gpu = |bus, width| {
            format!(
                "0{bus}:00.0 3D controller [0302]: NVIDIA Corporation Device [10de:26b9]\n\
                 LnkCap: Port #0, Speed 16GT/s, Width x16\nLnkSta: Speed 16GT/s, Width x{width}\n"
            )
        };
        let switch = "01:00.0 PCI bridge: PLX Technology, Inc. PEX 8747\nBus: primary=01, secondary=02, subordinate=04\n\
            Capabilities: [68] Express (v2) Upstream Port\n";
        [switch.to_owned(), port(3, redirect), port(4, redirect), gpu(3, 16), gpu(4, width)].concat()
    };
    let p2p = |status| format!("GPU0 GPU1\nGPU0 X {status}\nGPU1 {status} X\n");
    vec![
        (csv(&[SOUND]), csv(&[NARROW]), "link-width"),
        (csv(&[SOUND]), csv(&[SLOW]), "link-speed"),
        (lspci('-', 16), lspci('-', 4), "link-width"),
        (lspci('-', 16), lspci('+', 16), "acs-redirect"),
        (nvlink("25 GB/s"), nvlink("<inactive>"), "nvlink-down"),
        (nvlink("25 GB/s"), nvlink("12.5 GB/s"), "nvlink-slow"),
        (ibstat("Active", 200), ibstat("Initializing", 200), "ib-port-down"),
        (ibstat("Active", 200), ibstat("Active", 100), "ib-link-degraded"),
        (query("Not Active"), query("Active"), "gpu-throttled"),
        (p2p("OK"), p2p("CNS"), "p2p-unsupported"),
    ]
}

#[test]
fn the_faulty_one_of_two_readings_is_reported_however_they_are_given() {
    let rules =
        |cluster: Cluster| diagnose(&cluster, &Policy::default()).findings.iter().map(|it| it.rule).collect_vec();
    for (sound, faulty, rule) in sound_and_faulty() {
        assert!(!rules(read_text("paste", &sound.repeat(2))).contains(&rule), "{sound}");
        for [first, second] in [[&sound, &faulty], [&faulty, &sound]] {
            let named = |text: &str| format!("user@n1:~$ show\n{text}");
            for cluster in [
                read_text("paste", &format!("{first}{second}")),
                read_text("paste", &(named(first) + &named(second))),
                read_files(&[("a", first), ("b", second)]),
                read_files(&[("a", named(first)), ("b", named(second))]),
            ] {
                assert!(rules(cluster).contains(&rule), "{rule}:\n{first}{second}");
            }
        }
    }
}

#[test]
fn a_long_loop_keeps_how_many_readings_showed_the_fault() {
    let cluster = read_text("loop.csv", &csv(&[[SOUND; 100], [NARROW; 100], [NARROW; 100]].concat()));
    let [conflict] = &cluster.conflicts.found[..] else { panic!("{:?}", cluster.conflicts) };
    assert_eq!((&*conflict.what, conflict.readings), ("the link width of GPU 1", Some((200, 300))));
    assert_eq!((conflict.kept.line, alarms(&cluster)), (Some(203), vec!["link-width"]));
}

#[test]
fn idle_readings_and_the_edges_of_a_load_are_no_fault() {
    let waking = (1, 8, 70);
    for (readings, expected) in [
        (&[IDLE, waking, SOUND, SOUND, waking, IDLE, (3, 16, 60), SOUND][..], None),
        (&[waking, SOUND, SOUND], None),
        (&[IDLE, SOUND], None),
        (&[(1, 16, 0), SLOW, (1, 16, 0)], None),
        (&[(1, 8, 0), (4, 16, 5)], None),
        (&[IDLE, SLOW], Some("link-speed")),
        (&[IDLE, SLOW, SLOW, IDLE], Some("link-speed")),
        (&[SOUND, SOUND, SLOW, SOUND], Some("link-speed")),
        (&[SOUND, SOUND, IDLE, NARROW], Some("link-width")),
    ] {
        let found = alarms(&read_text("loop.csv", &csv(readings)));
        assert_eq!(found, Vec::from_iter(expected), "{readings:?}");
    }
    let two_files = read_files(&[("idle.csv", csv(&[IDLE])), ("busy.csv", csv(&[SOUND]))]);
    assert_eq!((two_files.hosts.len(), alarms(&two_files)), (1, vec![]));
}

#[test]
fn a_loop_goes_on_after_a_line_of_other_output() {
    let text = csv(&[SOUND]) + "Sat Jan  2 10:00:01 UTC 2027\n" + &csv(&[NARROW])[HEADING.len()..];
    assert_eq!(alarms(&read_text("loop.csv", &text)), ["link-width"]);
}

#[test]
fn a_gpu_that_leaves_a_loop_is_lost_but_not_one_that_a_cut_leaves_out() {
    let only_first = "0, NVIDIA L40S, 00000000:18:00.0, 4, 16, 4, 16, 99 %\n";
    let ending = |samples| alarms(&read_text("loop.csv", &(csv(&[SOUND; 3]) + &only_first.repeat(samples))));
    assert_eq!([ending(1), ending(3)], [vec![], vec!["gpu-off-bus"]]);
}

#[test]
fn a_nic_s_link_is_never_idle_and_lspci_is_a_reading_beside_the_driver_s() {
    let nic = |speed| {
        format!("05:00.0 Infiniband controller: Mellanox Technologies MT28908\nLnkSta: Speed {speed}GT/s, Width x16\n")
    };
    let host = &read_text("paste", &(nic("16") + &nic("2.5"))).hosts[0];
    assert_eq!(host.pci.devices.values().next().unwrap().registers.link.speed.value(), Some(PcieGen::Gen1));
    let both = "pci.bus_id, pcie.link.width.current\n00000000:18:00.0, 16\n\
        18:00.0 3D controller: NVIDIA Corporation AD102GL [L40S]\nLnkSta: Speed 16GT/s, Width x4\n";
    assert_eq!(read_text("paste", both).hosts[0].gpus[0].link.width.value(), Some(Lanes::X4));
}

#[test]
fn repeated_lines_of_sysfs_are_readings() {
    let state = |state| format!("/sys/class/infiniband/mlx5_0/ports/1/state:{state}\n");
    let host = &read_text("paste", &["4: ACTIVE", "1: DOWN", "4: ACTIVE"].map(state).concat()).hosts[0];
    assert_eq!(host.nics[0].state.value(), Some(PortState::Down));
}

#[test]
fn one_tool_s_differing_listings_in_two_files_are_two_machines_each_with_its_own_files() {
    let driver = |version| format!("Driver Version : {version}\n");
    let files =
        [("n1.csv", csv(&[SOUND])), ("n2.csv", csv(&[NARROW])), ("n2.txt", driver("2.0")), ("n1.txt", driver("1.0"))];
    let hosts = read_files(&files).hosts;
    let seen = hosts.iter().map(|host| (host.software.driver.get().unwrap().clone(), host.gpus[1].link.width.value()));
    assert_eq!(seen.sorted().collect_vec(), [("1.0".into(), Some(Lanes::X16)), ("2.0".into(), Some(Lanes::X4))]);
}

#[test]
fn a_counter_in_two_files_grows_in_either_order_unless_their_times_show_a_reset() {
    let reading = |time: &str, count| format!("{time}GPU 00000000:18:00.0\nReplays Since Reset : {count}\n");
    let growth = |a: String, b: String| {
        [[("a", &a), ("b", &b)], [("a", &b), ("b", &a)]]
            .map(|files| read_files(&files).hosts[0].gpus[0].pcie_errors.values().next().unwrap().growth())
    };
    assert_eq!(growth(reading("", 905), reading("", 5)), [Some(900); 2]);
    let at = |hour| format!("Timestamp : Sat Jan  2 {hour}:00:00 2027\n");
    assert_eq!(growth(reading(&at(10), 905), reading(&at(11), 5)), [None; 2]);
}

#[test]
fn one_cable_given_twice_is_one_cable_at_its_lower_rate() {
    let cable = |rate| format!("CA 2 1 0x0011 4x {rate} - SW 1 7 0x0006 ( 'n1 mlx5_0' - 'leaf' )\n");
    let cables = read_files(&[("a", cable("HDR")), ("b", cable("EDR")), ("c", cable("HDR"))]).fabric.cables;
    assert_eq!(cables.iter().map(|cable| cable.speed.map(|it| it.rate())).collect_vec(), [Some(LineRate(100.0))]);
}

#[test]
fn every_sample_of_a_capture_is_judged() {
    const STATE: &str = "/sys/class/infiniband/mlx5_0/ports/1/state";
    let gpu = |speed, width, link| {
        json!({"nvmlDeviceGetPciInfo_v3": "0000:18:00.0", "nvmlDeviceGetCurrPcieLinkGeneration": speed,
            "nvmlDeviceGetCurrPcieLinkWidth": width, busbw_stored::nvml::key("nvmlDeviceGetNvLinkState", &[0]): link})
    };
    let sample = |gpu, state| json!({"loaded": ["0000:18:00.0"], "gpus": [gpu], "changed_files": {STATE: state}});
    let samples =
        [sample(gpu(1, 16, 1), "4: ACTIVE"), sample(gpu(4, 4, 0), "1: DOWN"), sample(gpu(4, 16, 1), "4: ACTIVE")];
    let capture = json!({"busbw_capture": 1, "files": {STATE: "4: ACTIVE"}, "nvml": {"gpus": [gpu(1, 16, 1)]}, "samples": samples});
    let host = &read_text("capture.json", &capture.to_string()).hosts[0];
    let link = &host.gpus[0].link;
    assert_eq!((link.loaded_speed.value(), link.loaded_width.value()), (Some(PcieGen::Gen4), Some(Lanes::X4)));
    assert_eq!(host.gpus[0].ports[&0].state.value(), Some(GpuPortState::Inactive));
    assert_eq!(host.nics[0].state.value(), Some(PortState::Down));
}

#[test]
fn two_captures_that_release_1_redacted_are_two_hosts() {
    let capture = |second| {
        let files = json!({"/proc/sys/kernel/hostname": "host"});
        json!({"busbw_capture": 1, "redacted": true, "taken_at": format!("2027-01-02T10:00:0{second}Z"), "files": files})
            .to_string()
    };
    let names = |seconds: [u8; 2]| {
        let hosts = read_files(&[("a", capture(seconds[0])), ("b", capture(seconds[1]))]).hosts;
        hosts.iter().map(|host| host.name.as_ref().unwrap().as_str()).join(" ")
    };
    assert_eq!([names([1, 2]), names([1, 1])], ["host-1 host-2", "host"]);
}

#[test]
fn a_bus_bandwidth_that_contradicts_its_row_is_worked_out_again_or_left_out() {
    let ranks =
        (0..4).map(|rank| format!("# Rank {rank} Pid 7 on n1 device {rank} [0x1{rank}] NVIDIA L40S\n")).join("");
    let row = "1000000000 250000000 float sum -1 100000 10.00 9999.00 0 100000 10.00 15.00 0\n";
    let figures = |text: String| {
        let cluster = read_text("run.log", &text);
        let rows = cluster.measurements.iter().flat_map(|run| &run.rows).map(|row| row.best_busbw().0).collect_vec();
        (rows, cluster.problems.iter().map(|problem| problem.kind).collect_vec())
    };
    assert_eq!(figures(format!("{ranks}{row}")), (vec![15.0], vec![ProblemKind::Unread]));
    assert_eq!(figures(row.to_owned()), (vec![], vec![ProblemKind::Unread]));
    let cpu_time = "# size count type redop root cputime algbw busbw #wrong\n1000000000 250000000 float sum -1 9.5 10.00 15.00 0\n";
    assert_eq!(figures(format!("{ranks}{cpu_time}")), (vec![15.0], vec![]));
}
