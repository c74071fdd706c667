//! NVML, for GPUs in x16 slots. A device's handle is its number.

use std::{
    fs,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    thread,
    time::Duration,
};

use crate::{
    context, export,
    profiles::Links,
    raw::{self, Out},
    settings::{self, afflicts},
};

const NOT_SUPPORTED: i32 = 3;
const TIMEOUT: i32 = 10;
const GPU_IS_LOST: i32 = 15;
/// Every condition is reported, and none is a fault.
const HEALTHY: u32 = 0x1aa;

static REPLAYS: AtomicU64 = AtomicU64::new(0);
static LINK_ERRORS: AtomicU64 = AtomicU64::new(0);
static HAS_SENT_XID: AtomicBool = AtomicBool::new(false);
static EVENT_POLLS: AtomicU64 = AtomicU64::new(0);

#[repr(C)]
struct FieldValue {
    id: u32,
    scope: u32,
    times: [i64; 2],
    kind: u32,
    code: i32,
    value: u64,
}

fn has_link(link: u32) -> bool {
    link < settings::profile().nvlinks()
}

fn is_blackwell() -> bool {
    matches!(settings::profile().links, Links::Board | Links::Rack)
}

fn has_file(setting: &str) -> bool {
    settings::value(setting).is_some_and(|file: String| fs::metadata(file).is_ok())
}

fn is_awake() -> bool {
    let since_last_copy =
        |file: String| fs::metadata(file).ok()?.modified().ok().map(|at| at.elapsed().unwrap_or_default());
    settings::value("wake").is_none_or(|file| since_last_copy(file).is_some_and(|idle| idle < Duration::from_secs(5)))
}

fn field(gpu: usize, id: u32, link: u32) -> Option<u64> {
    match id {
        94 if afflicts("replays", gpu) => Some(REPLAYS.fetch_add(100_000, Ordering::SeqCst)),
        4 | 230 if afflicts("ecc", gpu) => Some(1),
        4 | 94 | 144 | 145 | 169 | 230 => Some(0),
        161..=163 if has_link(link) && !is_blackwell() => Some(0),
        208 if link == 3 && afflicts("link-errors", gpu) => Some(LINK_ERRORS.fetch_add(50_000, Ordering::SeqCst)),
        206..=215 | 219 | 221 if has_link(link) && is_blackwell() => Some(0),
        138 | 139 if link == u32::MAX => Some(1000 * u64::from(id)),
        164 if has_link(link) => Some(if is_blackwell() { 53_125 } else { 26_562 }),
        165 if has_link(link) => Some(u64::from(!(link == 0 && afflicts("link-down", gpu) || afflicts("mig", gpu)))),
        _ => None,
    }
}

export! {
    nvmlInit_v2 () { settings::hang_if(settings::is_on("nvml-hang")) }
    nvmlSystemGetDriverVersion (text: usize, _room: u32) { raw::write_text(text, "580.0.0") }
    nvmlDeviceGetCount_v2 (count: Out<u32>) { count.set(settings::profile().gpus as u32) }
    nvmlDeviceGetHandleByIndex_v2 (index: u32, device: Out<usize>) {
        if afflicts("lost", index as usize) { return GPU_IS_LOST; }
        device.set(index as usize)
    }
    nvmlDeviceGetName (_gpu: usize, text: usize, _room: u32) { raw::write_text(text, settings::profile().product) }
    nvmlDeviceGetSerial (gpu: usize, text: usize, _room: u32) { raw::write_text(text, &format!("165492400{gpu:04}")) }
    nvmlDeviceGetUUID (gpu: usize, text: usize, _room: u32) {
        raw::write_text(text, &format!("GPU-5ec2e7ed-1234-4321-abcd-{gpu:012}"))
    }
    nvmlDeviceGetPciInfo_v3 (gpu: usize, info: usize) {
        let (vendor, device) = settings::profile().id;
        raw::bytes(info + 28, 4).copy_from_slice(&[vendor.to_le_bytes(), device.to_le_bytes()].concat());
        raw::write_text(info + 36, &settings::bus_id(gpu))
    }
    nvmlDeviceGetGpuMaxPcieLinkGeneration | nvmlDeviceGetMaxPcieLinkGeneration (_gpu: usize, speed: Out<u32>) {
        speed.set(settings::profile().pcie_generation)
    }
    nvmlDeviceGetCurrPcieLinkGeneration (gpu: usize, speed: Out<u32>) {
        speed.set(if is_awake() && !afflicts("stuck", gpu) { settings::profile().pcie_generation } else { 1 })
    }
    nvmlDeviceGetMaxPcieLinkWidth (_gpu: usize, lanes: Out<u32>) { lanes.set(16) }
    nvmlDeviceGetCurrPcieLinkWidth (gpu: usize, lanes: Out<u32>) { lanes.set(if gpu == 1 && has_file("narrow-while") { 8 } else { 16 }) }
    nvmlDeviceGetTemperature (gpu: usize, _sensor: u32, celsius: Out<u32>) {
        thread::sleep(Duration::from_millis(settings::value("sensor-ms").unwrap_or(0)));
        celsius.set(if afflicts("hot", gpu) { 92 } else { 40 })
    }
    nvmlDeviceGetCurrentClocksEventReasons (gpu: usize, reasons: Out<u64>) { reasons.set(if afflicts("hot", gpu) { 0x48 } else { 1 }) }
    nvmlDeviceGetComputeRunningProcesses_v2 (gpu: usize, count: Out<u32>, first: Out<u32>) {
        count.set(afflicts("busy", gpu).into());
        first.set(4242)
    }
    nvmlDeviceGetPcieThroughput (_gpu: usize, direction: u32, kilobytes: Out<u32>) {
        settings::hang_if(has_file("hang-while"));
        kilobytes.set(2_000_000 + direction * 1_000_000)
    }
    nvmlDeviceGetTopologyCommonAncestor (_a: usize, _b: usize, level: Out<u32>) { level.set(30) }
    nvmlDeviceGetP2PStatus (a: usize, b: usize, _access: u32, status: Out<u32>) { status.set((!context::can_reach(a, b)).into()) }
    nvmlDeviceGetMigMode (gpu: usize, current: Out<u32>, pending: Out<u32>) {
        [current, pending].iter().for_each(|mode| mode.set(afflicts("mig", gpu).into()))
    }
    nvmlDeviceGetGpuFabricInfoV (gpu: usize, info: Out<[u32; 9]>) {
        if !is_blackwell() { return NOT_SUPPORTED; }
        // A board's switches belong to no cluster, and MIG holds a GPU's registration up.
        let in_rack = u32::from(matches!(settings::profile().links, Links::Rack));
        let ([cluster, clique], state) = ([0x7ac4_0001, 1].map(|it| it * in_rack), 3 - u32::from(afflicts("mig", gpu)));
        info.set([0x0200_0024, cluster, cluster, cluster, cluster, 0, clique, state, settings::value("health").unwrap_or(HEALTHY)])
    }
    nvmlDeviceGetNvLinkRemoteDeviceType (_gpu: usize, _link: u32, kind: Out<u32>) { kind.set(2) }
    nvmlDeviceGetFieldValues (gpu: usize, count: i32, values: *mut FieldValue) {
        // SAFETY: the caller passes this many values.
        for value in unsafe { std::slice::from_raw_parts_mut(values, count as usize) } {
            let answer = field(gpu, value.id, value.scope);
            (value.kind, value.value, value.code) = (3, answer.unwrap_or(0), answer.map_or(NOT_SUPPORTED, |_| 0));
        }
    }
    nvmlEventSetCreate (events: Out<usize>) { events.set(1) }
    nvmlDeviceRegisterEvents () {}
    nvmlEventSetWait_v2 (_events: usize, event: Out<[usize; 3]>, _milliseconds: u32) {
        let is_due = EVENT_POLLS.fetch_add(1, Ordering::SeqCst) >= settings::value("xid-after").unwrap_or(1);
        let Some(gpu) = settings::value("xid").filter(|_| is_due && !HAS_SENT_XID.swap(true, Ordering::SeqCst)) else { return TIMEOUT };
        event.set([gpu, 8, 74])
    }
}
