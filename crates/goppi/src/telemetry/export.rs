//! Sending spans and metrics over OTLP/HTTP, as the standard `OTEL_*` variables of the process say.
//!
//! The SDK exports from threads of its own and drops what it has no room for, so no item ever waits for a collector.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{MetricExporter, RetryPolicy, SpanExporter, WithHttpConfig};
use opentelemetry_sdk::{Resource, metrics::SdkMeterProvider, trace::SdkTracerProvider};
use tokio::sync::oneshot;

/// The longest that a command's end waits for the last export.
const LAST_EXPORT: Duration = Duration::from_millis(1_500);
const EXPORT_TIMEOUT_MS: u64 = 10_000;

pub(super) struct Providers {
    pub traces: SdkTracerProvider,
    pub metrics: SdkMeterProvider,
    spans_were_lost: Arc<AtomicBool>,
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn for_signal(signal: &str, setting: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_{signal}_{setting}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{setting}")))
}

/// Nothing is exported unless an address is given or OTLP is asked for by name.
fn is_wanted(signal: &str) -> Result<bool, String> {
    let is_wanted = match variable(&format!("OTEL_{signal}_EXPORTER")) {
        _ if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) => false,
        Some(exporters) => exporters.split(',').any(|name| name.trim() == "otlp"),
        None => for_signal(signal, "ENDPOINT").is_some(),
    };
    match for_signal(signal, "PROTOCOL").filter(|protocol| is_wanted && !protocol.starts_with("http/")) {
        Some(protocol) => {
            Err(format!("goppi sends OTLP over HTTP, not {protocol}; use http/protobuf, usually on port 4318"))
        }
        None => Ok(is_wanted),
    }
}

impl Providers {
    /// `None` if nothing is to be exported.
    pub fn from_env() -> Result<Option<Self>, String> {
        let (has_traces, has_metrics) = (is_wanted("TRACES")?, is_wanted("METRICS")?);
        if !has_traces && !has_metrics {
            return Ok(None);
        }
        let is_named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
        let resource =
            if is_named { Resource::builder() } else { Resource::builder().with_service_name("goppi") }.build();
        let mut traces = SdkTracerProvider::builder().with_resource(resource.clone());
        let mut metrics = SdkMeterProvider::builder().with_resource(resource);
        let client = Client::new("TRACES");
        let spans_were_lost = Arc::clone(&client.has_failed);
        // The SDK's own messages quote the address, which can hold a key.
        let unusable = |_| {
            "an OTEL_EXPORTER_OTLP_* variable cannot be used; check the address, the protocol and the compression"
                .to_owned()
        };
        if has_traces {
            let exporter =
                SpanExporter::builder().with_http().with_http_client(client).with_retry_policy(RetryPolicy::disabled());
            traces = traces.with_batch_exporter(exporter.build().map_err(unusable)?);
        }
        if has_metrics {
            let exporter = MetricExporter::builder()
                .with_http()
                .with_http_client(Client::new("METRICS"))
                .with_retry_policy(RetryPolicy::disabled());
            metrics = metrics.with_periodic_exporter(exporter.build().map_err(unusable)?);
        }
        Ok(Some(Self { traces: traces.build(), metrics: metrics.build(), spans_were_lost }))
    }

    /// Exports what is left, and gives whether every span that was sent arrived.
    pub async fn close(&self) -> bool {
        let aside = |work: Box<dyn FnOnce() + Send>| {
            let (done, waiter) = oneshot::channel();
            std::thread::spawn(move || {
                work();
                done.send(())
            });
            waiter
        };
        let (traces, metrics) = (self.traces.clone(), self.metrics.clone());
        let both = futures_util::future::join(
            aside(Box::new(move || drop(traces.shutdown()))),
            aside(Box::new(move || drop(metrics.shutdown()))),
        );
        let has_lost = || self.spans_were_lost.load(Ordering::Relaxed);
        !has_lost() && tokio::time::timeout(LAST_EXPORT, both).await.is_ok() && !has_lost()
    }
}

/// goppi's own HTTP client, for a thread that has no runtime.
#[derive(Debug)]
struct Client {
    timeout: Duration,
    has_failed: Arc<AtomicBool>,
}

impl Client {
    fn new(signal: &str) -> Self {
        let timeout = for_signal(signal, "TIMEOUT").and_then(|ms| ms.parse().ok()).unwrap_or(EXPORT_TIMEOUT_MS);
        Self { timeout: Duration::from_millis(timeout), has_failed: Arc::default() }
    }

    fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        static SHARED: OnceLock<Option<(tokio::runtime::Runtime, reqwest::Client)>> = OnceLock::new();
        let shared = SHARED.get_or_init(|| {
            let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
            runtime.ok().zip(crate::http::client().build().ok())
        });
        let (runtime, client) = shared.as_ref().ok_or("no HTTP client")?;
        let mut request = reqwest::Request::try_from(request)?;
        *request.timeout_mut() = Some(self.timeout);
        let status = runtime.block_on(async { client.execute(request).await?.error_for_status() })?.status();
        Ok(Response::builder().status(status).body(Bytes::new())?)
    }
}

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        self.send(request).inspect_err(|_| self.has_failed.store(true, Ordering::Relaxed))
    }
}
