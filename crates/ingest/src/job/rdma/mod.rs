//! The tools that describe a host's RDMA ports.

mod one_line;
mod perftest;
mod status;

use busbw_model::{
    Fact, LineRate, Machine, Source,
    machine::{Nic, PhysicalState, PortState},
};

use crate::{hardware::add_nic, reader::Reader};

pub fn readers() -> [Box<dyn Reader>; 3] {
    [Box::<status::Status>::default(), Box::<one_line::OneLine>::default(), Box::<perftest::Perftest>::default()]
}

pub fn rdma_port(name: &str, port: Option<u8>, source: &Source) -> Nic {
    Nic { port, rdma: Fact::new(true, source), ..Nic::new(name, source) }
}

/// The ports as one host's.
fn host_with(ports: impl IntoIterator<Item = Nic>) -> Machine {
    let mut machine = Machine::default();
    ports.into_iter().for_each(|nic| add_nic(&mut machine, nic));
    machine
}

/// The word after a flag of a command: the `mlx5_0` of `-d mlx5_0`.
pub fn argument<'a>(command: Option<&'a str>, flags: &[&str]) -> Option<&'a str> {
    command?.split([' ', '=']).skip_while(|word| !flags.contains(word)).nth(1)
}

/// The letters of a state in lower case: `4: ACTIVE`, `PORT_ACTIVE (4)` and `Active` all give `active`.
fn letters(text: &str) -> String {
    let letters: String = text.chars().filter(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase()).collect();
    letters.trim_start_matches("port").to_owned()
}

pub fn port_state(text: &str) -> Option<PortState> {
    Some(match &*letters(text) {
        "down" => PortState::Down,
        "init" | "initializing" | "initialize" => PortState::Init,
        "armed" => PortState::Armed,
        "active" | "activedefer" => PortState::Active,
        _ => return None,
    })
}

pub fn physical_state(text: &str) -> Option<PhysicalState> {
    Some(match &*letters(text) {
        "sleep" => PhysicalState::Sleep,
        "polling" => PhysicalState::Polling,
        "disabled" | "disable" => PhysicalState::Disabled,
        "configurationtraining" => PhysicalState::Training,
        "linkup" => PhysicalState::LinkUp,
        "linkerrorrecovery" => PhysicalState::ErrorRecovery,
        _ => return None,
    })
}

/// The nominal rate of a link of an InfiniBand generation, as `ibstat` prints it.
pub fn rate_of(lanes: u8, generation: &str) -> Option<LineRate> {
    let per_lane = match generation {
        "SDR" => 2.5,
        "DDR" => 5.0,
        "QDR" | "FDR10" => 10.0,
        "FDR" => 14.0,
        "EDR" => 25.0,
        "HDR" => 50.0,
        "NDR" => 100.0,
        "XDR" => 200.0,
        _ => return None,
    };
    Some(LineRate(per_lane * f64::from(lanes)))
}

/// The `4` of `4x`, `4X (2)` or `4xNDR`.
pub fn lanes(text: &str) -> Option<u8> {
    text.split(['x', 'X']).next()?.parse().ok()
}

/// The first word as a number that a rate can be.
fn figure(text: &str) -> Option<f64> {
    text.split_ascii_whitespace().next()?.parse().ok().filter(|value: &f64| value.is_finite() && *value > 0.0)
}

#[cfg(test)]
mod tests;
