//! The table `totals`: sums by name and time, so that a question costs the same however many
//! requests there were.
//!
//! Each dimension and each pair of two is summed on its own, as the product of all could be as
//! large as the rows. The [`BASIC`] dimensions are summed in the transaction that writes the rows.
//! The others are many, so `indexer` sums them later and for many rows at once.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use rusqlite::{Connection, Result, params};

use super::Totals;
use super::dimension::{Dimension, SEPARATOR};
use super::names::SeenNames;
use super::period::{DAY, HOUR, MINUTE, RollupLevel, WEEK, round_down};
use super::requests::read_used;
use crate::limits::Time;

/// The first of [`Dimension::ALL`], in its order.
pub const BASIC: [Dimension; 5] = [
    Dimension::Client,
    Dimension::Purpose,
    Dimension::Provider,
    Dimension::Model,
    Dimension::Key,
];
const MINUTES: RollupLevel = RollupLevel {
    span: MINUTE,
    kept: 2 * DAY,
};
const HOURS: RollupLevel = RollupLevel::lasting(HOUR);
const DAYS: RollupLevel = RollupLevel::lasting(DAY);
const WEEKS: RollupLevel = RollupLevel::lasting(WEEK);

/// One dimension or two, in the order of [`Dimension::ALL`].
#[derive(Clone, PartialEq, Eq)]
pub struct Breakdown(Vec<Dimension>);

impl Breakdown {
    pub fn new(dimensions: impl IntoIterator<Item = Dimension>) -> Self {
        let mut dimensions = Vec::from_iter(dimensions);
        dimensions.sort();
        dimensions.dedup();
        Self(dimensions)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        Dimension::ALL.into_iter().flat_map(|first| {
            let later = Dimension::ALL.into_iter().filter(move |it| *it >= first);
            later.map(move |second| Self::new([first, second]))
        })
    }

    pub fn dimensions(&self) -> &[Dimension] {
        &self.0
    }

    pub fn is_basic(&self) -> bool {
        matches!(self.0[..], [only] if BASIC.contains(&only))
    }

    /// From the finest. A pair has about as many sums in an hour as there were rows.
    pub fn levels(&self) -> &'static [RollupLevel] {
        match self.0[..] {
            _ if self.is_basic() => &[MINUTES, HOURS, DAYS],
            [_] => &[HOURS, DAYS, WEEKS],
            _ => &[DAYS, WEEKS],
        }
    }

    fn name(&self) -> String {
        let names: Vec<_> = self.0.iter().map(|it| it.name()).collect();
        names.join(",")
    }

    /// Calls `found` with the start, group and totals of each sum that starts within `starts`.
    pub fn read(
        &self,
        connection: &Connection,
        span: i64,
        starts: Range<i64>,
        mut found: impl FnMut(i64, &str, &Totals),
    ) -> Result<()> {
        let mut select = connection.prepare(
            "SELECT start, name, requests, errors, unpriced, input_tokens, cached_tokens,
                cache_write_tokens, output_tokens, reasoning_tokens, cost_usd
             FROM totals WHERE span = ? AND dimension = ? AND start >= ? AND start < ?",
        )?;
        let mut rows = select.query(params![span, self.name(), starts.start, starts.end])?;
        while let Some(row) = rows.next()? {
            let totals = Totals {
                requests: row.get(2)?,
                errors: row.get(3)?,
                unpriced: row.get(4)?,
                used: read_used(row, 5)?,
            };
            found(row.get(0)?, row.get_ref(1)?.as_str()?, &totals);
        }
        Ok(())
    }
}

/// Totals by the Unix second at which their span starts, and by group.
#[derive(Default)]
pub struct Sums(BTreeMap<i64, HashMap<String, Totals>>);

impl Sums {
    /// Says whether the group is new in that span.
    pub fn add(&mut self, start: i64, group: &str, totals: &Totals) -> bool {
        let groups = self.0.entry(start).or_default();
        if let Some(sum) = groups.get_mut(group) {
            sum.add(totals);
            return false;
        }
        groups.entry(group.into()).or_default().add(totals);
        true
    }

    pub fn contains(&self, start: i64, group: &str) -> bool {
        self.0.get(&start).is_some_and(|it| it.contains_key(group))
    }

    pub fn iter(&self) -> impl Iterator<Item = (i64, &str, &Totals)> {
        self.0.iter().flat_map(|(start, groups)| {
            groups
                .iter()
                .map(|(group, totals)| (*start, &**group, totals))
        })
    }
}

/// Sums on their way to the table. Each has a name in every dimension that its rows were grouped
/// by, which are the first of [`Dimension::ALL`].
#[derive(Default)]
pub struct Rollup(Vec<(i64, Vec<String>, Totals)>);

impl Rollup {
    pub fn extend(&mut self, sums: &Sums, seen: &mut SeenNames) {
        for (start, group, totals) in sums.iter() {
            seen.advance(start);
            let client = group.split(SEPARATOR).next().unwrap_or_default();
            let names = group.split(SEPARATOR).zip(Dimension::ALL);
            let names = names.map(|(name, dimension)| seen.bounded(client, dimension, name).into());
            self.0.push((start, names.collect(), *totals));
        }
    }

    /// Adds them to each level of `breakdown`.
    pub fn write(&self, connection: &Connection, breakdown: &Breakdown) -> Result<()> {
        let mut add = connection.prepare(
            "INSERT INTO totals VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)
             ON CONFLICT DO UPDATE SET requests = requests + ?5, errors = errors + ?6,
                unpriced = unpriced + ?7, input_tokens = input_tokens + ?8,
                cached_tokens = cached_tokens + ?9, cache_write_tokens = cache_write_tokens + ?10,
                output_tokens = output_tokens + ?11, reasoning_tokens = reasoning_tokens + ?12,
                cost_usd = cost_usd + ?13",
        )?;
        let dimension = breakdown.name();
        for RollupLevel { span, .. } in breakdown.levels() {
            let sums = self.sums(breakdown, *span);
            // In the table's order, so that each of its pages is read and written once.
            let mut sums: Vec<_> = sums.iter().collect();
            sums.sort_unstable_by_key(|(start, group, _)| (*start, *group));
            for (start, group, totals) in sums {
                add.execute(params![
                    span,
                    dimension,
                    start,
                    group,
                    totals.requests,
                    totals.errors,
                    totals.unpriced,
                    totals.used.input_tokens,
                    totals.used.cached_tokens,
                    totals.used.cache_write_tokens,
                    totals.used.output_tokens,
                    totals.used.reasoning_tokens,
                    totals.used.cost_usd,
                ])?;
            }
        }
        Ok(())
    }

    fn sums(&self, breakdown: &Breakdown, span: i64) -> Sums {
        let mut sums = Sums::default();
        let mut group = String::new();
        for (start, names, totals) in &self.0 {
            group.clear();
            for dimension in breakdown.dimensions() {
                group.push_str(names.get(*dimension as usize).map_or("", String::as_str));
                group.push(SEPARATOR);
            }
            group.pop();
            sums.add(round_down(*start, span), &group, totals);
        }
        sums
    }
}

/// Deletes the sums by the minute that are too old.
pub fn sweep(connection: &Connection, now: Time) -> Result<()> {
    let mut delete =
        connection.prepare("DELETE FROM totals WHERE span = ? AND dimension = ? AND start < ?")?;
    for dimension in BASIC {
        delete.execute(params![MINUTES.span, dimension.name(), MINUTES.oldest(now)])?;
    }
    Ok(())
}
