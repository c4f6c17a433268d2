//! Runs an LLM agent over every item of a plan, and sees the job through.
//!
//! A [`Job`] says what to do, [`run`] does whatever of it is not done yet, and [`Records`] tell what happened.
//! Every step is recorded in the job's `.goppi` folder, so calling `run` again after a crash goes on where it stopped.
//!
//! ```no_run
#![doc = include_str!("../examples/rust_tool.rs")]
//! ```

mod error;
pub mod eval;
mod files;
pub mod http;
mod items;
mod job;
pub mod mcp;
pub mod model;
mod replay;
mod run;
mod store;
mod telemetry;
mod tools;
pub mod vars;
mod view;

/// The next step for somebody whose build lacks what their job file or command needs.
pub const GET_CLUSTER: &str = "install goppi again with `--features cluster` added to the `cargo install` command";

pub use error::Error;
pub use goppi_core::{
    Ending, InputRequest, Outcome as CallOutcome, Reason,
    ledger::{Decision, Status as WriteState},
};
pub use items::normal_name;
pub use job::{Import, Imported, JOB_FILE, Job, ServerList, Variable, with_dotenv};
pub use replay::{Difference, Replayed, replay};
#[cfg(feature = "cluster")]
pub use run::cluster::{migrate, work};
pub use run::{AgentServer, Approver, Assistant, Options, Outcome, Progress, Summary, Watcher, ask, call, run, undo};
pub use store::{Break, Breakdown, Counts, STATE_DIR, Spending, StoreError, Use, Verified, state_dir};
pub use tokio_util::sync::CancellationToken;
pub use tools::{Function, Listing, LoneServer, ToolInfo, ToolSearch};
pub use vars::Vars;
pub use view::{
    Approval, Case, ExportFormat, Exported, Failure, Found, ItemFilter, ItemSummary, Line, Overview, Page, Pulse,
    Records, RunSummary, Settled, Status, Story, Stretch, Write,
};

/// Locks a mutex whose contents are whole after every statement, so that a panic elsewhere cannot have spoilt them.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
