//! The writes that wait for a person, with what a person needs in order to decide.

use goppi_core::{
    Args, ItemId,
    ledger::{Decision, Entry, Refusal, Status},
};
use serde::Serialize;
use serde_json::Value;

use super::{line::loosely, time};
use crate::{
    Error, Job,
    store::{ItemRow, Log, StoreError},
};

/// A write that waits for a person.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Approval {
    /// What to call it when deciding. It names this question about these arguments, and no later one.
    pub id: String,
    /// The item that asked for it.
    pub item: String,
    /// That item's run.
    pub run: String,
    /// The tool's server.
    pub server: String,
    /// The tool.
    pub tool: String,
    /// The arguments that are, or were, sent.
    pub args: Args,
    /// [`Status::Proposed`] or [`Status::InDoubt`].
    pub state: Status,
    /// Whether it reverses an earlier write.
    pub undo: bool,
    /// Its rendered `key`.
    pub key: Option<String>,
    /// Why a person is needed.
    pub why: String,
    /// What the model said alongside the call.
    pub said: Option<String>,
    /// Since when it waits.
    pub since: String,
    /// What was already sent under its key, or by its item.
    pub earlier: Vec<Write>,
}

/// A write in the ledger.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Write {
    /// What to call it when deciding, if it is open to a decision.
    pub id: Option<String>,
    /// The item that asked for it.
    pub item: String,
    /// That item's run.
    pub run: String,
    /// The tool.
    pub tool: String,
    /// The arguments.
    pub args: Args,
    /// Where it stands.
    pub state: Status,
    /// Whether it reverses an earlier write.
    pub undo: bool,
    /// Since when it stands there.
    pub since: String,
    /// The tool's reply, or its error.
    pub result: Option<Value>,
}

pub(super) fn write(entry: &Entry) -> Write {
    let Entry { draft, status, .. } = entry;
    Write {
        id: matches!(status, Status::Proposed | Status::InDoubt | Status::Failed).then(|| entry.question.clone()),
        item: draft.scope.id.clone(),
        run: draft.scope.run.clone(),
        tool: draft.call.target.tool.clone(),
        args: draft.call.args.clone(),
        state: *status,
        undo: entry.id.undo,
        since: time(entry.since),
        result: matches!(status, Status::Done | Status::Undone | Status::Failed).then(|| loosely(&entry.note)),
    }
}

pub(super) fn of(log: &Log<'_>, entry: &Entry) -> Result<Approval, StoreError> {
    let mut earlier = log.entries_under(&entry.draft.key)?;
    earlier.extend(log.entries_of(entry.root())?.into_iter().filter(|other| other.draft.key != entry.draft.key));
    earlier.retain(|other| other.id != entry.id && other.sent.is_some() && other.status != Status::Void);
    earlier.sort_by_key(|other| other.sent);
    let Write { item, run, tool, args, state, undo, since, .. } = write(entry);
    Ok(Approval {
        id: entry.question.clone(),
        server: entry.draft.call.target.server.clone(),
        key: entry.draft.key.text().map(str::to_owned),
        why: entry.why(),
        said: Some(entry.draft.said.clone()).filter(|said| !said.trim().is_empty()),
        earlier: earlier.iter().map(write).collect(),
        item,
        run,
        tool,
        args,
        state,
        undo,
        since,
    })
}

/// What an item waits for.
pub(crate) fn awaited_by(log: &Log<'_>, root: ItemId) -> Result<Vec<Approval>, StoreError> {
    log.awaited_by(root)?.iter().map(|entry| of(log, entry)).collect()
}

/// The question with this name, if it is still open.
pub(crate) fn open_approval(log: &Log<'_>, id: &str) -> Result<Option<Approval>, StoreError> {
    let entry = log.entry_by_question(id)?.filter(|entry| matches!(entry.status, Status::Proposed | Status::InDoubt));
    entry.map(|entry| of(log, &entry)).transpose()
}

/// Records a decision, and gives the question as it stood. A refusal changes nothing.
pub(crate) fn decide(log: &mut Log<'_>, id: &str, decision: Decision, by: &str) -> Result<Approval, Error> {
    let see_list = "`goppi approvals` lists what is open now";
    let entry = log.entry_by_question(&id.trim().to_ascii_lowercase())?.ok_or_else(|| {
        Error::request(
            format!("no write has the id {id:?}; if one did, things have changed and it has a new id"),
            see_list,
        )
    })?;
    let events = entry.decide(decision, by).map_err(|refusal| {
        let hint = match refusal {
            Refusal::NeedsApproval => format!("use `goppi approve {id}` or `goppi deny {id}`"),
            Refusal::NeedsResolving => format!("use `goppi resolve {id} --done` or `--not-done`"),
            Refusal::Closed { .. } => see_list.to_owned(),
        };
        Error::request(format!("write {id}: {refusal}"), hint)
    })?;
    let approval = of(log, &entry)?;
    log.append(entry.id.item, &events)?;
    Ok(approval)
}

/// Refuses to undo an item when nothing would come of it but the item's failure.
pub(crate) fn check_undoable(log: &Log<'_>, job: &Job, item: &ItemRow) -> Result<(), Error> {
    let entries = log.entries_of(item.id)?;
    let made: Vec<_> =
        entries.iter().filter(|it| !it.id.undo && matches!(it.status, Status::Done | Status::InDoubt)).collect();
    let Some(first) = made.first() else {
        return Err(Error::request(
            format!("item {:?} has no write to undo", item.name),
            "`goppi show ID` lists an item's writes",
        ));
    };
    let has_undo = |entry: &&Entry| {
        let target = &entry.draft.key.target;
        let mut writes = job.role.all().into_iter().flat_map(|role| &role.file.tools).flat_map(|tools| &tools.write);
        writes.any(|(name, write)| write.undo.is_some() && (*name == target.tool || *name == target.to_string()))
    };
    if made.iter().any(has_undo) {
        return Ok(());
    }
    let tool = &first.draft.key.target.tool;
    Err(Error::request(
        format!("the job file does not say how to undo {tool}"),
        format!("add `undo` to [tools.write.{tool}]"),
    ))
}
