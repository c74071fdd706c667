//! Decodes PCI configuration space, wherever the bytes came from.
//!
//! Offsets and bits are those of Linux's `include/uapi/linux/pci_regs.h`. Any
//! prefix of the space is accepted: Linux gives 64 bytes without root, and
//! `lspci -xxx` gives 256.

use std::iter;

use busbw_model::{
    BusId, Bytes, Fact, Gap, Lanes, PciId, PcieGen, Source,
    machine::{AcsControl, Atomics, PciClass, PciDevice, PcieLink, PortRole, Registers},
};

/// Never fails: a register that the bytes do not reach is a missing fact.
pub fn decode(bus_id: BusId, bytes: &[u8], source: &Source) -> PciDevice {
    let space = Space { bytes, source };
    let mut device = PciDevice::new(bus_id, source);
    // A virtual function's ids are all ones too, but its class is not.
    if space.dword(CLASS_AND_REVISION) == Some(u32::MAX) {
        device.registers.unresponsive = Fact::new(true, source);
        return device;
    }
    device.id = space.id(0);
    device.class = space.fact(space.word(CLASS_AND_REVISION + 2).map(PciClass));
    if space.byte(HEADER_TYPE).is_some_and(|kind| kind & 0x7f == 1) {
        device.secondary_bus = space.fact(space.byte(SECONDARY_BUS).filter(|&bus| bus != 0));
        device.subsystem = space.capability(BRIDGE_SUBSYSTEM).map(|at| space.id(at + 4)).unwrap_or_default();
    } else {
        device.subsystem = space.id(SUBSYSTEM);
    }
    if let Some(express) = space.capability(EXPRESS) {
        device.role = space.fact(space.word(express + FLAGS).and_then(|flags| role(bits(flags, 4, 4))));
        device.registers = space.express_registers(express, device.role.value());
    }
    device.registers.acs = space.acs();
    if let Some((current, supported)) = space.largest_resizable_bar() {
        device.registers.largest_bar = Fact::new(current, source);
        device.registers.largest_bar_supported = Fact::new(supported, source);
    }
    device
}

// The header.
const STATUS: usize = 0x06;
const CLASS_AND_REVISION: usize = 0x08;
const HEADER_TYPE: usize = 0x0e;
const SECONDARY_BUS: usize = 0x19;
const SUBSYSTEM: usize = 0x2c;
const FIRST_CAPABILITY: usize = 0x34;
const HEADER_END: usize = 0x40;
const EXTENDED_START: usize = 0x100;
const EXTENDED_END: usize = 0x1000;

// Capability ids, then extended ones.
const BRIDGE_SUBSYSTEM: u8 = 0x0d;
const EXPRESS: u8 = 0x10;
const ACS: u16 = 0x000d;
const RESIZABLE_BAR: u16 = 0x0015;

// Offsets within the Express capability.
const FLAGS: usize = 0x02;
const DEVICE_CAPABILITIES: usize = 0x04;
const DEVICE_CONTROL: usize = 0x08;
const LINK_CAPABILITIES: usize = 0x0c;
const LINK_STATUS: usize = 0x12;
const SLOT_CAPABILITIES: usize = 0x14;
const DEVICE_CAPABILITIES_2: usize = 0x24;
const DEVICE_CONTROL_2: usize = 0x28;
const LINK_CONTROL_2: usize = 0x30;

struct Space<'a> {
    bytes: &'a [u8],
    source: &'a Source,
}

impl Space<'_> {
    fn express_registers(&self, at: usize, role: Option<PortRole>) -> Registers {
        let flags = self.word(at + FLAGS).unwrap_or(0);
        // The registers numbered 2 came with the second version of the capability.
        let second = (bits(flags, 0, 4) >= 2).then_some(at);
        let size = |register: Option<u16>, first| self.fact(register.map(|value| Bytes(128 << bits(value, first, 3))));
        let slot = self.dword(at + SLOT_CAPABILITIES).filter(|_| bit(flags, 8)).map(|slot| slot >> 19);
        Registers {
            link: if role == Some(PortRole::Integrated) { PcieLink::default() } else { self.link(at, second) },
            max_payload_supported: size(self.word(at + DEVICE_CAPABILITIES), 0),
            max_payload: size(self.word(at + DEVICE_CONTROL), 5),
            max_read_request: size(self.word(at + DEVICE_CONTROL), 12),
            atomics: self.fact(second.and_then(|at| self.atomics(at))),
            slot: self.fact(slot.filter(|&number| number != 0).map(|number| number.to_string())),
            ..Registers::default()
        }
    }

    fn link(&self, at: usize, second: Option<usize>) -> PcieLink {
        let speed = |register: u16| PcieGen::new(bits(register, 0, 4));
        let width = |register: u16| Lanes::new(bits(register, 4, 6));
        let capable = self.word(at + LINK_CAPABILITIES);
        // The speed of a link that is down means nothing.
        let status = self.word(at + LINK_STATUS).filter(|&status| width(status).is_some());
        PcieLink {
            max_speed: self.fact(capable.and_then(speed)),
            max_width: self.fact(capable.and_then(width)),
            speed: self.fact(status.and_then(speed)),
            width: self.fact(status.and_then(width)),
            target_speed: self.fact(second.and_then(|at| speed(self.word(at + LINK_CONTROL_2)?))),
            ..PcieLink::default()
        }
    }

    fn atomics(&self, at: usize) -> Option<Atomics> {
        let (capable, control) = (self.word(at + DEVICE_CAPABILITIES_2)?, self.word(at + DEVICE_CONTROL_2)?);
        Some(Atomics {
            routing: bit(capable, 6),
            completer: bit(capable, 7) && bit(capable, 8),
            requester_enabled: bit(control, 6),
            egress_blocked: bit(control, 7),
        })
    }

    fn acs(&self) -> Fact<AcsControl> {
        match (self.extended_capability(ACS), self.bytes.len()) {
            (Some(at), _) => self.fact(self.word(at + 6).map(AcsControl)),
            (None, HEADER_END) => Fact::Missing(Gap::NeedsRoot),
            (None, EXTENDED_END..) => Fact::Missing(Gap::Unsupported),
            (None, _) => Fact::default(),
        }
    }

    /// The current and the greatest size of the resizable BAR that can grow most.
    fn largest_resizable_bar(&self) -> Option<(Bytes, Bytes)> {
        let at = self.extended_capability(RESIZABLE_BAR)?;
        let entry = |index: u8| {
            let entry = at + 4 + 8 * usize::from(index);
            let supported = (self.dword(entry)? >> 4).checked_ilog2()?;
            Some((Bytes::mib(1 << bits(self.word(entry + 4)?, 8, 6)), Bytes::mib(1 << supported)))
        };
        (0..bits(self.word(at + 8)?, 5, 3)).filter_map(entry).max_by_key(|&(_, supported)| supported)
    }

    /// Each entry takes four bytes at least, so a longer walk than that allows is a loop.
    fn capability(&self, id: u8) -> Option<usize> {
        let pointer = |at| Some(usize::from(self.byte(at)? & 0xfc)).filter(|&next| next >= HEADER_END);
        let first = pointer(FIRST_CAPABILITY).filter(|_| self.word(STATUS).is_some_and(|status| bit(status, 4)));
        iter::successors(first, |&at| pointer(at + 1)).take(EXTENDED_START / 4).find(|&at| self.byte(at) == Some(id))
    }

    fn extended_capability(&self, id: u16) -> Option<usize> {
        let next = |&at: &usize| Some(usize::from(self.word(at + 2)? >> 4 & 0xffc)).filter(|&at| at >= EXTENDED_START);
        iter::successors(Some(EXTENDED_START), next).take(EXTENDED_END / 4).find(|&at| self.word(at) == Some(id))
    }

    fn id(&self, at: usize) -> Fact<PciId> {
        let vendor = self.word(at).filter(|&vendor| !matches!(vendor, 0 | u16::MAX));
        self.fact(vendor.zip(self.word(at + 2)).map(|(vendor, device)| PciId::new(vendor, device)))
    }

    fn fact<T>(&self, value: Option<T>) -> Fact<T> {
        Fact::maybe(value, self.source)
    }

    fn byte(&self, at: usize) -> Option<u8> {
        self.bytes.get(at).copied()
    }

    fn word(&self, at: usize) -> Option<u16> {
        self.bytes.get(at..)?.first_chunk().copied().map(u16::from_le_bytes)
    }

    fn dword(&self, at: usize) -> Option<u32> {
        self.bytes.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
    }
}

fn role(port_type: u8) -> Option<PortRole> {
    Some(match port_type {
        0 | 1 => PortRole::Endpoint,
        4 => PortRole::RootPort,
        5 => PortRole::Upstream,
        6 => PortRole::Downstream,
        7 | 8 => PortRole::Legacy,
        9 | 10 => PortRole::Integrated,
        _ => return None,
    })
}

/// A field of at most eight bits.
fn bits(register: u16, first: u8, count: u8) -> u8 {
    (register >> first & ((1 << count) - 1)) as u8
}

fn bit(register: u16, number: u8) -> bool {
    bits(register, number, 1) == 1
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    /// A synthetic Gen4 x16 downstream port in slot 7, trained at Gen3 x8, with ACS and a resizable BAR.
    pub(crate) fn downstream_port() -> Vec<u8> {
        let dwords: [(usize, u32); 19] = [
            (0x00, 0xc010_1000),
            (0x04, 0x0010_0007),
            (0x08, 0x0604_00b0),
            (0x0c, 0x0001_0000),
            (0x18, 0x0004_0302),
            (0x34, 0x0000_0040),
            (0x40, 0x0162_0010),
            (0x44, 0x0000_0004),
            (0x48, 0x0000_2020),
            (0x4c, 0x0000_0104),
            (0x50, 0x0083_0000),
            (0x54, 7 << 19),
            (0x64, 0x0000_0040),
            (0x70, 0x0000_0003),
            (0x100, 0x1101_000d),
            (0x104, 0x001d_005f),
            (0x110, 0x0001_0015),
            (0x114, 0x000f_fc00),
            (0x118, 0x0000_0821),
        ];
        let mut bytes = vec![0; EXTENDED_END];
        for (at, value) in dwords {
            bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
        }
        bytes
    }

    fn decoded(bytes: &[u8]) -> PciDevice {
        decode(BusId::new(0, 2, 0, 0), bytes, &Source::default())
    }

    #[test]
    fn a_port_s_registers_are_decoded() {
        let PciDevice { id, role, secondary_bus, registers, .. } = decoded(&downstream_port());
        assert_eq!(id.value(), Some(PciId::new(0x1000, 0xc010)));
        assert_eq!((role.value(), secondary_bus.value()), (Some(PortRole::Downstream), Some(3)));
        let link = &registers.link;
        assert_eq!((link.max_speed.value(), link.max_width.value()), (Some(PcieGen::Gen4), Some(Lanes::X16)));
        assert_eq!((link.speed.value(), link.width.value()), (Some(PcieGen::Gen3), Some(Lanes::X8)));
        assert_eq!(registers.acs.value(), Some(AcsControl(0x1d)));
        assert_eq!(registers.max_payload.value(), Some(Bytes(256)));
        assert_eq!(registers.slot.get().unwrap(), "7");
        assert_eq!(registers.largest_bar.value(), Some(Bytes::mib(256)));
        assert_eq!(registers.largest_bar_supported.value(), Some(Bytes::gib(32)));
    }

    #[test]
    fn a_short_read_leaves_acs_unknown_and_says_why() {
        let gap = |length| decoded(&downstream_port()[..length]).registers.acs.gap().cloned();
        assert_eq!([64, 256].map(gap), [Some(Gap::NeedsRoot), Some(Gap::NotGiven)]);
    }

    #[test]
    fn looping_capability_lists_end() {
        let mut bytes = downstream_port();
        bytes[0x40..0x42].copy_from_slice(&[0x05, 0x40]);
        bytes[0x100..0x104].copy_from_slice(&0x1001_0001_u32.to_le_bytes());
        let device = decoded(&bytes);
        assert_eq!((device.role.value(), device.registers.acs.gap()), (None, Some(&Gap::Unsupported)));
    }

    #[test]
    fn all_ones_is_a_device_that_has_left() {
        let device = decoded(&[0xff; 256]);
        assert_eq!((device.id.value(), device.registers.unresponsive.value()), (None, Some(true)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn damage_past_the_ids_leaves_the_ids(length in 4..0x130_usize, damage in vec((12..0x120_usize, any::<u8>()), 0..40)) {
            let mut bytes = downstream_port();
            damage.into_iter().for_each(|(at, value)| bytes[at] = value);
            prop_assert_eq!(decoded(&bytes[..length]).id.value(), Some(PciId::new(0x1000, 0xc010)));
        }
    }
}
