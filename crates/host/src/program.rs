//! Runs another program, such as a launcher, to its end or to a deadline.

use std::{
    io::{self, Read},
    os::unix::process::CommandExt,
    process::{Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};

use crate::child::wait_for;

/// How long a launcher gets to stop its ranks, and its pipes to drain.
const GRACE: Duration = Duration::from_secs(3);

/// What is kept of each stream. The rest is read and dropped, so that the program never blocks.
const MOST_OUTPUT: u64 = 512 << 20;

#[derive(Debug)]
pub struct Ended {
    /// `None` if it was stopped at the deadline.
    pub status: Option<ExitStatus>,
    pub stdout: String,
    pub stderr: String,
}

/// The program gets a process group of its own, all of which is ended at the deadline.
/// If busbw dies first, the program itself is told to stop.
pub fn run(command: Command, limit: Duration) -> io::Result<Ended> {
    run_on(Stdio::null(), command, limit)
}

/// As [`run`], with something on standard input.
pub fn run_on(input: Stdio, mut command: Command, limit: Duration) -> io::Result<Ended> {
    command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    #[allow(unsafe_code)]
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?));
    }
    let mut child = command.spawn()?;
    let (stdout, stderr) = (child.stdout.take().map(drain), child.stderr.take().map(drain));
    let group = Pid::from_child(&child);
    let status = wait_for(&mut child, limit)?;
    if status.is_none() {
        for signal in [Signal::TERM, Signal::KILL] {
            // The group may be gone already.
            let _ = kill_process_group(group, signal);
            wait_for(&mut child, GRACE)?;
        }
    }
    let text = |stream: Option<Receiver<Vec<u8>>>| {
        String::from_utf8_lossy(&stream.and_then(|it| it.recv_timeout(GRACE).ok()).unwrap_or_default()).into_owned()
    };
    Ok(Ended { status, stdout: text(stdout), stderr: text(stderr) })
}

impl Ended {
    /// The end of what it wrote to stderr, on one line.
    pub fn last_words(&self) -> String {
        let lines: Vec<_> =
            self.stderr.lines().map(str::trim).filter(|line| line.chars().any(char::is_alphanumeric)).collect();
        let words = lines[lines.len().saturating_sub(4)..].join(" ");
        if words.is_empty() {
            self.status.map_or_else(|| "no message".into(), |status| status.to_string())
        } else {
            busbw_model::secrets::mask(&words).into_owned()
        }
    }
}

fn drain(mut stream: impl Read + Send + 'static) -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = Vec::new();
        // What arrived before an error is still worth having.
        let _ = stream
            .by_ref()
            .take(MOST_OUTPUT)
            .read_to_end(&mut bytes)
            .and_then(|_| io::copy(&mut stream, &mut io::sink()));
        sender.send(bytes)
    });
    receiver
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_ends_the_whole_group_and_keeps_its_output() {
        let mut command = Command::new("sh");
        command.args(["-c", "echo so far; sleep 600 & wait"]);
        let ended = run(command, Duration::from_secs(1)).unwrap();
        // The output arrives only once the grandchild has let go of the pipe.
        assert_eq!((ended.status, &*ended.stdout), (None, "so far\n"));
    }
}
