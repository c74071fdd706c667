//! One process, as `/proc` shows it. Its command line is never read.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use busbw_stored::processes::Reading;

use crate::disk::{expand, read_text};

/// The unit of the times in `stat`, on every machine that takes GPUs.
const TICK: Duration = Duration::from_millis(10);

/// The kernel's `PF_FORKNOEXEC`.
const FORKED_WITHOUT_EXEC: u64 = 0x40;

/// Reading an environment waits for the process's memory, which a stuck driver may hold for good.
const ENVIRONMENT_LIMIT: Duration = Duration::from_secs(2);

/// How PyTorch's process groups name their threads. A forked data loader has none of them.
const GROUP_THREADS: [&str; 3] = ["pt_nccl", "pt_gloo", "gloo_tcp_loop"];

#[derive(Clone, Default)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub user: u32,
    /// The kernel's short name for it, such as `python3`.
    pub program: String,
    /// In ticks since the boot. With the pid, it tells the process from any later one.
    pub(super) start: u64,
    /// As it was started with. It holds secrets, so the type is not `Debug`.
    pub environment: BTreeMap<String, String>,
    pub(super) has_process_group: bool,
    /// It was forked and runs no program of its own, like a data loader, which may outlive its rank.
    pub(super) is_copy: bool,
    pub(super) network: Option<PathBuf>,
}

/// The fields of `/proc/PID/stat` that matter here.
struct Stat {
    program: String,
    state: char,
    parent: u32,
    flags: u64,
    start: u64,
}

impl Process {
    /// Those of this user, or for root everybody's.
    pub(super) fn all() -> Vec<Self> {
        let own = rustix::process::geteuid();
        let read = |entry: fs::DirEntry| {
            let (pid, user) = (entry.file_name().to_str()?.parse().ok()?, entry.metadata().ok()?.uid());
            (own.is_root() || user == own.as_raw()).then(|| Self::read(pid, user))?
        };
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
    }

    pub(super) fn read(pid: u32, user: u32) -> Option<Self> {
        let Stat { program, parent, flags, start, .. } = Stat::of(pid)?;
        let mut process =
            Self { pid, parent, user, program, start, is_copy: flags & FORKED_WITHOUT_EXEC != 0, ..Self::default() };
        let path = process.path("environ");
        let bytes = super::within(ENVIRONMENT_LIMIT, || fs::read(path).ok()).flatten().unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let variables = text.split('\0').filter_map(|variable| variable.split_once('='));
        process.environment = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let mut threads = expand(&process.path("task"), "*/comm").into_iter().filter_map(|path| read_text(&path));
        process.has_process_group = threads.any(|name| GROUP_THREADS.iter().any(|known| name.starts_with(known)));
        process.network = fs::read_link(process.path("ns/net")).ok();
        Some(process)
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn number(&self, name: &str) -> Option<u32> {
        self.variable(name)?.parse().ok()
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        Path::new("/proc").join(self.pid.to_string()).join(name)
    }

    /// The way to a file that the process knows by this name, even inside a container.
    pub(super) fn own_path(&self, name: &str) -> PathBuf {
        name.strip_prefix('/').map_or_else(|| self.path("cwd").join(name), |rest| self.path("root").join(rest))
    }

    /// Each descriptor's path, and what it is open on.
    pub(super) fn descriptors(&self) -> impl Iterator<Item = (PathBuf, String)> + use<> {
        let entries = fs::read_dir(self.path("fd")).into_iter().flatten().flatten();
        entries.filter_map(|it| Some((it.path(), fs::read_link(it.path()).ok()?.to_string_lossy().into_owned())))
    }

    /// Whether a file is a plain one of the process's user. Root must not copy what a job merely points at.
    pub(super) fn owns(&self, file: &fs::Metadata) -> bool {
        file.is_file() && file.uid() == self.user
    }

    pub fn uses_gpu(&self) -> bool {
        self.descriptors().any(|(_, target)| target.starts_with("/dev/nvidia") || target == "/dev/kfd")
    }

    pub(super) fn started_at(&self) -> Option<SystemTime> {
        let uptime = read_text(Path::new("/proc/uptime"))?.split(' ').next()?.parse().ok()?;
        let boot = SystemTime::now().checked_sub(Duration::try_from_secs_f64(uptime).ok()?)?;
        boot.checked_add(self.started_after_boot())
    }

    pub fn started_after_boot(&self) -> Duration {
        TICK.mul_f64(self.start as f64)
    }

    /// Its number inside its container, where that differs.
    pub fn inner_pid(&self) -> Option<u32> {
        last_number(&read_text(&self.path("status"))?, "NSpid:")?.try_into().ok().filter(|&pid| pid != self.pid)
    }

    /// What its main thread does at this moment.
    pub fn reading(&self) -> Reading {
        let Some(stat) = Stat::of(self.pid).filter(|stat| stat.start == self.start) else {
            return Reading { state: Reading::GONE, ..Reading::default() };
        };
        let [status, io] = ["status", "io"].map(|name| read_text(&self.path(name)).unwrap_or_default());
        Reading {
            state: stat.state,
            wait_channel: (stat.state != 'R').then(|| self.wait_channel()).flatten(),
            waits: last_number(&status, "voluntary_ctxt_switches:").unwrap_or(0),
            file_traffic: last_number(&io, "rchar:").zip(last_number(&io, "wchar:")).map(|(a, b)| a.saturating_add(b)),
        }
    }

    /// Some kernels give no name. The system call then still tells a sleep.
    fn wait_channel(&self) -> Option<String> {
        read_text(&self.path("wchan")).filter(|name| !matches!(&**name, "" | "0")).or_else(|| {
            let call = read_text(&self.path("syscall"))?.split(' ').next()?.parse().ok()?;
            [libc::SYS_nanosleep, libc::SYS_clock_nanosleep].contains(&call).then(|| "nanosleep".to_owned())
        })
    }
}

impl Stat {
    fn of(pid: u32) -> Option<Self> {
        Self::parse(&read_text(Path::new(&format!("/proc/{pid}/stat")))?)
    }

    fn parse(text: &str) -> Option<Self> {
        let (program, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        Some(Self {
            program: program.replace(char::is_control, " "),
            state: fields.first()?.chars().next()?,
            parent: fields.get(1)?.parse().ok()?,
            flags: fields.get(6)?.parse().ok()?,
            start: fields.get(19)?.parse().ok()?,
        })
    }
}

fn last_number(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().last()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_s_name_may_look_like_fields() {
        let stat = Stat::parse("7 (a) R 1 (b) T 5 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 4242 0 0").unwrap();
        assert_eq!((&*stat.program, stat.state, stat.parent, stat.start), ("a) R 1 (b", 'T', 5, 4242));
    }

    #[test]
    fn a_later_process_of_the_same_number_is_not_taken_for_it() {
        let own = Process::read(std::process::id(), 0).unwrap();
        assert_ne!(own.reading().state, Reading::GONE);
        assert_eq!(Process { start: own.start + 1, ..own }.reading().state, Reading::GONE);
    }
}
