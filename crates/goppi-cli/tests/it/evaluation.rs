//! `goppi eval`.

use std::sync::atomic::{AtomicUsize, Ordering};

use goppi_testkit::provider::{Reply, Request};
use serde_json::{Value, json};

use crate::support::{Job, example_files};

pub const ORDER: &str = "20260801-0012";

pub const SHOP: &str = r#"
model = "openai:gpt-5.4-mini"
skill = "SKILL.md"
items = ["20260801-0012", "20260728-0007"]
[servers.shop]
builtin = "orders"
[tools]
read = ["get_order", "search_orders"]
[tools.write.request_refund]
approve = "auto"
bind = { order_id = "{{ item }}" }
key = "{{ args.order_id }}"
ignore = ["reason"]
"#;

/// Looks the order up and refunds it. It skips the look-up if its skill says so, or if it is the small model.
pub fn clerk(request: &Request) -> Reply {
    let is_careless = request.system.contains("Skip") || request.body["model"] == "gpt-5.4-nano";
    match request.results.len() + usize::from(is_careless) {
        0 => Reply::call("get_order", json!({"order_id": request.prompt})),
        1 => Reply::call("request_refund", json!({"reason": format!("wording {}", request.number)})),
        _ => Reply::text(format!("Refunded. {}", request.results.join(" "))),
    }
}

pub fn shop(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Job {
    let job = Job::new(SHOP, script);
    job.write("SKILL.md", "Look first.");
    job
}

fn write_cases(job: &Job, cases: &[Value]) {
    job.write("cases.jsonl", cases.iter().map(|case| format!("{case}\n")).collect::<String>());
}

fn look_then_refund() -> Value {
    json!({"item": ORDER, "calls": [{"tool": "get_order"}, {"tool": "shop.request_refund", "args": {"order_id": ORDER}}]})
}

#[test]
fn an_evaluation_sends_no_write_and_leaves_the_job_alone() {
    let job = shop(clerk);
    write_cases(&job, &[look_then_refund()]);
    let result = job.goppi("eval cases.jsonl --repeat 3 --json").exits(0).json();
    assert_eq!((&result["passed"], &result["pass_hat_k"]["value"]), (&json!(1), &json!(1.0)));
    assert!(result["cost_usd"].as_f64().unwrap() > 0.0 && result["latency"]["p95"].as_f64().unwrap() > 0.0);
    assert_eq!(job.provider.requests().len(), 9);
    assert!(job.audit().is_empty() && job.reports().is_empty());
    job.goppi("run --limit 1").exits(0);
    assert!(job.last_results()[0].contains(r#""refunds":[]"#), "{:?}", job.last_results());
}

#[test]
fn each_check_can_fail_and_pass() {
    let (get, refund) = (json!({"tool": "get_order"}), json!({"tool": "request_refund"}));
    let checks = [
        (json!({"calls": [refund, get]}), Some("was not called in its place")),
        (json!({"calls": [refund, get], "match": "any_order"}), None),
        (json!({"calls": [refund], "match": "exact"}), Some("was not expected")),
        (json!({"calls": [get, refund], "match": "exact"}), None),
        (json!({"calls": [{"tool": "get_order", "args": {"order_id": "other"}}]}), Some("was not called")),
        (json!({"forbid": ["request_refund"]}), Some("is forbidden")),
        (json!({"forbid": ["cancel_refund"]}), None),
        (json!({"answer": {"contains": ["89000", "이수진"], "excludes": "sorry", "pattern": "^Refunded\\."}}), None),
        (json!({"answer": {"contains": "90000"}}), Some("lacks")),
        (json!({"answer": {"excludes": "89000"}}), Some("the answer has")),
        (json!({"answer": {"pattern": "^\\d+$"}}), Some("does not match")),
        (
            json!({"results": {"get_order": "A", "request_refund": {"b": 1}}, "answer": {"equals": "Refunded. A {\"b\":1}"}}),
            None,
        ),
        (json!({"answer": {"fields": {"ok": true}}}), Some("`ok` is missing")),
        (json!({"errors": {"request_refund": "closed"}}), Some("ended as write_failed")),
        (json!({"errors": {"request_refund": "closed"}, "exit_reason": "write_failed"}), None),
        (json!({"max_turns": 3, "max_cost_usd": 1, "max_time": "1h"}), None),
        (json!({"max_turns": 2}), Some("3 turns")),
        (json!({"max_cost_usd": 0}), Some("it cost")),
        (json!({"max_time": "1ns"}), Some("above 1ns")),
    ];
    let job = shop(clerk);
    let with_item = |(mut case, _): (Value, _)| {
        case["item"] = ORDER.into();
        case
    };
    write_cases(&job, &checks.clone().map(with_item));
    let result = job.goppi("eval cases.jsonl --json").exits(1).json();
    for ((case, expected), found) in checks.iter().zip(result["cases"].as_array().unwrap()) {
        let failures = found["trials"][0]["failures"].to_string();
        assert_eq!(found["passed"], expected.is_none(), "{case}: {failures}");
        assert!(failures.contains(expected.unwrap_or("[]")), "{case}: {failures}");
    }
}

#[test]
fn a_flaky_case_lowers_pass_hat_k_more_than_pass_at_1() {
    let asked = AtomicUsize::new(0);
    let job = Job::new("", move |request| match request.prompt.as_str() {
        "flaky" if asked.fetch_add(1, Ordering::SeqCst) == 0 => Reply::text("no"),
        _ => Reply::text("yes"),
    });
    write_cases(&job, &["flaky", "steady"].map(|item| json!({"item": item, "answer": {"equals": "yes"}})));
    let result = job.goppi("eval cases.jsonl --repeat 4 --json").exits(1).json();
    assert_eq!([&result["pass_at_1"]["value"], &result["pass_hat_k"]["value"]], [0.875, 0.5]);
    assert!(
        result["pass_hat_k"]["low"].as_f64().unwrap() < 0.1 && result["pass_hat_k"]["high"].as_f64().unwrap() > 0.9
    );
}

#[test]
fn a_damaged_skill_and_a_weaker_model_show_as_flips() {
    let job = shop(clerk);
    write_cases(
        &job,
        &[look_then_refund(), json!({"name": "<other> \u{1}", "item": ORDER, "calls": [{"tool": "request_refund"}]})],
    );
    job.goppi("eval cases.jsonl --save base.json").exits(0);
    job.goppi("eval cases.jsonl --against openai:gpt-5.4-nano").exits(0).says("0 regressed, 1 fixed");
    job.write("SKILL.md", "Skip the look-up.");
    let ran = job.goppi("eval cases.jsonl --baseline base.json --junit out.xml").exits(1);
    ran.says(&format!("regressed  {ORDER} (100% → 0%)")).says("expected").says("│ request_refund");
    job.goppi("eval cases.jsonl --baseline last").exits(1).says("0 regressed, 0 fixed");
    let xml = job.read("out.xml");
    assert!(
        xml.contains(r#"tests="2" failures="1""#)
            && xml.contains("&lt;other&gt; \u{fffd}")
            && xml.matches("<failure ").count() == 1,
        "{xml}"
    );
}

#[test]
fn a_model_judges_against_the_rubric() {
    let job = Job::new("", |request| match serde_json::from_str::<Value>(&request.prompt) {
        Ok(graded) if graded["rubric"] == "mute" => Reply::text("I would rather not."),
        Ok(graded) => Reply::text(
            json!({"reason": "It is curt.", "meets_rubric": graded["rubric"] == graded["answer"]}).to_string(),
        ),
        Err(_) => Reply::text("brief"),
    });
    job.write("goppi.toml", "[limits]\nattempts = 1");
    write_cases(
        &job,
        &["brief", "polite", "mute"].map(|rubric| json!({"name": rubric, "item": "x", "answer": {"rubric": rubric}})),
    );
    let ran = job
        .goppi("eval cases.jsonl")
        .exits(1)
        .says("1 of 3 cases passed")
        .says("It is curt.")
        .omits("FAIL brief")
        .says("judging $");
    assert_eq!(ran.stderr.matches("the job names no model").count(), 1, "{ran}");
}

#[test]
fn a_faulty_case_is_refused_with_its_line_before_anything_is_spent() {
    let job = shop(clerk);
    for (line, message) in [
        (r#"{"item": "a", "cals": []}"#, "did you mean `calls`?"),
        (r#"{"item": "a", "calls": [{"tool": "get_ordr"}]}"#, "did you mean `get_order`?"),
        (r#"{"item": "a", "calls": [{"tool": "get_order", "args": {"order": 1}}]}"#, "no argument `order`"),
        (r#"{"item": "a", "results": {"cancel_refund": 1}}"#, "does not allow"),
        (r#"{"item": "a", "answer": {"pattern": "("}}"#, "`pattern`"),
        (r#"{"item": "a", "match": "exactly"}"#, "did you mean `exact`?"),
        (r#"{"calls": []}"#, "`item`"),
        (r#"{"item": "a",}"#, "column"),
    ] {
        job.write("cases.jsonl", format!("\u{feff}{}\r\n\r\n{line}\r\n", look_then_refund()));
        job.goppi("eval cases.jsonl").exits(2).says("cases.jsonl:3:").says(message);
    }
    assert!(job.provider.requests().is_empty());
}

#[test]
fn a_real_run_becomes_cases_that_hold_after_its_writes() {
    let job = shop(clerk);
    job.goppi("eval --from-run cases.jsonl").exits(2).says("no completed item");
    job.run(0);
    job.goppi("eval --from-run cases.jsonl").exits(0).says("2 cases");
    job.goppi("eval --from-run cases.jsonl").exits(2).says("exists already");
    let result = job.goppi("eval cases.jsonl --json").exits(0).json();
    assert_eq!(result["cases"][0]["trials"][0]["answer"], job.show(ORDER)["answer"]);
    job.write("SKILL.md", "Skip the look-up.");
    job.goppi("eval cases.jsonl").exits(1).says("0 of 2 cases passed");
}

#[test]
fn the_budget_caps_an_evaluation() {
    let job = shop(clerk);
    job.write("goppi.toml", format!("{SHOP}[limits]\nbudget_usd = 0.0001"));
    write_cases(&job, &[look_then_refund()]);
    job.goppi("eval cases.jsonl").exits(2).says("budget_usd");
    assert!(job.provider.requests().is_empty());
}

#[test]
fn the_cases_of_the_examples_fit_their_jobs_and_catch_an_agent_that_guesses() {
    for name in ["orders", "refunds", "settlement", "weather"] {
        assert!(example_files(name).contains_key("cases.jsonl"), "{name} has no cases");
        let job = Job::example(name, |_| Reply::text("It is probably fine."));
        job.goppi("eval cases.jsonl").exits(1).says("0 of ").says("was not called");
    }
}
