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

pub use client_keys::{
    KeyChanges, KeyFile, KeyRow, keys_were_made, read_client_state, write_client_state,
};
pub use file::StoreError;
use limit_state::LimitState;
pub use writer::{Store, Table};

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
