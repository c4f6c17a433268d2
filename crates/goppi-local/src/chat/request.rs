//! The parts of a Chat Completions request that this engine acts on.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::Error;

/// Far more than any context holds. Refusing by size spares tokenizing it.
const MAX_REQUEST_BYTES: usize = 4 << 20;
const MAX_CALLS: usize = 3;

#[derive(Deserialize)]
pub(crate) struct Request {
    pub(crate) messages: Vec<Message>,
    tools: Option<Vec<Wrapped<Tool>>>,
    tool_choice: Option<ToolChoice>,
    parallel_tool_calls: Option<bool>,
    response_format: Option<ResponseFormat>,
    max_tokens: Option<usize>,
    max_completion_tokens: Option<usize>,
}

#[derive(Deserialize)]
pub(crate) struct Message {
    pub(super) role: Role,
    content: Option<Content>,
    tool_calls: Option<Vec<Wrapped<PastCall>>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Role {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "content must be text, since this model takes no images, sound or files")]
enum Content {
    Text(String),
    Parts(Vec<TextPart>),
}

#[derive(Deserialize)]
struct TextPart {
    text: String,
}

#[derive(Deserialize)]
struct Wrapped<T> {
    function: T,
}

#[derive(Deserialize)]
pub(crate) struct Tool {
    pub(crate) name: String,
    pub(super) description: Option<String>,
    pub(super) parameters: Option<Value>,
}

#[derive(Deserialize)]
pub(super) struct PastCall {
    pub(super) name: String,
    pub(super) arguments: String,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "tool_choice must be \"auto\", \"none\", \"required\" or a function")]
enum ToolChoice {
    Mode(Mode),
    Named(Wrapped<Tool>),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Auto,
    None,
    Required,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ResponseFormat {
    Text,
    JsonObject,
    JsonSchema { json_schema: NamedSchema },
}

#[derive(Deserialize)]
struct NamedSchema {
    schema: Option<Value>,
}

/// The calls that the model may make now.
pub(crate) struct Offer<'a> {
    pub(crate) tools: Vec<&'a Tool>,
    pub(crate) required: bool,
    pub(crate) max_calls: usize,
}

impl Request {
    pub(crate) fn parse(body: &[u8], context_tokens: usize) -> Result<Self, Error> {
        if body.len() > MAX_REQUEST_BYTES {
            // An estimate, at the usual four bytes a token.
            return Err(Error::Overflow { prompt_tokens: body.len() / 4, context_tokens });
        }
        let request: Self = serde_json::from_slice(body).map_err(|error| Error::Request(error.to_string()))?;
        if request.messages.is_empty() {
            return Err(Error::Request("it has no messages; send at least one".into()));
        }
        Ok(request)
    }

    /// `None` when it is time to answer.
    pub(crate) fn offer(&self) -> Result<Option<Offer<'_>>, Error> {
        let mut tools: Vec<_> = self.tools.iter().flatten().map(|tool| &tool.function).collect();
        let required = match &self.tool_choice {
            Some(ToolChoice::Mode(Mode::None)) => return Ok(None),
            None | Some(ToolChoice::Mode(Mode::Auto)) => false,
            Some(ToolChoice::Mode(Mode::Required)) => true,
            Some(ToolChoice::Named(named)) => {
                tools.retain(|tool| tool.name == named.function.name);
                true
            }
        };
        if required && tools.is_empty() {
            return Err(Error::Request("tool_choice asks for a tool that is not in tools; add it there".into()));
        }
        let round_is_over = self.messages.last().is_some_and(|message| message.role == Role::Tool);
        let max_calls = if self.parallel_tool_calls == Some(false) { 1 } else { MAX_CALLS };
        Ok((required || !(tools.is_empty() || round_is_over)).then_some(Offer { tools, required, max_calls }))
    }

    pub(super) fn has_results(&self) -> bool {
        self.messages.iter().any(|message| message.role == Role::Tool)
    }

    /// The schema that the answer must fit, if any.
    pub(crate) fn answer_schema(&self) -> Option<Value> {
        match self.response_format.as_ref()? {
            ResponseFormat::Text => None,
            ResponseFormat::JsonSchema { json_schema: NamedSchema { schema: Some(schema) } } => Some(schema.clone()),
            _ => Some(json!({"type": "object"})),
        }
    }

    pub(crate) fn max_tokens(&self) -> Option<usize> {
        self.max_completion_tokens.or(self.max_tokens)
    }
}

impl Message {
    pub(super) fn text(&self) -> String {
        match &self.content {
            None => String::new(),
            Some(Content::Text(text)) => text.clone(),
            Some(Content::Parts(parts)) => parts.iter().map(|part| part.text.as_str()).collect::<Vec<_>>().join("\n"),
        }
    }

    pub(super) fn calls(&self) -> impl Iterator<Item = &PastCall> {
        self.tool_calls.iter().flatten().map(|call| &call.function)
    }
}
