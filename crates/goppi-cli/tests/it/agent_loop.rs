//! The loop, on each wire: calls, their checks, limits, endings, resuming and cost.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use goppi_testkit::{
    provider::{Reply, Request, Wire},
    tool_server::{Dialect, Fault, Tool, ToolServer},
};
use serde_json::{Value, json};

use crate::support::{Job, answers, assert_has, calls_once, field, in_turn, lookup_server, wait_until};

const ONE_LOOKUP: &str = "items = ['a']\n[tools]\nread = ['lookup']\n";
const VERDICT: &str = r#"{"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}"#;

fn on(wire: Wire, toml: &str) -> String {
    format!("model = '{}'\n{toml}", wire.model())
}

fn lookup(id: &str) -> Reply {
    Reply::call("lookup", json!({ "id": id }))
}

#[test]
fn each_item_has_a_fresh_context_with_the_skill_on_every_wire() {
    let server = lookup_server(Dialect::Stateless);
    let models = Wire::ALL.map(Wire::model);
    for (model, stream) in models.into_iter().chain(["ollama:qwen3"]).flat_map(|it| [(it, false), (it, true)]) {
        let toml = format!(
            "model = '{model}'\nskill = 'SKILL.md'\nitems = ['서울', 'b']\n\
             [provider]\nstream = {stream}\n[tools]\nread = ['lookup']"
        );
        let job = Job::served(&toml, &server, calls_once("lookup"));
        job.write("SKILL.md", "추측하지 않습니다.");
        assert_eq!(job.run(0).says("2 of 2 completed").stdout, "", "progress goes to stderr");
        assert_eq!([job.read("reports/서울.md"), job.read("reports/b.md")], ["Found 서울.", "Found b."]);
        assert_eq!(job.prompts_after(0), ["b", "b", "서울", "서울"]);
        for request in job.provider.requests() {
            assert_eq!((&*request.system, request.user.len(), request.stream), ("추측하지 않습니다.", 1, stream));
        }
    }
}

#[test]
fn tools_work_over_every_transport() {
    for dialect in Dialect::ALL {
        let server = lookup_server(dialect);
        let job = Job::served(ONE_LOOKUP, &server, calls_once("lookup"));
        job.run(0);
        assert_eq!(job.read("reports/a.md"), "Found a.", "{dialect:?}");
        wait_until("the server's process has ended", || server.seen().processes == 0);
    }
}

#[test]
fn parallel_calls_overlap_and_come_back_in_the_order_asked() {
    for wire in Wire::ALL {
        let server = lookup_server(Dialect::Session);
        server.fail_next("lookup", [600, 300].map(|ms| Fault::Delay(Duration::from_millis(ms))));
        let calls = lookup("1").and_call("lookup", json!({"id": "2"})).and_call("lookup", json!({"id": "3"}));
        let job = Job::served(&on(wire, ONE_LOOKUP), &server, in_turn([calls]));
        job.run(0);
        assert_eq!(job.last_results(), ["Found 1.", "Found 2.", "Found 3."]);
        assert!(server.seen().most_in_flight > 1);
    }
}

#[test]
fn bad_arguments_and_unlisted_tools_go_back_to_the_model_and_never_to_the_server() {
    for wire in Wire::ALL {
        let schema = json!({"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]});
        let tools = [Tool::new("lookup", |_| Ok("Found.".into())).schema(schema), Tool::new("wipe", |_| Ok("".into()))];
        let server = ToolServer::start(Dialect::Stateless, tools);
        let mut wrong = vec![
            (Reply::call("lookup", json!({"id": 7})), "string"),
            (Reply::call("lookup", json!({})), "required"),
            (Reply::call("wipe", json!({})), "not available"),
            (Reply::call("main.wipe", json!({})), "not available"),
        ];
        // Messages carries arguments as an object, so they cannot be broken there.
        wrong.extend((wire != Wire::Messages).then(|| (Reply::call("lookup", "{\"id\": "), "not valid JSON")));
        let replies: Vec<_> = wrong.iter().map(|(reply, _)| reply.clone()).chain([lookup("a")]).collect();
        let job = Job::served(&on(wire, ONE_LOOKUP), &server, in_turn(replies));
        job.run(0);
        job.last_results().iter().zip(wrong).for_each(|(result, (_, fault))| assert_has(result, fault));
        assert_eq!(server.calls().into_iter().map(|call| call.args).collect::<Vec<_>>(), [json!({"id": "a"})]);
        assert!(job.provider.requests().iter().all(|request| request.tools == ["lookup"]));
    }
}

/// A model that ends each item in the way that the item's name says.
fn ends_as_named(request: &Request) -> Reply {
    let turn = request.results.len();
    match (request.prompt.as_str(), turn) {
        ("turn_limit", _) => lookup(&turn.to_string()),
        ("cut_off", _) => lookup("never sent").cut_off(),
        ("refused", _) => Reply::refusal("I will not."),
        ("unknown_stop", _) => Reply::text("Hm.").stop_reason("solar_flare"),
        ("empty_answer", _) => Reply::text(" \n"),
        ("tools_failed", 0) | ("repeated_failure", _) => Reply::call("broken", json!({})),
        ("require_unmet" | "tools_failed", _) => Reply::text(r#"{"ok": true}"#),
        ("provider_error", _) => Reply::error_after_200("server_error", "It broke."),
        ("request_rejected", _) => Reply::error(400, "invalid_request_error", "Not this one."),
        ("context_overflow", _) => {
            Reply::error(400, "context_length_exceeded", "prompt is too long: 9 tokens > 8 maximum")
        }
        (_, 0) => lookup("a"),
        ("output_invalid", _) => Reply::text(r#"{"ok": "maybe"}"#),
        _ => Reply::text(r#"{"ok": true}"#),
    }
}

#[test]
fn every_ending_has_its_reason_and_only_a_true_one_completes() {
    let failures = [
        "context_overflow",
        "cut_off",
        "empty_answer",
        "output_invalid",
        "provider_error",
        "refused",
        "repeated_failure",
        "request_rejected",
        "require_unmet",
        "tools_failed",
        "turn_limit",
        "unknown_stop",
    ];
    std::thread::scope(|scope| {
        for wire in Wire::ALL {
            scope.spawn(move || {
                let tools =
                    [Tool::new("lookup", |_| Ok("Found.".into())), Tool::new("broken", |_| Err("Down.".into()))];
                let server = ToolServer::start(Dialect::Stateless, tools);
                let toml = "items = 'items.txt'\nrequire = ['lookup']\noutput = 'verdict.json'\n\
                            [tools]\nread = ['lookup', 'broken']\n[limits]\nattempts = 1\nturns = 5";
                let job = Job::served(&on(wire, toml), &server, ends_as_named);
                job.write("items.txt", format!("completed\n{}", failures.join("\n")));
                job.write("verdict.json", VERDICT);
                let ran = job.run(1).says("1 of 13 completed, 12 failed").says("goppi show ");
                let endings = job.audit().into_iter().filter(|line| line.get("exit_reason").is_some());
                assert_eq!(endings.inspect(|line| assert_eq!(line["item"], line["exit_reason"], "{line}")).count(), 13);
                failures.iter().for_each(|reason| assert_has(&ran.stderr, &format!("1 × {reason}")));
                assert_eq!(job.reports().into_keys().collect::<Vec<_>>(), ["completed.md"]);
                assert_eq!(job.prompts_after(0).iter().filter(|it| *it == "turn_limit").count(), 5);
                assert!(server.calls().iter().all(|call| call.args["id"] != "never sent"));
            });
        }
    });
}

#[test]
fn a_missed_requirement_and_a_wrong_answer_can_be_repaired() {
    let server = lookup_server(Dialect::Stateless);
    for wire in Wire::ALL {
        let toml = format!("require = ['lookup']\noutput = 'verdict.json'\n{ONE_LOOKUP}");
        let job = Job::served(&on(wire, &toml), &server, |request| match request.number {
            0 => Reply::text(r#"{"ok": true}"#),
            1 => lookup("a"),
            2 => Reply::text(r#"{"ok": "yes"}"#),
            _ => Reply::text("```json\n{\"ok\": false}\n```"),
        });
        job.write("verdict.json", VERDICT);
        job.run(0);
        assert_eq!(job.read("reports/a.md"), r#"{"ok": false}"#);
        let last = job.provider.requests().pop().unwrap();
        assert_has(&last.user[1], "lookup");
        assert_has(&last.user[2], "boolean");
        assert_has(&last.raw, "json_schema");
    }
}

#[test]
fn limits_bound_concurrency_tokens_and_time() {
    static BUSY: AtomicUsize = AtomicUsize::new(0);
    let toml = "items = [1, 2, 3, 4, 5, 6]\n[limits]\nconcurrency = 2\nmax_output_tokens = 321";
    let job = Job::new(toml, |_| {
        let others = BUSY.fetch_add(1, Ordering::SeqCst);
        std::thread::sleep(Duration::from_millis(30));
        BUSY.fetch_sub(1, Ordering::SeqCst);
        Reply::text(others.to_string())
    });
    job.run(0);
    assert!(job.reports().values().all(|others| ["0", "1"].contains(&others.as_str())), "{:?}", job.reports());
    assert_eq!(job.provider.requests()[0].body["max_output_tokens"], 321);

    let job = Job::new("items = ['a']\n[limits]\ntimeout = '200ms'\nattempts = 1", |_| Reply::hang());
    job.run(1);
    assert_eq!(job.show("a")["exit_reason"], "timeout");
}

#[test]
fn a_read_without_a_reply_is_sent_again_and_then_shown_as_an_error() {
    let server = lookup_server(Dialect::Session);
    let toml = format!("{ONE_LOOKUP}[limits]\ntool_timeout = '1s'\ntool_attempts = 2\nattempts = 1");
    server.fail_next("lookup", [Fault::Drop]);
    Job::served(&toml, &server, calls_once("lookup")).run(0);
    assert_eq!(server.calls().len(), 2);

    server.fail_next("lookup", [Fault::Hang, Fault::Drop]);
    let job = Job::served(&toml, &server, calls_once("lookup"));
    job.run(1).says("tools_failed");
    assert_has(&job.last_results()[0], "no reply in 2 tries");
}

#[test]
fn on_tool_error_stop_fails_the_item_at_once() {
    let server = lookup_server(Dialect::Stateless);
    server.fail_next("lookup", [Fault::Error("The index is down.".into())]);
    let job = Job::served(&format!("{ONE_LOOKUP}[limits]\non_tool_error = 'stop'"), &server, calls_once("lookup"));
    job.run(1).says("tool_error").says("The index is down.");
    assert_eq!(job.provider.requests().len(), 1);
}

#[test]
fn reads_are_cached_only_on_request() {
    for (cache, sent) in [("", 2), ("cache = ['lookup']", 1)] {
        let server = lookup_server(Dialect::Stateless);
        let job = Job::served(&format!("{ONE_LOOKUP}{cache}"), &server, in_turn([lookup("a"), lookup("a")]));
        job.run(0);
        assert_eq!((server.calls().len(), job.last_results()), (sent, vec!["Found a.".to_owned(); 2]));
    }
}

#[test]
fn a_transient_fault_keeps_the_context_and_a_dead_end_starts_a_fresh_one() {
    let cases = [
        (Reply::error(500, "server_error", "Oops."), 1),
        (Reply::text("Half of an answer").dropped(), 1),
        (Reply::text("Half of an answer").cut_off(), 2),
    ];
    std::thread::scope(|scope| {
        for (fault, lookups) in cases {
            scope.spawn(move || {
                let server = lookup_server(Dialect::Stateless);
                let job = Job::served(ONE_LOOKUP, &server, move |request| {
                    if request.number == 1 { fault.clone() } else { calls_once("lookup")(request) }
                });
                job.run(0);
                assert_eq!((job.read("reports/a.md"), server.calls().len()), ("Found a.".into(), lookups));
            });
        }
    });
}

#[test]
fn throttling_costs_neither_an_attempt_nor_the_items_time() {
    let toml = "items = ['a']\n[limits]\nattempts = 1\ntimeout = '2s'";
    Job::new(toml, |request| if request.number < 2 { Reply::throttled(1.1) } else { answers(request) }).run(0);
}

#[test]
fn after_a_kill_the_same_request_is_sent_byte_for_byte_with_the_recorded_skill() {
    const OPAQUE: &str = "gAAAA+/=Zm9v_-bar==";
    for wire in Wire::ALL {
        let server = lookup_server(Dialect::Stateless);
        let toml = "skill = 'SKILL.md'\nitems = ['a', 'b']\n[tools]\nread = ['lookup']\n[limits]\nconcurrency = 1";
        let job = Job::served(&on(wire, toml), &server, |request| match request.number {
            0 => lookup("a").with_reasoning(OPAQUE),
            1 => Reply::hang(),
            _ => answers(request),
        });
        job.write("SKILL.md", "The first skill.");
        let run = job.spawn("run");
        wait_until("the second request has come", || job.provider.requests().len() == 2);
        run.kill();
        assert_eq!((job.count("running"), job.count("pending")), (0, 2), "nothing runs after a kill");
        job.write("SKILL.md", "The second skill.");
        job.run(0);
        let requests = job.provider.requests();
        assert_eq!(requests[2].raw, requests[1].raw);
        assert_has(&requests[2].raw, OPAQUE);
        assert_eq!((&*requests[3].prompt, &*requests[3].system), ("b", "The second skill."));
        assert_eq!((requests.len(), server.calls().len()), (4, 1));
    }
}

#[test]
fn cost_is_summed_and_an_unknown_price_is_not_zero() {
    let cost = |toml: &str, reply: Reply| {
        let job = Job::new(&format!("items = ['a', 'b']\n{toml}"), move |_| reply.clone());
        (job.run(0), job.status()["cost_usd"].clone())
    };
    let reply = Reply::text("Yes.").with_usage(100_000, 40_000, 1_000);
    for wire in Wire::ALL {
        assert!(cost(&on(wire, ""), reply.clone()).1.as_f64().unwrap() > 0.0);
        let priced = on(wire, "[provider]\nprices = { input = 10, cached = 1, output = 100 }");
        let (ran, usd) = cost(&priced, reply.clone());
        assert!((usd.as_f64().unwrap() - 1.48).abs() < 1e-9, "{wire:?} {usd}");
        ran.says("$1.48");
    }
    for (ran, usd) in [cost("model = 'openai:unheard-of'", reply.clone()), cost("", reply.without_usage())] {
        assert_eq!(usd, Value::Null);
        ran.says("unknown").omits("$0");
    }
}

#[test]
fn verbose_follows_each_call_and_show_tells_the_story() {
    let server = lookup_server(Dialect::Stateless);
    let job = Job::served(ONE_LOOKUP, &server, calls_once("lookup"));
    job.goppi("run -v").exits(0).says(r#"calls lookup {"id":"a"}"#).says("Found a.");
    job.goppi("show a").exits(0).says("completed").says("2 model calls").says("Found a.").says("reports/a.md");
    let story = job.show("a");
    let events: Vec<_> = story["steps"].as_array().unwrap().iter().map(|step| field(step, "event")).collect();
    assert_eq!(events, ["started", "model_reply", "tool_result", "model_reply", "completed"]);
    job.goppi("show A1").exits(2).says("no item");
}
