//! One MCP server, as the rest of goppi sees it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::gate::Gate;
use super::keeper::Keeper;
use super::link::{Reply, Request};
use super::{
    Asking, CallError, ConnectError, Continuation, Host, Pausing, RemoteTool, Resource, Round, ServerConfig, ToolOutput,
};

/// How often a server may ask for input in one call.
const MAX_INPUT_ROUNDS: usize = 10;

const REFUSED: &str =
    "The server's request for input was declined or left unanswered, so this does not count as done. The server said:";

/// A connected server. It restarts or reconnects by itself, and never sends a call twice.
pub struct Server {
    keeper: Keeper,
    gate: Gate,
}

/// One call of a tool.
#[derive(Debug, Clone, Copy)]
pub struct ToolCall<'a> {
    /// The tool's name on its server.
    pub tool: &'a str,
    /// The arguments.
    pub args: &'a Map<String, Value>,
    /// How long the server has to answer. Time spent queued, reconnecting or waiting for a person is not counted.
    pub timeout: Duration,
    /// Before a write, a connection that has been idle is checked, so that a dead one does not put the write in doubt.
    pub is_write: bool,
}

impl Server {
    /// Starts or reaches the server and lists its tools.
    pub async fn connect(name: &str, config: &ServerConfig, host: &Host) -> Result<Self, ConnectError> {
        let wrong = |fault: String| ConnectError {
            message: format!("server `{name}`: {fault}"),
            hint: format!("correct [servers.{name}] in goppi.toml"),
        };
        config.check().map_err(wrong)?;
        let gate = Gate::new(config).map_err(wrong)?;
        let keeper = Keeper::new(name, config, host).map_err(wrong)?;
        keeper.start().await?;
        Ok(Self { keeper, gate })
    }

    /// Keeps to one share of the server's `rate` and `concurrency`, which this many processes have between them.
    #[cfg(feature = "cluster")]
    pub(crate) fn share_among(&self, processes: u32) {
        self.gate.share_among(processes);
    }

    /// The latest list of tools.
    pub fn tools(&self) -> Arc<[RemoteTool]> {
        self.keeper.catalog().tools.clone()
    }

    /// Why each entry of the latest list that is no usable tool was left out.
    pub fn set_aside(&self) -> Vec<String> {
        self.keeper.catalog().set_aside.clone()
    }

    /// Calls a tool, at most once. Dropping the future tells the server to stop.
    pub async fn call(&self, call: ToolCall<'_>) -> Result<ToolOutput, CallError> {
        self.call_asking(call, Asking::default()).await
    }

    /// Like [`call`](Self::call), with someone to answer the server's questions and hear of its progress.
    ///
    /// A write whose question was declined or cancelled gives an error, whatever the server goes on to say.
    pub async fn call_asking(&self, call: ToolCall<'_>, asking: Asking<'_>) -> Result<ToolOutput, CallError> {
        self.call_pausing(call, asking, Pausing::default()).await
    }

    pub(crate) async fn call_pausing(
        &self,
        call: ToolCall<'_>,
        asking: Asking<'_>,
        pausing: Pausing<'_>,
    ) -> Result<ToolOutput, CallError> {
        let params = || json!({ "name": call.tool, "arguments": call.args });
        let catalog = self.keeper.catalog();
        let headers = catalog.headers.get(call.tool).map(|headers| headers.fill(call.args)).unwrap_or_default();
        let mut request =
            Request { headers, asking, is_write: call.is_write, ..Request::new("tools/call", call.timeout) };
        let reply = self.converse(&mut request, params, pausing).await;
        let mut output = self.output(reply, ToolOutput::of_call)?;
        // Servers commonly report "cancelled" as an ordinary result.
        if call.is_write && request.was_refused.into_inner() {
            (output.is_error, output.text) = (true, format!("{REFUSED} {}", output.text));
        }
        Ok(output)
    }

    /// The server's resources. A server that has none gives an empty list.
    pub async fn list_resources(&self, timeout: Duration) -> Result<Vec<Resource>, CallError> {
        let _place = self.gate.enter().await;
        let link = self.keeper.link(false).await?;
        if !link.offers_resources() {
            return Ok(Vec::new());
        }
        self.gate.pace().await;
        let listed = link.list("resources/list", "resources", timeout).await;
        let entries = listed.and_then(|reply| reply.map_err(CallError::lost));
        let entries = entries.map_err(|error| self.keeper.explain(error))?;
        Ok(entries.into_iter().filter_map(Resource::read).collect())
    }

    /// The contents of one resource. An unknown one gives an output with `is_error` set.
    pub async fn read_resource(&self, uri: &str, timeout: Duration) -> Result<ToolOutput, CallError> {
        let request = &mut Request::new("resources/read", timeout);
        let reply = self.converse(request, || json!({ "uri": uri }), Pausing::default()).await;
        self.output(reply, ToolOutput::of_resource)
    }

    /// Ends the session or stops the child, within about two seconds. Later calls are `Unavailable`.
    pub async fn close(&self) {
        self.keeper.close().await;
    }

    fn output(&self, reply: Result<Reply, CallError>, read: fn(Value) -> ToolOutput) -> Result<ToolOutput, CallError> {
        Ok(reply?.map_or_else(ToolOutput::error, read).without(self.keeper.secrets()))
    }

    /// Sends a request, and goes on with it for as long as the server answers that it needs input first.
    async fn converse(
        &self,
        request: &mut Request<'_>,
        first_params: impl Fn() -> Value,
        pausing: Pausing<'_>,
    ) -> Result<Reply, CallError> {
        let mut params = first_params();
        if pausing.earlier.is_some_and(|earlier| earlier.add_to(&mut params)) {
            request.was_refused.store(true, Relaxed);
        }
        for round in 0..=MAX_INPUT_ROUNDS {
            let mut result = match self.send(request, params, pausing).await {
                Ok(Ok(result)) if result["resultType"] == "input_required" => result,
                // The earlier rounds did arrive, and nothing says that they had no effect.
                Err(CallError::NotSent { message } | CallError::Unavailable { message, .. }) if round > 0 => {
                    return Err(CallError::Lost { message });
                }
                outcome => return outcome,
            };
            self.keeper.secrets().hide_in_json(&mut result["inputRequests"]);
            let asked = match Round::read(result) {
                Ok(asked) => asked,
                Err(refusal) => return Ok(Err(refusal)),
            };
            if asked.questions.is_empty() {
                // With nothing to ask, the server only wants time.
                tokio::time::sleep(Duration::from_millis(10 << round.min(7))).await;
            } else if let Some(pause) = pausing.pause {
                pause(asked);
                return Err(CallError::lost("it waits for input"));
            }
            let mut next = Continuation { state: asked.state, answers: Vec::new() };
            for (key, question) in asked.questions {
                next.answers.push((key, question.clone(), request.asking.ask(question).await));
            }
            params = first_params();
            request.was_refused.fetch_or(next.add_to(&mut params), Relaxed);
        }
        Ok(Err(format!("the server asked for input more than {MAX_INPUT_ROUNDS} times")))
    }

    /// Sends one round, and takes the time that it used off the request's allowance.
    async fn send(&self, request: &mut Request<'_>, params: Value, pausing: Pausing<'_>) -> Result<Reply, CallError> {
        let _place = self.gate.enter().await;
        while let Some(time) = self.keeper.link(false).await?.throttled_until() {
            tokio::time::sleep_until(time).await;
        }
        // Boxed once it may start, so that the calls that wait stay small.
        self.gate.ramp(|| Box::pin(self.send_now(request, params, pausing))).await
    }

    async fn send_now(
        &self,
        request: &mut Request<'_>,
        params: Value,
        pausing: Pausing<'_>,
    ) -> Result<Reply, CallError> {
        if self.gate.is_paced() {
            // Turns taken while the server is down would all fall due at once when it is back.
            self.keeper.link(false).await?;
            self.gate.pace().await;
        }
        let link = self.keeper.link(request.is_write).await?;
        request.leave_by = pausing.clear().await?;
        let sent = Instant::now();
        let reply = link.request(request, params).await;
        request.timeout = request.timeout.saturating_sub(sent.elapsed());
        reply.map_err(|error| self.keeper.explain(error))
    }
}
