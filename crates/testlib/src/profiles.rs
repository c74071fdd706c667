//! Whole machines, chosen with the setting `profile=NAME`.

/// What the drivers say of a kind of machine. Tests build its `/sys` from the same facts.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    pub name: &'static str,
    pub product: &'static str,
    /// The PCI vendor and device.
    pub id: (u16, u16),
    pub gpus: usize,
    pub pcie_generation: u32,
    pub links: Links,
    /// Whether the driver offers P2P.
    pub has_p2p: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Links {
    None,
    /// So many links to NVSwitches, with Hopper's counters.
    Hopper(u32),
    /// 18 links to the board's NVSwitches, with Blackwell's counters.
    Board,
    /// The same to a rack's switch trays, which join the host to others.
    Rack,
    /// The xGMI links between two GPUs.
    Xgmi(fn(usize, usize) -> u32),
}

const NVIDIA: u16 = 0x10de;
const AMD: u16 = 0x1002;

const fn profile(
    name: &'static str,
    product: &'static str,
    id: (u16, u16),
    (gpus, pcie_generation): (usize, u32),
    links: Links,
) -> Profile {
    Profile { name, product, id, gpus, pcie_generation, links, has_p2p: true }
}

pub(crate) const PLAIN: Profile = profile("", "Test GPU", (NVIDIA, 0x26b9), (2, 4), Links::None);
pub const HGX_B200: Profile = profile("hgx-b200", "NVIDIA B200", (NVIDIA, 0x2901), (8, 5), Links::Board);
pub const GB200_TRAY: Profile = profile("gb200", "NVIDIA GB200", (NVIDIA, 0x2941), (4, 4), Links::Rack);
pub const MI300X: Profile = profile("mi300x", "AMD Instinct MI300X", (AMD, 0x74a1), (8, 5), Links::Xgmi(|_, _| 1));
pub const MI250X: Profile = profile("mi250x", "AMD Instinct MI250X", (AMD, 0x7408), (8, 4), Links::Xgmi(mi250x_links));
pub const TEN_PCIE: Profile = profile("ten-pcie", "NVIDIA L40S", (NVIDIA, 0x26b9), (10, 4), Links::None);
pub const TWO_GEFORCE: Profile =
    Profile { has_p2p: false, ..profile("geforce", "NVIDIA GeForce RTX 4090", (NVIDIA, 0x2684), (2, 4), Links::None) };

pub const ALL: [Profile; 6] = [HGX_B200, GB200_TRAY, MI300X, MI250X, TEN_PCIE, TWO_GEFORCE];

/// Four links join the two dies of a module. Most other pairs have none, and are relayed.
fn mi250x_links(a: usize, b: usize) -> u32 {
    match (a.min(b), a.max(b)) {
        (0, 1) | (2, 3) | (4, 5) | (6, 7) => 4,
        (0, 6) | (2, 4) => 2,
        (0, 2) | (1, 3) | (1, 5) | (3, 7) | (4, 6) | (5, 7) => 1,
        _ => 0,
    }
}

impl Profile {
    pub fn is_amd(&self) -> bool {
        self.id.0 == AMD
    }

    pub fn nvlinks(&self) -> u32 {
        match self.links {
            Links::Hopper(count) => count,
            Links::Board | Links::Rack => 18,
            Links::None | Links::Xgmi(_) => 0,
        }
    }

    /// The GPUs as their runtime counts them. ROCm follows the kernel's nodes, which here run against the bus.
    pub fn runtime_order(&self) -> Vec<usize> {
        if self.is_amd() { (0..self.gpus).rev().collect() } else { (0..self.gpus).collect() }
    }
}
