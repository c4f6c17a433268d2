//! Throttling and outages over real connections. How fast the pace is found is tested by simulation, beside the limiter.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use goppi::model::ModelError;
use goppi_testkit::provider::{Provider, Reply, Wire};
use serde_json::json;

use crate::model_support::{Client, user, weather};

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

async fn ask_many(client: &Client, count: usize) -> Vec<Result<goppi_core::Reply, ModelError>> {
    join_all((0..count).map(|item| async move { client.say(&format!("item {item}")).await })).await
}

#[tokio::test]
async fn throttling_is_waited_out_and_uses_none_of_the_items_time() {
    let provider =
        Provider::start(|request| if request.number == 0 { Reply::throttled(3.0) } else { Reply::text("Hi.") });
    let client = Client::plain(&provider, "ollama:free");
    let answer = client.ask_within(&[user("서울")], Duration::from_millis(2900)).await.unwrap();
    assert!(answer.throttled >= Duration::from_secs(3), "{answer:?}");
    assert!(client.notices().contains("throttling"));
}

#[tokio::test]
async fn an_item_that_is_always_refused_does_not_hold_up_the_rest() {
    let provider =
        Provider::start(|request| if request.prompt == "huge" { Reply::throttled(0.05) } else { Reply::text("Hi.") });
    let client = Client::new(&provider, Wire::Chat.model(), json!({ "concurrency": 1 }), &weather());
    tokio::select! {
        biased;
        huge = client.say("huge") => panic!("{huge:?}"),
        others = ask_many(&client, 10) => assert!(others.iter().all(Result::is_ok)),
    }
}

#[tokio::test]
async fn started_items_go_first_and_an_abandoned_call_frees_its_place() {
    let provider =
        Provider::start(|request| if request.prompt == "stuck" { Reply::hang() } else { Reply::text("Hi.") });
    let client = Client::new(&provider, Wire::Chat.model(), json!({ "concurrency": 1 }), &weather());
    let abandoned = async {
        tokio::select! {
            biased;
            stuck = client.say("stuck") => panic!("{stuck:?}"),
            () = until(|| provider.requests().len() == 1) => {}
        }
    };
    let started = [user("started"), user("Go on.")];
    let (_, fresh, started) = tokio::join!(biased; abandoned, ask_many(&client, 3), client.ask(&started));
    assert!(fresh.iter().all(Result::is_ok) && started.is_ok());
    let order: Vec<_> = provider.requests().into_iter().map(|request| request.prompt).collect();
    assert_eq!(order, ["stuck", "item 0", "started", "item 1", "item 2"]);
}

#[tokio::test]
async fn agents_with_the_same_model_share_one_queue() {
    let (under_way, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let provider = Provider::start(move |_| {
        seen.fetch_max(under_way.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(10));
        under_way.fetch_sub(1, SeqCst);
        Reply::text("Hi.")
    });
    let agent = || Client::new(&provider, Wire::Chat.model(), json!({ "concurrency": 2 }), &weather());
    let (first, second) = (agent(), agent());
    tokio::join!(ask_many(&first, 8), ask_many(&second, 8));
    assert!(most.load(SeqCst) <= 2 && provider.requests().len() == 16);
}

#[tokio::test]
async fn a_provider_that_goes_away_is_waited_for() {
    let mut provider = Provider::start(|_| Reply::text("Hi.").header("connection", "close"));
    let client = Client::plain(&provider, Wire::Responses.model());
    client.say("서울").await.unwrap();
    provider.go_down();
    let operator = async {
        until(|| client.notices().contains("is down")).await;
        provider.come_back();
    };
    let (replies, ()) = tokio::join!(ask_many(&client, 20), operator);
    assert!(replies.iter().all(Result::is_ok), "{replies:?}");
    assert!(client.notices().contains("is back"));
}

#[tokio::test]
async fn errors_for_everyone_pause_the_run_and_errors_for_one_item_do_not() {
    let healthy = Arc::new(AtomicBool::new(false));
    let is_healthy = healthy.clone();
    let provider = Provider::start(move |request| match is_healthy.load(SeqCst) && request.prompt != "poison" {
        true => Reply::text("Hi."),
        false => Reply::error(503, "server_error", "Unavailable."),
    });
    let client = Client::plain(&provider, Wire::Messages.model());
    let operator = async {
        until(|| client.notices().contains("is down") && provider.requests().len() > 30).await;
        healthy.store(true, SeqCst);
    };
    let (replies, ()) = tokio::join!(ask_many(&client, 30), operator);
    assert_eq!(replies.iter().filter(|reply| reply.is_err()).count(), 5, "only those before the outage was plain");
    for _ in 0..10 {
        assert!(matches!(client.say("poison").await, Err(ModelError::Transient { .. })));
    }
}
