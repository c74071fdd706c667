//! `mlxlink`, as text or JSON: one port's speed, what it could do, its bit errors and its module.

use busbw_model::{
    Counter, Fact, LineRate, Source,
    fabric::NodeKind,
    machine::{Correction, Gauge, Limits, LinkLayer, Module, Nic, PhysicalState, PortState, Quantity, Signal},
};
use serde_json::Value;

use super::{SeenNode, SeenPort};
use crate::{
    hardware::add_nic,
    job::rdma::{argument, lanes, rate_of, rdma_port},
    reader::{Claim, Evidence, Found, Json, Line, Reader, claim},
    text::{after, hex, leading_number},
};

#[derive(Default)]
pub struct Mlxlink {
    port: Option<Port>,
    evidence: Evidence,
}

struct Port {
    nic: Nic,
    /// The host's own device, or else the node in the fabric and its port's number.
    place: Result<String, (SeenNode, u16)>,
    speed: Fact<String>,
    /// The speeds that the port has enabled, and those that its cable supports.
    offers: [Fact<String>; 2],
    signal: Signal,
    module: Module,
}

impl Reader for Mlxlink {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        let text = line.text.trim();
        // Through grep or tail, the first heading is lost.
        let is_excerpt = || {
            let is_own = text.starts_with("Effective Physical BER") || text == "Physical Counters and BER Info";
            is_own || text.contains(" : ") && line.command.is_some_and(|command| command.contains("mlxlink"))
        };
        if text == "Operational Info" || self.port.is_none() && is_excerpt() {
            self.end_port();
            self.port = Some(Port::new(Some(line), &line.source()));
            if !text.contains(':') {
                return Claim::Mine;
            }
        }
        let field = self.port.as_mut().and_then(|port| Some((port, text.split_once(':')?)));
        claim(field.and_then(|(port, (key, value))| port.field(key.trim(), value.trim(), || line.reading())))
    }

    fn finish(mut self: Box<Self>) -> Vec<Found> {
        let was_seen = self.port.is_some();
        self.end_port();
        Vec::from_iter(was_seen.then_some(Found { format: "mlxlink", evidence: self.evidence }))
    }
}

pub fn read_json(json: &Json<'_>) -> Option<Found> {
    let sections =
        json.value["result"]["output"].as_object().filter(|sections| sections.contains_key("Operational Info"))?;
    let mut port = Port::new(None, &json.source("\"Operational Info\"", "Operational Info"));
    for (key, value) in sections.values().filter_map(Value::as_object).flatten() {
        let listed = value["values"]
            .as_array()
            .map(|values| values.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(","));
        let text = listed.as_deref().or(value.as_str()).unwrap_or_default();
        port.field(key, text, || json.source(&format!("\"{key}\""), &format!("{key}: {text}")));
    }
    let mut reader = Mlxlink { port: Some(port), evidence: Evidence::default() };
    reader.end_port();
    Some(Found { format: "mlxlink", evidence: reader.evidence })
}

impl Mlxlink {
    fn end_port(&mut self) {
        let Some(Port { mut nic, place, speed, offers, signal, module }) = self.port.take() else { return };
        let (lanes, width) = (nic.lanes.value(), nic.lanes.value().unwrap_or(4));
        if let Some((speed, source)) = speed.with_source() {
            nic.rate = Fact::maybe(fastest(speed, width), source);
            let layer = if speed.contains("DR") { LinkLayer::InfiniBand } else { LinkLayer::Ethernet };
            nic.link_layer = Fact::maybe(nic.rate.is_known().then_some(layer), source);
        }
        if let [Some((enabled, source)), Some((cable, _))] = offers.each_ref().map(Fact::with_source) {
            let both = fastest(enabled, width).zip(fastest(cable, width));
            nic.supported_rate = Fact::maybe(both.map(|(enabled, cable)| enabled.min(cable)), source);
        }
        if signal.effective.is_known()
            || signal.raw.is_known()
            || signal.symbol.is_known()
            || signal.complaint.is_some()
        {
            nic.signals.push(Signal { link_layer: nic.link_layer.value(), rate: nic.rate.value(), lanes, ..signal });
        }
        nic.modules.extend((module != Module::default()).then_some(Module { lanes, ..module }));
        match place {
            Ok(name) => {
                self.evidence.hosts.resize_with(1, Default::default);
                add_nic(&mut self.evidence.hosts[0], Nic { name, ..nic });
            }
            Err((node, number)) => {
                let port = SeenPort { node: self.evidence.fabric.add_node(node), number };
                self.evidence.fabric.details.push((port, nic));
            }
        }
    }
}

/// `-d` takes an RDMA device, a PCI address, a file below `/dev/mst`, or a LID anywhere in the fabric.
fn place(line: Option<&Line<'_>>, source: &Source) -> Result<String, (SeenNode, u16)> {
    let command = line.and_then(|line| line.command);
    let device = argument(command, &["-d", "--device"]).filter(|device| !device.starts_with(['$', '"', '{']));
    let number = argument(command, &["-p", "--port"]).and_then(|port| port.parse().ok());
    let lid = device.and_then(|device| after(device, "lid-")).and_then(|lid| match lid.strip_prefix("0x") {
        Some(digits) => hex(digits.split(|c: char| !c.is_ascii_hexdigit()).next()?),
        None => leading_number(lid),
    });
    let on_host = |name: &str| SeenNode {
        host: line.and_then(|line| line.host).cloned(),
        ..SeenNode::named(NodeKind::Unknown, name)
    };
    match device {
        _ if lid.is_some() => Err((SeenNode::named(NodeKind::Unknown, "").with_lid(lid), number.unwrap_or(1))),
        Some(name) if !name.contains(['/', ':', '-']) => Ok(name.to_owned()),
        Some(name) => Err((on_host(name), number.unwrap_or(0))),
        None => Err((on_host(&format!("the port at {source}")), 0)),
    }
}

impl Port {
    fn new(line: Option<&Line<'_>>, source: &Source) -> Self {
        let (speed, offers, signal, module) = Default::default();
        Self { nic: rdma_port("", None, source), place: place(line, source), speed, offers, signal, module }
    }

    fn field(&mut self, key: &str, value: &str, source: impl Fn() -> Source) -> Option<()> {
        let (nic, signal) = (&mut self.nic, &mut self.signal);
        let mut count = |name: &str| {
            value.parse().ok().map(|total| drop(nic.counters.insert(name.to_owned(), Counter::once(total, &source()))))
        };
        let rate = || Some(Fact::new(value.parse::<f64>().ok().filter(|rate| (0.0..=1.0).contains(rate))?, &source()));
        match key.trim_end_matches(" (Ext.)") {
            "Link Down Counter" => count("link_downed")?,
            "Link Error Recovery Counter" => count("link_error_recovery")?,
            "State" => {
                let (state, training) = link_state(value)?;
                (nic.state, nic.physical_state) = (Fact::new(state, &source()), Fact::maybe(training, &source()));
            }
            "Speed" => self.speed = Fact::new(value.to_owned(), &source()),
            "Width" => nic.lanes = Fact::new(lanes(value).filter(|&lanes| lanes > 0)?, &source()),
            "FEC" => signal.correction = correction(value),
            "Enabled Link Speed" => self.offers[0] = Fact::new(value.to_owned(), &source()),
            "Supported Cable Speed" => self.offers[1] = Fact::new(value.to_owned(), &source()),
            "Recommendation" => signal.complaint = value.starts_with("Bad signal").then(&source),
            "Time Since Last Clear [Min]" => signal.minutes = value.parse().ok(),
            "Symbol BER" => signal.symbol = rate()?,
            "Effective Physical BER" => signal.effective = rate()?,
            "Raw Physical BER" => signal.raw = rate()?,
            "Cable Type" => signal.is_copper = Some(value.to_lowercase().contains("copper")),
            "Vendor Part Number" => self.module.part_number = Some(value.to_owned()).filter(|it| it != "N/A"),
            "Vendor Serial Number" => self.module.serial_number = Some(value.to_owned()).filter(|it| it != "N/A"),
            "Temperature [C]" => self.gauges(Quantity::Temperature, 1.0, value, &source())?,
            "Voltage [mV]" => self.gauges(Quantity::Voltage, 1e-3, value, &source())?,
            "Bias Current [mA]" => self.gauges(Quantity::LaserCurrent, 1.0, value, &source())?,
            "Rx Power Current [dBm]" => self.gauges(Quantity::ReceivedLight, 1.0, value, &source())?,
            "Tx Power Current [dBm]" => self.gauges(Quantity::SentLight, 1.0, value, &source())?,
            _ => return None,
        }
        Some(())
    }

    /// `1.203,1.110,-11.870 [-7.4..5]`
    fn gauges(&mut self, quantity: Quantity, scale: f64, text: &str, source: &Source) -> Option<()> {
        let number = |text: &str| Some(text.trim().parse::<f64>().ok().filter(|it| !it.is_nan())? * scale);
        let (values, range) = text.split_once('[').unwrap_or((text, ""));
        let is_by_lane = !matches!(quantity, Quantity::Temperature | Quantity::Voltage);
        for (lane, value) in (1..=u8::MAX).zip(values.split(',')) {
            let (lane, value) = (is_by_lane.then_some(lane), number(value)?);
            self.module.gauges.push(Gauge { quantity, lane, value, source: source.clone() });
        }
        if let Some((low, high)) = range.split(']').next()?.split_once("..") {
            self.module.alarm_limits.insert(quantity, Limits { low: number(low), high: number(high) });
        }
        Some(())
    }
}

pub fn correction(name: &str) -> Option<Correction> {
    match name {
        "N/A" => None,
        _ if name.contains("PLR") => Some(Correction::WithRetransmission),
        _ if name.to_lowercase().replace('_', " ").starts_with("no fec") => Some(Correction::None),
        _ => Some(Correction::Forward),
    }
}

/// The states of the port's physical manager (mstflint, mlxlink_maps.cpp). Only the first carries traffic.
fn link_state(state: &str) -> Option<(PortState, Option<PhysicalState>)> {
    let training = match state {
        "Active" => return Some((PortState::Active, None)),
        "Disable" | "Close port" | "Rx disable" | "Port PLL Down" => PhysicalState::Disabled,
        "Polling" => PhysicalState::Polling,
        "Sleep" => PhysicalState::Sleep,
        "Physical LinkUp" | "Signal detect" | "Receiver detect" | "Sync peer" | "Negotiation" | "Training" => {
            PhysicalState::Training
        }
        _ => return None,
    };
    Some((PortState::Down, Some(training)))
}

/// The highest rate in `IB-HDR`, `400G` or `0x0001bff2 (400G_4X,200G_2X)`.
fn fastest(speeds: &str, lanes: u8) -> Option<LineRate> {
    let rate = |speed: &str| {
        rate_of(lanes, speed).or_else(|| speed.split_once('G')?.0.parse::<u16>().ok().map(|rate| LineRate(rate.into())))
    };
    speeds.split([',', ' ', '(', ')', '-']).filter_map(rate).reduce(LineRate::max)
}
