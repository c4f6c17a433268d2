//! The calls that a driver makes side by side, and what comes back from a tool.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use crate::{
    Agent, Aid, Args, Event, Image, Inquiries, Inquiry, ItemId, Millis, Outcome, Returned, State, Target, Task,
    context::CallState, without_code_fence,
};

/// A call that needs no decision from the ledger.
#[derive(Debug)]
pub enum Work {
    /// Make this read.
    Read(Read),
    /// Drive this sub-agent.
    Delegate(Delegation),
}

/// A call that changes nothing.
#[derive(Debug)]
pub struct Read {
    /// The call's number.
    pub call: u32,
    /// The tool.
    pub target: Target,
    /// Its arguments, which fit its schema.
    pub args: Args,
    /// How long to wait for the reply.
    pub timeout: Duration,
    /// How long to wait before sending, when an earlier send got no reply.
    pub pause: Duration,
    /// What its server has asked, and been answered, in earlier sends.
    pub inquiries: Inquiries,
    pub(crate) aid: Option<Aid>,
}

/// A call of a sub-agent, which is an item of its own.
#[derive(Debug)]
pub struct Delegation {
    /// The call's number.
    pub call: u32,
    /// The sub-agent.
    pub agent: Arc<Agent>,
    /// What it is asked.
    pub prompt: String,
}

/// What a tool said.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ToolReply {
    /// The result as text.
    pub text: String,
    /// The result as structured content. Tool search gives the list of the names that it found.
    pub structured: Option<Value>,
    /// Pictures that came with it.
    pub images: Vec<Image>,
    /// Whether the tool reported an error.
    pub is_error: bool,
}

/// Why a tool said nothing.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ToolFault {
    /// The call provably never left.
    #[error("{0}")]
    NotSent(String),
    /// The call may have taken effect.
    #[error("{0}")]
    NoReply(String),
    /// The call was let go of, and goes on once a person has answered these.
    #[error("the server asks for input")]
    Asks(Vec<Inquiry>),
}

impl ToolReply {
    /// What rules know as `result`.
    pub(crate) fn value(&self) -> Value {
        let parsed = serde_json::from_str::<Value>(&self.text).ok();
        match &self.structured {
            // Servers on the Python SDK wrap whatever is not an object; their text has the value itself.
            Some(Value::Object(fields)) if fields.len() == 1 && parsed != self.structured => match fields.get("result")
            {
                Some(Value::String(text)) => parsed.unwrap_or_else(|| text.as_str().into()),
                Some(wrapped) => wrapped.clone(),
                None => Value::Object(fields.clone()),
            },
            Some(structured) => structured.clone(),
            None => parsed.unwrap_or_else(|| self.text.as_str().into()),
        }
    }
}

impl Read {
    /// The event that records how the read went.
    pub fn outcome(&self, result: Result<ToolReply, ToolFault>, ms: Millis) -> Event {
        let ToolReply { text, images, is_error, structured } = match result {
            Ok(reply) => reply,
            Err(fault) => return Event::Lost { call: self.call, message: fault.to_string(), ms },
        };
        let (outcome, found) = match self.aid {
            _ if is_error => (Outcome::Error, None),
            None => (Outcome::Read, None),
            Some(Aid::Skill) => (Outcome::Instructed, None),
            Some(Aid::Search) => (Outcome::Aided, structured.and_then(|names| serde_json::from_value(names).ok())),
        };
        Event::Returned(Returned {
            images,
            ms,
            found: found.unwrap_or_default(),
            ..Returned::new(self.call, outcome, text)
        })
    }
}

impl Delegation {
    /// The sub-agent's own task, as the item `item`. It sees its parent's data, so that `bind` holds for it too.
    pub fn task(&self, parent: &Task, item: ItemId) -> Task {
        let (agent, prompt) = (Arc::clone(&self.agent), self.prompt.clone());
        Task { item, ancestors: parent.lineage(), agent, prompt, ..parent.clone() }
    }

    /// What the parent is told, once the sub-agent has finished: its answer or its failure, and nothing else.
    pub fn outcome(&self, child: &State) -> Option<Event> {
        let ending = child.ending()?;
        let (outcome, text) = match child.answer() {
            Some(answer) if self.agent.output.is_some() => (Outcome::Answered, without_code_fence(answer).to_owned()),
            Some(answer) => (Outcome::Answered, answer.to_owned()),
            None => (Outcome::Error, format!("The agent failed ({}): {}", ending.reason, ending.detail)),
        };
        let wrote = !child.context.written.is_empty() || child.context.calls.iter().any(CallState::wrote);
        Some(Event::Returned(Returned { wrote, ..Returned::new(self.call, outcome, text) }))
    }
}
