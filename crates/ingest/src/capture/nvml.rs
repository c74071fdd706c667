//! NVIDIA's GPUs, from NVML's answers. The meaning of each number is that of `nvml.h`.

use busbw_model::{
    Bandwidth, BusId, Bytes, Conflicts, Counter, Counters, Fact, Gap, Lanes, Machine, Merge, Observations, PciId,
    PcieGen, Source, Version,
    machine::{
        DeviceRef, Direction, FabricState, Gpu, GpuArch, GpuPort, GpuPortCounter, GpuPortState, GpuProcess, GpuState,
        GpuVendor, HostEvent, MemorySign, NvlinkDomain, P2pStatus, Pair, PathLabel, PcieCounter, PcieLink, Peer,
        Throttle, Xid,
    },
};
use busbw_stored::{
    Sample,
    nvml::{
        ALL_NVLINKS, FABRIC_CLUSTER, GPU_IS_LOST, MAX_NVLINKS, NVLINK_TRAFFIC_FIELDS, PCIE_TRAFFIC, RESET_REQUIRED,
        Replies, Reply, XID_EVENTS, error_text, key,
    },
};
use itertools::Itertools;

use super::view::{View, worst};
use crate::hardware::LoadedReadings;

const PCIE_COUNTERS: [(&str, PcieCounter); 11] = [
    ("PCIE_REPLAY_COUNTER", PcieCounter::Replay),
    ("PCIE_REPLAY_ROLLOVER_COUNTER", PcieCounter::ReplayRollover),
    ("PCIE_L0_TO_RECOVERY_COUNTER", PcieCounter::Recovery),
    ("PCIE_COUNT_NAKS_RECEIVED", PcieCounter::NakReceived),
    ("PCIE_COUNT_NAKS_SENT", PcieCounter::NakSent),
    ("PCIE_COUNT_RECEIVER_ERROR", PcieCounter::ReceiverError),
    ("PCIE_COUNT_BAD_TLP", PcieCounter::BadTlp),
    ("PCIE_COUNT_BAD_DLLP", PcieCounter::BadDllp),
    ("PCIE_COUNT_LCRC_ERROR", PcieCounter::Lcrc),
    ("PCIE_COUNT_NON_FATAL_ERROR", PcieCounter::NonFatal),
    ("PCIE_COUNT_FATAL_ERROR", PcieCounter::Fatal),
];

/// Hopper's and Blackwell's fields.
const LINK_COUNTERS: [(&str, GpuPortCounter); 13] = [
    ("NVLINK_ERROR_DL_REPLAY", GpuPortCounter::Replay),
    ("NVLINK_ERROR_DL_RECOVERY", GpuPortCounter::Recovery),
    ("NVLINK_ERROR_DL_CRC", GpuPortCounter::Crc),
    ("NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS", GpuPortCounter::Recovery),
    ("NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS", GpuPortCounter::FailedRecovery),
    ("NVLINK_COUNT_EFFECTIVE_ERRORS", GpuPortCounter::Uncorrected),
    ("NVLINK_COUNT_MALFORMED_PACKET_ERRORS", GpuPortCounter::Malformed),
    ("NVLINK_COUNT_BUFFER_OVERRUN_ERRORS", GpuPortCounter::Overrun),
    ("NVLINK_COUNT_RCV_ERRORS", GpuPortCounter::Receive),
    ("NVLINK_COUNT_RCV_REMOTE_ERRORS", GpuPortCounter::Remote),
    ("NVLINK_COUNT_RCV_GENERAL_ERRORS", GpuPortCounter::HeaderMismatch),
    ("NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS", GpuPortCounter::Integrity),
    ("NVLINK_COUNT_SYMBOL_ERRORS", GpuPortCounter::Symbol),
];

/// Earlier GPUs' counters, in the order of `nvmlNvLinkErrorCounter_t`. CRC errors come for flow control, then for data.
const NUMBERED_LINK_COUNTERS: [GpuPortCounter; 4] =
    [GpuPortCounter::Replay, GpuPortCounter::Recovery, GpuPortCounter::Crc, GpuPortCounter::Crc];

pub(super) fn read(view: &View<'_>, machine: &mut Machine) {
    let Some(nvml) = &view.capture.nvml else { return };
    let system = Answers { replies: &nvml.system, gpu: None };
    machine.software.driver = system.text("nvmlSystemGetDriverVersion").or(&machine.software.driver).clone();
    machine.software.driver_cuda =
        system.number("nvmlSystemGetCudaDriverVersion_v2", |code| Some(Version::from_cuda_code(code as u32)));

    let seen_on_the_bus = std::mem::take(&mut machine.gpus);
    for (index, replies) in (0..).zip(&nvml.gpus) {
        let history = History { view, first: Answers { replies, gpu: Some(index) }, index };
        machine.gpus.push(history.gpu());
        history.record_xids(&mut machine.events);
        for peer in index + 1..nvml.gpus.len() as u32 {
            let pair = history.first.pair(peer);
            machine.pairs.insert((DeviceRef::GpuIndex(index), DeviceRef::GpuIndex(peer)), pair);
        }
        let is_guest =
            history.first.number("nvmlDeviceGetVirtualizationMode", |mode| matches!(mode, 1 | 2).then_some(true));
        machine.platform.virtual_machine = is_guest.or(&machine.platform.virtual_machine).clone();
    }
    machine.gpus.merge(seen_on_the_bus, &mut Conflicts::default());
    label_nvlink_pairs(machine);
}

/// NVML's common ancestor knows PCIe alone, so pairs that NVLink joins are labelled as nvidia-smi does.
fn label_nvlink_pairs(machine: &mut Machine) {
    let links = |gpu: &Gpu, leads_there: &dyn Fn(&Peer) -> bool| {
        let is_up = |port: &&GpuPort| port.state.value() != Some(GpuPortState::Inactive);
        gpu.ports.values().filter(is_up).filter(|port| port.peer.get().is_some_and(leads_there)).count() as u32
    };
    let to_switches = |gpu| links(gpu, &|peer| matches!(peer, Peer::Switch(_)));
    for (a, b) in machine.gpus.iter().tuple_combinations() {
        let direct = links(a, &|peer| matches!(peer, Peer::Gpu(reference) if b.is(reference)));
        let count = direct.max(to_switches(a).min(to_switches(b)));
        let key = a.index.map(DeviceRef::GpuIndex).zip(b.index.map(DeviceRef::GpuIndex));
        if let Some(pair) = key.and_then(|key| machine.pairs.get_mut(&key)).filter(|_| count > 0) {
            let source = a.ports.values().find_map(|port| port.peer.source()).unwrap_or(&a.source);
            pair.path = Fact::new(PathLabel::NvLink(count), source);
        }
    }
}

/// One GPU's answers at one moment, or the driver's own.
#[derive(Clone, Copy)]
struct Answers<'a> {
    replies: &'a Replies,
    gpu: Option<u32>,
}

impl Answers<'_> {
    fn source(&self, call: &str, reply: &Reply) -> Source {
        let file = self.gpu.map_or("NVML".to_owned(), |index| format!("NVML, GPU {index}"));
        Source::new(file, None, &format!("{call}: {reply}"))
    }

    fn fact<T>(&self, call: &str, read: impl FnOnce(&Reply) -> Option<T>) -> Fact<T> {
        match self.replies.get(call) {
            None => Fact::default(),
            Some(Reply::Failed { error: 2 | 3 | 13 }) => Fact::Missing(Gap::Unsupported),
            Some(Reply::Failed { error: 4 }) => Fact::Missing(Gap::NeedsRoot),
            Some(Reply::Failed { error }) => Fact::Missing(Gap::Failed(error_text(*error).into())),
            Some(reply) => Fact::maybe(read(reply), &self.source(call, reply)),
        }
    }

    fn number<T>(&self, call: &str, read: impl FnOnce(u64) -> Option<T>) -> Fact<T> {
        self.fact(call, |reply| read(reply.number()?))
    }

    fn numbers<T>(&self, call: &str, read: impl FnOnce(&[u64]) -> Option<T>) -> Fact<T> {
        self.fact(call, |reply| read(reply.numbers()?))
    }

    fn text<T: std::str::FromStr>(&self, call: &str) -> Fact<T> {
        self.fact(call, |reply| reply.text()?.parse().ok())
    }

    fn speed(&self, call: &str) -> Fact<PcieGen> {
        self.number(call, |number| PcieGen::new(number.try_into().ok()?))
    }

    fn width(&self, call: &str) -> Fact<Lanes> {
        self.number(call, |lanes| Lanes::new(lanes.try_into().ok()?))
    }

    fn throttles(&self) -> Fact<Vec<Throttle>> {
        let read = |bits| Some(Throttle::in_mask(bits));
        let current = self.number("nvmlDeviceGetCurrentClocksEventReasons", read);
        current.or(&self.number("nvmlDeviceGetCurrentClocksThrottleReasons", read)).clone()
    }

    fn memory_health(&self) -> [(MemorySign, Fact<u64>); 7] {
        let count = |field| self.number(field, Some);
        // 1 asks for a reset, 2 for a reboot, and 4 for a reset once the work has drained. 3 is about peers alone.
        let asks = |actions: &[u64]| self.number("GET_GPU_RECOVERY_ACTION", |it| Some(actions.contains(&it).into()));
        let refused = self.replies.iter().find(|(_, reply)| **reply == Reply::Failed { error: RESET_REQUIRED });
        [
            (MemorySign::Uncorrected, count("ECC_DBE_VOL_TOTAL")),
            (MemorySign::RepairPending, count("RETIRED_PENDING")),
            (MemorySign::RepairPending, count("REMAPPED_PENDING")),
            (MemorySign::RepairFailed, count("REMAPPED_FAILURE")),
            (MemorySign::RebootRequired, asks(&[2])),
            (MemorySign::ResetRequired, asks(&[1, 4])),
            (
                MemorySign::ResetRequired,
                refused.map(|(call, reply)| Fact::new(1, &self.source(call, reply))).unwrap_or_default(),
            ),
        ]
    }

    fn lost(&self) -> Option<Source> {
        // A GPU that was lost before NVML started has no handle, whatever the error.
        let is_lost = |(call, reply): &(&String, &Reply)| match reply {
            Reply::Failed { error } => *error == GPU_IS_LOST || (call.contains("HandleByIndex") && *error == 999),
            _ => false,
        };
        self.replies.iter().find(is_lost).map(|(call, reply)| self.source(call, reply))
    }

    fn fabric(&self) -> Fact<FabricState> {
        let read = |info: &[u64]| match *info {
            [1, ..] => Some(FabricState::NotStarted),
            [2, ..] => Some(FabricState::InProgress),
            [3, 0, _, health] => Some(FabricState::of_health_mask(health)),
            [3, 0, ..] => Some(FabricState::Ready),
            [3, ..] => Some(FabricState::Failed),
            _ => None,
        };
        self.fabric_info(read)
    }

    /// The clique means nothing until the GPU has registered.
    fn nvlink_domain(&self) -> Fact<NvlinkDomain> {
        self.fabric_info(|info| match *info {
            [3, 0, clique, ..] => NvlinkDomain::new(self.replies.get(FABRIC_CLUSTER)?.text()?, clique as u32),
            _ => None,
        })
    }

    fn fabric_info<T: Clone>(&self, read: impl Fn(&[u64]) -> Option<T> + Copy) -> Fact<T> {
        self.numbers("nvmlDeviceGetGpuFabricInfoV", read).or(&self.numbers("nvmlDeviceGetGpuFabricInfo", read)).clone()
    }

    fn pair(&self, peer: u32) -> Pair {
        let path = self.number(&key("nvmlDeviceGetTopologyCommonAncestor", &[peer]), |level| match level {
            0 | 10 => Some(PathLabel::Pix),
            20 => Some(PathLabel::Pxb),
            30 => Some(PathLabel::Phb),
            40 => Some(PathLabel::Node),
            50 => Some(PathLabel::Sys),
            _ => None,
        });
        let [reads, writes] = [0, 1].map(|access| {
            self.number(&key("nvmlDeviceGetP2PStatus", &[peer, access]), |status| match status {
                0 => Some(P2pStatus::Ok),
                1 => Some(P2pStatus::ChipsetUnsupported),
                2 => Some(P2pStatus::GpuUnsupported),
                3 => Some(P2pStatus::TopologyUnsupported),
                4 => Some(P2pStatus::DisabledByDriverOption),
                5 => Some(P2pStatus::Unsupported),
                _ => None,
            })
        });
        Pair { path, p2p: if reads.value() == Some(P2pStatus::Ok) { writes } else { reads }, ..Pair::default() }
    }

    fn peer(&self, link: u32) -> Fact<Peer> {
        let address = self.text::<BusId>(&key("nvmlDeviceGetNvLinkRemotePciInfo_v2", &[link]));
        let kind = self.number(&key("nvmlDeviceGetNvLinkRemoteDeviceType", &[link]), Some);
        let peer = match kind.value() {
            Some(1) => Some(Peer::Cpu),
            Some(2) => Some(Peer::Switch(address.value())),
            _ => address.value().map(|address| Peer::Gpu(DeviceRef::Address(address))),
        };
        address.source().or(kind.source()).map_or_else(Fact::default, |source| Fact::maybe(peer, source))
    }

    fn port_state(&self, link: u32) -> Fact<GpuPortState> {
        let states = [GpuPortState::Inactive, GpuPortState::Active, GpuPortState::Asleep];
        let read = |call| self.number(&key(call, &[link]), |state| states.get(state as usize).copied());
        read("NVLINK_GET_STATE").or(&read("nvmlDeviceGetNvLinkState")).clone()
    }
}

/// One GPU's first answers, and those of the later samples.
struct History<'a> {
    view: &'a View<'a>,
    first: Answers<'a>,
    index: u32,
}

impl<'a> History<'a> {
    fn during(&self, sample: &'a Sample) -> Option<(Answers<'a>, f64)> {
        Some((Answers { replies: sample.gpus.get(self.index as usize)?, ..self.first }, sample.seconds))
    }

    fn later(&self) -> impl DoubleEndedIterator<Item = (Answers<'a>, f64)> {
        self.view.samples.iter().filter_map(|sample| self.during(sample))
    }

    /// Whether busbw kept this GPU's link busy during a sample.
    fn is_loaded(&self, sample: &Sample) -> bool {
        self.first.text("nvmlDeviceGetPciInfo_v3").value().is_some_and(|gpu| sample.loaded.contains(&gpu))
    }

    fn loaded(&self) -> Vec<(Answers<'a>, f64)> {
        self.view.samples.iter().filter(|sample| self.is_loaded(sample)).filter_map(|it| self.during(it)).collect()
    }

    fn all(&self) -> impl Iterator<Item = Answers<'a>> {
        [self.first].into_iter().chain(self.later().map(|(answers, _)| answers))
    }

    /// A count over those of `readings` that have it.
    fn counter(&self, call: &str, readings: impl Iterator<Item = (Answers<'a>, f64)>) -> Option<Counter> {
        self.view.counter_of(readings.filter_map(|(answers, at)| {
            answers.number(call, Some).with_source().map(|(&count, source)| ((count, source.clone()), at))
        }))
    }

    fn whole_counter(&self, call: &str) -> Option<Counter> {
        self.counter(call, [(self.first, 0.0)].into_iter().chain(self.later()))
    }

    fn gpu(&self) -> Gpu {
        let first = self.first;
        let name: Fact<String> = first.text("nvmlDeviceGetName");
        let total = |call| first.numbers(call, |bytes| bytes.first().copied().map(Bytes));
        let loaded = self.loaded();
        let counter = |&(call, kind): &(&str, PcieCounter)| match kind {
            // Waking a link for the load changes its speed, which counts as a recovery.
            PcieCounter::Recovery if !loaded.is_empty() => Some((kind, self.counter(call, loaded.iter().copied())?)),
            _ => Some((kind, self.whole_counter(call)?)),
        };
        let mut gpu = Gpu {
            serial: first.text("nvmlDeviceGetSerial"),
            index: Some(self.index),
            bus_id: first.text("nvmlDeviceGetPciInfo_v3").value(),
            uuid: first.text("nvmlDeviceGetUUID").get().cloned(),
            vendor: Some(GpuVendor::Nvidia),
            source: name.source().cloned().or_else(|| first.lost()).unwrap_or_default(),
            name,
            pci_id: first
                .number("nvmlDeviceGetPciInfo_v3.pciDeviceId", |id| Some(PciId::new(id as u16, (id >> 16) as u16))),
            arch: first.numbers("nvmlDeviceGetCudaComputeCapability", |version| match *version {
                [major @ ..100, minor @ ..10] => Some(GpuArch::Sm((major * 10 + minor) as u16)),
                _ => None,
            }),
            memory: total("nvmlDeviceGetMemoryInfo"),
            bar: total("nvmlDeviceGetBAR1MemoryInfo"),
            vbios: first.text("nvmlDeviceGetVbiosVersion"),
            link: self.link(),
            pcie_errors: PCIE_COUNTERS.iter().filter_map(counter).collect(),
            ports: (0..MAX_NVLINKS).filter_map(|link| Some((link, self.port(link)?))).collect(),
            nvlink_domain: first.nvlink_domain(),
            mig: first.numbers("nvmlDeviceGetMigMode", |modes| Some(*modes.first()? == 1)),
            state: self.state(),
            ..Gpu::default()
        };
        self.all().flat_map(|now| now.memory_health()).for_each(|(sign, count)| gpu.note_memory(sign, count));
        gpu
    }

    fn record_xids(&self, events: &mut Observations<HostEvent>) {
        let Some(device) = self.first.text("nvmlDeviceGetPciInfo_v3").value() else { return };
        for (answers, _) in self.later() {
            let announced = answers.numbers(XID_EVENTS, |codes| Some(codes.to_vec()));
            let Some((codes, source)) = announced.with_source() else { continue };
            for &code in codes {
                events.record(HostEvent::Xid(Xid { device, code: code as u32, fatal: None, link: None }), source);
            }
        }
    }

    fn link(&self) -> PcieLink {
        let state = |answers: Answers<'_>| PcieLink {
            speed: answers.speed("nvmlDeviceGetCurrPcieLinkGeneration"),
            width: answers.width("nvmlDeviceGetCurrPcieLinkWidth"),
            ..PcieLink::default()
        };
        let mut link = PcieLink {
            max_speed: self.first.speed("nvmlDeviceGetGpuMaxPcieLinkGeneration"),
            usable_speed: self.first.speed("nvmlDeviceGetMaxPcieLinkGeneration"),
            usable_width: self.first.width("nvmlDeviceGetMaxPcieLinkWidth"),
            ..worst(self.all().map(state))
        };
        let mut readings = LoadedReadings::of_own_load();
        for sample in self.view.samples {
            self.during(sample).into_iter().for_each(|(now, _)| readings.add_own(state(now), self.is_loaded(sample)));
        }
        readings.finish(&mut link);
        link
    }

    fn port(&self, link: u32) -> Option<GpuPort> {
        let first = self.first.port_state(link);
        let GpuPort { state, .. } =
            worst(self.all().map(|now| GpuPort { state: now.port_state(link), ..GpuPort::default() }));
        state.get()?;
        let rate = |call: &str| {
            self.first.number(call, |megabytes| (megabytes > 0).then(|| Bandwidth(megabytes as f64 / 1e3)))
        };
        let is_up = first.value() != Some(GpuPortState::Inactive);
        let common = if is_up { rate("NVLINK_SPEED_MBPS_COMMON") } else { Fact::default() };

        Some(GpuPort {
            state,
            speed: rate(&key("NVLINK_GET_SPEED", &[link])).or(&common).clone(),
            peer: if is_up { self.first.peer(link) } else { Fact::default() },
            errors: self.port_errors(link),
            // A mantissa of four bits over a negative exponent of eight.
            bit_error_rate: self.first.number(&key("NVLINK_COUNT_EFFECTIVE_BER", &[link]), |packed| {
                Some((packed >> 8 & 0xf) as f64 * 10_f64.powi(-((packed & 0xff) as i32)))
            }),
            ..GpuPort::default()
        })
    }

    /// Of two counters of one kind, the worse stands.
    fn port_errors(&self, link: u32) -> Counters<GpuPortCounter> {
        let named = LINK_COUNTERS.map(|(field, kind)| (kind, key(field, &[link])));
        let numbered = NUMBERED_LINK_COUNTERS.into_iter().zip(0..);
        let numbered = numbered.map(|(kind, number)| (kind, key("nvmlDeviceGetNvLinkErrorCounter", &[link, number])));
        let counters = numbered.chain(named).filter_map(|(kind, call)| Some((kind, self.whole_counter(&call)?)));
        counters.sorted_by_key(|(_, counter)| (counter.growth(), counter.total)).collect()
    }

    fn state(&self) -> GpuState {
        let first = self.first;
        let all = self.all().collect_vec();
        let reading = |now: Answers<'_>| GpuState { throttled_by: now.throttles(), ..GpuState::default() };
        // The first reading comes before any load, and a later one alone tells a watch how the GPU is now.
        let GpuState { throttled_by, .. } = worst(all[usize::from(all.len() > 1)..].iter().copied().map(reading));
        let lost = all.iter().find_map(Answers::lost).map(|source| Fact::new(true, &source));
        let temperature = key("nvmlDeviceGetTemperature", &[0]);
        let process = |&pid: &u64| GpuProcess { pid: pid as u32, name: None };
        let ways = || [Direction::Sent, Direction::Received].into_iter();
        let over_pcie = |(way, number)| {
            let rate = first.number(&key(PCIE_TRAFFIC, &[number]), |kilobytes| Some(Bandwidth(kilobytes as f64 / 1e6)));
            rate.is_known().then_some((way, rate))
        };
        let over_links = |(way, (field, _)): (_, &(&str, u32))| {
            let bytes = first.number(&key(field, &[ALL_NVLINKS]), |kib| kib.checked_mul(1024));
            Some((way, Counter::once(bytes.value()?, bytes.source()?)))
        };
        GpuState {
            lost: lost.unwrap_or_else(|| first.fact("nvmlDeviceGetName", |_| Some(false))),
            utilization_percent: first
                .numbers("nvmlDeviceGetUtilizationRates", |rates| (*rates.first()?).try_into().ok()),
            performance_state: first
                .number("nvmlDeviceGetPerformanceState", |state| (state < 16).then_some(state as u8)),
            memory_used: first.numbers("nvmlDeviceGetMemoryInfo", |bytes| bytes.get(2).copied().map(Bytes)),
            celsius: all.last().unwrap_or(&first).number(&temperature, |degrees| degrees.try_into().ok()),
            throttled_by,
            processes: first
                .numbers("nvmlDeviceGetComputeRunningProcesses_v2", |pids| Some(pids.iter().map(process).collect())),
            fabric: first.fabric(),
            pcie_traffic: ways().zip(0..).filter_map(over_pcie).collect(),
            link_traffic: ways().zip(NVLINK_TRAFFIC_FIELDS).filter_map(over_links).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use busbw_stored::{Capture, nvml::Nvml};

    use super::*;

    #[test]
    fn every_link_counter_that_is_asked_for_is_read() {
        let asked = busbw_stored::nvml::NVLINK_ERROR_FIELDS.iter().map(|field| field.0);
        let unread = asked.filter(|name| LINK_COUNTERS.iter().all(|(read, _)| read != name));
        assert_eq!(unread.collect_vec(), ["NVLINK_COUNT_EFFECTIVE_BER"]);
    }

    #[test]
    fn an_ampere_link_s_data_crc_errors_are_no_recoveries() {
        let count = |(kind, count)| (key("nvmlDeviceGetNvLinkErrorCounter", &[0, kind]), Reply::Number(count));
        let mut replies: Replies = (0..).zip([1, 2, 3, 40]).map(count).collect();
        replies.insert(key("nvmlDeviceGetNvLinkState", &[0]), Reply::Number(1));
        let capture = Capture { nvml: Some(Nvml { gpus: vec![replies], ..Nvml::default() }), ..Capture::new() };
        let errors = &crate::capture::machine(&capture, &[]).gpus[0].ports[&0].errors;
        assert_eq!(
            errors.iter().map(|(&kind, counter)| (kind, counter.total)).collect_vec(),
            [(GpuPortCounter::Replay, 1), (GpuPortCounter::Recovery, 2), (GpuPortCounter::Crc, 40)]
        );
    }
}
