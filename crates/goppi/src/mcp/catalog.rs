//! What a server offers. Entries are read one by one, so that a malformed one costs only itself.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::output::take_text;
use super::transport::ArgumentHeaders;

/// A tool as its server describes it.
#[derive(Debug, Clone, PartialEq)]
pub struct RemoteTool {
    /// Unique on its server.
    pub name: String,
    /// Empty when the server gives none.
    pub description: String,
    /// The JSON Schema of the arguments.
    pub schema: Value,
    /// The `readOnlyHint` annotation.
    pub read_only: Option<bool>,
    /// The `destructiveHint` annotation.
    pub destructive: Option<bool>,
}

/// A resource as its server describes it.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Resource {
    /// What [`Server::read_resource`](super::Server::read_resource) takes.
    pub uri: String,
    /// Empty when the server gives none.
    pub name: String,
    /// Empty when the server gives none.
    pub description: String,
    /// Such as `text/markdown`.
    pub media_type: Option<String>,
}

impl Resource {
    pub(super) fn read(mut entry: Value) -> Option<Self> {
        Some(Self {
            uri: take_text(&mut entry, "uri")?,
            name: take_text(&mut entry, "name").unwrap_or_default(),
            description: take_text(&mut entry, "description").unwrap_or_default(),
            media_type: take_text(&mut entry, "mimeType"),
        })
    }
}

/// One reading of a server's tool list.
#[derive(Default)]
pub(super) struct Catalog {
    pub tools: Arc<[RemoteTool]>,
    /// Why each unusable entry was left out.
    pub set_aside: Vec<String>,
    /// By tool name, for the tools that want arguments copied into headers.
    pub headers: HashMap<String, ArgumentHeaders>,
}

impl Catalog {
    pub fn read(entries: Vec<Value>, sends_headers: bool) -> Self {
        let (mut catalog, mut tools, mut names) = (Self::default(), Vec::new(), HashSet::new());
        for (index, mut entry) in entries.into_iter().enumerate() {
            let Some(name) = take_text(&mut entry, "name").filter(|name| !name.is_empty()) else {
                catalog.set_aside.push(format!("tool number {} has no name", index + 1));
                continue;
            };
            let tool = if names.insert(name.clone()) {
                catalog.read_tool(&name, entry, sends_headers)
            } else {
                Err("an earlier tool has the same name".into())
            };
            match tool {
                Ok(tool) => tools.push(tool),
                Err(reason) => catalog.set_aside.push(format!("{name:?}: {reason}")),
            }
        }
        Self { tools: tools.into(), ..catalog }
    }

    fn read_tool(&mut self, name: &str, mut entry: Value, sends_headers: bool) -> Result<RemoteTool, String> {
        let schema = match entry["inputSchema"].take() {
            Value::Null => json!({ "type": "object" }),
            schema @ Value::Object(_) => schema,
            _ => return Err("its inputSchema is not an object".into()),
        };
        if sends_headers && let Some(headers) = ArgumentHeaders::of(&schema)? {
            self.headers.insert(name.to_owned(), headers);
        }
        Ok(RemoteTool {
            name: name.to_owned(),
            description: take_text(&mut entry, "description").unwrap_or_default(),
            schema,
            read_only: entry["annotations"]["readOnlyHint"].as_bool(),
            destructive: entry["annotations"]["destructiveHint"].as_bool(),
        })
    }
}
