//! A transceiver's light or temperature is outside its own limits.

use std::{collections::BTreeMap, ops::RangeInclusive};

use busbw_model::{
    Source,
    machine::{Gauge, Limits, Module, Nic, Quantity},
};
use itertools::Itertools;

use crate::{
    cabling::naming::cable_fix,
    finding::{Action, Confidence, Finding, Fix, Probe, Severity, Topic},
    outcome::Outcome,
    rule::Rule,
    rules::network::ports::each_port,
};

pub static RULE: Rule = Rule {
    id: "optics",
    summary: "light or temperature is outside a module's limits",
    explanation: "Each transceiver states its own limits for the light that it sends and receives, its temperature, its voltage and \
        its laser's current. Past them, bit errors rise and the link soon drops. Weak received light points at dirt, the \
        fibre or the far module; weak sent light at this module. Lanes that the link does not use are dark, and passive \
        copper measures nothing: both are normal.",
    remedy: "Clean both connectors and reseat the modules; then replace the module or the fibre. For heat, restore the airflow.",
    symptom: false,
    topic: Topic::LinkErrors,
    action: Action::FixHardware,
    watched: false,
    check: |context| each_port(context, check),
};

/// Modules show no light as -40 dBm or less.
const DARK: f64 = -35.0;

/// One value past a limit.
struct Excess<'a> {
    severity: Severity,
    quantity: Quantity,
    is_high: bool,
    words: String,
    source: &'a Source,
}

fn check(port: &Nic) -> Outcome {
    let measuring = port.modules.iter().filter(|module| !module.gauges.is_empty() || !module.raised_flags.is_empty());
    let worst = measuring
        .map(|module| (module, excesses(module)))
        .min_by_key(|(_, found)| (found.is_empty(), found.first().map(|it| it.severity)));
    worst.map_or(Outcome::NOT_APPLICABLE, |(module, found)| Outcome::of(finding(port, module, &found)))
}

/// The gravest first, and one for each quantity.
fn excesses(module: &Module) -> Vec<Excess<'_>> {
    let used = used_lanes(module);
    let is_used = |lane: Option<u8>| lane.is_none_or(|lane| used.contains(&lane));
    let past = |gauge: &Gauge, limits: &BTreeMap<Quantity, Limits>| {
        // Copper and empty cages give zeros for both limits.
        let limits =
            limits.get(&gauge.quantity).filter(|it| it.low.zip(it.high).is_none_or(|(low, high)| low < high))?;
        let above = limits.high.filter(|&high| gauge.value > high).map(|limit| (true, limit));
        above.or(limits.low.filter(|&low| gauge.value < low).map(|limit| (false, limit)))
    };
    let gauges = module.gauges.iter().filter(|gauge| is_used(gauge.lane)).filter_map(|gauge| {
        let alarm = past(gauge, &module.alarm_limits).map(|it| (Severity::Error, it));
        let (severity, (is_high, limit)) =
            alarm.or(past(gauge, &module.warning_limits).map(|it| (Severity::Warning, it)))?;
        let (name, unit) = name_and_unit(gauge.quantity);
        let value =
            if gauge.value <= DARK && unit == "dBm" { "dark".to_owned() } else { format!("{:.1} {unit}", gauge.value) };
        let side = if is_high { "above" } else { "below" };
        let words = format!("{name}{} is {value}, {side} the limit of {limit:.1} {unit}", on_lane(gauge.lane));
        Some(Excess { severity, quantity: gauge.quantity, is_high, words, source: &gauge.source })
    });
    let flags = module.raised_flags.iter().filter(|flag| is_used(flag.lane)).map(|flag| {
        // A flag stays up until it is read, so beside a value within its limits it tells of the past.
        let is_judged = module.alarm_limits.contains_key(&flag.quantity)
            && module.gauges.iter().any(|it| it.quantity == flag.quantity);
        let severity = if is_judged {
            Severity::Note
        } else if flag.is_alarm {
            Severity::Error
        } else {
            Severity::Warning
        };
        let side = if flag.is_high { "high" } else { "low" };
        let words = format!("{}{} has been too {side}", name_and_unit(flag.quantity).0, on_lane(flag.lane));
        Excess { severity, quantity: flag.quantity, is_high: flag.is_high, words, source: &flag.source }
    });
    gauges.chain(flags).sorted_by_key(|it| (it.severity, it.quantity)).unique_by(|it| it.quantity).collect()
}

/// Where the width is not told, a link uses one, two or four lanes in a row, and the others are dark without complaint.
fn used_lanes(module: &Module) -> RangeInclusive<u8> {
    let all = 1..=u8::MAX;
    if let Some(lanes) = module.lanes {
        return 1..=lanes;
    }
    let lanes_with = |quantity, least: f64| {
        module.gauges.iter().filter(move |it| it.quantity == quantity && it.value > least).filter_map(|it| it.lane)
    };
    let block = |lanes: Vec<u8>| {
        let (&first, &last) = lanes.iter().minmax().into_option()?;
        let width = last - first + 1;
        (width.is_power_of_two() && first % width == 1 % width).then_some(first..=last)
    };
    let (lit, lasers) = (
        lanes_with(Quantity::ReceivedLight, DARK).collect_vec(),
        lanes_with(Quantity::LaserCurrent, 0.0).collect_vec(),
    );
    let is_quiet = |used: &RangeInclusive<u8>| {
        module.raised_flags.iter().filter_map(|flag| flag.lane).all(|lane| used.contains(&lane))
    };
    let by_lasers = block(lasers).filter(|used| lit.iter().all(|lane| used.contains(lane)));
    block(lit)
        .filter(is_quiet)
        .filter(|used| by_lasers.as_ref().is_none_or(|on| on.end() >= used.end()))
        .or(by_lasers)
        .unwrap_or(all)
}

fn finding(port: &Nic, module: &Module, found: &[Excess<'_>]) -> Option<Finding> {
    let first = found.first()?;
    let found =
        found.iter().filter(|it| it.severity != Severity::Note || first.severity == Severity::Note).collect_vec();
    let message = format!("in the module of {}, {}", port.name, found.iter().map(|it| &it.words).join(", and "));
    let mut finding = Finding::new(first.severity, message).subjects([port]).evidence(found.iter().map(|it| it.source));
    if first.severity == Severity::Note {
        return Some(
            finding
                .confidence(Confidence::Likely)
                .because("It is within its limits now. Plugging a cable in raises such a flag too."),
        );
    }
    let part =
        [module.part_number.as_deref(), module.serial_number.as_deref()].into_iter().flatten().join(", serial number ");
    let this = if part.is_empty() { "this module".to_owned() } else { format!("this module ({part})") };
    let fix = |excess: &&Excess<'_>| match (excess.quantity, excess.is_high) {
        (Quantity::ReceivedLight, false) => cable_fix(),
        (Quantity::ReceivedLight, true) => {
            Fix::new("check that the module at the far end is of the same kind and reach")
        }
        (Quantity::Temperature, _) => Fix::new(format!(
            "check the fans and the airflow around {this}, and replace it if its neighbours are cooler"
        )),
        _ => Fix::new(format!("replace {this}")).risk("the port is down meanwhile, which ends jobs that use it"),
    };
    finding.fix.extend(found.iter().map(fix).unique());
    Some(
        finding
            .explains(&["ib-errors", "link-flap", "ib-link-degraded", "ib-port-down"])
            .confirm(Probe::steps("read the module at the far end too, with `mlxlink -m` or `ethtool -m`")),
    )
}

fn name_and_unit(quantity: Quantity) -> (&'static str, &'static str) {
    match quantity {
        Quantity::ReceivedLight => ("the received light", "dBm"),
        Quantity::SentLight => ("the sent light", "dBm"),
        Quantity::Temperature => ("the temperature", "C"),
        Quantity::Voltage => ("the voltage", "V"),
        Quantity::LaserCurrent => ("the laser's current", "mA"),
    }
}

fn on_lane(lane: Option<u8>) -> String {
    lane.map(|lane| format!(" on lane {lane}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::RULE;
    use crate::rules::{does_not_apply, job_samples::*};

    fn mlxlink(width: u8, light: &str) -> String {
        format!(
            "$ mlxlink -d mlx5_2 -m\nOperational Info\nWidth : {width}x\nRx Power Current [dBm] : {light} [-6..4]\n"
        )
    }

    /// Each lane's laser current and received light.
    fn ethtool(lanes: &[(f64, &str)], flag: &str) -> String {
        let lane = |(lane, (current, light)): (u8, &(f64, &str))| {
            format!(
                "Laser tx bias current (Channel {lane}) : {current} mA\nRcvr signal avg optical power(Channel {lane}) : 1 mW / {light} dBm\n"
            )
        };
        let gauges: String = (1..).zip(lanes).map(lane).collect();
        format!(
            "Identifier : 0x11 (QSFP28)\n{gauges}{flag}\nLaser rx power low alarm threshold : 0.1 mW / -10.00 dBm\n"
        )
    }

    #[test]
    fn a_weak_lane_is_named_unless_the_link_does_not_use_it() {
        assert!(alarm(&RULE, &mlxlink(4, "1,1,-9.5,1")).message.contains("on lane 3 is -9.5 dBm"));
        assert!(is_calm(&RULE, &mlxlink(2, "1,1,-40,-40")));
    }

    #[test]
    fn without_a_width_dark_lanes_are_unused_only_as_a_block() {
        let (lit, off, dark) = ((8.0, "0.5"), (0.0, "-inf"), (8.0, "-40.00"));
        assert!(is_calm(&RULE, &ethtool(&[lit, lit, off, off], "")));
        assert!(alarm(&RULE, &ethtool(&[lit, lit, lit, dark], "")).message.contains("lane 4 is dark"));
        assert!(!is_calm(&RULE, &ethtool(&[lit, lit, dark, dark], "Laser rx power low alarm (Channel 3) : On")));
        assert!(!is_calm(&RULE, &ethtool(&[dark, dark, off, off], "")));
    }

    #[test]
    fn an_old_flag_is_a_note_and_copper_has_nothing_to_judge() {
        assert!(is_calm(&RULE, &ethtool(&[(8.0, "0.5")], "Laser rx power low alarm (Channel 1) : On")));
        assert!(does_not_apply(&RULE, "Identifier : 0x03 (SFP)\nVendor PN : DAC-2M"));
    }
}
