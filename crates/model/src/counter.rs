//! Error counters, which are judged by their growth over a series of readings.

use std::{collections::BTreeMap, time::Duration};

use itertools::Itertools;

use crate::{Conflicts, LogTime, Merge, Source};

pub type Counters<Kind> = BTreeMap<Kind, Counter>;

/// A count since boot or reset, read any number of times.
///
/// Readings are ordered by their times, else by their lines in one file, and there a fall is a reset.
/// Where nothing orders them, counts only rise.
#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    /// The highest reading.
    pub total: u64,
    pub source: Source,
    /// Its width, if it stops at its maximum.
    bits: Option<u8>,
    stretches: Vec<Stretch>,
}

/// Readings whose order is known.
#[derive(Clone, Debug, PartialEq)]
struct Stretch {
    first: u64,
    last: u64,
    /// The first reading after the latest reset.
    after_reset: Option<u64>,
    /// `None` until two readings have no reset between them.
    rise: Option<u64>,
    /// The time from the first reading to the last; a paste rarely tells it.
    interval: Option<Duration>,
    /// When the first reading was taken.
    start: Option<LogTime>,
    /// Where the last reading is.
    end: Source,
}

impl Counter {
    pub fn once(total: u64, source: &Source) -> Self {
        Self { total, source: source.clone(), bits: None, stretches: vec![Stretch::of(total, source)] }
    }

    pub fn of_width(self, bits: u8) -> Self {
        Self { bits: Some(bits), ..self }
    }

    /// Whether it stands at its maximum, where a lack of growth proves nothing.
    pub fn is_stuck(&self) -> bool {
        self.bits.is_some_and(|bits| self.total == (1 << bits) - 1)
    }

    /// The time from the first reading to the last.
    pub fn span(&self) -> Option<Duration> {
        let dated = || {
            let first = self.stretches.iter().map(|stretch| stretch.start).min()??;
            let last = self.stretches.iter().map(|stretch| stretch.end.time).max()??;
            last.since(first)?.try_into().ok()
        };
        self.stretches.iter().filter_map(|stretch| stretch.interval).max().or_else(dated).filter(|span| !span.is_zero())
    }

    pub fn twice(earlier: u64, total: u64, interval: Duration, source: &Source) -> Self {
        Self::once(earlier, source).then(total, interval, source)
    }

    /// Adds a reading that was taken this long after the first.
    pub fn then(mut self, count: u64, since_first: Duration, source: &Source) -> Self {
        self.note_total(count, source);
        if let Some(stretch) = self.stretches.pop() {
            self.stretches.push(Stretch { interval: Some(since_first), ..stretch.then(&Stretch::of(count, source)) });
        }
        self
    }

    /// `None` with one reading, or if the counter was reset between each two.
    pub fn growth(&self) -> Option<u64> {
        self.rises().into_iter().map(|(rise, _)| rise).max()
    }

    /// The fastest growth, if the greatest was timed.
    pub fn per_minute(&self) -> Option<f64> {
        let rises = self.rises();
        rises.iter().max()?.1?;
        let rate = |(rise, interval): (u64, Option<Duration>)| {
            Some(rise as f64 * 60.0 / interval.filter(|interval| !interval.is_zero())?.as_secs_f64())
        };
        rises.into_iter().filter_map(rate).reduce(f64::max)
    }

    /// The rise within each stretch, and that over all of them.
    fn rises(&self) -> Vec<(u64, Option<Duration>)> {
        let own = self.stretches.iter().filter_map(|stretch| Some((stretch.rise?, stretch.interval)));
        let whole = match self.stretches[..] {
            [_] => None,
            _ if self.are_all_dated() => self.rise_in_time(),
            // A count from an unknown time adds nothing to a growth that was timed.
            _ if self.stretches.iter().any(|stretch| stretch.interval.is_some()) => None,
            _ => {
                let lowest = self.stretches.iter().map(|stretch| stretch.after_reset.unwrap_or(stretch.first)).min();
                let highest = self.stretches.iter().map(|stretch| stretch.last).max();
                highest.zip(lowest).map(|(highest, lowest)| (highest.saturating_sub(lowest), None))
            }
        };
        own.chain(whole).collect()
    }

    fn are_all_dated(&self) -> bool {
        let times = self.stretches.iter().map(|stretch| stretch.end.time);
        times.tuple_windows().all(|(a, b)| a.zip(b).is_some_and(|(a, b)| a.compare(b).is_some()))
    }

    fn rise_in_time(&self) -> Option<(u64, Option<Duration>)> {
        let stretches = self.stretches.iter().sorted_by_key(|it| (it.end.time, it.first, it.last)).collect_vec();
        let (first, rest) = stretches.split_first()?;
        let whole = rest.iter().fold((*first).clone(), |whole, next| whole.then(next));
        let between = match (first.end.time, whole.end.time) {
            (Some(LogTime::Zoned(from)), Some(LogTime::Zoned(to))) => Some(to.duration_since(from).unsigned_abs()),
            _ => None,
        };
        Some((whole.rise?, between.map(|between| between.saturating_add(first.interval.unwrap_or_default()))))
    }

    fn note_total(&mut self, count: u64, source: &Source) {
        if count >= self.total {
            (self.total, self.source) = (count, source.clone());
        }
    }

    /// Of single readings in no known order only the lowest and the highest matter.
    fn drop_middle_readings(&mut self) {
        let is_loose = |stretch: &mut Stretch| {
            stretch.rise.is_none() && stretch.after_reset.is_none() && stretch.end.time.is_none()
        };
        let loose = self.stretches.extract_if(.., is_loose).minmax_by_key(|stretch| stretch.last).into_option();
        self.stretches.extend(loose.into_iter().flat_map(|(lowest, highest)| [lowest, highest]));
    }
}

impl Stretch {
    fn of(count: u64, source: &Source) -> Self {
        let (start, end) = (source.time, source.clone());
        Self { first: count, last: count, after_reset: None, rise: None, interval: None, start, end }
    }

    fn then(self, next: &Self) -> Self {
        let step = next.first.checked_sub(self.last);
        Self {
            first: self.first,
            last: next.last,
            after_reset: next.after_reset.or(step.is_none().then_some(next.first)).or(self.after_reset),
            rise: [self.rise, step, next.rise].into_iter().flatten().reduce(u64::saturating_add),
            interval: None,
            start: self.start,
            end: next.end.clone(),
        }
    }

    fn goes_on_in(&self, next: &Self) -> bool {
        let is_later_line = self.end.file == next.end.file && self.end.line < next.end.line;
        is_later_line && self.end.is_before(&next.end) == Some(true) && self.interval.or(next.interval).is_none()
    }
}

impl Merge for Counter {
    fn merge(&mut self, other: Self, _: &mut Conflicts) {
        self.note_total(other.total, &other.source);
        self.bits = self.bits.or(other.bits);
        for next in other.stretches {
            match self.stretches.pop_if(|last| last.goes_on_in(&next)) {
                Some(last) => self.stretches.push(last.then(&next)),
                None => self.stretches.push(next),
            }
            if self.stretches.len() >= 16 && self.stretches.len().is_power_of_two() {
                self.drop_middle_readings();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(counters: impl IntoIterator<Item = Counter>) -> Counter {
        let merge = |mut whole: Counter, next| {
            whole.merge(next, &mut Conflicts::default());
            whole
        };
        counters.into_iter().reduce(merge).unwrap()
    }

    fn file(name: &str, counts: &[u64]) -> Counter {
        merged(counts.iter().zip(1..).map(|(&count, line)| Counter::once(count, &Source::new(name, Some(line), ""))))
    }

    #[test]
    fn a_reset_is_not_growth() {
        let sample = |earlier, total| Counter::twice(earlier, total, Duration::from_secs(2), &Source::default());
        assert_eq!(sample(10, 14).per_minute(), Some(120.0));
        assert_eq!(sample(10, 3).growth(), None);
        assert_eq!(file("a", &[5000, 0, 0]).growth(), Some(0));
        assert_eq!(file("a", &[100, 900, 0, 50]).growth(), Some(850));
    }

    #[test]
    fn counts_only_rise_from_file_to_file() {
        for files in [file("a", &[5]), file("b", &[905]), file("c", &[40, 60])].into_iter().permutations(3) {
            let whole = merged(files);
            assert_eq!((whole.total, whole.growth(), &*whole.source.file), (905, Some(900), "b"));
        }
    }

    #[test]
    fn times_order_the_readings_and_give_a_rate() {
        let at = |minute: i64, count| {
            let time = Some(LogTime::Zoned(jiff::Timestamp::from_second(60 * minute).unwrap()));
            Counter::once(count, &Source { time, ..Source::default() })
        };
        for readings in [at(0, 7000), at(5, 0), at(10, 300)].into_iter().permutations(3) {
            let whole = merged(readings);
            assert_eq!((whole.growth(), whole.per_minute()), (Some(300), Some(30.0)));
            assert_eq!(whole.span(), Some(Duration::from_secs(600)));
        }
    }

    #[test]
    fn any_number_of_readings_takes_little_room() {
        let in_order = file("a", &(0..1000).collect_vec());
        let in_none = merged((0..1000).map(|count| Counter::once(count, &Source::default())));
        for whole in [in_order, in_none] {
            assert!(whole.stretches.len() < 16 && whole.growth() == Some(999), "{whole:?}");
        }
    }
}
