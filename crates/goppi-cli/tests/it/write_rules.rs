//! The keys of `[tools.write.NAME]`, the ledger, and dry runs.

use goppi_testkit::{
    provider::{Reply, Wire},
    tool_server::{Dialect, Fault, Tool, ToolServer},
};
use serde_json::json;

use crate::{
    shop::{AUTO, KEYED, Shop, payer, payment, question},
    support::{Job, UNPRICED, assert_has, field, files, in_turn},
};

const ONE_AT_A_TIME: &str = "\n[limits]\nconcurrency = 1\nattempts = 1";

/// The items whose writes wait for a person, sorted.
fn waiting(job: &Job) -> Vec<String> {
    let mut items: Vec<_> = job.approvals().iter().map(|approval| field(approval, "item").to_owned()).collect();
    items.sort();
    items
}

#[test]
fn one_key_is_one_write_across_calls_items_runs_and_commands() {
    for wire in Wire::ALL {
        let shop = Shop::open();
        let racers: Vec<_> = (0..20).map(|racer| format!("A 100 racer{racer} + A, A")).collect();
        let job = shop.job(&format!("items = {racers:?}"), AUTO);
        job.edit("goppi.toml", UNPRICED, &format!("model = '{}'\n", wire.model()));
        job.run(0);
        job.goppi("run --name tomorrow").exits(0);
        job.goppi("ask A").exits(0).says("Repeat").says(r#"{"payment":1}"#);
        assert_eq!(shop.received("pay").len(), 1);
    }
}

#[test]
fn other_arguments_under_a_key_go_to_a_person() {
    for (rule, item) in [(AUTO, "A 30000, A 20000"), ("approve = 'auto'\nkey = '{{ args.order }}'", "A, A")] {
        let shop = Shop::open();
        let job = shop.job(&format!("items = ['{item}']"), rule);
        job.run(3);
        assert_has(field(&question(&job, "proposed"), "why"), "other arguments");
        assert_eq!(shop.paid(), ["A"]);
        job.goppi("approve --all").exits(0);
        job.run(0);
        assert_eq!(shop.paid(), ["A", "A"]);
    }
}

#[test]
fn a_key_is_the_same_however_its_text_is_spelled() {
    let shop = Shop::open();
    let spellings =
        ["한", " 한 ", "\u{1112}\u{1161}\u{11ab}"].map(|order| Reply::call("pay", json!({ "order": order })));
    for spelling in &spellings[1..] {
        let job = shop.job_with("items = ['a']", AUTO, in_turn([spellings[0].clone(), spelling.clone()]));
        job.goppi("run");
    }
    assert_eq!(shop.paid(), ["한", "한"], "one for each job");
}

#[test]
fn without_a_key_only_an_exact_repeat_of_the_latest_write_is_the_same() {
    let shop = Shop::open();
    let pay = |order| Reply::call("pay", json!({ "order": order }));
    let job = shop.job_with("items = ['a']", "", in_turn([pay("A"), pay("A"), pay("B"), pay("A")]));
    for _ in 0..3 {
        job.run(3);
        job.goppi("approve --all").exits(0);
    }
    job.run(0);
    assert_eq!(shop.paid(), ["A", "A", "B"]);
}

#[test]
fn when_asks_unless_it_is_certainly_false() {
    let items =
        "items = ['small 50000', 'text 1,000', 'large 50001', 'words 오만원', 'null null', 'list [1]', 'nan NaN']";
    let cases = [
        ("args.amount | number > 50000", vec!["small", "text"]),
        ("args.amount > 50000", vec!["small"]),
        ("item.amount | number > 50000", vec![]),
    ];
    for (when, unasked) in cases {
        let shop = Shop::open();
        let job = shop.job_with(items, &format!("{KEYED}approve = {{ when = '{when}' }}"), |request| {
            in_turn([Reply::call("pay", payment(&request.prompt, request))])(request)
        });
        job.run(3);
        assert_eq!(shop.paid(), unasked, "{when}");
        assert_eq!(job.approvals().len(), 7 - unasked.len());
    }
}

#[test]
fn bound_arguments_are_hidden_and_override_the_models() {
    let shop = Shop::open();
    let bind = "bind = { order = 'O-{{ item.order }}', amount = '{{ item.amount }}' }\nidempotency_arg = 'request_id'";
    let call = Reply::call("pay", json!({"order": "another", "amount": 9_999_999, "request_id": "mine"}));
    let job = shop.job_with("items = [{ order = 7, amount = 300 }]", &format!("{AUTO}{bind}"), in_turn([call]));
    job.run(0);
    let sent = &shop.received("pay")[0];
    assert!(sent["order"] == "O-7" && sent["amount"] == 300 && sent["request_id"] != "mine", "{sent}");
    let shown = job.provider.requests()[0].body["tools"].to_string();
    assert!(
        shown.contains("note") && !["order", "amount", "request_id"].iter().any(|it| shown.contains(it)),
        "{shown}"
    );
}

#[test]
fn an_item_does_not_complete_on_a_write_that_was_not_made() {
    let shop = Shop::open();
    let head =
        "items = ['A', 'declined 0', 'unusable', 'cut']\n[limits]\nattempts = 1\n[tools]\nread = ['get_payment']";
    let job = shop.job_with(head, &format!("{AUTO}ok = 'result.payment'"), |request| {
        let read = Reply::call("get_payment", json!({"order": "A"}));
        let write = match request.prompt.as_str() {
            "unusable" => Reply::call("pay", json!({"order": 7})),
            "cut" => Reply::call("pay", json!({"order": "whole"})).and_call("pay", json!({"order": "ha"})).cut_off(),
            words => Reply::call("pay", payment(words, request)),
        };
        in_turn([read, write])(request)
    });
    job.run(1);
    let reasons = ["A", "declined 0", "unusable", "cut"].map(|item| job.show(item)["exit_reason"].clone());
    assert_eq!(reasons, ["completed", "write_failed", "write_not_made", "cut_off"]);
    assert_has(field(&job.show("declined 0"), "detail"), "nothing to pay");
    assert_eq!(shop.paid(), ["A"]);
}

#[test]
fn a_fresh_attempt_is_told_of_the_writes_made_and_cannot_repeat_them() {
    let shop = Shop::open();
    let job = shop.job_with("items = ['A']", AUTO, |request| match request.number {
        1 => Reply::text(""),
        _ => payer(request),
    });
    job.run(0);
    let fresh = &job.provider.requests()[2];
    assert!(fresh.results.is_empty() && fresh.user.concat().contains(r#"{"payment":1}"#), "{:?}", fresh.user);
    assert_eq!(shop.paid(), ["A"]);
}

#[test]
fn past_a_cap_a_person_is_asked_and_a_new_run_counts_anew() {
    let items = "items = ['A 400', 'B 500', 'C 200', 'D 100', 'E -50', 'F much']";
    let cases = [
        ("max_count = 2", vec!["C 200", "D 100", "E -50", "F much"]),
        ("max_total = { of = 'args.amount', is = 1000 }", vec!["C 200", "E -50", "F much"]),
    ];
    for (cap, asked) in cases {
        let shop = Shop::open();
        let job = shop.job(&format!("{items}{ONE_AT_A_TIME}"), &format!("{AUTO}{cap}"));
        job.goppi("run --limit 1").exits(0);
        job.run(3);
        assert_eq!(waiting(&job), asked);
        job.goppi("approvals").says(&cap[..9]);
        job.goppi("deny --all").exits(0);
        job.run(0);
        job.edit("goppi.toml", "'F much'", "'G 900'");
        job.goppi("run --name next --only 'G 900'").exits(0);
        assert!(shop.paid().contains(&"G".into()));
        job.goppi("run --only 'C 200'").exits(3);
        assert!(!shop.paid().contains(&"C".into()), "what a person denied is not sent unasked in a later run");
    }
}

#[test]
fn a_cap_holds_when_items_race() {
    let shop = Shop::open();
    let orders: Vec<_> = (0..32).map(|order| format!("O{order}")).collect();
    shop.job(&format!("items = {orders:?}"), &format!("{AUTO}max_count = 5")).run(3);
    assert_eq!(shop.paid().len(), 5);
}

#[test]
fn a_new_key_template_or_server_name_does_not_make_done_writes_look_new() {
    let shop = Shop::open();
    let job = shop.job("items = ['A']", AUTO);
    job.run(0);
    let edits = [
        ("{{ args.order }}", "pay:{{ args.order | lower }}:{{ args.amount }}"),
        ("[servers.main]", "[servers.bank]"),
        ("pay:{{ args.order | lower }}", "{{ item }}"),
        ("[servers.bank]", "[servers.main]"),
    ];
    for (number, (old, new)) in edits.into_iter().enumerate() {
        job.edit("goppi.toml", old, new);
        job.goppi(&format!("run --name {number}")).exits(0);
        assert_eq!(shop.paid(), ["A"], "after {new}");
    }
    job.edit("goppi.toml", "{{ item }}", "{{ args.request_id }}");
    job.goppi("run --name last").exits(2).says("does not fit a write");
}

#[test]
fn done_writes_follow_a_renamed_server_whose_old_name_is_given_to_another() {
    let shop = Shop::open();
    let job = shop.job("items = ['A']", AUTO);
    job.run(0);
    job.edit("goppi.toml", "[servers.main]", "[servers.main]\nbuiltin = 'notes'\n[servers.bank]");
    job.goppi("run --name next").exits(0);
    assert_eq!(shop.paid(), ["A"]);
}

#[test]
fn done_writes_are_remembered_through_a_time_without_their_key() {
    let shop = Shop::open();
    let job = shop.job("items = ['A']", AUTO);
    job.run(0);
    job.edit("goppi.toml", AUTO, "# no rule\n");
    job.goppi("ask nothing").exits(0);
    job.edit("goppi.toml", "# no rule\n", AUTO);
    job.goppi("run --name next").exits(0);
    assert_eq!(shop.paid(), ["A"]);
}

#[test]
fn a_rule_that_cannot_protect_its_write_is_refused_at_the_start() {
    let cases = [
        ("approve = 'auto'", "repeatable"),
        ("approve = { when = 'args.amount > 5' }", "key"),
        ("approve = 'never'", "auto"),
        ("aprove = 'ask'", "approve"),
        ("key = '{{ args.ordr }}'", "order"),
        ("key = 'order'", "args."),
        ("key = '{{ args.note }}'\nignore = ['note']", "note"),
        ("key = '{{ result.payment }}'", "result"),
        ("ignore = ['notes']", "note"),
        ("bind = { amont = 1 }", "amount"),
        ("idempotency_arg = 'requestid'", "request_id"),
        ("ok = 'result.'", "ok"),
        ("check = { tool = 'get_paymnt', done = 'result.paid' }", "get_payment"),
        ("check = { tool = 'get_payment', done = 'result.paid' }", "order"),
        ("check = { tool = 'unpay', args = { payment = 1 }, done = 'result' }", "writes"),
        ("undo = { tool = 'unpya' }", "unpay"),
        ("undo = { tool = 'unpay', args = { paymnt = 1 } }", "payment"),
        ("max_total = { of = 'args.amuont', is = 5 }", "amount"),
        ("[tools.write.pya]", "pay"),
        ("[tools]\nread = ['pay']", "read"),
    ];
    let shop = Shop::open();
    for (rule, remedy) in cases {
        let job = shop.job("items = ['A']", rule);
        let line = if rule.starts_with("[tools]") { 6 } else { 5 };
        job.run(2).says(&format!("goppi.toml:{line}")).says(remedy).says("hint: ");
        assert!(job.provider.requests().is_empty());
    }
}

#[test]
fn neither_a_glob_nor_a_check_or_undo_offers_a_tool_that_writes() {
    let shop = Shop::open();
    let tries = || in_turn([Reply::call("pay", json!({"order": "A"})).and_call("unpay", json!({"payment": 1}))]);
    let reader = Job::served(&format!("items = ['a']{ONE_AT_A_TIME}\n[tools]\nread = ['*']"), &shop.server, tries());
    reader.run(1).says("pay, unpay");
    assert_eq!(reader.provider.requests()[0].tools, ["get_payment"]);

    let rule = format!("{}{}", crate::shop::UNDO, crate::shop::check("1m"));
    let writer = shop.job_with("items = ['a']", &rule, tries());
    writer.run(3);
    assert_eq!(writer.provider.requests()[0].tools, ["pay"]);
    assert!(shop.server.calls().is_empty());
}

#[test]
fn a_dry_run_lists_writes_and_leaves_no_trace() {
    let shop = Shop::open();
    let job = shop.job("items = 'plan.json'", &format!("{KEYED}approve = {{ when = 'args.amount > 500' }}"));
    job.write("plan.json", r#"{"A": "pending", "B": "pending", "C 900": "pending", "A 100 again": "pending"}"#);
    let visible = || files(&job.dir()).into_iter().filter(|(name, _)| !name.starts_with(".goppi/")).collect::<Vec<_>>();
    let before = visible();
    job.goppi("run --dry-run").exits(0).says("B: pay").says("dry run");
    assert_eq!((visible(), job.audit().len(), job.status()["runs"].clone()), (before, 0, json!([])));

    job.goppi("run --only A").exits(0);
    let before = (visible(), job.audit(), job.status());
    let listed = job.goppi("run --dry-run --json").exits(0).json();
    let would = |item: &str| listed["writes"].as_array().unwrap().iter().find(|it| it["item"] == item).cloned();
    assert_has(field(&would("B").unwrap(), "would"), "send");
    assert_has(field(&would("C 900").unwrap(), "would"), "ask a person");
    assert_eq!(would("A 100 again"), None, "the ledger has it as done");
    assert_eq!((visible(), job.audit(), job.status()), before);
    assert_eq!(shop.paid(), ["A"]);
    job.run(3);
    assert_eq!(shop.paid(), ["A", "B"]);
}

#[test]
fn the_rule_in_the_manuals_guide_works_as_printed() {
    let manual = &files(&std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs"))["writes.md"];
    let rule = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    let tool = |name, result: &'static str| Tool::new(name, move |_| Ok(result.into()));
    let tools = [tool("send_payment", "{}"), tool("get_invoice", r#"{"status": "paid"}"#), tool("void_payment", "{}")];
    let server = ToolServer::start(Dialect::Stateless, tools);
    server.fail_next("send_payment", [Fault::Drop]);
    let toml = format!("{UNPRICED}id = 'invoice_id'\nitems = [{{ invoice_id = 'I-1', amount = '89,000원' }}]\n{rule}");
    let job = Job::served(&toml, &server, in_turn([Reply::call("send_payment", json!({"memo": "August"}))]));
    job.run(0);
    job.goppi("undo I-1").exits(0);
    let calls = server.calls();
    assert_eq!(
        calls.iter().map(|call| &call.tool).collect::<Vec<_>>(),
        ["send_payment", "get_invoice", "void_payment"]
    );
    assert_eq!(calls[0].args, json!({"memo": "August", "invoice_id": "I-1", "amount": 89_000}));
}
