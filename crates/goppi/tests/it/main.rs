//! Tests of the library through its public interface.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod library;
mod mcp_calls;
mod mcp_children;
mod mcp_faults;
mod mcp_login;
mod mcp_support;
mod model_errors;
mod model_pacing;
mod model_schemas;
mod model_support;
mod model_wires;
