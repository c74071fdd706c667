//! `busbw watch`

use std::{
    io::{self, IsTerminal},
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use busbw_diagnose::watch::{Health, Watch};
use busbw_history::Selection;
use busbw_model::{Machine, history::History, parse_duration};
use busbw_ops::{
    live::LiveOptions,
    watch::{Exporter, Sampler},
};
use busbw_report::watch as report;
use busbw_stored::MachinePart;

use super::{capture::root, history::Store};
use crate::{
    config::Config,
    output::{self, Status},
    save::{Kind, Overwrite, Target},
};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  busbw watch                        a live table
  busbw watch --listen               serve /metrics on 127.0.0.1:9479
  busbw watch --textfile busbw.prom  for node-exporter's textfile collector")]
pub struct Args {
    /// Serve /metrics on this port of loopback, or on this address and port
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "9479", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// Write the metrics to this file after each reading
    #[arg(long, value_name = "FILE")]
    textfile: Option<PathBuf>,
    #[command(flatten)]
    overwrite: Overwrite,
    /// The time between readings [default: 2s for the table, else 15s]
    #[arg(long, value_name = "TIME", value_parser = parse_period)]
    interval: Option<Duration>,
    /// Stop after this many readings [default: 1 for a table in a pipe]
    #[arg(long, value_name = "N")]
    count: Option<NonZeroUsize>,
    /// How long a driver may take to answer
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_period)]
    timeout: Duration,
    /// Read /sys and /proc below this folder, as in a container
    #[arg(long, value_name = "FOLDER")]
    sysroot: Option<PathBuf>,
    /// The doctor's settings, for the rules to ignore [default: ~/.config/busbw/config.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    store: Store,
}

impl Args {
    pub fn run(self) -> anyhow::Result<Status> {
        let ignored = Config::load(self.config.as_deref())?.ignore;
        let (config, history) = (Config::path(self.config.as_deref()), self.store.path().ok());
        let inputs = [config.as_deref(), history.as_deref()];
        let textfile = self.overwrite.target(self.textfile.as_deref(), Kind::Metrics, &inputs)?;
        let exporter = self.listen.map(listen).transpose()?;
        let (is_table, is_terminal) = (textfile.is_none() && exporter.is_none(), io::stdout().is_terminal());
        let interval = self.interval.unwrap_or(Duration::from_secs(if is_table { 2 } else { 15 }));
        let count = self.count.map_or(if is_table && !is_terminal { 1 } else { usize::MAX }, NonZeroUsize::get);
        let mut sampler = Sampler::start(LiveOptions { root: root(self.sysroot)?, interval, timeout: self.timeout });
        let missed =
            sampler.unseen().iter().filter(|it| !matches!(it.what, MachinePart::ConfigSpace | MachinePart::KernelLog));
        missed.for_each(|unseen| output::warning(&unseen.to_string()));

        let (mut watch, mut past) = (Watch::default(), Past { store: self.store, ..Past::default() });
        for tick in 0..count {
            thread::sleep(if tick == 0 { Duration::ZERO } else { interval });
            let reading = sampler.read();
            ensure!(
                tick > 0 || !reading.machine.gpus.is_empty(),
                "this machine shows no NVIDIA or AMD GPU; in a container, pass the GPUs in"
            );
            let history = past.of(&reading.machine);
            let mut health = watch.judge(reading, history);
            health.findings.retain(|finding| !ignored.iter().any(|rule| rule == finding.rule));
            match is_table {
                true => output::print(&format!(
                    "{}{}",
                    if is_terminal { CLEAR_SCREEN } else { "" },
                    report::table(&health)
                ))?,
                false => export(&health, textfile.as_ref(), exporter.as_ref()),
            }
        }
        Ok(Status::Fine)
    }
}

fn listen(address: SocketAddr) -> anyhow::Result<Exporter> {
    let exporter = Exporter::listen(address)
        .map_err(|error| anyhow::anyhow!("{error}; give --listen another port"))
        .with_context(|| format!("cannot listen on {address}"))?;
    output::note(&format!("serving http://{}/metrics", exporter.address()));
    Ok(exporter)
}

/// A full disk may pass, so it does not end the watch.
fn export(health: &Health, textfile: Option<&Target>, exporter: Option<&Exporter>) {
    let metrics = report::metrics(health);
    if let Some(Err(error)) = textfile.map(|file| file.write(&metrics)) {
        output::warning(&format!("{error:#}"));
    }
    if let Some(exporter) = exporter {
        exporter.publish(metrics);
    }
}

/// This host's series, which are read again only when the history has changed.
#[derive(Default)]
struct Past {
    store: Store,
    modified: Option<SystemTime>,
    history: History,
}

impl Past {
    fn of(&mut self, machine: &Machine) -> History {
        let modified = self.store.modified();
        if let Some(name) = machine.name.as_ref().filter(|_| modified != self.modified) {
            self.modified = modified;
            let selection = Selection { hosts: vec![name.to_string()], ..Selection::default() };
            match self.store.with(|database| busbw_ops::history::load(database, &selection, self.history.threshold)) {
                Ok(history) => self.history = history,
                Err(error) => output::warning(&format!("{error:#}")),
            }
        }
        self.history.clone()
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let on_loopback = |port: u16| (Ipv4Addr::LOCALHOST, port).into();
    let port = text.trim_start_matches("localhost").trim_start_matches(':').parse();
    port.map(on_loopback).or(text.parse()).map_err(|_| "give a port, or an address and a port such as 0.0.0.0:9479")
}

fn parse_period(text: &str) -> Result<Duration, String> {
    let time = parse_duration(text)?;
    (time >= Duration::from_millis(10)).then_some(time).ok_or_else(|| "give at least 10ms".into())
}
