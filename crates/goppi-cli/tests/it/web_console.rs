//! `goppi ui` and `run --ui`, over HTTP. suites/console has the tests in a real browser.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use goppi_testkit::{provider::Reply, tool_server::Fault};
use serde_json::json;

use crate::{
    doubt::{LOST, kill_at_payment},
    shop::{AUTO, KEYED, Shop, UNDO, question_id},
    support::{Job, Running, answers, assert_has, field, wait_until},
};

struct Console {
    process: Running,
    host: String,
    /// `/TOKEN/`
    base: String,
}

struct Answer {
    code: u16,
    head: String,
    body: String,
}

impl Console {
    fn of(job: &Job, line: &str) -> Self {
        let process = job.spawn(line);
        process.until_it_says("Open this address");
        let url = process.so_far().stdout;
        let (host, token) = url.trim().strip_prefix("http://").unwrap().split_once('/').unwrap();
        assert!(host.starts_with("127.0.0.1:"), "{url}");
        Self { host: host.into(), base: format!("/{token}"), process }
    }

    /// HTTP/1.0, so that the body comes as it is.
    fn send(&self, method: &str, path: &str, headers: &str, body: &str) -> Answer {
        let host = if headers.contains("Host:") { String::new() } else { format!("Host: {}\r\n", self.host) };
        let mut stream = TcpStream::connect(&self.host).unwrap();
        let request =
            format!("{method} {path} HTTP/1.0\r\n{host}{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).unwrap();
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Answer { code: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    fn get_with(&self, page: &str, headers: &str) -> Answer {
        self.send("GET", &format!("{}{page}", self.base), headers, "")
    }

    fn get(&self, page: &str) -> Answer {
        self.get_with(page, "")
    }

    fn post(&self, page: &str, form: &str) -> Answer {
        self.send("POST", &format!("{}{page}", self.base), &format!("Origin: http://{}\r\n", self.host), form)
    }

    /// The ids of the items that a page links to, and those of the pages after it.
    fn listed(&self, first: &str) -> Vec<String> {
        let (mut ids, mut page) = (Vec::new(), Some(first.to_owned()));
        while let Some(body) = page.map(|page| self.get(&page).is(200).body) {
            let list = body.split_once("id=\"found\"").or(body.split_once("id=\"cases\"")).unwrap().1;
            let links = list.split("<aside").next().unwrap().split("<a class=\"id\"").skip(1);
            ids.extend(links.map(|link| link.split(['>', '<']).nth(1).unwrap().to_owned()));
            let next = body.split_once("\" rel=\"next\"").and_then(|(before, _)| before.rsplit('"').next());
            page = next.map(|href| href.replace("&amp;", "&").replace(".&#x2f;", "").replace("#items", ""));
        }
        ids
    }
}

impl Answer {
    #[track_caller]
    fn is(self, code: u16) -> Self {
        assert_eq!(self.code, code, "{}", self.body);
        self
    }

    #[track_caller]
    fn has(self, text: &str) -> Self {
        assert!(self.head.contains(text) || self.body.contains(text), "no {text:?}: {}\n{}", self.head, self.body);
        self
    }

    #[track_caller]
    fn lacks(self, text: &str) -> Self {
        assert!(!self.head.contains(text) && !self.body.contains(text), "{text:?}: {}\n{}", self.head, self.body);
        self
    }
}

const PAGES: [&str; 5] = ["", "inbox", "audit", "runs", "evaluations"];
const NOTHING_TO_DECIDE: &str = "There is nothing to decide here.";

#[test]
fn nothing_is_served_or_decided_without_the_token_or_to_another_site() {
    let shop = Shop::open();
    let job = shop.job("items = ['A']", KEYED);
    job.run(3);
    let console = Console::of(&job, "ui");
    let approve = format!("decide?action=approve&id={}", question_id(&job, "proposed"));
    let wrong = format!("/{}/", "0".repeat(32));
    for page in PAGES.into_iter().chain(["item?id=A", "console.js", "audit.jsonl", "export?format=csv", &approve]) {
        let policy = "content-security-policy: default-src 'none'; script-src 'self';";
        let answer = console.get(page).is(200).has(policy).has("referrer-policy: same-origin");
        answer.lacks(console.base.trim_matches('/')).lacks("set-cookie");
        for base in ["/", &wrong] {
            console.send("GET", &format!("{base}{page}"), "", "").is(403);
        }
        console.get_with(page, "Host: other.example\r\n").is(403);
    }
    console.send("POST", &format!("{wrong}{approve}"), "", "").is(403);
    for origin in ["http://other.example", "http://127.0.0.1:1", "null"] {
        console.send("POST", &format!("{}{approve}", console.base), &format!("Origin: {origin}\r\n"), "").is(403);
    }
    question_id(&job, "proposed");
    assert_ne!(Console::of(&job, "ui").base, console.base);
    assert!(!console.process.so_far().stderr.contains(&console.base));
}

#[test]
fn a_run_acts_on_decisions_and_records_who_made_them() {
    let shop = Shop::open();
    let job = shop.job("items = ['A', 'B', 'C']", KEYED);
    let console = Console::of(&job, "run --ui --by Kim");
    wait_until("all three wait", || job.approvals().len() == 3);
    let id = |item: &str| field(job.approvals().iter().find(|it| it["item"] == item).unwrap(), "id").to_owned();
    let both = format!("decide?action=approve&id={}&id={}", id("A"), id("B"));
    console.get(&both).has("Approve (2)").has("The policy allows it.");
    console.post(&both, "").is(303);
    console.post(&format!("decide?action=deny&id={}", id("C")), "reason=too+late&by=%EC%9D%B4").is(303);
    console.process.wait().exits(0);
    assert_eq!(shop.paid(), ["A", "B"]);
    assert_eq!(job.events("write_approved")[1]["person"], "Kim");
    let denial = &job.events("write_denied")[0];
    assert_eq!((field(denial, "person"), field(denial, "detail")), ("이", "too late"));
}

#[test]
fn a_stale_decision_changes_nothing_and_is_explained() {
    let shop = Shop::open();
    let job = shop.job("items = ['A', 'B']", KEYED);
    job.run(3);
    let ids: Vec<_> = job.approvals().iter().map(|it| field(it, "id").to_owned()).collect();
    let console = Console::of(&job, "ui");
    job.goppi(&format!("deny {} --by Lee", ids[0])).exits(0);
    let answer = console.post(&format!("decide?action=approve&id={}&id={}", ids[1], ids[0]), "").is(409);
    answer.has("Nothing was changed").has("Lee decided on it").has("Approve (1)");
    console.post("decide?action=approve&id=0123456789", "").is(409).has("No request has this id");
    console.post(&format!("decide?action=done&id={}", ids[1]), "").is(409);
    assert_eq!(question_id(&job, "proposed"), ids[1]);
}

#[test]
fn a_write_in_doubt_is_resolved_as_done_or_as_not_done() {
    let cases = [
        (Fault::Hang, "done", "", 1, "a person confirmed"),
        (Fault::Hang, "done", "&result=%7B%22payment%22%3A+41%7D", 1, r#"{"payment":41}"#),
        (LOST, "not_done", "", 2, r#"{"payment":1}"#),
    ];
    for (fault, action, result, sends, told) in cases {
        let shop = Shop::open();
        shop.server.fail_next("pay", [fault]);
        let job = shop.job("items = ['A']", AUTO);
        kill_at_payment(&job, &shop, 1);
        job.run(3);
        let (console, words) = (Console::of(&job, "ui"), action.replace('_', " "));
        let resolve = format!("decide?action={action}&id={}", question_id(&job, "in_doubt"));
        assert_eq!(console.listed("inbox?state=in_doubt"), ["A"]);
        console.get(&resolve).is(200).has(&format!("Record as {words} (1)")).lacks(NOTHING_TO_DECIDE);
        let inbox = format!("inbox?did={action}&count=1");
        console.post(&resolve, &format!("by=Kim{result}")).is(303).has(&inbox);
        console.get(&inbox).is(200).has(&format!("Recorded as {words}: 1.")).has("Nothing waits");
        console.post(&resolve, "").is(409).has(NOTHING_TO_DECIDE);
        job.run(0);
        assert_eq!((shop.paid(), shop.received("pay").len()), (vec!["A".into()], sends), "{action}");
        assert_eq!(job.events(&format!("write_resolved_{action}"))[0]["person"], "Kim");
        assert_has(&job.read("reports/A.md"), told);
    }
}

#[test]
fn a_review_of_nothing_says_so_and_leads_back() {
    let job = Job::new("items = ['a']", answers);
    job.run(0);
    let console = Console::of(&job, "ui");
    for page in ["decide?action=approve", "decide?action=done&id=0123456789", "undo"] {
        let card = console.get(page).is(200).has(NOTHING_TO_DECIDE);
        card.has("<a id=\"cancel\" class=\"button\" href=\"inbox\">").lacks("method=\"post\"");
    }
}

#[test]
fn an_undo_is_made_at_once_or_as_soon_as_it_is_approved() {
    for (rule, did) in [(AUTO, "did=undo&"), (KEYED, "did=undo_waits")] {
        let shop = Shop::open();
        let job = shop.job("items = ['A']", &format!("{rule}{UNDO}"));
        if job.goppi("run").code == Some(3) {
            job.goppi("approve --all").exits(0);
            job.run(0);
        }
        let console = Console::of(&job, "ui");
        console.get("undo?item=default%09A").is(200).has("Undo (1)");
        assert_eq!(shop.paid(), ["A"]);
        console.post("undo?item=default%09A", "by=Kim").is(303).has(did);
        for approval in job.approvals() {
            console.post(&format!("decide?action=approve&id={}", field(&approval, "id")), "").is(303);
        }
        wait_until("it is undone", || job.show("A")["exit_reason"] == "undone");
        assert!(shop.paid().is_empty());
        console.post("undo?item=default%09A", "").is(400).has("no write to undo");
    }
}

#[test]
fn a_servers_form_is_filled_in() {
    let shop = Shop::open();
    let fields = json!({
        "code": {"type": "string", "title": "Branch code"},
        "days": {"type": "integer", "maximum": 30},
        "urgent": {"type": "boolean", "default": false},
        "by": {"type": "array", "items": {"type": "string", "enum": ["mail", "phone"]}},
    });
    let schema = json!({"type": "object", "properties": fields, "required": ["code"]});
    shop.server.fail_next("pay", [Fault::Ask(json!({"message": "Which branch?", "requestedSchema": schema}))]);
    let job = shop.job("items = ['A']", AUTO);
    let console = Console::of(&job, "run --ui");
    wait_until("the server asks", || !job.approvals().is_empty());
    let answer = format!("decide?action=answer&id={}", question_id(&job, "proposed"));
    console.get("inbox").is(200).has("Which branch?").has("Answer…");
    console.get(&answer).is(200).has("Branch code *").has("value=\"false\" selected").has("value=\"phone\"");
    console.post(&answer, "field.code=007&field.days=31").is(409).has("does not fit").has("value=\"007\"");
    console.post(&answer, "field.code=007&field.days=3&field.urgent=true&field.by=mail&field.by=phone").is(303);
    console.process.wait().exits(0);
    let given = json!({"code": "007", "days": 3, "urgent": true, "by": ["mail", "phone"]});
    assert_eq!(job.events("input_given")[0]["result"], given);
}

#[test]
fn items_are_paged_filtered_and_searched() {
    let names: Vec<_> = (0..120).map(|number| format!("n{number}")).chain(["50%".into(), "서울".into()]).collect();
    let job = Job::new(&format!("items = {}\n[limits]\nattempts = 1", json!(names)), |request| {
        if request.prompt.ends_with('7') { Reply::refusal("No.") } else { answers(request) }
    });
    job.run(1);
    let console = Console::of(&job, "ui");
    let failed: Vec<_> = names.iter().filter(|name| name.ends_with('7')).cloned().collect();
    assert_eq!(console.listed(""), names);
    assert_eq!(console.listed("?status=completed").len(), 110);
    assert_eq!(console.listed("?status=failed"), failed);
    assert_eq!(console.listed("?cause=refused&q=N11"), ["n117"]);
    assert_eq!(console.listed("?q=%25"), ["50%"]);
    assert_eq!(console.listed("?q=%EC%9A%B8"), ["서울"]);
    assert!(["running", "waiting", "pending"].iter().all(|it| console.listed(&format!("?status={it}")).is_empty()));
    console.get("export?format=csv").is(200).has("attachment").has("About n119.");
    console.get("export?format=xlsx&run=other").is(400).has("there is no run");
}

#[test]
fn the_inbox_is_paged() {
    let (shop, mut names) = (Shop::open(), (0..45).map(|number| format!("n{number}")).collect::<Vec<_>>());
    let job = shop.job(&format!("items = {}", json!(names)), KEYED);
    job.run(3);
    let console = Console::of(&job, "ui");
    let mut listed = console.listed("inbox");
    [&mut listed, &mut names].into_iter().for_each(|list| list.sort());
    assert_eq!(listed, names);
    assert!(console.listed("inbox?state=in_doubt").is_empty());
}

#[test]
fn the_audit_page_masks_and_tells_whether_the_chain_holds() {
    let shop = Shop::open();
    let job = shop.job("items = ['A']\naudit = { mask = ['note'] }", AUTO);
    job.run(0);
    let console = Console::of(&job, "ui");
    wait_until("the log is checked", || console.get("audit").body.contains("The log is sound"));
    console.get("audit").has("[masked]").lacks("wording");
    console.get("audit?entry=1").has("line-1\"").lacks("line-2\"");
    assert_eq!(console.get("audit.jsonl").body.lines().count(), job.audit().len());
    let store = rusqlite::Connection::open(job.path(".goppi/log.db")).unwrap();
    store.execute("UPDATE events SET at = at + 1 WHERE id = 2", []).unwrap();
    console.post("verify", "").is(303);
    wait_until("the change is found", || console.get("audit").body.contains("entry 2 was altered"));
}

#[test]
fn foreign_text_stays_text() {
    let markup = "<img src=x> ![p](pic.png) \u{202e}";
    let job = Job::new(&format!("id = 'id'\nitems = [{{ id = '<i>', note = '{markup}' }}]"), answers);
    job.goppi("run --name <u>").exits(0);
    let console = Console::of(&job, "ui");
    for page in PAGES.into_iter().chain(["item?id=%3Ci%3E", "item?id=%3Cu%3E", "?q=%22%3E%3Cu%3E"]) {
        console.get(page).lacks("<img src=x").lacks("src=\"pic").lacks("<i>").lacks("<u>").lacks("\u{202e}");
    }
    console.get("item?id=%3Ci%3E").is(200).has("&lt;img src=x&gt; ![p](pic.png)");
}

#[test]
fn the_language_follows_the_browser_until_one_is_chosen() {
    let job = Job::new("items = ['a']", answers);
    let console = Console::of(&job, "ui");
    console.get("").is(200).has("This job has not run yet");
    console.get_with("inbox", "Accept-Language: fr, en;q=0.5, ko-KR;q=0.8\r\n").has("결정할 요청이 없습니다");
    console.get_with("inbox?lang=en", "Accept-Language: ko\r\n").has("Nothing waits").has("goppi_lang=en");
    console.get_with("inbox", "Accept-Language: en\r\nCookie: a=b; goppi_lang=ko\r\n").has("결재함");
    assert!(!job.path(".goppi").exists());
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let job = Job::new("items = ['a']", answers);
    job.run(0);
    let console = Console::of(&job, "ui");
    let long = format!("?q={}", "a".repeat(201));
    for page in ["item", "item?id=b", "?run=b", "?after=b", "inbox?state=b", "decide", "undo?item=b", "export", &long] {
        console.get(page).is(400).has("That did not work");
    }
    console.get("nowhere").is(404);
    console.send("GET", console.base.trim_end_matches('/'), "", "").is(303);
    let port = console.host.rsplit(':').next().unwrap();
    job.goppi(&format!("ui --port {port}")).exits(2).says("cannot listen").says("--port");
    job.goppi("run --port 1").exits(2).says("--ui");
    Job::empty(answers).goppi("ui").exits(2).says("goppi init");
}

#[test]
fn an_evaluation_shows_both_paths() {
    let job = crate::evaluation::shop(crate::evaluation::clerk);
    job.write(
        "cases.jsonl",
        json!({"item": crate::evaluation::ORDER, "calls": [{"tool": "search_orders"}]}).to_string(),
    );
    job.goppi("eval cases.jsonl --name first").exits(1);
    let page = Console::of(&job, "ui").get("evaluations").is(200);
    page.has("Evaluation first").has("search_orders").has("not called").has("get_order");
}
