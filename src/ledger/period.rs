//! Times and spans, as the file holds them and as people write them.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::Serializer;

use crate::config::long_duration;
use crate::limits::Time;

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
pub const WEEK: i64 = 7 * DAY;

/// Sums over `span` seconds each, which are deleted once they are `kept` seconds old.
#[derive(Clone, Copy)]
pub struct RollupLevel {
    pub span: i64,
    pub kept: i64,
}

impl RollupLevel {
    pub const fn lasting(span: i64) -> Self {
        Self {
            span,
            kept: i64::MAX,
        }
    }

    /// No sum that starts at this second or later has been deleted.
    pub fn oldest(self, now: Time) -> i64 {
        seconds(now).saturating_sub(self.kept)
    }
}

/// The time from `since` up to, but not including, `until`. Either end may be open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Period {
    pub since: Option<Time>,
    pub until: Option<Time>,
}

impl Period {
    /// Reads both ends with [`parse_time`]. An error starts with the name of the end at fault.
    pub fn parse(since: Option<&str>, until: Option<&str>, now: Time) -> Result<Self, String> {
        let end = |name: &str, text: Option<&str>| {
            let time = text.map(|text| parse_time(text, now)).transpose();
            time.map_err(|problem| format!("{name}: {problem}"))
        };
        let period = Self {
            since: end("since", since)?,
            until: end("until", until)?,
        };
        match (period.since, period.until) {
            (Some(since), Some(until)) if until <= since => Err(format!(
                "until: the period {period} is empty; give an end that is after the start. \
                 March is from 2026-03 until 2026-04"
            )),
            _ => Ok(period),
        }
    }

    /// In Unix milliseconds.
    pub(super) fn range(self) -> Range<i64> {
        self.since.map_or(0, unix_millis)..self.until.map_or(i64::MAX, unix_millis)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let shown = |time| timestamp(unix_millis(time)).strftime("%F %T UTC");
        match self.since {
            Some(since) => write!(out, "from {}", shown(since))?,
            None => write!(out, "from the first request")?,
        }
        match self.until {
            Some(until) => write!(out, " until {}", shown(until)),
            None => write!(out, " until now"),
        }
    }
}

pub fn unix_millis(time: Time) -> i64 {
    i64::try_from(time.unix().as_millis()).unwrap_or(i64::MAX)
}

pub fn from_unix_millis(millis: i64) -> Time {
    Time::from_unix(Duration::from_millis(millis.try_into().unwrap_or(0)))
}

pub fn seconds(time: Time) -> i64 {
    unix_millis(time) / 1000
}

pub fn round_down(value: i64, grain: i64) -> i64 {
    value - value % grain
}

pub fn round_up(value: i64, grain: i64) -> i64 {
    round_down(value.saturating_add(grain - 1), grain)
}

pub fn timestamp(unix_millis: i64) -> Timestamp {
    Timestamp::from_millisecond(unix_millis).unwrap_or(Timestamp::UNIX_EPOCH)
}

/// RFC 3339, in UTC and to the millisecond.
pub fn format_time(time: Time) -> String {
    format!("{:.3}", timestamp(unix_millis(time)))
}

pub fn rfc3339<S: Serializer>(time: &Time, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&format_time(*time))
}

/// Reads an age such as `7d`, a month, a date or a time. Without an offset, they are in UTC.
pub fn parse_time(text: &str, now: Time) -> Result<Time, String> {
    let text = text.trim();
    if let Some(age) = long_duration(text) {
        return Ok(Time::from_unix(now.unix().saturating_sub(age)));
    }
    let in_utc = |text: &str| {
        let civil = text.parse::<DateTime>().ok()?;
        TimeZone::UTC.to_timestamp(civil).ok()
    };
    let found = text
        .parse()
        .ok()
        .or_else(|| in_utc(text))
        .or_else(|| in_utc(&format!("{text}-01")));
    found.map(|at: Timestamp| from_unix_millis(at.as_millisecond())).ok_or_else(|| {
        format!(
            "{text:?} is no time; give an age such as 30m, 24h or 7d, a date such as 2026-03-01, \
             or a time such as 2026-03-01T09:00:00Z"
        )
    })
}
