//! The ledger's tables: entries, each run's totals, and who waits on which key.

use super::sql::{Param, params};
use goppi_core::{
    ItemId,
    ledger::{Change, Consult, Entry, Facts, Key, Stamp, Totals, WriteId},
};

use super::{Log, StoreError, log::Result};

/// Each wait, with the open entries that it is for.
pub(super) const AWAITED: &str = "waits CROSS JOIN writes INDEXED BY writes_by_key
    ON writes.server = waits.server AND writes.tool = waits.tool AND writes.key = waits.key
    WHERE (writes.status = 'in_doubt' OR (writes.status = 'proposed' AND (undo OR writes.root = waits.root)))";

impl Log<'_> {
    pub(super) fn entries<const N: usize>(&self, sql: &str, params: [impl Param; N]) -> Result<Vec<Entry>> {
        let bodies: Vec<String> = self.all(sql, params, |row| row.get(0))?;
        bodies.iter().map(|body| Ok(serde_json::from_str(body)?)).collect()
    }

    pub fn entry(&self, id: WriteId) -> Result<Option<Entry>> {
        let sql = "SELECT entry FROM writes WHERE item = ? AND call = ? AND undo = ?";
        Ok(self.entries(sql, params![id.item, id.call, id.undo])?.pop())
    }

    /// The entry that a person knows by this name.
    pub fn entry_by_question(&self, question: &str) -> Result<Option<Entry>> {
        let mut entries = self.entries("SELECT entry FROM writes WHERE question = ? ORDER BY rowid", [question])?;
        Ok(entries.pop())
    }

    /// The entries of an item and its sub-agents.
    pub fn entries_of(&self, root: ItemId) -> Result<Vec<Entry>> {
        self.entries("SELECT entry FROM writes WHERE root = ? ORDER BY rowid", [root])
    }

    pub fn entries_under(&self, key: &Key) -> Result<Vec<Entry>> {
        let sql = "SELECT entry FROM writes WHERE server = ?1 AND tool = ?2 AND writes.key = ?3 ORDER BY rowid";
        self.entries(sql, [&key.target.server, &key.target.tool, &key.value])
    }

    /// The entries that are proposed or in doubt, oldest first.
    pub fn open_entries(&self) -> Result<Vec<Entry>> {
        let sql = "SELECT entry FROM writes INDEXED BY writes_open
                   WHERE status IN ('proposed', 'in_doubt', 'sending') AND status != 'sending' ORDER BY rowid";
        self.entries(sql, params![])
    }

    /// How many entries are proposed or requests for input are open, and how many are in doubt.
    pub fn count_open(&self) -> Result<(u64, u64)> {
        let sql = "SELECT (SELECT sum(count) FROM open_writes WHERE status = 'proposed'),
                          (SELECT count(*) FROM questions WHERE response IS NULL),
                          (SELECT sum(count) FROM open_writes WHERE status = 'in_doubt')";
        Ok(self.one(sql, params![], |row| Ok((row.count(0)? + row.count(1)?, row.count(2)?)))?.unwrap_or_default())
    }

    /// The open entries that an item waits on.
    pub fn awaited_by(&self, root: ItemId) -> Result<Vec<Entry>> {
        let sql = format!("SELECT entry FROM {AWAITED} AND waits.root = ? ORDER BY writes.rowid");
        self.entries(&sql, [root])
    }

    pub fn was_notified(&self, question: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM writes WHERE question = ?1 AND notified = ?1
                   UNION ALL SELECT 1 FROM questions WHERE id = ?1 AND notified";
        self.any(sql, [question])
    }

    pub fn mark_notified(&self, question: &str) -> Result<()> {
        self.execute("UPDATE questions SET notified = TRUE WHERE id = ?", [question])?;
        self.execute("UPDATE writes SET notified = ?1 WHERE question = ?1", [question])
    }

    /// The part of the ledger that `consult` needs.
    pub fn facts(&self, consult: &Consult) -> Result<Facts> {
        let (task, mut facts) = (consult.task(), Facts::default());
        let mut entries = self.entries_of(task.root())?;
        for key in consult.keys() {
            entries.extend(self.entries_under(key)?);
            let sql = "SELECT count, amount FROM totals WHERE run = ? AND server = ? AND tool = ?";
            let totals = self.one(sql, params![task.run, key.target.server, key.target.tool], |row| {
                Ok(Totals { count: row.count(0)?, amount: row.get(1)? })
            })?;
            facts.totals.insert(key.target.clone(), totals.unwrap_or_default());
        }
        facts.entries = entries.into_iter().map(|entry| (entry.id, entry)).collect();
        Ok(facts)
    }

    pub(super) fn change_write(&self, id: WriteId, change: &Change, stamp: Stamp) -> Result<()> {
        let before = self.entry(id)?;
        let after = Entry::after(before.clone(), id, change, stamp)
            .ok_or_else(|| StoreError::Damaged(format!("the ledger has lost the write of call {}", id.call)))?;
        self.save_entry(before.as_ref(), &after)?;
        if let Some(before) = before.filter(|before| before.draft.key != after.draft.key) {
            self.wake(&before.draft.key)?;
        }
        self.wake(&after.draft.key)
    }

    pub(super) fn save_entry(&self, before: Option<&Entry>, after: &Entry) -> Result<()> {
        let Entry { id, draft, status, question, since, .. } = after;
        let sql = "INSERT INTO writes (item, call, undo, root, server, tool, key, status, question, driver, entry, since)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, nullif(?9, ''), ?10, ?11, ?12)
                   ON CONFLICT (item, call, undo) DO UPDATE
                   SET server = ?5, key = ?7, status = ?8, question = nullif(?9, ''), driver = ?10, entry = ?11, since = ?12";
        let (target, key, status, entry) =
            (&draft.key.target, &draft.key.value, status.to_string(), serde_json::to_string(after)?);
        let root = after.root();
        self.execute(
            sql,
            params![
                id.item,
                id.call,
                id.undo,
                root,
                target.server,
                target.tool,
                key,
                status,
                question,
                self.driver,
                entry,
                since
            ],
        )?;

        fn share(entry: &Entry) -> Option<(&Key, Option<f64>)> {
            entry.counts().then_some((&entry.draft.key, entry.draft.amount))
        }
        if before.and_then(share) != share(after) {
            before.into_iter().try_for_each(|before| self.add_to_totals(before, -1))?;
            self.add_to_totals(after, 1)?;
        }
        Ok(())
    }

    fn add_to_totals(&self, entry: &Entry, sign: i32) -> Result<()> {
        if entry.counts() {
            let (draft, target) = (&entry.draft, &entry.draft.key.target);
            let sql = "INSERT INTO totals VALUES (?1, ?2, ?3, ?4, ?5)
                       ON CONFLICT (run, server, tool) DO UPDATE SET count = totals.count + ?4, amount = totals.amount + ?5";
            let amount = f64::from(sign) * draft.amount.unwrap_or(0.0);
            self.execute(sql, params![draft.run, target.server, target.tool, sign, amount])?;
        }
        Ok(())
    }

    pub(super) fn add_wait(&self, key: &Key, root: ItemId) -> Result<()> {
        let values = params![key.target.server, key.target.tool, key.value, root];
        self.execute("INSERT OR IGNORE INTO waits VALUES (?, ?, ?, ?)", values)
    }

    /// Has every item that waits on `key` look at the ledger again.
    pub(super) fn wake(&self, key: &Key) -> Result<()> {
        let values = [&key.target.server, &key.target.tool, &key.value];
        let roots: Vec<ItemId> =
            self.all("SELECT root FROM waits WHERE server = ?1 AND tool = ?2 AND waits.key = ?3", values, |row| {
                row.get(0)
            })?;
        roots.into_iter().try_for_each(|root| self.wake_item(root))
    }

    pub(super) fn wake_item(&self, root: ItemId) -> Result<()> {
        self.execute("DELETE FROM waits WHERE root = ?", [root])?;
        let sql = "UPDATE items SET wake_at = 0, status = CASE status WHEN 'waiting' THEN 'pending' ELSE status END
                   WHERE id = ? AND status NOT IN ('completed', 'failed')";
        self.execute(sql, [root])
    }
}
