//! What a model is shown of a request's tools, under each vendor's `defer_loading`.

use serde_json::Value;

use super::{
    Wire,
    request::{elements, text},
};

/// What a script calls the client's search tool, which has no name on Responses.
pub(super) const SEARCH: &str = "search_tools";

pub(super) fn name(tool: &Value) -> String {
    if tool["type"] == "tool_search" { SEARCH.to_owned() } else { text(&tool.get("function").unwrap_or(tool)["name"]) }
}

#[derive(Default)]
pub(super) struct View {
    pub callable: Vec<String>,
    /// What is shown before the first message.
    pub shown_bytes: usize,
    /// What is declared but not shown.
    pub hidden_bytes: usize,
    /// What references in the messages expand to.
    pub loaded_bytes: usize,
    pub fault: Option<String>,
}

impl View {
    pub fn of(wire: Wire, tools: &[Value], history: &[Value]) -> Self {
        let mut view = Self::default();
        for tool in tools {
            let bytes = tool.to_string().len();
            let shown = match (tool["defer_loading"] == true, wire) {
                (true, Wire::Messages) => 0,
                (true, Wire::Responses) => name(tool).len() + text(&tool["description"]).len(),
                _ => {
                    view.callable.push(name(tool));
                    bytes
                }
            };
            (view.shown_bytes, view.hidden_bytes) = (view.shown_bytes + shown, view.hidden_bytes + bytes - shown);
        }
        if view.callable.is_empty() && !tools.is_empty() {
            view.fault = Some("tools: at least one tool must not be deferred".into());
        }
        for entry in history {
            view.callable.extend(elements(&entry["tools"]).iter().map(name));
            elements(&entry["content"]).iter().for_each(|block| view.load(tools, block));
        }
        let ids = |kind: &str| -> Vec<_> {
            history.iter().filter(|entry| entry["type"] == kind).map(|entry| &entry["call_id"]).collect()
        };
        let searches = ids("tool_search_call");
        if searches != ids("tool_search_output") || !(searches.is_empty() || has_client_search(tools)) {
            view.fault = Some("input: a tool_search_call needs its tool and its tool_search_output".into());
        }
        view
    }

    /// Takes in the references of a tool's result, or of the provider's own search.
    fn load(&mut self, tools: &[Value], block: &Value) {
        let parts = elements(block["content"].get("tool_references").unwrap_or(&block["content"]));
        let references: Vec<_> = parts.iter().filter(|part| part["type"] == "tool_reference").collect();
        if !references.is_empty() && references.len() < parts.len() {
            self.fault = Some("messages: tool references cannot be mixed with other content".into());
        }
        for reference in references {
            let Some(tool) = tools.iter().find(|tool| tool["name"] == reference["tool_name"]) else {
                self.fault = Some(format!("messages: {reference} names no tool of the request"));
                return;
            };
            self.callable.push(name(tool));
            self.loaded_bytes += tool.to_string().len();
        }
    }
}

pub(super) fn has_client_search(tools: &[Value]) -> bool {
    tools.iter().any(|tool| tool["type"] == "tool_search" && tool["execution"] == "client")
}
