//! What a model is told and what it says, in terms that no provider owns.

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use crate::json::is_zero;

/// Everything a model sees before the first message. An item resumes with the one it started with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// The system prompt. May be empty.
    pub skill: String,
    /// The tools on offer.
    pub tools: Vec<ToolSpec>,
    /// The JSON Schema that the answer must fit.
    pub output: Option<Value>,
    /// How the deferred tools are found, if there are any to find.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub search: Option<Search>,
}

impl Setup {
    /// What events know it by: the SHA-256 of its JSON.
    pub fn hash(&self) -> String {
        crate::digest(&serde_json::to_vec(self).unwrap_or_default())
    }
}

/// The name of the tool with which a model finds deferred tools.
pub const SEARCH: &str = "search_tools";

/// Who searches the deferred tools.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Search {
    /// goppi does, through the tool [`SEARCH`].
    Own,
    /// Anthropic does, by regular expression.
    AnthropicRegex,
    /// Anthropic does, by BM25.
    AnthropicBm25,
}

/// A tool as it is offered to the model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    /// 1 to 64 letters, digits, `_` or `-`; unique within a [`Setup`].
    pub name: String,
    /// What the tool does.
    pub description: String,
    /// The JSON Schema of its arguments as its server gave it, less those that goppi fills in.
    pub schema: Value,
    /// Whether the model sees it only once it has been found.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deferred: bool,
}

impl ToolSpec {
    /// About how many bytes of a request it takes.
    pub fn bytes(&self) -> u64 {
        (self.name.len() + self.description.len() + self.schema.to_string().len() + 60) as u64
    }
}

/// One entry of a conversation.
#[derive(Debug, Clone)]
pub enum Message {
    /// The prompt, or a correction from the harness.
    User(String),
    /// What the model said.
    Assistant(Reply),
    /// One result for each call of the reply before it, in the order of the calls.
    Results(Vec<ToolResult>),
}

/// A model's reply: the provider's own bytes, and the view of them that the loop needs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reply {
    /// The model that was asked, as in `openai:gpt-5.4-mini`. Only that model is sent `raw` again.
    pub model: String,
    /// What the provider wants back unchanged on the next turn, reasoning and signatures included.
    pub raw: Box<RawValue>,
    /// The visible text.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// The tool calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    /// Why the model stopped.
    pub stop: Stop,
    /// The tokens that the provider counted.
    pub usage: Usage,
    /// What the call cost; `None` when the price or the usage is unknown.
    pub cost_usd: Option<f64>,
}

/// A tool call that a model asked for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// The provider's name for this call, which its result must carry.
    pub id: String,
    /// The tool's name as offered.
    pub name: String,
    /// The arguments as the model wrote them, which may be blank or broken JSON.
    pub args: String,
}

/// Why a model stopped.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// It ended its turn, with an answer or with tool calls.
    Finished,
    /// It is not done, and goes on when it is sent its own reply.
    Paused,
    /// It ran out of output tokens or context.
    CutOff,
    /// It, or the provider's filter, declined.
    Refused,
    /// Any other reason, in the provider's words. Such a reply counts as unfinished.
    Other(String),
}

/// Token counts of one call or of many.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// All input tokens, the cached ones included.
    pub input: u64,
    /// All output tokens, reasoning included.
    pub output: u64,
    /// The part of `input` that was read from the provider's cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_read: u64,
    /// The part of `input` that was written to the provider's cache.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cache_write: u64,
}

/// What the model is told about one of its calls.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ToolResult {
    /// The [`Call::id`] that this answers.
    pub call_id: String,
    /// The result, or what went wrong.
    pub text: String,
    /// Pictures that came with it.
    pub images: Vec<Image>,
    /// Whether the call did not do what was asked.
    pub is_error: bool,
    /// The deferred tools that it puts on offer.
    pub found: Vec<String>,
}

/// A picture in a tool's result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// Such as `image/png`.
    pub media_type: String,
    /// The bytes, in standard Base64.
    pub base64: String,
}
