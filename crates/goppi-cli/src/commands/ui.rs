//! `ui`, and the console that `run --ui` serves beside a run.

use std::path::Path;

use anyhow::Result;
use goppi::{CancellationToken, Records};

use crate::{
    args::Listening,
    console::Server,
    prompt::is_attended,
    signals::Signals,
    text::{command, note, print},
};

pub async fn ui(dir: &Path, args: &Listening) -> Result<()> {
    Records::open(dir)?;
    let mut signals = Signals::listen()?;
    let server = start(dir, args, false).await?;
    signals.next().await;
    tokio::select! {
        () = server.close() => {}
        _ = signals.next() => {}
    }
    Ok(())
}

/// Serves the console, and prints its address: on stdout unless that is taken by JSON.
pub async fn start(dir: &Path, args: &Listening, is_json: bool) -> Result<Server> {
    let server = Server::start(dir, args).await?;
    if is_json {
        note(server.url());
    } else {
        print(server.url())?;
    }
    note("Open this address in a browser. Whoever has it can decide on writes.");
    if !server.is_on_loopback() {
        note("It can be reached from other machines, and is not encrypted.");
    }
    Ok(server)
}

/// After a run: keeps the console up for a person at the terminal, and elsewhere for as long as a page is open.
pub async fn outlast(server: Server, dir: &Path, stop: &CancellationToken) {
    if is_attended() && !stop.is_cancelled() {
        note("The console stays up until you press Ctrl-C.");
        stop.cancelled().await;
    }
    stop.run_until_cancelled(server.unwatched()).await;
    server.close().await;
    note(format!("`{}` opens the console again.", command(dir, "ui")));
}
