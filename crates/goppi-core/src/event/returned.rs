//! What the log says of a tool call's result.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Event;
use crate::{Image, Millis, json::is_zero};

/// The result of one tool call, as the model sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Returned {
    /// The call's number. An item's calls are numbered from 0 over its whole life.
    pub call: u32,
    /// How it went.
    pub outcome: Outcome,
    /// The result, or what went wrong.
    pub text: String,
    /// Pictures that came with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// How long the tool took.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub ms: Millis,
    /// The deferred tools that it puts on offer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub found: Vec<String>,
    /// Whether it comes from a sub-agent that made a write, and so is its parent's only record of that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wrote: bool,
}

impl Returned {
    pub(crate) fn new(call: u32, outcome: Outcome, text: impl Into<String>) -> Self {
        Self { call, outcome, text: text.into(), images: Vec::new(), ms: 0, found: Vec::new(), wrote: false }
    }

    /// A result that the harness gives by itself.
    pub fn event(call: u32, outcome: Outcome, text: impl Into<String>) -> Event {
        Event::Returned(Self::new(call, outcome, text))
    }
}

/// How a tool call went.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The read succeeded.
    Read,
    /// The read was answered from the same call earlier in the item.
    Cached,
    /// The sub-agent completed.
    Answered,
    /// A built-in tool found tools, or showed more of a result.
    Aided,
    /// A built-in tool loaded a skill.
    Instructed,
    /// The write was made.
    Written,
    /// The same write was made before, so nothing was sent.
    Repeat,
    /// The write was listed by a dry run instead of being sent.
    Rehearsed,
    /// The tool reported an error, or never replied.
    Error,
    /// A person refused the write.
    Denied,
    /// The tool is not on the allow-list.
    NotAllowed,
    /// The arguments were unusable.
    BadArguments,
}

impl Outcome {
    /// Whether the call did what was asked.
    pub fn succeeded(self) -> bool {
        !matches!(self, Self::Error | Self::Denied | Self::NotAllowed | Self::BadArguments)
    }

    /// Whether an answer can rest on it. What only helps the model to find its way is no grounds for one.
    pub fn is_grounds(self) -> bool {
        !self.failed() && !matches!(self, Self::Aided | Self::Instructed)
    }

    /// Whether the call went wrong. A denial is an answer, and so is neither success nor failure.
    pub fn failed(self) -> bool {
        !self.succeeded() && self != Self::Denied
    }
}

/// Its name in the log, such as `bad_arguments`.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
