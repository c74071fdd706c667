//! NVLink, NVSwitch and xGMI.

mod fabric_manager;
mod logged_links;
mod mig_mode;
mod nvlink_domain;
mod nvlink_down;
mod nvlink_errors;
mod nvlink_slow;
mod ports;
mod xgmi_absent;
mod xgmi_degraded;

use crate::rule::Rule;

pub static RULES: &[&Rule] = &[
    &nvlink_down::RULE,
    &nvlink_slow::RULE,
    &nvlink_errors::RULE,
    &fabric_manager::RULE,
    &nvlink_domain::RULE,
    &mig_mode::RULE,
    &xgmi_absent::RULE,
    &xgmi_degraded::RULE,
];
