//! Reaches every node of a Slurm job, each through a step of its own, so that a dead node fails alone.

use std::{
    env, fmt, io,
    path::Path,
    process::Command,
    str::FromStr,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use busbw_host::{
    program::{self, Ended},
    ranks::{RunningJob, logs, within},
};
use busbw_model::hostlist;
use busbw_stored::processes::ProcessRecord;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    JobError, Request,
    files::{File, Folder},
    node,
};
use crate::cluster::{Host, Launcher};

const CONTROLLER_LIMIT: Duration = Duration::from_secs(30);
const STEPS_AT_ONCE: usize = 64;
/// RAS reports on the whole job from any node. The second is for a first that is dead.
const NODES_ASKED_FOR_RAS: usize = 2;

/// What srun says of a node that does not answer it.
const UNREACHABLE: [&str; 5] = [
    "Communication connection failure",
    "Node failure",
    "Socket timed out",
    "No route to host",
    "Connection timed out",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlurmJob {
    /// As `squeue` shows it: `123`, or `123_4` in an array.
    id: String,
    step: Option<u32>,
}

impl FromStr for SlurmJob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (id, step) = text.split_once('.').map_or((text, None), |(id, step)| (id, Some(step)));
        let is_id = id.splitn(2, '_').all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()));
        let step = step.map(str::parse).transpose().ok().filter(|_| is_id);
        Ok(Self {
            id: id.to_owned(),
            step: step.ok_or("give a job as squeue shows it, such as 123, or a step: 123.0")?,
        })
    }
}

impl fmt::Display for SlurmJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.id)
    }
}

impl SlurmJob {
    /// Of several steps, the one in which PyTorch runs is meant.
    pub(super) fn on_this_node(&self) -> io::Result<Option<RunningJob>> {
        let step = |job: &RunningJob| job.variable("SLURM_STEP_ID")?.parse::<u32>().ok();
        let is_meant = |job: &RunningJob| {
            job.variable("SLURM_JOB_ID") == Some(&self.id) && self.step.is_none_or(|wanted| step(job) == Some(wanted))
        };
        let mut jobs = RunningJob::all().into_iter().filter(is_meant).max_set_by_key(RunningJob::has_process_group);
        if jobs.len() > 1 {
            let steps = jobs.iter().filter_map(step).unique().map(|step| format!("{self}.{step}")).join(" or ");
            let choice = format!("give --slurm {steps}, or run `busbw job` on the node");
            return Err(io::Error::other(format!("{} sets of ranks run there; {choice}", jobs.len())));
        }
        Ok(jobs.pop())
    }
}

/// What `scontrol show job` prints.
struct Description(String);

impl Description {
    fn of(job: &SlurmJob) -> Result<Self, JobError> {
        let mut command = Command::new("scontrol");
        command.args(["show", "job", &job.id]);
        let ended = program::run(command, CONTROLLER_LIMIT)
            .map_err(|error| JobError::Slurm(format!("scontrol: {error}; run this where Slurm's commands work")))?;
        let description = Self(ended.stdout.clone());
        Err(JobError::Slurm(match description.word("JobState") {
            _ if ended.stdout.lines().filter(|line| line.starts_with("JobId=")).count() > 1 => {
                format!("job {job} has several parts; give one, as `squeue` lists them")
            }
            Some("RUNNING") => return Ok(description),
            Some(state) => format!("job {job} is {state}; for one that has ended, give its logs: `busbw FOLDER`"),
            None => format!("Slurm shows no job {job} ({}); `squeue --me` lists yours", ended.last_words()),
        }))
    }

    fn word(&self, key: &str) -> Option<&str> {
        let words =
            self.0.lines().filter(|line| !line.contains("JobName=") || key == "JobId").flat_map(str::split_whitespace);
        { words }.find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    /// A path has a line of its own, and may hold spaces.
    fn logs(&self) -> Vec<&Path> {
        let path = |line| ["StdOut=", "StdErr="].iter().find_map(|key| str::trim(line).strip_prefix(key));
        self.0.lines().filter_map(path).unique().map(Path::new).collect()
    }
}

pub(super) fn gather(job: &SlurmJob, request: &Request, folder: &Folder) -> Result<(), JobError> {
    let description = Description::of(job)?;
    let names = hostlist::expand(description.word("NodeList").unwrap_or_default()).unwrap_or_default();
    let hosts: Vec<Host> = names.iter().map(|name| name.parse()).try_collect().map_err(JobError::Slurm)?;
    // A task of an array has a number of its own, which is the one that srun and its processes know.
    let job = SlurmJob {
        id: description.word("JobId").unwrap_or(&job.id).parse::<SlurmJob>().map_err(JobError::Slurm)?.id,
        ..*job
    };

    let next = AtomicUsize::new(0);
    let take_turns = || {
        let mut failures = Vec::new();
        loop {
            let position = next.fetch_add(1, Ordering::Relaxed);
            let Some(host) = hosts.get(position) else { return Ok(failures) };
            match ask(&job, host, Request { ras: request.ras && position < NODES_ASKED_FOR_RAS, ..*request }) {
                Ok(files) => folder.add_node(host.as_str(), files)?,
                Err(record) => failures.push(*record),
            }
        }
    };
    let failures: Vec<_> = thread::scope(|scope| {
        let threads = hosts.iter().take(STEPS_AT_ONCE).map(|_| scope.spawn(take_turns)).collect_vec();
        threads.into_iter().filter_map(|thread| thread.join().ok()).flatten_ok().collect::<Result<_, JobError>>()
    })?;
    if failures.len() == hosts.len() {
        let why = failures.first().and_then(|record| record.no_answer.as_deref()).unwrap_or("it has none");
        return Err(JobError::Slurm(format!("no node of job {job} could be read: {why}")));
    }
    failures.iter().try_for_each(|record| folder.add_node(&record.host, vec![File::json(node::RECORD, record)]))?;
    logs_of(&description).iter().try_for_each(|file| folder.add(file))
}

/// The node's files, or else a record of why there are none.
fn ask(job: &SlurmJob, host: &Host, request: Request) -> Result<Vec<File>, Box<ProcessRecord>> {
    let failed = |why: String, is_unreachable| {
        Box::new(ProcessRecord { no_answer: Some(why), is_unreachable, ..ProcessRecord::of_host(host.as_str()) })
    };
    let limit = node::LIMIT + request.watch;
    let start = || -> io::Result<(Launcher, Ended)> {
        let launcher: Launcher = format!("srun --jobid={job} --job-name=busbw").parse().map_err(io::Error::other)?;
        let input = tempfile::NamedTempFile::new()?;
        serde_json::to_writer(input.as_file(), &(job, request))?;
        let words = [env::current_exe()?.to_string_lossy().into_owned(), "worker".into(), node::WORKER.into()];
        let ended = launcher.start(host, &words, Some(input.path()), limit).map_err(io::Error::other)?;
        Ok((launcher, ended))
    };
    let (launcher, ended) = start().map_err(|error| failed(error.to_string(), false))?;
    let files = ended.stdout.lines().filter_map(File::of_line).collect_vec();
    if !files.is_empty() {
        return Ok(files);
    }
    let why = launcher.failure(&ended, limit).unwrap_or_else(|| "it gave nothing".into());
    let hint = if why.contains("execve") { "; put busbw on a file system that the nodes share" } else { "" };
    Err(failed(why + hint, is_unreachable(&ended)))
}

/// A step that Slurm itself holds back says nothing about the node.
fn is_unreachable(ended: &Ended) -> bool {
    let says = |words: &&str| ended.stderr.contains(*words);
    let is_held_back = ["step creation", "Unable to create step", "Unable to confirm allocation"].iter().any(says);
    !is_held_back && (ended.status.is_none() || UNREACHABLE.iter().any(says))
}

/// The batch script's output, if this machine can see it.
fn logs_of(description: &Description) -> Vec<File> {
    let is_continued = description.word("Restarts").is_some_and(|count| count != "0");
    let secrets = logs::secrets_among(
        &env::vars_os().flat_map(|(a, b)| a.into_string().ok().zip(b.into_string().ok())).collect(),
    );
    let read = |path: &Path| {
        let (name, path, secrets) = (path.file_name()?.to_string_lossy(), path.to_owned(), secrets.clone());
        let read = move || path.is_file().then(|| logs::excerpt(&path, node::LOG_BYTES, &secrets).ok())?;
        Some(File::new(&name, within(CONTROLLER_LIMIT, read)??).earlier_if(is_continued))
    };
    description.logs().into_iter().filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_s_number_can_be_nothing_else() {
        let read = |text: &str| text.parse::<SlurmJob>().ok().map(|job| (job.id, job.step));
        assert_eq!([read("12_3"), read("12.0")], [Some(("12_3".into(), None)), Some(("12".into(), Some(0)))]);
        assert!(["", "-1", "1 --x", "1_", "1.x", "1_2_3"].iter().all(|text| read(text).is_none()));
    }

    #[test]
    fn a_job_s_name_cannot_pose_as_a_field() {
        let text =
            "JobId=7 JobName=a NodeList=x\n  ReqNodeList=(null)\n  NodeList=n[1-2]\n  StdErr=/a b\n  StdOut=/a b\n";
        let description = Description(text.into());
        assert_eq!((description.word("JobId"), description.word("NodeList")), (Some("7"), Some("n[1-2]")));
        assert_eq!(description.logs(), [Path::new("/a b")]);
    }
}
