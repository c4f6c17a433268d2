//! A server that is used without a job. Nothing is recorded, and nothing is left on disk.

use std::{path::Path, sync::Arc, time::Duration};

use goppi_core::{Args, Schema};
use tempfile::TempDir;

use super::{
    Catalog, Listed, Listing,
    listing::{self, StateDir},
};
use crate::{
    Error, Vars,
    mcp::{CallError, ConnectError, Host, Server, ServerConfig, ToolCall, ToolOutput},
};

/// A connection to one server, with no allow-list and no ledger in front of it.
pub struct LoneServer {
    name: String,
    server: Server,
    vars: Vars,
    state: Arc<TempDir>,
}

impl LoneServer {
    /// Starts the server in `dir`, or reaches it. It is named after its program or its host.
    pub async fn connect(config: &ServerConfig, dir: &Path, vars: Vars) -> Result<Self, Error> {
        config.check().map_err(|message| Error::request(message, "give a URL, or a command line after `--`"))?;
        let host = config.url.as_ref().and_then(|url| Some(reqwest::Url::parse(url).ok()?.host_str()?.to_owned()));
        let program = config.command.as_ref().and_then(|program| Path::new(program).file_stem()?.to_str());
        let name = host.as_deref().or(program).unwrap_or("server");
        Self::open(name, config, dir, vars).await.map_err(|error| {
            let hint = match config.url {
                _ if error.needs_login() => "give its key with --header, or put it in a job and use `goppi login`",
                Some(_) => "check the address and any --header, and that the server is running",
                None => "run the command line yourself; the server gets only the variables that --env names",
            };
            Error::Service { message: error.message, hint: hint.into() }
        })
    }

    pub(crate) async fn open(name: &str, config: &ServerConfig, dir: &Path, vars: Vars) -> Result<Self, ConnectError> {
        let state = TempDir::new().map_err(|error| ConnectError {
            message: format!("cannot make a temporary folder: {error}"),
            hint: "check TMPDIR".into(),
        })?;
        let host = Host { job_dir: dir.to_owned(), state_dir: state.path().to_owned(), vars: vars.clone() };
        match Server::connect(name, config, &host).await {
            Ok(server) => Ok(Self { name: name.to_owned(), server, vars, state: Arc::new(state) }),
            Err(error) => Err(ConnectError { message: without_log_path(&error.message, state.path()), ..error }),
        }
    }

    pub(crate) fn listed(&self) -> Vec<Listed> {
        self.server.tools().iter().map(|tool| Listed::remote(&self.name, tool)).collect()
    }

    /// Its tools.
    pub fn listing(&self) -> Listing {
        Listing {
            tools: listing::describe(&Catalog::new(self.listed()), None),
            notices: listing::set_aside(&self.name, &self.server),
            fault: None,
            vars: self.vars.clone(),
            state: StateDir::Passing(Arc::clone(&self.state)),
        }
    }

    /// Calls a tool once, if `args` fit its schema. Arguments that do not fit give an error result, as a server would.
    pub async fn call(&self, tool: &str, args: &Args, timeout: Duration) -> Result<ToolOutput, Error> {
        let catalog = Catalog::new(self.listed());
        let tool = catalog.lookup(tool).map_err(|(message, hint)| Error::request(message, hint))?;
        // With a schema that cannot be compiled, only the server can judge.
        if let Ok(schema) = Schema::new(&tool.schema)
            && let Err(faults) = schema.check(&args.clone().into())
        {
            let text = format!("The call was not sent, since its arguments do not fit the tool: {faults}");
            return Ok(ToolOutput { text, structured: None, images: Vec::new(), is_error: true });
        }
        let is_write = tool.reads_only != Some(true);
        self.server.call(ToolCall { tool: &tool.target.tool, args, timeout, is_write }).await.map_err(|error| {
            let hint = match error {
                CallError::NotSent { .. } | CallError::Unavailable { .. } => "the call was not run; check the server",
                CallError::TimedOut => "the call may have taken effect; --timeout gives the server longer",
                CallError::Lost { .. } => "the call may have taken effect; look before you repeat it",
            };
            Error::Service { message: without_log_path(&error.to_string(), self.state.path()), hint: hint.into() }
        })
    }

    /// Ends the session or stops the child.
    pub async fn close(self) {
        self.server.close().await;
    }
}

/// A message that quotes a child's log must not send the reader to a file that is about to be removed.
fn without_log_path(message: &str, state_dir: &Path) -> String {
    let around = message.split_once(&*state_dir.to_string_lossy());
    match around.and_then(|(before, path)| Some((before, path.split_once(".log")?.1))) {
        Some((before, after)) => format!("{before}its output{after}"),
        None => message.to_owned(),
    }
}
