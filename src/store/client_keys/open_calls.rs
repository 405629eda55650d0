//! The table `open_calls`, and the locks that show whose calls are still running.
//!
//! Several processes may use one file, as in an upgrade. Each keeps its calls under a numbered slot,
//! and holds that slot's lock file for as long as it lives. So a slot that can be locked is one
//! whose process has died, whatever became of its process id.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

use rusqlite::{Connection, Result, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Beside the file.
const LOCK_FOLDER: &str = "locks";
/// Far more than the processes that ever share a file.
const SLOTS: u32 = 256;

pub struct CallSlot {
    number: u32,
    _lock: File,
}

impl CallSlot {
    /// A slot that has no calls in it.
    pub fn take_free(connection: &Connection) -> Result<io::Result<Self>> {
        let used = used_slots(connection)?;
        let free = (0..SLOTS).filter(|number| !used.contains(number));
        let mut locked = free.filter_map(|number| Self::lock(connection, number).transpose());
        let none_free = || Err(io::Error::other("every slot is taken"));
        Ok(locked.next().unwrap_or_else(none_free))
    }

    /// The slots that dead processes have left calls in.
    pub fn take_abandoned(connection: &Connection) -> Result<Vec<Self>> {
        let used = used_slots(connection)?.into_iter();
        Ok(used
            .filter_map(|number| Self::lock(connection, number).ok()?)
            .collect())
    }

    /// `None` if it is locked already, by this process or another.
    fn lock(connection: &Connection, number: u32) -> io::Result<Option<Self>> {
        let file = connection.path().ok_or(io::ErrorKind::NotFound)?;
        let folder = Path::new(file).with_file_name(LOCK_FOLDER);
        fs::create_dir_all(&folder)?;
        let lock = File::create(folder.join(number.to_string()))?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self {
                number,
                _lock: lock,
            })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// `began` is in Unix milliseconds.
    pub fn put(
        &self,
        connection: &Connection,
        id: &str,
        began: i64,
        call: &impl Serialize,
    ) -> Result<()> {
        let call = crate::store::json(call)?;
        let mut replace =
            connection.prepare_cached("REPLACE INTO open_calls VALUES (?, ?, ?, ?)")?;
        replace
            .execute(params![self.number, id, began, call])
            .map(drop)
    }

    pub fn remove(&self, connection: &Connection, id: &str) -> Result<()> {
        let sql = "DELETE FROM open_calls WHERE slot = ? AND request_id = ?";
        connection
            .prepare_cached(sql)?
            .execute(params![self.number, id])
            .map(drop)
    }

    pub fn clear(&self, connection: &Connection) -> Result<()> {
        let sql = "DELETE FROM open_calls WHERE slot = ?";
        connection.execute(sql, [self.number]).map(drop)
    }

    /// Its calls, apart from any whose ledger row was written after all.
    pub fn unrecorded<T: DeserializeOwned>(&self, connection: &Connection) -> Result<Vec<T>> {
        let mut select = connection.prepare(
            "SELECT call FROM open_calls WHERE slot = ?1 AND request_id NOT IN (
                 SELECT request_id FROM requests
                 WHERE time >= (SELECT min(time) FROM open_calls WHERE slot = ?1)
             ) ORDER BY time",
        )?;
        let calls = select.query_map([self.number], |row| row.get(0))?;
        let calls: Vec<String> = calls.collect::<Result<_>>()?;
        let readable = calls
            .iter()
            .filter_map(|call| serde_json::from_str(call).ok());
        Ok(readable.collect())
    }
}

fn used_slots(connection: &Connection) -> Result<Vec<u32>> {
    let mut select = connection.prepare_cached("SELECT DISTINCT slot FROM open_calls")?;
    select.query_map([], |row| row.get(0))?.collect()
}
