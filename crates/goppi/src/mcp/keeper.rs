//! Keeps one live link to a server: opens it, checks it, and replaces it once for all callers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::model::{ErrorCode, ProtocolVersion};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::catalog::Catalog;
use super::link::Link;
use super::secrets::Secrets;
use super::transport::{Inbox, Route, fault_of};
use super::{CallError, ConnectError, Host, ServerConfig, lock};

const MAX_RECONNECTS: u32 = 7;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// For this long after reconnecting has failed, calls are refused at once; then it is tried afresh.
const REST: Duration = Duration::from_secs(10);

pub(super) struct Keeper {
    name: String,
    route: Route,
    start_limit: Duration,
    secrets: Arc<Secrets>,
    catalog: Arc<Mutex<Arc<Catalog>>>,
    current: Mutex<Option<Arc<Link>>>,
    /// Held by the one caller that checks or replaces the link.
    repair: tokio::sync::Mutex<Repair>,
    closed: CancellationToken,
}

#[derive(Default)]
struct Repair {
    greeting: Greeting,
    /// Links in a row that ended without having answered a call.
    fruitless: u32,
    given_up: Option<(Instant, ConnectError)>,
}

/// How to open a conversation. The way that worked is kept for the next time.
#[derive(Clone, Copy, Default, PartialEq)]
enum Greeting {
    /// `server/discover`, then `initialize` if the server is older.
    #[default]
    Either,
    Initialize,
    Discover,
    LegacySse,
}

impl Greeting {
    fn mode(self) -> ClientLifecycleMode {
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        match self {
            Self::Either => ClientLifecycleMode::Auto { preferred_versions, legacy_version: None },
            Self::Discover => ClientLifecycleMode::Discover { preferred_versions },
            Self::Initialize | Self::LegacySse => ClientLifecycleMode::Initialize,
        }
    }

    /// What else is worth trying after this way has failed.
    fn after(self, error: &ClientInitializeError, inbox: &Inbox) -> Option<Self> {
        match error {
            _ if self != Self::Either => None,
            _ if matches!(fault_of(error), Some(CallError::Unavailable { .. })) => None,
            _ if inbox.may_be_legacy_sse() => Some(Self::LegacySse),
            // A new server that starts slowly answers `server/discover` after rmcp has given up on it, and then
            // refuses `initialize`.
            ClientInitializeError::JsonRpcError(error) if error.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION => {
                Some(Self::Discover)
            }
            // Some old servers exit, or answer nonsense, when their first message is not `initialize`.
            _ => Some(Self::Initialize),
        }
    }
}

impl Keeper {
    pub fn new(name: &str, config: &ServerConfig, host: &Host) -> Result<Self, String> {
        let secrets = Arc::new(Secrets::of(config, host));
        Ok(Self {
            name: name.to_owned(),
            route: Route::new(name, config, host, &secrets)?,
            start_limit: config.start_limit()?,
            secrets,
            catalog: Arc::default(),
            current: Mutex::default(),
            repair: tokio::sync::Mutex::default(),
            closed: CancellationToken::new(),
        })
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        lock(&self.catalog).clone()
    }

    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// Names the server in an error, and takes the secrets out.
    pub fn explain(&self, mut error: CallError) -> CallError {
        if let CallError::NotSent { message } | CallError::Lost { message } | CallError::Unavailable { message, .. } =
            &mut error
        {
            *message = format!("server `{}`: {message}", self.name);
            self.secrets.hide(message);
        }
        error
    }

    /// Opens the first link. A failure here is reported at once, since a wrong setting is its likeliest cause.
    pub async fn start(&self) -> Result<(), ConnectError> {
        let mut repair = self.repair.lock().await;
        self.open(&mut repair.greeting).await.map(drop).map_err(|error| self.verdict(error))
    }

    /// A link that is believed to be alive.
    pub async fn link(&self, for_write: bool) -> Result<Arc<Link>, CallError> {
        if let Some(link) = self.trusted(for_write) {
            return Ok(link);
        }
        // Boxed, so that every call does not carry room for the rare path.
        let repaired = self.closed.run_until_cancelled(Box::pin(self.repaired(for_write))).await;
        repaired.unwrap_or_else(|| Err(self.explain(CallError::unavailable("it is closed", "connect to it again"))))
    }

    pub async fn close(&self) {
        self.closed.cancel();
        let _repair = self.repair.lock().await;
        let link = lock(&self.current).take();
        if let Some(link) = link {
            link.close().await;
        }
    }

    fn trusted(&self, for_write: bool) -> Option<Arc<Link>> {
        lock(&self.current).clone().filter(|link| link.is_open() && !link.needs_check(for_write))
    }

    async fn repaired(&self, for_write: bool) -> Result<Arc<Link>, CallError> {
        let mut repair = self.repair.lock().await;
        if let Some(link) = self.trusted(for_write) {
            return Ok(link);
        }
        let old = lock(&self.current).clone();
        if let Some(old) = old {
            if old.is_open() && old.check().await {
                return Ok(old);
            }
            old.give_way().await;
            lock(&self.current).take();
            repair.fruitless = if old.has_served() { 0 } else { repair.fruitless + 1 };
        }
        if let Some((_, error)) = repair.given_up.as_ref().filter(|(when, _)| when.elapsed() < REST) {
            return Err(error.clone().into());
        }
        let outcome = self.reconnect(&mut repair).await.map_err(|error| self.verdict(error));
        repair.given_up = outcome.as_ref().err().map(|error| (Instant::now(), error.clone()));
        Ok(outcome?)
    }

    async fn reconnect(&self, repair: &mut Repair) -> Result<Arc<Link>, CallError> {
        tokio::time::sleep(pause(repair.fruitless.saturating_sub(1))).await;
        let started = Instant::now();
        let mut attempts = 0;
        loop {
            let error = match self.open(&mut repair.greeting).await {
                Ok(link) => return Ok(link),
                Err(error) => error,
            };
            attempts += 1;
            let out_of_time = started.elapsed() + pause(attempts) > self.start_limit;
            if attempts == MAX_RECONNECTS || out_of_time || matches!(error, CallError::Unavailable { .. }) {
                return Err(error);
            }
            // What is there now may be another version of the server.
            repair.greeting = Greeting::Either;
            tokio::time::sleep(pause(attempts)).await;
        }
    }

    /// Opens a link and makes it the current one.
    async fn open(&self, greeting: &mut Greeting) -> Result<Arc<Link>, CallError> {
        let mut trying = *greeting;
        let link = loop {
            let (inbox, messages) = Inbox::new(self.secrets.clone());
            let attempt = async {
                let wire = self.route.open(trying == Greeting::LegacySse, inbox.clone(), messages).await?;
                Ok(Link::greet(wire, trying.mode()).await)
            };
            let greeted = tokio::time::timeout(self.start_limit, attempt).await.unwrap_or(Err(CallError::TimedOut));
            let error = match greeted {
                Ok(Ok(link)) => break Arc::new(link),
                Ok(Err(error)) => error,
                Err(error) => return Err(error),
            };
            let fault = inbox.explain_greeting(&error);
            trying = trying.after(&error, &inbox).ok_or(fault)?;
        };
        link.keep_listed(self.catalog.clone(), self.start_limit).await?;
        *greeting = trying;
        *lock(&self.current) = Some(link.clone());
        Ok(link)
    }

    fn verdict(&self, error: CallError) -> ConnectError {
        let error = match error {
            CallError::TimedOut => CallError::unavailable(
                format!(
                    "it was not ready in {}{}",
                    humantime::format_duration(self.start_limit),
                    self.route.last_words()
                ),
                format!("if it needs longer, raise `start_timeout` in [servers.{}]", self.name),
            ),
            other => other,
        };
        match self.explain(error) {
            CallError::Unavailable { message, hint } => ConnectError { message, hint },
            other => ConnectError { message: other.to_string(), hint: self.route.hint(&self.name) },
        }
    }
}

/// The wait after this many failures.
fn pause(failures: u32) -> Duration {
    failures
        .checked_sub(1)
        .map_or(Duration::ZERO, |doublings| (FIRST_PAUSE * (1 << doublings.min(8))).min(LONGEST_PAUSE))
}
