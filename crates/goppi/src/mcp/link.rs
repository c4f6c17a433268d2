//! One conversation with a server, from the handshake until it breaks.

mod handler;
mod lists;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;
use rmcp::model::{ClientRequest, CustomRequest, CustomResult, ErrorData, ServerCapabilities, ServerResult};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, PeerRequestOptions, RequestHandle, RunningService,
    serve_client_with_lifecycle,
};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::time::Instant;

use self::handler::Handler;
use super::transport::{Carrier, Event, Inbox, Ticket, Wire};
use super::{Asking, CallError, lock};

/// After this long without a word, a session or child is asked whether it lives before it is given a write.
const IDLE: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(4);
const REFUSAL_HOLDS: Duration = Duration::from_secs(30);

/// A result, which is a JSON object, or the text of a JSON-RPC error.
pub(super) type Reply<T = Value> = Result<T, String>;

pub(super) struct Request<'a> {
    pub method: &'static str,
    pub timeout: Duration,
    pub headers: HeaderMap,
    pub is_write: bool,
    /// After this time it is not sent at all.
    pub leave_by: Option<SystemTime>,
    pub asking: Asking<'a>,
    /// Whether a question of the server's that may have been for this request went without consent.
    pub was_refused: AtomicBool,
}

impl Request<'_> {
    pub fn new(method: &'static str, timeout: Duration) -> Self {
        Self {
            method,
            timeout,
            headers: HeaderMap::new(),
            is_write: false,
            leave_by: None,
            asking: Asking::default(),
            was_refused: AtomicBool::new(false),
        }
    }
}

pub(super) struct Link {
    service: RunningService<RoleClient, Handler>,
    inbox: Arc<Inbox>,
    carrier: Carrier,
    capabilities: ServerCapabilities,
    /// Speaks 2026-07-28 or later.
    is_modern: bool,
    served: AtomicBool,
    ignores_pings: AtomicBool,
    /// When a write was last refused its credentials, and how.
    refusal: Mutex<Option<(Instant, CallError)>>,
}

impl Link {
    pub async fn greet(wire: Wire, mode: ClientLifecycleMode) -> Result<Self, Box<ClientInitializeError>> {
        let (inbox, carrier) = (wire.inbox.clone(), wire.carrier.clone());
        let service = serve_client_with_lifecycle(Handler(inbox.clone()), wire, mode).await?;
        let info = service.peer_info();
        let is_modern = info.as_ref().is_some_and(|info| !info.protocol_version.has_initialize());
        let capabilities = info.map(|info| info.capabilities.clone()).unwrap_or_default();
        inbox.end_greeting();
        let (served, ignores_pings, refusal) = Default::default();
        let link = Self { service, inbox, carrier, capabilities, is_modern, served, ignores_pings, refusal };
        if !is_modern {
            link.carrier.listen(link.announces_changes());
        }
        Ok(link)
    }

    pub fn is_open(&self) -> bool {
        self.inbox.is_open() && !self.service.is_transport_closed()
    }

    pub fn has_served(&self) -> bool {
        self.served.load(Relaxed)
    }

    /// When the server will take calls again, if it has asked for a wait that is not over.
    pub fn throttled_until(&self) -> Option<Instant> {
        self.inbox.throttled_until()
    }

    pub fn offers_resources(&self) -> bool {
        self.capabilities.resources.is_some()
    }

    fn announces_changes(&self) -> bool {
        self.capabilities.tools.as_ref().is_some_and(|tools| tools.list_changed == Some(true))
    }

    /// A server at work is not asked, as one that does a thing at a time would be taken for dead.
    pub fn needs_check(&self, for_write: bool) -> bool {
        self.inbox.is_suspect() || (for_write && self.carrier.can_die_unseen() && self.inbox.is_idle_for(IDLE))
    }

    /// Whether the server answers at all. An error is an answer too.
    pub async fn check(&self) -> bool {
        // Other callers are to wait for the outcome, and not take the check for a sign of work.
        self.inbox.suspect();
        let answers = async |method, timeout| self.request(&Request::new(method, timeout), json!({})).await.is_ok();
        if !self.ignores_pings.load(Relaxed) {
            let is_answered = answers(if self.is_modern { "server/discover" } else { "ping" }, PING_TIMEOUT).await;
            if is_answered || !self.is_open() {
                return self.is_open();
            }
        }
        // A hand-written server may ignore all that it does not know, but it does know this.
        self.ignores_pings.store(true, Relaxed);
        answers("tools/list", CHECK_TIMEOUT).await && self.is_open()
    }

    /// Makes room for a successor. Two children must not run at once; calls on HTTP can still come to their end.
    pub async fn give_way(&self) {
        self.inbox.retire();
        if matches!(self.carrier, Carrier::Pipe(_)) {
            self.close().await;
        }
    }

    pub async fn close(&self) {
        self.inbox.retire();
        self.carrier.close().await;
        self.inbox.close();
    }

    /// Sends one request, once.
    pub async fn request(&self, request: &Request<'_>, mut params: Value) -> Result<Reply, CallError> {
        if let Some(context) = crate::telemetry::trace_context() {
            params["_meta"] = context;
        }
        if let Some((_, refusal)) = lock(&self.refusal).as_ref().filter(|(when, _)| when.elapsed() < REFUSAL_HOLDS) {
            return Err(refusal.clone());
        }
        let (ticket, mut events) = self.inbox.issue(request.headers.clone(), request.asking, request.leave_by);
        let mut pending = Pending { inbox: &self.inbox, ticket: ticket.clone(), handle: None };
        let mut message = CustomRequest::new(request.method, Some(params));
        message.extensions.insert(ticket.clone());
        let mut reply = std::pin::pin!(pending.exchange(self.service.peer(), message));
        let mut deadline = std::pin::pin!(self.inbox.deadline(&ticket, request.timeout));
        let outcome = loop {
            tokio::select! {
                biased;
                Some(event) = async { events.as_mut()?.recv().await } => match event {
                    Event::Progress(progress) => request.asking.progress.iter().for_each(|hear| hear(progress.clone())),
                    Event::Question(question, back) => drop(back.send(request.asking.ask(question))),
                },
                outcome = &mut reply => break outcome,
                () = &mut deadline => return Err(self.timed_out(&ticket)),
            }
        };
        request.was_refused.fetch_or(ticket.lacks_consent(), Relaxed);
        match outcome {
            Ok(ServerResult::CustomResult(CustomResult(result))) if is_readable(&result) => {
                self.served.fetch_or(request.method == "tools/call", Relaxed);
                Ok(Ok(result))
            }
            Ok(_) => Err(CallError::lost("its answer cannot be read")),
            Err(ServiceError::McpError(error)) => Ok(Err(describe(&error))),
            Err(error) => match self.inbox.explain(&error, &ticket) {
                // This write is in doubt. The next call stops the run, before another is.
                refusal @ CallError::Unavailable { .. } if request.is_write && !ticket.withdraw() => {
                    let lost = CallError::lost(refusal.to_string());
                    *lock(&self.refusal) = Some((Instant::now(), refusal));
                    Err(lost)
                }
                fault => Err(fault),
            },
        }
    }

    fn timed_out(&self, ticket: &Ticket) -> CallError {
        self.inbox.suspect_if_silent_since(ticket);
        if ticket.withdraw() { CallError::not_sent("it is not taking requests") } else { CallError::TimedOut }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.inbox.close();
    }
}

fn is_readable(result: &Value) -> bool {
    result.is_object() && matches!(result["resultType"].as_str(), None | Some("complete" | "input_required"))
}

fn describe(error: &ErrorData) -> String {
    let data = error.data.as_ref().filter(|data| !data.is_null() && **data != "");
    let details = data.map(|data| format!(": {data}")).unwrap_or_default();
    format!("{} (error {}){details}", error.message, error.code.0)
}

/// A request that has no answer yet. Dropped in that state, it tells the server to stop.
struct Pending<'a> {
    inbox: &'a Inbox,
    ticket: Arc<Ticket>,
    handle: Option<RequestHandle<RoleClient>>,
}

impl Pending<'_> {
    async fn exchange(
        &mut self,
        peer: &Peer<RoleClient>,
        message: CustomRequest,
    ) -> Result<ServerResult, ServiceError> {
        let handle =
            peer.send_cancellable_request(ClientRequest::CustomRequest(message), PeerRequestOptions::default());
        let outcome = (&mut self.handle.insert(handle.await?).rx).await;
        self.handle = None;
        outcome.unwrap_or(Err(ServiceError::TransportClosed))
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let never_left = self.ticket.withdraw();
        self.inbox.redeem(&self.ticket);
        if let Some(handle) = self.handle.take().filter(|_| !never_left) {
            self.inbox.spawn(async { drop(handle.cancel(None).await) });
        }
    }
}
