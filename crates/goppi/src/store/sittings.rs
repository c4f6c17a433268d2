//! A sitting is one `goppi run` that workers carry out. It is a driver like any other, but lives in the store, so that
//! it outlasts every process.
//!
//! Nothing here keeps time or decides that a worker is dead: Temporal does, and says so by sending an item again.

use goppi_core::{ItemId, Millis, RunId};
use serde::{Deserialize, Serialize};

use super::{
    Log, Queue, Store, Stored, Taken,
    browse::is_event,
    ledger::AWAITED,
    log::Result,
    postgres::{RUN_LOCK, WORKERS_LOCK},
    sql::params,
};

/// Temporal is kept supplied with at least this many items that no worker has yet, or twice as many as they do have.
const SMALLEST_BACKLOG: u64 = 128;

/// A batch is one workflow, whose history takes about six events for each item.
const LARGEST_BATCH: u64 = 500;

/// The time to wake of an item that a worker let go of. It has passed, and is not the 0 that would offer the item to
/// any later run.
const AT_ONCE: Millis = 1;

/// What a `goppi run` asked for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub run: RunId,
    pub run_name: String,
    /// What a worker's job must come to.
    pub fingerprint: String,
    pub model: Option<String>,
    pub only: Vec<String>,
    pub limit: Option<usize>,
    /// Whether it stays while items wait for a person.
    pub wait: bool,
    /// Whether it does so for as long as its `goppi run` is there, which has somebody to ask.
    pub has_approver: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Going,
    /// Nothing more is begun, and workers are letting go of their items.
    Stopping,
    Ended,
}

/// What stopped a sitting, which the operator must act on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub message: String,
    pub hint: String,
}

#[derive(Debug, Clone)]
pub(crate) struct Sitting {
    pub id: i64,
    pub phase: Phase,
    pub terms: Terms,
    pub fault: Option<Fault>,
}

/// The answer to a request for more work.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handout {
    Batch(Vec<ItemId>),
    NotYet,
    Ended,
}

impl Store {
    /// Shows that the job has a worker, for as long as this connection lasts.
    pub fn show_worker(&self) -> std::result::Result<(), crate::Error> {
        self.database.show_life(WORKERS_LOCK).map(drop)
    }

    /// Has this connection act for a sitting, which goes on when the connection ends.
    pub fn act_for(&mut self, sitting: i64) {
        (self.driver, self.owns_driver) = (Some(sitting), false);
    }
}

impl Log<'_> {
    /// The latest one.
    pub fn sitting(&self) -> Result<Option<Sitting>> {
        self.one("SELECT id, phase, terms, fault FROM sittings", params![], |row| {
            let phase = match row.bytes(1) {
                b"going" => Phase::Going,
                b"stopping" => Phase::Stopping,
                _ => Phase::Ended,
            };
            let fault = row.get::<Option<String>>(3)?.as_deref().map(serde_json::from_str).transpose()?;
            Ok(Sitting { id: row.get(0)?, phase, terms: serde_json::from_slice(row.bytes(2))?, fault })
        })
    }

    fn open_sitting(&self, id: i64) -> Result<Option<Sitting>> {
        Ok(self.sitting()?.filter(|sitting| sitting.id == id && sitting.phase != Phase::Ended))
    }

    /// Begins a sitting, in place of any earlier one.
    pub fn begin_sitting(&mut self, terms: &Terms, queue: &Queue) -> Result<i64> {
        self.sitting()?.map_or(Ok(()), |earlier| self.end_sitting(earlier.id))?;
        let id = self.add_driver()?;
        self.acting_for(id, |log| log.enter_run(&terms.run_name, true))?;
        self.execute("DELETE FROM sittings", params![])?;
        let (terms, queue) = (serde_json::to_string(terms)?, serde_json::to_string(queue)?);
        self.execute("INSERT INTO sittings VALUES (?, 'going', ?, ?)", params![id, terms, queue]).map(|()| id)
    }

    pub fn set_terms(&self, sitting: i64, terms: &Terms) -> Result<()> {
        self.execute("UPDATE sittings SET terms = ? WHERE id = ?", params![serde_json::to_string(terms)?, sitting])
    }

    pub fn stop_sitting(&self, id: i64, fault: Option<&Fault>) -> Result<()> {
        let sql = "UPDATE sittings SET phase = 'stopping', fault = ? WHERE id = ? AND phase = 'going'";
        self.execute(sql, params![fault.map(serde_json::to_string).transpose()?, id])
    }

    /// Whatever workers still hold is fenced off, and their writes in flight are in doubt.
    pub fn end_sitting(&mut self, id: i64) -> Result<()> {
        let Some(sitting) = self.open_sitting(id)? else { return Ok(()) };
        // Items of other runs had been woken, and must be again.
        let sql = "UPDATE items SET wake_at = 0 WHERE driver = ?1 AND run != ?2 AND status = 'pending'
                   AND id IN (SELECT item FROM handed UNION ALL SELECT id FROM items WHERE wake_at = ?3)";
        self.execute(sql, [id, sitting.terms.run, AT_ONCE])?;
        self.release(id)?;
        self.execute("DELETE FROM handed", params![])?;
        self.execute("UPDATE sittings SET phase = 'ended' WHERE id = ?", [id])
    }

    /// Ends a sitting that has stopped, or in which nothing can move. With `wait`, a person may yet move something.
    /// Gives whether it is over.
    pub fn end_if_idle(&mut self, id: i64, wait: bool) -> Result<bool> {
        let Some(sitting) = self.open_sitting(id)? else { return Ok(true) };
        let is_idle = match sitting.phase {
            Phase::Going if self.any("SELECT 1 FROM handed", params![])? => false,
            Phase::Going => self.acting_for(id, |log| {
                let queue = log.sitting_queue()?.0;
                let is_stalled = queue.is_exhausted() && log.next_wake(&queue)?.is_none();
                Ok(is_stalled && !(log.has_waiting(&queue)? && (wait || log.awaits_send(&queue)?)))
            })?,
            _ => !self.any("SELECT 1 FROM handed WHERE attempt > 0", params![])?,
        };
        if is_idle { self.end_sitting(id).map(|()| true) } else { Ok(false) }
    }

    /// The items of the batch with this number. Asked again, it gives the same ones, less those that are done with.
    pub fn hand_out(&mut self, id: i64, batch: i64) -> Result<Handout> {
        let Some(sitting) = self.open_sitting(id)? else { return Ok(Handout::Ended) };
        let (mut queue, last_batch) = self.sitting_queue()?;
        if batch <= last_batch {
            let sql = "SELECT item FROM handed WHERE batch = ? ORDER BY item";
            return self.all(sql, [batch], |row| row.get(0)).map(Handout::Batch);
        }
        let sql = "SELECT count(*) FILTER (WHERE attempt = 0), count(*) FILTER (WHERE attempt > 0) FROM handed";
        let (queued, taken) = self.one(sql, params![], |row| Ok((row.count(0)?, row.count(1)?)))?.unwrap_or_default();
        let (backlog, before, mut items) = (SMALLEST_BACKLOG.max(2 * taken), queue.clone(), Vec::new());
        if sitting.phase == Phase::Going && queued <= backlog / 2 {
            let count = (backlog - queued).min(LARGEST_BATCH) as usize;
            let hand = |log: &mut Log<'_>, item| log.hand(item, batch).map(|()| items.push(item));
            self.acting_for(id, |log| log.choose(&mut queue, count, hand))?;
        }
        if !items.is_empty() || queue != before {
            let last_batch = if items.is_empty() { last_batch } else { batch };
            self.execute(
                "UPDATE sittings SET queue = ?, batch = ?",
                params![serde_json::to_string(&queue)?, last_batch],
            )?;
        }
        Ok(match items.is_empty() {
            false => Handout::Batch(items),
            true if self.end_if_idle(id, self.stays_for_people(&sitting.terms)?)? => Handout::Ended,
            true => Handout::NotYet,
        })
    }

    fn stays_for_people(&self, terms: &Terms) -> Result<bool> {
        Ok(terms.wait || (terms.has_approver && self.is_locked(RUN_LOCK.into())?))
    }

    fn hand(&mut self, item: ItemId, batch: i64) -> Result<()> {
        self.reopen_if_failed(item)?;
        let sql = "UPDATE items SET status = 'pending', driver = ?, wake_at = NULL WHERE id = ?";
        self.execute(sql, params![self.driver, item])?;
        let sql = "INSERT INTO handed VALUES (?1, ?2) ON CONFLICT (item) DO UPDATE SET batch = ?2, attempt = 0, worker = NULL";
        self.execute(sql, [item, batch])
    }

    /// Fences off an earlier attempt on an item that Temporal has sent again. Gives whether it has a write in flight.
    pub fn fence_earlier(&self, item: ItemId, batch: i64, attempt: i64) -> Result<bool> {
        let sql = "SELECT 1 FROM handed JOIN items ON items.id = item
                   WHERE item = ? AND batch = ? AND attempt < ? AND status = 'running' AND driver = ?";
        if !self.any(sql, params![item, batch, attempt, self.driver])? {
            return Ok(false);
        }
        self.fence(item)?;
        Ok(!self.being_sent_by(item)?.is_empty())
    }

    /// Takes an item that Temporal has sent, unless a later batch or attempt has it, or nothing is left to do on it.
    /// If an earlier attempt was driving it, that is fenced off, and its writes in flight are in doubt.
    pub fn take_handed(&mut self, item: ItemId, batch: i64, attempt: i64, worker: i64) -> Result<Option<Taken>> {
        let sql = "UPDATE handed SET attempt = ?3, worker = ?4 WHERE item = ?1 AND batch = ?2 AND attempt < ?3
                   AND EXISTS (SELECT 1 FROM sittings WHERE id = ?5)";
        if !self.changes(sql, params![item, batch, attempt, worker, self.driver])? {
            return Ok(None);
        }
        // Another command may have undone or reserved it since it was handed out.
        let sql = "SELECT status FROM items WHERE id = ? AND driver = ? AND status IN ('pending', 'running')";
        match self.one(sql, params![item, self.driver], |row| Ok(row.bytes(0) == b"running"))? {
            None => self.hand_back(item, batch, attempt).map(|()| None),
            Some(true) => self.take_over(item).and_then(|()| self.claim(item)).map(Some),
            Some(false) => self.claim(item).map(Some),
        }
    }

    /// Ends a worker's attempt on an item. One that it stopped on is handed out again.
    pub fn hand_back(&mut self, item: ItemId, batch: i64, attempt: i64) -> Result<()> {
        let sql = "DELETE FROM handed WHERE item = ? AND batch = ? AND attempt = ?
                   AND EXISTS (SELECT 1 FROM sittings WHERE id = ?)";
        if self.changes(sql, params![item, batch, attempt, self.driver])? {
            let sql = "UPDATE items SET status = 'pending', wake_at = coalesce(wake_at, ?)
                       WHERE id = ? AND status = 'running' AND driver = ?";
            if self.changes(sql, params![AT_ONCE, item, self.driver])? {
                self.take_over(item)?;
            }
        }
        Ok(())
    }

    pub fn batches_out(&self) -> Result<Vec<i64>> {
        self.all("SELECT DISTINCT batch FROM handed ORDER BY 1", params![], |row| row.get(0))
    }

    /// Takes back one batch, or all, to be handed out anew. Gives the number of the next, unless the sitting has ended.
    pub fn recall(&mut self, id: i64, batch: Option<i64>) -> Result<Option<i64>> {
        if self.open_sitting(id)?.is_none() {
            return Ok(None);
        }
        let sql = "SELECT item, batch, attempt FROM handed WHERE batch = coalesce(?, batch)";
        for (item, batch, attempt) in self.all(sql, [batch], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))? {
            self.acting_for(id, |log| log.hand_back(item, batch, attempt))?;
            let sql =
                "UPDATE items SET wake_at = coalesce(wake_at, ?) WHERE id = ? AND status = 'pending' AND driver = ?";
            self.execute(sql, [AT_ONCE, item, id])?;
        }
        Ok(Some(self.sitting_queue()?.1 + 1))
    }

    /// Whether any worker is connected, be it frozen or one that refuses the work.
    pub fn has_workers(&self) -> Result<bool> {
        self.is_locked(WORKERS_LOCK)
    }

    /// How many workers besides this one have items in hand.
    pub fn other_busy_workers(&self, worker: i64) -> Result<u64> {
        let sql = "SELECT count(DISTINCT worker) FROM handed WHERE worker != ?";
        Ok(self.one(sql, [worker], |row| row.count(0))?.unwrap_or_default())
    }

    /// Tells the other workers that a model's provider has asked for quiet.
    pub fn pause_model(&self, model: &str, until: Millis) -> Result<()> {
        let sql =
            "INSERT INTO pauses VALUES (?1, ?2) ON CONFLICT (model) DO UPDATE SET until = greatest(pauses.until, ?2)";
        self.execute(sql, params![model, until])
    }

    pub fn paused_models(&self) -> Result<Vec<(String, Millis)>> {
        self.all("SELECT model, until FROM pauses WHERE until > ?", [self.now], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The names of the questions that a sitting's items wait on.
    pub fn questions_of_sitting(&self, id: i64) -> Result<Vec<String>> {
        let sql = format!(
            "SELECT question FROM {AWAITED} AND EXISTS (
                 SELECT 1 FROM items WHERE id = waits.root AND driver = ?1 AND status = 'waiting' AND wake_at IS NULL)
             UNION SELECT id FROM questions WHERE response IS NULL AND (SELECT driver FROM items WHERE items.id = questions.root) = ?1"
        );
        self.all(&sql, [id], |row| row.get(0))
    }

    /// The questions whose calls a sitting's workers keep open, each with its item's name.
    pub fn held_by(&self, id: i64) -> Result<Vec<(String, String)>> {
        let sql = "SELECT questions.id, name FROM questions JOIN items ON items.id = questions.root
                   WHERE response IS NULL AND holder = ?";
        self.all(sql, [id], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The names of a sitting's items that wait on the ledger until a certain time, with that time.
    pub fn settling_in(&self, id: i64) -> Result<Vec<(String, Millis)>> {
        let sql = "SELECT name, wake_at FROM items WHERE wake_at > ? AND status = 'waiting' AND driver = ?";
        self.all(sql, [self.now, id], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// How many items of `run` a sitting has completed, has failed, and leaves waiting.
    pub fn outcomes_of_sitting(&self, id: i64, run: RunId) -> Result<[u64; 3]> {
        let sql = "SELECT count(*) FILTER (WHERE status = 'completed'), count(*) FILTER (WHERE status = 'failed'),
                   count(*) FILTER (WHERE status = 'waiting') FROM items WHERE run = ? AND driver = ?";
        Ok(self.one(sql, [run, id], |row| Ok([row.count(0)?, row.count(1)?, row.count(2)?]))?.unwrap_or_default())
    }

    /// The items that have entries past `after` and up to `last`.
    pub fn items_between(&self, after: i64, last: i64) -> Result<Vec<ItemId>> {
        self.all("SELECT DISTINCT item FROM events WHERE id > ? AND id <= ?", [after, last], |row| row.get(0))
    }

    /// The events that finished an item, among the entries past `after` and up to `last`.
    pub fn endings_between(&self, after: i64, last: i64) -> Result<Vec<Stored>> {
        let sql = format!("{} WHERE id > ? AND id <= ? AND {} ORDER BY id", Stored::COLUMNS, is_event("finished"));
        self.all(&sql, [after, last], Stored::from_row)
    }

    fn sitting_queue(&self) -> Result<(Queue, i64)> {
        let read = self.one("SELECT queue, batch FROM sittings", params![], |row| {
            Ok((serde_json::from_slice(row.bytes(0))?, row.get(1)?))
        });
        read.map(Option::unwrap_or_default)
    }

    /// Does `work` as the driver that `sitting` is.
    pub fn acting_for<T>(&mut self, sitting: i64, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let own = self.driver.replace(sitting);
        let outcome = work(self);
        self.driver = own;
        outcome
    }
}
