//! The event log and its views: on SQLite in the job's `.goppi` folder, or on PostgreSQL.
//!
//! All access goes through a [`Log`], which is one transaction. Commands open their own; a run hands its operations
//! to a [`Writer`], which commits them in groups.

mod browse;
mod budget;
mod chain;
mod ledger;
mod location;
mod log;
mod plan;
#[cfg(feature = "cluster")]
mod postgres;
mod presence;
mod questions;
mod queue;
mod record;
mod rekey;
#[cfg(feature = "cluster")]
mod remote;
mod results;
mod runs;
#[cfg(feature = "cluster")]
mod sittings;
mod sql;
mod sqlite;
#[cfg(feature = "cluster")]
mod transfer;
mod uses;
mod writer;

use std::sync::Arc;

#[cfg(feature = "cluster")]
pub(crate) use self::sittings::{Fault, Handout, Phase, Sitting, Terms};
use self::sql::{Access, Database};
#[cfg(test)]
pub(crate) use self::sqlite::migrate;
pub(crate) use self::{
    browse::{Milestone, Sieve},
    location::Location,
    log::{ItemRow, Log, Stored},
    plan::{Import, Mark, Planned},
    presence::RunLock,
    questions::Question,
    queue::{Pause, Queue, Taken},
    record::{Commit, Record},
    results::Listed,
    runs::RunRow,
    writer::Writer,
};
pub use self::{
    chain::{Break, Verified},
    location::{STATE_DIR, state_dir},
    runs::{Counts, Spending},
    uses::{Breakdown, Use},
};
use crate::Error;

/// The format that this version writes, on either database.
const FORMAT: usize = 1;

/// Why the store cannot be used.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The disk is full.
    #[error("the store cannot be written: the disk is full")]
    Full,
    /// A later version of goppi wrote it.
    #[error("the store has format {0}, and this goppi reads up to format {FORMAT}")]
    TooNew(i64),
    /// Something in it cannot be read.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// Another driver has gone on with the item.
    #[error("another process went on with item {0:?} meanwhile")]
    Overtaken(String),
    /// SQLite failed.
    #[error("the store cannot be used: {0}")]
    Sqlite(Arc<rusqlite::Error>),
    /// PostgreSQL refused something.
    #[error("the store cannot be used: {0}")]
    Postgres(String),
    /// PostgreSQL cannot be reached.
    #[error("cannot connect to the store: {0}")]
    Unreachable(String),
    /// The connection was lost in a transaction, which therefore changed nothing.
    #[error("the connection to the store was lost: {0}")]
    Interrupted(String),
    /// Its writing thread is gone.
    #[error("the store was closed")]
    Closed,
}

impl StoreError {
    pub(crate) const FREE_SPACE: &str =
        "free some space, then run the command again; nothing that was recorded is lost";

    fn not_kept(what: &str) -> Self {
        Self::Damaged(format!("{what} was not kept"))
    }

    pub(crate) fn hint(&self) -> &'static str {
        match self {
            Self::Full => Self::FREE_SPACE,
            Self::TooNew(_) => "upgrade goppi",
            Self::Damaged(_) => "restore the store from a backup; deleting it would forget which writes were made",
            Self::Overtaken(_) | Self::Interrupted(_) | Self::Closed => "run the command again",
            Self::Sqlite(_) => "check that .goppi is writable and on a local disk with free space, then try again",
            Self::Postgres(_) => {
                "`store` needs a database in UTF8, and a user who owns the job's schema or may create it"
            }
            Self::Unreachable(why) if why.contains("TLS") => {
                "`sslrootcert=FILE` in `store` trusts a private certificate authority, and `sslmode=disable` does without TLS"
            }
            Self::Unreachable(_) => {
                "check that PostgreSQL is up, and the address, database, user and password in `store`"
            }
        }
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// The migrations that a store in `format` has yet to have.
fn migrations_after<'a>(format: i64, all: &'a [&str]) -> Result<&'a [&'a str], StoreError> {
    usize::try_from(format).ok().and_then(|format| all.get(format..)).ok_or(StoreError::TooNew(format))
}

/// A connection to a job's store. A [`Location`] opens it.
pub(crate) struct Store {
    database: Box<dyn Database>,
    /// Set while this connection drives items.
    driver: Option<i64>,
    /// Whether that driver ends with this connection. Workers share one that outlives them.
    owns_driver: bool,
    /// Whether it is on a server, which may take this process for dead while it is only stalled or cut off.
    is_remote: bool,
    /// A run's lock lasts for as long as its store can still be written, whatever becomes of its caller.
    pub run_lock: Option<Arc<RunLock>>,
}

/// Rolls a transaction back, unless it was committed.
struct Open<'a>(Option<&'a dyn Database>);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(Database::roll_back);
    }
}

impl Store {
    fn on(database: impl Database + 'static, is_remote: bool) -> Self {
        Self { database: Box::new(database), driver: None, owns_driver: false, is_remote, run_lock: None }
    }

    /// An empty store that is gone when it is dropped.
    pub fn temporary() -> Result<Self, Error> {
        Ok(Self::on(sqlite::Sqlite::open("".as_ref())?, false))
    }

    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    /// Whether it is one of the connections that act for a sitting.
    pub fn is_workers(&self) -> bool {
        self.driver.is_some() && !self.owns_driver
    }

    /// Reads from one snapshot, without holding up writers.
    pub fn read<T>(&mut self, read: impl FnOnce(&Log<'_>) -> Result<T, Error>) -> Result<T, Error> {
        self.transact(Access::Read, |log| read(log))
    }

    /// Makes the changes of `write` all or not at all. With `sync`, they are on the disk itself when this returns.
    pub fn write<T, E: From<StoreError>>(
        &mut self,
        sync: bool,
        write: impl FnOnce(&mut Log<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.transact(Access::writing(sync), write)
    }

    fn transact<T, E: From<StoreError>>(
        &self,
        access: Access,
        work: impl FnOnce(&mut Log<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.database.begin(access)?;
        let mut open = Open(Some(&*self.database));
        let mut log = Log::new(self.database.sql(), self.driver, now());
        let value = work(&mut log)?;
        log.finish()?;
        self.database.commit()?;
        open.0 = None;
        Ok(value)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // If this fails, the next command's sweep does the same.
        let _ = self.end_driving();
    }
}

/// Zero once `time` has passed.
pub(crate) fn time_until(time: goppi_core::Millis) -> std::time::Duration {
    std::time::Duration::from_millis((time - now()).max(0).unsigned_abs())
}

/// The wall clock.
pub(crate) fn now() -> goppi_core::Millis {
    jiff::Timestamp::now().as_millisecond()
}
