//! What each item came to, for the export and the summary.

use std::collections::HashMap;

use goppi_core::{Ending, Event, ItemId, Millis, State, without_code_fence};
use serde_json::Value;

use crate::{
    Spending,
    store::{Log, StoreError},
};

/// What one item came to.
#[derive(Default)]
pub(crate) struct Outcome {
    /// Text, or the JSON that fits `output`.
    pub answer: Option<Value>,
    pub ending: Option<Ending>,
    pub finished_at: Option<Millis>,
    /// With that of its sub-agents.
    pub usage: Spending,
    /// The time spent in its model calls and tool calls.
    pub worked_ms: Millis,
}

/// Reads outcomes from the log. An answer is JSON if `output` applied when it was given, whatever the job says today.
pub(crate) struct Results<'a> {
    log: &'a Log<'a>,
    /// By the hash of a setup.
    has_output: HashMap<String, bool>,
}

impl<'a> Results<'a> {
    pub fn new(log: &'a Log<'a>) -> Self {
        Self { log, has_output: HashMap::new() }
    }

    pub fn of(&mut self, item: ItemId) -> Result<Outcome, StoreError> {
        let (mut state, mut outcome) = (State::default(), Outcome::default());
        for stored in self.log.events_of(item)? {
            let event = stored.event()?;
            if matches!(event, Event::Finished(_)) {
                outcome.finished_at = Some(stored.at);
            }
            outcome.count(&event);
            state.apply(stored.at, event);
        }
        let worked_ms = outcome.worked_ms;
        for sub_agent in self.log.children_of(item)? {
            for stored in self.log.events_of(sub_agent)? {
                outcome.count(&stored.event()?);
            }
        }
        let answer = state.answer().map(|text| self.answer(state.setup(), text)).transpose()?;
        let ending = state.ending().cloned();
        let finished_at = outcome.finished_at.filter(|_| ending.is_some());
        Ok(Outcome { answer, ending, finished_at, worked_ms, ..outcome })
    }

    fn answer(&mut self, setup: &str, text: &str) -> Result<Value, StoreError> {
        if !self.has_output.contains_key(setup) {
            self.has_output.insert(setup.to_owned(), self.log.setup(setup)?.output.is_some());
        }
        let json = self.has_output[setup].then(|| serde_json::from_str(without_code_fence(text)).ok());
        Ok(json.flatten().unwrap_or_else(|| text.into()))
    }
}

impl Outcome {
    fn count(&mut self, event: &Event) {
        event.reply().into_iter().for_each(|reply| self.usage.add_call(reply.usage, reply.cost_usd));
        let ms = match event {
            Event::Replied { ms, .. } => *ms,
            Event::Returned(returned) => returned.ms,
            Event::Lost { ms, .. } => *ms,
            _ => 0,
        };
        self.worked_ms = self.worked_ms.saturating_add(ms);
    }
}
