//! What names an item.

use std::collections::BTreeSet;

use goppi_core::expr::{ExprError, Scope, Template};
use serde_json::Value;

use super::normal_name;

const HASH_CHARS: usize = 16;

/// The job file's `id`.
#[derive(Debug)]
pub(crate) enum Identity {
    /// A text names itself, and a row is named by the hash of its cells.
    Content,
    Column(String),
    Template(Template),
}

impl Identity {
    pub fn parse(id: Option<&str>) -> Result<Self, ExprError> {
        Ok(match id {
            None => Self::Content,
            Some(source) if source.contains("{{") || source.contains("{%") => Self::Template(Template::parse(source)?),
            Some(column) => Self::Column(column.to_owned()),
        })
    }

    pub fn reads(&self) -> BTreeSet<String> {
        match self {
            Self::Template(template) => template.reads(),
            Self::Content | Self::Column(_) => BTreeSet::new(),
        }
    }

    pub fn name(&self, scope: &Scope) -> Result<String, String> {
        let name = normal_name(&match self {
            Self::Content => text_of(&scope.item),
            Self::Column(column) => text_of(scope.item.get(column).ok_or(format!("there is no column `{column}`"))?),
            Self::Template(template) => template.render(scope.names()).map_err(|error| error.to_string())?,
        });
        if name.is_empty() { Err("it is empty".into()) } else { Ok(name) }
    }
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        Value::Object(_) | Value::Array(_) => goppi_core::digest_json(value.clone())[..HASH_CHARS].to_owned(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
    }
}
