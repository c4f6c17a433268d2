//! The audit log: its fields, its mask and its hash chain.

use goppi_testkit::{
    provider::Reply,
    tool_server::{Dialect, Fault, Tool, ToolServer},
};
use serde_json::json;

use crate::{
    shop::{KEYED, Shop},
    support::{Job, UNPRICED, answers, assert_has, field, in_turn},
};

#[test]
fn each_decision_has_its_turn_tool_arguments_rule_and_person() {
    let shop = Shop::open();
    let replies = [
        Reply::call("unpay", json!({"payment": 1})),
        Reply::call("get_payment", json!({"order": "A"})),
        Reply::call("pay", json!({"order": "A", "amount": 100})),
        Reply::call("pay", json!({"order": "B", "amount": 900})),
        Reply::call("pay", json!({"amount": 100, "order": "A"})),
    ];
    let rule = format!("{KEYED}approve = {{ when = 'args.amount > 500' }}");
    let job = shop.job_with("items = ['a']\n[tools]\nread = ['get_*']", &rule, in_turn(replies));
    job.run(3);
    job.goppi("approve --all --by kim").exits(0);
    job.run(0);

    let audit = job.audit();
    let expected = [
        (1, "tool_result", "unpay", "not listed"),
        (2, "tool_result", "get_payment", "read"),
        (3, "write_intent", "pay", "`args.amount > 500` is false"),
        (4, "write_proposed", "pay", "`args.amount > 500` is true"),
        (4, "write_intent", "pay", "approved by kim"),
        (5, "tool_result", "pay", "ledger"),
    ];
    let ruled: Vec<_> = audit.iter().filter(|line| line.get("rule").is_some()).collect();
    assert_eq!(ruled.len(), expected.len(), "{ruled:?}");
    for (line, (turn, event, tool, rule)) in ruled.iter().zip(expected) {
        assert_eq!((&line["turn"], field(line, "event"), field(line, "tool_name")), (&json!(turn), event, tool));
        assert_has(field(line, "rule"), rule);
    }
    // The SHA-256 of {"amount":100,"order":"A"}.
    let hash = "c1bcc1870f5ae1c4ff3e41c17912a59da3d5f25d4a4c1eed6cc0828b5b3bc87c";
    assert_eq!([&ruled[2]["args_hash"], &ruled[5]["args_hash"]], [hash, hash]);
    assert_eq!(job.events("write_approved")[0]["person"], "kim");
    assert_eq!(audit.last().unwrap()["exit_reason"], "completed");
    for (line, entry) in audit.iter().zip(1..) {
        assert!(line["entry"] == entry && line["item"] == "a" && line["run"] == "default", "{line}");
        assert!(field(line, "time").ends_with('Z') && field(line, "hash").len() == 64, "{line}");
    }
    assert_eq!(job.goppi("audit --verify --json").exits(0).json()["head"], audit.last().unwrap()["hash"]);
}

fn tamper(job: &Job, sql: &str) {
    rusqlite::Connection::open(job.path(".goppi/log.db")).unwrap().execute_batch(sql).unwrap();
}

#[test]
fn verify_names_the_first_entry_that_was_altered_removed_or_reordered() {
    let cases = [
        ("UPDATE events SET body = replace(body, 'About', 'Abort') WHERE id IN (2, 5)", "entry 2 was altered"),
        ("UPDATE events SET at = at - 1 WHERE id = 3", "entry 3 was altered"),
        ("UPDATE events SET item = item + 1 WHERE id = 3", "entry 3 was altered"),
        ("UPDATE events SET hash = x'00' WHERE id = 4", "entry 4 was altered"),
        ("UPDATE items SET name = 'z' WHERE name = 'b'", "entry 4 was altered"),
        ("DELETE FROM events WHERE id = 1", "entry 1 was removed"),
        ("DELETE FROM events WHERE id IN (4, 5)", "entry 4 was removed"),
        (
            "UPDATE events SET id = id + 100 WHERE id IN (4, 5); UPDATE events SET id = 109 - id WHERE id > 100",
            "entry 4 was altered or moved",
        ),
        ("UPDATE setups SET body = replace(body, 'brief', 'rude')", "skill"),
        ("DELETE FROM events WHERE id > 4", "cut short"),
        ("DELETE FROM events", "cut short"),
    ];
    for (sql, finding) in cases {
        let job =
            Job::new(&format!("{UNPRICED}skill = 'SKILL.md'\nitems = ['a', 'b']\n[limits]\nconcurrency = 1"), answers);
        job.write("SKILL.md", "Be brief.");
        job.run(0);
        let verify = format!("audit --verify --head {}", field(&job.goppi("audit --verify --json").json(), "head"));
        job.goppi("ask more").exits(0);
        job.goppi(&verify).exits(0);
        tamper(&job, sql);
        let ran = job.goppi(&verify);
        assert!(ran.code == Some(1) && ran.stdout.contains(finding), "{sql}: {ran}");
    }
}

#[test]
fn verify_shows_that_a_recorded_skill_was_removed() {
    let job = Job::new("items = ['a']", answers);
    job.run(0);
    tamper(&job, "DELETE FROM setups");
    job.goppi("audit --verify").exits(1).says("skill");
}

#[test]
fn masked_fields_show_nowhere_in_the_audit_output() {
    const CARD: &str = "0000-1111-2222-3333";
    const PHONE: &str = "010-0000-0000";
    let charge = Tool::new("charge", |_| Ok(json!({"receipt": "R1", "owners": [{"Phone": PHONE}]}).to_string()));
    let server = ToolServer::start(Dialect::Stateless, [charge]);
    server.fail_next("charge", [Fault::None, Fault::Error(format!("The card {CARD} was declined."))]);
    let toml = "id = 'name'\nitems = [{ name = 'a', card = '0000-1111-2222-3333' }]\n\
                [audit]\nmask = ['card', 'phone']\n[tools.write.charge]\napprove = 'auto'\nkey = '{{ args.n }}'";
    let replies = [
        Reply::text(format!("Charging {CARD}.")).and_call("charge", json!({"n": 1, "card": CARD})),
        Reply::call("charge", format!(r#"{{"n": 2, "card": "{CARD}"#)),
        Reply::call("charge", json!({"n": 1, "card": CARD})),
        Reply::call("charge", json!({"n": 3, "card": CARD, "memo": format!("{PHONE} asked")})),
    ];
    let job = Job::served(toml, &server, in_turn(replies));
    job.run(1);
    job.goppi("audit").exits(0).omits(CARD).omits(PHONE).says("[masked]").says("R1");
    job.goppi("audit --verify").exits(0);
    assert_eq!(server.calls()[0].args["card"], CARD, "the tool gets the real value");
}
