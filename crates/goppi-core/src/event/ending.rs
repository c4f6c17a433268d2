//! What the log says of the end of an attempt or an item.

use std::fmt;

use serde::{Deserialize, Serialize};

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
