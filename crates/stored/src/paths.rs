//! The files of `/sys` and `/proc` that belong in a capture.
//!
//! The live reader expands these patterns, and the reader of copied trees matches them, so both
//! give the same capture. A `*` stands for any part of one path component.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

/// A kind of directory that holds files of interest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// A PCI function.
    Pci,
    /// An RDMA device.
    Infiniband,
    /// A network interface.
    Net,
    /// A node of AMD's compute topology.
    Kfd,
    /// The root directory.
    System,
}

/// A path, split into the device it describes and the attribute it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Located<'a> {
    pub place: Place,
    /// The device's directory, without a final slash.
    pub directory: &'a str,
    /// The directory's own name: a bus id, `mlx5_0`, `eth0` or a KFD node number.
    pub name: &'a str,
    /// The rest of the path; empty for the directory itself.
    pub attribute: &'a str,
}

/// Finds the innermost device that an absolute path lies in.
pub fn locate(path: &str) -> Located<'_> {
    static DEVICE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"^/sys/.*/(?:([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])|infiniband/([^/]+)|net/([^/]+)|topology/nodes/([0-9]+))(?:/|$)",
        )
        .expect("the pattern is valid")
    });
    let places = [Place::Pci, Place::Infiniband, Place::Net, Place::Kfd];
    let device = DEVICE
        .captures(path)
        .and_then(|found| places.into_iter().zip(found.iter().skip(1)).find_map(|(place, name)| Some((place, name?))));
    let (place, name, end) = device.map_or((Place::System, "", 0), |(place, name)| (place, name.as_str(), name.end()));
    Located { place, directory: &path[..end], name, attribute: path[end..].trim_start_matches('/') }
}

impl Located<'_> {
    /// Whether a capture keeps this path's contents.
    pub fn is_wanted_file(&self) -> bool {
        self.matches(self.place.fixed_files()) || self.is_changing_file()
    }

    /// Whether this path holds link state or a counter, and so is read again in each sample.
    pub fn is_changing_file(&self) -> bool {
        self.matches(self.place.changing_files())
    }

    /// Whether a capture keeps this path's target, if it is a link.
    pub fn is_wanted_link(&self) -> bool {
        self.attribute.is_empty() || self.matches(self.place.links())
    }

    fn matches(&self, patterns: &[&str]) -> bool {
        let fits = |pattern: &str, name: &str| match pattern.split_once('*') {
            Some((head, tail)) => name.strip_prefix(head).is_some_and(|rest| rest.ends_with(tail)),
            None => pattern == name,
        };
        patterns.iter().any(|pattern| {
            let mut names = self.attribute.split('/');
            pattern.split('/').all(|part| names.next().is_some_and(|name| fits(part, name))) && names.next().is_none()
        })
    }
}

impl Place {
    pub const ALL: [Self; 5] = [Self::Pci, Self::Infiniband, Self::Net, Self::Kfd, Self::System];

    /// Where a running kernel lists the directories of this kind.
    pub fn listing(self) -> &'static str {
        match self {
            Self::Pci => "sys/bus/pci/devices/*",
            Self::Infiniband => "sys/class/infiniband/*",
            Self::Net => "sys/class/net/*",
            Self::Kfd => "sys/class/kfd/kfd/topology/nodes/*",
            Self::System => ".",
        }
    }

    /// Files that are read once.
    #[rustfmt::skip]
    pub fn fixed_files(self) -> &'static [&'static str] {
        match self {
            // `xgmi_error` is left out on purpose: reading it clears it.
            Self::Pci => &[
                "vendor", "device", "class", "subsystem_vendor", "subsystem_device", "numa_node",
                "local_cpulist", "max_link_speed", "max_link_width", "resource", "config",
                "product_name", "vbios_version", "mem_info_vram_total", "mem_info_vis_vram_total",
                "xgmi_hive_info/xgmi_hive_id", "vpd", "serial_number",
                "ras/umc_err_count", "ras/gfx_err_count", "ras/sdma_err_count", "ras/mmhub_err_count",
                "ras/gpu_vram_bad_pages",
            ],
            Self::Infiniband => &[
                "fw_ver", "hca_type", "board_id", "node_guid", "device/uevent",
                "ports/*/link_layer", "ports/*/lid", "ports/*/gids/*",
                "ports/*/gid_attrs/types/*", "ports/*/gid_attrs/ndevs/*",
            ],
            Self::Net => &["type", "mtu", "dev_port"],
            Self::Kfd => &[
                "properties", "mem_banks/*/properties", "io_links/*/properties",
                "p2p_links/*/properties",
            ],
            Self::System => &[
                "proc/cmdline", "proc/cpuinfo", "proc/version", "proc/uptime", "proc/self/limits", "proc/self/status",
                "proc/sys/kernel/hostname", "proc/sys/kernel/osrelease",
                "proc/sys/kernel/numa_balancing",
                "proc/driver/nvidia/version", "proc/driver/nvidia/gpus/*/information",
                "proc/driver/nvidia/gpus/*/numa_status",
                "sys/class/dmi/id/*_vendor", "sys/class/dmi/id/*_name", "sys/class/dmi/id/bios_*",
                "sys/devices/virtual/dmi/id/*_vendor", "sys/devices/virtual/dmi/id/*_name",
                "sys/devices/virtual/dmi/id/bios_*",
                "sys/devices/system/node/node*/cpulist", "sys/devices/system/node/node*/distance",
                "sys/devices/system/cpu/cpu*/topology/physical_package_id",
                "sys/bus/pci/slots/*/address", "sys/kernel/iommu_groups/*/type",
                "sys/hypervisor/type",
                "sys/module/nv*_peer*/initstate", "sys/module/amdgpu/initstate", "sys/module/ib_core/initstate",
                "sys/module/gdrdrv/initstate", "sys/module/nouveau/initstate",
                "sys/module/nvidia*/version", "sys/module/amdgpu/version",
                "sys/module/mlx5_core/version", "sys/module/amdgpu/parameters/pcie_p2p",
                "sys/kernel/mm/memory_peers/*/version",
                "run/nvidia-topologyd/virtualTopology.xml",
            ],
        }
    }

    /// Files that are read again in each sample.
    #[rustfmt::skip]
    pub fn changing_files(self) -> &'static [&'static str] {
        match self {
            Self::Pci => &[
                "current_link_speed", "current_link_width", "aer_dev_*", "pcie_replay_count",
                "gpu_busy_percent", "mem_info_vram_used", "ras/xgmi_wafl_err_count",
                "hwmon/*/temp2_input",
            ],
            Self::Infiniband => &[
                "ports/*/state", "ports/*/phys_state", "ports/*/rate", "ports/*/counters/*",
                "ports/*/hw_counters/*",
            ],
            Self::Net => &[
                "operstate", "speed", "carrier_down_count", "statistics/*_errors",
                "statistics/*_dropped", ETHTOOL_STATISTICS,
            ],
            Self::Kfd | Self::System => &[],
        }
    }

    /// Links whose targets are kept.
    pub fn links(self) -> &'static [&'static str] {
        match self {
            Self::Pci => &["driver", "iommu_group", "physfn"],
            Self::Infiniband | Self::Net => &["device"],
            Self::Kfd | Self::System => &[],
        }
    }
}

/// The part of a file that is worth keeping and safe to share, if any.
pub fn essence(path: &str, text: &str) -> Option<String> {
    let text = text.trim_end();
    match path {
        "/proc/cmdline" => Some(bus_arguments(text)),
        "/proc/cpuinfo" => text.split("\n\n").next().map(str::to_owned),
        "/proc/self/status" => text.lines().find(|line| line.starts_with("Cpus_allowed_list")).map(str::to_owned),
        // Product data holds serial numbers. All that matters is the mark of an NVSwitch's manager.
        _ if path.ends_with("/vpd") => text.contains("SW_MNG").then(|| "SW_MNG".to_owned()),
        // The rest names whoever built the kernel, and where.
        "/proc/version" => text.split(" (").next().map(str::to_owned),
        // A RoCE port has hundreds of unused GIDs.
        _ if path.contains("/gids/") && text.ends_with("0000:0000:0000:0000") => None,
        _ => Some(text.to_owned()),
    }
}

/// The kernel's boot arguments about PCI, the IOMMU and GPUs. Others can hold passwords and provisioning addresses.
pub fn bus_arguments(command_line: &str) -> String {
    const TOPICS: [&str; 8] = ["iommu", "pci", "acs", "numa", "nvidia", "amdgpu", "vfio", "nouveau"];
    let is_on_topic = |word: &&str| {
        let name = word.split('=').next().unwrap_or_default();
        TOPICS.iter().any(|topic| name.contains(topic))
    };
    command_line.split_whitespace().filter(is_on_topic).map(busbw_model::secrets::mask).join(" ")
}

/// The name under which an interface's `ethtool -S` counters are filed, as `name value` lines.
/// The kernel has no such file; the counters come from an ioctl.
pub const ETHTOOL_STATISTICS: &str = "ethtool_statistics";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_device_owns_a_path() {
        let bridge = "/sys/devices/pci0000:00/0000:00:01.0";
        for (path, place, name, attribute) in [
            (format!("{bridge}/class"), Place::Pci, "0000:00:01.0", "class"),
            (format!("{bridge}/10000:01:00.0/config"), Place::Pci, "10000:01:00.0", "config"),
            (format!("{bridge}/infiniband/ibp3s0/fw_ver"), Place::Infiniband, "ibp3s0", "fw_ver"),
            (format!("{bridge}/virtio0/net/eth0/mtu"), Place::Net, "eth0", "mtu"),
            ("/sys/class/net/eth0".into(), Place::Net, "eth0", ""),
            ("/proc/cmdline".into(), Place::System, "", "proc/cmdline"),
        ] {
            let found = locate(&path);
            assert_eq!((found.place, found.name, found.attribute), (place, name, attribute));
        }
    }

    #[test]
    fn unrelated_boot_arguments_are_dropped() {
        let line = "root=/dev/sda1 iommu=pt ds=nocloud;token=abc pci=realloc tacacs_key=abc\n";
        assert_eq!(essence("/proc/cmdline", line).unwrap(), "iommu=pt pci=realloc tacacs_key=***");
    }

    #[test]
    fn serial_numbers_and_counters_that_clear_on_reading_are_not_wanted() {
        assert!(locate("/sys/class/dmi/id/board_name").is_wanted_file());
        assert!(!locate("/sys/class/dmi/id/board_serial").is_wanted_file());
        assert!(!locate("/sys/bus/pci/devices/0000:03:00.0/xgmi_error").is_wanted_file());
        assert!(!locate("/sys/bus/pci/devices/0000:03:00.0/class/more").is_wanted_file());
    }
}
