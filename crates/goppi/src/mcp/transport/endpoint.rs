//! What both HTTP transports need: sending a request exactly once, and reading a reply of bounded size.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION, WWW_AUTHENTICATE};
use reqwest::{Method, Response, StatusCode, Url};
use sse_stream::{Sse, SseByteStream};

use super::inbox::Inbox;
use super::{MAX_MESSAGE_BYTES, Outgoing, too_large};
use crate::http::root_cause;
use crate::mcp::oauth::Account;
use crate::mcp::{CallError, gate, lock};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than common servers keep an idle connection (gunicorn: 2 s; Node and uvicorn: 5 s). A request that meets
/// the server's close on its way would be in doubt.
const POOL_IDLE: Duration = Duration::from_millis(1500);
const MAX_REDIRECTS: usize = 5;
const OUT_OF_FILES_PAUSE: Duration = Duration::from_millis(50);
const EXCERPT_CHARS: usize = 200;

/// A server's address, and the connections to it.
pub struct Site {
    name: String,
    url: Url,
    client: reqwest::Client,
    headers: HeaderMap,
    account: Option<Arc<Account>>,
}

impl Site {
    pub(super) fn new(name: &str, url: Url, headers: HeaderMap, account: Option<Arc<Account>>) -> Result<Self, String> {
        let client = crate::http::client_for(&url)
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(POOL_IDLE)
            .pool_max_idle_per_host(gate::socket_share());
        let client = client.build().map_err(|error| format!("cannot set up HTTP: {}", root_cause(&error)))?;
        Ok(Self { name: name.to_owned(), url, client, headers, account })
    }
}

/// The address that one link talks to.
pub(super) struct Endpoint {
    pub inbox: Arc<Inbox>,
    site: Arc<Site>,
    url: Mutex<Url>,
}

impl Endpoint {
    pub fn new(site: Arc<Site>, inbox: Arc<Inbox>) -> Self {
        Self { url: Mutex::new(site.url.clone()), site, inbox }
    }

    /// Goes to another address from now on. The headers hold credentials, so it must be on the same origin.
    pub fn move_to(&self, reference: &str) -> Result<(), CallError> {
        let mut url = lock(&self.url);
        let mut next = url.join(reference.trim()).map_err(|_| CallError::lost("it points to an unreadable address"))?;
        if next.origin() != url.origin() {
            return Err(CallError::unavailable(
                format!("it points to another site, {}", next.origin().ascii_serialization()),
                format!("if you trust that site, use it for `url` in [servers.{}]", self.site.name),
            ));
        }
        let _ = (next.set_username(url.username()), next.set_password(url.password()));
        *url = next;
        Ok(())
    }

    pub async fn post(&self, mut headers: HeaderMap, outgoing: &Outgoing) -> Result<Response, CallError> {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        self.send(Method::POST, headers, Some(outgoing)).await
    }

    pub async fn get(&self, mut headers: HeaderMap) -> Result<Response, CallError> {
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        self.send(Method::GET, headers, None).await
    }

    /// Sends a message again only after a redirect during the handshake, or with a renewed login if it is no tool call.
    pub async fn send(
        &self,
        method: Method,
        mut headers: HeaderMap,
        outgoing: Option<&Outgoing>,
    ) -> Result<Response, CallError> {
        let mut redirects = 0;
        loop {
            if let Some(account) = &self.site.account {
                headers.extend(account.header().await.map(|token| (AUTHORIZATION, token)));
            }
            let response = self.send_once(&method, &headers, outgoing).await?;
            let status = response.status();
            if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                // A challenge comes from the layer that guards the tools. A bare refusal may be that of a tool's own
                // upstream, half way through its work.
                let is_call = outgoing.is_some_and(Outgoing::is_tool_call);
                let may_have_run = is_call && !response.headers().contains_key(WWW_AUTHENTICATE);
                outgoing.filter(|_| !may_have_run).inspect(|outgoing| outgoing.unclaim());
                Box::pin(self.recover(response, headers.remove(AUTHORIZATION))).await?;
                if is_call {
                    let fault = if may_have_run { CallError::lost } else { CallError::not_sent };
                    return Err(fault("its login had run out, and has been renewed"));
                }
                continue;
            }
            if status == StatusCode::TOO_MANY_REQUESTS {
                crate::http::retry_after(response.headers()).inspect(|wait| self.inbox.throttle(*wait));
            }
            self.site.account.iter().for_each(|account| account.note_accepted());
            let may_follow = self.inbox.is_greeting() && status.is_redirection() && redirects < MAX_REDIRECTS;
            match may_follow.then(|| response.headers().get(LOCATION)?.to_str().ok()).flatten() {
                Some(location) => self.move_to(location)?,
                None => return Ok(response),
            }
            redirects += 1;
        }
    }

    async fn send_once(
        &self,
        method: &Method,
        headers: &HeaderMap,
        outgoing: Option<&Outgoing>,
    ) -> Result<Response, CallError> {
        loop {
            let url = lock(&self.url).clone();
            let mut request = self.site.client.request(method.clone(), url).headers(self.site.headers.clone());
            let timed = outgoing.and_then(|it| it.ticket.as_ref()).filter(|ticket| ticket.leave_by.is_some());
            if let Some(outgoing) = outgoing {
                let body = outgoing.body()?;
                request = match timed {
                    Some(ticket) => {
                        request.header(reqwest::header::CONTENT_LENGTH, body.len()).body(ticket.timely_body(body))
                    }
                    None => request.body(body),
                };
                outgoing.claim()?;
            }
            match request.headers(headers.clone()).send().await {
                Ok(response) => return Ok(response),
                Err(error) if error.is_connect() => {
                    outgoing.inspect(|outgoing| outgoing.unclaim());
                    self.wait_for_a_socket(&error).await?;
                }
                Err(error) if timed.is_some_and(|ticket| ticket.withdraw()) => {
                    return Err(CallError::not_sent(root_cause(&error).to_string()));
                }
                Err(error) => return Err(broken(&error.without_url())),
            }
        }
    }

    /// Waits if the process has no file descriptor to spare, and fails on any other failure to connect.
    async fn wait_for_a_socket(&self, error: &reqwest::Error) -> Result<(), CallError> {
        if crate::http::is_out_of_sockets(error) {
            tokio::time::sleep(OUT_OF_FILES_PAUSE).await;
            return Ok(());
        }
        self.inbox.retire();
        let cause = root_cause(error);
        Err(CallError::not_sent(format!("cannot reach {}: {cause}", self.site.url.origin().ascii_serialization())))
    }

    /// Deals with a refusal of the credentials that were `sent`. Succeeds if there are better ones now.
    async fn recover(&self, response: Response, sent: Option<HeaderValue>) -> Result<(), CallError> {
        let status = response.status();
        let challenge = response.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
        // Without a challenge, a 403 or a server that was given headers is not asking for a login.
        let is_for_login = challenge.is_some() || (status == StatusCode::UNAUTHORIZED && self.site.headers.is_empty());
        let hint = match self.site.account.as_ref().filter(|_| is_for_login) {
            Some(account) => {
                challenge.inspect(|challenge| account.note_challenge(challenge));
                if status == StatusCode::UNAUTHORIZED && account.recover(sent).await? {
                    return Ok(());
                }
                account.hint()
            }
            None => format!("check the credentials under `headers` in [servers.{}]", self.site.name),
        };
        Err(CallError::unavailable(self.describe(status, &read_body(response).await.unwrap_or_default()), hint))
    }

    /// An unwelcome status, with the start of what came with it.
    pub fn describe(&self, status: StatusCode, body: &[u8]) -> String {
        let mut text = String::from_utf8_lossy(body).into_owned();
        // Before the cut, which could leave half a secret.
        self.inbox.secrets.hide(&mut text);
        let excerpt: String = text.trim().chars().filter(|c| !c.is_control()).take(EXCERPT_CHARS).collect();
        format!("it answered HTTP {status}{}{excerpt}", if excerpt.is_empty() { "" } else { ": " })
    }
}

fn broken(error: &(dyn std::error::Error + 'static)) -> CallError {
    CallError::lost(format!("the connection broke: {}", root_cause(error)))
}

pub(super) async fn read_body(mut response: Response) -> Result<Vec<u8>, CallError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| broken(&error.without_url()))? {
        if body.len() + chunk.len() > MAX_MESSAGE_BYTES {
            return Err(CallError::lost(too_large()));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

pub(super) fn is_event_stream(response: &Response) -> bool {
    let media_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    response.status().is_success()
        && media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("text/event-stream"))
}

pub(super) type Events = BoxStream<'static, Result<Sse, CallError>>;

pub(super) fn events(response: Response) -> Events {
    let since_event = Arc::new(AtomicUsize::new(0));
    let counted = since_event.clone();
    // Keep-alive comments are not counted: on a quiet stream they would add up without end.
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| broken(&error.without_url()))?;
        let is_comment = chunk.starts_with(b":") && chunk.ends_with(b"\n");
        let size = counted.fetch_add(if is_comment { 0 } else { chunk.len() }, Relaxed);
        if size > MAX_MESSAGE_BYTES { Err(CallError::lost(too_large())) } else { Ok(chunk) }
    });
    SseByteStream::new(bytes)
        .inspect_ok(move |_| since_event.store(0, Relaxed))
        .map_err(|error| CallError::lost(root_cause(&error).to_string()))
        .boxed()
}
