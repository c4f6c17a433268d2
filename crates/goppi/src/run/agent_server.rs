//! The job's agent as an MCP server with one tool. Each call is an item, under the job's limits, ledger and log.
//!
//! A client can give a task, and go on with one that waited. It has no way to decide anything.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, join_all},
};
use goppi_core::ItemId;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    handler::server::common::reject_cursor,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations, object,
    },
    service::RequestContext,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Assistant, Options, Outcome, Progress};
use crate::{Approval, Error, Job, job, lock, view};

const TOOL: &str = "ask_agent";

/// How the ids of its items begin. A client can go on with these, and not with a person's chats and questions.
const KIND: &str = "agent";

/// An [`rmcp::ServerHandler`] for the transports of `goppi_servers`. Clones share their connections and their run.
#[derive(Clone)]
pub struct AgentServer(Arc<Service>);

struct Service {
    assistant: Assistant,
    options: Options,
    tool: Tool,
    /// The items being driven, by their ids.
    at_work: Mutex<HashMap<String, Work>>,
}

/// An item being driven, in a task that outlives the call if a tool's own call has to stay open for a person.
#[derive(Clone)]
struct Work {
    ended: Shared<BoxFuture<'static, CallToolResult>>,
    has_held: watch::Receiver<bool>,
    stop: CancellationToken,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    task: Option<String>,
    resume: Option<String>,
}

impl AgentServer {
    /// Connects to the job's model and servers. Of `options`, the model, the watcher, `follow` and `stop` matter.
    pub async fn open(job: impl Into<Arc<Job>>, options: &Options) -> Result<Self, Error> {
        let job = job.into();
        let Options { model, watcher, follow, stop, .. } = options.clone();
        let options = Options { model, watcher, follow, stop: stop.child_token(), ..Options::default() };
        let (tool, assistant) = (tool(&job)?, Assistant::open(job, &options).await?);
        Ok(Self(Arc::new(Service { assistant, options, tool, at_work: Mutex::default() })))
    }

    /// Stops the items at work, waits for their writes in flight, and closes the connections.
    pub async fn close(&self) -> Result<(), Error> {
        self.0.options.stop.cancel();
        let ends: Vec<_> = self.at_work().values().map(|work| work.ended.clone()).collect();
        join_all(ends).await;
        self.0.assistant.close().await
    }

    fn at_work(&self) -> MutexGuard<'_, HashMap<String, Work>> {
        lock(&self.0.at_work)
    }

    /// Dropping the future stops the item.
    async fn answer(&self, arguments: Value) -> Result<CallToolResult, Error> {
        let (item, id) = self.item_for(arguments).await?;
        let mut work = self.at_work().entry(id.clone()).or_insert_with(|| self.start(item, id.clone())).clone();
        let stopper = work.stop.drop_guard();
        loop {
            tokio::select! {
                biased;
                ended = &mut work.ended => return Ok(ended),
                Ok(()) = work.has_held.changed() => {}
            }
            let open = self.awaited(item).await?;
            if !open.is_empty() {
                stopper.disarm();
                return Ok(waiting(&id, &open));
            }
        }
    }

    async fn item_for(&self, arguments: Value) -> Result<(ItemId, String), Error> {
        let wrong = |fault: String| Error::request(fault, "give `task`, or `resume` with the id of a task that waited");
        let Arguments { task, resume } = serde_json::from_value(arguments).map_err(|error| wrong(error.to_string()))?;
        // Models fill in every argument, and repeat the task when they go on with it.
        match resume.map(|id| crate::normal_name(&id)).filter(|id| !id.is_empty()) {
            Some(id) if id.starts_with(&format!("{KIND}-")) => {
                let is_ours = self.at_work().contains_key(&id);
                Ok((self.0.assistant.find(&id, is_ours).await?, id))
            }
            Some(id) => Err(wrong(format!("there is no task {id:?}"))),
            None => {
                let task = task.filter(|task| !task.trim().is_empty());
                self.0.assistant.add(KIND, &task.ok_or_else(|| wrong("the task is empty".into()))?, Vec::new()).await
            }
        }
    }

    fn start(&self, item: ItemId, id: String) -> Work {
        let (server, stop, (held, has_held)) = (self.clone(), self.0.options.stop.child_token(), watch::channel(false));
        let outer = self.0.options.clone();
        let watcher = Arc::new(move |progress: Progress<'_>| {
            if matches!(progress, Progress::Held { .. }) {
                held.send_replace(true);
            }
            outer.tell(progress);
        });
        let options = Options { watcher: Some(watcher), stop: stop.clone(), ..self.0.options.clone() };
        let task = tokio::spawn(async move {
            let result = server.drive(item, &options).await.unwrap_or_else(|error| server.refusal(&error));
            server.at_work().remove(&id);
            result
        });
        let ended = task.map(|ended| ended.unwrap_or_else(|error| failure(error.to_string()))).boxed().shared();
        Work { ended, has_held, stop }
    }

    async fn drive(&self, item: ItemId, options: &Options) -> Result<CallToolResult, Error> {
        let (outcome, story) = self.0.assistant.drive(item, options).await?;
        let id = &story.item;
        Ok(match outcome {
            Outcome::Completed => {
                let answer = story.answer.unwrap_or_default();
                result(json!({ "status": "completed", "id": id, "answer": answer }), answer)
            }
            Outcome::Waiting => waiting(id, &self.awaited(item).await?),
            Outcome::Failed => {
                let (reason, detail) = (story.exit_reason.unwrap_or_default(), story.detail.unwrap_or_default());
                failure(format!("Task {id} failed ({reason}): {detail}"))
            }
            Outcome::Interrupted => failure(format!("Task {id} was stopped. {}", how_to_resume(id))),
        })
    }

    async fn awaited(&self, item: ItemId) -> Result<Vec<Approval>, Error> {
        Ok(self.0.assistant.connections.writer.run(false, move |log| view::awaited_by(log, item)).await?)
    }

    fn refusal(&self, error: &Error) -> CallToolResult {
        let text = format!("{error}; {}", error.hint());
        if !matches!(error, Error::Request { .. }) {
            self.0.options.tell(Progress::Notice(&text));
        }
        failure(text)
    }
}

fn tool(job: &Job) -> Result<Tool, Error> {
    let place = job.source.at("skill");
    let skill = job.file.skill.as_ref().map(|name| job::read_named(&job.dir, name, &place)).transpose()?;
    let about = job::skills::describe(&skill.unwrap_or_default());
    let description = format!("Gives a task to an agent, which works on it with its own tools and answers.\n{about}");
    let input = json!({"type": "object", "additionalProperties": false, "properties": {
        "task": {"type": "string", "description": "The whole task, with every fact it needs: the agent sees nothing else."},
        "resume": {"type": "string", "description": "In place of `task`: the id of a task that waited for a person."},
    }});
    let output = json!({"type": "object", "required": ["status", "id"], "properties": {
        "status": {"type": "string", "enum": ["completed", "waiting"]},
        "id": {"type": "string", "description": "The task's id."},
        "answer": {"type": "string"},
        "approvals": {"type": "array", "items": {"type": "string"}, "description": "The ids of what a person must decide."},
    }});
    let only_reads = job.role.all().iter().flat_map(|role| &role.file.tools).all(|tools| tools.write.is_empty());
    let annotations =
        ToolAnnotations::new().read_only(only_reads).destructive(!only_reads).idempotent(only_reads).open_world(true);
    Ok(Tool::new(TOOL, description.trim_end().to_owned(), object(input))
        .with_raw_output_schema(Arc::new(object(output)))
        .with_annotations(annotations))
}

fn result(structured: Value, text: String) -> CallToolResult {
    let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
    result.structured_content = Some(structured);
    result
}

fn failure(text: String) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(text)])
}

fn how_to_resume(id: &str) -> String {
    format!("To go on with it, call {TOOL} with {}. Do not give the task again.", json!({ "resume": id }))
}

fn waiting(id: &str, open: &[Approval]) -> CallToolResult {
    let listed: String = open.iter().map(|it| format!("\n- {}: {} ({})", it.id, it.tool, it.state)).collect();
    let text = format!(
        "Task {id} is not done: it waits for a person.{listed}\nOnly the job's operator can decide, with `goppi approvals` \
         and `goppi approve ID`. {}",
        how_to_resume(id)
    );
    let ids: Vec<_> = open.iter().map(|approval| &approval.id).collect();
    result(json!({ "status": "waiting", "id": id, "approvals": ids }), text)
}

impl std::fmt::Debug for AgentServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("AgentServer").field(&self.0.assistant).finish()
    }
}

impl ServerHandler for AgentServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_prompts().enable_tools().build())
            .with_server_info(Implementation::new("goppi-agent", env!("CARGO_PKG_VERSION")))
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        (name == TOOL).then(|| self.0.tool.clone())
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        reject_cursor(page.as_ref())?;
        Ok(ListToolsResult::with_all_items(vec![self.0.tool.clone()]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if request.name != TOOL {
            let message = format!("there is no tool {:?}; the only one is {TOOL}", request.name);
            return Err(ErrorData::invalid_params(message, None));
        }
        let answered = context.ct.run_until_cancelled(self.answer(request.arguments.unwrap_or_default().into())).await;
        let answered = answered.ok_or_else(|| ErrorData::internal_error("the call was cancelled", None))?;
        Ok(answered.unwrap_or_else(|error| self.refusal(&error)).into())
    }
}
