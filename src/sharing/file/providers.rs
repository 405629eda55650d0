//! The table `limit_state`: one row for each of a provider's scopes that has something to keep.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rusqlite::{Connection, Transaction, params};
use serde::{Deserialize, Serialize};

use super::{FileCoordinator, Snapshots};
use crate::config::MONTH;
use crate::limits::{LONGEST_COUNT, Learned, Owner, ScopeId, ScopeSnapshot, Time};
use crate::store::{StoreTable, json};

const SWEEP_EVERY: Duration = Duration::from_secs(60 * 60);
/// While the file can't be written, no more scopes than this wait for it.
const MOST_WAITING: usize = 100_000;
/// Finds the rows of what an operator has switched off, and of what has been spent of a budget.
/// Those hold however long the gateway stops.
const LASTS: &str = r#"(state LIKE '%"off_until":%' OR state LIKE '%"spend":%')"#;

/// A provider's name, and one of its scopes.
type RowId = (Arc<str>, ScopeId);

/// A snapshot as the column `state` has it.
#[derive(Serialize, Deserialize)]
struct StoredScope {
    #[serde(flatten)]
    snapshot: ScopeSnapshot,
    /// Marks a scope that is switched off. Only its presence matters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    off_until: Option<Time>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    unproven: bool,
}

impl StoredScope {
    fn new(id: &ScopeId, snapshot: ScopeSnapshot, now: Time) -> Self {
        Self {
            off_until: snapshot.off.then(|| now + MONTH),
            unproven: id.model.is_some() && !snapshot.proven,
            snapshot,
        }
    }

    fn into_snapshot(self) -> ScopeSnapshot {
        ScopeSnapshot {
            off: self.off_until.is_some(),
            proven: !self.unproven,
            // Under a clock that was wrong, it would hold up every call.
            last_sent: None,
            ..self.snapshot
        }
    }

    /// From when on the row says nothing.
    fn expires(&self) -> Time {
        if self.off_until.is_some() || self.snapshot.spending.has_any() {
            return Time::NEVER;
        }
        self.snapshot.expires()
    }

    /// The value of the column `lapses`. Rules may outlast [`LONGEST_COUNT`], and its row would
    /// then be taken for one from a wrong clock.
    fn lapses(&self, now: Time) -> i64 {
        let others = ScopeSnapshot {
            rules: Default::default(),
            ..self.snapshot.clone()
        };
        let rules = self.snapshot.rules_expire().map(|at| at.min(now + MONTH));
        second(
            rules
                .into_iter()
                .chain(self.off_until)
                .fold(others.expires(), Time::max),
        )
    }
}

pub struct ProviderTable {
    file: Arc<FileCoordinator>,
    is_restored: bool,
    waiting: HashMap<RowId, StoredScope>,
    /// When the rows in the file expire. A scope with no row and nothing to keep isn't written.
    rows: HashMap<RowId, Time>,
    next_sweep: Time,
    now: Time,
}

impl ProviderTable {
    pub fn new(file: Arc<FileCoordinator>) -> Self {
        let now = file.limiters.admission.now();
        Self {
            file,
            is_restored: false,
            waiting: HashMap::new(),
            rows: HashMap::new(),
            next_sweep: now,
            now,
        }
    }

    /// The rows that still say something, by provider.
    fn read(&mut self, connection: &Connection) -> rusqlite::Result<HashMap<Arc<str>, Snapshots>> {
        let now = self.file.limiters.admission.now();
        let mut statement = connection.prepare(&format!(
            "SELECT provider, scope, state FROM limit_state
             WHERE lapses BETWEEN ?1 AND ?2 OR {LASTS}"
        ))?;
        let range = [second(now), second(now + LONGEST_COUNT)];
        let mut found: HashMap<_, Snapshots> = HashMap::new();
        for row in statement.query_map(range, |row| row.try_into())? {
            let (provider, scope, state): (String, String, String) = row?;
            let id = serde_json::from_str::<ScopeId>(&scope);
            let (Ok(id), Ok(stored)) = (id, serde_json::from_str::<StoredScope>(&state)) else {
                tracing::warn!(provider, scope, "skipped saved limits that can't be read");
                continue;
            };
            let provider = Arc::<str>::from(provider);
            self.rows
                .insert((provider.clone(), id.clone()), stored.expires());
            found
                .entry(provider)
                .or_default()
                .push((id, stored.into_snapshot()));
        }
        Ok(found)
    }
}

fn second(time: Time) -> i64 {
    time.steady().as_secs().cast_signed()
}

impl StoreTable for ProviderTable {
    fn opened(&mut self, connection: &Connection) -> rusqlite::Result<()> {
        if self.is_restored {
            return Ok(());
        }
        let rows = self.read(connection)?;
        *self.file.unclaimed.lock() = rows;
        self.is_restored = true;
        let limiters = &self.file.limiters;
        for owner in limiters.providers() {
            limiters.with(&owner, |limiter| self.file.restore_unclaimed(limiter));
        }
        // What waits lacks the file's counts, and would overwrite them.
        for ((provider, id), _) in self.waiting.drain() {
            limiters.with(&Owner::Provider(provider), |it| {
                it.scopes().mark_changed(&id)
            });
        }
        self.gather();
        Ok(())
    }

    fn forget_counts(&mut self) {
        for (_, snapshot) in self.file.unclaimed.lock().values_mut().flatten() {
            snapshot.windows.clear();
            snapshot.cooldown = None;
            snapshot.learned = Learned::default();
        }
        let limiters = &self.file.limiters;
        for owner in limiters.providers() {
            limiters.with(&owner, |limiter| limiter.scopes().forget_counts());
        }
    }

    fn gather(&mut self) -> bool {
        let limiters = &self.file.limiters;
        self.now = limiters.admission.now();
        let owners = limiters
            .providers()
            .filter(|_| self.file.saves_providers.load(Relaxed));
        for (owner, snapshots) in limiters.publish(&*self.file, owners) {
            for (id, snapshot) in snapshots {
                let stored = StoredScope::new(&id, snapshot, self.now);
                let row = (owner.name().clone(), id);
                let matters = stored.expires() > self.now || self.rows.contains_key(&row);
                if self.waiting.contains_key(&row) || (matters && self.waiting.len() < MOST_WAITING)
                {
                    self.waiting.insert(row, stored);
                }
            }
        }
        !self.waiting.is_empty()
    }

    fn write(&self, transaction: &Transaction) -> rusqlite::Result<()> {
        let mut replace =
            transaction.prepare("REPLACE INTO limit_state VALUES (?1, ?2, ?3, ?4)")?;
        for ((provider, id), stored) in &self.waiting {
            let lapses = stored.lapses(self.now);
            replace.execute(params![&**provider, json(id)?, json(stored)?, lapses])?;
        }
        if self.now >= self.next_sweep {
            let sweep = format!("DELETE FROM limit_state WHERE lapses < ?1 AND NOT {LASTS}");
            transaction.execute(&sweep, [second(self.now)])?;
        }
        Ok(())
    }

    fn committed(&mut self) {
        for (row, stored) in self.waiting.drain() {
            match stored.expires() {
                expires if expires > self.now => self.rows.insert(row, expires),
                _ => self.rows.remove(&row),
            };
        }
        if self.now >= self.next_sweep {
            self.rows.retain(|_, expires| *expires > self.now);
            self.next_sweep = self.now + SWEEP_EVERY;
        }
    }
}
