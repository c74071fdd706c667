//! What lspci's words for a device and its class tell.

use busbw_model::{
    Fact, PciId, Source,
    catalog::vendor,
    machine::{PciClass, PciDevice},
};

use crate::text::{hex, pattern, pci_id};

/// Takes `NVIDIA Corporation GA102 [RTX A6000] [10de:2230] (rev a1)`, with or without the numbers.
pub fn describe(device: &mut PciDevice, description: &str, source: &Source) {
    let name = ["(rev ", "(prog-if "].iter().fold(description, |name, mark| name.split(mark).next().unwrap_or(name));
    device.id = Fact::maybe(id(name), source);
    let name = pattern!(r"\[?\b[0-9a-f]{4}:[0-9a-f]{4}\b\]?").replace(name, "");
    device.name = Fact::maybe(Some(name.trim().to_owned()).filter(|name| !name.is_empty()), source);
    if description.contains("(rev ff)") {
        device.registers.unresponsive = Fact::new(true, source);
    }
}

/// A device that is newer than pci.ids shows its number even without `-nn`.
pub fn id(name: &str) -> Option<PciId> {
    if let Some(found) = pattern!(r"\b([0-9a-f]{4}):([0-9a-f]{4})\b").captures(name) {
        return pci_id(&found[1], &found[2]);
    }
    let device = pattern!(r"\bDevice ([0-9a-f]{4})\b").captures(name)?;
    Some(PciId::new(vendor::by_name(name)?, hex(&device[1])?))
}

/// Takes `3D controller`, `3D controller [0302]` and `0302`.
pub fn class(text: &str) -> Option<PciClass> {
    let last_word = text.rsplit(' ').next()?.trim_matches(['[', ']']);
    let by_name = || match text {
        "Ethernet controller" => Some(0x0200),
        "Infiniband controller" | "InfiniBand" | "Fabric controller" => Some(0x0207),
        "Network controller" => Some(0x0280),
        "VGA compatible controller" => Some(0x0300),
        "3D controller" => Some(0x0302),
        "Display controller" => Some(0x0380),
        "Host bridge" => Some(0x0600),
        "PCI bridge" => Some(0x0604),
        "Bridge" => Some(0x0680),
        "Processing accelerators" => Some(0x1200),
        _ => None,
    };
    hex(last_word).filter(|_| last_word.len() == 4).or_else(by_name).map(PciClass)
}

/// A tree shows no classes, so a GPU or an adapter is told by its maker and its name.
pub fn class_by_name(device: &PciDevice) -> Option<PciClass> {
    let name = device.name.get().map_or("", String::as_str);
    let is_helper = pattern!(r"(?i)audio|USB|switch|bridge|management|DMA").is_match(name)
        || device
            .id
            .value()
            .is_some_and(|id| id.vendor == vendor::NVIDIA && matches!(id.device, 0x1ac2 | 0x1af1 | 0x22a3));
    match device.vendor().filter(|_| !is_helper)? {
        vendor::NVIDIA | vendor::AMD_GPU if device.bus_id.function == 0 => Some(PciClass::GPU_3D),
        vendor::MELLANOX => Some(PciClass::ETHERNET),
        _ => None,
    }
}
