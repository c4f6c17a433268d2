//! PostgreSQL and Temporal on loopback, and the machines of a job.

use std::{
    fs,
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use goppi_testkit::provider::{Reply, Request};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    shop::{Shop, payer},
    support::{Job, Running, answers, wait_until},
};

pub const PASSWORD: &str = "fictional";

/// Below the range that the system gives to clients, one of which could take the port while its server restarts.
fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(10_000..32_000))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

fn output(command: &mut Command) -> Option<String> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

pub struct Postgres {
    pub dir: TempDir,
    port: u16,
    server: Option<Running>,
}

impl Postgres {
    pub fn start() -> Self {
        let dir = TempDir::new().unwrap();
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
        let mut postgres = Self { dir, port: free_port(), server: None };
        postgres.come_back(&[]);
        postgres
    }

    pub fn come_back(&mut self, options: &[&str]) {
        let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../suites/cluster/postgres"));
        command.arg(self.dir.path()).arg(self.port.to_string()).args(options);
        self.server.insert(Running::start(command)).until_it_says("ready to accept connections");
    }

    /// Its immediate shutdown, after which it recovers as from a crash.
    pub fn crash(&mut self) {
        if let Some(server) = self.server.take() {
            server.signal(Signal::SIGQUIT);
            server.wait();
        }
    }

    pub fn url(&self) -> String {
        format!("postgres://goppi:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    /// The line of a job file that names it.
    pub fn line(&self) -> String {
        format!("store = '{}'\n", self.url())
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        output(Command::new("psql").args([&self.url(), "--no-psqlrc", "-Atc", sql])).expect(sql)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

pub struct Temporal {
    dir: TempDir,
    port: u16,
    server: Option<Running>,
}

impl Temporal {
    pub fn start() -> Self {
        let mut temporal = Self { dir: TempDir::new().unwrap(), port: free_port(), server: None };
        temporal.come_back();
        temporal
    }

    pub fn come_back(&mut self) {
        let mut command = Command::new("temporal");
        command.args(["server", "start-dev", "--headless", "--ip", "127.0.0.1", "--namespace", "nightly"]);
        command.args(["--port", &self.port.to_string(), "--db-filename"]).arg(self.file());
        command.args(["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=NORMAL"]);
        self.server = Some(Running::start(command));
        wait_until("Temporal is up", || self.try_ask("operator namespace describe").is_some());
    }

    pub fn kill(&mut self) {
        self.server.take().unwrap().kill();
    }

    /// Kills it, and loses all that it knew.
    pub fn wipe(&mut self) {
        self.kill();
        self.dir = TempDir::new().unwrap();
    }

    fn file(&self) -> PathBuf {
        self.dir.path().join("temporal.db")
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// As an operator might.
    pub fn terminate_batches(&self) {
        let listed: Value = serde_json::from_str(&self.try_ask("workflow list").unwrap()).unwrap();
        let batches = listed.as_array().unwrap().iter().filter(|workflow| workflow["type"]["name"] == "goppi.batch");
        let terminate =
            |it: &Value| self.try_ask(&format!("workflow terminate -w {}", it["execution"]["workflowId"].as_str()?));
        assert!(batches.filter_map(terminate).count() > 0);
    }

    fn try_ask(&self, line: &str) -> Option<String> {
        let place = ["--address", &self.address(), "--namespace", "nightly", "--output", "json"];
        output(Command::new("temporal").args(line.split(' ')).args(place))
    }

    /// The history of every run of every workflow, with its payloads in base64.
    pub fn histories(&self) -> Vec<Value> {
        let ask = |line: &str| serde_json::from_str::<Value>(&self.try_ask(line).expect(line)).unwrap();
        let history = |workflow: &Value| {
            let [id, run] = ["workflowId", "runId"].map(|name| workflow["execution"][name].as_str().unwrap());
            ask(&format!("workflow show --workflow-id {id} --run-id {run}"))["events"].take()
        };
        ask("workflow list").as_array().unwrap().iter().map(history).collect()
    }
}

/// Both servers, and a payment server for the job to write to.
pub struct Cluster {
    pub postgres: Postgres,
    pub temporal: Temporal,
    pub shop: Shop,
}

impl Cluster {
    pub fn start() -> Self {
        Self { postgres: Postgres::start(), temporal: Temporal::start(), shop: Shop::open() }
    }

    /// A job with these `items` and this `rule` for `pay`. `more` holds further keys.
    pub fn job(&self, items: &[String], more: &str, rule: &str) -> Job {
        self.job_with(items, more, rule, payer)
    }

    pub fn job_with(
        &self,
        items: &[String],
        more: &str,
        rule: &str,
        script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Job {
        let cluster = format!("cluster = {{ temporal = '{}', heartbeat = '4s' }}", self.temporal.address());
        let head = format!("{}{cluster}\nitems = 'items.txt'\n{more}", self.postgres.line());
        let mut job = self.shop.job_with(&head, rule, script);
        job.write("items.txt", items.join("\n"));
        job.set_var("TEMPORAL_NAMESPACE", "nightly");
        job
    }
}

/// `order-0` and so on, sorted as text.
pub fn orders(count: usize) -> Vec<String> {
    let mut orders: Vec<_> = (0..count).map(|number| format!("order-{number}")).collect();
    orders.sort();
    orders
}

/// Another machine, which has the job file and its variables, and nothing else.
pub fn elsewhere(job: &Job) -> Job {
    let mut other = Job::new(&job.read("goppi.toml"), answers);
    other.env.clone_from(&job.env);
    other
}

/// A worker on a machine of its own.
pub struct Worker {
    pub process: Running,
    _machine: Job,
}

impl Worker {
    pub fn start(job: &Job, slots: usize) -> Self {
        Self::on(elsewhere(job), slots)
    }

    pub fn on(machine: Job, slots: usize) -> Self {
        Self { process: machine.spawn(&format!("worker --slots {slots}")), _machine: machine }
    }
}
