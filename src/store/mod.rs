//! The SQLite file in `data_dir`: its schema, and the one thread that writes to it.
//!
//! Requests never wait for it. Each kind of data is a `Table`, which the thread drains in turn.

mod file;
mod limit_state;
#[cfg(test)]
mod tests;
mod writer;

use std::path::Path;
use std::sync::Arc;

pub use file::StoreError;
use limit_state::LimitState;
pub use writer::Store;

use crate::admission::Admission;

/// Restores `admission` from the file and keeps saving it. Call this before `configure`.
///
/// After an error nothing is saved, and the gateway can run all the same.
pub fn open(data_dir: &Path, admission: &Arc<Admission>) -> Result<Store, StoreError> {
    let path = data_dir.join(file::NAME);
    let started = file::open(&path).and_then(|connection| {
        let limits = LimitState::restore(&connection, admission.clone())?;
        Ok(Store::start(connection, path.clone(), vec![Box::new(limits)])?)
    });
    started.map_err(|problem| StoreError { path, problem })
}
