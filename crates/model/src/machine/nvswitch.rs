//! A GPU's place in an NVSwitch fabric, on its own board or across a rack.

/// A GPU's registration with the fabric, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FabricState {
    Ready,
    /// It has less than its full bandwidth.
    Degraded,
    Unhealthy(FabricFault),
    InProgress,
    NotStarted,
    Failed,
}

/// What the driver reports of a GPU that has registered, from the passing to the lasting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FabricFault {
    RouteRecovery,
    TimeoutRecovery,
    RouteUnhealthy,
    TooFewLinks,
    NoPartition,
    /// Its firmware, or the identity or place of its tray, is not what the fabric expects.
    Misconfigured,
}

/// The GPUs, on any host, that reach each other over NVLink: those of one clique in one cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NvlinkDomain {
    pub cluster: String,
    pub clique: u32,
}

impl FabricState {
    /// The state of a registered GPU with this health mask (`NVML_GPU_FABRIC_HEALTH_MASK_*`).
    pub fn of_health_mask(mask: u64) -> Self {
        use FabricFault::*;
        let configuration = match mask >> 8 & 0xf {
            0 | 1 => None,
            4 => Some(NoPartition),
            5 => Some(TooFewLinks),
            _ => Some(Misconfigured),
        };
        // Of each two bits, 0 means not reported and 2 false.
        let flags = [(0, Self::Degraded), (2, Self::Unhealthy(RouteRecovery))]
            .into_iter()
            .chain([(4, Self::Unhealthy(RouteUnhealthy)), (6, Self::Unhealthy(TimeoutRecovery))]);
        let raised = flags.filter(|(shift, _)| mask >> shift & 3 == 1).map(|(_, state)| state);
        raised.chain(configuration.map(Self::Unhealthy)).max().unwrap_or(Self::Ready)
    }
}

impl NvlinkDomain {
    /// `None` for the UUID of zeros, which a board's own switches have.
    pub fn new(cluster: &str, clique: u32) -> Option<Self> {
        let is_real = cluster.len() == 36 && cluster.contains(|digit: char| digit.is_ascii_hexdigit() && digit != '0');
        is_real.then(|| Self { cluster: cluster.to_ascii_lowercase(), clique })
    }
}

#[cfg(test)]
mod tests {
    use super::{FabricFault::*, FabricState::*, *};

    #[test]
    fn each_condition_of_the_health_mask_counts() {
        let masks = [0, 0x1aa, 0x1a9, 0x1a6, 0x19a, 0x16a, 0x4aa, 0x5a9, 0x6aa];
        let faults = [RouteRecovery, RouteUnhealthy, TimeoutRecovery, NoPartition, TooFewLinks, Misconfigured];
        let expected = [&[Ready, Ready, Degraded][..], &faults.map(Unhealthy)].concat();
        assert_eq!(masks.map(FabricState::of_health_mask)[..], expected);
    }
}
