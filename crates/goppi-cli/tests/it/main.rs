//! Tests of the `goppi` binary, as a user runs it.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

mod agent_loop;
mod agent_server;
mod agent_skills;
mod approvals;
mod audit;
mod bad_input;
mod by_hand;
mod chat;
#[cfg(unix)]
mod chat_terminal;
#[cfg(all(feature = "cluster-suite", target_os = "linux"))]
mod cluster;
mod context_window;
mod deferred_tools;
mod doubt;
mod evaluation;
mod export;
mod first_run;
mod import;
mod item_files;
mod items;
mod money_cap;
mod outage_or_item;
mod questions;
mod real_tools;
mod refunds;
mod replay;
mod settlement;
mod shop;
mod stopping;
mod sub_agents;
mod summary;
mod support;
mod telemetry;
#[cfg(unix)]
mod terminal;
mod undo;
mod web_console;
mod write_rules;
