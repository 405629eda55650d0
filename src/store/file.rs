//! Opening the file, and bringing its schema up to date.

use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

pub const NAME: &str = "keyweir.db";
/// "kwir": tells our file from another program's.
const APPLICATION_ID: u32 = 0x6b77_6972;
/// How long to wait for another gateway that is writing to the same file.
const BUSY: Duration = Duration::from_secs(3);
/// A writer mostly appends, so a larger cache would fill with pages that it never reads again.
const CACHE_KIB: i32 = 256;
const KEEP_LOG: DbConfig = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;

/// What a new file is created with. SQLite keeps each statement's text, indentation included, and a
/// test compares that with a migrated file's.
const SCHEMA: &str = concat!(
    include_str!("schema/limits.sql"),
    include_str!("schema/clients.sql"),
    include_str!("schema/ledger.sql"),
);
const FIRST_RELEASED: usize = 3;
/// Each brings a file from one version to the next, starting at [`FIRST_RELEASED`]. Add to the end,
/// change none that is released, and make the same change in [`SCHEMA`].
const MIGRATIONS: &[&str] = &[concat!(
    include_str!("schema/to_4_clients.sql"),
    include_str!("schema/to_4_ledger.sql"),
)];
const VERSION: usize = FIRST_RELEASED + MIGRATIONS.len();
/// For each version that has a migration: temporary views that give its tables today's shape. A
/// command that only reads mustn't migrate, or the older gateway couldn't start on its file again.
const READ_VIEWS: [&str; MIGRATIONS.len()] = [include_str!("schema/read_3.sql")];
/// Checked for damage before a migration. The ledger's tables would take minutes.
const SMALL_TABLES: [&str; 3] = ["client_keys", "client_state", "limit_state"];

#[derive(Debug, thiserror::Error)]
#[error("{} {problem}", path.display())]
pub struct StoreError {
    pub(super) path: PathBuf,
    pub(super) problem: FileProblem,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum FileProblem {
    #[error(
        "was written by a newer keyweir (schema {0}; this one knows {known}), and is left as it is. \
         Run that version, or set another `data_dir`",
        known = VERSION
    )]
    Newer(u32),
    #[error(
        "is damaged or isn't keyweir's ({0}), and is left as it is. Restore its folder from a \
         backup, or move keyweir.db* away and restart keyweir"
    )]
    Damaged(String),
    #[error("can't be written ({0}). Make room, or set `data_dir` in [server] to another folder")]
    Unwritable(String),
    #[error("can't be read ({0})")]
    Unreadable(String),
    #[error("was deleted or replaced; put it back, or restart keyweir to start a new one")]
    Gone,
}

impl From<rusqlite::Error> for FileProblem {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt | ErrorCode::Unknown)
            | None => Self::Damaged(error.to_string()),
            _ => Self::Unwritable(error.to_string()),
        }
    }
}

impl From<std::io::Error> for FileProblem {
    fn from(error: std::io::Error) -> Self {
        Self::Unwritable(error.to_string())
    }
}

/// Writes nothing until the file is known to be new, or ours and no newer than we are.
pub(super) fn open(path: &Path) -> Result<Connection, FileProblem> {
    if let Some(folder) = path.parent() {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
    }
    let mut connection = connect(path, OpenFlags::default())?;
    if version(&connection)? < VERSION {
        migrate(&mut connection)?;
    }
    connection.set_db_config(KEEP_LOG, false)?;
    use_write_ahead_log(&connection)?;
    // With that log, this loses nothing when the process dies, and saves a sync for each write.
    connection.pragma_update(None, "synchronous", "NORMAL")?;
    connection.pragma_update(None, "cache_size", -CACHE_KIB)?;
    Ok(connection)
}

/// For reading alone. `None` if there is no file yet, or it has no tables.
pub(super) fn open_existing(path: &Path) -> Result<Option<Connection>, FileProblem> {
    if path
        .metadata()
        .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    {
        return Ok(None);
    }
    // As the last to close it, only a connection that may write tidies the log away.
    let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let Some(age) = version(&connection)?.checked_sub(FIRST_RELEASED) else {
        return Ok(None);
    };
    if let Some(views) = READ_VIEWS.get(age) {
        connection.pragma_update(None, "temp_store", "MEMORY")?;
        connection.execute_batch(views)?;
    }
    connection.pragma_update(None, "query_only", true)?;
    Ok(Some(connection))
}

/// Closing would move what a crash left in the log into the file, whoever's file that is.
pub(super) fn connect(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let log = path.with_file_name(format!("{NAME}-wal"));
    let has_log = log.metadata().is_ok_and(|log| log.len() > 0);
    let connection = Connection::open_with_flags(path, flags)?;
    connection.set_db_config(KEEP_LOG, has_log)?;
    connection.busy_timeout(BUSY)?;
    Ok(connection)
}

/// Closes a connection whose file was deleted, emptied or replaced, and writes nothing more to it.
pub(super) fn abandon(connection: Connection) {
    _ = connection.set_db_config(KEEP_LOG, true);
}

/// The device and inode. `None` only if it is certain that nothing is stored: a link to nowhere may
/// be a missing mount.
pub(super) fn identity(path: &Path) -> std::io::Result<Option<(u64, u64)>> {
    match path.metadata() {
        Ok(found) => Ok((found.len() > 0).then(|| (found.dev(), found.ino()))),
        Err(error) if path.ancestors().any(|it| it.is_symlink() && !it.exists()) => Err(error),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

fn version(connection: &Connection) -> Result<usize, FileProblem> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    let found: (u32, u32, u32) = connection.query_row(query, [], |row| row.try_into())?;
    match found {
        (0, 0, 0) => Ok(0),
        (APPLICATION_ID, version, _) if (version as usize) < FIRST_RELEASED => Err(
            FileProblem::Damaged(format!("no release has written schema {version}")),
        ),
        (APPLICATION_ID, version, _) if version as usize <= VERSION => Ok(version as usize),
        (APPLICATION_ID, version, _) => Err(FileProblem::Newer(version)),
        _ => Err(FileProblem::Damaged(
            "it is another program's database".into(),
        )),
    }
}

fn check_for_damage(connection: &Connection) -> Result<(), FileProblem> {
    for table in SMALL_TABLES {
        let check = format!("PRAGMA quick_check({table})");
        let finding: String = connection.query_row(&check, [], |row| row.get(0))?;
        if finding != "ok" {
            return Err(FileProblem::Damaged(finding.replace('\n', " ")));
        }
    }
    Ok(())
}

fn migrate(connection: &mut Connection) -> Result<(), FileProblem> {
    if version(connection)? > 0 {
        check_for_damage(connection)?;
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another gateway may have got here first.
    let steps = match version(&transaction)? {
        0 => &[SCHEMA],
        found => &MIGRATIONS[found - FIRST_RELEASED..],
    };
    for step in steps {
        transaction.execute_batch(step)?;
    }
    transaction.pragma_update(None, "user_version", VERSION as u32)?;
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    Ok(transaction.commit()?)
}

/// SQLite doesn't wait for other connections here, as it does elsewhere.
fn use_write_ahead_log(connection: &Connection) -> rusqlite::Result<()> {
    const TRIES: u32 = 100;
    let switch = || connection.pragma_update(None, "journal_mode", "WAL");
    for _ in 1..TRIES {
        match switch() {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                std::thread::sleep(BUSY / TRIES);
            }
            done => return done,
        }
    }
    switch()
}
