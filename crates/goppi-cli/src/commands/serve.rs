//! `serve`: the bundled MCP servers. On stdio, stdout carries the protocol and nothing else.

use std::path::Path;

use anyhow::Result;
use goppi::{CancellationToken, STATE_DIR, Vars};
use goppi_servers::{Builtin, HttpServer, Settings};

use crate::{args::Serve, signals::Signals, text::note};

pub async fn serve(dir: &Path, args: Serve) -> Result<()> {
    let builtin: Builtin = args.server.parse()?;
    let vars = goppi::with_dotenv(dir, &Vars::from_process())?;
    let keeps_state = matches!(builtin, Builtin::Orders | Builtin::Notes);
    let server = builtin.open(&Settings {
        data_dir: if keeps_state { goppi::state_dir(dir)? } else { dir.join(STATE_DIR) },
        base_dir: dir.to_owned(),
        vars: vars.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
    })?;
    let Some(address) = args.http else { return Ok(goppi_servers::serve_stdio(server).await?) };

    let http = HttpServer::bind(&address, vars.get("GOPPI_TOKEN").map(str::to_owned))?;
    let (stop, mut signals) = (CancellationToken::new(), Signals::listen()?);
    let stopping = stop.clone();
    tokio::spawn(async move {
        signals.next().await;
        stopping.cancel();
    });
    note(format!("Serving {builtin} at {}", http.url()));
    Ok(http.serve(server, stop).await?)
}
