//! What a write is: its name, its key and its call.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Change;
use crate::{Args, Event, ItemId, RunId, Target, expr::Scope, json::excerpt};

/// Names a write by the call that asked for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WriteId {
    /// The item that made the call.
    pub item: ItemId,
    /// The call's number.
    pub call: u32,
    /// Whether this is the write that reverses that call's write.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undo: bool,
}

impl WriteId {
    pub(super) fn changed(self, change: Change) -> Event {
        Event::Write { id: self, change }
    }

    /// The events for this write having taken effect, as `change` says. An undo frees its original's key with that.
    pub(super) fn took_effect(self, change: Change) -> Vec<Event> {
        let original = self.undo.then(|| Self { undo: false, ..self }.changed(Change::Undone));
        [self.changed(change)].into_iter().chain(original).collect()
    }
}

/// What makes two writes the same.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    /// The tool.
    pub target: Target,
    /// `=` and the rendered `key`, or `#` and the number of the one item that a keyless write concerns.
    pub value: String,
}

impl Key {
    pub(super) fn named(target: Target, text: &str) -> Self {
        Self { target, value: format!("={text}") }
    }

    pub(super) fn private(target: Target, root: ItemId) -> Self {
        Self { target, value: format!("#{root}") }
    }

    /// The rendered `key`, if the rule has one.
    pub fn text(&self) -> Option<&str> {
        self.value.strip_prefix('=')
    }
}

/// A tool and its arguments.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Invocation {
    /// The tool.
    pub target: Target,
    /// The arguments.
    pub args: Args,
}

impl fmt::Display for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.target.tool, excerpt(&Value::Object(self.args.clone()).to_string(), 1_000))
    }
}

/// All that is known of a write before it is sent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    /// What is sent, apart from the idempotency value.
    pub call: Invocation,
    /// The tool's name as the model knows it.
    pub name: String,
    /// Its key. An undo has its original's.
    pub key: Key,
    /// What it adds towards `max_total`.
    pub amount: Option<f64>,
    /// What templates knew about its item.
    pub scope: Scope,
    /// Its run.
    pub run: RunId,
    /// The plan's item, then each sub-agent down to the one that asked for it.
    pub lineage: Vec<ItemId>,
    /// What the model said alongside the call.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub said: String,
}
