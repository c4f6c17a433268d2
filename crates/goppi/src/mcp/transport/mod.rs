//! The ways to a server, behind rmcp's `Transport`.

mod builtin;
mod child;
mod endpoint;
mod headers;
mod inbox;
mod log;
mod pipe;
mod sse;
mod streamable;
mod ticket;

pub(super) use headers::ArgumentHeaders;
pub(super) use inbox::{Inbox, fault_of};
pub(super) use ticket::{Event, Ticket};

use std::sync::Arc;

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, GetExtensions, GetMeta, ServerJsonRpcMessage};

use self::child::Program;
use self::endpoint::{Endpoint, Site};
use self::inbox::Messages;
use self::pipe::Pipe;
use self::sse::LegacySse;
use self::streamable::Streamable;
use super::oauth::Account;
use super::secrets::Secrets;
use super::{CallError, Host, ServerConfig};

/// The largest message that is read. Results are for a model, which takes far less.
const MAX_MESSAGE_BYTES: usize = 32 << 20;

fn too_large() -> String {
    format!("it sent a message of more than {} MiB", MAX_MESSAGE_BYTES >> 20)
}

/// Where a server is. It outlasts each link.
pub(super) enum Route {
    Builtin(goppi_servers::Server),
    Child(Program),
    Http(Arc<Site>),
}

impl Route {
    pub fn new(name: &str, config: &ServerConfig, host: &Host, secrets: &Arc<Secrets>) -> Result<Self, String> {
        if let Some(url) = config.address()? {
            let account = (!config.has_authorization()).then(|| Account::new(name, &url, host, secrets.clone()));
            return Site::new(name, url, config.header_map()?, account).map(|site| Self::Http(Arc::new(site)));
        }
        if let Some(builtin) = config.bundled()? {
            return builtin::open(builtin, config, host).map(Self::Builtin);
        }
        Ok(Self::Child(Program::new(name, config, host, secrets)))
    }

    pub async fn open(&self, legacy_sse: bool, inbox: Arc<Inbox>, messages: Messages) -> Result<Wire, CallError> {
        let carrier = match self {
            Self::Builtin(server) => Carrier::Pipe(builtin::start(server.clone(), &inbox)),
            Self::Child(program) => Carrier::Pipe(program.start(&inbox)?),
            Self::Http(site) if legacy_sse => Carrier::Sse(LegacySse::open(site.clone(), inbox.clone()).await?),
            Self::Http(site) => Carrier::Streamable(Streamable::new(Endpoint::new(site.clone(), inbox.clone()))),
        };
        Ok(Wire { carrier, inbox, messages })
    }

    /// The end of the server's log, to follow a message about its failure.
    pub fn last_words(&self) -> String {
        match self {
            Self::Child(program) => program.log.last_words(),
            Self::Builtin(_) | Self::Http(_) => String::new(),
        }
    }

    /// What to do about a server that does not come up.
    pub fn hint(&self, name: &str) -> String {
        match self {
            Self::Builtin(_) => format!("check `env` in [servers.{name}]"),
            Self::Child(_) => format!("check `command`, `args` and `env` in [servers.{name}] by running it yourself"),
            Self::Http(_) => format!("check that the server is running, and that `url` in [servers.{name}] is right"),
        }
    }
}

/// What takes messages to the server.
#[derive(Clone)]
pub(super) enum Carrier {
    Pipe(Arc<Pipe>),
    Streamable(Arc<Streamable>),
    Sse(Arc<LegacySse>),
}

impl Carrier {
    /// Opens the way for what an older server says outside any call.
    pub fn listen(&self, announces_changes: bool) {
        if let Self::Streamable(streamable) = self {
            streamable.listen(announces_changes);
        }
    }

    /// Whether there is a process or session that can be gone without our having noticed.
    pub fn can_die_unseen(&self) -> bool {
        match self {
            Self::Pipe(pipe) => pipe.is_to_a_child(),
            Self::Streamable(streamable) => streamable.has_session(),
            Self::Sse(_) => true,
        }
    }

    pub async fn close(&self) {
        match self {
            Self::Pipe(pipe) => pipe.close().await,
            Self::Streamable(streamable) => streamable.close().await,
            Self::Sse(_) => {}
        }
    }
}

/// A message on its way out.
struct Outgoing {
    message: ClientJsonRpcMessage,
    /// Present when a caller waits for the answer and needs to know whether the request left.
    ticket: Option<Arc<Ticket>>,
}

impl Outgoing {
    fn body(&self) -> Result<Vec<u8>, CallError> {
        serde_json::to_vec(&self.message).map_err(|error| CallError::not_sent(error.to_string()))
    }

    fn is_tool_call(&self) -> bool {
        matches!(&self.message, ClientJsonRpcMessage::Request(sent) if sent.request.method() == "tools/call")
    }

    /// To be called just before the first byte leaves. Fails when the caller has stopped waiting, or it is too late.
    fn claim(&self) -> Result<(), CallError> {
        let claimed = self.ticket.as_ref().is_none_or(|ticket| ticket.claim());
        claimed.then_some(()).ok_or_else(|| CallError::not_sent("the call was withdrawn"))
    }

    /// Takes a claim back, when it is certain that no byte has left.
    fn unclaim(&self) {
        self.ticket.iter().for_each(|ticket| ticket.unclaim());
    }

    /// Runs `sending` for as long as someone waits for it.
    async fn while_wanted(&self, sending: impl Future<Output = Result<(), CallError>>) -> Result<(), CallError> {
        match &self.ticket {
            Some(ticket) => ticket.done.run_until_cancelled(sending).await.unwrap_or(Err(CallError::TimedOut)),
            None => sending.await,
        }
    }
}

/// The transport that rmcp is given.
pub(super) struct Wire {
    pub carrier: Carrier,
    pub inbox: Arc<Inbox>,
    messages: Messages,
}

impl rmcp::transport::Transport<RoleClient> for Wire {
    type Error = CallError;

    fn send(
        &mut self,
        mut message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), CallError>> + Send + 'static {
        let mut ticket = None;
        if let ClientJsonRpcMessage::Request(request) = &mut message {
            ticket = request.request.extensions_mut().remove::<Arc<Ticket>>();
            // rmcp asks for progress on every request, which is work for nothing when nobody listens.
            let meta = request.request.get_meta_mut();
            match ticket.as_ref().filter(|ticket| ticket.hears_progress) {
                Some(ticket) => meta.insert("progressToken".into(), ticket.number.into()),
                None => meta.remove("progressToken"),
            };
        }
        let (carrier, outgoing) = (self.carrier.clone(), Outgoing { message, ticket });
        Box::pin(async move {
            match carrier {
                Carrier::Pipe(pipe) => pipe.send(&outgoing).await,
                Carrier::Streamable(streamable) => outgoing.while_wanted(streamable.send(&outgoing)).await,
                Carrier::Sse(sse) => outgoing.while_wanted(sse.send(&outgoing)).await,
            }
        })
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.messages.recv().await.flatten()
    }

    async fn close(&mut self) -> Result<(), CallError> {
        Ok(())
    }
}

/// Stops the link's tasks and its child when a handshake fails or is abandoned.
impl Drop for Wire {
    fn drop(&mut self) {
        self.inbox.close();
    }
}
