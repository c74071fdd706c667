//! GPUs as their driver sees them, and their NVLink or xGMI ports.

use std::{collections::BTreeMap, ops};

use super::{DeviceRef, FabricState, NvlinkDomain, PcieCounter, PcieLink};
use crate::{
    Bandwidth, BusId, Bytes, Conflicts, Counters, CpuSet, Fact, Merge, NumaNode, PciId, Source,
    catalog::{self, GpuSpec},
    merge_fields,
    series::{highest, lowest},
};

/// A host's GPUs. Once all inputs are merged they are in the driver's order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gpus(Vec<Gpu>);

/// One of a host's GPUs. It stays the same in a copy of the host that has only some of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GpuId(u32);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gpu {
    /// Given by [`Gpus::push`].
    pub id: GpuId,
    /// The index in nvidia-smi or rocm-smi.
    pub index: Option<u32>,
    pub bus_id: Option<BusId>,
    pub uuid: Option<String>,
    pub serial: Fact<String>,
    pub vendor: Option<GpuVendor>,
    pub name: Fact<String>,
    pub pci_id: Fact<PciId>,
    pub arch: Fact<GpuArch>,
    pub memory: Fact<Bytes>,
    pub vbios: Fact<String>,
    pub numa_node: Fact<NumaNode>,
    pub local_cpus: Fact<CpuSet>,
    /// The rank that an NCCL topology dump gives it.
    pub rank: Option<u32>,
    /// Its number in `ROCR_VISIBLE_DEVICES`, which follows the kernel's nodes and not the bus.
    pub rocm_index: Option<u32>,
    /// The slot's link as the driver reports it. Both ends' registers are in the PCI tree.
    pub link: PcieLink,
    pub pcie_errors: Counters<PcieCounter>,
    /// The CPU-visible window onto GPU memory: BAR1 on NVIDIA, BAR0 on AMD.
    pub bar: Fact<Bytes>,
    /// NVLink or xGMI ports by number, where a source lists them one by one.
    pub ports: BTreeMap<u32, GpuPort>,
    /// The count of working NVLink or xGMI links to each peer, where a source gives that.
    pub bundles: BTreeMap<Peer, Fact<u32>>,
    /// One link's rate, where a source gives it for all of the GPU's links together.
    pub link_speed: Fact<Bandwidth>,
    /// The coherent link to a Grace CPU.
    pub c2c: Fact<Bandwidth>,
    pub gpu_direct: Fact<bool>,
    pub xgmi_hive: Fact<u64>,
    /// How often each was counted; 1 for a plain yes.
    pub memory_health: BTreeMap<MemorySign, Fact<u64>>,
    /// Set where NVLink may reach beyond the host.
    pub nvlink_domain: Fact<NvlinkDomain>,
    /// Whether Multi-Instance GPU is on.
    pub mig: Fact<bool>,
    pub state: GpuState,
    pub source: Source,
}
merge_fields!(Gpu: index, bus_id, uuid, vendor, rank, rocm_index, pci_id, link, pcie_errors, ports, state;
    quietly serial, name, arch, memory, vbios, numa_node, local_cpus, c2c, gpu_direct, xgmi_hive, nvlink_domain;
    worst memory_health by highest, mig by highest, bar by lowest, bundles by lowest, link_speed by lowest; keep id, source);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GpuVendor {
    Nvidia,
    Amd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GpuArch {
    /// NVIDIA's compute capability times ten.
    Sm(u16),
    /// AMD's target read as hexadecimal: gfx90a is 0x90a.
    Gfx(u16),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuPort {
    pub state: Fact<GpuPortState>,
    /// The signalling rate. Compare it with sibling ports, not with a table.
    pub speed: Fact<Bandwidth>,
    pub peer: Fact<Peer>,
    pub peer_port: Fact<u32>,
    pub errors: Counters<GpuPortCounter>,
    pub bit_error_rate: Fact<f64>,
}
merge_fields!(GpuPort: errors; quietly peer, peer_port;
    worst state by |state| (*state == GpuPortState::Inactive, *state == GpuPortState::Active),
    speed by lowest, bit_error_rate by highest);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuPortState {
    Active,
    /// Saving power, which is no fault.
    Asleep,
    Inactive,
}

/// The far end of an NVLink or xGMI link.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Gpu(DeviceRef),
    /// An NVSwitch, whose address a VM or a container may hide.
    Switch(Option<BusId>),
    Cpu,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GpuPortCounter {
    Replay,
    Recovery,
    FailedRecovery,
    Crc,
    Ecc,
    /// Errors that forward error correction could not repair.
    Uncorrected,
    /// The kinds of damaged or dropped packet that NVLink 5 tells apart.
    Malformed,
    Overrun,
    Receive,
    Remote,
    HeaderMismatch,
    Integrity,
    Symbol,
}

/// What a driver keeps on the health of a GPU's memory, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MemorySign {
    /// A bad row or page could not be taken out of use.
    RepairFailed,
    /// The errors in its caches have passed NVIDIA's limit for a replacement.
    WornOut,
    RebootRequired,
    ResetRequired,
    /// Errors that ECC could not correct, since the last reset.
    Uncorrected,
    /// A bad row, page or channel stays in use until the next reset.
    RepairPending,
}

/// What changes from one moment to the next.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuState {
    /// The driver cannot reach the GPU.
    pub lost: Fact<bool>,
    pub utilization_percent: Fact<u8>,
    /// 0 is the fastest; an idle GPU is at 8 or more.
    pub performance_state: Fact<u8>,
    pub memory_used: Fact<Bytes>,
    pub celsius: Fact<i32>,
    pub throttled_by: Fact<Vec<Throttle>>,
    pub processes: Fact<Vec<GpuProcess>>,
    pub fabric: Fact<FabricState>,
    /// During a moment just before the reading.
    pub pcie_traffic: BTreeMap<Direction, Fact<Bandwidth>>,
    /// Bytes over all NVLinks.
    pub link_traffic: Counters<Direction>,
}
merge_fields!(GpuState: link_traffic; worst lost by highest, utilization_percent by highest,
    performance_state by lowest, memory_used by highest, celsius by highest, processes by Vec::len,
    throttled_by by |reasons| Throttle::gravest(reasons), fabric by |state| *state, pcie_traffic by highest);

/// As the GPU sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Sent,
    Received,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Throttle {
    ApplicationClocks,
    /// Normal under load.
    PowerCap,
    HardwareSlowdown,
    SoftwareThermal,
    HardwareThermal,
    PowerBrake,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuProcess {
    pub pid: u32,
    pub name: Option<String>,
}

impl Throttle {
    /// The most telling of the reasons that are not normal under load.
    pub fn gravest(reasons: &[Self]) -> Option<Self> {
        reasons.iter().copied().filter(|&reason| reason != Self::PowerCap).max()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::ApplicationClocks => "application clocks",
            Self::PowerCap => "power cap",
            Self::HardwareSlowdown => "hardware slowdown",
            Self::SoftwareThermal | Self::HardwareThermal => "heat",
            Self::PowerBrake => "power brake",
        }
    }

    /// Whether reasons, given by their names, hold one that is not normal under load.
    pub fn any_abnormal<'a>(names: impl IntoIterator<Item = &'a String>) -> bool {
        names.into_iter().any(|name| name != Self::PowerCap.name())
    }

    /// The reasons in NVML's bit mask of clock events.
    pub fn in_mask(mask: u64) -> Vec<Self> {
        let bits = [
            (0x02, Self::ApplicationClocks),
            (0x04, Self::PowerCap),
            (0x08, Self::HardwareSlowdown),
            (0x20, Self::SoftwareThermal),
            (0x40, Self::HardwareThermal),
            (0x80, Self::PowerBrake),
        ];
        bits.into_iter().filter(|(bit, _)| mask & bit != 0).map(|(_, reason)| reason).collect()
    }
}

impl Gpu {
    /// Of several readings of one sign, the highest stays.
    pub fn note_memory(&mut self, sign: MemorySign, count: Fact<u64>) {
        if count.value() > self.memory_health.get(&sign).and_then(Fact::value) {
            self.memory_health.insert(sign, count);
        }
    }

    pub fn memory_count(&self, sign: MemorySign) -> Option<u64> {
        self.memory_health.get(&sign)?.value()
    }

    /// A GPU of which only an index or an address is known.
    pub fn known_as(reference: &DeviceRef, source: &Source) -> Self {
        let (index, bus_id) = match *reference {
            DeviceRef::GpuIndex(index) => (Some(index), None),
            DeviceRef::Address(bus_id) => (None, Some(bus_id)),
            DeviceRef::Nic(_) => (None, None),
        };
        Self { index, bus_id, source: source.clone(), ..Self::default() }
    }

    /// The catalogue's entry, by device id or else by name.
    pub fn spec(&self) -> Option<&'static GpuSpec> {
        let by_id = self.pci_id.value().and_then(catalog::gpu_by_id);
        by_id.or_else(|| catalog::gpu_by_name(self.name.get()?))
    }

    pub fn known_arch(&self) -> Option<GpuArch> {
        self.spec().map(|spec| spec.arch).or(self.arch.value())
    }

    pub fn known_vendor(&self) -> Option<GpuVendor> {
        let by_arch = self.known_arch().map(|arch| match arch {
            GpuArch::Sm(_) => GpuVendor::Nvidia,
            GpuArch::Gfx(_) => GpuVendor::Amd,
        });
        self.vendor.or(by_arch)
    }

    pub fn is_amd(&self) -> bool {
        self.known_vendor() == Some(GpuVendor::Amd)
    }

    pub fn is_in_mig_mode(&self) -> bool {
        self.mig.value() == Some(true)
    }

    /// Whether it is part of a Grace superchip, whose NVSwitches, if it has any, are in trays of their own.
    pub fn is_on_superchip(&self) -> bool {
        !self.is_amd() && self.spec().is_some_and(|spec| spec.pcie.is_none())
    }

    /// Whether it is on an HGX board of the B200's generation, whose NVSwitches the host manages over InfiniBand.
    pub fn is_on_blackwell_board(&self) -> bool {
        matches!(self.known_arch(), Some(GpuArch::Sm(100..110))) && !self.is_on_superchip()
    }

    /// The shortest telling name: the catalogue's, else the source's own.
    pub fn model(&self) -> Option<&str> {
        self.spec().map(|spec| spec.name).or(self.name.get().map(String::as_str))
    }

    pub fn working_ports(&self) -> usize {
        self.ports.values().filter(|port| port.state.value() != Some(GpuPortState::Inactive)).count()
    }

    pub fn is(&self, reference: &DeviceRef) -> bool {
        match reference {
            DeviceRef::GpuIndex(index) => self.index == Some(*index),
            DeviceRef::Address(bus_id) => self.bus_id == Some(*bus_id),
            DeviceRef::Nic(_) => false,
        }
    }

    /// Judged by the strongest identifier that both have.
    fn is_same_as(&self, other: &Self) -> bool {
        fn agree<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> Option<bool> {
            Some(a.as_ref()? == b.as_ref()?)
        }
        agree(&self.bus_id, &other.bus_id).or(agree(&self.uuid, &other.uuid)).or(agree(&self.index, &other.index))
            == Some(true)
    }
}

impl Gpus {
    pub fn find(&self, reference: &DeviceRef) -> Option<&Gpu> {
        self.iter().find(|gpu| gpu.is(reference))
    }

    /// A GPU's place in the list.
    pub fn position(&self, id: GpuId) -> Option<usize> {
        // Unless GPUs were dropped or sorted, an id is its place.
        let usual = Some(id.0 as usize).filter(|&place| self.get(place).is_some_and(|gpu| gpu.id == id));
        usual.or_else(|| self.iter().position(|gpu| gpu.id == id))
    }

    /// Adds a GPU that is none of the others, under a new id.
    pub fn push(&mut self, gpu: Gpu) {
        let id = GpuId(self.iter().map(|known| known.id.0 + 1).max().unwrap_or(0));
        self.0.push(Gpu { id, ..gpu });
    }

    /// Takes out the GPUs that pass a test.
    pub fn take_if(&mut self, is_wanted: impl Fn(&Gpu) -> bool) -> Vec<Gpu> {
        self.0.extract_if(.., |gpu| is_wanted(gpu)).collect()
    }

    /// Keeps the GPUs at these places, in this order and under their ids.
    pub fn keep(&mut self, places: &[usize]) {
        self.0 = places.iter().map(|&place| self.0[place].clone()).collect();
    }

    /// Adds a GPU, or merges it with the entries that are the same one. Returns the id that it has here.
    pub fn add(&mut self, gpu: Gpu, conflicts: &mut Conflicts) -> GpuId {
        let Some(first) = self.iter().position(|known| known.is_same_as(&gpu)) else {
            self.push(gpu);
            return self.0[self.0.len() - 1].id;
        };
        self.0[first].merge(gpu, conflicts);
        // An entry with both an index and an address joins two that had one each.
        let twin = (first + 1..self.len()).find(|&later| self[later].is_same_as(&self[first]));
        if let Some(twin) = twin.map(|later| self.0.remove(later)) {
            self.0[first].merge(twin, conflicts);
        }
        self.0[first].id
    }
}

impl Merge for Gpus {
    fn merge(&mut self, other: Self, conflicts: &mut Conflicts) {
        for gpu in other {
            self.add(gpu, conflicts);
        }
    }
}

impl Extend<Gpu> for Gpus {
    fn extend<I: IntoIterator<Item = Gpu>>(&mut self, gpus: I) {
        gpus.into_iter().for_each(|gpu| self.push(gpu));
    }
}

impl IntoIterator for Gpus {
    type Item = Gpu;
    type IntoIter = std::vec::IntoIter<Gpu>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl ops::Deref for Gpus {
    type Target = [Gpu];

    fn deref(&self) -> &[Gpu] {
        &self.0
    }
}

impl ops::DerefMut for Gpus {
    fn deref_mut(&mut self) -> &mut [Gpu] {
        &mut self.0
    }
}
