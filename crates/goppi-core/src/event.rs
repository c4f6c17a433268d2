//! The vocabulary of the log. Its JSON form is the store's format: a name in here is never changed or reused.

mod ending;
mod returned;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    ending::{Ending, Reason},
    returned::{Outcome, Returned},
};
use crate::{
    Call, Inquiry, Millis, Reply, Response, Stop,
    json::is_zero,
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
