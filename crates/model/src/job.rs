//! A run of NCCL: its ranks, its settings and what the library chose.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Bandwidth, BusId, Bytes, CpuSet, Fact, HostName, Observations, Progress, Source, Variables, Version,
    machine::{Layer, Peer},
    merge_fields,
    place::{Place, Process, SilentPeer},
    profile::Profile,
    recording::Recording,
    server::Server,
    snapshot::Snapshots,
    step_log::StepLog,
    variables,
    wait::{Tally, Wait},
};

/// What holds for the job as a whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    /// Variables that belong to no one host, as on a launcher's command line.
    pub variables: Variables,
    pub rank_count: Fact<u32>,
    pub node_count: Fact<u32>,
    /// The ranks that NCCL's logs show, one for each GPU.
    pub ranks: Vec<Rank>,
    /// What other inputs say of the job's processes: launchers, traces and live views.
    pub processes: Vec<Process>,
    /// Where each rank runs, by its number in the whole job. The resolver makes it of `ranks` and `processes`.
    pub places: BTreeMap<u32, Place>,
    pub silent_peers: Observations<SilentPeer>,
    /// The hosts of a hostfile.
    pub planned_hosts: Vec<PlannedHost>,
    /// Hosts on which nothing could be started, or which the others could not reach, each with the reason.
    pub lost_hosts: BTreeMap<HostName, Source>,
    pub progress: Observations<Progress>,
    pub waits: Vec<Wait>,
    pub tallies: Vec<Tally>,
    /// One for each dump of the flight recorder.
    pub recordings: Vec<Recording>,
    pub snapshots: Snapshots,
    /// One for each trace of the profiler, and for each process that NCCL's inspector timed.
    pub profiles: Vec<Profile>,
    pub step_logs: Vec<StepLog>,
    /// A line which shows that processes launched together each ran a job of their own.
    pub ran_apart: Option<Source>,
    pub server: Server,
    /// What its logs, commands and files show that it runs in.
    pub layers: BTreeMap<Layer, Source>,
}
merge_fields!(Job: variables, ranks, processes, silent_peers, planned_hosts, lost_hosts, progress, waits, tallies, recordings, snapshots, profiles, step_logs,
    ran_apart, server, layers;
    quietly rank_count, node_count; keep places);

#[derive(Clone, Debug, PartialEq)]
pub struct PlannedHost {
    pub name: HostName,
    /// The processes that the launcher may start there.
    pub slots: Option<u32>,
    pub source: Source,
}

/// One participant in a collective.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rank {
    pub rank: u32,
    /// The size of the communicator that gave it this number, where a log tells it.
    pub group_size: Option<u32>,
    pub host: Option<HostName>,
    pub pid: Option<u32>,
    /// The CUDA or HIP device number, which need not be the driver's index.
    pub device: Option<u32>,
    /// The driver's index, where a log, `CUDA_VISIBLE_DEVICES` or the host's own evidence tells it.
    pub index: Option<u32>,
    pub bus_id: Option<BusId>,
    /// The PCI bus alone, which is all that nccl-tests printed before 2025.
    pub bus_number: Option<u8>,
    pub gpu_name: Option<String>,
    /// How its process reached other nodes. Only busbw's own results tell it, for each process's first rank.
    pub network: Option<NetworkUse>,
    pub source: Source,
}

/// What NCCL's log shows of one host. It overrides what a prediction would assume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NcclLog {
    pub version: Fact<Version>,
    /// The transports seen on channel lines, each with its first line.
    pub transports: BTreeMap<Transport, Source>,
    pub network: Fact<Network>,
    /// The ports or interfaces that the chosen network uses.
    pub nics: Fact<Vec<String>>,
    /// Whether receiving from the network used GPUDirect RDMA.
    pub gpu_direct: Fact<bool>,
    pub nvls: Fact<bool>,
    /// Whether NVLink carried traffic between hosts.
    pub rack_links: Fact<bool>,
    /// The ring search's result, before channels are doubled.
    pub ring_search: Fact<RingSearch>,
    /// NCCL's planning figure for the NVLinks from each GPU to each of its peers in the job.
    pub nvlinks: BTreeMap<BusId, BTreeMap<Peer, Fact<Bandwidth>>>,
    /// The ranks of each ring in order, by channel.
    pub ring_orders: BTreeMap<u32, Fact<Vec<u32>>>,
    /// The CUDA that the library was built for.
    pub built_for_cuda: Fact<Version>,
    /// The interface over which ranks find each other.
    pub bootstrap: Fact<Interface>,
    /// The interfaces that the socket network would use, in NCCL's order.
    pub socket_interfaces: Fact<Vec<Interface>>,
    /// The CPUs that NCCL's threads were left with, by GPU. The set is empty if none is local to the GPU.
    pub affinity: BTreeMap<u32, Fact<CpuSet>>,
    /// The algorithms and protocols that collectives ran with, such as `Ring` and `LL128`.
    pub algorithms: BTreeMap<(&'static str, &'static str), Source>,
    /// The largest collective that ran with the LL protocol.
    pub largest_with_ll: Fact<Bytes>,
}
merge_fields!(NcclLog: transports, algorithms; quietly version, network, nics, gpu_direct, nvls, rack_links, ring_search, ring_orders,
    built_for_cuda, bootstrap, socket_interfaces, affinity, largest_with_ll, nvlinks);

/// An IP interface as NCCL prints it. The address is text to compare, never a place to connect to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub name: String,
    pub address: Option<IpAddr>,
}

impl Interface {
    /// Whether the name is that of loopback or of a bridge for containers or VMs, which other hosts cannot reach.
    pub fn is_local_name(name: &str) -> bool {
        name == "lo"
            || ["docker", "br-", "veth", "virbr", "cni", "lxcbr", "lxdbr", "podman", "cali"]
                .iter()
                .any(|prefix| name.starts_with(prefix))
    }

    /// The addresses that others might reach, in NCCL's order of preference (its src/misc/socket.cc), each with
    /// whether `choice`, the value of `NCCL_SOCKET_IFNAME`, allows it.
    pub fn preferred(interfaces: &BTreeMap<String, Vec<IpAddr>>, choice: Option<&str>) -> Vec<(IpAddr, bool)> {
        let is_routable = |address: &IpAddr| !matches!(address, IpAddr::V6(it) if it.is_unicast_link_local());
        let all =
            interfaces.iter().flat_map(|(name, its)| its.iter().copied().filter(is_routable).map(move |it| (name, it)));
        let is_chosen = |name: &str| choice.is_none_or(|list| variables::list_selects(list, name));
        let order = |&(name, address): &(&String, IpAddr)| {
            (!is_chosen(name), !name.starts_with("ib"), Self::is_local_name(name), name != "lo", address.is_ipv6())
        };
        all.sorted_by_key(order).map(|(name, address)| (address, is_chosen(name))).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RingSearch {
    pub channels: u32,
    pub per_channel: Bandwidth,
}

/// How two ranks exchange data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Transport {
    P2p,
    Shm,
    Net,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::P2p => "P2P",
            Self::Shm => "SHM",
            Self::Net => "NET",
        })
    }
}

/// The network backend that NCCL chose.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Network {
    Socket,
    /// InfiniBand or RoCE, built in or through the IBext plugin.
    Verbs,
    /// Another plugin, such as libfabric, by its name in the log.
    Plugin(String),
}

/// The way that a process's traffic took to other nodes. The better is the greater.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NetworkUse {
    pub gpu_direct: bool,
    pub network: Network,
}

impl NetworkUse {
    /// From a transport such as `NET/IB/GDRDMA`. `None` for one that stays within the node.
    pub fn of(transport: &str) -> Option<Self> {
        let network = match transport.strip_prefix("NET/")?.split('/').next()? {
            "Socket" => Network::Socket,
            name if name.starts_with("IB") => Network::Verbs,
            name => Network::Plugin(name.to_owned()),
        };
        Some(Self { gpu_direct: transport.ends_with("/GDRDMA"), network })
    }

    /// Adds it to what is known of a host, unless the host's own log has told.
    pub fn fill_in(&self, log: &mut NcclLog, source: &Source) {
        if !log.network.is_known() {
            log.network = Fact::new(self.network.clone(), source);
        }
        if !log.gpu_direct.is_known() && self.network != Network::Socket {
            log.gpu_direct = Fact::new(self.gpu_direct, source);
        }
    }
}

impl fmt::Display for NetworkUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match (&self.network, self.gpu_direct) {
            (Network::Socket, _) => "TCP",
            (_, false) => "RDMA without GPUDirect",
            (_, true) => "GPUDirect RDMA",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chosen_interface_comes_first_then_infiniband_and_bridges_last() {
        let all = [("docker0", "192.0.2.1"), ("eth0", "fe80::1"), ("eth1", "192.0.2.2"), ("ib0", "192.0.2.3")];
        let all = all.map(|(name, address)| (name.to_owned(), vec![address.parse().unwrap()])).into();
        let order = |choice| {
            Interface::preferred(&all, choice).iter().map(|(it, is_chosen)| format!("{it} {is_chosen}")).join(", ")
        };
        assert_eq!(order(None), "192.0.2.3 true, 192.0.2.2 true, 192.0.2.1 true");
        assert_eq!(order(Some("^ib,docker")), "192.0.2.2 true, 192.0.2.3 false, 192.0.2.1 false");
    }
}
