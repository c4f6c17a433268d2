//! The store on PostgreSQL: a schema for each job.
//!
//! As on SQLite, one transaction at a time writes to a job, since the hash chain and the ledger's decisions need one
//! order. Advisory locks keep that order, and tell who is at work.

mod address;
mod dialect;
mod pipeline;

use std::{
    cell::{Cell, OnceCell, Ref, RefCell},
    time::{Duration, Instant},
};

use sha2::{Digest, Sha256};

pub(super) use self::address::Address;
use self::pipeline::Pipeline;
use super::{
    Log, StoreError,
    log::Result,
    sql::{Access, Database, Notify, Row, Sql, Value, params},
};
use crate::Error;

/// Each brings the format from its own index to the next. A released one is never edited.
const MIGRATIONS: [&str; super::FORMAT] = [include_str!("schema.sql")];
const FORMAT: &str = "format";

/// The second halves of the job's advisory locks. A driver's is its number.
const WRITE_LOCK: i32 = 0;
pub(super) const RUN_LOCK: i32 = -1;
/// Shared by the workers, only so that `run` can say when there is none.
pub(super) const WORKERS_LOCK: i64 = -2;

/// How long a transaction may leave the server waiting before it is ended, so that a process which has stalled
/// with the job's lock holds up the others no longer. A command's may be reading a plan.
const STALL_OF_A_RUN: Duration = Duration::from_secs(5);
const STALL_OF_A_COMMAND: Duration = Duration::from_secs(600);

/// How long a lost connection is tried again.
const OUTAGE_FOR_A_RUN: Duration = Duration::from_secs(600);
const OUTAGE_FOR_A_COMMAND: Duration = Duration::from_secs(10);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

/// Plans are made once, often while the tables are still empty, and every statement has an index that it is meant for.
/// A recorded step must survive a crash of the server, and a dead client must lose its locks soon.
const SETTINGS: &str = "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off; SET max_parallel_workers_per_gather = 0;
    SET standard_conforming_strings = on; SET idle_session_timeout = 0; SET idle_in_transaction_session_timeout = 0;
    SET statement_timeout = 0; SET lock_timeout = 0;
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4; SET tcp_user_timeout = '30s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub(super) struct Postgres {
    address: Address,
    schema: String,
    /// The first half of the job's advisory locks.
    locks: i32,
    pipeline: RefCell<Pipeline>,
    /// What tells this connection's commits from others', and how many it has begun.
    commits: (i64, Cell<i64>),
    has_changes: Cell<bool>,
    /// Set once it serves a run.
    notify: OnceCell<Notify>,
    /// The lock by which it shows life.
    shown: Cell<Option<i64>>,
}

impl Postgres {
    /// `schema` must need no quoting.
    pub fn connect(address: &Address, schema: &str) -> Result<Self> {
        Ok(Self {
            pipeline: RefCell::new(open(address, schema)?),
            address: address.clone(),
            schema: schema.to_owned(),
            locks: locks_of(schema),
            commits: (fastrand::i64(..), Cell::new(0)),
            has_changes: Cell::new(false),
            notify: OnceCell::new(),
            shown: Cell::new(None),
        })
    }

    /// Brings the job's schema to this version's format. Gives false if there is none and `may_create` is not set.
    pub fn migrate(&self, may_create: bool) -> Result<bool> {
        self.check_database()?;
        match self.format()? {
            0 if !may_create => return Ok(false),
            format if super::migrations_after(format, &MIGRATIONS)?.is_empty() => return Ok(true),
            _ => {}
        }
        self.begin(Access::Write)?;
        // An administrator may have made the schema for a user who cannot.
        if !self.log().any("SELECT 1 FROM pg_namespace WHERE nspname = ?", [&self.schema])? {
            self.pipeline().batch(&format!("CREATE SCHEMA {}", self.schema))?;
        }
        super::migrations_after(self.format()?, &MIGRATIONS)?.iter().try_for_each(|sql| self.pipeline().batch(sql))?;
        self.log().set_meta(FORMAT, &MIGRATIONS.len().to_string())?;
        self.commit().map(|()| true)
    }

    fn check_database(&self) -> Result<()> {
        let log = self.log();
        let fault = if log.any("SELECT 1 WHERE current_setting('server_encoding') != 'UTF8'", params![])? {
            "the database's encoding is not UTF8".to_owned()
        } else if log.any(
            "SELECT 1 FROM pg_namespace WHERE nspname = ? AND NOT has_schema_privilege(oid, 'USAGE')",
            [&self.schema],
        )? {
            format!("permission denied for schema {}", self.schema)
        } else {
            return Ok(());
        };
        Err(StoreError::Postgres(fault))
    }

    fn format(&self) -> Result<i64> {
        if !self.log().any("SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'meta'", [&self.schema])? {
            return Ok(0);
        }
        let format = self.log().meta(FORMAT)?.and_then(|format| format.parse().ok());
        format.ok_or_else(|| StoreError::Damaged(format!("the schema {} has no format", self.schema)))
    }

    /// Takes the lock of the job's one `run`, unless somebody has it.
    pub fn lock_run(&self) -> Result<bool> {
        self.log().any("SELECT 1 WHERE pg_try_advisory_lock(?, ?)", [self.locks, RUN_LOCK])
    }

    pub fn is_closed(&self) -> bool {
        self.pipeline().is_closed()
    }

    pub fn reconnect(&self) -> Result<()> {
        let pipeline = open(&self.address, &self.schema)?;
        if let Some(number) = self.shown.get() {
            pipeline.batch(&self.showing(number))?;
        }
        if let Some(driver) = self.shown.get().filter(|number| *number != WORKERS_LOCK) {
            // If it was taken for dead meanwhile, its row is gone and its items are fenced off.
            pipeline.batch(&format!(
                "{};
                 INSERT INTO drivers (id) VALUES ({driver}) ON CONFLICT (id) DO UPDATE SET server_began = DEFAULT; COMMIT",
                self.beginning(Access::Write)
            ))?;
        }
        self.pipeline.replace(pipeline);
        Ok(())
    }

    /// Shared, since the server may not yet have noticed that an earlier connection of this process is gone.
    fn showing(&self, number: i64) -> String {
        format!("SELECT pg_advisory_lock_shared({}, {number})", self.locks)
    }

    fn beginning(&self, access: Access) -> String {
        if access == Access::Read {
            return "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY".into();
        }
        let stall = if self.notify.get().is_some() { STALL_OF_A_RUN } else { STALL_OF_A_COMMAND };
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = {};
             SELECT pg_advisory_xact_lock({}, {WRITE_LOCK})",
            stall.as_millis(),
            self.locks
        )
    }

    /// Does `work`, again on a new connection for as long as the server is away.
    fn persist<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        let outage = if self.notify.get().is_some() { OUTAGE_FOR_A_RUN } else { OUTAGE_FOR_A_COMMAND };
        let (mut outcome, began, mut told) = (work(), Instant::now(), None);
        while let Err(StoreError::Interrupted(why) | StoreError::Unreachable(why)) = outcome {
            if began.elapsed() > outage {
                return Err(StoreError::Unreachable(why));
            }
            if let Some(notify) = self.notify.get().filter(|_| told.is_none() && began.elapsed() > 5 * RECONNECT_PAUSE)
            {
                notify(&format!(
                    "the store is away ({why}); waiting for it for up to {}",
                    humantime::format_duration(outage)
                ));
                told = Some(notify);
            }
            outcome = self.reconnect().inspect_err(|_| std::thread::sleep(RECONNECT_PAUSE)).and_then(|()| work());
        }
        told.inspect(|notify| notify("the store is back"));
        outcome
    }

    /// Whether the commit that lost its connection was made. Once the lock is had, that transaction is over.
    fn was_committed(&self) -> Result<bool> {
        self.pipeline().batch(&self.beginning(Access::Write))?;
        let sql = "SELECT 1 FROM commits WHERE connection = ? AND number = ?";
        let found = self.log().any(sql, [self.commits.0, self.commits.1.get()]);
        self.roll_back();
        found
    }

    fn pipeline(&self) -> Ref<'_, Pipeline> {
        self.pipeline.borrow()
    }

    fn log(&self) -> Log<'_> {
        Log::new(self, None, 0)
    }
}

fn locks_of(schema: &str) -> i32 {
    Sha256::digest(schema).first_chunk().map_or(0, |bytes| i32::from_be_bytes(*bytes)) & i32::MAX
}

impl Log<'_> {
    /// Whether somebody holds the job's advisory lock of this number.
    pub(super) fn is_locked(&self, number: i64) -> Result<bool> {
        let sql = "SELECT 1 FROM pg_locks JOIN pg_database ON pg_database.oid = database
                   WHERE datname = current_database() AND locktype = 'advisory' AND objsubid = 2
                   AND classid = current_setting('goppi.locks')::oid AND objid::int4 = ?";
        self.any(sql, [number])
    }
}

fn open(address: &Address, schema: &str) -> Result<Pipeline> {
    let pipeline = Pipeline::connect(address)?;
    pipeline
        .batch(&format!("SET search_path = {schema}; SET goppi.locks = {}; {SETTINGS}", locks_of(schema)))
        .map(|()| pipeline)
}

/// The driver's own text is only a heading, such as "db error".
fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl Database for Postgres {
    fn sql(&self) -> &dyn Sql {
        self
    }

    fn begin(&self, access: Access) -> Result<()> {
        self.has_changes.set(false);
        self.persist(|| self.pipeline().batch(&self.beginning(access)))
    }

    fn commit(&self) -> Result<()> {
        if !self.has_changes.get() {
            return self.pipeline().batch("COMMIT");
        }
        self.commits.1.update(|number| number + 1);
        let sql = "INSERT INTO commits VALUES (?1, ?2) ON CONFLICT (connection) DO UPDATE SET number = ?2";
        self.log().execute(sql, [self.commits.0, self.commits.1.get()])?;
        let committed = self.pipeline().batch("COMMIT");
        match committed {
            Err(StoreError::Interrupted(_)) if self.persist(|| self.was_committed())? => Ok(()),
            committed => committed,
        }
    }

    fn roll_back(&self) {
        // Without its connection, a transaction is rolled back already.
        let _ = self.pipeline().settle();
        let _ = self.pipeline().batch("ROLLBACK");
    }

    fn begin_serving(&self, notify: Notify) {
        let _ = self.notify.set(notify);
    }

    fn show_life(&self, driver: i64) -> std::result::Result<bool, Error> {
        self.pipeline().batch(&self.showing(driver))?;
        self.shown.set(Some(driver));
        Ok(true)
    }

    fn is_alive(&self, driver: i64) -> std::result::Result<bool, Error> {
        let log = self.log();
        if log.is_locked(driver)? || log.any("SELECT 1 FROM sittings WHERE id = ? AND phase != 'ended'", [driver])? {
            return Ok(true);
        }
        // Its lock went with the server's restart, and it may be about to take it again.
        let sql = "SELECT 1 FROM drivers WHERE id = ? AND server_began != pg_postmaster_start_time()";
        if log.any(sql, [driver])? {
            std::thread::sleep(5 * RECONNECT_PAUSE);
            return Ok(log.is_locked(driver)?);
        }
        Ok(false)
    }

    fn forget(&self, driver: i64) {
        self.shown.update(|own| own.filter(|own| *own != driver));
    }
}

impl Sql for Postgres {
    fn execute(&self, sql: &str, values: &[Value<'_>]) -> Result<()> {
        self.has_changes.set(true);
        self.pipeline().send(sql, values)
    }

    fn change(&self, sql: &str, values: &[Value<'_>]) -> Result<u64> {
        self.execute(sql, values).and_then(|()| self.pipeline().settle())
    }

    fn insert(&self, sql: &str, values: &[Value<'_>]) -> Result<Option<i64>> {
        let mut id = None;
        self.query(&format!("{sql} RETURNING id"), values, &mut |row| row.get(0).map(|added| id = added)).map(|()| id)
    }

    fn query(&self, sql: &str, values: &[Value<'_>], visit: &mut dyn FnMut(&dyn Row) -> Result<()>) -> Result<()> {
        self.has_changes.update(|had| had || !sql.starts_with("SELECT"));
        self.pipeline().query(sql, values, visit)
    }

    fn set_importing(&self, _: bool) -> Result<()> {
        Ok(())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if self.commits.1.get() > 0 {
            self.roll_back();
            let _ = self.log().changes("DELETE FROM commits WHERE connection = ?", [self.commits.0]);
        }
    }
}
