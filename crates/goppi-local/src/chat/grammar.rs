//! The grammars that hold each phase to a reply that can be used.

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::TokEnv;
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};

use super::figures::Figures;
use super::request::{Offer, Request, Tool};
use super::{CALLS_CLOSE, CALLS_OPEN};
use crate::Error;
use crate::error::first_line;
use crate::vocabulary::{Turn, Vocabulary};

pub(crate) struct Grammars(ParserFactory);

impl Grammars {
    pub(crate) fn new(vocabulary: Arc<Vocabulary>) -> Result<Self, Error> {
        let vocabulary: TokEnv = vocabulary;
        let mut factory = ParserFactory::new_simple(&vocabulary).map_err(|e| Error::Inference(first_line(&e)))?;
        factory.quiet();
        Ok(Self(factory))
    }

    /// A list of calls, each to a tool on offer and with arguments that fit its schema.
    pub(crate) fn calls(&self, offer: &Offer) -> Result<Matcher, Error> {
        let mut lark = format!(
            "start: {} (call (\", \" call){{0,{}}}){} {}\ncall: {}\n",
            json!(format!("{CALLS_OPEN}[")),
            offer.max_calls - 1,
            if offer.required { "" } else { "?" },
            json!(format!("]{CALLS_CLOSE}")),
            (0..offer.tools.len()).map(|index| format!("call_{index}")).collect::<Vec<_>>().join(" | "),
        );
        for (index, tool) in offer.tools.iter().enumerate() {
            let opening = json!(format!("{{\"name\": {}, \"arguments\": ", json!(tool.name)));
            lark += &format!("call_{index}: {opening} arguments_{index} \"}}\"\n");
            lark += &format!("arguments_{index}: %json {}\n", arguments_schema(tool));
        }
        self.compile(TopLevelGrammar::from_lark(lark)).map_err(|cause| {
            let fault = |tool: &Tool| self.compile(TopLevelGrammar::from_json_schema(arguments_schema(tool))).err();
            match offer.tools.iter().find_map(|tool| Some((&tool.name, fault(tool)?))) {
                Some((name, cause)) => unenforceable(&format!("the schema of the tool {name:?}"), &cause),
                None => unenforceable("the list of tools", &cause),
            }
        })
    }

    /// JSON that fits the request's schema, or else text that is not blank.
    pub(crate) fn answer(&self, request: &Request, prompt: &[Turn]) -> Result<Matcher, Error> {
        if let Some(schema) = request.answer_schema() {
            let grammar = TopLevelGrammar::from_json_schema(tightened(schema));
            return self.compile(grammar).map_err(|cause| unenforceable("the schema of the answer", &cause));
        }
        let mut lark = String::from("start: TEXT\nTEXT: /\\S(?s:.*)/");
        if request.has_results() {
            lark += &format!(" & /{}/", Figures::of(prompt).pattern());
        }
        self.compile(TopLevelGrammar::from_lark(lark)).map_err(Error::Inference)
    }

    fn compile(&self, grammar: TopLevelGrammar) -> Result<Matcher, String> {
        let matcher = Matcher::new(self.0.create_parser(grammar));
        matcher.get_error().map_or(Ok(matcher), |cause| Err(first_line(&cause)))
    }
}

fn arguments_schema(tool: &Tool) -> Value {
    let mut schema = tool.parameters.clone().filter(Value::is_object).unwrap_or_else(|| json!({"properties": {}}));
    schema["type"] = json!("object");
    tightened(schema)
}

/// Leaves a small model no room to invent keys or to pad with white space.
fn tightened(mut schema: Value) -> Value {
    if let Some(keywords) = schema.as_object_mut() {
        if lists_every_key(keywords) {
            keywords.entry("additionalProperties").or_insert(json!(false));
        }
        // Keywords that a grammar cannot express are left to the caller's own validation.
        let options = json!({
            "whitespace_flexible": false, "item_separator": ", ", "key_separator": ": ",
            "lenient": true, "coerce_one_of": true,
        });
        keywords.insert("x-guidance".into(), options);
    }
    schema
}

fn lists_every_key(schema: &serde_json::Map<String, Value>) -> bool {
    let Some(Value::Object(listed)) = schema.get("properties") else { return false };
    let mut required = schema.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    required.all(|key| listed.contains_key(key))
        && !["$ref", "allOf", "anyOf", "oneOf", "minProperties"].iter().any(|keyword| schema.contains_key(*keyword))
}

fn unenforceable(what: &str, cause: &str) -> Error {
    Error::Request(format!("{what} cannot be enforced ({cause}); simplify it or use another model"))
}
