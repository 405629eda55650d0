//! The SQLite file in `data_dir`: its schema, and the one thread that writes to it.
//!
//! Requests never wait for it. Each kind of data is a `Table`, which the thread drains in turn.

mod client_keys;
mod file;
mod limit_state;
#[cfg(test)]
mod tests;
mod writer;

use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;

pub use client_keys::{
    KeyChanges, KeyFile, KeyRow, keys_were_made, read_client_state, write_client_state,
};
use file::Problem;
pub use file::StoreError;
use limit_state::LimitState;
pub use writer::{Flusher, Store, Table};

use crate::admission::Admission;

/// Restores `admission` from the file and keeps saving it, and `tables`. Call this before `configure`.
///
/// After an error nothing is saved, and the gateway can run all the same.
pub fn open(
    data_dir: &Path,
    admission: &Arc<Admission>,
    mut tables: Vec<Box<dyn Table>>,
) -> Result<Store, StoreError> {
    let path = data_dir.join(file::NAME);
    let started = file::open(&path).and_then(|connection| {
        let limits = LimitState::restore(&connection, admission.clone())?;
        tables.push(Box::new(limits));
        Ok(Store::start(connection, path.clone(), tables)?)
    });
    started.map_err(|problem| StoreError { path, problem })
}

/// Runs `query` on one moment's state of the file, if there is a file. Writers aren't held up.
pub fn read<T>(
    data_dir: &Path,
    query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> Result<Option<T>, StoreError> {
    let path = data_dir.join(file::NAME);
    let answer = file::open_existing(&path).and_then(|connection| {
        let Some(mut connection) = connection else { return Ok(None) };
        let moment = connection.transaction()?;
        Ok(Some(query(&moment)?))
    });
    answer.map_err(|problem| match problem {
        Problem::Unwritable(cause) => StoreError { path, problem: Problem::Unreadable(cause) },
        problem => StoreError { path, problem },
    })
}

pub fn json(value: &impl serde::Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}
