//! `goppi run` and `goppi worker`, while nothing breaks.

use std::time::Duration;

use goppi_testkit::{
    provider::Reply,
    tool_server::{Dialect, Fault},
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::services::{Cluster, Worker, elsewhere, orders};
use crate::{
    shop::{AUTO, KEYED, Shop, check, payer, question_id},
    support::{Gate, Job, answers, wait_until},
};

fn slowly(cluster: &Cluster, items: &[String]) -> Job {
    cluster.job_with(items, "", AUTO, |request| payer(request).after(Duration::from_millis(100)))
}

#[test]
fn a_run_tells_writes_and_exits_as_on_one_machine() {
    let cluster = Cluster::start();
    let job = cluster.job(&[], "", &format!("{KEYED}approve = {{ when = 'args.amount > 100' }}"));
    job.edit("goppi.toml", "items.txt", "plan.json");
    job.write(
        "plan.json",
        json!({"B 500": "pending", "A": "pending", "refuse": "pending", "C": "pending"}).to_string(),
    );
    // With one slot, the items after the first are done only if a waiting item holds none.
    let _worker = Worker::start(&job, 1);
    job.goppi("run --only A -v").exits(0).says("completed  A").says("[A] ");
    job.run(3).says("completed  C").says("failed     refuse").says("2 of 4 completed");
    assert_eq!(job.reports().into_keys().collect::<Vec<_>>(), ["A.md", "C.md"]);
    let plan: Value = serde_json::from_str(&job.read("plan.json")).unwrap();
    assert_eq!(plan, json!({"B 500": "pending", "A": "completed", "refuse": "failed", "C": "completed"}));

    let run = job.spawn("run --wait");
    run.until_it_says("waits for a person");
    job.goppi(&format!("approve {}", question_id(&job, "proposed"))).exits(0);
    run.wait().exits(1).says("completed  B 500");
    job.goppi("run --name second --limit 2").exits(0).says("2 of 4 completed");
    assert_eq!(cluster.shop.paid(), ["A", "B", "C"]);
}

#[test]
fn a_run_says_what_its_workers_wait_for() {
    let cluster = Cluster { shop: Shop::speaking(Dialect::Session), ..Cluster::start() };
    let job = cluster.job(&["A, A".into()], "", &format!("{AUTO}{}", check("3s")));
    let form = json!({"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}});
    cluster.shop.server.fail_next("pay", [Fault::Error("The bank is away.".into()), Fault::Ask(form)]);
    let (_worker, run) = (Worker::start(&job, 1), job.spawn("run"));
    run.until_it_says("a write is in doubt, and is checked again in");
    run.until_it_says("stays open");
    job.goppi(&format!("approve {}", question_id(&job, "proposed"))).exits(0);
    run.wait().exits(0);
    assert_eq!(cluster.shop.paid(), ["A"]);
}

#[test]
fn the_work_outlives_a_run_that_is_killed_and_the_next_attaches_from_anywhere() {
    let (cluster, mut orders) = (Cluster::start(), orders(120));
    let job = slowly(&cluster, &orders);
    let _worker = Worker::start(&job, 4);
    let paid_beyond = |count| wait_until("more is paid", || cluster.shop.paid().len() > count);
    let run = job.spawn("run");
    paid_beyond(0);
    run.kill();
    paid_beyond(cluster.shop.paid().len() + 10);

    job.goppi("run --name other").exits(2).says("begun with other options");
    let run = job.spawn("run");
    run.until_it_says("attached");
    run.signal(Signal::SIGTERM);
    run.wait().exits(130).says("The workers go on");
    paid_beyond(cluster.shop.paid().len() + 10);

    let other = elsewhere(&job);
    orders.push("order-added-since".into());
    other.write("items.txt", orders.join("\n"));
    other.run(0).says("attached");
    assert_eq!((other.reports().len(), job.provider.requests().len()), (121, 242));
    assert_eq!(cluster.shop.paid(), orders);
}

#[test]
fn ctrl_c_stops_every_worker() {
    let (cluster, orders) = (Cluster::start(), orders(200));
    let job = slowly(&cluster, &orders);
    let _workers = [2, 2].map(|slots| Worker::start(&job, slots));
    let run = job.spawn("run");
    wait_until("something is paid", || cluster.shop.paid().len() > 3);
    run.interrupt();
    run.wait().exits(130).says("Everything so far is recorded");
    let (status, asked) = (job.status(), job.provider.requests().len());
    assert_eq!((&status["items"]["running"], &status["in_doubt"]), (&json!(0), &json!(0)));
    assert!(asked < 400 && status["usage"]["model_calls"] == asked);

    let _helper = Worker::start(&job, 32);
    job.run(0);
    assert_eq!((cluster.shop.paid(), job.provider.requests().len()), (orders, 400));
}

#[test]
fn sigterm_drains_a_worker_and_nothing_is_asked_twice() {
    let (cluster, orders, gate) = (Cluster::start(), orders(40), Gate::default());
    let held = gate.clone();
    let job = cluster.job_with(&orders, "", AUTO, move |request| {
        held.pass();
        payer(request)
    });
    let (first, run) = (Worker::start(&job, 8), job.spawn("run"));
    wait_until("every slot is taken", || job.provider.requests().len() == 8);
    first.process.signal(Signal::SIGTERM);
    first.process.until_it_says("Stopping");
    gate.open();
    first.process.wait().exits(0);
    assert_eq!((job.count("running"), job.count("pending"), job.provider.requests().len()), (0, 40, 8));

    let _second = Worker::start(&job, 8);
    run.wait().exits(0);
    assert_eq!((cluster.shop.paid(), job.provider.requests().len()), (orders, 80));
}

#[test]
fn a_worker_with_another_job_refuses_the_work() {
    let cluster = Cluster::start();
    let job = cluster.job(&orders(3), "skill = 'SKILL.md'", &format!("{KEYED}approve = '${{APPROVE:-auto}}'"));
    job.write("SKILL.md", "Pay.\nBe brief.");
    let machine = |change: fn(&mut Job)| {
        let mut machine = elsewhere(&job);
        machine.write("SKILL.md", job.read("SKILL.md"));
        change(&mut machine);
        Worker::on(machine, 4)
    };
    let strangers = [
        machine(|it| it.edit("goppi.toml", "['note']", "[]")),
        machine(|it| it.write("SKILL.md", "Pay twice.")),
        machine(|it| it.set_var("APPROVE", "ask")),
    ];
    let run = job.spawn("run");
    strangers.iter().for_each(|stranger| stranger.process.until_it_says("refusing the work of run default"));
    run.until_it_says("one with another job file refuses them");
    assert!(job.provider.requests().is_empty());

    let _from_windows = machine(|it| {
        ["goppi.toml", "SKILL.md"].into_iter().for_each(|file| it.edit(file, "\n", "\r\n"));
        it.write("goppi.toml", it.read("goppi.toml") + "# A remark.");
    });
    run.wait().exits(0);
}

#[test]
fn what_the_operator_must_mend_stops_the_run_and_fails_no_item() {
    let cluster = Cluster::start();
    let mut job =
        cluster.job_with(&orders(300), "", AUTO, |_| Reply::error(401, "invalid_api_key", "Incorrect API key."));
    let _workers = [4, 4].map(|slots| Worker::start(&job, slots));
    job.run(2).says("on a worker").says("Incorrect API key");
    assert_eq!((job.count("pending"), job.count("failed")), (300, 0));

    job.set_var("TEMPORAL_NAMESPACE", "missing");
    job.run(2).says("missing").says("TEMPORAL_");
    job.goppi("worker").exits(2).says("missing");
    Job::new("[cluster]\ntemporal = '127.0.0.1:1'", answers).run(2).says("add `store");
    Job::new(&format!("{}[cluster]", cluster.postgres.line()), answers).run(2).says("add `model`");
    Job::new(&cluster.postgres.line(), answers).goppi("worker").exits(2).says("no [cluster]");
}

#[test]
fn temporal_is_given_numbers_only() {
    let cluster = Cluster::start();
    let job = cluster.job(&["secret-order".into(), "secret-order-2, refuse".into()], "", AUTO);
    let _worker = Worker::start(&job, 2);
    job.run(1);
    let histories = Value::from(cluster.temporal.histories());
    let (mut values, mut payloads) = (vec![&histories], Vec::new());
    while let Some(value) = values.pop() {
        values.extend(
            value.as_array().into_iter().flatten().chain(value.as_object().into_iter().flat_map(|it| it.values())),
        );
        payloads.extend(value["data"].as_str());
    }
    let decode =
        |data| String::from_utf8(base64::Engine::decode(&base64::prelude::BASE64_STANDARD, data).unwrap()).unwrap();
    let seen = payloads.into_iter().map(decode).collect::<String>() + &histories.to_string();
    assert!(seen.contains(r#""item":2"#) && !seen.contains("secret") && !seen.contains("No more"), "{seen}");
}
