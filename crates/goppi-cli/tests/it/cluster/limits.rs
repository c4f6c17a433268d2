//! Limits that hold for all workers together.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use goppi_testkit::provider::Reply;

use super::services::{Cluster, Worker, orders};
use crate::{
    shop::{AUTO, payer},
    support::{Job, wait_until},
};

/// Three workers that are ready, so that all of them take part from the start.
fn three_workers(job: &Job, slots: usize) -> [Worker; 3] {
    let workers = [slots; 3].map(|slots| Worker::start(job, slots));
    let first = job.goppi("run --limit 1");
    assert!(first.code == Some(0), "{first}");
    workers.iter().for_each(|worker| worker.process.until_it_says("ready for items"));
    workers
}

#[test]
fn the_budget_and_the_caps() {
    let cluster = Cluster::start();
    let more = "provider.prices = { input = 1, output = 10 }\nlimits = { budget_usd = 0.5, max_output_tokens = 300 }";
    let job = cluster.job_with(&orders(200), more, &format!("{AUTO}max_count = 30"), |request| {
        payer(request).with_usage(100, 0, 300).after(Duration::from_millis(30))
    });
    let _workers = three_workers(&job, 8);
    job.run(2).says("raise budget_usd");
    let spent = job.provider.requests().len() as f64 * 3_100e-6;
    assert!((0.4..=0.5).contains(&spent), "{spent}");
    assert_eq!(cluster.shop.paid().len(), 30);
}

#[test]
fn a_servers_concurrency() {
    let cluster = Cluster::start();
    let job = cluster.job_with(&orders(100), "", AUTO, |request| payer(request).after(Duration::from_secs(1)));
    job.write("goppi.toml", job.read("goppi.toml") + "\nconcurrency = 6");
    let slow = goppi_testkit::tool_server::Fault::Delay(Duration::from_millis(100));
    cluster.shop.server.fail_next("pay", vec![slow; 100]);
    let _workers = three_workers(&job, 12);
    job.goppi("run --limit 36").exits(0);
    assert!(
        (3..=6).contains(&cluster.shop.server.seen().most_in_flight),
        "{:?}",
        cluster.shop.server.seen().most_in_flight
    );
}

#[test]
fn the_rate_that_the_provider_states() {
    const PER_SECOND: f64 = 40.0;
    const BURST: f64 = 40.0;
    let (cluster, refused) = (Cluster::start(), Arc::new(Mutex::new(0)));
    let (bucket, counted) = (Mutex::new((BURST, Instant::now())), Arc::clone(&refused));
    let job = cluster.job_with(&orders(300), "", AUTO, move |request| {
        let (left, filled_at) = &mut *bucket.lock().unwrap();
        *left = (*left + std::mem::replace(filled_at, Instant::now()).elapsed().as_secs_f64() * PER_SECOND).min(BURST);
        let is_admitted = *left >= 1.0;
        *left -= f64::from(is_admitted);
        *counted.lock().unwrap() += u32::from(!is_admitted);
        (if is_admitted { payer(request) } else { Reply::throttled((1.0 - *left) / PER_SECOND) })
            .header("x-ratelimit-limit-requests", BURST)
            .header("x-ratelimit-remaining-requests", left.floor())
            .header("x-ratelimit-reset-requests", format!("{:.0}ms", (BURST - left.floor()) / PER_SECOND * 1e3))
    });
    let _workers = three_workers(&job, 10);
    job.run(0);
    let refused = *refused.lock().unwrap();
    assert!(refused < 60, "{refused} calls were refused, beside 600 that were not");
}

#[test]
fn a_pause_that_one_worker_was_asked_for() {
    let cluster = Cluster::start();
    let job = cluster.job_with(&orders(2_000), "", AUTO, |request| match request.number {
        40 => Reply::throttled(600.0),
        _ => payer(request).after(Duration::from_millis(100)),
    });
    let [drained, _others @ ..] = three_workers(&job, 2);
    let _run = job.spawn("run");
    let mut last_call = (0, Instant::now());
    wait_until("all are quiet", || {
        let calls = job.provider.requests().len();
        last_call = if calls == last_call.0 { last_call } else { (calls, Instant::now()) };
        calls > 40 && last_call.1.elapsed() > Duration::from_secs(3)
    });
    assert!(last_call.0 < 400 && job.count("running") == 6, "{} calls", last_call.0);
    drained.process.signal(nix::sys::signal::SIGTERM);
    drained.process.wait().exits(0);
}
