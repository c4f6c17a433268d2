//! `init --from`: the server lists of other clients.

use goppi_testkit::tool_server::{Dialect, Tool, ToolServer};
use serde_json::{Value, json};

use crate::support::{GOPPI, Job, Ran, answers, calls_once, lookup_server};

fn import(job: &Job, name: &str, list: impl ToString) -> Ran {
    job.write(name, list.to_string());
    job.goppi(&format!("init --from {name}")).exits(0)
}

fn job_file(job: &Job) -> Value {
    toml::from_str(&job.read("goppi.toml")).unwrap()
}

#[test]
fn a_claude_list_becomes_a_job_that_runs() {
    let (job, finder) = (Job::empty(calls_once("lookup")), lookup_server(Dialect::LegacySse));
    let silent = ToolServer::start(Dialect::Modern, [Tool::new("get_order", |_| Ok(String::new()))]);
    let list = json!({"mcpServers": {
        "shop": {"command": GOPPI, "args": ["serve", "orders"], "env": {"LOG_LEVEL": "${LEVEL:-debug}"}, "timeout": 5},
        "찾기": {"type": "sse", "url": finder.url()},
        "other.one": {"type": "http", "url": silent.url()},
        "broken": {"command": "no-such-program"},
        "socket": {"type": "ws", "url": silent.url().replace("http", "ws")},
        "off": {"command": GOPPI, "disabled": true},
        "odd": 7,
    }});
    import(&job, ".mcp.json", list)
        .says("shop: 2 reads and 2 writes")
        .says("broken: did not start")
        .says("socket: not imported")
        .says("not carried over: timeout");
    let file = job_file(&job);
    assert_eq!(file["servers"].as_object().unwrap().keys().collect::<Vec<_>>(), ["shop", "찾기", "other.one"]);
    assert_eq!(file["servers"]["shop"]["env"]["LOG_LEVEL"], "${LEVEL:-debug}");
    assert_eq!(file["tools"]["read"], json!(["shop.get_order", "search_orders", "lookup"]));
    assert_eq!(file["tools"]["write"]["other.one.get_order"]["approve"], "ask", "no annotation means write");
    assert!(job.read("goppi.toml").contains("# command = \"no-such-program\""));
    job.run(0);
    assert!(job.reports().values().all(|report| report.starts_with("Found")) && !job.reports().is_empty());
}

#[test]
fn a_vs_code_list_has_comments_inputs_and_an_env_file() {
    let (mut job, server) = (Job::empty(answers), lookup_server(Dialect::Session));
    server.require_token("fictional-token");
    job.write("shop.env", "ORDERS_FILE=mine.csv\n");
    job.write("mine.csv", "order_id,customer,product,amount,status\nA-1,Kim,Cup,24000,delivered\n");
    let list = format!(
        r#"{{
          // Ours.
          "inputs": [{{"id": "finder-key", "type": "promptString", "description": "The finder's key", "password": true}},],
          "servers": {{
            "shop": {{
              "type": "stdio", "command": {}, "args": ["-C", "${{workspaceFolder}}", "serve", "orders",],
              "envFile": "${{workspaceFolder}}/shop.env", "env": {{"PORT": 80, "GONE": null, "AT": "${{userHome}}/x"}},
            }},
            /* Theirs. */
            "finder": {{"type": "http", "url": "{}", "headers": {{"Authorization": "Bearer ${{input:finder-key}}"}}}},
          }},
        }}"#,
        json!(GOPPI),
        server.url()
    );
    import(&job, ".vscode/mcp.json", list)
        .says("shop: 2 reads")
        .says("FINDER_KEY: what the editor asks for: The finder's");
    let shop = &job_file(&job)["servers"]["shop"];
    assert!(shop["args"][1].as_str().unwrap().ends_with("job"), "{shop}");
    let home = if cfg!(windows) { "${USERPROFILE}/x" } else { "${HOME}/x" };
    assert_eq!(shop["env"], json!({"ORDERS_FILE": "${SHOP_ORDERS_FILE}", "PORT": "80", "AT": home}));
    job.set_var("FINDER_KEY", "fictional-token");
    job.set_var("SHOP_ORDERS_FILE", "mine.csv");
    job.goppi("tools").exits(0).says("lookup(");
    job.goppi(r#"call get_order '{"order_id": "A-1"}'"#).exits(0).says("24000");
}

#[test]
fn cursor_and_langchain_lists_are_read() {
    let (server, guarded) = (lookup_server(Dialect::Stateless), lookup_server(Dialect::Modern));
    guarded.require_login();
    let mut job = Job::empty(answers);
    job.set_var("FINDER", server.url());
    let auth = json!({"CLIENT_ID": "ours", "CLIENT_SECRET": "fictional-hush", "scopes": ["read"]});
    let list = json!({"mcpServers": {"a": {"url": "${env:FINDER}"}, "b": {"url": guarded.url(), "auth": auth}}});
    import(&job, "project/.cursor/mcp.json", list).says("a: 1 read").says("goppi login b");
    let oauth = json!({"client_id": "ours", "client_secret": "${B_CLIENT_SECRET}", "scopes": ["read"]});
    assert_eq!(
        job_file(&job)["servers"],
        json!({"a": {"url": "${FINDER}"}, "b": {"url": guarded.url(), "oauth": oauth}})
    );

    let job = Job::empty(answers);
    let list = json!({
        "servers": {"transport": "streamable_http", "url": server.url()},
        "trips": {"transport": "stdio", "command": GOPPI, "args": ["serve", "travel"]},
    });
    job.write("list.json", list.to_string());
    job.goppi("-C new init --from list.json").exits(0).says("servers: 1 read").says("trips: 2 reads");
    assert!(!job.path("new/.goppi").exists());
    job.goppi("-C new tools").exits(0).says("3 tools");
}

#[test]
fn no_secret_is_copied_and_each_variable_is_named() {
    let (mut job, server) = (Job::empty(answers), lookup_server(Dialect::Session));
    server.require_token("hush-bearer");
    let address = server.url().replace("/mcp", "");
    let list = json!({"mcpServers": {
        "one": {"url": server.url() + "?api_key=hush-query&t=hush2", "headers": {"Authorization": "Bearer hush-bearer", "X-Shop": "hush3"}},
        "two": {"url": address.replace("://", "://kim:hush-user@") + "/s/hush4Zm9v/mcp"},
        "three": {
            "command": GOPPI,
            "args": ["--api-key", "hush-arg", "--token=hush-joined", "-e", "ANY=hush5", "postgres://kim:hush6@db/shop", "sk-hush7"],
            "env": {"API_KEY": "hush-env", "ANY": "hush8", "PIN": 4821, "TOKEN": "${UNSET:-hush9}", "MIX": "${HOME}:hush10"},
        },
        "four": {"command": GOPPI, "args": ["serve", "travel"], "env": {"API_KEY": "hush-other"}},
    }});
    let ran = import(&job, "list.json", list).omits("hush").says("one: 1 read").says("four: 2 reads");
    let text = job.read("goppi.toml");
    assert!(!text.contains("hush") && !text.contains("4821") && !job.path(".env").exists(), "{text}");
    for reference in text.split("${").skip(1).filter(|rest| !rest.starts_with("HOME")) {
        assert!(ran.stderr.contains(&format!("  {}: ", reference.split_once('}').unwrap().0)), "{reference}: {ran}");
    }
    assert!(text.contains("${THREE_API_KEY}") && text.contains("${FOUR_API_KEY}"), "{text}");
    job.goppi("tools").exits(2).says("is not set");
    for name in ["ONE_URL_SECRET", "ONE_URL_SECRET_2", "ONE_X_SHOP", "FOUR_API_KEY"] {
        job.set_var(name, "anything");
    }
    job.set_var("ONE_AUTHORIZATION", "hush-bearer");
    job.goppi("call lookup '{\"id\": \"it\"}'").exits(0).says("Found it.");
}

#[test]
fn nothing_is_overwritten_and_a_wrong_list_writes_nothing() {
    let (job, server) = (Job::empty(answers), lookup_server(Dialect::Stateless));
    job.goppi("init --from none.json").exits(2).says("none.json");
    for (list, said) in [
        ("{\n\"hush\" \"hush\"}", "list.json:2"),
        ("[]", "no MCP server"),
        (r#"{"theme": "dark", "statusLine": {"command": "hush"}}"#, "no MCP server"),
        (&"[".repeat(9_999), "depth"),
    ] {
        job.write("list.json", list);
        job.goppi("init --from list.json").exits(2).says(said).omits("hush");
    }
    assert!(!job.path("goppi.toml").exists());

    job.write("skills/SKILL.md", "Mine.");
    import(&job, "list.json", json!({"mcpServers": {"a": {"url": server.url()}}})).says("kept your skills/SKILL.md");
    job.write("goppi.toml", "# Mine.");
    job.goppi("init --from list.json").exits(2).says("overwrites nothing");
    assert_eq!([job.read("skills/SKILL.md"), job.read("goppi.toml")], ["Mine.", "# Mine."]);
}
