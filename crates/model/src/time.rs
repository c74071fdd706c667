//! When a line of a log was written.

use std::{cmp::Ordering, time::Duration};

use jiff::{SignedDuration, Timestamp, civil, tz::Offset};

/// Stands in for a year that a log leaves out. It has a 29 February.
const LEAP_YEAR: i16 = 2024;

/// A time as a log gives it. Few name their zone and many no year, so not any two can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LogTime {
    Zoned(Timestamp),
    /// On the writer's own clock. Syslog and glog leave the year out.
    Dated {
        year: Option<i16>,
        month: i8,
        day: i8,
        clock: civil::Time,
    },
    Clock(civil::Time),
    /// The kernel's stamp.
    SinceBoot(Duration),
}

impl LogTime {
    /// `None` if the two are not on one scale.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Zoned(a), Self::Zoned(b)) => Some(a.cmp(&b)),
            (Self::SinceBoot(a), Self::SinceBoot(b)) => Some(a.cmp(&b)),
            (
                Self::Dated { year, month, day, clock },
                Self::Dated { year: other_year, month: other_month, day: other_day, clock: other_clock },
            ) => {
                let by_year = year.zip(other_year).map_or(Ordering::Equal, |(a, b)| a.cmp(&b));
                Some(by_year.then((month, day, clock).cmp(&(other_month, other_day, other_clock))))
            }
            (Self::Clock(a), Self::Clock(b)) => Some(a.cmp(&b)),
            _ => None,
        }
    }

    /// How long after `other` this is; `None` unless both have a date, or both are the kernel's.
    ///
    /// A missing year is the one that brings the two closest. A missing zone makes the answer wrong by up to a day.
    pub fn since(self, other: Self) -> Option<SignedDuration> {
        if let (Self::SinceBoot(own), Self::SinceBoot(theirs)) = (self, other) {
            return SignedDuration::try_from(own).ok()?.checked_sub(theirs.try_into().ok()?);
        }
        let lacks_year = |time| matches!(time, Self::Dated { year: None, .. });
        if lacks_year(other) && !lacks_year(self) {
            return other.since(self).map(|gap| -gap);
        }
        let start = other.in_year(LEAP_YEAR)?;
        let ends = (start.year() - 1..=start.year() + 1).filter_map(|year| self.in_year(year));
        ends.map(|end| end.duration_since(start)).min_by_key(|gap| gap.abs())
    }

    /// Its date and time, in the given year if it names none.
    fn in_year(self, assumed: i16) -> Option<civil::DateTime> {
        match self {
            Self::Zoned(at) => Some(Offset::UTC.to_datetime(at)),
            Self::Dated { year, month, day, clock } => {
                Some(civil::Date::new(year.unwrap_or(assumed), month, day).ok()?.to_datetime(clock))
            }
            Self::Clock(_) | Self::SinceBoot(_) => None,
        }
    }

    /// `on 2 Nov 2026 at 11:15:02`, or as much of that as is known.
    pub fn in_words(self) -> String {
        let format = match self {
            Self::SinceBoot(uptime) => return format!("{} s after boot", uptime.as_secs()),
            Self::Clock(clock) => return clock.strftime("at %T").to_string(),
            Self::Zoned(_) => "on %-d %b %Y at %T UTC",
            Self::Dated { year: Some(_), .. } => "on %-d %b %Y at %T",
            Self::Dated { year: None, .. } => "on %-d %b at %T",
        };
        self.in_year(LEAP_YEAR).map_or_else(|| "on no valid date".to_owned(), |at| at.strftime(format).to_string())
    }

    /// The time of day, as a person would look for it in the log.
    pub fn clock(self) -> Option<String> {
        match self {
            Self::Zoned(at) => Some(at.strftime("%T UTC").to_string()),
            Self::Dated { clock, .. } | Self::Clock(clock) => Some(clock.strftime("%T").to_string()),
            Self::SinceBoot(_) => None,
        }
    }
}

/// Seconds, or a time with units such as `30m` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    let with_units = || Duration::try_from(text.parse::<jiff::Span>().ok()?.to_duration(days).ok()?).ok();
    let time = text.parse().ok().map_or_else(with_units, |seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| *time <= LONGEST).ok_or_else(|| "give a time of at most a year, such as 90s, 30m or 2h".into())
}

/// `4h` or `1h 30m`, to the second.
pub fn duration_words(time: Duration) -> String {
    format!("{:#}", SignedDuration::from_secs(time.as_secs_f64().round() as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_year_is_the_nearest_and_unlike_scales_give_no_gap() {
        let noon = |year, month, day| LogTime::Dated { year, month, day, clock: civil::time(12, 0, 0, 0) };
        let days = |later: LogTime, earlier| later.since(earlier).map(|gap| gap.as_hours() / 24);
        assert_eq!(days(noon(None, 1, 2), noon(Some(2026), 11, 2)), Some(61));
        assert_eq!(days(noon(Some(2027), 1, 2), noon(None, 12, 31)), Some(2));
        assert_eq!(days(noon(Some(2025), 1, 2), noon(Some(2027), 1, 2)), Some(-730));
        assert_eq!(days(noon(None, 1, 2), LogTime::SinceBoot(Duration::ZERO)), None);
        assert_eq!(noon(None, 1, 2).in_words(), "on 2 Jan at 12:00:00");
    }
}
