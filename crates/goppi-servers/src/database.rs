//! A SQLite file that several processes may share, and whose answered writes survive a kill or a power cut.

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use crate::{Error, error::ToolError};

/// How long to wait for another process's write.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// Two connections, so that reads never wait for a write's sync and can run on the caller's thread.
pub(crate) struct Database {
    reader: Mutex<Connection>,
    writer: Arc<Mutex<Connection>>,
}

impl Database {
    /// Opens or creates `folder/file`, and runs `set_up` in one transaction.
    pub fn open(
        folder: &Path,
        file: &str,
        set_up: impl FnOnce(&Transaction) -> rusqlite::Result<()>,
    ) -> Result<Self, Error> {
        std::fs::create_dir_all(folder)
            .map_err(|error| Error::file(folder, format_args!("cannot create this folder: {error}")))?;
        let path = folder.join(file);
        let open = || -> rusqlite::Result<Self> {
            let mut writer = connect(&path)?;
            transact(&mut writer, set_up)?;
            Ok(Self { reader: Mutex::new(connect(&path)?), writer: Arc::new(Mutex::new(writer)) })
        };
        open().map_err(|error| Error::file(&path, format_args!("cannot open this database: {error}")))
    }

    /// Runs quick queries on the latest committed state.
    pub fn read<T, E>(&self, query: impl FnOnce(&Connection) -> Result<T, E>) -> Result<T, E> {
        query(&self.reader.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Runs `change` in a transaction, and returns once it is on disk.
    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Transaction) -> Result<T, ToolError> + Send + 'static,
    ) -> Result<T, ToolError> {
        let writer = Arc::clone(&self.writer);
        tokio::task::spawn_blocking(move || {
            transact(&mut writer.lock().unwrap_or_else(PoisonError::into_inner), change)
        })
        .await?
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // SQLite does not apply the timeout when two processes switch a new file to WAL at once.
    let started = Instant::now();
    while let Err(error) = connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || started.elapsed() > BUSY_TIMEOUT {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(connection)
}

fn transact<T, E: From<rusqlite::Error>>(
    connection: &mut Connection,
    change: impl FnOnce(&Transaction) -> Result<T, E>,
) -> Result<T, E> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let value = change(&transaction)?;
    transaction.commit()?;
    Ok(value)
}
