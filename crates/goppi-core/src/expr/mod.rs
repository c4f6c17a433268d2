//! The templates and conditions of a job file. They are minijinja, made strict: nothing missing or unreadable
//! passes for empty, zero or false.

mod condition;
mod number;
mod template;

use minijinja::{Environment, UndefinedBehavior, value::Serde};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    condition::Condition,
    number::read_number,
    template::{Template, ValueTemplate},
};
use crate::Args;

/// A template or condition that does not parse, or cannot be evaluated.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ExprError(String);

impl From<minijinja::Error> for ExprError {
    fn from(error: minijinja::Error) -> Self {
        Self(match error.detail() {
            Some(detail) => format!("{}: {detail}", error.kind()),
            None => error.kind().to_string(),
        })
    }
}

/// What templates know about an item: `item`, `id` and `run.name`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    /// The item's data: a string or a row.
    pub item: Value,
    /// The item's name.
    pub id: String,
    /// The run's name.
    pub run: String,
}

/// The names that one evaluation sees.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Names<'a> {
    item: &'a Value,
    id: &'a str,
    run: Run<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<&'a Args>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a Value>,
}

#[derive(Debug, Clone, Copy, Serialize)]
struct Run<'a> {
    name: &'a str,
}

impl Scope {
    /// `item`, `id` and `run`.
    pub fn names(&self) -> Names<'_> {
        Names { item: &self.item, id: &self.id, run: Run { name: &self.run }, args: None, result: None }
    }
}

impl<'a> Names<'a> {
    /// Adds `args`.
    pub fn with_args(self, args: &'a Args) -> Self {
        Self { args: Some(args), ..self }
    }

    /// Adds `result`, if there is one.
    pub fn with_result(self, result: Option<&'a Value>) -> Self {
        Self { result, ..self }
    }

    fn to_value(self) -> minijinja::Value {
        minijinja::Value::from(Serde(self))
    }
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| minijinja::AutoEscape::None);
    environment.set_debug(true);
    number::install(&mut environment);
    condition::install(&mut environment);
    environment
}

fn invalid(message: impl Into<String>) -> minijinja::Error {
    minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, message.into())
}

#[cfg(test)]
mod tests;
