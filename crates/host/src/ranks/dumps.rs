//! Where a rank writes the dump of its flight recorder, and the pipe through which it can be told to.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
    path::PathBuf,
    time::SystemTime,
};

use super::{Process, Rank};

/// The start of a dump's name, from PyTorch 2.8 on and before it.
pub const PREFIX_VARIABLES: [&str; 2] = ["TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE"];
/// The start of the pipe's name, which the rank and `.pipe` follow.
pub const PIPE_VARIABLE: &str = "TORCH_NCCL_DEBUG_INFO_PIPE_FILE";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DumpFile {
    pub path: PathBuf,
    pub written: SystemTime,
    pub size: u64,
}

impl Rank {
    /// The files that it may have written or would overwrite, newest last.
    pub fn dump_files(&self) -> Vec<DumpFile> {
        let file = |prefix: String| {
            let path = self.process.own_path(&format!("{prefix}{}", self.number?));
            let file = fs::symlink_metadata(&path).ok().filter(|file| self.process.owns(file))?;
            Some(DumpFile { path, written: file.modified().ok()?, size: file.len() })
        };
        let mut files: Vec<_> = prefixes(&self.process).into_iter().filter_map(file).collect();
        files.sort_by_key(|file| file.written);
        files
    }

    /// PyTorch never removes a dump, so one that is older than the process is of another run.
    pub fn has_written(&self, dump: &DumpFile) -> bool {
        self.process.started_at().is_some_and(|start| start <= dump.written)
    }

    pub fn has_dump_pipe(&self) -> bool {
        pipe(&self.process).is_some()
    }

    /// The rank writes the dump within a second or two, and carries on.
    pub fn ask_for_dump(&self) -> io::Result<()> {
        let (path, _) = pipe(&self.process).ok_or(io::ErrorKind::NotFound)?;
        File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path)?.write_all(b"1")
    }
}

pub(super) fn rank_of_pipe(process: &Process) -> Option<u32> {
    pipe(process).map(|(_, rank)| rank)
}

/// The open descriptor leads to the pipe even from outside a container, or after its name was removed.
fn pipe(process: &Process) -> Option<(PathBuf, u32)> {
    let stem = process.variable(PIPE_VARIABLE)?.rsplit('/').next()?;
    process.descriptors().find_map(|(path, target)| {
        let name = target.trim_end_matches(" (deleted)").rsplit('/').next()?;
        let rank = name.strip_prefix(stem)?.strip_suffix(".pipe")?.parse().ok()?;
        fs::metadata(&path).ok()?.file_type().is_fifo().then_some((path, rank))
    })
}

/// As its variables say, or else the defaults of every release.
fn prefixes(process: &Process) -> Vec<String> {
    let home = process.variable("HOME").map(|home| format!("{home}/.cache"));
    let caches = process.variable("XDG_CACHE_HOME").map(str::to_owned).into_iter().chain(home);
    let in_caches = caches.flat_map(|cache| ["comm_lib", "nccl"].map(|it| format!("{cache}/torch/{it}_trace_rank_")));
    let set: Vec<_> = PREFIX_VARIABLES.iter().filter_map(|name| process.variable(name)).map(str::to_owned).collect();
    if set.is_empty() { in_caches.chain(["/tmp/nccl_trace_rank_".to_owned()]).collect() } else { set }
}
