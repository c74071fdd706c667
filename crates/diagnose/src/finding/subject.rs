//! What a finding is about.

use std::fmt;

use busbw_model::{
    BusId, HostName, Machine,
    fabric::CableEnd,
    machine::{DeviceRef, Gpu, Nic},
};
use busbw_predict::routes::gpu_number;

use super::Component;

/// Its text is the name by which users, JSON and metrics know it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Host(HostName),
    /// A host that took part in a bad run, with nothing to single it out.
    Participant(HostName),
    /// A GPU, a port or any PCI function of the finding's host.
    Device(DeviceRef),
    Interface(String),
    CableEnd(CableEnd),
    /// By its number in the whole job.
    Rank(u32),
    /// What a fleet's runs point at: a switch, a path, or a GPU, NIC or cable of a named node.
    Component(Component),
}

impl Subject {
    /// By its address, which outlasts a renumbering, if that is known.
    pub fn gpu(machine: &Machine, gpu: &Gpu) -> Self {
        Self::Device(gpu.bus_id.map_or_else(|| DeviceRef::GpuIndex(gpu_number(machine, gpu)), DeviceRef::Address))
    }

    pub fn host(&self) -> Option<&HostName> {
        match self {
            Self::Host(name) => Some(name),
            Self::CableEnd(end) => end.host.as_ref(),
            Self::Component(component) => component.node(),
            _ => None,
        }
    }
}

impl From<BusId> for Subject {
    fn from(address: BusId) -> Self {
        Self::Device(DeviceRef::Address(address))
    }
}

impl From<&BusId> for Subject {
    fn from(address: &BusId) -> Self {
        Self::from(*address)
    }
}

impl From<&Nic> for Subject {
    fn from(port: &Nic) -> Self {
        Self::Device(DeviceRef::Nic(port.name.clone()))
    }
}

impl From<&HostName> for Subject {
    fn from(name: &HostName) -> Self {
        Self::Host(name.clone())
    }
}

impl From<Component> for Subject {
    fn from(component: Component) -> Self {
        match component {
            Component::Node(host) => Self::Host(host),
            other => Self::Component(other),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(name) | Self::Participant(name) => name.fmt(f),
            Self::Device(DeviceRef::Address(address)) => address.fmt(f),
            Self::Device(DeviceRef::GpuIndex(index)) => write!(f, "GPU{index}"),
            Self::Device(DeviceRef::Nic(name)) | Self::Interface(name) => name.fmt(f),
            Self::CableEnd(end) => end.fmt(f),
            Self::Rank(rank) => write!(f, "rank {rank}"),
            Self::Component(component) => component.fmt(f),
        }
    }
}
