//! Skills that load on demand, and the resources of servers.

use goppi_testkit::{
    provider::{Reply, Request},
    tool_server::{Dialect, Tool, ToolServer},
};
use serde_json::{Value, json};

use crate::support::{Job, answers, lookup_server};

const REFUNDS: &str =
    "---\nname: refunds\ndescription: Use when: money goes back.\nallowed-tools: pay wipe\n---\nRead the policy.";

/// A model that makes these calls one after another, and then answers.
fn calling(calls: Vec<(&'static str, Value)>) -> impl Fn(&Request) -> Reply + Send + Sync {
    move |request| calls.get(request.results.len()).map_or(Reply::text("Done."), |(tool, args)| Reply::call(tool, args))
}

fn with_skills(rest: &str, calls: Vec<(&'static str, Value)>) -> Job {
    let job = Job::new(&format!("items = ['a']\nskill = 'SKILL.md'\nskills = ['skills']\n{rest}"), calling(calls));
    job.write("SKILL.md", "---\nname: own\n---\nBe brief.");
    job.write("skills/money/SKILL.md", REFUNDS);
    job.write("skills/money/docs/정책.md", "Within 7 days.");
    job.write("skills/배송/SKILL.md", "# Delivery\n\nFor late parcels.\n\nCall the courier.");
    job
}

fn load(name: &str, file: &str) -> (&'static str, Value) {
    ("load_skill", json!({ "name": name, "file": file }))
}

#[test]
fn the_model_sees_names_then_a_body_then_a_file() {
    let job = with_skills("", vec![load("refunds", ""), load("refunds", "docs/정책.md"), load("배송", "")]);
    job.run(0);
    let first = &job.provider.requests()[0];
    assert!(first.system.starts_with("Be brief."), "{}", first.system);
    assert!(first.system.ends_with("\n- refunds: Use when: money goes back.\n- 배송: Delivery. For late parcels."));
    assert!(["Read the policy", "courier", "정책"].iter().all(|later| !first.raw.contains(later)));
    let results = job.last_results();
    assert!(results[0].starts_with("Read the policy.") && results[0].ends_with("docs/정책.md"), "{}", results[0]);
    assert!(results[1] == "Within 7 days." && results[2].ends_with("Call the courier."));
}

#[test]
fn a_skill_reaches_nothing_outside_its_folder() {
    let outside = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&outside, "PRIVATE").unwrap();
    let absolute = outside.path().to_str().unwrap();
    let files = ["../../private.txt", "docs/../../../private.txt", absolute, ".env", "link.txt", "docs"];
    let calls = [load("refunds", ""), load("refunds", "docs/정책.md")]
        .into_iter()
        .chain(files.map(|file| load("refunds", file)));
    let job = with_skills("", calls.chain([load("..", "private.txt")]).collect());
    ["private.txt", "skills/money/.env"].iter().for_each(|name| job.write(name, "PRIVATE"));
    #[cfg(unix)]
    std::os::unix::fs::symlink(&outside, job.path("skills/money/link.txt")).unwrap();
    job.run(0);
    let results = job.last_results();
    assert!(
        results[0].ends_with(": docs/정책.md") && results[2..8].iter().all(|it| it.contains("has no file")),
        "{results:?}"
    );
    assert!(!results.concat().contains("PRIVATE"));
}

#[test]
fn allowed_tools_lifts_no_approval_and_widens_nothing() {
    let server =
        ToolServer::start(Dialect::Stateless, ["pay", "wipe"].map(|name| Tool::new(name, |_| Ok("Done.".into()))));
    let rest = format!("[tools.write.pay]\n[servers.s]\n{}", server.toml());
    let job = with_skills(&rest, vec![load("refunds", ""), ("wipe", json!({})), ("pay", json!({}))]);
    job.run(3);
    assert!(job.last_results()[1].contains("not available") && server.calls().is_empty());
    assert_eq!(job.approvals()[0]["tool"], "pay");
}

#[test]
fn folders_that_hold_no_skill_or_the_same_name_twice_are_refused() {
    let job = Job::new("items = ['a']\nskills = ['skills']", answers);
    job.run(2).says("goppi.toml:2");
    job.write("skills/readme.txt", "");
    job.run(2).says("holds no skill");
    ["skills/a/SKILL.md", "skills/b/SKILL.md"].iter().for_each(|name| job.write(name, REFUNDS));
    job.run(2).says("both named `refunds`");
}

#[test]
fn only_the_resources_of_named_servers_can_be_read() {
    let (open, closed) = (lookup_server(Dialect::Session), lookup_server(Dialect::Session));
    open.add_resource("policy://refunds", "Within 7 days.");
    closed.add_resource("policy://salaries", "PRIVATE");
    let servers = format!("[servers.open]\n{}\n[servers.closed]\n{}", open.toml(), closed.toml());
    let calls = vec![
        ("list_resources", json!({})),
        ("read_resource", json!({ "uri": "policy://refunds" })),
        ("read_resource", json!({ "uri": "policy://salaries", "server": "closed" })),
        ("read_resource", json!({ "uri": "policy://salaries" })),
    ];
    let job = Job::new(&format!("items = ['a']\ntools.resources = ['open']\n{servers}"), calling(calls));
    job.run(0);
    let results = job.last_results();
    assert!(results[0].contains("policy://refunds") && !results[0].contains("salaries"));
    assert!(results[1].contains("Within 7 days.") && !results.concat().contains("PRIVATE"), "{results:?}");
    job.edit("goppi.toml", "['open']", "['opne']");
    job.goppi("run --name next").exits(2).says("there is no server `opne`");
}
