//! Replaces what is recognised by its form: UUIDs, GUIDs, serial numbers, and MAC and IP addresses.
//!
//! It works on the capture's JSON, keys included, so that no field can be forgotten.

use std::{
    collections::HashSet,
    net::{Ipv4Addr, Ipv6Addr},
};

use busbw_stored::{Capture, paths::locate};
use regex::{Captures, Regex};
use serde_json::Value;

use super::salt::Salt;

/// `H` stands for a hex digit.
const IDENTIFIER: &str = r#"(?x-u)
      (?P<builder>\([[:word:].-]+@[[:word:].-]*\))
    | (?P<uuid>H{8}(?:-H{4}){3}-H{12})
    | (?P<kind>GPU-|MIG-|enx|wlx)(?P<start>H{4,}(?:-H+)*)\b
    | (?P<label>(?i:guid|uuid|unique_id|hive_id|host_?hash|serial(?:\ ?number)?)[\ :="]+(?:0x)?)
        (?P<serial>[[:alnum:]]{6,}(?:[.-][[:alnum:]]+)*)
    | (?P<mac>\bH{2}(?:[:-]H{2}){5,}\b)
    | (?P<ipv6>\b(?:H{1,4}:){6}(?:[0-9]+(?:\.[0-9]+){3}|H{1,4}:H{1,4})\b
        | (?:\bH{1,4}(?::H{1,4})*|\B)::(?:(?:H{1,4}:)*(?:[0-9]+(?:\.[0-9]+){3}|H{1,4})\b|\B))
    | (?P<guid>\bH{4}(?::H{4}){3}\b)
    | (?P<ipv4>[0-9]+(?:\.[0-9]+){3,})
    | (?P<base>0x)?(?P<number>H{12,})
"#;

pub fn replace(capture: &Capture, salt: &Salt) -> serde_json::Result<Capture> {
    let pattern = Regex::new(&IDENTIFIER.replace('H', "[[:xdigit:]]")).expect("the pattern is valid");
    let guid_files = capture.files.iter().filter(|(path, _)| path.ends_with("/node_guid") || path.contains("/gids/"));
    let guids = guid_files.filter_map(|(_, text)| u128::from_str_radix(&text.trim().replace(':', ""), 16).ok());
    // A GID that holds an IPv4 address has no GUID in it.
    let cards = guids.map(|guid| card_of(guid as u64)).filter(|&card| card > u64::from(u32::MAX) << 8).collect();
    let mut json = serde_json::to_value(capture)?;
    Identifiers { salt, pattern, cards }.value(Place::Other, &mut json);
    serde_json::from_value(json)
}

/// The GUIDs of one card's ports differ in their last byte.
fn card_of(guid: u64) -> u64 {
    guid >> 8
}

/// What a text's key tells about the numbers in it.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Dotted numbers are no addresses.
    Version,
    /// Long hex numbers are taken for GUIDs. Elsewhere, most are addresses in memory.
    Setting,
    /// The whole text is an identifier.
    Serial,
    Other,
}

impl Place {
    fn of(key: &str) -> Self {
        let name = key.rsplit('/').next().unwrap_or(key);
        match name {
            _ if name.to_ascii_lowercase().contains("version") => Self::Version,
            "fw_ver" | "osrelease" | "driver" | "taken_at" | "started_at" => Self::Version,
            _ if name.ends_with(".conf") || name.starts_with(char::is_uppercase) => Self::Setting,
            _ if ["nvmlDeviceGetSerial", "serial_number"].contains(&name)
                || locate(key).attribute.ends_with("hive_id") =>
            {
                Self::Serial
            }
            _ => Self::Other,
        }
    }
}

struct Identifiers<'a> {
    salt: &'a Salt,
    pattern: Regex,
    cards: HashSet<u64>,
}

impl Identifiers<'_> {
    fn value(&self, place: Place, value: &mut Value) {
        match value {
            Value::String(text) if place == Place::Serial => *text = self.serial(text),
            Value::String(text) => *text = self.text(place, text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(place, item)),
            Value::Object(members) => {
                for (key, mut member) in std::mem::take(members) {
                    self.value(Place::of(&key), &mut member);
                    members.insert(self.text(Place::Other, &key), member);
                }
            }
            _ => {}
        }
    }

    fn text(&self, place: Place, text: &str) -> String {
        let replace = |found: &Captures<'_>| self.stand_in(place, found).unwrap_or_else(|| found[0].to_owned());
        self.pattern.replace_all(text, replace).into_owned()
    }

    /// What replaces a match, or `None` if it only looked like an identifier.
    fn stand_in(&self, place: Place, found: &Captures<'_>) -> Option<String> {
        let text = &found[0];
        let part = |name| found.name(name).map(|part| part.as_str());
        Some(if part("builder").is_some() {
            // A driver names whoever built it, and where.
            "(user@host)".into()
        } else if let Some(start) = part("start") {
            format!("{}{}", &found["kind"], self.salt.scramble(start))
        } else if let Some(serial) = part("serial") {
            serial
                .contains(|c: char| c.is_ascii_digit())
                .then(|| format!("{}{}", &found["label"], self.serial(serial)))?
        } else if let Some(number) = part("number") {
            let guid = u64::from_str_radix(number, 16).ok().filter(|_| number.len() <= 16)?;
            let is_setting = place == Place::Setting && number.contains(char::is_alphabetic);
            (is_setting || self.cards.contains(&card_of(guid)))
                .then(|| format!("{}{:016x}", part("base").unwrap_or_default(), self.guid(guid)))?
        } else if part("ipv4").is_some() {
            self.ipv4(text.parse().ok().filter(|_| place != Place::Version)?).to_string()
        } else if part("ipv6").is_some() {
            // With a port after it, an address has one group too many.
            let Ok(address) = text.parse().map(|address| self.ipv6(address)) else {
                return Some(self.salt.scramble(text));
            };
            // GIDs are written out in full.
            let groups = address.segments().map(|group| format!("{group:04x}"));
            if text.len() == 39 { groups.join(":") } else { address.to_string() }
        } else {
            self.salt.scramble(text)
        })
    }

    fn serial(&self, serial: &str) -> String {
        let as_guid = u64::from_str_radix(serial, 16).ok();
        let is_hex = serial.chars().all(|c| c.is_ascii_hexdigit() || matches!(c, '-' | '.'));
        match as_guid {
            Some(0) => serial.to_owned(),
            Some(guid) if self.cards.contains(&card_of(guid)) => format!("{:016x}", self.guid(guid)),
            _ if is_hex && serial.parse::<u64>().is_err() => self.salt.scramble(serial),
            // A hive's id must remain a decimal number.
            _ => self.salt.hash(serial).to_string(),
        }
    }

    fn guid(&self, guid: u64) -> u64 {
        u64::from_str_radix(&self.salt.scramble(&format!("{guid:016x}")), 16).unwrap_or_default()
    }

    /// Addresses of one /16 or /24 stay together, and link-local ones stay link-local.
    fn ipv4(&self, address: Ipv4Addr) -> Ipv4Addr {
        if address.is_loopback() || address.is_unspecified() {
            return address;
        }
        let octets = address.octets();
        let [b, c, d] = [1, 2, 3].map(|at| octets[at] ^ self.salt.hash(&octets[..at]) as u8);
        if address.is_link_local() { [169, 254, c, d] } else { [10, b, c, d] }.into()
    }

    /// The lower half is replaced as the GUID that it may be.
    fn ipv6(&self, address: Ipv6Addr) -> Ipv6Addr {
        if let Some(mapped) = address.to_ipv4_mapped() {
            return self.ipv4(mapped).to_ipv6_mapped();
        }
        if address.is_loopback() || address.is_unspecified() {
            return address;
        }
        let (network, interface) = ((address.to_bits() >> 64) as u64, address.to_bits() as u64);
        let network =
            if address.is_unicast_link_local() { 0xfe80 << 48 } else { 0xfd << 56 | self.salt.hash(network) >> 8 };
        Ipv6Addr::from(u128::from(network) << 64 | u128::from(self.guid(interface)))
    }
}
