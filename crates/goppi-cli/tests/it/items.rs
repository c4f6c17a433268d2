//! Where items come from, which of them run, and where their reports go.

use std::{collections::BTreeSet, fs};

use goppi_testkit::provider::{Reply, Request};
use serde_json::{Value, json};

use crate::support::{Gate, Job, answers, files, wait_until};

const PLAN: &str = "items = 'plan.json'\n[limits]\nattempts = 1";

fn refuses_bad(request: &Request) -> Reply {
    if request.prompt.starts_with("bad") { Reply::refusal("No.") } else { answers(request) }
}

/// Runs `goppi LINE`, and gives the prompts that it sent.
#[track_caller]
fn asked_by(job: &Job, line: &str, code: i32) -> Vec<String> {
    let before = job.provider.requests().len();
    job.goppi(line).exits(code);
    job.prompts_after(before)
}

#[test]
fn inline_rows_fill_in_the_templates_and_are_never_templates_themselves() {
    let toml = r#"
        prompt = "${GREETING:-Hello} {{ id }}: {{ item.text }}"
        id = "code"
        report = "out/{{ run.name }}/{{ item.kind }}/{{ id }}.txt"
        items = [{ code = 7, kind = "a", text = "{{ 1 + 1 }} <b> & {% raw %}" }]"#;
    let job = Job::new(toml, answers);
    job.goppi("run --name monday").exits(0);
    assert_eq!(job.read("out/monday/a/7.txt"), "About Hello 7: {{ 1 + 1 }} <b> & {% raw %}.");
}

#[test]
fn a_text_file_has_one_item_a_line() {
    let job = Job::new("items = 'items.txt'", answers);
    job.write("items.txt", "\u{feff}서울\r\n\r\n  New York \r\n${HOME}\r\n서울");
    assert_eq!(job.status()["items"]["pending"], 3, "status counts the plan before the first run");
    assert_eq!(asked_by(&job, "run", 0), ["${HOME}", "New York", "서울"]);
    job.write("items.txt", "부산\n서울\n");
    assert_eq!(asked_by(&job, "run", 0), ["부산"]);
    assert_eq!((job.count("total"), job.count("completed")), (2, 2));
}

#[test]
fn a_plan_that_cannot_be_run_is_refused_before_any_model_call() {
    let cases = [
        ("items = 'plan.json'", "{\n\"a\": \"pending\",\n\"b\": \"soon\"\n}", "plan.json:3"),
        ("items = 'plan.json'", "{\n\"a\": \"pending\",\n}", "plan.json:3"),
        ("items = 'plan.json'", "", "plan.json"),
        ("items = 'missing.txt'", "", "missing.txt"),
        ("id = 'k'\nitems = [{ k = 1, v = 1 }, { k = 1, v = 2 }]", "", "unique"),
        ("prompt = '{{ item.v }}'\nitems = [{ v = 1 }, { w = 2 }]", "", "item 2"),
        ("", "", "items"),
    ];
    for (toml, plan, cause) in cases {
        let job = Job::new(toml, answers);
        job.write("plan.json", plan);
        job.run(2).says(cause).says("hint: ");
        assert_eq!((job.provider.requests().len(), job.read("plan.json")), (0, plan.into()));
    }
}

#[test]
fn plan_json_is_honoured_kept_up_to_date_and_reset_by_hand() {
    let plan = |[a, b, c, d]: [&str; 4]| {
        format!(
            "{{\r\n\t\"서울특별시\" : \"{a}\",\r\n\t\"Tokyo\":\"{b}\", \"bad\": \"{c}\",\r\n\t\"\\u00c5s\": \"{d}\"}}"
        )
    };
    let job = Job::new(PLAN, refuses_bad);
    job.write("plan.json", plan(["pending", "completed", "pending", "failed"]));
    assert_eq!(asked_by(&job, "run", 1), ["bad", "Ås", "서울특별시"]);
    let after = plan(["completed", "completed", "failed", "completed"]);
    assert_eq!(job.read("plan.json"), after);
    assert_eq!(asked_by(&job, "run", 1), ["bad"], "a new run tries failed items again");

    job.write("plan.json", plan(["pending", "pending", "completed", "completed"]));
    assert_eq!(asked_by(&job, "run", 0), ["Tokyo", "서울특별시"]);
    assert_eq!(job.read("plan.json"), plan(["completed"; 4]));
    job.run(0).says("--name");
}

#[test]
fn plan_json_follows_the_run_and_keeps_edits_made_meanwhile() {
    let gate = Gate::default();
    let held = gate.clone();
    let job = Job::new(PLAN, move |request| {
        if request.prompt == "slow" {
            held.pass();
        }
        answers(request)
    });
    job.write("plan.json", r#"{"fast": "pending", "slow": "pending"}"#);
    let run = job.spawn("run");
    wait_until("the file shows the first item", || job.read("plan.json").contains("completed"));
    job.write("plan.json", r#"{"new": "pending", "fast": "pending", "slow": "pending"}"#);
    gate.open();
    run.wait().exits(0);
    assert_eq!(job.read("plan.json"), r#"{"new": "pending", "fast": "pending", "slow": "completed"}"#);
    assert_eq!(asked_by(&job, "run", 0), ["fast", "new"]);
}

#[test]
fn missing_reports_and_a_missing_plan_are_rebuilt_from_the_log() {
    let mut job = Job::new(PLAN, answers);
    job.write("plan.json", r#"{"나": "pending", "가": "pending", "다": "pending"}"#);
    job.run(0);
    job.provider.go_down();
    ["plan.json", "reports/가.md"].iter().for_each(|name| fs::remove_file(job.path(name)).unwrap());
    job.write("reports/다.md", "Edited by hand.");
    job.run(0);
    assert_eq!(job.reports().into_values().collect::<Vec<_>>(), ["About 가.", "About 나.", "Edited by hand."]);
    let plan = job.read("plan.json").split_whitespace().collect::<String>();
    assert_eq!(plan, r#"{"나":"completed","가":"completed","다":"completed"}"#);
}

#[test]
fn a_named_run_starts_afresh_once_and_resumes_after_that() {
    let job = Job::new(PLAN, |request| Reply::text(request.number.to_string()));
    job.write("plan.json", r#"{"a": "pending", "b": "pending"}"#);
    assert_eq!(asked_by(&job, "run --name 2027-01-01", 0), ["a", "b"]);
    assert_eq!(asked_by(&job, "run --name 2027-01-02 --limit 1", 0), ["a"]);
    assert_eq!(job.read("plan.json"), r#"{"a": "completed", "b": "pending"}"#);
    assert_eq!(asked_by(&job, "run", 0), ["b"], "plain run goes on with the latest");
    assert!(asked_by(&job, "run --name 2027-01-02", 0).is_empty());
    assert!(asked_by(&job, "run --name 2027-01-01", 0).is_empty());
    assert_eq!(job.reports().into_values().collect::<Vec<_>>(), ["2", "3"], "an old run leaves newer reports alone");
    assert_eq!(job.goppi("status --json --name 2027-01-01").json()["usage"]["model_calls"], 2);
    job.goppi("status --name 2027-01-3").exits(2).says("2027-01-0");
}

#[test]
fn limit_and_only_choose_what_runs() {
    let job = Job::new("items = ['a', 'b', 'bad', '-d', 'e f', 'g']\n[limits]\nattempts = 1", refuses_bad);
    assert_eq!(asked_by(&job, "run --limit 2", 0), ["a", "b"]);
    assert_eq!(asked_by(&job, "run --only 'e f' --only -d --only a", 0), ["-d", "e f"]);
    assert_eq!(asked_by(&job, "run --only bad", 1), ["bad"]);
    assert!(asked_by(&job, "run --only gg", 2).is_empty());
    let counts = json!({"total": 6, "pending": 1, "running": 0, "waiting": 0, "completed": 4, "failed": 1});
    assert_eq!(job.status()["items"], counts);
    assert_eq!(job.goppi("run --json").exits(1).json()["items"]["completed"], 5);
}

#[test]
fn any_id_gives_a_safe_and_distinct_report() {
    let (long, longer) = ("가".repeat(200), "가".repeat(201));
    let ids = [
        "New York",
        "서울특별시",
        "../x",
        "../../x",
        "/etc/x",
        "a/b",
        "a_b",
        "a\\b",
        "Paris",
        "paris",
        "PARIS",
        &long,
        &longer,
        ".",
        "..",
        "CON",
        "nul.txt",
        "x.",
        "x",
        "a:b",
        "what?",
        "tab\there",
        "two\nlines",
        "nul\0byte",
    ];
    let job = Job::new(PLAN, answers);
    job.write("plan.json", Value::from_iter(ids.map(|id| (id, "pending"))).to_string());
    job.run(0);
    let reports = job.reports();
    assert_eq!(BTreeSet::from_iter(reports.values().cloned()), ids.map(|id| format!("About {id}.")).into());
    assert_eq!(reports.keys().map(|name| name.to_lowercase()).collect::<BTreeSet<_>>().len(), ids.len());
    for name in reports.keys() {
        let is_device = ["con", "nul"].contains(&name.to_lowercase().split('.').next().unwrap());
        let is_odd = name.contains(|c: char| c.is_control() || "/\\:?".contains(c)) || name.starts_with('.');
        assert!(name.len() <= 255 && !is_device && !is_odd, "{name:?}");
    }
    ["New York.md", "서울특별시.md", "Paris.md"].iter().for_each(|name| assert!(reports.contains_key(*name), "{name}"));
    let mut others = files(&job.path(".."));
    others.retain(|name, _| !name.starts_with("job/reports/") && !name.starts_with("job/.goppi/"));
    assert_eq!(others.into_keys().collect::<Vec<_>>(), ["job/goppi.toml", "job/plan.json"]);
    fs::remove_dir_all(job.path("reports")).unwrap();
    job.run(0);
    assert_eq!(job.reports(), reports, "each keeps its name");
}

#[test]
fn a_job_in_another_folder_keeps_its_files_there() {
    let job = Job::empty(answers);
    job.write("내 작업/goppi.toml", "skill = 'SKILL.md'\nitems = 'items.txt'\nprompt = '${WORD} {{ item }}'");
    [("SKILL.md", "Be brief."), ("items.txt", "a"), (".env", "WORD=the")]
        .iter()
        .for_each(|(name, text)| job.write(&format!("내 작업/{name}"), text));
    job.goppi("run '내 작업'").exits(0);
    assert_eq!(job.read("내 작업/reports/a.md"), "About the a.");
    job.goppi("-C '내 작업' status").exits(0).says("1 of 1 completed");
    assert_eq!(fs::read_dir(job.dir()).unwrap().count(), 1);
}
