//! `serve`: the bundled MCP servers, and the job's agent. On stdio, stdout carries the protocol and nothing else.

use std::path::Path;

use anyhow::Result;
use goppi::{AgentServer, CancellationToken, Job, Options, STATE_DIR, Vars};
use goppi_servers::{Builtin, HttpServer, Settings, serve_stdio};

use crate::{
    args::Serve,
    progress::{Detail, Display},
    signals::Signals,
    text::note,
};

const AGENT: &str = "agent";

/// What can be served.
pub fn names() -> Vec<&'static str> {
    Builtin::ALL.map(Builtin::name).into_iter().chain([AGENT]).collect()
}

pub async fn serve(dir: &Path, args: Serve) -> Result<()> {
    let vars = goppi::with_dotenv(dir, &Vars::from_process())?;
    let token = vars.get("GOPPI_TOKEN").map(str::to_owned);
    let http = args.http.as_ref().map(|address| HttpServer::bind(address, token)).transpose()?;
    let (stop, mut signals) = (CancellationToken::new(), Signals::listen()?);
    let stopping = stop.clone();
    tokio::spawn(async move {
        signals.next().await;
        stopping.cancel();
        signals.next().await;
        std::process::exit(crate::exit::Exit::Interrupted as i32);
    });
    let announce = |http: &HttpServer| note(format!("Serving {} at {}", args.server, http.url()));
    if args.server != AGENT {
        let server = builtin(args.server.parse()?, dir, &vars)?;
        return Ok(match http.inspect(announce) {
            Some(http) => http.serve(server, stop).await,
            None => stop.run_until_cancelled(serve_stdio(server)).await.unwrap_or(Ok(())),
        }?);
    }

    let watcher = Some(Display::new(Detail::Notices, true).watcher());
    let options =
        Options { model: args.model, follow: args.verbose, watcher, stop: stop.clone(), ..Options::default() };
    let agent = AgentServer::open(Job::load(dir)?, &options).await?;
    let served = match http.inspect(announce) {
        Some(http) => http.serve(agent.clone(), stop).await,
        None => stop.run_until_cancelled(serve_stdio(agent.clone())).await.unwrap_or(Ok(())),
    };
    agent.close().await?;
    Ok(served?)
}

fn builtin(builtin: Builtin, dir: &Path, vars: &Vars) -> Result<goppi_servers::Server> {
    let keeps_state = matches!(builtin, Builtin::Orders | Builtin::Notes);
    Ok(builtin.open(&Settings {
        data_dir: if keeps_state { goppi::state_dir(dir)? } else { dir.join(STATE_DIR) },
        base_dir: dir.to_owned(),
        vars: vars.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
    })?)
}
