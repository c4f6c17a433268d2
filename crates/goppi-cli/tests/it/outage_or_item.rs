//! Whether a provider's error is an item's own, or everybody's.

use goppi_testkit::provider::{Reply, Request};

use crate::support::{Job, answers};

fn job(poisoned: usize, sound: usize, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Job {
    let items: Vec<_> =
        (0..poisoned).map(|n| format!("poison {n}")).chain((0..sound).map(|n| format!("sound {n}"))).collect();
    Job::new(&format!("items = {items:?}\nlimits.attempts = 2\nlimits.budget_usd = 50"), script)
}

fn on_poison(fault: Reply) -> impl Fn(&Request) -> Reply + Send + Sync {
    move |request| if request.prompt.starts_with("poison") { fault.clone() } else { answers(request) }
}

#[test]
fn many_items_that_always_draw_a_server_error_fail_and_are_no_outage() {
    for fault in [Reply::error(500, "server_error", "Oops."), Reply::text("Half of it").dropped()] {
        let job = job(40, 0, on_poison(fault));
        job.run(1).omits("is down");
        assert_eq!(job.count("failed"), 40);
        assert!(job.status()["usage"]["abandoned_usd"].as_f64() > Some(0.0), "the canary is paid for");
    }
}

#[test]
fn an_outage_still_pauses_the_run_and_fails_no_item() {
    let job =
        job(
            0,
            20,
            |request| if request.number < 24 { Reply::error(503, "server_error", "Down.") } else { answers(request) },
        );
    job.edit("goppi.toml", "attempts = 2", "attempts = 3");
    job.run(0).says("is down").says("is back");
}

#[test]
fn a_refusal_that_every_request_gets_stops_the_run_and_fails_no_item() {
    let job = job(0, 100, |_| Reply::error(400, "bad_request", "This gateway wants a tenant."));
    job.run(2).says("wants a tenant").says("Every item would be refused");
    assert!(job.count("failed") == 0 && job.provider.requests().len() <= 33);
}

#[test]
fn a_refusal_of_some_items_fails_those_even_if_they_come_first_or_alone() {
    let job = job(8, 2, on_poison(Reply::error(400, "bad_request", "Not this one.")));
    job.edit("goppi.toml", "items", "limits.concurrency = 1\nitems");
    for asked in [11, 20] {
        job.run(1).says("request_rejected");
        assert_eq!((job.count("failed"), job.count("completed"), job.provider.requests().len()), (8, 2, asked));
    }
}
