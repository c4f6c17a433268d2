//! A write's entry in the ledger, and how each change moves it along.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Change, Doubt, Draft, Permit, WriteId};
use crate::{Event, ItemId, Millis};

/// Where a write stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It waits for a person's approval.
    Proposed,
    /// It may be sent.
    Approved,
    /// A person refused it.
    Denied,
    /// Its intent is on disk, and its outcome is not.
    Sending,
    /// It was sent, and its server waits for a person's input.
    Suspended,
    /// It was made.
    Done,
    /// The tool reported an error.
    Failed,
    /// It may or may not have been made.
    InDoubt,
    /// It was not made.
    Void,
    /// It was made, then reversed.
    Undone,
}

/// Its name in listings, such as `in_doubt`.
impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Where and when a change stands in the log.
#[derive(Debug, Clone)]
pub struct Stamp {
    /// Its place in the log.
    pub position: i64,
    /// Its time.
    pub at: Millis,
    /// A short name made from its content, which no other change has had or will have.
    pub tag: String,
}

/// One write in the ledger.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Which write.
    pub id: WriteId,
    /// What it is.
    pub draft: Draft,
    /// Where it stands.
    pub status: Status,
    /// What a person calls it. Each new question about it has a new name, so that a late answer misses.
    pub question: String,
    /// When it came to stand there.
    pub since: Millis,
    /// Why a person is asked, their reason for a denial, what a check found, or the tool's reply.
    pub note: String,
    /// The tool's reply as rules see it, if it is known.
    pub result: Option<Value>,
    /// What allows it to be sent.
    pub permit: Option<Permit>,
    /// The last person who decided on it.
    pub person: Option<String>,
    /// Why it is in doubt, or was before it was resent.
    pub doubt: Option<Doubt>,
    /// When it was last sent, and that intent's place in the log.
    pub sent: Option<(Millis, i64)>,
    pub(super) seen: Vec<WriteId>,
    pub(super) idempotency: Option<String>,
    /// Sends that the tool did not confirm. A crash is not the tool's doing, and does not count.
    pub(super) tries: u32,
    pub(super) errored: bool,
    /// Whether its latest intent continues a suspended send.
    #[serde(default)]
    pub(super) continues: bool,
    /// When a check last settled nothing, and when it is worth repeating.
    pub(super) checked: Option<(Millis, Option<Millis>)>,
    /// How much of its lineage all the agents that rely on it have in common.
    pub(super) shared: usize,
}

impl Entry {
    /// The entry after `change`, or `None` if there was none and `change` does not begin one.
    pub fn after(entry: Option<Self>, id: WriteId, change: &Change, stamp: Stamp) -> Option<Self> {
        let mut entry = match (entry, change) {
            (Some(entry), _) => entry,
            (None, Change::Proposed { draft, .. } | Change::Intent { draft, .. }) => Self::new(id, draft),
            (None, _) => return None,
        };
        let at = stamp.at;
        if let Some(status) = entry.take(change, stamp) {
            (entry.status, entry.since) = (status, at);
        }
        if let Some(person) = change.person() {
            entry.person = Some(person.to_owned());
        }
        Some(entry)
    }

    /// The plan's item that it belongs to.
    pub fn root(&self) -> ItemId {
        self.draft.lineage.first().copied().unwrap_or(self.id.item)
    }

    /// Whether it counts towards its run's caps.
    pub fn counts(&self) -> bool {
        !self.id.undo && !matches!(self.status, Status::Proposed | Status::Approved | Status::Denied | Status::Void)
    }

    /// Whether it is an undo that was begun, and is neither made nor denied.
    pub(super) fn is_open_undo(&self) -> bool {
        self.id.undo && !matches!(self.status, Status::Done | Status::Denied)
    }

    /// Why a person is asked about it.
    pub fn why(&self) -> String {
        match &self.doubt {
            Some(doubt) if self.status == Status::InDoubt && self.note.is_empty() => doubt.to_string(),
            Some(doubt) if self.status == Status::InDoubt => format!("{doubt}; {}", self.note),
            _ => self.note.clone(),
        }
    }

    /// The event for its sender having died with it in flight.
    pub fn interrupted(&self) -> Event {
        self.id.changed(Change::Doubted { doubt: Doubt::Interrupted })
    }

    /// The event for its item having given it up while it was suspended.
    pub fn abandoned(&self) -> Event {
        self.id.changed(Change::Doubted { doubt: Doubt::Abandoned })
    }

    fn new(id: WriteId, draft: &Draft) -> Self {
        Self {
            id,
            draft: draft.clone(),
            status: Status::Void,
            question: String::new(),
            since: 0,
            note: String::new(),
            result: None,
            permit: None,
            person: None,
            doubt: None,
            sent: None,
            seen: Vec::new(),
            idempotency: None,
            tries: 0,
            errored: false,
            continues: false,
            checked: None,
            shared: draft.lineage.len(),
        }
    }

    /// Takes in the particulars of `change`, and gives the new status if there is one.
    fn take(&mut self, change: &Change, stamp: Stamp) -> Option<Status> {
        Some(match change.clone() {
            Change::Proposed { draft, why, seen } => {
                (self.draft, self.note, self.seen, self.permit, self.question) = (*draft, why, seen, None, stamp.tag);
                Status::Proposed
            }
            Change::Approved { by } => {
                self.permit = Some(Permit::Person(by));
                Status::Approved
            }
            Change::Denied { reason, .. } => {
                (self.note, self.permit) = (reason, None);
                Status::Denied
            }
            Change::Withdrawn { why } => {
                (self.note, self.permit, self.doubt) = (why, None, None);
                Status::Void
            }
            Change::Intent { draft, permit, idempotency, doubt, tries } => {
                (self.draft, self.permit, self.idempotency) = (*draft, Some(permit), idempotency);
                (self.doubt, self.tries, self.sent) = (doubt, tries, Some((stamp.at, stamp.position)));
                self.continues = self.status == Status::Suspended;
                Status::Sending
            }
            Change::Suspended => Status::Suspended,
            Change::NotSent { .. } if self.continues => Status::Suspended,
            // A resend that never left does nothing to settle the send before it.
            Change::NotSent { .. } if self.doubt.is_some() => self.doubted(stamp),
            Change::NotSent { why } => {
                self.note = why;
                Status::Void
            }
            Change::Done { text, result } => {
                (self.note, self.result, self.doubt) = (text, Some(result), None);
                Status::Done
            }
            Change::Failed { text } => {
                (self.note, self.errored, self.question) = (text, true, stamp.tag);
                Status::Failed
            }
            Change::Doubted { doubt } => {
                self.tries += u32::from(doubt != Doubt::Interrupted);
                self.doubt = Some(doubt);
                self.doubted(stamp)
            }
            Change::Checked { finding, again_at } => {
                (self.note, self.checked) = (finding, Some((stamp.at, again_at)));
                return None;
            }
            Change::Settled { done, result, by } => self.settled(done, result, by.is_some()),
            Change::ReliedOn { shared } => {
                self.shared = self.shared.min(shared);
                return None;
            }
            Change::Undone => Status::Undone,
        })
    }

    fn doubted(&mut self, stamp: Stamp) -> Status {
        (self.note, self.checked, self.question) = (String::new(), None, stamp.tag);
        Status::InDoubt
    }

    fn settled(&mut self, done: bool, result: Option<Value>, by_person: bool) -> Status {
        let source = if by_person { "a person" } else { "a check" };
        self.note = match &result {
            Some(Value::String(text)) => text.clone(),
            Some(result) => result.to_string(),
            None if done => format!("The reply was lost, but {source} confirmed that this was done."),
            None => format!("{source} found that it was not done"),
        };
        (self.result, self.doubt) = (result, None);
        if by_person {
            self.tries = 0;
        }
        if done { Status::Done } else { Status::Void }
    }
}
