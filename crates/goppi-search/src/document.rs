//! What is searched.

use serde_json::Value;

/// Arguments nested deeper than this say little about what a tool is for.
const MAX_SCHEMA_DEPTH: usize = 4;

/// One thing that a search can find.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Document {
    /// A tool's name, or a file's.
    pub title: String,
    /// The rest, with what matters most first: an embedding model reads only the beginning.
    pub text: String,
}

impl Document {
    /// A tool: its description, then the names and descriptions of its arguments.
    pub fn of_tool(name: &str, description: &str, schema: &Value) -> Self {
        let mut text = description.trim().to_owned();
        add_arguments(schema, MAX_SCHEMA_DEPTH, &mut text);
        Self { title: name.to_owned(), text }
    }
}

fn add_arguments(schema: &Value, depth: usize, text: &mut String) {
    let Some(depth) = depth.checked_sub(1) else { return };
    for (name, argument) in schema["properties"].as_object().into_iter().flatten() {
        text.extend(["\n", name]);
        if let Some(description) = argument["description"].as_str() {
            text.extend([": ", description]);
        }
        add_arguments(argument.get("items").unwrap_or(argument), depth, text);
    }
}
