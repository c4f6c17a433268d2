//! Runs the job in the current folder through the library. With `SECRET` set, its tool is a Rust function.

use std::{convert::Infallible, env, future::ready};

use goppi::{Function, Job, Options};

const RESULT_CHARS: usize = 200;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Lookup {
    /// The item id.
    item: String,
    /// The step.
    #[serde(rename = "step")]
    _step: i64,
}

/// The same tool as the stand-in's.
fn tool(secret: String) -> Function {
    Function::new("tool_0", &"Looks up record kind 0 of one item. ".repeat(8), move |lookup: Lookup| {
        let (receipt, rows) =
            (format!("receipt:{}:{secret} ", lookup.item), "{\"row\": \"맑음 22.4\"}\n".chars().cycle());
        ready(Ok::<String, Infallible>(receipt.chars().chain(rows).take(RESULT_CHARS).collect()))
    })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), goppi::Error> {
    let job = env::var("SECRET").map(tool).into_iter().fold(Job::load(".")?, Job::with_tool);
    goppi::run(job, Options::default()).await.map(drop)
}
