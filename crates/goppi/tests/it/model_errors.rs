//! Each way that a call can go wrong reaches whoever can act on it, with no key in the message.

use std::{sync::Arc, time::Duration};

use goppi::model::{Model, ModelError};
use goppi_testkit::provider::{OPENAI_KEY, Provider, Reply, Wire};
use serde_json::{Value, json};

use crate::model_support::{Client, user, weather};

fn kind(error: &ModelError) -> String {
    match error {
        ModelError::Operator { hint, .. } => format!("Operator {hint}"),
        other => format!("{other:?}"),
    }
}

fn errors() -> Vec<(Reply, &'static str)> {
    let invalid = |message| Reply::error(400, "invalid_request_error", message);
    let json = |status, body: Value| Reply::verbatim(status, "application/json", body.to_string());
    let blaming = |param| json(400, json!({ "error": { "message": "Invalid value.", "param": param } }));
    vec![
        (Reply::error(500, "server_error", "Oops."), "Transient"),
        (Reply::verbatim(502, "text/html", "<html>Bad gateway</html>"), "Transient"),
        (Reply::error_after_200("overloaded_error", "Overloaded"), "Transient"),
        (Reply::text("A long answer").dropped(), "Transient"),
        (Reply::verbatim(200, "text/event-stream", ": nothing\n\n"), "Transient"),
        (Reply::verbatim(200, "application/json", "{}"), "Transient"),
        (Reply::verbatim(200, "application/json", "[".repeat(100_000)), "Transient"),
        (Reply::error(400, "context_length_exceeded", "Too much."), "Overflow"),
        (Reply::error_after_200("context_length_exceeded", "Too much."), "Overflow"),
        (invalid("prompt is too long: 210000 tokens > 200000 maximum"), "Overflow"),
        (
            Reply::error(429, "rate_limit_exceeded", "Request too large for m: Limit 30000, Requested 50000."),
            "Rejected",
        ),
        (Reply::error(400, "invalid_prompt", "Your prompt was flagged."), "Rejected"),
        (invalid("messages.0.content: text must not be blank"), "Rejected"),
        (blaming("input[0].content"), "Rejected"),
        (blaming("temperature"), "Operator Every item"),
        (invalid("tools.0.custom.input_schema: JSON schema is invalid"), "Operator Every item"),
        (invalid("registry.ollama.ai/library/m:latest does not support tools"), "Operator Every item"),
        (Reply::error(401, "invalid_api_key", "Incorrect key."), "Operator Check the key"),
        (json(400, json!([{ "error": { "code": 400, "message": "API key not valid." } }])), "Operator Check the key"),
        (Reply::error(429, "insufficient_quota", "Check your plan."), "Operator Add credit"),
        (Reply::error_after_200("insufficient_quota", "Check your plan."), "Operator Add credit"),
        (invalid("Your credit balance is too low."), "Operator Add credit"),
        (Reply::error(404, "not_found_error", "model: m"), "Operator Check the model"),
        (Reply::verbatim(404, "text/plain", "404 page not found"), "Operator Check the address"),
        (Reply::verbatim(200, "text/html", "<!doctype html>Sign in"), "Operator Check the address"),
        (Reply::verbatim(301, "text/plain", "").header("location", "/elsewhere"), "Operator Check the address"),
        (Reply::throttled(86_400.0), "Operator Check the provider"),
    ]
}

#[tokio::test]
async fn errors_are_sorted_by_who_can_act() {
    for (reply, expected) in errors() {
        let provider = Provider::start(move |_| reply.clone());
        for (wire, client) in Client::on_every_wire(&provider) {
            let error = client.say("서울").await.unwrap_err();
            assert!(kind(&error).starts_with(expected), "{wire:?}: expected {expected}, got {error:?}");
        }
        assert_eq!(provider.requests().len(), 6, "{expected}: nothing may be sent twice");
    }
}

#[tokio::test]
async fn a_servers_wish_for_a_pause_is_passed_on() {
    let provider = Provider::start(|request| {
        let (name, value) = request.prompt.split_once('=').unwrap();
        Reply::error(503, "server_error", "Busy.").header(name, value)
    });
    for (header, millis) in [
        ("retry-after=2", Some(2000)),
        ("retry-after-ms=250", Some(250)),
        ("retry-after=Sun, 06 Nov 1994 08:49:37 GMT", Some(0)),
        ("retry-after=-5", None),
    ] {
        let error = Client::plain(&provider, Wire::Chat.model()).say(header).await.unwrap_err();
        let ModelError::Transient { retry_after, .. } = error else { panic!("{error:?}") };
        assert_eq!(retry_after, millis.map(Duration::from_millis), "{header}");
    }
}

#[tokio::test]
async fn a_silent_provider_runs_out_the_time() {
    let provider = Provider::start(|_| Reply::hang());
    let client = Client::plain(&provider, Wire::Messages.model());
    assert_eq!(client.ask_within(&[user("서울")], Duration::from_millis(50)).await.unwrap_err(), ModelError::TimedOut);
}

#[tokio::test]
async fn an_endless_reply_is_refused() {
    let provider = Provider::start(|_| Reply::verbatim(200, "application/json", " ".repeat(65 << 20)));
    let error = Client::plain(&provider, Wire::Chat.model()).say("서울").await.unwrap_err();
    assert!(error.to_string().contains("larger than 64 MiB"), "{error}");
}

#[tokio::test]
async fn secrets_stay_out_of_messages() {
    let echo = format!("\u{1b}[2J{OPENAI_KEY} url-password query-token header-token");
    let mut provider = Provider::start(move |_| Reply::error(401, "invalid_api_key", &echo));
    let base_url = provider.url().replace("//", "//someone:url-password@") + "/v1?key=query-token";
    let config = json!({ "base_url": base_url, "headers": { "x-gateway": "Token header-token" } });
    let client = || Client::new(&provider, Wire::Chat.model(), config.clone(), &weather());
    let (first, second) = (client(), client());
    let refused = first.say("서울").await.unwrap_err();
    provider.go_down();
    let unreachable = second.say("서울").await.unwrap_err();
    assert!(refused.to_string().ends_with("answered 401: [2J*** *** *** ***"), "{refused}");
    assert!(kind(&unreachable).starts_with("Operator Check the address"), "{unreachable:?}");
    for secret in [OPENAI_KEY, "url-password", "query-token", "header-token"] {
        assert!(!format!("{refused:?} {unreachable:?}").contains(secret), "{secret}");
    }
}

#[test]
fn bad_settings_are_refused_before_any_call() {
    let open = |spec: &str, config: Value| {
        let vars = [("BROKEN_KEY", "first\nsecond")].into_iter().collect();
        Model::new(spec, &serde_json::from_value(config).unwrap(), &vars, Arc::new(|_| {}))
    };
    let loopback = "http://127.0.0.1:9/v1";
    for (spec, config, expected) in [
        ("gpt-6-luna", json!({}), "provider:name"),
        ("openai:", json!({}), "provider:name"),
        ("openai:m", json!({}), "OPENAI_API_KEY is not set"),
        ("anthropic:m", json!({}), "ANTHROPIC_API_KEY is not set"),
        ("openai:m", json!({ "base_url": "localhost:8000" }), "not an http"),
        ("openai:m", json!({ "base_url": loopback, "api_key_env": "MY_KEY" }), "MY_KEY is not set"),
        ("openai:m", json!({ "base_url": loopback, "api_key_env": "sk-second" }), "names no variable"),
        ("openai:m", json!({ "base_url": loopback, "api_key_env": "BROKEN_KEY" }), "does not allow"),
        ("ollama:m", json!({ "request": { "messages": [] } }), "cannot set `messages`"),
        ("ollama:m", json!({ "prices": { "input": -1, "output": 1 } }), "not a price"),
    ] {
        let error = format!("{:?}", open(spec, config).unwrap_err());
        assert!(error.starts_with("Operator") && error.contains(expected) && !error.contains("second"), "{error}");
    }
    assert!(open("openai-chat:m", json!({ "base_url": loopback })).is_ok(), "another server may need no key");
}

#[tokio::test]
async fn a_local_model_that_cannot_be_had_is_for_the_operator() {
    let folder = tempfile::tempdir().unwrap();
    let config = goppi::model::ProviderConfig { job_dir: folder.path().into(), ..Default::default() };
    let vars = [("HF_HUB_OFFLINE", "1"), ("HF_HOME", folder.path().to_str().unwrap())].into_iter().collect();
    let (error, expected) = match Model::new("local:./absent", &config, &vars, Arc::new(|_| {})) {
        Ok(model) => (model.ready().await.unwrap_err(), "absent"),
        Err(error) => (error, "--no-default-features"),
    };
    assert!(matches!(error, ModelError::Operator { .. }) && format!("{error:?}").contains(expected), "{error:?}");
    assert_eq!(goppi::model::default_model(&vars).is_some(), cfg!(feature = "local"));
}

#[tokio::test]
async fn a_prompt_that_ollama_cut_is_an_overflow() {
    let provider = Provider::start(|_| Reply::text("An answer to half of it.").with_usage(1000, 0, 10));
    let client = Client::plain(&provider, "ollama:tiny");
    let long = "word ".repeat(2000);
    assert!(client.say(&long).await.is_ok(), "a server that cannot tell is believed");
    provider.serve_page("/api/ps", 200, json!({ "models": [{ "name": "tiny:latest", "context_length": 1024 }] }));
    provider.serve_page("/api/chat", 200, json!({ "done": true }));
    assert!(client.say(&long).await.is_ok());
    assert_eq!(client.model.context_window(), Some(1024));
    provider.serve_page("/api/chat", 400, json!({ "error": "the input length exceeds the context length" }));
    let error = client.say(&long).await.unwrap_err();
    assert!(matches!(&error, ModelError::Overflow { message } if message.contains("OLLAMA_CONTEXT_LENGTH")), "{error}");
}
