//! Identifiers of devices, hosts, CPUs and software releases.

use std::{collections::BTreeSet, fmt, str::FromStr, sync::Arc};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Text that is not the value it should be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    pub fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.to_owned(), expected }
    }
}

/// Stores a type as the text of its `Display` and `FromStr`.
macro_rules! stored_as_text {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
        impl JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }
            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
stored_as_text!(BusId);
stored_as_text!(CpuSet);
stored_as_text!(Version);

/// A PCI address. The domain is 32 bits wide because Intel VMD starts at 0x10000.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BusId {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl BusId {
    pub const fn new(domain: u32, bus: u8, device: u8, function: u8) -> Self {
        Self { domain, bus, device, function }
    }

    /// Unpacks a routing id: the bus, five bits of device and three of function.
    pub fn from_routing_id(domain: u32, id: u16) -> Self {
        let [bus, low] = id.to_be_bytes();
        Self::new(domain, bus, low >> 3, low & 7)
    }

    /// Function 0 of the same device, which speaks for the link that they share.
    pub fn first_function(self) -> Self {
        Self { function: 0, ..self }
    }
}

impl FromStr for BusId {
    type Err = ParseError;

    /// The domain and the function may each be left out: `41:00.0`, `0000:41:00`.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (address, function) = text.split_once('.').unwrap_or((text, "0"));
            let mut parts = address.rsplitn(3, ':');
            let device = u8::from_str_radix(parts.next()?, 16).ok()?;
            let bus = u8::from_str_radix(parts.next()?, 16).ok()?;
            let domain = u32::from_str_radix(parts.next().unwrap_or("0"), 16).ok()?;
            let function = function.parse().ok()?;
            (device < 32 && function < 8).then_some(Self { domain, bus, device, function })
        };
        parse().ok_or_else(|| ParseError::new(text, "a PCI address such as 0000:41:00.0"))
    }
}

impl fmt::Display for BusId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        f.pad(&format!("{domain:04x}:{bus:02x}:{device:02x}.{function}"))
    }
}

impl fmt::Debug for BusId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A PCI vendor and device number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciId {
    pub vendor: u16,
    pub device: u16,
}

impl PciId {
    pub const fn new(vendor: u16, device: u16) -> Self {
        Self { vendor, device }
    }
}

impl fmt::Display for PciId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:04x}", self.vendor, self.device)
    }
}

/// A host's name as some input spells it. It is text to show, never a place to connect to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct HostName(Arc<str>);

impl HostName {
    pub fn new(name: &str) -> Self {
        Self(name.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A NUMA node's number. The kernel's -1 is a missing fact, not a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct NumaNode(pub u32);

impl fmt::Display for NumaNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Logical CPUs, written as the kernel's list: `0-15,32-47`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CpuSet(pub BTreeSet<u16>);

impl CpuSet {
    /// The kernel's largest `CONFIG_NR_CPUS`.
    const LIMIT: u16 = 8192;

    /// Reads a hexadecimal mask such as `ff,0000ffff`.
    pub fn from_mask(mask: &str) -> Option<Self> {
        let mut cpus = BTreeSet::new();
        let digits = mask.trim().trim_start_matches("0x").chars().rev().filter(|&c| c != ',');
        for (first, digit) in (0..Self::LIMIT).step_by(4).zip(digits) {
            let bits = digit.to_digit(16)?;
            cpus.extend((0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| first + bit));
        }
        Some(Self(cpus))
    }

    /// The mask in groups of 32 CPUs, as sysfs and NCCL write it.
    pub fn to_mask(&self) -> String {
        let mut words = vec![0u32; self.0.last().map_or(0, |&cpu| usize::from(cpu) / 32) + 1];
        for &cpu in &self.0 {
            words[usize::from(cpu) / 32] |= 1 << (cpu % 32);
        }
        words.iter().rev().map(|word| format!("{word:08x}")).join(",")
    }
}

impl FromStr for CpuSet {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last): (u16, u16) = (first.parse().ok()?, last.parse().ok()?);
            (first <= last && last < Self::LIMIT).then_some(first..=last)
        };
        let parts = text.split(',').map(str::trim).filter(|part| !part.is_empty());
        let ranges: Option<Vec<_>> = parts.map(range).collect();
        let ranges = ranges.ok_or_else(|| ParseError::new(text, "a CPU list such as 0-15,32-47"))?;
        Ok(Self(ranges.into_iter().flatten().collect()))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self
            .0
            .iter()
            .map(|&cpu| (cpu, cpu))
            .coalesce(|run, next| if run.1 + 1 == next.0 { Ok((run.0, next.1)) } else { Err((run, next)) });
        let mut parts =
            runs.map(|(first, last)| if first == last { first.to_string() } else { format!("{first}-{last}") });
        f.pad(&parts.join(","))
    }
}

/// A release of NCCL, CUDA or the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: Option<u32>,
}

impl Version {
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor, patch: None }
    }

    /// Decodes `ncclGetVersion`, whose major digit moved in 2.9.
    pub fn from_nccl_code(code: u32) -> Self {
        let scale = if code < 10_000 { 1000 } else { 10_000 };
        Self { major: code / scale, minor: code % scale / 100, patch: Some(code % 100) }
    }

    /// Decodes `cuDriverGetVersion`: 12080 is 12.8.
    pub fn from_cuda_code(code: u32) -> Self {
        Self::new(code / 1000, code % 1000 / 10)
    }

    pub fn at_least(self, major: u32, minor: u32) -> bool {
        (self.major, self.minor) >= (major, minor)
    }
}

impl FromStr for Version {
    type Err = ParseError;

    /// Ignores what follows the numbers, as in `2.27.7+cuda13.0`.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let mut numbers = text[..end].split('.').map(|part| part.parse().ok());
        match (numbers.next().flatten(), numbers.next().flatten()) {
            (Some(major), Some(minor)) => Ok(Self { major, minor, patch: numbers.next().flatten() }),
            _ => Err(ParseError::new(text, "a version such as 2.27")),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tool_s_bus_id_is_normalised() {
        for text in ["3b:00.0", "0000:3b:00", "00000000:3B:00.0"] {
            assert_eq!(text.parse::<BusId>().unwrap().to_string(), "0000:3b:00.0");
        }
        assert_eq!("10000:01:00.1".parse(), Ok(BusId::new(0x10000, 1, 0, 1)));
        assert!("3b:20.0".parse::<BusId>().is_err());
    }

    #[test]
    fn cpu_lists_and_masks_agree() {
        let cpus: CpuSet = "0-3,8,32-33".parse().unwrap();
        assert_eq!(cpus.to_string(), "0-3,8,32-33");
        assert_eq!(cpus.to_mask(), "00000003,0000010f");
        assert_eq!(CpuSet::from_mask("3,0000010f"), Some(cpus));
        assert!("0-60000".parse::<CpuSet>().is_err());
    }

    #[test]
    fn nccl_version_codes_change_scale() {
        assert_eq!(Version::from_nccl_code(2708).to_string(), "2.7.8");
        assert_eq!(Ok(Version::from_nccl_code(22707)), "2.27.7+cuda13.0".parse());
    }
}
