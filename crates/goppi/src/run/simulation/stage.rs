//! What every simulated scene has: a seed, a clock, and the real store on a disk that can lose what was not synced.
//!
//! The disk is one long SQLite transaction. Its savepoint `disk` marks what would survive a power cut.

use std::{collections::BTreeMap, fmt::Arguments, sync::Arc};

use goppi_core::{ItemId, Millis, RunId};
use rusqlite::{Connection, params};
use serde_json::Value;

use super::clock::Clock;
use crate::store::{self, Log};

/// A promise that the product makes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Promise {
    NothingRepeated,
    NothingUnapproved,
    UndoInOrder,
    CompletedIsTrue,
    NothingLost,
    NothingStuck,
}

/// What a schedule came to.
#[derive(Default)]
pub struct Report {
    /// The first promise that was broken, and how.
    pub broken: Option<(Promise, String)>,
    /// How often each path was reached.
    pub reached: BTreeMap<&'static str, u64>,
    /// Kept only if it starts as `Some`.
    pub trace: Option<Vec<String>>,
}

pub struct Stage {
    pub disk: Connection,
    pub clock: Arc<Clock>,
    pub rng: fastrand::Rng,
    pub report: Report,
    /// The drivers whose processes are alive.
    pub living: Vec<i64>,
    has_dead: bool,
    traced: i64,
}

/// An empty store, for one schedule after another.
pub fn new_disk() -> Connection {
    let mut connection = Connection::open_in_memory().unwrap();
    connection.set_prepared_statement_cache_capacity(128);
    connection.pragma_update(None, "temp_store", "MEMORY").unwrap();
    store::migrate(&mut connection).unwrap();
    connection
}

impl Stage {
    pub fn new(disk: Connection, seed: u64, is_traced: bool) -> Self {
        if !disk.is_autocommit() {
            disk.execute_batch("ROLLBACK").unwrap();
        }
        disk.execute_batch("BEGIN; SAVEPOINT disk").unwrap();
        let report = Report { trace: is_traced.then(Vec::new), ..Report::default() };
        let (clock, rng) = (Arc::new(Clock::default()), fastrand::Rng::with_seed(seed));
        clock.skip(1);
        Self { disk, clock, rng, report, living: Vec::new(), has_dead: false, traced: 0 }
    }

    pub fn now(&self) -> Millis {
        self.clock.now()
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    pub fn reach(&mut self, path: &'static str) {
        *self.report.reached.entry(path).or_default() += 1;
        self.say(format_args!("({path})"));
    }

    pub fn say(&mut self, what: Arguments<'_>) {
        if let Some(trace) = &mut self.report.trace {
            trace.push(format!("{:>6} {what}", self.clock.now()));
        }
    }

    pub fn require(&mut self, holds: bool, promise: Promise, otherwise: Arguments<'_>) {
        if !holds && self.report.broken.is_none() {
            self.say(format_args!("BROKEN: {otherwise}"));
            self.report.broken = Some((promise, otherwise.to_string()));
        }
    }

    pub fn log(&self) -> Log<'_> {
        Log::new(&self.disk, None, self.now())
    }

    /// One transaction, which the system may write out by itself. [`sync`](Self::sync) makes sure of it.
    pub fn write<T>(&mut self, driver: Option<i64>, write: impl FnOnce(&mut Log<'_>) -> T) -> T {
        let mut log = Log::new(&self.disk, driver, self.now());
        let value = write(&mut log);
        log.finish().unwrap();
        if self.chance(10) {
            self.sync();
        }
        self.trace_events();
        value
    }

    pub fn sync(&self) {
        self.execute("RELEASE disk", []);
        self.execute("SAVEPOINT disk", []);
    }

    pub fn execute(&self, sql: &str, params: impl rusqlite::Params) {
        self.disk.prepare_cached(sql).unwrap().execute(params).unwrap();
    }

    pub fn numbers(&self, sql: &str, params: impl rusqlite::Params) -> Vec<i64> {
        let mut statement = self.disk.prepare_cached(sql).unwrap();
        statement.query_map(params, |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    /// The position of the log's last event.
    pub fn head(&self) -> i64 {
        self.numbers("SELECT coalesce(max(id), 0) FROM events", [])[0]
    }

    /// Loses whatever is not on the disk itself.
    pub fn cut_power(&mut self) {
        self.execute("ROLLBACK TO disk", []);
        self.living.clear();
        (self.has_dead, self.traced) = (true, self.head());
        let head = self.traced;
        self.say(format_args!("the log now ends at #{head}"));
    }

    pub fn bury(&mut self, driver: i64) {
        self.living.retain(|other| *other != driver);
        self.has_dead = true;
    }

    /// As `Store::sweep`, where `living` stands for the file locks.
    pub fn sweep(&mut self) {
        if std::mem::take(&mut self.has_dead) {
            for driver in self.numbers("SELECT id FROM drivers", []) {
                if !self.living.contains(&driver) {
                    self.write(None, |log| log.release(driver)).unwrap();
                }
            }
        }
    }

    pub fn begin_driving(&mut self) -> i64 {
        self.sweep();
        let driver = self.log().add_driver().unwrap();
        self.living.push(driver);
        driver
    }

    /// Begins or resumes a run whose plan has `inputs`.
    pub fn enter_run(&mut self, driver: i64, name: &str, inputs: &[Value]) -> RunId {
        let log = Log::new(&self.disk, Some(driver), self.now());
        let run = log.enter_plan_run(name).unwrap();
        if self.items_of(run).is_empty() {
            for (position, input) in (0..).zip(inputs) {
                let item = log.add_item(run, &format!("item-{position}"), input).unwrap();
                self.execute("UPDATE items SET position = ? WHERE id = ?", params![position, item]);
            }
        }
        run
    }

    pub fn items_of(&self, run: RunId) -> Vec<ItemId> {
        self.numbers("SELECT id FROM items WHERE run = ? AND position IS NOT NULL ORDER BY position", [run])
    }

    fn trace_events(&mut self) {
        if self.report.trace.is_none() {
            return;
        }
        let sql = "SELECT '#' || id || ' item ' || item || ' ' || body FROM events WHERE id > ?";
        let mut statement = self.disk.prepare(sql).unwrap();
        let lines: Vec<String> =
            statement.query_map([self.traced], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
        drop(statement);
        lines.iter().for_each(|line| self.say(format_args!("{line}")));
        self.traced = self.head();
    }
}
