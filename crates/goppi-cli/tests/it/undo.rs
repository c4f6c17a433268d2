//! Reversing writes: when an item fails for good, and by hand.

use goppi_testkit::tool_server::Fault;
use serde_json::json;

use crate::{
    shop::{AUTO, KEYED, Shop, UNDO, check, question},
    support::{assert_has, field, wait_until},
};

fn failing(items: &str) -> String {
    format!("on_failure = 'undo'\nitems = [{items}]\n[limits]\nattempts = 1\nconcurrency = 1")
}

#[test]
fn a_failed_items_writes_are_reversed_newest_first_or_kept() {
    let shop = Shop::open();
    let job = shop.job(&failing("'A, B, C, refuse', 'D'"), &format!("{AUTO}{UNDO}"));
    job.run(1).says("refused").says("undone: 3");
    assert_eq!(shop.received("unpay"), [3, 2, 1].map(|payment| json!({ "payment": payment })));
    assert_eq!(shop.paid(), ["D"]);

    job.edit("goppi.toml", "on_failure = 'undo'", "");
    job.run(1);
    assert_eq!(shop.paid(), ["A", "B", "C", "D"], "an undo frees its key, and the default keeps writes");
    job.goppi("undo --failed").exits(0);
    assert_eq!(shop.paid(), ["D"]);
}

#[test]
fn an_item_undone_by_hand_stays_undone_until_it_is_asked_for() {
    let shop = Shop::open();
    let mut job = shop.job("items = 'plan.json'", &format!("{AUTO}{UNDO}idempotency_arg = 'request_id'"));
    job.write("plan.json", r#"{"A": "pending", "B": "pending", "nothing": "pending"}"#);
    job.run(0);
    job.goppi("undo B nothing").exits(2).says("no write");
    job.provider.go_down();
    job.goppi("undo A --by kim").exits(0);
    job.provider.come_back();
    job.goppi("undo A").exits(2);
    assert_has(&job.read("plan.json"), r#""A": "failed""#);
    assert_eq!(job.events("undoing")[0]["person"], "kim");
    job.run(1).says("--only A");
    assert_eq!(shop.paid(), ["B"]);

    job.goppi("run --only A").exits(0);
    assert_eq!(shop.paid(), ["A", "B"]);
    let values: Vec<_> = shop.received("pay").into_iter().filter(|args| args["order"] == "A").collect();
    assert_ne!(values[0]["request_id"], values[1]["request_id"]);
}

#[test]
fn the_report_of_an_undone_item_does_not_go_on_saying_that_it_was_paid() {
    let shop = Shop::open();
    let job = shop.job("items = ['A']", &format!("{AUTO}{UNDO}"));
    job.run(0);
    job.goppi("undo A").exits(0);
    assert!(!job.path("reports/A.md").exists());
}

#[test]
fn an_undo_is_approved_as_its_original_was() {
    for (decision, left) in [("approve", 0), ("deny", 1)] {
        let shop = Shop::open();
        let job = shop.job(&failing("'A, refuse'"), &format!("{KEYED}{UNDO}"));
        job.run(3);
        job.goppi("approve --all").exits(0);
        job.run(3);
        assert_eq!((&question(&job, "proposed")["tool"], shop.paid().len()), (&json!("unpay"), 1));
        job.goppi(&format!("{decision} --all")).exits(0);
        let ran = job.run(1);
        assert_eq!((shop.paid().len(), ran.stderr.contains("not undone")), (left, left == 1), "{ran}");
    }
}

#[test]
fn an_undo_that_another_item_relied_on_goes_to_a_person() {
    let shop = Shop::open();
    let job = shop.job("items = ['A', 'A 100 too']\n[limits]\nconcurrency = 1", &format!("{AUTO}{UNDO}"));
    job.run(0);
    job.goppi("undo 'A 100 too'").exits(2).says("no write").says("another item's write");
    job.goppi("undo A").exits(3);
    assert_has(field(&question(&job, "proposed"), "why"), "another item");
    assert_eq!(shop.paid(), ["A"]);
}

#[test]
fn an_undo_that_fails_or_cannot_be_filled_in_goes_to_a_person() {
    let cases = [
        (UNDO.to_owned(), "Too late.", "--not-done", 0),
        (UNDO.replace("result.payment", "result.receipt"), "by hand", "--done", 1),
    ];
    for (undo, why, finding, left) in cases {
        let shop = Shop::open();
        shop.server.fail_next("unpay", [Fault::Error("Too late.".into())]);
        let job = shop.job(&failing("'A, refuse'"), &format!("{AUTO}{undo}"));
        job.run(3);
        job.run(3);
        assert_has(field(&question(&job, "in_doubt"), "why"), why);
        job.goppi(&format!("resolve --all {finding}")).exits(0);
        job.run(1);
        assert_eq!((shop.paid().len(), &job.show("A, refuse")["writes"][0]["state"]), (left, &json!("undone")));
    }
}

#[test]
fn an_undo_goes_on_after_a_kill_and_is_not_sent_twice() {
    let shop = Shop::open();
    shop.server.fail_next("unpay", [Fault::None, Fault::Hang]);
    let job = shop.job(&failing("'A, B, C, refuse'"), &format!("{AUTO}{UNDO}{}", check("1h")));
    let run = job.spawn("run");
    wait_until("the second undo has taken effect", || shop.paid() == ["A"] && shop.received("unpay").len() == 2);
    run.kill();
    job.run(1);
    assert_eq!((shop.paid().len(), shop.received("unpay").len(), shop.received("pay").len()), (0, 3, 3));
}

#[test]
fn doubt_is_settled_before_anything_is_undone() {
    let shop = Shop::open();
    shop.server.fail_next("pay", [Fault::None, Fault::Drop]);
    let job = shop.job("items = ['A, B']", &format!("{AUTO}{UNDO}"));
    job.run(3);
    job.goppi("undo 'A, B'").exits(3);
    assert_eq!(shop.paid(), ["A", "B"]);
    job.goppi(r#"resolve --all --done --result '{"payment": 2}'"#).exits(0);
    job.run(1);
    assert!(shop.paid().is_empty());
}

#[test]
fn undo_without_a_rule_says_what_to_add_and_changes_nothing() {
    let shop = Shop::open();
    let job = shop.job("items = ['A']", AUTO);
    job.run(0);
    job.goppi("undo A").exits(2).says("[tools.write.pay]");
    assert_eq!(job.count("completed"), 1);
}

#[test]
fn undo_works_while_a_run_waits() {
    let shop = Shop::open();
    let job = shop.job("items = ['A', 'B 900']", &format!("{KEYED}{UNDO}approve = {{ when = 'args.amount > 500' }}"));
    let run = job.spawn("run --wait");
    wait_until("one item is done and the other waits", || job.count("completed") == 1 && job.count("waiting") == 1);
    job.goppi("undo A").exits(0);
    job.goppi("approve --all").exits(0);
    run.wait().exits(1);
    assert_eq!(shop.paid(), ["B"]);
}

#[test]
fn an_undo_whose_result_is_not_ok_goes_to_a_person_and_keeps_its_key() {
    let shop = Shop::open();
    let rule = format!("{AUTO}{}", UNDO.replacen("tool =", "ok = 'result.never_given', tool =", 1));
    let job = shop.job("items = ['A']", &rule);
    job.run(0);
    job.goppi("undo A").exits(3);
    assert_eq!((field(&job.approvals()[0], "state"), job.events("write_undone").len()), ("in_doubt", 0));
}

#[test]
fn a_write_that_a_later_run_got_as_a_repeat_is_traced_to_the_run_that_made_it() {
    let shop = Shop::open();
    let job = shop.job("items = ['A', 'B, refuse']\n[limits]\nattempts = 1", &format!("{AUTO}{UNDO}"));
    job.run(1);
    job.goppi("run --name b").exits(1);
    job.goppi("undo A").exits(2).says(r#"its pay of run "default" still stands"#).says(r#"--name "default""#);
    job.goppi("show A").exits(0).says("of run default still stands").says("goppi undo --name default A");
    job.goppi("undo --failed").exits(2).says("got as a repeat").says("goppi undo --failed --name default");
    assert_eq!(shop.paid(), ["A", "B"]);

    job.goppi("undo --name default A").exits(3).omits("still stands");
    job.goppi("undo --failed --name default").exits(3);
    job.goppi("approve --all").exits(0).says("otherwise `goppi undo --name default A`");
    job.goppi("undo --name default A 'B, refuse'").exits(0);
    assert!(shop.paid().is_empty());
    job.goppi("show A").exits(0).omits("still stands");
    job.goppi("undo --failed").exits(2).omits("still stand");
}

#[test]
fn undoing_an_items_own_writes_tells_of_those_in_other_runs() {
    let shop = Shop::open();
    let job =
        shop.job("id = 'id'\nprompt = '{{ item.pay }}'\nitems = [{ id = 'I', pay = 'A' }]", &format!("{AUTO}{UNDO}"));
    job.run(0);
    job.edit("goppi.toml", "pay = 'A'", "pay = 'A, B'");
    job.goppi("run --name b").exits(0);
    job.goppi("undo I").exits(0).says("goppi undo --name default I");
    assert_eq!(shop.paid(), ["A"]);
}
