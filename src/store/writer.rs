//! The thread that writes to the file.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::file::{self, FileProblem, StoreError, identity};
use super::small_files::ClockFile;
use crate::heap;

/// About this much is lost when the process is killed.
const PERIOD: Duration = Duration::from_millis(400);
/// How often a failed last write is repeated.
const LAST_TRIES: usize = 2;

/// One kind of data on its way to the file.
pub trait StoreTable: Send {
    /// Reads what it needs of a file that has just been opened, at the start or later.
    fn opened(&mut self, _: &Connection) -> rusqlite::Result<()> {
        Ok(())
    }

    /// There was no file at the start, so nothing was saved earlier.
    fn found_no_file(&mut self) {}

    /// Runs for every table before any of them gathers.
    fn before_gather(&mut self) {}

    /// Collects what is new, and says whether anything waits to be written. Tables gather in order.
    fn gather(&mut self) -> bool;

    /// Writes what waits, and keeps it: the transaction may yet fail.
    fn write(&self, transaction: &Transaction) -> rusqlite::Result<()>;

    /// What waited is in the file.
    fn committed(&mut self);

    /// What waited isn't in the file, and will be tried again.
    fn failed(&mut self, _: &StoreError) {}

    /// The file's counts have been erased, and those in memory are to go too.
    fn forget_counts(&mut self) {}
}

enum WriterCommand {
    /// The sender is dropped when it is done.
    Flush(Sender<()>),
    ForgetCounts(Sender<Result<(), StoreError>>),
    Stop,
}

/// Lets another thread wait for the store's.
#[derive(Clone)]
pub struct Flusher(Sender<WriterCommand>);

impl Flusher {
    /// Has what waits written now, and returns when that has been tried.
    pub fn flush(&self) {
        let (done, wait) = mpsc::channel();
        _ = self.0.send(WriterCommand::Flush(done));
        _ = wait.recv();
    }

    /// Forgets the counts of providers and clients, cooldowns and learned limits, in the file and
    /// in memory. Keys, spend, switches and the ledger stay.
    pub fn forget_counts(&self) -> Result<(), String> {
        let (done, wait) = mpsc::channel();
        _ = self.0.send(WriterCommand::ForgetCounts(done));
        let outcome = wait.recv().map_err(|_| "the gateway is shutting down")?;
        outcome.map_err(|error| error.to_string())
    }
}

/// The store's thread. Dropping it writes what is left, and waits for that.
#[must_use = "the writing stops when it is dropped"]
pub struct Store {
    commands: Sender<WriterCommand>,
    thread: Option<JoinHandle<()>>,
}

impl Store {
    pub(super) fn start(mut writer: StoreWriter) -> std::io::Result<Self> {
        let (commands, given) = mpsc::channel();
        let thread = std::thread::Builder::new()
            .name("store".into())
            .spawn(move || {
                let mut was_busy = false;
                loop {
                    let command = given.recv_timeout(PERIOD);
                    let is_busy = writer.flush();
                    heap::tidy(was_busy && !is_busy);
                    was_busy = is_busy;
                    match command {
                        Ok(WriterCommand::Flush(done)) => drop(done),
                        Ok(WriterCommand::ForgetCounts(done)) => {
                            _ = done.send(writer.forget_counts())
                        }
                        Err(RecvTimeoutError::Timeout) => {}
                        Ok(WriterCommand::Stop) | Err(RecvTimeoutError::Disconnected) => break,
                    }
                }
                // Another process may have had the file for too long.
                (0..LAST_TRIES).for_each(|_| _ = writer.flush());
                writer.save_clock(ClockFile::save);
            })?;
        Ok(Self {
            commands,
            thread: Some(thread),
        })
    }

    pub fn flusher(&self) -> Flusher {
        Flusher(self.commands.clone())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let (Ok(()), Some(thread)) =
            (self.commands.send(WriterCommand::Stop), self.thread.take())
        {
            _ = thread.join();
        }
    }
}

pub(super) struct StoreWriter {
    path: PathBuf,
    open: Option<OpenFile>,
    /// A file that was there and is gone isn't made anew: the operator may be putting a backup in
    /// its place, and an empty one would take away every client's key.
    may_create: bool,
    tables: Vec<Box<dyn StoreTable>>,
    clock: Option<ClockFile>,
    /// So that a full disk is reported once, not with each try.
    failing: bool,
}

struct OpenFile {
    connection: Connection,
    identity: Option<(u64, u64)>,
}

impl StoreWriter {
    pub fn new(
        data_dir: &Path,
        tables: Vec<Box<dyn StoreTable>>,
        clock: Option<ClockFile>,
    ) -> Self {
        let path = data_dir.join(file::NAME);
        Self {
            path,
            open: None,
            may_create: true,
            tables,
            clock,
            failing: false,
        }
    }

    /// The first try to open the file. The caller reports its error.
    pub fn open(&mut self) -> Result<(), StoreError> {
        self.may_create = matches!(identity(&self.path), Ok(None));
        if self.may_create {
            self.tables.iter_mut().for_each(|it| it.found_no_file());
        }
        // What a table does about the file's content takes effect before the first request.
        self.with_file(|_, tables| {
            gather(tables);
            Ok(())
        })
        .inspect_err(|error| self.note_failure(error))
    }

    /// Says whether anything waited.
    fn flush(&mut self) -> bool {
        // SQLite would go on writing to a file that nobody can open again.
        let is_stale =
            |open: &mut OpenFile| identity(&self.path).is_ok_and(|it| it != open.identity);
        if let Some(stale) = self.open.take_if(is_stale) {
            file::abandon(stale.connection);
        }
        if !gather(&mut self.tables) {
            return false;
        }
        match self.with_file(write) {
            Ok(()) => {
                if std::mem::take(&mut self.failing) {
                    tracing::info!("{} is being written again", self.path.display());
                }
                self.save_clock(ClockFile::save_if_due);
            }
            Err(error) => {
                if !self.failing {
                    tracing::warn!("{error}. Traffic goes on, and so does trying");
                }
                self.note_failure(&error);
            }
        }
        true
    }

    fn save_clock(&mut self, save: fn(&mut ClockFile)) {
        self.clock
            .iter_mut()
            .filter(|_| !self.failing)
            .for_each(save);
    }

    fn note_failure(&mut self, error: &StoreError) {
        self.failing = true;
        self.tables.iter_mut().for_each(|table| table.failed(error));
    }

    fn forget_counts(&mut self) -> Result<(), StoreError> {
        self.with_file(|connection, tables| {
            // What waits to be written has counts too.
            gather(tables);
            write(connection, tables)?;
            erase_counts(connection)?;
            tables.iter_mut().for_each(|table| table.forget_counts());
            Ok(())
        })
    }

    /// Runs `work` on the file, which is opened first if need be.
    fn with_file(
        &mut self,
        work: impl FnOnce(&mut Connection, &mut [Box<dyn StoreTable>]) -> rusqlite::Result<()>,
    ) -> Result<(), StoreError> {
        let open = self.open.take().map_or_else(|| self.connect(), Ok);
        let done = open.and_then(|open| {
            let open = self.open.insert(open);
            Ok(work(&mut open.connection, &mut self.tables)?)
        });
        done.map_err(|problem| StoreError {
            path: self.path.clone(),
            problem,
        })
    }

    fn connect(&mut self) -> Result<OpenFile, FileProblem> {
        if identity(&self.path)?.is_none() && !self.may_create {
            return Err(FileProblem::Gone);
        }
        let connection = file::open(&self.path)?;
        let identity = identity(&self.path)?;
        self.tables
            .iter_mut()
            .try_for_each(|table| table.opened(&connection))?;
        self.may_create = false;
        Ok(OpenFile {
            connection,
            identity,
        })
    }
}

/// Says whether anything waits to be written.
fn gather(tables: &mut [Box<dyn StoreTable>]) -> bool {
    tables.iter_mut().for_each(|table| table.before_gather());
    tables
        .iter_mut()
        .fold(false, |any, table| table.gather() | any)
}

fn write(connection: &mut Connection, tables: &mut [Box<dyn StoreTable>]) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    tables
        .iter()
        .try_for_each(|table| table.write(&transaction))?;
    transaction.commit()?;
    tables.iter_mut().for_each(|table| table.committed());
    Ok(())
}

/// The rows stay, as they also hold switches and spend.
pub(super) fn erase_counts(connection: &mut Connection) -> rusqlite::Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    transaction.execute_batch(
        "UPDATE limit_state SET state = json_remove(state, '$.windows', '$.rest', '$.learned')
             WHERE json_valid(state);
         UPDATE client_state SET state = json_remove(state, '$.windows') WHERE json_valid(state);",
    )?;
    transaction.commit()
}
