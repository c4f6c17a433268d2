//! What goes to a provider and what is made of its replies, on each wire.

use std::sync::Mutex;

use goppi::model::{Ask, Transcript};
use goppi_core::{Image, Message, Stop, Usage};
use goppi_testkit::provider::{Provider, Reply, Request, Wire};
use serde_json::json;

use crate::model_support::{AMPLE_TIME, Client, one_round, test_data, user, weather};

const OPAQUE: &str = "c2lnbmF0dXJl+/==";

fn two_calls_then_answer(request: &Request) -> Reply {
    if request.results.is_empty() {
        let calls =
            Reply::call("get_weather", json!({ "city": "서울" })).and_call("get_weather", r#"{"city":"Paris"}"#);
        calls.with_reasoning(OPAQUE)
    } else {
        Reply::text(request.results.join(" + "))
    }
}

fn last(provider: &Provider) -> Request {
    provider.requests().pop().unwrap()
}

#[tokio::test]
async fn a_tool_round_works_and_the_reply_goes_back_unchanged() {
    let provider = Provider::start(two_calls_then_answer);
    for (wire, client) in Client::on_every_wire(&provider) {
        let reply = client.say("서울").await.unwrap();
        let args: Vec<_> = reply.calls.iter().map(|call| call.args.as_str()).collect();
        assert_eq!(args, [r#"{"city":"서울"}"#, r#"{"city":"Paris"}"#], "{wire:?}");
        let first = last(&provider);
        assert_eq!((first.wire, first.system.as_str(), first.prompt.as_str()), (wire, "Never guess.", "서울"));

        let answer = client.ask(&one_round(&reply, "맑음")).await.unwrap();
        assert_eq!((answer.text.as_str(), answer.stop), ("맑음 + 맑음", Stop::Finished));
        let second = last(&provider).raw;
        assert!(second.contains(reply.raw.get().trim_matches(['[', ']'])) && second.contains(OPAQUE), "{second}");
        let through_the_prompt = &first.raw[..first.raw.find("서울\"}").unwrap()];
        assert!(second.starts_with(through_the_prompt), "the prefix must not change: {second}");
    }
}

#[tokio::test]
async fn a_providers_own_spelling_is_kept() {
    let item = r#"{ "type":"reasoning", "z":1.50, "encrypted_content":"a\/\u00e9" }"#;
    let call = r#"{"type":"function_call","call_id":"c","name":"get_weather","arguments":"{}","namespace":"n"}"#;
    let body = format!(r#"{{"status":"completed","output":[{item},{call}]}}"#);
    let provider = Provider::start(move |_| Reply::verbatim(200, "application/json", &body));
    let client = Client::plain(&provider, Wire::Responses.model());
    client.ask(&one_round(&client.say("서울").await.unwrap(), "맑음")).await.unwrap();
    assert!(last(&provider).raw.contains(&format!("{item},{call}")));
}

#[tokio::test]
async fn a_kept_transcript_gives_the_same_request_as_a_new_one() {
    let provider = Provider::start(two_calls_then_answer);
    for (_, client) in Client::on_every_wire(&provider) {
        let messages = one_round(&client.say("서울").await.unwrap(), "맑음");
        let mut kept = Transcript::default();
        for messages in [&messages[..1], &messages, &messages] {
            let ask =
                Ask { prefix: &client.prefix, transcript: &mut kept, messages, time_left: AMPLE_TIME, on_text: None };
            client.model.ask(ask).await.unwrap();
        }
        let with_kept = last(&provider).raw;
        client.ask(&messages).await.unwrap();
        assert_eq!(with_kept, last(&provider).raw);
    }
}

#[tokio::test]
async fn another_models_reply_is_sent_without_its_opaque_parts() {
    let provider = Provider::start(|request| two_calls_then_answer(request).with_call_id("functions.get_weather:0"));
    let clients = Client::on_every_wire(&provider);
    for (from, first) in &clients {
        let messages = one_round(&first.say("서울").await.unwrap(), "맑음");
        for (_, second) in clients.iter().filter(|(to, _)| to != from) {
            assert_eq!(second.ask(&messages).await.unwrap().text, "맑음 + 맑음");
            let sent = last(&provider).raw;
            assert!(!sent.contains(OPAQUE) && !sent.contains("functions.") && sent.contains("Paris"), "{sent}");
        }
    }
}

#[tokio::test]
async fn faulty_calls_reach_the_loop_as_written_and_go_back_well_formed() {
    let provider = Provider::start(|request| match request.results.len() {
        0 => Reply::call("get_weather", r#"{"city": "Se"#).and_call("no such.tool", "{}").with_call_id(&request.prompt),
        _ => Reply::text("Sorry."),
    });
    for (wire, client) in Client::on_every_wire(&provider) {
        for id in ["", "same"] {
            let reply = client.say(id).await.unwrap();
            assert!(reply.calls[0].args.contains("Se") && reply.calls[1].name == "no such.tool", "{wire:?}");
            assert_eq!(client.ask(&one_round(&reply, "Bad call.")).await.unwrap().text, "Sorry.");
            let sent = last(&provider).raw;
            assert!(!sent.contains("\\\"Se") && sent.contains("no_such_tool"), "{sent}");
        }
    }
}

#[tokio::test]
async fn only_a_finished_reply_is_called_finished() {
    let provider = Provider::start(|request| match request.prompt.as_str() {
        "cut" => Reply::text("Half").cut_off(),
        "refuse" => Reply::refusal("No."),
        "pause" => Reply::text("Let me see.").paused(),
        _ => Reply::text("Odd").stop_reason("steered"),
    });
    for (wire, client) in Client::on_every_wire(&provider) {
        assert_eq!(client.say("cut").await.unwrap().stop, Stop::CutOff);
        assert_eq!(client.say("odd").await.unwrap().stop, Stop::Other("steered".into()));
        let refusal = client.say("refuse").await.unwrap();
        assert_eq!((refusal.stop, refusal.text.as_str()), (Stop::Refused, "No."));
        if wire != Wire::Chat {
            assert_eq!(client.say("pause").await.unwrap().stop, Stop::Paused);
        }
    }
}

#[tokio::test]
async fn an_empty_reply_is_not_sent_back() {
    let provider = Provider::start(|_| Reply::text("").with_reasoning(OPAQUE));
    for (_, client) in Client::on_every_wire(&provider) {
        let empty = client.say("서울").await.unwrap();
        client.ask(&[user("서울"), Message::Assistant(empty), user("Answer, please.")]).await.unwrap();
        assert!(!last(&provider).raw.contains("assistant"));
    }
}

#[tokio::test]
async fn a_watcher_gets_the_text_as_it_arrives() {
    let provider = Provider::start(|_| Reply::text("맑고 따뜻함").with_reasoning(OPAQUE));
    for wire in Wire::ALL {
        let client = Client::plain(&provider, wire.model());
        let pieces = Mutex::new(Vec::new());
        let on_text = |piece: &str| pieces.lock().unwrap().push(piece.to_owned());
        let (transcript, messages) = (&mut Transcript::default(), &[user("서울")]);
        let ask = Ask { prefix: &client.prefix, transcript, messages, time_left: AMPLE_TIME, on_text: Some(&on_text) };
        client.model.ask(ask).await.unwrap();
        assert_eq!(*pieces.lock().unwrap(), ["맑고 ", "따뜻함"]);
    }
}

#[tokio::test]
async fn replies_recorded_from_ollama_are_read_whether_or_not_a_stream_was_asked_for() {
    let provider = Provider::start(|request| {
        let content_type = if request.prompt.ends_with("sse") { "text/event-stream" } else { "application/json" };
        Reply::verbatim(200, content_type, test_data(&request.prompt))
    });
    for (wire, client) in Client::on_every_wire(&provider) {
        for form in ["json", "sse"] {
            let name = format!("ollama/ollama-{wire:?}").to_lowercase();
            let call = client.say(&format!("{name}-1-call.{form}")).await.unwrap();
            assert_eq!((call.calls[0].args.as_str(), call.usage.input), (r#"{"location":"Seoul"}"#, 296));
            let answer = client.say(&format!("{name}-2-answer.{form}")).await.unwrap();
            assert!(answer.text.starts_with("The current weather") && answer.text.ends_with("45%."));
            assert_eq!((answer.stop, answer.usage.output), (Stop::Finished, 26));
        }
    }
}

#[tokio::test]
async fn streamed_calls_without_an_index_stay_apart_and_keep_their_signatures() {
    let chunk = |id: &str| {
        let function = json!({ "name": "get_weather", "arguments": "{}" });
        let call =
            json!({ "id": id, "function": function, "extra_content": { "google": { "thought_signature": id } } });
        format!("data: {}\n\n", json!({ "choices": [{ "delta": { "tool_calls": [call] }, "finish_reason": "stop" }] }))
    };
    let stream = chunk("first") + &chunk("second");
    let provider = Provider::start(move |_| Reply::verbatim(200, "text/event-stream", &stream));
    let reply = Client::plain(&provider, Wire::Chat.model()).say("서울").await.unwrap();
    assert_eq!(reply.calls.len(), 2);
    assert!(reply.raw.get().contains(r#""thought_signature":"second""#) && reply.raw.get().contains("assistant"));
}

#[tokio::test]
async fn a_picture_is_sent_or_else_becomes_a_note() {
    let provider = Provider::start(|request| match request.results.first() {
        None => Reply::call("get_weather", "{}"),
        Some(result) if result.starts_with("blind") && request.raw.contains("UE5H") => {
            Reply::error(400, "invalid_request_error", "This model does not support image input.")
        }
        Some(result) => Reply::text(result),
    });
    for (_, client) in Client::on_every_wire(&provider) {
        let call = client.say("서울").await.unwrap();
        for (text, media_type, sent) in
            [("map", "image/png", true), ("blind", "image/png", false), ("map", "image/tiff", false)]
        {
            let mut messages = one_round(&call, text);
            let Message::Results(results) = &mut messages[2] else { unreachable!() };
            results[0].images.push(Image { media_type: media_type.into(), base64: "UE5H".into() });
            let seen = client.ask(&messages).await.unwrap().text;
            assert_eq!((last(&provider).raw.contains("UE5H"), seen.contains("A picture")), (sent, !sent), "{seen}");
        }
    }
}

#[tokio::test]
async fn cache_controls_are_sent_until_a_server_refuses_them() {
    let provider = Provider::start(|request| {
        let control = ["prompt_cache_key", "cache_control"].into_iter().find(|field| request.body.get(field).is_some());
        match control.filter(|_| request.prompt == "picky") {
            Some(field) => {
                Reply::error(400, "invalid_request_error", &format!("{field}: Extra inputs are not permitted"))
            }
            None => Reply::text(control.unwrap_or("none")),
        }
    });
    for (wire, control) in Wire::ALL.into_iter().zip(["prompt_cache_key", "none", "cache_control"]) {
        let client = Client::plain(&provider, wire.model());
        assert_eq!(client.say("서울").await.unwrap().text, control);
        assert_eq!(client.say("picky").await.unwrap().text, "none");
        assert_eq!(client.say("서울").await.unwrap().text, "none");
    }
}

#[tokio::test]
async fn extra_fields_and_headers_are_merged_into_the_request() {
    let provider = Provider::start(|_| Reply::text("{}"));
    let config =
        json!({ "request": { "text": { "verbosity": "low" }, "store": true }, "headers": { "X-Team": "ops" } });
    let setup = goppi_core::Setup { output: Some(weather().tools[0].schema.clone()), ..weather() };
    Client::new(&provider, Wire::Responses.model(), config, &setup).say("서울").await.unwrap();
    let Request { body, headers, .. } = last(&provider);
    assert_eq!((&body["text"]["verbosity"], &body["text"]["format"]["strict"]), (&json!("low"), &json!(true)));
    assert_eq!((&body["store"], headers["x-team"].as_str()), (&json!(true), "ops"));
    assert_eq!(headers["authorization"], "Bearer fictional-openai-key");
}

#[tokio::test]
async fn cost_follows_usage_and_is_unknown_rather_than_zero() {
    let provider = Provider::start(|request| match request.prompt.as_str() {
        "counted" => Reply::text("Hi.").with_usage(10_000, 4_000, 1_000),
        _ => Reply::text("Hi.").without_usage(),
    });
    let micro_usd = |reply: goppi_core::Reply| reply.cost_usd.map(|usd| (usd * 1e6).round());
    for (wire, client) in Client::on_every_wire(&provider) {
        let reply = client.say("counted").await.unwrap();
        assert_eq!(reply.usage, Usage { input: 10_000, output: 1_000, cache_read: 4_000, cache_write: 0 });
        assert_eq!(micro_usd(reply), Some(if wire == Wire::Messages { 11_400.0 } else { 9_300.0 }));
        assert_eq!(client.say("uncounted").await.unwrap().cost_usd, None);
        assert_eq!(client.model.context_window(), Some(if wire == Wire::Messages { 200_000 } else { 400_000 }));
    }
    let prices = json!({ "prices": { "input": 1, "output": 10, "cached": 0.5 } });
    for (spec, config, expected) in [
        ("openai:unheard-of", json!({}), None),
        ("openai:unheard-of", prices, Some(18_000.0)),
        ("ollama:m", json!({}), Some(0.0)),
    ] {
        assert_eq!(micro_usd(Client::new(&provider, spec, config, &weather()).say("counted").await.unwrap()), expected);
    }
}

#[tokio::test]
async fn the_default_model_follows_the_keys_and_has_a_price() {
    let provider = Provider::start(|_| Reply::text("Hi."));
    let default = |vars: &[(&str, &str)]| goppi::model::default_model(&vars.iter().copied().collect());
    for (key, prefix) in [("OPENAI_API_KEY", "openai:"), ("ANTHROPIC_API_KEY", "anthropic:")] {
        let spec = default(&[(key, "k")]).unwrap();
        assert!(spec.starts_with(prefix));
        assert!(Client::plain(&provider, &spec).say("Hi.").await.unwrap().cost_usd.unwrap() > 0.0);
    }
    assert_eq!(default(&[("OPENAI_API_KEY", "k"), ("OPENAI_MODEL", "mine")]).unwrap(), "openai:mine");
}
