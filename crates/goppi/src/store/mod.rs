//! The event log and its views, on SQLite in the job's `.goppi` folder.
//!
//! All access goes through a [`Log`], which is one transaction. Commands open their own; a run hands its operations
//! to a [`Writer`], which commits them in groups.

mod browse;
mod budget;
mod chain;
mod ledger;
mod log;
mod plan;
mod presence;
mod questions;
mod queue;
mod record;
mod rekey;
mod results;
mod runs;
mod uses;
mod writer;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};

pub(crate) use self::{
    browse::{Milestone, Sieve},
    log::{ItemRow, Log, Stored},
    plan::{Import, Mark, Planned},
    presence::{Driver, RunLock},
    questions::Question,
    queue::{Pause, Queue, Taken},
    record::{Commit, Record},
    results::Listed,
    runs::RunRow,
    writer::Writer,
};
pub use self::{
    chain::{Break, Verified},
    runs::{Counts, Spending},
    uses::{Breakdown, Use},
};
use crate::Error;

/// The folder, inside a job's, that holds its state.
pub const STATE_DIR: &str = ".goppi";
const FILE: &str = "log.db";
const DRY_RUN_FILE: &str = "dry-run.db";

/// Each brings the format from its own index to the next. A released one is never edited.
const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];

/// Long enough for another process to load a very large plan.
const LOCK_PATIENCE: Duration = Duration::from_secs(120);

/// Why the store cannot be used.
#[derive(Debug, Clone, thiserror::Error)]
pub enum StoreError {
    /// The disk is full.
    #[error("the store cannot be written: the disk is full")]
    Full,
    /// A later version of goppi wrote it.
    #[error("the store has format {0}, and this goppi reads up to format {latest}", latest = MIGRATIONS.len())]
    TooNew(i64),
    /// Something in it cannot be read.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// Another driver has appended to the item.
    #[error("another process went on with item {0:?} meanwhile")]
    Overtaken(String),
    /// SQLite failed.
    #[error("the store cannot be used: {0}")]
    Database(Arc<rusqlite::Error>),
    /// Its writing thread is gone.
    #[error("the store was closed")]
    Closed,
}

impl StoreError {
    pub(crate) const FREE_SPACE: &str =
        "free some space, then run the command again; nothing that was recorded is lost";

    pub(crate) fn hint(&self) -> &'static str {
        match self {
            Self::Full => Self::FREE_SPACE,
            Self::TooNew(_) => "upgrade goppi",
            Self::Damaged(_) => "restore .goppi from a backup; deleting it would forget which writes were made",
            Self::Overtaken(_) | Self::Closed => "run the command again",
            Self::Database(_) => "check that .goppi is writable and on a local disk with free space, then try again",
        }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            _ => Self::Database(Arc::new(error)),
        }
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// Makes the job's state folder, which only its owner can read and which git ignores.
pub fn state_dir(job_dir: &Path) -> Result<PathBuf, Error> {
    let dir = job_dir.join(STATE_DIR);
    let mut builder = fs::DirBuilder::new();
    // On Windows a folder inherits the access list of its parent.
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(&dir).map_err(Error::file("create", &dir))?;
    let ignore = dir.join(".gitignore");
    if fs::metadata(&ignore).map_or(true, |file| file.len() == 0) {
        fs::write(&ignore, "*\n").map_err(Error::file("write", &ignore))?;
    }
    Ok(dir)
}

/// A connection to a job's store.
pub(crate) struct Store {
    connection: Connection,
    dir: PathBuf,
    is_synced: bool,
    /// Set while this connection drives items.
    driver: Option<Driver>,
    /// A run's lock lasts for as long as its store can still be written, whatever becomes of its caller.
    pub run_lock: Option<Arc<RunLock>>,
}

impl Store {
    /// Opens the store of the job in `job_dir`, making it if there is none.
    pub fn create(job_dir: &Path) -> Result<Self, Error> {
        let dir = state_dir(job_dir)?;
        Self::at(Connection::open(dir.join(FILE))?, dir)
    }

    /// Opens the store of the job in `job_dir`, or an empty one that leaves nothing behind.
    pub fn open(job_dir: &Path) -> Result<Self, Error> {
        let dir = job_dir.join(STATE_DIR);
        let file = dir.join(FILE);
        if file.exists() { Self::at(Connection::open(file)?, dir) } else { Self::temporary() }
    }

    /// A copy of the job's store, for a dry run to work on. The caller holds the [`RunLock`].
    pub fn scratch_copy(job_dir: &Path) -> Result<Self, Error> {
        let dir = state_dir(job_dir)?;
        Self::remove_scratch_copy(job_dir);
        Self::open(job_dir)?.connection.execute("VACUUM INTO ?", [dir.join(DRY_RUN_FILE).to_string_lossy()])?;
        Self::open_scratch_copy(job_dir)
    }

    pub fn open_scratch_copy(job_dir: &Path) -> Result<Self, Error> {
        let dir = job_dir.join(STATE_DIR);
        Self::at(Connection::open(dir.join(DRY_RUN_FILE))?, dir)
    }

    /// An empty store that is gone when it is dropped.
    pub fn temporary() -> Result<Self, Error> {
        Self::at(Connection::open("")?, PathBuf::new())
    }

    pub fn remove_scratch_copy(job_dir: &Path) {
        for suffix in ["", "-wal", "-shm", "-journal"] {
            let _ = fs::remove_file(job_dir.join(STATE_DIR).join(format!("{DRY_RUN_FILE}{suffix}")));
        }
    }

    fn at(mut connection: Connection, dir: PathBuf) -> Result<Self, Error> {
        connection.busy_timeout(LOCK_PATIENCE)?;
        connection.set_prepared_statement_cache_capacity(64);
        // An event that does not fit into the rest of a page leaves that rest empty, so pages are small.
        // Without `fullfsync`, macOS leaves synced data in the drive's cache.
        connection.execute_batch(
            "PRAGMA page_size = 2048; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON;
             PRAGMA wal_autocheckpoint = 8000; PRAGMA journal_size_limit = 33554432",
        )?;
        migrate(&mut connection)?;
        Ok(Self { connection, dir, is_synced: false, driver: None, run_lock: None })
    }

    /// Reads from one snapshot, without holding up writers.
    pub fn read<T>(&mut self, read: impl FnOnce(&Log<'_>) -> Result<T, Error>) -> Result<T, Error> {
        read(&Log::new(&*self.connection.transaction()?, None, now()))
    }

    /// Makes the changes of `write` all or not at all. With `sync`, they are on the disk itself when this returns.
    pub fn write<T, E: From<StoreError>>(
        &mut self,
        sync: bool,
        write: impl FnOnce(&mut Log<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        if sync != self.is_synced {
            let level = if sync { "FULL" } else { "NORMAL" };
            self.connection.pragma_update(None, "synchronous", level).map_err(StoreError::from)?;
            self.is_synced = sync;
        }
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(StoreError::from)?;
        let mut log = Log::new(&transaction, self.driver.as_ref().map(|driver| driver.id), now());
        let value = write(&mut log)?;
        log.finish()?;
        transaction.commit().map_err(StoreError::from)?;
        Ok(value)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // If this fails, the next command's sweep does the same.
        let _ = self.end_driving();
    }
}

pub(crate) fn migrate(connection: &mut Connection) -> Result<(), StoreError> {
    let format_of = |connection: &Connection| connection.pragma_query_value(None, "user_version", |row| row.get(0));
    let latest = MIGRATIONS.len() as i64;
    if format_of(connection) == Ok(latest) {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let format: i64 = format_of(&transaction)?;
    let pending = usize::try_from(format).ok().and_then(|format| MIGRATIONS.get(format..));
    for migration in pending.ok_or(StoreError::TooNew(format))? {
        transaction.execute_batch(migration)?;
    }
    transaction.execute("INSERT OR IGNORE INTO meta VALUES ('salt', lower(hex(randomblob(16))))", [])?;
    transaction.pragma_update(None, "user_version", latest)?;
    Ok(transaction.commit()?)
}

/// The wall clock.
pub(crate) fn now() -> goppi_core::Millis {
    jiff::Timestamp::now().as_millisecond()
}
