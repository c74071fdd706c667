//! Asks NVML about every GPU, from a child process: a lost GPU can hang any call.

mod calls;

use std::io;

use busbw_stored::nvml::{
    ALL_NVLINKS, MAX_NVLINKS, MEMORY_FIELDS, NVLINK_ERROR_FIELDS, NVLINK_FIELDS, NVLINK_STATE_FIELDS,
    NVLINK_TRAFFIC_FIELDS, Nvml, PCIE_FIELDS, PCIE_TRAFFIC, Replies,
};
use serde::{Deserialize, Serialize};

use self::calls::{Device, Library, Recorder};
use crate::channel;

/// The worker that [`serve`] implements.
pub const WORKER: &str = "nvml";

/// What the child is asked.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Question {
    Everything,
    /// Only what changes while the machine runs.
    Changes,
    /// The same, with how busy the GPUs and their links are, which takes 40 ms for each GPU.
    Traffic,
}

/// The child's answer, or the loader's reason why there is no NVML.
pub(crate) type Answer = Result<Nvml, String>;

/// Answers the parent's questions until it goes away.
pub fn serve() -> io::Result<()> {
    let (mut questions, answers) = channel::to_parent()?;
    let mut session = Library::load().map(Session::open).map_err(|error| error.to_string());
    while let Ok(question) = channel::receive(&mut questions) {
        let answer: Answer = match &mut session {
            Ok(session) => Ok(session.answer(question)),
            Err(reason) => Err(reason.clone()),
        };
        channel::send(&answers, &answer)?;
    }
    Ok(())
}

struct Session {
    library: Library,
    system: Replies,
    gpus: Vec<Gpu>,
}

struct Gpu {
    /// The answer to the request for a handle, and the handle if there was one.
    opening: (Replies, Option<Device>),
    /// The NVLinks that it turned out to have.
    links: Vec<u32>,
}

impl Session {
    fn open(mut library: Library) -> Self {
        let (system, count) = library.start();
        let gpus = (0..count).map(|index| Gpu { opening: library.open(index), links: Vec::new() });
        Self { gpus: gpus.collect(), library, system }
    }

    fn answer(&mut self, question: Question) -> Nvml {
        let devices: Vec<_> = self.gpus.iter().map(|gpu| gpu.opening.1).collect();
        let xids = self.library.drain_xids();
        let gpus = self.gpus.iter_mut().map(|gpu| {
            let (mut replies, Some(device)) = gpu.opening.clone() else {
                return gpu.opening.0.clone();
            };
            let mut ask = Recorder::new(&self.library, device, &mut replies);
            if question == Question::Everything {
                describe(&mut ask);
                gpu.links = describe_links(&mut ask);
                describe_peers(&mut ask, &devices);
            }
            read_changes(&mut ask, &gpu.links);
            if question == Question::Traffic {
                read_traffic(&mut ask, &gpu.links);
            }
            ask.xids(&xids);
            replies
        });
        Nvml { gpus: gpus.collect(), system: self.system.clone() }
    }
}

fn describe(ask: &mut Recorder) {
    ask.pci_info();
    for call in ["nvmlDeviceGetName", "nvmlDeviceGetUUID", "nvmlDeviceGetSerial", "nvmlDeviceGetVbiosVersion"] {
        ask.text(call);
    }
    for call in [
        "nvmlDeviceGetGpuMaxPcieLinkGeneration",
        "nvmlDeviceGetMaxPcieLinkGeneration",
        "nvmlDeviceGetMaxPcieLinkWidth",
        "nvmlDeviceGetVirtualizationMode",
        "nvmlDeviceGetEnforcedPowerLimit",
        "nvmlDeviceGetPowerManagementDefaultLimit",
    ] {
        ask.number(call);
    }
    ask.indexed_number("nvmlDeviceGetMaxClockInfo", SM_CLOCK);
    ask.pair("nvmlDeviceGetCudaComputeCapability");
    ask.pair("nvmlDeviceGetMigMode");
    ask.memory("nvmlDeviceGetMemoryInfo");
    ask.memory("nvmlDeviceGetBAR1MemoryInfo");
    ask.fabric_info();
    ask.processes();
    ask.utilization();
}

/// Asks about each NVLink, and returns the numbers of those that exist.
fn describe_links(ask: &mut Recorder) -> Vec<u32> {
    ask.fields(NVLINK_FIELDS, None);
    let links: Vec<_> = (0..MAX_NVLINKS).filter(|&link| ask.has_link(link)).collect();
    for &link in &links {
        ask.indexed_number("nvmlDeviceGetNvLinkVersion", link);
        ask.indexed_number("nvmlDeviceGetNvLinkRemoteDeviceType", link);
        ask.remote_pci_info(link);
    }
    links
}

fn describe_peers(ask: &mut Recorder, devices: &[Option<Device>]) {
    for (index, peer) in (0..).zip(devices) {
        if let Some(peer) = peer {
            ask.peer(index, *peer);
        }
    }
}

const SM_CLOCK: u32 = 1;
const CORE_TEMPERATURE: u32 = 0;

fn read_changes(ask: &mut Recorder, links: &[u32]) {
    for call in [
        "nvmlDeviceGetCurrPcieLinkGeneration",
        "nvmlDeviceGetCurrPcieLinkWidth",
        "nvmlDeviceGetPerformanceState",
        "nvmlDeviceGetPowerUsage",
    ] {
        ask.number(call);
    }
    ask.indexed_number("nvmlDeviceGetClockInfo", SM_CLOCK);
    ask.indexed_number("nvmlDeviceGetTemperature", CORE_TEMPERATURE);
    ask.clock_reasons();
    ask.fields(PCIE_FIELDS, None);
    ask.fields(MEMORY_FIELDS, None);
    for &link in links {
        ask.indexed_number("nvmlDeviceGetNvLinkState", link);
        ask.fields(NVLINK_STATE_FIELDS, Some(link));
        // Up to Ampere the counters have a call of their own, and no fields.
        if ask.fields(NVLINK_ERROR_FIELDS, Some(link)) == 0 {
            ask.link_error_counters(link);
        }
    }
}

fn read_traffic(ask: &mut Recorder, links: &[u32]) {
    ask.utilization();
    ask.fabric_info();
    for direction in [0, 1] {
        ask.indexed_number(PCIE_TRAFFIC, direction);
    }
    if !links.is_empty() {
        ask.fields(NVLINK_TRAFFIC_FIELDS, Some(ALL_NVLINKS));
    }
}
