//! Agents that are tools to their parents.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use goppi_testkit::{
    provider::{Reply, Request, Wire},
    tool_server::{Dialect, Tool, ToolServer},
};
use serde_json::json;

use crate::support::{Gate, Job, answers, field, wait_until};

const PAY: &str = "[agents.helper.tools.write.pay]\nkey = '{{ args.id }}'\nundo = { tool = 'unpay', args = { id = '{{ args.id }}' } }";

fn bank() -> ToolServer {
    let tool = |name: &'static str| Tool::new(name, move |args| Ok(format!("{name} {} done", field(args, "id"))));
    ToolServer::start(Dialect::Stateless, ["lookup", "pay", "unpay"].map(tool))
}

fn sent(server: &ToolServer) -> Vec<String> {
    server.calls().iter().map(|call| format!("{} {}", call.tool, field(&call.args, "id"))).collect()
}

/// `helper` continues the table of an agent of that name, whose system prompt is "Help."
fn job(
    server: &ToolServer,
    top: &str,
    helper: &str,
    script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> Job {
    let agent = format!("[agents.helper]\ndescription = 'Helps.'\nskill = 'helper.md'\n{helper}");
    let job = Job::new(&format!("items = ['top']\n{top}\n[servers.bank]\n{}\n{agent}", server.toml()), script);
    job.write("helper.md", "Help.");
    job
}

/// A parent that hands out `tasks` at once, each `TOOL ID`, and children that make that call. All answer with results.
fn delegating(tasks: &'static [&str]) -> impl Fn(&Request) -> Reply + Send + Sync {
    move |request| match request.prompt.split_once(' ') {
        _ if !request.results.is_empty() => Reply::text(format!("[{}]", request.results.join(", "))),
        Some((tool, id)) => Reply::call(tool, json!({ "id": id })),
        None => tasks.iter().fold(Reply::default(), |reply, task| reply.and_call("helper", json!({ "task": task }))),
    }
}

#[test]
fn children_work_side_by_side_each_with_its_own_context_model_and_tools() {
    let (server, arrived, script) = (bank(), AtomicUsize::new(0), delegating(&["lookup 1", "lookup 2", "lookup 3"]));
    let helper = "model = 'anthropic:claude-haiku-4-5'\ntools.read = ['lookup']\nlimits.max_output_tokens = 500";
    let job = job(&server, "", helper, move |request| {
        if request.system == "Help." && request.results.is_empty() {
            arrived.fetch_add(1, SeqCst);
            wait_until("all three are asking", || arrived.load(SeqCst) == 3);
        }
        script(request)
    });
    job.run(0);
    assert_eq!(job.read("reports/top.md").trim(), "[[lookup 1 done], [lookup 2 done], [lookup 3 done]]");
    let (children, parent): (Vec<_>, Vec<_>) = job.provider.requests().into_iter().partition(|it| it.system == "Help.");
    assert!(
        parent
            .iter()
            .all(|it| it.wire == Wire::Responses && it.tools == ["helper"] && it.body["max_output_tokens"] == 8192)
    );
    assert!(
        children.iter().all(|it| it.wire == Wire::Messages && it.tools == ["lookup"] && it.body["max_tokens"] == 500)
    );
    assert!(children.iter().all(|it| it.user.len() == 1 && it.results.len() <= 1));
    let status = job.status();
    assert_eq!((&status["items"]["total"], &status["usage"]["model_calls"]), (&json!(1), &json!(8)));
    assert_eq!(job.events("tool_result").iter().filter(|line| line["agent"] == "helper").count(), 3);
}

#[test]
fn a_parent_is_told_of_a_childs_failure_and_neither_can_use_the_others_tools() {
    let server = bank();
    let helper = "tools.read = ['lookup']\nlimits = { turns = 3, attempts = 1 }";
    let job = job(&server, "tools.read = ['pay']", helper, |request| {
        match (request.system.as_str(), request.results.len()) {
            ("Help.", turn) => Reply::call("pay", json!({ "id": turn.to_string() })),
            (_, 0) => Reply::call("helper", json!({ "task": "Try." })).and_call("lookup", json!({ "id": "1" })),
            _ => Reply::text("It went well."),
        }
    });
    job.edit("goppi.toml", "items", "limits.attempts = 1\nitems");
    job.run(1).says("tools_failed");
    assert_eq!(job.last_results()[0], "The agent failed (turn_limit): no answer in 3 turns");
    assert!(server.calls().is_empty());
}

#[test]
fn after_a_kill_only_the_childs_call_in_flight_is_repeated() {
    let (server, gate, script) = (bank(), Gate::default(), delegating(&["lookup 1", "pay 2"]));
    let held = gate.clone();
    let job = job(&server, "", &format!("tools.read = ['lookup']\n{PAY}\napprove = 'auto'"), move |request| {
        if request.results == ["pay 2 done"] {
            held.pass();
        }
        script(request)
    });
    let running = job.spawn("run");
    wait_until("one child is done and one is asking", || {
        job.provider.requests().len() == 5 && job.events("tool_result").iter().any(|line| line["tool_name"] == "helper")
    });
    running.kill();
    gate.open();
    job.run(0);
    assert_eq!((job.provider.requests().len(), server.calls().len()), (7, 2));
    assert_eq!(job.read("reports/top.md").trim(), "[[lookup 1 done], [pay 2 done]]");
}

#[test]
fn a_childs_approval_surfaces_at_the_top() {
    let server = bank();
    let job = job(&server, "", &format!("tools.read = ['lookup']\n{PAY}"), delegating(&["pay 1", "lookup 2", "pay 3"]));
    job.run(3);
    assert_eq!((job.count("waiting"), sent(&server)), (1, vec!["lookup 2".into()]));
    for approval in job.approvals() {
        assert_eq!(approval["item"], "top");
        let decision = if approval["args"]["id"] == "1" { "approve" } else { "deny --reason Unwise" };
        job.goppi(&format!("{decision} {}", field(&approval, "id"))).exits(0);
    }
    job.run(0);
    assert_eq!(sent(&server), ["lookup 2", "pay 1"]);
    assert!(job.read("reports/top.md").contains("Unwise"));
}

#[test]
fn a_failing_parent_reverses_its_childrens_writes_newest_first_if_told_to() {
    for (on_failure, expected) in
        [("undo", &["pay 1", "pay 2", "unpay 2", "unpay 1"][..]), ("keep", &["pay 1", "pay 2"])]
    {
        let (server, child) = (bank(), delegating(&[]));
        let top = format!("on_failure = '{on_failure}'\nlimits.attempts = 1");
        let job = job(&server, &top, &format!("{PAY}\napprove = 'auto'"), move |request| match request.results.len() {
            _ if request.system == "Help." => child(request),
            2 => Reply::refusal("I give up."),
            done => Reply::call("helper", json!({ "task": format!("pay {}", done + 1) })),
        });
        job.run(1).says("refused");
        assert_eq!(sent(&server), expected);
    }
}

#[test]
fn a_second_attempt_of_the_parent_does_not_repeat_a_childs_write() {
    let (server, script, refusals) = (bank(), delegating(&["pay 1"]), AtomicUsize::new(0));
    let job = job(&server, "", &format!("{PAY}\napprove = 'auto'"), move |request| match request.system.as_str() {
        "Help." => script(request),
        _ if request.results.is_empty() => Reply::call("helper", json!({ "task": "pay 1" })),
        _ if refusals.fetch_add(1, SeqCst) == 0 => Reply::refusal("Not this time."),
        _ => Reply::text("Paid."),
    });
    job.run(0);
    assert_eq!(sent(&server), ["pay 1"]);
}

#[test]
fn children_spend_the_runs_budget_and_go_on_when_it_is_raised() {
    let (server, script, spent) =
        (bank(), delegating(&["lookup 1", "lookup 2", "lookup 3"]), Arc::new(AtomicUsize::new(0)));
    let calls = spent.clone();
    let top = "provider.prices = { input = 0, output = 1000 }\nlimits = { budget_usd = 0.45, max_output_tokens = 100 }";
    let job = job(&server, top, "tools.read = ['lookup']", move |request| {
        calls.fetch_add(1, SeqCst);
        script(request).with_usage(10, 0, 100)
    });
    job.run(2).says("budget_usd");
    assert_eq!(spent.load(SeqCst), 4);
    job.edit("goppi.toml", "0.45", "0.85");
    job.run(0);
    assert_eq!((spent.load(SeqCst), server.calls().len()), (8, 3));
}

#[test]
fn agents_nest_four_deep_and_no_deeper() {
    let nested = |depth| {
        let tables =
            (1..=depth).map(|level| format!("[{}]\ndescription = 'Goes on.'\n", vec!["agents.next"; level].join(".")));
        format!("items = ['top']\n{}", tables.collect::<String>())
    };
    let job = Job::new(&nested(4), |request| match request.results.first() {
        None if request.tools.is_empty() => answers(request),
        None => Reply::call("next", json!({ "task": format!("{}+", request.prompt) })),
        Some(result) => Reply::text(result),
    });
    job.run(0);
    assert_eq!(job.read("reports/top.md").trim(), "About top++++.");
    job.write("goppi.toml", nested(5));
    job.run(2).says("at most 4 levels");
}
