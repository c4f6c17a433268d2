//! A failing server: nothing is sent twice, and the error tells the truth about what may have happened.

use std::time::Duration;

use futures_util::future::join_all;
use goppi::mcp::CallError;
use goppi_testkit::tool_server::{Dialect, Fault, Tool, ToolServer};
use serde_json::json;

use crate::mcp_support::{Job, LONG, Rig, SHORT, call, echo, in_each, until};

#[test]
fn a_write_whose_answer_is_lost_arrives_once_and_the_next_one_works() {
    in_each(&Dialect::ALL, async |dialect| {
        let rig = Rig::new(dialect).await;
        let mut faults = vec![Fault::Drop, Fault::Garble("7".into()), Fault::Garble(r#"{"a":"\ud83d"}"#.into())];
        if !dialect.is_stdio() {
            faults.extend([202, 307, 308, 400, 404, 429, 500, 503].map(Fault::Status));
        }
        for (round, fault) in faults.into_iter().enumerate() {
            rig.server.fail_next("echo", [fault.clone()]);
            let outcome = rig.write(LONG).await;
            assert!(matches!(outcome, Err(CallError::Lost { .. })), "{fault:?} gave {outcome:?}");
            rig.write(LONG).await.unwrap();
            assert_eq!(rig.server.calls().len(), 2 * (round + 1), "{fault:?}");
        }
    });
}

#[test]
fn a_call_that_times_out_or_is_dropped_is_cancelled() {
    in_each(&Dialect::ALL, async |dialect| {
        let rig = Rig::new(dialect).await;
        rig.server.fail_next("echo", [Fault::Hang, Fault::Hang]);
        assert_eq!(rig.write(Duration::from_secs(2)).await, Err(CallError::TimedOut));
        until("one is cancelled", || rig.server.seen().cancelled == 1).await;
        tokio::select! {
            outcome = rig.read() => panic!("{outcome:?}"),
            () = until("it has arrived", || rig.server.calls().len() == 2) => {}
        }
        until("both are cancelled", || rig.server.seen().cancelled == 2).await;
        rig.read().await.unwrap();
        assert_eq!(rig.count("tools/list"), 1, "a server that answers others is kept");
    });
}

#[test]
fn a_session_that_expired_while_idle_puts_no_write_in_doubt() {
    in_each(&[Dialect::Session, Dialect::LegacySse], async |dialect| {
        let rig = Rig::new(dialect).await;
        rig.server.expire_sessions();
        tokio::time::sleep(Duration::from_millis(1100)).await;
        assert!(join_all((0..10).map(|_| rig.write(LONG))).await.iter().all(Result::is_ok));
        assert_eq!((rig.count("initialize"), rig.server.calls().len()), (2, 10));
    });
}

#[tokio::test]
async fn a_server_that_is_gone_is_not_sent_to_and_then_given_up() {
    let mut rig = Rig::with(ToolServer::start(Dialect::Stateless, [echo()]), "start_timeout = '4s'").await;
    rig.server.stop();
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert!(matches!(rig.write(LONG).await, Err(CallError::NotSent { .. })));
    for outcome in join_all((0..5).map(|_| rig.write(LONG))).await {
        assert!(
            matches!(&outcome, Err(CallError::Unavailable { hint, .. }) if hint.contains("is running")),
            "{outcome:?}"
        );
    }
}

#[tokio::test]
async fn what_is_no_server_is_reported_with_the_next_step() {
    let (server, job) = (ToolServer::start(Dialect::Stateless, [echo()]), Job::new());
    let error = job.refusal(&server.toml().replace("/mcp", "/nothing")).await;
    assert!(error.message.contains("HTTP 404") && error.hint.contains("`url`"), "{error:?}");
    let error = job.refusal("command = 'no-such-program -y server'").await;
    assert!(error.hint.contains("`args`"), "{error:?}");
    server.fail_next("server/discover", [Fault::Hang]);
    let error = job.refusal(&(server.toml() + "start_timeout = '300ms'")).await;
    assert!(error.hint.contains("start_timeout"), "{error:?}");
}

#[test]
fn an_oversized_answer_is_lost_and_the_server_still_usable() {
    in_each(&[Dialect::Stateless, Dialect::Session, Dialect::Stdio], async |dialect| {
        let rig = Rig::new(dialect).await;
        rig.server.fail_next("echo", [Fault::Garble("1".repeat(34 << 20))]);
        let outcome = rig.read().await;
        assert!(matches!(&outcome, Err(CallError::Lost { message }) if message.contains("32 MiB")), "{outcome:?}");
        rig.read().await.unwrap();
    });
}

#[tokio::test]
async fn a_frozen_child_is_replaced() {
    let rig = Rig::new(Dialect::Stdio).await;
    rig.server.fail_next("echo", [Fault::Freeze]);
    assert!(rig.write(SHORT).await.is_err());
    rig.write(LONG).await.unwrap();
    assert_eq!(rig.count("initialize"), 2);
}

#[tokio::test]
async fn credentials_stay_out_of_errors_and_results() {
    let leaky = Tool::new("leaky", |_| Ok("token right-0123456789 in production".into()));
    let (server, job) = (ToolServer::start(Dialect::Session, [leaky]), Job::new());
    server.require_token("right-0123456789");
    let table = |token: &str| {
        format!("{}headers = {{ Authorization = 'Bearer {token}', X-Stage = 'production' }}", server.toml())
    };
    let error = job.refusal(&table("wrong-0123456789")).await;
    assert!(error.message.ends_with("bad token [hidden]") && error.hint.contains("`headers`"), "{error:?}");

    let client = job.connect(&table("right-0123456789")).await.unwrap();
    assert_eq!(call(&client, "leaky", json!({}), LONG, false).await.unwrap().text, "token [hidden] in production");
    server.require_token("rotated");
    assert!(matches!(call(&client, "leaky", json!({}), LONG, false).await, Err(CallError::Unavailable { .. })));
}
