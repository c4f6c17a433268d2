//! `init`, `ask`, the default model, and the examples that only read.

use goppi_testkit::{
    open_meteo::OpenMeteo,
    provider::{Reply, Request, Wire},
    tool_server::{Dialect, Tool, ToolServer},
};
use serde_json::json;

use crate::support::{Job, answers, assert_has, calls_once, example_files, files, lookup_server};

fn forecaster(request: &Request) -> Reply {
    match request.results.last() {
        None => Reply::call("get_weather_info", json!({ "location": request.prompt.split("의 ").next() })),
        Some(weather) => Reply::text(format!("## 현재 날씨\n{weather}")),
    }
}

#[test]
fn the_weather_example_reports_on_its_five_cities_on_every_wire() {
    let weather = OpenMeteo::start().unwrap();
    for wire in Wire::ALL {
        let mut job = Job::example("weather", forecaster);
        job.env.extend(weather.env());
        job.goppi(&format!("run --model {}", wire.model())).exits(0);
        let zones = [
            ("서울특별시", "Asia/Seoul"),
            ("Tokyo", "Asia/Tokyo"),
            ("New York", "America/New_York"),
            ("London", "Europe/London"),
            ("Paris", "Europe/Paris"),
        ];
        zones.iter().for_each(|(city, zone)| assert_has(&job.read(&format!("reports/{city}.md")), zone));
        assert_eq!(job.read("plan.json"), example_files("weather")["plan.json"].replace("pending", "completed"));
        let request = &job.provider.requests()[0];
        assert_eq!(request.wire, wire);
        ["최적", "현재 날씨", "전문가 분석", "오늘의 권고"].iter().for_each(|word| assert_has(&request.system, word));
    }
}

#[test]
fn an_unknown_place_fails_its_item_instead_of_being_guessed() {
    let (weather, mut job) = (OpenMeteo::start().unwrap(), Job::example("weather", forecaster));
    job.env.extend(weather.env());
    job.write("plan.json", r#"{"Xyzzyplugh": "pending"}"#);
    job.edit("goppi.toml", "[limits]", "[limits]\nattempts = 1");
    job.run(1).says("tools_failed").says("Xyzzyplugh");
    assert_eq!((job.reports().len(), job.read("plan.json")), (0, r#"{"Xyzzyplugh": "failed"}"#.into()));
}

#[test]
fn init_writes_the_examples() {
    for (line, example) in [("init", "orders"), ("init orders", "orders"), ("init weather", "weather")] {
        let job = Job::empty(answers);
        job.goppi(line).exits(0).says("goppi run");
        assert_eq!(files(&job.dir()), example_files(example), "{line}");
    }
}

#[test]
fn the_orders_and_blank_templates_run_as_written() {
    let job = Job::empty(|request| match (request.results.last(), request.prompt.find("2026")) {
        (None, Some(at)) => Reply::call("get_order", json!({ "order_id": request.prompt[at..at + 13] })),
        (result, _) => Reply::text(result.unwrap_or(&request.prompt)),
    });
    for template in ["orders", "blank"] {
        job.goppi(&format!("-C new/{template} init {template}")).exits(0);
        job.goppi(&format!("run new/{template}")).exits(0);
    }
    let report = job.read("new/orders/reports/20260801-0012.md");
    ["이수진", "무선 이어폰", "89000", "2026-08-03"].iter().for_each(|fact| assert_has(&report, fact));
    assert_eq!(files(&job.path("new/blank/reports")).len(), 2);
}

#[test]
fn init_overwrites_nothing() {
    let job = Job::empty(answers);
    job.write("skills/SKILL.md", "Mine.");
    job.goppi("init weather").exits(0).says("kept your skills/SKILL.md");
    let before = files(&job.dir());
    job.goppi("init blank").exits(2).says("goppi.toml");
    assert_eq!((files(&job.dir()), job.read("skills/SKILL.md")), (before, "Mine.".into()));
}

#[test]
fn init_adopts_a_scripts_folder_with_its_variables() {
    let tool = Tool::new("get_weather_info", |args| Ok(format!("{} 맑음", args["location"].as_str().unwrap())));
    let (server, job) = (ToolServer::start(Dialect::LegacySse, [tool]), Job::empty(forecaster));
    job.write("plan.json", r#"{"서울특별시": "pending", "Tokyo": "completed"}"#);
    job.write("skills/SKILL.md", "추측하지 마세요.");
    job.write(".env", format!("MCP_SERVER_URL={}\nOPENAI_MODEL=gpt-4.1-mini\n", server.url()));
    job.goppi("init").exits(0);
    job.run(0).says("gpt-4.1-mini");
    assert_eq!(job.reports(), [("서울특별시.md".into(), "## 현재 날씨\n서울특별시 맑음".into())].into());
    let request = &job.provider.requests()[0];
    assert_eq!((request.wire, &*request.system), (Wire::Responses, "추측하지 마세요."));
    assert_eq!(request.body["model"], "gpt-4.1-mini");
}

#[test]
fn a_job_without_a_model_uses_the_provider_whose_key_is_set_and_says_so() {
    let mut job = Job::new("items = ['a']", answers);
    job.goppi("run --name 1").exits(0).says("using openai:");
    job.set_var("OPENAI_API_KEY", "");
    job.goppi("run --name 2").exits(0).says("using anthropic:");
    assert_eq!(job.provider.requests().iter().map(|it| it.wire).collect::<Vec<_>>(), [Wire::Responses, Wire::Messages]);
}

#[test]
fn ask_runs_the_agent_once_and_leaves_the_plan_alone() {
    let server = lookup_server(Dialect::Stateless);
    let toml = "items = ['a']\nprompt = 'Not {{ item }}'\n[tools]\nread = ['lookup']\n[limits]\nattempts = 1";
    let job = Job::served(toml, &server, |request| match request.prompt.as_str() {
        "bad" => Reply::refusal("No."),
        _ => calls_once("lookup")(request),
    });
    assert_eq!(job.goppi("ask 내 주문은 '{{ 어디 }}?'").exits(0).stdout, "Found 내 주문은 {{ 어디 }}?.\n");
    assert_eq!(job.goppi("ask --json again").exits(0).json()["answer"], "Found again.");
    assert_eq!(job.goppi("ask bad").exits(1).says("refused").stdout, "");
    job.goppi("ask ' '").exits(2);
    assert_eq!((job.count("total"), job.count("pending"), job.reports().len()), (1, 1, 0));
    assert_eq!(job.events("completed").len(), 2, "questions are in the audit log");
    job.run(0);
    assert_eq!(job.reports().into_values().collect::<Vec<_>>(), ["Found Not a."]);
}

#[test]
fn completions_and_the_schema_need_no_job() {
    let job = Job::empty(answers);
    for shell in ["bash", "zsh", "fish", "powershell"] {
        job.goppi(&format!("completions {shell}")).exits(0).says("approvals").says("dry-run");
    }
    let schema = job.goppi("schema").exits(0).json();
    assert_eq!(schema["additionalProperties"], false);
    for key in ["model", "skill", "prompt", "items", "id", "report", "output", "require", "servers", "tools", "limits"]
    {
        assert!(schema["properties"][key]["description"].is_string(), "{key}");
    }
    assert_has(&schema.to_string(), "idempotency_arg");
}
