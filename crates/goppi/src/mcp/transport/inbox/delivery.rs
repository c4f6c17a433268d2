//! Reads each message from a server, and hands it to whom it concerns.

use std::sync::Arc;

use rmcp::model::{
    CustomRequest, CustomResult, ErrorCode, ErrorData, RequestId, ServerJsonRpcMessage, ServerRequest, ServerResult,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Inbox;
use crate::mcp::lock;
use crate::mcp::transport::ticket::{Event, Ticket};

/// Any JSON-RPC message. Reading this first spares rmcp from trying every shape of the protocol on each result, and
/// lets a result that cannot be read still reach its caller as such.
#[derive(Deserialize)]
pub(in crate::mcp::transport) struct Envelope<'a> {
    #[serde(rename = "jsonrpc")]
    _version: serde::de::IgnoredAny,
    pub id: Option<RequestId>,
    pub method: Option<String>,
    params: Option<Value>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    pub error: Option<Value>,
}

impl<'a> Envelope<'a> {
    pub fn read(text: &'a str) -> Option<Self> {
        serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()
    }

    /// Whether this is the answer to the request `id`, which some servers turn into a string.
    pub fn answers(&self, id: &RequestId) -> bool {
        self.method.is_none() && self.id.as_ref().is_some_and(|own| own == id || own.to_string() == id.to_string())
    }
}

impl Inbox {
    /// Hands a message on. `origin` is the request on whose stream it came, if the transport knows.
    pub(in crate::mcp::transport) fn deliver(&self, envelope: Envelope<'_>, origin: Option<&Arc<Ticket>>) {
        {
            let mut traffic = lock(&self.traffic);
            (traffic.last_heard, traffic.suspect) = (Instant::now(), false);
        }
        let message = match envelope {
            Envelope { method: Some(method), id: None, params, .. } => self.notice(&method, params.unwrap_or_default()),
            Envelope { method: Some(method), id: Some(id), .. } if method == "ping" => {
                Some(ServerJsonRpcMessage::request(ServerRequest::PingRequest(Default::default()), id))
            }
            Envelope { method: Some(method), id: Some(id), params, .. } => {
                let mut request = CustomRequest::new(method, params);
                origin.and_then(|ticket| request.extensions.insert(ticket.clone()));
                Some(ServerJsonRpcMessage::request(ServerRequest::CustomRequest(request), id))
            }
            Envelope { error: Some(error), id, .. } => Some(ServerJsonRpcMessage::error(error_data(error), id)),
            Envelope { id, result, .. } => id.map(|id| ServerJsonRpcMessage::response(self.result(result), id)),
        };
        if message.is_some() {
            let _ = self.messages.send(message);
        }
    }

    /// Answers a request in the server's name.
    pub(in crate::mcp::transport) fn refuse(&self, id: RequestId, error: Value) {
        let _ = self.messages.send(Some(ServerJsonRpcMessage::error(error_data(error), Some(id))));
    }

    fn result(&self, raw: Option<&RawValue>) -> ServerResult {
        let value: Value = raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
        if self.is_greeting() {
            if let Ok(result) = rmcp::model::InitializeResult::deserialize(&value) {
                let _ = self.agreed.set(result.protocol_version.clone());
                return ServerResult::InitializeResult(result);
            }
            if let Ok(result) = Deserialize::deserialize(&value) {
                return ServerResult::DiscoverResult(result);
            }
        }
        ServerResult::CustomResult(CustomResult(value))
    }

    /// Acts on a notification, and gives it back if it is rmcp's to act on.
    fn notice(&self, method: &str, mut params: Value) -> Option<ServerJsonRpcMessage> {
        match method {
            "notifications/tools/list_changed" => self.tools_changed.notify_one(),
            "notifications/progress" => {
                self.secrets.hide_in_json(&mut params);
                let ticket = lock(&self.traffic).open.get(&params["progressToken"].as_u64()?)?.clone();
                let _ = ticket.events.as_ref()?.try_send(Event::Progress(serde_json::from_value(params).ok()?));
            }
            "notifications/cancelled" => {
                return serde_json::from_value(json!({ "jsonrpc": "2.0", "method": method, "params": params })).ok();
            }
            _ => {}
        }
        None
    }
}

fn error_data(error: Value) -> ErrorData {
    ErrorData::deserialize(&error)
        .unwrap_or_else(|_| ErrorData::new(ErrorCode::INTERNAL_ERROR, error.to_string(), None))
}
