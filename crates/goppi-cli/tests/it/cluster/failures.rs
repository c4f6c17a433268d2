//! Workers and servers that die, freeze and come back.

use std::time::Duration;

use goppi_testkit::{provider::Reply, tool_server::Fault};
use nix::sys::signal::Signal;

use super::services::{Cluster, Worker, orders};
use crate::{
    shop::{AUTO, check, payer, question_id},
    support::wait_until,
};

#[test]
fn ten_thousand_writes_are_made_once_each_whatever_breaks() {
    let (mut cluster, orders) = (Cluster::start(), orders(10_000));
    // The payment server drops no repeat, and a write that its check does not find is soon sent again.
    let job = cluster
        .job_with(&orders, "", &format!("{AUTO}{}", check("3s")), |it| payer(it).after(Duration::from_millis(20)));
    let [killed, frozen, _steady] = [32; 3].map(|slots| Worker::start(&job, slots));
    let run = job.spawn("run");
    let mut paid = 0;
    let mut pay_until = |cluster: &Cluster, count: usize| {
        while paid < count {
            wait_until("more is paid", || cluster.shop.paid().len() > paid);
            std::thread::sleep(Duration::from_millis(100));
            paid = cluster.shop.paid().len();
        }
    };
    let taken_over =
        |cluster: &Cluster| cluster.postgres.sql("SELECT count(*) FROM goppi_default.handed WHERE attempt > 1") != "0";

    pay_until(&cluster, 1_000);
    frozen.process.signal(Signal::SIGSTOP);
    wait_until("its items are taken over", || taken_over(&cluster));
    std::thread::sleep(Duration::from_secs(8));
    frozen.process.signal(Signal::SIGCONT);
    pay_until(&cluster, 4_000);
    cluster.postgres.crash();
    cluster.postgres.come_back(&[]);
    pay_until(&cluster, 5_500);
    cluster.temporal.kill();
    cluster.temporal.come_back();
    pay_until(&cluster, 8_000);
    killed.process.kill();
    pay_until(&cluster, 10_000);

    run.wait().exits(0);
    assert_eq!(cluster.shop.paid(), orders);
    assert_eq!((job.count("completed"), job.reports().len()), (10_000, 10_000));
    job.goppi("audit --verify").exits(0);
    let longest = cluster.temporal.histories().iter().filter_map(|events| Some(events.as_array()?.len())).max();
    assert!(longest.is_some_and(|events| events < 4_000), "{longest:?}");
}

#[test]
fn a_write_that_a_dead_worker_had_begun_is_in_doubt() {
    let cluster = Cluster::start();
    let job = cluster.job(&["A".into()], "", AUTO);
    cluster.shop.server.fail_next("pay", [Fault::Hang]);
    let (first, run) = (Worker::start(&job, 1), job.spawn("run"));
    wait_until("it is paid", || cluster.shop.paid().len() == 1);
    first.process.kill();
    run.until_it_says("no worker is connected");
    let _second = Worker::start(&job, 1);
    run.wait().exits(3);
    job.goppi(&format!("resolve {} --done", question_id(&job, "in_doubt"))).exits(0);
    job.run(0);
    assert_eq!(cluster.shop.received("pay").len(), 1);
}

#[test]
fn so_is_another_items_write_that_it_was_sending_again() {
    let cluster = Cluster::start();
    let job = cluster.job(&["A".into()], "limits.tool_attempts = 1", &format!("{AUTO}idempotency_arg = 'request_id'"));
    cluster.shop.server.fail_next("pay", [Fault::Drop, Fault::Hang]);
    let first = Worker::start(&job, 1);
    job.run(3);
    drop(first);

    job.edit("goppi.toml", "tool_attempts = 1", "tool_attempts = 3");
    job.write("items.txt", "A 100");
    let (second, run) = (Worker::start(&job, 1), job.spawn("run"));
    wait_until("it is sent again", || cluster.shop.received("pay").len() == 2);
    second.process.kill();
    let _third = Worker::start(&job, 1);
    run.wait().exits(0);
    assert_eq!(cluster.shop.paid(), ["A"]);
}

#[test]
fn a_thawed_worker_does_not_send_the_writes_that_it_had_recorded() {
    let (cluster, orders) = (Cluster::start(), orders(6));
    let job = cluster.job(&orders, "", &format!("{AUTO}{}", check("1s")));
    // The first write holds the others back, with their intents on disk.
    job.write("goppi.toml", job.read("goppi.toml") + "\nconcurrency = 1");
    cluster.shop.server.fail_next("pay", [Fault::Delay(Duration::from_secs(3))]);
    let (frozen, run) = (Worker::start(&job, 6), job.spawn("run"));
    wait_until("the first has arrived", || cluster.shop.received("pay").len() == 1);
    wait_until("all are recorded", || cluster.postgres.sql("SELECT count(*) FROM goppi_default.writes") == "6");
    frozen.process.signal(Signal::SIGSTOP);
    assert!(cluster.shop.received("pay").len() < 6);
    let _other = Worker::start(&job, 6);
    run.wait().exits(0);

    frozen.process.signal(Signal::SIGCONT);
    frozen.process.until_it_says("another process went on");
    frozen.process.signal(Signal::SIGTERM);
    frozen.process.wait().exits(0);
    assert_eq!(cluster.shop.paid(), orders);
    job.goppi("audit --verify").exits(0);
}

#[test]
fn a_run_goes_on_when_temporal_has_lost_everything() {
    let (mut cluster, orders) = (Cluster::start(), orders(300));
    let job = cluster
        .job_with(&orders, "", &format!("{AUTO}{}", check("1s")), |it| payer(it).after(Duration::from_millis(50)));
    let (_worker, run) = (Worker::start(&job, 8), job.spawn("run"));
    wait_until("something is paid", || cluster.shop.paid().len() > 20);
    cluster.temporal.wipe();
    cluster.temporal.come_back();
    run.wait().exits(0).says("Temporal no longer has this run");
    assert_eq!(cluster.shop.paid(), orders);
}

#[test]
fn the_items_of_a_batch_that_was_terminated_are_handed_out_again() {
    let (cluster, orders) = (Cluster::start(), orders(100));
    let job = cluster
        .job_with(&orders, "", &format!("{AUTO}{}", check("1s")), |it| payer(it).after(Duration::from_millis(200)));
    let (_worker, run) = (Worker::start(&job, 4), job.spawn("run"));
    wait_until("something is paid", || cluster.shop.paid().len() > 8);
    cluster.temporal.terminate_batches();
    let _helper = Worker::start(&job, 32);
    run.wait().exits(0);
    assert_eq!(cluster.shop.paid(), orders);
}

#[test]
fn the_money_that_a_dead_worker_held_does_not_keep_the_next_waiting() {
    let (cluster, orders) = (Cluster::start(), orders(40));
    let more = "provider.prices = { input = 0, output = 10 }\nlimits = { budget_usd = 0.5, max_output_tokens = 1000 }";
    let job = cluster.job_with(&orders, more, AUTO, |it| if it.number < 8 { Reply::hang() } else { payer(it) });
    let (first, run) = (Worker::start(&job, 8), job.spawn("run"));
    wait_until("as much is held as may be", || job.provider.requests().len() == 8);
    first.process.kill();
    let _second = Worker::start(&job, 8);
    run.wait().exits(0);
    assert_eq!(cluster.shop.paid(), orders);
}
