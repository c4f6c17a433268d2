//! The money cap. The most that a model call can cost is set aside before it is made, and replaced by its real cost in
//! the transaction that records its reply. A call whose reply never comes may have been billed, so it keeps the most.

use super::sql::params;
use goppi_core::{ItemId, RunId};

use super::{Log, log::Result};

/// How much of a run's budget is free.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Funds {
    /// Neither spent nor set aside.
    pub free_usd: f64,
    /// Set aside for calls in flight. Most of it will come back.
    pub held_usd: f64,
    /// How many calls that is.
    pub holds: u32,
    /// Counted as spent for calls that left no reply.
    pub abandoned_usd: f64,
}

impl Log<'_> {
    pub fn funds(&self, run: RunId, budget_usd: f64) -> Result<Funds> {
        let sql = "SELECT cost_usd, abandoned_usd, held, calls
                   FROM runs, (SELECT coalesce(sum(usd), 0) AS held, count(*) AS calls FROM holds WHERE run = ?1) AS holds
                   WHERE id = ?1";
        let row = self.one(sql, [run], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?)))?;
        let (cost_usd, abandoned_usd, held_usd, holds): (f64, f64, f64, u32) = row.unwrap_or_default();
        let in_this_transaction = self.spent.get(&run).map_or(0.0, |spent| spent.priced_usd);
        let free_usd = budget_usd - cost_usd - abandoned_usd - held_usd - in_this_transaction;
        Ok(Funds { free_usd, held_usd, holds, abandoned_usd })
    }

    pub fn hold(&self, run: RunId, item: ItemId, usd: f64) -> Result<()> {
        self.execute("INSERT INTO holds VALUES (?, ?, ?, ?)", params![item, run, self.driver, usd])
    }

    /// Ends an item's hold, if it has one. `abandoned_usd` is what its call cost without leaving a priced reply in the
    /// log; `None` if that is unknown.
    pub fn end_hold(&self, item: ItemId, abandoned_usd: Option<f64>) -> Result<()> {
        if abandoned_usd != Some(0.0) {
            let sql = "UPDATE runs SET abandoned_usd = abandoned_usd + coalesce(?2, usd) FROM holds WHERE item = ?1 AND runs.id = run";
            self.execute(sql, params![item, abandoned_usd])?;
        }
        self.execute("DELETE FROM holds WHERE item = ?", [item])
    }

    /// Gives up on the calls that an item and its sub-agents have in flight.
    pub(super) fn abandon_holds_of(&self, root: ItemId) -> Result<()> {
        self.children_of(root)?.into_iter().chain([root]).try_for_each(|item| self.end_hold(item, None))
    }

    /// Gives up on the calls that a driver has in flight.
    pub fn abandon_holds(&self, driver: i64) -> Result<()> {
        let items = self.all("SELECT item FROM holds WHERE driver = ?", [driver], |row| row.get(0))?;
        items.into_iter().try_for_each(|item| self.end_hold(item, None))
    }
}
