//! NCCL's `INFO` messages: what it found and what it chose.

use std::{collections::btree_map::Entry, sync::LazyLock};

use busbw_model::{
    Bandwidth, BusId, Bytes, ConnectError, CpuSet, Fact, JobEvent, LineRate, Moment, Progress, Sighting, Version,
    job::{Interface, Job, Network, Rank, RingSearch, Transport},
    machine::{LinkLayer, Nic, PortState},
};
use memchr::memmem::Finder;

use super::hosts::LogHost;
use crate::{
    hardware::add_nic,
    limits,
    reader::Line,
    signatures,
    text::{address_in, number_after},
};

/// One message together with where it goes. Most messages repeat, so nothing is built for one that is known.
pub struct Info<'a> {
    pub line: &'a Line<'a>,
    pub pid: Option<u32>,
    pub host: &'a mut LogHost,
    pub job: &'a mut Job,
}

impl Info<'_> {
    pub fn read(&mut self, message: &str) -> Option<()> {
        let (first, rest) = message.split_once(' ')?;
        match first {
            "Channel" | "Ring" | "CollNet" => self.connection(rest),
            "comm"
            | "ncclCommInitRank"
            | "ncclCommInitRankConfig"
            | "ncclCommInitRank_impl"
            | "ncclCommInitAll"
            | "ncclCommInitRankScalable" => self.communicator(message),
            "Bootstrap" | "Bootstrap:" => self.bootstrap(rest),
            "NET/IB" | "NET/IB:" | "NET/IBext" => self.verbs(message),
            "NET/Socket" | "NET" => self.sockets(rest),
            "Using" => self.network(rest.strip_prefix("network ").or(rest.strip_prefix("internal Network "))?),
            "Assigned" => self.network(rest.strip_prefix("NET plugin ")?.strip_suffix(" to comm")?),
            "NCCL" | "RCCL" => self.version(message),
            "cudaDriverVersion" => self.driver(rest),
            "Setting" | "Affinity" | "ncclTopoGetCpuAffinity:" => self.affinity(message),
            "Connected" => self.connected(rest),
            "Pattern" => self.search(rest),
            "NVLS" => self.nvls(rest),
            "GPU" if rest.starts_with("Direct RDMA") => self.gpu_direct(rest),

            "Invalid" => self.invalid_value(rest),
            "DMA-BUF" if rest.starts_with("is available") => self.event(JobEvent::DmaBuf),
            _ if first.starts_with("NET/") => self.gpu_direct(rest).or_else(|| self.error(message)),
            _ if rest.starts_with("set ") => self.variable(first, rest),
            _ if first.ends_with(':') && rest.starts_with("opCount") => None,
            _ if rest.starts_with("coll channels") => self.channel_counts(rest),
            "Trees" => None,
            _ => {
                let sized = if first.ends_with(':') { rest } else { message };
                match sized.split_once(' ').and_then(|(size, rest)| Some((size, rest.strip_prefix("Bytes -> Algo ")?)))
                {
                    Some((size, choice)) => self.algorithm(size, choice),
                    None => self.error(message),
                }
            }
        }
    }

    fn event(&mut self, event: JobEvent) -> Option<()> {
        // These lines are many, and tell of the host rather than of one process.
        let sighting = Sighting { moment: Moment { line: Some(self.line.number), time: None }, ..Sighting::default() };
        self.host.machine.job_events.record_sighting(event, sighting, || self.line.source());
        Some(())
    }

    /// NCCL tries many things that may fail, and reports those at this level. A retried connection is one.
    fn error(&mut self, message: &str) -> Option<()> {
        match signatures::classify_remark(message)? {
            JobEvent::ConnectFailed { error: ConnectError::Refused, .. } => self.event(JobEvent::ConnectRetried),
            event @ JobEvent::ConnectFailed { .. } => self.event(event),
            JobEvent::Harmless => None,
            event => self.event(Some(event).filter(|event| !event.is_fatal())?),
        }
    }

    /// `00/0 : 0[0] -> 8[0] [receive] via NET/IB/0/GDRDMA`, or a ring's order: `00/02 :  0  1  2`.
    fn connection(&mut self, text: &str) -> Option<()> {
        static VIA: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(" via "));
        let Some(at) = VIA.find(text.as_bytes()) else { return self.ring_order(text) };
        let (ends, via) = (&text[..at], &text[at + " via ".len()..]);
        let transport = match via.as_bytes() {
            [b'P', b'2', b'P', ..] => Transport::P2p,
            [b'S', b'H', b'M', ..] | [b'd', b'i', b'r', b'e', b'c', b't', ..] => Transport::Shm,
            [b'N', b'E', b'T', b'/', ..] => Transport::Net,
            _ => return None,
        };
        self.host.machine.nccl.transports.entry(transport).or_insert_with(|| self.line.source());
        if via.starts_with("P2P/MNNVL") {
            learn(&mut self.host.machine.nccl.rack_links, self.line, || Some(true));
        }
        let (network, route) = via.strip_prefix("NET/")?.split_once('/')?;
        self.network(network);
        let flags = route.trim_start_matches(|c: char| c.is_ascii_digit() || matches!(c, '(' | ')'));
        let is_direct = flags.starts_with("/GDRDMA");
        let is_receive = ends.ends_with("[receive]") && flags.len() < route.len();
        // Anything else after the device is a torn line, whose flag may be lost.
        let is_staged = is_receive && (flags.is_empty() || flags.starts_with(" comm") || flags.starts_with("/Shared"));
        let gpu_direct = &mut self.host.machine.nccl.gpu_direct;
        if is_direct {
            if gpu_direct.value() != Some(true) {
                *gpu_direct = Fact::new(true, &self.line.source());
            }
        } else if is_staged {
            learn(gpu_direct, self.line, || Some(false));
            // Send and receive pairs use whatever NIC is at hand, so only rings and trees are held to it.
            self.event(Some(JobEvent::StagedReceive).filter(|_| !flags.starts_with("/Shared"))?);
        }
        Some(())
    }

    /// `all rings, use ring PXN 0 GDR 0`. The 1 proves nothing, as jobs on sockets print it too.
    fn connected(&mut self, text: &str) -> Option<()> {
        learn(&mut self.host.machine.nccl.gpu_direct, self.line, || text.ends_with(" GDR 0").then_some(false))
    }

    fn ring_order(&mut self, text: &str) -> Option<()> {
        /// NCCL's most channels; RCCL's is the larger.
        const MOST_CHANNELS: u32 = 256;
        let (channel, order) = text.split_once(" :")?;
        let channel = channel.split('/').next()?.parse().ok().filter(|&channel| channel < MOST_CHANNELS)?;
        if let Entry::Vacant(entry) = self.host.machine.nccl.ring_orders.entry(channel) {
            let ranks: Option<Vec<u32>> = order.split_ascii_whitespace().map(|rank| rank.parse().ok()).collect();
            entry.insert(Fact::new(ranks.filter(|ranks| !ranks.is_empty())?, &self.line.source()));
        }
        Some(())
    }

    /// `comm 0x1 rank 0 nranks 16 cudaDev 0 nvmlDev 0 busId 8d000 ...`, or `... nRanks 16 nNodes 2 ...`.
    fn communicator(&mut self, message: &str) -> Option<()> {
        let (mut rank, mut words) =
            (Rank { pid: self.pid, ..Rank::default() }, message.split_ascii_whitespace().peekable());
        let (mut is_whole, mut size) = (false, 0);
        while let Some(name) = words.next() {
            let value = words.peek().copied().unwrap_or_default();
            match name {
                "rank" => rank.rank = value.parse().ok()?,
                "nranks" | "nRanks" => {
                    size = value.parse().ok()?;
                    raise(&mut self.job.rank_count, size, self.line);
                }
                "nNodes" => raise(&mut self.job.node_count, value.parse().ok()?, self.line),
                "cudaDev" => rank.device = value.parse().ok(),
                "nvmlDev" => rank.index = value.parse().ok(),
                "busId" => rank.bus_id = packed_bus_id(value),
                "-" => is_whole = true,
                _ => {}
            }
        }
        if size > 1 && message.ends_with("Destroy COMPLETE") {
            let sighting =
                Sighting { moment: Moment { line: Some(self.line.number), time: None }, ..Sighting::default() };
            self.job.progress.record_sighting(Progress::CommunicatorClosed, sighting, || self.line.source());
        }
        if !is_whole || rank.device.is_none() {
            return Some(());
        }
        let ranks = &mut self.host.ranks;
        let is_same_gpu = |known: &Rank| match known.bus_id.zip(rank.bus_id) {
            Some((a, b)) => a == b,
            None => known.index.or(known.device) == rank.index.or(rank.device),
        };
        // A GPU has a rank in each of its groups, and that of the largest is the job's.
        match ranks.iter().position(is_same_gpu) {
            Some(known) if ranks[known].group_size < Some(size) => {
                (ranks[known].rank, ranks[known].group_size) = (rank.rank, Some(size));
            }
            None if ranks.len() <= limits::GPUS_PER_HOST => {
                ranks.push(Rank { group_size: Some(size), source: self.line.source(), ..rank });
            }
            _ => {}
        }
        Some(())
    }

    fn bootstrap(&mut self, text: &str) -> Option<()> {
        let list = text.split_once("Using ")?.1;
        learn(&mut self.host.machine.nccl.bootstrap, self.line, || interfaces(list).next())
    }

    /// `Using [0]eth0:192.0.2.1<0> ...`; NCCL 2.3 gave each interface a line.
    fn sockets(&mut self, text: &str) -> Option<()> {
        let list = text.strip_prefix(": Using ")?;
        let log = &mut self.host.machine.nccl;
        if list.starts_with("interface ") {
            learn(&mut log.bootstrap, self.line, || interfaces(list).next());
        }
        learn(&mut log.socket_interfaces, self.line, || {
            Some(interfaces(list).collect::<Vec<_>>()).filter(|found| !found.is_empty())
        })
    }

    fn verbs(&mut self, message: &str) -> Option<()> {
        if let Some((_, list)) = message.split_once("Using ") {
            return self.verbs_ports(list);
        }
        let Some((_, made)) = message.split_once("Made virtual device") else {
            return self.gpu_direct(message).or_else(|| self.error(message));
        };
        let name = made.split_once("name=")?.1.split(' ').next()?;
        if made.ends_with("ndevs=1") && self.host.machine.nics.find(name).is_none_or(|nic| !nic.rate.is_known()) {
            let source = self.line.source();
            let rate = LineRate(f64::from(number_after(made, "speed=")?) / 1e3);
            add_nic(
                &mut self.host.machine,
                Nic { rate: Fact::new(rate, &source), rdma: Fact::new(true, &source), ..Nic::new(name, &source) },
            );
        }
        Some(())
    }

    /// `[0]mlx5_0:1/IB [1]={[1] mlx5_1:1/RoCE, [2] mlx5_2:1/RoCE} [RO]; OOB ...`
    fn verbs_ports(&mut self, list: &str) -> Option<()> {
        if self.host.machine.nccl.nics.is_known() {
            return None;
        }
        let (source, mut names) = (self.line.source(), Vec::new());
        for word in list.split(';').next()?.split([' ', ']', ',', '}']).take(limits::NICS_PER_HOST) {
            let Some((name, (port, kind))) =
                word.split_once(':').and_then(|(name, rest)| Some((name, rest.split_once('/')?)))
            else {
                continue;
            };
            let layer = if kind.starts_with("RoCE") {
                Some(LinkLayer::Ethernet)
            } else {
                kind.starts_with("IB").then_some(LinkLayer::InfiniBand)
            };
            let mut nic =
                Nic { port: port.parse().ok(), link_layer: Fact::maybe(layer, &source), ..Nic::new(name, &source) };
            (nic.rdma, nic.state) = (Fact::new(true, &source), Fact::new(PortState::Active, &source));
            add_nic(&mut self.host.machine, nic);
            names.push(name.to_owned());
        }
        learn(&mut self.host.machine.nccl.nics, self.line, || Some(names).filter(|names| !names.is_empty()))
    }

    fn network(&mut self, name: &str) -> Option<()> {
        learn(&mut self.host.machine.nccl.network, self.line, || match name {
            "Socket" => Some(Network::Socket),
            _ if name == "IB" || name.starts_with("IBext") || name.starts_with("NCCL RDMA Plugin") => {
                Some(Network::Verbs)
            }
            // The rest of a torn line is no plugin's name.
            _ => (name.len() < 24 && !name.starts_with("IB") && !name.starts_with("Sock"))
                .then(|| Network::Plugin(name.to_owned())),
        })
    }

    /// `NCCL version 2.27.7+cuda12.9` or `RCCL version : 2.22.3-HEAD`.
    pub fn version(&mut self, message: &str) -> Option<()> {
        let text = message.get("NCCL".len()..)?.strip_prefix(" version")?.trim_start_matches([' ', ':']);
        let log = &mut self.host.machine.nccl;
        learn(&mut log.version, self.line, || text.parse().ok().filter(|version: &Version| version.patch.is_some()));
        learn(&mut log.built_for_cuda, self.line, || text.split_once("+cuda")?.1.parse().ok())
    }

    fn driver(&mut self, code: &str) -> Option<()> {
        let code = code.parse::<u32>().ok().filter(|code| (9_000..100_000).contains(code))?;
        learn(&mut self.host.machine.software.driver_cuda, self.line, || Some(Version::from_cuda_code(code)))
    }

    /// `Setting affinity for GPU 0 to ff,00ff` or `Affinity for GPU 0 is 0-7. (GPU affinity = 0-7 ; ...`
    fn affinity(&mut self, message: &str) -> Option<()> {
        let (gpu, rest) = message.split_once("ffinity for GPU ")?.1.split_once(' ')?;
        let gpu = gpu.parse().ok().filter(|&gpu| gpu < limits::GPUS_PER_HOST as u32)?;
        learn(self.host.machine.nccl.affinity.entry(gpu).or_default(), self.line, || match rest.split_once(' ')? {
            ("to", list) if list.contains('-') => list.parse().ok(),
            ("to", mask) => CpuSet::from_mask(mask),
            // A GPU with no local CPUs at all is firmware's omission, not the launcher's fault.
            ("is", text) if text.starts_with("empty") => {
                number_after(text, "GPU affinity =").map(|_| CpuSet::default())
            }
            (_, text) => text.split_once('.')?.0.parse().ok(),
        })
    }

    /// `4, crossNic 0, nChannels 2, bw 12.000000/12.000000, ...`; pattern 4 is the ring.
    fn search(&mut self, text: &str) -> Option<()> {
        let text = text.strip_prefix("4,")?;
        learn(&mut self.host.machine.nccl.ring_search, self.line, || {
            let speed = text.split_once("bw ").or(text.split_once("speed "))?.1.split('/').next()?.parse().ok()?;
            Some(RingSearch { channels: number_after(text, "nChannels")?, per_channel: Bandwidth(speed) })
        })
    }

    fn nvls(&mut self, text: &str) -> Option<()> {
        let is_absent = text.starts_with("multicast support is not");
        learn(&mut self.host.machine.nccl.nvls, self.line, || is_absent.then_some(false))
    }

    fn channel_counts(&mut self, text: &str) -> Option<()> {
        learn(&mut self.host.machine.nccl.nvls, self.line, || {
            Some(text.split_once(" nvls channels")?.0.rsplit(' ').next()? != "0")
        })
    }

    fn gpu_direct(&mut self, text: &str) -> Option<()> {
        let verdict = text.split_once("Direct RDMA ")?.1;
        self.event(match verdict {
            _ if verdict.starts_with("Enabled") => JobEvent::PeerMemory,
            _ if verdict.starts_with("Disabled for HCA") => JobEvent::NoPeerMemory,
            _ if verdict.starts_with("Disabled for GPU") => JobEvent::GpuDirectTooFar,
            _ => return None,
        })
    }

    /// `set by environment to 1.` or `set to mlx5_0`.
    fn variable(&mut self, name: &str, text: &str) -> Option<()> {
        let value = text.strip_prefix("set by environment to ").or(text.strip_prefix("set to "))?;
        // Only numbers are printed with a full stop, and only a torn line has a space after its value.
        let value = value.strip_suffix('.').filter(|number| number.parse::<i64>().is_ok()).unwrap_or(value);
        self.set_variable(name, Some(value).filter(|value| !value.contains(' '))?)
    }

    /// `value true for NCCL_P2P_DISABLE, using default 0.`
    fn invalid_value(&mut self, text: &str) -> Option<()> {
        let (value, rest) = text.strip_prefix("value ")?.rsplit_once(" for ")?;
        self.set_variable(rest.split_once(',')?.0, value)
    }

    fn set_variable(&mut self, name: &str, value: &str) -> Option<()> {
        let variables = &mut self.host.machine.software.variables;
        if variables.get(name).is_none() && variables.count() <= limits::VARIABLES {
            variables.set(name, value, &self.line.source());
        }
        Some(())
    }

    /// `RING proto LL128 ...`, with numbers for names before NCCL 2.24.
    fn algorithm(&mut self, size: &str, text: &str) -> Option<()> {
        const ALGORITHMS: [&str; 7] = ["Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"];
        const PROTOCOLS: [&str; 3] = ["LL", "LL128", "Simple"];
        let (algorithm, rest) = text.split_once(' ')?;
        let choice =
            (named(&ALGORITHMS, algorithm)?, named(&PROTOCOLS, rest.strip_prefix("proto ")?.split(' ').next()?)?);
        let log = &mut self.host.machine.nccl;
        log.algorithms.entry(choice).or_insert_with(|| self.line.source());
        if choice.1 == "LL" {
            raise(&mut log.largest_with_ll, Bytes(size.parse().ok()?), self.line);
        }
        Some(())
    }
}

/// The name that a word spells in any case, or numbers.
fn named(names: &[&'static str], word: &str) -> Option<&'static str> {
    let letters = || word.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase());
    let by_name = || names.iter().find(|name| name.bytes().map(|byte| byte.to_ascii_lowercase()).eq(letters()));
    word.parse().ok().and_then(|number: usize| names.get(number)).or_else(by_name).copied()
}

/// Fills in a fact from its first line.
fn learn<T>(fact: &mut Fact<T>, line: &Line<'_>, value: impl FnOnce() -> Option<T>) -> Option<()> {
    if !fact.is_known() {
        *fact = Fact::new(value()?, &line.source());
    }
    Some(())
}

/// Keeps the largest value. A job makes many communicators, and the largest is the job.
fn raise<T: Copy + PartialOrd>(fact: &mut Fact<T>, count: T, line: &Line<'_>) {
    if fact.value() < Some(count) {
        *fact = Fact::new(count, &line.source());
    }
}

/// NCCL writes an address as one hexadecimal number: 0000:8d:00.0 is `8d000`.
pub fn packed_bus_id(text: &str) -> Option<BusId> {
    let number = u64::from_str_radix(text, 16).ok()?;
    Some(BusId::new((number >> 20).try_into().ok()?, (number >> 12) as u8, (number >> 4) as u8, (number & 7) as u8))
}

fn interfaces(list: &str) -> impl Iterator<Item = Interface> {
    list.split(' ').filter(|word| word.ends_with('>')).filter_map(|word| {
        let (name, address) = word.rsplit(']').next()?.split_once(':')?;
        Some(Interface { name: name.to_owned(), address: address_in(address) })
    })
}
