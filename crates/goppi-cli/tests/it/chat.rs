//! `chat` through a pipe, and the assistant example.

use goppi_testkit::{
    provider::{Reply, Request},
    tool_server::{Dialect, Fault},
};
use serde_json::json;

use crate::{
    shop::{AUTO, KEYED, Shop, payment, question_id},
    support::{GOPPI, Job, Ran, answers, calls_once, lookup_server},
};

/// Pays the order that a message names after `pay `, once, and repeats any other message.
pub fn talker(request: &Request) -> Reply {
    let asked = request.user.iter().filter(|message| message.starts_with("pay ")).count();
    let latest = request.user.last().unwrap();
    match latest.strip_prefix("pay ") {
        Some(words) if request.results.len() < asked => Reply::call("pay", payment(words, request)),
        Some(_) => Reply::text(format!("Result: {}", request.results.last().unwrap())),
        None if latest == "refuse" => Reply::refusal("No."),
        None if latest == "hang" => Reply::hang(),
        None => Reply::text(format!("Heard {latest} as message {}.", request.user.len())),
    }
}

#[track_caller]
fn piped(job: &Job, line: &str, input: &str) -> Ran {
    job.spawn(line).input(input).wait()
}

#[test]
fn each_line_is_a_message_and_a_chat_can_be_resumed() {
    let job = Job::new("", talker);
    piped(&job, "chat --resume", "").exits(2).says("has had no chat");
    let first = piped(&job, "chat", "안녕\r\n\n\u{1b}[2J").exits(0).says("chat --resume chat-1");
    assert_eq!(first.stdout, "Heard 안녕 as message 1.\nHeard \\u001b[2J as message 2.\n");
    piped(&job, "chat", "other\n").exits(0);
    piped(&job, "chat --resume", "a\n").exits(0).says("a as message 2");
    piped(&job, "chat --resume chat-1", "b\n").exits(0).says("b as message 3");
    piped(&job, "chat --resume chat-9", "c\n").exits(2).says("no chat");
}

#[test]
fn a_failed_exchange_or_write_does_not_spoil_the_next() {
    let shop = Shop::open();
    shop.server.fail_next("pay", [Fault::Error("no funds".into())]);
    let job = shop.job_with("", AUTO, talker);
    let ran = piped(&job, "chat", "refuse\npay A\nhello\n").exits(1).says("(refused)").says("(write_failed)");
    assert_eq!(ran.stdout, "Heard hello as message 3.\n");
}

#[test]
fn a_pipe_approves_nothing() {
    let shop = Shop::open();
    let job = shop.job_with("", KEYED, talker);
    piped(&job, "chat", "pay A\ny\na\n").exits(3).says("→ pay").says("goppi approvals");
    piped(&job, "chat --resume", "yes\n").exits(3);
    assert!(shop.paid().is_empty());
    let approved = job.goppi(&format!("approve {}", question_id(&job, "proposed"))).exits(0);
    approved.says("goppi chat --resume chat-1").omits("goppi run");
    let ran = piped(&job, "chat --resume", "thanks\n").exits(0);
    assert_eq!(ran.stdout, "Result: {\"payment\":1}\nHeard thanks as message 2.\n");
    assert_eq!(shop.paid(), ["A"]);
}

#[test]
fn a_job_without_items_is_not_told_of_as_an_empty_plan() {
    let shop = Shop::open();
    let job = shop.job("", KEYED);
    job.goppi("status").exits(0).says("goppi chat").says("goppi ask").omits("goppi run").omits("0 of 0");
    job.goppi("ask A").exits(3);
    job.goppi("status").exits(0).says("1 write to approve").says("goppi approvals");
    job.goppi("approve --all").exits(0).says("goppi run");
    job.run(0).says("ask-1").omits("0 of 0").omits("plan");
    assert_eq!(shop.paid(), ["A"]);
    job.goppi("status").exits(0).says("goppi chat").omits("0 of 0");
}

#[test]
fn sub_agents_and_progress_are_shown() {
    let server = lookup_server(Dialect::Stdio);
    server.fail_next("lookup", [Fault::Progress, Fault::Progress]);
    let toml = "[tools]\n[agents.finder]\ndescription = 'Finds.'\ntools.read = ['lookup']\n";
    let job = Job::served(toml, &server, |request| match request.results.last() {
        _ if request.tools == ["lookup"] => calls_once("lookup")(request),
        None => Reply::call("finder", json!({"task": "K7"})),
        Some(_) => answers(request),
    });
    piped(&job, "chat", "go\n")
        .exits(0)
        .says("→ finder")
        .says("finder: ← lookup: Found K7.")
        .says("lookup is at 1 of 2");
    job.goppi("ask -v go").exits(0).says("lookup is at 2 of 2");
}

#[test]
fn the_assistant_example_uses_both_servers_at_once() {
    let mut job = Job::example("assistant", |request| match (request.user.len(), &request.results[..]) {
        (1, []) => Reply::call("find_products", json!({"region": "부산"}))
            .and_call("read_resource", json!({"uri": "travel:///P03.md"}))
            .and_call("add", json!({"a": 180_000, "b": 180_000})),
        (2, [found, _, _]) => Reply::call("save_note", json!({"note_id": "busan", "note_content": found})),
        (3, [_, _, _, _]) => Reply::call("delete_note", json!({"note_id": "busan"})),
        (_, results) => Reply::text(results.join("\n")),
    });
    let travel = job.spawn("serve travel --http 0");
    travel.until_it_says("/mcp");
    job.set_var("TRAVEL_URL", travel.so_far().stderr.split_whitespace().last().unwrap());
    let folder = std::path::Path::new(GOPPI).parent().unwrap().to_owned();
    let path = std::env::join_paths([folder].into_iter().chain(std::env::split_paths(&job.env["PATH"]))).unwrap();
    job.set_var("PATH", path.display());

    let ran = piped(&job, "chat", "부산 여행 상품을 찾아 줘\nSave that\nDelete it\n").exits(3).omits("✗");
    ran.says("부산 야경과 시장 1박 2일").says("180000").says("360000").says("saved");
    job.goppi("call list_note").exits(0).says("busan");
    job.goppi("approve --all").exits(0);
    piped(&job, "chat --resume", "").exits(0).says("deleted");
    job.goppi("call list_note").exits(0).omits("busan");
}
