//! Totals for any period, by one dimension or two.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rusqlite::{Connection, Result};
use serde::Serialize;

use super::dimension::{Dimension, Grouper, SEPARATOR};
use super::grouping::{By, Grouping, TimeUnit};
use super::metrics::OTHER;
use super::period::{HOUR, Period, RollupLevel, round_down, round_up, seconds, timestamp};
use super::rollup::{Breakdown, Sums};
use super::{Totals, indexer};
use crate::limits::Time;

/// The name of what only the basic totals have: requests whose rows were deleted before they were
/// indexed, or that lie in a part of a day for which the rows are gone.
const UNKNOWN: &str = "(unknown)";
/// A report is held in memory, so groups beyond this many are summed as `(other)`.
const MOST_GROUPS: usize = 250_000;

pub struct Report {
    pub grouping: Grouping,
    pub period: Period,
    /// Periods in their order, and names from the one that spent the most.
    pub rows: Vec<UsageRow>,
    /// Has each request once, though one with several tags is in several rows.
    pub total: Totals,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UsageRow {
    /// One for each column of the grouping, `None` for the requests that have none. Models and
    /// keys are named with their provider.
    pub names: Vec<Option<String>>,
    pub totals: Totals,
}

/// A [`UsageRow`] as JSON has it.
#[derive(Serialize)]
pub struct NamedRow<'a> {
    /// Under the name of each column, and for a single column also as `name`.
    #[serde(flatten)]
    names: BTreeMap<String, Option<&'a str>>,
    #[serde(flatten)]
    totals: &'a Totals,
}

impl Report {
    pub(super) fn empty(grouping: &Grouping, period: Period) -> Self {
        Self {
            grouping: grouping.clone(),
            period,
            rows: Vec::new(),
            total: Totals::default(),
        }
    }

    pub fn named_rows(&self) -> Vec<NamedRow<'_>> {
        let mut fields: Vec<_> = self.grouping.columns().iter().map(|by| by.name()).collect();
        if fields.len() == 1 {
            fields.push("name".into());
        }
        let rows = self.rows.iter().map(|row| {
            let names = row.names.iter().map(Option::as_deref).cycle();
            NamedRow {
                names: fields.iter().cloned().zip(names).collect(),
                totals: &row.totals,
            }
        });
        rows.collect()
    }
}

pub fn report(file: &Connection, grouping: &Grouping, period: Period, now: Time) -> Result<Report> {
    let mut report = Report::empty(grouping, period);
    let question = Question {
        file,
        period,
        unit: grouping.time_unit(),
        now,
    };
    // Every dimension adds up to the whole, and this one has the fewest names. Every report takes
    // its total from it, so that they all agree to the last digit.
    let by_provider = Breakdown::new([Dimension::Provider]);
    let whole = question.sums(&by_provider)?;
    whole
        .iter()
        .for_each(|(_, _, totals)| report.total.add(totals));
    report.total = report.total.for_display();

    let breakdown = Breakdown::new(grouping.columns().iter().filter_map(|by| by.dimension()));
    let sums = if breakdown.dimensions().is_empty() || breakdown == by_provider {
        whole
    } else {
        let mut sums = question.sums(&breakdown)?;
        add_unknown(&mut sums, &whole, &breakdown);
        sums
    };
    report.rows = rows(&sums, &breakdown, grouping);
    Ok(report)
}

struct Question<'a> {
    file: &'a Connection,
    period: Period,
    unit: Option<TimeUnit>,
    now: Time,
}

impl Question<'_> {
    /// Finds each request of the period once. Without a unit of time, all sums start at 0.
    fn sums(&self, breakdown: &Breakdown) -> Result<Sums> {
        // What a wrong clock has dated ahead counts for all time, but for no recent period.
        let is_recent = self.period.range().start > 0 && self.period.until.is_none();
        let last = if is_recent {
            seconds(self.now) + HOUR
        } else {
            i64::MAX
        };
        let others = same_name(OTHER, breakdown);
        let mut sums = Sums::default();
        let mut groups = 0;
        let mut add = |second: i64, group: &str, totals: &Totals| {
            let start = self.unit.map_or(0, |unit| round_down(second, unit.span));
            let has_own = groups < MOST_GROUPS || sums.contains(start, group);
            if second <= last {
                groups +=
                    usize::from(sums.add(start, if has_own { group } else { &others }, totals));
            }
        };

        let mut levels = breakdown.levels().to_vec();
        levels.retain(|level| self.unit.is_none_or(|unit| level.span <= unit.span));
        let mut pieces = Vec::new();
        self.divide(self.period.range(), &levels, &mut pieces);

        let backlog = indexer::backlog(self.file)?;
        let mut from_rows = Vec::new();
        for (span, Range { start, end }) in pieces {
            let Some(span) = span else {
                from_rows.push(format!("time >= {start} AND time < {end}"));
                continue;
            };
            breakdown.read(self.file, span, start / 1000..end / 1000, &mut add)?;
            if !breakdown.is_basic() && !backlog.is_empty() {
                // A plus keeps SQLite from going by that column's index.
                let is_short = backlog.end - backlog.start <= 3 * indexer::DUE_ROWS;
                let (id, time) = if is_short {
                    ("id", "+time")
                } else {
                    ("+id", "time")
                };
                let first = backlog.start;
                from_rows.push(format!(
                    "{id} >= {first} AND {time} >= {start} AND {time} < {end}"
                ));
            }
        }
        let mut grouper = Grouper::new(breakdown.dimensions(), add);
        for condition in from_rows {
            grouper.add_stored(self.file, &condition)?;
        }
        Ok(sums)
    }

    /// Divides a range of Unix milliseconds into pieces, each with the span of the sums that cover
    /// it: the longest sums in the middle, shorter ones towards the ends, and rows at the very ends.
    fn divide(
        &self,
        range: Range<i64>,
        levels: &[RollupLevel],
        pieces: &mut Vec<(Option<i64>, Range<i64>)>,
    ) {
        if range.is_empty() {
            return;
        }
        let Some((level, finer)) = levels.split_last() else {
            return pieces.push((None, range));
        };
        let grain = level.span * 1000;
        let middle = round_up(range.start, grain)..round_down(range.end, grain);
        if middle.is_empty() || middle.start / 1000 < level.oldest(self.now) {
            return self.divide(range, finer, pieces);
        }
        self.divide(range.start..middle.start, finer, pieces);
        if range.end < i64::MAX {
            self.divide(middle.end..range.end, finer, pieces);
        }
        pieces.push((Some(level.span), middle));
    }
}

/// Adds what `sums` lack of the `whole`, so that a report's rows always add up to its total.
fn add_unknown(sums: &mut Sums, whole: &Sums, breakdown: &Breakdown) {
    let by_start = |sums: &Sums| {
        let mut all = BTreeMap::<i64, Totals>::new();
        for (start, _, totals) in sums.iter() {
            all.entry(start).or_default().add(totals);
        }
        all
    };
    let known = by_start(sums);
    for (start, all) in by_start(whole) {
        if let Some(rest) = all.beyond(&known.get(&start).copied().unwrap_or_default()) {
            sums.add(start, &same_name(UNKNOWN, breakdown), &rest);
        }
    }
}

/// The group that has `name` in each dimension.
fn same_name(name: &str, breakdown: &Breakdown) -> String {
    vec![name; breakdown.dimensions().len()].join(&SEPARATOR.to_string())
}

fn rows(sums: &Sums, breakdown: &Breakdown, grouping: &Grouping) -> Vec<UsageRow> {
    let mut groups = BTreeMap::<Vec<String>, Totals>::new();
    for (start, group, totals) in sums.iter() {
        let mut combinations = vec![Vec::new()];
        for by in grouping.columns() {
            let names = names_in(*by, start, group, breakdown);
            combinations = combinations
                .iter()
                .flat_map(|earlier| {
                    names
                        .iter()
                        .map(|name| [&earlier[..], std::slice::from_ref(name)].concat())
                })
                .collect();
        }
        for names in combinations {
            groups.entry(names).or_default().add(totals);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    sort(&mut groups, grouping);
    let row = |(names, totals): (Vec<String>, Totals)| UsageRow {
        names: names
            .into_iter()
            .map(|name| (!name.is_empty()).then_some(name))
            .collect(),
        totals: totals.for_display(),
    };
    groups.into_iter().map(row).collect()
}

/// A sum's names in one column: one, or each of its tags.
fn names_in(by: By, start: i64, group: &str, breakdown: &Breakdown) -> BTreeSet<String> {
    if let Some(unit) = by.time_unit() {
        return [timestamp(start * 1000).strftime(unit.format).to_string()].into();
    }
    let mut names = breakdown.dimensions().iter().zip(group.split(SEPARATOR));
    let name = names.find(|(dimension, _)| Some(**dimension) == by.dimension());
    let name = name.map_or("", |(_, name)| name);
    let tags = (by == By::Tag).then(|| serde_json::from_str(name).ok());
    tags.flatten().unwrap_or_else(|| [name.to_owned()].into())
}

/// Keeps the rows of one name in the first column together. They come sorted by name, which for a
/// unit of time is the order wanted.
fn sort(groups: &mut [(Vec<String>, Totals)], grouping: &Grouping) {
    let dearest_first = |a: &Totals, b: &Totals| {
        let by_cost = b.cost().total_cmp(&a.cost());
        by_cost.then(b.requests.cmp(&a.requests))
    };
    let is_name = |column: usize| {
        grouping
            .columns()
            .get(column)
            .is_some_and(|by| by.dimension().is_some())
    };
    if is_name(1) {
        for section in groups.chunk_by_mut(|a, b| a.0.first() == b.0.first()) {
            section.sort_by(|a, b| dearest_first(&a.1, &b.1));
        }
    }
    if is_name(0) {
        let mut sections = BTreeMap::<String, Totals>::new();
        for (names, totals) in groups.iter() {
            sections.entry(names[0].clone()).or_default().add(totals);
        }
        groups.sort_by(|a, b| dearest_first(&sections[&a.0[0]], &sections[&b.0[0]]));
    }
}
