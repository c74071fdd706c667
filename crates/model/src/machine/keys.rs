//! The names under which histories and metrics know these values. Users store them, so none may change.

use super::{Direction, GpuPortCounter, IommuMode, PcieCounter, PortState, Throttle};

impl PcieCounter {
    pub fn key(self) -> &'static str {
        match self {
            Self::ReceiverError => "receiver_error",
            Self::BadTlp => "bad_tlp",
            Self::BadDllp => "bad_dllp",
            Self::ReplayRollover => "replay_rollover",
            Self::ReplayTimeout => "replay_timeout",
            Self::Replay => "replay",
            Self::NakSent => "nak_sent",
            Self::NakReceived => "nak_received",
            Self::Lcrc => "lcrc",
            Self::Recovery => "recovery",
            Self::NonFatal => "non_fatal",
            Self::Fatal => "fatal",
        }
    }
}

impl GpuPortCounter {
    pub fn key(self) -> &'static str {
        match self {
            Self::Replay => "replay",
            Self::Recovery => "recovery",
            Self::FailedRecovery => "failed_recovery",
            Self::Crc => "crc",
            Self::Ecc => "ecc",
            Self::Uncorrected => "uncorrected",
            Self::Malformed => "malformed",
            Self::Overrun => "overrun",
            Self::Receive => "receive",
            Self::Remote => "remote",
            Self::HeaderMismatch => "header_mismatch",
            Self::Integrity => "integrity",
            Self::Symbol => "symbol",
        }
    }
}

impl Direction {
    pub fn key(self) -> &'static str {
        match self {
            Self::Sent => "sent",
            Self::Received => "received",
        }
    }
}

impl Throttle {
    pub fn key(self) -> &'static str {
        match self {
            Self::ApplicationClocks => "application_clocks",
            Self::PowerCap => "power_cap",
            Self::HardwareSlowdown => "hardware_slowdown",
            Self::SoftwareThermal => "software_thermal",
            Self::HardwareThermal => "hardware_thermal",
            Self::PowerBrake => "power_brake",
        }
    }
}

impl PortState {
    pub fn key(self) -> &'static str {
        match self {
            Self::Down => "down",
            Self::Init => "init",
            Self::Armed => "armed",
            Self::Active => "active",
        }
    }
}

impl IommuMode {
    pub fn key(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::PassThrough => "passthrough",
            Self::Translating => "translating",
        }
    }
}
