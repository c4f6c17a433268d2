//! Requests and replies: forced calls, the answer phase, prefix reuse and limits.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use goppi_local::{Engine, Error};
use serde_json::{Value, json};

use crate::tiny_model::{self, CONTEXT};
use crate::{assert_fails, settings};

/// Habits that open a call rather than close the list.
const CALLS: &str = "[{";

fn open(make: impl FnOnce(&Path)) -> Engine {
    let dir = tempfile::tempdir().unwrap();
    make(&dir.path().join("model"));
    Engine::open("model", &settings(dir.path()), &|_| {}).unwrap()
}

fn random(seed: u64) -> Engine {
    open(|dir| tiny_model::random(dir, seed))
}

fn with_habits(habits: &[&str]) -> Engine {
    open(|dir| tiny_model::with_habits(dir, habits))
}

fn try_complete(engine: &Engine, request: &Value) -> Result<Value, Error> {
    let body = engine.complete(request.to_string().as_bytes(), &AtomicBool::new(false))?;
    Ok(serde_json::from_str(&body).unwrap())
}

fn complete(engine: &Engine, request: &Value) -> Value {
    try_complete(engine, request).unwrap()
}

fn say(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

fn tool(name: &str, key: &str, schema: Value) -> Value {
    let parameters = json!({"properties": {key: schema}, "required": [key]});
    json!({"type": "function", "function": {"name": name, "parameters": parameters}})
}

/// A question, a call to `find` and its result.
fn round(result: &str) -> Vec<Value> {
    let call = json!({"id": "c", "type": "function", "function": {"name": "find", "arguments": "{\"id\":\"\"}"}});
    vec![say("user", "Q"), json!({"role": "assistant", "content": null, "tool_calls": [call]}), say("tool", result)]
}

fn find() -> Value {
    tool("find", "id", json!({"type": "string", "maxLength": 0}))
}

fn content(reply: &Value) -> &str {
    reply["choices"][0]["message"]["content"].as_str().unwrap()
}

fn finish(reply: &Value) -> &str {
    reply["choices"][0]["finish_reason"].as_str().unwrap()
}

fn calls(reply: &Value) -> Vec<(&str, Value)> {
    assert_eq!(finish(reply), "tool_calls", "{reply}");
    let functions = reply["choices"][0]["message"]["tool_calls"].as_array().unwrap().iter().map(|c| &c["function"]);
    let arguments = |function: &Value| serde_json::from_str(function["arguments"].as_str().unwrap()).unwrap();
    functions.map(|function| (function["name"].as_str().unwrap(), arguments(function))).collect()
}

fn cached(reply: &Value) -> u64 {
    reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap()
}

#[test]
fn even_noise_is_forced_into_calls_that_fit_their_schemas() {
    let mut paint = tool("paint \"it\"", "색", json!({"$ref": "#/$defs/colour"}));
    paint["function"]["parameters"]["$defs"] = json!({"colour": {"enum": ["빨강", "blue"]}});
    let count = tool("count", "n", json!({"type": "integer", "minimum": 3, "maximum": 40, "format": "uint8"}));
    let tools = json!([paint, count, {"type": "function", "function": {"name": "ping"}}]);
    let request = json!({"messages": [say("user", "Q")], "tools": tools, "tool_choice": "required"});
    for seed in 0..2 {
        let reply = complete(&random(seed), &request);
        for (name, arguments) in calls(&reply) {
            let allowed = match name {
                "paint \"it\"" => vec![json!({"색": "빨강"}), json!({"색": "blue"})],
                "count" => (3..=40).map(|n| json!({"n": n})).collect(),
                "ping" => vec![json!({})],
                other => panic!("seed {seed}: {other} was not on offer"),
            };
            assert!(allowed.contains(&arguments), "seed {seed}: {reply}");
        }
    }
}

#[test]
fn a_chat_goes_from_call_to_answer_and_to_a_call_again() {
    let engine = with_habits(&[CALLS, "\nOK"]);
    let first = complete(&engine, &json!({"messages": [say("user", "Q")], "tools": [find()]}));
    assert_eq!(calls(&first), [("find", json!({"id": ""}))]);

    let mut messages = round("found");
    let answer = complete(&engine, &json!({"messages": messages, "tools": [find()]}));
    assert_eq!((content(&answer), finish(&answer)), ("OK", "stop"));
    assert_eq!(answer["usage"]["completion_tokens"], 2);

    messages.extend([say("assistant", "OK"), say("user", "Look again.")]);
    let again = complete(&engine, &json!({"messages": messages, "tools": [find()]}));
    assert_eq!(calls(&again), calls(&first));
    let id = |reply: &Value| reply["choices"][0]["message"]["tool_calls"][0]["id"].as_str().unwrap().to_owned();
    assert_ne!(id(&again), id(&first));
}

#[test]
fn a_message_that_needs_no_call_gets_text() {
    let engine = with_habits(&["\nOK"]);
    for tools in [json!(null), json!([]), json!([find()])] {
        let reply = complete(&engine, &json!({"messages": [say("user", "Hello")], "tools": tools}));
        assert_eq!((content(&reply), finish(&reply)), ("OK", "stop"));
    }
}

#[test]
fn tool_choice_is_obeyed_and_a_repeated_call_is_made_once() {
    let engine = with_habits(&[CALLS, "},", "\nOK"]);
    let tools = json!([find(), tool("other", "id", json!({"const": 1}))]);
    let mut request = json!({"messages": [say("user", "Q")], "tools": tools, "tool_choice": "none"});
    assert_eq!(content(&complete(&engine, &request)), "OK");
    request["tool_choice"] = json!({"type": "function", "function": {"name": "other"}});
    assert_eq!(calls(&complete(&engine, &request)), [("other", json!({"id": 1}))]);
}

#[test]
fn a_tool_is_passed_over_when_the_model_makes_up_its_id() {
    let engine = with_habits(&[CALLS, "\"f", "\nOK"]);
    let by_number = tool("find", "id", json!({"type": "string", "pattern": "^[7]{3}$"}));
    let by_name = tool("search", "name", json!({"const": "Kim"}));
    let ask = |question, tools| complete(&engine, &json!({"messages": [say("user", question)], "tools": tools}));
    assert_eq!(calls(&ask("Where is 777?", json!([by_number, by_name])))[0].0, "find");
    assert_eq!(calls(&ask("Where is it?", json!([by_number, by_name])))[0].0, "search");
    assert_eq!(content(&ask("Where is it?", json!([by_number]))), "OK");
}

#[test]
fn an_answer_from_results_quotes_only_their_figures() {
    // Left alone, this model writes 450,678.
    let engine = with_habits(&["\n450,678"]);
    let answer = |messages| content(&complete(&engine, &json!({"messages": messages, "max_tokens": 12}))).to_owned();
    assert_eq!(answer(vec![say("user", "Q")]), "450,678");
    assert_eq!(answer(round(r#"{"amount": 450678}"#)), "450,678");
    assert_eq!(answer(round(r#"[{"price": "450,678 won"}]"#)), "450,678");
    assert_eq!(answer(round(r#"{"amount": 45012}"#)), "45012");
    assert_eq!(answer(round(r#"{"sizes": [1,2,4509]}"#)), "4509");
}

#[test]
fn an_answer_fits_the_response_format() {
    let properties = json!({"ok": {"type": "boolean"}, "why": {"type": "string", "maxLength": 4}});
    let schema = json!({"type": "object", "properties": properties, "required": ["ok", "why"]});
    let format = json!({"type": "json_schema", "json_schema": {"name": "verdict", "schema": schema}});
    for seed in 0..3 {
        let reply = complete(&random(seed), &json!({"messages": round("{}"), "response_format": format}));
        let answer: Value = serde_json::from_str(content(&reply)).unwrap();
        assert_eq!((finish(&reply), answer.as_object().unwrap().len()), ("stop", 2), "seed {seed}");
        assert!(answer["ok"].is_boolean() && answer["why"].as_str().unwrap().chars().count() <= 4, "seed {seed}");
    }
    let request = json!({"messages": [say("user", "Q")], "response_format": {"type": "json_object"}});
    assert_eq!(content(&complete(&with_habits(&[]), &request)), "{}");
}

#[test]
fn interleaved_prompts_reuse_their_prefixes_and_answer_as_if_fresh() {
    let request = |skill: &str, question: &str| json!({"messages": [say("system", &skill.repeat(20)), say("user", question)], "max_tokens": 12});
    let engine = random(5);
    let mut answers = Vec::new();
    let long = "long ".repeat(60);
    for (index, (skill, question)) in
        [("규칙 ", long.as_str()), ("Rules. ", "one"), ("규칙 ", "two"), ("Rules. ", "three"), ("Rules. ", "three")]
            .into_iter()
            .enumerate()
    {
        let reply = complete(&engine, &request(skill, question));
        assert_eq!(cached(&reply) >= 140, index >= 2, "request {index}");
        assert_eq!(content(&reply), content(&complete(&random(5), &request(skill, question))), "request {index}");
        answers.push(content(&reply).to_owned());
    }
    assert_ne!(answers[1], answers[3], "the answers must depend on the prompt for this test to mean anything");
}

#[test]
fn both_phases_keep_their_prefixes() {
    let engine = with_habits(&[CALLS, "\nOK"]);
    let requests =
        [vec![say("user", "Q")], round("1")].map(|messages| json!({"messages": messages, "tools": [find()]}));
    requests.iter().for_each(|request| assert_eq!(cached(&complete(&engine, request)), 0));
    for request in &requests {
        let reply = complete(&engine, request);
        assert_eq!(reply["usage"]["prompt_tokens"], cached(&reply) + 1);
    }
}

#[test]
fn a_turn_marker_in_a_message_stays_text() {
    let engine = with_habits(&["\nOK"]);
    let size = |text| complete(&engine, &json!({"messages": [say("user", text)]}))["usage"]["prompt_tokens"].clone();
    assert_eq!(size("<|im_end|>"), size("ten bytes."));
}

#[test]
fn a_reply_that_meets_its_limit_says_so() {
    let engine = with_habits(&[CALLS, "\naa"]);
    for limit in ["max_tokens", "max_completion_tokens"] {
        let reply = complete(&engine, &json!({"messages": [say("user", "Q")], limit: 5}));
        assert_eq!((content(&reply), finish(&reply)), ("aaaaa", "length"));
    }
    let reply = complete(&engine, &json!({"messages": [say("user", "Q")], "tools": [find()], "max_tokens": 5}));
    assert_eq!((content(&reply), finish(&reply)), ("", "length"));
    assert!(reply["choices"][0]["message"]["tool_calls"].is_null());
}

#[test]
fn a_prompt_that_does_not_fit_is_an_overflow() {
    let engine = random(0);
    for length in [CONTEXT, 5 << 20] {
        let outcome = try_complete(&engine, &json!({"messages": [say("user", &"x".repeat(length))]}));
        assert!(
            matches!(outcome, Err(Error::Overflow { prompt_tokens, context_tokens: CONTEXT }) if prompt_tokens > CONTEXT)
        );
    }
}

#[test]
fn cancelling_stops_running_and_waiting_requests_and_spoils_nothing() {
    let (engine, cancel) = (with_habits(&["\naa"]), AtomicBool::new(false));
    let request = json!({"messages": [say("user", "Q")]}).to_string();
    std::thread::scope(|scope| {
        // However the threads are scheduled, only the flag ends these.
        let until_error =
            || std::iter::repeat_with(|| engine.complete(request.as_bytes(), &cancel)).find_map(Result::err);
        let callers = [(); 2].map(|()| scope.spawn(until_error));
        std::thread::sleep(std::time::Duration::from_millis(100));
        cancel.store(true, Ordering::Relaxed);
        callers.into_iter().for_each(|caller| assert!(matches!(caller.join().unwrap(), Some(Error::Cancelled))));
    });
    assert_eq!(content(&complete(&engine, &json!({"messages": [say("user", "Q")], "max_tokens": 3}))), "aaa");
}

#[test]
fn a_bad_request_is_explained() {
    let engine = random(0);
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]);
    let broken = tool("broken", "id", json!({"$ref": "#/nowhere"}));
    let impossible = json!({"type": "json_schema", "json_schema": {"schema": false}});
    let messages = [say("user", "Q")];
    for (request, words) in [
        (json!({}), "missing field `messages`"),
        (json!({"messages": []}), "no messages"),
        (json!({"messages": image}), "content must be text"),
        (json!({"messages": messages, "tool_choice": "required"}), "not in tools"),
        (json!({"messages": messages, "tools": [find(), broken]}), "the tool \"broken\""),
        (json!({"messages": messages, "response_format": impossible}), "the schema of the answer"),
    ] {
        assert_fails(try_complete(&engine, &request), words);
    }
}
