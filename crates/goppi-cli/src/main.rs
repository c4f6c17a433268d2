//! The `goppi` command: it parses, calls the library, and prints.

mod args;
mod commands;
mod exit;
mod narrate;
mod progress;
mod prompt;
mod signals;
mod text;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let cli = args::Cli::parse();
    // Each call in flight takes a socket. If the limit stays low, calls queue instead.
    let _ = rlimit::increase_nofile_limit(65_536);
    // One thread carries thousands of items, since they mostly wait; more would only add hand-overs.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let ended = runtime.map_err(Into::into).and_then(|runtime| {
        let ended = runtime.block_on(commands::dispatch(cli));
        // A download or a read of standard input may still be blocking a thread.
        runtime.shutdown_background();
        ended
    });
    ended.unwrap_or_else(|error| exit::report(&error)).into()
}
