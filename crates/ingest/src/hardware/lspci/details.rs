//! The lines that `lspci -v` to `-vvv` print under a device.

use busbw_model::{
    Bytes, Fact, Gap, NumaNode, PcieGen, Source,
    machine::{AcsControl, Atomics, PciDevice, PortRole},
};

use super::name;
use crate::text::{after, hex, lanes, leading_number};

/// A line that matters, known by its first words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Subsystem,
    Slot,
    Flags,
    NumaNode,
    Buses,
    Driver,
    IommuGroup,
    Region,
    Capability,
    DeviceCapability,
    Payload,
    LinkCapability,
    LinkStatus,
    LinkControl2,
    AtomicsCapability,
    AtomicsControl,
    Acs,
    ResizableBar,
    Unreadable,
}

/// Fills in one device. What a line means can depend on the capability under which it stands.
#[derive(Default)]
pub struct Details {
    in_capabilities: bool,
    in_virtual_function_bars: bool,
    has_acs: bool,
    has_extended_capabilities: bool,
}

impl Detail {
    pub fn of(text: &str) -> Option<Self> {
        let first_word = &text[..text.find([':', ' ', '\t'])?];
        let (detail, mark) = match first_word {
            "Subsystem" => (Self::Subsystem, ":"),
            "Physical" => (Self::Slot, " Slot:"),
            "Flags" => (Self::Flags, "devsel"),
            "NUMA" => (Self::NumaNode, " node:"),
            "Bus" => (Self::Buses, "secondary="),
            "Kernel" => (Self::Driver, "driver in use:"),
            "IOMMU" => (Self::IommuGroup, " group:"),
            "Region" | "Memory" => (Self::Region, "Memory at "),
            "Capabilities" => (Self::Capability, ":"),
            "DevCap" => (Self::DeviceCapability, "MaxPayload"),
            "MaxPayload" => (Self::Payload, "MaxReadReq"),
            "LnkCap" => (Self::LinkCapability, "Width x"),
            "LnkSta" => (Self::LinkStatus, "Width x"),
            "LnkCtl2" => (Self::LinkControl2, "Target Link Speed"),
            "AtomicOpsCap" => (Self::AtomicsCapability, ":"),
            "AtomicOpsCtl" => (Self::AtomicsControl, ":"),
            "ACSCtl" => (Self::Acs, "SrcValid"),
            "BAR" => (Self::ResizableBar, "current size:"),
            "!!!" => (Self::Unreadable, "header type 7f"),
            _ => return None,
        };
        text.contains(mark).then_some(detail)
    }

    /// A second such line belongs to another device, whose heading a `grep` has dropped.
    pub fn comes_once(self) -> bool {
        !matches!(self, Self::Region | Self::Capability | Self::ResizableBar | Self::Subsystem)
    }

    /// Whether the line says anything without its device.
    pub fn stands_alone(self) -> bool {
        matches!(self, Self::LinkCapability | Self::LinkStatus | Self::AtomicsControl | Self::Acs | Self::ResizableBar)
    }
}

impl Details {
    pub fn read(&mut self, device: &mut PciDevice, detail: Detail, text: &str, source: &Source) {
        let value = after(text, ":").unwrap_or(text).trim();
        let size = |mark| Fact::maybe(after(text, mark).and_then(leading_number).map(Bytes), source);
        let speed = |mark| Fact::maybe(after(text, mark).and_then(PcieGen::from_transfer_rate), source);
        let width = || Fact::maybe(after(text, "Width x").and_then(lanes), source);
        let registers = &mut device.registers;
        match detail {
            Detail::Subsystem => device.subsystem = Fact::maybe(name::id(value), source),
            Detail::Slot => registers.slot = Fact::new(value.to_owned(), source),
            Detail::Flags | Detail::NumaNode => {
                let node = after(text, "NUMA node").and_then(|rest| leading_number(rest.trim_start_matches(':')));
                device.numa_node = Fact::maybe(node.map(NumaNode), source);
            }
            Detail::Buses => {
                let bus = after(text, "secondary=").and_then(|rest| hex(rest.get(..2)?));
                device.secondary_bus = Fact::maybe(bus.filter(|&bus| bus != 0), source);
            }
            Detail::Driver => device.driver = Fact::new(value.to_owned(), source),
            Detail::Region => self.region(device, text, source),
            Detail::Capability => self.capability(device, value, source),
            Detail::DeviceCapability => registers.max_payload_supported = size("MaxPayload"),
            Detail::Payload => {
                (registers.max_payload, registers.max_read_request) = (size("MaxPayload"), size("MaxReadReq"))
            }
            Detail::LinkCapability => (registers.link.max_speed, registers.link.max_width) = (speed("Speed"), width()),
            Detail::LinkStatus if width().is_known() => {
                (registers.link.speed, registers.link.width) = (speed("Speed"), width());
                let is_downgraded = after(text, "Width").is_some_and(|rest| rest.contains("downgraded"));
                registers.link.width_downgraded = Fact::new(is_downgraded, source);
            }
            Detail::LinkStatus | Detail::IommuGroup => {}
            Detail::LinkControl2 => registers.link.target_speed = speed("Speed:"),
            Detail::AtomicsCapability => registers.atomics = Fact::new(atomics_capability(text), source),
            Detail::AtomicsControl => atomics_control(&mut registers.atomics, text, source),
            Detail::Acs => registers.acs = Fact::new(acs_control(text), source),
            Detail::ResizableBar => self.resizable_bar(device, text, source),
            Detail::Unreadable => registers.unresponsive = Fact::new(true, source),
        }
    }

    /// A whole list of capabilities without ACS shows that the device has none.
    pub fn finish(self, device: &mut PciDevice) {
        if self.has_extended_capabilities && !self.has_acs && !device.registers.acs.is_known() {
            device.registers.acs = Fact::Missing(Gap::Unsupported);
        }
    }

    /// The regions under a capability are those of virtual functions.
    fn region(&self, device: &mut PciDevice, text: &str, source: &Source) {
        if self.in_capabilities {
            return;
        }
        let registers = &mut device.registers;
        let is_unassigned = text.contains("<unassigned>") || text.contains("<ignored>");
        if registers.bar_unassigned.value() != Some(true) {
            registers.bar_unassigned = Fact::new(is_unassigned, source);
        }
        let size = after(text, "[size=").and_then(|rest| rest.split(']').next()?.parse().ok());
        if size > registers.largest_bar.value() && !is_unassigned {
            registers.largest_bar = Fact::maybe(size, source);
        }
    }

    fn capability(&mut self, device: &mut PciDevice, value: &str, source: &Source) {
        const EXTENDED_START: u16 = 0x100;
        let offset = value.strip_prefix('[').and_then(|rest| hex::<u16>(rest.split([' ', ']']).next()?));
        let title = after(value, "] ").unwrap_or(value);
        self.in_capabilities = true;
        self.in_virtual_function_bars = title.starts_with("Virtual Resizable") || title.starts_with("VF Resizable");
        self.has_acs |= title.starts_with("Access Control Services");
        self.has_extended_capabilities |= offset >= Some(EXTENDED_START) && device.role.is_known();
        if title.starts_with("Express") {
            device.role = Fact::maybe(role(title), source);
        } else if title.starts_with("Subsystem") && !device.subsystem.is_known() {
            device.subsystem = Fact::maybe(name::id(title), source);
        } else if title.contains("access denied") {
            device.registers.acs = Fact::Missing(Gap::NeedsRoot);
            device.registers.link.width = Fact::Missing(Gap::NeedsRoot);
        }
    }

    fn resizable_bar(&self, device: &mut PciDevice, text: &str, source: &Source) {
        let size = |word: &str| word.trim_end_matches([',', 'B']).parse::<Bytes>().ok();
        let current = after(text, "current size:").and_then(|rest| size(rest.split_whitespace().next()?));
        let supported = after(text, "supported:").and_then(|rest| rest.split_whitespace().filter_map(size).max());
        let registers = &mut device.registers;
        if !self.in_virtual_function_bars && supported > registers.largest_bar_supported.value() {
            registers.largest_bar_supported = Fact::maybe(supported, source);
            if current > registers.largest_bar.value() {
                registers.largest_bar = Fact::maybe(current, source);
            }
        }
    }
}

fn role(title: &str) -> Option<PortRole> {
    let roles = [
        ("Root Complex", PortRole::Integrated),
        ("Root Port", PortRole::RootPort),
        ("Upstream Port", PortRole::Upstream),
        ("Downstream Port", PortRole::Downstream),
        ("Endpoint", PortRole::Endpoint),
        ("Bridge", PortRole::Legacy),
    ];
    roles.into_iter().find(|(words, _)| title.contains(words)).map(|(_, role)| role)
}

fn acs_control(text: &str) -> AcsControl {
    let bits = ["SrcValid+", "TransBlk+", "ReqRedir+", "CmpltRedir+", "UpstreamFwd+", "EgressCtrl+", "DirectTrans+"];
    AcsControl((0..).zip(bits).map(|(bit, name)| u16::from(text.contains(name)) << bit).sum())
}

/// Until a control line says otherwise, nothing is held against the requester.
fn atomics_capability(text: &str) -> Atomics {
    let completer = text.contains("32bit+") && text.contains("64bit+");
    Atomics { routing: text.contains("Routing+"), completer, requester_enabled: true, egress_blocked: false }
}

/// A port's control line tells nothing without its capabilities, but an endpoint's does.
fn atomics_control(atomics: &mut Fact<Atomics>, text: &str, source: &Source) {
    let Some(capable) = atomics.value().or((!text.contains("EgressBlck")).then(Atomics::default)) else { return };
    let (requester_enabled, egress_blocked) = (text.contains("ReqEn+"), text.contains("EgressBlck+"));
    let telling_line = atomics.source().filter(|_| text.contains("EgressBlck-")).unwrap_or(source).clone();
    *atomics = Fact::new(Atomics { requester_enabled, egress_blocked, ..capable }, &telling_line);
}
