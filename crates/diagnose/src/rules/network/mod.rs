//! The network between nodes: what NCCL chose, and the state of ports and cables.

mod bit_errors;
mod gdr_off;
mod ib_congestion;
mod ib_errors;
mod ib_link_degraded;
mod ib_port_down;
mod kernel_log;
mod link_flap;
mod mixed_nics;
mod mtu_mismatch;
mod network_blocked;
mod nic_far;
mod nic_fault;
mod nics_unused;
pub(super) mod ports;
mod roce_gid;
mod slow_cables;
mod socket_fallback;
pub(super) mod sweeps;
mod transport_mismatch;
mod wrong_interface;

use crate::rule::Rule;

pub static RULES: &[&Rule] = &[
    &transport_mismatch::RULE,
    &socket_fallback::RULE,
    &wrong_interface::RULE,
    &nic_fault::RULE,
    &link_flap::RULE,
    &ib_port_down::RULE,
    &mixed_nics::RULE,
    &network_blocked::RULE,
    &roce_gid::RULE,
    &mtu_mismatch::RULE,
    &gdr_off::RULE,
    &nics_unused::RULE,
    &nic_far::RULE,
    &ib_link_degraded::RULE,
    &ib_errors::RULE,
    &ib_congestion::RULE,
];
