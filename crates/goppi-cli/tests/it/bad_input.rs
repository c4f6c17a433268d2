//! What the operator must mend, and what must never get out.

use goppi_testkit::{
    provider::{ANTHROPIC_KEY, OPENAI_KEY, Reply, Wire},
    tool_server::{Dialect, Fault, Tool, ToolServer},
};
use serde_json::json;

use crate::support::{Job, Ran, answers, assert_has, calls_once, files, in_turn, lookup_server};

const MANY: &str = "items = [1, 2, 3, 4, 5, 6, 7, 8]\n";

/// The run stopped once, said what to do, and failed no item.
#[track_caller]
fn assert_stopped_once(job: &Job, ran: Ran, cause: &str) {
    let ran = ran.exits(2).says(cause).says("hint: ");
    assert_eq!(ran.stderr.matches("error: ").count(), 1, "{ran}");
    assert_eq!((job.count("failed"), job.count("running")), (0, 0), "{ran}");
}

#[test]
fn a_bad_key_no_credit_or_an_unknown_model_stops_the_run_and_fails_no_item() {
    let cases = [
        (Wire::Responses, 401, "invalid_api_key", "Incorrect API key provided.", "OPENAI_API_KEY"),
        (Wire::Messages, 401, "authentication_error", "invalid x-api-key", "ANTHROPIC_API_KEY"),
        (Wire::Chat, 429, "insufficient_quota", "You exceeded your current quota.", "quota"),
        (Wire::Messages, 400, "invalid_request_error", "Your credit balance is too low to access the API.", "credit"),
        (Wire::Responses, 404, "model_not_found", "The model does not exist.", "model"),
    ];
    for (wire, status, code, message, cause) in cases {
        let job = Job::new(&format!("model = '{}'\n{MANY}", wire.model()), move |request| {
            if request.prompt == "1" { answers(request) } else { Reply::error(status, code, message) }
        });
        assert_stopped_once(&job, job.goppi("run"), cause);
        assert!(job.provider.requests().len() <= 8, "nothing is tried again");
    }
}

#[test]
fn a_missing_key_names_its_variable() {
    let mut job = Job::new(&format!("model = 'anthropic:claude-haiku-4-5'\n{MANY}"), |request| {
        match request.headers.get("x-api-key") {
            Some(key) if key == "from-the-file" => answers(request),
            _ => Reply::error(401, "authentication_error", "x-api-key header is required"),
        }
    });
    job.env.remove("ANTHROPIC_API_KEY");
    assert_stopped_once(&job, job.goppi("run"), "ANTHROPIC_API_KEY");
    job.write(".env", "ANTHROPIC_API_KEY=from-the-file\n");
    job.run(0);
}

#[test]
fn an_unreachable_provider_stops_the_run_and_the_next_one_goes_on() {
    let mut job = Job::new(MANY, answers);
    job.provider.go_down();
    assert_stopped_once(&job, job.goppi("run"), "127.0.0.1");
    job.provider.come_back();
    job.run(0);
}

#[test]
fn a_server_that_cannot_be_reached_stops_the_run_before_any_model_call() {
    let (mut gone, locked) = (lookup_server(Dialect::Session), lookup_server(Dialect::Session));
    gone.stop();
    locked.require_token("right");
    for server in [gone.toml(), locked.toml(), "command = 'no-such-program'".into()] {
        let job = Job::new(&format!("{MANY}[tools]\nread = ['lookup']\n[servers.stock]\n{server}"), answers);
        assert_stopped_once(&job, job.goppi("run"), "stock");
        assert!(job.provider.requests().is_empty());
    }
}

#[cfg(unix)]
#[test]
fn a_full_disk_stops_the_run_and_loses_nothing() {
    let job = Job::new("items = 'items.txt'", |request| Reply::text(request.prompt.repeat(20_000)));
    job.write("items.txt", (10..60).map(|item| format!("{item}\n")).collect::<String>());
    job.goppi("run --limit 1").exits(0);
    let mut limited = job.program("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 1000; exec \"$0\" run", crate::support::GOPPI]);
    assert_stopped_once(&job, crate::support::Running::start(limited).wait(), "disk");
    job.run(0);
    assert!(job.reports().values().map(String::len).eq([40_000; 50]));
    job.goppi("audit --verify").exits(0);
}

#[test]
fn a_report_that_cannot_be_written_stops_the_run_and_is_not_paid_for_again() {
    let job = Job::new("items = ['a']", answers);
    job.write("reports", "a file is in the way");
    assert_stopped_once(&job, job.goppi("run"), "reports");
    std::fs::remove_file(job.path("reports")).unwrap();
    job.run(0);
    assert_eq!((job.read("reports/a.md"), job.provider.requests().len()), ("About a.".into(), 1));
}

#[test]
fn a_wrong_job_file_is_refused_with_its_line_and_a_remedy() {
    let server = lookup_server(Dialect::Stateless);
    let job = Job::empty(answers);
    job.write("broken.json", "{");
    // Each follows a first line of items, and comes before the server.
    let cases = [
        ("modle = 'openai:x'", 2, "model"),
        ("model = 'opnai:x'", 2, "openai"),
        ("model = 'gpt-5.4-mini'", 2, "openai:"),
        ("model = '${NO_SUCH_VARIABLE}'", 2, "NO_SUCH_VARIABLE"),
        ("prompt = 'unclosed", 2, "hint: "),
        ("prompt = '{{ item'", 2, "prompt"),
        ("prompt = '{{ itme }}'", 2, "item"),
        ("skill = 'missing.md'", 2, "missing.md"),
        ("output = 'missing.json'", 2, "missing.json"),
        ("on_failure = 'rollback'", 2, "undo"),
        ("require = ['lookpu']", 2, "lookup"),
        ("\n[limits]\nturn = 5", 4, "turns"),
        ("[limits]\nconcurrency = 0", 3, "above 0"),
        ("[limits]\ntimeout = 30", 3, "60s"),
        ("[limits]\nturns = 'five'", 3, "without quotes"),
        ("[servers]\nother = { builtin = 'wether' }", 3, "weather"),
        ("[servers]\nother = { builtin = 'notes', rate = 'fast' }", 3, "10/s"),
        ("[servers.other]", 2, "builtin"),
        ("[tools]\nread = ['lookpu']", 3, "lookup"),
        ("[tools]\nread = 'lookup'", 3, "list"),
        ("[tools]\nread = ['find_*']", 3, "find_*"),
    ];
    let mut faults = Vec::new();
    for (lines, line, remedy) in cases {
        let tools = if lines.contains("[tools]") { "" } else { "[tools]\nread = ['lookup']" };
        job.write("goppi.toml", format!("items = ['a']\n{lines}\n{tools}\n[servers.main]\n{}", server.toml()));
        let ran = job.goppi("run");
        let parts = [&format!("goppi.toml:{line}"), remedy, "hint: "];
        if ran.code != Some(2) || !parts.iter().all(|part| ran.stderr.contains(part)) {
            faults.push(format!("{lines}\nexpected {parts:?}: {ran}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(job.provider.requests().is_empty());
}

#[test]
fn a_folder_without_a_job_points_to_init_and_stays_empty() {
    let job = Job::empty(answers);
    for line in ["run", "status", "approvals", "audit", "ask hello", "undo a", "run nowhere"] {
        job.goppi(line).exits(2).says("init");
    }
    assert_eq!(std::fs::read_dir(job.dir()).unwrap().count(), 0);
}

#[test]
fn the_printed_tools_block_pastes_as_it_is() {
    let tool = |name| Tool::new(name, |_| Ok("Fine.".into()));
    let first = ToolServer::start(Dialect::Session, [tool("lookup").reads(), tool("send").writes(), tool("a.b/c")]);
    let second =
        ToolServer::start(Dialect::LegacySse, [tool("lookup").reads(), tool("send").writes(), tool("조회").reads()]);
    let job = Job::served(&format!("items = ['a']\n[servers.second]\n{}", second.toml()), &first, answers);
    let block = job.run(2).stdout;
    assert!(job.provider.requests().is_empty());
    assert_eq!(block.matches("[tools.write.").count(), 3, "only a tool that says it reads is a read: {block}");
    job.write("goppi.toml", job.read("goppi.toml") + &block);
    job.run(0);
    assert_eq!(job.provider.requests()[0].tools.len(), 6);
}

#[test]
fn keys_reach_neither_the_store_nor_the_output_nor_a_child() {
    const TOKEN: &str = "fictional-server-token";
    let (child, remote) = (lookup_server(Dialect::Stdio), ToolServer::start(Dialect::Session, []));
    remote.require_token(TOKEN);
    for wire in Wire::ALL {
        let toml = format!(
            "model = '{}'\nitems = ['a', 'echo']\n[tools]\nread = ['lookup']\n[servers.remote]\n{}\
             headers = {{ Authorization = 'Bearer ${{SHOP_TOKEN}}' }}",
            wire.model(),
            remote.toml()
        );
        let mut job = Job::served(&toml, &child, |request| match request.prompt.as_str() {
            "echo" => Reply::error(400, "invalid_request_error", &format!("Bad request: {:?}", request.headers)),
            _ => calls_once("lookup")(request),
        });
        job.set_var("SHOP_TOKEN", TOKEN);
        let mut seen = vec![job.goppi("run -v").exits(1).says("Bad request").text()];
        seen.extend(["status", "show echo", "audit"].map(|line| job.goppi(line).exits(0).text()));
        job.set_var("SHOP_TOKEN", format!("{TOKEN}-expired"));
        seen.push(job.run(2).text());
        seen.extend(files(&job.dir()).into_values());
        for secret in [OPENAI_KEY, ANTHROPIC_KEY, TOKEN] {
            assert_eq!(seen.iter().position(|text| text.contains(secret)), None, "{secret} in {}", seen[..5].concat());
        }
        let passed_on = child.seen().env;
        assert!(!passed_on.iter().any(|name| name.contains("KEY") || name.contains("TOKEN")), "{passed_on:?}");
        assert_has(&job.read(".goppi/.gitignore"), "*");
    }
}

#[test]
fn terminal_escapes_from_items_models_and_tools_stay_text() {
    const ESCAPES: &str = "\u{1b}[2J\u{1b}]0;title\u{7}\u{9b}31m\u{202e}\r";
    let tools = [Tool::new("lookup", |_| Ok(ESCAPES.into())), Tool::new("send", |_| Ok(ESCAPES.into()))];
    let server = ToolServer::start(Dialect::Stateless, tools);
    server.fail_next("lookup", [Fault::Error(ESCAPES.into())]);
    let toml = "items = ['answers', 'refuses', 'sends', \"x\\u001b[2J\"]\n[tools]\nread = ['lookup']\n\
                [tools.write.send]\n[limits]\nattempts = 1";
    let job = Job::served(toml, &server, |request| match request.prompt.as_str() {
        "refuses" => Reply::refusal(ESCAPES),
        "sends" => Reply::text(ESCAPES).and_call("send", json!({ ESCAPES: ESCAPES })),
        _ if request.results.len() == 2 => Reply::text(format!("It is {ESCAPES}.")),
        _ => in_turn(vec![Reply::call("lookup", json!({ "id": ESCAPES })); 2])(request),
    });
    let lines = [
        "run --dry-run",
        "run -v",
        "status",
        "status --json",
        "show answers",
        "show refuses",
        "show sends",
        "show answers --json",
        "approvals",
        "approvals --json",
        "approve --all",
        "audit",
        "ask hello",
        "ask refuses",
    ];
    for line in lines {
        let text = job.goppi(line).text();
        assert!(text.contains("2J"), "{line}: {text:?}");
        assert!(!text.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}', '\r']), "{line}: {text:?}");
    }
    assert_eq!(job.read("reports/answers.md"), format!("It is {ESCAPES}."), "a report is the answer as it was given");
}

#[cfg(not(any(feature = "cluster", feature = "cluster-suite")))]
#[test]
fn a_build_without_the_cluster_feature_says_how_to_get_it() {
    let job = Job::new("store = 'postgres://127.0.0.1/jobs'\nitems = ['a']", answers);
    for command in ["run", "status", "worker", "migrate"] {
        job.goppi(command).exits(2).says("--features cluster");
    }
    assert!(job.provider.requests().is_empty());
}
