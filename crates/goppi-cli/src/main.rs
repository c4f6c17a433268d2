//! The `goppi` command: it parses, calls the library, and prints.

mod args;
mod commands;
mod console;
mod editor;
mod exit;
mod narrate;
mod progress;
mod prompt;
mod signals;
mod text;
mod transcript;

use std::process::ExitCode;

use clap::Parser;

/// The TLS, proxy and OpenTelemetry libraries read the process's own variables, so those of the job's `.env` are put
/// there. A faulty `.env` is reported by the command that needs it.
#[allow(unsafe_code)]
fn adopt_library_settings(dir: &std::path::Path) {
    let is_theirs = |name: &str| {
        name.starts_with("OTEL_") || name.starts_with("SSL_CERT_") || name.to_ascii_uppercase().ends_with("_PROXY")
    };
    let vars = goppi::with_dotenv(dir, &goppi::Vars::from_process()).unwrap_or_default();
    for (name, value) in
        vars.iter().filter(|(name, value)| is_theirs(name) && !name.contains('=') && !value.contains('\0'))
    {
        // SAFETY: no other thread has been started yet.
        unsafe { std::env::set_var(name, value) };
    }
}

fn main() -> ExitCode {
    let cli = args::Cli::parse();
    adopt_library_settings(&cli.job_dir());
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
