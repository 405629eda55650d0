//! The records' own SQLite file in `data_dir`. It is made when the first record is stored, and
//! the processes of an upgrade share it.

use std::error::Error;
use std::fs::{DirBuilder, OpenOptions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior, params};

use crate::config::ConversationSettings;
use crate::limits::Time;
use crate::sharing::RecordChange;

const NAME: &str = "conversations.db";
const VERSION: u32 = 1;
/// How long to wait for another process that is writing.
const BUSY: Duration = Duration::from_secs(3);
/// What SQLite spends on a record beside its text. The schema's triggers have the same figure.
const OVERHEAD: usize = 300;
/// Reads wait while records are deleted, so one step deletes no more.
const MOST_DELETIONS: usize = 1000;
/// Renewing rewrites a record, so it is done at most this often.
const RENEWAL: Duration = Duration::from_secs(3600);

type Outcome<T> = Result<T, Box<dyn Error>>;

pub struct RecordFile {
    path: PathBuf,
    connection: Option<Connection>,
}

impl RecordFile {
    pub fn new(data_dir: &Path) -> Self {
        Self {
            path: data_dir.join(NAME),
            connection: None,
        }
    }

    pub fn exists(&self) -> bool {
        self.connection.is_some() || self.path.exists()
    }

    /// The records in the order asked for. The list ends early, with the one that takes it past
    /// `most_bytes`.
    pub fn read(
        &mut self,
        locators: &[String],
        most_bytes: usize,
        settings: &ConversationSettings,
        now: Time,
    ) -> Result<Vec<Option<String>>, String> {
        if !self.exists() {
            return Ok(vec![None; locators.len()]);
        }
        let expired = millis_before(now, settings.retention);
        self.transact(TransactionBehavior::Deferred, |file| {
            let mut select =
                file.prepare_cached("SELECT record FROM records WHERE locator = ?1 AND used > ?2")?;
            let mut records = Vec::new();
            let mut bytes = 0;
            for locator in locators {
                let row = select.query_row(params![locator, expired], |row| row.get(0));
                let record: Option<String> = row.optional()?;
                bytes += record.as_ref().map_or(0, String::len);
                records.push(record);
                if bytes > most_bytes {
                    break;
                }
            }
            Ok(records)
        })
    }

    pub fn change(
        &mut self,
        change: &RecordChange,
        settings: &ConversationSettings,
        now: Time,
    ) -> Result<(), String> {
        let stale = millis_before(now, RENEWAL.min(settings.retention / 10));
        let now = millis_before(now, Duration::ZERO);
        let had_room = self.transact(TransactionBehavior::Immediate, |file| {
            let mut delete = file.prepare_cached("DELETE FROM records WHERE locator = ?1")?;
            let replaced = change.put.iter().map(|(locator, _)| locator);
            for locator in change.delete.iter().chain(replaced) {
                delete.execute([locator])?;
            }
            let mut renew = file
                .prepare_cached("UPDATE records SET used = ?2 WHERE locator = ?1 AND used < ?3")?;
            for locator in &change.renew {
                renew.execute(params![locator, now, stale])?;
            }
            let sizes = change.put.iter().map(|(_, record)| record.len() + OVERHEAD);
            if !change.put.is_empty() && !make_room(file, sizes.sum(), settings.max_disk)? {
                return Ok(false);
            }
            let mut insert = file.prepare_cached("INSERT INTO records VALUES (?1, ?2, ?3, ?4)")?;
            for (locator, record) in &change.put {
                insert.execute(params![locator, change.owner, now, record])?;
            }
            Ok(true)
        })?;
        match had_room {
            true => Ok(()),
            false => Err("there is no room for a turn; raise `conversations.max_disk`".into()),
        }
    }

    /// Deletes some of the records that have expired. Returns whether more may be left.
    pub fn sweep(&mut self, settings: &ConversationSettings, now: Time) -> Result<bool, String> {
        if !self.exists() {
            return Ok(false);
        }
        let expired = millis_before(now, settings.retention);
        self.transact(TransactionBehavior::Immediate, |file| {
            let deleted = file.execute(
                "DELETE FROM records
                WHERE rowid IN (SELECT rowid FROM records WHERE used <= ?1 LIMIT ?2)",
                params![expired, MOST_DELETIONS as i64],
            )?;
            Ok(deleted == MOST_DELETIONS)
        })
    }

    /// After a failure the file is opened anew, as it may since have been replaced.
    fn transact<T>(
        &mut self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Transaction<'_>) -> Outcome<T>,
    ) -> Result<T, String> {
        let known = self.connection.take();
        let run = || -> Outcome<(Connection, T)> {
            let mut connection = known.map_or_else(|| open(&self.path), Ok)?;
            let transaction = connection.transaction_with_behavior(behavior)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok((connection, result))
        };
        let (connection, result) =
            run().map_err(|error| format!("{}: {error}", self.path.display()))?;
        self.connection = Some(connection);
        Ok(result)
    }
}

fn open(path: &Path) -> Outcome<Connection> {
    if let Some(folder) = path.parent() {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
    }
    // SQLite gives its log the permissions of the file.
    let mut options = OpenOptions::new();
    match options.write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
        _ => {}
    }
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY)?;
    let version = |file: &Connection| -> rusqlite::Result<u32> {
        file.pragma_query_value(None, "user_version", |row| row.get(0))
    };
    if version(&connection)? > VERSION {
        return Err("it was written by a newer keyweir, and is left as it is".into());
    }
    // The file shrinks when records go, and nothing of a deleted one stays in it.
    connection.execute_batch(
        "PRAGMA auto_vacuum = FULL;
        PRAGMA secure_delete = ON;
        PRAGMA journal_mode = WAL;
        PRAGMA journal_size_limit = 4194304;
        PRAGMA synchronous = NORMAL;",
    )?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    if version(&transaction)? == 0 {
        transaction.execute_batch(include_str!("schema.sql"))?;
        transaction.pragma_update(None, "user_version", VERSION)?;
    }
    transaction.commit()?;
    Ok(connection)
}

/// Whoever holds the most gives up the record that it used longest ago, until `bytes` more fit.
fn make_room(file: &Transaction<'_>, bytes: usize, cap: usize) -> Outcome<bool> {
    let Some(most) = cap.checked_sub(bytes) else {
        return Ok(false);
    };
    let mut total = file.prepare_cached("SELECT total(bytes) FROM owners")?;
    let mut evict = file.prepare_cached(
        "DELETE FROM records WHERE rowid = (
            SELECT rowid FROM records
            WHERE owner = (SELECT owner FROM owners ORDER BY bytes DESC LIMIT 1)
            ORDER BY used, rowid LIMIT 1
        )",
    )?;
    for _ in 0..MOST_DELETIONS {
        if total.query_row([], |row| row.get::<_, f64>(0))? <= most as f64 {
            return Ok(true);
        }
        evict.execute([])?;
    }
    Ok(false)
}

fn millis_before(now: Time, span: Duration) -> i64 {
    i64::try_from(now.unix().saturating_sub(span).as_millis()).unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(24 * 3600);

    fn put(owner: &str, locator: &str, bytes: usize) -> RecordChange {
        RecordChange {
            owner: owner.into(),
            put: vec![(locator.into(), "x".repeat(bytes))],
            ..RecordChange::default()
        }
    }

    #[test]
    fn a_record_expires_unless_it_is_renewed() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = RecordFile::new(folder.path());
        let settings = ConversationSettings::default();
        let day = |number: u32| Time::default() + DAY * (100 + number);
        let both = ["a".to_owned(), "b".to_owned()];
        assert_eq!(
            file.read(&both, 99, &settings, day(0)),
            Ok(vec![None, None])
        );
        assert!(!file.exists());

        file.change(&put("me", "a", 1), &settings, day(0)).unwrap();
        file.change(&put("me", "b", 1), &settings, day(0)).unwrap();
        let mut later = put("me", "c", 1);
        later.renew.push("b".into());
        file.change(&later, &settings, day(20)).unwrap();
        let left = Ok(vec![None, Some("x".into())]);
        assert_eq!(file.read(&both, 99, &settings, day(31)), left);
        file.sweep(&settings, day(31)).unwrap();
        assert_eq!(file.read(&both, 99, &settings, day(0)), left);
    }

    #[test]
    fn the_client_that_holds_the_most_makes_room() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = RecordFile::new(folder.path());
        let settings = ConversationSettings {
            max_disk: 10_000,
            ..ConversationSettings::default()
        };
        let now = Time::default() + DAY;
        file.change(&put("modest", "first", 1000), &settings, now)
            .unwrap();
        for number in 0..20 {
            let change = put("greedy", &number.to_string(), 2000);
            file.change(&change, &settings, now).unwrap();
        }
        assert!(
            file.change(&put("greedy", "huge", 10_000), &settings, now)
                .is_err()
        );
        let asked = ["first", "0", "16", "17", "19"].map(String::from);
        let found = file.read(&asked, usize::MAX, &settings, now).unwrap();
        let found: Vec<_> = found.iter().map(Option::is_some).collect();
        assert_eq!(found, [true, false, false, true, true]);
    }
}
