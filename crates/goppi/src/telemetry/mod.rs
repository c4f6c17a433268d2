//! OpenTelemetry traces and metrics, by the GenAI and MCP conventions.
//!
//! An agent's span is the current context while its item is driven, so that its calls and sub-agents nest under it.

mod content;
mod export;

use std::{collections::HashMap, time::Instant};

use goppi_core::{Event, Message, State, Task, ToolFault, ToolReply, ledger::Change};
use opentelemetry::{
    Array, Context, InstrumentationScope, KeyValue, Value,
    metrics::{Counter, Histogram, MeterProvider},
    propagation::TextMapPropagator,
    trace::{SpanKind, Status, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_sdk::{propagation::TraceContextPropagator, trace::SdkTracer};

use self::export::Providers;
use crate::{
    Line,
    model::{Answer, ModelError},
    tools::Request,
};

const CAPTURE_CONTENT: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";

pub(crate) struct Telemetry {
    providers: Providers,
    tracer: SdkTracer,
    captures_content: bool,
    /// Without `id`, an item is named by its own text, which is content.
    shows_ids: bool,
    tokens: Histogram<u64>,
    model_seconds: Histogram<f64>,
    mcp_seconds: Histogram<f64>,
    tool_seconds: Histogram<f64>,
    items: Counter<u64>,
}

/// A call in flight.
pub(crate) struct Call {
    pub context: Context,
    /// The attributes that its metrics have too.
    labels: Vec<KeyValue>,
    began: Instant,
}

/// `traceparent` and `tracestate` of the current span, for the `_meta` of an MCP request.
pub(crate) fn trace_context() -> Option<serde_json::Value> {
    Context::map_current(Context::has_active_span).then(|| {
        let mut fields = HashMap::new();
        TraceContextPropagator::new().inject(&mut fields);
        fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    })
}

fn label(name: &'static str, value: &str) -> KeyValue {
    KeyValue::new(name, value.to_owned())
}

fn count(name: &'static str, value: u64) -> KeyValue {
    KeyValue::new(name, i64::try_from(value).unwrap_or(i64::MAX))
}

impl Telemetry {
    /// `None` if the process's variables ask for none. Fails with what is wrong with them.
    pub fn from_env(has_ids: bool) -> Result<Option<Self>, String> {
        let Some(providers) = Providers::from_env()? else { return Ok(None) };
        let scope = InstrumentationScope::builder("goppi").with_version(env!("CARGO_PKG_VERSION")).build();
        let meter = providers.metrics.meter_with_scope(scope.clone());
        let powers = |first: f64, factor: f64| (0..14).map(|nth| first * factor.powi(nth)).collect::<Vec<_>>();
        let seconds =
            |name: &'static str| meter.f64_histogram(name).with_unit("s").with_boundaries(powers(0.01, 2.0)).build();
        let captures_content = export::variable(CAPTURE_CONTENT)
            .is_some_and(|value| ["true", "span_only", "span_and_event"].contains(&value.to_lowercase().as_str()));
        Ok(Some(Self {
            tracer: providers.traces.tracer_with_scope(scope),
            captures_content,
            shows_ids: has_ids || captures_content,
            tokens: meter
                .u64_histogram("gen_ai.client.token.usage")
                .with_unit("{token}")
                .with_boundaries(powers(1.0, 4.0))
                .build(),
            model_seconds: seconds("gen_ai.client.operation.duration"),
            mcp_seconds: seconds("mcp.client.operation.duration"),
            tool_seconds: seconds("gen_ai.execute_tool.duration"),
            items: meter.u64_counter("goppi.items").with_unit("{item}").build(),
            providers,
        }))
    }

    /// Exports what is left, and gives whether all spans arrived.
    pub async fn close(&self) -> bool {
        self.providers.close().await
    }

    /// A child of the current span, which ends when the last copy of its context is dropped.
    fn start(&self, name: String, kind: SpanKind, attributes: impl IntoIterator<Item = KeyValue>) -> Context {
        Context::current_with_span(
            self.tracer.span_builder(name).with_kind(kind).with_attributes(attributes).start(&self.tracer),
        )
    }

    /// The span of one stretch of work on an item.
    pub fn agent(&self, task: &Task) -> Context {
        let name = if task.agent.name.is_empty() { "goppi" } else { &task.agent.name };
        let attributes = [
            label("gen_ai.operation.name", "invoke_agent"),
            label("gen_ai.agent.name", name),
            label("gen_ai.conversation.id", &conversation(task)),
            label("goppi.run.name", &task.scope.run),
        ];
        let id = self.shows_ids.then(|| label("goppi.item.id", &task.scope.id));
        self.start(format!("invoke_agent {name}"), SpanKind::Internal, attributes.into_iter().chain(id))
    }

    /// Puts the harness's decisions on the current span: their kinds, and none of their text.
    pub fn observe(&self, task: &Task, state: &State, event: &Event) {
        let is_decision = match event {
            Event::Write { change, .. } => !matches!(change, Change::Done { .. } | Change::Failed { .. }),
            Event::Returned(returned) => returned.ms == 0 && !returned.outcome.succeeded(),
            Event::Replied { .. } | Event::Started { .. } | Event::Lost { .. } => false,
            _ => true,
        };
        if !is_decision {
            return;
        }
        let (line, context) = (Line::of("", "", "", state, event, None), Context::current());
        let tool = line.tool_name.filter(|name| task.agent.tools.contains_key(name));
        let facts = [
            ("gen_ai.tool.name", tool),
            ("goppi.outcome", line.outcome.map(|it| it.to_string())),
            ("goppi.exit_reason", line.exit_reason),
        ];
        let facts: Vec<_> = facts.into_iter().filter_map(|(name, value)| Some(KeyValue::new(name, value?))).collect();
        let Event::Finished(ending) = event else {
            return context.span().add_event(format!("goppi.{}", line.event), facts);
        };
        if task.ancestors.is_empty() {
            self.items.add(1, &facts);
        }
        context.span().set_attributes(facts);
        if !ending.reason.is_completion() {
            fail(&context, &ending.reason.to_string());
        }
    }

    /// `skill` and `messages` are exported only if content is asked for.
    pub fn model_call(&self, task: &Task, spec: &str, skill: &str, messages: &[Message]) -> Call {
        let (vendor, model) = spec.split_once(':').unwrap_or_default();
        let labels = vec![
            label("gen_ai.operation.name", "chat"),
            label("gen_ai.provider.name", vendor.trim_end_matches("-chat")),
            label("gen_ai.request.model", model),
        ];
        let mut attributes = vec![
            label("gen_ai.conversation.id", &conversation(task)),
            count("gen_ai.request.max_tokens", task.agent.limits.max_output_tokens.into()),
        ];
        if self.captures_content {
            attributes.push(KeyValue::new("gen_ai.system_instructions", content::instructions(skill)));
            attributes.push(KeyValue::new("gen_ai.input.messages", content::input(messages)));
        }
        let context = self.start(format!("chat {model}"), SpanKind::Client, labels.iter().cloned().chain(attributes));
        Call { context, labels, began: Instant::now() }
    }

    pub fn model_ended(&self, mut call: Call, asked: &Result<Answer, ModelError>) {
        match asked {
            Ok(Answer { reply, throttled, .. }) => {
                let (span, usage) = (call.context.span(), reply.usage);
                let reasons = Value::Array(Array::String(vec![content::finish_reason(reply).to_owned().into()]));
                span.set_attributes([
                    KeyValue::new("gen_ai.response.finish_reasons", reasons),
                    count("gen_ai.usage.input_tokens", usage.input),
                    count("gen_ai.usage.output_tokens", usage.output),
                    count("gen_ai.usage.cache_read.input_tokens", usage.cache_read),
                    count("gen_ai.usage.cache_creation.input_tokens", usage.cache_write),
                    KeyValue::new("goppi.throttled_seconds", throttled.as_secs_f64()),
                ]);
                span.set_attributes(reply.cost_usd.map(|usd| KeyValue::new("goppi.cost_usd", usd)));
                span.set_attributes(
                    self.captures_content.then(|| KeyValue::new("gen_ai.output.messages", content::output(reply))),
                );
                for (kind, tokens) in [("input", usage.input), ("output", usage.output)] {
                    self.tokens.record(tokens, &[call.labels.as_slice(), &[label("gen_ai.token.type", kind)]].concat());
                }
            }
            Err(error) => call.labels.push(fail(
                &call.context,
                match error {
                    ModelError::TimedOut => "timeout",
                    ModelError::Overflow { .. } => "context_overflow",
                    ModelError::Rejected { .. } => "request_rejected",
                    _ => "provider_error",
                },
            )),
        }
        self.model_seconds.record(call.began.elapsed().as_secs_f64(), &call.labels);
    }

    pub fn tool_call(&self, request: Request<'_>) -> Call {
        let (tool, is_mcp) = (&request.target.tool, request.is_for_server());
        let mut labels = vec![label("gen_ai.operation.name", "execute_tool"), label("gen_ai.tool.name", tool)];
        labels.extend(is_mcp.then(|| label("mcp.method.name", "tools/call")));
        let mut attributes =
            vec![label("goppi.server", &request.target.server), KeyValue::new("goppi.is_write", request.is_write)];
        attributes.extend(self.captures_content.then(|| {
            KeyValue::new("gen_ai.tool.call.arguments", serde_json::Value::Object(request.args.clone()).to_string())
        }));
        let (verb, kind) = if is_mcp { ("tools/call", SpanKind::Client) } else { ("execute_tool", SpanKind::Internal) };
        let context = self.start(format!("{verb} {tool}"), kind, labels.iter().cloned().chain(attributes));
        Call { context, labels, began: Instant::now() }
    }

    /// `result` is `None` if the server could not be used at all.
    pub fn tool_ended(&self, mut call: Call, result: Option<&Result<ToolReply, ToolFault>>) {
        if let Some(Ok(reply)) = result.filter(|_| self.captures_content) {
            call.context.span().set_attribute(label("gen_ai.tool.call.result", &reply.text));
        }
        let error = match result {
            Some(Ok(reply)) => reply.is_error.then_some("tool_error"),
            Some(Err(ToolFault::NoReply(_))) => Some("no_reply"),
            Some(Err(ToolFault::NotSent(_))) | None => Some("not_sent"),
            Some(Err(ToolFault::Asks(_))) => None,
        };
        call.labels.extend(error.map(|error| fail(&call.context, error)));
        let is_mcp = call.labels.iter().any(|label| label.key.as_str() == "mcp.method.name");
        (if is_mcp { &self.mcp_seconds } else { &self.tool_seconds })
            .record(call.began.elapsed().as_secs_f64(), &call.labels);
    }
}

/// The same for all stretches of one item, and for no other item of any job.
fn conversation(task: &Task) -> String {
    goppi_core::digest(format!("{}/{}", task.salt, task.root()).as_bytes())[..16].to_owned()
}

/// Marks the span as failed, and gives the attribute that says how. Messages can quote content, so there is none.
fn fail(context: &Context, kind: &str) -> KeyValue {
    context.span().set_status(Status::error(kind.to_owned()));
    context.span().set_attribute(label("error.type", kind));
    label("error.type", kind)
}
