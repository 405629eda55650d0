//! What is derived from rows after they are written: the totals beyond the basic dimensions, and
//! the index of the request ids that don't tell their time.
//!
//! The table `indexed` has the last row that was done, and a reader goes through the later rows
//! itself. So its answer is whole at any moment, also for rows that an earlier release wrote.

use std::ops::Range;

use rusqlite::{Connection, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::dimension::{Dimension, Grouper};
use super::names::SeenNames;
use super::period::{HOUR, MINUTE, round_down};
use super::request_id::start_of;
use super::rollup::{Breakdown, Rollup, Sums};

/// A backlog of so many rows is indexed at once. A smaller one waits for the next sweep.
pub const DUE_ROWS: i64 = 10_000;
/// The most rows of one step, which new rows and other processes wait for.
pub const STEP: i64 = 50_000;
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

/// Indexes the oldest rows of the backlog, and says whether more remain.
pub fn step(connection: &Connection, seen: &mut SeenNames) -> Result<bool> {
    let backlog = backlog(connection)?;
    if backlog.is_empty() {
        return Ok(false);
    }
    let last = (backlog.end - 1).min(backlog.start + STEP - 1);
    let condition = format!("id BETWEEN {} AND {last}", backlog.start);
    add_totals(connection, &condition, seen)?;
    add_request_ids(connection, &condition)?;
    connection.execute("UPDATE indexed SET last_row = ?", [last])?;
    Ok(last + 1 < backlog.end)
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
