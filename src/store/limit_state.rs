//! Admission's counts, rests and learned limits: one row for each scope that has any.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, Transaction, params};

use super::json;
use super::writer::Table;
use crate::admission::{Admission, Record, Saved, ScopeId, Time};

/// Nothing holds for this long. A row that claims to was written under a clock that was wrong.
const LONGEST_LIFE: Duration = Duration::from_secs(35 * 24 * 60 * 60);
const SWEEP_EVERY: Duration = Duration::from_secs(60 * 60);
/// While the file can't be written, no more scopes than this wait for it.
const MOST_WAITING: usize = 100_000;

type RowId = (Arc<str>, ScopeId);

pub struct LimitState {
    admission: Arc<Admission>,
    waiting: HashMap<RowId, Saved>,
    /// When the rows in the file lapse. A scope with no row and nothing to say isn't written.
    rows: HashMap<RowId, Time>,
    next_sweep: Time,
    now: Time,
}

impl LimitState {
    pub fn restore(connection: &Connection, admission: Arc<Admission>) -> rusqlite::Result<Self> {
        let now = admission.now();
        let query = "SELECT provider, scope, state FROM limit_state WHERE lapses BETWEEN ?1 AND ?2";
        let mut statement = connection.prepare(query)?;
        let mut records = Vec::new();
        for row in statement
            .query_map([now.unix_second(), (now + LONGEST_LIFE).unix_second()], |row| {
                row.try_into()
            })?
        {
            let (provider, scope, state): (String, String, String) = row?;
            match (serde_json::from_str(&scope), serde_json::from_str(&state)) {
                (Ok(scope), Ok(state)) => {
                    records.push(Record { provider: provider.into(), scope, state })
                }
                _ => tracing::warn!(provider, scope, "skipped saved limits that can't be read"),
            }
        }
        let rows = records
            .iter()
            .map(|it| ((it.provider.clone(), it.scope.clone()), it.state.lapses()))
            .collect();
        admission.restore(records);
        Ok(Self { admission, waiting: HashMap::new(), rows, next_sweep: now, now })
    }
}

impl Table for LimitState {
    fn gather(&mut self) -> bool {
        self.now = self.admission.now();
        for Record { provider, scope, state } in self.admission.take_changes() {
            let id = (provider, scope);
            let matters = state.lapses() > self.now || self.rows.contains_key(&id);
            if self.waiting.contains_key(&id) || (matters && self.waiting.len() < MOST_WAITING) {
                self.waiting.insert(id, state);
            }
        }
        !self.waiting.is_empty()
    }

    fn write(&self, transaction: &Transaction) -> rusqlite::Result<()> {
        let mut replace =
            transaction.prepare("REPLACE INTO limit_state VALUES (?1, ?2, ?3, ?4)")?;
        for ((provider, scope), state) in &self.waiting {
            replace.execute(params![
                &**provider,
                json(scope)?,
                json(state)?,
                state.lapses().unix_second()
            ])?;
        }
        if self.now >= self.next_sweep {
            transaction
                .execute("DELETE FROM limit_state WHERE lapses < ?1", [self.now.unix_second()])?;
        }
        Ok(())
    }

    fn committed(&mut self) {
        for (id, state) in self.waiting.drain() {
            match state.lapses() {
                lapses if lapses > self.now => self.rows.insert(id, lapses),
                _ => self.rows.remove(&id),
            };
        }
        if self.now >= self.next_sweep {
            self.rows.retain(|_, lapses| *lapses > self.now);
            self.next_sweep = self.now + SWEEP_EVERY;
        }
    }
}
