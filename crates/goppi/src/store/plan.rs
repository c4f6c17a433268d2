//! Bringing a run's items in line with the plan file, and tracking the files that mirror them.

use goppi_core::{Ending, Event, ItemId, Reason, Reopening, RunId};
use rusqlite::params;
use serde_json::Value;

use super::{Log, log::Result};
use crate::items::ReportPath;

/// The run whose statuses `plan.json` shows.
const MIRRORED_RUN: &str = "mirrored_run";

/// An item's status as `plan.json` gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mark {
    Pending,
    Completed,
    Failed,
}

impl Mark {
    pub const ALL: [Self; 3] = [Self::Pending, Self::Completed, Self::Failed];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Completed => "completed",
            Self::Failed => "failed",
        }
    }

    fn of(status: &str) -> Self {
        Self::ALL.into_iter().find(|mark| mark.as_str() == status).unwrap_or(Self::Pending)
    }
}

/// One row of the plan, ready to be stored.
pub(crate) struct Planned {
    /// Its line or row in the file.
    pub position: usize,
    pub name: String,
    pub input: Value,
    pub report: ReportPath,
    pub mark: Option<Mark>,
}

/// One reading of the plan file.
pub(crate) struct Import<'l, 'c> {
    log: &'l mut Log<'c>,
    run: RunId,
    /// By item number: whether the file has had that item yet.
    seen: Vec<bool>,
    first_id: ItemId,
    last_position: i64,
    /// The marks in `plan.json` tell of another run when this one has only just taken the file over.
    marks_are_ours: bool,
}

struct Known {
    id: ItemId,
    position: Option<i64>,
    input: String,
    status: String,
    seq: i64,
    report: Option<String>,
    mirrored: Option<String>,
}

impl<'l, 'c> Import<'l, 'c> {
    pub fn begin(log: &'l mut Log<'c>, run: RunId) -> Result<Self> {
        let marks_are_ours = log.meta(MIRRORED_RUN)?.is_none_or(|mirrored| mirrored == run.to_string());
        let sql = "SELECT coalesce((SELECT min(id) FROM items WHERE run = ?), (SELECT max(id) FROM items), 0)";
        let first_id = log.connection.query_row(sql, [run], |row| row.get(0))?;
        Ok(Self { log, run, seen: Vec::new(), first_id, last_position: 0, marks_are_ours })
    }

    /// Adds or updates a row. If an earlier row has its name, gives that row's position and whether the two are equal.
    pub fn add(&mut self, row: &Planned) -> Result<Option<(usize, bool)>> {
        let sql = "SELECT id, position, input, status, seq, report, mirrored FROM items WHERE run = ? AND name = ?";
        let known = self.log.one(sql, params![self.run, row.name], |it| {
            let (id, position, input, status) = (it.get(0)?, it.get(1)?, it.get(2)?, it.get(3)?);
            Ok(Known { id, position, input, status, seq: it.get(4)?, report: it.get(5)?, mirrored: it.get(6)? })
        })?;
        let input = row.input.to_string();
        let is_same = |known: &Known| {
            known.input == input || serde_json::from_str(&known.input).is_ok_and(|old: Value| old == row.input)
        };
        if let Some(known) = known.as_ref().filter(|known| *self.seen_mut(known.id)) {
            return Ok(Some((known.position.unwrap_or_default() as usize, is_same(known))));
        }
        // Several rows can share a line, and the queue needs them apart.
        let position = (row.position as i64).max(self.last_position + 1);
        self.last_position = position;
        let (report, mark) = (self.claim_report(row)?, row.mark.map(Mark::as_str));
        let id = match &known {
            None => {
                let sql = "INSERT INTO items (run, name, position, input, report, mirrored) VALUES (?, ?, ?, ?, ?, ?)";
                self.log.execute(sql, params![self.run, row.name, position, input, report, mark])?;
                self.log.connection.last_insert_rowid()
            }
            Some(known) => {
                let is_unchanged = known.position == Some(position)
                    && known.input == input
                    && known.report.as_deref() == Some(&report)
                    && known.mirrored.as_deref() == mark;
                if !is_unchanged {
                    let sql =
                        "UPDATE items SET position = ?2, input = ?3, reported = reported AND report IS ?4, report = ?4,
                               mirrored = ?5 WHERE id = ?1";
                    self.log.execute(sql, params![known.id, position, input, report, mark])?;
                }
                known.id
            }
        };
        *self.seen_mut(id) = true;
        let is_changed = known.as_ref().is_some_and(|known| known.seq > 0 && !is_same(known));
        let event =
            if is_changed { Some(Event::Reopened(Reopening::Changed)) } else { self.edit_by_hand(row, known.as_ref()) };
        event.map_or(Ok(()), |event| self.log.append(id, &[event])).map(|()| None)
    }

    /// A mark that differs from the one that goppi last saw or wrote is a person's wish.
    fn edit_by_hand(&self, row: &Planned, known: Option<&Known>) -> Option<Event> {
        let mark = row.mark.filter(|_| self.marks_are_ours)?;
        let (status, mirrored) = known.map_or(("pending", None), |it| (it.status.as_str(), it.mirrored.as_deref()));
        match (mark, status) {
            _ if mirrored == Some(mark.as_str()) => None,
            // An item that waits on a write is not completed on anybody's word.
            (Mark::Completed, "pending" | "failed") if known.is_none_or(|known| self.has_no_open_write(known.id)) => {
                Some(Event::Finished(Ending::new(Reason::MarkedCompleted, "")))
            }
            (Mark::Pending, "completed" | "failed") | (Mark::Failed, "completed") if mirrored.is_some() => {
                Some(Event::Reopened(Reopening::Reset))
            }
            _ => None,
        }
    }

    fn has_no_open_write(&self, item: ItemId) -> bool {
        let sql = "SELECT 1 FROM writes WHERE root = ? AND status IN ('proposed', 'approved', 'sending', 'in_doubt')";
        self.log.one(sql, [item], |_| Ok(())).is_ok_and(|open| open.is_none())
    }

    /// The first name to ask for a path keeps it, in every run.
    fn claim_report(&self, row: &Planned) -> Result<String> {
        for path in row.report.candidates() {
            let folded = ReportPath::fold(&path);
            let owner: Option<(String, RunId)> =
                self.log.one("SELECT name, run FROM reports WHERE folded = ?", [&folded], |it| {
                    Ok((it.get(0)?, it.get(1)?))
                })?;
            if owner.as_ref().is_some_and(|(name, _)| *name != row.name) {
                continue;
            }
            if owner.is_none_or(|(_, run)| run != self.run) {
                self.log
                    .execute("INSERT OR REPLACE INTO reports VALUES (?, ?, ?)", params![folded, row.name, self.run])?;
            }
            return Ok(path);
        }
        Err(super::StoreError::Damaged(format!("no report path is left for {:?}", row.name)))
    }

    fn seen_mut(&mut self, id: ItemId) -> &mut bool {
        let index = usize::try_from(id - self.first_id).unwrap_or_default();
        if index >= self.seen.len() {
            self.seen.resize(index + 1, false);
        }
        &mut self.seen[index]
    }

    /// Takes the items that the file no longer has out of the plan. Their history stays.
    pub fn finish(mut self) -> Result<()> {
        let seen = self.seen.iter().filter(|seen| **seen).count();
        if self.log.counts(self.run)?.total != seen as u64 {
            let sql = "SELECT id FROM items WHERE run = ? AND position IS NOT NULL";
            for id in self.log.all(sql, [self.run], |row| row.get(0))? {
                if !*self.seen_mut(id) {
                    self.log.execute("UPDATE items SET position = NULL, wake_at = NULL WHERE id = ?", [id])?;
                }
            }
        }
        if self.marks_are_ours {
            self.log.set_meta(MIRRORED_RUN, &self.run.to_string())?;
        }
        Ok(())
    }
}

const MARK: &str = "iif(status IN ('completed', 'failed'), status, 'pending')";

impl Log<'_> {
    /// The names and marks of a run's plan, in order: all, or those that `plan.json` does not show yet.
    pub fn marks(&self, run: RunId, only_news: bool) -> Result<Vec<(String, Mark)>> {
        let sql = format!(
            "SELECT name, status FROM items WHERE run = ? AND position IS NOT NULL AND (NOT ? OR mirrored IS NOT {MARK}) ORDER BY position"
        );
        self.all(&sql, params![run, only_news], |row| Ok((row.get(0)?, Mark::of(row.get_ref(1)?.as_str()?))))
    }

    /// Whether `plan.json` shows this run.
    pub fn mirrors(&self, run: RunId) -> Result<bool> {
        Ok(self.meta(MIRRORED_RUN)? == Some(run.to_string()))
    }

    /// Notes that `plan.json` now shows these marks.
    pub fn set_mirrored(&self, run: RunId, marks: &[(String, Mark)]) -> Result<()> {
        for (name, mark) in marks {
            self.execute(
                "UPDATE items SET mirrored = ? WHERE run = ? AND name = ?",
                params![mark.as_str(), run, name],
            )?;
        }
        self.set_meta(MIRRORED_RUN, &run.to_string())
    }

    /// Where an item's report goes, unless a later run has taken that file over.
    pub fn report_path(&self, item: ItemId) -> Result<Option<String>> {
        let sql = "SELECT report, run FROM items WHERE id = ? AND report IS NOT NULL";
        let Some((path, run)): Option<(String, RunId)> = self.one(sql, [item], |row| Ok((row.get(0)?, row.get(1)?)))?
        else {
            return Ok(None);
        };
        let is_owner = self.one(
            "SELECT 1 FROM reports WHERE folded = ? AND run = ?",
            params![ReportPath::fold(&path), run],
            |_| Ok(()),
        )?;
        Ok(is_owner.map(|()| path))
    }

    /// The next answered items of a run after `position`: each one's position, number and report, and whether that
    /// was written.
    pub fn answered_after(&self, run: RunId, position: i64, limit: u32) -> Result<Vec<(i64, ItemId, String, bool)>> {
        let sql = "SELECT position, id, report, reported FROM items
                   WHERE run = ? AND position > ? AND reason = 'completed' ORDER BY position LIMIT ?";
        self.all(sql, params![run, position, limit], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?)))
    }

    pub fn set_reported(&self, items: &[ItemId]) -> Result<()> {
        items.iter().try_for_each(|id| self.execute("UPDATE items SET reported = 1 WHERE id = ?", [id]).map(drop))
    }
}
