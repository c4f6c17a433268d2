//! A scripted model provider on loopback, which speaks Responses, Chat Completions and Messages.
//!
//! ```
//! use goppi_testkit::provider::{Provider, Reply};
//! use serde_json::json;
//!
//! let provider = Provider::start(|request| match request.results.last() {
//!     None => Reply::call("get_weather", json!({ "city": request.prompt })),
//!     Some(result) => Reply::text(format!("It is {result}.")),
//! });
//! let mut goppi = std::process::Command::new("goppi");
//! goppi.envs(provider.env());
//! ```

mod deferral;
mod reply;
mod request;
mod write;

use std::{
    collections::BTreeMap,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use tokio::{net::TcpSocket, runtime::Builder, sync::oneshot};

use self::reply::Delivery;
pub use self::{
    reply::Reply,
    request::{Request, Wire},
};

/// The key that [`Provider::env`] gives for OpenAI.
pub const OPENAI_KEY: &str = "fictional-openai-key";
/// The key that [`Provider::env`] gives for Anthropic.
pub const ANTHROPIC_KEY: &str = "fictional-anthropic-key";

struct Script {
    decide: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    requests: Mutex<Vec<Request>>,
    pages: Mutex<BTreeMap<String, (StatusCode, String)>>,
}

/// A running provider. It has a thread of its own, so any kind of test can use it, and stops when dropped.
pub struct Provider {
    address: SocketAddr,
    script: Arc<Script>,
    server: Option<(oneshot::Sender<()>, std::thread::JoinHandle<()>)>,
}

#[allow(clippy::expect_used, reason = "a test cannot go on without its provider")]
impl Provider {
    /// Starts a provider whose replies `decide` chooses. `decide` may block, and is called for many requests at once.
    ///
    /// Like the real ones, it answers 400 without asking `decide` to a call that has no result, a result that has no
    /// call, a tool name that is malformed or repeated, a deferred tool that is loaded wrongly, and
    /// [bound thinking](Reply::with_bound_thinking) that comes back after other tools or messages.
    pub fn start(decide: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let script = Arc::new(Script { decide: Box::new(decide), requests: Mutex::default(), pages: Mutex::default() });
        let mut provider = Self { address: (Ipv4Addr::LOCALHOST, 0).into(), script, server: None };
        provider.come_back();
        provider
    }

    /// Closes every connection and refuses new ones.
    pub fn go_down(&mut self) {
        if let Some((stop, thread)) = self.server.take() {
            drop(stop);
            let _ = thread.join();
        }
    }

    /// Listens again, at the same address, after [`Provider::go_down`].
    pub fn come_back(&mut self) {
        self.serve().expect("the scripted provider can listen on loopback");
    }

    fn serve(&mut self) -> io::Result<()> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.set_nodelay(true)?;
        socket.bind(self.address)?;
        self.address = socket.local_addr()?;
        let listener = {
            let _context = runtime.enter();
            socket.listen(4096)?
        };
        let router = Router::new().fallback(answer).layer(DefaultBodyLimit::disable());
        let server = axum::serve(listener, router.with_state(self.script.clone()));
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(move || {
            runtime.spawn(server.into_future());
            let _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        });
        self.server = Some((stop, thread));
        Ok(())
    }

    /// Such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The variables that point `openai:`, `openai-chat:`, `anthropic:` and `ollama:` models here.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        vec![
            ("OPENAI_BASE_URL", format!("{}/v1", self.url())),
            ("OPENAI_API_KEY", OPENAI_KEY.to_owned()),
            ("ANTHROPIC_BASE_URL", self.url()),
            ("ANTHROPIC_API_KEY", ANTHROPIC_KEY.to_owned()),
            ("OLLAMA_HOST", self.url()),
        ]
    }

    /// Answers every request for `path`, which is none of the three wires', with `body`.
    pub fn serve_page(&self, path: &str, status: u16, body: impl ToString) {
        let page = (StatusCode::from_u16(status).expect("a valid status"), body.to_string());
        self.script.pages.lock().unwrap_or_else(PoisonError::into_inner).insert(path.to_owned(), page);
    }

    /// Every request so far, in the order they came, the refused ones too.
    pub fn requests(&self) -> Vec<Request> {
        self.script.requests.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.go_down();
    }
}

async fn answer(State(script): State<Arc<Script>>, uri: Uri, headers: HeaderMap, raw: String) -> Response {
    let Some(wire) = Wire::at(uri.path()) else {
        let page = script.pages.lock().unwrap_or_else(PoisonError::into_inner).get(uri.path()).cloned();
        return page.unwrap_or((StatusCode::NOT_FOUND, "404 page not found".to_owned())).into_response();
    };
    let Ok(mut request) = Request::read(wire, &headers, raw) else { return StatusCode::BAD_REQUEST.into_response() };
    {
        let mut requests = script.requests.lock().unwrap_or_else(PoisonError::into_inner);
        request.number = requests.len();
        requests.push(request.clone());
    }
    let decided = tokio::task::spawn_blocking(move || match &request.fault {
        Some(fault) => (Reply::error(400, "invalid_request_error", fault), request),
        None => ((script.decide)(&request), request),
    });
    let Ok((reply, request)) = decided.await else {
        return (StatusCode::BAD_REQUEST, "the script panicked").into_response();
    };
    if !reply.delay.is_zero() {
        tokio::time::sleep(reply.delay).await;
    }
    respond(&reply, &request).unwrap_or_else(|error| (StatusCode::BAD_REQUEST, error.to_string()).into_response())
}

fn respond(reply: &Reply, request: &Request) -> axum::http::Result<Response> {
    let (status, content_type, mut body) = match &reply.delivery {
        Delivery::Verbatim { status, content_type, body } => (*status, content_type.as_str(), body.clone()),
        _ if request.stream => (200, "text/event-stream", write::stream(reply, request)),
        _ => (200, "application/json", write::whole(reply, request)),
    };
    let body = if reply.delivery == Delivery::Dropped {
        body.truncate(body.floor_char_boundary(body.len() / 2));
        // The pause lets the first half reach the client.
        let cut = async {
            tokio::time::sleep(Duration::from_millis(5)).await;
            Err(io::Error::other("dropped on purpose"))
        };
        Body::from_stream(stream::iter([Ok(body)]).chain(stream::once(cut)))
    } else {
        Body::from(body)
    };
    let response = Response::builder().status(status).header("content-type", content_type);
    reply.headers.iter().fold(response, |response, (name, value)| response.header(name, value)).body(body)
}
