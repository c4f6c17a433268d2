//! What a script can have the provider say or do.

use std::time::Duration;

use serde_json::{Value, json};

/// The provider's answer to one request.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Reply {
    pub(super) text: Option<String>,
    pub(super) calls: Vec<Call>,
    pub(super) ending: Ending,
    pub(super) reasoning: Option<String>,
    pub(super) is_bound: bool,
    pub(super) hosted_finds: Vec<String>,
    pub(super) usage: Tokens,
    pub(super) delivery: Delivery,
    pub(super) headers: Vec<(String, String)>,
    pub(super) delay: Duration,
}

#[derive(Debug, Clone)]
pub(super) struct Call {
    pub id: Option<String>,
    pub name: String,
    pub args: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Ending {
    #[default]
    Finished,
    Paused,
    CutOff,
    Refused,
    Other(String),
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) enum Tokens {
    /// [`Request::tokens`](super::Request::tokens) in, and 20 out.
    #[default]
    Estimated,
    Exactly {
        input: u64,
        cached: u64,
        output: u64,
    },
    Missing,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Delivery {
    #[default]
    Whole,
    Dropped,
    ErrorAfter200(Value),
    Verbatim {
        status: u16,
        content_type: String,
        body: String,
    },
}

impl Reply {
    /// An answer.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..Self::default() }
    }

    /// One tool call. `args` is a JSON value, or any text, to send broken arguments.
    pub fn call(name: &str, args: impl ToString) -> Self {
        Self::default().and_call(name, args)
    }

    /// The model declines.
    pub fn refusal(text: impl Into<String>) -> Self {
        Self { ending: Ending::Refused, ..Self::text(text) }
    }

    /// An HTTP error with `code` as its type and code, such as `(429, "insufficient_quota", "No credit.")`.
    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self::verbatim(
            status,
            "application/json",
            json!({ "type": "error", "error": error(code, message) }).to_string(),
        )
    }

    /// A 429 that asks for a wait of `seconds`.
    pub fn throttled(seconds: f64) -> Self {
        Self::error(429, "rate_limit_exceeded", "Slow down.").header("retry-after", seconds)
    }

    /// A 200 whose body or stream ends in an error.
    pub fn error_after_200(code: &str, message: &str) -> Self {
        Self { delivery: Delivery::ErrorAfter200(error(code, message)), ..Self::text("Half an ans") }
    }

    /// Exactly this response.
    pub fn verbatim(status: u16, content_type: &str, body: impl Into<String>) -> Self {
        let delivery = Delivery::Verbatim { status, content_type: content_type.to_owned(), body: body.into() };
        Self { delivery, ..Self::default() }
    }

    /// No answer, ever.
    pub fn hang() -> Self {
        Self::default().after(Duration::MAX)
    }

    /// Adds a tool call.
    pub fn and_call(mut self, name: &str, args: impl ToString) -> Self {
        self.calls.push(Call { id: None, name: name.to_owned(), args: args.to_string() });
        self
    }

    /// Gives every call so far this id, in place of a fresh one each.
    pub fn with_call_id(mut self, id: &str) -> Self {
        self.calls.iter_mut().for_each(|call| call.id = Some(id.to_owned()));
        self
    }

    /// The model ran out of output tokens.
    pub fn cut_off(self) -> Self {
        Self { ending: Ending::CutOff, ..self }
    }

    /// The model is not done: commentary on Responses, `pause_turn` on Messages. Chat has no such thing.
    pub fn paused(self) -> Self {
        Self { ending: Ending::Paused, ..self }
    }

    /// The model stopped for this reason, in the provider's words.
    pub fn stop_reason(self, reason: &str) -> Self {
        Self { ending: Ending::Other(reason.to_owned()), ..self }
    }

    /// Adds reasoning that carries `opaque`, which the provider wants back unchanged.
    pub fn with_reasoning(self, opaque: &str) -> Self {
        Self { reasoning: Some(opaque.to_owned()), ..self }
    }

    /// Adds reasoning which, on Messages, is good only after the very same system prompt, tools and messages.
    pub fn with_bound_thinking(self) -> Self {
        Self { is_bound: true, ..self.with_reasoning("opaque") }
    }

    /// On Messages, the provider's own search has first found this deferred tool.
    pub fn after_hosted_search(mut self, tool: &str) -> Self {
        self.hosted_finds.push(tool.to_owned());
        self
    }

    /// Reports these token counts. `cached` is a part of `input`.
    pub fn with_usage(self, input: u64, cached: u64, output: u64) -> Self {
        Self { usage: Tokens::Exactly { input, cached, output }, ..self }
    }

    /// Reports no token counts.
    pub fn without_usage(self) -> Self {
        Self { usage: Tokens::Missing, ..self }
    }

    /// Cuts the connection half way through the body.
    pub fn dropped(self) -> Self {
        Self { delivery: Delivery::Dropped, ..self }
    }

    /// Adds a response header.
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }

    /// Waits before it answers.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }
}

fn error(code: &str, message: &str) -> Value {
    json!({ "type": code, "code": code, "message": message })
}
