//! The shape of `goppi.toml`. The comments here are also the descriptions in its JSON Schema.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::{Map, Value};

use crate::{items::Items, mcp::ServerConfig, model::ProviderConfig, run::SummaryFile};

/// A goppi job. Paths are relative to this file; `${VAR}` and `${VAR:-default}` expand in every string.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[schemars(title = "goppi.toml")]
pub(crate) struct JobFile {
    /// `openai:NAME`, `openai-chat:NAME`, `anthropic:NAME`, `ollama:NAME` or `local:NAME`.
    pub model: Option<String>,
    /// The file that is sent as the system prompt.
    pub skill: Option<String>,
    /// Folders of Agent Skills, which the model loads when it needs them.
    pub skills: Vec<String>,
    /// What the model is asked about each item: a template over `item`, `id` and `run.name`.
    pub prompt: Option<String>,
    /// A file of items, a glob, `-` for standard input, or a list of items.
    pub items: Option<Items>,
    /// The column that names an item, or a template.
    pub id: Option<String>,
    /// Where an item's answer goes: a template. The default is `reports/{{ id }}.md`.
    pub report: Option<String>,
    /// A JSON Schema file that the answer must fit.
    pub output: Option<String>,
    /// Tools that must have succeeded before an item can complete.
    pub require: Vec<String>,
    /// What becomes of an item's writes when it fails for good.
    pub on_failure: OnFailure,
    /// A `postgres://` URL, to keep the log there in place of the job's `.goppi` folder.
    pub store: Option<Secret>,
    /// What tells this job from others in that database. The default is `default`.
    pub name: Option<String>,
    /// Has `goppi worker` processes do the work, on any number of machines.
    pub cluster: Option<ClusterFile>,
    /// Settings of the model's provider.
    pub provider: ProviderConfig,
    /// The MCP servers, by name.
    pub servers: BTreeMap<String, ServerConfig>,
    /// The tools that the model may use. One that is not listed is not offered and cannot run.
    pub tools: Option<ToolsFile>,
    /// Bounds on the work.
    pub limits: LimitsFile,
    /// Sub-agents, each offered to the model as a tool.
    pub agents: BTreeMap<String, AgentFile>,
    /// Who is told when a write starts to wait for a person.
    pub notify: Option<NotifyFile>,
    /// One more question, asked once over the results of all items.
    pub summary: Option<SummaryFile>,
    /// Settings of the audit log.
    pub audit: AuditFile,
}

/// Text that may hold a password.
#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
pub(crate) struct Secret(String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("…")
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct ClusterFile {
    /// Temporal's address, as `host:7233`. The default comes from Temporal's own settings, such as `TEMPORAL_ADDRESS`.
    pub temporal: Option<String>,
    /// How long a worker may be silent before others take its items over. The default is `30s`.
    pub heartbeat: Option<Span>,
}

/// An agent with a context, a model, tools and limits of its own.
#[derive(Debug, Default, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct AgentFile {
    /// What it does, so that its parent knows when to call it.
    pub description: String,
    /// Its model. The default is its parent's.
    pub model: Option<String>,
    /// Settings of its model's provider.
    pub provider: Option<ProviderConfig>,
    /// The file that is sent as its system prompt.
    pub skill: Option<String>,
    /// Folders of Agent Skills, which it loads when it needs them.
    pub skills: Vec<String>,
    /// A JSON Schema file that its answer must fit.
    pub output: Option<String>,
    /// Tools that must have succeeded before it can complete.
    pub require: Vec<String>,
    /// What becomes of its writes when it fails for good.
    pub on_failure: OnFailure,
    /// The tools that it may use. It has none of its parent's.
    pub tools: Option<ToolsFile>,
    /// Bounds on its work. The defaults are its parent's.
    pub limits: LimitsFile,
    /// Its own sub-agents.
    pub agents: BTreeMap<String, AgentFile>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnFailure {
    /// They stay.
    #[default]
    Keep,
    /// They are reversed, newest first.
    Undo,
}

#[derive(Debug, Default, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct ToolsFile {
    /// Tools that change nothing: names, `server.tool`, or globs such as `get_*`.
    pub read: Vec<String>,
    /// Reads whose repeats within an item are answered from the first, until the item writes.
    pub cache: Vec<String>,
    /// Tools that change something, each with its rules.
    pub write: BTreeMap<String, WriteFile>,
    /// Servers whose resources the model may list and read.
    pub resources: Vec<String>,
    /// Tools that stay in view when the others are deferred: names or globs.
    pub pin: Vec<String>,
    /// With more tools than this, they are deferred and found by search. The default is 40.
    pub defer_above_tools: Option<usize>,
    /// The same for the tokens that their definitions take. The default is 10000.
    pub defer_above_tokens: Option<u64>,
    /// Who searches the deferred tools.
    pub search: SearchFile,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum SearchFile {
    /// goppi, on any provider.
    #[default]
    Goppi,
    /// Anthropic, by regular expression.
    AnthropicRegex,
    /// Anthropic, by BM25.
    AnthropicBm25,
}

#[derive(Debug, Default, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct WriteFile {
    /// `"ask"`, `"auto"`, or `{ when = "…" }` to ask unless the condition is certainly false.
    pub approve: ApproveFile,
    /// Arguments that goppi fills in and hides from the model: templates over `item`.
    pub bind: Map<String, Value>,
    /// What makes two calls the same write: a template over `args` and `item`.
    pub key: Option<String>,
    /// Arguments whose rewording does not make it another write.
    pub ignore: Vec<String>,
    /// What `result` must show, for tools that report failure as an ordinary result.
    pub ok: Option<String>,
    /// A read that shows whether a write in doubt was made.
    pub check: Option<CheckFile>,
    /// The call that reverses a write.
    pub undo: Option<UndoFile>,
    /// The argument by which the server drops repeats. goppi fills it in.
    pub idempotency_arg: Option<String>,
    /// Doing it twice is harmless, so it needs no key and may be resent.
    pub repeatable: bool,
    /// After this many writes in a run, a person is asked.
    pub max_count: Option<u64>,
    /// Past this sum in a run, a person is asked.
    pub max_total: Option<TotalFile>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "expected \"ask\", \"auto\" or { when = \"…\" }")]
pub(crate) enum ApproveFile {
    Always(ApproveWord),
    When { when: String },
}

impl Default for ApproveFile {
    fn default() -> Self {
        Self::Always(ApproveWord::Ask)
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ApproveWord {
    Ask,
    Auto,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CheckFile {
    /// The tool that reads.
    pub tool: String,
    /// Its arguments: templates over `args` and `item`.
    #[serde(default)]
    pub args: Map<String, Value>,
    /// Holds for `result` if the write was made.
    pub done: String,
    /// Holds for `result` if the write was not made. It is then sent again.
    pub not_done: Option<String>,
    /// How long a write can still take effect after it was lost sight of. The default is `5m`.
    pub settle_after: Option<Span>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct UndoFile {
    /// The tool that reverses the write.
    pub tool: String,
    /// Its arguments: templates over `args`, `result` and `item`.
    #[serde(default)]
    pub args: Map<String, Value>,
    /// What the undo's own `result` must show, for tools that report failure as an ordinary result.
    pub ok: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TotalFile {
    /// One write's amount, such as `args.amount`.
    pub of: String,
    /// The most that a run writes unasked.
    pub is: f64,
}

#[derive(Debug, Default, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct LimitsFile {
    /// Items at once. The default is 32.
    pub concurrency: Option<NonZeroU32>,
    /// Model calls per attempt. The default is 20.
    pub turns: Option<NonZeroU32>,
    /// Working time per attempt. The default is `10m`.
    pub timeout: Option<Span>,
    /// Time for one tool call. The default is `60s`.
    pub tool_timeout: Option<Span>,
    /// Attempts per item. The default is 3.
    pub attempts: Option<NonZeroU32>,
    /// Sends of a call that gets no reply. The default is 3.
    pub tool_attempts: Option<NonZeroU32>,
    /// Tokens per reply. The default is 8192.
    pub max_output_tokens: Option<NonZeroU32>,
    /// The model's window in tokens, in place of the known one.
    pub context_tokens: Option<NonZeroU32>,
    /// The most that a run may spend on models, in US dollars.
    pub budget_usd: Option<f64>,
    /// What a tool's error leads to.
    pub on_tool_error: Option<OnToolErrorFile>,
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OnToolErrorFile {
    /// The model is shown the error.
    Continue,
    /// The item fails.
    Stop,
}

#[derive(Default, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct NotifyFile {
    /// A program that gets the waiting write as JSON on its standard input.
    pub command: Option<String>,
    /// The program's arguments.
    pub args: Vec<String>,
    /// The program's variables, besides a minimal environment.
    pub env: BTreeMap<String, String>,
    /// An address that gets the waiting write as a JSON POST.
    pub url: Option<String>,
    /// Headers for that request.
    pub headers: BTreeMap<String, String>,
}

/// A webhook's address is itself a secret.
impl std::fmt::Debug for NotifyFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NotifyFile").finish_non_exhaustive()
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct AuditFile {
    /// Fields of items, arguments and results whose values the audit log hides.
    pub mask: Vec<String>,
}

/// A length of time with its unit, such as `500ms`, `60s`, `10m` or `2h`.
#[derive(Debug, Clone, Copy, PartialEq, JsonSchema)]
#[schemars(with = "String")]
pub(crate) struct Span(pub Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
        let value = Value::deserialize(deserializer)?;
        let duration = value.as_str().and_then(|text| humantime::parse_duration(text).ok()).filter(|it| *it <= LONGEST);
        duration.map(Self).ok_or_else(|| {
            D::Error::custom(format!(
                "{value} is not a length of time; give up to a year with a unit, as in \"60s\" or \"10m\""
            ))
        })
    }
}

impl JobFile {
    /// The URL of its store, if that is not in its folder.
    pub fn store(&self) -> Option<&str> {
        self.store.as_ref().map(|url| url.0.as_str())
    }

    /// The keys that describe the job's own agent.
    pub fn agent(&self) -> AgentFile {
        AgentFile {
            description: String::new(),
            model: self.model.clone(),
            provider: None,
            skill: self.skill.clone(),
            skills: self.skills.clone(),
            output: self.output.clone(),
            require: self.require.clone(),
            on_failure: self.on_failure,
            tools: self.tools.clone(),
            limits: self.limits.clone(),
            agents: self.agents.clone(),
        }
    }
}

impl AgentFile {
    /// Whether it, or an agent below it, has a write tool.
    #[cfg(feature = "cluster")]
    pub fn has_writes(&self) -> bool {
        self.tools.as_ref().is_some_and(|tools| !tools.write.is_empty()) || self.agents.values().any(Self::has_writes)
    }
}

impl ClusterFile {
    pub fn heartbeat(&self) -> Duration {
        self.heartbeat.map_or(Duration::from_secs(30), |span| span.0)
    }
}

impl WriteFile {
    /// Whether the ledger treats this rule's writes as it does those of `other`, whoever allows or fills them in.
    pub fn is_kept_like(&self, other: &Self) -> bool {
        *self == Self { approve: self.approve.clone(), bind: self.bind.clone(), ..other.clone() }
    }
}

impl LimitsFile {
    pub fn concurrency(&self) -> usize {
        self.concurrency.map_or(32, |count| count.get() as usize)
    }

    /// A sub-agent's limits, with its parent's where it has none. A window holds only for the same model.
    pub fn inheriting(self, parent: &Self, is_same_model: bool) -> Self {
        Self {
            turns: self.turns.or(parent.turns),
            timeout: self.timeout.or(parent.timeout),
            tool_timeout: self.tool_timeout.or(parent.tool_timeout),
            attempts: self.attempts.or(parent.attempts),
            tool_attempts: self.tool_attempts.or(parent.tool_attempts),
            max_output_tokens: self.max_output_tokens.or(parent.max_output_tokens),
            context_tokens: self.context_tokens.or(parent.context_tokens.filter(|_| is_same_model)),
            on_tool_error: self.on_tool_error.or(parent.on_tool_error),
            ..self
        }
    }

    pub fn resolve(&self) -> goppi_core::Limits {
        let default = goppi_core::Limits::default();
        goppi_core::Limits {
            turns: self.turns.map_or(default.turns, NonZeroU32::get),
            timeout: self.timeout.map_or(default.timeout, |span| span.0),
            tool_timeout: self.tool_timeout.map_or(default.tool_timeout, |span| span.0),
            attempts: self.attempts.map_or(default.attempts, NonZeroU32::get),
            tool_attempts: self.tool_attempts.map_or(default.tool_attempts, NonZeroU32::get),
            max_output_tokens: self.max_output_tokens.map_or(default.max_output_tokens, NonZeroU32::get),
            context_tokens: self.context_tokens.map(|tokens| tokens.get().into()),
            on_tool_error: match self.on_tool_error {
                Some(OnToolErrorFile::Stop) => goppi_core::OnToolError::Stop,
                Some(OnToolErrorFile::Continue) | None => goppi_core::OnToolError::Continue,
            },
        }
    }
}
