//! Tools that are Rust functions.

use std::{fmt, future::Future, panic::AssertUnwindSafe, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use goppi_core::{Args, Target, ToolFault, ToolReply};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::Listed;

type Handler = dyn Fn(Value) -> BoxFuture<'static, Result<Value, String>> + Send + Sync;

/// A tool that runs in this process. See [`Job::with_tool`](crate::Job::with_tool).
#[derive(Clone)]
pub struct Function {
    name: String,
    description: String,
    schema: Value,
    handler: Arc<Handler>,
}

impl Function {
    /// A tool whose arguments are the fields of `A`; their doc comments describe them to the model. The model is
    /// shown an `Ok` string as it is, any other `Ok` as JSON, and an `Err` as the tool's error.
    pub fn new<A, T, E, F>(name: &str, description: &str, function: impl Fn(A) -> F + Send + Sync + 'static) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        T: Serialize,
        E: fmt::Display,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let handler = move |args| -> BoxFuture<'static, _> {
            let running = serde_json::from_value(args).map(&function);
            Box::pin(async move {
                let result = running.map_err(|error| error.to_string())?.await.map_err(|error| error.to_string())?;
                serde_json::to_value(result).map_err(|error| error.to_string())
            })
        };
        let schema = schemars::schema_for!(A).to_value();
        Self { name: name.to_owned(), description: description.to_owned(), schema, handler: Arc::new(handler) }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn listed(&self, server: &str) -> Listed {
        let target = Target { server: server.to_owned(), tool: self.name.clone() };
        Listed {
            name: String::new(),
            target,
            description: self.description.clone(),
            schema: self.schema.clone(),
            reads_only: None,
        }
    }

    pub(super) async fn call(&self, args: &Args) -> Result<ToolReply, ToolFault> {
        let running = AssertUnwindSafe(async { (self.handler)(Value::Object(args.clone())).await });
        Ok(match running.catch_unwind().await.map_err(|_| ToolFault::NoReply(format!("{} panicked", self.name)))? {
            Ok(Value::String(text)) => ToolReply { text, ..ToolReply::default() },
            Ok(value) => ToolReply { text: value.to_string(), ..ToolReply::default() },
            Err(text) => ToolReply { text, is_error: true, ..ToolReply::default() },
        })
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function").field("name", &self.name).finish_non_exhaustive()
    }
}
