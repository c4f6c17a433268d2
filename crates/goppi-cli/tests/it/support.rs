//! A job in a temporary folder, and the real binary run on it with nothing but loopback to talk to.

#![allow(dead_code, reason = "what is used differs between platforms and features")]

use std::{
    collections::BTreeMap,
    fmt,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use goppi_testkit::{
    provider::{Provider, Reply, Request},
    tool_server::{Dialect, Tool, ToolServer},
};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

/// Long enough for a loaded machine. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// A job folder with its scripted provider. Command lines are split at spaces; `'…'` keeps words together.
pub struct Job {
    pub provider: Provider,
    /// The whole environment of each command.
    pub env: BTreeMap<String, String>,
    root: TempDir,
}

impl Job {
    /// An empty folder. With no `model`, a job uses OpenAI Responses, whose replies `script` chooses.
    pub fn empty(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let (provider, root) = (Provider::start(script), TempDir::new().unwrap());
        let home = root.path().join("home").display().to_string();
        let needed = ["PATH", "SYSTEMROOT", "LLVM_PROFILE_FILE"].map(|name| Some((name, std::env::var(name).ok()?)));
        let homes = ["HOME", "USERPROFILE", "LOCALAPPDATA", "HF_HOME"].map(|name| (name, home.clone()));
        let services =
            ["OPEN_METEO_BASE_URL", "OPEN_METEO_GEOCODING_URL", "HF_ENDPOINT"].map(|name| (name, provider.url()));
        let own = [("GOPPI_EMBEDDING_MODEL", "none".to_owned()), ("JOB_NAME", format!("job_{}", fastrand::u64(..)))];
        let env = needed.into_iter().flatten().chain(homes).chain(services).chain(own).chain(provider.env());
        let job = Self { env: env.map(|(name, value)| (name.to_owned(), value)).collect(), provider, root };
        [job.dir(), home.into()].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        job
    }

    /// A folder with this `goppi.toml`.
    pub fn new(toml: &str, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let job = Self::empty(script);
        job.write("goppi.toml", toml);
        job
    }

    /// A folder with this `goppi.toml`, to which `server` is added as `[servers.main]`.
    pub fn served(toml: &str, server: &ToolServer, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::new(&format!("{toml}\n[servers.main]\n{}", server.toml()), script)
    }

    /// A copy of `examples/NAME`.
    pub fn example(name: &str, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let job = Self::empty(script);
        example_files(name).iter().for_each(|(name, content)| job.write(name, content));
        job
    }

    pub fn set_var(&mut self, name: &str, value: impl ToString) {
        self.env.insert(name.to_owned(), value.to_string());
    }

    pub fn dir(&self) -> PathBuf {
        self.root.path().join("job")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let content = content.as_ref();
        fs::write(path, if name == "goppi.toml" { with_test_store(content) } else { content.to_vec() }).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// Replaces text that must be in a file.
    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let text = self.read(name);
        assert!(text.contains(old), "{name} has no {old:?}:\n{text}");
        self.write(name, text.replace(old, new));
    }

    /// What is in `reports/`, by file name.
    pub fn reports(&self) -> BTreeMap<String, String> {
        files(&self.path("reports"))
    }

    /// `program` in the job's folder and environment.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir()).env_clear().envs(&self.env);
        command
    }

    /// `goppi LINE`, not yet started.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(GOPPI);
        for (index, part) in line.split('\'').enumerate() {
            command.args(if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
        }
        command
    }

    /// Starts `goppi LINE`.
    pub fn spawn(&self, line: &str) -> Running {
        Running::start(self.command(line))
    }

    /// Runs `goppi LINE` to its end.
    #[track_caller]
    pub fn goppi(&self, line: &str) -> Ran {
        self.spawn(line).wait()
    }

    /// Runs `goppi run`, which must exit with `code`.
    #[track_caller]
    pub fn run(&self, code: i32) -> Ran {
        self.goppi("run").exits(code)
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.goppi("status --json").exits(0).json()
    }

    /// Kills `goppi run -v` once it has told of `steps` steps and `then` has passed. Gives whether it was still at work.
    pub fn kill_run_after(&self, steps: usize, then: Duration) -> bool {
        let mut command = self.command("run -v");
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
        let told = lines.by_ref().filter(|line| line.starts_with('[')).take(steps).count();
        sleep(then);
        child.kill().and_then(|()| child.wait()).unwrap();
        told == steps
    }

    /// How many items are `pending`, `running`, `waiting`, `completed` or `failed`.
    #[track_caller]
    pub fn count(&self, state: &str) -> u64 {
        self.status()["items"][state].as_u64().unwrap()
    }

    #[track_caller]
    pub fn show(&self, id: &str) -> Value {
        self.goppi(&format!("show --json -- '{id}'")).exits(0).json()
    }

    #[track_caller]
    pub fn approvals(&self) -> Vec<Value> {
        serde_json::from_value(self.goppi("approvals --json").exits(0).json()).unwrap()
    }

    #[track_caller]
    pub fn audit(&self) -> Vec<Value> {
        self.goppi("audit").exits(0).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The audit lines of one kind of event.
    #[track_caller]
    pub fn events(&self, event: &str) -> Vec<Value> {
        self.audit().into_iter().filter(|line| line["event"] == event).collect()
    }

    /// The prompt of each request to the model, from the `skipped`th on, sorted.
    pub fn prompts_after(&self, skipped: usize) -> Vec<String> {
        let mut prompts: Vec<_> = self.provider.requests().into_iter().skip(skipped).map(|it| it.prompt).collect();
        prompts.sort();
        prompts
    }

    /// The tool results in the latest request to the model.
    #[track_caller]
    pub fn last_results(&self) -> Vec<String> {
        self.provider.requests().pop().expect("a request to the model").results
    }
}

/// Begins a job file that is run often. Such a model needs no price table, which takes most of a debug build's start.
pub const UNPRICED: &str = "model = 'ollama:scripted'\nprovider.concurrency = 32\n";

/// The binary under test.
pub const GOPPI: &str = match option_env!("GOPPI_UNDER_TEST") {
    Some(given) => given,
    None => env!("CARGO_BIN_EXE_goppi"),
};

/// With `GOPPI_TEST_STORE` set, every job that names no store keeps its log in that database.
fn with_test_store(toml: &[u8]) -> Vec<u8> {
    let has_store = String::from_utf8_lossy(toml).lines().any(|line| line.starts_with("store ="));
    let store = std::env::var("GOPPI_TEST_STORE").ok().filter(|_| !has_store);
    [store.map(|url| format!("store = '{url}'\nname = '${{JOB_NAME}}'\n")).unwrap_or_default().as_bytes(), toml]
        .concat()
}

/// A process that was started. It is killed when dropped.
pub struct Running {
    child: Child,
    line: String,
    streams: [NamedTempFile; 2],
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let streams = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let [stdout, stderr] = [0, 1].map(|index| File::options().append(true).open(&streams[index]).unwrap());
        let child = command.stdin(Stdio::piped()).stdout(stdout).stderr(stderr).spawn().unwrap();
        Self { child, line: format!("{:?}", command.get_args().collect::<Vec<_>>()), streams }
    }

    /// Writes to its standard input.
    pub fn input(mut self, text: &str) -> Self {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
        self
    }

    /// What it has printed so far.
    pub fn so_far(&self) -> Ran {
        let [stdout, stderr] =
            [0, 1].map(|index| String::from_utf8_lossy(&fs::read(&self.streams[index]).unwrap()).into_owned());
        Ran { line: self.line.clone(), code: None, stdout, stderr }
    }

    /// Waits until it has printed `text`, on either stream.
    #[track_caller]
    pub fn until_it_says(&self, text: &str) {
        let has_said = || self.so_far().text().contains(text);
        assert!(eventually(has_said), "it never said {text:?}: {}", self.so_far());
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Closes its standard input, and waits for its end.
    #[track_caller]
    pub fn wait(mut self) -> Ran {
        drop(self.child.stdin.take());
        assert!(eventually(|| self.has_ended()), "it never ended: {}", self.so_far());
        Ran { code: self.child.wait().unwrap().code(), ..self.so_far() }
    }

    /// SIGKILL, or its like on Windows.
    #[track_caller]
    pub fn kill(mut self) -> Ran {
        self.child.kill().unwrap();
        self.wait()
    }

    /// Ctrl-C.
    #[cfg(unix)]
    pub fn interrupt(&self) {
        self.signal(nix::sys::signal::SIGINT);
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: nix::sys::signal::Signal) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// What a command did. The checks give it back, so that they chain.
#[derive(Debug)]
pub struct Ran {
    line: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit {code}: {self}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.text().contains(text), "expected {text:?}: {self}");
        self
    }

    #[track_caller]
    pub fn omits(self, text: &str) -> Self {
        assert!(!self.text().contains(text), "expected no {text:?}: {self}");
        self
    }

    /// Standard output, which must be one JSON value.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} gave {:?}\n--- stdout\n{}--- stderr\n{}", self.line, self.code, self.stdout, self.stderr)
    }
}

fn eventually(mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        sleep((start.elapsed() / 10).clamp(Duration::from_micros(200), Duration::from_millis(50)));
    }
    true
}

/// Polls until `holds` does.
#[track_caller]
pub fn wait_until(what: &str, holds: impl FnMut() -> bool) {
    assert!(eventually(holds), "waited in vain until {what}");
}

/// Holds a script back until the test lets it go on.
#[derive(Clone, Default)]
pub struct Gate(Arc<std::sync::OnceLock<()>>);

impl Gate {
    pub fn open(&self) {
        let _ = self.0.set(());
    }

    pub fn pass(&self) {
        eventually(|| self.0.get().is_some());
    }
}

/// Every file under `folder`, by its relative name with `/`.
pub fn files(folder: &Path) -> BTreeMap<String, String> {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let name = |path: &Path| path.strip_prefix(folder).unwrap().to_string_lossy().replace('\\', "/");
    let text = |path: &Path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
    entries.map(|entry| (name(entry.path()), text(entry.path()))).collect()
}

/// The files of `examples/NAME`, without what running it there leaves behind.
pub fn example_files(name: &str) -> BTreeMap<String, String> {
    let mut found = files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples").join(name));
    found.retain(|name, _| !name.starts_with('.') && !name.starts_with("reports/"));
    assert!(found.contains_key("goppi.toml"), "there is no example {name}");
    found
}

/// A model that answers `About PROMPT.` at once.
pub fn answers(request: &Request) -> Reply {
    Reply::text(format!("About {}.", request.prompt))
}

/// A model that calls `tool` with `{"id": PROMPT}`, then answers with the result.
pub fn calls_once(tool: &'static str) -> impl Fn(&Request) -> Reply + Send + Sync + 'static {
    move |request| match request.results.last() {
        None => Reply::call(tool, serde_json::json!({ "id": request.prompt })),
        Some(result) => Reply::text(result),
    }
}

/// A model whose reply is the one numbered by how many tool results it has seen, and past those `Done.`
pub fn in_turn(replies: impl Into<Vec<Reply>>) -> impl Fn(&Request) -> Reply + Send + Sync + 'static {
    let replies = replies.into();
    move |request| replies.get(request.results.len()).cloned().unwrap_or_else(|| Reply::text("Done."))
}

/// A server with one read, `lookup(id)`, which gives `Found ID.`
pub fn lookup_server(dialect: Dialect) -> ToolServer {
    let schema = serde_json::json!({"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]});
    let lookup = Tool::new("lookup", |args| Ok(format!("Found {}.", args["id"].as_str().unwrap_or_default())));
    ToolServer::start(dialect, [lookup.schema(schema).reads()])
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in {text:?}");
}

/// The text in a field of a JSON object.
#[track_caller]
pub fn field<'a>(object: &'a Value, name: &str) -> &'a str {
    object[name].as_str().unwrap_or_else(|| panic!("no text in {name:?}: {object}"))
}
