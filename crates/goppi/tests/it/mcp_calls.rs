//! Ordinary use of the MCP client, in every dialect.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;
use goppi::mcp::{Asking, CallError, InputAnswer, InputRequest, Progress, ToolCall};
use goppi_testkit::tool_server::{Dialect, Fault, Tool, ToolServer};
use serde_json::{Map, Value, json};

use crate::mcp_support::{Job, LONG, Rig, call, config, echo, in_each, rerun_as_client, table_for_client, until};

#[test]
fn calls_in_flight_together_get_their_own_answers() {
    in_each(&Dialect::ALL, async |dialect| {
        let rig = Rig::new(dialect).await;
        let tool = &rig.client.tools()[0];
        assert_eq!((&*tool.description, tool.read_only, tool.destructive), ("Says it back.", Some(true), None));
        rig.server.fail_next("echo", [Fault::Delay(Duration::from_millis(50))]);
        let args = |n| json!({ "n": n, "city": "서울\n특별시" });
        let outputs = join_all((0..12).map(|n| call(&rig.client, "echo", args(n), LONG, false))).await;
        for (n, output) in outputs.into_iter().enumerate() {
            assert_eq!(output.unwrap().text, args(n).to_string());
        }
        rig.client.close().await;
        assert_eq!(rig.count("DELETE"), usize::from(dialect == Dialect::Session));
        assert!(matches!(rig.read().await, Err(CallError::Unavailable { .. })));
    });
}

#[tokio::test]
async fn a_builtin_runs_in_the_process() {
    let job = Job::new();
    let notes = job.connect("builtin = 'notes'").await.unwrap();
    let saved = call(&notes, "save_note", json!({ "note_id": "a", "note_content": "우유" }), LONG, true).await.unwrap();
    assert!(!saved.is_error, "{saved:?}");
    assert!(call(&notes, "list_note", json!({}), LONG, false).await.unwrap().text.contains("우유"));
    assert!(call(&notes, "no_such_tool", json!({}), LONG, false).await.unwrap().is_error);
}

#[tokio::test]
async fn every_kind_of_result_reaches_the_model() {
    let mirror = Tool::raw(json!({ "name": "mirror" }), Value::clone);
    let rig = Rig::with(ToolServer::start(Dialect::Stateless, [mirror]), "").await;
    let show = async |result| call(&rig.client, "mirror", result, LONG, false).await.unwrap();

    let output = show(json!({ "structuredContent": { "won": 30000 } })).await;
    assert_eq!((&*output.text, output.structured), (r#"{"won":30000}"#, Some(json!({ "won": 30000 }))));
    let output = show(json!({ "isError": true, "content": [
        { "type": "text", "text": "one" },
        { "type": "image", "mimeType": "image/png", "data": "AAAA" },
        { "type": "audio", "mimeType": "audio/wav", "data": "AAAA" },
        { "type": "resource_link", "uri": "file:///a.md", "name": "a" },
        { "type": "resource", "resource": { "uri": "file:///b.md", "text": "two" } },
        { "type": "hologram" },
    ] }))
    .await;
    let text =
        "one\n[audio/wav data of about 3 bytes, not shown]\n[resource: file:///a.md, a]\ntwo\n{\"type\":\"hologram\"}";
    assert_eq!((&*output.text, &*output.images[0].media_type, output.is_error), (text, "image/png", true));
    assert_eq!(show(json!({ "content": [7, null, { "type": "resource", "resource": 3 }] })).await.images, []);

    rig.server.fail_next("mirror", [Fault::Refuse("no stock".into())]);
    let output = show(json!({})).await;
    assert_eq!((&*output.text, output.is_error), ("no stock (error -32603)", true));
}

#[test]
fn lists_are_paged_and_follow_changes() {
    in_each(
        &[Dialect::Session, Dialect::Modern, Dialect::LegacySse, Dialect::Stdio, Dialect::ModernStdio],
        async |dialect| {
            let tools = |count| (0..count).map(|n| Tool::new(&format!("t{n}"), |_| Ok(String::new())));
            let server = ToolServer::start(dialect, tools(5));
            server.set_page_size(2);
            let rig = Rig::with(server, "").await;
            assert_eq!(rig.client.tools().len(), 5);
            let listens = || rig.count("GET") + rig.count("subscriptions/listen") > 0;
            until("it listens", || listens() || matches!(dialect, Dialect::LegacySse | Dialect::Stdio)).await;
            rig.server.set_tools(tools(7));
            until("the list is new", || rig.client.tools().len() == 7).await;
        },
    );
}

#[tokio::test]
async fn a_malformed_tool_costs_only_itself() {
    let marked = json!({ "properties": { "a": { "type": "object", "x-mcp-header": "A" } } });
    let entries = [
        json!({ "name": 7 }),
        json!({ "name": "bad_schema", "inputSchema": "string" }),
        json!({ "name": "bad_mark", "inputSchema": marked }),
        json!({ "name": "echo" }),
        json!({ "name": "bare", "description": null, "annotations": "none" }),
    ];
    let tools = [echo()].into_iter().chain(entries.map(|entry| Tool::raw(entry, Value::clone)));
    let rig = Rig::with(ToolServer::start(Dialect::Modern, tools), "").await;
    assert_eq!(rig.client.tools().iter().map(|tool| &tool.name).collect::<Vec<_>>(), ["echo", "bare"]);
    assert_eq!(rig.client.set_aside().len(), 4);
}

#[test]
fn resources_are_listed_and_read() {
    in_each(&Dialect::ALL, async |dialect| {
        let rig = Rig::new(dialect).await;
        rig.server.add_resource("file:///부산.md", "야경");
        let listed = rig.client.list_resources(LONG).await.unwrap();
        assert_eq!(rig.client.read_resource(&listed[0].uri, LONG).await.unwrap().text, "야경");
        assert!(rig.client.read_resource("file:///other", LONG).await.unwrap().is_error);
    });
}

#[test]
fn progress_is_heard_before_the_answer() {
    in_each(&Dialect::ALL, async |dialect| {
        let (rig, heard) = (Rig::new(dialect).await, Mutex::new(Vec::new()));
        rig.server.fail_next("echo", [Fault::Progress]);
        let hear = |progress: Progress| heard.lock().unwrap().push((progress.progress, progress.total));
        let call = ToolCall { tool: "echo", args: &Map::new(), timeout: LONG, is_write: false };
        rig.client.call_asking(call, Asking { progress: Some(&hear), input: None }).await.unwrap();
        assert_eq!(*heard.lock().unwrap(), [(1.0, Some(2.0)), (2.0, Some(2.0))]);
    });
}

#[test]
fn a_question_waits_for_a_person_past_the_deadline() {
    in_each(
        &[Dialect::Session, Dialect::Modern, Dialect::LegacySse, Dialect::Stdio, Dialect::ModernStdio],
        async |dialect| {
            let rig = Rig::new(dialect).await;
            let schema = json!({ "properties": { "size": { "default": "M" }, "colour": { "default": "red" } } });
            let question = Fault::Ask(json!({ "message": "어느 색?", "requestedSchema": schema }));
            rig.server.fail_next("echo", [question.clone()]);
            let timeout = Duration::from_secs(3);
            let person = |request: InputRequest| {
                assert_eq!((&*request.message, request.ambiguous), ("어느 색?", false));
                tokio::time::sleep(timeout).map(|()| InputAnswer::Accept(json!({ "colour": "blue" }))).boxed()
            };
            let call = ToolCall { tool: "echo", args: &Map::new(), timeout, is_write: true };
            let output = rig.client.call_asking(call, Asking { input: Some(&person), progress: None }).await.unwrap();
            assert_eq!(output.text, r#"{"answer":{"action":"accept","content":{"colour":"blue","size":"M"}}}"#);

            rig.server.fail_next("echo", [question]);
            assert_eq!(rig.read().await.unwrap().text, r#"{"answer":{"action":"cancel"}}"#);
        },
    );
}

#[tokio::test]
async fn concurrency_and_rate_hold_calls_back_without_using_their_time() {
    let rig = Rig::with(ToolServer::start(Dialect::Stateless, [echo()]), "concurrency = 3").await;
    rig.server.fail_next("echo", vec![Fault::Delay(Duration::from_millis(20)); 20]);
    assert!(join_all((0..20).map(|_| rig.read())).await.iter().all(Result::is_ok));
    assert!(rig.server.seen().most_in_flight <= 3);

    let rig = Rig::with(ToolServer::start(Dialect::Stateless, [echo()]), "rate = '2/s'").await;
    let started = Instant::now();
    assert!(join_all((0..8).map(|_| rig.write(Duration::from_secs(3)))).await.iter().all(Result::is_ok));
    assert!(started.elapsed() > Duration::from_millis(3400));
}

#[tokio::test]
async fn a_thousand_calls_queue_for_few_file_descriptors() {
    if let Some(table) = table_for_client() {
        #[cfg(unix)]
        rlimit::Resource::NOFILE.set(256, 256).unwrap();
        let client = Job::new().connect(&(table + "concurrency = 200")).await.unwrap();
        // The rest of a run may leave fewer than the client counts on.
        let _taken: Vec<_> = (0..225).map(|_| tempfile::tempfile().unwrap()).collect();
        for outcome in join_all((0..1000).map(|_| call(&client, "echo", json!({}), LONG, true))).await {
            outcome.unwrap();
        }
        return;
    }
    let server = ToolServer::start(Dialect::Session, [echo()]);
    let mut client = rerun_as_client("a_thousand_calls_queue_for_few_file_descriptors", &server);
    assert!(client.wait().await.unwrap().success());
    assert_eq!(server.calls().len(), 1000);
}

#[tokio::test]
async fn a_redirect_is_followed_once_and_remembered() {
    for dialect in [Dialect::Session, Dialect::LegacySse] {
        let (server, job) = (ToolServer::start(dialect, [echo()]), Job::new());
        let client = job.connect(&server.toml().replace("/mcp", "/old")).await.unwrap();
        assert!(call(&client, "echo", json!({}), LONG, true).await.is_ok());
    }
}

#[test]
fn a_wrong_table_is_refused_with_its_remedy() {
    for (table, remedy) in [
        ("", "needs one of"),
        ("command = 'a'\nurl = 'http://127.0.0.1'", "only one of"),
        ("builtin = 'wether'", "choose one of weather"),
        ("url = 'localhost:8000'", "http or https"),
        ("url = 'http://127.0.0.1'\nenv.A = 'b'", "`env` only goes with"),
        ("url = 'http://127.0.0.1'\nheaders.A = \"b\\nc\"", "line break"),
        ("command = 'a'\nconcurrency = 0", "1 or more"),
        ("command = 'a'\nrate = '0/s'", "10/s"),
        ("command = 'a'\nrate = 'fast'", "10/s"),
        ("command = 'a'\nstart_timeout = '30'", "90s"),
    ] {
        let fault = config(table).check().unwrap_err();
        assert!(fault.contains(remedy), "{table}: {fault}");
    }
    let shown = format!("{:?}", config("url = 'http://a:hunter22@127.0.0.1/hunter22'\nheaders.X = 'hunter22'"));
    assert!(!shown.contains("hunter22"), "{shown}");
}
