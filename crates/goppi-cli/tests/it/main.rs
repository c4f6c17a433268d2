//! Tests of the `goppi` binary, as a user runs it.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod by_hand;
mod first_run;
mod import;
mod real_tools;
mod support;
