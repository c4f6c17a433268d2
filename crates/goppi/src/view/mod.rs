//! What the log says: a run's status, an item's story, the open questions and the audit trail.

mod approval;
mod audit;
mod browse;
mod export;
mod inbox;
mod line;
mod mask;
mod overview;
mod results;
mod status;
mod story;

use std::path::{Path, PathBuf};

use goppi_core::{ItemId, Millis, RunId, ledger::Decision};

#[cfg(feature = "cluster")]
pub(crate) use self::story::lines_between;
pub use self::{
    approval::{Approval, Write},
    browse::{Found, ItemFilter, ItemSummary, Page, Pulse, RunSummary},
    export::{ExportFormat, Exported},
    inbox::{Case, Settled},
    line::Line,
    overview::{Overview, Stretch},
    status::{Failure, Status},
    story::Story,
};
pub(crate) use self::{
    approval::{awaited_by, check_undoable, decide, open_approval},
    line::loosely,
    mask::Mask,
    results::Results,
    status::{find_run, status},
    story::{story, tell},
};
use crate::{
    Error, JOB_FILE, Job, STATE_DIR, Verified,
    error::suggest,
    items::normal_name,
    job,
    store::{Log, Store},
};

/// A job's records. They can be read, and decided on, while the job is running.
pub struct Records {
    store: Store,
    dir: PathBuf,
}

impl Records {
    /// Opens the records of the job in `dir`. One that has never run has none yet.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, Error> {
        let dir = dir.as_ref();
        if !dir.join(JOB_FILE).exists() && !dir.join(STATE_DIR).exists() {
            return Err(job::no_job(dir));
        }
        Ok(Self { store: Job::locate(dir)?.open()?, dir: dir.to_owned() })
    }

    /// Opens the records of a job that may have no job file in its folder.
    pub fn of(job: &Job) -> Result<Self, Error> {
        Ok(Self { store: job.location.open()?, dir: job.dir.clone() })
    }

    /// The job's folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub(crate) fn read<T>(&mut self, read: impl FnOnce(&Log<'_>) -> Result<T, Error>) -> Result<T, Error> {
        // On a full or read-only disk the records are still worth reading as they stand.
        let _ = self.store.sweep();
        self.store.read(read)
    }

    /// Where the run with this name stands, or the latest run.
    pub fn status(&mut self, run: Option<&str>) -> Result<Status, Error> {
        let status = self.read(|log| status(log, run))?;
        // Before the first run, the plan itself says what is to be done.
        let planned = || Job::load(&self.dir).and_then(|job| status::of_plan(&job)).ok();
        Ok(status.run.is_none().then(planned).flatten().unwrap_or(status))
    }

    /// The whole story of an item: in the run with this name, or else in the latest run that has it.
    pub fn story(&mut self, run: Option<&str>, id: &str) -> Result<Story, Error> {
        self.read(|log| Ok(story(log, find_item(log, run, id)?)?))
    }

    /// The writes, made or in doubt, that other runs have for the item of `story`. Its own run may have got them as
    /// repeats, and undoing it there leaves them.
    pub fn writes_in_other_runs(&mut self, story: &Story) -> Result<Vec<Write>, Error> {
        self.read(|log| Ok(approval::in_other_runs(log, &story.run, &story.item)?))
    }

    /// The writes and requests for input that wait for a person, oldest first, whichever run they are of.
    pub fn approvals(&mut self) -> Result<Vec<Approval>, Error> {
        self.read(|log| Ok(approval::listed(log, &log.open_entries()?, log.open_questions()?)?))
    }

    /// Records the decision of the person `by` on each of these [`Approval::id`]s, or on none if any is not open to it.
    /// The items go on in a run that is going on, or else in the next.
    pub fn decide(&mut self, ids: &[String], decision: &Decision, by: &str) -> Result<Vec<Approval>, Error> {
        self.store.sweep()?;
        self.store.write(true, |log| ids.iter().map(|id| decide(log, id, decision.clone(), by)).collect())
    }

    /// The ids of a run's failed items that have writes in effect.
    pub fn failed_with_writes(&mut self, run: Option<&str>) -> Result<Vec<String>, Error> {
        self.read(|log| {
            Ok(status::find_run(log, run)?.map(|run| log.failed_with_writes(run.id)).transpose()?.unwrap_or_default())
        })
    }

    /// Gives `visit` a JSON object for each entry of the log, in order, with the job's `[audit] mask` applied.
    pub fn audit(&mut self, visit: impl FnMut(&serde_json::Value) -> std::io::Result<()>) -> Result<(), Error> {
        let masked = self.masked()?;
        self.read(|log| audit::each_line(log, &masked, visit))
    }

    fn masked(&self) -> Result<Vec<String>, Error> {
        Ok(if self.dir.join(JOB_FILE).exists() { Job::peek(&self.dir)?.audit.mask } else { Vec::new() })
    }

    /// Checks the log's hash chain, and that it still has the entry whose hash is `earlier_head`.
    pub fn verify(&mut self, earlier_head: Option<&str>) -> Result<Verified, Error> {
        self.store.read(|log| Ok(log.verify(earlier_head)?))
    }
}

impl std::fmt::Debug for Records {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Records").field(&self.dir).finish()
    }
}

pub(crate) fn find_item(log: &Log<'_>, run: Option<&str>, id: &str) -> Result<ItemId, Error> {
    let (name, found_run) = (normal_name(id), status::find_run(log, run)?.map(|run| run.id));
    let in_run = found_run.map(|run| log.find_item(run, &name)).transpose()?.flatten();
    let found = if in_run.is_none() && run.is_none() { log.find_item_in_any_run(&name)? } else { in_run };
    found.ok_or_else(|| no_item(log, found_run, id))
}

/// The item with this id in the plan of `run`.
pub(crate) fn planned_item(log: &Log<'_>, run: RunId, id: &str) -> Result<ItemId, Error> {
    log.find_planned_item(run, &normal_name(id))?.ok_or_else(|| no_item(log, Some(run), id))
}

fn no_item(log: &Log<'_>, run: Option<RunId>, id: &str) -> Error {
    let hint = match run.map(|run| log.some_item_names(run)) {
        Some(Ok(names)) => suggest(id, names.iter().map(String::as_str)),
        _ => "the job has not run yet; start it with `goppi run`".into(),
    };
    Error::request(format!("there is no item {id:?}"), hint)
}

/// RFC 3339, in UTC.
fn time(at: Millis) -> String {
    jiff::Timestamp::from_millisecond(at).map_or_else(|_| at.to_string(), |time| format!("{time:.3}"))
}
