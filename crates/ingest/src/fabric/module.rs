//! `ethtool -m`: a transceiver's gauges, its limits and its flags.

use busbw_model::machine::{Flag, Gauge, Module, Nic, Quantity};

use super::{on_host, queried_interface};
use crate::{
    limits,
    reader::{Claim, Found, Line, Reader, claim},
    text::{after, leading_number},
};

/// How the lines about each quantity start. The wording follows the module's standard.
const QUANTITIES: [(&str, Quantity); 10] = [
    ("Laser rx power", Quantity::ReceivedLight),
    ("Rcvr signal avg optical power", Quantity::ReceivedLight),
    ("Receiver signal average optical power", Quantity::ReceivedLight),
    ("Laser tx power", Quantity::SentLight),
    ("Laser output power", Quantity::SentLight),
    ("Transmit avg optical power", Quantity::SentLight),
    ("Laser bias current", Quantity::LaserCurrent),
    ("Laser tx bias current", Quantity::LaserCurrent),
    ("Module temperature", Quantity::Temperature),
    ("Module voltage", Quantity::Voltage),
];

#[derive(Default)]
pub struct Eeprom(Option<Nic>);

impl Reader for Eeprom {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        let text = line.text.trim_ascii_start();
        let field = text.starts_with(['I', 'L', 'M', 'R', 'T', 'V']).then(|| text.split_once(':')).flatten();
        claim(field.and_then(|(key, value)| self.field(key.trim_end(), value.trim(), line)))
    }

    fn finish(self: Box<Self>) -> Vec<Found> {
        on_host("ethtool-module", self.0)
    }
}

impl Eeprom {
    fn field(&mut self, key: &str, value: &str, line: &Line<'_>) -> Option<()> {
        match key {
            "Identifier" if value.starts_with("0x") && value.contains('(') => self.start(line),
            "Vendor PN" => self.open()?.part_number = Some(value.to_owned()),
            "Vendor SN" => self.open()?.serial_number = Some(value.to_owned()),
            _ => {
                let (rest, quantity) =
                    QUANTITIES.iter().find_map(|&(start, it)| Some((key.strip_prefix(start)?, it)))?;
                return self.quantity(quantity, rest, value, line);
            }
        }
        Some(())
    }

    /// `rest` is what follows the quantity's name: ` low alarm (Channel 3)`.
    fn quantity(&mut self, quantity: Quantity, rest: &str, value: &str, line: &Line<'_>) -> Option<()> {
        let lane = after(rest, "(Chan").and_then(|rest| leading_number(rest.trim_start_matches("nel")));
        let (is_high, is_alarm) = (rest.contains(" high "), rest.contains(" alarm"));
        // Light is given as `0.3666 mW / -4.36 dBm`.
        let figure = value.strip_suffix("dBm").and_then(|both| after(both, "/")).unwrap_or(value);
        let figure = figure.split_ascii_whitespace().next()?.parse::<f64>().ok().filter(|figure| !figure.is_nan());
        let is_flag = matches!(value, "On" | "Off");
        if figure.is_none() && !is_flag {
            return None;
        }
        if self.open().is_none() {
            self.start(line);
        }
        let module = self.open()?;
        match figure {
            _ if module.gauges.len() + module.raised_flags.len() > limits::READINGS => {}
            None if value == "On" => {
                module.raised_flags.push(Flag { quantity, lane, is_high, is_alarm, source: line.source() })
            }
            None => {}
            Some(_) if rest.contains("threshold") => {
                let limits = if is_alarm { &mut module.alarm_limits } else { &mut module.warning_limits };
                let limits = limits.entry(quantity).or_default();
                *(if is_high { &mut limits.high } else { &mut limits.low }) = figure;
            }
            Some(value) => module.gauges.push(Gauge { quantity, lane, value, source: line.source() }),
        }
        Some(())
    }

    fn open(&mut self) -> Option<&mut Module> {
        self.0.as_mut()?.modules.last_mut()
    }

    fn start(&mut self, line: &Line<'_>) {
        let flags = ["-m", "--module-info", "--dump-module-eeprom"];
        let nic = self.0.get_or_insert_with(|| queried_interface(line, &flags));
        nic.modules.push(Module::default());
    }
}
