//! The fabric between the nodes: its cabling, its modules and its flow control.

mod ibdiagnet_error;
mod missing_link;
mod miswired;
mod off_plan;
mod optics;
mod pause_storm;
mod roce_qos;
#[cfg(test)]
pub mod samples;
mod slow_receiver;

use crate::rule::Rule;

pub static RULES: &[&Rule] = &[
    &missing_link::RULE,
    &miswired::RULE,
    &optics::RULE,
    &pause_storm::RULE,
    &roce_qos::RULE,
    &slow_receiver::RULE,
    &ibdiagnet_error::RULE,
];
