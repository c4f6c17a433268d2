//! Which item is driven next. A waiting item is only a row: it holds no slot, task or memory.

use std::collections::{BTreeSet, VecDeque};

use super::sql::params;
use goppi_core::{Event, ItemId, Millis, Reopening, RunId, State};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ItemRow, Log, StoreError, Stored,
    log::{BELOW, Result},
};

/// A driver's place in its work.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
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
    #[cfg(feature = "cluster")]
    pub fn is_exhausted(&self) -> bool {
        self.allowance == 0
    }
}

/// Who may take an item that has a time to wake: the driver that parked it, or, once a person or the ledger has
/// woken it, any run if that driver is gone. `?1` is the driver, `?2` whether it takes strays, `?3` its focus.
const MAY_WAKE: &str = "status IN ('pending', 'waiting') AND id = coalesce(?3, id)
    AND (driver = ?1 OR (?2 AND wake_at = 0 AND NOT EXISTS (SELECT 1 FROM drivers WHERE drivers.id = driver)))";

/// The items that the driver `?1` has yet to take, and that no other living driver has in hand.
const UNBEGUN: &str = "status NOT IN ('completed', 'running') AND driver IS DISTINCT FROM ?1
    AND NOT EXISTS (SELECT 1 FROM drivers WHERE drivers.id = driver)";

impl Log<'_> {
    /// Takes up to `count` items.
    pub fn take(&mut self, queue: &mut Queue, count: usize) -> Result<Vec<Taken>> {
        let mut taken = Vec::new();
        self.choose(queue, count, |log, id| log.claim(id).map(|item| taken.push(item))).map(|()| taken)
    }

    /// Gives `take` up to `count` items, which it must make this driver's. Those that have begun come before new ones.
    pub(super) fn choose(
        &mut self,
        queue: &mut Queue,
        count: usize,
        mut take: impl FnMut(&mut Self, ItemId) -> Result<()>,
    ) -> Result<()> {
        // SQLite compiles a statement again for each value of a bare parameter in LIMIT.
        let sql = format!(
            "SELECT id FROM items INDEXED BY items_to_wake WHERE wake_at <= ?4 AND {MAY_WAKE}
             ORDER BY wake_at LIMIT CAST(?5 AS BIGINT)"
        );
        let woken: Vec<ItemId> =
            self.all(&sql, params![self.driver, queue.takes_strays, queue.focus, self.now, count], |row| row.get(0))?;
        woken.iter().try_for_each(|id| take(self, *id))?;
        let wanted = queue.allowance.min(count - woken.len());
        if wanted > 0 {
            let unbegun = self.next_unbegun(queue, wanted)?;
            queue.allowance = if unbegun.len() < wanted { 0 } else { queue.allowance - wanted };
            unbegun.into_iter().try_for_each(|id| take(self, id))?;
        }
        Ok(())
    }

    /// An item that a person had undone is not made again unless it is asked for by name.
    fn next_unbegun(&self, queue: &mut Queue, count: usize) -> Result<Vec<ItemId>> {
        if let Some(chosen) = &mut queue.chosen {
            let (sql, mut found) = (format!("SELECT 1 FROM items WHERE id = ?2 AND {UNBEGUN}"), BTreeSet::new());
            let mut in_order = Vec::new();
            while let Some(id) = chosen.pop_front_if(|_| in_order.len() < count) {
                if self.any(&sql, params![self.driver, id])? && found.insert(id) {
                    in_order.push(id);
                }
            }
            return Ok(in_order);
        }
        let sql = format!(
            "SELECT id, position FROM items INDEXED BY items_in_order
             WHERE run = ?2 AND position > ?3 AND {UNBEGUN} AND reason IS DISTINCT FROM 'undone'
             ORDER BY position LIMIT CAST(?4 AS BIGINT)"
        );
        let values = params![self.driver, queue.run, queue.cursor, count];
        let next: Vec<(ItemId, i64)> = self.all(&sql, values, |row| Ok((row.get(0)?, row.get(1)?)))?;
        queue.cursor = next.last().map_or(queue.cursor, |(_, position)| *position);
        Ok(next.into_iter().map(|(id, _)| id).collect())
    }

    /// The item, which is tried anew if it had failed.
    pub(super) fn reopen_if_failed(&mut self, id: ItemId) -> Result<ItemRow> {
        let row = self.item(id)?;
        if row.status != "failed" {
            return Ok(row);
        }
        self.append(id, &[Event::Reopened(Reopening::Retry)])?;
        self.item(id)
    }

    pub(super) fn claim(&mut self, id: ItemId) -> Result<Taken> {
        let row = self.reopen_if_failed(id)?;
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
    }

    /// Keeps a later run from taking up a reserved item that was stopped.
    pub fn keep_asleep(&self, item: ItemId) -> Result<()> {
        self.execute("UPDATE items SET wake_at = NULL WHERE id = ? AND driver = ?", params![item, self.driver])
    }

    /// Ends a reservation, so that a run can go on with the item once a person has decided.
    pub fn let_go(&self, item: ItemId) -> Result<()> {
        let sql = "UPDATE items SET driver = NULL, status = CASE status WHEN 'running' THEN 'pending' ELSE status END
                   WHERE id = ? AND driver = ?";
        if self.changes(sql, params![item, self.driver])? {
            self.abandon_holds_of(item)?;
        }
        Ok(())
    }

    /// Lets go of an item. If the ledger woke it while it was still being driven, it stays awake.
    pub fn park(&self, item: ItemId, pause: Pause) -> Result<()> {
        let (status, until) = match pause {
            Pause::Until(until) => ("pending", Some(until)),
            Pause::OnLedger(until) => ("waiting", until),
        };
        let sql = "UPDATE items SET status = CASE WHEN wake_at IS NULL THEN ? ELSE 'pending' END, wake_at = coalesce(wake_at, ?)
                   WHERE id = ? AND status = 'running'";
        self.execute(sql, params![status, until, item])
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
                   WHERE status = 'waiting' AND driver = ? AND id = coalesce(?, id)";
        self.any(sql, [self.driver, queue.focus])
    }

    /// Whether such an item waits on a write that some driver has in flight.
    pub fn awaits_send(&self, queue: &Queue) -> Result<bool> {
        let sql = "SELECT 1 FROM writes CROSS JOIN waits
                   ON waits.server = writes.server AND waits.tool = writes.tool AND waits.key = writes.key
                   CROSS JOIN items ON items.id = waits.root
                   WHERE writes.status IN ('proposed', 'in_doubt', 'sending') AND writes.status = 'sending'
                   AND items.driver = ? AND items.id = coalesce(?, items.id)";
        self.any(sql, [self.driver, queue.focus])
    }

    /// The item in which a sub-agent works on the call `call` of `parent`, with its state and sequence number.
    pub fn child(&self, parent: &ItemRow, root: ItemId, agent: &str, call: u32) -> Result<(ItemId, State, i64)> {
        let name = format!("{}{BELOW}{agent}#{call}", parent.name);
        if let Some(id) = self.find_item(parent.run, &name)? {
            return Ok((id, self.state_of(id)?, self.item(id)?.seq));
        }
        let sql = "INSERT INTO items (run, name, root, input) VALUES (?, ?, ?, 'null')";
        let id = self.add_row(sql, params![parent.run, name, root])?;
        Ok((id.ok_or_else(|| StoreError::not_kept("an item"))?, State::default(), 0))
    }

    pub fn set_input(&self, item: ItemId, input: &Value) -> Result<()> {
        self.execute("UPDATE items SET input = ? WHERE id = ?", params![input.to_string(), item])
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
        let sql = "INSERT INTO items (run, name, input) VALUES (?, ?, ?)";
        self.add_row(sql, params![run, name, input.to_string()])?.ok_or_else(|| StoreError::not_kept("an item"))
    }
}
