//! What is derived from rows after they are written: the totals beyond the basic dimensions, and
//! the index of the request ids that don't tell their time.
//!
//! The table `indexed` has the last row that was done, and a reader goes through the later rows
//! itself. So its answer is whole at any moment, also for rows that an earlier release wrote.

use std::ops::Range;
use std::time::{Duration, Instant};

use rusqlite::{Connection, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::dimension::{Dimension, Grouper};
use super::names::SeenNames;
use super::period::{HOUR, MINUTE, round_down};
use super::request_id::start_of;
use super::rollup::{Breakdown, Rollup, Sums};

/// A backlog of so many rows is indexed at once. A smaller one waits for the next sweep.
pub const DUE_ROWS: i64 = 10_000;
/// The bounds on the rows of one step.
const LEAST_STEP: i64 = 1000;
const MOST_STEP: i64 = 50_000;
/// A step holds the file's write lock, which other processes wait three seconds for. What a row
/// costs varies with the machine and with the names, so steps are sized to take about this long.
const STEP_TIME: Range<Duration> = Duration::from_millis(200)..Duration::from_millis(500);
/// How many row ids make a block of `request_ids`.
const BLOCK: i64 = 16_384;
/// A request that took longer is found through `request_ids`.
const USUAL_MILLIS: i64 = 10 * MINUTE * 1000;

/// The ids of the rows that aren't indexed yet.
pub fn backlog(connection: &Connection) -> Result<Range<i64>> {
    let query = "SELECT max(last_row + 1, coalesce((SELECT min(id) FROM requests), 0)),
        coalesce((SELECT max(id) FROM requests), 0) + 1 FROM indexed";
    connection.query_row(query, [], |row| Ok(row.get(0)?..row.get(1)?))
}

pub struct Indexer {
    /// Its own, as it may be days behind the writer.
    names: SeenNames,
    step_rows: i64,
}

impl Indexer {
    pub fn new() -> Self {
        Self {
            names: SeenNames::default(),
            step_rows: LEAST_STEP,
        }
    }

    /// Indexes the oldest rows of the backlog, and says how many.
    pub fn step(&mut self, connection: &Connection) -> Result<i64> {
        let backlog = backlog(connection)?;
        let rows = self.step_rows.min(backlog.end - backlog.start);
        if rows <= 0 {
            return Ok(0);
        }
        let began = Instant::now();
        let last = backlog.start + rows - 1;
        let condition = format!("id BETWEEN {} AND {last}", backlog.start);
        add_totals(connection, &condition, &mut self.names)?;
        add_request_ids(connection, &condition)?;
        connection.execute("UPDATE indexed SET last_row = ?", [last])?;
        self.step_rows = next_step(self.step_rows, rows, began.elapsed());
        Ok(rows)
    }
}

/// The size of the next step, after one of `size` found `rows` to index and `took` so long.
fn next_step(size: i64, rows: i64, took: Duration) -> i64 {
    let next = if took < STEP_TIME.start {
        size.max(2 * rows)
    } else if took > STEP_TIME.end {
        rows / 2
    } else {
        size
    };
    next.clamp(LEAST_STEP, MOST_STEP)
}

fn add_totals(connection: &Connection, condition: &str, seen: &mut SeenNames) -> Result<()> {
    let mut sums = Sums::default();
    let add = |second, group: &str, totals: &_| {
        sums.add(round_down(second, HOUR), group, totals);
    };
    Grouper::new(&Dimension::ALL, add).add_stored(connection, condition)?;
    let mut rollup = Rollup::default();
    rollup.extend(&sums, seen);
    for breakdown in Breakdown::all().filter(|it| !it.is_basic()) {
        rollup.write(connection, &breakdown)?;
    }
    Ok(())
}

fn add_request_ids(connection: &Connection, condition: &str) -> Result<()> {
    let query = format!("SELECT id, time, request_id FROM requests WHERE {condition}");
    let mut select = connection.prepare(&query)?;
    let mut rows = select.query([])?;
    let mut entries = Vec::new();
    while let Some(row) = rows.next()? {
        let request_id = row.get_ref(2)?.as_str()?;
        if !usual_times(request_id).contains(&row.get(1)?) {
            let id: i64 = row.get(0)?;
            entries.push([id / BLOCK, hash(request_id), id]);
        }
    }
    entries.sort_unstable();
    let mut insert = connection.prepare("INSERT OR IGNORE INTO request_ids VALUES (?, ?, ?)")?;
    for entry in entries {
        insert.execute(entry)?;
    }
    Ok(())
}

/// Follows a deletion of rows. SQLite uses the ids of the newest rows again once they are gone.
pub fn forget_deleted(connection: &Connection) -> Result<()> {
    connection.execute_batch(&format!(
        "DELETE FROM request_ids
             WHERE block < coalesce((SELECT min(id) FROM requests) / {BLOCK}, {never});
         UPDATE indexed SET last_row = coalesce((SELECT max(id) FROM requests), 0)
             WHERE last_row > coalesce((SELECT max(id) FROM requests), 0);",
        never = i64::MAX
    ))
}

/// Conditions in SQL, from the likeliest, of which the row with that request id meets one.
pub fn places_of(request_id: &str) -> [String; 3] {
    let Range { start, end } = usual_times(request_id);
    let listed = format!(
        "id IN (WITH RECURSIVE blocks(block) AS (
                SELECT min(block) FROM request_ids UNION ALL
                SELECT (SELECT min(block) FROM request_ids WHERE block > blocks.block)
                FROM blocks WHERE block IS NOT NULL)
            SELECT row FROM request_ids WHERE block IN blocks AND hash = {})",
        hash(request_id)
    );
    [
        format!("time >= {start} AND time < {end}"),
        listed,
        "id > (SELECT last_row FROM indexed)".into(),
    ]
}

/// The Unix milliseconds within which the request has most likely ended, going by its id.
fn usual_times(request_id: &str) -> Range<i64> {
    start_of(request_id).map_or(0..0, |start| start..start + USUAL_MILLIS)
}

fn hash(request_id: &str) -> i64 {
    xxh3_64(request_id.as_bytes()).cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_grow_only_on_evidence_and_stay_short_on_any_machine() {
        assert_eq!(next_step(LEAST_STEP, 3, Duration::ZERO), LEAST_STEP);
        for (micros_a_row, settled) in [(1, MOST_STEP), (20, 16_000), (180, 2000)] {
            let took = |rows: i64| Duration::from_micros(rows.unsigned_abs() * micros_a_row);
            let mut size = LEAST_STEP;
            for _ in 0..20 {
                assert!(took(size) <= STEP_TIME.end);
                size = next_step(size, size, took(size));
            }
            assert_eq!(size, settled);
        }
        assert_eq!(next_step(8000, 8000, Duration::from_secs(1)), 4000);
    }
}
