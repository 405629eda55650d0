//! The SQLite file in `data_dir`: its schema, and the one thread that writes to it.
//!
//! Requests never wait for it. Each kind of data is a `StoreTable`, which the thread drains in
//! turn.

mod client_keys;
mod file;
mod small_files;
mod writer;

use std::io;
use std::path::Path;
use std::sync::Arc;

use rusqlite::Connection;

pub use client_keys::*;
use file::FileProblem;
#[cfg(test)]
pub use file::NAME as FILE_NAME;
pub use file::StoreError;
use small_files::ClockFile;
pub use small_files::{create_private, resume_clock};
use writer::StoreWriter;
pub use writer::{Flusher, Store, StoreTable};

use crate::limits::SystemClock;

/// Lets `tables` read the file, and keeps writing them.
///
/// If the file can't be opened, the reason is returned beside a store that keeps trying.
pub fn start(
    data_dir: &Path,
    clock: Arc<SystemClock>,
    tables: Vec<Box<dyn StoreTable>>,
) -> io::Result<(Store, Option<StoreError>)> {
    let mut writer = StoreWriter::new(data_dir, tables, Some(ClockFile::new(data_dir, clock)));
    let problem = writer.open().err();
    Ok((Store::start(writer)?, problem))
}

/// Like [`start`], for a test that has a clock of its own.
#[cfg(test)]
pub fn open(data_dir: &Path, tables: Vec<Box<dyn StoreTable>>) -> Result<Store, StoreError> {
    let mut writer = StoreWriter::new(data_dir, tables, None);
    writer.open()?;
    Ok(Store::start(writer).unwrap())
}

/// Erases the counts in the file of a gateway that isn't running. See [`Flusher::forget_counts`].
pub fn forget_counts(data_dir: &Path) -> Result<(), StoreError> {
    let path = data_dir.join(file::NAME);
    let forget = || -> Result<(), FileProblem> {
        if file::identity(&path)?.is_some() {
            writer::erase_counts(&mut file::open(&path)?)?;
        }
        Ok(())
    };
    forget().map_err(|problem| StoreError { path, problem })
}

/// Runs `query` on one moment's state of the file, if there is a file. Writers aren't held up.
pub fn read<T>(
    data_dir: &Path,
    query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> Result<Option<T>, StoreError> {
    let path = data_dir.join(file::NAME);
    let answer = file::open_existing(&path).and_then(|connection| {
        let Some(mut connection) = connection else {
            return Ok(None);
        };
        let moment = connection.transaction()?;
        Ok(Some(query(&moment)?))
    });
    answer.map_err(|problem| match problem {
        FileProblem::Unwritable(cause) => StoreError {
            path,
            problem: FileProblem::Unreadable(cause),
        },
        problem => StoreError { path, problem },
    })
}

pub fn json(value: &impl serde::Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}
