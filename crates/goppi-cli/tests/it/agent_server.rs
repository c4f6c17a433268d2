//! `serve agent`, spoken to in the protocol's own words.

use goppi_testkit::{provider::Reply, tool_server::Dialect};
use serde_json::{Value, json};

use crate::{
    questions::asking_shop,
    shop::{AUTO, KEYED, Shop, question_id},
    support::{Gate, Job, Running, answers, assert_has, field, wait_until},
};

struct Client {
    server: Option<Running>,
    sent: u64,
}

impl Client {
    fn start(job: &Job) -> Self {
        let mut client = Self { server: Some(job.spawn("serve agent -v")), sent: 0 };
        let info = json!({"name": "test", "version": "1"});
        let id = client
            .request("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info}));
        client.result(id);
        client.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        client
    }

    fn send(&mut self, message: &Value) {
        self.server = self.server.take().map(|server| server.input(&format!("{message}\n")));
    }

    fn request(&mut self, method: &str, params: Value) -> u64 {
        self.sent += 1;
        self.send(&json!({"jsonrpc": "2.0", "id": self.sent, "method": method, "params": params}));
        self.sent
    }

    /// Every whole line of stdout must be a message.
    #[track_caller]
    fn result(&self, id: u64) -> Value {
        let find = || {
            let stdout = self.server.as_ref().unwrap().so_far().stdout;
            let lines = stdout.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            lines.map(|line| serde_json::from_str::<Value>(line).unwrap()).find(|message| message["id"] == id)
        };
        wait_until("the answer comes", || find().is_some());
        find().unwrap()["result"].take()
    }

    fn begin(&mut self, arguments: Value) -> u64 {
        self.request("tools/call", json!({"name": "ask_agent", "arguments": arguments}))
    }

    #[track_caller]
    fn call(&mut self, arguments: Value) -> Value {
        let id = self.begin(arguments);
        self.result(id)
    }

    fn tool(&mut self) -> Value {
        let id = self.request("tools/list", json!({}));
        self.result(id)["tools"][0].take()
    }
}

#[test]
fn the_tool_is_described_by_its_skill_and_answers_or_fails() {
    let job = Job::new("skill = 'SKILL.md'\n[limits]\nattempts = 1", |request| match request.prompt.as_str() {
        "refuse" => Reply::refusal("No."),
        _ => answers(request),
    });
    job.write("SKILL.md", "---\ndescription: Knows cities.\n---\nBe brief.");
    job.goppi("ask private").exits(0);
    let mut client = Client::start(&job);
    let tool = client.tool();
    assert_has(field(&tool, "description"), "Knows cities.");
    assert_eq!(tool["annotations"]["readOnlyHint"], true);
    let result = client.call(json!({"task": "서울"}));
    assert_eq!((&result["content"][0]["text"], &result["isError"]), (&json!("About 서울."), &json!(false)));
    assert!(jsonschema::is_valid(&tool["outputSchema"], &result["structuredContent"]));
    for wrong in [
        json!({"task": "refuse"}),
        json!({}),
        json!({"task": 7}),
        json!({"resume": "ask-1"}),
        json!({"resume": "agent-9"}),
    ] {
        assert_eq!(client.call(wrong.clone())["isError"], true, "{wrong}");
    }
    client.server.take().unwrap().wait().exits(0).says("model reply");
}

#[test]
fn a_write_waits_for_the_operator_and_not_the_client() {
    let shop = Shop::open();
    let job = shop.job("", KEYED);
    let mut client = Client::start(&job);
    assert_eq!(client.tool()["annotations"]["readOnlyHint"], false);
    let waiting = client.call(json!({"task": "A"}))["structuredContent"].take();
    let (approval, resume) = (question_id(&job, "proposed"), json!({"resume": waiting["id"]}));
    assert_eq!((&waiting["status"], &waiting["approvals"]), (&json!("waiting"), &json!([approval])));
    assert_eq!(client.call(json!({"resume": waiting["id"], "approve": true}))["isError"], true);
    assert_eq!(client.call(resume.clone())["structuredContent"], waiting);
    assert!(shop.paid().is_empty());

    job.goppi(&format!("approve {approval}")).exits(0);
    let mut restarted = Client::start(&job);
    for client in [&mut restarted, &mut client] {
        assert_eq!(client.call(resume.clone())["structuredContent"]["status"], "completed");
    }
    assert_eq!(shop.paid(), ["A"]);
}

#[test]
fn a_call_returns_while_its_write_stays_open_for_an_answer() {
    let shop = asking_shop(Dialect::Session, 1);
    let job = shop.job("", AUTO);
    let mut client = Client::start(&job);
    let waiting = client.call(json!({"task": "A"}))["structuredContent"].take();
    let resume = json!({"resume": waiting["id"]});
    assert_eq!(client.call(resume.clone())["structuredContent"]["status"], "waiting");
    job.goppi(r#"approve --all --input '{"colour": "파랑"}'"#).exits(0);
    assert_eq!(client.call(resume)["structuredContent"]["status"], "completed");
    assert_eq!(shop.received("pay").len(), 1);
}

#[test]
fn calls_run_side_by_side_and_a_cancelled_one_writes_nothing() {
    let (shop, gate) = (Shop::open(), Gate::default());
    let held = gate.clone();
    let job = shop.job_with("items = []", AUTO, move |request| {
        if request.prompt == "A" {
            held.pass();
        }
        crate::shop::payer(request)
    });
    let mut client = Client::start(&job);
    let slow = client.begin(json!({"task": "A"}));
    wait_until("the model is asked", || job.provider.requests().len() == 1);
    client.send(&json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": slow}}));
    assert_eq!(client.call(json!({"task": "B"}))["structuredContent"]["status"], "completed");
    gate.open();
    wait_until("the item is let go of", || job.show("agent-1")["status"] == "pending");
    job.run(0);
    assert_eq!(shop.paid(), ["B"]);
}

#[test]
fn over_http_it_takes_a_token_and_keeps_to_the_budget() {
    let mut job = Job::new("[limits]\nbudget_usd = 0.0", answers);
    job.set_var("GOPPI_TOKEN", "sesame-sesame");
    let server = job.spawn("serve agent --http 0");
    server.until_it_says("/mcp");
    let url = server.so_far().stderr.split_whitespace().last().unwrap().to_owned();
    let caller = Job::new(&format!("[servers.agent]\nurl = '{url}'\n[tools]\nread = ['ask_agent']"), answers);
    let call = r#"call ask_agent '{"task": "서울"}'"#;
    caller.goppi(call).exits(2).says("401");
    caller.edit("goppi.toml", "[tools]", "headers.Authorization = 'Bearer sesame-sesame'\n[tools]");
    caller.goppi(call).exits(1).says("budget");
    assert!(job.provider.requests().is_empty());
}
