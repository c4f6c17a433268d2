//! Streamable HTTP: each message is a POST, answered with JSON or with an event stream.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ErrorCode, GetMeta, RequestId};
use serde_json::json;
use sse_stream::Sse;

use super::endpoint::{Endpoint, Events, events, is_event_stream, read_body};
use super::inbox::Envelope;
use super::{Outgoing, headers};
use crate::mcp::CallError;

const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const METHOD: HeaderName = HeaderName::from_static("mcp-method");
const NAME: HeaderName = HeaderName::from_static("mcp-name");
const LAST_EVENT: HeaderName = HeaderName::from_static("last-event-id");

/// The pause before a stream is opened again, unless the server names another.
const DEFAULT_RETRY: Duration = Duration::from_secs(1);
const MIN_RETRY: Duration = Duration::from_millis(10);
/// How long a stream may take to end after its answer. One that is read to its end frees its connection for reuse.
const LINGER: Duration = Duration::from_secs(1);
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Streamable {
    endpoint: Endpoint,
    session: OnceLock<HeaderValue>,
}

/// Where a stream stands, for taking it up again.
#[derive(Default)]
struct Bookmark {
    last_event: Option<HeaderValue>,
    retry: Option<Duration>,
}

impl Bookmark {
    fn note(&mut self, event: &Sse) {
        self.last_event = event.id.as_ref().and_then(|id| id.parse().ok()).or(self.last_event.take());
        self.retry = event.retry.map(Duration::from_millis).or(self.retry);
    }

    async fn pause(&self) {
        tokio::time::sleep(self.retry.unwrap_or(DEFAULT_RETRY).max(MIN_RETRY)).await;
    }
}

impl Streamable {
    pub(super) fn new(endpoint: Endpoint) -> Arc<Self> {
        Arc::new(Self { endpoint, session: OnceLock::new() })
    }

    pub(super) fn has_session(&self) -> bool {
        self.session.get().is_some()
    }

    fn is_legacy(&self) -> bool {
        self.endpoint.inbox.agreed.get().is_some()
    }

    fn session_headers(&self) -> HeaderMap {
        let version = self.endpoint.inbox.agreed.get().and_then(|version| version.as_str().parse().ok());
        let headers = [(SESSION, self.session.get().cloned()), (VERSION, version)];
        headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    pub(super) async fn send(&self, outgoing: &Outgoing) -> Result<(), CallError> {
        let ClientJsonRpcMessage::Request(request) = &outgoing.message else { return self.tell(outgoing).await };
        let mut headers = self.session_headers();
        if let Some(version) = request.request.get_meta().protocol_version() {
            let name = match &request.request {
                ClientRequest::CustomRequest(custom) => {
                    custom.params.as_ref().and_then(|params| params.get("name").or(params.get("uri"))?.as_str())
                }
                _ => None,
            };
            let routing = [(VERSION, Some(version.as_str())), (METHOD, Some(request.request.method())), (NAME, name)];
            headers.extend(routing.into_iter().filter_map(|(header, text)| Some((header, headers::encode(text?)?))));
            headers.extend(outgoing.ticket.iter().flat_map(|ticket| ticket.headers.clone()));
        }
        let response = self.endpoint.post(headers, outgoing).await?;
        if matches!(request.request, ClientRequest::InitializeRequest(_))
            && let Some(session) = response.headers().get(SESSION)
        {
            let _ = self.session.set(session.clone());
        }
        if is_event_stream(&response) {
            return self.read_stream(events(response), &request.id, outgoing).await;
        }
        self.read_reply(response, &request.request, &request.id).await
    }

    /// Sends a notification or an answer.
    async fn tell(&self, outgoing: &Outgoing) -> Result<(), CallError> {
        // From 2026-07-28 on, hanging up is what cancels a request, and a client has nothing else to say.
        if self.is_legacy() {
            self.endpoint.post(self.session_headers(), outgoing).await?;
        }
        Ok(())
    }

    async fn read_reply(&self, response: Response, request: &ClientRequest, id: &RequestId) -> Result<(), CallError> {
        let (inbox, status) = (&self.endpoint.inbox, response.status());
        let body = read_body(response).await?;
        let (text, _) = encoding_rs::UTF_8.decode_without_bom_handling(&body);
        let session_is_gone = self.has_session() && status == StatusCode::NOT_FOUND;
        // A gateway's 5xx or 429 may stand for anything that happened behind it, whatever its body says.
        let is_final = status.is_success() || (status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS);
        let error = match Envelope::read(&text) {
            Some(answer) if answer.answers(id) && is_final && !session_is_gone => {
                if status.is_success() || !matches!(request, ClientRequest::InitializeRequest(_)) {
                    inbox.deliver(answer, None);
                    return Ok(());
                }
                answer.error
            }
            other => other.and_then(|message| message.error),
        };
        match request {
            // Older servers turn this away in every manner. rmcp goes on to `initialize` once it has an error.
            ClientRequest::DiscoverRequest(_) => {
                let unknown = json!({ "code": ErrorCode::METHOD_NOT_FOUND, "message": status.to_string() });
                inbox.refuse(id.clone(), error.unwrap_or(unknown));
                return Ok(());
            }
            ClientRequest::InitializeRequest(_) if is_final && error.is_none() => inbox.note_refused_post(),
            // The address has moved, or the session is gone, which many servers say with a 400.
            _ if status.is_redirection() || matches!(status.as_u16(), 400 | 404 | 405 | 410) => inbox.retire(),
            _ => {}
        }
        Err(CallError::lost(self.endpoint.describe(status, &body)))
    }

    /// Reads up to the answer. A stream that breaks off is taken up with a GET, which runs nothing again.
    async fn read_stream(&self, mut stream: Events, id: &RequestId, outgoing: &Outgoing) -> Result<(), CallError> {
        let (inbox, mut bookmark) = (&self.endpoint.inbox, Bookmark::default());
        loop {
            let fault = match stream.try_next().await {
                Ok(Some(event)) if inbox.is_greeting() && event.event.as_deref() == Some("endpoint") => {
                    inbox.note_refused_post();
                    return Err(CallError::lost("it speaks legacy SSE"));
                }
                Ok(Some(event)) => {
                    bookmark.note(&event);
                    let Some(message) = event.data.as_deref().and_then(Envelope::read) else { continue };
                    let is_answer = message.answers(id);
                    inbox.deliver(message, outgoing.ticket.as_ref());
                    if is_answer {
                        inbox.spawn(async { drop(tokio::time::timeout(LINGER, stream.count()).await) });
                        return Ok(());
                    }
                    continue;
                }
                Ok(None) => CallError::lost("its stream ended without an answer"),
                Err(fault) => fault,
            };
            let is_oversized = fault == CallError::lost(super::too_large());
            if bookmark.last_event.is_none() || !self.is_legacy() || is_oversized {
                return Err(fault);
            }
            bookmark.pause().await;
            // Whatever goes wrong now, the request itself did arrive.
            stream = self.open_stream(&bookmark).await.map_err(|_| fault)?;
        }
    }

    /// Fails with the status, if there was one.
    async fn open_stream(&self, bookmark: &Bookmark) -> Result<Events, Option<StatusCode>> {
        let mut headers = self.session_headers();
        headers.extend(bookmark.last_event.clone().map(|id| (LAST_EVENT, id)));
        let response = self.endpoint.get(headers).await.map_err(|_| None)?;
        if is_event_stream(&response) { Ok(events(response)) } else { Err(Some(response.status())) }
    }

    /// Opens the stream on which an older server speaks outside any call, if it may have something to say.
    pub(super) fn listen(self: &Arc<Self>, announces_changes: bool) {
        if announces_changes || self.has_session() {
            self.endpoint.inbox.spawn(self.clone().keep_listening());
        }
    }

    async fn keep_listening(self: Arc<Self>) {
        let (inbox, mut bookmark) = (&self.endpoint.inbox, Bookmark::default());
        // A server need not offer this stream.
        let Ok(mut stream) = self.open_stream(&bookmark).await else { return };
        while inbox.is_open() {
            while let Ok(Some(event)) = stream.try_next().await {
                bookmark.note(&event);
                if let Some(message) = event.data.as_deref().and_then(Envelope::read) {
                    inbox.deliver(message, None);
                }
            }
            bookmark.pause().await;
            stream = match self.open_stream(&bookmark).await {
                Ok(stream) => stream,
                Err(Some(StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST)) => return inbox.retire(),
                Err(_) => futures_util::stream::empty().boxed(),
            };
        }
    }

    pub(super) async fn close(&self) {
        if self.has_session() {
            let goodbye = self.endpoint.send(Method::DELETE, self.session_headers(), None);
            let _ = tokio::time::timeout(GOODBYE_TIMEOUT, goodbye).await;
        }
    }
}
