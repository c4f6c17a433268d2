//! Drives the MCP client for the official conformance suite: connects to the address given last, logs in when asked
//! to, and uses all that the server offers. `suites/conformance/client.sh` runs it.

use std::error::Error;
use std::time::Duration;

use futures_util::FutureExt;
use goppi::mcp::{
    self, Asking, CallError, ConnectError, Host, InputAnswer, OAuthConfig, Server, ServerConfig, ToolCall,
};
use goppi::vars::Vars;
use serde_json::{Map, Value, json};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_LOGINS: usize = 3;
/// The suite's issuer expects this one, and never fetches it.
const CLIENT_METADATA_URL: &str = "https://conformance-test.local/client-metadata.json";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let vars = Vars::from_process();
    let context: Value = serde_json::from_str(vars.get("MCP_CONFORMANCE_CONTEXT").unwrap_or("{}"))?;
    let text = |key: &str| context[key].as_str().map(str::to_owned);
    let oauth = OAuthConfig {
        client_id: text("client_id"),
        client_secret: text("client_secret"),
        client_metadata_url: Some(CLIENT_METADATA_URL.into()),
        ..OAuthConfig::default()
    };
    let config = ServerConfig { url: std::env::args().next_back(), oauth: Some(oauth), ..ServerConfig::default() };
    let folder = tempfile::tempdir()?;
    let host = Host { job_dir: folder.path().into(), state_dir: folder.path().into(), vars };
    let mut logins = 0;
    loop {
        match exercise(&config, &host, &context).await {
            Err(error) if error.needs_login() && logins < MAX_LOGINS => {
                mcp::login("suite", &config, &host, browse).await?
            }
            outcome => return Ok(outcome?),
        }
        logins += 1;
    }
}

/// The suite's issuer approves at once, so following its redirect is all that a person would do.
fn browse(url: &str) {
    let browser = goppi::http::client().redirect(reqwest::redirect::Policy::default()).build();
    let url = url.to_owned();
    tokio::spawn(async move { browser?.get(url).send().await });
}

async fn exercise(config: &ServerConfig, host: &Host, context: &Value) -> Result<(), ConnectError> {
    let server = Server::connect("suite", config, host).await?;
    let tools = server.tools();
    let given = context["toolCalls"].as_array().into_iter().flatten();
    let mut calls: Vec<_> =
        given.filter_map(|call| Some((call["name"].as_str()?, call["arguments"].as_object()?.clone()))).collect();
    // One scenario wants a schema handed back, to see that the client kept all of it.
    if let Some(tool) = tools.iter().find(|tool| tool.name == "json_schema_2020_12_tool") {
        calls.extend(
            tools
                .iter()
                .find(|echo| echo.name == "json_schema_echo")
                .map(|echo| (&*echo.name, Map::from_iter([("schema".into(), tool.schema.clone())]))),
        );
    }
    if calls.is_empty() {
        calls = tools.iter().map(|tool| (tool.name.as_str(), sample(&tool.schema))).collect();
    }
    let asking = Asking { input: Some(&|_| async { InputAnswer::Accept(json!({})) }.boxed()), progress: None };
    for (tool, args) in &calls {
        match server.call_asking(ToolCall { tool, args, timeout: TIMEOUT, is_write: false }, asking).await {
            Err(CallError::Unavailable { message, hint }) => return Err(ConnectError { message, hint }),
            outcome => println!("{tool}: {outcome:?}"),
        }
    }
    for resource in server.list_resources(TIMEOUT).await.unwrap_or_default() {
        println!("{}: {:?}", resource.uri, server.read_resource(&resource.uri, TIMEOUT).await);
    }
    server.close().await;
    Ok(())
}

/// Some value for each argument of a plain type.
fn sample(schema: &Value) -> Map<String, Value> {
    let value = |property: &Value| match property["type"].as_str()? {
        "integer" | "number" => Some(json!(2)),
        "boolean" => Some(json!(true)),
        "string" => Some(json!("text")),
        _ => None,
    };
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties.filter_map(|(name, property)| Some((name.clone(), value(property)?))).collect()
}
