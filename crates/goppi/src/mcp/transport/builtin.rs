//! Runs one of goppi's own servers inside the process.

use std::sync::Arc;

use goppi_servers::{Builtin, Settings};
use rmcp::ServiceExt;

use super::inbox::Inbox;
use super::pipe::{Pipe, read_lines};
use crate::mcp::{Host, ServerConfig};

const PIPE_BYTES: usize = 256 << 10;

pub(super) fn open(builtin: Builtin, config: &ServerConfig, host: &Host) -> Result<goppi_servers::Server, String> {
    let inherited = host.vars.iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
    let vars = inherited.chain(config.env.clone()).collect();
    let settings = Settings { data_dir: host.state_dir.clone(), base_dir: host.job_dir.clone(), vars };
    builtin.open(&settings).map_err(|error| error.to_string())
}

pub(super) fn start(server: goppi_servers::Server, inbox: &Arc<Inbox>) -> Arc<Pipe> {
    let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
    inbox.spawn(async move {
        if let Ok(running) = server.serve(theirs).await {
            let _ = running.waiting().await;
        }
    });
    let (reader, writer) = tokio::io::split(ours);
    let reading = inbox.clone();
    inbox.spawn(async move {
        let fault = read_lines(reader, &reading, |_| {}).await.err();
        reading.end(fault.unwrap_or_else(|| "it stopped".into()));
    });
    Pipe::new(writer, inbox.clone(), None)
}
