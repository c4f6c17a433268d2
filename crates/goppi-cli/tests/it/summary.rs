//! `[summary]`: when it runs, what it is told, and what it may not do.

use std::sync::atomic::{AtomicBool, Ordering};

use goppi_testkit::provider::{Reply, Request};
use serde_json::json;

use crate::support::{Job, answers, wait_until};

const JOB: &str = "items = ['Seoul', 'Busan']\n[limits]\nattempts = 1\n[summary]\nprompt = 'Digest {{ run.name }}.'\n";

fn is_summary(request: &Request) -> bool {
    request.prompt.starts_with("Digest")
}

fn script(request: &Request) -> Reply {
    match &*request.prompt {
        "Atlantis" => Reply::refusal(format!("No, number {}.", request.number)),
        _ if is_summary(request) => Reply::text(format!("{} lines.", request.prompt.matches("\"id\"").count())),
        _ => answers(request),
    }
}

fn summaries(job: &Job) -> Vec<Request> {
    job.provider.requests().into_iter().filter(is_summary).collect()
}

#[test]
fn it_runs_once_after_the_items_and_again_only_when_results_change() {
    let job = Job::new(JOB, script);
    job.goppi("run --limit 1").exits(0).says("the summary waits until every item has finished; 1 to go");
    assert!(summaries(&job).is_empty());
    job.run(0).says("summary: reports/summary.md");
    let prompt = &summaries(&job)[0].prompt;
    assert!(prompt.starts_with("Digest default.") && prompt.contains(r#""answer":"About Busan.""#), "{prompt}");
    assert_eq!((job.read("reports/summary.md"), job.count("total")), ("2 lines.".into(), 2));
    assert_eq!(job.show("[summary]")["status"], "completed");

    std::fs::remove_file(job.path("reports/summary.md")).unwrap();
    job.run(0);
    assert_eq!((job.read("reports/summary.md"), summaries(&job).len()), ("2 lines.".into(), 1));

    job.edit("goppi.toml", "'Busan'", "'Busan', 'Jeju'");
    job.goppi("run --dry-run").exits(0);
    assert_eq!(job.read("reports/summary.md"), "2 lines.");
    job.run(0);
    assert_eq!(job.read("reports/summary.md"), "3 lines.");
}

#[test]
fn it_is_told_of_failed_items_whose_retries_change_nothing() {
    let job = Job::new(&JOB.replace("Busan", "Atlantis"), script);
    job.run(1).says("summary, without 1 failed");
    job.run(1);
    let asked = summaries(&job);
    assert_eq!(asked.len(), 1);
    assert!(asked[0].prompt.contains(r#""status":"failed""#) && asked[0].prompt.contains("1 of the 2 items failed"));
}

#[test]
fn its_prompt_can_pick_from_the_results_and_is_not_held_to_output() {
    let toml = "items = ['a', '{{ b }}']\noutput = 'o.json'\n[summary]\nreport = 'days/{{ run.name }}.md'\n\
                prompt = 'Digest{% for it in results if not it.answer.fits %} {{ it.item }}{% endfor %}'";
    let job = Job::new(toml, |request| match is_summary(request) {
        true => Reply::text(&request.prompt),
        false => Reply::text(json!({"fits": request.prompt == "a"}).to_string()),
    });
    job.write("o.json", r#"{"type": "object"}"#);
    job.goppi("run --name monday").exits(0);
    assert_eq!(job.read("days/monday.md"), "Digest {{ b }}");
    job.edit("goppi.toml", "in results", "in result");
    job.run(2).says("did you mean `results`?");
}

#[test]
fn it_resumes_after_a_kill() {
    let is_first = AtomicBool::new(true);
    let job = Job::new(JOB, move |request| {
        if is_summary(request) && is_first.swap(false, Ordering::Relaxed) { Reply::hang() } else { script(request) }
    });
    let running = job.spawn("run");
    wait_until("the summary is asked for", || !summaries(&job).is_empty());
    running.kill();
    job.run(0);
    assert_eq!((job.read("reports/summary.md"), job.provider.requests().len()), ("2 lines.".into(), 4));
}

#[test]
fn it_waits_for_decisions_and_cannot_write() {
    let tools = "[servers.orders]\nbuiltin = 'orders'\n[tools]\nread = ['*']\n[tools.write.request_refund]\n";
    let job = Job::new(&format!("{}{tools}", JOB.replace(", 'Busan'", "")), |request| match request.results.last() {
        None => Reply::call("request_refund", json!({"order_id": "20260801-0012", "reason": "Broken."})),
        Some(result) => Reply::text(result),
    });
    job.run(3).says("the summary waits");
    job.goppi("deny --all").exits(0);
    job.run(1).says("the summary failed");
    assert!(summaries(&job)[0].tools.is_empty() && job.approvals().is_empty());
    assert_eq!(job.show("[summary]")["writes"], json!([]));
}

#[test]
fn results_too_large_for_the_model_are_named_as_the_cause() {
    let job = Job::new(JOB, |request| match is_summary(request) {
        true => Reply::error(400, "context_length_exceeded", "Your input exceeds the context window."),
        false => answers(request),
    });
    job.run(1).says("the results are too large for the model");
    assert_eq!((job.count("completed"), job.reports().len()), (2, 2));

    let small = Job::new(&JOB.replace("[limits]", "[limits]\ncontext_tokens = 1000\nmax_output_tokens = 100"), |_| {
        Reply::text("word ".repeat(900))
    });
    small.run(1).says("the results are too large for the model");
    assert!(summaries(&small).is_empty());
}
