//! Formats that describe the network between hosts: its maps, plans, counters, modules and settings.

mod discovery;
mod ethtool;
mod ibdiagnet;
mod limit_table;
mod link_info;
mod lldp;
mod mlxlink;
mod module;
mod perfquery;
mod plan;
mod plan_columns;
mod qos;
mod query_errors;
mod sightings;
#[cfg(test)]
mod tests;

use busbw_model::{Fact, Machine, Source, machine::Nic};

pub use self::sightings::*;
use crate::{
    hardware::add_nic,
    reader::{Evidence, Found, JsonFormat, Line, Reader},
};

pub const JSON_FORMATS: &[JsonFormat] = &[mlxlink::read_json, lldp::read_json];

/// The formats that run to a million lines come first.
pub fn readers() -> [Box<dyn Reader>; 12] {
    [
        Box::<query_errors::QueryErrors>::default(),
        Box::<discovery::Discovery>::default(),
        Box::<link_info::LinkInfo>::default(),
        Box::<plan::Plan>::default(),
        Box::<ibdiagnet::Log>::default(),
        Box::<limit_table::LimitTable>::default(),
        Box::<perfquery::Perfquery>::default(),
        Box::<mlxlink::Mlxlink>::default(),
        Box::<ethtool::Statistics>::default(),
        Box::<module::Eeprom>::default(),
        Box::<qos::Settings>::default(),
        Box::<lldp::Neighbours>::default(),
    ]
}

/// An IP interface. The resolver joins it to its RDMA port.
fn interface(name: &str, source: &Source) -> Nic {
    Nic { rdma: Fact::new(false, source), interface: Fact::new(name.to_owned(), source), ..Nic::new(name, source) }
}

/// One of several whose listings follow each other without their names.
fn numbered_interface(number: usize, source: &Source) -> Nic {
    interface(&format!("interface number {number}"), source)
}

/// The interface that the command names after one of these flags.
fn queried_interface(line: &Line<'_>, flags: &[&str]) -> Nic {
    let named = crate::job::rdma::argument(line.command, flags).filter(|name| !name.starts_with(['$', '"', '{']));
    interface(named.unwrap_or(Nic::UNNAMED_INTERFACE), &line.source())
}

/// The ports as one host's; nothing if there are none.
fn on_host(format: &'static str, ports: impl IntoIterator<Item = Nic>) -> Vec<Found> {
    let mut machine = Machine::default();
    ports.into_iter().for_each(|nic| add_nic(&mut machine, nic));
    Vec::from_iter((!machine.nics.is_empty()).then(|| Found::host(format, machine)))
}

/// Nothing if nothing was seen.
fn found(format: &'static str, fabric: Sightings) -> Option<Found> {
    (!fabric.is_empty()).then(|| Found { format, evidence: Evidence { fabric, ..Evidence::default() } })
}
