//! A server's request for input, which waits for a person as an approval does.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Event, Schema, ledger::Invocation};

/// A server's question for a person: a form to fill in, or a page to visit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputAnswer {
    /// The form's fields as an object. Those left out take the schema's defaults.
    Accept(Value),
    /// The person said no.
    Decline,
    /// Nobody decided.
    Cancel,
}

impl InputRequest {
    /// `given`, with the form's defaults for the fields that it leaves out.
    pub fn with_defaults(&self, given: Value) -> Value {
        let mut fields = if let Value::Object(fields) = given { fields } else { serde_json::Map::new() };
        for (name, field) in self.schema.iter().filter_map(|schema| schema["properties"].as_object()).flatten() {
            if let Some(default) = field.get("default").filter(|default| !default.is_null()) {
                fields.entry(name).or_insert_with(|| default.clone());
            }
        }
        fields.into()
    }

    /// The answer that accepts with these fields, or what is wrong with them.
    pub fn accept(&self, given: Value) -> Result<InputAnswer, String> {
        let fields = given.as_object().ok_or("it must be a JSON object")?;
        // A misspelt name would let the default stand in silence.
        let is_asked = |name: &str| self.schema.as_ref().is_some_and(|schema| schema["properties"].get(name).is_some());
        if let Some(name) = fields.keys().find(|name| !is_asked(name)) {
            return Err(format!("the server did not ask for {name:?}"));
        }
        let filled = self.with_defaults(given);
        // A form whose schema is itself broken is left for the server to judge.
        self.schema
            .iter()
            .filter_map(|schema| Schema::new(schema).ok())
            .try_for_each(|schema| schema.check(&filled))?;
        Ok(InputAnswer::Accept(filled))
    }
}

/// A request for input, and the call that it came in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Inquiry {
    /// The call.
    pub call: Invocation,
    /// What is asked.
    pub request: InputRequest,
    /// Absent if the call stays open while it waits, so that the question ends with it.
    pub slot: Option<Slot>,
    /// Present if the server has ended the request and takes the answer in a later one. Without it, a read that has a
    /// slot is made again, and is given the answer when it asks the same.
    pub round: Option<Round>,
}

/// Which question of which of the item's calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    /// The call's number.
    pub call: u32,
    /// The question's number. It takes the place of the call's earlier questions from this number on.
    pub number: usize,
}

/// What continues a call that its server has ended with `input_required`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Round {
    /// The server's name for the question.
    pub key: String,
    /// The server's `requestState`.
    pub state: Option<String>,
}

/// How an [`Inquiry`] was closed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Response {
    /// What people call the question.
    pub id: String,
    /// The inquiry's call.
    pub call: Invocation,
    /// The inquiry's slot.
    pub slot: Option<Slot>,
    /// The answer.
    pub answer: InputAnswer,
    /// Who gave it, if a person did.
    pub by: Option<String>,
    /// Their reason, or why it is no longer asked.
    pub why: String,
}

/// The questions that a call has waited for, with their answers.
pub type Inquiries = Vec<(Inquiry, Option<InputAnswer>)>;

impl Inquiry {
    /// The event that closes it.
    pub fn close(&self, id: &str, answer: InputAnswer, by: Option<&str>, why: &str) -> Event {
        let (id, by, why) = (id.to_owned(), by.map(str::to_owned), why.to_owned());
        Event::Answered(Box::new(Response { id, call: self.call.clone(), slot: self.slot, answer, by, why }))
    }
}
