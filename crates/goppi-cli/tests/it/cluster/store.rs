//! The store on PostgreSQL, without workers. That it behaves as SQLite does is shown by running the other tests on it.

use std::{process::Command, time::Duration};

use goppi_testkit::provider::Reply;
use serde_json::json;

use super::services::{PASSWORD, Postgres, elsewhere, orders};
use crate::{
    shop::{AUTO, KEYED, Shop, check, payer, question_id},
    support::{Job, UNPRICED, answers, wait_until},
};

#[test]
fn other_machines_follow_a_run_and_decide_but_cannot_begin_another() {
    let (postgres, shop) = (Postgres::start(), Shop::open());
    let job = shop.job(&format!("{}items = ['A']", postgres.line()), KEYED);
    let (run, other) = (job.spawn("run --wait"), elsewhere(&job));
    run.until_it_says("waits for a person");
    assert_eq!(other.count("waiting"), 1);
    other.run(2).says("already running");
    other.goppi(&format!("approve {}", question_id(&other, "proposed"))).exits(0);
    run.wait().exits(0);
    other.goppi("run --name again").exits(0);
    assert_eq!(shop.paid(), ["A"]);
    assert!(!job.path(".goppi/log.db").exists());
}

#[test]
fn files_that_another_machine_has_outdated_are_written_anew_and_not_taken_for_wishes() {
    let postgres = Postgres::start();
    let toml = format!("{}items = 'plan.json'\nprompt = '{{{{ item }}}} in {{{{ run.name }}}}'", postgres.line());
    let job = Job::new(&toml, answers);
    let other = elsewhere(&job);
    [&job, &other].into_iter().for_each(|it| it.write("plan.json", r#"{"a": "pending", "b": "pending"}"#));
    job.run(0);
    other.run(0).says("Nothing was left to do");
    assert_eq!((other.read("plan.json"), other.reports()), (job.read("plan.json"), job.reports()));

    other.goppi("run --name second --limit 1").exits(0);
    job.run(0);
    assert_eq!(job.reports().into_values().collect::<Vec<_>>(), ["About a in second.", "About b in second."]);
    assert_eq!(job.provider.requests().len(), 4);
    job.edit("plan.json", r#""a": "completed""#, r#""a": "pending""#);
    job.run(0);
    assert_eq!(job.prompts_after(4), ["a in second"]);
}

#[test]
fn jobs_share_a_database_by_their_names() {
    let (postgres, shop) = (Postgres::start(), Shop::open());
    let head = |more: &str| format!("{}items = ['A']\n{more}", postgres.line());
    shop.job(&head(""), AUTO).run(0);
    let stranger = shop.job(&head("prompt = '{{ item }} 5'"), AUTO);
    for command in ["run", "approvals"] {
        stranger.goppi(command).exits(2).says("already holds a job without a name").says("`name`");
    }
    shop.job(&head("name = 'Second Job'"), AUTO).run(2).says("small ASCII letters");
    shop.job(&head("name = 'second'"), AUTO).run(0);
    assert_eq!(shop.paid(), ["A", "A"]);
}

#[test]
fn a_job_with_a_history_is_refused_until_that_is_moved_and_then_goes_on_where_it_was() {
    let (postgres, shop) = (Postgres::start(), Shop::open());
    let rule = format!("{KEYED}approve = {{ when = 'args.amount > 100' }}");
    let job = shop.job("items = ['A', 'B 500', 'refuse']", &rule);
    job.run(3);
    let views = || {
        ["audit", "audit --verify", "approvals --json", "export --format csv"].map(|it| job.goppi(it).exits(0).stdout)
    };
    let (before, status, toml) = (views(), job.status(), job.read("goppi.toml"));

    job.write("goppi.toml", format!("store = '${{DATABASE}}'\n{toml}"));
    job.goppi("approve --all").exits(2).says("DATABASE is not set");
    job.write("goppi.toml", format!("{}{toml}", postgres.line()));
    for command in ["run", "run --dry-run", "status", "call pay {}"] {
        job.goppi(command).exits(2).says("goppi migrate");
    }
    job.goppi("migrate").exits(0).says(before[1].lines().last().unwrap());
    job.goppi("migrate").exits(0).says("no history to move");
    assert_eq!(views(), before);
    for part in ["items", "failures", "usage", "proposed"] {
        assert_eq!((&job.status()[part], status[part].is_null()), (&status[part], false), "{part}");
    }

    job.goppi(&format!("approve {}", question_id(&job, "proposed"))).exits(0);
    job.run(1);
    job.goppi("run --name second").exits(1);
    assert_eq!(shop.paid(), ["A", "B"]);
    job.goppi("audit --verify").exits(0);

    job.write("goppi.toml", format!("{}name = 'typo'\n{toml}", postgres.line()));
    job.run(2).says("does not hold this job's log");
    job.write("goppi.toml", &toml);
    job.run(2).says("names no `store`");
    std::fs::remove_file(job.path(".goppi/store-id")).unwrap();
    job.goppi("run --name third").exits(2).says("moved to PostgreSQL");
    assert_eq!(shop.paid(), ["A", "B"]);
}

#[test]
fn a_move_that_was_cut_short_is_finished_and_another_jobs_log_is_never_replaced() {
    let (postgres, shop) = (Postgres::start(), Shop::open());
    let [job, other] = ["A", "B"].map(|order| {
        let job = shop.job(&format!("items = ['{order}']"), AUTO);
        job.run(0);
        job.write("goppi.toml", format!("{}{}", postgres.line(), job.read("goppi.toml")));
        job
    });
    let unsealed = std::fs::read(job.path(".goppi/log.db")).unwrap();
    let moved = job.goppi("migrate").exits(0).stdout;
    job.write(".goppi/log.db", unsealed);
    std::fs::remove_file(job.path(".goppi/store-id")).unwrap();
    job.run(2).says("goppi migrate");
    job.goppi("migrate").exits(0).says(&moved);

    other.goppi("migrate").exits(2).says("already holds another log");
    job.goppi("run --name second").exits(0);
    assert_eq!(shop.paid(), ["A", "B"]);
}

#[test]
fn a_run_rides_out_crashes_of_the_database() {
    let (mut postgres, shop, orders) = (Postgres::start(), Shop::open(), orders(600));
    let head = format!("{}items = {orders:?}", postgres.line());
    let job = shop.job_with(&head, &format!("{AUTO}{}", check("1s")), |it| payer(it).after(Duration::from_millis(20)));
    let run = job.spawn("run");
    for paid in [100, 250, 400] {
        wait_until("more is paid", || shop.paid().len() >= paid);
        postgres.crash();
        run.until_it_says("the store is away");
        postgres.come_back(&[]);
        // Whoever looks first must not take the run for dead.
        elsewhere(&job).status();
    }
    run.wait().exits(0).says("the store is back");
    assert_eq!((shop.paid(), job.provider.requests().len()), (orders, 1_200));
    job.goppi("audit --verify").exits(0);
}

#[test]
fn text_that_postgresql_cannot_hold_or_index_is_kept_whole() {
    let (postgres, shop, mut rng) = (Postgres::start(), Shop::open(), fastrand::Rng::with_seed(1));
    let long: String = std::iter::repeat_with(|| rng.char('가'..='힣')).take(3_000).collect();
    let order = format!("{long}\0\\x\u{ffff}0");
    let (head, paid) =
        (format!("{}items = ['{long}', 'again']", postgres.line()), json!({"order": order, "amount": 1}));
    let job = shop.job_with(&head, AUTO, move |request| match request.results.len() {
        0 => Reply::call("pay", &paid),
        _ => Reply::refusal("No\0thanks."),
    });
    job.run(1);
    assert_eq!(shop.paid(), [order]);
    assert_eq!(job.show(&long)["detail"], "No\0thanks.");
    assert_eq!(job.status()["failures"][0]["detail"], "No\0thanks.");
    job.goppi("audit --verify").exits(0);
}

#[test]
fn a_built_in_servers_data_is_not_looked_for_in_another_folder() {
    let postgres = Postgres::start();
    let write = "[tools.write.request_refund]\napprove = 'auto'\nkey = '{{ args.order_id }}'";
    let job = Job::new(&format!("{}servers.shop.builtin = 'orders'\n{write}", postgres.line()), answers);
    let refund = r#"call request_refund '{"order_id": "20260801-0012", "reason": "Late."}'"#;
    job.goppi(refund).exits(0);
    elsewhere(&job).goppi(refund).exits(2).says("`shop` has this job's data in another folder");
    job.goppi(refund).exits(0);
}

#[test]
fn a_database_that_cannot_serve_is_refused_with_the_cause() {
    let postgres = Postgres::start();
    Job::new(&format!("{}items = ['a']", postgres.line()), answers).run(0);
    postgres.sql("CREATE DATABASE korean ENCODING 'EUC_KR' LOCALE 'C' TEMPLATE template0");
    postgres.sql(&format!("CREATE USER guest PASSWORD '{PASSWORD}'"));
    let (url, server) = (postgres.url(), postgres.url().trim_end_matches("postgres").to_owned());
    for (url, why) in [
        (format!("{server}korean"), "not UTF8"),
        (format!("{server}missing"), "127.0.0.1:"),
        (url.replace("goppi:", "guest:"), "permission denied for schema goppi_default"),
    ] {
        Job::new(&format!("store = '{url}'\nitems = ['a']"), answers).run(2).says(why);
    }
}

#[test]
fn tampering_and_a_later_format_are_found() {
    let postgres = Postgres::start();
    let job = Job::new(&format!("{}items = ['a']", postgres.line()), answers);
    job.run(0);
    postgres.sql("UPDATE goppi_default.events SET body = replace(body, 'About', 'Abort')");
    job.goppi("audit --verify").exits(1).says("entry 2 was altered");
    postgres.sql("UPDATE goppi_default.meta SET value = '2' WHERE name = 'format'");
    job.run(2).says("upgrade goppi");
}

#[test]
fn tls_checks_the_servers_certificate_and_no_message_shows_the_password() {
    let mut postgres = Postgres::start();
    let make = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'
        openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.pem
        openssl req -x509 $key -subj /CN=localhost -keyout data/server.key -out data/server.crt -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
        chmod 600 data/server.key
        echo 'hostssl all all all scram-sha-256' >data/pg_hba.conf";
    assert!(Command::new("sh").args(["-ec", make]).current_dir(&postgres.dir).output().unwrap().status.success());
    postgres.crash();
    postgres.come_back(&["-c", "ssl=on"]);

    let mut job = Job::new(&format!("store = '${{DATABASE}}'\n{UNPRICED}items = ['a']"), answers);
    job.write("ca.pem", std::fs::read(postgres.dir.path().join("ca.pem")).unwrap());
    let (by_number, by_name) = (postgres.url(), postgres.url().replace("127.0.0.1", "localhost"));
    for (url, why) in [
        (format!("{by_name}?sslmode=require"), "UnknownIssuer"),
        (format!("{by_number}?sslrootcert=ca.pem"), "not valid for name"),
        (format!("{by_name}?sslrootcert=missing.pem"), "missing.pem"),
        (format!("{by_name}?sslmode=disable"), "no encryption"),
        (format!("{by_name}?sslmode=sometimes"), "sslmode"),
        (format!("{by_name}?sslrootcert=ca.pem").replace('@', "2@"), "password authentication failed"),
        (by_name.replace("postgres://", "mysql://"), "postgres://"),
        (by_name.replace("goppi:", "goppi:p@"), "percent-encoded"),
        (by_name.replace("goppi:", "goppi:p?"), "percent-encoded"),
    ] {
        job.set_var("DATABASE", url);
        job.run(2).says(why).omits(PASSWORD);
    }
    job.set_var(
        "DATABASE",
        format!("{by_name}?sslmode=verify-full&sslrootcert=ca.pem").replace(&format!(":{PASSWORD}"), ""),
    );
    job.set_var("PGPASSWORD", PASSWORD);
    job.run(0);
}
