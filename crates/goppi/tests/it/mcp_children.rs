//! Servers that run as child processes, with the defects that real ones have.

use std::time::Duration;

use futures_util::future::join_all;
use goppi::mcp::CallError;
use goppi_testkit::tool_server::{Dialect, Fault, ToolServer};

use crate::mcp_support::{Job, LONG, Rig, echo, in_each, rerun_as_client, table_for_client, until};

fn noise(stdout: &str, stderr: &str) -> Fault {
    Fault::Noise { stdout: stdout.into(), stderr: stderr.into() }
}

#[tokio::test]
async fn logs_and_a_byte_order_mark_on_stdout_are_passed_over() {
    let server = ToolServer::start(Dialect::Stdio, [echo()]);
    server.fail_next("server/discover", [noise("\u{feff}", "")]);
    let stdouts = ["Listening…\n{\"level\":\"info\",\"id\":3,\"error\":\"none\"}\n[1]\n", "working {1}... "];
    server.fail_next("echo", stdouts.map(|stdout| noise(stdout, "")));
    let rig = Rig::with(server, "").await;
    for _ in stdouts {
        assert_eq!(rig.read().await.unwrap().text, "{}");
    }
}

#[tokio::test]
async fn a_flood_on_stderr_is_bounded_and_its_end_explains_a_death() {
    let server = ToolServer::start(Dialect::Stdio, [echo()]);
    let rig = Rig::with(server, "env = { SHOP_API_KEY = 'shop-0123456789', MODE = 'test' }").await;
    let flood = format!("{}\n", "x".repeat(999)).repeat(3500) + "\u{1b}[31mfatal: shop-0123456789 is refused";
    rig.server.fail_next("echo", [noise("", &flood), Fault::Drop]);
    rig.read().await.unwrap();
    let Err(CallError::Lost { message }) = rig.read().await else { panic!("not lost") };
    assert!(message.contains("exited") && message.ends_with("fatal: [hidden] is refused"), "{message}");
    assert!(!message.contains('\u{1b}') && message.len() < 5000);

    let logs = std::fs::read_dir(rig.job.host.state_dir.join("logs")).unwrap();
    let kept: String = logs.map(|log| std::fs::read_to_string(log.unwrap().path()).unwrap()).collect();
    assert!(kept.len() < 2_200_000 && kept.contains("fatal: [hidden]"));

    let env = rig.server.seen().env;
    let has = |name: &str| env.iter().any(|seen| seen.eq_ignore_ascii_case(name));
    assert!(has("SHOP_API_KEY") && has("PATH") && !has("OPENAI_API_KEY") && !has("CARGO"), "{env:?}");
}

#[tokio::test]
async fn a_death_fails_the_calls_in_flight_and_is_repaired_once() {
    let rig = Rig::new(Dialect::Stdio).await;
    rig.server.fail_next("echo", [Fault::Hang, Fault::Hang, Fault::Drop]);
    assert!(
        join_all((0..3).map(|_| rig.write(LONG))).await.iter().all(|lost| matches!(lost, Err(CallError::Lost { .. })))
    );
    assert!(join_all((0..20).map(|_| rig.write(LONG))).await.iter().all(Result::is_ok));
    assert_eq!((rig.count("initialize"), rig.server.calls().len()), (2, 23));
}

#[tokio::test]
async fn a_child_that_ignores_pings_is_not_taken_for_dead() {
    let rig = Rig::new(Dialect::Stdio).await;
    rig.server.fail_next("ping", [Fault::Hang]);
    tokio::time::sleep(Duration::from_millis(1100)).await;
    rig.write(LONG).await.unwrap();
    assert_eq!((rig.count("ping"), rig.count("initialize")), (1, 1));
}

#[tokio::test]
async fn an_old_server_that_exits_on_discover_is_greeted_the_old_way() {
    let server = ToolServer::start(Dialect::Stdio, [echo()]);
    server.fail_next("server/discover", [Fault::Drop]);
    Rig::with(server, "").await.read().await.unwrap();
}

#[test]
fn a_start_may_take_longer_than_ten_seconds() {
    in_each(&[Dialect::Stdio, Dialect::ModernStdio], async |dialect| {
        let server = ToolServer::start(dialect, [echo()]);
        server.fail_next("server/discover", [Fault::Delay(Duration::from_millis(10_500))]);
        Rig::with(server, "").await.read().await.unwrap();
    });
}

#[tokio::test]
async fn a_child_that_dies_at_the_start_has_its_last_words_shown() {
    let server = ToolServer::start(Dialect::Stdio, [echo()]);
    server.fail_next("initialize", [noise("", "no database")]);
    server.fail_next("tools/list", [Fault::Drop]);
    let error = Job::new().refusal(&server.toml()).await;
    assert!(
        error.message.starts_with("server `shop`: it exited") && error.message.ends_with("no database"),
        "{error:?}"
    );
}

#[tokio::test]
async fn nothing_that_a_child_started_outlives_it() {
    for ending in ["closed", "dropped", "died"] {
        let rig = Rig::new(Dialect::Stdio).await;
        rig.server.fail_next("echo", [Fault::Orphan, Fault::Drop]);
        rig.read().await.unwrap();
        until("both run", || rig.server.seen().processes == 2).await;
        match ending {
            "closed" => rig.client.close().await,
            "died" => assert!(matches!(rig.read().await, Err(CallError::Lost { .. }))),
            _ => drop(rig.client),
        }
        until(ending, || rig.server.seen().processes == 0).await;
    }
}

#[tokio::test]
async fn nothing_outlives_a_client_that_is_killed() {
    if let Some(table) = table_for_client() {
        let _client = Job::new().connect(&table).await.unwrap();
        return tokio::time::sleep(LONG).await;
    }
    let server = ToolServer::start(Dialect::Stdio, [echo()]);
    server.fail_next("tools/list", [Fault::Orphan]);
    let mut client = rerun_as_client("nothing_outlives_a_client_that_is_killed", &server);
    until("both run", || server.seen().processes == 2).await;
    client.kill().await.unwrap();
    until("none runs", || server.seen().processes == 0).await;
}
