//! One transaction on the store: appending events, and reading them back.

use std::collections::BTreeMap;

use goppi_core::{
    Event, ItemId, Millis, RunId, Setup, State,
    ledger::{Then, Verdict},
};

use super::{
    Commit, Record, Spending, StoreError,
    chain::{Head, Link},
    record::Effect,
    sql::{Param, Row, Sql, params},
    uses::{Kind, Used},
};

pub(super) type Result<T> = std::result::Result<T, StoreError>;

/// A transaction.
pub(crate) struct Log<'c> {
    pub(super) sql: &'c dyn Sql,
    pub(super) driver: Option<i64>,
    pub now: Millis,
    head: Option<Head>,
    /// Added to the runs' rows once, at the end.
    pub(super) spent: BTreeMap<RunId, Spending>,
    pub(super) used: BTreeMap<(RunId, Kind, String), Used>,
}

/// An item's row.
#[derive(Debug, Clone)]
pub(crate) struct ItemRow {
    pub id: ItemId,
    pub name: String,
    pub run: RunId,
    pub run_name: String,
    /// Whether its run is one of the plan, so that the job's `prompt` applies.
    pub is_planned: bool,
    pub status: String,
    pub seq: i64,
}

/// Parts a sub-agent's name from that of the item that it works for. The whole goes into the hash chain.
pub(super) const BELOW: char = '\u{1f}';

impl ItemRow {
    /// The name of the item that it is, or works for.
    pub fn root_name(&self) -> &str {
        self.name.split(BELOW).next().unwrap_or_default()
    }

    /// The sub-agent whose work it is, or nothing.
    pub fn agent(&self) -> &str {
        self.name.rsplit_once(BELOW).and_then(|(_, last)| last.rsplit_once('#')).map_or("", |(agent, _)| agent)
    }
}

/// An event as it stands in the log.
pub(crate) struct Stored {
    pub position: i64,
    pub item: ItemId,
    pub at: Millis,
    pub hash: Vec<u8>,
    pub body: String,
}

impl Stored {
    pub(super) const COLUMNS: &str = "SELECT id, item, at, hash, body FROM events";

    pub(super) fn from_row(row: &dyn Row) -> Result<Self> {
        let body = String::from_utf8_lossy(row.bytes(4)).into_owned();
        Ok(Self { position: row.get(0)?, item: row.get(1)?, at: row.get(2)?, hash: row.bytes(3).to_vec(), body })
    }

    pub fn event(&self) -> Result<Event> {
        serde_json::from_str(&self.body)
            .map_err(|error| StoreError::Damaged(format!("entry {}: {error}", self.position)))
    }
}

impl<'c> Log<'c> {
    pub fn new(sql: &'c dyn Sql, driver: Option<i64>, now: Millis) -> Self {
        Self { sql, driver, now, head: None, spent: BTreeMap::new(), used: BTreeMap::new() }
    }

    /// Brings the last views up to date. The transaction can then be committed.
    pub fn finish(mut self) -> Result<()> {
        self.save_uses()?;
        std::mem::take(&mut self.spent).into_iter().try_for_each(|(run, spent)| self.add_spending(run, &spent))
    }

    pub(super) fn execute<const N: usize>(&self, sql: &str, params: [impl Param; N]) -> Result<()> {
        self.sql.execute(sql, &params.each_ref().map(Param::value))
    }

    /// Whether the statement changed any row.
    pub(super) fn changes<const N: usize>(&self, sql: &str, params: [impl Param; N]) -> Result<bool> {
        Ok(self.sql.change(sql, &params.each_ref().map(Param::value))? > 0)
    }

    /// The `id` of the row that the statement added, if it added one.
    pub(super) fn add_row<const N: usize>(&self, sql: &str, params: [impl Param; N]) -> Result<Option<i64>> {
        self.sql.insert(sql, &params.each_ref().map(Param::value))
    }

    /// For a statement that gives at most one row.
    pub(super) fn one<T, const N: usize>(
        &self,
        sql: &str,
        params: [impl Param; N],
        mut read: impl FnMut(&dyn Row) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut found = None;
        let values = params.each_ref().map(Param::value);
        self.sql.query(sql, &values, &mut |row| read(row).map(|value| found = Some(value))).map(|()| found)
    }

    pub(super) fn all<T, const N: usize>(
        &self,
        sql: &str,
        params: [impl Param; N],
        mut read: impl FnMut(&dyn Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        let values = params.each_ref().map(Param::value);
        self.sql.query(sql, &values, &mut |row| read(row).map(|value| found.push(value))).map(|()| found)
    }

    /// Whether the query has any row.
    pub(super) fn any<const N: usize>(&self, sql: &str, params: [impl Param; N]) -> Result<bool> {
        Ok(self.one(&format!("{sql} LIMIT 1"), params, |_| Ok(()))?.is_some())
    }

    pub(super) fn meta(&self, name: &str) -> Result<Option<String>> {
        self.one("SELECT value FROM meta WHERE name = ?", [name], |row| row.get(0))
    }

    pub(super) fn set_meta(&self, name: &str, value: &str) -> Result<()> {
        self.execute("INSERT INTO meta VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2", [name, value])
    }

    /// Keeps what the servers listed, so that a replay needs none of them.
    pub fn save_last_tools(&self, json: &str) -> Result<()> {
        if self.last_tools()?.as_deref() == Some(json) { Ok(()) } else { self.set_meta("last_tools", json) }
    }

    pub fn last_tools(&self) -> Result<Option<String>> {
        self.meta("last_tools")
    }

    /// The random text that sets this job's idempotency values apart.
    pub fn salt(&self) -> Result<String> {
        self.meta("salt")?.ok_or_else(|| StoreError::Damaged("it has no salt".into()))
    }

    pub fn item(&self, id: ItemId) -> Result<ItemRow> {
        let sql = "SELECT items.name, run, runs.name, is_plan, status, seq FROM items JOIN runs ON runs.id = run
                   WHERE items.id = ?";
        let row = self.one(sql, [id], |row| {
            Ok(ItemRow {
                id,
                name: row.get(0)?,
                run: row.get(1)?,
                run_name: row.get(2)?,
                is_planned: row.get(3)?,
                status: row.get(4)?,
                seq: row.get(5)?,
            })
        })?;
        row.ok_or_else(|| StoreError::Damaged(format!("item {id} is missing")))
    }

    /// The item, unless somebody has gone on with it, or taken it over, since it had the sequence number `seq`.
    pub fn still_at(&self, item: ItemId, seq: i64) -> Result<ItemRow> {
        let item = self.item(item)?;
        if item.seq == seq { Ok(item) } else { Err(StoreError::Overtaken(item.name)) }
    }

    /// Appends a driver's records if nobody else has driven the item meanwhile, then decides its consult.
    /// Gives the new sequence number.
    pub fn commit(&mut self, commit: &Commit) -> Result<(i64, Option<Verdict>)> {
        let mut item = self.still_at(commit.item, commit.seq)?;
        commit.records.iter().try_for_each(|record| self.insert(&mut item, record))?;
        let verdict = match &commit.consult {
            Some(consult) => Some((consult.decide(&self.facts(consult)?, self.now), consult.task().root())),
            None => None,
        };
        if let Some((verdict, root)) = &verdict {
            self.enact(&mut item, *root, verdict)?;
        }
        self.save_seq(&item, commit.seq)?;
        self.spent.entry(item.run).or_default();
        Ok((item.seq, verdict.map(|(verdict, _)| verdict)))
    }

    fn enact(&mut self, item: &mut ItemRow, root: ItemId, verdict: &Verdict) -> Result<()> {
        verdict.events.iter().try_for_each(|event| self.insert(item, &Record::new(self.now, event)?))?;
        match &verdict.then {
            Then::Wait { keys, .. } => keys.iter().try_for_each(|key| self.add_wait(key, root)),
            _ => Ok(()),
        }
    }

    /// Appends events that come from outside the item's loop: from a person, the plan or a sweep.
    pub fn append(&mut self, item: ItemId, events: &[Event]) -> Result<()> {
        let mut item = self.item(item)?;
        let seq = item.seq;
        events.iter().try_for_each(|event| self.insert(&mut item, &Record::new(self.now, event)?))?;
        self.save_seq(&item, seq)
    }

    fn save_seq(&self, item: &ItemRow, before: i64) -> Result<()> {
        if item.seq != before {
            self.execute("UPDATE items SET seq = ? WHERE id = ?", [item.seq, item.id])?;
        }
        Ok(())
    }

    fn insert(&mut self, item: &mut ItemRow, record: &Record) -> Result<()> {
        if record.ends_calls() {
            self.abandon_questions(item.id)?;
        }
        let link = Link { at: record.at, run: &item.run_name, item: &item.name, body: &record.body };
        let head = self.head.map_or_else(|| self.read_head(), Ok)?.then(&link);
        self.head = Some(head);
        let values = params![head.position, item.id, record.at, head.hash, record.body];
        self.execute("INSERT INTO events (id, item, at, hash, body) VALUES (?, ?, ?, ?, ?)", values)?;
        item.seq += i64::from(record.is_sequenced());
        match &record.effect {
            Effect::None | Effect::GaveUp => {}
            Effect::Asked(inquiry) => self.add_question(item.id, inquiry, head.stamp(record.at))?,
            Effect::Answered(response) => self.close_question(response)?,
            Effect::Used(tool, ms) => self.note_call(item, Kind::Tool, tool, *ms, Some(0.0)),
            &Effect::Spent { ref model, usage, cost, ms, throttled_ms } => {
                self.note_call(item, Kind::Model, model, ms, cost);
                if throttled_ms > 0 {
                    self.note_use(item.run, Kind::Limits, "", throttled_ms, Some(0.0));
                }
                self.spent.entry(item.run).or_default().add_call(usage, cost);
                self.end_hold(item.id, cost.and(Some(0.0)))?;
            }
            &Effect::Write(id, ref change) => {
                if let Some(asked) = change.person().map(|_| self.entry(id)).transpose()?.flatten() {
                    self.note_use(item.run, Kind::People, "", (record.at - asked.since).max(0), Some(0.0));
                }
                self.change_write(id, change, head.stamp(record.at))?;
            }
            Effect::Finished(ending) => {
                let status = if ending.reason.is_completion() { "completed" } else { "failed" };
                let sql = "UPDATE items SET status = ?, reason = ?, detail = ?, reported = FALSE, wake_at = NULL WHERE id = ?";
                self.execute(sql, params![status, ending.reason.to_string(), ending.detail, item.id])?;
            }
            Effect::Reopened => {
                self.execute(
                    "UPDATE items SET status = 'pending', reason = NULL, detail = NULL WHERE id = ?",
                    [item.id],
                )?;
            }
            Effect::UndoRequested => {
                let sql = "UPDATE items SET status = 'pending', reason = NULL, detail = NULL, wake_at = 0 WHERE id = ?";
                self.execute(sql, [item.id])?;
            }
        }
        Ok(())
    }

    /// The events of one item, in order.
    pub fn events_of(&self, item: ItemId) -> Result<Vec<Stored>> {
        self.events_before(item, i64::MAX)
    }

    pub fn events_before(&self, item: ItemId, position: i64) -> Result<Vec<Stored>> {
        self.all(
            &format!("{} WHERE item = ? AND id < ? ORDER BY id", Stored::COLUMNS),
            [item, position],
            Stored::from_row,
        )
    }

    /// The item whose call a sub-agent's item works on.
    pub fn parent_of(&self, item: &ItemRow) -> Result<Option<ItemId>> {
        item.name.rsplit_once(BELOW).map_or(Ok(None), |(parent, _)| self.find_item(item.run, parent))
    }

    /// The items of the sub-agents that have worked for `root`, at any depth.
    pub fn children_of(&self, root: ItemId) -> Result<Vec<ItemId>> {
        self.all("SELECT id FROM items WHERE root = ? ORDER BY id", [root], |row| row.get(0))
    }

    /// An item's data.
    pub fn input(&self, item: ItemId) -> Result<serde_json::Value> {
        let text: Option<String> = self.one("SELECT input FROM items WHERE id = ?", [item], |row| row.get(0))?;
        Ok(serde_json::from_str(&text.unwrap_or_default())?)
    }

    /// Gives `visit` every event of the job, in order.
    pub fn each_event<E: From<StoreError>>(
        &self,
        mut visit: impl FnMut(Stored) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let mut after = i64::MIN;
        loop {
            let page = self.events_after(after)?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.position;
            page.into_iter().try_for_each(&mut visit)?;
        }
    }

    /// The next few events of the job.
    pub fn events_after(&self, position: i64) -> Result<Vec<Stored>> {
        self.all(&format!("{} WHERE id > ? ORDER BY id LIMIT 128", Stored::COLUMNS), [position], Stored::from_row)
    }

    /// The fold of an item's events.
    pub fn state_of(&self, item: ItemId) -> Result<State> {
        let mut state = State::default();
        for stored in self.events_of(item)? {
            state.apply(stored.at, stored.event()?);
        }
        Ok(state)
    }

    /// Keeps a setup, and gives the hash that events know it by.
    pub fn save_setup(&self, setup: &Setup) -> Result<String> {
        let body = serde_json::to_string(setup)?;
        let hash = goppi_core::digest(body.as_bytes());
        self.execute("INSERT OR IGNORE INTO setups VALUES (?, ?)", [&hash, &body])?;
        Ok(hash)
    }

    pub fn setup(&self, hash: &str) -> Result<Setup> {
        let body: Option<String> = self.one("SELECT body FROM setups WHERE hash = ?", [hash], |row| row.get(0))?;
        Ok(serde_json::from_str(&body.ok_or_else(|| StoreError::Damaged(format!("setup {hash} is missing")))?)?)
    }
}
