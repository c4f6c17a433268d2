//! The vocabulary of the log. Its JSON form is the store's format: a name in here is never changed or reused.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Call, Image, Inquiry, Millis, Reply, Response, Stop,
    ledger::{Change, Invocation, WriteId},
};

/// Something that happened to an item.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A fresh context began.
    Started {
        /// The hash of its [`Setup`](crate::Setup).
        setup: String,
        /// The item's data.
        input: Value,
        /// What the model is asked.
        prompt: String,
        /// What the model is told, after the prompt, of writes that earlier contexts made.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        briefing: String,
        /// The tools whose writes are done, and so count towards `require`.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        written: Vec<String>,
    },
    /// A person said something in a chat.
    Told {
        /// What they said.
        text: String,
        /// The hash of the [`Setup`](crate::Setup) from here on.
        setup: String,
    },
    /// A person called a tool by hand.
    Called {
        /// The call.
        call: Call,
        /// Who.
        by: String,
    },
    /// The model replied.
    Replied {
        /// The reply.
        reply: Reply,
        /// How long it worked.
        ms: Millis,
        /// How long the call was held back by rate limits or a queue.
        #[serde(default, skip_serializing_if = "is_zero")]
        throttled_ms: Millis,
    },
    /// The answer fell short, and the model was told how.
    Corrected {
        /// What was wrong.
        reason: Reason,
        /// What the model was told.
        text: String,
    },
    /// A tool call got its result.
    Returned(Returned),
    /// A read got no reply.
    Lost {
        /// The call's number.
        call: u32,
        /// What happened instead.
        message: String,
        /// How long it was waited for.
        ms: Millis,
    },
    /// A server asked for input during a call.
    Asked(Box<Inquiry>),
    /// Such a request was answered or withdrawn.
    Answered(Box<Response>),
    /// The provider refused the conversation as too long.
    Overflowed {
        /// About how long it was.
        tokens: u64,
        /// The provider's words.
        message: String,
    },
    /// The model is shown less of the conversation from here on. The log keeps all of it.
    Shortened(Shortening),
    /// A write moved on in its life.
    Write {
        /// Which one. It may be another item's.
        id: WriteId,
        /// What happened to it.
        change: Change,
    },
    /// A dry run came to a write.
    Rehearsed {
        /// What would be sent.
        call: Invocation,
        /// What a real run would do with it.
        would: String,
    },
    /// An attempt failed, and another follows.
    AttemptEnded {
        /// Why.
        ending: Ending,
        /// When the next one may begin.
        resume_at: Millis,
    },
    /// The item's writes are to be reversed, after which it fails.
    Undoing {
        /// How it fails then.
        ending: Ending,
        /// The person who asked for it, if one did.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    /// The item completed or failed.
    Finished(Ending),
    /// The item is to run again.
    Reopened(Reopening),
}

fn is_zero(ms: &Millis) -> bool {
    *ms == 0
}

impl Event {
    /// The model's reply that it holds, and so the cost that it stands for.
    pub fn reply(&self) -> Option<&Reply> {
        match self {
            Self::Replied { reply, .. } | Self::Shortened(Shortening::Summary { reply, .. }) => Some(reply),
            _ => None,
        }
    }

    /// Whether nothing may follow from this event until it is on the disk itself.
    pub fn needs_sync(&self) -> bool {
        match self {
            Self::Write { change, .. } => change.needs_sync(),
            Self::Finished(ending) => ending.reason.is_completion(),
            Self::Undoing { by, .. } => by.is_some(),
            Self::Answered(response) => response.by.is_some(),
            _ => false,
        }
    }
}

/// A way of showing the model less.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shortening {
    /// Each of the latest results is cut to a preview.
    Preview {
        /// The size of one.
        bytes: usize,
    },
    /// Old results give way to a note on how to read them again.
    Mask {
        /// The number of the oldest call whose result stays.
        before: u32,
    },
    /// All but the prompt and the latest turn give way to the model's notes on them.
    Summary {
        /// The reply that holds the notes.
        reply: Reply,
        /// How long the model worked.
        ms: Millis,
    },
}

impl Shortening {
    /// Whether it is a summary that came back empty or refused, and so replaces nothing. Notes that were cut off count.
    pub fn is_void(&self) -> bool {
        let has_notes =
            |reply: &Reply| matches!(reply.stop, Stop::Finished | Stop::CutOff) && !reply.text.trim().is_empty();
        matches!(self, Self::Summary { reply, .. } if !has_notes(reply))
    }
}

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

/// Why a finished or started item runs again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reopening {
    /// It failed, and a later `run` takes it up.
    Retry,
    /// A person set it back to pending in the plan.
    Reset,
    /// Its row in the plan changed.
    Changed,
}

/// How an attempt or an item ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    /// The kind of ending.
    pub reason: Reason,
    /// The particulars.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

impl Ending {
    /// An ending for `reason`.
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }
}

/// Every way in which an attempt or an item can end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The model gave a whole answer, and every condition is met.
    Completed,
    /// The plan file says that it is completed.
    MarkedCompleted,
    /// The provider failed or the connection broke.
    ProviderError,
    /// The attempt ran out of time.
    Timeout,
    /// A write could not be handed to its server.
    ServerUnreachable,
    /// The attempt ran out of model calls.
    TurnLimit,
    /// The reply was cut off.
    CutOff,
    /// The model declined.
    Refused,
    /// The model stopped for a reason that goppi does not know.
    UnknownStop,
    /// The answer was blank.
    EmptyAnswer,
    /// Every tool call failed.
    ToolsFailed,
    /// The same call failed three times in a row.
    RepeatedFailure,
    /// A tool named in `require` never succeeded.
    RequireUnmet,
    /// The answer does not fit `output`.
    OutputInvalid,
    /// The model asked for a write with unusable arguments, and left it at that.
    WriteNotMade,
    /// The conversation outgrew the model's window.
    ContextOverflow,
    /// The provider refused this item's request.
    RequestRejected,
    /// A tool failed under `on_tool_error = "stop"`.
    ToolError,
    /// A write failed.
    WriteFailed,
    /// A template of the job file does not work for this item.
    RuleError,
    /// A person had its writes reversed.
    Undone,
}

impl Reason {
    /// Whether the item is completed.
    pub fn is_completion(self) -> bool {
        matches!(self, Self::Completed | Self::MarkedCompleted)
    }

    /// Whether time may mend it, so that the next attempt goes on from the last good step.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::ProviderError | Self::Timeout | Self::ServerUnreachable)
    }

    /// Whether another attempt would be pointless or unwanted.
    pub fn is_final(self) -> bool {
        matches!(self, Self::RequestRejected | Self::ToolError | Self::WriteFailed | Self::RuleError | Self::Undone)
    }
}

/// Its name in the log, such as `turn_limit`.
impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Its name in the log, such as `bad_arguments`.
impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
