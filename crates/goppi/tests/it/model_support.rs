//! A model that is pointed at a scripted provider, and conversations with it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use goppi::model::{Answer, Ask, Model, ModelError, Notice, Prefix, ProviderConfig, Transcript};
use goppi_core::{Message, Reply, Setup, ToolResult, ToolSpec};
use goppi_testkit::provider::{Provider, Wire};
use serde_json::{Value, json};

pub const AMPLE_TIME: Duration = Duration::from_secs(120);

pub struct Client {
    pub model: Model,
    pub prefix: Prefix,
    pub notices: Arc<Mutex<Vec<Notice>>>,
}

impl Client {
    /// `config` is the job file's `[provider]` table.
    pub fn new(provider: &Provider, spec: &str, config: Value, setup: &Setup) -> Self {
        let config: ProviderConfig = serde_json::from_value(config).unwrap();
        let notices = Arc::new(Mutex::new(Vec::new()));
        let heard = notices.clone();
        let notify = Arc::new(move |notice| heard.lock().unwrap().push(notice));
        let model = Model::new(spec, &config, &provider.env().into_iter().collect(), notify).unwrap();
        Self { prefix: model.prefix(setup, 1000), model, notices }
    }

    pub fn plain(provider: &Provider, spec: &str) -> Self {
        Self::new(provider, spec, json!({}), &weather())
    }

    /// One client for each wire, streamed and not.
    pub fn on_every_wire(provider: &Provider) -> Vec<(Wire, Self)> {
        let client = |wire: Wire, stream| Self::new(provider, wire.model(), json!({ "stream": stream }), &weather());
        Wire::ALL.into_iter().flat_map(|wire| [false, true].map(|stream| (wire, client(wire, stream)))).collect()
    }

    pub async fn ask_within(&self, messages: &[Message], time_left: Duration) -> Result<Answer, ModelError> {
        let transcript = &mut Transcript::default();
        self.model.ask(Ask { prefix: &self.prefix, transcript, messages, time_left, on_text: None }).await
    }

    pub async fn ask(&self, messages: &[Message]) -> Result<Reply, ModelError> {
        Ok(self.ask_within(messages, AMPLE_TIME).await?.reply)
    }

    pub async fn say(&self, prompt: &str) -> Result<Reply, ModelError> {
        self.ask(&[user(prompt)]).await
    }

    pub fn notices(&self) -> String {
        format!("{:?}", self.notices.lock().unwrap())
    }
}

pub fn weather() -> Setup {
    let schema = json!({ "type": "object", "properties": { "city": { "type": "string" } }, "required": ["city"] });
    let tool = ToolSpec { deferred: false, name: "get_weather".into(), description: "Today's weather.".into(), schema };
    Setup { search: None, skill: "Never guess.".into(), tools: vec![tool], output: None }
}

pub fn user(text: &str) -> Message {
    Message::User(text.into())
}

/// A prompt, `reply` as it comes back from a store, and `text` as the result of each of its calls.
pub fn one_round(reply: &Reply, text: &str) -> Vec<Message> {
    let stored = serde_json::from_str(&serde_json::to_string(reply).unwrap()).unwrap();
    let result = |id: &String| ToolResult {
        found: Vec::new(),
        call_id: id.clone(),
        text: text.into(),
        images: vec![],
        is_error: false,
    };
    let results = reply.calls.iter().map(|call| result(&call.id)).collect();
    vec![user("서울"), Message::Assistant(stored), Message::Results(results)]
}

pub fn test_data(name: &str) -> String {
    std::fs::read_to_string(format!("{}/../goppi-testkit/data/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}
