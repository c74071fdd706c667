//! Versions, variables and how ranks were launched.

mod cumem_host;
mod defects;
mod duplicate_gpu;
mod env_disables_p2p;
mod env_harmful;
mod env_ignored;
mod ipc_unavailable;
mod known_bug;
mod known_variables;
pub(super) mod scratch_reclaim;
mod settings;
mod single_rank;
mod version_mismatch;

use crate::rule::Rule;

pub static RULES: &[&Rule] = &[
    &version_mismatch::RULE,
    &known_bug::RULE,
    &cumem_host::RULE,
    &ipc_unavailable::RULE,
    &duplicate_gpu::RULE,
    &single_rank::RULE,
    &env_disables_p2p::RULE,
    &scratch_reclaim::RULE,
    &env_harmful::RULE,
    &env_ignored::RULE,
];
