//! The server on Streamable HTTP and on legacy SSE.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{any, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::protocol::{Act, receive};
use super::{Dialect, Shared, oauth};

const SESSION: &str = "mcp-session-id";

pub async fn serve(listener: tokio::net::TcpListener, shared: Arc<Shared>) -> std::io::Result<()> {
    let router = Router::new()
        .route("/mcp", post(streamable).get(listen).delete(end_session))
        .route("/messages", post(legacy))
        .route_layer(axum::middleware::from_fn_with_state(shared.clone(), oauth::guard))
        .route("/old", any(async || Redirect::temporary("/mcp")))
        .merge(oauth::routes())
        .layer(DefaultBodyLimit::disable());
    axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), router.with_state(shared)).await
}

fn session_of(headers: &HeaderMap) -> &str {
    headers.get(SESSION).and_then(|id| id.to_str().ok()).unwrap_or_default()
}

async fn streamable(State(shared): State<Arc<Shared>>, headers: HeaderMap, Json(message): Json<Value>) -> Response {
    let mut opened = None;
    match (shared.dialect, session_of(&headers)) {
        (Dialect::LegacySse, _) => return StatusCode::METHOD_NOT_ALLOWED.into_response(),
        (Dialect::Session, _) if message["method"] == "initialize" => opened = Some(shared.script().open_session(None)),
        (Dialect::Session, "") => return (StatusCode::BAD_REQUEST, "Missing session ID").into_response(),
        (Dialect::Session, id) if !shared.script().sessions.contains_key(id) => return status(404),
        _ => {}
    }
    let (out, mut acts) = unbounded_channel();
    receive(&shared, message, out);
    let response = match acts.recv().await {
        None => status(202),
        Some(Act::Status(code)) => status(code),
        Some(Act::Throttle(seconds)) => ([(header::RETRY_AFTER, seconds.to_string())], status(429)).into_response(),
        Some(Act::Say(text)) if shared.dialect != Dialect::Session && acts.is_closed() && acts.is_empty() => {
            ([(header::CONTENT_TYPE, "application/json")], text).into_response()
        }
        Some(first) => event_stream(event(first), acts),
    };
    (opened.map(|id| [(SESSION, id)]), response).into_response()
}

async fn listen(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Response {
    let (out, acts) = unbounded_channel();
    let mut script = shared.script();
    match (shared.dialect, script.sessions.get_mut(session_of(&headers))) {
        (Dialect::Session, Some(stream)) => {
            *stream = Some(out);
            script.seen.methods.push("GET".into());
            event_stream(Ok(": open\n\n".into()), acts)
        }
        (Dialect::Session, None) => status(404),
        (Dialect::LegacySse, _) => {
            let id = script.open_session(Some(out));
            event_stream(Ok(format!("event: endpoint\r\ndata: /messages?session={id}\r\n\r\n")), acts)
        }
        _ => status(405),
    }
}

async fn end_session(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> StatusCode {
    let mut script = shared.script();
    script.seen.methods.push("DELETE".into());
    script.sessions.remove(session_of(&headers)).map_or(StatusCode::NOT_FOUND, |_| StatusCode::OK)
}

async fn legacy(
    State(shared): State<Arc<Shared>>,
    Query(query): Query<HashMap<String, String>>,
    Json(message): Json<Value>,
) -> Response {
    let stream = query.get("session").and_then(|id| shared.script().sessions.get(id).cloned()?);
    stream.map(|stream| receive(&shared, message, stream)).map_or_else(|| status(404), |()| status(202))
}

fn status(code: u16) -> Response {
    (StatusCode::from_u16(code).expect("an HTTP status"), [(header::LOCATION, "/mcp")]).into_response()
}

/// An error in a body makes the connection be dropped.
fn event(act: Act) -> std::io::Result<String> {
    match act {
        Act::Say(text) => Ok(format!("event: message\ndata: {text}\n\n")),
        Act::Drop | Act::Status(_) | Act::Throttle(_) => Err(std::io::ErrorKind::ConnectionAborted.into()),
        Act::Relay(_) | Act::Freeze => Ok(": only a child does that\n\n".into()),
    }
}

fn event_stream(first: std::io::Result<String>, mut acts: UnboundedReceiver<Act>) -> Response {
    let events = stream::iter([first]).chain(stream::poll_fn(move |context| acts.poll_recv(context)).map(event));
    ([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(events)).into_response()
}
