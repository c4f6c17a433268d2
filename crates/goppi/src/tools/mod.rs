//! A job's tools: its servers and Rust functions, and which of them an agent may use under which rules.

mod aids;
mod catalog;
mod draft;
mod function;
mod grant;
mod listing;
mod lone;
mod roster;
mod write_rule;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use goppi_core::{Args, Target, ToolFault, ToolReply};

pub(crate) use self::{
    catalog::{Catalog, Listed},
    grant::Grant,
    roster::Roster,
};
pub use self::{
    function::Function,
    listing::{Listing, ToolInfo, ToolSearch},
    lone::LoneServer,
};
use crate::{
    Error, Job,
    mcp::{Asking, CallError, Host, Pausing, RemoteTool, Server, ToolCall, ToolOutput},
    store::state_dir,
};

/// The server name under which a job's Rust functions are listed.
const FUNCTIONS: &str = "rust";

/// One call of a tool.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub target: &'a Target,
    pub args: &'a Args,
    pub timeout: Duration,
    pub is_write: bool,
}

/// The connections to a job's tools.
pub(crate) struct Toolbox {
    servers: BTreeMap<String, Server>,
    functions: BTreeMap<String, Function>,
}

/// The servers' tool lists at one moment. Two are equal if no list was replaced between them.
#[derive(Clone)]
pub(crate) struct ToolLists(Vec<Arc<[RemoteTool]>>);

impl PartialEq for ToolLists {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| Arc::ptr_eq(a, b))
    }
}

impl Request<'_> {
    /// Whether it goes to an MCP server, not to a Rust function or a built-in tool.
    pub fn is_for_server(&self) -> bool {
        self.target.server != FUNCTIONS && !self.target.server.starts_with(roster::BUILT_IN)
    }

    fn timed_out(&self) -> ToolFault {
        ToolFault::NoReply(format!("{} timed out after {:?}", self.target.tool, self.timeout))
    }
}

impl Toolbox {
    /// Connects to all of the job's servers at once.
    pub async fn connect(job: &Job) -> Result<Self, Error> {
        if !job.functions.is_empty() && job.file.servers.contains_key(FUNCTIONS) {
            return Err(job
                .source
                .at("servers")
                .at(FUNCTIONS)
                .error("that name is the Rust functions'", "rename the server"));
        }
        let host = Host { job_dir: job.dir.clone(), state_dir: state_dir(&job.dir)?, vars: job.vars.clone() };
        let connected =
            join_all(job.file.servers.iter().map(|(name, config)| Server::connect(name, config, &host))).await;
        let functions = job.functions.iter().map(|function| (function.name().to_owned(), function.clone())).collect();
        let (mut toolbox, mut failure) = (Self { servers: BTreeMap::new(), functions }, None);
        for (name, server) in job.file.servers.keys().zip(connected) {
            match server {
                Ok(server) => drop(toolbox.servers.insert(name.clone(), server)),
                Err(error) => failure = failure.or(Some(Error::Service { message: error.message, hint: error.hint })),
            }
        }
        match failure {
            Some(error) => {
                toolbox.close().await;
                Err(error)
            }
            None => Ok(toolbox),
        }
    }

    pub fn server_names(&self) -> Vec<String> {
        self.servers.keys().cloned().chain([FUNCTIONS.to_owned()]).collect()
    }

    #[cfg(feature = "cluster")]
    pub fn share_among(&self, processes: u32) {
        self.servers.values().for_each(|server| server.share_among(processes));
    }

    pub fn lists(&self) -> ToolLists {
        ToolLists(self.servers.values().map(Server::tools).collect())
    }

    /// Why each entry of the servers' lists that is no usable tool was left out.
    pub fn set_aside(&self) -> Vec<String> {
        self.servers.values().flat_map(Server::set_aside).collect()
    }

    /// Every tool that there is, allowed or not.
    pub fn catalog(&self) -> Catalog {
        let remote = self.servers.iter().flat_map(|(name, server)| {
            server.tools().iter().map(|tool| Listed::remote(name, tool)).collect::<Vec<_>>()
        });
        Catalog::new(remote.chain(self.functions.values().map(|function| function.listed(FUNCTIONS))))
    }

    /// Makes the call, once. An error means that it never left, and that the operator must act.
    pub async fn call(&self, request: Request<'_>) -> Result<Result<ToolReply, ToolFault>, Error> {
        self.call_asking(request, Asking::default(), Pausing::default()).await
    }

    /// As [`call`](Self::call), with someone to hear the server.
    pub async fn call_asking(
        &self,
        request: Request<'_>,
        asking: Asking<'_>,
        pausing: Pausing<'_>,
    ) -> Result<Result<ToolReply, ToolFault>, Error> {
        let Request { target, args, timeout, is_write } = request;
        let Some(server) = self.servers.get(&target.server) else {
            return Ok(match self.functions.get(&target.tool).filter(|_| target.server == FUNCTIONS) {
                Some(_) if let Err(refusal) = pausing.clear().await => return reply_of(Err(refusal), request),
                Some(function) => tokio::time::timeout(timeout, function.call(args))
                    .await
                    .unwrap_or_else(|_| Err(request.timed_out())),
                None => Err(ToolFault::NotSent(format!("the job no longer has {target}"))),
            });
        };
        reply_of(
            server.call_pausing(ToolCall { tool: &target.tool, args, timeout, is_write }, asking, pausing).await,
            request,
        )
    }

    pub async fn close(&self) {
        join_all(self.servers.values().map(Server::close)).await;
    }
}

fn reply_of(
    result: Result<ToolOutput, CallError>,
    request: Request<'_>,
) -> Result<Result<ToolReply, ToolFault>, Error> {
    Ok(match result {
        Ok(output) => Ok(ToolReply {
            text: output.text,
            structured: output.structured,
            images: output.images,
            is_error: output.is_error,
        }),
        Err(CallError::NotSent { message }) => Err(ToolFault::NotSent(message)),
        Err(CallError::TimedOut) => Err(request.timed_out()),
        Err(CallError::Lost { message }) => Err(ToolFault::NoReply(message)),
        Err(CallError::Unavailable { message, hint }) => return Err(Error::Service { message, hint }),
    })
}
