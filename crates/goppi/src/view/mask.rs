//! `[audit] mask`: hiding the values of named fields in what leaves the store.

use std::collections::BTreeSet;

use serde_json::Value;

const HIDDEN: &str = "[masked]";

/// Shorter values turn up in other text by chance.
const SHORTEST_SOUGHT: usize = 4;

/// The fields of goppi's own that hold what a model or a tool wrote.
const FOREIGN: [&str; 2] = ["args", "result"];

/// Its own fields that hold no data, and that readers match on.
const BOOKKEEPING: [&str; 7] = ["time", "event", "args_hash", "outcome", "exit_reason", "id", "state"];

/// Hides the named fields, and remembers their values so as to hide them in other text of the same item.
pub(crate) struct Mask<'a> {
    fields: &'a [String],
    seen: BTreeSet<String>,
}

impl<'a> Mask<'a> {
    pub fn new(fields: &'a [String]) -> Self {
        Self { fields, seen: BTreeSet::new() }
    }

    pub fn is_on(&self) -> bool {
        !self.fields.is_empty()
    }

    fn names(&self, field: &str) -> bool {
        self.fields.iter().any(|name| name.eq_ignore_ascii_case(field))
    }

    /// Remembers the values of the named fields in `data`.
    pub fn learn(&mut self, data: &Value) {
        self.learn_within(data, false);
    }

    fn learn_within(&mut self, value: &Value, is_masked: bool) {
        match value {
            Value::Object(fields) => {
                fields.iter().for_each(|(name, value)| self.learn_within(value, is_masked || self.names(name)))
            }
            Value::Array(values) => values.iter().for_each(|value| self.learn_within(value, is_masked)),
            Value::String(text) if is_masked => drop(self.seen.insert(text.clone())),
            Value::Number(number) if is_masked => drop(self.seen.insert(number.to_string())),
            _ => {}
        }
    }

    /// Masks one of goppi's own objects, such as an audit line.
    pub fn apply(&mut self, record: &mut Value) {
        if self.is_on() {
            self.hide_fields(record, false);
            self.hide_text(record, false);
        }
    }

    fn hide_fields(&mut self, value: &mut Value, is_foreign: bool) {
        match value {
            Value::Array(values) => values.iter_mut().for_each(|value| self.hide_fields(value, is_foreign)),
            Value::Object(fields) => {
                for (name, value) in fields {
                    let turns_foreign = !is_foreign && FOREIGN.contains(&name.as_str());
                    // Text has no fields to tell apart, so all of it goes.
                    if (is_foreign && self.names(name)) || (turns_foreign && value.is_string()) {
                        self.learn_within(value, is_foreign);
                        *value = HIDDEN.into();
                    } else {
                        self.hide_fields(value, is_foreign || turns_foreign);
                    }
                }
            }
            _ => {}
        }
    }

    fn hide_text(&self, value: &mut Value, is_foreign: bool) {
        match value {
            Value::Array(values) => values.iter_mut().for_each(|value| self.hide_text(value, is_foreign)),
            Value::Object(fields) => {
                for (name, value) in
                    fields.iter_mut().filter(|(name, _)| is_foreign || !BOOKKEEPING.contains(&name.as_str()))
                {
                    self.hide_text(value, is_foreign || FOREIGN.contains(&name.as_str()));
                }
            }
            Value::String(text) => {
                // Messages quote JSON, cut short at any point: from a masked field's name on, nothing is safe to show.
                let lower = text.to_ascii_lowercase();
                if let Some(at) = self
                    .fields
                    .iter()
                    .filter_map(|name| lower.find(&format!("\"{}\"", name.to_ascii_lowercase())))
                    .min()
                {
                    text.replace_range(at.., HIDDEN);
                }
                for secret in self.seen.iter().rev().filter(|secret| secret.chars().count() >= SHORTEST_SOUGHT) {
                    if text.contains(secret.as_str()) {
                        *text = text.replace(secret.as_str(), HIDDEN);
                    }
                }
            }
            _ => {}
        }
    }
}
