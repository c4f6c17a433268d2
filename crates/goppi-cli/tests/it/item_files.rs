//! Files as people, Windows and spreadsheets save them: each gives the clean result, or a message with its cause.
//! All names and orders are fictional.

use encoding_rs::{EUC_KR, WINDOWS_1252};
use goppi_testkit::provider::Reply;
use rust_xlsxwriter::{ExcelDateTime, Format, Workbook, Worksheet};
use serde_json::json;

use crate::support::{Job, answers};

const CLEAN: &str = "order_id,이름,amount\n0012,김민수,1.50\n12345678901234567890,\"이서연, 님\",\"89,000\"\n";
const PROMPT: &str = "prompt = '{{ id }} {{ item.order_id }} {{ item.이름 }} {{ item }}'\n";

fn job(settings: &str, name: &str, content: impl AsRef<[u8]>) -> Job {
    let items = if settings.contains("items") { String::new() } else { format!("items = '{name}'") };
    let job = Job::new(&format!("{settings}\n{items}\n[limits]\nconcurrency = 1"), answers);
    job.write(name, content);
    job
}

fn prompts(job: &Job) -> Vec<String> {
    job.provider.requests().into_iter().map(|request| request.prompt).collect()
}

#[track_caller]
fn asked(settings: &str, name: &str, content: impl AsRef<[u8]>) -> Vec<String> {
    let job = job(settings, name, content);
    job.run(0);
    prompts(&job)
}

#[track_caller]
fn refused(settings: &str, name: &str, content: impl AsRef<[u8]>, message: &str) {
    let job = job(settings, name, content);
    job.run(2).says(message);
    assert!(prompts(&job).is_empty());
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
}

/// The same text as other systems save it.
fn spellings(text: &str) -> Vec<Vec<u8>> {
    let crlf = text.replace('\n', "\r\n");
    vec![
        format!("\u{feff}{crlf}").into(),
        text.replace('\n', "\r").into(),
        utf16(&crlf, u16::to_le_bytes),
        utf16(text, u16::to_be_bytes),
        EUC_KR.encode(&crlf).0.into(),
    ]
}

fn decomposed(text: &str) -> String {
    text.replace('이', "\u{110b}\u{1175}")
}

#[test]
fn every_variant_of_a_csv_gives_the_same_ids_and_prompts() {
    let clean = asked(PROMPT, "a.csv", CLEAN);
    assert!(clean[0].ends_with(r#" 0012 김민수 {"order_id":"0012","이름":"김민수","amount":"1.50"}"#), "{clean:?}");
    assert!(clean[1].contains(" 12345678901234567890 이서연, 님 "), "{clean:?}");
    let with = |delimiter: &str| {
        "order_id|이름|amount\n0012|김민수|1.50\n12345678901234567890|이서연, 님|89,000\n".replace('|', delimiter)
    };
    let layouts = [
        with(";"),
        with("\t"),
        format!("sep=;\n{}", with(";")),
        format!("8월 환불 내역, 고삐상회\n조회일,2026-08-31\n\n{CLEAN}"),
        format!("\n{},,\n , ,\n", CLEAN.replace('\n', ",,\n\n")),
        CLEAN.replace("order_id,", " Order ID ,").replace("amount", "AMOUNT"),
        CLEAN.replace(",\"", ", \"").replace(",김", ", 김"),
        CLEAN.replace("1.50\n", "1.50\norder_id,이름,amount\n"),
        decomposed(CLEAN),
    ];
    for content in spellings(CLEAN).into_iter().chain(layouts.map(String::into_bytes)) {
        assert_eq!(asked(PROMPT, "a.CSV", &content), clean, "{}", String::from_utf8_lossy(&content));
    }
    assert_eq!(asked(PROMPT, "unicode.txt", utf16(&with("\t"), u16::to_le_bytes)), clean);
}

#[test]
fn a_column_is_found_however_the_job_spells_it() {
    let settings = "id = 'Order ID'\nprompt = '{{ id }} {{ item[\"Unit Price\"] }} {{ item.Name }}'";
    assert_eq!(asked(settings, "a.csv", "ORDER_ID,unit-price,name\n7,5,x"), ["7 5 x"]);
    assert_eq!(asked(settings, "a.json", r#"[{"order_id": 7, "UNIT PRICE": 5, " name": "x"}]"#), ["7 5 x"]);
}

#[test]
fn a_guessed_encoding_is_told_and_can_be_overridden() {
    let western = job("", "a.txt", WINDOWS_1252.encode("São Paulo\r\n\r\n Zürich \r\n").0);
    western.run(0).says("read as windows-1252");
    assert_eq!(prompts(&western), ["São Paulo", "Zürich"]);
    let japanese = encoding_rs::SHIFT_JIS.encode("東京とおおさか").0;
    refused("", "a.txt", &japanese, "it may be Shift_JIS");
    assert_eq!(asked("items = { file = 'a.txt', encoding = 'cp932' }", "a.txt", &japanese), ["東京とおおさか"]);
}

#[test]
fn what_could_be_misread_is_refused_with_its_row() {
    let by_id = "id = 'id'\nprompt = '{{ item.amount }}'";
    for (content, message) in [
        ("id,amount\n1,5\n\n1,6\n", "a.csv:4: the id \"1\" is also that of row 2"),
        ("id,amount\r\n1,5\r\n ,6\r\n", "a.csv:3: `id` cannot be filled in: it is empty"),
        (
            "id,price\n1,5\n",
            "a.csv:1: `prompt` needs the column `amount`, which is missing\nhint: the columns found are: id, price",
        ),
        ("id,amount\n1,5\n2,89,000\n3,4\n", "a.csv:3: this row has a value in column 3"),
        ("id,amount,Amount\n1,5,6\n", "a.csv:1: columns 2 and 3 are both named \"amount\""),
        ("id,amount\n1,5\n합 계,5\n", "a.csv:3: this row (\"합 계\") looks like a line of totals"),
        ("id,amount,note\n1,5,x\n※ 이하 여백\n", "a.csv:3: this row (\"※ 이하 여백\") looks like a note"),
        ("id,amount\n,KRW\n1,5\n", "a.csv:2: this row looks like units"),
        ("id,amount\n1,5\n2,\"6\n3,7\n", "a.csv:3: a quote that opens in this row is not closed"),
        ("id,amount\n1,\"5\n2,\"6\n3,7\n", "a.csv:2: a quote that opens in this row is not closed"),
        ("id,amount\n1,5\0\n", "a.csv:2: this is not text"),
        ("", "a.csv: it is empty"),
    ] {
        refused(by_id, "a.csv", content, message);
    }
    refused("", "a.csv", "a,b;c\nd,e;f\n", "could be separated by ',' or by ';'");
    refused("", "a.csv", "x,5\ny,6\n", "a.csv:1: this row would be the header, but \"5\" looks like data");
    refused("", "a.xls", b"\xd0\xcf\x11\xe0....", "an old .xls workbook");
    refused("items = { file = 'a.csv', shet = 'x' }", "a.csv", "", "did you mean `sheet`?");
}

#[test]
fn the_job_file_settles_what_is_ambiguous() {
    let with =
        |setting: &str, content: &str| asked(&format!("items = {{ file = 'a.csv', {setting} }}"), "a.csv", content);
    assert_eq!(with("delimiter = ';'", "a,b;c\nd,e;f\n"), [r#"{"a,b":"d,e","c":"f"}"#]);
    assert_eq!(with("header_row = 0", "x,5\n"), [r#"{"column_1":"x","column_2":"5"}"#]);
    assert_eq!(with("header_row = 3", "bank,x\n\na,b\nc,d\n"), [r#"{"a":"c","b":"d"}"#]);
    assert_eq!(with("footer = 'skip'", "a,b\nc,5\nTotal,5\n").len(), 1);
    assert_eq!(with("footer = 'keep'", "a,b\nc,5\nTotal,5\n").len(), 2);
}

#[test]
fn a_row_past_the_limit_is_refused() {
    refused(
        "",
        "a.txt",
        format!("fine\n{}", "x".repeat(17 << 20)),
        "a.txt:2: this row is larger than the limit of 16 MiB",
    );
    refused("", "a.jsonl", format!("{}{}", "[".repeat(9_000), "]".repeat(9_000)), "nested more than 64 levels");
}

#[test]
fn a_column_that_a_write_needs_is_missed_before_any_call() {
    let rule = |rule: &str| {
        format!("items = 'a.csv'\n[servers.orders]\nbuiltin = 'orders'\n[tools.write.request_refund]\n{rule}")
    };
    let missing = |key: &str| format!("`tools.write.request_refund.{key}` needs the column `order_id`");
    refused(&rule("bind = { order_id = '{{ item.order_id }}' }"), "a.csv", "a,b\nc,d", &missing("bind"));
    refused(&rule("key = '{{ item.order_id }}'"), "a.csv", "a,b\nc,d", &missing("key"));
    job(&rule("key = '{{ item.order_id | default(id) }}'"), "a.csv", "a,b\nc,d").run(0);
    let asks = rule("key = '{{ id }}'\napprove = { when = 'item.amount | number > 5' }");
    job(&asks, "a.csv", "a,b\nc,d")
        .run(0)
        .says("reads the column `amount`, which is missing, so a person will be asked");
}

#[test]
fn json_numbers_stay_as_typed() {
    let settings = "id = 'id'\nprompt = '{{ id }} {{ item.amount }} {{ item.count + 1 }}'";
    let rows =
        [r#"{"id": 123456789012345678901, "amount": 1.50, "count": 2}"#, r#"{"id": 1e3, "amount": 0.1, "count": 0}"#];
    let expected = ["123456789012345678901 1.50 3", "1e3 0.1 1"];
    assert_eq!(asked(settings, "a.jsonl", rows.join("\r\n\r\n")), expected);
    for content in spellings(&format!("[\n{}\n]", rows.join(",\n"))) {
        assert_eq!(asked(settings, "a.json", content), expected);
    }
    refused(settings, "a.json", format!("[\n{},\n{{\"id\":\n2}}]", rows[0]), "a.json:3: `prompt` cannot be filled in");
    refused("", "a.jsonl", "1\n{\"a\": 1, \"a\": 2}", "a.jsonl:2: it has the field \"a\" twice");
    refused("", "a.json", "[1,\n2,]", "a.json:2: this is not JSON");
    refused("", "a.json", r#"{"rows": [1]}"#, "\"rows\" holds data, not a status");
}

#[test]
fn a_json_array_is_never_written_back() {
    let job = job("", "a.json", r#"["Seoul"]"#);
    job.run(0);
    assert_eq!(job.read("a.json"), r#"["Seoul"]"#);
    std::fs::remove_file(job.path("a.json")).unwrap();
    job.run(2).says("cannot read a.json");
}

#[test]
fn plan_json_is_written_back_as_it_was_spelled() {
    let plan = |status: &str| spellings(&format!("{{\n  \"서울\": \"{status}\",\n  \"부산\": \"completed\"\n}}\n"));
    for (before, after) in plan("pending").into_iter().zip(plan("completed")) {
        let job = job("", "plan.json", before);
        job.run(0);
        assert_eq!(prompts(&job), ["서울"]);
        assert_eq!(std::fs::read(job.path("plan.json")).unwrap(), after);
    }
}

#[test]
fn the_job_file_the_skill_and_dotenv_are_read_alike() {
    let toml = spellings("skill = 'SKILL.md'\nitems = ['서울']\nprompt = '''날씨:\n{{ item }} ${WORD}'''\n");
    let (skill, dotenv) =
        (spellings("# 날씨 보고\n짧게 답한다.\n"), spellings("# 메모\nexport WORD = 맑음 pa$word\\n\n"));
    for ((toml, skill), dotenv) in toml.into_iter().zip(skill).zip(dotenv) {
        let job = Job::empty(|_| Reply::text("Done."));
        [("goppi.toml", toml), ("SKILL.md", skill), (".env", dotenv)]
            .iter()
            .for_each(|(name, bytes)| job.write(name, bytes));
        job.run(0);
        let request = &job.provider.requests()[0];
        assert_eq!(
            (request.system.trim(), &*request.prompt),
            ("# 날씨 보고\n짧게 답한다.", "날씨:\n서울 맑음 pa$word\\n")
        );
    }
}

type Fill<'a> = &'a dyn Fn(&mut Worksheet);

fn workbook(sheets: &[(&str, Fill<'_>)]) -> Vec<u8> {
    let mut workbook = Workbook::new();
    sheets.iter().for_each(|(name, fill)| fill(workbook.add_worksheet().set_name(*name).unwrap()));
    workbook.save_to_buffer().unwrap()
}

fn orders(id: f64) -> impl Fn(&mut Worksheet) {
    move |sheet| {
        let format = |code: &str| Format::new().set_num_format(code);
        let time = |text: &str| ExcelDateTime::parse_from_str(text).unwrap();
        sheet.write(0, 0, "8월 환불").unwrap().write_row(2, 1, ["ID ", "Amount", "Day", "At", "Sum"]).unwrap();
        sheet.write_with_format(4, 1, id, &format("0000")).unwrap();
        sheet.write_with_format(4, 2, 1.5, &format("#,##0.00")).unwrap();
        sheet.write_with_format(4, 3, time("2026-08-01"), &format("yyyy\"년\" m\"월\" d\"일\"")).unwrap();
        sheet.write_with_format(4, 4, time("2026-08-01T09:30:00"), &format("m/d/yy h:mm")).unwrap();
        sheet.write(4, 5, 0.1 + 0.2).unwrap();
    }
}

#[test]
fn a_workbook_keeps_its_cells_as_typed_and_gives_iso_dates() {
    let notes = |sheet: &mut Worksheet| drop(sheet.write(0, 0, "Read me"));
    let content = workbook(&[("Notes", &notes), ("8월", &orders(12.0))]);
    let expected =
        json!({"id": "0012", "amount": "1.50", "day": "2026-08-01", "at": "2026-08-01T09:30:00", "sum": "0.3"});
    for settings in ["", "id = 'id'"] {
        assert_eq!(asked(settings, "a.XLSX", &content), [expected.to_string()]);
    }
    refused(
        "id = 'id'",
        "a.xlsx",
        workbook(&[("a", &orders(1e19))]),
        "a.xlsx:5: `id` is a number of more than 15 digits",
    );
    refused("", "a.xlsx", &content[..content.len() / 2], "this workbook cannot be read");
}

#[test]
fn among_several_sheets_of_data_the_job_chooses() {
    let content = workbook(&[("7월", &orders(7.0)), ("8월", &orders(8.0))]);
    let sheet = |name: &str| format!("prompt = '{{{{ item.id }}}}'\nitems = {{ file = 'a.xlsx', sheet = '{name}' }}");
    refused("id = 'id'", "a.xlsx", &content, "several sheets could hold the items: 7월, 8월");
    refused(&sheet("9월"), "a.xlsx", &content, "it has no sheet \"9월\"");
    assert_eq!(asked(&sheet("8월"), "a.xlsx", &content), ["0008"]);
}

#[test]
fn only_new_and_changed_rows_run_again() {
    let by_content = job("prompt = '{{ item.a }}'", "a.csv", "a,b\nx,1\ny,2\n");
    by_content.run(0);
    by_content.write("a.csv", "B;A;note\n3;z;\n2;y;\n1;x;\n");
    by_content.run(0);
    assert_eq!(prompts(&by_content), ["x", "y", "z"]);

    let by_id = job("id = 'a'\nprompt = '{{ item.b }}'", "a.csv", "a,b\nx,1\ny,2\nz,3\n");
    by_id.run(0);
    by_id.write("a.csv", "a,b\nz,3\nx,9\n");
    by_id.run(0);
    assert_eq!(prompts(&by_id), ["1", "2", "3", "9"]);
    assert_eq!((by_id.count("total"), by_id.reports().len()), (2, 3));
}

#[test]
fn an_unchanged_file_is_read_again_when_the_job_changes() {
    let job = job("id = 'a'", "a.csv", "a,b\nx,1\n");
    job.run(0);
    job.edit("goppi.toml", "id = 'a'", "id = 'a'\nreport = 'reports/{{ item.b }}.md'");
    job.run(0);
    assert!(job.reports().contains_key("1.md"));
    job.edit("goppi.toml", "id = 'a'", "id = 'a'\nprompt = '{{ item.c }}'");
    job.run(2).says("needs the column `c`");
}

#[test]
fn identical_rows_run_once_and_every_run_says_so() {
    let job = job("", "a.csv", "payee,amount\nx,5\ny,5\nx,5\n");
    for _ in 0..2 {
        job.run(0).says("run once: 1 left out, the first being row 4, a copy of row 2");
    }
    assert_eq!(prompts(&job).len(), 2);
}

#[test]
fn a_glob_gives_each_file_but_not_the_jobs_own() {
    let job = job("items = '**/*.md'\nskill = 'SKILL.md'\nprompt = '{{ id }} {{ item }}'", "SKILL.md", "Be brief.");
    job.write("inbox/b.MD", EUC_KR.encode("환불 요청\r\n").0);
    job.write("inbox/.hidden.md", "no");
    job.run(0);
    job.run(0).says("Nothing was left");
    assert_eq!(prompts(&job), [r#"inbox/b.MD {"path":"inbox/b.MD","name":"b.MD","text":"환불 요청\n"}"#]);
    job.edit("goppi.toml", "**/*.md", "none/*");
    job.run(2).says("no file matches");
}

#[test]
fn a_run_keeps_what_standard_input_gave_it() {
    let job = Job::new("items = '-'\nid = 'city'\nprompt = '{{ item.city }}'", answers);
    let mut status = job.spawn("status");
    crate::support::wait_until("status ends with its input still open", || status.has_ended());
    job.run(2).says("standard input: it holds no items");
    job.spawn("run --limit 1").input("city;n\nSeoul;1\nBusan;2\nJeju;3\n").wait().exits(0);
    job.spawn("run").input("town\nSeoul\n").wait().exits(2).says("standard input:1:");
    job.spawn("run --dry-run").input("city\nOslo\n").wait().exits(0);
    job.goppi("run --limit 1").exits(0).says("nothing came on standard input");
    let mut idle = job.spawn("run");
    crate::support::wait_until("the run ends with its input still open", || idle.has_ended());
    idle.wait().exits(0);
    assert_eq!(prompts(&job), ["Seoul", "Oslo", "Busan", "Jeju"]);
    assert_eq!(job.count("completed"), 3);
}
