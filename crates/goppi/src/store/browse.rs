//! Reading a log of any size a page at a time. Each query goes by a key, or stops when its time is up.

use std::time::{Duration, Instant};

use goppi_core::{ItemId, Millis, RunId, ledger::Entry};
use serde::Deserialize;

use super::sql::{Row, params};

use super::{Log, Stored, log::Result};

/// How long one search looks through a plan.
const SEARCH_TIME: Duration = Duration::from_millis(80);

/// How many items it looks at between glances at the clock.
const STRIDE: i64 = 1_000;

/// Which items of a plan are wanted.
pub(crate) struct Sieve<'a> {
    pub run: RunId,
    pub status: Option<&'a str>,
    pub reason: Option<&'a str>,
    /// Sought in the name, the data and the particulars of the ending, whatever the case of its ASCII letters.
    pub text: &'a str,
}

impl Sieve<'_> {
    /// The narrowest index that holds all that is wanted, as a clause in which `?1` is the run and `?3` the value given.
    fn source(&self) -> (&'static str, Option<&str>) {
        match (self.reason, self.status) {
            (Some(_), _) => ("items_failed WHERE run = ?1 AND reason != 'completed' AND reason = ?3", self.reason),
            (_, Some("waiting" | "failed")) => {
                ("items_held WHERE run = ?1 AND (status = 'waiting' OR status = 'failed') AND status = ?3", self.status)
            }
            (_, Some("running")) => ("items_running WHERE run = ?1 AND status = 'running'", None),
            _ => ("items_in_order WHERE run = ?1", None),
        }
    }
}

/// An item that passed a [`Sieve`].
pub(crate) struct Sifted {
    pub id: ItemId,
    pub position: i64,
    pub name: String,
    pub status: String,
    pub reason: Option<String>,
    pub detail: Option<String>,
}

/// How far a run had come after some time at work.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Milestone {
    pub worked_ms: Millis,
    pub finished: i64,
    /// The log's last entry then.
    pub entry: i64,
}

/// All that a chart needs of a reply.
#[derive(Deserialize)]
struct Timed {
    replied: Took,
}

#[derive(Deserialize)]
struct Took {
    ms: Millis,
}

/// The condition that a row of `events` is of this kind.
pub(super) fn is_event(kind: &str) -> String {
    format!(r#"substr(body, 1, {}) = '{{"{kind}"'"#, kind.len() + 3)
}

impl Log<'_> {
    /// Up to `limit` items past the position `after`, and the position reached if the plan may hold more.
    pub fn sift(&self, sieve: &Sieve<'_>, mut after: i64, limit: usize) -> Result<(Vec<Sifted>, Option<i64>)> {
        let (source, value) = sieve.source();
        let from = format!("FROM items INDEXED BY {source} AND position > ?2");
        let stride_sql = format!("SELECT position {from} ORDER BY position LIMIT 1 OFFSET ?4");
        let items_sql = format!(
            r"SELECT id, position, name, status, reason, detail {from} AND position <= ?4 AND status = coalesce(?5, status)
              AND (?6 = '%%' OR name LIKE ?6 ESCAPE '\' OR input LIKE ?6 ESCAPE '\' OR detail LIKE ?6 ESCAPE '\')
              ORDER BY position LIMIT ?7"
        );
        let pattern = format!("%{}%", sieve.text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_"));
        let (began, mut found) = (Instant::now(), Vec::new());
        loop {
            let end: Option<i64> = self.one(&stride_sql, params![sieve.run, after, value, STRIDE], |row| row.get(0))?;
            // One more than a page tells whether there is a next.
            let (last, wanted) = (end.unwrap_or(i64::MAX), (limit + 1 - found.len()) as i64);
            let values = params![sieve.run, after, value, last, sieve.status, pattern, wanted];
            found.extend(self.all(&items_sql, values, |it| {
                let (id, position, name, status) = (it.get(0)?, it.get(1)?, it.get(2)?, it.get(3)?);
                Ok(Sifted { id, position, name, status, reason: it.get(4)?, detail: it.get(5)? })
            })?);
            if found.len() > limit {
                found.truncate(limit);
                let reached = found.last().map(|item| item.position);
                return Ok((found, reached));
            }
            match end {
                Some(end) if began.elapsed() < SEARCH_TIME => after = end,
                reached => return Ok((found, reached)),
            }
        }
    }

    /// The events of an item and its sub-agents that can hold a model's reply.
    pub fn replies_of(&self, root: ItemId) -> Result<Vec<Stored>> {
        let sql = format!(
            "{} WHERE item IN (SELECT id FROM items WHERE root = ?1 UNION ALL SELECT ?1) AND ({} OR {})",
            Stored::COLUMNS,
            is_event("replied"),
            is_event("shortened")
        );
        self.all(&sql, [root], Stored::from_row)
    }

    /// The time from an item's first event to its last.
    pub fn span_of(&self, item: ItemId) -> Result<Option<Millis>> {
        let sql = "SELECT (SELECT at FROM events WHERE item = ?1 ORDER BY id DESC LIMIT 1)
                        - (SELECT at FROM events WHERE item = ?1 ORDER BY id LIMIT 1)";
        Ok(self.one(sql, [item], |row| row.get(0))?.flatten())
    }

    /// The names of up to `limit` runs of the plan that are older than the run `before`, newest first.
    pub fn runs_before(&self, before: RunId, limit: usize) -> Result<Vec<String>> {
        let sql = "SELECT name FROM runs WHERE is_plan AND id < ? ORDER BY id DESC LIMIT ?";
        self.all(sql, [before, limit as i64], |row| row.get(0))
    }

    /// The runs that some process is at work on. An undo is at work on none in particular.
    pub fn driven_runs(&self) -> Result<Vec<Option<String>>> {
        self.all("SELECT name FROM drivers LEFT JOIN runs ON runs.id = run ORDER BY drivers.id", params![], |row| {
            row.get(0)
        })
    }

    pub fn last_entry(&self) -> Result<i64> {
        Ok(self.one("SELECT coalesce(max(id), 0) FROM events", params![], |row| row.get(0))?.unwrap_or(0))
    }

    /// Up to `limit` events before the entry `before`, newest first.
    pub fn events_down_from(&self, before: i64, limit: usize) -> Result<Vec<Stored>> {
        let sql = format!("{} WHERE id < ? ORDER BY id DESC LIMIT ?", Stored::COLUMNS);
        self.all(&sql, [before, limit as i64], Stored::from_row)
    }

    /// The last milestone of `run` within `worked_ms` of work.
    pub fn milestone(&self, run: RunId, worked_ms: Millis) -> Result<Option<Milestone>> {
        let sql = "SELECT worked_ms, finished, entry FROM milestones WHERE run = ? AND worked_ms <= ?
                   ORDER BY worked_ms DESC LIMIT 1";
        self.one(sql, [run, worked_ms], |row| {
            Ok(Milestone { worked_ms: row.get(0)?, finished: row.get(1)?, entry: row.get(2)? })
        })
    }

    /// How long each model call of `run` took, among the entries `first` to `last`.
    pub fn reply_times(&self, run: RunId, first: i64, last: i64) -> Result<Vec<Millis>> {
        let sql = format!(
            "SELECT body FROM events WHERE id BETWEEN ?2 AND ?3 AND {}
             AND (SELECT run FROM items WHERE items.id = item) = ?1",
            is_event("replied")
        );
        let took = |row: &dyn Row| Ok(serde_json::from_slice(row.bytes(0)).ok().map(|it: Timed| it.replied.ms));
        Ok(self.all(&sql, [run, first, last], took)?.into_iter().flatten().collect())
    }

    /// The ids of up to `limit` writes with this open status that come after the row `after`, each with its row.
    pub fn open_writes_after(&self, status: &str, after: i64, limit: usize) -> Result<Vec<(i64, String)>> {
        let sql = "SELECT rowid, question FROM writes INDEXED BY writes_open
                   WHERE status IN ('proposed', 'in_doubt', 'sending') AND status = ? AND rowid > ? ORDER BY rowid LIMIT ?";
        self.all(sql, params![status, after, limit as i64], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The ids of up to `limit` open requests for input that come after the row `after`, each with its row.
    pub fn open_questions_after(&self, after: i64, limit: usize) -> Result<Vec<(i64, String)>> {
        let sql = "SELECT rowid, id FROM questions WHERE response IS NULL AND +rowid > ? ORDER BY +rowid LIMIT ?";
        self.all(sql, [after, limit as i64], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The latest `limit` entries that were open to a person once, and are not waiting for one now.
    pub fn settled_entries(&self, limit: usize) -> Result<Vec<Entry>> {
        let sql = "SELECT entry FROM writes INDEXED BY writes_settled
                   WHERE question IS NOT NULL AND status != 'proposed' AND status != 'in_doubt'
                   ORDER BY since DESC LIMIT ?";
        self.entries(sql, [limit as i64])
    }
}
