//! Who may use the HTTP server, and an authorization server that approves everyone.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::Shared;

const CLIENT_SECRET: &str = "testkit-client-secret";

#[derive(Default, Clone)]
pub enum Access {
    #[default]
    Open,
    Token(String),
    /// With the access token that is good at present.
    Login(Option<String>),
}

pub async fn guard(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Response {
    let sent = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let sent = sent.trim_start_matches("Bearer ").to_owned();
    let access = shared.script().access.clone();
    match access {
        Access::Token(token) if token != sent => {
            (StatusCode::UNAUTHORIZED, format!("bad token {sent}")).into_response()
        }
        Access::Login(token) if token.as_ref() != Some(&sent) => {
            let challenge = format!("Bearer resource_metadata=\"http://{}/resource\"", shared.address);
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, challenge)]).into_response()
        }
        _ => next.run(request).await,
    }
}

pub fn routes() -> Router<Arc<Shared>> {
    Router::new()
        .route("/resource", get(resource))
        .route("/.well-known/oauth-authorization-server", get(metadata))
        .route("/register", post(register))
        .route("/authorize", get(authorize))
        .route("/token", post(token))
}

async fn resource(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let origin = format!("http://{}", shared.address);
    Json(json!({ "resource": format!("{origin}/mcp"), "authorization_servers": [origin] }))
}

async fn metadata(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let origin = format!("http://{}", shared.address);
    Json(json!({
        "issuer": origin,
        "authorization_endpoint": format!("{origin}/authorize"),
        "token_endpoint": format!("{origin}/token"),
        "registration_endpoint": format!("{origin}/register"),
        "response_types_supported": ["code"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["client_secret_post"],
    }))
}

async fn register(Json(client): Json<Value>) -> Json<Value> {
    Json(json!({ "client_id": "testkit", "client_secret": CLIENT_SECRET, "redirect_uris": client["redirect_uris"] }))
}

async fn authorize(Query(query): Query<HashMap<String, String>>) -> Redirect {
    Redirect::to(&format!("{}?code=approved&state={}", query["redirect_uri"], query["state"]))
}

/// Each refresh token is good once.
async fn token(State(shared): State<Arc<Shared>>, form: String) -> Response {
    let mut script = shared.script();
    let has = |name: &str, value: &str| form.split('&').any(|pair| pair.split_once('=') == Some((name, value)));
    let is_granted = has("code", "approved") || has("refresh_token", &format!("refresh-{}", script.seen.tokens_issued));
    if !is_granted || !has("client_secret", CLIENT_SECRET) || !matches!(script.access, Access::Login(_)) {
        return (StatusCode::BAD_REQUEST, Json(json!({ "error": "invalid_grant" }))).into_response();
    }
    script.seen.tokens_issued += 1;
    let (access, refresh) =
        ["access-token", "refresh"].map(|kind| format!("{kind}-{}", script.seen.tokens_issued)).into();
    script.access = Access::Login(Some(access.clone()));
    Json(json!({ "access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600 }))
        .into_response()
}
