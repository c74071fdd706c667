//! A port's signal, its cable's module, and its quality of service.

use std::collections::BTreeMap;

use super::LinkLayer;
use crate::{Fact, LineRate, Source, merge_fields};

/// One reading of a port's bit error rates, with what decides their limits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signal {
    /// Before forward error correction, after it, and after retransmission too.
    pub raw: Fact<f64>,
    pub effective: Fact<f64>,
    pub symbol: Fact<f64>,
    /// The time that the rates are averaged over.
    pub minutes: Option<f64>,
    pub link_layer: Option<LinkLayer>,
    pub rate: Option<LineRate>,
    pub lanes: Option<u8>,
    pub correction: Option<Correction>,
    pub is_copper: Option<bool>,
    /// The line in which the firmware itself complains of the signal.
    pub complaint: Option<Source>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Correction {
    None,
    Forward,
    /// InfiniBand's PLR sends again what forward correction cannot mend.
    WithRetransmission,
}

/// One reading of a transceiver. Passive copper has no gauges.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Module {
    pub gauges: Vec<Gauge>,
    /// The module's own limits.
    pub alarm_limits: BTreeMap<Quantity, Limits>,
    pub warning_limits: BTreeMap<Quantity, Limits>,
    pub raised_flags: Vec<Flag>,
    /// How many lanes the link uses, where the tool tells.
    pub lanes: Option<u8>,
    pub part_number: Option<String>,
    pub serial_number: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gauge {
    pub quantity: Quantity,
    /// Counted from 1; `None` for the whole module.
    pub lane: Option<u8>,
    pub value: f64,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Flag {
    pub quantity: Quantity,
    pub lane: Option<u8>,
    pub is_high: bool,
    pub is_alarm: bool,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub low: Option<f64>,
    pub high: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Quantity {
    /// In dBm, as is the next.
    ReceivedLight,
    SentLight,
    /// In degrees Celsius.
    Temperature,
    /// In volts.
    Voltage,
    /// In milliamperes.
    LaserCurrent,
}

/// How an Ethernet port sorts its traffic into priorities, and which of those may pause.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Qos {
    pub trust: Fact<Trust>,
    /// The priorities with flow control (PFC).
    pub lossless: Fact<Vec<u8>>,
    pub priority_of_dscp: Fact<BTreeMap<u8, u8>>,
}
merge_fields!(Qos: trust, lossless, priority_of_dscp);

/// The header that sets a packet's priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    Pcp,
    Dscp,
}

impl Qos {
    pub fn source(&self) -> Option<&Source> {
        self.lossless.source().or(self.trust.source())
    }
}
