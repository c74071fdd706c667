//! `busbw capture`, and the flags of every command that reads this machine.

use std::{path::PathBuf, time::Duration};

use anyhow::{anyhow, ensure};
use busbw_host::redact::{Owner, redact};
use busbw_model::parse_duration;
use busbw_ops::live::{self, LiveOptions};
use busbw_stored::Capture;

use crate::{
    output::{self, Status},
    save::{Kind, Overwrite},
    spinner::{self, Spinner},
};

/// A file is read long after it was taken, so its error rates are given time to show.
const INTERVAL: Duration = Duration::from_secs(1);
const FABRIC_INTERVAL: Duration = Duration::from_secs(10);
const FABRIC_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sudo busbw capture --redact -o node7.json   for a public bug report
  busbw node7.json                            diagnose it anywhere")]
pub struct Args {
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    overwrite: Overwrite,
    /// Replace the names of hosts, users and the site, serial numbers and addresses
    #[arg(long, conflicts_with = "fabric")]
    redact: bool,
    #[command(flatten)]
    live: Live,
}

/// How this machine is read.
#[derive(Debug, Default, clap::Args)]
pub struct Live {
    /// Load each GPU's links, and run a short all-reduce
    #[arg(long)]
    pub measure: bool,
    /// Measure even if another process is using a GPU
    #[arg(long, requires = "measure")]
    pub force: bool,
    /// Read the whole InfiniBand fabric too, with the installed infiniband-diags; no counter is cleared
    #[arg(long)]
    pub fabric: bool,
    /// The time between the two readings of the fabric's counters [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "fabric")]
    interval: Option<Duration>,
    /// How long a driver may take to answer, or a tool to read the fabric [default: 30s, and 5m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Read /sys and /proc below this folder, as in a container
    #[arg(long, value_name = "FOLDER")]
    pub sysroot: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<Status> {
        let target = self.overwrite.target(self.output.as_deref(), Kind::Capture, &[])?;
        let mut capture = self.live.capture_over(Some(INTERVAL))?;
        if self.redact {
            capture = redact(&capture, &Owner::find(&root(self.live.sysroot)?))?;
        }
        capture.unseen.iter().for_each(|unseen| output::warning(&unseen.to_string()));
        for run in &capture.fabric {
            run.failure
                .iter()
                .for_each(|failure| output::warning(&format!("`{}` gave no evidence: {failure}", run.command)));
        }
        let json = serde_json::to_string_pretty(&capture)? + "\n";
        target.map_or_else(|| output::print(&json), |target| target.write(&json))?;
        Ok(Status::Fine)
    }
}

impl Live {
    /// Whether any of the flags was given.
    pub fn is_asked_for(&self) -> bool {
        self.measure || self.fabric || self.timeout.is_some() || self.sysroot.is_some()
    }

    pub fn capture(&self) -> anyhow::Result<Capture> {
        self.capture_over(None)
    }

    fn capture_over(&self, interval: Option<Duration>) -> anyhow::Result<Capture> {
        let default = LiveOptions::default();
        let options = LiveOptions {
            root: root(self.sysroot.clone())?,
            interval: interval.unwrap_or(default.interval),
            timeout: self.timeout.filter(|limit| !limit.is_zero()).unwrap_or(default.timeout),
        };
        let mut spinner = Spinner::start("reading this machine");
        let mut capture = match self.measure {
            true => live::measure(&options, self.force, &mut spinner).map_err(|failure| anyhow!(failure.message))?,
            false => live::capture(&options),
        };
        drop(spinner);
        if self.fabric {
            let limit = self.timeout.filter(|limit| !limit.is_zero()).unwrap_or(FABRIC_TIMEOUT);
            let interval = self.interval.unwrap_or(FABRIC_INTERVAL);
            spinner::during("reading the fabric twice", || live::add_fabric(&mut capture, interval, limit));
        }
        Ok(capture)
    }
}

/// The folder that holds `/sys` and `/proc`.
pub fn root(sysroot: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let Some(root) = sysroot else { return Ok("/".into()) };
    ensure!(
        root.join("sys").is_dir(),
        "{} has no folder sys; give --sysroot the place where the host's / is mounted",
        root.display()
    );
    Ok(root)
}
