//! `examples/settlement`, with a model that follows each skill.

use goppi_testkit::provider::{Reply, Request};
use serde_json::{Value, json};

use crate::support::{Job, field};

/// The word after `label` in a task.
fn after<'a>(task: &'a str, label: &str) -> &'a str {
    task.split_once(label).unwrap().1.split([' ', ',', '\n']).next().unwrap()
}

fn coordinate(request: &Request) -> Reply {
    let hand_to =
        |agent| Reply::call(agent, json!({ "task": format!("{}\n{}", request.prompt, request.results.join("\n")) }));
    match request.results.as_slice() {
        [] => hand_to("lookup"),
        [_] => hand_to("mismatch"),
        [_, verdict] if verdict.contains("paid_but_cancelled") => hand_to("refund"),
        [.., report] if report.starts_with('#') => Reply::text(report),
        _ => hand_to("report"),
    }
}

fn compare(task: &str) -> Reply {
    let (deposit, found) = task.split_once('\n').unwrap();
    let paid: i64 = deposit.split(", ").find_map(|part| part.strip_suffix('원')?.parse().ok()).unwrap();
    let order: Value = serde_json::from_str(found).unwrap();
    let difference = paid - order["amount"].as_i64().unwrap_or(0);
    let verdict = match difference {
        _ if order.is_null() => "no_order",
        ..0 => "underpaid",
        1.. => "overpaid",
        0 if order["status"] == "cancelled" => "paid_but_cancelled",
        0 => "matched",
    };
    Reply::text(json!({ "verdict": verdict, "difference": difference }).to_string())
}

fn follows_its_skill(request: &Request) -> Reply {
    let task = &request.prompt;
    match (after(&request.system, "You "), request.results.last()) {
        ("reconcile", _) => coordinate(request),
        ("find", None) => Reply::call("search_orders", json!({ "customer": after(task, "입금자 ") })),
        ("find", Some(found)) => {
            let found: Value = serde_json::from_str(found).unwrap();
            let order =
                found["orders"].as_array().unwrap().iter().find(|it| it["order_id"] == after(task, "주문번호 "));
            Reply::text(json!(order).to_string())
        }
        ("compare", _) => compare(task),
        ("refund", None) => {
            Reply::call("request_refund", json!({ "order_id": "S-1001", "reason": "취소된 주문입니다." }))
        }
        ("refund", Some(receipt)) => Reply::text(receipt),
        _ => Reply::text(format!("# {task}")),
    }
}

fn refunds(job: &Job, order: &str) -> usize {
    let order = job.goppi(&format!(r#"call get_order '{{"order_id": "{order}"}}'"#)).exits(0).json();
    order["refunds"].as_array().unwrap().len()
}

#[test]
fn it_reconciles_each_deposit_and_refunds_one_after_approval() {
    for model in ["openai:gpt-5.4-mini", "ollama:qwen3"] {
        let job = Job::example("settlement", follows_its_skill);
        job.edit("goppi.toml", "# model = \"ollama:qwen3\"", &format!("model = '{model}'"));
        job.run(3);
        let [approval] = job.approvals().try_into().unwrap();
        assert_eq!((field(&approval, "item"), field(&approval["args"], "order_id")), ("T-0004", "S-1004"));
        assert_eq!((job.count("completed"), refunds(&job, "S-1004")), (5, 0));
        job.goppi(&format!("approve {}", field(&approval, "id"))).exits(0);
        job.run(0);
        let verdicts: Vec<_> = job.reports().values().map(|report| after(report, "\"verdict\":").to_owned()).collect();
        assert_eq!(
            verdicts.concat().replace('"', " "),
            " matched  matched  underpaid  paid_but_cancelled  overpaid  no_order "
        );
        assert_eq!((refunds(&job, "S-1004"), refunds(&job, "S-1001")), (1, 0));
        let can_write = |request: &&Request| request.tools.iter().any(|tool| tool.ends_with("_refund"));
        assert!(job.provider.requests().iter().filter(can_write).all(|it| it.system.starts_with("You refund")));
        job.goppi("undo T-0004").exits(3);
        job.goppi(&format!("approve {}", field(&job.approvals()[0], "id"))).exits(0);
        job.run(1);
        assert_eq!(refunds(&job, "S-1004"), 0);
    }
}

#[test]
fn its_refund_is_cancelled_when_the_deposit_then_fails() {
    let job = Job::example("settlement", |request| match request.results.len() {
        3 => Reply::refusal("I give up."),
        _ => follows_its_skill(request),
    });
    job.edit("goppi.toml", "[limits]", "[limits]\nattempts = 1");
    for refunds_in_force in [0, 1] {
        job.goppi("run --only T-0004").exits(3);
        assert_eq!(refunds(&job, "S-1004"), refunds_in_force);
        job.goppi(&format!("approve {}", field(&job.approvals()[0], "id"))).exits(0);
    }
    job.goppi("run --only T-0004").exits(1);
    assert_eq!(refunds(&job, "S-1004"), 0);
}
