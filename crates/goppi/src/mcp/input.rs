//! What a server may say while a call runs: a question for a person, and how far it has come.

use std::time::SystemTime;

use super::CallError;
use futures_util::{FutureExt, future::BoxFuture};
use serde_json::{Map, Value, json};

use super::{InputAnswer, InputRequest, output::take_text};

/// Who listens to the server during a call.
#[derive(Clone, Copy, Default)]
pub struct Asking<'a> {
    /// Answers the server's questions. The call's deadline stands still meanwhile. Without it, the answer is `Cancel`.
    pub input: Option<&'a (dyn Fn(InputRequest) -> BoxFuture<'static, InputAnswer> + Send + Sync)>,
    /// Hears how far the call has come.
    pub progress: Option<&'a (dyn Fn(Progress) + Send + Sync)>,
}

/// How a call that its server ends with `input_required` is let go of, and taken up again.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pausing<'a> {
    /// Is given the questions, in place of [`Asking::input`]. The call then ends as lost.
    pub pause: Option<&'a (dyn Fn(Round) + Send + Sync)>,
    /// If set, the call is not made anew, but goes on from here.
    pub earlier: Option<&'a Continuation>,
    /// Is asked once the call's turn has come: until when it may leave, if at all.
    pub clearance: Option<&'a (dyn Fn() -> BoxFuture<'static, Option<SystemTime>> + Send + Sync)>,
}

impl Pausing<'_> {
    /// The time by which the call must have left, if there is one.
    pub async fn clear(&self) -> Result<Option<SystemTime>, CallError> {
        let Some(clearance) = self.clearance else { return Ok(None) };
        clearance().await.map(Some).ok_or_else(|| CallError::not_sent("its item was taken over"))
    }
}

/// What `input_required` holds: the `requestState`, and each question under its key.
pub(crate) struct Round {
    pub state: Option<String>,
    pub questions: Vec<(String, InputRequest)>,
}

/// A [`Round`] with its answers.
pub(crate) struct Continuation {
    pub state: Option<String>,
    pub answers: Vec<(String, InputRequest, InputAnswer)>,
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

/// Reads the parameters of `elicitation/create`.
pub(super) fn read_request(mut params: Value, ambiguous: bool) -> InputRequest {
    InputRequest {
        message: take_text(&mut params, "message").unwrap_or_default(),
        schema: params.get_mut("requestedSchema").map(Value::take).filter(Value::is_object),
        url: take_text(&mut params, "url"),
        ambiguous,
    }
}

/// An answer as the protocol spells it.
pub(super) fn spell(answer: InputAnswer, request: &InputRequest) -> Value {
    match answer {
        InputAnswer::Accept(_) if request.schema.is_none() => json!({ "action": "accept" }),
        InputAnswer::Accept(given) => json!({ "action": "accept", "content": request.with_defaults(given) }),
        InputAnswer::Decline => json!({ "action": "decline" }),
        InputAnswer::Cancel => json!({ "action": "cancel" }),
    }
}

impl Asking<'_> {
    pub(super) fn ask(&self, request: InputRequest) -> BoxFuture<'static, InputAnswer> {
        self.input.map_or_else(|| std::future::ready(InputAnswer::Cancel).boxed(), |input| input(request))
    }
}

impl Round {
    /// Fails if the server needs something other than a person's input.
    pub(super) fn read(mut result: Value) -> Result<Self, String> {
        let asked = if let Value::Object(asked) = result["inputRequests"].take() { asked } else { Map::new() };
        let read = |(key, mut question): (String, Value)| match &question["method"] {
            method if method == "elicitation/create" => Ok((key, read_request(question["params"].take(), false))),
            method => Err(format!("the server needs {method}, which goppi does not offer")),
        };
        let questions = asked.into_iter().map(read).collect::<Result<_, _>>()?;
        Ok(Self { state: take_text(&mut result, "requestState"), questions })
    }
}

impl Continuation {
    /// Adds itself to the parameters of the first request, and gives whether a question was not accepted.
    pub(super) fn add_to(&self, params: &mut Value) -> bool {
        if let Some(state) = &self.state {
            params["requestState"] = state.as_str().into();
        }
        for (key, request, answer) in &self.answers {
            params["inputResponses"][key] = spell(answer.clone(), request);
        }
        self.answers.iter().any(|(_, _, answer)| !matches!(answer, InputAnswer::Accept(_)))
    }
}
