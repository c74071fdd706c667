//! The figures in the lines of PyTorch's watchdog: which call timed out, in which group, and each rank's counts.

use std::{collections::BTreeMap, time::Duration};

use busbw_model::{
    LogTime, Origin, Sighting, Source,
    job::Job,
    wait::{Call, Group, Tally, Wait},
};

use crate::{
    reader::Line,
    text::{after, leading_number, number_after},
};

/// Several for each rank of the largest job.
const MOST_WAITS: usize = 1 << 18;

#[derive(Default)]
pub struct Watchdog {
    /// By the rank's numbers in the job and in its group, and by the call's. A process prints each several times.
    waits: BTreeMap<(Option<u32>, Option<u32>, u64), Vec<Wait>>,
    count: usize,
    /// The line, the rank and its number in the group, where a paste has broken a timeout's line before its figures.
    broken_off: Option<(u32, Option<u32>, Option<u32>)>,
    tallies: BTreeMap<(u32, Group), Tally>,
    /// When each rank first timed out in this attempt.
    first_timeouts: BTreeMap<u32, LogTime>,
}

impl Watchdog {
    /// The limit that has been reached, if any, and what it counts.
    pub fn limit_reached(&self) -> Option<(usize, &'static str)> {
        (self.count.max(self.tallies.len()) >= MOST_WAITS).then_some((MOST_WAITS, "reports of watchdogs"))
    }

    pub fn read(&mut self, line: &Line<'_>, sighting: &Sighting) {
        let (text, origin, time) = (line.text, &sighting.origin, sighting.moment.time);
        let source = || Source { time, ..line.source() };
        if self.limit_reached().is_some() {
            return;
        }
        let broken_off = self.broken_off.take().filter(|(number, ..)| line.number.abs_diff(*number) <= 2);
        let member = |before: &str| leading_number(before.rsplit_once("[Rank ")?.1);
        if let Some((before, work)) = text.split_once("timeout: WorkNCCL(") {
            self.timeout(work, member(before), sighting, source);
        } else if text.ends_with("operation timeout:") {
            self.broken_off = Some((line.number, origin.rank, member(text)));
        } else if let Some(((_, rank, member), work)) = broken_off.zip(text.trim_start().strip_prefix("WorkNCCL(")) {
            self.timeout(
                work,
                member,
                &Sighting { origin: Origin { rank, ..origin.clone() }, ..sighting.clone() },
                source,
            );
        } else if text.contains("dump signal") {
            // Only the world group listens for the signal, so the rank in the line is the job's.
            let rank = origin.rank.or_else(|| number_after(text, " Rank "));
            rank.and_then(|rank| self.tally(text, rank, Group::World, source));
        } else {
            self.status(text, origin, source);
        }
    }

    pub fn finish(self, job: &mut Job) {
        job.waits.extend(self.waits.into_values().flatten());
        job.tallies.extend(self.tallies.into_values());
    }

    fn timeout(
        &mut self,
        work: &str,
        member: Option<u32>,
        Sighting { origin, moment, .. }: &Sighting,
        source: impl Fn() -> Source,
    ) -> Option<()> {
        let number = |label| leading_number::<u64>(after(work, label)?);
        let operation = after(work, "OpType=")?.split_once([',', ')']).filter(|(name, _)| name.len() < 40)?.0;
        let call = Call { operation: operation.into(), elements: number("NumelIn=").zip(number("NumelOut=")) };

        let sequence = number("SeqNum=")?;
        let timeout = number("Timeout(ms)=").map(Duration::from_millis);
        if let (Some(rank), Some(time), Some(timeout)) = (origin.rank, moment.time, timeout) {
            self.forget_earlier_attempt(rank, time, timeout);
        }
        let known = self.waits.entry((origin.rank, member, sequence)).or_default();
        // More than a few are those of many groups or jobs, which nothing here tells apart.
        if known.len() < 8 && known.iter().all(|wait| wait.call != call) {
            known.push(Wait { origin: origin.clone(), group: None, member, sequence, call, timeout, source: source() });
            self.count += 1;
        }
        Some(())
    }

    /// A launcher that restarts a job goes on in the same log. A rank ends at its timeout, so a much later one is of a new start.
    fn forget_earlier_attempt(&mut self, rank: u32, now: LogTime, timeout: Duration) {
        let is_older = |time: Option<LogTime>, limit| {
            time.and_then(|time| now.since(time)).is_some_and(|age| age.unsigned_abs() > limit)
        };
        if is_older(Some(*self.first_timeouts.entry(rank).or_insert(now)), timeout) {
            self.waits.values_mut().for_each(|waits| waits.retain(|wait| !is_older(wait.source.time, timeout / 2)));
            self.waits.retain(|_, waits| !waits.is_empty());
            self.tallies.retain(|_, tally| !is_older(tally.source.time, timeout / 2));
            self.first_timeouts = [(rank, now)].into();
        }
    }

    /// The line after a timeout or an error names its group.
    fn status(&mut self, text: &str, origin: &Origin, source: impl Fn() -> Source) -> Option<()> {
        let found = after(text, "[PG ")?;
        let (label, rest) = after(found, "PG GUID ").unwrap_or(found).split_once(" Rank ")?;
        let (member, group) = (leading_number(rest)?, group(label)?);
        let sequence =
            ["work: ", "sequence id: "].into_iter().filter_map(|label| Some((rest.find(label)?, label))).min();
        let sequence = leading_number(after(rest, sequence?.1)?)?;
        if let Some(wait) = self.waits.get_mut(&(origin.rank, Some(member), sequence)).and_then(|it| it.last_mut()) {
            wait.group.get_or_insert_with(|| group.clone());
        }
        let rank = origin.rank.or((group == Group::World).then_some(member))?;
        self.tally(text, rank, group, source)
    }

    fn tally(&mut self, text: &str, rank: u32, group: Group, source: impl Fn() -> Source) -> Option<()> {
        let count = |label| Some(leading_number(after(after(text, label)?, "work: ")?));
        let (enqueued, completed) = (count("ast enqueued ")?, count("ast completed ")?);
        let tally = || Tally { rank, group: group.clone(), enqueued, completed, source: source() };
        self.tallies.entry((rank, group.clone())).or_insert_with(tally);
        Some(())
    }
}

/// From `0`, `3(tensor)` or a hash.
fn group(label: &str) -> Option<Group> {
    let (name, description) = label.split_once('(').unwrap_or((label, ""));
    let description = Some(description.trim_end_matches(')')).filter(|it| !["", "undefined"].contains(it));
    match name {
        "0" => Some(Group::World),
        _ if label.len() > 200 || name.contains(' ') => None,
        _ => Some(Group::Named { name: name.into(), description: description.map(Into::into) }),
    }
}
