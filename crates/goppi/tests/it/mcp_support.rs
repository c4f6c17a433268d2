//! What the tests of the MCP client share.

use std::time::Duration;

use goppi::mcp::{CallError, ConnectError, Host, Server, ServerConfig, ToolCall, ToolOutput};
use goppi::vars::Vars;
use goppi_testkit::tool_server::{Dialect, Tool, ToolServer};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Never reached unless a test is about to fail.
pub const LONG: Duration = Duration::from_secs(60);
pub const SHORT: Duration = Duration::from_millis(300);

/// A job's folder.
pub struct Job {
    pub host: Host,
    _folder: TempDir,
}

impl Job {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let process = Vars::from_process();
        let vars = process.iter().chain([("OPENAI_API_KEY", "sk-fictional-0123456789")]).collect();
        Self { host: Host { job_dir: folder.path().into(), state_dir: folder.path().into(), vars }, _folder: folder }
    }

    pub async fn connect(&self, table: &str) -> Result<Server, ConnectError> {
        Server::connect("shop", &config(table), &self.host).await
    }

    pub async fn refusal(&self, table: &str) -> ConnectError {
        self.connect(table).await.err().expect("a refusal")
    }
}

pub fn config(table: &str) -> ServerConfig {
    toml::from_str(table).unwrap()
}

/// Answers with its arguments.
pub fn echo() -> Tool {
    Tool::new("echo", |args| Ok(args.to_string())).description("Says it back.").reads()
}

/// A scripted server with `echo`, and a client connected to it.
pub struct Rig {
    pub client: Server,
    pub server: ToolServer,
    pub job: Job,
}

impl Rig {
    pub async fn new(dialect: Dialect) -> Self {
        Self::with(ToolServer::start(dialect, [echo()]), "").await
    }

    pub async fn with(server: ToolServer, more_keys: &str) -> Self {
        let job = Job::new();
        Self { client: job.connect(&(server.toml() + more_keys)).await.unwrap(), server, job }
    }

    pub async fn read(&self) -> Result<ToolOutput, CallError> {
        call(&self.client, "echo", json!({}), LONG, false).await
    }

    pub async fn write(&self, timeout: Duration) -> Result<ToolOutput, CallError> {
        call(&self.client, "echo", json!({}), timeout, true).await
    }

    /// How often the server has seen a method.
    pub fn count(&self, method: &str) -> usize {
        self.server.seen().methods.iter().filter(|seen| *seen == method).count()
    }
}

pub async fn call(
    client: &Server,
    tool: &str,
    args: Value,
    timeout: Duration,
    is_write: bool,
) -> Result<ToolOutput, CallError> {
    client.call(ToolCall { tool, args: args.as_object().unwrap(), timeout, is_write }).await
}

pub async fn until(what: &str, holds: impl Fn() -> bool) {
    let waiting = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(LONG, waiting).await.unwrap_or_else(|_| panic!("never came true: {what}"));
}

/// Runs a test in several dialects at once, so that their waits overlap. A failure names its thread's dialect.
pub fn in_each<F: Future<Output = ()>>(dialects: &[Dialect], test: impl Fn(Dialect) -> F + Sync) {
    std::thread::scope(|scope| {
        for &dialect in dialects {
            let test = &test;
            let run = move || {
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test(dialect))
            };
            std::thread::Builder::new().name(format!("{dialect:?}")).spawn_scoped(scope, run).unwrap();
        }
    });
}

const CLIENT_OF: &str = "GOPPI_TEST_CLIENT_OF";

/// Runs a test again in another process, where [`table_for_client`] tells it to play the client of `server`.
pub fn rerun_as_client(test: &str, server: &ToolServer) -> tokio::process::Child {
    let mut command = tokio::process::Command::new(std::env::current_exe().unwrap());
    command.args([test, "--nocapture"]).env(CLIENT_OF, server.toml()).stdout(std::process::Stdio::null());
    command.kill_on_drop(true).spawn().unwrap()
}

pub fn table_for_client() -> Option<String> {
    std::env::var(CLIENT_OF).ok()
}
