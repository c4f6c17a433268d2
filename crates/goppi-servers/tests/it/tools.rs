//! What every server says about itself and its tools.

use goppi_servers::Builtin;
use goppi_testkit::open_meteo::OpenMeteo;
use rmcp::model::CallToolRequestParams;
use serde_json::{Value, json};

use crate::support::{Client, assert_says, settings};

#[test]
fn names_round_trip_and_a_wrong_one_lists_them() {
    assert_eq!(Builtin::ALL.map(|server| server.to_string().parse::<Builtin>().unwrap()), Builtin::ALL);
    assert_says("shop".parse::<Builtin>().unwrap_err(), "weather, orders, notes, travel");
}

#[tokio::test]
async fn tools_are_annotated_and_have_plain_schemas() {
    let (folder, stand_in) = (tempfile::tempdir().unwrap(), OpenMeteo::start().unwrap());
    let mut settings = settings(folder.path(), &[]);
    settings.vars = stand_in.env();
    let mut writes = Vec::new();
    for builtin in Builtin::ALL {
        for tool in Client::open(builtin, &settings).await.tools {
            for schema in [tool.input_schema, tool.output_schema.unwrap()] {
                let schema = Value::Object((*schema).clone());
                assert!(jsonschema::meta::is_valid(&schema) && schema["properties"].is_object(), "{schema}");
                assert!(!schema.to_string().contains("$ref") && !schema.to_string().contains("\"format\""), "{schema}");
            }
            let hints = tool.annotations.unwrap();
            assert_eq!(hints.open_world_hint, Some(builtin == Builtin::Weather));
            if hints.read_only_hint != Some(true) {
                writes.push((tool.name, hints.is_idempotent()));
            }
        }
    }
    let expected = [("request_refund", false), ("cancel_refund", false), ("save_note", true), ("delete_note", true)];
    assert_eq!(writes, expected.map(|(name, idempotent)| (name.into(), idempotent)));
}

#[tokio::test]
async fn wrong_arguments_go_to_the_model_and_a_wrong_tool_to_the_client() {
    let folder = tempfile::tempdir().unwrap();
    let notes = Client::open(Builtin::Notes, &settings(folder.path(), &[])).await;
    assert_says(notes.call("add", json!({ "a": 1 })).await.unwrap_err(), "missing field `b`");
    assert_says(notes.call("add", json!({ "a": 1, "b": "two" })).await.unwrap_err(), "b: invalid type");
    assert_says(notes.peer.call_tool(CallToolRequestParams::new("sum")).await.unwrap_err(), "the tools are add,");
}
