//! The authorization code flow, with a person at a browser.

use std::net::Ipv4Addr;
use std::time::Duration;

use axum::http::Uri;
use reqwest::Url;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, AuthorizationRequest, AuthorizationSession, CredentialStore,
};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::manager;
use super::store::{Grant, Store};
use crate::mcp::secrets::Secrets;
use crate::mcp::{ConnectError, Host, OAuthConfig, Server, ServerConfig};

const PATIENCE: Duration = Duration::from_secs(10 * 60);

/// Logs in to a server, and keeps the tokens for the job. `show_url` is given the page that the person must open, in
/// a browser on this machine.
pub async fn login(
    name: &str,
    config: &ServerConfig,
    host: &Host,
    show_url: impl FnOnce(&str),
) -> Result<(), ConnectError> {
    let failed = |mut cause: String, hint: String| {
        Secrets::of(config, host).hide(&mut cause);
        ConnectError { message: format!("cannot log in to server `{name}`: {cause}"), hint }
    };
    let Some(mut url) = config.address().ok().flatten().filter(|_| !config.has_authorization()) else {
        let cause = "a login needs a `url`, and no Authorization among `headers`";
        return Err(failed(cause.into(), format!("correct [servers.{name}] in goppi.toml")));
    };
    let store = Store::new(&host.state_dir, &url);
    // Being turned away is how a client learns where to log in.
    match Server::connect(name, config, host).await {
        Ok(server) => server.close().await,
        Err(error) if !error.needs_login() => return Err(error),
        Err(_) => {}
    }
    // The address is named to the issuer, which has no business with a key in it.
    let _ = (url.set_username(""), url.set_password(None), url.set_query(None));
    authorize(&url, &config.oauth.clone().unwrap_or_default(), &store, show_url).await.map_err(|error| {
        let hint = match error {
            AuthError::RegistrationFailed(_) => {
                format!("register goppi there, and set `oauth.client_id` in [servers.{name}]")
            }
            _ => "try again, or ask the server's operator how to log in".into(),
        };
        failed(error.to_string(), hint)
    })
}

async fn authorize(
    url: &Url,
    config: &OAuthConfig,
    store: &Store,
    show_url: impl FnOnce(&str),
) -> Result<(), AuthError> {
    let cannot_listen = |error| AuthError::AuthorizationFailed(format!("cannot listen for the browser: {error}"));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, config.port.unwrap_or(0))).await.map_err(cannot_listen)?;
    let origin = format!("http://{}", listener.local_addr().map_err(cannot_listen)?);

    let (mut manager, credentials) = manager(url.as_str()).await?;
    let issuer = manager.resolve_metadata_from_challenge(store.challenge().as_deref()).await?.metadata;
    manager.set_metadata(issuer.clone());
    let scopes = scopes(&manager, config, store.grant().filter(|grant| grant.issuer.issuer == issuer.issuer)).await;
    let request = AuthorizationRequest::new(format!("{origin}/callback")).with_scopes(scopes);
    let request = identify(&mut manager, &issuer, config, request).await?;
    let client_secret = request.client_secret.clone();
    let session = AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?;

    let page = Url::parse(session.get_authorization_url())?;
    show_url(page.as_str());
    let callback = tokio::time::timeout(PATIENCE, callback(listener, parameter(&page, "state"))).await.ok().flatten();
    let callback = callback.ok_or_else(|| AuthError::AuthorizationFailed("nobody finished it in 10 minutes".into()))?;
    session.handle_callback_url(callback.as_str()).await?;

    let credentials = credentials.load().await?.ok_or(AuthError::AuthorizationRequired)?;
    let resource = parameter(&page, "resource").unwrap_or_else(|| url.to_string());
    let _lock = store.lock().await?;
    store.save_grant(&Grant { resource, issuer, client_secret, credentials })
}

/// What the server asks for now, and what was granted before, so that a wider login loses nothing.
async fn scopes(manager: &AuthorizationManager, config: &OAuthConfig, earlier: Option<Grant>) -> Vec<String> {
    if !config.scopes.is_empty() {
        return config.scopes.clone();
    }
    let mut scopes = manager.select_initial_scopes(&[]).await;
    scopes.extend(earlier.into_iter().flat_map(|grant| grant.credentials.granted_scopes));
    scopes.sort();
    scopes.dedup();
    scopes
}

/// Says which client this is. Registering is done here, as rmcp would keep to itself the secret that a refresh needs.
async fn identify(
    manager: &mut AuthorizationManager,
    issuer: &AuthorizationMetadata,
    config: &OAuthConfig,
    mut request: AuthorizationRequest,
) -> Result<AuthorizationRequest, AuthError> {
    let takes_documents = issuer.additional_fields.get("client_id_metadata_document_supported") == Some(&true.into());
    if config.client_id.is_some() {
        (request.client_id, request.client_secret) = (config.client_id.clone(), config.client_secret.clone());
    } else if takes_documents && config.client_metadata_url.is_some() {
        request.client_metadata_url.clone_from(&config.client_metadata_url);
    } else {
        let scopes: Vec<_> = request.scopes.iter().map(String::as_str).collect();
        let client = manager.register_client("goppi", &request.redirect_uri, &scopes).await?;
        (request.client_id, request.client_secret) = (Some(client.client_id), client.client_secret);
    }
    Ok(request)
}

/// Waits for the browser to come back from this login. A tab left from an earlier one is turned away.
async fn callback(listener: TcpListener, state: Option<String>) -> Option<Url> {
    let base = Url::parse(&format!("http://{}", listener.local_addr().ok()?)).ok()?;
    let (arrive, mut arrivals) = mpsc::unbounded_channel();
    let page = async move |uri: Uri| match base.join(&uri.to_string()) {
        Ok(url) if parameter(&url, "state") == state && arrive.send(url.clone()).is_ok() => {
            "You can close this page and go back to goppi."
        }
        _ => "This page belongs to another login. Open the address that goppi showed last.",
    };
    let router = axum::Router::new().route("/callback", axum::routing::get(page));
    let done = CancellationToken::new();
    tokio::spawn(axum::serve(listener, router).with_graceful_shutdown(done.clone().cancelled_owned()).into_future());
    let _stop = done.drop_guard();
    arrivals.recv().await
}

fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
