//! Hundreds of tools, found on demand: in the plain way, and with each vendor's `defer_loading`.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use goppi_testkit::{
    provider::{Reply, Request, Wire},
    tool_server::{Dialect, Tool, ToolServer},
};
use serde_json::{Map, Value, json};

use crate::{
    context_window::wants_summary,
    support::{Job, answers, wait_until},
};

/// Each wire, with whether the provider loads deferred tools itself.
const WAYS: [(Wire, bool); 5] = [
    (Wire::Chat, false),
    (Wire::Responses, false),
    (Wire::Messages, false),
    (Wire::Responses, true),
    (Wire::Messages, true),
];

fn job(
    (wire, defers): (Wire, bool),
    server: &ToolServer,
    rest: &str,
    script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> Job {
    let provider = if defers { "provider.defer_loading = true" } else { "" };
    let (model, server) = (wire.model(), server.toml());
    Job::new(&format!("model = '{model}'\nitems = ['a']\n{provider}\n{rest}\n[servers.shop]\n{server}"), script)
}

fn tool(name: &str, description: &str) -> Tool {
    Tool::new(name, |_| Ok("1,380 won.".into())).description(description)
}

/// `exchange_rate`, two tools that jobs do not allow, and others to make up `allowed`.
fn shop(allowed: usize) -> ToolServer {
    let named = [
        tool("exchange_rate", "The won to the dollar."),
        tool("set_rate", "Sets the won."),
        tool("secret_rate", "The won."),
    ];
    ToolServer::start(Dialect::Stateless, (1..allowed).map(|n| tool(&format!("get_{n}"), "Gets a thing.")).chain(named))
}

const READS: &str = "tools.read = ['get_*', 'exchange_rate']";

/// Like a real model, it calls only what it can see.
fn searches_then_calls(request: &Request) -> Reply {
    let can_call = request.tools.iter().any(|name| name == "exchange_rate");
    match request.results.last() {
        Some(result) if result.contains("1,380") => Reply::text(result),
        _ if can_call => Reply::call("exchange_rate", json!({})),
        None => Reply::call("search_tools", json!({ "query": "won rate" })),
        Some(_) => Reply::refusal("I cannot see the tool."),
    }
    .with_bound_thinking()
}

#[test]
fn of_527_tools_the_model_first_sees_under_a_twentieth() {
    let servers: Map<String, Value> =
        serde_json::from_str(include_str!("../../../goppi-testkit/data/livemcpbench-tools.json")).unwrap();
    let mut definitions: Vec<Value> = servers.values().flat_map(|tools| tools.as_array().unwrap().clone()).collect();
    let whole = Value::from(definitions.clone()).to_string().len();
    assert_eq!(definitions.len(), 527);
    for (nth, definition) in definitions.iter_mut().enumerate() {
        definition["name"] = format!("t{nth}_{}", definition["name"].as_str().unwrap()).into();
    }
    let answer = |_: &Value| json!({ "content": [{ "type": "text", "text": "Results." }] });
    let server = ToolServer::start(Dialect::Stateless, definitions.into_iter().map(|it| Tool::raw(it, answer)));
    for way in WAYS {
        let job = job(way, &server, "tools.read = ['*']", |request| match request.results.len() {
            0 => Reply::call("search_tools", json!({ "query": "bing search" })),
            1 => Reply::call(
                request.tools.iter().find(|name| name.ends_with("bing_search")).unwrap(),
                json!({ "query": "고삐" }),
            ),
            _ => Reply::text("Done."),
        });
        job.run(0);
        let first = &job.provider.requests()[0];
        assert!(first.tools == ["search_tools"] && first.shown_tool_bytes < whole / 20, "{way:?}: {:?}", first.tools);
        assert_eq!(job.last_results()[1], "Results.");
    }
}

#[test]
fn a_found_tool_is_called_and_defer_loading_leaves_the_list_of_tools_alone() {
    let server = shop(41);
    for way @ (wire, defers) in WAYS {
        let job = job(way, &server, READS, searches_then_calls);
        job.run(0);
        let requests = job.provider.requests();
        assert_eq!(requests.len(), 3, "{way:?}");
        assert_eq!(requests[0].body["tools"] == requests[2].body["tools"], defers, "{way:?}");
        assert_eq!(requests[2].raw.contains(r#""defer_loading":true"#), defers, "{way:?}");
        assert!(requests.iter().all(|request| !request.raw.contains("read_result")));
        if wire == Wire::Messages {
            assert_eq!(requests[2].raw.matches("bound-").count(), if defers { 2 } else { 1 });
        }
    }
}

#[test]
fn search_neither_shows_nor_unlocks_a_tool_that_is_not_allowed() {
    let server = shop(41);
    for way in WAYS {
        let job = job(way, &server, READS, |request| match request.results.len() {
            0 => Reply::call("search_tools", json!({ "query": "Sets the won" }))
                .and_call("search_tools", json!({ "query": "secret rate" })),
            2 => Reply::call("set_rate", json!({})).and_call("exchange_rate", json!({})),
            _ => Reply::text("Done."),
        });
        job.run(0);
        let found = &job.provider.requests()[1];
        assert!(
            found.raw.contains("exchange_rate")
                && !found.raw.contains("set_rate")
                && !found.raw.contains("secret_rate")
        );
        assert!(job.last_results()[2].contains("not available"));
    }
    assert!(server.calls().iter().all(|call| call.tool == "exchange_rate"));
}

#[test]
fn a_found_tool_stays_callable_after_masking_and_summaries() {
    let rates = Tool::new("exchange_rate", |_| Ok("1,380 won. ".repeat(900))).description("The won.");
    let server = ToolServer::start(Dialect::Stateless, [rates, tool("get_1", "Gets a thing.")]);
    let hosted = ((Wire::Messages, false), "tools.search = 'anthropic-bm25'");
    for (way, search) in WAYS.map(|way| (way, "")).into_iter().chain([hosted]) {
        let turns = AtomicUsize::new(0);
        let script = move |request: &Request| {
            let call = Reply::text("Hm. ".repeat(500)).and_call("exchange_rate", json!({})).with_bound_thinking();
            match (!wants_summary(request)).then(|| turns.fetch_add(1, SeqCst)) {
                None => Reply::text("The notes."),
                Some(0) if search.is_empty() => searches_then_calls(request),
                Some(0) => call.after_hosted_search("exchange_rate"),
                Some(_) if !request.tools.contains(&"exchange_rate".into()) => Reply::refusal("It is gone."),
                Some(1..18) => call,
                Some(_) => Reply::text("Done."),
            }
        };
        let rest = format!(
            "{READS}\n{search}\ntools.defer_above_tools = 1\nlimits = {{ context_tokens = 6000, attempts = 1 }}"
        );
        let job = job(way, &server, &rest, script);
        job.run(0);
        let last = job.provider.requests().pop().unwrap();
        assert!(last.prompt.contains("The notes.") && last.tools.contains(&"read_result".into()), "{way:?}");
        assert!(!last.tools.contains(&"get_1".into()));
    }
}

#[test]
fn an_item_goes_on_with_its_found_tools_when_the_model_or_the_way_changes() {
    let server = shop(41);
    for (before, after) in [(WAYS[0], WAYS[3]), (WAYS[1], WAYS[3]), (WAYS[3], WAYS[1]), (WAYS[3], WAYS[4])] {
        let job = job(before, &server, READS, |request| match request.number {
            1 => Reply::error(401, "invalid_api_key", "Not now."),
            _ => searches_then_calls(request),
        });
        job.run(2);
        let toml = job.read("goppi.toml").replace("provider.defer_loading = true", "");
        job.write(
            "goppi.toml",
            format!("provider.defer_loading = {}\n{}", after.1, toml.replace(before.0.model(), after.0.model())),
        );
        job.run(0);
        assert_eq!(job.provider.requests().len(), 4, "{before:?} to {after:?}");
    }
}

#[test]
fn a_job_pins_tools_and_moves_the_thresholds() {
    let long =
        ToolServer::start(Dialect::Stateless, [tool("exchange_rate", &"Won. ".repeat(9_000)), tool("get_1", "")]);
    let (forty, more) = (shop(40), shop(41));
    for (server, setting, shown) in [
        (&forty, "", 40),
        (&more, "", 1),
        (&more, "tools.defer_above_tools = 41", 41),
        (&more, "tools.pin = ['exchange_rate', 'get_1?', 'secret_rate']", 12),
        (&forty, "tools.defer_above_tokens = 100", 1),
        (&long, "", 1),
        (&long, "tools.defer_above_tokens = 20000", 2),
    ] {
        let job = job(WAYS[0], server, &format!("{READS}\n{setting}"), answers);
        job.run(0);
        assert_eq!(job.provider.requests()[0].tools.len(), shown, "{setting}");
    }
}

#[test]
fn anthropics_own_search_is_used_there_and_refused_elsewhere() {
    let server = shop(41);
    for (kind, stream) in [("regex", false), ("bm25", true)] {
        let rest = format!("{READS}\ntools.search = 'anthropic-{kind}'\nprovider.stream = {stream}");
        let job = job(WAYS[2], &server, &rest, |request| match request.results.len() {
            0 => Reply::call("exchange_rate", json!({})).after_hosted_search("exchange_rate").with_bound_thinking(),
            _ => searches_then_calls(request),
        });
        job.run(0);
        let [first, second] = job.provider.requests().try_into().unwrap();
        let name = format!("tool_search_tool_{kind}");
        assert_eq!(first.body["tools"][0], json!({ "type": format!("{name}_20251119"), "name": name }));
        assert_eq!(
            (first.body["tools"].as_array().unwrap().len(), second.tools),
            (42, vec![name, "exchange_rate".into()])
        );

        job.goppi("run --name other --model openai:gpt-5.4-mini").exits(2).says("does not work with openai:");
        job.edit("goppi.toml", "items", "limits.budget_usd = 1\nitems");
        job.goppi("run --name capped").exits(2).says("budget_usd cannot be kept");
        assert_eq!(job.provider.requests().len(), 2);
    }
}

#[test]
fn a_changed_tool_list_holds_for_the_items_that_start_after_it() {
    let server = std::sync::Arc::new(ToolServer::start(Dialect::Stdio, [tool("get_old", "Gets it.")]));
    let changing = server.clone();
    let job = job(WAYS[0], &server, "tools.read = ['get_*']\nlimits.concurrency = 1", move |request| {
        if request.number == 0 {
            changing.set_tools([tool("get_old", "Gets it."), tool("get_new", "Gets it."), tool("drop_all", "")]);
            wait_until("it is listed again", || {
                changing.seen().methods.iter().filter(|it| *it == "tools/list").count() > 1
            });
        }
        if request.results.is_empty() { Reply::call("get_old", json!({})) } else { Reply::text("Done.") }
    });
    job.edit("goppi.toml", "['a']", "['a', 'b', 'c']");
    job.run(0);
    let requests = job.provider.requests();
    assert_eq!(requests[1].tools, ["get_old"], "an item keeps the list that it started with");
    assert_eq!(requests.last().unwrap().tools, ["get_new", "get_old"]);
}
