//! `py-spy dump`, as text and with `--json`. Only each process's main thread is kept, and never its command line.

use busbw_model::{
    Origin, Source,
    snapshot::{Frame, Snapshots, Stack, ThreadState},
};
use busbw_stored::processes::{StackFrame, StackSample};
use itertools::Itertools;
use serde::Deserialize;

use crate::{
    printable,
    reader::{Claim, Found, Json, Line, Reader, claim},
    text::{number_after, pattern},
};

const FORMAT: &str = "py-spy";
const MAIN_THREAD: &str = "MainThread";

/// Python stops a recursion at 1,000 frames.
const MOST_FRAMES: usize = 4000;

#[derive(Default)]
pub struct Dumps {
    stacks: Vec<Stack>,
    /// From the heading of the dump at hand, until its main thread has come.
    pid: Option<u32>,
    thread: Thread,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Thread {
    #[default]
    None,
    Main,
    Other,
}

impl Reader for Dumps {
    fn read(&mut self, line: &Line<'_>) -> Claim {
        let text = line.text.trim();
        claim(if text.starts_with("Process ") {
            self.process(text)
        } else if text.starts_with("Thread ") {
            self.thread(text, line)
        } else if self.thread == Thread::None {
            (self.pid.is_some() && text.starts_with("Python v")).then_some(())
        } else {
            self.frame(text, line)
        })
    }

    fn finish(mut self: Box<Self>) -> Vec<Found> {
        self.stacks.retain(|stack| !stack.frames.is_empty());
        super::found(FORMAT, Snapshots { stacks: self.stacks, ..Snapshots::default() }).into_iter().collect()
    }
}

impl Dumps {
    fn process(&mut self, text: &str) -> Option<()> {
        self.pid = Some(pattern!(r"^Process (\d+): ").captures(text)?[1].parse().ok()?);
        self.thread = Thread::None;
        Some(())
    }

    /// On Linux a main thread has its process's number, which stands in where the heading was left out.
    fn thread(&mut self, text: &str, line: &Line<'_>) -> Option<()> {
        let heading = pattern!(r#"^Thread (\w+) \((idle|active|active\+gil)\)(?:: "(.*)")?$"#).captures(text)?;
        let id = heading[1].parse().ok();
        let is_main = heading.get(3).is_some_and(|name| name.as_str() == MAIN_THREAD) || id.is_some() && id == self.pid;
        self.thread = if is_main { Thread::Main } else { Thread::Other };
        if is_main {
            let pid = self.pid.take().or(id).or_else(|| number_after(line.command?, "--pid"));
            let state = state(&heading[2] != "idle", heading[2].ends_with("gil"));
            // A rank in the prefix is that of whatever ran py-spy.
            let origin = Origin { pid, rank: None, host: line.host.cloned() };
            self.stacks.push(Stack { origin, state, frames: Vec::new(), source: line.source() });
        }
        Some(())
    }

    /// What `--locals` prints lies between the frames, so a line of another shape does not end them.
    fn frame(&mut self, text: &str, line: &Line<'_>) -> Option<()> {
        text.strip_suffix(')').filter(|_| !text.contains(": "))?;
        let shape = pattern!(r"^(.+) \(((?:<frozen )?[^ ()]*(?:\.[a-z]+[.0-9]*|>)|[^()]*\.py)(?::(\d+))?\)$");
        let parts = shape.captures(text)?;
        if let Some(stack) =
            self.stacks.last_mut().filter(|it| self.thread == Thread::Main && it.frames.len() < MOST_FRAMES)
        {
            if stack.frames.is_empty() {
                stack.source = line.source();
            }
            let line = parts.get(3).and_then(|number| number.as_str().parse().ok());
            stack.frames.push(Frame { function: parts[1].into(), file: parts[2].into(), line });
        }
        Some(())
    }
}

#[derive(Deserialize)]
struct JsonThread {
    pid: u32,
    thread_name: Option<String>,
    os_thread_id: Option<u64>,
    active: bool,
    owns_gil: bool,
    frames: Vec<JsonFrame>,
}

#[derive(Deserialize)]
struct JsonFrame {
    name: String,
    filename: String,
    line: i64,
}

impl JsonThread {
    fn is_main(&self) -> bool {
        self.thread_name.as_deref() == Some(MAIN_THREAD) || self.os_thread_id == Some(self.pid.into())
    }

    fn sample(self) -> StackSample {
        let frame =
            |it: JsonFrame| StackFrame { function: it.name, file: it.filename, line: it.line.try_into().unwrap_or(0) };
        StackSample {
            is_on_cpu: self.active,
            holds_gil: self.owns_gil,
            frames: self.frames.into_iter().map(frame).collect(),
        }
    }
}

/// The main thread in what `py-spy dump --json` printed.
pub fn main_thread(json: &str) -> Option<StackSample> {
    serde_json::from_str::<Vec<JsonThread>>(json).ok()?.into_iter().find(JsonThread::is_main).map(JsonThread::sample)
}

pub(super) fn read_json(json: &Json<'_>) -> Option<Found> {
    let threads = json.value.as_array()?.iter().map_while(|thread| JsonThread::deserialize(thread).ok());
    let stack = |thread: JsonThread| {
        stack(Origin { pid: Some(thread.pid), ..Origin::default() }, &thread.sample(), |quote| json.source_at(0, quote))
    };
    let stacks = threads.filter(JsonThread::is_main).filter_map(stack).collect_vec();
    super::found(FORMAT, Snapshots { stacks, ..Snapshots::default() })
}

pub(super) fn stack(origin: Origin, sample: &StackSample, source: impl Fn(&str) -> Source) -> Option<Stack> {
    let frame = |it: &StackFrame| Frame {
        function: printable(&it.function).into(),
        file: printable(&it.file).into(),
        line: Some(it.line).filter(|&line| line > 0),
    };
    let frames = sample.frames.iter().take(MOST_FRAMES).map(frame).collect_vec();
    let StackFrame { function, file, line } = sample.frames.first()?;
    let source = source(&format!("process {}: {function} ({file}:{line})", origin.pid?));
    Some(Stack { origin, state: state(sample.is_on_cpu, sample.holds_gil), frames, source })
}

fn state(is_on_cpu: bool, holds_gil: bool) -> ThreadState {
    match (is_on_cpu, holds_gil) {
        (false, _) => ThreadState::Idle,
        (true, false) => ThreadState::InNativeCode,
        (true, true) => ThreadState::InPython,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::read_text;

    const DUMP: &str = r#"Process 452: python3 -u train.py --hub-token hush
Python v3.11.7 (/usr/bin/python3.11)

Thread 470 (idle): "Thread-1 (_pin_memory_loop)"
    wait (threading.py:331)
Thread 452 (active+gil): "MainThread"
    clock_nanosleep (libc.so.6)
    load (data.py:5)
        Arguments:
            shape: Size (a.b)
    _run (<frozen runpy>:88)
    <module> (train.py:10)
Thread 471 (idle)
    select (selectors.py:415)
"#;

    fn frames(stack: &Stack) -> String {
        stack.frames.iter().map(|it| format!("{} {} {}", it.function, it.file, it.line.unwrap_or(0))).join(", ")
    }

    #[test]
    fn the_main_thread_is_kept_with_its_process_and_host() {
        let prefixed = DUMP.lines().map(|line| format!("gpu02: {line}\n")).join("");
        let without_heading = format!("me@gpu02:~$ py-spy dump -p 452\n{}", &DUMP[DUMP.find("Thread").unwrap()..]);
        for paste in [prefixed, without_heading] {
            let cluster = read_text("paste", &paste);
            let stack = cluster.job.snapshots.stacks.iter().exactly_one().unwrap();
            let expected = "clock_nanosleep libc.so.6 0, load data.py 5, _run <frozen runpy> 88, <module> train.py 10";
            assert_eq!(frames(stack), expected);
            let host = stack.origin.host.as_ref().map(ToString::to_string);
            assert_eq!(
                (host.as_deref(), stack.origin.pid, stack.state),
                (Some("gpu02"), Some(452), ThreadState::InPython)
            );
            assert!(!format!("{cluster:?}").contains("hush"));
        }
    }

    #[test]
    fn json_dumps_may_follow_each_other() {
        let thread = |pid: u32, id: u32| {
            serde_json::json!({"pid": pid, "thread_id": 1, "thread_name": null, "os_thread_id": id, "active": true,
                "owns_gil": false, "frames": [{"name": "step", "filename": "/home/me/t.py", "line": id}]})
        };
        let paste =
            [7, 8].map(|pid| format!("{:#}\n", serde_json::json!([thread(pid, 99), thread(pid, pid)]))).concat();
        let stacks = read_text("paste", &paste).job.snapshots.stacks;
        assert_eq!(stacks.iter().map(frames).collect_vec(), ["step /home/me/t.py 7", "step /home/me/t.py 8"]);
        assert_eq!((stacks[1].origin.pid, stacks[1].state), (Some(8), ThreadState::InNativeCode));
    }

    #[test]
    fn a_debugger_s_threads_are_no_dump() {
        let paste = "Thread 1 (Thread 0x7f (LWP 452) \"python\"):\n#0  0x7f in poll () from libc.so.6\n";
        assert!(read_text("paste", paste).job.snapshots.is_empty());
    }
}
