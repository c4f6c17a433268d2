//! The rules that an item runs under. They come from today's job file, whenever the item started.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{ItemId, Millis, RunId, Schema, expr::Scope, ledger::WriteRule};

/// What one agent may do, and what counts as done.
#[derive(Debug, Default)]
pub struct Agent {
    /// Its place among the job's agents, such as `auditor`; empty for the job's own.
    pub name: String,
    /// The hash of the [`Setup`](crate::Setup) that new contexts start with.
    pub setup: String,
    /// The size of what that setup shows the model at first.
    pub visible_bytes: u64,
    /// The size of each of its deferred tools.
    pub deferred_bytes: BTreeMap<String, u64>,
    /// The allow-list, by the names that the model uses.
    pub tools: BTreeMap<String, Tool>,
    /// Tools that must have succeeded before the item can complete.
    pub require: Vec<String>,
    /// The schema that the answer must fit.
    pub output: Option<Schema>,
    /// Whether its writes are reversed when it fails for good.
    pub undo_on_failure: bool,
    /// Its bounds.
    pub limits: Limits,
}

impl Agent {
    pub(crate) fn setup_bytes<'a>(&self, loaded: impl IntoIterator<Item = &'a String>) -> u64 {
        self.visible_bytes + loaded.into_iter().filter_map(|name| self.deferred_bytes.get(name)).sum::<u64>()
    }

    /// The server's tool with this name that it or one of its sub-agents may use.
    pub fn any_tool(&self, name: &str) -> Option<&Tool> {
        let own = self.tools.get(name).filter(|tool| matches!(tool.access, Access::Read { .. } | Access::Write(_)));
        own.or_else(|| self.sub_agents().find_map(|agent| agent.any_tool(name)))
    }

    /// The names of all that it or one of its sub-agents may call.
    pub fn all_tool_names(&self) -> std::collections::BTreeSet<&str> {
        self.tools
            .keys()
            .map(String::as_str)
            .chain(self.sub_agents().flat_map(|agent| agent.all_tool_names()))
            .collect()
    }

    /// The agents that it may call.
    pub fn sub_agents(&self) -> impl Iterator<Item = &Arc<Self>> {
        self.tools.values().filter_map(|tool| if let Access::Agent(agent) = &tool.access { Some(agent) } else { None })
    }
}

/// A tool on the allow-list.
#[derive(Debug)]
pub struct Tool {
    /// Where calls go.
    pub target: Target,
    /// What its arguments must fit, those that goppi fills in included.
    pub schema: Schema,
    /// Whether it reads or writes.
    pub access: Access,
}

/// How a tool was declared.
#[derive(Debug)]
pub enum Access {
    /// It changes nothing, and so may be repeated.
    Read {
        /// Whether an item's repeat of a call is answered from the first.
        cache: bool,
    },
    /// It changes something.
    Write(Arc<WriteRule>),
    /// It is a sub-agent, which is given a `task`.
    Agent(Arc<Agent>),
    /// It is built in, and helps the model to find its way.
    Aid(Aid),
    /// It is [`RECALL`](crate::RECALL), which the core answers by itself.
    Recall,
}

/// A built-in tool that the driver answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Aid {
    /// It finds deferred tools.
    Search,
    /// It loads a skill's instructions.
    Skill,
}

/// A tool as its server knows it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Target {
    /// The server's name in the job file.
    pub server: String,
    /// The server's name for the tool.
    pub tool: String,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.server, self.tool)
    }
}

/// The bounds of one agent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limits {
    /// Model calls per attempt.
    pub turns: u32,
    /// Working time per attempt.
    pub timeout: Duration,
    /// Time for one tool call.
    pub tool_timeout: Duration,
    /// Attempts per run of an item.
    pub attempts: u32,
    /// Sends of one call that gets no reply.
    pub tool_attempts: u32,
    /// Tokens per reply.
    pub max_output_tokens: u32,
    /// The model's window, if the job file gives it.
    pub context_tokens: Option<u64>,
    /// What a tool's error leads to.
    pub on_tool_error: OnToolError,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            turns: 20,
            timeout: Duration::from_secs(600),
            tool_timeout: Duration::from_secs(60),
            attempts: 3,
            tool_attempts: 3,
            max_output_tokens: 8_192,
            context_tokens: None,
            on_tool_error: OnToolError::Continue,
        }
    }
}

/// What a tool's error leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnToolError {
    /// The model is shown the error.
    Continue,
    /// The item fails.
    Stop,
}

/// One item in the hands of a driver.
#[derive(Debug, Clone)]
pub struct Task {
    /// The item.
    pub item: ItemId,
    /// The items that it works for as a sub-agent, outermost first.
    pub ancestors: Vec<ItemId>,
    /// Its run.
    pub run: RunId,
    /// What templates know about it.
    pub scope: Scope,
    /// What the model is asked.
    pub prompt: String,
    /// The rules it runs under.
    pub agent: Arc<Agent>,
    /// Every write rule of the job, for settling and undoing writes that other agents made.
    pub write_rules: Arc<[Arc<WriteRule>]>,
    /// A random text that sets this job's idempotency values apart from other jobs'.
    pub salt: Arc<str>,
    /// When this driver started. A check that settled nothing is tried once by each driver.
    pub driver_began: Millis,
    /// Whether writes are listed instead of sent.
    pub dry_run: bool,
    /// In a dry run: results that are given in place of the tools' own.
    pub stand_ins: Arc<[crate::StandIn]>,
}

impl Task {
    /// The item of the plan that this work belongs to.
    pub fn root(&self) -> ItemId {
        self.ancestors.first().copied().unwrap_or(self.item)
    }

    /// Its ancestors, then itself.
    pub fn lineage(&self) -> Vec<ItemId> {
        self.ancestors.iter().copied().chain([self.item]).collect()
    }
}
