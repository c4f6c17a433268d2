//! A client that holds every result to its tool's output schema.

use std::{collections::BTreeMap, path::Path};

use goppi_servers::{Builtin, Settings};
use rmcp::{
    RoleClient, ServiceExt,
    model::{CallToolRequestParams, ClientConfig, ProtocolVersion, Tool},
    service::{ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::IntoTransport,
};
use serde_json::Value;

pub fn settings(folder: &Path, vars: &[(&str, &str)]) -> Settings {
    let vars = BTreeMap::from_iter(vars.iter().map(|&(name, value)| (name.into(), value.into())));
    Settings { data_dir: folder.join(".goppi"), base_dir: folder.into(), vars }
}

pub struct Client {
    pub peer: RunningService<RoleClient, ClientConfig>,
    pub tools: Vec<Tool>,
}

impl Client {
    /// Serves `builtin` in this process.
    pub async fn open(builtin: Builtin, settings: &Settings) -> Self {
        let server = builtin.open(settings).unwrap();
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        tokio::spawn(async { server.serve(theirs).await.unwrap().waiting().await });
        Self::connect(ours, &ProtocolVersion::V_2026_07_28).await
    }

    pub async fn connect<E, A>(transport: impl IntoTransport<RoleClient, E, A>, revision: &ProtocolVersion) -> Self
    where
        E: std::error::Error + Send + Sync + 'static,
    {
        let lifecycle = match *revision == ProtocolVersion::V_2026_07_28 {
            true => ClientLifecycleMode::Discover { preferred_versions: vec![revision.clone()] },
            false => ClientLifecycleMode::Initialize,
        };
        let mut config = ClientConfig::default();
        config.protocol_version = revision.clone();
        let peer = config.serve_with_lifecycle(transport, lifecycle).await.unwrap();
        assert_eq!(peer.peer_info().unwrap().protocol_version, *revision);
        Self { tools: peer.list_all_tools().await.unwrap(), peer }
    }

    /// The structured result, or the text of a tool error.
    pub async fn call(&self, name: &'static str, arguments: Value) -> Result<Value, String> {
        let request = CallToolRequestParams::new(name).with_arguments(arguments.as_object().unwrap().clone());
        let result = self.peer.call_tool(request).await.unwrap();
        let text = &result.content[0].as_text().unwrap().text;
        if result.is_error == Some(true) {
            return Err(text.clone());
        }
        let value = result.structured_content.clone().unwrap();
        assert_eq!(serde_json::from_str::<Value>(text).unwrap(), value);
        let schema = self.tools.iter().find(|tool| tool.name == name).unwrap().output_schema.as_deref().unwrap();
        jsonschema::validate(&Value::Object(schema.clone()), &value).unwrap();
        Ok(value)
    }
}

#[track_caller]
pub fn assert_says(message: impl ToString, part: &str) {
    let message = message.to_string();
    assert!(message.contains(part), "{part:?} is not in {message:?}");
}
