//! A scripted MCP server that records its calls and fails on request.
//!
//! It runs on a thread of its own, so a plain `#[test]` can use it, and it shares no code with goppi's client.
//!
//! ```
//! use goppi_testkit::tool_server::{Dialect, Fault, Tool, ToolServer};
//!
//! let refund = Tool::new("refund", |args| Ok(format!("refunded {}", args["order"]))).writes();
//! let server = ToolServer::start(Dialect::Session, [refund]);
//! server.fail_next("refund", [Fault::Drop]);
//! let job_file = format!("[servers.shop]\n{}", server.toml());
//! assert!(job_file.contains("url = ") && server.calls().is_empty());
//! ```

#![expect(clippy::expect_used, reason = "a test cannot go on without its server")]

mod http;
mod oauth;
mod protocol;
mod stdio;

use std::collections::{HashMap, VecDeque};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

/// The transport and revision that a server speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Streamable HTTP, 2025-11-25, with JSON replies and no session.
    Stateless,
    /// Streamable HTTP, 2025-11-25, with a session and event streams.
    Session,
    /// Streamable HTTP, 2026-07-28 only.
    Modern,
    /// HTTP with SSE, 2024-11-05.
    LegacySse,
    /// A child process, 2025-11-25.
    Stdio,
    /// A child process, 2026-07-28 only.
    ModernStdio,
}

impl Dialect {
    /// Every dialect.
    pub const ALL: [Self; 6] =
        [Self::Stateless, Self::Session, Self::Modern, Self::LegacySse, Self::Stdio, Self::ModernStdio];

    /// Whether the server is started as a child process.
    pub fn is_stdio(self) -> bool {
        matches!(self, Self::Stdio | Self::ModernStdio)
    }

    fn is_modern(self) -> bool {
        matches!(self, Self::Modern | Self::ModernStdio)
    }
}

/// What happens to one request besides, or instead of, being answered.
#[derive(Debug, Clone)]
pub enum Fault {
    /// Nothing: a place in a sequence of faults.
    None,
    /// The tool does not run, and its result is this error.
    Error(String),
    /// The tool does not run, and the answer is a JSON-RPC error.
    Refuse(String),
    /// The tool runs after this long.
    Delay(Duration),
    /// The tool runs, and there is never an answer.
    Hang,
    /// The tool runs, and then the connection is dropped or the child exits.
    Drop,
    /// The tool runs, and the answer is this HTTP status. A redirect points to the same address.
    Status(u16),
    /// The tool runs, and the answer is a 429 that asks for a wait of this many seconds.
    Throttle(u32),
    /// The tool runs, and the answer has this text where its result should be.
    Garble(String),
    /// Progress is reported twice before the answer.
    Progress,
    /// These parameters of `elicitation/create` are sent first. The tool finds the answer in its `answer` argument.
    Ask(Value),
    /// The child writes this first. Standard output gets no line end after its last line.
    Noise {
        /// For standard output.
        stdout: String,
        /// For standard error.
        stderr: String,
    },
    /// The child starts a process that would outlive it.
    Orphan,
    /// The child lives on but never answers anything again.
    Freeze,
}

type Run = dyn Fn(&Value) -> Value + Send + Sync;

/// A tool and what it does.
#[derive(Clone)]
pub struct Tool {
    definition: Value,
    run: Arc<Run>,
}

impl Tool {
    /// A tool that takes any arguments and answers with text, or with an error's text.
    pub fn new(name: &str, run: impl Fn(&Value) -> Result<String, String> + Send + Sync + 'static) -> Self {
        Self::raw(json!({ "name": name, "inputSchema": { "type": "object" } }), move |args| text_result(run(args)))
    }

    /// A tool whose entry in the list and whose results are exactly as given, valid or not.
    pub fn raw(definition: Value, run: impl Fn(&Value) -> Value + Send + Sync + 'static) -> Self {
        Self { definition, run: Arc::new(run) }
    }

    /// Sets the description.
    pub fn description(self, text: &str) -> Self {
        self.with("description", text.into())
    }

    /// Sets the schema of the arguments.
    pub fn schema(self, schema: Value) -> Self {
        self.with("inputSchema", schema)
    }

    /// Annotates the tool as one that only reads.
    pub fn reads(self) -> Self {
        self.with("annotations", json!({ "readOnlyHint": true }))
    }

    /// Annotates the tool as one that writes.
    pub fn writes(self) -> Self {
        self.with("annotations", json!({ "readOnlyHint": false, "destructiveHint": true }))
    }

    fn with(mut self, key: &str, value: Value) -> Self {
        self.definition[key] = value;
        self
    }
}

fn text_result(outcome: Result<String, String>) -> Value {
    json!({ "isError": outcome.is_err(), "content": [{ "type": "text", "text": outcome.unwrap_or_else(|text| text) }] })
}

/// A `tools/call` that arrived.
#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    /// The tool's name.
    pub tool: String,
    /// Its arguments.
    pub args: Value,
    /// Its `_meta`.
    pub meta: Value,
}

/// What the server has seen.
#[derive(Debug, Clone, Default)]
pub struct Seen {
    /// Every call, in order of arrival.
    pub calls: Vec<Call>,
    /// The method of every message, in order of arrival.
    pub methods: Vec<String>,
    /// The most calls that were being worked on at once.
    pub most_in_flight: usize,
    /// Calls that the client cancelled, by notification or by hanging up on a 2026-07-28 server.
    pub cancelled: usize,
    /// The children, and children of theirs, that are alive.
    pub processes: usize,
    /// The names of the latest child's variables.
    pub env: Vec<String>,
    /// Access tokens given out, by login or refresh.
    pub tokens_issued: usize,
}

#[derive(Default)]
struct Script {
    tools: Vec<Tool>,
    resources: Vec<(String, String)>,
    page_size: Option<usize>,
    faults: HashMap<String, VecDeque<Fault>>,
    seen: Seen,
    in_flight: usize,
    /// Numbers sessions and questions.
    counter: u64,
    /// The open sessions, each with the stream on which it hears the server outside a call.
    sessions: HashMap<String, Option<mpsc::UnboundedSender<protocol::Act>>>,
    questions: HashMap<u64, oneshot::Sender<Value>>,
    access: oauth::Access,
}

struct Shared {
    dialect: Dialect,
    address: SocketAddr,
    script: Mutex<Script>,
}

impl Shared {
    fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A running server. It stops when dropped.
pub struct ToolServer {
    shared: Arc<Shared>,
    running: Option<(oneshot::Sender<()>, std::thread::JoinHandle<()>)>,
}

impl ToolServer {
    /// Starts on a free loopback port.
    pub fn start(dialect: Dialect, tools: impl IntoIterator<Item = Tool>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let script = Mutex::new(Script { tools: tools.into_iter().collect(), ..Script::default() });
        let shared = Arc::new(Shared { dialect, address: listener.local_addr().expect("an address"), script });
        let (stop, stopped) = oneshot::channel();
        let serving = shared.clone();
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
            runtime.spawn(async move {
                listener.set_nonblocking(true)?;
                let listener = tokio::net::TcpListener::from_std(listener)?;
                if dialect.is_stdio() {
                    stdio::serve(listener, serving).await
                } else {
                    http::serve(listener, serving).await
                }
            });
            let _ = runtime.block_on(stopped);
        });
        Self { shared, running: Some((stop, thread)) }
    }

    /// The address of an HTTP dialect. The same with `/old` for its path redirects to it.
    pub fn url(&self) -> String {
        format!("http://{}/mcp", self.shared.address)
    }

    /// The keys of a `[servers.NAME]` table that lead to this server, each on a line.
    pub fn toml(&self) -> String {
        if self.shared.dialect.is_stdio() {
            format!("command = {}\nargs = [\"{}\"]\n", json!(env!("GOPPI_TESTKIT_RELAY")), self.shared.address)
        } else {
            format!("url = \"{}\"\n", self.url())
        }
    }

    /// Queues one fault for each of the next calls of a tool. The name of another method, such as `ping`, works too.
    pub fn fail_next(&self, tool: &str, faults: impl IntoIterator<Item = Fault>) {
        self.shared.script().faults.entry(tool.to_owned()).or_default().extend(faults);
    }

    /// Replaces the tools, and tells the clients that listen.
    pub fn set_tools(&self, tools: impl IntoIterator<Item = Tool>) {
        let mut script = self.shared.script();
        script.tools = tools.into_iter().collect();
        for stream in script.sessions.values().flatten() {
            let _ = stream.send(protocol::notice("notifications/tools/list_changed", json!({})));
        }
    }

    /// Offers a text resource.
    pub fn add_resource(&self, uri: &str, text: &str) {
        self.shared.script().resources.push((uri.to_owned(), text.to_owned()));
    }

    /// Lists this many tools a page.
    pub fn set_page_size(&self, size: usize) {
        self.shared.script().page_size = Some(size);
    }

    /// Forgets every session without a word, as a server that was restarted behind a proxy would.
    pub fn expire_sessions(&self) {
        let mut script = self.shared.script();
        let sessions = std::mem::take(&mut script.sessions);
        script.sessions = sessions.into_iter().map(|(id, stream)| (format!("{id}-expired"), stream)).collect();
    }

    /// Refuses HTTP requests without this bearer token, and repeats in the refusal what was sent instead.
    pub fn require_token(&self, token: &str) {
        self.shared.script().access = oauth::Access::Token(token.to_owned());
    }

    /// Refuses HTTP requests without a token from the server's own OAuth endpoints, which approve everyone.
    /// Calling it again makes the present access token worthless, and leaves the refresh token good.
    pub fn require_login(&self) {
        self.shared.script().access = oauth::Access::Login(None);
    }

    /// Every call so far.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.script().seen.calls.clone()
    }

    /// Everything seen so far.
    pub fn seen(&self) -> Seen {
        self.shared.script().seen.clone()
    }

    /// Closes the port and every connection. What was seen can still be read.
    pub fn stop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Drop for ToolServer {
    fn drop(&mut self) {
        self.stop();
    }
}
