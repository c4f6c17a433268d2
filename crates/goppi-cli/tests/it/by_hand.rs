//! `tools`, `call` and `login`, on a job and with none.

use goppi_testkit::tool_server::{Dialect, Fault, Tool, ToolServer};
use serde_json::{Value, json};

use crate::support::{GOPPI, Job, answers, field, files, lookup_server, wait_until};

const ORDER: &str = r#"'{"order_id": "20260801-0012"}'"#;
const SHOP: &str = r#"
[servers.shop]
builtin = "orders"

[tools]
read = ["get_order"]

[tools.write.request_refund]
key = "{{ args.order_id }}"
"#;

fn keyless(toml: &str) -> Job {
    let mut job = Job::new(toml, answers);
    job.env.retain(|name, _| !name.ends_with("_KEY"));
    job.set_var("GOPPI_EMBEDDING_MODEL", "none");
    job
}

fn column(tools: &Value, name: &str) -> Value {
    tools.as_array().unwrap().iter().map(|tool| tool[name].clone()).collect()
}

#[test]
fn a_jobs_tools_are_listed_without_items_or_a_key() {
    let job = keyless(SHOP);
    let tools = job.goppi("tools --json").exits(0).json();
    assert_eq!(column(&tools, "name"), json!(["cancel_refund", "get_order", "request_refund", "search_orders"]));
    assert_eq!(column(&tools, "access"), json!(["write", "read", "write", "read"]));
    assert_eq!(column(&tools, "allowed"), json!([false, true, true, false]));
    assert_eq!((field(&tools[1], "server"), &tools[1]["parameters"]["required"]), ("shop", &json!(["order_id"])));
    assert!((20..500).contains(&tools[1]["tokens"].as_u64().unwrap()));
    job.goppi("tools").exits(0).says("get_order(order_id: string)").says("not allowed").says("4 tools, 2 allowed");
}

#[test]
fn tools_are_listed_while_the_allow_list_is_missing_or_wrong() {
    let job = keyless("[servers.shop]\nbuiltin = \"orders\"\n");
    let tools = job.goppi("tools --json").exits(0).says("[tools.write.request_refund]").json();
    assert_eq!(column(&tools, "allowed"), json!([false, false, false, false]));
    job.write("goppi.toml", SHOP.replace("get_order", "get_ordr"));
    job.goppi("tools").exits(2).says("search_orders(").says("did you mean `get_order`?");
}

#[test]
fn a_search_ranks_only_what_is_allowed() {
    let job = keyless(SHOP);
    let found = job.goppi("tools --search 'cancel a refund' --json").exits(0).omits("\"cancel_refund\"").json();
    assert_eq!(found[0]["name"], "request_refund");
    let ran = job.spawn("tools --search - --json --limit 1").input("get_order\n\nrequest a refund\n").wait().exits(0);
    let lines: Vec<_> = ran.stdout.lines().map(|line| column(&serde_json::from_str(line).unwrap(), "name")).collect();
    assert_eq!(lines, [json!(["get_order"]), json!([]), json!(["request_refund"])]);
}

#[test]
fn a_server_is_used_with_no_job_and_nothing_is_left_behind() {
    let mut job = Job::empty(answers);
    job.set_var("GOPPI_EMBEDDING_MODEL", "none");
    job.set_var("TMPDIR", job.dir().display());
    for dialect in Dialect::ALL {
        let server = lookup_server(dialect);
        let keys: toml::Table = server.toml().parse().unwrap();
        let (target, positional) = match keys.get("command") {
            Some(command) => {
                let line = format!("-- '{}' {}", command.as_str().unwrap(), keys["args"][0].as_str().unwrap());
                (line.clone(), line)
            }
            None => (format!("--url {}", server.url()), server.url()),
        };
        let tools = job.goppi(&format!("tools --json {positional}")).exits(0).json();
        assert_eq!((field(&tools[0], "name"), &tools[0]["allowed"]), ("lookup", &Value::Null));
        job.goppi(&format!("tools --search lookup {target}")).exits(0).says("lookup(id: string)");
        assert_eq!(job.goppi(&format!(r#"call lookup '{{"id": "서울"}}' {target}"#)).exits(0).stdout, "Found 서울.\n");
        let result =
            job.spawn(&format!("call lookup - --json {target}")).input(r#"{"id": "b"}"#).wait().exits(0).json();
        assert_eq!((field(&result, "text"), &result["is_error"]), ("Found b.", &json!(false)));
    }
    assert_eq!(std::fs::read_dir(job.dir()).unwrap().count(), 0, "{:?}", files(&job.dir()));
}

#[test]
fn a_wrong_call_is_not_sent_and_a_failed_one_is_not_repeated() {
    let (job, server) = (Job::empty(answers), lookup_server(Dialect::Session));
    let call = |rest: &str| job.goppi(&format!("call {rest} --url {}", server.url()));
    call(r#"lookup '{"id": 7}'"#).exits(1).says("/id").says("not sent");
    call("lookup").exits(1).says("required");
    call("lookup [1]").exits(2).says("must be a JSON object");
    call("lookup {id:1}").exits(2).says("not JSON");
    call("lokup").exits(2).says("did you mean `lookup`?");
    assert!(server.calls().is_empty());

    server.fail_next("lookup", [Fault::Error("no \u{1b}[2J such id".into()), Fault::Drop, Fault::Hang]);
    call(r#"lookup '{"id": "a"}'"#).exits(1).says("such id").omits("\u{1b}");
    call(r#"lookup '{"id": "a"}'"#).exits(2).says("may have taken effect");
    call(r#"lookup '{"id": "a"}' --timeout 300ms"#).exits(2).says("--timeout");
    assert_eq!(server.calls().len(), 3);
}

#[test]
fn headers_and_variables_reach_the_server_and_no_error() {
    let (mut job, server) = (Job::empty(answers), lookup_server(Dialect::Stateless));
    server.require_token("fictional-token");
    let tools = |job: &Job, rest: &str| job.goppi(&format!("tools {} {rest}", server.url()));
    tools(&job, "").exits(2).says("--header");
    tools(&job, "--header 'Authorization: Bearer fictional-token'").exits(0).says("lookup");
    tools(&job, "--header 'Authorization: Bearer fictional-wrong'").exits(2).omits("fictional-wrong");
    tools(&job, "--header fictional-token").exits(2).says("no colon").omits("fictional-token");
    tools(&job, "--env A=b").exits(2).says("--env with a command line");

    job.set_var("ORDERS_FILE", "missing.csv");
    job.goppi(&format!("call get_order {ORDER} -- '{GOPPI}' serve orders")).exits(0).says("89000");
    job.goppi(&format!("tools --env ORDERS_FILE -- '{GOPPI}' serve orders")).exits(2).says("missing.csv").omits(".log");
    job.goppi("tools -- no-such-program").exits(2).says("no program").omits("[servers.");
}

#[test]
fn a_call_in_a_job_keeps_to_its_allow_list_and_its_ledger() {
    let job = keyless(SHOP);
    let refund = r#"call request_refund '{"order_id": "20260801-0012", "reason": "broken"}'"#;
    let refunds = || job.goppi(&format!("call shop.get_order {ORDER}")).exits(0).json()["refunds"].clone();
    job.goppi(r#"call get_order '{"order_id": "none"}'"#).exits(1).says("none");
    job.goppi(r#"call get_order '{"order_id": 5}'"#).exits(1).says("/order_id");
    job.goppi(&format!("call cancel_refund {ORDER}")).exits(2).says("[tools]");
    job.goppi(refund).exits(3).says("goppi approvals");
    assert_eq!((job.approvals().len(), refunds()), (1, json!([])));
    job.goppi("deny --all").exits(0);

    let waiting = job.spawn(&format!("{refund} --wait"));
    wait_until("it is proposed", || job.approvals().len() == 1);
    job.goppi("approve --all").exits(0);
    waiting.wait().exits(0).says("refund_id");
    job.goppi(refund).exits(0).says("refund_id");
    assert_eq!(refunds().as_array().unwrap().len(), 1);
    assert!(job.provider.requests().is_empty());
}

#[test]
fn a_login_opens_a_server_to_later_commands() {
    let server = ToolServer::start(Dialect::Modern, [Tool::new("ping", |_| Ok("pong".into())).reads()]);
    server.require_login();
    let job = keyless(&format!("[servers.shop]\n{}[tools]\nread = [\"ping\"]\n", server.toml()));
    job.goppi("tools").exits(2).says("goppi login shop");
    job.goppi("login shp").exits(2).says("did you mean `shop`?");

    let login = job.spawn("login shop");
    wait_until("the page is shown", || login.so_far().stdout.ends_with('\n'));
    let browser = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    browser.block_on(async {
        let client = goppi::http::client().no_proxy().build().unwrap();
        let page = client.get(login.so_far().stdout.trim()).send().await.unwrap();
        client.get(page.headers()["location"].to_str().unwrap()).send().await.unwrap();
    });
    login.wait().exits(0).says("Logged in").omits("access-token");
    job.goppi("call ping").exits(0).says("pong");
}

#[test]
fn a_person_is_told_what_is_wrong_with_the_arguments_and_not_instructed_as_a_model() {
    let job = keyless(SHOP);
    for tool in ["get_order", "request_refund"] {
        job.goppi(&format!("call {tool} {{}}")).exits(1).says("order_id").omits("call again");
    }
}
