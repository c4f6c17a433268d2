//! Answers Chat Completions requests with a local model: one JSON body a line on stdin, one a line on stdout.
//!
//! `cargo run --release -p goppi-local --example complete -- [MODEL] < requests.jsonl`

use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use goppi_local::{Engine, Progress, Settings};

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("{error}");
    ExitCode::FAILURE
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let start = Instant::now();
    let settings = Settings { vars: std::env::vars().collect(), base_dir: ".".into() };
    let engine = Engine::open(&std::env::args().nth(1).unwrap_or_default(), &settings, &|progress| {
        if let Progress::Info(line) = progress {
            eprintln!("{:.1?}: {line}", start.elapsed());
        }
    })?;
    eprintln!("{:.1?}: ready", start.elapsed());
    for request in std::io::stdin().lines() {
        println!("{}", engine.complete(request?.as_bytes(), &AtomicBool::new(false))?);
    }
    Ok(())
}
