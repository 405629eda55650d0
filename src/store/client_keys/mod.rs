//! The keys and teams that commands make, and what each client and team has used.
//!
//! Commands and gateways change keys through connections of their own. Each change gets the next
//! revision, so that a gateway finds what is new with one look at an index.

mod open_calls;
mod rows;
mod states;

use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

pub use open_calls::CallSlot;
pub use rows::{KeyRow, KeyTables, TeamRow};
pub use states::{read_client_state, read_client_states, write_client_state};

use super::file::{self, FileProblem, StoreError, identity};
use super::small_files::{keys_required, set_keys_required};

const UNREVOKED: &str = "SELECT 1 FROM client_keys WHERE revoked IS NULL";

#[derive(Clone, Default)]
pub struct KeyChanges {
    pub rows: Vec<KeyRow>,
    pub teams: Vec<TeamRow>,
    /// These are all the keys and teams there are, and not only the changed ones.
    pub complete: bool,
}

impl KeyChanges {
    pub fn all(connection: &Connection) -> rusqlite::Result<Self> {
        Self::since(connection, &mut None)
    }

    /// `seen` is the last revisions of keys and of teams that were read, and is moved on.
    fn since(connection: &Connection, seen: &mut Option<(i64, i64)>) -> rusqlite::Result<Self> {
        let (mut keys_seen, mut teams_seen) = seen.unwrap_or_default();
        // Keys first, so that none is read without a team that was made before it.
        let rows = KeyRow::since(connection, &mut keys_seen)?;
        let teams = TeamRow::since(connection, &mut teams_seen)?;
        Ok(Self {
            rows,
            teams,
            complete: seen.replace((keys_seen, teams_seen)).is_none(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.teams.is_empty()
    }

    pub fn extend(&mut self, later: Self) {
        self.rows.extend(later.rows);
        self.teams.extend(later.teams);
    }
}

pub struct KeyStore {
    path: PathBuf,
    open: Option<OpenKeyStore>,
}

struct OpenKeyStore {
    connection: Connection,
    /// The device and inode, to notice a file that has been replaced. `None` in memory.
    identity: Option<(u64, u64)>,
    /// The last revisions that were handed out, of keys and of teams.
    seen: Option<(i64, i64)>,
}

impl KeyStore {
    /// Nothing is opened yet, and only adding a key or a team makes the file.
    pub fn at(data_dir: &Path) -> Self {
        Self {
            path: data_dir.join(file::NAME),
            open: None,
        }
    }

    pub fn in_memory() -> Result<Self, StoreError> {
        let path = PathBuf::from(":memory:");
        match file::open(&path) {
            Ok(connection) => Ok(Self {
                path,
                open: Some(OpenKeyStore {
                    connection,
                    identity: None,
                    seen: None,
                }),
            }),
            Err(problem) => Err(StoreError { path, problem }),
        }
    }

    /// Whether callers need a key: one was made, and the operator hasn't opened the gateway since.
    pub fn requires_keys(&self) -> bool {
        self.folder().and_then(keys_required) == Some(true)
    }

    /// Records that callers need no key. Returns false if a key that isn't revoked stands against
    /// it.
    pub fn stop_requiring_keys(&mut self) -> Result<bool, StoreError> {
        if self.with(|open| open.connection.prepare(UNREVOKED)?.exists([]))? == Some(true) {
            return Ok(false);
        }
        if let Some(folder) = self.folder().filter(|_| self.requires_keys()) {
            set_keys_required(folder, false).map_err(|error| self.error(error.into()))?;
        }
        Ok(true)
    }

    /// Whether the operator has opened the gateway, and no key has been made since.
    pub fn was_opened(&self) -> bool {
        self.folder().and_then(keys_required) == Some(false)
    }

    /// Records that callers need a key, so that this outlasts the file.
    pub fn require_keys(&self) {
        // After an error, the file's keys still count, and opening it tries again.
        _ = self.folder().map(|folder| set_keys_required(folder, true));
    }

    fn folder(&self) -> Option<&Path> {
        self.path.parent().filter(|_| !self.is_in_memory())
    }

    /// What has changed since the last call. `None` if there is no file.
    pub fn changes(&mut self) -> Result<Option<KeyChanges>, StoreError> {
        self.with(|open| KeyChanges::since(&open.connection, &mut open.seen))
    }

    /// Takes in what was made or changed elsewhere.
    pub fn adopt(&mut self, changes: &KeyChanges) -> Result<(), StoreError> {
        self.make()?;
        let adopted = self.edit(|tables| {
            changes
                .teams
                .iter()
                .try_for_each(|it| tables.adopt_team(it))?;
            changes.rows.iter().try_for_each(|it| tables.adopt_key(it))
        });
        adopted.map(drop)
    }

    /// Makes the file, if there is none.
    pub fn make(&self) -> Result<(), StoreError> {
        if !self.is_in_memory() {
            file::open(&self.path).map_err(|problem| self.error(problem))?;
        }
        Ok(())
    }

    /// Reads and changes keys and teams in one transaction. `None` if there is no file.
    pub fn edit<T>(
        &mut self,
        change: impl FnOnce(&KeyTables<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, StoreError> {
        self.with(|OpenKeyStore { connection, .. }| {
            // A power cut must not bring a revoked key back.
            connection.pragma_update(None, "synchronous", "FULL")?;
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let outcome = change(&KeyTables(&transaction))?;
            transaction.commit().map(|()| outcome)
        })
    }

    /// Runs `work` if there is a file. After an error, the next call opens it afresh.
    fn with<T>(
        &mut self,
        work: impl FnOnce(&mut OpenKeyStore) -> rusqlite::Result<T>,
    ) -> Result<Option<T>, StoreError> {
        let done = self
            .connect()
            .and_then(|open| Ok(open.map(work).transpose()?));
        if done.is_err() && !self.is_in_memory() {
            self.open = None;
        }
        done.map_err(|problem| self.error(problem))
    }

    fn connect(&mut self) -> Result<Option<&mut OpenKeyStore>, FileProblem> {
        if !self.is_in_memory() {
            let identity = identity(&self.path)?;
            if let Some(stale) = self.open.take_if(|open| open.identity != identity) {
                file::abandon(stale.connection);
            }
            if self.open.is_none() && identity.is_some() {
                let connection = file::open(&self.path)?;
                // The file may be a backup, or from a version that kept no such record.
                if let Some(folder) = self.path.parent()
                    && holds_keys(&connection, folder)?
                {
                    _ = set_keys_required(folder, true);
                }
                self.open = Some(OpenKeyStore {
                    connection,
                    identity,
                    seen: None,
                });
            }
        }
        Ok(self.open.as_mut())
    }

    fn is_in_memory(&self) -> bool {
        self.open
            .as_ref()
            .is_some_and(|open| open.identity.is_none())
    }

    fn error(&self, problem: FileProblem) -> StoreError {
        StoreError {
            path: self.path.clone(),
            problem,
        }
    }
}

/// Whether `data_dir` makes keys required, as a file that can't be read does.
///
/// It migrates nothing, as an older gateway may be using the file.
pub fn keys_were_made(data_dir: &Path) -> bool {
    let path = data_dir.join(file::NAME);
    let look = || -> rusqlite::Result<bool> {
        let connection = file::connect(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        holds_keys(&connection, data_dir)
    };
    keys_required(data_dir) == Some(true)
        || (!matches!(identity(&path), Ok(None)) && look().unwrap_or(true))
}

/// Revoked keys count too, until the operator opens the gateway.
fn holds_keys(connection: &Connection, data_dir: &Path) -> rusqlite::Result<bool> {
    let was_opened = keys_required(data_dir) == Some(false);
    connection
        .prepare(if was_opened {
            UNREVOKED
        } else {
            "SELECT 1 FROM client_keys"
        })?
        .exists([])
}
