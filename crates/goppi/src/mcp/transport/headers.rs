//! The headers that repeat parts of a request from 2026-07-28 on, for gateways that do not read bodies.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use rmcp::transport::common::http_header::{BASE64_HEADER_PREFIX, BASE64_HEADER_SUFFIX, HEADER_MCP_PARAM_PREFIX};
use serde_json::{Map, Value};

const MARK: &str = "x-mcp-header";

/// The arguments that a tool's schema marks with `x-mcp-header`, each with its path.
pub struct ArgumentHeaders(Vec<(HeaderName, Vec<String>)>);

impl ArgumentHeaders {
    /// The specification has a client leave out a tool whose marks are not valid.
    pub fn of(schema: &Value) -> Result<Option<Self>, String> {
        let mut headers = Self(Vec::new());
        headers.collect(schema, &[])?;
        if headers.0.len() != count_marks(schema) {
            return Err(format!("an {MARK} is not on a property reached through `properties` alone"));
        }
        Ok(Some(headers).filter(|headers| !headers.0.is_empty()))
    }

    fn collect(&mut self, schema: &Value, parent: &[String]) -> Result<(), String> {
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let path = [parent, std::slice::from_ref(name)].concat();
            self.collect(property, &path)?;
            let Some(mark) = property.get(MARK) else { continue };
            let header = mark.as_str().filter(|mark| !mark.is_empty());
            let header = header.and_then(|mark| HeaderName::try_from(format!("{HEADER_MCP_PARAM_PREFIX}{mark}")).ok());
            let is_plain = matches!(property["type"].as_str(), Some("string" | "integer" | "boolean"));
            match header.filter(|header| is_plain && self.0.iter().all(|(other, _)| other != header)) {
                Some(header) => self.0.push((header, path)),
                None => return Err(format!("the {MARK} of {name:?} is not valid")),
            }
        }
        Ok(())
    }

    pub fn fill(&self, args: &Map<String, Value>) -> HeaderMap {
        let value_at = |path: &[String]| {
            let (first, rest) = path.split_first()?;
            match rest.iter().try_fold(args.get(first)?, |value, key| value.get(key))? {
                Value::String(text) => encode(text),
                plain @ (Value::Bool(_) | Value::Number(_)) => encode(&plain.to_string()),
                _ => None,
            }
        };
        self.0.iter().filter_map(|(header, path)| Some((header.clone(), value_at(path)?))).collect()
    }
}

/// Counts the marks that are keywords, as opposed to names of properties or parts of sample values.
fn count_marks(schema: &Value) -> usize {
    let in_keyword = |(keyword, value): (&String, &Value)| match (keyword.as_str(), value) {
        (MARK, _) => 1,
        ("const" | "default" | "enum" | "examples", _) => 0,
        ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
            named.values().map(count_marks).sum()
        }
        _ => count_marks(value),
    };
    match schema {
        Value::Object(keywords) => keywords.iter().map(in_keyword).sum(),
        Value::Array(schemas) => schemas.iter().map(count_marks).sum(),
        _ => 0,
    }
}

/// Text as a header's value: as it is where HTTP keeps it so, and in Base64 otherwise.
pub(super) fn encode(text: &str) -> Option<HeaderValue> {
    let looks_encoded = text.starts_with(BASE64_HEADER_PREFIX) && text.ends_with(BASE64_HEADER_SUFFIX);
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text.trim() == text && !looks_encoded {
        return text.parse().ok();
    }
    format!("{BASE64_HEADER_PREFIX}{}{BASE64_HEADER_SUFFIX}", BASE64_STANDARD.encode(text)).parse().ok()
}
