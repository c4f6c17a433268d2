//! Bringing a run's items in line with the plan file, and tracking the files that mirror them.

use std::collections::HashMap;

use super::sql::params;
use goppi_core::{Ending, Event, ItemId, Reason, Reopening, RunId};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Log, StoreError, log::Result};
use crate::items::{Findings, ReportPath, is_same_content};

/// The run whose statuses `plan.json` shows.
const MIRRORED_RUN: &str = "mirrored_run";

/// The run whose plan was read last, and which therefore has the report files of its items.
const IMPORTED_RUN: &str = "imported_run";

/// How many claims of report paths are gathered in memory, which takes 36 MB.
const MOST_GATHERED: usize = 1_500_000;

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
    /// Whether the run has no items yet, so that a name is known only if the file repeats it.
    is_first: bool,
    /// Whether the report paths that its items have are still this run's.
    has_reports: bool,
    /// While the store has no report paths: the owner of each that was claimed. In order, they are stored much faster.
    gathered: Option<HashMap<i64, i64>>,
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
        let sql = "SELECT (SELECT min(id) FROM items WHERE run = ?), (SELECT coalesce(max(id), 0) FROM items)";
        let (first, last): (Option<ItemId>, _) =
            log.one(sql, [run], |row| Ok((row.get(0)?, row.get(1)?)))?.unwrap_or_default();
        log.sql.set_importing(true)?;
        Ok(Self {
            has_reports: log.was_imported_last(run)?,
            gathered: (!log.any("SELECT 1 FROM reports", params![])?).then(HashMap::new),
            log,
            run,
            seen: Vec::new(),
            first_id: first.unwrap_or(last),
            last_position: 0,
            marks_are_ours,
            is_first: first.is_none(),
        })
    }

    /// Adds or updates a row. If an earlier row has its name, gives that row's position and whether the two are equal.
    pub fn add(&mut self, row: &Planned) -> Result<Option<(usize, bool)>> {
        // Several rows can share a line, and the queue needs them apart.
        let position = (row.position as i64).max(self.last_position + 1);
        let input = serde_json::to_string(&row.input)?;
        let mut known = if self.is_first { None } else { self.log.known(self.run, &row.name)? };
        let added = if known.is_none() { self.insert(row, position, &input)? } else { None };
        if known.is_none() && added.is_none() {
            known = self.log.known(self.run, &row.name)?;
        }
        let is_same = |known: &Known| {
            known.input == input
                || serde_json::from_str(&known.input).is_ok_and(|old| is_same_content(&old, &row.input))
        };
        let id = added.or(known.as_ref().map(|known| known.id)).ok_or_else(|| StoreError::not_kept("an item"))?;
        let was_seen = std::mem::replace(self.seen_mut(id), true);
        match &known {
            Some(known) if was_seen => return Ok(Some((known.position.unwrap_or_default() as usize, is_same(known)))),
            Some(known) => self.update(known, row, position, &input)?,
            None => {}
        }
        self.last_position = position;
        let is_changed = known.as_ref().is_some_and(|known| known.seq > 0 && !is_same(known));
        let event =
            if is_changed { Some(Event::Reopened(Reopening::Changed)) } else { self.edit_by_hand(row, known.as_ref()) };
        event.map_or(Ok(()), |event| self.log.append(id, &[event])).map(|()| None)
    }

    /// Its number, if the name was new. `OR IGNORE` also spares SQLite a journal of its own for each row.
    fn insert(&mut self, row: &Planned, position: i64, input: &str) -> Result<Option<ItemId>> {
        let report = self.claim_report(row)?;
        let sql =
            "INSERT OR IGNORE INTO items (run, name, position, input, report, mirrored) VALUES (?, ?, ?, ?, ?, ?)";
        self.log.add_row(sql, params![self.run, row.name, position, input, report, row.mark.map(Mark::as_str)])
    }

    fn update(&mut self, known: &Known, row: &Planned, position: i64, input: &str) -> Result<()> {
        let kept = row
            .report
            .candidates()
            .find(|path| self.has_reports && known.position.is_some() && known.report.as_ref() == Some(path));
        let report = kept.map_or_else(|| self.claim_report(row), Ok)?;
        let mark = row.mark.map(Mark::as_str);
        let is_unchanged = known.position == Some(position)
            && known.input == input
            && known.report.as_deref() == Some(&report)
            && known.mirrored.as_deref() == mark;
        if !is_unchanged {
            let sql =
                "UPDATE OR FAIL items SET position = ?2, input = ?3, reported = reported AND report = ?4, report = ?4,
                       mirrored = ?5 WHERE id = ?1";
            self.log.execute(sql, params![known.id, position, input, report, mark])?;
        }
        Ok(())
    }

    fn claim_report(&mut self, row: &Planned) -> Result<String> {
        if let Some(gathered) = self.gathered.as_mut().filter(|gathered| gathered.len() < MOST_GATHERED) {
            let owner = number(&row.name);
            let is_ours = |path: &String| *gathered.entry(path_number(path)).or_insert(owner) == owner;
            if let Some(path) = row.report.candidates().find(is_ours) {
                return Ok(path);
            }
        }
        self.store_gathered()?;
        self.log.claim_report(self.run, &row.name, &row.report)
    }

    fn store_gathered(&mut self) -> Result<()> {
        let Some(gathered) = self.gathered.take() else { return Ok(()) };
        let mut claims = Vec::from_iter(gathered);
        claims.sort_unstable();
        let sql = "INSERT OR FAIL INTO reports VALUES (?, ?, ?)";
        claims.into_iter().try_for_each(|(path, owner)| self.log.execute(sql, [path, owner, self.run]))
    }

    /// Whether some item's report goes to `path`.
    pub fn is_report(&mut self, path: &str) -> Result<bool> {
        self.store_gathered()?;
        self.log.any("SELECT 1 FROM reports WHERE path = ?", [path_number(path)])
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
        self.log.any(sql, [item]).is_ok_and(|is_open| !is_open)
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
        self.store_gathered()?;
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
        self.log.sql.set_importing(false)?;
        self.log.set_meta(IMPORTED_RUN, &self.run.to_string())
    }
}

/// A number for `text`. Two paths that shared one would only cost the second its plain name.
fn number(text: &str) -> i64 {
    Sha256::digest(text).first_chunk().map_or(0, |bytes| i64::from_be_bytes(*bytes))
}

fn path_number(path: &str) -> i64 {
    number(&ReportPath::fold(path))
}

const MARK: &str = "CASE WHEN status IN ('completed', 'failed') THEN status ELSE 'pending' END";

impl Log<'_> {
    fn known(&self, run: RunId, name: &str) -> Result<Option<Known>> {
        let sql =
            "SELECT id, position, input, status, seq, report, mirrored FROM items WHERE run = ?1 AND items.name = ?2";
        self.one(sql, params![run, name], |it| {
            let (id, position, input, status) = (it.get(0)?, it.get(1)?, it.get(2)?, it.get(3)?);
            Ok(Known { id, position, input, status, seq: it.get(4)?, report: it.get(5)?, mirrored: it.get(6)? })
        })
    }

    /// The first name to ask for a path keeps it, in every run.
    fn claim_report(&self, run: RunId, name: &str, report: &ReportPath) -> Result<String> {
        let sql = "INSERT OR FAIL INTO reports VALUES (?1, ?2, ?3) ON CONFLICT (path) DO UPDATE SET run = ?3 WHERE reports.owner = ?2";
        for path in report.candidates() {
            if self.changes(sql, [path_number(&path), number(name), run])? {
                return Ok(path);
            }
        }
        Err(StoreError::Damaged(format!("no report path is left for {name:?}")))
    }

    /// Adds or updates an item of `run` that has a report but is not in the plan. If its input differs, it runs again.
    pub fn put_beside_plan(&mut self, run: RunId, name: &str, input: &Value, report: &ReportPath) -> Result<ItemId> {
        let (known, report) = (self.known(run, name)?, self.claim_report(run, name, report)?);
        let id = known.as_ref().map_or_else(|| self.add_item(run, name, input), |known| Ok(known.id))?;
        let input = serde_json::to_string(input)?;
        let sql = "UPDATE items SET input = ?2, reported = reported AND report = ?3, report = ?3 WHERE id = ?1";
        self.execute(sql, params![id, input, report])?;
        if known.is_some_and(|known| known.seq > 0 && known.input != input) {
            self.append(id, &[Event::Reopened(Reopening::Changed)])?;
        }
        Ok(id)
    }

    /// Whether the plan that was read last was read for this run.
    pub fn was_imported_last(&self, run: RunId) -> Result<bool> {
        Ok(self.meta(IMPORTED_RUN)? == Some(run.to_string()))
    }

    pub fn findings(&self, run: RunId) -> Result<Findings> {
        let text = self.meta(&format!("findings_{run}"))?;
        Ok(text.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default())
    }

    pub fn set_findings(&self, run: RunId, findings: &Findings) -> Result<()> {
        self.set_meta(&format!("findings_{run}"), &serde_json::to_string(findings)?)
    }

    /// The names and marks of a run's plan, in order: all, or those that `plan.json` does not show yet.
    pub fn marks(&self, run: RunId, only_news: bool) -> Result<Vec<(String, Mark)>> {
        let sql = format!(
            "SELECT name, status FROM items WHERE run = ? AND position IS NOT NULL AND (NOT ? OR mirrored IS DISTINCT FROM {MARK}) ORDER BY position"
        );
        self.all(&sql, params![run, only_news], |row| {
            Ok((row.get(0)?, Mark::of(row.cell(1).as_str().unwrap_or_default())))
        })
    }

    /// Forgets what `plan.json` and the reports show, so that all are written anew.
    #[cfg(feature = "cluster")]
    pub(super) fn forget_files(&self) -> Result<()> {
        self.execute("UPDATE meta SET value = 'none' WHERE name = ?", [MIRRORED_RUN])?;
        self.execute(
            "UPDATE items SET mirrored = NULL, reported = FALSE WHERE mirrored IS NOT NULL OR reported",
            params![],
        )
    }

    /// Whether `plan.json` shows this run.
    pub fn mirrors(&self, run: RunId) -> Result<bool> {
        Ok(self.meta(MIRRORED_RUN)? == Some(run.to_string()))
    }

    /// Notes that `plan.json` now shows these marks.
    pub fn set_mirrored(&self, run: RunId, marks: &[(String, Mark)]) -> Result<()> {
        for (name, mark) in marks {
            self.execute(
                "UPDATE items SET mirrored = ?1 WHERE run = ?2 AND items.name = ?3",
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
        let is_owner = self.any("SELECT 1 FROM reports WHERE path = ? AND run = ?", [path_number(&path), run])?;
        Ok(is_owner.then_some(path))
    }

    /// The next answered items of a run after `position`: each one's position, number and report, and whether that
    /// was written.
    pub fn answered_after(&self, run: RunId, position: i64, limit: u32) -> Result<Vec<(i64, ItemId, String, bool)>> {
        let sql = "SELECT position, id, report, reported FROM items
                   WHERE run = ? AND position > ? AND reason = 'completed' ORDER BY position LIMIT ?";
        self.all(sql, params![run, position, limit], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?)))
    }

    /// Whether an item's report was written since it last answered.
    pub fn is_reported(&self, item: ItemId) -> Result<bool> {
        self.any("SELECT 1 FROM items WHERE id = ? AND reported", [item])
    }

    pub fn set_reported(&self, items: &[ItemId]) -> Result<()> {
        items.iter().try_for_each(|id| self.execute("UPDATE items SET reported = TRUE WHERE id = ?", [id]))
    }
}
