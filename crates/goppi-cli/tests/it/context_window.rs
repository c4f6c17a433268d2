//! Long conversations inside a small window, and the prompt cache.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use goppi_testkit::{
    provider::{Reply, Request, Wire},
    tool_server::{Dialect, Tool, ToolServer},
};
use serde_json::json;

use crate::support::{Job, calls_once, field, lookup_server};

const SKILL: &str = "Count every row.";
const RESULT_BYTES: usize = 50_000;
const ROW_BYTES: usize = 47;

fn rows(page: u64) -> String {
    let rows = (0..).map(|row| format!("page {page:03} row {row:04}: 입금 {:06}원, fictional\n", row * 37));
    rows.take(RESULT_BYTES.div_ceil(ROW_BYTES)).collect()
}

fn ledger() -> ToolServer {
    let read = Tool::new("rows", |args| Ok(rows(args["page"].as_u64().unwrap_or(0))));
    ToolServer::start(Dialect::Stateless, [read.reads(), Tool::new("pay", |_| Ok("Receipt R-77.".into())).writes()])
}

pub fn too_long() -> Reply {
    Reply::error(400, "context_length_exceeded", "prompt is too long")
}

/// A summary is asked for with instructions of its own.
pub fn wants_summary(request: &Request) -> bool {
    request.system.starts_with("You keep notes")
}

/// A model that makes the call `step` gives for each turn, until it gives none, at a provider that enforces `window`.
fn working(
    window: u64,
    step: impl Fn(usize) -> Option<Reply> + Send + Sync,
) -> impl Fn(&Request) -> Reply + Send + Sync {
    let turns = AtomicUsize::new(0);
    move |request| match request {
        _ if request.tokens > window => too_long(),
        _ if wants_summary(request) => Reply::text("The notes."),
        _ => step(turns.fetch_add(1, SeqCst)).unwrap_or(Reply::text("Done.")).with_bound_thinking(),
    }
}

fn reads_pages(count: usize) -> impl Fn(usize) -> Option<Reply> + Send + Sync {
    move |turn| (turn < count).then(|| Reply::call("rows", json!({ "page": turn })))
}

fn job(
    wire: Wire,
    server: &ToolServer,
    limits: &str,
    script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> Job {
    let toml = format!(
        "model = '{}'\nskill = 'SKILL.md'\nskills = ['more']\nitems = ['ledger']\n[servers.bank]\n{}\n\
         [tools]\nread = ['rows']\nwrite.pay = {{ approve = 'auto', key = '{{{{ id }}}}' }}\n[limits]\nturns = 300\n{limits}",
        wire.model(),
        server.toml()
    );
    let job = Job::new(&toml, script);
    job.write("SKILL.md", SKILL);
    job.write("more/audit/SKILL.md", "---\ndescription: For audits.\n---\nRound to the won.");
    job
}

fn store_bytes(job: &Job) -> u64 {
    let entries = walkdir::WalkDir::new(job.path(".goppi")).into_iter().flatten();
    entries.map(|entry| entry.metadata().unwrap().len()).sum()
}

#[test]
fn two_hundred_large_results_stay_inside_the_window_and_are_stored_once() {
    for wire in Wire::ALL {
        let server = ledger();
        let job = job(wire, &server, "context_tokens = 32000", working(32_000, reads_pages(200)));
        job.run(0);
        let requests = job.provider.requests();
        assert_eq!(server.calls().len(), 200);
        assert!(requests.iter().all(|request| request.tokens <= 32_000 && request.fault.is_none()), "{wire:?}");
        let (summaries, turns): (Vec<_>, Vec<_>) = requests.iter().partition(|request| wants_summary(request));
        assert!(turns.len() == 201 && summaries.len() <= 1, "{wire:?}: {} summaries", summaries.len());
        assert!(turns.iter().all(|request| request.system.starts_with(SKILL) && request.prompt.starts_with("ledger")));
        let rewrites = turns.windows(2).filter(|pair| !pair[1].results.starts_with(&pair[0].results)).count();
        assert!(rewrites < 100, "{wire:?}: most turns must keep the cache, and {rewrites} did not");
        let results = 200 * rows(0).len() as u64;
        assert!(rows(0).len() >= RESULT_BYTES && store_bytes(&job) < results * 5 / 4, "{}", store_bytes(&job));
    }
}

#[test]
fn a_large_result_is_previewed_paged_and_searched() {
    let server = ledger();
    let job = job(Wire::Chat, &server, "", |request| match request.results.as_slice() {
        [] => Reply::call("rows", json!({ "page": 7 })),
        [preview] => {
            let offset: u64 = preview.rsplit_once("offset ").unwrap().1.split(',').next().unwrap().parse().unwrap();
            Reply::call("read_result", json!({ "id": 0, "offset": offset }))
                .and_call("read_result", json!({ "id": 0, "search": "ROW 1000" }))
                .and_call("read_result", json!({ "id": 9 }))
        }
        _ => Reply::text("Done."),
    });
    job.run(0);
    let offers: Vec<_> = job.provider.requests().iter().map(|it| it.tools.contains(&"read_result".into())).collect();
    assert_eq!(offers, [false, true, true]);
    let results = job.last_results();
    let body = |result: &String| result.rsplit_once("\n[").unwrap().0.to_owned();
    assert_eq!(body(&results[0]) + &body(&results[1]), rows(7));
    assert!(results[2].contains("page 007 row 1000: 입금 037000원") && results[2].len() < 200, "{}", results[2]);
    assert!(results[3].contains("no result has the id 9"));
    assert_eq!(job.events("tool_result")[0]["result"], rows(7), "the log has all of it");
}

#[test]
fn the_known_window_of_a_model_is_kept_with_no_setting() {
    let server = ledger();
    let job = job(Wire::Messages, &server, "", working(200_000, reads_pages(30)));
    job.run(0);
    assert!(job.events("overflowed").is_empty() && job.last_results()[0].starts_with("[Left out"));
}

#[test]
fn a_providers_overflow_shortens_and_goes_on() {
    for wire in Wire::ALL {
        let server = ledger();
        let job = job(wire, &server, "attempts = 1", working(12_000, reads_pages(12)));
        job.run(0);
        assert!((1..4).contains(&job.events("overflowed").len()), "{wire:?}: the size is learnt");
        assert_eq!(server.calls().len(), 12);
    }
}

#[test]
fn a_prompt_that_can_never_fit_fails_its_item_and_says_why() {
    let server = ledger();
    let job = job(Wire::Responses, &server, "attempts = 1", |_| too_long());
    job.run(1).says("context_overflow");
    assert_eq!(job.provider.requests().len(), 1);
}

fn talks_at_length(turn: usize) -> Option<Reply> {
    match turn {
        0 => Some(Reply::call("load_skill", json!({ "name": "audit" })).and_call("pay", json!({ "won": 9000 }))),
        1..20 => Some(Reply::text("Hm. ".repeat(600)).and_call("rows", json!({ "page": turn }))),
        _ => None,
    }
}

#[test]
fn a_summary_is_the_last_resort_and_writes_and_skills_outlast_it() {
    for wire in Wire::ALL {
        let server = ledger();
        let job = job(wire, &server, "context_tokens = 8000\nattempts = 1", working(8_000, talks_at_length));
        job.run(0);
        let steps: Vec<_> = job.events("shortened").iter().map(|line| field(line, "detail").to_owned()).collect();
        let first = |word: &str| steps.iter().position(|step| step.contains(word)).unwrap();
        assert!(first("cut to") < first("left out") && first("left out") < first("summary"), "{steps:?}");
        let requests = job.provider.requests();
        for request in requests.iter().skip(1).filter(|request| !wants_summary(request)) {
            assert!(request.raw.contains("Receipt R-77.") && request.raw.contains("Round to the won."));
        }
        assert!(requests.last().unwrap().prompt.contains("The notes."));
        assert_eq!(job.status()["usage"]["model_calls"], requests.len(), "summaries are paid for too");
    }
}

#[test]
fn the_answer_of_a_sub_agent_that_wrote_stays_like_a_write() {
    let server = ledger();
    let parent = working(8_000, |turn| match turn {
        0 => Some(Reply::call("cashier", json!({ "task": "Pay." })).and_call("cashier", json!({ "task": "Idle." }))),
        later => talks_at_length(later),
    });
    let cashier =
        "agents.cashier = { description = 'Pays.', tools.write.pay = { approve = 'auto', key = '{{ id }}' } }";
    let job = job(Wire::Chat, &server, "context_tokens = 8000", move |request| match request.prompt.as_str() {
        "Pay." if request.results.is_empty() => Reply::call("pay", json!({})),
        task @ ("Pay." | "Idle.") => Reply::text(format!("Did as told: {task} {}", "Hm. ".repeat(60))),
        _ => parent(request),
    });
    job.edit("goppi.toml", "items", &format!("{cashier}\nitems"));
    job.run(0);
    let last = job.provider.requests().pop().unwrap();
    assert!(last.prompt.contains("Did as told: Pay.") && !last.raw.contains("Did as told: Idle."));
}

#[test]
fn an_empty_or_refused_summary_does_not_replace_the_conversation() {
    for useless in [Reply::text(""), Reply::refusal("No.")] {
        let (server, work) = (ledger(), working(8_000, talks_at_length));
        let script = move |request: &Request| if wants_summary(request) { useless.clone() } else { work(request) };
        let job = job(Wire::Messages, &server, "context_tokens = 8000\nattempts = 1", script);
        job.run(1).says("gave no summary");
        assert!(job.provider.requests().iter().all(|request| wants_summary(request) || request.prompt == "ledger"));
        assert_eq!(
            job.events("shortened").iter().filter(|line| line["detail"] == "the model gave no summary").count(),
            2
        );
    }
}

#[test]
fn only_anthropics_thinking_is_dropped_by_a_rewrite_and_only_what_came_before_it() {
    for (wire, mark, expected) in
        [(Wire::Messages, "bound-", 2), (Wire::Responses, "opaque", 3), (Wire::Chat, "opaque", 3)]
    {
        let server = ledger();
        let job = job(wire, &server, "", working(u64::MAX, reads_pages(3)));
        job.run(0);
        assert_eq!(job.provider.requests()[3].raw.matches(mark).count(), expected, "{wire:?}");
    }
}

#[test]
fn all_requests_start_with_the_same_bytes_and_status_shows_the_cached_share() {
    for wire in Wire::ALL {
        let (server, script) = (lookup_server(Dialect::Stateless), calls_once("lookup"));
        let toml = format!("model = '{}'\nskill = 'SKILL.md'\nitems = ['item-a', 'item-b', 'item-c']\n", wire.model());
        let toml = format!("{toml}tools.read = ['lookup']\n[servers.s]\n{}", server.toml());
        let job = Job::new(&toml, move |request| script(request).with_usage(1_000, 750, 10));
        job.write("SKILL.md", SKILL);
        job.goppi("run --limit 1").exits(0);
        job.run(0);
        let requests = job.provider.requests();
        let start = |request: &Request| request.raw.split_once("item-").unwrap().0.to_owned();
        assert!(start(&requests[0]).contains(SKILL) && start(&requests[0]).contains("lookup"));
        let first = &requests[0];
        for request in &requests {
            assert_eq!(
                (start(request), &request.body["prompt_cache_key"]),
                (start(first), &first.body["prompt_cache_key"])
            );
        }
        match wire {
            Wire::Responses => assert!(first.body["prompt_cache_key"].is_string()),
            Wire::Messages => {
                assert!(first.body["system"][0]["cache_control"].is_object() && first.body["cache_control"].is_object())
            }
            Wire::Chat => assert!(first.body["prompt_cache_key"].is_null(), "only OpenAI's own server knows it"),
        }
        job.goppi("status").exits(0).says("(75% cached)");
    }
}
