//! Traces and metrics over OTLP, read with the OpenTelemetry project's own decoder.

use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, Uri},
};
use goppi_testkit::{
    provider::{Reply, Request},
    tool_server::{Dialect, ToolServer},
};
use opentelemetry_proto::tonic::{
    collector::{metrics::v1::ExportMetricsServiceRequest, trace::v1::ExportTraceServiceRequest},
    common::v1::any_value::Value as Attribute,
    trace::v1::Span,
};
use prost::Message;
use serde_json::json;

use crate::support::{Job, lookup_server};

type Posts = Arc<Mutex<Vec<(Uri, HeaderMap, Bytes)>>>;

struct Collector {
    url: String,
    posts: Posts,
    _runtime: tokio::runtime::Runtime,
}

impl Collector {
    fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, posts) = (format!("http://{}", listener.local_addr().unwrap()), Posts::default());
        let kept = Arc::clone(&posts);
        let keep = move |uri: Uri, headers: HeaderMap, body: Bytes| async move {
            kept.lock().unwrap().push((uri, headers, body))
        };
        runtime.spawn(axum::serve(listener, Router::new().fallback(keep)).into_future());
        Self { url, posts, _runtime: runtime }
    }

    fn bodies(&self, path: &str) -> Vec<Bytes> {
        self.posts
            .lock()
            .unwrap()
            .iter()
            .filter(|(uri, ..)| uri.path() == path)
            .map(|(.., body)| body.clone())
            .collect()
    }

    fn spans(&self) -> Vec<Span> {
        let requests =
            self.bodies("/v1/traces").into_iter().map(|body| ExportTraceServiceRequest::decode(body).unwrap());
        requests.flat_map(|it| it.resource_spans).flat_map(|it| it.scope_spans).flat_map(|it| it.spans).collect()
    }

    fn has_seen(&self, text: &str) -> bool {
        self.posts.lock().unwrap().iter().any(|(.., body)| String::from_utf8_lossy(body).contains(text))
    }
}

fn attribute(span: &Span, name: &str) -> Option<Attribute> {
    span.attributes.iter().find(|it| it.key == name)?.value.clone()?.value
}

fn team(request: &Request) -> Reply {
    match (request.tools.contains(&"finder".to_owned()), request.results.last()) {
        (true, None) => Reply::call("finder", json!({"task": request.prompt})),
        (false, None) => Reply::call("lookup", json!({"id": request.prompt})),
        (_, Some(result)) => Reply::text(result).with_usage(120, 20, 7),
    }
}

fn team_job(server: &ToolServer, address: &str) -> Job {
    let toml = format!(
        "model = 'openai:gpt-5.4-mini'\nitems = ['private-matter']\n[servers.main]\n{}\n\
         [agents.finder]\ndescription = 'Finds.'\ntools = {{ read = ['lookup'] }}",
        server.toml()
    );
    let job = Job::new(&toml, team);
    job.write(
        ".env",
        format!("OTEL_EXPORTER_OTLP_ENDPOINT={address}\nOTEL_EXPORTER_OTLP_HEADERS=x-api-key=fictional\n"),
    );
    job
}

#[test]
fn an_item_with_a_sub_agent_is_one_tree_whose_context_reaches_the_server() {
    for dialect in [Dialect::Stateless, Dialect::ModernStdio] {
        let (collector, server) = (Collector::start(), lookup_server(dialect));
        team_job(&server, &collector.url).run(0).omits("collector");
        let spans = collector.spans();
        let parent_of =
            |span: &Span| spans.iter().find(|it| it.span_id == span.parent_span_id).map_or("", |it| &it.name);
        let mut tree: Vec<_> = spans.iter().map(|span| format!("{} > {}", parent_of(span), span.name)).collect();
        tree.sort();
        let expected = [
            " > invoke_agent goppi",
            "invoke_agent finder > chat gpt-5.4-mini",
            "invoke_agent finder > chat gpt-5.4-mini",
            "invoke_agent finder > tools/call lookup",
            "invoke_agent goppi > chat gpt-5.4-mini",
            "invoke_agent goppi > chat gpt-5.4-mini",
            "invoke_agent goppi > invoke_agent finder",
        ];
        assert_eq!(tree, expected);
        assert!(
            spans.iter().any(|span| attribute(span, "gen_ai.usage.input_tokens") == Some(Attribute::IntValue(120)))
        );

        let call = spans.iter().find(|span| span.name == "tools/call lookup").unwrap();
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        assert_eq!(
            server.calls()[0].meta["traceparent"],
            format!("00-{}-{}-01", hex(&call.trace_id), hex(&call.span_id))
        );

        let metrics =
            collector.bodies("/v1/metrics").into_iter().map(|body| ExportMetricsServiceRequest::decode(body).unwrap());
        let metrics =
            metrics.flat_map(|it| it.resource_metrics).flat_map(|it| it.scope_metrics).flat_map(|it| it.metrics);
        let mut names: Vec<_> = metrics.map(|metric| metric.name).collect();
        names.sort();
        assert_eq!(
            names,
            [
                "gen_ai.client.operation.duration",
                "gen_ai.client.token.usage",
                "goppi.items",
                "mcp.client.operation.duration"
            ]
        );
        assert!(collector.posts.lock().unwrap().iter().all(|(_, headers, _)| headers["x-api-key"] == "fictional"));
        assert!(!collector.has_seen("private-matter"));
    }
}

#[test]
fn content_is_exported_when_it_is_asked_for() {
    let (collector, server) = (Collector::start(), lookup_server(Dialect::Stateless));
    let mut job = team_job(&server, &collector.url);
    job.set_var("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true");
    job.run(0);
    let call = collector.spans().into_iter().find(|span| span.name == "tools/call lookup").unwrap();
    assert_eq!(
        attribute(&call, "gen_ai.tool.call.result"),
        Some(Attribute::StringValue("Found private-matter.".into()))
    );
    assert!(collector.has_seen(r#"{"role":"user","parts":[{"type":"text","content":"private-matter"}]}"#));
}

#[test]
fn a_failed_item_is_an_error_span_without_its_words() {
    let collector = Collector::start();
    let mut job = Job::new("items = ['a']\n[limits]\nattempts = 1", |_| Reply::refusal("private-matter"));
    job.set_var("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("{}/v1/traces", collector.url));
    job.run(1);
    let item = collector.spans().into_iter().find(|span| span.parent_span_id.is_empty()).unwrap();
    assert_eq!(attribute(&item, "error.type"), Some(Attribute::StringValue("refused".into())));
    assert!(!collector.has_seen("private-matter") && collector.bodies("/v1/metrics").is_empty());
}

#[test]
fn a_collector_that_never_answers_or_is_misconfigured_fails_nothing() {
    let (silent, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), lookup_server(Dialect::Stateless));
    let mut job = team_job(&server, &format!("http://{}", silent.local_addr().unwrap()));
    // Longer than the test's own patience, so that a run which waited for it would fail the test.
    job.set_var("OTEL_EXPORTER_OTLP_TIMEOUT", 600_000);
    job.run(0).says("did not take all spans");
    job.set_var("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    job.goppi("run --name again").exits(0).says("http/protobuf");
}
