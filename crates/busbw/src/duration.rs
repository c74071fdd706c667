//! The one way in which every flag takes a length of time.

use std::time::Duration;

/// Seconds, or a time with units such as `30m` or `1h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    let with_units = || Duration::try_from(text.parse::<jiff::Span>().ok()?.to_duration(days).ok()?).ok();
    let time = text.parse().ok().map_or_else(with_units, |seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| *time <= LONGEST).ok_or_else(|| "give a time of at most a year, such as 90s, 30m or 2h".into())
}
