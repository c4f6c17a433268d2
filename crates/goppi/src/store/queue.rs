//! Which item is driven next. A waiting item is only a row: it holds no slot, task or memory.

use std::collections::VecDeque;

use goppi_core::{Event, ItemId, Millis, Reopening, RunId, State};
use rusqlite::params;
use serde_json::Value;

use super::{
    ItemRow, Log, Stored,
    log::{BELOW, Result},
};

/// A driver's place in its work.
#[derive(Debug, Clone, Default)]
pub(crate) struct Queue {
    run: RunId,
    /// The position of the last item of the plan that was looked at.
    cursor: i64,
    /// If set, the only items to take.
    chosen: Option<VecDeque<ItemId>>,
    /// How many more items may be begun.
    allowance: usize,
    /// Whether it also takes items that were woken for no driver in particular.
    takes_strays: bool,
    /// If set, the only item to wake.
    focus: Option<ItemId>,
}

/// An item that a driver has taken.
pub(crate) struct Taken {
    pub row: ItemRow,
    pub input: Value,
    pub events: Vec<Stored>,
}

/// Why a driver lets go of an unfinished item.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pause {
    /// Between attempts.
    Until(Millis),
    /// On the ledger, and no longer than until the time given.
    OnLedger(Option<Millis>),
}

impl Pause {
    /// The pause of an item that has both reasons to wait.
    pub fn and(self, other: Self) -> Self {
        let time = |pause| match pause {
            Self::Until(time) => Some(time),
            Self::OnLedger(time) => time,
        };
        match (self, other) {
            (Self::Until(a), Self::Until(b)) => Self::Until(a.min(b)),
            _ => Self::OnLedger(time(self).into_iter().chain(time(other)).min()),
        }
    }
}

impl Queue {
    /// The items of `run` that are not completed: all, or the `chosen`, and no more than `limit`.
    pub fn new(run: RunId, chosen: Option<Vec<ItemId>>, limit: Option<usize>) -> Self {
        let takes_strays = chosen.is_none() && limit.is_none();
        Self {
            run,
            cursor: i64::MIN,
            chosen: chosen.map(Into::into),
            allowance: limit.unwrap_or(usize::MAX),
            takes_strays,
            focus: None,
        }
    }

    /// One item that the driver has [reserved](Log::reserve), whatever else it is driving.
    pub fn single(run: RunId, item: ItemId) -> Self {
        Self { run, focus: Some(item), ..Self::default() }
    }

    /// Whether every item has been begun. Some may be taken again when they wake.
    pub fn is_exhausted(&self) -> bool {
        self.allowance == 0
    }
}

/// Who may take an item that has a time to wake: the driver that parked it, or, once a person or the ledger has
/// woken it, any run if that driver is gone. `?1` is the driver, `?2` whether it takes strays, `?3` its focus.
const MAY_WAKE: &str = "status IN ('pending', 'waiting') AND id = coalesce(?3, id)
    AND (driver IS ?1 OR (?2 AND wake_at = 0 AND NOT EXISTS (SELECT 1 FROM drivers WHERE drivers.id = driver)))";

/// The items that the driver `?1` has yet to take, and that no other living driver has in hand.
const UNBEGUN: &str = "status NOT IN ('completed', 'running') AND driver IS NOT ?1
    AND NOT EXISTS (SELECT 1 FROM drivers WHERE drivers.id = driver)";

impl Log<'_> {
    /// Takes up to `count` items. Those that have begun come before new ones.
    pub fn take(&mut self, queue: &mut Queue, count: usize) -> Result<Vec<Taken>> {
        // SQLite compiles a statement again for each value of a bare parameter in LIMIT.
        let sql = format!(
            "SELECT id FROM items INDEXED BY items_to_wake WHERE wake_at <= ?4 AND {MAY_WAKE}
             ORDER BY wake_at LIMIT CAST(?5 AS INTEGER)"
        );
        let limit = i64::try_from(count).unwrap_or(i64::MAX);
        let woken: Vec<ItemId> =
            self.all(&sql, params![self.driver, queue.takes_strays, queue.focus, self.now, limit], |row| row.get(0))?;
        let mut taken = woken.into_iter().map(|id| self.claim(id)).collect::<Result<Vec<_>>>()?;
        while taken.len() < count && !queue.is_exhausted() {
            let Some(id) = self.next_unbegun(queue)? else {
                queue.allowance = 0;
                break;
            };
            queue.allowance -= 1;
            taken.push(self.claim(id)?);
        }
        Ok(taken)
    }

    /// An item that a person had undone is not made again unless it is asked for by name.
    fn next_unbegun(&self, queue: &mut Queue) -> Result<Option<ItemId>> {
        if let Some(chosen) = &mut queue.chosen {
            let sql = format!("SELECT id FROM items WHERE id = ?2 AND {UNBEGUN}");
            while let Some(id) = chosen.pop_front() {
                if let Some(id) = self.one(&sql, params![self.driver, id], |row| row.get(0))? {
                    return Ok(Some(id));
                }
            }
            return Ok(None);
        }
        let sql = format!(
            "SELECT id, position FROM items INDEXED BY items_in_order
             WHERE run = ?2 AND position > ?3 AND {UNBEGUN} AND reason IS NOT 'undone' ORDER BY position LIMIT 1"
        );
        let next =
            self.one(&sql, params![self.driver, queue.run, queue.cursor], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(next.map(|(id, position)| {
            queue.cursor = position;
            id
        }))
    }

    fn claim(&mut self, id: ItemId) -> Result<Taken> {
        let mut row = self.item(id)?;
        if row.status == "failed" {
            self.append(id, &[Event::Reopened(Reopening::Retry)])?;
            row = self.item(id)?;
        }
        self.execute(
            "UPDATE items SET status = 'running', driver = ?, wake_at = NULL WHERE id = ?",
            params![self.driver, id],
        )?;
        let events = if row.seq == 0 { Vec::new() } else { self.events_of(id)? };
        Ok(Taken { row, input: self.input(id)?, events })
    }

    /// Keeps a woken item for this driver while it lives.
    pub fn reserve(&self, item: ItemId) -> Result<()> {
        self.execute(
            "UPDATE items SET driver = ?, wake_at = 0 WHERE id = ? AND status IN ('pending', 'waiting')",
            params![self.driver, item],
        )
        .map(drop)
    }

    /// Keeps a later run from taking up a reserved item that was stopped.
    pub fn keep_asleep(&self, item: ItemId) -> Result<()> {
        self.execute("UPDATE items SET wake_at = NULL WHERE id = ? AND driver IS ?", params![item, self.driver])
            .map(drop)
    }

    /// Ends a reservation, so that a run can go on with the item once a person has decided.
    pub fn let_go(&self, item: ItemId) -> Result<()> {
        let sql = "UPDATE items SET driver = NULL, status = iif(status = 'running', 'pending', status) WHERE id = ? AND driver IS ?";
        if self.execute(sql, params![item, self.driver])? > 0 {
            self.children_of(item)?.into_iter().chain([item]).try_for_each(|item| self.end_hold(item, None))?;
        }
        Ok(())
    }

    /// Lets go of an item. If the ledger woke it while it was still being driven, it stays awake.
    pub fn park(&self, item: ItemId, pause: Pause) -> Result<()> {
        let (status, until) = match pause {
            Pause::Until(until) => ("pending", Some(until)),
            Pause::OnLedger(until) => ("waiting", until),
        };
        let sql = "UPDATE items SET status = iif(wake_at IS NULL, ?, 'pending'), wake_at = coalesce(wake_at, ?)
                   WHERE id = ? AND status = 'running'";
        self.execute(sql, params![status, until, item]).map(drop)
    }

    /// When the next item that this driver may take wakes.
    pub fn next_wake(&self, queue: &Queue) -> Result<Option<Millis>> {
        let sql = format!(
            "SELECT wake_at FROM items INDEXED BY items_to_wake WHERE wake_at IS NOT NULL AND {MAY_WAKE} ORDER BY wake_at LIMIT 1"
        );
        self.one(&sql, params![self.driver, queue.takes_strays, queue.focus], |row| row.get(0))
    }

    /// Whether an item that this driver parked still waits on the ledger, or for input.
    pub fn has_waiting(&self, queue: &Queue) -> Result<bool> {
        let sql = "SELECT 1 FROM (SELECT root FROM waits UNION ALL SELECT root FROM questions WHERE response IS NULL) AS waits
                   CROSS JOIN items ON items.id = waits.root
                   WHERE status = 'waiting' AND driver IS ? AND id = coalesce(?, id)";
        Ok(self.one(sql, [self.driver, queue.focus], |_| Ok(()))?.is_some())
    }

    /// Whether such an item waits on a write that some driver has in flight.
    pub fn awaits_send(&self, queue: &Queue) -> Result<bool> {
        let sql =
            "SELECT 1 FROM writes CROSS JOIN waits USING (server, tool, key) CROSS JOIN items ON items.id = waits.root
                   WHERE writes.status IN ('proposed', 'in_doubt', 'sending') AND writes.status = 'sending'
                   AND items.driver IS ? AND items.id = coalesce(?, items.id)";
        Ok(self.one(sql, [self.driver, queue.focus], |_| Ok(()))?.is_some())
    }

    /// The item in which a sub-agent works on the call `call` of `parent`, with its state and sequence number.
    pub fn child(&self, parent: ItemId, root: ItemId, agent: &str, call: u32) -> Result<(ItemId, State, i64)> {
        let parent = self.item(parent)?;
        let name = format!("{}{BELOW}{agent}#{call}", parent.name);
        if let Some(id) = self.find_item(parent.run, &name)? {
            return Ok((id, self.state_of(id)?, self.item(id)?.seq));
        }
        self.execute(
            "INSERT INTO items (run, name, root, input) VALUES (?, ?, ?, 'null')",
            params![parent.run, name, root],
        )?;
        Ok((self.connection.last_insert_rowid(), State::default(), 0))
    }

    pub fn set_input(&self, item: ItemId, input: &Value) -> Result<()> {
        self.execute("UPDATE items SET input = ? WHERE id = ?", params![input.to_string(), item]).map(drop)
    }

    /// The items, newest first, that are in no plan, whose names begin with `stem`, and that no driver has finished
    /// or has in hand.
    pub fn left_unfinished(&self, stem: &str) -> Result<Vec<ItemId>> {
        let sql = "SELECT items.id FROM runs CROSS JOIN items ON items.run = runs.id
                   WHERE NOT is_plan AND runs.name LIKE ? || '%' AND root IS NULL AND status IN ('pending', 'waiting')
                   AND NOT EXISTS (SELECT 1 FROM drivers WHERE drivers.id = driver) ORDER BY items.id DESC";
        self.all(sql, [stem], |row| row.get(0))
    }

    /// Adds an item that is in no plan.
    pub fn add_item(&self, run: RunId, name: &str, input: &Value) -> Result<ItemId> {
        self.execute("INSERT INTO items (run, name, input) VALUES (?, ?, ?)", params![run, name, input.to_string()])?;
        Ok(self.connection.last_insert_rowid())
    }
}
