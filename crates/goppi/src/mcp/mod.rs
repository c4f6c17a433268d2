//! The MCP client.
//!
//! rmcp runs the protocol: the handshake in every revision, and the matching of replies to requests. The transports
//! under it are goppi's own, because the write rules need two things of them: a request is never sent a second time,
//! and a failure says whether the request can have arrived.

mod catalog;
mod config;
mod error;
mod gate;
mod input;
mod keeper;
mod link;
mod oauth;
mod output;
mod secrets;
mod server;
mod transport;

pub use catalog::{RemoteTool, Resource};
pub use config::{Host, OAuthConfig, ServerConfig};
pub use error::{CallError, ConnectError};
pub use goppi_core::{InputAnswer, InputRequest};
pub use input::{Asking, Progress};
pub(crate) use input::{Continuation, Pausing, Round};
pub use oauth::login;
pub use output::ToolOutput;
pub(crate) use secrets::names_a_secret;
pub use server::{Server, ToolCall};

use crate::lock;
