//! The thread that writes to the file.

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use rusqlite::{Connection, Transaction, TransactionBehavior, ffi};

use super::file::identity;
use crate::heap;

/// About this much is lost when the process is killed.
const PERIOD: Duration = Duration::from_millis(400);
/// How often a failed last write is repeated.
const LAST_TRIES: usize = 2;

/// One kind of data on its way to the file.
pub trait Table: Send {
    /// Collects what is new, and says whether anything waits to be written.
    fn gather(&mut self) -> bool;

    /// Writes what waits, and keeps it: the transaction may yet fail.
    fn write(&self, transaction: &Transaction) -> rusqlite::Result<()>;

    /// What waited is in the file.
    fn committed(&mut self);

    /// What waited isn't in the file, and will be tried again.
    fn failed(&mut self, _: &rusqlite::Error) {}
}

enum Order {
    /// The sender is dropped when it is done.
    Flush(Sender<()>),
    Stop,
}

/// Lets another thread wait for the store's.
#[derive(Clone)]
pub struct Flusher(Sender<Order>);

impl Flusher {
    /// Has what waits written now, and returns when that has been tried.
    pub fn flush(&self) {
        let (done, wait) = mpsc::channel();
        _ = self.0.send(Order::Flush(done));
        _ = wait.recv();
    }
}

/// Dropping it writes what is left, and waits for that.
#[must_use = "the writing stops when it is dropped"]
pub struct Store {
    orders: Sender<Order>,
    thread: Option<JoinHandle<()>>,
}

impl Store {
    pub(super) fn start(
        connection: Connection,
        path: PathBuf,
        tables: Vec<Box<dyn Table>>,
    ) -> std::io::Result<Self> {
        let (orders, given) = mpsc::channel();
        let identity = identity(&path)?;
        let mut writer = Writer { connection, path, identity, tables, failing: false };
        let thread = std::thread::Builder::new().name("store".into()).spawn(move || {
            let mut was_busy = false;
            loop {
                let order = given.recv_timeout(PERIOD);
                let is_busy = writer.flush();
                heap::tidy(was_busy && !is_busy);
                was_busy = is_busy;
                match order {
                    Ok(Order::Flush(done)) => drop(done),
                    Err(RecvTimeoutError::Timeout) => {}
                    Ok(Order::Stop) | Err(RecvTimeoutError::Disconnected) => break,
                }
            }
            // Another process may have had the file for too long.
            (0..LAST_TRIES).for_each(|_| _ = writer.flush());
        })?;
        Ok(Self { orders, thread: Some(thread) })
    }

    pub fn flusher(&self) -> Flusher {
        Flusher(self.orders.clone())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let (Ok(()), Some(thread)) = (self.orders.send(Order::Stop), self.thread.take()) {
            _ = thread.join();
        }
    }
}

struct Writer {
    connection: Connection,
    path: PathBuf,
    identity: Option<(u64, u64)>,
    tables: Vec<Box<dyn Table>>,
    /// So that a full disk is reported once, not with each try.
    failing: bool,
}

impl Writer {
    /// Says whether anything waited.
    fn flush(&mut self) -> bool {
        let waiting =
            self.tables.iter_mut().map(|table| usize::from(table.gather())).sum::<usize>();
        if waiting == 0 {
            return false;
        }
        let written = self.write();
        if let Err(error) = &written {
            self.tables.iter_mut().for_each(|table| table.failed(error));
        }
        let path = self.path.display();
        match (&written, self.failing) {
            (Err(error), false) => tracing::warn!(
                "{path} can't be written ({error}). Traffic goes on, and so does trying"
            ),
            (Ok(()), true) => tracing::info!("{path} is being written again"),
            _ => {}
        }
        self.failing = written.is_err();
        true
    }

    fn write(&mut self) -> rusqlite::Result<()> {
        // SQLite would go on writing to a file that nobody can open again.
        if identity(&self.path).is_ok_and(|found| found != self.identity) {
            let why = "it was deleted or replaced; put it back, or restart keyweir".into();
            let moved = ffi::Error::new(ffi::SQLITE_READONLY_DBMOVED);
            return Err(rusqlite::Error::SqliteFailure(moved, Some(why)));
        }
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        self.tables.iter().try_for_each(|table| table.write(&transaction))?;
        transaction.commit()?;
        self.tables.iter_mut().for_each(|table| table.committed());
        Ok(())
    }
}
