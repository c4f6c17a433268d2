//! The built-in servers, used through MCP as any client would use them.
#![allow(clippy::unwrap_used, clippy::panic, reason = "test helpers fail by panicking")]

mod http;
mod notes;
mod orders;
mod rag;
mod stdio;
mod support;
mod tools;
mod travel;
mod weather;
