//! PCI devices whose class misleads. Ids and names are from pci.ids.

use super::vendor;
use crate::PciId;

/// AMD graphics inside a CPU or a server's management chip, which no collective uses.
pub fn is_display_only(id: Option<PciId>, name: &str) -> bool {
    const DEVICES: [u16; 13] =
        [0x13c0, 0x1506, 0x150e, 0x15bf, 0x15c8, 0x15d8, 0x15dd, 0x15e7, 0x1636, 0x1638, 0x164e, 0x1681, 0x515e];
    const NAMES: [&str; 11] = [
        "Barcelo",
        "Cezanne",
        "ES1000",
        "Granite Ridge",
        "Lucienne",
        "Phoenix",
        "Picasso",
        "Raphael",
        "Raven",
        "Rembrandt",
        "Renoir",
    ];
    id.is_some_and(|id| id.vendor == vendor::AMD_GPU && DEVICES.contains(&id.device))
        || NAMES.iter().any(|known| name.contains(known))
}

/// ConnectX and BlueField, Slingshot, Pensando, Amazon's EFA and Broadcom's Thor.
pub fn is_rdma_adapter(maker: Option<u16>, id: Option<PciId>) -> bool {
    matches!(maker, Some(vendor::MELLANOX | 0x17db | 0x1dd8))
        || id.is_some_and(|id| is_efa(id) || matches!((id.vendor, id.device), (0x14e4, 0x1750 | 0x1760)))
}

pub fn is_efa(id: PciId) -> bool {
    matches!((id.vendor, id.device), (0x1d0f, 0xefa0..=0xefaf))
}

/// A device or subsystem that only a hypervisor provides.
pub fn is_emulated(id: Option<PciId>, name: &str) -> bool {
    const NAMES: [&str; 6] = ["QEMU", "QXL", "VMware", "Hyper-V", "XenSource", "440FX"];
    let is_emulated_id = |id: PciId| {
        matches!((id.vendor, id.device), (0x1b36 | 0x15ad | 0x5853, _) | (0x1af4, 0x1100) | (vendor::INTEL, 0x1237))
    };
    id.is_some_and(is_emulated_id) || NAMES.iter().any(|known| name.contains(known))
}
