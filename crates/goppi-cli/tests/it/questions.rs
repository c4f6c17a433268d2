//! A server's requests for input, and what else it says to a call: a wait, or a refusal.

use std::time::{Duration, Instant};

use goppi_testkit::tool_server::{Dialect, Fault, Tool, ToolServer};
use serde_json::{Value, json};

use crate::{
    shop::{AUTO, KEYED, Shop, question, question_id},
    support::{Job, calls_once, field, lookup_server, wait_until},
};

const BLUE: &str = r#"--input '{"colour": "파랑"}'"#;
const OLD: [Dialect; 3] = [Dialect::Stdio, Dialect::Session, Dialect::LegacySse];

fn form() -> Fault {
    let fields =
        json!({"colour": {"type": "string", "enum": ["빨강", "파랑"]}, "count": {"type": "integer", "default": 1}});
    let schema = json!({"type": "object", "properties": fields, "required": ["colour"]});
    Fault::Ask(json!({"message": "어느 색?", "requestedSchema": schema}))
}

/// A shop whose next `times` payments ask first, and go through whatever the answer.
pub fn asking_shop(dialect: Dialect, times: usize) -> Shop {
    let shop = Shop::speaking(dialect);
    shop.server.fail_next("pay", vec![form(); times]);
    shop
}

/// A job whose read asks as `faults` say, and gives back the answer.
fn asking_read(dialect: Dialect, head: &str, faults: Vec<Fault>) -> (ToolServer, Job) {
    let server = ToolServer::start(dialect, [Tool::new("pick", |args| Ok(args["answer"].to_string())).reads()]);
    server.fail_next("pick", faults);
    let job = Job::served(&format!("{head}\n[tools]\nread = ['pick']\n"), &server, calls_once("pick"));
    (server, job)
}

#[track_caller]
pub fn reply_to_the_question(job: &Job) -> Value {
    job.events("input_given").pop().unwrap()
}

#[test]
fn a_read_that_asks_waits_without_a_slot_and_goes_on_in_a_later_run() {
    for dialect in OLD.into_iter().chain([Dialect::Modern, Dialect::ModernStdio]) {
        let again = if OLD.contains(&dialect) { form() } else { Fault::None };
        let head = "items = ['a', 'b']\n[limits]\nconcurrency = 1";
        let (server, job) = asking_read(dialect, head, vec![form(), Fault::None, again]);
        job.run(3);
        job.run(3);
        assert_eq!((job.count("waiting"), job.count("completed"), server.calls().len()), (1, 1, 2));
        let open = question(&job, "proposed");
        assert_eq!(
            (&open["input"]["message"], &open["input"]["schema"]["required"]),
            (&json!("어느 색?"), &json!(["colour"]))
        );
        job.goppi(&format!("approve {} {BLUE} --by 수진", field(&open, "id"))).exits(0);
        job.run(0);
        assert_eq!(job.read("reports/a.md"), r#"{"action":"accept","content":{"colour":"파랑","count":1}}"#);
        assert_eq!(reply_to_the_question(&job)["person"], "수진");
        job.goppi("audit --verify").exits(0);
        job.goppi("replay").exits(0);
    }
}

#[test]
fn an_answer_must_fit_the_form_and_come_in_time() {
    let (_server, job) = asking_read(Dialect::Modern, "items = ['a']", vec![form()]);
    job.run(3);
    job.goppi("approvals").exits(0).says("어느 색?").says("--input");
    let id = question_id(&job, "proposed");
    for (input, fault) in [
        ("", "required"),
        (r#"--input '{"colour": "green"}'"#, "green"),
        (r#"--input '{"colour": "파랑", "cuont": 2}'"#, "cuont"),
        ("--input '[]'", "object"),
        ("--input blue", "not JSON"),
    ] {
        job.goppi(&format!("approve {id} {input}")).exits(2).says(fault);
    }
    job.goppi("approve --all").exits(2);
    job.goppi(&format!("deny {id} --by 수진")).exits(0);
    job.goppi(&format!("approve {id} {BLUE}")).exits(2).says("수진 has answered");
    job.run(0);
    assert_eq!(job.read("reports/a.md"), r#"{"action":"decline"}"#);
}

#[cfg(unix)]
#[test]
fn a_page_to_visit_is_listed_and_told_to_notify_once() {
    let page = Fault::Ask(json!({"mode": "url", "message": "Sign in.", "url": "http://127.0.0.1/sign-in"}));
    let head = "items = ['a']\n[notify]\ncommand = 'sh'\nargs = ['-c', 'cat >> told']";
    let (_server, job) = asking_read(Dialect::Modern, head, vec![page]);
    job.run(3);
    job.run(3);
    let told: Value = serde_json::from_str(&job.read("told")).unwrap();
    assert_eq!(told["input"]["url"], "http://127.0.0.1/sign-in");
    job.goppi(&format!("approve {}", field(&told, "id"))).exits(0);
    job.run(0);
    assert_eq!(job.read("reports/a.md"), r#"{"action":"accept"}"#);
}

#[test]
fn a_suspended_write_holds_its_key_and_is_continued_not_sent_anew() {
    // The server asks once only, and would pay at once if the call came afresh: its answer shows which came.
    let server = ToolServer::start(Dialect::Modern, [Tool::new("pay", |args| Ok(args["answer"].to_string()))]);
    server.fail_next("pay", [form()]);
    let toml = format!("items = ['A', 'A 100']\n[limits]\nconcurrency = 1\n[tools.write.pay]\n{AUTO}");
    let job = Job::served(&toml, &server, crate::shop::payer);
    job.run(3);
    job.run(3);
    assert_eq!((server.calls().len(), job.count("waiting")), (1, 2));
    job.goppi(&format!("approve {} {BLUE}", question_id(&job, "proposed"))).exits(0);
    job.run(0);
    assert_eq!(server.calls().len(), 2);
    assert!(job.read("reports/A.md").contains("파랑") && job.read("reports/A 100.md").contains("Repeat"));
    job.goppi("replay").exits(0);
}

#[test]
fn a_suspended_write_whose_item_starts_over_is_in_doubt() {
    let shop = asking_shop(Dialect::Modern, 1);
    let job = shop.job("id = 'id'\nprompt = '{{ item.id }}'\nitems = [{ id = 'A', v = 1 }]", AUTO);
    job.run(3);
    let stale = question_id(&job, "proposed");
    job.edit("goppi.toml", "v = 1", "v = 2");
    job.run(3);
    question(&job, "in_doubt");
    job.goppi(&format!("approve {stale} {BLUE}")).exits(2).says("no longer open");
    assert_eq!(shop.received("pay").len(), 1);
}

#[test]
fn an_older_servers_write_stays_open_until_it_is_answered() {
    for dialect in OLD {
        let shop = asking_shop(dialect, 1);
        let job = shop.job("items = ['A']", AUTO);
        let run = job.spawn("run");
        run.until_it_says("stays open");
        job.goppi(&format!("approve {} {BLUE}", question_id(&job, "proposed"))).exits(0);
        run.wait().exits(0);
        assert_eq!((shop.received("pay").len(), job.events("write_done").len()), (1, 1));
    }
}

#[test]
fn a_write_whose_question_was_declined_is_not_done() {
    for dialect in [Dialect::Stdio, Dialect::Session, Dialect::Modern] {
        let shop = asking_shop(dialect, 1);
        let job = shop.job("items = ['A']", AUTO);
        let run = job.spawn("run --wait");
        wait_until("it asks", || !job.approvals().is_empty());
        job.goppi("deny --all").exits(0);
        run.wait().exits(1).says("does not count as done");
        assert!(job.events("write_done").is_empty());
    }
}

#[test]
fn a_refusal_that_may_be_for_either_of_two_writes_completes_neither() {
    let shop = Shop::speaking(Dialect::Stdio);
    let gate = crate::support::Gate::default();
    shop.server.fail_next("pay", [form(), form()]);
    let held = gate.clone();
    let job = shop.job_with("items = ['A', 'B']", AUTO, move |request| {
        if request.prompt == "B" {
            held.pass();
        }
        crate::shop::payer(request)
    });
    let run = job.spawn("run");
    run.until_it_says("stays open");
    gate.open();
    wait_until("both ask", || job.approvals().len() == 2);
    let second = job.approvals().remove(1);
    assert_eq!((&second["item"], &second["input"]["ambiguous"]), (&json!("B"), &json!(true)));
    job.goppi("deny --item B").exits(0);
    wait_until("B fails", || job.count("failed") == 1);
    job.goppi(&format!("approve --item A {BLUE}")).exits(0);
    run.wait().exits(1);
    assert!(job.events("write_done").is_empty());
}

#[test]
fn a_kill_closes_an_open_calls_question_and_leaves_its_write_in_doubt() {
    let shop = asking_shop(Dialect::Session, 1);
    let job = shop.job("items = ['A']", AUTO);
    let run = job.spawn("run");
    run.until_it_says("stays open");
    let stale = question_id(&job, "proposed");
    run.kill();
    job.goppi(&format!("approve {stale} {BLUE}")).exits(2).says("no longer open");
    job.run(3);
    question(&job, "in_doubt");
    assert_eq!(shop.received("pay").len(), 1);
}

#[cfg(unix)]
#[test]
fn a_stop_cancels_an_open_calls_question() {
    let shop = asking_shop(Dialect::Stdio, 1);
    let job = shop.job("items = ['A']", AUTO);
    let run = job.spawn("run");
    run.until_it_says("stays open");
    run.interrupt();
    run.wait().exits(130);
    assert_eq!((job.events("input_withdrawn").len(), job.events("write_done").len()), (1, 0));
}

#[test]
fn a_throttled_read_waits_as_long_as_it_is_told() {
    let server = lookup_server(Dialect::Stateless);
    server.fail_next("lookup", [Fault::Throttle(3)]);
    let job = Job::served("items = ['a']\n[tools]\nread = ['lookup']\n", &server, calls_once("lookup"));
    let began = Instant::now();
    job.run(0);
    assert!(began.elapsed() >= Duration::from_secs(3) && server.calls().len() == 2);
}

#[test]
fn a_bare_refusal_leaves_its_write_in_doubt_and_stops_the_next() {
    for status in [401, 403] {
        let shop = Shop::open();
        shop.server.fail_next("pay", [Fault::Status(status)]);
        let job = shop.job("items = ['A', 'B']\n[limits]\nconcurrency = 1", AUTO);
        job.run(2);
        job.run(3);
        assert_eq!(shop.paid(), ["A", "B"], "{status}");
    }
}

#[test]
fn repeating_a_call_by_hand_goes_on_with_the_one_that_waited() {
    let shop = Shop::open();
    let job = shop.job("", KEYED);
    job.goppi(r#"call pay '{"order": "A", "amount": 5}'"#).exits(3);
    job.goppi(r#"call pay '{"order": "A", "amount": 5}'"#).exits(3);
    job.goppi(&format!("approve {}", question_id(&job, "proposed"))).exits(0);
    job.goppi(r#"call pay '{"amount": 5, "order": "A"}'"#).exits(0);
    assert_eq!(shop.paid(), ["A"]);
}
