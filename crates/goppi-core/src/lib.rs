//! The events, state and rules of goppi's agent loop, free of I/O.
//!
//! An item's [`State`] is a fold over its [`Event`]s, and [`next`] says which [`Step`] follows. A driver performs the
//! step and appends what happened. Steps that depend on other items go through the [`ledger`].

mod agent;
mod answer;
mod calls;
mod context;
mod event;
pub mod expr;
mod input;
mod json;
pub mod ledger;
mod message;
mod recall;
mod schema;
mod stand_in;
mod state;
mod step;
mod window;
mod work;

pub use agent::{Access, Agent, Aid, Limits, OnToolError, Target, Task, Tool};
pub use answer::without_code_fence;
pub use event::{Ending, Event, Outcome, Reason, Reopening, Returned, Shortening};
pub use input::{InputAnswer, InputRequest, Inquiries, Inquiry, Response, Round, Slot};
pub use json::{digest, digest_json};
pub use message::{Call, Image, Message, Reply, SEARCH, Search, Setup, Stop, ToolResult, ToolSpec, Usage};
pub use recall::{RECALL, recall_spec};
pub use schema::{Schema, SchemaError};
pub use stand_in::{StandIn, has_fields};
pub use state::State;
pub use step::{Step, next};
pub use window::{SUMMARIZER, summary_tokens_at_most};
pub use work::{Delegation, Read, ToolFault, ToolReply, Work};

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

/// The store's number for one item of one run.
pub type ItemId = i64;

/// The store's number for a run.
pub type RunId = i64;

/// A tool call's arguments.
pub type Args = serde_json::Map<String, serde_json::Value>;

/// `duration` in whole milliseconds.
pub fn millis(duration: std::time::Duration) -> Millis {
    Millis::try_from(duration.as_millis()).unwrap_or(Millis::MAX)
}
