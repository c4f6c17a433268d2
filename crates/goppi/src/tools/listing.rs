//! A job's tools as a person looks them over: what each takes, whether the agent may use it, and what it costs.

use std::{path::PathBuf, sync::Arc};

use goppi_core::{Access, Schema, ToolSpec};
use goppi_search::{Document, Index, Settings};
use serde::Serialize;
use serde_json::Value;
use tempfile::TempDir;

use super::{Catalog, Grant, Listed, Toolbox};
use crate::{Error, Job, STATE_DIR, Vars};

const BYTES_PER_TOKEN: u64 = 4;

/// One tool of one server.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ToolInfo {
    /// Its name on its server.
    pub name: String,
    /// Its server.
    pub server: String,
    /// The name that a model is shown, which no other tool has.
    pub offered_as: String,
    /// What its server says of it.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
    /// `read` or `write`: by the job's rules if it is allowed, and else by its annotations.
    pub access: &'static str,
    /// Whether the job lets one of its agents use it. `None` without a job.
    pub allowed: Option<bool>,
    /// About how many tokens its definition adds to a request.
    pub tokens: u64,
    /// Why it cannot be used, if it cannot.
    pub set_aside: Option<String>,
}

/// Every tool of a job's servers, or of a [`LoneServer`](crate::LoneServer).
#[derive(Debug)]
pub struct Listing {
    /// By server, then by name.
    pub tools: Vec<ToolInfo>,
    /// What the operator should know about them.
    pub notices: Vec<String>,
    /// Why the job allows none: its `[tools]` is missing or wrong.
    pub fault: Option<Error>,
    pub(super) vars: Vars,
    pub(super) state: StateDir,
}

/// Where a search may keep its files.
#[derive(Debug, Clone)]
pub(super) enum StateDir {
    OfJob(PathBuf),
    Passing(Arc<TempDir>),
}

impl Listing {
    /// Connects to the job's servers and lists their tools. It needs no model and reads no item.
    pub async fn of(job: &Job) -> Result<Self, Error> {
        let toolbox = Toolbox::connect(job).await?;
        let catalog = toolbox.catalog();
        let mut notices: Vec<_> = toolbox.servers.iter().flat_map(|(name, server)| set_aside(name, server)).collect();
        toolbox.close().await;
        let (grant, fault) = match Grant::new(job, &catalog, None) {
            Ok(grant) => (grant, None),
            Err(error) => (Grant::default(), Some(error)),
        };
        let tools = describe(&catalog, Some(&grant));
        notices.extend(grant.all().iter().flat_map(|grant| &grant.notices).cloned());
        Ok(Self { tools, notices, fault, vars: job.vars.clone(), state: StateDir::OfJob(job.dir.join(STATE_DIR)) })
    }

    /// A search over the tools that an agent could use. `on_notice` hears of such things as a model's download.
    pub fn into_search(mut self, on_notice: impl Fn(&str) + Send + Sync + 'static) -> ToolSearch {
        self.tools.retain(|tool| tool.allowed != Some(false) && tool.set_aside.is_none());
        let document = |tool: &ToolInfo| Document::of_tool(&tool.offered_as, &tool.description, &tool.parameters);
        let state_dir = match &self.state {
            StateDir::OfJob(dir) => dir,
            StateDir::Passing(dir) => dir.path(),
        };
        let settings = Settings {
            vars: self.vars.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            cache_dir: state_dir.join("search"),
            on_notice: Arc::new(on_notice),
        };
        ToolSearch { index: Index::new(self.tools.iter().map(document).collect(), settings), listing: self }
    }
}

/// Ranks tools against a query, as an agent's own search does.
pub struct ToolSearch {
    listing: Listing,
    index: Index,
}

impl ToolSearch {
    /// At most `limit` tools with their scores, best first. It blocks, at first perhaps for a download.
    pub fn find(&self, query: &str, limit: usize) -> Vec<(&ToolInfo, f32)> {
        let hits = self.index.search(query, limit);
        hits.iter().filter_map(|hit| Some((self.listing.tools.get(hit.index)?, hit.score))).collect()
    }
}

/// A line for each entry of a server's list that is no tool at all.
pub(super) fn set_aside(name: &str, server: &crate::mcp::Server) -> Vec<String> {
    server.set_aside().iter().map(|reason| format!("server `{name}`: {reason}; it is set aside")).collect()
}

pub(super) fn describe(catalog: &Catalog, grant: Option<&Grant>) -> Vec<ToolInfo> {
    let grants = grant.map(Grant::all).unwrap_or_default();
    let describe = |tool: &Listed| {
        let granted = grants.iter().find_map(|grant| grant.tools.get(&tool.name));
        let reads = granted.map_or(tool.reads_only == Some(true), |it| matches!(it.access, Access::Read { .. }));
        // Arguments that goppi fills in are not shown to the model, and so cost nothing.
        let shown = grants.iter().flat_map(|grant| &grant.specs).find(|spec| spec.name == tool.name);
        let (name, description, schema) = (tool.name.clone(), tool.description.clone(), tool.schema.clone());
        let whole = ToolSpec { name, description, schema, deferred: false };
        let fault = granted.is_none().then(|| Schema::new(&tool.schema).err()).flatten();
        ToolInfo {
            name: tool.target.tool.clone(),
            server: tool.target.server.clone(),
            tokens: shown.unwrap_or(&whole).bytes() / BYTES_PER_TOKEN,
            offered_as: whole.name,
            description: whole.description,
            parameters: whole.schema,
            access: if reads { "read" } else { "write" },
            allowed: grant.map(|_| granted.is_some()),
            set_aside: fault.map(|error| format!("its schema cannot be used: {error}")),
        }
    };
    catalog.tools().iter().map(describe).collect()
}
