//! Tests of the `goppi` binary, as a user runs it.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod first_run;
mod support;
