//! Spells a reply on each wire, whole or as a stream.

use serde_json::{Value, json};

use super::{
    Reply, Request, Wire,
    deferral::{SEARCH, has_client_search},
    reply::{Call, Delivery, Ending, Tokens},
    request::{binding, elements},
};

const THOUGHT: &str = "Let me think.";

pub(super) fn whole(reply: &Reply, request: &Request) -> String {
    match &reply.delivery {
        Delivery::ErrorAfter200(error) => json!({ "type": "error", "error": error }),
        _ => response(reply, request),
    }
    .to_string()
}

pub(super) fn stream(reply: &Reply, request: &Request) -> String {
    let response = response(reply, request);
    let mut events = match request.wire {
        Wire::Responses => responses_events(&response),
        Wire::Chat => chat_chunks(&response, request.body["stream_options"]["include_usage"] == true),
        Wire::Messages => messages_events(&response),
    };
    let mut closing = if request.wire == Wire::Chat { "data: [DONE]\n\n" } else { "" };
    if let Delivery::ErrorAfter200(error) = &reply.delivery {
        events.truncate(2);
        events.push(match request.wire {
            Wire::Responses => json!({ "type": "response.failed", "response": { "status": "failed", "error": error } }),
            Wire::Chat => json!({ "error": error }),
            Wire::Messages => json!({ "type": "error", "error": error }),
        });
        closing = "";
    }
    let spell = |event: &Value| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    };
    events.iter().map(spell).collect::<String>() + closing
}

fn response(reply: &Reply, request: &Request) -> Value {
    let id = |(nth, call): (usize, &Call)| call.id.clone().unwrap_or_else(|| fresh_id(request, nth));
    let calls: Vec<_> = reply.calls.iter().enumerate().map(id).zip(&reply.calls).collect();
    let mut response = match request.wire {
        Wire::Responses => responses(reply, &calls, has_client_search(elements(&request.body["tools"]))),
        Wire::Chat => chat(reply, &calls),
        Wire::Messages => messages(reply, &calls, request),
    };
    response["id"] = format!("reply_{}", request.number).into();
    response["model"] = request.body["model"].clone();
    let (input, cached, output) = match reply.usage {
        Tokens::Estimated => (request.tokens, 0, 20),
        Tokens::Exactly { input, cached, output } => (input, cached, output),
        Tokens::Missing => return response,
    };
    let details = json!({ "cached_tokens": cached });
    response["usage"] = match request.wire {
        Wire::Responses => json!({ "input_tokens": input, "input_tokens_details": details, "output_tokens": output }),
        Wire::Chat => json!({ "prompt_tokens": input, "prompt_tokens_details": details, "completion_tokens": output }),
        Wire::Messages => {
            json!({ "input_tokens": input - cached, "cache_read_input_tokens": cached, "output_tokens": output })
        }
    };
    response
}

/// Unique in a conversation even when it goes on with another provider.
fn fresh_id(request: &Request, nth: usize) -> String {
    format!("call_n{}_r{}", request.number, request.results.len() + nth)
}

fn responses(reply: &Reply, calls: &[(String, &Call)], has_search: bool) -> Value {
    let reasoning = |opaque| json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": opaque });
    let message = |text| {
        let part = match reply.ending {
            Ending::Refused => json!({ "type": "refusal", "refusal": text }),
            _ => json!({ "type": "output_text", "text": text, "annotations": [] }),
        };
        let phase = if reply.ending == Ending::Paused { "commentary" } else { "final_answer" };
        json!({ "type": "message", "id": "msg_1", "role": "assistant", "phase": phase, "content": [part] })
    };
    let call = |(id, call): &(String, &Call)| {
        if has_search && call.name == SEARCH {
            let arguments: Value = serde_json::from_str(&call.args).unwrap_or_default();
            return json!({ "type": "tool_search_call", "execution": "client", "call_id": id, "arguments": arguments });
        }
        json!({ "type": "function_call", "call_id": id, "name": call.name, "arguments": call.args })
    };
    let output = reply.reasoning.iter().map(reasoning).chain(reply.text.iter().map(message));
    let output: Vec<_> = output.chain(calls.iter().map(call)).collect();
    let details = match &reply.ending {
        Ending::CutOff => json!({ "reason": "max_output_tokens" }),
        Ending::Other(reason) => json!({ "reason": reason }),
        _ => Value::Null,
    };
    let status = if details.is_null() { "completed" } else { "incomplete" };
    json!({ "object": "response", "status": status, "incomplete_details": details, "error": null, "output": output })
}

fn responses_events(response: &Value) -> Vec<Value> {
    let mut events = vec![json!({ "type": "response.created", "response": { "status": "in_progress", "output": [] } })];
    for (index, item) in list(&response["output"]).enumerate() {
        let mut event = |kind: &str, field: &str, value: Value| {
            events.push(json!({ "type": format!("response.{kind}"), "output_index": index, field: value }));
        };
        event("output_item.added", "item", json!({ "type": item["type"] }));
        halves(&item["content"][0]["text"]).for_each(|half| event("output_text.delta", "delta", half));
        halves(&item["arguments"]).for_each(|half| event("function_call_arguments.delta", "delta", half));
        event("output_item.done", "item", item.clone());
    }
    let closing = if response["status"] == "completed" { "response.completed" } else { "response.incomplete" };
    events.push(json!({ "type": closing, "response": response }));
    events
}

fn chat(reply: &Reply, calls: &[(String, &Call)]) -> Value {
    let mut message = json!({ "role": "assistant", "content": null });
    message[if reply.ending == Ending::Refused { "refusal" } else { "content" }] = json!(reply.text);
    if let Some(opaque) = &reply.reasoning {
        message["reasoning_content"] = THOUGHT.into();
        message["reasoning_details"] = json!([{ "type": "reasoning.encrypted", "data": opaque }]);
    }
    if !calls.is_empty() {
        let call = |(id, call): &(String, &Call)| json!({ "id": id, "type": "function", "function": { "name": call.name, "arguments": call.args } });
        message["tool_calls"] = calls.iter().map(call).collect();
    }
    let reason = match &reply.ending {
        Ending::CutOff => "length",
        Ending::Other(reason) => reason,
        _ if calls.is_empty() => "stop",
        _ => "tool_calls",
    };
    json!({ "object": "chat.completion", "choices": [{ "index": 0, "message": message, "finish_reason": reason }] })
}

fn chat_chunks(response: &Value, include_usage: bool) -> Vec<Value> {
    let choice = &response["choices"][0];
    let mut deltas = vec![json!({ "role": "assistant", "reasoning_details": choice["message"]["reasoning_details"] })];
    for field in ["reasoning_content", "content", "refusal"] {
        deltas.extend(halves(&choice["message"][field]).map(|half| json!({ field: half })));
    }
    for (index, call) in list(&choice["message"]["tool_calls"]).enumerate() {
        let function = json!({ "name": call["function"]["name"], "arguments": "" });
        let opening = json!({ "index": index, "id": call["id"], "type": "function", "function": function });
        let more = |half| json!({ "index": index, "function": { "arguments": half } });
        let pieces = [opening].into_iter().chain(halves(&call["function"]["arguments"]).map(more));
        deltas.extend(pieces.map(|piece| json!({ "tool_calls": [piece] })));
    }
    let chunk = |delta, reason| json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": reason }] });
    let mut chunks: Vec<_> = deltas.into_iter().map(|delta| chunk(delta, &Value::Null)).collect();
    chunks.push(chunk(json!({}), &choice["finish_reason"]));
    chunks.extend(include_usage.then(|| json!({ "choices": [], "usage": response["usage"] })));
    chunks
}

fn messages(reply: &Reply, calls: &[(String, &Call)], request: &Request) -> Value {
    let bound = reply.is_bound.then(|| binding(&request.body, elements(&request.body["messages"]).len()));
    let thinking =
        |opaque| json!({ "type": "thinking", "thinking": THOUGHT, "signature": bound.as_ref().unwrap_or(opaque) });
    let search = |tool: &String| {
        let (id, name) = (format!("srvtoolu_{}_{tool}", request.number), &request.body["tools"][0]["name"]);
        let references = json!([{ "type": "tool_reference", "tool_name": tool }]);
        let found = json!({ "type": "tool_search_tool_search_result", "tool_references": references });
        [
            json!({ "type": "server_tool_use", "id": id, "name": name, "input": { "query": tool } }),
            json!({ "type": "tool_search_tool_result", "tool_use_id": id, "content": found }),
        ]
    };
    let text = |text| json!({ "type": "text", "text": text });
    let call = |(id, call): &(String, &Call)| {
        // A whole reply has no way to hold broken JSON, so it holds a string where the object should be.
        let input = serde_json::from_str(&call.args).unwrap_or_else(|_| json!(call.args));
        json!({ "type": "tool_use", "id": id, "name": call.name, "input": input })
    };
    let content = reply.reasoning.iter().map(thinking).chain(reply.hosted_finds.iter().flat_map(search));
    let content: Vec<_> = content.chain(reply.text.iter().map(text)).chain(calls.iter().map(call)).collect();
    let reason = match &reply.ending {
        Ending::Paused => "pause_turn",
        Ending::CutOff => "max_tokens",
        Ending::Refused => "refusal",
        Ending::Other(reason) => reason,
        Ending::Finished if calls.is_empty() => "end_turn",
        Ending::Finished => "tool_use",
    };
    json!({ "type": "message", "role": "assistant", "content": content, "stop_reason": reason })
}

fn messages_events(response: &Value) -> Vec<Value> {
    let (mut first_usage, mut last_usage) = (response["usage"].clone(), Value::Null);
    if let Some(output) = first_usage.get_mut("output_tokens") {
        last_usage = json!({ "output_tokens": std::mem::replace(output, 1.into()) });
    }
    let mut events = vec![json!({ "type": "message_start", "message": { "content": [], "usage": first_usage } })];
    for (index, block) in list(&response["content"]).enumerate() {
        let mut opening = block.clone();
        let mut deltas = Vec::new();
        for field in ["text", "thinking", "signature"].into_iter().filter(|field| block[field].is_string()) {
            opening[field] = "".into();
            let pieces =
                if field == "signature" { vec![block[field].clone()] } else { halves(&block[field]).collect() };
            deltas.extend(pieces.into_iter().map(|piece| json!({ "type": format!("{field}_delta"), field: piece })));
        }
        if let Some(input) = block.get("input") {
            opening["input"] = json!({});
            let text = if input.is_string() { input.clone() } else { input.to_string().into() };
            deltas.extend(halves(&text).map(|half| json!({ "type": "input_json_delta", "partial_json": half })));
        }
        events.push(json!({ "type": "content_block_start", "index": index, "content_block": opening }));
        events.extend(
            deltas.iter().map(|delta| json!({ "type": "content_block_delta", "index": index, "delta": delta })),
        );
        events.extend([json!({ "type": "ping" }), json!({ "type": "content_block_stop", "index": index })]);
    }
    let delta = json!({ "stop_reason": response["stop_reason"] });
    events.push(json!({ "type": "message_delta", "delta": delta, "usage": last_usage }));
    events.push(json!({ "type": "message_stop" }));
    events
}

fn list(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// A string in two pieces, so that a client has to join them.
fn halves(text: &Value) -> impl Iterator<Item = Value> {
    let halves = text.as_str().map(|text| <[&str; 2]>::from(text.split_at(text.floor_char_boundary(text.len() / 2))));
    halves.into_iter().flatten().map(Value::from)
}
