//! Reads who wrote a line, and when, from what stands in front of its message.

use std::time::Duration;

use busbw_model::LogTime;
use jiff::{civil, tz::Offset};

use crate::text::{number_after, pattern};

const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// The first time in a text: a time of day with whatever date stands before it, or the kernel's seconds.
pub fn time(text: &str) -> Option<LogTime> {
    let Some(found) = pattern!(r"[0-2][0-9]:[0-5][0-9]:[0-5][0-9](?:[.,][0-9]{1,9})?").find(text) else {
        let seconds = pattern!(r"\[ *([0-9]{1,9}\.[0-9]{3,9})[] ]").captures(text)?[1].parse().ok()?;
        return Some(LogTime::SinceBoot(Duration::from_secs_f64(seconds)));
    };
    let (before, after) = (&text[..found.start()], &text[found.end()..]);
    // `0000:17:00.0` is a PCI address, and `node1:12:12` a process.
    if before.ends_with(|c: char| c.is_ascii_digit() || c == ':') {
        return None;
    }
    let clock: civil::Time = found.as_str().parse().ok()?;
    let Some((year, month, day)) = date(before) else { return Some(LogTime::Clock(clock)) };
    // `dmesg -T` puts the year last.
    let year = year.or_else(|| pattern!(r"^ (20[0-9]{2})\]").captures(after)?[1].parse().ok());
    let zoned = || {
        let moment = civil::Date::new(year?, month, day).ok()?.to_datetime(clock);
        offset(after)?.to_timestamp(moment).ok()
    };
    Some(zoned().map_or(LogTime::Dated { year, month, day, clock }, LogTime::Zoned))
}

/// A line that `date` printed: `Mon Dec 28 08:00:00 UTC 2026`, or `Mon 28 Dec 2026 08:00:00 AM UTC`.
pub fn printed_date(line: &str) -> Option<LogTime> {
    const DAYS: [&str; 7] = ["Mon ", "Tue ", "Wed ", "Thu ", "Fri ", "Sat ", "Sun "];
    DAYS.iter().find(|day| line.len() <= 36 && line.starts_with(**day))?;
    let words = || line.split_ascii_whitespace();
    let number = |digits: fn(usize) -> bool| words().find(|it| digits(it.len()) && it.parse::<u16>().is_ok());
    let (year, day) = (number(|digits| digits == 4)?.parse().ok(), number(|digits| digits <= 2)?.parse().ok()?);
    let month = MONTHS.iter().position(|month| words().any(|word| word == *month))? as i8 + 1;
    let clock: civil::Time = words().find(|word| word.contains(':'))?.parse().ok()?;
    let hour = match words().find(|word| matches!(*word, "AM" | "PM")) {
        Some(half) => clock.hour() % 12 + if half == "PM" { 12 } else { 0 },
        None => clock.hour(),
    };
    Some(LogTime::Dated { year, month, day, clock: clock.with().hour(hour).build().ok()? })
}

/// The global rank of PyTorch's `[rank3]:` or Open MPI's `[1,3]<stderr>:`.
///
/// srun's `3:` counts tasks, and a task may be a whole node's launcher.
pub fn rank(prefix: &str) -> Option<u32> {
    let by_mpi = || pattern!(r"\[[0-9]+,([0-9]+)\] ?<std").captures(prefix)?[1].parse().ok();
    number_after(prefix, "[rank").or_else(by_mpi)
}

/// The process of Ray's and vLLM's `(Worker pid=12)`.
pub fn pid(prefix: &str) -> Option<u32> {
    number_after(prefix, " pid=")
}

/// The date that ends a text, as ISO 8601, glog (`E0102`) or syslog (`Jan  2`) writes it.
fn date(text: &str) -> Option<(Option<i16>, i8, i8)> {
    if let Some(date) = pattern!(r"(?:([0-9]{4})[-/])?([01][0-9])[-/]([0-3][0-9])[T ]$").captures(text) {
        return Some((
            date.get(1).and_then(|year| year.as_str().parse().ok()),
            date[2].parse().ok()?,
            date[3].parse().ok()?,
        ));
    }
    if let Some(date) = pattern!(r"[IWEF]([01]?[0-9])([0-3][0-9]) $").captures(text) {
        return Some((None, date[1].parse().ok()?, date[2].parse().ok()?));
    }
    let date = pattern!(r"([A-Z][a-z]{2}) +([0-3]?[0-9]) (?:([0-9]{4}) )?$").captures(text)?;
    let month = MONTHS.iter().position(|month| **month == date[1])? as i8 + 1;
    Some((date.get(3).and_then(|year| year.as_str().parse().ok()), month, date[2].parse().ok()?))
}

fn offset(text: &str) -> Option<Offset> {
    if text.starts_with('Z') {
        return Some(Offset::UTC);
    }
    let parts = pattern!(r"^([-+])([0-9]{2}):?([0-9]{2})").captures(text)?;
    let seconds = 3600 * parts[2].parse::<i32>().ok()? + 60 * parts[3].parse::<i32>().ok()?;
    Offset::from_seconds(if &parts[1] == "-" { -seconds } else { seconds }).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_each_logger_writes_them() {
        let clock = civil::time(3, 12, 41, 0);
        let dated = |year| Some(LogTime::Dated { year, month: 1, day: 2, clock });
        for (text, expected) in [
            ("[rank0]:[E102 03:12:41.000000000 ProcessGroupNCCL.cpp:689]", dated(None)),
            ("W0102 03:12:41.000000 812 api.py:900]", dated(None)),
            ("Jan  2 03:12:41 node7 kernel: ", dated(None)),
            ("ERROR 01-02 03:12:41 [core.py:1]", dated(None)),
            ("[2027-01-02 03:12:41,000] ", dated(Some(2027))),
            ("2027-01-02T04:12:41+01:00 ", Some(LogTime::Zoned("2027-01-02T03:12:41Z".parse().unwrap()))),
            ("[03:12:41] ", Some(LogTime::Clock(clock))),
            ("[  812.500000] ", Some(LogTime::SinceBoot(Duration::from_millis(812_500)))),
            ("pcieport 0000:17:00.0: ", None),
            ("node1:12:12 [0] ", None),
        ] {
            assert_eq!(time(text), expected, "{text}");
        }
    }

    #[test]
    fn only_a_global_rank_is_taken() {
        let ranks = ["[rank13]: ", "[1,3]<stderr>: ", "3: ", "[default2]:"].map(rank);
        assert_eq!(ranks, [Some(13), Some(3), None, None]);
    }
}
