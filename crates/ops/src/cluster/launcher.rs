//! Starts one process on one host through srun, mpirun or ssh.
//!
//! Each host gets a launch of its own, so a dead one fails alone and is known by name.

use std::{env, fmt, fs::File, path::Path, process::Command, str::FromStr, time::Duration};

use busbw_host::program::{self, Ended};
use itertools::Itertools;

/// A name that is safe as an argument: it can be neither an option nor shell code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host(String);

#[derive(Clone, Debug)]
pub struct Launcher {
    kind: Kind,
    /// The program, and the user's own flags for it.
    words: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Srun,
    Mpirun,
    Ssh,
}

impl FromStr for Host {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.'))
            && name.len() <= 200;
        is_name.then(|| Self(name.to_owned())).ok_or_else(|| {
            format!("{name:?} is not a host name; use letters, digits, dots, - and _, starting with a letter or digit")
        })
    }
}

impl Host {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for Launcher {
    type Err = String;

    /// Takes a command such as `ssh -l admin`, and tells the launcher by its program's name.
    fn from_str(text: &str) -> Result<Self, String> {
        let words = shlex::split(text).unwrap_or_default();
        let program = words.first().and_then(|word| word.rsplit('/').next()).unwrap_or_default();
        let kinds = [("srun", Kind::Srun), ("mpirun", Kind::Mpirun), ("mpiexec", Kind::Mpirun), ("ssh", Kind::Ssh)];
        let kind = kinds.into_iter().find(|(name, _)| program.starts_with(name)).map(|(_, kind)| kind);
        kind.map(|kind| Self { kind, words })
            .ok_or_else(|| "give srun, mpirun or ssh, with any flags of its own".into())
    }
}

impl Launcher {
    pub fn program(&self) -> &str {
        &self.words[0]
    }

    pub fn is_srun(&self) -> bool {
        self.kind == Kind::Srun
    }

    /// The command line that runs `words` on a host, as a shell would take it.
    pub fn show(&self, host: &Host, words: &[String]) -> String {
        quoted(&self.line(host, words))
    }

    /// Runs `words` on a host. Anything but success is an error that says what happened.
    pub fn run(&self, host: &Host, words: &[String], limit: Duration) -> Result<String, String> {
        let ended = self.start(host, words, None, limit)?;
        self.failure(&ended, limit).map_or(Ok(ended.stdout), Err)
    }

    /// Fails only if the launcher itself cannot be started.
    pub fn start(&self, host: &Host, words: &[String], input: Option<&Path>, limit: Duration) -> Result<Ended, String> {
        let line = self.line(host, words);
        let launch = || {
            let mut command = Command::new(&line[0]);
            command.args(&line[1..]);
            let inherited = env::vars_os().map(|(name, _)| name);
            for name in inherited.filter(|name| self.is_srun() && shapes_a_step(&name.to_string_lossy())) {
                command.env_remove(name);
            }
            // Several mpiruns that start together race for one session folder.
            let session = (self.kind == Kind::Mpirun).then(tempfile::tempdir).transpose()?;
            if let Some(folder) = &session {
                // Open MPI 4's name for it, and 5's.
                command.envs(
                    ["OMPI_MCA_orte_local_tmpdir_base", "PRTE_MCA_prte_local_tmpdir_base"]
                        .map(|name| (name, folder.path())),
                );
            }
            match input {
                Some(path) => program::run_on(File::open(path)?.into(), command, limit),
                None => program::run(command, limit),
            }
        };
        launch().map_err(|error| format!("{} cannot be started: {error}", self.program()))
    }

    pub fn failure(&self, ended: &Ended, limit: Duration) -> Option<String> {
        match ended.status {
            Some(status) if status.success() => None,
            Some(_) => Some(ended.last_words()),
            None => Some(format!("no answer within {} s", limit.as_secs())),
        }
    }

    fn line(&self, host: &Host, words: &[String]) -> Vec<String> {
        let (nodelist, script) = (format!("--nodelist={host}"), quoted(words));
        let flags: &[&str] = match self.kind {
            // Without --overlap, a step waits for the one before it to be cleaned up.
            Kind::Srun => &["--nodes=1", "--ntasks=1", &nodelist, "--overlap", "--mpi=none", "--cpu-bind=none"],
            Kind::Mpirun => &["-np", "1", "--host", host.as_str(), "--bind-to", "none"],
            Kind::Ssh => &["-o", "BatchMode=yes", "-o", "ServerAliveInterval=10", host.as_str(), &script],
        };
        let command = words.iter().filter(|_| self.kind != Kind::Ssh).cloned();
        self.words.iter().cloned().chain(flags.iter().map(|&flag| flag.to_owned())).chain(command).collect()
    }
}

/// Whether srun would take this variable, which sbatch and salloc export, for a flag that parts the node among tasks.
/// Each step here is one task that needs all of the node's GPUs and CPUs.
fn shapes_a_step(name: &str) -> bool {
    const NAMES: &str = "CPUS_PER_GPU CPUS_PER_TASK DISTRIBUTION GPU_BIND GPUS GPUS_PER_SOCKET GPUS_PER_TASK MEM_BIND TRES_BIND \
        TRES_PER_TASK";
    let is_listed = |rest: &str| rest.starts_with("NTASKS_PER_") || NAMES.split(' ').any(|listed| listed == rest);
    name == "SRUN_CPUS_PER_TASK" || name.strip_prefix("SLURM_").is_some_and(is_listed)
}

/// The words as a POSIX shell reads them. Those that need no quotes get none.
fn quoted(words: &[String]) -> String {
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=,".contains(c));
    let quote =
        |word: &String| if is_plain(word) { word.clone() } else { shlex::try_quote(word).unwrap_or_default().into() };
    words.iter().map(quote).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_host_nor_a_value_becomes_an_option_or_code() {
        for name in ["-oProxyCommand=x", "a;b", "$(id)", "a b", "", "u@h", "../x"] {
            assert!(name.parse::<Host>().is_err(), "{name}");
        }
        let words = ["env".to_owned(), "NCCL_IB_HCA=^a;b $(id) 'c'".to_owned()];
        let line = "ssh -l me".parse::<Launcher>().unwrap().line(&"n1".parse().unwrap(), &words);
        assert_eq!(shlex::split(line.last().unwrap()).unwrap(), words);
    }
}
