//! Shapes a Chat Completions exchange for a model that is too small to run an agent's loop by itself.
//!
//! Left alone, such a model repeats its calls for ever. So a turn has two phases, each with a prompt and a grammar of
//! its own: after a user's message it picks calls, or none; after their results, or none, it answers, and sees no tools.

pub(crate) mod figures;
pub(crate) mod grammar;
pub(crate) mod prompt;
pub(crate) mod request;
pub(crate) mod response;

/// The model was trained to put a JSON array of calls between these.
const CALLS_OPEN: &str = "<tool_call>";
const CALLS_CLOSE: &str = "</tool_call>";
