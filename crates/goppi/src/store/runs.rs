//! Runs, and what is known about each as a whole.

use goppi_core::{ItemId, Millis, RunId, Usage};
use serde::Serialize;

use super::{Log, StoreError, log::Result, sql::params};

const LATEST: &str = "latest_run";

/// How many items of a run's plan stand where.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    /// All of them.
    pub total: u64,
    /// Not begun, or paused between attempts.
    pub pending: u64,
    /// Being worked on now.
    pub running: u64,
    /// Waiting on a write: for a person's decision, or for its outcome.
    pub waiting: u64,
    /// Done.
    pub completed: u64,
    /// Given up on, until the next `run`.
    pub failed: u64,
}

/// What model calls have used.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Spending {
    /// How many calls were answered.
    pub model_calls: u64,
    /// How many of them have no known price.
    pub unpriced_calls: u64,
    /// The cost of the others.
    pub priced_usd: f64,
    /// Under a budget: the most that calls which left no priced reply can have cost. It counts against the budget.
    pub abandoned_usd: f64,
    /// All input tokens.
    pub input_tokens: u64,
    /// The input tokens that came from the provider's cache.
    pub cached_tokens: u64,
    /// All output tokens.
    pub output_tokens: u64,
}

impl Spending {
    /// The whole cost, if every call's price is known.
    pub fn cost_usd(&self) -> Option<f64> {
        (self.unpriced_calls == 0).then_some(self.priced_usd)
    }

    pub(crate) fn add_call(&mut self, usage: Usage, cost_usd: Option<f64>) {
        self.model_calls += 1;
        self.unpriced_calls += u64::from(cost_usd.is_none());
        self.priced_usd += cost_usd.unwrap_or(0.0);
        self.input_tokens = self.input_tokens.saturating_add(usage.input);
        self.cached_tokens = self.cached_tokens.saturating_add(usage.cache_read);
        self.output_tokens = self.output_tokens.saturating_add(usage.output);
    }
}

#[derive(Debug, Clone)]
pub(crate) struct RunRow {
    pub id: RunId,
    pub name: String,
    pub began_at: Millis,
    pub worked_ms: Millis,
    pub spending: Spending,
}

impl Log<'_> {
    /// The run with this name, or the latest run of the plan.
    pub fn run(&self, name: Option<&str>) -> Result<Option<RunRow>> {
        let Some(name) = name.map_or_else(|| self.meta(LATEST), |name| Ok(Some(name.to_owned())))? else {
            return Ok(None);
        };
        let sql = "SELECT id, began_at, worked_ms, model_calls, unpriced, cost_usd, input_tokens, cached_tokens, output_tokens,
                   abandoned_usd FROM runs WHERE name = ?";
        self.one(sql, [&name], |row| {
            let spending = Spending {
                model_calls: row.count(3)?,
                unpriced_calls: row.count(4)?,
                priced_usd: row.get(5)?,
                abandoned_usd: row.get(9)?,
                input_tokens: row.count(6)?,
                cached_tokens: row.count(7)?,
                output_tokens: row.count(8)?,
            };
            Ok(RunRow { id: row.get(0)?, name: name.clone(), began_at: row.get(1)?, worked_ms: row.get(2)?, spending })
        })
    }

    /// The names of the plan's runs, oldest first.
    pub fn run_names(&self) -> Result<Vec<String>> {
        self.all("SELECT name FROM runs WHERE is_plan ORDER BY id", params![], |row| row.get(0))
    }

    /// Begins or resumes the run with this name as the driver's own.
    pub fn enter_run(&self, name: &str, is_plan: bool) -> Result<RunId> {
        let sql = "INSERT INTO runs (name, is_plan, began_at, last_at) VALUES (?1, ?2, ?3, ?3)
                   ON CONFLICT (name) DO UPDATE SET last_at = ?3, is_plan = ?2 RETURNING id";
        let id = self.one(sql, params![name, is_plan, self.now], |row| row.get(0))?;
        let id = id.ok_or_else(|| StoreError::not_kept("a run"))?;
        for status in ["pending", "running", "waiting", "completed", "failed"] {
            self.execute("INSERT OR IGNORE INTO tallies (run, status, count) VALUES (?, ?, 0)", params![id, status])?;
        }
        self.execute("UPDATE drivers SET run = ? WHERE id = ?", params![id, self.driver])?;
        Ok(id)
    }

    /// As [`enter_run`](Self::enter_run), for a run of the plan, which becomes the latest.
    pub fn enter_plan_run(&self, name: &str) -> Result<RunId> {
        self.set_meta(LATEST, name)?;
        self.enter_run(name, true)
    }

    /// The name of the newest run outside the plan that starts with `stem`.
    pub fn latest_unplanned(&self, stem: &str) -> Result<Option<String>> {
        self.one(
            "SELECT name FROM runs WHERE NOT is_plan AND name LIKE ? || '%' ORDER BY last_at DESC, id DESC LIMIT 1",
            [stem],
            |row| row.get(0),
        )
    }

    /// A name such as `ask-3` that no run has.
    pub fn unused_run_name(&self, stem: &str) -> Result<String> {
        let mut number: i64 =
            self.one("SELECT count(*) + 1 FROM runs WHERE NOT is_plan", params![], |row| row.get(0))?.unwrap_or(1);
        while self.run(Some(&format!("{stem}-{number}")))?.is_some() {
            number += 1;
        }
        Ok(format!("{stem}-{number}"))
    }

    pub fn add_spending(&self, run: RunId, spent: &Spending) -> Result<()> {
        // Time counts only towards the run that the driver entered, which set `last_at` to its own start.
        let sql = "UPDATE runs SET model_calls = model_calls + ?3, unpriced = unpriced + ?4, cost_usd = cost_usd + ?5,
                       input_tokens = input_tokens + ?6, cached_tokens = cached_tokens + ?7, output_tokens = output_tokens + ?8,
                       worked_ms = worked_ms
                           + CASE WHEN ?2 > last_at AND id = (SELECT run FROM drivers WHERE id = ?9) THEN ?2 - last_at ELSE 0 END,
                       last_at = CASE WHEN ?2 > last_at THEN ?2 ELSE last_at END
                   WHERE id = ?1";
        let [calls, unpriced, input, cached, output] =
            [spent.model_calls, spent.unpriced_calls, spent.input_tokens, spent.cached_tokens, spent.output_tokens]
                .map(|count| i64::try_from(count).unwrap_or(i64::MAX));
        self.execute(sql, params![run, self.now, calls, unpriced, spent.priced_usd, input, cached, output, self.driver])
    }

    pub fn counts(&self, run: RunId) -> Result<Counts> {
        let mut counts = Counts::default();
        let sql = "SELECT status, sum(count) FROM tallies WHERE run = ? GROUP BY status";
        for (status, count) in self.all(sql, [run], |row| Ok((row.get::<String>(0)?, row.count(1)?)))? {
            counts.total += count;
            *match status.as_str() {
                "running" => &mut counts.running,
                "waiting" => &mut counts.waiting,
                "completed" => &mut counts.completed,
                "failed" => &mut counts.failed,
                _ => &mut counts.pending,
            } += count;
        }
        Ok(counts)
    }

    /// Each reason for which items of the plan failed, with how many did, most first.
    pub fn failure_reasons(&self, run: RunId) -> Result<Vec<(String, u64)>> {
        let sql = "SELECT reason, sum(count) FROM causes WHERE run = ? GROUP BY reason HAVING sum(count) > 0 ORDER BY 2 DESC, 1";
        self.all(sql, [run], |row| Ok((row.get(0)?, row.count(1)?)))
    }

    /// The names and details of the first items that failed for `reason`.
    pub fn failed_for(&self, run: RunId, reason: &str, limit: u32) -> Result<Vec<(String, String)>> {
        let sql = "SELECT name, detail FROM items INDEXED BY items_failed
                   WHERE run = ? AND reason != 'completed' AND reason = ? AND position IS NOT NULL ORDER BY position LIMIT ?";
        self.all(sql, params![run, reason, limit], |row| Ok((row.get(0)?, row.get(1)?)))
    }

    /// The undone items whose reports have not been removed yet.
    pub fn undone_with_report(&self, run: RunId) -> Result<Vec<ItemId>> {
        let sql = "SELECT id FROM items WHERE run = ? AND reason != 'completed' AND reason = 'undone' AND NOT reported";
        self.all(sql, [run], |row| row.get(0))
    }

    pub fn failed_with_writes(&self, run: RunId) -> Result<Vec<String>> {
        let sql = "SELECT name FROM items INDEXED BY items_failed WHERE run = ? AND reason != 'completed' AND status = 'failed'
                   AND EXISTS (SELECT 1 FROM writes WHERE root = items.id AND NOT undo AND status = 'done') ORDER BY position";
        self.all(sql, [run], |row| row.get(0))
    }

    /// The item with this name in `run`.
    pub fn find_item(&self, run: RunId, name: &str) -> Result<Option<ItemId>> {
        self.one("SELECT id FROM items WHERE run = ?1 AND items.name = ?2", params![run, name], |row| row.get(0))
    }

    /// The item with this name in the plan of `run`.
    pub fn find_planned_item(&self, run: RunId, name: &str) -> Result<Option<ItemId>> {
        self.one(
            "SELECT id FROM items WHERE run = ?1 AND items.name = ?2 AND position IS NOT NULL",
            params![run, name],
            |row| row.get(0),
        )
    }

    /// The item with this name in the newest run that has one.
    pub fn find_item_in_any_run(&self, name: &str) -> Result<Option<ItemId>> {
        let sql = "SELECT items.id FROM runs CROSS JOIN items ON run = runs.id AND items.name = ?1 ORDER BY runs.id DESC LIMIT 1";
        self.one(sql, [name], |row| row.get(0))
    }

    /// Some of the names in a run's plan, to suggest in place of a wrong one.
    pub fn some_item_names(&self, run: RunId) -> Result<Vec<String>> {
        let sql = "SELECT name FROM items WHERE run = ? AND position IS NOT NULL ORDER BY position LIMIT 2000";
        self.all(sql, [run], |row| row.get(0))
    }
}
