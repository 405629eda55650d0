//! What each client and team has used.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, Result};

use crate::limits::ScopeSnapshot;

/// Schema 3 has another name for one of a snapshot's fields.
const SELECT: &str =
    r#"SELECT client, replace(state, '"fleet_spend":', '"shared":') FROM client_state"#;

/// By the name of each scope.
pub fn read_client_states(connection: &Connection) -> Result<Vec<(Arc<str>, ScopeSnapshot)>> {
    let mut select = connection.prepare(SELECT)?;
    let rows = select.query_map([], |row| row.try_into())?;
    let rows: Vec<(String, String)> = rows.collect::<Result<_>>()?;
    let states = rows.into_iter().filter_map(|(name, state)| {
        let snapshot = serde_json::from_str(&state).inspect_err(|_| {
            tracing::warn!(client = name, "skipped saved spend that can't be read")
        });
        Some((name.into(), snapshot.ok()?))
    });
    Ok(states.collect())
}

pub fn read_client_state(connection: &Connection, name: &str) -> Result<Option<ScopeSnapshot>> {
    let mut select = connection.prepare_cached(&format!("{SELECT} WHERE client = ?1"))?;
    let state: Option<String> = select.query_row([name], |row| row.get(1)).optional()?;
    Ok(state.and_then(|state| serde_json::from_str(&state).ok()))
}

pub fn write_client_state(
    connection: &Connection,
    name: &str,
    state: &ScopeSnapshot,
) -> Result<()> {
    let mut replace = connection.prepare_cached("REPLACE INTO client_state VALUES (?1, ?2)")?;
    replace
        .execute([name, &crate::store::json(state)?])
        .map(drop)
}
