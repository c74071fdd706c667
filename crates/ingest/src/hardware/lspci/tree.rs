//! The drawing of `lspci -t`, with or without names.
//!
//! The drawing is depth-first, so its `+-` and `\-` marks alone give the tree,
//! however its spaces were mangled. Columns only help where lines were left out.

use busbw_model::{BusId, Fact, Machine, Source, machine::Parent};

use super::name;
use crate::{
    hardware::found,
    reader::{Claim, Found, Line, Reader},
    text::{hex, pattern},
};

#[derive(Default)]
pub struct Tree {
    machine: Machine,
    /// The forks whose last branch has not come yet, outermost first.
    forks: Vec<Fork>,
}

#[derive(Clone, Copy)]
struct Fork {
    column: usize,
    /// `None` for the list of root buses, and where an excerpt does not tell.
    bus: Option<Bus>,
}

#[derive(Clone, Copy)]
struct Bus {
    domain: u32,
    number: u8,
    parent: Option<Parent>,
}

impl Reader for Tree {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        if !line.text.trim_start().starts_with(['-', '+', '|', '\\']) {
            return Claim::NotMine;
        }
        let drawing = pattern!(
            r"^([\s|]*)([-+\\]+(?:\[[0-9a-f]{4,8}:[0-9a-f]{2}\]|[0-9a-f]{2}\.[0-7])[-+\\\[\]:.0-9a-f]*)(?:\s+(.*))?$"
        );
        let Some(found) = drawing.captures(line.text.trim_end()) else { return Claim::NotMine };
        let source = line.source();
        let last = self.branch(found[1].chars().count(), &found[2], line, &source);
        if let Some((bus_id, description)) = last.zip(found.get(3)) {
            let device = self.machine.pci.entry(bus_id, &source);
            name::describe(device, description.as_str(), &source);
            device.class = Fact::maybe(name::class_by_name(device), &source);
        }
        Claim::Mine
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        found("lspci tree", self.machine)
    }
}

impl Tree {
    /// Adds the devices along one line, and gives the last.
    fn branch(&mut self, indent: usize, drawing: &str, line: &Line<'_>, source: &Source) -> Option<BusId> {
        let token = pattern!(r"[+\\]|\[(?:([0-9a-f]{4,8}):)?([0-9a-f]{2})[-0-9a-f]*\]|([0-9a-f]{2}\.[0-7])");
        let (mut bus, mut device, mut after_device) = (None, None::<BusId>, false);
        for token in token.captures_iter(drawing) {
            let start = token.get(0)?.start();
            if let Some(slot) = token.get(3) {
                device = bus.and_then(|bus| self.add(bus, slot.as_str(), source));
                after_device = true;
            } else if let Some(number) = token.get(2).and_then(|number| hex(number.as_str())) {
                let domain = token.get(1).and_then(|domain| hex(domain.as_str())).or(device.map(|above| above.domain));
                let parent = if after_device { device.map(Parent::Bridge) } else { Some(Parent::HostBridge) };
                bus = Some(Bus { domain: domain.unwrap_or(0), number, parent });
                if let Some(bridge) = device.take() {
                    self.machine.pci.entry(bridge, source).secondary_bus = Fact::new(number, source);
                }
            } else if start == 0 {
                bus = self.resume(indent, &token[0] == "\\", line);
            } else if &token[0] == "+" {
                self.forks.push(Fork { column: indent + start, bus });
            }
        }
        device
    }

    /// The bus of the fork that a line continues.
    fn resume(&mut self, column: usize, is_last_branch: bool, line: &Line<'_>) -> Option<Bus> {
        match self.forks.iter().rposition(|fork| fork.column == column) {
            Some(depth) => self.forks.truncate(depth + 1),
            None if line.command.is_some_and(|command| command.contains("grep")) => return None,
            None => {}
        }
        if is_last_branch { self.forks.pop()?.bus } else { self.forks.last()?.bus }
    }

    fn add(&mut self, bus: Bus, slot: &str, source: &Source) -> Option<BusId> {
        let bus_id = format!("{:x}:{:x}:{slot}", bus.domain, bus.number).parse().ok()?;
        self.machine.pci.entry(bus_id, source).parent = Fact::maybe(bus.parent, source);
        Some(bus_id)
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use crate::hardware::{address, host};

    const SYNTHETIC_TREE: &str = r"
-+-[0000:80]-+-01.0-[81-84]----00.0-[82-84]--+-08.0-[83]--+-00.0  NVIDIA Corporation GA102 [GeForce RTX 3090]
 |           |                               |            \-00.1  NVIDIA Corporation GA102 High Definition Audio Controller
 |           |                               \-10.0-[84]----00.0  NVIDIA Corporation Device 2204
 |           \-05.0  Intel Corporation Device 2024
 \-[0000:00]-+-00.0  Intel Corporation Device 2020
             +-02.0-[01]--
             \-03.0-[02]----00.0  Mellanox Technologies MT28800 Family [ConnectX-5 Ex]";

    fn ports_above(paste: &str, device: &str) -> Vec<String> {
        host(paste).pci.hops(address(device)).iter().map(|hop| hop.port.unwrap().bus_id.to_string()).collect()
    }

    #[test]
    fn the_drawing_gives_each_device_its_parents() {
        assert_eq!(ports_above(SYNTHETIC_TREE, "84:00.0"), ["0000:82:10.0", "0000:80:01.0"]);
        assert_eq!(ports_above(SYNTHETIC_TREE, "02:00.0"), ["0000:00:03.0"]);
        let machine = host(SYNTHETIC_TREE);
        assert_eq!((machine.gpus.len(), machine.nics.len()), (2, 1));
    }

    #[test]
    fn collapsed_spaces_change_nothing() {
        let collapsed = SYNTHETIC_TREE.lines().map(|line| line.split_whitespace().join(" ")).join("\n");
        let parents = |paste| host(paste).pci.devices.values().map(|d| (d.bus_id, d.parent.value())).collect_vec();
        assert_eq!(parents(&collapsed), parents(SYNTHETIC_TREE));
    }
}
