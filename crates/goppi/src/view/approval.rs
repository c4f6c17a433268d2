//! The writes and requests for input that wait for a person, with what a person needs in order to decide.

use goppi_core::{
    Args, InputAnswer, InputRequest, ItemId, Outcome,
    ledger::{Decision, Entry, Refusal, Status},
};
use serde::Serialize;
use serde_json::Value;

use super::{line::loosely, story::story, time};
use crate::{
    Error, Job,
    store::{ItemRow, Log, Question, StoreError},
};

const SEE_LIST: &str = "`goppi approvals` lists what is open now";

/// A write, or a server's request for input, that waits for a person.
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
    /// What the server asks, if that is what waits. [`Decision::Input`] answers it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<InputRequest>,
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
        input: None,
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
    listed(log, &log.awaited_by(root)?, log.open_questions_of(root)?)
}

pub(super) fn listed(log: &Log<'_>, writes: &[Entry], questions: Vec<Question>) -> Result<Vec<Approval>, StoreError> {
    let asked = questions.into_iter().map(|question| of_question(log, question));
    writes.iter().map(|entry| of(log, entry)).chain(asked).collect()
}

fn of_question(log: &Log<'_>, Question { id, root, since, inquiry, .. }: Question) -> Result<Approval, StoreError> {
    let item = log.item(root)?;
    let why = match (inquiry.request.ambiguous, inquiry.slot) {
        (true, _) => "the server asks for input, and does not say whether for this call or another in flight",
        (false, None) => "the server asks for input, and the call stays open until it is answered",
        (false, Some(_)) => "the server asks for input",
    };
    Ok(Approval {
        id,
        item: item.name,
        run: item.run_name,
        server: inquiry.call.target.server,
        tool: inquiry.call.target.tool,
        args: inquiry.call.args,
        state: Status::Proposed,
        undo: false,
        key: None,
        why: why.into(),
        said: None,
        since: time(since),
        earlier: Vec::new(),
        input: Some(inquiry.request),
    })
}

fn answer(log: &mut Log<'_>, question: Question, decision: Decision, by: &str) -> Result<Approval, Error> {
    let Question { id, inquiry, .. } = &question;
    let refuse = |fault: &str, hint: &str| Error::request(format!("request for input {id}: {fault}"), hint);
    if let Some(response) = &question.response {
        let how = response.by.as_ref().map_or_else(|| response.why.clone(), |by| format!("{by} has answered it"));
        return Err(refuse(&format!("it is no longer open: {how}"), SEE_LIST));
    }
    let usage = format!("use `goppi approve {id} --input JSON` or `goppi deny {id}`; `goppi approvals` shows the form");
    let accept = |given| {
        inquiry.request.accept(given).map_err(|fault| refuse(&format!("the input does not fit: {fault}"), &usage))
    };
    let event = match decision {
        Decision::Approve => inquiry.close(id, accept(Args::new().into())?, Some(by), ""),
        Decision::Input(given) => inquiry.close(id, accept(given)?, Some(by), ""),
        Decision::Deny(reason) => inquiry.close(id, InputAnswer::Decline, Some(by), &reason),
        Decision::Done(_) | Decision::NotDone => return Err(refuse("it is no write in doubt", &usage)),
    };
    log.append(question.item, &[event])?;
    Ok(of_question(log, question)?)
}

/// The question with this name, if it is still open.
pub(crate) fn open_approval(log: &Log<'_>, id: &str) -> Result<Option<Approval>, StoreError> {
    let entry = log.entry_by_question(id)?.filter(|entry| matches!(entry.status, Status::Proposed | Status::InDoubt));
    let question = log.question(id)?.filter(|question| question.response.is_none());
    Ok(listed(log, entry.as_slice(), question.into_iter().collect())?.pop())
}

/// Records a decision, and gives the question as it stood. A refusal changes nothing.
pub(crate) fn decide(log: &mut Log<'_>, id: &str, decision: Decision, by: &str) -> Result<Approval, Error> {
    let name = id.trim().to_ascii_lowercase();
    if let Some(question) = log.question(&name)? {
        return answer(log, question, decision, by);
    }
    let entry = log.entry_by_question(&name)?.ok_or_else(|| {
        Error::request(
            format!("no write has the id {id:?}; if one did, things have changed and it has a new id"),
            SEE_LIST,
        )
    })?;
    let events = entry.decide(decision, by).map_err(|refusal| {
        let hint = match refusal {
            Refusal::NeedsApproval => format!("use `goppi approve {id}` or `goppi deny {id}`"),
            Refusal::NeedsResolving => format!("use `goppi resolve {id} --done` or `--not-done`"),
            Refusal::Closed { .. } => SEE_LIST.to_owned(),
        };
        Error::request(format!("write {id}: {refusal}"), hint)
    })?;
    let approval = of(log, &entry)?;
    log.append(entry.id.item, &events)?;
    Ok(approval)
}

fn may_stand(entry: &Entry) -> bool {
    !entry.id.undo && matches!(entry.status, Status::Done | Status::InDoubt)
}

/// The writes, made or in doubt, of the items with the id `item` in the plan's runs other than `run`, oldest first.
pub(super) fn in_other_runs(log: &Log<'_>, run: &str, item: &str) -> Result<Vec<Write>, StoreError> {
    let mut writes = Vec::new();
    for name in log.run_names()?.iter().filter(|name| *name != run) {
        if let Some(other) = log.run(Some(name))?
            && let Some(namesake) = log.find_item(other.id, item)?
        {
            writes.extend(log.entries_of(namesake)?.iter().filter(|entry| may_stand(entry)).map(write));
        }
    }
    Ok(writes)
}

/// An item without a write of its own may have been answered with that of another, which then still stands.
fn nothing_to_undo(log: &Log<'_>, item: &ItemRow) -> Result<Error, StoreError> {
    let message = format!("item {:?} has no write to undo in run {:?}", item.name, item.run_name);
    if let Some(Write { tool, run, state, .. }) = in_other_runs(log, &item.run_name, &item.name)?.pop() {
        let stands = if state == Status::Done { "still stands" } else { "is in doubt" };
        let message = format!("{message}, but its {tool} of run {run:?} {stands}");
        return Ok(Error::request(message, format!("to undo that, give `--name {run:?}`")));
    }
    let hint = match story(log, item.id)?.steps.iter().any(|step| step.outcome == Some(Outcome::Repeat)) {
        true => {
            "it got another item's write as a repeat, and only that item can undo it; `goppi audit` lists all writes"
        }
        false => "`goppi show ID` lists an item's writes",
    };
    Ok(Error::request(message, hint))
}

/// Refuses to undo an item when nothing would come of it but the item's failure.
pub(crate) fn check_undoable(log: &Log<'_>, job: &Job, item: &ItemRow) -> Result<(), Error> {
    let entries = log.entries_of(item.id)?;
    let made: Vec<_> = entries.iter().filter(|entry| may_stand(entry)).collect();
    let Some(first) = made.first() else { return Err(nothing_to_undo(log, item)?) };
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
