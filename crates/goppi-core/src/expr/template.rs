//! Templates that make text or JSON. What they insert is never read as a template again.

use std::{collections::BTreeSet, sync::Arc};

use minijinja::{Environment, value::ValueKind};
use serde_json::Value;

use super::{Condition, ExprError, Names, environment, invalid};

const NAME: &str = "template";

/// A template that makes text. Rows and lists are inserted as JSON.
#[derive(Clone)]
pub struct Template {
    source: String,
    environment: Arc<Environment<'static>>,
}

impl Template {
    /// Parses `source`. A null is inserted as nothing.
    pub fn parse(source: &str) -> Result<Self, ExprError> {
        Self::escaped(source, Ok)
    }

    /// Parses a template whose text identifies something, so that a blank or null part is an error.
    pub fn identifying(source: &str) -> Result<Self, ExprError> {
        Self::escaped(source, |part| match part.trim() {
            "" => Err("a value in it is empty".into()),
            part => Ok(part.to_owned()),
        })
    }

    /// Parses `source`, to pass everything it inserts through `escape`.
    pub fn escaped(source: &str, escape: fn(String) -> Result<String, String>) -> Result<Self, ExprError> {
        let mut environment = environment();
        environment.set_formatter(move |output, _, value| {
            let text = match value.kind() {
                ValueKind::Undefined => return Err(minijinja::ErrorKind::UndefinedError.into()),
                ValueKind::None => String::new(),
                ValueKind::Map | ValueKind::Seq | ValueKind::Iterable | ValueKind::Bool => {
                    serde_json::to_string(value).map_err(|error| invalid(error.to_string()))?
                }
                _ => value.to_string(),
            };
            Ok(output.write_str(&escape(text).map_err(invalid)?)?)
        });
        environment.add_template_owned(NAME, source.to_owned())?;
        Ok(Self { source: source.to_owned(), environment: Arc::new(environment) })
    }

    /// Whether `source` has nothing to fill in.
    pub fn is_literal(source: &str) -> bool {
        !source.contains("{{") && !source.contains("{%")
    }

    /// The text it was parsed from.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The names it reads, such as `item.order_id`.
    pub fn reads(&self) -> BTreeSet<String> {
        let template = self.environment.get_template(NAME);
        template.map(|it| it.undeclared_variables(true).into_iter().collect()).unwrap_or_default()
    }

    /// Renders it.
    pub fn render(&self, names: Names<'_>) -> Result<String, ExprError> {
        self.environment.get_template(NAME)?.render(names.to_value()).map_err(|error| {
            match error.range().and_then(|range| self.source.get(range)) {
                Some(part) if error.detail().is_none() => ExprError(format!("{}: `{part}`", error.kind())),
                _ => error.into(),
            }
        })
    }
}

impl std::fmt::Debug for Template {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.source.fmt(f)
    }
}

/// A JSON value whose strings are templates.
#[derive(Debug, Clone)]
pub enum ValueTemplate {
    /// A number, a boolean or null.
    Literal(Value),
    /// A lone `{{ x }}`, which keeps the type of `x`.
    Lone(Condition),
    /// Any other string.
    Text(Template),
    /// An array.
    List(Vec<ValueTemplate>),
    /// An object.
    Fields(Vec<(String, ValueTemplate)>),
}

impl ValueTemplate {
    /// Parses every string in `value`.
    pub fn parse(value: &Value) -> Result<Self, ExprError> {
        Ok(match value {
            Value::String(source) => {
                let template = Template::parse(source)?;
                let inner = source.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
                inner.and_then(|inner| Condition::parse(inner.trim()).ok()).map_or(Self::Text(template), Self::Lone)
            }
            Value::Array(values) => Self::List(values.iter().map(Self::parse).collect::<Result<_, _>>()?),
            Value::Object(fields) => {
                let parsed = fields.iter().map(|(name, value)| Ok((name.clone(), Self::parse(value)?)));
                Self::Fields(parsed.collect::<Result<_, ExprError>>()?)
            }
            literal => Self::Literal(literal.clone()),
        })
    }

    /// The names it reads.
    pub fn reads(&self) -> BTreeSet<String> {
        match self {
            Self::Literal(_) => BTreeSet::new(),
            Self::Lone(expression) => expression.reads(),
            Self::Text(template) => template.reads(),
            Self::List(parts) => parts.iter().flat_map(Self::reads).collect(),
            Self::Fields(parts) => parts.iter().flat_map(|(_, part)| part.reads()).collect(),
        }
    }

    /// Renders it.
    pub fn render(&self, names: Names<'_>) -> Result<Value, ExprError> {
        Ok(match self {
            Self::Literal(value) => value.clone(),
            Self::Lone(expression) => {
                serde_json::to_value(expression.value(names)?).map_err(|error| ExprError(error.to_string()))?
            }
            Self::Text(template) => Value::String(template.render(names)?),
            Self::List(parts) => parts.iter().map(|part| part.render(names)).collect::<Result<_, _>>()?,
            Self::Fields(parts) => Value::Object(Self::render_fields(parts, names)?),
        })
    }

    /// Renders named templates into arguments.
    pub fn render_fields(fields: &[(String, Self)], names: Names<'_>) -> Result<crate::Args, ExprError> {
        fields.iter().map(|(name, part)| Ok((name.clone(), part.render(names)?))).collect()
    }
}
