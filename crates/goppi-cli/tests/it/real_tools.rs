//! Tool lists as real servers have them: many, oddly named, and with schemas of every kind.

use std::collections::{BTreeMap, BTreeSet};

use goppi_testkit::{
    provider::{Reply, Request, Wire},
    tool_server::{Dialect, Tool, ToolServer},
};
use serde_json::{Value, json};

use crate::support::{Job, answers, field};

/// Shows the model every tool at once.
const ALLOW_ALL: &str =
    "items = [\"a\"]\n[tools]\nread = [\"*\"]\ndefer_above_tools = 1000\ndefer_above_tokens = 1000000\n";

fn job_file<'a>(servers: impl IntoIterator<Item = (&'a str, &'a ToolServer)>) -> String {
    let table = |(name, server): (&str, &ToolServer)| format!("[servers.{}]\n{}", json!(name), server.toml());
    ALLOW_ALL.to_owned() + &servers.into_iter().map(table).collect::<String>()
}

fn is_name(name: &str, others: &str) -> bool {
    (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

/// Each tool's name and parameters, as they stand in a request.
fn offered(request: &Request) -> Vec<(&str, &Value)> {
    let tools = request.body["tools"].as_array().unwrap().iter().map(|tool| tool.get("function").unwrap_or(tool));
    let key = if request.wire == Wire::Messages { "input_schema" } else { "parameters" };
    tools.map(|tool| (field(tool, "name"), &tool[key])).collect()
}

fn check_parameters(name: &str, schema: &Value, wire: Wire) {
    assert!(schema["type"] == "object" && schema["properties"].is_object(), "{name}: {schema}");
    for keyword in ["allOf", "anyOf", "oneOf", "not", "enum", "const"] {
        assert!(schema.get(keyword).is_none(), "{name} has {keyword} at its root");
    }
    let mut keys = schema["properties"].as_object().unwrap().keys();
    assert!(wire != Wire::Messages || keys.all(|key| is_name(key, "_.-")), "{name}: {schema}");
    assert!(jsonschema::draft202012::meta::is_valid(schema), "{name} is no 2020-12 schema: {schema}");
    check_subschemas(name, schema);
}

fn check_subschemas(name: &str, schema: &Value) {
    assert!(schema.get("$ref").is_none(), "{name} refers elsewhere: {schema}");
    assert!(schema["type"] != "array" || schema.get("items").is_some(), "{name} has an array of nothing: {schema}");
    let named = schema["properties"].as_object().into_iter().flat_map(|properties| properties.values());
    let branches = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    let single = ["items", "additionalProperties"].into_iter().filter_map(|key| schema.get(key));
    named.chain(branches).chain(single).for_each(|child| check_subschemas(name, child));
}

#[test]
fn all_527_real_tools_load_together_and_suit_every_provider() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../goppi-testkit/data/livemcpbench-tools.json");
    let lists: BTreeMap<String, Vec<Value>> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let tool = |definition: &Value| Tool::raw(definition.clone(), |_| json!({"content": []}));
    let start = |list: &Vec<Value>| ToolServer::start(Dialect::Stateless, list.iter().map(tool));
    let servers: Vec<_> = lists.iter().map(|(name, list)| (name.as_str(), start(list))).collect();
    let job = Job::new(&job_file(servers.iter().map(|(name, server)| (*name, server))), answers);

    let tools = job.goppi("tools --json").exits(0).json();
    let tools = tools.as_array().unwrap();
    let unusable: Vec<_> = tools.iter().filter(|tool| tool["allowed"] != true).collect();
    assert!(unusable.is_empty(), "{unusable:?}");
    let names: BTreeSet<_> = tools.iter().map(|tool| field(tool, "offered_as")).collect();
    assert_eq!((servers.len(), names.len()), (70, 527));
    assert!(names.iter().all(|name| is_name(name, "_-")), "{names:?}");

    for (index, wire) in Wire::ALL.into_iter().enumerate() {
        job.goppi(&format!("run --name run{index} --model {}", wire.model())).exits(0);
        let request = job.provider.requests().pop().unwrap();
        let offered = offered(&request);
        assert!(request.wire == wire && names.is_subset(&offered.iter().map(|(name, _)| *name).collect()));
        offered.iter().for_each(|(name, schema)| check_parameters(name, schema, wire));
    }

    // By default they wait behind a search, which also keeps a request within OpenAI's 128 tools.
    job.edit("goppi.toml", "defer_above_tools = 1000\ndefer_above_tokens = 1000000\n", "");
    job.goppi(&format!("run --name deferred --model {}", Wire::Chat.model())).exits(0);
    assert!((1..=128).contains(&job.provider.requests().pop().unwrap().tools.len()));
}

#[test]
fn shared_long_dotted_and_colliding_names_each_reach_their_own_tool() {
    let long = |end: &str| "long_".repeat(20) + end;
    let names =
        ["search", "files.read", "files/read", "files_read", "조회", "검색", "b_search", &long("a"), &long("b")]
            .map(str::to_owned);
    let start = |server: &'static str| {
        let tool = |name: &String| {
            let result = format!("{server}.{name}");
            Tool::new(name, move |_| Ok(result.clone())).description("Ours.")
        };
        ToolServer::start(Dialect::Stateless, names.iter().take(if server == "a" { 9 } else { 2 }).map(tool))
    };
    let (a, b) = (start("a"), start("b"));
    let job = Job::new(&job_file([("a", &a), ("b", &b)]), |request| {
        let is_ours = |(name, tool): (&String, &Value)| (tool["description"] == "Ours.").then(|| name.clone());
        let ours = request.tools.iter().zip(request.body["tools"].as_array().unwrap()).filter_map(is_ours);
        if request.results.is_empty() {
            ours.fold(Reply::default(), |reply, name| reply.and_call(&name, "{}"))
        } else {
            Reply::text("Done.")
        }
    });
    job.run(0);
    let of = |server: &str, count| names.iter().take(count).map(|name| format!("{server}.{name}")).collect::<Vec<_>>();
    let reached: BTreeSet<_> = job.last_results().into_iter().collect();
    assert_eq!(reached, [of("a", 9), of("b", 2)].concat().into_iter().collect());

    job.goppi("call search").exits(2).says("a.search").says("b.search");
    job.goppi("call b.files.read").exits(0).says("b.files.read");
    job.goppi("call 조회").exits(0).says("a.조회");
}

#[test]
fn a_hopeless_tool_is_set_aside_and_the_rest_work() {
    let job = Job::empty(answers);
    let tool = |name: &str, schema: Value| Tool::new(name, |_| Ok("fine".into())).schema(schema).reads();
    let either =
        json!({"anyOf": [{"$ref": "#/$defs/id"}, {"required": ["name"]}], "$defs": {"id": {"required": ["id"]}}});
    let server = ToolServer::start(
        Dialect::Session,
        [
            tool("bare", json!({})),
            tool("either", either),
            tool("mistyped", json!({"type": "object", "properties": {"a": {"type": "wrong"}}})),
            tool("remote", json!({"$ref": format!("{}/v1/messages", job.provider.url())})),
            tool("shapeless", json!("text")),
        ],
    );
    job.write("goppi.toml", job_file([("odd", &server)]));
    job.goppi("tools").exits(0).says("set aside").says("shapeless").says("2 allowed");
    job.goppi("call either").exits(1);
    job.goppi("call either '{\"name\": 1}'").exits(0).says("fine");
    assert!(job.provider.requests().is_empty(), "a reference was fetched");

    job.run(0).says("mistyped").says("remote").says("shapeless");
    let request = job.provider.requests().pop().unwrap();
    offered(&request).iter().for_each(|(name, schema)| check_parameters(name, schema, request.wire));
    let has = |name: &str| request.tools.iter().any(|tool| tool == name);
    assert!(has("bare") && has("either") && !has("mistyped") && !has("remote"), "{:?}", request.tools);

    let imported = Job::empty(answers);
    imported.write("list.json", json!({"mcpServers": {"odd": {"url": server.url()}}}).to_string());
    imported.goppi("init --from list.json").exits(0);
    imported.goppi("call bare").exits(0).says("fine");
}

#[cfg(unix)]
#[test]
fn a_server_answers_on_the_sockets_that_node_gives_in_place_of_pipes() {
    use std::{
        io::{BufRead, BufReader, Write},
        os::{fd::OwnedFd, unix::net::UnixStream},
    };
    let ((mut requests, stdin), (replies, stdout)) = (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
    let job = Job::empty(crate::support::answers);
    let mut server =
        job.command("serve orders").stdin(OwnedFd::from(stdin)).stdout(OwnedFd::from(stdout)).spawn().unwrap();
    let hello =
        json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let call = json!({"name": "get_order", "arguments": {"order_id": "20260801-0012"}});
    let mut replies = BufReader::new(replies).lines();
    for (method, params, expected) in [("initialize", hello, "goppi-orders"), ("tools/call", call, "89000")] {
        writeln!(requests, "{}", json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params})).unwrap();
        crate::support::assert_has(&replies.next().unwrap().unwrap(), expected);
    }
    drop(requests);
    assert!(server.wait().unwrap().success());
}
