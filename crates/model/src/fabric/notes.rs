//! What others say of a fabric: how it should be cabled, how many errors it may have, and what ibdiagnet found.

use std::sync::Arc;

use super::{LinkSpeed, PortId, Quote};
use crate::{LineRate, machine::Correction};

/// One row of a cabling plan, in its own words.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedCable {
    pub ends: [PlannedEnd; 2],
    pub quote: Quote,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PlannedEnd {
    pub device: Arc<str>,
    pub port: Arc<str>,
}

/// One row of a table of limits for InfiniBand links.
#[derive(Clone, Debug, PartialEq)]
pub struct BitErrorLimits {
    pub per_lane: LineRate,
    pub correction: Correction,
    pub is_copper: bool,
    /// Before correction, after it, and after retransmission too.
    pub rates: [f64; 3],
}

/// One statement of ibdiagnet's.
#[derive(Clone, Debug, PartialEq)]
pub struct Remark {
    pub kind: RemarkKind,
    pub port: Option<PortId>,
    pub quote: Quote,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RemarkKind {
    /// A row of the summary.
    Stage {
        topic: Stage,
        errors: u32,
    },
    /// A link is not what was asked for on the command line, or what its ends allow.
    Width {
        lanes: u8,
        expected: Option<u8>,
        both_ends_allow: bool,
    },
    Speed {
        actual: LinkSpeed,
        expected: Option<LinkSpeed>,
        both_ends_allow: bool,
    },
    BitErrors,
    /// A counter is past ibdiagnet's limit. Its value is among the fabric's counts.
    Counter,
    Firmware,
    /// Any other error.
    Other,
}

/// What a stage of ibdiagnet checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Rates,
    Counters,
    Nodes,
    Other,
}
