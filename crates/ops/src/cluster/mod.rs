//! The stages of `busbw cluster run`. They fill a folder, which `busbw cluster report` judges.
//!
//! What is run depends only on the results so far, so an interrupted run resumes by starting
//! again and finding those results in the folder.

mod burn_in;
mod contract;
mod dispatcher;
mod folder;
mod launcher;
mod perftest;
mod rehearsal;
mod retest;
mod steps;
mod trials;
mod write_test;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io,
    path::PathBuf,
    time::Duration,
};

use busbw_diagnose::{acceptance, doctor::Policy, fleet::rounds};
use busbw_ingest::Ingest;
use busbw_model::{Bytes, Cluster, Collective, HostName, Source, criteria::Criteria};
use busbw_stored::{
    Capture,
    cluster::{CRITERIA_FILE, Entry, Retest},
};
use itertools::Itertools;

pub use self::{
    dispatcher::greet,
    folder::hosts_in,
    launcher::{Host, Launcher},
    rehearsal::rehearse,
    retest::earlier_result,
};
use self::{
    dispatcher::{Dispatcher, Node, in_parallel},
    folder::Folder,
    steps::Workload,
};

const ALONE: Workload<'_> =
    Workload { collectives: &[Collective::AllReduce, Collective::AllGather, Collective::ReduceScatter], size: None };
const TOGETHER: Workload<'_> = Workload { collectives: &[Collective::AllReduce], size: None };
const MAP_NAME: &str = "fabric.txt";

#[derive(Clone, Debug)]
pub struct ClusterOptions {
    pub hosts: Vec<Host>,
    pub launcher: Launcher,
    pub folder: PathBuf,
    /// The path of this busbw, where it is first looked for on each node.
    pub program: String,
    /// Set on every node.
    pub variables: BTreeMap<String, String>,
    /// The text of topology.conf or of ibnetdiscover's output.
    pub map: Option<String>,
    /// Whether the first host is to read the fabric itself, before the runs and after them.
    pub reads_fabric: bool,
    pub size: Bytes,
    /// How long a node may make no progress.
    pub timeout: Duration,
    pub force: bool,
    pub sysroot: Option<String>,
    pub criteria: Option<Criteria>,
    /// Their text, if the folder is to keep it.
    pub criteria_text: Option<String>,
    pub burn_in: Duration,
    /// The hosts to test again, each with its result so far.
    pub retests: Vec<Retest>,
}

#[derive(Clone, Copy, Debug)]
pub enum News<'a> {
    Stage { title: &'a str, launches: usize },
    Launched { is_reused: bool },
    Lost { host: &'a HostName, why: &'a str },
    Skipped { what: &'a str, why: &'a str },
}

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("{0} holds {1}; name another folder with --output")]
    Occupied(PathBuf, &'static str),
    #[error("cannot write {0}: {1}; make room or name another folder, and run again to resume")]
    Unwritable(PathBuf, io::Error),
    #[error("no node can take part. For {0}, {1}\nGet one node to work first; --dry-run shows the commands")]
    NoNode(Host, String),
    #[error("the benchmark can begin on no node: {0}")]
    NoBenchmark(String),
}

struct Session<'a> {
    dispatcher: Dispatcher<'a>,
    folder: Folder,
    tell: &'a (dyn Fn(News<'_>) + Sync),
    nodes: Vec<Node>,
    /// Each node's place in `nodes`.
    positions: HashMap<HostName, usize>,
    /// Nodes that fail by themselves, and would only make their partners wait.
    set_aside: BTreeSet<HostName>,
    cluster: Cluster,
}

pub fn run(options: &ClusterOptions, tell: &(dyn Fn(News<'_>) + Sync)) -> Result<(), ClusterError> {
    let folder = Folder::open(options)?;
    if !options.retests.is_empty() {
        retest::put_aside(&folder, options)?;
    }
    folder.forget_losses(&options.hosts)?;
    options.criteria_text.iter().try_for_each(|text| folder.write_bytes(CRITERIA_FILE, text.as_bytes()))?;
    let mut session = Session {
        dispatcher: Dispatcher::new(options),
        folder,
        tell,
        nodes: Vec::new(),
        positions: HashMap::new(),
        set_aside: BTreeSet::new(),
        cluster: Cluster::default(),
    };
    tell(News::Stage { title: "starting busbw on each node, and capturing it", launches: options.hosts.len() });
    let programs = in_parallel(&options.hosts, |host| session.dispatcher.install(host));
    let outcome = session.enrol(&programs).and_then(|()| session.test());
    let copies = options.hosts.iter().zip(programs.iter()).filter_map(|(host, it)| Some((host, it.as_ref().ok()?)));
    in_parallel(&copies.collect_vec(), |(host, program)| session.dispatcher.uninstall(host, program));
    outcome
}

impl Session<'_> {
    /// Captures the hosts on which busbw runs, and takes in those that have GPUs and an address.
    fn enrol(&mut self, programs: &[Result<String, String>]) -> Result<(), ClusterError> {
        let options = self.dispatcher.options;
        let hosts = options.hosts.iter().zip(programs).collect_vec();
        let captures = in_parallel(&hosts, |&(host, program)| {
            let earlier = self.folder.read::<Capture>(&capture_name(host));
            let program = program.clone()?;
            let capture = earlier.map_or_else(|| self.dispatcher.capture(host, &program), Ok)?;
            (self.tell)(News::Launched { is_reused: false });
            let address = dispatcher::address(&capture)?;
            let machine = busbw_ingest::capture::machine(&capture, &[]);
            machine.gpus.first().ok_or("it shows no GPU")?;
            Ok::<_, String>((
                Node { host: host.clone(), name: dispatcher::report_name(host), program, address },
                capture,
            ))
        });
        if let Some(Err(why)) = captures.first().filter(|_| captures.iter().all(Result::is_err)) {
            return Err(ClusterError::NoNode(options.hosts[0].clone(), why.clone()));
        }
        let (mut ingest, mut lost) = (Ingest::default(), Vec::new());
        for (host, captured) in options.hosts.iter().zip(captures) {
            match captured {
                Ok((node, capture)) => {
                    self.folder.write(&capture_name(host), &capture)?;
                    ingest.read_capture(host.as_str(), "busbw-capture", &capture);
                    self.positions.insert(node.name.clone(), self.nodes.len());
                    self.nodes.push(node);
                }
                Err(why) => lost.push((dispatcher::report_name(host), why)),
            }
        }
        if let Some(map) = &options.map {
            self.folder.write_bytes(MAP_NAME, map.as_bytes())?;
            ingest.read(MAP_NAME, map.as_bytes());
        }
        self.cluster = ingest.finish();
        lost.into_iter().try_for_each(|(host, why)| self.lose(host, why))
    }

    fn test(&mut self) -> Result<(), ClusterError> {
        (self.tell)(News::Stage { title: "proving that the nodes reach each other", launches: 0 });
        let unreachable =
            self.dispatcher.unreachable(&self.nodes).into_iter().map(|(node, why)| (node.name.clone(), why));
        unreachable.collect_vec().into_iter().try_for_each(|(host, why)| self.lose(host, why))?;

        self.set_aside = self.stage("each node alone", ALONE, &[rounds::alone(&self.fleet())])?;
        self.stage("within slow nodes", ALONE, &rounds::within_nodes(&self.fleet()))?;
        for round in 0..rounds::MOST_PAIR_ROUNDS {
            let batches = rounds::pairs(&self.fleet(), round);
            if batches.is_empty() {
                break;
            }
            self.stage(&format!("pairs, round {}", round + 1), TOGETHER, &batches)?;
        }
        self.test_slow_rails()?;
        // A slow node runs what the criteria ask of one or two, but would spoil a larger run for all.
        self.test_criteria(|nodes| nodes <= 2)?;
        self.burn_in()?;
        self.scale()?;
        self.test_criteria(|nodes| nodes > 2)?;
        self.read_counters_again()
    }

    /// Each size is planned afresh, since a node may be lost on the way.
    fn scale(&mut self) -> Result<(), ClusterError> {
        let report = acceptance::accept(&self.cluster, &Policy::default());
        let suspected = report.suspects().filter_map(|(_, suspicion)| suspicion.component.node());
        self.set_aside.extend(suspected.chain(report.exclude.iter().map(|it| &it.host)).cloned());
        for step in 0.. {
            let fleet = self.fleet();
            let good = fleet.nodes.iter().positions(|node| !node.is_lost).collect_vec();
            let Some(batch) = rounds::scaling(&fleet, &good).into_iter().nth(step) else { break };
            self.stage(&format!("groups of {} nodes", batch[0].len()), TOGETHER, &[batch])?;
        }
        Ok(())
    }

    fn read_counters_again(&mut self) -> Result<(), ClusterError> {
        (self.tell)(News::Stage { title: "reading the counters again", launches: 0 });
        let alive =
            self.nodes.iter().filter(|node| !self.cluster.job.lost_hosts.contains_key(&node.name)).collect_vec();
        let lost = in_parallel(&alive, |Node { host, name, program, .. }| {
            let later = match self.dispatcher.obstacle(host).map_or_else(|| self.dispatcher.capture(host, program), Err)
            {
                Ok(later) => later,
                Err(why) => return Ok(Some((name.clone(), format!("it stopped answering during the run; {why}")))),
            };
            if let Some(mut first) = self.folder.read(&capture_name(host)) {
                dispatcher::add_reading(&mut first, later);
                self.folder.write(&capture_name(host), &first)?;
            }
            Ok(None)
        });
        lost.into_iter().flatten_ok().try_for_each(|lost| lost.and_then(|(host, why)| self.lose(host, why)))
    }

    fn lose(&mut self, host: HostName, why: String) -> Result<(), ClusterError> {
        (self.tell)(News::Lost { host: &host, why: &why });
        self.cluster.job.lost_hosts.insert(host.clone(), Source::default());
        self.folder.record(&Folder::lost_name(host.as_str()), Entry::Lost { host, why })
    }
}

fn capture_name(host: &Host) -> String {
    format!("nodes/{host}.json")
}
