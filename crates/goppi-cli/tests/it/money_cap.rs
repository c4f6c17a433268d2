//! `budget_usd`, held against what the provider itself has charged.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use goppi_testkit::provider::{Reply, Request, Wire};

use crate::support::{Job, answers, wait_until};

/// In millionths of a dollar, an input token costs 1 and an output token 10.
const PRICES: &str = "provider.prices = { input = 1, output = 10 }";

/// What the provider has charged, in millionths of a dollar.
#[derive(Clone, Default)]
struct Account(Arc<AtomicU64>);

impl Account {
    /// Charges for a reply that takes `wanted` tokens, or as many as the request allows.
    fn serve(&self, request: &Request, wanted: u64) -> Reply {
        let limits = ["max_output_tokens", "max_completion_tokens", "max_tokens"];
        let output = wanted.min(limits.iter().find_map(|name| request.body[name].as_u64()).unwrap());
        self.0.fetch_add(request.tokens + output * 10, SeqCst);
        let reply = answers(request).with_usage(request.tokens, 0, output);
        if output < wanted { reply.cut_off() } else { reply }
    }

    fn usd(&self) -> f64 {
        self.0.load(SeqCst) as f64 / 1e6
    }
}

fn job(
    items: usize,
    rest: &str,
    script: impl Fn(&Account, &Request) -> Reply + Send + Sync + 'static,
) -> (Job, Account) {
    let (items, account): (Vec<_>, _) = ((0..items).map(|item| format!("item {item}")).collect(), Account::default());
    let charged = account.clone();
    let toml = format!("items = {items:?}\nlimits.concurrency = 500\n{rest}");
    (Job::new(&toml, move |request| script(&charged, request)), account)
}

#[test]
fn five_hundred_items_at_once_use_most_of_the_cap_and_go_on_when_it_is_raised() {
    for wanted in [500, 8_192] {
        let cap = wanted as f64 / 500.0;
        let (job, account) =
            job(500, &format!("{PRICES}\nlimits.budget_usd = {cap}"), move |it, request| it.serve(request, wanted));
        job.run(2).says("raise budget_usd");
        assert!((cap * 0.8..=cap).contains(&account.usd()), "{} of {cap}", account.usd());
        job.run(2);
        assert!(account.usd() <= cap && job.count("failed") == 0);
        let (done, asked) = (job.count("completed") as usize, job.provider.requests().len());
        job.edit("goppi.toml", &format!("budget_usd = {cap}"), "budget_usd = 100");
        job.run(0);
        assert_eq!(job.provider.requests().len() - asked, 500 - done);
    }
}

#[test]
fn a_kill_neither_lets_spending_past_the_cap_nor_forfeits_much_of_it() {
    let hangs = Arc::new(AtomicU64::new(1));
    let is_hanging = hangs.clone();
    let rest = format!("{PRICES}\nlimits.budget_usd = 2\nlimits.max_output_tokens = 2000");
    let (job, account) = job(500, &rest, move |account, request| {
        let reply = account.serve(request, 500);
        if request.number >= 50 && is_hanging.load(SeqCst) == 1 { reply.after(Duration::MAX) } else { reply }
    });
    let running = job.spawn("run");
    wait_until("calls hang", || job.provider.requests().len() >= 60);
    running.kill();
    hangs.store(0, SeqCst);
    job.run(2).says("may be billed");
    assert!((1.6..=2.0).contains(&account.usd()), "{}", account.usd());
}

/// What is held against the budget for one call that ends in `fault`.
fn counted_for(fault: Reply, timeout: &str) -> f64 {
    let rest = format!("{PRICES}\nlimits.budget_usd = 1\nlimits.attempts = 1\nlimits.timeout = '{timeout}'");
    let (job, _) = job(1, &rest, move |_, _| fault.clone());
    job.run(1);
    job.status()["usage"]["abandoned_usd"].as_f64().unwrap()
}

#[test]
fn a_plain_error_costs_nothing_and_a_lost_reply_counts_in_full() {
    for (fault, is_counted) in [
        (Reply::error(500, "server_error", "Oops."), false),
        (Reply::error(400, "invalid_prompt", "Flagged."), false),
        (Reply::error(504, "timeout", "Gave up waiting."), true),
        (Reply::text("Half of an answer").dropped(), true),
        (Reply::error_after_200("server_error", "Oops."), true),
        (Reply::text("").without_usage(), true),
    ] {
        let counted = counted_for(fault, "10m");
        assert!(if is_counted { counted > 0.08 } else { counted == 0.0 }, "{counted}");
    }
    assert!(counted_for(Reply::hang(), "100ms") > 0.08);
}

#[test]
fn calls_that_are_sent_again_in_an_outage_are_each_counted() {
    let (job, account) = job(8, &format!("{PRICES}\nlimits.budget_usd = 0.9"), |account, request| {
        account.serve(request, 8_192).dropped()
    });
    job.run(2).says("budget_usd");
    assert!((0.72..=0.9).contains(&account.usd()), "{}", account.usd());
}

#[test]
fn a_limit_in_the_request_table_is_the_one_that_is_reserved() {
    for (wire, field) in
        [(Wire::Responses, "max_output_tokens"), (Wire::Chat, "max_completion_tokens"), (Wire::Messages, "max_tokens")]
    {
        let rest =
            format!("model = '{}'\n{PRICES}\nprovider.request.{field} = 20000\nlimits.budget_usd = 0.5", wire.model());
        let (job, account) = job(10, &rest, |account, request| account.serve(request, 20_000));
        job.run(2);
        assert!(account.usd() <= 0.5 && job.count("completed") == 2, "{wire:?}: {}", account.usd());
    }
}

#[test]
fn ollamas_second_call_for_a_schema_is_reserved_and_priced() {
    let rest = format!(
        "model = 'ollama:m'\noutput = 'out.json'\n{PRICES}\nlimits.budget_usd = 0.335\nagents.idle.description = 'Idles.'"
    );
    let (job, account) = job(4, &rest, |account, request| {
        let _ = account.serve(request, 8_192);
        let text = if request.body["response_format"].is_null() { "Prose." } else { "{}" };
        Reply::text(text).with_usage(request.tokens, 0, 8_192)
    });
    job.write("out.json", r#"{"type": "object"}"#);
    job.run(2);
    assert!(account.usd() <= 0.335 && (job.status()["cost_usd"].as_f64().unwrap() - account.usd()).abs() < 1e-9);
}

#[test]
fn the_listed_price_of_a_long_prompt_is_reserved() {
    // Past 200,000 tokens this model's input costs $6 a million in place of $3.
    let rest = "model = 'anthropic:claude-sonnet-4-5'\nskill = 'SKILL.md'\nlimits.context_tokens = 1000000\nlimits.budget_usd = 1.2";
    let (job, _) = job(1, rest, |_, request| answers(request).with_usage(210_000, 0, 10));
    job.write("SKILL.md", "7".repeat(210_000));
    job.run(2).says("budget_usd");
    job.edit("goppi.toml", "1.2", "2");
    job.run(0);
    assert!(job.provider.requests().len() == 1 && job.status()["cost_usd"].as_f64() > Some(1.2));
}

#[test]
fn what_has_no_known_highest_cost_is_refused_under_a_cap() {
    for (setting, expected) in [
        ("model = 'openai:unheard-of'", "price of openai:unheard-of is unknown"),
        ("agents.helper = { description = 'Helps.', model = 'anthropic:unheard-of' }", "anthropic:unheard-of"),
        ("provider.request.service_tier = 'priority'", "`service_tier`"),
        ("provider.request.speed = 'fast'", "`speed`"),
        ("provider.request.n = 3", "`n`"),
    ] {
        let (job, _) = job(1, &format!("limits.budget_usd = 1\n{setting}"), |_, request| answers(request));
        job.run(2).says(expected);
        assert!(job.provider.requests().is_empty());
        job.edit("goppi.toml", "limits.budget_usd = 1", "");
        job.run(0);
    }
    let rest = format!("limits.budget_usd = 1\n{PRICES}\nprovider.request.service_tier = 'priority'");
    job(1, &rest, |_, request| answers(request)).0.run(0);
}

#[test]
fn a_sample_projects_the_cost_of_the_plan() {
    let (job, _) = job(200, PRICES, |_, request| answers(request).with_usage(10_000, 0, 1_000));
    job.goppi("run --limit 5").exits(0).says("all 200 items would cost about $4.00");
}
