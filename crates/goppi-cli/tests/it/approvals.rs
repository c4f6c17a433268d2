//! Asking a person before a write, and telling them that one waits.

use serde_json::json;

use crate::{
    shop::{KEYED, Shop, question, question_id},
    support::{assert_has, field, wait_until},
};

#[test]
fn a_write_waits_across_restarts_and_is_sent_once_as_it_was_shown() {
    let shop = Shop::open();
    let job = shop.job("items = ['A 300', 'nothing', 'refuse']\n[limits]\nattempts = 1", KEYED);
    job.run(3).says("goppi approvals");
    let approval = question(&job, "proposed");
    assert_eq!([&approval["item"], &approval["tool"], &approval["said"]], ["A 300", "pay", "The policy allows it."]);
    job.goppi("approvals").exits(0).says(r#""amount":300"#).says("The policy allows it.");
    job.run(3);
    assert_eq!((question(&job, "proposed"), shop.paid().len()), (approval.clone(), 0));
    assert_eq!(["waiting", "completed", "failed"].map(|state| job.count(state)), [1, 1, 1]);

    job.goppi(&format!("approve {} --by 김감사", field(&approval, "id"))).exits(0);
    job.run(1);
    assert_eq!(shop.received("pay"), [approval["args"].clone()]);
    assert_eq!(job.prompts_after(0).iter().filter(|it| *it == "A 300").count(), 2, "waiting costs no model call");
    let decision = &job.events("write_approved")[0];
    assert!(decision["person"] == "김감사" && decision["time"].is_string(), "{decision}");
}

#[test]
fn with_wait_a_run_stays_for_decisions_from_another_process_and_that_time_is_not_counted() {
    let shop = Shop::open();
    let job =
        shop.job("items = ['A', 'B', 'C', 'nothing']\n[limits]\nconcurrency = 1\ntimeout = '2s'\nattempts = 1", KEYED);
    let run = job.spawn("run --wait");
    wait_until("the waiting items have made room for the last", || job.count("completed") == 1);
    std::thread::sleep(std::time::Duration::from_secs(2));
    job.goppi("deny --item B --reason '기한이 지났습니다'").exits(0);
    wait_until("the denied item completes", || job.count("completed") == 2);
    job.goppi("approve --tool pay").exits(0);
    run.wait().exits(0);
    assert_eq!(shop.paid(), ["A", "C"]);
    assert_has(&job.read("reports/B.md"), "기한이 지났습니다");
}

#[test]
fn a_run_that_stays_says_what_it_waits_for() {
    let shop = Shop::open();
    let job = shop.job("items = ['A']", KEYED);
    let run = job.spawn("run --wait");
    wait_until("the item waits", || job.count("waiting") == 1);
    job.goppi("approve --all").exits(0);
    run.wait().exits(0).says("goppi approv");
}

#[test]
fn parallel_calls_are_decided_one_by_one() {
    let shop = Shop::open();
    let job = shop.job("items = ['A + B + C']", KEYED);
    job.run(3);
    let ids: Vec<_> = job.approvals().iter().map(|approval| field(approval, "id").to_owned()).collect();
    job.goppi(&format!("approve {} {}", ids[0], ids[2])).exits(0);
    job.run(3);
    assert_eq!(question_id(&job, "proposed"), ids[1]);
    job.goppi(&format!("deny {}", ids[1])).exits(0);
    job.run(0);
    assert_eq!(shop.paid(), ["A", "C"]);
    job.last_results().iter().zip(["payment", "denied", "payment"]).for_each(|(result, word)| assert_has(result, word));
}

#[test]
fn a_second_stale_or_unfitting_decision_changes_nothing() {
    let shop = Shop::open();
    let job = shop.job("items = ['A', 'B', 'C']\n[limits]\nconcurrency = 1", KEYED);
    job.run(3);
    let ids: Vec<_> = job.approvals().iter().map(|approval| field(approval, "id").to_owned()).collect();
    let [approved, denied, open] = &ids[..] else { panic!("{ids:?}") };
    job.goppi(&format!("approve {approved} --by kim")).exits(0);
    job.goppi(&format!("deny {denied} --by lee")).exits(0);
    let before = job.audit();
    let refused = [
        (format!("approve {approved}"), "kim"),
        (format!("deny {approved}"), "kim"),
        (format!("approve {denied}"), "lee"),
        (format!("approve {open} {denied}"), "lee"),
        (format!("resolve {open} --done"), "goppi approve"),
        ("approve 0123456789".into(), "goppi approvals"),
        ("approve --item Z".into(), "goppi approvals"),
        ("approve".into(), "--all"),
    ];
    for (line, cause) in refused {
        job.goppi(&line).exits(2).says(cause);
    }
    assert_eq!(job.audit(), before);
}

#[test]
fn an_approval_covers_one_call_and_a_denied_call_is_not_put_to_the_person_again() {
    let shop = Shop::open();
    let job = shop.job("items = ['A 300, A 300, A 200, A 200']", KEYED);
    job.run(3);
    job.goppi("approve --all").exits(0);
    job.run(3);
    let second = question(&job, "proposed");
    assert_eq!([&second["args"]["amount"], &second["earlier"][0]["args"]["amount"]], [200, 300]);
    job.goppi("approvals").says("earlier").says(r#""amount":300"#);
    job.goppi("deny --all --reason twice").exits(0);
    job.run(0);
    assert_eq!(shop.paid(), ["A"]);
    let told = ["payment", "Repeat", "twice", "twice"];
    job.last_results().iter().zip(told).for_each(|(result, word)| assert_has(result, word));
}

#[test]
fn two_approvals_under_one_key_do_not_make_two_writes() {
    for (second, code) in [("A 300 again", 0), ("A 200", 3)] {
        let shop = Shop::open();
        let job = shop.job(&format!("items = ['A 300', '{second}']"), KEYED);
        job.run(3);
        job.goppi("approve --all").exits(0);
        job.run(code);
        assert_eq!(shop.paid(), ["A"], "neither approval was given in sight of the other write");
    }
}

#[test]
fn an_approval_does_not_outlive_the_row_that_it_was_about() {
    let shop = Shop::open();
    let head = "id = 'order'\nprompt = 'A'\nitems = [{ order = 'A', amount = 300 }]";
    let job = shop.job(head, &format!("{KEYED}bind = {{ amount = '{{{{ item.amount }}}}' }}"));
    job.run(3);
    let stale = question_id(&job, "proposed");
    job.goppi(&format!("approve {stale}")).exits(0);
    job.edit("goppi.toml", "amount = 300", "amount = 9000");
    job.run(3);
    job.goppi(&format!("approve {stale}")).exits(2);
    assert_eq!((&question(&job, "proposed")["args"]["amount"], shop.paid().len()), (&json!(9000), 0));
}

#[test]
fn an_approved_write_is_not_sent_once_its_tool_is_taken_off_the_list() {
    let shop = Shop::open();
    let job = shop.job("items = ['A']\n[limits]\nattempts = 1", "");
    job.run(3);
    job.goppi("approve --all").exits(0);
    job.edit("goppi.toml", "[tools.write.pay]", "[tools]\nread = ['get_payment']");
    job.run(1);
    assert!(shop.paid().is_empty() && job.approvals().is_empty());
}

#[test]
fn a_write_of_ask_waits_in_the_same_ledger() {
    let shop = Shop::open();
    let job = shop.job("", KEYED);
    job.goppi("ask A").exits(3).says("goppi approvals");
    job.goppi("approve --all").exits(0);
    job.run(0);
    job.goppi("ask A").exits(0).says("Repeat");
    assert_eq!(shop.paid(), ["A"]);
}

#[test]
fn a_webhook_is_told_until_it_has_heard_and_its_address_stays_secret() {
    let shop = Shop::open();
    let mut job = shop.job("items = ['A']\n[notify]\nurl = '${HOOK}'", KEYED);
    job.set_var("HOOK", format!("{}/hooks/fictional-secret", job.provider.url()));
    job.run(3).says("[notify] failed").omits("fictional-secret");
    job.run(3).says("[notify] failed");
    job.provider.serve_page("/hooks/fictional-secret", 200, "ok");
    job.run(3).omits("[notify]");
    job.provider.serve_page("/hooks/fictional-secret", 500, "it must not be told again");
    job.run(3).omits("[notify]");
}

#[cfg(unix)]
#[test]
fn a_command_gets_each_waiting_write_once_without_keys_or_masked_fields() {
    let shop = Shop::open();
    let head = "items = ['A', 'B']\n[audit]\nmask = ['note']\n\
                [notify]\ncommand = 'sh'\nargs = ['-c', 'cat >> told.jsonl; env > env.txt']";
    let job = shop.job(head, KEYED);
    job.goppi("run --dry-run").exits(0);
    job.run(3);
    job.run(3);
    let told: Vec<serde_json::Value> = job.read("told.jsonl").lines().map(|line| line.parse().unwrap()).collect();
    assert!(told.len() == 2 && told.iter().all(|it| it["args"]["note"] == "[masked]"), "{told:?}");
    job.goppi(&format!("approve {} {}", field(&told[0], "id"), field(&told[1], "id"))).exits(0);
    assert!(!job.read("env.txt").contains("API_KEY"));
}

#[cfg(unix)]
#[test]
fn the_text_for_chat_services_names_the_tool_and_the_run_without_markup() {
    let shop = Shop::open();
    let head =
        "items = ['ORDER.77']\n[audit]\nmask = ['order']\n[notify]\ncommand = 'sh'\nargs = ['-c', 'cat > told.json']";
    let job = shop.job(head, KEYED);
    job.goppi("run --name '<!here> _8월_ a.example ORDER.77'").exits(3);
    let told: serde_json::Value = job.read("told.json").parse().unwrap();
    let what = format!("{} (pay, run here-8월-a-example-masked)", field(&told, "id"));
    assert_eq!(told["text"], format!("goppi: write {what} is proposed and waits for a person"));
}
