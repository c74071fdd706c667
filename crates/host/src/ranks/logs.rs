//! The files that a job's output goes to.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use busbw_model::secrets;
use itertools::Itertools;

use super::{Process, RunningJob};
use crate::disk::read_text;

/// A shorter value would be found all over a log.
const SHORTEST_SECRET: usize = 8;

/// A shell makes the file a moment before the process starts, and a file server's clock is a little off.
const SLACK: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct LogFile {
    pub path: PathBuf,
    /// The last part of the name that the job knows it by.
    pub name: String,
    /// It may begin with the failure of an earlier run.
    pub is_continued: bool,
}

impl RunningJob {
    /// Where the ranks and their launchers write, directly or through `tee`, and NCCL's own files.
    pub fn log_files(&self) -> Vec<LogFile> {
        let launchers = self.ancestors.iter().filter(|it| self.processes().any(|rank| rank.parent == it.pid));
        let streams = self.processes().chain(launchers).flat_map(|it| ["fd/1", "fd/2"].map(|fd| (it, it.path(fd))));
        let streams = streams.collect_vec();
        let targets = streams.iter().filter_map(|(_, path)| fs::read_link(path).ok()).collect_vec();
        let is_fed = |tee: &&Process| {
            fs::read_link(tee.path("fd/0")).is_ok_and(|input| !input.is_absolute() && targets.contains(&input))
        };
        let of_tees =
            self.tees.iter().filter(is_fed).flat_map(|tee| tee.descriptors().map(move |(path, _)| (tee, path)));
        let of_nccl = self.processes().filter_map(|process| Some((process, nccl_file(process)?)));
        let has_restarted = self.variable("TORCHELASTIC_RESTART_COUNT").is_some_and(|count| count != "0");
        let open = streams.into_iter().chain(of_tees).chain(of_nccl).filter_map(|(process, path)| {
            let file = fs::metadata(&path).ok().filter(|file| process.owns(file) && file.len() > 0)?;
            let name = fs::read_link(&path).ok()?.file_name()?.to_string_lossy().into_owned();
            let is_continued = has_restarted || is_appended_to(&path) && self.is_older_than_writers(process, &file);
            Some(((file.dev(), file.ino()), LogFile { path, name, is_continued }))
        });
        open.unique_by(|(id, _)| *id).map(|(_, log)| log).collect()
    }

    fn is_older_than_writers(&self, writer: &Process, file: &fs::Metadata) -> bool {
        let writes = |it: &&Process| {
            fs::metadata(it.path("fd/1")).is_ok_and(|out| (out.dev(), out.ino()) == (file.dev(), file.ino()))
        };
        let first_start = self.ancestors.iter().filter(writes).chain([writer]).filter_map(Process::started_at).min();
        file.created().ok().zip(first_start).is_some_and(|(made, start)| made + SLACK < start)
    }

    pub fn secrets(&self) -> Vec<String> {
        self.processes().flat_map(|process| secrets_among(&process.environment)).unique().collect()
    }
}

/// The values of the variables that are secrets by their names. A log may repeat one without the name.
pub fn secrets_among(variables: &BTreeMap<String, String>) -> Vec<String> {
    // The folder that a process works in is no password.
    let secret = variables.iter().filter(|(name, value)| secrets::is_secret_name(name) && !value.starts_with('/'));
    secret.map(|(_, value)| value).filter(|value| value.len() >= SHORTEST_SECRET).cloned().collect()
}

fn nccl_file(process: &Process) -> Option<PathBuf> {
    let name = process.variable("NCCL_DEBUG_FILE")?.rsplit('/').next()?;
    let pattern = glob::Pattern::new(&glob::Pattern::escape(name).replace("%h", "?*").replace("%p", "?*")).ok()?;
    process
        .descriptors()
        .find(|(_, target)| target.rsplit('/').next().is_some_and(|it| pattern.matches(it)))
        .map(|it| it.0)
}

fn is_appended_to(descriptor: &Path) -> bool {
    let info = read_text(Path::new(&descriptor.to_string_lossy().replace("/fd/", "/fdinfo/"))).unwrap_or_default();
    let flags = info.lines().find_map(|line| i32::from_str_radix(line.strip_prefix("flags:")?.trim(), 8).ok());
    flags.is_some_and(|flags| flags & libc::O_APPEND != 0)
}

/// A log without its secrets. Of one that is larger than `most` bytes, the whole lines of its start and its end.
pub fn excerpt(path: &Path, most: u64, known_secrets: &[String]) -> io::Result<String> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut part = |start: u64, length: u64| -> io::Result<String> {
        let mut bytes = Vec::new();
        file.seek(SeekFrom::Start(start))?;
        (&file).take(length).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    let text = if size <= most {
        part(0, size)?
    } else {
        let (head, tail) = (part(0, most / 2)?, part(size - most / 2, most / 2)?);
        let ends = ['\n', '\r'];
        format!(
            "{}\n[...]\n{}",
            head.rsplit_once(ends).unwrap_or_default().0,
            tail.split_once(ends).unwrap_or_default().1
        )
    };
    let text = known_secrets.iter().fold(text, |text, secret| text.replace(secret, secrets::MASK));
    Ok(secrets::mask(&text).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_whole_lines_of_both_ends_and_no_secret() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, format!("+ HF_TOKEN=hush\n{}\nusing open-sesame\n", "x".repeat(1000))).unwrap();
        assert_eq!(excerpt(file.path(), 60, &["open-sesame".into()]).unwrap(), "+ HF_TOKEN=***\n[...]\nusing ***\n");
    }
}
