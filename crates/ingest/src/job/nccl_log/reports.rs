//! What a job's processes reported, each line under the process that wrote it.

use std::collections::BTreeSet;

use busbw_model::{
    ConnectError, EventKind, FrameworkEvent, JobEvent, LogTime, Moment, Observations, Origin, ProcessFailure, Progress,
    Role, Sighting, Source, Wording, first_bytes, job::Job, place::SilentPeer,
};

use super::{
    exits::{self, Exits},
    failures::{self, Sign},
    launches::Launches,
    tracebacks::{Kind, Tracebacks},
    watchdog::Watchdog,
};
use crate::{
    paste::stamp,
    reader::Line,
    text::{address_in, after, leading_number, number_after},
};

/// Further wordings in one file are counted together, so that a log of any length takes bounded room.
const MOST_WORDINGS: usize = 200;
/// A logger's stamp stands within this many bytes of a message's start.
const STAMP_REACH: usize = 96;

#[derive(Default)]
pub struct Reports {
    pub events: Observations<JobEvent>,
    /// They count only in a file that turns out to be a job's output.
    pub logged_errors: Observations<JobEvent>,
    pub launches: Launches,
    silent_peers: Observations<SilentPeer>,
    wordings: BTreeSet<Wording>,
    tracebacks: Tracebacks,
    exits: Exits,
    watchdog: Watchdog,
    /// The NCCL error of PyTorch's that the next lines may continue. Those often lack its prefix.
    nccl_error: Option<Sighting>,
    /// The line that was `Last error:`.
    last_error: Option<u32>,
    /// The first task that srun reports as killed by itself. Only later lines may show that tasks are ranks.
    killed_task: Option<(u32, Sighting, Source)>,
}

impl Reports {
    /// The first limit that has been reached, and what it counts.
    pub fn limit_reached(&self) -> Option<(usize, &'static str)> {
        let of_events =
            (self.events.len() > JobEvent::MOST_ENTRIES).then_some((JobEvent::MOST_ENTRIES, "different messages"));
        let of_parts = self.watchdog.limit_reached().or(self.exits.limit_reached()).or(self.launches.limit_reached());
        of_parts.or(self.tracebacks.limit_reached()).or(of_events)
    }

    /// Takes the line if it belongs to a longer record and is no message of its own, as the code in a traceback.
    pub fn take_part(&mut self, line: &Line<'_>, progress: &mut Observations<Progress>) -> bool {
        match failures::data_bar_is_full(line.text) {
            Some(true) => progress.forget(|&sign| sign == Progress::PreparingData),
            Some(false) => progress.record_sighting(Progress::PreparingData, at(line), || line.source()),
            None => {}
        }
        let text = line.text.trim_start();
        if text == "Last error:" {
            self.last_error = Some(line.number);
            return true;
        }
        text.starts_with("raise ")
            || self.exits.take_field(line, &mut self.launches)
            || self.tracebacks.take(line, || origin(line))
    }

    /// Records an event whose writer is known better than its prefix tells.
    pub fn record_from(&mut self, event: JobEvent, line: &Line<'_>, origin: Origin) {
        let is_of_any_program = matches!(event, JobEvent::Framework(_) | JobEvent::Failed(_));
        if event == JobEvent::Harmless || is_of_any_program && is_from_kernel(line) {
            return;
        }
        let may_end_traceback = event.role() != Role::Remark && !line.text.contains("NCCL WARN");
        let traceback = may_end_traceback.then(|| self.tracebacks.close(&origin)).flatten();
        let event = match (event, traceback.as_ref().map(|it| it.kind)) {
            (JobEvent::Failed(ProcessFailure::Mistake | ProcessFailure::Exception), Some(Kind::Chained)) => return,
            (JobEvent::Failed(ProcessFailure::Mistake | ProcessFailure::Exception), Some(Kind::Tolerated)) => {
                return self.log_error(line, origin);
            }
            _ => self.exits.as_slurm_means(event, line.text),
        };
        let sighting = self.within_nccl_error(line, sighting(line, origin));
        self.watchdog.read(line, &sighting);
        self.launches.note_writer(line, &sighting.origin);
        self.launches.read_end_of_tasks(line.text);
        if let Some(peer) = silent_peer(event, line.text) {
            self.silent_peers.record_sighting(peer, sighting.clone(), || line.source());
        }
        let Some(sighting) = self.exits.keep(event, line, sighting, &mut self.launches) else { return };
        for origin in exits::subjects(event, line.text).unwrap_or_else(|| vec![sighting.origin.clone()]) {
            self.events.record_sighting(event, Sighting { origin, ..sighting.clone() }, || line.source());
        }
        if event == FrameworkEvent::Killed.into() && self.killed_task.is_none() {
            let task = after(line.text, "srun: error: ").and_then(|rest| number_after(rest, ": task "));
            self.killed_task = task.map(|task| (task, sighting.clone(), line.source()));
        }
        if let Some(own_code) = traceback.and_then(|it| it.own_code) {
            self.events.trace_to(event, sighting.origin, own_code);
        }
    }

    pub fn unknown_warning(&mut self, message: &str) -> JobEvent {
        let wording = failures::wording(message);
        if self.wordings.len() < MOST_WORDINGS {
            self.wordings.insert(wording);
        }
        JobEvent::UnknownWarning(if self.wordings.contains(&wording) { wording } else { Wording::OTHERS })
    }

    /// Reads a line that belongs to no known format and holds no known error.
    pub fn read(&mut self, line: &Line<'_>, progress: &mut Observations<Progress>) -> bool {
        if self.launches.read_start(line) {
            return true;
        }
        let sign = failures::classify(line.text.trim_start());
        if sign.is_none() && !self.tracebacks.is_any_open(line) || is_from_kernel(line) {
            return false;
        }
        let origin = origin(line);
        let is_in_traceback = self.tracebacks.is_open(&origin);
        // Without a traceback or a rank, the name of an exception may only be part of a log message.
        let exception = match (is_in_traceback || origin.rank.is_some()) && failures::is_mistake(line.text) {
            true => JobEvent::Failed(ProcessFailure::Mistake),
            false => JobEvent::Failed(ProcessFailure::Exception),
        };
        match sign {
            Some(Sign::Failure(ProcessFailure::Exception)) => self.record_from(exception, line, origin),
            Some(Sign::Failure(failure)) => self.record_from(JobEvent::Failed(failure), line, origin),
            _ if is_in_traceback && failures::ends_traceback(line.text) => self.record_from(exception, line, origin),
            Some(Sign::LoggedError) => self.log_error(line, origin),
            Some(Sign::Step) => {
                progress.forget(|&sign| sign == Progress::PreparingData);
                progress.record_sighting(Progress::Step, at(line), || line.source());
            }
            None => {}
        }
        true
    }

    /// Ends the records that are still open. A traceback that was cut off is a failure all the same.
    pub fn close(&mut self, job: &mut Job) {
        for (origin, traceback) in self.tracebacks.cut_off().filter(|(_, it)| it.kind != Kind::Tolerated) {
            let moment = Moment { line: traceback.start.line, time: traceback.start.time };
            let sighting = Sighting { origin, moment, sequence: None };
            self.events.record_sighting(JobEvent::Failed(ProcessFailure::Exit), sighting, || traceback.start);
        }
        for exit in self.exits.finish() {
            self.events.record_sighting(exit.event, exit.sighting, || exit.source);
        }
        if let Some((task, mut sighting, source)) = self.killed_task.take().filter(|_| self.launches.are_tasks_ranks())
        {
            sighting.origin.rank = Some(task);
            self.events.record_sighting(FrameworkEvent::Killed.into(), sighting, || source);
        }
        std::mem::take(&mut self.watchdog).finish(job);
        job.silent_peers = std::mem::take(&mut self.silent_peers);
        // A progress bar alone makes no job of a file.
        if self.events.is_empty() {
            job.progress.forget(|&sign| sign == Progress::PreparingData);
        }
    }

    fn log_error(&mut self, line: &Line<'_>, origin: Origin) {
        let event = self.unknown_warning(line.text);
        self.logged_errors.record_sighting(event, sighting(line, origin), || line.source());
    }

    /// Gives the result's name and the `Last error:` under an NCCL error the process and the time of that error.
    fn within_nccl_error(&mut self, line: &Line<'_>, mut own: Sighting) -> Sighting {
        /// From the error, past the result's name and the heading, and a blank line.
        const REACH: u32 = 4;
        if line.text.contains("NCCL error") {
            self.nccl_error = Some(own.clone());
        } else if let Some(error) = &self.nccl_error
            && error.moment.line.is_some_and(|first| line.number.saturating_sub(first) <= REACH)
            && (line.text.starts_with("nccl") || self.last_error.is_some_and(|heading| heading + 1 == line.number))
            && own.origin.rank.is_none()
            && own.origin.pid.is_none()
            && own.origin.host == error.origin.host
        {
            (own.origin, own.moment.time) = (error.origin.clone(), own.moment.time.or(error.moment.time));
        }
        own
    }
}

/// The writer of a line, as its prefix names it.
pub fn origin(line: &Line<'_>) -> Origin {
    Origin { host: line.host.cloned(), rank: stamp::rank(line.prefix), pid: stamp::pid(line.prefix) }
}

fn silent_peer(event: JobEvent, text: &str) -> Option<SilentPeer> {
    let address = match event {
        JobEvent::RETRIES_EXCEEDED => address_in(after(text, "from peer ")?),
        JobEvent::ConnectFailed { error: ConnectError::TimedOut | ConnectError::NoRoute, to } => to,
        _ => None,
    };
    address.map(SilentPeer)
}

fn at(line: &Line<'_>) -> Sighting {
    Sighting { moment: Moment { line: Some(line.number), time: None }, ..Sighting::default() }
}

fn sighting(line: &Line<'_>, origin: Origin) -> Sighting {
    let time = stamp::time(line.prefix).or_else(|| stamp::time(first_bytes(line.text, STAMP_REACH)));
    let time = time.or_else(|| stamp::time(after(line.text, " CANCELLED AT ")?));
    let sequence = after(line.text, "SeqNum=").and_then(leading_number);
    Sighting { origin, moment: Moment { line: Some(line.number), time }, sequence }
}

/// The kernel logs the end of any process, and most are no part of a job.
fn is_from_kernel(line: &Line<'_>) -> bool {
    line.prefix.contains("kern") || matches!(stamp::time(line.prefix), Some(LogTime::SinceBoot(_)))
}
