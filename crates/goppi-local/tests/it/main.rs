//! The engine and the downloader through their public interface, with a tiny made-up model and a stand-in hub.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests fail as tests do")]

mod chat;
mod download;
mod embedding;
mod open;
mod stand_in_hub;
mod tiny_model;

use std::path::Path;
use std::sync::Mutex;

use goppi_local::{OnProgress, Progress, Settings};

/// Settings that keep everything under `dir` and reach no hub.
fn settings(dir: &Path) -> Settings {
    let vars = [("HF_HOME", dir.join("hf").display().to_string()), ("HF_HUB_OFFLINE", "1".to_owned())];
    Settings { vars: vars.map(|(name, value)| (name.to_owned(), value)).into(), base_dir: dir.to_owned() }
}

fn with_progress<T>(work: impl FnOnce(OnProgress) -> T) -> (T, Vec<Progress>) {
    let seen = Mutex::new(Vec::new());
    let outcome = work(&|progress| seen.lock().unwrap().push(progress));
    (outcome, seen.into_inner().unwrap())
}

fn says(progress: &[Progress], words: &str) -> bool {
    progress.iter().any(|step| matches!(step, Progress::Info(line) if line.contains(words)))
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T, goppi_local::Error>, words: &str) {
    let Err(error) = outcome else { panic!("expected an error about {words:?}") };
    assert!(error.to_string().contains(words), "expected {words:?} in: {error}");
}
