//! Serving any MCP handler on stdio or Streamable HTTP, in every protocol revision.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    extract::Request,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
    routing::any,
    serve::ListenerExt,
};
use rmcp::{
    ServerHandler, ServiceExt,
    service::{QuitReason, ServerInitializeError},
    transport::{
        StreamableHttpServerConfig, StreamableHttpService, io::stdio_pipes,
        streamable_http_server::session::never::NeverSessionManager,
    },
};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;

use crate::Error;

/// How long open connections get to finish after a shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);

/// Serves on standard input and output until the input ends.
pub async fn serve_stdio(handler: impl ServerHandler) -> Result<(), Error> {
    #[cfg(unix)]
    if let Some(sockets) = socket_at(std::io::stdin()).zip(socket_at(std::io::stdout())) {
        return serve_on(handler, sockets).await;
    }
    serve_on(handler, stdio_pipes()).await
}

/// Clients written in Node.js give a child sockets in place of pipes, which rmcp would serve through blocking threads at
/// twice the cost.
#[cfg(unix)]
fn socket_at(stream: impl std::os::fd::AsFd) -> Option<tokio::net::UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(stream.as_fd().try_clone_to_owned().ok()?);
    socket.local_addr().and_then(|_| socket.set_nonblocking(true)).and_then(|()| socket.try_into()).ok()
}

async fn serve_on(
    handler: impl ServerHandler,
    streams: (impl AsyncRead + Send + Unpin + 'static, impl AsyncWrite + Send + Unpin + 'static),
) -> Result<(), Error> {
    let running = match handler.serve(streams).await {
        Ok(running) => running,
        // A client may leave before it has said anything.
        Err(ServerInitializeError::ConnectionClosed(_)) => return Ok(()),
        Err(error) => return Err(Error::stopped(error)),
    };
    match running.waiting().await {
        Err(error) | Ok(QuitReason::JoinError(error)) => Err(Error::stopped(error)),
        Ok(_) => Ok(()),
    }
}

/// A bound address on which to serve Streamable HTTP, at `/mcp`.
pub struct HttpServer {
    listener: TcpListener,
    address: SocketAddr,
    /// The host as it was given, which may be a name.
    host: String,
    token: Option<Arc<str>>,
}

impl HttpServer {
    /// Binds `"8000"` (on loopback) or `"host:port"`; port 0 takes a free one. Needs no runtime.
    ///
    /// With a `token`, every request must carry `Authorization: Bearer TOKEN`. Without one, any address but loopback
    /// is refused before it is bound.
    pub fn bind(addr: &str, token: Option<String>) -> Result<Self, Error> {
        let (host, address) = admit(addr, token.as_deref())?;
        let listener = TcpListener::bind(address).map_err(|error| Error::listen(addr, error))?;
        let address = listener.local_addr().map_err(|error| Error::listen(addr, error))?;
        Ok(Self { listener, address, host, token: token.map(Arc::from) })
    }

    /// The address that clients connect to, such as `http://127.0.0.1:8000/mcp`.
    pub fn url(&self) -> String {
        format!("http://{}/mcp", self.address)
    }

    /// Serves until `shutdown` is cancelled. There are no sessions: each request gets a clone of `handler`, and a
    /// client outlives a restart of the server.
    pub async fn serve(self, handler: impl ServerHandler + Clone, shutdown: CancellationToken) -> Result<(), Error> {
        let config = self.config().with_cancellation_token(shutdown.child_token());
        let sessions = Arc::new(NeverSessionManager::default());
        let service = Arc::new(StreamableHttpService::new(move || Ok(handler.clone()), sessions, config));
        let token = self.token;
        let endpoint = any(move |request: Request| async move {
            if token.is_some_and(|token| !bears(request.headers(), &token)) {
                let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
                return (StatusCode::UNAUTHORIZED, challenge, "Send Authorization: Bearer TOKEN.").into_response();
            }
            service.handle(request).await.into_response()
        });
        self.listener.set_nonblocking(true).map_err(Error::stopped)?;
        let listener = tokio::net::TcpListener::from_std(self.listener).map_err(Error::stopped)?;
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let serving = axum::serve(listener, Router::new().route("/mcp", endpoint))
            .with_graceful_shutdown(shutdown.clone().cancelled_owned());
        let overdue = async {
            shutdown.cancelled().await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            served = serving.into_future() => served.map_err(Error::stopped),
            () = overdue => Ok(()),
        }
    }

    /// Admits only this server's own names as Host and Origin, so that no web page can reach it through a browser.
    fn config(&self) -> StreamableHttpServerConfig {
        let ip = match self.address {
            SocketAddr::V4(address) => address.ip().to_string(),
            SocketAddr::V6(address) => format!("[{}]", address.ip()),
        };
        let mut hosts = vec!["127.0.0.1", "localhost", "[::1]", &self.host, &ip];
        hosts.dedup();
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_allowed_origins(hosts.iter().map(|host| format!("http://{host}:{}", self.address.port())));
        // On every interface the machine's names are not known. The token stands guard there.
        if self.address.ip().is_unspecified() {
            config.disable_allowed_hosts()
        } else {
            config.with_allowed_hosts(hosts)
        }
    }
}

/// Leaves out the token.
impl fmt::Debug for HttpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HttpServer").field(&self.address).finish()
    }
}

/// The host and socket address that `addr` names, if it may be served with `token`.
fn admit(addr: &str, token: Option<&str>) -> Result<(String, SocketAddr), Error> {
    if token.is_some_and(|token| token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic())) {
        return Err(Error::BadToken);
    }
    let (host, port) = addr.rsplit_once(':').unwrap_or(("", addr));
    let port: u16 = port.parse().map_err(|_| Error::listen(addr, "the port is not a number from 0 to 65535"))?;
    let host = if host.is_empty() { Ipv4Addr::LOCALHOST.to_string() } else { host.into() };
    let addresses = format!("{host}:{port}").to_socket_addrs().map_err(|error| Error::listen(addr, error))?;
    let address =
        addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| Error::listen(addr, "the host has no address"))?;
    if !address.ip().is_loopback() && token.is_none() {
        return Err(Error::TokenRequired(addr.into()));
    }
    Ok((host, address))
}

fn bears(headers: &HeaderMap, token: &str) -> bool {
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    credentials.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer") && bool::from(given.trim_start().as_bytes().ct_eq(token.as_bytes()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `admit` opens no socket, and these literal addresses need no look-up.
    #[test]
    fn only_loopback_is_admitted_without_a_token() {
        for address in ["0.0.0.0:8000", "[::]:8000", "192.0.2.1:8000"] {
            assert!(matches!(admit(address, None), Err(Error::TokenRequired(_))), "{address}");
            assert!(admit(address, Some("token")).is_ok(), "{address}");
        }
        for address in ["8000", ":8000", "127.0.0.2:8000", "[::1]:8000"] {
            assert!(admit(address, None).unwrap().1.ip().is_loopback(), "{address}");
        }
    }
}
