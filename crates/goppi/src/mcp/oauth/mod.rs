//! OAuth for servers on HTTP. rmcp does discovery, registration and the token exchanges; this keeps the result on disk.

mod login;
mod store;

pub use login::login;

use std::sync::{Arc, Mutex};

use reqwest::Url;
use reqwest::header::HeaderValue;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, CredentialStore, InMemoryCredentialStore, OAuthClientConfig,
};

use self::store::{Grant, Store};
use super::error::LOGIN_HINT;
use super::secrets::Secrets;
use super::{CallError, Host, lock};

/// A token that ends sooner than this, or than half its life, is renewed before use.
const RENEW_MARGIN_SECONDS: u64 = 60;

/// The login that a server's requests carry, if there is one.
pub(super) struct Account {
    name: String,
    store: Store,
    secrets: Arc<Secrets>,
    token: Mutex<Option<Token>>,
    renewing: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Token {
    header: HeaderValue,
    /// In seconds since 1970.
    renew_at: Option<i64>,
    /// Fresh from a renewal, and not yet accepted by the server. Renewing again would not help.
    is_untried: bool,
}

impl Account {
    pub fn new(name: &str, url: &Url, host: &Host, secrets: Arc<Secrets>) -> Arc<Self> {
        let store = Store::new(&host.state_dir, url);
        let account =
            Self { name: name.to_owned(), store, secrets, token: Mutex::default(), renewing: Default::default() };
        account.store.grant().inspect(|grant| account.adopt(grant, false));
        Arc::new(account)
    }

    pub fn hint(&self) -> String {
        format!("{LOGIN_HINT} {0}`, or give its key under `headers` in [servers.{0}]", self.name)
    }

    /// The value of the `Authorization` header.
    pub async fn header(self: &Arc<Self>) -> Option<HeaderValue> {
        let token = lock(&self.token).clone()?;
        if token.renew_at.is_some_and(|time| jiff::Timestamp::now().as_second() >= time) {
            // If this fails the old token may still do, and the server will say when it does not.
            let _ = self.renew(Some(token.header)).await;
            return self.current();
        }
        Some(token.header)
    }

    pub fn note_accepted(&self) {
        lock(&self.token).iter_mut().for_each(|token| token.is_untried = false);
    }

    /// Keeps what the server asked for, such as a wider scope, for the next login.
    pub fn note_challenge(&self, challenge: &str) {
        let _ = self.store.save_challenge(challenge);
    }

    /// Looks for a better token than the one that was `sent` and refused. False means that a person must log in.
    pub async fn recover(self: &Arc<Self>, sent: Option<HeaderValue>) -> Result<bool, CallError> {
        if lock(&self.token).as_ref().is_some_and(|token| token.is_untried && Some(&token.header) == sent.as_ref()) {
            return Ok(false);
        }
        match self.renew(sent).await {
            Ok(()) => Ok(true),
            Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => Ok(false),
            Err(error) => Err(CallError::unavailable(format!("its login cannot be renewed: {error}"), self.hint())),
        }
    }

    fn current(&self) -> Option<HeaderValue> {
        lock(&self.token).as_ref().map(|token| token.header.clone())
    }

    /// Runs as a task of its own: a refresh token may be good only once, so the new one must reach the disk even
    /// if the caller leaves.
    async fn renew(self: &Arc<Self>, stale: Option<HeaderValue>) -> Result<(), AuthError> {
        let this = self.clone();
        let renewal = tokio::spawn(async move {
            let _renewing = this.renewing.lock().await;
            if this.current() != stale {
                return Ok(());
            }
            lock(&this.token).iter_mut().for_each(|token| token.renew_at = None);
            this.store.grant().ok_or(AuthError::AuthorizationRequired)?;
            let _lock = this.store.lock().await?;
            let mut grant = this.store.grant().ok_or(AuthError::AuthorizationRequired)?;
            // Another process may have renewed it, or a person may have logged in again.
            let is_stale = grant.header() == stale;
            if is_stale {
                refresh(&mut grant).await?;
                this.store.save_grant(&grant)?;
            }
            this.adopt(&grant, is_stale);
            Ok(())
        });
        renewal.await.map_err(|error| AuthError::InternalError(error.to_string()))?
    }

    fn adopt(&self, grant: &Grant, is_untried: bool) {
        let response = grant.token_response();
        self.secrets.add(response["access_token"].as_str().unwrap_or_default());
        let life = response["expires_in"].as_u64().map(|life| life - RENEW_MARGIN_SECONDS.min(life / 2));
        let renew_at = grant
            .credentials
            .token_received_at
            .zip(life)
            .and_then(|(from, life)| from.checked_add(life)?.try_into().ok());
        *lock(&self.token) = grant.header().map(|header| Token { header, renew_at, is_untried });
    }
}

/// Goes to the issuer that gave the grant, whichever the server names by now.
async fn refresh(grant: &mut Grant) -> Result<(), AuthError> {
    let (mut manager, credentials) = manager(&grant.resource).await?;
    credentials.save(grant.credentials.clone()).await?;
    manager.set_metadata(grant.issuer.clone());
    let mut client = OAuthClientConfig::new(&grant.credentials.client_id, &grant.resource);
    client.client_secret.clone_from(&grant.client_secret);
    manager.configure_client(client)?;
    manager.refresh_token().await?;
    grant.credentials = credentials.load().await?.ok_or(AuthError::AuthorizationRequired)?;
    Ok(())
}

async fn manager(resource: &str) -> Result<(AuthorizationManager, InMemoryCredentialStore), AuthError> {
    let (mut manager, credentials) = (AuthorizationManager::new(resource).await?, InMemoryCredentialStore::new());
    manager.set_credential_store(credentials.clone());
    Ok((manager, credentials))
}
