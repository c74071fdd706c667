//! The messages of NVIDIA's and AMD's kernel drivers.

use busbw_model::machine::{DeviceRef, HostEvent, Xid};

use super::Message;
use crate::text::{after, leading_number, pattern, pci_id};

pub fn event(message: &Message<'_>) -> Option<HostEvent> {
    let text = message.text;
    if text.contains("Xid (") {
        xid(text)
    } else if text.contains("NVRM:") {
        nvidia(text)
    } else if text.contains("amdgpu") || text.contains("kfd") || text.contains("[drm]") {
        amd(message)
    } else {
        None
    }
}

fn xid(text: &str) -> Option<HostEvent> {
    let (_, [switch, device, code, rest]) =
        pattern!(r"(S?)Xid \((?:PCI:)?([0-9a-fA-F:.]+)[^)]*\): (\d+)(.*)").captures(text)?.extract();
    let severity = pattern!(r"\b(?:Non-?fatal|Fatal)\b").find(rest);
    let link = after(rest, "Link ").and_then(leading_number);
    let xid = Xid {
        device: device.parse().ok()?,
        code: code.parse().ok()?,
        fatal: severity.map(|word| word.as_str() == "Fatal"),
        link: link.or_else(|| leading_number(after(rest, "on link ")?)),
    };
    match switch {
        "" => Some(HostEvent::Xid(xid)),
        // A switch's error is followed by lines of register values under the same number.
        _ => xid.fatal.map(|_| HostEvent::SwitchXid(xid)),
    }
}

fn nvidia(text: &str) -> Option<HostEvent> {
    let device = || pattern!(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}(?:\.[0-7])?").find(text)?.as_str().parse().ok();
    if text.contains("fallen off the bus") {
        Some(HostEvent::GpuLost(device()))
    } else if text.contains("RmInitAdapter failed") {
        Some(HostEvent::GpuInitFailed(device()?))
    } else if pattern!(r"BAR\d is 0M @ 0x0").is_match(text) {
        Some(HostEvent::BarNotPlaced { device: device()?, size: None })
    } else {
        None
    }
}

fn amd(&Message { text, device, .. }: &Message<'_>) -> Option<HostEvent> {
    if let Some(skipped) = pattern!(r"skipped device (\w{4}):(\w{4}), PCI rejects atomics").captures(text) {
        Some(HostEvent::AtomicsRejected(pci_id(&skipped[1], &skipped[2])?))
    } else if text.contains("atomic ops is not supported") {
        Some(HostEvent::AtomicsUnsupported(device))
    } else if text.contains("device lost from bus") {
        Some(HostEvent::GpuLost(device))
    } else if text.contains("Not enough PCI address space for a large BAR") {
        Some(HostEvent::BarNotPlaced { device: device?, size: None })
    } else if text.contains("GPU reset begin") {
        Some(HostEvent::AmdGpuReset(device?))
    } else if text.contains("Fatal error during GPU init") {
        Some(HostEvent::GpuInitFailed(device?))
    } else {
        let errors = pattern!(r"\b[1-9]\d* (?:new )?(un)?correctable hardware errors detected").captures(text)?;
        match (text.contains("xgmi_wafl"), errors.get(1).is_some()) {
            (true, uncorrected) => Some(HostEvent::XgmiErrors { gpu: DeviceRef::Address(device?), uncorrected }),
            (false, true) => Some(HostEvent::AmdGpuUncorrectable(device?)),
            (false, false) => None,
        }
    }
}
