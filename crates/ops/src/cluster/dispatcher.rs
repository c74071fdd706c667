//! The nodes that take part: getting busbw started on each, capturing it, and proving that they reach each other.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    net::{IpAddr, SocketAddr},
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use busbw_bench::{
    Outcome,
    launch::{
        Launch,
        rendezvous::{self, Joined},
    },
};
use busbw_host::network;
use busbw_model::{HostName, job::Interface};
use busbw_stored::{Capture, Sample};
use itertools::Itertools;

use super::{
    ClusterOptions, Host,
    steps::{self, Place, Steps},
};

/// Above those that busbw bench derives, and below Kubernetes' node ports.
const PORTS: std::ops::Range<usize> = 28_000..29_400;
/// Each launch takes a process and three threads on the machine that starts it.
const MOST_AT_ONCE: usize = 1024;
const HOST_NAME_FILE: &str = "/proc/sys/kernel/hostname";

pub struct Node {
    pub host: Host,
    /// What reports call it.
    pub name: HostName,
    /// Where busbw is on it.
    pub program: String,
    pub address: IpAddr,
}

/// What starts processes on the nodes and has them meet.
pub struct Dispatcher<'a> {
    pub options: &'a ClusterOptions,
    /// It keeps the ranks of this run from those of any other.
    token: String,
    meetings: AtomicUsize,
}

/// Does the same to each item, on a thread of its own.
pub fn in_parallel<'a, T: Sync, R: Send>(items: &'a [T], work: impl Fn(&'a T) -> R + Sync) -> Vec<R> {
    let wave = |items: &'a [T]| {
        thread::scope(|scope| {
            let threads = items.iter().map(|item| scope.spawn(|| work(item))).collect_vec();
            threads
                .into_iter()
                .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect_vec()
        })
    };
    items.chunks(MOST_AT_ONCE).flat_map(wave).collect()
}

/// Meets the other process of a pair, without touching a GPU. Returns whether it came.
pub fn greet(address: &str, limit: Duration) -> Outcome<bool> {
    let Some(launch) = Launch::detect(Some(address))? else { return Ok(false) };
    Ok(match rendezvous::join(&launch, BTreeMap::new(), limit)? {
        Joined::Hub(others) => !others.is_empty(),
        Joined::Spoke(_) => true,
    })
}

/// The first JSON object in a launch's output, around which a launcher or a login script may print.
pub fn json_in<T: serde::de::DeserializeOwned>(output: &str) -> Option<T> {
    serde_json::Deserializer::from_str(&output[output.find("{\n")?..]).into_iter().next()?.ok()
}

/// Every host is `localhost` to itself, so that name would tell a report nothing.
pub fn report_name(host: &Host) -> HostName {
    HostName::new(&if host.as_str() == "localhost" { network::host_name() } else { host.to_string() })
}

impl<'a> Dispatcher<'a> {
    pub fn new(options: &'a ClusterOptions) -> Self {
        network::allow_many_sockets();
        let random = RandomState::new().hash_one(0);
        Self { options, token: format!("{random:x}"), meetings: AtomicUsize::new(random as usize % PORTS.len()) }
    }

    pub fn steps(&self, program: &'a str) -> Steps<'a> {
        Steps { options: self.options, program, is_for_network: false }
    }

    pub fn run(&self, host: &Host, words: &[String]) -> Result<String, String> {
        self.options.launcher.run(host, words, self.options.timeout)
    }

    /// Why nothing can be started on a host, if that is so.
    pub fn obstacle(&self, host: &Host) -> Option<String> {
        let why = self.run(host, &steps::nothing()).err()?;
        Some(format!("{} starts nothing on it: {why}", self.options.launcher.program()))
    }

    /// Where this release of busbw is on a host. It is copied there if need be.
    pub fn install(&self, host: &Host) -> Result<String, String> {
        let ClusterOptions { launcher, program, timeout, .. } = self.options;
        if let Some(why) = self.obstacle(host) {
            return Err(why);
        }
        let works = |program: &str| {
            let answer = self.run(host, &self.steps(program).version())?;
            let is_same = answer.lines().any(|line| line.trim() == concat!("busbw ", env!("CARGO_PKG_VERSION")));
            is_same.then(|| program.to_owned()).ok_or_else(|| "it is another program".to_owned())
        };
        let copy = |_| {
            let ended = launcher.start(host, &steps::receive(), Some(program.as_ref()), *timeout * 5)?;
            let copy = ended.stdout.lines().rfind(|line| line.starts_with('/') && line.ends_with("/busbw"));
            let copy =
                copy.ok_or_else(|| launcher.failure(&ended, *timeout * 5).unwrap_or_else(|| "no answer".into()))?;
            works(copy).inspect_err(|_| self.uninstall(host, copy))
        };
        works(program).or_else(copy).map_err(|why| format!("busbw is not at {program}, and a copy does not run: {why}"))
    }

    /// A copy that cannot be removed does no harm in a temporary folder.
    pub fn uninstall(&self, host: &Host, program: &str) {
        if program != self.options.program {
            drop(self.run(host, &steps::remove(program)));
        }
    }

    pub fn capture(&self, host: &Host, program: &str) -> Result<Capture, String> {
        // A driver that hangs gets its own deadline first, and is then part of the capture.
        let limit = self.options.timeout * if self.options.reads_fabric { 6 } else { 1 } + Duration::from_secs(60);
        let output = self.options.launcher.run(host, &self.steps(program).capture(host), limit);
        let output = output.map_err(|why| format!("it cannot be captured: {why}"))?;
        let mut capture: Capture = json_in(&output).ok_or("its capture did not come through the launcher whole")?;
        capture.files.insert(HOST_NAME_FILE.into(), report_name(host).to_string());
        Ok(capture)
    }

    /// Starts the same step on several nodes together, and returns what came of each.
    pub fn meet<R: Send>(&self, nodes: &[&Node], step: impl Fn(&Node, Place<'_>) -> R + Sync) -> Vec<R> {
        let address = self.meeting_place(nodes[0]).to_string();
        let place = |process: usize| Place {
            process,
            processes: nodes.len(),
            host: &nodes[process].host,
            address: &address,
            token: &self.token,
        };
        // All of them must run at once, however many they are.
        thread::scope(|scope| {
            let (step, places) = (&step, nodes.iter().enumerate().map(|(process, node)| (node, place(process))));
            let threads = places.map(|(node, place)| scope.spawn(move || step(node, place))).collect_vec();
            threads.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
        })
    }

    pub fn meeting_place(&self, node: &Node) -> SocketAddr {
        let port = PORTS.start + self.meetings.fetch_add(1, Ordering::Relaxed) % PORTS.len();
        SocketAddr::new(node.address, port as u16)
    }

    /// The nodes that cannot be called, or cannot call, each with the reason.
    ///
    /// Neighbours try each other first. Those that fail try once more, with a node that passed if there is one.
    pub fn unreachable<'n>(&self, nodes: &'n [Node]) -> Vec<(&'n Node, String)> {
        let neighbours = |shift| nodes.iter().cycle().skip(shift).take(nodes.len()).tuples().collect_vec();
        let passed = |pairs: Vec<(&'n Node, &'n Node)>| {
            let outcomes = in_parallel(&pairs, |&(a, b)| self.reach(a, b));
            pairs.into_iter().zip(outcomes).filter(|(_, it)| it.is_ok()).flat_map(|((a, b), _)| [a, b]).collect_vec()
        };
        let mut good = passed(neighbours(0));
        if good.is_empty() && nodes.len() > 2 {
            good = passed(neighbours(1));
        }
        let doubted = nodes.iter().filter(|node| good.iter().all(|it| it.host != node.host)).collect_vec();
        if good.is_empty() {
            let why = |node: &Node| format!("it and the other nodes cannot connect, at {}", node.address);
            return doubted.into_iter().filter(|_| nodes.len() > 1).map(|node| (node, why(node))).collect();
        }
        let again = |turn: &[&'n Node]| {
            let pairs = turn.iter().copied().zip(good.iter().copied()).collect_vec();
            in_parallel(&pairs, |&(node, partner)| Some((node, self.reach(node, partner).err()?)))
        };
        doubted.chunks(good.len()).flat_map(again).flatten().collect()
    }

    fn reach(&self, a: &Node, b: &Node) -> Result<(), String> {
        let call = |[listener, caller]: [&Node; 2]| {
            let greet = |node: &Node, place: Place<'_>| {
                self.options.launcher.run(&node.host, &self.steps(&node.program).greet(place), self.options.timeout * 2)
            };
            let failure = self.meet(&[listener, caller], greet).into_iter().rev().find_map(Result::err);
            failure.map_or(Ok(()), |why| Err(format!("{} cannot connect to {}: {why}", caller.host, listener.host)))
        };
        call([a, b]).and_then(|()| call([b, a]))
    }
}

/// The address of the interface that NCCL would meet on.
pub fn address(capture: &Capture) -> Result<IpAddr, String> {
    const CHOICE: &str = "NCCL_SOCKET_IFNAME";
    let process = capture.process.clone().unwrap_or_default();
    let wanted = process.variables.get(CHOICE).map(String::as_str);
    let best = Interface::preferred(&process.addresses, wanted).into_iter().find(|&(_, is_chosen)| is_chosen);
    best.map(|(address, _)| address).ok_or_else(|| {
        let has = process.addresses.keys().join(", ");
        format!("no interface with an address matches {CHOICE}={}; it has {has}", wanted.unwrap_or_default())
    })
}

/// Makes a later capture the last reading of the first, so that counters show what the runs added.
pub fn add_reading(first: &mut Capture, later: Capture) -> Option<()> {
    let seconds = later.taken_at?.duration_since(first.taken_at?).as_secs_f64();
    let mut last = later.samples.into_iter().next_back().unwrap_or_default();
    let files = later.files.into_iter().chain(std::mem::take(&mut last.changed_files));
    let changed_files = files.filter(|(path, text)| first.files.get(path).is_some_and(|old| old != text)).collect();
    first.samples.push(Sample { seconds: seconds + last.seconds, changed_files, ..last });
    first.fabric.extend(later.fabric);
    first.kernel_log = later.kernel_log.or(first.kernel_log.take());
    Some(())
}
