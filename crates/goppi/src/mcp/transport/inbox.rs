//! The receiving end of a link: knows which requests are open, and how the link is doing.

mod delivery;
mod question;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;
use rmcp::ServiceError;
use rmcp::model::{ProtocolVersion, ServerJsonRpcMessage};
use rmcp::service::ClientInitializeError;
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(super) use self::delivery::Envelope;
use super::ticket::{Event, Ticket};
use crate::mcp::secrets::Secrets;
use crate::mcp::{Asking, CallError, lock};

/// The shortest sleep of a deadline that stands still.
const PAUSED_TICK: Duration = Duration::from_millis(20);

/// No `Retry-After` holds calls back for longer than this.
const LONGEST_THROTTLE: Duration = Duration::from_secs(120);

/// What rmcp reads. `None` is the end of the link.
pub type Messages = mpsc::UnboundedReceiver<Option<ServerJsonRpcMessage>>;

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

    /// Ends the link from our side.
    pub fn close(&self) {
        self.end("the connection was closed".into());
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

    pub fn issue(
        &self,
        headers: HeaderMap,
        asking: Asking<'_>,
        leave_by: Option<SystemTime>,
    ) -> (Arc<Ticket>, Option<mpsc::Receiver<Event>>) {
        let mut traffic = lock(&self.traffic);
        traffic.issued += 1;
        let (ticket, events) = Ticket::new(traffic.issued, headers, asking, leave_by);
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

/// The transport's own account of a failed handshake, if it was the transport that failed.
pub fn fault_of(error: &ClientInitializeError) -> Option<&CallError> {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => fault_of(fallback),
        ClientInitializeError::TransportError { error, .. } => error.error.downcast_ref(),
        _ => None,
    }
}
