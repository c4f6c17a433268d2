//! Running a job from Rust: functions as tools, an approver, and stopping.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use goppi::{
    Approval, Approver, CancellationToken, Decision, Function, Job, Options, Outcome, Progress, Records, WriteState,
};
use goppi_testkit::provider::{Provider, Reply};
use serde_json::json;
use tempfile::TempDir;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    /// The order's id.
    id: String,
}

/// A job folder, a model that calls `act` once for each item, and the ids that `act` was called with.
struct Bench {
    dir: TempDir,
    provider: Provider,
    calls: Arc<Mutex<Vec<String>>>,
}

impl Bench {
    fn new() -> Self {
        let provider = Provider::start(|request| match request.results.last() {
            None => Reply::call("act", json!({ "id": request.prompt })),
            Some(result) => Reply::text(result),
        });
        Self { dir: TempDir::new().unwrap(), provider, calls: Arc::default() }
    }

    fn job(&self, toml: &str, act: impl Fn(&str) -> Result<String, String> + Send + Sync + 'static) -> Job {
        let calls = Arc::clone(&self.calls);
        let tool = Function::new("act", "Acts on an order.", move |order: Order| {
            calls.lock().unwrap().push(order.id.clone());
            std::future::ready(act(&order.id))
        });
        let toml = format!("{toml}\n[limits]\nattempts = 1\nconcurrency = 1");
        Job::parse(self.dir.path(), &toml, self.provider.env().into_iter().collect()).unwrap().with_tool(tool)
    }

    fn calls(&self) -> Vec<String> {
        self.calls.lock().unwrap().clone()
    }

    fn records(&self) -> Records {
        Records::open(self.dir.path()).unwrap()
    }

    fn answer(&self, id: &str) -> String {
        self.records().story(None, id).unwrap().answer.unwrap()
    }
}

fn acts(id: &str) -> Result<String, String> {
    if id == "bad" { Err("There is no such order.".into()) } else { Ok(format!("Acted on {id}.")) }
}

#[tokio::test]
async fn a_function_is_a_read_with_its_schema_and_its_errors() {
    let (bench, finished) = (Bench::new(), Arc::new(Mutex::new(Vec::new())));
    let told = Arc::clone(&finished);
    let watcher = move |progress: Progress<'_>| {
        if let Progress::Finished { item, ending } = progress {
            told.lock().unwrap().push(format!("{item} {}", ending.reason));
        }
    };
    let job = bench.job("items = ['a', 'bad']\n[tools]\nread = ['act']", acts);
    // Spawning shows that a run can be moved to another thread.
    let running = tokio::spawn(goppi::run(job, Options { watcher: Some(Arc::new(watcher)), ..Options::default() }));
    let summary = running.await.unwrap().unwrap();

    assert_eq!((summary.outcome, summary.status.items.completed), (Outcome::Failed, 1));
    assert_eq!(*finished.lock().unwrap(), ["a completed", "bad tools_failed"]);
    assert_eq!(std::fs::read_to_string(bench.dir.path().join("reports/a.md")).unwrap(), "Acted on a.");
    assert!(summary.status.failures[0].detail.contains("There is no such order."));
    assert!(bench.provider.requests()[0].raw.contains("The order's id."));
}

struct Kim;

impl Approver for Kim {
    fn name(&self) -> String {
        "kim".into()
    }

    fn decide<'a>(&'a self, approval: &'a Approval) -> BoxFuture<'a, Option<Decision>> {
        Box::pin(std::future::ready(match approval.args["id"].as_str() {
            Some("yes") => Some(Decision::Approve),
            Some("no") => Some(Decision::Deny("It is too late.".into())),
            _ => None,
        }))
    }
}

#[tokio::test]
async fn a_function_is_a_write_that_an_approver_or_the_records_decide_on() {
    let bench = Bench::new();
    let job = Arc::new(bench.job("items = ['yes', 'no', 'later']\n[tools.write.act]\nkey = '{{ args.id }}'", acts));
    let attended = Options { approver: Some(Arc::new(Kim)), ..Options::default() };
    assert_eq!(goppi::run(job.clone(), attended).await.unwrap().outcome, Outcome::Waiting);
    assert_eq!(bench.calls(), ["yes"]);
    assert!(bench.answer("no").contains("It is too late."));
    assert!(bench.records().story(None, "yes").unwrap().steps.iter().any(|it| it.person.as_deref() == Some("kim")));

    let open: Vec<_> = bench.records().approvals().unwrap().into_iter().map(|approval| approval.id).collect();
    bench.records().decide(&open, &Decision::Approve, "lee").unwrap();
    assert_eq!(goppi::run(job.clone(), Options::default()).await.unwrap().outcome, Outcome::Completed);
    let (outcome, story) = goppi::ask(job, "yes", Options::default()).await.unwrap();
    assert!(outcome == Outcome::Completed && story.answer.unwrap().starts_with("Repeat"));
    assert_eq!(bench.calls(), ["yes", "later"]);
}

#[tokio::test]
async fn a_write_that_panics_is_in_doubt() {
    let bench = Bench::new();
    let toml = "items = ['a']\n[tools.write.act]\napprove = 'auto'\nkey = '{{ args.id }}'";
    let job = bench.job(toml, |_| panic!("half way through"));
    assert_eq!(goppi::run(job, Options::default()).await.unwrap().outcome, Outcome::Waiting);
    assert_eq!((bench.records().approvals().unwrap()[0].state, bench.calls().len()), (WriteState::InDoubt, 1));
}

#[tokio::test]
async fn a_stopped_run_goes_on_where_it_was() {
    const TOML: &str = "items = ['a', 'b']\n[tools]\nread = ['act']";
    let (bench, stop) = (Bench::new(), CancellationToken::new());
    let stopping = stop.clone();
    let job = bench.job(TOML, move |id| acts(id).inspect(|_| stopping.cancel()));
    let summary = goppi::run(job, Options { stop, ..Options::default() }).await.unwrap();
    assert_eq!((summary.outcome, summary.status.items.pending), (Outcome::Interrupted, 2));

    assert_eq!(goppi::run(bench.job(TOML, acts), Options::default()).await.unwrap().outcome, Outcome::Completed);
    assert_eq!((bench.calls(), bench.provider.requests().len()), (vec!["a".into(), "b".into()], 4));
}

#[tokio::test]
async fn a_run_whose_future_is_dropped_can_be_run_again() {
    const TOML: &str = "items = ['a', 'b']\n[tools.write.act]\napprove = 'auto'\nkey = '{{ args.id }}'";
    let (bench, called) = (Bench::new(), CancellationToken::new());
    let calling = called.clone();
    let job = bench.job(TOML, move |id| acts(id).inspect(|_| calling.cancel()));
    assert!(called.run_until_cancelled(goppi::run(job, Options::default())).await.is_none());

    let summary = goppi::run(bench.job(TOML, acts), Options::default()).await.unwrap();
    let items = summary.status.items;
    assert_eq!((items.completed + summary.status.in_doubt, items.running), (2, 0), "{:?}", summary.status);
    assert_eq!(bench.calls(), ["a", "b"]);
}
