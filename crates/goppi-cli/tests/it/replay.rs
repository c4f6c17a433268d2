//! `goppi replay`, and where `status` says that time and money went.

use std::time::Duration;

use goppi_testkit::provider::{Reply, Request};
use serde_json::json;

use crate::{
    evaluation::{ORDER, SHOP, clerk, shop},
    support::Job,
};

#[test]
fn an_unchanged_job_replays_the_same_with_no_model_and_no_server() {
    let mut job = shop(clerk);
    job.goppi("replay").exits(2).says("nothing to replay");
    job.run(0);
    let (asked, log) = (job.provider.requests().len(), job.audit());
    job.edit("goppi.toml", r#"builtin = "orders""#, r#"url = "${UNSET_ADDRESS}""#);
    job.env.retain(|name, _| !name.ends_with("_KEY"));
    job.goppi("replay").exits(0).says("the same in 2 items").omits("note:");
    job.goppi(&format!("replay {ORDER}")).exits(0).says("the same in 1 item");
    job.write("SKILL.md", "Other words.");
    job.goppi("replay").exits(0).says("only `goppi eval` shows");
    assert_eq!((job.provider.requests().len(), job.audit()), (asked, log));
}

#[test]
fn each_changed_rule_shows_its_first_difference() {
    let job = shop(clerk);
    job.run(0);
    for (old, new, differing, recorded, today) in [
        (
            r#"approve = "auto""#,
            r#"approve = { when = "item == '20260801-0012'" }"#,
            1,
            "write_intent",
            "write_proposed",
        ),
        (r#"approve = "auto""#, "approve = \"auto\"\nmax_count = 1", 1, "write_intent", "write_proposed"),
        (r#"approve = "auto""#, "approve = \"auto\"\nok = \"result.nothing\"", 2, "write_done", "write_failed"),
        ("{{ args.order_id }}", "{{ args.order_id[:4] }}", 1, "write_intent", ""),
        ("{{ item }}", "x{{ item }}", 2, "write_intent", "write_intent"),
        (r#""get_order", "#, "", 2, "tool_result", "tool_result"),
        ("[servers.shop]", "require = [\"search_orders\"]\n[servers.shop]", 2, "completed", "corrected"),
        ("[servers.shop]", "[limits]\nturns = 2\n[servers.shop]", 2, "write_intent", "attempt_ended"),
    ] {
        job.write("goppi.toml", SHOP.replace(old, new));
        let found = job.goppi("replay --json").exits(1).json();
        let first = &found["differences"][0];
        assert_eq!(
            (&found["differing"], &first["recorded"]["event"]),
            (&json!(differing), &json!(recorded)),
            "{new}: {found}"
        );
        assert!(today.is_empty() || first["today"]["event"] == today, "{new}: {found}");
    }
    job.goppi("replay")
        .exits(1)
        .says("recorded  write intent")
        .says("(turn_limit)")
        .says("2 of 2 items would go differently");
}

const TEAM: &str = r#"
model = "openai:gpt-5.4-mini"
items = ["20260801-0012", "20260728-0007", "no-such-order"]
[servers.shop]
builtin = "orders"
[limits]
attempts = 2
[agents.clerk]
description = "Refunds an order."
skill = "SKILL.md"
model = "anthropic:claude-haiku-5-5"
[agents.clerk.tools]
read = ["get_order"]
[agents.clerk.tools.write.request_refund]
bind = { order_id = "{{ item }}" }
key = "{{ args.order_id }}"
undo = { tool = "cancel_refund", args = { order_id = "{{ args.order_id }}" } }
"#;

fn team(request: &Request) -> Reply {
    match (request.system.is_empty(), request.results.last()) {
        _ if request.number == 0 => Reply::error(500, "server_error", "Oops."),
        (false, _) => clerk(request).after(Duration::from_millis(20)),
        (true, None) => Reply::call("clerk", json!({"task": request.prompt})),
        (true, Some(result)) => Reply::text(result),
    }
}

fn team_after_decisions() -> Job {
    let job = shop(team);
    job.write("goppi.toml", TEAM);
    job.run(3);
    job.goppi("deny --item 20260728-0007 --reason late").exits(0);
    job.goppi("approve --all").exits(0);
    job.run(1);
    job
}

#[test]
fn retries_sub_agents_decisions_failures_and_undo_replay_the_same() {
    let job = team_after_decisions();
    job.goppi(&format!("undo {ORDER}")).exits(3);
    job.goppi("approve --all").exits(0);
    job.goppi(&format!("run --only {ORDER}")).exits(1);
    assert_eq!(job.events("write_undone").len(), 1);
    job.goppi("replay").exits(0).says("the same in 3 items");
    job.edit("goppi.toml", "bind =", "approve = \"auto\"\nbind =");
    job.goppi("replay").exits(1).says("clerk: write proposed").says("3 of 3 items");
}

#[test]
fn status_tells_where_time_and_money_went() {
    let job = team_after_decisions();
    let status = job.status();
    let (breakdown, number) = (&status["breakdown"], |value: &serde_json::Value| value.as_f64().unwrap());
    let named = |kind: &str, name: &str| {
        breakdown[kind].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
    };
    let [parent, child] = ["openai:gpt-5.4-mini", "anthropic:claude-haiku-5-5"].map(|name| named("models", name));
    assert!((number(&parent["cost_usd"]) + number(&child["cost_usd"]) - number(&status["cost_usd"])).abs() < 1e-12);
    assert_eq!(number(&parent["calls"]) + number(&child["calls"]), number(&status["usage"]["model_calls"]));
    assert_eq!(named("agents", "clerk")["cost_usd"], child["cost_usd"]);
    assert!(number(&child["seconds"]) >= 0.02 * number(&child["calls"]));
    assert!(
        number(&named("tools", "get_order")["calls"]) >= 3.0 && number(&breakdown["waiting_for_people_seconds"]) > 0.0,
        "{breakdown}"
    );
    job.goppi("status").exits(0).says("agent   clerk").says("waiting for people");
}
