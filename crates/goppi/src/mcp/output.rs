//! Turns a server's result into what a model can be shown. A block of an unknown or broken shape is passed on as JSON.

use goppi_core::Image;
use serde_json::Value;

use super::secrets::Secrets;

/// What a tool answered.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ToolOutput {
    /// All that can be put as text: text blocks, links and embedded resources, or else the structured content.
    pub text: String,
    /// The result's `structuredContent`.
    pub structured: Option<Value>,
    /// The pictures in the result.
    pub images: Vec<Image>,
    /// The tool reported a failure, or the server refused the call with a JSON-RPC error.
    pub is_error: bool,
}

impl ToolOutput {
    pub(super) fn error(text: String) -> Self {
        Self { text, is_error: true, ..Self::default() }
    }

    /// Reads the result of `tools/call`.
    pub(super) fn of_call(mut result: Value) -> Self {
        let mut output = Self { is_error: result["isError"] == true, ..Self::default() };
        let blocks = take_list(&mut result, "content");
        let has_text = blocks.iter().any(|block| block["text"].as_str().is_some_and(|text| !text.is_empty()));
        output.structured = result.get_mut("structuredContent").map(Value::take).filter(|value| !value.is_null());
        if let Some(structured) = output.structured.as_ref().filter(|_| !has_text) {
            output.text = structured.to_string();
        }
        blocks.into_iter().for_each(|block| output.add_block(block));
        output
    }

    /// Reads the result of `resources/read`.
    pub(super) fn of_resource(mut result: Value) -> Self {
        let mut output = Self::default();
        take_list(&mut result, "contents").into_iter().for_each(|contents| output.add_contents(contents));
        output
    }

    pub(super) fn without(mut self, secrets: &Secrets) -> Self {
        secrets.hide(&mut self.text);
        self.structured.iter_mut().for_each(|value| secrets.hide_in_json(value));
        self
    }

    fn add_block(&mut self, mut block: Value) {
        if let Some(text) = take_text(&mut block, "text") {
            return self.add_text(text);
        }
        match block["type"].as_str() {
            Some("image" | "audio") => self.add_bytes(block, "data"),
            Some("resource") => self.add_contents(block["resource"].take()),
            Some("resource_link") => {
                let facts = ["uri", "name", "mimeType", "description"].map(|key| block[key].as_str());
                self.add_text(format!("[resource: {}]", facts.into_iter().flatten().collect::<Vec<_>>().join(", ")));
            }
            _ => self.add_text(block.as_str().map_or_else(|| block.to_string(), str::to_owned)),
        }
    }

    fn add_contents(&mut self, mut contents: Value) {
        match take_text(&mut contents, "text") {
            Some(text) => self.add_text(text),
            None => self.add_bytes(contents, "blob"),
        }
    }

    fn add_bytes(&mut self, mut block: Value, key: &str) {
        let media_type = take_text(&mut block, "mimeType").unwrap_or_else(|| "binary".into());
        let base64 = take_text(&mut block, key).unwrap_or_default();
        if media_type.starts_with("image/") && !base64.is_empty() {
            self.images.push(Image { media_type, base64 });
        } else {
            self.add_text(format!("[{media_type} data of about {} bytes, not shown]", base64.len() / 4 * 3));
        }
    }

    fn add_text(&mut self, text: String) {
        if self.text.is_empty() {
            self.text = text;
        } else {
            self.text.push('\n');
            self.text.push_str(&text);
        }
    }
}

pub(super) fn take_text(object: &mut Value, key: &str) -> Option<String> {
    match object.get_mut(key)? {
        Value::String(text) => Some(std::mem::take(text)),
        _ => None,
    }
}

/// Takes a list, reading a lone value as a list of one.
pub(super) fn take_list(object: &mut Value, key: &str) -> Vec<Value> {
    match object.get_mut(key).map(Value::take) {
        Some(Value::Array(items)) => items,
        Some(Value::Null) | None => Vec::new(),
        Some(lone) => vec![lone],
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::mcp::catalog::Catalog;

    /// JSON of any shape, made of the protocol's own words so that it reaches every branch.
    fn jumble() -> impl Strategy<Value = Value> {
        let words = "type|text|image|resource|resource_link|data|name|inputSchema|properties|x-mcp-header|annotations";
        let leaf = prop_oneof![Just(Value::Null), any::<u8>().prop_map(Value::from), words.prop_map(Value::from)];
        leaf.prop_recursive(4, 40, 6, move |inner| {
            let list = prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from);
            prop_oneof![list, prop::collection::vec((words, inner), 0..8).prop_map(Value::from_iter)]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_misshapen_entry_never_costs_its_neighbour(entry in jumble()) {
            let output = ToolOutput::of_call(json!({ "content": [entry, { "type": "text", "text": "kept" }] }));
            prop_assert!(output.text.ends_with("kept"));
            let catalog = Catalog::read(vec![entry, json!({ "name": "kept" })], true);
            prop_assert!(catalog.tools.iter().any(|tool| tool.name == "kept"));
            prop_assert_eq!(catalog.tools.len() + catalog.set_aside.len(), 2);
        }
    }
}
