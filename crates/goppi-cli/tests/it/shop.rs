//! A payment server that guards against nothing, and jobs that write to it.

use std::sync::{Arc, Mutex};

use goppi_testkit::{
    provider::{Reply, Request},
    tool_server::{Dialect, Tool, ToolServer},
};
use serde_json::{Value, json};

use crate::support::{Job, UNPRICED, field};

/// Lines of a rule for `pay`.
pub const KEYED: &str = "key = '{{ args.order }}'\nignore = ['note']\n";
pub const AUTO: &str = "approve = 'auto'\nkey = '{{ args.order }}'\nignore = ['note']\n";
pub const UNDO: &str = "undo = { tool = 'unpay', args = { payment = '{{ result.payment }}' } }\n";

/// A `check` that takes "not paid" at its word after `settle_after`.
pub fn check(settle_after: &str) -> String {
    let read = "tool = 'get_payment', args = { order = '{{ args.order }}' }";
    format!(
        "check = {{ {read}, done = 'result.paid', not_done = 'not result.paid', settle_after = '{settle_after}' }}\n"
    )
}

pub struct Shop {
    pub server: ToolServer,
    /// The arguments of each payment ever made; null once it is reversed.
    payments: Arc<Mutex<Vec<Value>>>,
}

impl Shop {
    pub fn open() -> Self {
        Self::speaking(Dialect::Stateless)
    }

    /// `pay` declines an amount of 0 in an ordinary result, and drops a repeated `request_id`.
    pub fn speaking(dialect: Dialect) -> Self {
        let payments = Arc::<Mutex<Vec<Value>>>::default();
        let tool = |name, properties: Value, required: &str, run: fn(&mut Vec<Value>, &Value) -> Value| {
            let payments = Arc::clone(&payments);
            Tool::new(name, move |args| Ok(run(&mut payments.lock().unwrap(), args).to_string()))
                .schema(json!({"type": "object", "properties": properties, "required": [required]}))
        };
        let text = json!({"type": "string"});
        let pay = tool("pay", json!({"order": text, "amount": {}, "note": text, "request_id": text}), "order", pay);
        let unpay = tool(
            "unpay",
            json!({"payment": {"type": "integer"}}),
            "payment",
            |payments, args| json!({"reversed": payments[args["payment"].as_u64().unwrap() as usize - 1].take()["order"]}),
        );
        let get = tool(
            "get_payment",
            json!({"order": text}),
            "order",
            |payments, args| json!({"paid": payments.iter().any(|payment| payment["order"] == args["order"])}),
        );
        Self { server: ToolServer::start(dialect, [pay.writes(), unpay.writes(), get.reads()]), payments }
    }

    /// A job that begins with `head` and has `rule` for `pay`, worked by [`payer`].
    pub fn job(&self, head: &str, rule: &str) -> Job {
        self.job_with(head, rule, payer)
    }

    pub fn job_with(&self, head: &str, rule: &str, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Job {
        Job::served(&format!("{UNPRICED}{head}\n[tools.write.pay]\n{rule}"), &self.server, script)
    }

    /// The order of each payment in effect, sorted.
    pub fn paid(&self) -> Vec<String> {
        let payments = self.payments.lock().unwrap();
        let mut orders: Vec<_> = payments.iter().filter_map(|it| Some(it["order"].as_str()?.to_owned())).collect();
        orders.sort();
        orders
    }

    /// The arguments of each call of `tool` that arrived.
    pub fn received(&self, tool: &str) -> Vec<Value> {
        self.server.calls().into_iter().filter(|call| call.tool == tool).map(|call| call.args).collect()
    }
}

fn pay(payments: &mut Vec<Value>, args: &Value) -> Value {
    if args["amount"] == 0 {
        return json!({"declined": "nothing to pay"});
    }
    let is_repeat = |payment: &Value| args["request_id"].is_string() && payment["request_id"] == args["request_id"];
    let at = payments.iter().position(is_repeat).unwrap_or_else(|| {
        payments.push(args.clone());
        payments.len() - 1
    });
    json!({"payment": at + 1})
}

/// The arguments for words such as `A` or `A 300`. The note is worded anew for each request.
pub fn payment(words: &str, request: &Request) -> Value {
    let mut words = words.split_whitespace();
    let (order, amount) = (words.next(), words.next().unwrap_or("100"));
    let amount = serde_json::from_str(amount).unwrap_or_else(|_| json!(amount));
    json!({"order": order, "amount": amount, "note": format!("wording {}", request.number)})
}

/// A model that does the steps of a prompt such as `A 300, B + C, refuse`, one a turn, and then quotes the last result.
/// Payments joined by `+` are parallel calls.
pub fn payer(request: &Request) -> Reply {
    let mut results_before = 0;
    for step in request.prompt.lines().next().unwrap().split(',') {
        match step.trim() {
            _ if results_before < request.results.len() => results_before += step.split('+').count(),
            "refuse" => return Reply::refusal("No more."),
            "nothing" => break,
            _ => {
                let reply = Reply::text("The policy allows it.");
                return step.split('+').fold(reply, |reply, words| reply.and_call("pay", payment(words, request)));
            }
        }
    }
    Reply::text(request.results.last().map_or("Nothing to do.", String::as_str))
}

/// The one open question, which must be in `state`.
#[track_caller]
pub fn question(job: &Job, state: &str) -> Value {
    let [approval] = <[Value; 1]>::try_from(job.approvals()).expect("one open question");
    assert_eq!(approval["state"], state, "{approval}");
    approval
}

/// The id of [`question`].
#[track_caller]
pub fn question_id(job: &Job, state: &str) -> String {
    field(&question(job, state), "id").to_owned()
}
