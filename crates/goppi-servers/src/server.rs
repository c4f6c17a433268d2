//! The one MCP handler behind every built-in server: a list of typed tools, and perhaps a folder of resources.

use std::{fmt, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    handler::server::common::reject_cursor,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, JsonObject,
        ListResourcesResult, ListToolsResult, PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse,
        ReadResourceResult, ResourcesCapability, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
    },
    service::RequestContext,
};
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{Builtin, error::ToolError, folder::Folder, travel::resources};

/// What a tool does to the world.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    /// Reads the server's own data.
    Reads,
    /// Reads from an outside service.
    Fetches,
    /// Changes or removes data; a repeat changes nothing more.
    Overwrites,
    /// Changes data anew with every call.
    Transacts,
}

impl Effect {
    fn annotations(self) -> ToolAnnotations {
        let reads = matches!(self, Self::Reads | Self::Fetches);
        ToolAnnotations::new()
            .read_only(reads)
            .destructive(!reads)
            .idempotent(self != Self::Transacts)
            .open_world(self == Self::Fetches)
    }
}

type Call = Box<dyn Fn(JsonObject) -> BoxFuture<'static, Result<Value, ToolError>> + Send + Sync>;

/// What a server offers.
#[derive(Default)]
pub(crate) struct Offer {
    tools: Vec<(Tool, Call)>,
    files: Option<Arc<Folder>>,
}

impl Offer {
    /// Adds a tool whose schemas come from its argument and result types.
    pub fn tool<S, In, Out, Fut>(
        mut self,
        name: &'static str,
        description: &'static str,
        effect: Effect,
        state: &Arc<S>,
        run: fn(Arc<S>, In) -> Fut,
    ) -> Self
    where
        S: Send + Sync + 'static,
        In: DeserializeOwned + JsonSchema + Send + 'static,
        Out: Serialize + JsonSchema,
        Fut: Future<Output = Result<Out, ToolError>> + Send + 'static,
    {
        let tool = Tool::new(name, description, schema::<In>(SchemaSettings::draft2020_12()))
            .with_raw_output_schema(schema::<Out>(SchemaSettings::draft2020_12().for_serialize()))
            .with_annotations(effect.annotations());
        let state = Arc::clone(state);
        let call = move |arguments| {
            let state = Arc::clone(&state);
            async move {
                let input = serde_path_to_error::deserialize(Value::Object(arguments))
                    .map_err(|error| ToolError(format!("Wrong arguments for {name}: {error}.")))?;
                serde_json::to_value(run(state, input).await?).map_err(|error| ToolError(error.to_string()))
            }
            .boxed()
        };
        self.tools.push((tool, Box::new(call)));
        self
    }

    /// Offers the folder's files as resources.
    pub fn files(self, folder: Arc<Folder>) -> Self {
        Self { files: Some(folder), ..self }
    }

    fn find(&self, name: &str) -> Option<&(Tool, Call)> {
        self.tools.iter().find(|(tool, _)| tool.name == name)
    }
}

/// A schema with no references, Rust type names or Rust number formats, which cost tokens and upset some clients.
fn schema<T: JsonSchema>(mut settings: SchemaSettings) -> Arc<JsonObject> {
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let settings = settings.with_transform(RecursiveTransform(|schema: &mut Schema| drop(schema.remove("format"))));
    let mut object = std::mem::take(settings.into_generator().into_root_schema_for::<T>().ensure_object());
    object.retain(|key, _| key != "title" && key != "description");
    object.entry("properties").or_insert_with(|| json!({}));
    Arc::new(object)
}

/// An opened built-in server, ready for any rmcp transport. Clones share their state.
#[derive(Clone)]
pub struct Server {
    builtin: Builtin,
    offer: Arc<Offer>,
}

impl Server {
    pub(crate) fn new(builtin: Builtin, offer: Offer) -> Self {
        Self { builtin, offer: Arc::new(offer) }
    }

    async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Folder) -> Result<T, ErrorData> + Send + 'static,
    ) -> Result<T, ErrorData> {
        let Some(folder) = self.offer.files.clone() else {
            return Err(ErrorData::new(rmcp::model::ErrorCode::METHOD_NOT_FOUND, "this server has no resources", None));
        };
        let done = tokio::task::spawn_blocking(move || work(&folder)).await;
        done.map_err(|error| ErrorData::internal_error(error.to_string(), None))?
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.builtin).finish()
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        // There are no prompts; a client that asks gets an empty list and not an error.
        let mut capabilities = ServerCapabilities::builder().enable_prompts().enable_tools().build();
        capabilities.resources = self.offer.files.as_ref().map(|_| ResourcesCapability::default());
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new(format!("goppi-{}", self.builtin), env!("CARGO_PKG_VERSION")))
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        self.offer.find(name).map(|(tool, _)| tool.clone())
    }

    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        reject_cursor(page.as_ref())?;
        Ok(ListToolsResult::with_all_items(self.offer.tools.iter().map(|(tool, _)| tool.clone()).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some((_, call)) = self.offer.find(&request.name) else {
            let names: Vec<&str> = self.offer.tools.iter().map(|(tool, _)| &*tool.name).collect();
            let message = format!("there is no tool {:?}; the tools are {}", request.name, names.join(", "));
            return Err(ErrorData::invalid_params(message, None));
        };
        // A cancelled call gives up its place in any queue. A write that has begun runs on, on its own thread, so
        // the answer is a protocol error and not a tool's word that it failed.
        let outcome = context.ct.run_until_cancelled(call(request.arguments.unwrap_or_default())).await;
        Ok(match outcome.ok_or_else(|| ErrorData::internal_error("the call was cancelled", None))? {
            Ok(value) => CallToolResult::structured(value),
            Err(ToolError(message)) => CallToolResult::error(vec![ContentBlock::text(message)]),
        }
        .into())
    }

    async fn list_resources(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        reject_cursor(page.as_ref())?;
        self.with_files(resources::list).await.map(ListResourcesResult::with_all_items)
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let contents = self.with_files(move |folder| resources::read(folder, &request.uri)).await?;
        Ok(ReadResourceResult::new(vec![contents]).into())
    }
}
