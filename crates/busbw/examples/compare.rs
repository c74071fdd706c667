//! Measures busbw beside nccl-tests, nvbandwidth and nvidia-smi on one GPU, and prints Markdown.
//!
//! The programs take turns, so that a drift of the machine meets both. Several ranks share GPU 0
//! by posing as separate hosts, which tests the method and not the hardware. The exit status is 1
//! if a target is missed.
#![allow(clippy::print_stdout, clippy::print_stderr)]

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use busbw_model::{Bytes, Collective};
use busbw_stored::results::{Memory, SavedResults};
use clap::Parser;
use itertools::Itertools;

/// With these, an all-reduce on two ranks is steady even with NCCL's own buffers.
const TWO_THREADS: &str = "NCCL_SOCKET_NTHREADS=2 NCCL_NSOCKS_PERTHREAD=1";
/// A median stands once most of a program's runs lie within this share of it.
const STEADY: f64 = 0.005;

#[derive(Parser)]
struct Compare {
    #[arg(long)]
    busbw: PathBuf,
    /// The folder with all_reduce_perf and its siblings, built with MPI
    #[arg(long)]
    nccl_tests: PathBuf,
    #[arg(long)]
    nvbandwidth: PathBuf,
    /// The launcher of the MPI that nccl-tests was built with, and its flags
    #[arg(long, default_value = "mpirun")]
    mpirun: String,
    /// Which comparisons to run
    #[arg(long, value_delimiter = ',', default_value = "doctor,copies,latency,1,2,4,sweep")]
    only: Vec<String>,
    /// Which collectives to time [default: all]
    #[arg(long, value_delimiter = ',')]
    collectives: Vec<Collective>,
    /// The sizes to time on several ranks
    #[arg(long, value_delimiter = ',', default_value = "16M,64M,256M")]
    sizes: Vec<Bytes>,
    /// The fewest runs of each program, of which the median counts
    #[arg(long, default_value_t = 3)]
    repeats: usize,
}

/// A program's standard output and its wall time in seconds.
type Run = (String, f64);
type Times = BTreeMap<Bytes, Vec<[f64; 2]>>;

fn main() -> Result<ExitCode> {
    let compare = Compare::parse();
    println!("| Comparison | Runs | Peer | Its range | busbw | Ratio | Target | |\n|---|---|---|---|---|---|---|---|");
    let mut all_met = true;
    for part in &compare.only {
        all_met &= match &**part {
            "doctor" => compare.doctor()?,
            "copies" => compare.copies()?,
            "latency" => compare.latency()?,
            "sweep" => compare.sweep()?,
            ranks => compare.collectives(ranks.parse().with_context(|| format!("{ranks:?} is no comparison"))?)?,
        };
    }
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Prints the medians of the peer's figures and of busbw's, and returns whether busbw's over the
/// peer's lies within `least..=most`. The peer's range over its own runs shows the noise.
fn row(what: &str, runs: &[[f64; 2]], least: f64, most: f64) -> bool {
    let [peer, own] = [0, 1].map(|side| median(runs.iter().map(|run| run[side])));
    let (low, high) = runs.iter().map(|run| run[0]).minmax().into_option().unwrap_or_default();
    let (ratio, noise, count) = (own / peer, (high - low) / peer * 100.0, runs.len());
    let is_met = (least..=most).contains(&ratio);
    let verdict = if is_met { "met" } else { "MISSED" };
    println!("| {what} | {count} | {peer:.3} | {noise:.1}% | {own:.3} | {ratio:.3} | {least} to {most} | {verdict} |");
    is_met
}

/// With NCCL's own buffers, its socket thread has too much to move in one turn on the GPU to always be done in time.
fn small_buffers(collective: Collective, ranks: usize) -> String {
    // An alltoall has chunks on their way to and from every peer at once.
    let peers = if collective == Collective::Alltoall { (ranks - 1).next_power_of_two() } else { 1 };
    let (buffer, chunk) = ((4 << 20) / ranks, (256 << 10) / ranks / peers);
    format!(
        "NCCL_BUFFSIZE={buffer} NCCL_P2P_NET_CHUNKSIZE={chunk} NCCL_SOCKET_RCVBUF={chunk} NCCL_SOCKET_SNDBUF={chunk}"
    )
}

/// Whether figures that all come from the same runs can stand: after `fewest` if steady, else after twice that and one.
fn has_enough<'a>(figures: impl IntoIterator<Item = &'a Vec<[f64; 2]>>, fewest: usize) -> bool {
    let mut figures = figures.into_iter().peekable();
    let done = figures.peek().map_or(0, |runs| runs.len());
    done > 2 * fewest || done >= fewest && figures.all(|runs| is_steady(runs))
}

fn is_steady(runs: &[[f64; 2]]) -> bool {
    [0, 1].into_iter().all(|side| {
        let middle = median(runs.iter().map(|run| run[side]));
        median(runs.iter().map(|run| (run[side] / middle - 1.0).abs())) < STEADY
    })
}

fn run(command: &mut Command) -> Result<Run> {
    let clock = Instant::now();
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    // The doctor's findings give 1 and 3, and are not what is compared here.
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(
        matches!(output.status.code(), Some(0 | 1 | 3)),
        "{command:?}: {text}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok((text, clock.elapsed().as_secs_f64()))
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let sorted = values.into_iter().sorted_by(f64::total_cmp).collect_vec();
    sorted.get(sorted.len() / 2).copied().unwrap_or(f64::NAN)
}

/// The size, out-of-place time and bus bandwidth of each row of an nccl-tests table.
fn table(text: &str) -> Vec<[f64; 3]> {
    let row = |line: &str| {
        let fields = line.split_whitespace().collect_vec();
        let number = |index: usize| fields.get(index)?.parse().ok();
        Some([number(0)?, number(5)?, number(7)?])
    };
    text.lines().filter_map(row).collect()
}

impl Compare {
    /// Each rank gets cores of its own, and its turn on the GPU.
    fn launch(&self, ranks: usize, settings: &str, program: &Path, arguments: &str) -> Result<Run> {
        let in_order = env::current_exe()?.with_file_name("libtake_turns.so");
        ensure!(in_order.exists(), "{} is missing; run `cargo build --release --examples`", in_order.display());
        let (turns, cores) = (tempfile::tempdir()?, (thread::available_parallelism()?.get() / ranks).max(1));
        let mut words = self.mpirun.split(' ');
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words);
        for rank in 0..ranks {
            let own_cores = format!("{}-{}", rank * cores, (rank + 1) * cores - 1);
            command.args((rank > 0).then_some(":")).args(["-np", "1", "taskset", "--cpu-list", &own_cores, "env"]);
            command.arg(format!("NCCL_HOSTID=host{rank}")).args(["NCCL_TESTS_DEVICE=0", "NCCL_SOCKET_IFNAME=lo"]);
            let turn =
                [format!("LD_PRELOAD={}", in_order.display()), format!("TURN={}/{rank}", turns.path().display())];
            command.args(turn.iter().filter(|_| ranks > 1)).args(settings.split_whitespace());
            command.arg(program).args(arguments.split(' '));
        }
        run(&mut command)
    }

    fn peer(&self, collective: Collective) -> PathBuf {
        self.nccl_tests.join(format!("{}_perf", collective.name().replace('-', "_")))
    }

    /// For each size, the peer's time and busbw's in each repeat. Where either's scatter, there are more repeats.
    fn times(&self, collective: Collective, ranks: usize, flags: &str, repeats: usize) -> Result<Times> {
        let (mut times, own_flags) = (Times::new(), format!("bench {collective} --format nccl-tests {flags}"));
        let settings = if ranks > 1 { small_buffers(collective, ranks) } else { String::new() };
        while !has_enough(times.values(), repeats) {
            let peer = table(&self.launch(ranks, &settings, &self.peer(collective), flags)?.0);
            let own = table(&self.launch(ranks, &settings, &self.busbw, &own_flags)?.0);
            let sizes = |rows: &[[f64; 3]]| rows.iter().map(|row| row[0]).collect_vec();
            ensure!(!peer.is_empty() && sizes(&peer) == sizes(&own), "the tables of {collective} list different sizes");
            for (peer, own) in peer.iter().zip(own) {
                let size = Bytes(peer[0] as u64);
                eprintln!("{collective}, {ranks} ranks, {size}: the peer took {} us, and busbw {}", peer[1], own[1]);
                times.entry(size).or_default().push([peer[1], own[1]]);
            }
        }
        Ok(times)
    }

    fn collectives(&self, ranks: usize) -> Result<bool> {
        // On a shared GPU a time is a whole number of turns, so it must last for many of them.
        let shared = |size: &Bytes| {
            let iterations = (Bytes::gib(2).0 / ranks as u64).div_ceil(size.0.max(1));
            format!("-b {0} -e {0} -n {iterations}", size.0)
        };
        let sizes = if ranks == 1 { vec!["-b 16M -e 1G -f 4".into()] } else { self.sizes.iter().map(shared).collect() };
        let mut all_met = true;
        let collectives = if self.collectives.is_empty() { &Collective::ALL[..] } else { &self.collectives };
        for (&collective, flags) in collectives.iter().cartesian_product(&sizes) {
            for (size, times) in self.times(collective, ranks, flags, self.repeats)? {
                all_met &= row(&format!("{collective}, {ranks} ranks, {size}, us"), &times, 0.98, 1.02);
            }
        }
        Ok(all_met)
    }

    fn latency(&self) -> Result<bool> {
        let times = self.times(Collective::AllReduce, 1, "-b 8 -e 8", 2 * self.repeats + 1)?;
        Ok(row("all-reduce, 1 rank, 8 B, us", &times[&Bytes(8)], 0.0, 1.05))
    }

    fn sweep(&self) -> Result<bool> {
        let (mut times, mut seconds) = (Times::new(), Vec::new());
        for _ in 0..self.repeats {
            let peer = self.launch(2, TWO_THREADS, &self.peer(Collective::AllReduce), "-b 8 -e 1G -f 2")?;
            let own = self.launch(2, TWO_THREADS, &self.busbw, "bench --format json")?;
            let sweeps = serde_json::from_str::<SavedResults>(&own.0)?.results.sweeps;
            let points = &sweeps.first().context("busbw gave no sweep")?.points;
            for [size, peer, _] in table(&peer.0).into_iter().filter(|row| row[0] >= Bytes::mib(16).0 as f64) {
                let size = Bytes(size as u64);
                let own = points.iter().find(|point| point.size == size).context("busbw left a size out")?;
                eprintln!("{size}: the peer took {peer} us, and busbw {:.1}", own.out_of_place.time_us.0);
                times.entry(size).or_default().push([peer, own.out_of_place.time_us.0]);
            }
            seconds.push([peer.1, own.1]);
        }
        let sizes = times.iter().map(|(size, times)| row(&format!("default sweep, {size}, us"), times, 0.98, 1.02));
        Ok(sizes.fold(true, |all, one| all & one) & row("default sweep, wall time, s", &seconds, 0.0, 0.2))
    }

    fn copies(&self) -> Result<bool> {
        const TESTS: [(&str, bool, bool); 4] = [
            ("host_to_device_memcpy_ce", true, false),
            ("device_to_host_memcpy_ce", false, false),
            ("host_to_device_bidirectional_memcpy_ce", true, true),
            ("device_to_host_bidirectional_memcpy_ce", false, true),
        ];
        let (mut figures, mut seconds) = (vec![Vec::new(); TESTS.len()], Vec::new());
        while !has_enough(&figures, self.repeats) {
            let (peer, peer_seconds) = run(Command::new(&self.nvbandwidth).arg("-t").args(TESTS.map(|test| test.0)))?;
            let (own, own_seconds) = run(Command::new(&self.busbw).args(["bench", "links", "--format", "json"]))?;
            let links = serde_json::from_str::<SavedResults>(&own)?.results.links;
            for ((name, is_to_gpu, both_ways), figures) in TESTS.into_iter().zip(&mut figures) {
                let sum =
                    peer.lines().find_map(|line| line.strip_prefix("SUM ")?.strip_prefix(name)?.trim().parse().ok());
                let own = links.iter().find(|it| {
                    matches!(it.route.from, Memory::Host(_)) == is_to_gpu && it.route.both_ways == both_ways
                });
                let pair = [sum.context("nvbandwidth gave no sum")?, own.context("busbw gave no figure")?.gbs.0];
                eprintln!("{name}: the peer gave {} GB/s, and busbw {:.2}", pair[0], pair[1]);
                figures.push(pair);
            }
            seconds.push([peer_seconds, own_seconds]);
        }
        let rates = TESTS
            .iter()
            .zip(&figures)
            .map(|(test, pairs)| row(&format!("{}, GB/s", test.0), pairs, 0.99, f64::INFINITY));
        Ok(rates.fold(true, |all, one| all & one) & row("host copies, wall time, s", &seconds, 0.0, 0.5))
    }

    fn doctor(&self) -> Result<bool> {
        let (mut plain, mut measuring) = (Vec::new(), Vec::new());
        for _ in 0..self.repeats {
            plain.push([run(Command::new("nvidia-smi").arg("-q"))?.1, run(&mut Command::new(&self.busbw))?.1]);
            measuring.push([10.0, run(Command::new(&self.busbw).arg("--measure"))?.1]);
        }
        Ok(row("doctor against nvidia-smi -q, s", &plain, 0.0, 3.0)
            & row("--measure against 10 s", &measuring, 0.0, 1.0))
    }
}
