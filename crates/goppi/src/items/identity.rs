//! What names an item.

use std::{borrow::Cow, collections::BTreeSet};

use goppi_core::expr::{ExprError, Scope, Template};
use serde_json::Value;

use super::{columns::fold, normal_name};

const HASH_CHARS: usize = 16;

/// The job file's `id`.
#[derive(Debug)]
pub(crate) enum Identity {
    /// A text names itself, and a row is named by the hash of its cells.
    Content,
    /// By its folded name.
    Column(String),
    Template(Template),
}

impl Identity {
    pub fn parse(id: Option<&str>) -> Result<Self, ExprError> {
        Ok(match id {
            None => Self::Content,
            Some(column) if Template::is_literal(column) => Self::Column(fold(column).into_owned()),
            Some(source) => Self::Template(Template::parse(source)?),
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
            Self::Column(column) => {
                let mut fields = scope.item.as_object().into_iter().flatten();
                let cell = scope.item.get(column).or_else(|| Some(fields.find(|(key, _)| fold(key) == *column)?.1));
                text_of(cell.ok_or_else(|| format!("there is no column `{column}`"))?)
            }
            Self::Template(template) => template.render(scope.names()).map_err(|error| error.to_string())?,
        });
        if name.is_empty() { Err("it is empty".into()) } else { Ok(name) }
    }
}

fn text_of(value: &Value) -> String {
    match value {
        Value::Object(_) | Value::Array(_) => goppi_core::digest(content(value).as_bytes())[..HASH_CHARS].to_owned(),
        _ => cell_text(value).into_owned(),
    }
}

/// A value as a table's cell has it.
pub(crate) fn cell_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Null => "".into(),
        _ => value.to_string().into(),
    }
}

/// Whether two inputs are the same item, however their files order and spell their columns.
pub(crate) fn is_same_content(a: &Value, b: &Value) -> bool {
    content(a) == content(b)
}

/// Ids are made from this text, so a change to it would run every such item again.
fn content(value: &Value) -> String {
    fn sorted_text(value: &Value) -> Cow<'_, str> {
        if !value.is_object() && !value.is_array() {
            return cell_text(value);
        }
        let mut sorted = value.clone();
        sorted.sort_all_objects();
        sorted.to_string().into()
    }
    let Value::Object(fields) = value else { return sorted_text(value).into_owned() };
    let mut cells: Vec<_> = fields.iter().map(|(key, value)| (fold(key), sorted_text(value))).collect();
    cells.retain(|(_, text)| !text.is_empty());
    cells.sort_unstable();
    serde_json::to_string(&cells).unwrap_or_default()
}
