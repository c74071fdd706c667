//! The gate: `--format line`, and the script under packaging/gate that a scheduler runs.

use crate::rig::{BUSBW, Ran, Rig};

const GATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/gate/busbw-gate");

/// The script's status and its line, on a node that should have two GPUs.
fn gate(rig: &Rig, settings: &str) -> (i32, String) {
    rig.write("node.toml", "busbw_machine = 1\n[[gpu]]\nmodel = 'L40S'\ncount = 2");
    rig.write("settings", format!("BUSBW={BUSBW} BUSBW_EXPECT=node.toml BUSBW_FLAGS='--sysroot .'\n{settings}"));
    let ran = Ran::from(rig.program(GATE).env("BUSBW_GATE_SETTINGS", "./settings").output().unwrap());
    assert_eq!(ran.stdout.lines().count(), 1, "{ran:?}");

    (ran.status, ran.stdout)
}

fn is_unfit(rig: &Rig, settings: &str, start: &str) {
    let (status, line) = gate(rig, settings);
    assert!(status == 1 && line.starts_with(&format!("broken (drain): {start}")), "{line}");
}

#[test]
fn a_fault_of_the_node_closes_the_gate() {
    is_unfit(&Rig::new(2, "ecc=1"), "", "gpu-memory: the driver asks for a reset of GPU 1");
    is_unfit(&Rig::new(2, "lost=1"), "", "gpu-off-bus");
    is_unfit(
        &Rig::new(2, "nvml-hang"),
        "BUSBW_TIMEOUT=0.3",
        "gpu-unavailable: the GPU driver does not work: it gave no answer",
    );
    is_unfit(&Rig::bare(&[], ""), "", "gpu-unavailable: the node shows no GPU");
    assert_eq!(gate(&Rig::new(1, ""), "").0, 1);
}

#[test]
fn a_users_crash_a_busy_gpu_and_a_failed_check_do_not() {
    let rig = Rig::new(2, "busy=0");
    rig.write(
        "var/log/dmesg",
        "[5.1] NVRM: Xid (PCI:0000:01:00): 31, pid=7, MMU Fault\n[5.2] NVRM: Xid (PCI:0000:01:00): 43, pid=7\n",
    );
    assert_eq!(gate(&rig, "").0, 0);
    assert_eq!(gate(&rig, "BUSBW_FLAGS='--sysroot . --measure'").0, 2);
    assert_eq!(gate(&rig, "BUSBW_FLAGS='--sysroot . --require nvlink-down'").0, 2);
}

#[test]
fn an_xid_counts_until_a_reset_has_cleared_it() {
    let with_log = |settings, xid: &str| {
        let rig = Rig::new(2, settings);
        rig.write(
            "var/log/dmesg",
            xid.lines().map(|xid| format!("[5.1] NVRM: Xid (PCI:0000:01:00): {xid}\n")).collect::<String>(),
        );
        gate(&rig, "").0
    };
    let asked = "74, NVLink: fatal error\n154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)";
    assert_eq!([with_log("ecc=0", "48, DBE"), with_log("", "48, DBE")], [1, 0]);
    assert_eq!(
        [with_log("ecc=0", asked), with_log("", asked), with_log("", &format!("{asked}\n62, PMU halted"))],
        [1, 0, 1]
    );
}

#[test]
fn amdgpu_s_uncorrected_errors_count_and_its_corrected_ones_do_not() {
    let rig = Rig::bare(&[], "");
    rig.add_function(&Rig::gpu(0), "0x1002", "0x74a1", "0x120000");
    rig.write(&format!("{}/mem_info_vram_total", Rig::gpu(0)), "206141652992");
    let line_with = |file: &str, text: &str| {
        rig.write(&format!("{}/ras/{file}", Rig::gpu(0)), text);
        rig.run("doctor --format line").stdout
    };
    assert!(!line_with("umc_err_count", "ue: 0\nce: 12\n").contains("gpu-memory"));
    assert!(
        line_with("gpu_vram_bad_pages", "0x00000001 : 0x00001000 : R\n0x00000002 : 0x00001000 : P\n")
            .contains("until the next reset")
    );
    assert!(
        line_with("umc_err_count", "ue: 1\nce: 12\n")
            .starts_with("broken (drain): gpu-memory: GPU 0 had uncorrectable")
    );
}

#[test]
fn a_redacted_capture_has_no_serial_number() {
    let rig = Rig::new(1, "");
    assert_eq!(
        ["capture", "capture --redact"].map(|command| rig.run(command).stdout.contains("1654924000000")),
        [true, false]
    );
}
