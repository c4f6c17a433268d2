//! What a person can decide about a write.

use serde_json::Value;

use super::{Change, Entry, Status};
use crate::Event;

/// A person's answer to a question about a write.
#[derive(Debug, Clone, PartialEq)]
pub enum Decision {
    /// Send this call, with exactly these arguments, once.
    Approve,
    /// Answer a server's request for input with these fields.
    Input(Value),
    /// Do not send it, for this reason. Denying an undo leaves its original in place.
    Deny(String),
    /// The write in doubt was made, with this result if it is known.
    Done(Option<Value>),
    /// The write in doubt was not made.
    NotDone,
}

/// Why a decision does not apply.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It needs `approve` or `deny`.
    #[error("it has not been sent: it waits to be approved or denied")]
    NeedsApproval,
    /// It needs `resolve`.
    #[error("it was sent and is in doubt: find out whether it took effect, then resolve it as done or not done")]
    NeedsResolving,
    /// It needs nothing.
    #[error("it is no longer open: it is {status}{}", .by.as_ref().map(|by| format!(", and {by} decided on it")).unwrap_or_default())]
    Closed {
        /// Where it stands.
        status: Status,
        /// Who last decided on it.
        by: Option<String>,
    },
}

impl Entry {
    /// The events that record `by`'s decision on this write.
    pub fn decide(&self, decision: Decision, by: &str) -> Result<Vec<Event>, Refusal> {
        let by = by.to_owned();
        let change = match (self.status, decision) {
            (Status::Proposed, Decision::Approve) => Change::Approved { by },
            (Status::Proposed, Decision::Deny(reason)) => Change::Denied { by, reason },
            (Status::Proposed, _) => return Err(Refusal::NeedsApproval),
            (Status::InDoubt, Decision::Deny(reason)) if self.id.undo => Change::Denied { by, reason },
            (Status::InDoubt | Status::Failed, Decision::Done(result)) => {
                return Ok(self.id.took_effect(Change::Settled { done: true, result, by: Some(by) }));
            }
            (Status::InDoubt | Status::Failed, Decision::NotDone) => {
                Change::Settled { done: false, result: None, by: Some(by) }
            }
            (Status::InDoubt, _) => return Err(Refusal::NeedsResolving),
            (status, _) => return Err(Refusal::Closed { status, by: self.person.clone() }),
        };
        Ok(vec![self.id.changed(change)])
    }
}
