//! Where a run's time and money went.

use super::sql::params;
use goppi_core::{Millis, RunId};
use serde::Serialize;

use super::{Log, log::Result};

/// What time or money can go to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Model = 0,
    Tool = 1,
    Agent = 2,
    Limits = 3,
    People = 4,
}

/// A run's time and money, by where they went. Items run side by side, so seconds add up to more than the run took.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Breakdown {
    /// By model, dearest first.
    pub models: Vec<Use>,
    /// By tool, slowest first.
    pub tools: Vec<Use>,
    /// The model calls and tool calls of each sub-agent, which are counted above too.
    pub agents: Vec<Use>,
    /// Model calls held back by rate limits, outages and queues.
    pub throttled_seconds: f64,
    /// Writes waiting for a person, up to now for those that still do.
    pub waiting_for_people_seconds: f64,
}

/// The calls of one model, tool or sub-agent.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Use {
    /// Its name.
    pub name: String,
    /// How many calls.
    pub calls: u64,
    /// How long they took.
    pub seconds: f64,
    /// What they cost; `None` if a price is unknown.
    pub cost_usd: Option<f64>,
}

/// What one transaction adds to one row.
#[derive(Default)]
pub(super) struct Used {
    calls: i64,
    ms: Millis,
    unpriced: i64,
    usd: f64,
}

impl Log<'_> {
    pub(super) fn note_use(&mut self, run: RunId, kind: Kind, name: &str, ms: Millis, cost_usd: Option<f64>) {
        let used = self.used.entry((run, kind, name.to_owned())).or_default();
        (used.calls, used.ms) = (used.calls + 1, used.ms.saturating_add(ms));
        (used.unpriced, used.usd) = (used.unpriced + i64::from(cost_usd.is_none()), used.usd + cost_usd.unwrap_or(0.0));
    }

    /// A call of a model or a tool, which also counts for the sub-agent that made it.
    pub(super) fn note_call(
        &mut self,
        item: &super::ItemRow,
        kind: Kind,
        name: &str,
        ms: Millis,
        cost_usd: Option<f64>,
    ) {
        self.note_use(item.run, kind, name, ms, cost_usd);
        if !item.agent().is_empty() {
            self.note_use(item.run, Kind::Agent, item.agent(), ms, cost_usd);
        }
    }

    pub(super) fn save_uses(&mut self) -> Result<()> {
        let sql = "INSERT INTO uses VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                   ON CONFLICT (run, kind, name) DO UPDATE
                   SET calls = uses.calls + ?4, ms = uses.ms + ?5, unpriced = uses.unpriced + ?6, usd = uses.usd + ?7";
        for ((run, kind, name), used) in std::mem::take(&mut self.used) {
            self.execute(sql, params![run, kind as i64, name, used.calls, used.ms, used.unpriced, used.usd])?;
        }
        Ok(())
    }

    pub fn breakdown(&self, run: RunId) -> Result<Breakdown> {
        let of = |kind: Kind| {
            let sql = "SELECT name, calls, ms, CASE unpriced WHEN 0 THEN usd END FROM uses
                       WHERE run = ? AND kind = ? ORDER BY usd DESC, ms DESC, name";
            self.all(sql, [run, kind as i64], |row| {
                Ok(Use {
                    name: row.get(0)?,
                    calls: row.count(1)?,
                    seconds: row.get::<f64>(2)? / 1e3,
                    cost_usd: row.get(3)?,
                })
            })
        };
        let seconds =
            |kind| Ok::<_, super::StoreError>(of(kind)?.iter().map(|it| it.seconds).fold(0.0, |sum, more| sum + more));
        let sql = "SELECT sum(count * ?2 - since) FROM open_writes WHERE run = ?1";
        let still_waiting = self.one(sql, [run, self.now], |row| row.count(0))?.unwrap_or_default() as f64 / 1e3;
        Ok(Breakdown {
            models: of(Kind::Model)?,
            tools: of(Kind::Tool)?,
            agents: of(Kind::Agent)?,
            throttled_seconds: seconds(Kind::Limits)?,
            waiting_for_people_seconds: seconds(Kind::People)? + still_waiting,
        })
    }
}
