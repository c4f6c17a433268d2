//! What a server may say while a call runs: a question for a person, and how far it has come.

use futures_util::future::BoxFuture;
use serde_json::{Map, Value, json};

use super::output::take_text;

/// Who listens to the server during a call.
#[derive(Clone, Copy, Default)]
pub struct Asking<'a> {
    /// Answers the server's questions. The call's deadline stands still meanwhile. Without it, the answer is `Cancel`.
    pub input: Option<&'a (dyn Fn(InputRequest) -> BoxFuture<'static, InputAnswer> + Send + Sync)>,
    /// Hears how far the call has come.
    pub progress: Option<&'a (dyn Fn(Progress) + Send + Sync)>,
}

/// A server's question for a person: a form to fill in, or a page to visit.
#[derive(Debug, Clone, PartialEq)]
pub struct InputRequest {
    /// The server's words.
    pub message: String,
    /// The JSON Schema of the form.
    pub schema: Option<Value>,
    /// The page.
    pub url: Option<String>,
    /// The question may belong to another call in flight: before 2026-07-28, stdio and legacy SSE do not say which.
    pub ambiguous: bool,
}

/// A person's answer to an [`InputRequest`].
#[derive(Debug, Clone, PartialEq)]
pub enum InputAnswer {
    /// The form's fields as an object. Those left out take the schema's defaults.
    Accept(Value),
    /// The person said no.
    Decline,
    /// Nobody decided.
    Cancel,
}

/// How far a call has come.
#[derive(Debug, Clone, PartialEq, serde::Deserialize)]
pub struct Progress {
    /// The work done, in the server's own unit.
    pub progress: f64,
    /// All the work, if the server knows.
    pub total: Option<f64>,
    /// The server's words.
    pub message: Option<String>,
}

impl InputRequest {
    /// Reads the parameters of `elicitation/create`.
    pub(super) fn read(mut params: Value, ambiguous: bool) -> Self {
        Self {
            message: take_text(&mut params, "message").unwrap_or_default(),
            schema: params.get_mut("requestedSchema").map(Value::take),
            url: take_text(&mut params, "url"),
            ambiguous,
        }
    }
}

impl Asking<'_> {
    /// Puts the question, and gives the answer as the protocol spells it.
    pub(super) fn ask(&self, request: InputRequest) -> BoxFuture<'static, Value> {
        let schema = request.schema.clone();
        let answer = self.input.map(|input| input(request));
        Box::pin(async move {
            match answer {
                Some(answer) => answer.await.into_result(schema.as_ref()),
                None => InputAnswer::Cancel.into_result(None),
            }
        })
    }
}

impl InputAnswer {
    pub(super) fn into_result(self, schema: Option<&Value>) -> Value {
        match (self, schema) {
            (Self::Accept(given), Some(schema)) => {
                let mut content = if let Value::Object(fields) = given { fields } else { Map::new() };
                for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                    if let Some(default) = field.get("default") {
                        content.entry(name).or_insert_with(|| default.clone());
                    }
                }
                json!({ "action": "accept", "content": content })
            }
            (Self::Accept(_), None) => json!({ "action": "accept" }),
            (Self::Decline, _) => json!({ "action": "decline" }),
            (Self::Cancel, _) => json!({ "action": "cancel" }),
        }
    }
}
