//! The store on SQLite, in the job's `.goppi` folder. File locks tell who is at work, since they end with their process
//! however it ends.

use std::{
    cell::{Cell, RefCell},
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rusqlite::{
    Connection, ErrorCode, ToSql, TransactionBehavior, params_from_iter,
    types::{Assign, Null, ValueRef},
};

use super::{
    StoreError,
    log::Result,
    sql::{Access, Database, Row, Sql, Value},
};
use crate::Error;

/// Each brings the format from its own index to the next. A released one is never edited.
const MIGRATIONS: [&str; super::FORMAT] = [include_str!("sqlite.sql")];

/// Long enough for another process to load a very large plan.
const LOCK_PATIENCE: Duration = Duration::from_secs(120);

/// In KiB. Names come in no order, and this holds their index for a million items.
const IMPORT_CACHE: i64 = 40 << 10;
const USUAL_CACHE: i64 = 2_000;

pub(super) struct Sqlite {
    connection: Connection,
    /// Where the drivers' lock files are.
    dir: PathBuf,
    is_synced: Cell<bool>,
    life: RefCell<Option<(i64, File)>>,
}

impl Sqlite {
    /// Opens `file`, making it if there is none. An empty path gives a store that is gone when it is dropped.
    pub fn open(file: &Path) -> Result<Self> {
        let mut connection = Connection::open(file)?;
        connection.busy_timeout(LOCK_PATIENCE)?;
        connection.set_prepared_statement_cache_capacity(80);
        // An event that does not fit into the rest of a page leaves that rest empty, so pages are small.
        // Without `fullfsync`, macOS leaves synced data in the drive's cache.
        connection.execute_batch(
            "PRAGMA page_size = 2048; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON;
             PRAGMA wal_autocheckpoint = 8000; PRAGMA journal_size_limit = 33554432",
        )?;
        migrate(&mut connection)?;
        let dir = file.parent().unwrap_or(file).to_owned();
        Ok(Self { connection, dir, is_synced: Cell::new(false), life: RefCell::default() })
    }

    pub fn copy_to(&self, file: &Path) -> Result<()> {
        Ok(self.connection.execute("VACUUM INTO ?", [file.to_string_lossy()]).map(drop)?)
    }

    fn lock_path(&self, driver: i64) -> PathBuf {
        self.dir.join(format!("driver-{driver}.lock"))
    }
}

pub(crate) fn migrate(connection: &mut Connection) -> Result<()> {
    let format_of = |connection: &Connection| connection.pragma_query_value(None, "user_version", |row| row.get(0));
    let latest = MIGRATIONS.len() as i64;
    if format_of(connection) == Ok(latest) {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for migration in super::migrations_after(format_of(&transaction)?, &MIGRATIONS)? {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "user_version", latest)?;
    Ok(transaction.commit()?)
}

/// The file at `path`, if `try_lock` got its lock.
pub(super) fn lock(
    path: &Path,
    try_lock: fn(&File) -> std::result::Result<(), TryLockError>,
) -> std::result::Result<Option<File>, Error> {
    let file = File::options().create(true).append(true).read(true).open(path).map_err(Error::file("open", path))?;
    match try_lock(&file) {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(Error::file("lock", path)(cause)),
    }
}

impl Database for Sqlite {
    fn sql(&self) -> &dyn Sql {
        &self.connection
    }

    fn begin(&self, access: Access) -> Result<()> {
        if access == Access::Read {
            return self.sql().execute("BEGIN", &[]);
        }
        let sync = access == Access::Synced;
        if sync != self.is_synced.get() {
            self.connection.pragma_update(None, "synchronous", if sync { "FULL" } else { "NORMAL" })?;
            self.is_synced.set(sync);
        }
        self.sql().execute("BEGIN IMMEDIATE", &[])
    }

    fn commit(&self) -> Result<()> {
        self.sql().execute("COMMIT", &[])
    }

    fn roll_back(&self) {
        // After some errors, SQLite has done so by itself.
        let _ = self.sql().execute("ROLLBACK", &[]);
    }

    fn show_life(&self, driver: i64) -> std::result::Result<bool, Error> {
        let file = lock(&self.lock_path(driver), File::try_lock)?;
        Ok(file.map(|file| self.life.replace(Some((driver, file)))).is_some())
    }

    fn is_alive(&self, driver: i64) -> std::result::Result<bool, Error> {
        // Shared, so that two commands that look at once do not take each other for the driver.
        Ok(lock(&self.lock_path(driver), File::try_lock_shared)?.is_none())
    }

    fn forget(&self, driver: i64) {
        self.life.borrow_mut().take_if(|(own, _)| *own == driver);
        let _ = fs::remove_file(self.lock_path(driver));
    }
}

impl Sql for Connection {
    fn execute(&self, sql: &str, values: &[Value<'_>]) -> Result<()> {
        self.change(sql, values).map(drop)
    }

    fn change(&self, sql: &str, values: &[Value<'_>]) -> Result<u64> {
        Ok(self.prepare_cached(sql)?.execute(params_from_iter(values))? as u64)
    }

    fn insert(&self, sql: &str, values: &[Value<'_>]) -> Result<Option<i64>> {
        Ok((self.change(sql, values)? > 0).then(|| self.last_insert_rowid()))
    }

    fn query(&self, sql: &str, values: &[Value<'_>], visit: &mut dyn FnMut(&dyn Row) -> Result<()>) -> Result<()> {
        let mut statement = self.prepare_cached(sql)?;
        let mut rows = statement.query(params_from_iter(values))?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }

    fn set_importing(&self, is_importing: bool) -> Result<()> {
        Ok(self.pragma_update(None, "cache_size", if is_importing { -IMPORT_CACHE } else { -USUAL_CACHE })?)
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => Null.to_sql(assign),
            Self::Integer(number) => number.to_sql(assign),
            Self::Real(number) => number.to_sql(assign),
            Self::Text(text) => text.to_sql(assign),
            Self::Bytes(bytes) => bytes.to_sql(assign),
        }
    }
}

impl Row for rusqlite::Row<'_> {
    fn cell(&self, column: usize) -> ValueRef<'_> {
        self.get_ref(column).unwrap_or(ValueRef::Null)
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            _ => Self::Sqlite(Arc::new(error)),
        }
    }
}
