//! The table `traffic`: the sums and latencies of all requests over time, for charts.

use std::collections::BTreeMap;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Result, params};
use serde::{Deserialize, Serialize};

use super::period::{
    DAY, HOUR, MINUTE, RollupLevel, from_unix_millis, rfc3339, round_down, round_up, seconds,
};
use super::requests::read_json;
use super::{Row, Totals};
use crate::limits::Time;

/// From the finest.
const LEVELS: [RollupLevel; 3] = [
    RollupLevel {
        span: 1,
        kept: 2 * HOUR,
    },
    RollupLevel {
        span: MINUTE,
        kept: 2 * DAY,
    },
    RollupLevel::lasting(HOUR),
];
const MOST_POINTS: i64 = 1500;
/// Buckets for each doubling of a latency. Eight keep a percentile within 5%.
const RESOLUTION: f64 = 8.0;

/// One step of a chart.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Point {
    /// When the step starts.
    #[serde(serialize_with = "rfc3339")]
    pub time: Time,
    #[serde(flatten)]
    pub totals: Totals,
    /// Of the requests that succeeded. `None` if none did.
    pub duration_ms: Option<Percentiles>,
    pub first_token_ms: Option<Percentiles>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Percentiles {
    pub p50: u32,
    pub p95: u32,
    pub p99: u32,
}

/// How many latencies fell in each bucket.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Histogram(BTreeMap<u16, u64>);

impl Histogram {
    fn observe(&mut self, millis: u32) {
        let bucket = ((f64::from(millis) + 1.0).log2() * RESOLUTION).round() as u16;
        *self.0.entry(bucket).or_default() += 1;
    }

    fn add(&mut self, other: &Self) {
        for (bucket, count) in &other.0 {
            *self.0.entry(*bucket).or_default() += count;
        }
    }

    fn percentiles(&self) -> Option<Percentiles> {
        let all: u64 = self.0.values().sum();
        let at = |percent: u64| {
            let mut below = 0;
            let (bucket, _) = self.0.iter().find(|(_, count)| {
                below += **count;
                below * 100 >= all * percent
            })?;
            Some(((f64::from(*bucket) / RESOLUTION).exp2() - 1.0).round() as u32)
        };
        Some(Percentiles {
            p50: at(50)?,
            p95: at(95)?,
            p99: at(99)?,
        })
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Summary {
    totals: Totals,
    duration: Histogram,
    first_token: Histogram,
}

impl Summary {
    fn add(&mut self, other: &Self) {
        self.totals.add(&other.totals);
        self.duration.add(&other.duration);
        self.first_token.add(&other.first_token);
    }
}

/// Some rows, summed by the second.
#[derive(Default)]
pub struct Traffic(BTreeMap<i64, Summary>);

impl Traffic {
    pub fn add(&mut self, row: &Row) {
        let summary = self.0.entry(seconds(row.time)).or_default();
        summary.totals.add_request(row.status);
        row.shares()
            .for_each(|(_, used)| summary.totals.add_used(used));
        // Refusals and model lists take no time, and would flatter the percentiles.
        if row.was_answered() {
            summary.duration.observe(row.duration_ms);
            row.first_token_ms
                .into_iter()
                .for_each(|it| summary.first_token.observe(it));
        }
    }

    pub fn write(&self, connection: &Connection) -> Result<()> {
        let mut select =
            connection.prepare("SELECT summary FROM traffic WHERE span = ? AND start = ?")?;
        let mut replace = connection.prepare("REPLACE INTO traffic VALUES (?, ?, ?)")?;
        for RollupLevel { span, .. } in LEVELS {
            let mut summaries = BTreeMap::<_, Summary>::new();
            for (second, summary) in &self.0 {
                summaries
                    .entry(round_down(*second, span))
                    .or_default()
                    .add(summary);
            }
            for (start, mut summary) in summaries {
                // One that can't be read is replaced, as it must not hold up every row.
                let saved = select.query_row([span, start], |row| Ok(read_json(row, 0).ok()));
                summary.add(&saved.optional()?.flatten().unwrap_or_default());
                replace.execute(params![span, start, crate::store::json(&summary)?])?;
            }
        }
        Ok(())
    }
}

/// A point for each step from `since` to `now`. Without a file, they are all empty.
pub fn series(
    connection: Option<&Connection>,
    since: Time,
    step: Duration,
    now: Time,
) -> Result<Vec<Point>> {
    let since = seconds(since.min(now));
    let end = seconds(now);
    let wanted = step.as_secs().min(u32::MAX.into()).cast_signed();
    let step = wanted.max((end - since) / MOST_POINTS + 1);
    let kept = || {
        LEVELS
            .iter()
            .filter(|it| it.oldest(now) <= round_down(since, step))
    };
    let span = kept()
        .rfind(|it| it.span <= step)
        .or(kept().next())
        .map_or(HOUR, |it| it.span);
    let step = round_up(step, span);
    let first = round_down(since, step);

    let mut steps: BTreeMap<_, _> = (first..=end)
        .step_by(step as usize)
        .map(|start| (start, Summary::default()))
        .collect();
    if let Some(connection) = connection {
        let mut select = connection.prepare(
            "SELECT start, summary FROM traffic WHERE span = ? AND start BETWEEN ? AND ?",
        )?;
        let mut rows = select.query([span, first, end])?;
        while let Some(row) = rows.next()? {
            steps
                .entry(round_down(row.get(0)?, step))
                .or_default()
                .add(&read_json(row, 1)?);
        }
    }
    let point = |(start, summary): (i64, Summary)| Point {
        time: from_unix_millis(start * 1000),
        totals: summary.totals.for_display(),
        duration_ms: summary.duration.percentiles(),
        first_token_ms: summary.first_token.percentiles(),
    };
    Ok(steps.into_iter().map(point).collect())
}

pub fn sweep(connection: &Connection, now: Time) -> Result<()> {
    let mut delete = connection.prepare("DELETE FROM traffic WHERE span = ? AND start < ?")?;
    LEVELS
        .iter()
        .try_for_each(|level| delete.execute([level.span, level.oldest(now)]).map(drop))
}
