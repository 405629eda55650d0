//! The table `requests`, which holds the rows themselves.

use std::ops::Range;

use rusqlite::types::Type;
use rusqlite::{Connection, Error, Result, params};
use serde::de::DeserializeOwned;

use super::period::{from_unix_millis, unix_millis};
use super::{Row, Used};

/// The table's columns, and an export's.
pub const COLUMNS: &str = "time,request_id,client,purpose,route,provider,model,key,status,attempts,\
    input_tokens,cached_tokens,cache_write_tokens,output_tokens,reasoning_tokens,cost_usd,\
    estimated,queued_ms,first_token_ms,duration_ms,error,attempt_log,team,user,tags,served_model,\
    provider_request_id,waited_for,cost_source";
/// Rows are read this many at a time, so that a slow reader never holds the file.
const PAGE: usize = 2000;

pub fn insert(connection: &Connection, rows: &[Row]) -> Result<()> {
    let values = COLUMNS
        .split(',')
        .map(|_| "?")
        .collect::<Vec<_>>()
        .join(",");
    let mut insert = connection.prepare(&format!(
        "INSERT INTO requests ({COLUMNS}) VALUES ({values})"
    ))?;
    for row in rows {
        insert.execute(params![
            unix_millis(row.time),
            row.request_id,
            row.client,
            row.purpose,
            row.route,
            row.provider,
            row.model,
            row.key,
            row.status,
            row.attempts,
            row.used.input_tokens,
            row.used.cached_tokens,
            row.used.cache_write_tokens,
            row.used.output_tokens,
            row.used.reasoning_tokens,
            row.used.cost_usd,
            row.estimated,
            row.queued_ms,
            row.first_token_ms,
            row.duration_ms,
            row.error,
            crate::store::json(&row.attempt_log)?,
            row.team,
            row.user,
            json_unless_empty(&row.tags)?,
            row.served_model,
            row.provider_request_id,
            json_unless_empty(&row.waited_for)?,
            row.cost_source,
        ])?;
    }
    Ok(())
}

pub fn json_unless_empty(list: &[impl serde::Serialize]) -> Result<Option<String>> {
    let json = (!list.is_empty()).then(|| crate::store::json(&list));
    json.transpose()
}

/// Deletes the oldest rows from before `kept`, a range of Unix milliseconds that ends now, and says
/// whether `most` were.
///
/// A row stays as long as one that was written before it: its date came from a clock that was behind.
/// It also stays until it is indexed, or some totals would never include it.
pub fn delete(connection: &Connection, kept: Range<i64>, most: usize) -> Result<bool> {
    let first_kept = "SELECT id FROM requests WHERE time BETWEEN ?1 AND ?2 ORDER BY time LIMIT 1";
    let old = format!(
        "SELECT id FROM requests WHERE time < ?1 AND +id < coalesce(({first_kept}), id + 1)
         AND +id <= (SELECT last_row FROM indexed) ORDER BY time LIMIT {most}"
    );
    let delete = format!("DELETE FROM requests WHERE id IN ({old})");
    Ok(connection.execute(&delete, [kept.start, kept.end])? == most)
}

/// The rows of a range of Unix milliseconds, oldest first.
pub struct Pages {
    /// The time and the id from which the next page starts.
    next: (i64, i64),
    until: i64,
}

impl Pages {
    pub fn new(range: Range<i64>) -> Self {
        Self {
            next: (range.start, i64::MIN),
            until: range.end,
        }
    }

    /// `None` after the last.
    pub fn turn(&mut self, connection: &Connection) -> Result<Option<Vec<Row>>> {
        let mut statement = connection.prepare(&format!(
            "SELECT {COLUMNS}, id FROM requests WHERE time >= ?1 AND time < ?3
             AND (time > ?1 OR id >= ?2) ORDER BY time, id LIMIT {PAGE}"
        ))?;
        let id = statement.column_index("id")?;
        let rows = statement.query_map([self.next.0, self.next.1, self.until], |row| {
            self.next = (row.get(0)?, row.get::<_, i64>(id)?.saturating_add(1));
            read(row)
        })?;
        let rows = rows.collect::<Result<Vec<_>>>()?;
        Ok((!rows.is_empty()).then_some(rows))
    }
}

/// Reads a row that starts with [`COLUMNS`].
pub fn read(row: &rusqlite::Row) -> Result<Row> {
    Ok(Row {
        time: from_unix_millis(row.get(0)?),
        request_id: row.get(1)?,
        client: row.get(2)?,
        purpose: row.get(3)?,
        route: row.get(4)?,
        provider: row.get(5)?,
        model: row.get(6)?,
        key: row.get(7)?,
        status: row.get(8)?,
        attempts: row.get(9)?,
        used: read_used(row, 10)?,
        estimated: row.get(16)?,
        queued_ms: row.get(17)?,
        first_token_ms: row.get(18)?,
        duration_ms: row.get(19)?,
        error: row.get(20)?,
        attempt_log: read_json(row, 21)?,
        team: row.get(22)?,
        user: row.get(23)?,
        tags: read_json(row, 24)?,
        served_model: row.get(25)?,
        provider_request_id: row.get(26)?,
        waited_for: read_json(row, 27)?,
        cost_source: row.get::<_, Option<String>>(28)?.map(Into::into),
    })
}

/// Reads the five counts and the cost, from the column `first` on.
pub fn read_used(row: &rusqlite::Row, first: usize) -> Result<Used> {
    Ok(Used {
        input_tokens: row.get(first)?,
        cached_tokens: row.get(first + 1)?,
        cache_write_tokens: row.get(first + 2)?,
        output_tokens: row.get(first + 3)?,
        reasoning_tokens: row.get(first + 4)?,
        cost_usd: row.get(first + 5)?,
    })
}

/// Reads a column of JSON, in which null stands for the type's default.
pub fn read_json<T: DeserializeOwned + Default>(row: &rusqlite::Row, column: usize) -> Result<T> {
    let Some(json) = row.get_ref(column)?.as_str_or_null()? else {
        return Ok(T::default());
    };
    serde_json::from_str(json)
        .map_err(|error| Error::FromSqlConversionFailure(column, Type::Text, error.into()))
}
