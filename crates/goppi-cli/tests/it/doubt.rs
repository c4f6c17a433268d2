//! Writes whose outcome nobody knows, and each way of settling them.

use std::time::Duration;

use goppi_testkit::tool_server::{Dialect, Fault};

use crate::{
    shop::{AUTO, KEYED, Shop, check, payer, question, question_id},
    support::{Gate, Job, assert_has, field, wait_until},
};

const HASTY: &str = "items = ['A']\n[limits]\ntool_timeout = '2s'";
/// The call arrives and has no effect.
pub const LOST: Fault = Fault::Delay(Duration::from_secs(3_600));

/// Kills a run once the `nth` call of `pay` has arrived.
pub fn kill_at_payment(job: &Job, shop: &Shop, nth: usize) {
    let run = job.spawn("run");
    wait_until("the payment has arrived", || shop.received("pay").len() == nth);
    run.kill();
}

#[test]
fn no_layer_sends_a_write_again_after_its_effect() {
    let http = [Dialect::Stateless, Dialect::Session, Dialect::Modern];
    let statuses = http.into_iter().flat_map(|it| [404, 307, 308, 429, 500, 503].map(|code| (it, Fault::Status(code))));
    let drops = Dialect::ALL.map(|dialect| (dialect, Fault::Drop));
    let others = [(Dialect::Session, Fault::Hang), (Dialect::Stdio, Fault::Garble("{".into()))];
    for (dialect, fault) in statuses.chain(drops).chain(others) {
        let shop = Shop::speaking(dialect);
        shop.server.fail_next("pay", [fault.clone()]);
        let job = shop.job(HASTY, AUTO);
        let codes = [job.goppi("run").code, job.goppi("run").code];
        assert_eq!((codes, shop.paid()), ([Some(3); 2], vec!["A".into()]), "{dialect:?} {fault:?}");
        question(&job, "in_doubt");
    }
}

#[test]
fn a_bare_refusal_after_the_effect_does_not_lead_to_a_second_write() {
    for status in [401, 403] {
        let shop = Shop::open();
        shop.server.fail_next("pay", [Fault::Status(status)]);
        let job = shop.job(HASTY, AUTO);
        job.goppi("run");
        job.run(3);
        assert_eq!(shop.paid(), ["A"], "{status}");
    }
}

#[test]
fn a_person_settles_a_write_that_a_kill_left_in_doubt_while_other_items_go_on() {
    let cases = [
        (Fault::Hang, "--done", "confirmed"),
        (Fault::Hang, r#"--done --result '{"payment": 41}'"#, r#"{"payment":41}"#),
        (LOST, "--not-done", r#""payment":"#),
    ];
    for (fault, finding, told) in cases {
        let shop = Shop::open();
        shop.server.fail_next("pay", [fault]);
        let job = shop.job("items = ['A', 'B', 'A 100 too']\n[limits]\nconcurrency = 1", AUTO);
        kill_at_payment(&job, &shop, 1);
        let id = question_id(&job, "in_doubt");
        job.run(3).says("1 write in doubt");
        assert_eq!((job.count("completed"), job.count("waiting"), shop.received("pay").len()), (1, 2, 2));
        job.goppi(&format!("approve {id}")).exits(2).says("goppi resolve");
        job.goppi(&format!("resolve {id} {finding}")).exits(0);
        job.goppi(&format!("resolve {id} --not-done")).exits(2);
        job.run(0);
        assert_eq!(shop.paid(), ["A", "B"]);
        assert_has(&job.read("reports/A.md"), told);
    }
}

#[test]
fn a_check_settles_it_without_a_person() {
    for (fault, sends) in [(Fault::Drop, 1), (LOST, 2)] {
        let shop = Shop::open();
        shop.server.fail_next("pay", [fault]);
        let job = shop.job(HASTY, &format!("{AUTO}{}", check("300ms")));
        job.run(0);
        assert_eq!((shop.paid().len(), shop.received("pay").len()), (1, sends));
    }
}

#[test]
fn not_done_is_not_believed_before_settle_after() {
    let shop = Shop::open();
    shop.server.fail_next("pay", [Fault::Delay(Duration::from_millis(1_500))]);
    let job = shop.job("items = ['A']", &format!("{AUTO}{}", check("1h")));
    kill_at_payment(&job, &shop, 1);
    let run = job.spawn("run");
    wait_until("the check has been made", || !shop.received("get_payment").is_empty());
    wait_until("the late payment takes effect", || shop.paid() == ["A"]);
    run.kill();
    assert_eq!(shop.received("pay").len(), 1);
}

#[test]
fn a_run_that_waits_out_settle_after_says_so() {
    let shop = Shop::open();
    shop.server.fail_next("pay", [LOST]);
    shop.job(HASTY, &format!("{AUTO}{}", check("2s"))).run(0).says("in doubt");
}

#[test]
fn a_check_that_fails_or_is_unclear_leaves_it_to_a_person_and_the_next_run_checks_again() {
    let shop = Shop::open();
    shop.server.fail_next("pay", [Fault::Drop]);
    shop.server.fail_next("get_payment", [Fault::Error("The books are closed.".into())]);
    let job = shop.job(HASTY, &format!("{AUTO}{}", check("0s").replace("result.paid", "result.payed")));
    job.run(3);
    assert_has(field(&question(&job, "in_doubt"), "why"), "The books are closed.");
    job.run(3);
    assert_eq!(shop.received("pay").len(), 1, "a field that is missing does not mean not done");
    job.edit("goppi.toml", "payed", "paid");
    job.run(0);
    assert_eq!(shop.received("pay").len(), 1);
}

#[test]
fn an_idempotent_write_is_resent_under_the_same_value() {
    let shop = Shop::open();
    shop.server.fail_next("pay", [Fault::Drop, Fault::Hang]);
    let job = shop.job("items = ['A, B']", &format!("{AUTO}idempotency_arg = 'request_id'"));
    kill_at_payment(&job, &shop, 2);
    job.run(0);
    let sent = shop.received("pay");
    assert!(sent[0] == sent[1] && sent[0] == sent[2] && sent[0]["request_id"] != sent[3]["request_id"], "{sent:?}");
    assert_eq!(shop.paid(), ["A", "B"]);
}

#[test]
fn a_repeatable_write_is_resent_up_to_tool_attempts() {
    for (drops, code) in [(2, 0), (3, 3)] {
        let shop = Shop::open();
        shop.server.fail_next("pay", vec![Fault::Drop; drops]);
        shop.job(HASTY, "approve = 'auto'\nrepeatable = true").run(code);
        assert_eq!(shop.received("pay").len(), 3);
    }
}

#[test]
fn after_a_tools_error_the_item_fails_and_a_second_try_is_in_doubt() {
    for fault in [Fault::Error("Upstream timed out.".into()), Fault::Refuse("Upstream timed out.".into())] {
        let shop = Shop::open();
        shop.server.fail_next("pay", [fault]);
        let job = shop.job("items = ['A']", AUTO);
        job.run(1).says("write_failed").says(r#"pay {"order":"A""#);
        assert_has(&job.last_results()[0], "Upstream timed out.");
        job.run(3);
        assert_eq!(shop.received("pay").len(), 1);
        job.goppi(&format!("resolve {} --not-done", question_id(&job, "in_doubt"))).exits(0);
        job.run(0);
        assert_eq!(shop.paid(), ["A"]);
    }
}

#[test]
fn with_a_check_a_model_can_try_again_after_an_error() {
    let shop = Shop::open();
    shop.server.fail_next("pay", [Fault::Error("Busy.".into())]);
    shop.job("items = ['A, A']", &format!("{AUTO}{}", check("0s"))).run(0);
    assert_eq!(shop.paid(), ["A"]);
}

#[test]
fn an_approved_write_that_was_not_made_is_sent_without_asking_again() {
    let shop = Shop::open();
    shop.server.fail_next("pay", [LOST]);
    let job = shop.job(HASTY, &format!("{KEYED}{}", check("0s")));
    job.run(3);
    job.goppi("approve --all").exits(0);
    job.run(0);
    assert_eq!(shop.paid(), ["A"]);
}

#[test]
fn a_write_that_never_left_is_not_in_doubt() {
    let (mut shop, gate) = (Shop::open(), Gate::default());
    let held = gate.clone();
    let job = shop.job_with("items = ['A']\n[limits]\nattempts = 1", AUTO, move |request| {
        held.pass();
        payer(request)
    });
    let run = job.spawn("run");
    wait_until("the model is asked", || job.provider.requests().len() == 1);
    shop.server.stop();
    gate.open();
    run.wait().omits("doubt");
    assert_eq!((job.approvals().len(), job.count("completed")), (0, 0));

    let reopened = Shop::open();
    job.edit("goppi.toml", &shop.server.url(), &reopened.server.url());
    job.run(0);
    assert_eq!(reopened.paid(), ["A"]);
}

#[cfg(unix)]
#[test]
fn ctrl_c_waits_for_a_write_in_flight() {
    let shop = Shop::open();
    shop.server.fail_next("pay", [Fault::Delay(Duration::from_secs(1))]);
    let job = shop.job("items = ['A, B']", AUTO);
    let run = job.spawn("run");
    wait_until("the payment has arrived", || shop.received("pay").len() == 1);
    run.interrupt();
    run.wait().exits(130);
    assert!(job.approvals().is_empty());
    job.run(0);
    assert_eq!(shop.paid(), ["A", "B"]);
}
