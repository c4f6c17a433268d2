//! A run among other processes: a second run, signals, closed pipes and real kills.

use std::{collections::BTreeMap, process::Stdio, time::Duration};

use goppi_testkit::{
    provider::{Reply, Request},
    tool_server::Dialect,
};
use serde_json::{Value, json};

use crate::support::{Gate, Job, UNPRICED, answers, field, lookup_server, wait_until};

/// A job whose model answers only once the gate is open.
fn gated() -> (Job, Gate) {
    let gate = Gate::default();
    let held = gate.clone();
    let job = Job::new("items = ['a', 'b', 'c']\n[limits]\nconcurrency = 1", move |request| {
        if request.prompt != "hello" {
            held.pass();
        }
        answers(request)
    });
    (job, gate)
}

#[test]
fn one_run_at_a_time_while_every_other_command_works() {
    let (job, gate) = gated();
    let run = job.spawn("run");
    wait_until("the model is asked", || job.provider.requests().len() == 1);
    job.run(2).says("already running");
    job.goppi("run --name other").exits(2).says("already running");
    assert_eq!((job.count("running"), job.count("pending")), (1, 2));
    for line in ["show a", "approvals", "audit", "audit --verify", "ask hello"] {
        job.goppi(line).exits(0);
    }
    gate.open();
    run.wait().exits(0);
    assert_eq!(job.prompts_after(0), ["a", "b", "c", "hello"]);
    job.goppi("audit --verify").exits(0);
}

#[cfg(unix)]
#[test]
fn the_first_ctrl_c_records_what_is_in_flight_and_begins_nothing() {
    let (job, gate) = gated();
    let run = job.spawn("run");
    wait_until("the model is asked", || job.provider.requests().len() == 1);
    run.interrupt();
    run.until_it_says("Ctrl-C again");
    gate.open();
    run.wait().exits(130).says("1 of 3 completed").says("goppi run");
    assert_eq!(job.reports().into_keys().collect::<Vec<_>>(), ["a.md"]);
    job.run(0);
    assert_eq!(job.prompts_after(0), ["a", "b", "c"]);
}

#[cfg(unix)]
#[test]
fn the_second_ctrl_c_stops_at_once_and_leaves_no_child() {
    use goppi_testkit::tool_server::Fault;
    let server = lookup_server(Dialect::Stdio);
    server.fail_next("lookup", [Fault::Hang]);
    let job = Job::served("items = ['a']\n[tools]\nread = ['lookup']", &server, crate::support::calls_once("lookup"));
    let run = job.spawn("run");
    wait_until("the tool is called", || server.calls().len() == 1);
    run.interrupt();
    run.until_it_says("Ctrl-C again");
    run.interrupt();
    run.wait().exits(130).omits("0 of 1 completed");
    wait_until("the server's process has ended", || server.seen().processes == 0);
    job.run(0);
    assert_eq!(job.provider.requests().len(), 2);
}

fn closed() -> Stdio {
    std::io::pipe().unwrap().1.into()
}

#[test]
fn a_closed_pipe_neither_stops_a_run_nor_changes_its_exit_code() {
    let job = Job::new("items = ['a', 'bad']\n[limits]\nattempts = 1", |request| {
        if request.prompt == "bad" { Reply::refusal("No.") } else { answers(request) }
    });
    for line in ["run -v", "run --json"] {
        let status = job.command(line).stdout(closed()).stderr(closed()).status().unwrap();
        assert_eq!(status.code(), Some(1), "{line} tells of the failed item by its exit code");
    }
    assert_eq!(job.count("completed"), 1);
}

#[test]
fn a_closed_pipe_ends_a_listing_quietly() {
    let job = Job::new("items = ['a']", answers);
    job.run(0);
    for line in ["audit", "status", "show a", "show a --json", "approvals --json", "schema", "completions bash"] {
        let output = job.command(line).stdout(closed()).output().unwrap();
        assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""), "{line}");
    }
}

/// Two parallel reads, then one more, then an answer that quotes them.
fn researcher(request: &Request) -> Reply {
    let args = |step: u8| json!({ "id": format!("{}/{step}", request.prompt) });
    match request.results.len() {
        0 => Reply::call("lookup", args(1)).and_call("lookup", args(2)),
        2 => Reply::call("lookup", args(3)),
        _ => Reply::text(request.results.join(" ")),
    }
}

/// The name of a model call or tool call, if the audit line records its outcome.
fn recorded_call(line: &Value) -> Option<String> {
    match field(line, "event") {
        "model_reply" => Some(format!("{} turn {}", field(line, "item"), line["turn"])),
        "tool_result" => Some(field(&line["args"], "id").to_owned()),
        _ => None,
    }
}

#[test]
fn real_kills_repeat_no_recorded_call_and_give_the_same_reports() {
    const ITEMS: usize = 120;
    let (server, mut random) = (lookup_server(Dialect::Session), fastrand::Rng::with_seed(2));
    let job = Job::served(
        &format!("{UNPRICED}items = 'plan.json'\n[tools]\nread = ['lookup']\n[limits]\nconcurrency = 4"),
        &server,
        researcher,
    );
    job.write("plan.json", Value::from_iter((0..ITEMS).map(|item| (format!("i{item}"), "pending"))).to_string());
    let sent = || {
        let turn = |request: &Request| request.results.len().max(1);
        let asked = job.provider.requests().into_iter().map(|it| format!("{} turn {}", it.prompt, turn(&it)));
        let mut counts = BTreeMap::<String, usize>::new();
        asked
            .chain(server.calls().iter().map(|call| field(&call.args, "id").to_owned()))
            .for_each(|call| *counts.entry(call).or_default() += 1);
        counts
    };
    // How often each call had been sent when it was first seen in the log.
    let mut recorded = BTreeMap::new();
    for kill in 0..30 {
        // Every fifth kill lands while it starts.
        let (steps, micros) = if kill % 5 == 0 { (0, 30_000) } else { (random.usize(1..30), 3_000) };
        job.kill_run_after(steps, Duration::from_micros(random.u64(..micros)));
        let (audit, sent) = (job.audit(), sent());
        for call in audit.iter().filter_map(recorded_call) {
            recorded.entry(call.clone()).or_insert(sent[&call]);
        }
        serde_json::from_str::<Value>(&job.read("plan.json")).expect("plan.json is whole after any kill");
    }
    job.run(0);
    let sent = sent();
    assert!(recorded.len() > 50 && sent.values().any(|count| *count > 1), "the kills landed amid the work");
    recorded.iter().for_each(|(call, count)| assert_eq!(sent[call], *count, "{call} was sent after it was recorded"));
    let report = |item| (format!("i{item}.md"), format!("Found i{item}/1. Found i{item}/2. Found i{item}/3."));
    assert_eq!(job.reports(), (0..ITEMS).map(report).collect());
    assert_eq!(job.read("plan.json").matches("completed").count(), ITEMS);
    assert_eq!(job.audit().iter().filter_map(recorded_call).count(), ITEMS * 6);
    job.goppi("audit --verify").exits(0);
}
