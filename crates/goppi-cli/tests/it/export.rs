//! `goppi export`: what it holds, how Excel sees it, and reading it back as items. All data is fictional.

use calamine::{Data, Reader, Xlsx, open_workbook};
use goppi_testkit::provider::Reply;
use serde_json::{Value, json};

use crate::support::{Job, answers};

const HEADER: &str =
    "item_id,status,answer,exit_reason,exit_detail,writes,input_tokens,output_tokens,cost_usd,seconds,finished_at";

const AWKWARD: &str = "Order ID,amount,memo\n0012,-89000,=1+2\n12345678901234567890,\"-1,500.50\",'@김민수\n3,1.50,\"-a\n\"\"b\"\";=c\"\n";

fn records(csv: &str) -> Vec<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(csv.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

fn lines(job: &Job, options: &str) -> Vec<Value> {
    let exported = job.goppi(&format!("export --format jsonl {options}")).exits(0);
    exported.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn awkward_job() -> Job {
    let job = Job::new("items = 'a.csv'\nid = 'order_id'", |_| Reply::text("=HYPERLINK(\"x\") 완료"));
    job.write("a.csv", AWKWARD);
    job.run(0);
    job
}

#[test]
fn it_has_every_item_in_order_with_its_outcome_and_cost() {
    let job =
        Job::new("items = ['b', 'refuse', 'a', 'later']\n[limits]\nattempts = 1", |request| match &*request.prompt {
            "refuse" => Reply::refusal("No."),
            _ => answers(request).with_usage(1_000, 0, 20),
        });
    job.goppi("export").exits(2).says("has not run yet");
    job.goppi("run --limit 3 --name first").exits(1);
    job.goppi("run --limit 1 --name second").exits(0);
    let rows = lines(&job, "--name first");
    let column = |name: &str| rows.iter().map(|row| row[name].clone()).collect::<Value>();
    assert_eq!(column("item"), json!(["b", "refuse", "a", "later"]));
    assert_eq!(column("status"), json!(["completed", "failed", "completed", "pending"]));
    assert_eq!(column("answer"), json!(["About b.", null, "About a.", null]));
    assert_eq!(column("exit_reason"), json!(["completed", "refused", "completed", null]));
    assert_eq!((&rows[0]["input_tokens"], &rows[0]["output_tokens"]), (&json!(1_000), &json!(20)));
    assert!((rows[0]["cost_usd"].as_f64().unwrap() - job.show("b")["cost_usd"].as_f64().unwrap()).abs() < 1e-9);
    assert!(rows[0]["finished_at"].is_string() && rows[0]["seconds"].is_number());
    assert_eq!(lines(&job, "")[2]["status"], "pending");
}

#[test]
fn the_fields_of_output_are_columns_and_no_name_is_used_twice() {
    let job = Job::new("items = [{ status = 'paid' }]\noutput = 'o.json'", |_| {
        Reply::text(r#"{"status": "ok", "why": ["a"]}"#)
    });
    job.write("o.json", r#"{"type": "object"}"#);
    job.run(0);
    let row = &lines(&job, "")[0];
    let cells = ["status", "status_2", "status_3", "why", "answer"].map(|name| row[name].clone());
    assert_eq!(json!(cells), json!(["paid", "completed", "ok", ["a"], null]));
}

#[test]
fn a_sub_agents_tokens_and_writes_are_its_items() {
    let toml = "items = ['20260801-0012']\n[servers.orders]\nbuiltin = 'orders'\n[tools]\n[agents.clerk]\ndescription = 'Refunds.'\n\
                [agents.clerk.tools.write.request_refund]\napprove = 'auto'\nkey = '{{ args.order_id }}'";
    let job = Job::new(toml, |request| {
        let reply = match (request.results.is_empty(), request.tools[0].as_str()) {
            (true, "clerk") => Reply::call("clerk", json!({"task": "Refund it."})),
            (true, tool) => Reply::call(tool, json!({"order_id": "20260801-0012", "reason": "Broken."})),
            (false, _) => Reply::text("Done."),
        };
        reply.with_usage(100, 0, 10)
    });
    job.run(0);
    let rows = lines(&job, "");
    assert_eq!((rows.len(), &rows[0]["input_tokens"], &rows[0]["output_tokens"]), (1, &json!(400), &json!(40)));
    assert!((rows[0]["cost_usd"].as_f64().unwrap() - job.status()["cost_usd"].as_f64().unwrap()).abs() < 1e-9);
    assert_eq!(
        (&rows[0]["writes"][0]["tool"], &rows[0]["writes"][0]["state"]),
        (&json!("request_refund"), &json!("done"))
    );
}

#[test]
fn a_csv_is_marked_as_utf8_and_has_no_formula() {
    let csv = awkward_job().goppi("export").exits(0).stdout;
    assert!(csv.starts_with('\u{feff}') && csv.ends_with("\r\n"));
    let rows = records(&csv);
    assert_eq!(rows[0].join(","), format!("Order ID,amount,memo,{HEADER}"));
    assert_eq!(rows[1][..6], ["0012", "-89000", "'=1+2", "0012", "completed", "'=HYPERLINK(\"x\") 완료"]);
}

#[test]
fn a_workbook_has_text_and_numbers_but_no_formula() {
    let job = awkward_job();
    job.goppi("export -o out.XLSX").exits(0).says("Wrote 3 rows");
    let mut workbook: Xlsx<_> = open_workbook(job.path("out.XLSX")).unwrap();
    assert!(workbook.worksheet_formula("results").unwrap().is_empty());
    let cells = workbook.worksheet_range("results").unwrap();
    assert_eq!(cells[1][..3], [Data::from("0012"), Data::Float(-89_000.0), Data::from("=1+2")]);
}

#[test]
fn an_answer_too_long_for_a_cell_is_cut_and_told() {
    let job = Job::new("items = ['a']", |_| Reply::text("😀".repeat(20_000)));
    job.run(0);
    job.goppi("export -o out.xlsx").exits(0).says("1 cell cut");
}

#[test]
fn jobs_chain_twice_in_every_format_with_the_original_cells() {
    let first = awkward_job();
    for name in ["out.csv", "out.jsonl", "out.xlsx"] {
        let mut chain: Vec<Job> = Vec::new();
        for _ in 0..2 {
            let (from, next) =
                (chain.last().unwrap_or(&first), Job::new(&format!("items = 'in/{name}'\nid = 'order_id'"), answers));
            from.goppi(&format!("export -o {name}")).exits(0);
            next.write(&format!("in/{name}"), std::fs::read(from.path(name)).unwrap());
            next.run(0);
            chain.push(next);
        }
        let rows = lines(&chain[1], "");
        for (row, original) in rows.iter().zip(&records(AWKWARD)[1..]) {
            assert_eq!(json!([row["Order ID"], row["amount"], row["memo"]]), json!(original), "{name}");
            assert_eq!((&row["answer"], &row["status_3"]), (&json!("=HYPERLINK(\"x\") 완료"), &json!("completed")));
        }
        assert_eq!((rows.len(), rows[0].as_object().unwrap().len()), (3, 3 + 3 * HEADER.split(',').count()));
    }
}

#[test]
fn it_replaces_no_file_of_the_job_and_guesses_no_format() {
    let job = awkward_job();
    job.goppi("export -o ./a.csv").exits(2).says("a file of the job");
    assert_eq!(job.read("a.csv"), AWKWARD);
    job.goppi("export -o out.dat").exits(2).says("tells no format");
    job.goppi("export -o out.csv --name none").exits(2).says("there is no run");
    assert!(!job.path("out.csv").exists());
}
