//! The receiving end of a link: reads each message, hands it to whom it concerns, and knows how the link is doing.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use reqwest::header::HeaderMap;
use rmcp::ServiceError;
use rmcp::model::{
    CustomRequest, CustomResult, ErrorCode, ErrorData, ProtocolVersion, RequestId, ServerJsonRpcMessage, ServerRequest,
    ServerResult,
};
use rmcp::service::ClientInitializeError;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::ticket::{Consent, Event, Ticket};
use crate::mcp::input::{read_request, spell};
use crate::mcp::secrets::Secrets;
use crate::mcp::{Asking, CallError, InputAnswer, InputRequest, lock};

/// The shortest sleep of a deadline that stands still.
const PAUSED_TICK: Duration = Duration::from_millis(20);

/// No `Retry-After` holds calls back for longer than this.
const LONGEST_THROTTLE: Duration = Duration::from_secs(120);

/// What rmcp reads. `None` is the end of the link.
pub type Messages = mpsc::UnboundedReceiver<Option<ServerJsonRpcMessage>>;

/// Any JSON-RPC message. Reading this first spares rmcp from trying every shape of the protocol on each result, and
/// lets a result that cannot be read still reach its caller as such.
#[derive(Deserialize)]
pub(super) struct Envelope<'a> {
    #[serde(rename = "jsonrpc")]
    _version: serde::de::IgnoredAny,
    pub id: Option<RequestId>,
    pub method: Option<String>,
    params: Option<Value>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    pub error: Option<Value>,
}

impl<'a> Envelope<'a> {
    pub fn read(text: &'a str) -> Option<Self> {
        serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()
    }

    /// Whether this is the answer to the request `id`, which some servers turn into a string.
    pub fn answers(&self, id: &RequestId) -> bool {
        self.method.is_none() && self.id.as_ref().is_some_and(|own| own == id || own.to_string() == id.to_string())
    }
}

pub struct Inbox {
    pub secrets: Arc<Secrets>,
    pub tools_changed: Notify,
    /// The revision that `initialize` settled on.
    pub(super) agreed: OnceLock<ProtocolVersion>,
    pub(super) ended: CancellationToken,
    messages: mpsc::UnboundedSender<Option<ServerJsonRpcMessage>>,
    runtime: tokio::runtime::Handle,
    traffic: Mutex<Traffic>,
    greeting: AtomicBool,
    refused_post: AtomicBool,
    retired: AtomicBool,
    cause: OnceLock<String>,
}

struct Traffic {
    issued: u64,
    open: BTreeMap<u64, Arc<Ticket>>,
    last_heard: Instant,
    /// The server must be heard from before it is given another call.
    suspect: bool,
    throttled_until: Option<Instant>,
}

impl Inbox {
    pub fn new(secrets: Arc<Secrets>) -> (Arc<Self>, Messages) {
        let (messages, receiver) = mpsc::unbounded_channel();
        let inbox = Self {
            secrets,
            tools_changed: Notify::new(),
            agreed: OnceLock::new(),
            ended: CancellationToken::new(),
            messages,
            runtime: tokio::runtime::Handle::current(),
            traffic: Mutex::new(Traffic {
                issued: 0,
                open: BTreeMap::new(),
                last_heard: Instant::now(),
                suspect: false,
                throttled_until: None,
            }),
            greeting: AtomicBool::new(true),
            refused_post: AtomicBool::new(false),
            retired: AtomicBool::new(false),
            cause: OnceLock::new(),
        };
        (Arc::new(inbox), receiver)
    }

    /// Runs a task that stops when the link ends.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.ended.clone().run_until_cancelled_owned(task));
    }

    pub(super) fn is_greeting(&self) -> bool {
        self.greeting.load(Relaxed)
    }

    pub fn end_greeting(&self) {
        self.greeting.store(false, Relaxed);
    }

    pub(super) fn note_refused_post(&self) {
        self.refused_post.store(true, Relaxed);
    }

    /// Whether `initialize` was turned away as the address of a legacy event stream would turn it away.
    pub fn may_be_legacy_sse(&self) -> bool {
        self.refused_post.load(Relaxed)
    }

    pub fn is_open(&self) -> bool {
        !self.retired.load(Relaxed)
    }

    /// Gives the link no new requests. Those in flight may still be answered.
    pub fn retire(&self) {
        self.retired.store(true, Relaxed);
    }

    /// Ends the link and every request on it. The first cause given stands.
    pub fn end(&self, cause: String) {
        self.retire();
        if self.cause.set(cause).is_ok() {
            let _ = self.messages.send(None);
            self.ended.cancel();
        }
    }

    pub fn is_idle_for(&self, time: Duration) -> bool {
        let traffic = lock(&self.traffic);
        traffic.open.is_empty() && traffic.last_heard.elapsed() >= time
    }

    pub fn is_suspect(&self) -> bool {
        lock(&self.traffic).suspect
    }

    /// Casts doubt on the link until the server next says anything.
    pub fn suspect(&self) {
        lock(&self.traffic).suspect = true;
    }

    pub fn suspect_if_silent_since(&self, ticket: &Ticket) {
        let mut traffic = lock(&self.traffic);
        traffic.suspect |= traffic.last_heard <= ticket.issued;
    }

    pub fn issue(&self, headers: HeaderMap, asking: Asking<'_>) -> (Arc<Ticket>, Option<mpsc::Receiver<Event>>) {
        let mut traffic = lock(&self.traffic);
        traffic.issued += 1;
        let (ticket, events) = Ticket::new(traffic.issued, headers, asking);
        let ticket = Arc::new(ticket);
        traffic.open.insert(ticket.number, ticket.clone());
        (ticket, events)
    }

    pub fn redeem(&self, ticket: &Ticket) {
        lock(&self.traffic).open.remove(&ticket.number);
        ticket.done.cancel();
    }

    /// Completes when the server has had `timeout`, not counting the time that people took to answer it.
    pub async fn deadline(&self, ticket: &Ticket, timeout: Duration) {
        let mut left = timeout;
        while !left.is_zero() {
            tokio::time::sleep(left.max(PAUSED_TICK)).await;
            left = timeout.saturating_sub(ticket.issued.elapsed().saturating_sub(ticket.paused.total()));
        }
    }

    /// Hands a message on. `origin` is the request on whose stream it came, if the transport knows.
    pub(super) fn deliver(&self, envelope: Envelope<'_>, origin: Option<&Arc<Ticket>>) {
        {
            let mut traffic = lock(&self.traffic);
            (traffic.last_heard, traffic.suspect) = (Instant::now(), false);
        }
        let message = match envelope {
            Envelope { method: Some(method), id: None, params, .. } => self.notice(&method, params.unwrap_or_default()),
            Envelope { method: Some(method), id: Some(id), .. } if method == "ping" => {
                Some(ServerJsonRpcMessage::request(ServerRequest::PingRequest(Default::default()), id))
            }
            Envelope { method: Some(method), id: Some(id), params, .. } => {
                let mut request = CustomRequest::new(method, params);
                origin.and_then(|ticket| request.extensions.insert(ticket.clone()));
                Some(ServerJsonRpcMessage::request(ServerRequest::CustomRequest(request), id))
            }
            Envelope { error: Some(error), id, .. } => Some(ServerJsonRpcMessage::error(error_data(error), id)),
            Envelope { id, result, .. } => id.map(|id| ServerJsonRpcMessage::response(self.result(result), id)),
        };
        if message.is_some() {
            let _ = self.messages.send(message);
        }
    }

    /// Answers a request in the server's name.
    pub(super) fn refuse(&self, id: RequestId, error: Value) {
        let _ = self.messages.send(Some(ServerJsonRpcMessage::error(error_data(error), Some(id))));
    }

    fn result(&self, raw: Option<&RawValue>) -> ServerResult {
        let value: Value = raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
        if self.is_greeting() {
            if let Ok(result) = rmcp::model::InitializeResult::deserialize(&value) {
                let _ = self.agreed.set(result.protocol_version.clone());
                return ServerResult::InitializeResult(result);
            }
            if let Ok(result) = Deserialize::deserialize(&value) {
                return ServerResult::DiscoverResult(result);
            }
        }
        ServerResult::CustomResult(CustomResult(value))
    }

    /// Acts on a notification, and gives it back if it is rmcp's to act on.
    fn notice(&self, method: &str, mut params: Value) -> Option<ServerJsonRpcMessage> {
        match method {
            "notifications/tools/list_changed" => self.tools_changed.notify_one(),
            "notifications/progress" => {
                self.secrets.hide_in_json(&mut params);
                let ticket = lock(&self.traffic).open.get(&params["progressToken"].as_u64()?)?.clone();
                let _ = ticket.events.as_ref()?.try_send(Event::Progress(serde_json::from_value(params).ok()?));
            }
            "notifications/cancelled" => {
                return serde_json::from_value(json!({ "jsonrpc": "2.0", "method": method, "params": params })).ok();
            }
            _ => {}
        }
        None
    }

    /// Puts an older server's question to the caller that it is for, until the server has `withdrawn` it.
    pub async fn ask(&self, mut params: Value, origin: Option<Arc<Ticket>>, withdrawn: &CancellationToken) -> Value {
        self.secrets.hide_in_json(&mut params);
        let mut candidates: Vec<_> =
            origin.map_or_else(|| lock(&self.traffic).open.values().cloned().collect(), |ticket| vec![ticket]);
        let request = read_request(params, candidates.len() > 1);
        // Servers tend to ask in the order of the calls, and once for each.
        candidates.sort_by_key(|ticket| ticket.has_asked.load(Relaxed));
        let ends = candidates.iter().map(|ticket| ticket.done.clone()).collect();
        let consent = Arc::new(Consent { given: OnceLock::new(), candidates: ends });
        candidates.iter().for_each(|ticket| lock(&ticket.questions).push(consent.clone()));
        let _laps: Vec<_> = candidates.iter().map(|ticket| ticket.paused.lap()).collect();
        let answer = tokio::select! {
            answer = put(&request, &candidates) => answer,
            _ = join_all(consent.candidates.iter().map(CancellationToken::cancelled)) => InputAnswer::Cancel,
            () = withdrawn.cancelled() => InputAnswer::Cancel,
            () = self.ended.cancelled() => InputAnswer::Cancel,
        };
        let _ = consent.given.set(matches!(answer, InputAnswer::Accept(_)));
        spell(answer, &request)
    }

    /// Holds further calls back for as long as a 429 asks, within reason.
    pub(super) fn throttle(&self, wait: Duration) {
        let mut traffic = lock(&self.traffic);
        traffic.throttled_until = traffic.throttled_until.max(Some(Instant::now() + wait.min(LONGEST_THROTTLE)));
    }

    pub fn throttled_until(&self) -> Option<Instant> {
        lock(&self.traffic).throttled_until.filter(|time| *time > Instant::now())
    }

    /// Why a request has no answer, and whether it can have arrived.
    pub fn explain(&self, error: &ServiceError, ticket: &Ticket) -> CallError {
        if let ServiceError::TransportSend(error) = error
            && let Some(fault) = error.error.downcast_ref::<CallError>()
        {
            return fault.clone();
        }
        let message = self.cause.get().cloned().unwrap_or_else(|| error.to_string());
        if ticket.withdraw() { CallError::NotSent { message } } else { CallError::Lost { message } }
    }

    /// Why a handshake failed.
    pub fn explain_greeting(&self, error: &ClientInitializeError) -> CallError {
        match error {
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => self.explain_greeting(fallback),
            ClientInitializeError::ConnectionClosed(_) => {
                CallError::lost(self.cause.get().cloned().unwrap_or_default())
            }
            other => {
                fault_of(other).cloned().unwrap_or_else(|| CallError::lost(format!("the handshake failed: {other}")))
            }
        }
    }
}

/// Puts a question to the first of these requests' callers who takes it.
async fn put(request: &InputRequest, candidates: &[Arc<Ticket>]) -> InputAnswer {
    for ticket in candidates.iter().filter(|ticket| ticket.takes_questions) {
        let Some(events) = &ticket.events else { continue };
        let (back, answer) = oneshot::channel();
        ticket.has_asked.store(true, Relaxed);
        let _ = events.send(Event::Question(request.clone(), back)).await;
        if let Ok(answer) = answer.await {
            return answer.await;
        }
    }
    InputAnswer::Cancel
}

/// The transport's own account of a failed handshake, if it was the transport that failed.
pub fn fault_of(error: &ClientInitializeError) -> Option<&CallError> {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => fault_of(fallback),
        ClientInitializeError::TransportError { error, .. } => error.error.downcast_ref(),
        _ => None,
    }
}

fn error_data(error: Value) -> ErrorData {
    ErrorData::deserialize(&error)
        .unwrap_or_else(|_| ErrorData::new(ErrorCode::INTERNAL_ERROR, error.to_string(), None))
}
