//! Tool and output schemas as each provider receives them.

use goppi_core::{Setup, ToolSpec};
use goppi_testkit::provider::{Provider, Reply, Request, Wire};
use serde_json::{Value, json};

use crate::model_support::{Client, one_round, test_data, weather};

async fn sent(spec: &str, setup: &Setup) -> Request {
    let provider = Provider::start(|_| Reply::text("{}"));
    Client::new(&provider, spec, json!({}), setup).say("서울").await.unwrap();
    provider.requests().remove(0)
}

async fn sent_parameters(wire: Wire, schemas: &[Value]) -> Vec<Value> {
    let tool = |(nth, schema): (usize, &Value)| ToolSpec {
        deferred: false,
        name: format!("tool_{nth}"),
        description: String::new(),
        schema: schema.clone(),
    };
    let setup = Setup { tools: schemas.iter().enumerate().map(tool).collect(), ..Setup::default() };
    let at = match wire {
        Wire::Responses => "/parameters",
        Wire::Chat => "/function/parameters",
        Wire::Messages => "/input_schema",
    };
    let tools = sent(wire.model(), &setup).await.body["tools"].take();
    tools.as_array().unwrap().iter().map(|tool| tool.pointer(at).unwrap().clone()).collect()
}

fn property_names(schema: &Value) -> Vec<&String> {
    schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys()).collect()
}

fn assert_acceptable(wire: Wire, root: &Value) {
    assert!(root["type"] == "object" && root["properties"].is_object(), "{root}");
    assert!(["anyOf", "oneOf", "allOf", "enum", "not"].iter().all(|keyword| root.get(keyword).is_none()), "{root}");
    let is_plain =
        |name: &&String| name.len() <= 64 && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b));
    assert!(wire != Wire::Messages || property_names(root).iter().all(is_plain), "{root}");
    jsonschema::draft202012::meta::validate(root).unwrap_or_else(|error| panic!("{error}: {root}"));
    let mut open = vec![root];
    while let Some(value) = open.pop() {
        assert!(value.get("$ref").is_none() && (value["type"] != "array" || value["items"].is_object()), "{root}");
        open.extend(value.as_object().into_iter().flat_map(|object| object.values()));
        open.extend(value.as_array().into_iter().flatten());
    }
}

#[tokio::test]
async fn the_tools_of_seventy_real_servers_meet_each_providers_rules() {
    let servers: serde_json::Map<_, _> = serde_json::from_str(&test_data("livemcpbench-tools.json")).unwrap();
    let tools = servers.values().flat_map(|tools| tools.as_array().unwrap());
    let schemas: Vec<_> = tools.map(|tool| tool["inputSchema"].clone()).collect();
    assert_eq!(schemas.len(), 527);
    for wire in Wire::ALL {
        for (given, sent) in schemas.iter().zip(sent_parameters(wire, &schemas).await) {
            assert_acceptable(wire, &sent);
            assert_eq!(property_names(given), property_names(&sent));
        }
    }
}

#[tokio::test]
async fn awkward_schemas_are_rewritten() {
    let (text, number) = (json!({ "type": "string" }), json!({ "type": "number" }));
    let doubling = (0..60).map(|n| {
        let next = json!({ "$ref": format!("#/$defs/d{}", n + 1) });
        (format!("d{n}"), json!({ "type": "object", "properties": { "a": next, "b": next } }))
    });
    let schemas = [
        json!({ "$ref": "#/$defs/a", "$defs": { "a": { "properties": { "me": { "$ref": "#/$defs/a" }, "n": number } } } }),
        json!({ "oneOf": [
            { "properties": { "kind": text, "id": number }, "required": ["kind", "id"] },
            { "properties": { "kind": text, "name": text }, "required": ["kind", "name"] },
        ] }),
        json!({ "properties": { "far": { "$ref": "http://127.0.0.1:9/schema.json" }, "도시": text }, "required": ["도시"] }),
        json!({ "properties": {
            "list": { "type": "array" }, "pair": { "type": "array", "items": [text, number] }, "any": true,
            "old": { "type": "number", "minimum": 0, "exclusiveMinimum": true, "required": true, "description": null },
        } }),
        json!({ "$ref": "#/$defs/d0", "$defs": doubling.collect::<Value>() }),
        json!(null),
    ];
    for wire in Wire::ALL {
        let sent = sent_parameters(wire, &schemas).await;
        sent.iter().for_each(|schema| assert_acceptable(wire, schema));
        assert_eq!(sent[0]["properties"], json!({ "me": {}, "n": number }));
        assert_eq!(sent[1]["properties"], json!({ "kind": text, "id": number, "name": text }));
        assert_eq!(sent[1]["required"], json!(["kind"]));
        assert!(sent[2].to_string().contains("도시"));
        assert!(sent[4].to_string().len() < 200_000);
    }
}

#[tokio::test]
async fn an_output_schema_is_strict_only_where_it_can_be() {
    let properties = json!({ "score": { "type": "integer", "minimum": 1 }, "verdict": { "enum": ["yes", "no"] } });
    let all_required = json!({ "type": "object", "properties": properties, "required": ["score", "verdict"] });
    let optional = json!({ "type": "object", "properties": properties, "required": ["score"] });
    let free_form = json!({ "type": "object", "additionalProperties": { "type": "string" } });
    let list = json!({ "type": "array", "items": { "type": "string" } });
    for (schema, openai_strict, anthropic) in [
        (all_required, json!(true), true),
        (optional, json!(false), true),
        (free_form, json!(false), false),
        (list, json!(null), true),
    ] {
        let setup = Setup { output: Some(schema), ..weather() };
        for (wire, at) in
            Wire::ALL.into_iter().zip(["/text/format", "/response_format/json_schema", "/output_config/format"])
        {
            let request = sent(wire.model(), &setup).await;
            let format = request.body.pointer(at).unwrap_or(&Value::Null);
            assert_eq!(request.tools, ["get_weather"]);
            assert_eq!(request.system.contains("JSON Schema"), format.is_null(), "the model must learn of it somehow");
            if wire == Wire::Messages {
                assert_eq!(!format.is_null(), anthropic, "{format}");
                assert!(format["schema"]["properties"]["score"].get("minimum").is_none());
            } else {
                assert_eq!(format["strict"], openai_strict, "{format}");
                assert!(openai_strict != true || format["schema"]["additionalProperties"] == false);
            }
        }
    }
}

#[tokio::test]
async fn on_ollama_the_output_schema_waits_until_the_tools_are_done() {
    // As on Ollama, an enforced schema leaves no way to call a tool.
    let provider = Provider::start(|request| match request.body.get("response_format") {
        Some(_) => Reply::text(r#"{"city":"서울"}"#),
        None if request.results.is_empty() => Reply::call("get_weather", "{}"),
        None => Reply::text("It is 서울."),
    });
    let setup = Setup { output: Some(weather().tools[0].schema.clone()), ..weather() };
    let client = Client::new(&provider, "ollama:tiny", json!({}), &setup);
    let call = client.say("서울").await.unwrap();
    assert_eq!(call.calls.len(), 1);
    assert_eq!(client.ask(&one_round(&call, "맑음")).await.unwrap().text, r#"{"city":"서울"}"#);
}
