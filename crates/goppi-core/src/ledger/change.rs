//! What the log says of a write. The JSON form is the store's format, as that of [`Event`](crate::Event) is.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Draft, WriteId};
use crate::{Millis, json::excerpt};

/// What allowed a write to be sent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Permit {
    /// `approve = "auto"`.
    Auto,
    /// This `when` was false.
    When(String),
    /// This person approved it.
    Person(String),
    /// It reverses a write that needed nobody.
    LikeOriginal,
}

impl fmt::Display for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => write!(f, "approve = \"auto\""),
            Self::When(condition) => write!(f, "`{condition}` is false"),
            Self::Person(name) => write!(f, "approved by {name}"),
            Self::LikeOriginal => write!(f, "the write that it reverses needed no approval"),
        }
    }
}

/// Why nobody knows whether a write was made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// Its sender stopped before the outcome was recorded.
    Interrupted,
    /// Its item gave it up while it was suspended.
    Abandoned,
    /// It timed out or lost its connection.
    NoReply(String),
    /// The tool reported this error, which does not prove that nothing happened.
    Errored(String),
    /// It is an undo that goppi cannot send, so that a person has to.
    Unsendable(String),
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Interrupted => write!(f, "goppi stopped while it was being sent"),
            Self::Abandoned => write!(f, "its server asked for input, and its item gave up the call"),
            Self::NoReply(why) => write!(f, "it was sent, but no reply came: {why}"),
            Self::Errored(error) => {
                write!(f, "the tool reported an error, but may have acted: {}", excerpt(error, 300))
            }
            Self::Unsendable(why) => write!(f, "the undo cannot be filled in, so it must be done by hand: {why}"),
        }
    }
}

/// A step in a write's life.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant's own line covers its fields")]
pub enum Change {
    /// A person is asked, for the reason `why`, when the writes `seen` had been made under its key.
    Proposed { draft: Box<Draft>, why: String, seen: Vec<WriteId> },
    /// A person allowed it.
    Approved { by: String },
    /// A person refused it.
    Denied { by: String, reason: String },
    /// It is no longer wanted, or another write has taken it over.
    Withdrawn { why: String },
    /// It is about to be sent. `doubt` is set if an earlier send may have taken effect; `tries` counts such sends.
    Intent { draft: Box<Draft>, permit: Permit, idempotency: Option<String>, doubt: Option<Doubt>, tries: u32 },
    /// It provably never left.
    NotSent { why: String },
    /// Its server ended the request with a question, and goes on with it once that is answered.
    Suspended,
    /// The tool replied that it was made.
    Done { text: String, result: Value },
    /// The tool replied with an error.
    Failed { text: String },
    /// Nobody knows whether it was made.
    Doubted { doubt: Doubt },
    /// A check settled nothing, and is worth repeating at `again_at`.
    Checked { finding: String, again_at: Option<Millis> },
    /// Its doubt was settled by a person or, if `by` is absent, by its check.
    Settled { done: bool, result: Option<Value>, by: Option<String> },
    /// An agent was told of it instead of repeating it. That agent shares only `shared` items of its lineage.
    ReliedOn { shared: usize },
    /// It was reversed, and its key is free.
    Undone,
}

impl Change {
    pub(crate) fn needs_sync(&self) -> bool {
        matches!(self, Self::Intent { .. }) || self.person().is_some()
    }

    /// The person who made this change, if one did.
    pub fn person(&self) -> Option<&str> {
        match self {
            Self::Approved { by } | Self::Denied { by, .. } => Some(by),
            Self::Settled { by, .. } => by.as_deref(),
            _ => None,
        }
    }
}
