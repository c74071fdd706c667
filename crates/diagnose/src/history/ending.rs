//! Which of the input's runs failed, and how. One input may hold the runs of many nights.

use busbw_model::{
    Cluster, FrameworkEvent, HostName, JobEvent, Measurement, Observation, Progress, Source,
    history::{Failure, FailureKind},
    machine::LinkFailure,
};
use itertools::Itertools;

use crate::finding::{Finding, Severity};

/// A line which shows that some run failed.
#[derive(Clone)]
pub struct Sign<'a> {
    kind: FailureKind,
    /// Of one run's signs, the lowest tells what happened: a deadline or an interruption causes errors of its own.
    order: u8,
    pub source: Source,
    pub host: Option<&'a HostName>,
}

pub struct Endings<'a> {
    runs: &'a [Measurement],
    signs: Vec<Sign<'a>>,
    is_one_recording: bool,
}

impl<'a> Endings<'a> {
    /// `findings` are the doctor's. A failure that the doctor takes for harmless is none.
    pub fn of(cluster: &'a Cluster, files: &'a [Cluster], findings: &[Finding]) -> Self {
        let is_broken = findings.iter().any(|finding| finding.severity == Severity::Error && finding.breaks);
        let signs = [cluster].into_iter().chain(files).filter(|_| is_broken).flat_map(signs);
        let signs = signs.sorted_by_key(|sign| (sign.order, sign.source.clone())).collect();
        let runs = &cluster.measurements[..];
        Self { runs, signs, is_one_recording: runs.iter().map(|run| (&run.source.file, run.started_at)).all_equal() }
    }

    pub fn failure_of(&self, run: &Measurement) -> Option<Failure> {
        let wrong_row = run.first_wrong_row();
        let wrong = wrong_row.or(run.failed_validation.as_ref()).map(|source| (FailureKind::WrongData, source));
        let told = || self.signs.iter().find(|sign| self.is_of(sign, run)).map(|sign| (sign.kind, &sign.source));
        // `timeout` and a scheduler end a stalled run without a word.
        let stops = run.breaks_off || !run.finished && (run.rows.is_empty() || run.by_busbw);
        let last_line = run.rows.last().map(|row| &row.source).or(run.ranks.last().map(|rank| &rank.source));
        let silent = stops.then(|| (FailureKind::Stall, last_line.unwrap_or(&run.source)));
        let (kind, source) = wrong.or_else(told).or(silent)?;
        Some(Failure { kind, quote: source.text.to_string(), is_cut_short: !run.finished })
    }

    /// The failures that came before any table: one for each file, or one for all if they are of one job.
    pub fn without_table(&self) -> impl Iterator<Item = (Failure, &Sign<'a>)> {
        let is_one_job = self.is_one_recording;
        let alone = self.signs.iter().filter(|sign| !self.runs.iter().any(|run| self.is_of(sign, run)));
        let failure =
            |sign: &Sign<'a>| Failure { kind: sign.kind, quote: sign.source.text.to_string(), is_cut_short: true };
        alone.unique_by(move |sign| (!is_one_job).then_some(&sign.source.file)).map(move |sign| (failure(sign), sign))
    }

    /// Whether all that the finding quotes belongs to other runs.
    pub fn is_about_others(&self, finding: &Finding, run: &Measurement) -> bool {
        let is_of_other = |source: &Source| match self.run_around(source) {
            Some(other) => !std::ptr::eq(other, run),
            None => !self.is_one_recording && self.signs.iter().any(|sign| sign.source.file == source.file),
        };
        let is_failure = finding.breaks && finding.is_symptom;
        // A cause in a file's first lines, such as a variable, holds for all of that file's runs.
        let is_elsewhere = |source: &Source| (is_failure || source.file != run.source.file) && is_of_other(source);
        !finding.evidence.is_empty() && finding.evidence.iter().all(is_elsewhere)
    }

    fn is_of(&self, sign: &Sign<'_>, run: &Measurement) -> bool {
        match self.run_around(&sign.source) {
            Some(around) => std::ptr::eq(around, run),
            None => !run.finished && (self.is_one_recording || sign.source.file == run.source.file),
        }
    }

    /// The run in whose part of a file a line stands.
    fn run_around(&self, source: &Source) -> Option<&'a Measurement> {
        let mut in_file = self.runs.iter().filter(|run| run.source.file == source.file);
        if source.line.is_none() {
            return in_file.find(|run| run.rows.iter().any(|row| row.source == *source));
        }
        in_file.clone().rfind(|run| run.source.line <= source.line).or(in_file.next())
    }
}

fn signs(cluster: &Cluster) -> Vec<Sign<'_>> {
    use FailureKind::{Crash, Stall, WrongData};
    let mut signs = Vec::new();
    // A repeated event keeps only its last line's number, which places it only if there is one file.
    let is_one_file = cluster.inputs.iter().map(|input| &input.file).all_equal();
    let lines = |seen: &Observation| {
        let last = (is_one_file && seen.count > 1).then(|| Source { line: seen.last.line, ..seen.first.clone() });
        [seen.first.clone()].into_iter().chain(last)
    };
    for machine in &cluster.hosts {
        let host = machine.name.as_ref();
        for (event, seen) in machine.job_events.iter() {
            let (kind, order) = match event {
                JobEvent::WrongData | JobEvent::PeerDataWrong => (WrongData, 0),
                JobEvent::Timeout => (Stall, 1),
                JobEvent::Framework(FrameworkEvent::TimeLimit) => (Stall, 3),
                JobEvent::Failed(_) => (Crash, 4),
                _ if event.is_fatal() => (Crash, 2),
                _ => continue,
            };
            signs.extend(lines(seen).map(|source| Sign { kind, order, source, host }));
        }
        let corrupted = machine.link_tests.iter().filter(|test| test.failure == Some(LinkFailure::WrongData));
        signs.extend(corrupted.map(|test| Sign { kind: WrongData, order: 0, source: test.source.clone(), host }));
    }
    let interruptions = [false, true].map(|had_results| (Progress::Interrupted { had_results }, 3));
    for (progress, order) in interruptions.into_iter().chain([(Progress::NoFirstResult, 5)]) {
        let seen = cluster.job.progress.of_kind(progress);
        signs.extend(seen.flat_map(lines).map(|source| Sign { kind: Stall, order, source, host: None }));
    }
    signs
}
