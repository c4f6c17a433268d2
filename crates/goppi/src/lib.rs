//! Runs an LLM agent over every item of a plan, and sees the job through.

pub mod http;
pub mod vars;

pub mod mcp;

pub mod model;
