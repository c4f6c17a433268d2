//! What the server does about one message, whatever the transport.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::{Call, Dialect, Fault, Shared, text_result};

const MODERN: &str = "2026-07-28";

/// Something for the transport to do.
pub enum Act {
    Say(String),
    Drop,
    Status(u16),
    Throttle(u32),
    /// Orders for the relay.
    Relay(String),
    Freeze,
}

pub type Out = mpsc::UnboundedSender<Act>;

pub fn notice(method: &str, params: Value) -> Act {
    Act::Say(json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string())
}

/// Records a message at once, and works on it in a task of its own.
pub fn receive(shared: &Arc<Shared>, mut message: Value, out: Out) {
    let mut script = shared.script();
    let Some(method) = message["method"].as_str().map(str::to_owned) else {
        let asker = message["id"].as_u64().and_then(|id| script.questions.remove(&id));
        return drop(asker.map(|asker| asker.send(message["result"].take())));
    };
    script.seen.methods.push(method.clone());
    script.seen.cancelled += usize::from(method == "notifications/cancelled");
    if message["id"].is_null() {
        return;
    }
    let params = message["params"].take();
    let name = params["name"].as_str().unwrap_or(&method).to_owned();
    if method == "tools/call" {
        script.seen.calls.push(Call {
            tool: name.clone(),
            args: params["arguments"].clone(),
            meta: params["_meta"].clone(),
        });
    }
    let fault = script.faults.get_mut(&name).and_then(|faults| faults.pop_front()).unwrap_or(Fault::None);
    tokio::spawn(Exchange { shared: shared.clone(), id: message["id"].take(), method, params, out }.run(fault));
}

struct Exchange {
    shared: Arc<Shared>,
    id: Value,
    method: String,
    params: Value,
    out: Out,
}

impl Exchange {
    async fn run(mut self, fault: Fault) {
        let weight = usize::from(self.method == "tools/call");
        {
            let mut script = self.shared.script();
            script.in_flight += weight;
            script.seen.most_in_flight = script.seen.most_in_flight.max(script.in_flight);
        }
        let outcome = match self.before(&fault).await {
            Some(outcome) => outcome,
            None => self.answer(),
        };
        self.shared.script().in_flight -= weight;
        match (fault, outcome) {
            (Fault::Hang, _) => {
                self.out.closed().await;
                self.shared.script().seen.cancelled += usize::from(self.shared.dialect == Dialect::Modern);
            }
            (Fault::Drop, _) => self.act(Act::Drop),
            (Fault::Freeze, _) => self.act(Act::Freeze),
            (Fault::Status(status), _) => self.act(Act::Status(status)),
            (Fault::Throttle(seconds), _) => self.act(Act::Throttle(seconds)),
            (Fault::Garble(text), _) => self.say("result", &text),
            (_, Ok(Value::Null)) => {}
            (_, Ok(mut result)) => {
                if self.shared.dialect.is_modern() && result.is_object() && result["resultType"].is_null() {
                    result["resultType"] = "complete".into();
                }
                self.say("result", &result.to_string());
            }
            (_, Err(error)) => self.say("error", &error.to_string()),
        }
    }

    fn act(&self, act: Act) {
        let _ = self.out.send(act);
    }

    fn say(&self, key: &str, json: &str) {
        self.act(Act::Say(format!(r#"{{"jsonrpc":"2.0","id":{},"{key}":{json}}}"#, self.id)));
    }

    /// The part of a fault that comes before the tool runs. An outcome means that it does not run.
    async fn before(&mut self, fault: &Fault) -> Option<Result<Value, Value>> {
        match fault {
            Fault::Error(text) => return Some(Ok(text_result(Err(text.clone())))),
            Fault::Refuse(text) => return Some(Err(json!({ "code": -32603, "message": text }))),
            Fault::Delay(time) => tokio::time::sleep(*time).await,
            Fault::Progress => (1..=2).for_each(|done| {
                let token = &self.params["_meta"]["progressToken"];
                self.act(notice(
                    "notifications/progress",
                    json!({ "progressToken": token, "progress": done, "total": 2 }),
                ));
            }),
            Fault::Ask(question) if self.shared.dialect.is_modern() => {
                let requests = json!({ "q": { "method": "elicitation/create", "params": question } });
                return Some(Ok(
                    json!({ "resultType": "input_required", "inputRequests": requests, "requestState": "s" }),
                ));
            }
            Fault::Ask(question) => self.params["arguments"]["answer"] = self.ask(question).await.unwrap_or_default(),
            Fault::Noise { stdout, stderr } => {
                let (lines, rest) = stdout.rsplit_once('\n').unwrap_or(("", stdout));
                let orders = lines.lines().map(|line| format!("o{line}\n")).chain([format!("p{rest}\n")]);
                self.act(Act::Relay(orders.chain(stderr.lines().map(|line| format!("e{line}\n"))).collect()));
            }
            Fault::Orphan => self.act(Act::Relay("s\n".into())),
            _ => {}
        }
        None
    }

    fn ask(&self, question: &Value) -> oneshot::Receiver<Value> {
        let (asker, answer) = oneshot::channel();
        let mut script = self.shared.script();
        script.counter += 1;
        let id = script.counter;
        script.questions.insert(id, asker);
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": question });
        self.act(Act::Say(request.to_string()));
        answer
    }

    /// The result or the error. A null result is not sent.
    fn answer(&self) -> Result<Value, Value> {
        let is_modern = self.shared.dialect.is_modern();
        if is_modern && self.params["_meta"]["io.modelcontextprotocol/protocolVersion"] != MODERN {
            return Err(json!({ "code": -32022, "message": "Unsupported version", "data": { "supported": [MODERN] } }));
        }
        let capabilities = json!({ "tools": { "listChanged": true }, "resources": {} });
        let mut script = self.shared.script();
        match (self.method.as_str(), is_modern) {
            ("initialize", false) => Ok(json!({
                "protocolVersion": if self.shared.dialect == Dialect::LegacySse { "2024-11-05" } else { "2025-11-25" },
                "capabilities": capabilities,
                "serverInfo": { "name": "testkit", "version": "1" },
            })),
            ("server/discover", true) => Ok(
                json!({ "supportedVersions": [MODERN], "capabilities": capabilities, "ttlMs": 0, "cacheScope": "private" }),
            ),
            ("ping", false) => Ok(json!({})),
            ("subscriptions/listen", true) => {
                if self.shared.dialect == Dialect::Modern {
                    script.open_session(Some(self.out.clone()));
                }
                self.act(notice("notifications/subscriptions/acknowledged", self.params.clone()));
                Ok(Value::Null)
            }
            ("tools/list", _) => {
                let start = self.params["cursor"].as_str().and_then(|cursor| cursor.parse().ok()).unwrap_or(0);
                let size = script.page_size.unwrap_or(script.tools.len());
                let page: Vec<_> = script.tools.iter().skip(start).take(size).map(|tool| &tool.definition).collect();
                let next = (start + size < script.tools.len()).then(|| (start + size).to_string());
                Ok(json!({ "tools": page, "nextCursor": next }))
            }
            ("tools/call", _) => {
                let tool = script.tools.iter().find(|tool| tool.definition["name"] == self.params["name"]).cloned();
                drop(script);
                let mut args = self.params["arguments"].clone();
                if self.params["requestState"] == "s" {
                    args["answer"] = self.params["inputResponses"]["q"].clone();
                }
                tool.map(|tool| (tool.run)(&args)).ok_or_else(|| json!({ "code": -32602, "message": "Unknown tool" }))
            }
            ("resources/list", _) => {
                let resources = script.resources.iter().map(|(uri, _)| json!({ "uri": uri, "name": uri }));
                Ok(json!({ "resources": resources.collect::<Vec<_>>() }))
            }
            ("resources/read", _) => match script.resources.iter().find(|(uri, _)| self.params["uri"] == **uri) {
                Some((uri, text)) => Ok(json!({ "contents": [{ "uri": uri, "text": text }] })),
                None => Err(json!({ "code": -32002, "message": "Resource not found" })),
            },
            _ => Err(json!({ "code": -32601, "message": "Method not found" })),
        }
    }
}

impl super::Script {
    pub(super) fn open_session(&mut self, stream: Option<Out>) -> String {
        self.counter += 1;
        self.sessions.insert(self.counter.to_string(), stream);
        self.counter.to_string()
    }
}
