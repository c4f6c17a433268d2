//! Logging in with OAuth.

use futures_util::future::join_all;
use goppi::mcp::{self, CallError};
use goppi_testkit::tool_server::{Dialect, ToolServer};

use crate::mcp_support::{Job, LONG, Rig, config, echo, in_each};

async fn logged_in(dialect: Dialect) -> Rig {
    let (server, job) = (ToolServer::start(dialect, [echo()]), Job::new());
    server.require_login();
    let refusal = job.refusal(&server.toml()).await;
    assert!(refusal.needs_login() && refusal.hint.contains("goppi login shop"), "{refusal:?}");
    let browser = goppi::http::client().redirect(reqwest::redirect::Policy::default()).build().unwrap();
    let open = |url: &str| drop(tokio::spawn(browser.get(url).send()));
    mcp::login("shop", &config(&server.toml()), &job.host, open).await.unwrap();
    Rig { client: job.connect(&server.toml()).await.unwrap(), server, job }
}

#[test]
fn a_login_is_kept_and_renewed_once_for_all_callers() {
    in_each(&[Dialect::Stateless, Dialect::Modern, Dialect::LegacySse], async |dialect| {
        let rig = logged_in(dialect).await;
        let other_process = rig.job.connect(&rig.server.toml()).await.unwrap();
        rig.server.require_login();
        let outcomes = join_all((0..8).map(|_| rig.read())).await;
        assert!(
            outcomes.iter().all(|outcome| matches!(outcome, Ok(_) | Err(CallError::NotSent { .. }))),
            "{outcomes:?}"
        );
        assert!(outcomes.iter().any(Result::is_err), "a refused call is not sent again");
        rig.write(LONG).await.unwrap();
        other_process.list_resources(LONG).await.unwrap();
        assert_eq!(rig.server.seen().tokens_issued, 2);

        rig.server.require_login();
        rig.job.connect(&rig.server.toml()).await.unwrap();
        assert_eq!(rig.server.seen().tokens_issued, 3);
    });
}

#[tokio::test]
async fn a_login_that_cannot_be_renewed_asks_for_a_new_one() {
    let rig = logged_in(Dialect::Stateless).await;
    #[cfg(unix)]
    for file in std::fs::read_dir(rig.job.host.state_dir.join("logins")).unwrap() {
        use std::os::unix::fs::PermissionsExt;
        let metadata = file.unwrap().metadata().unwrap();
        assert!(metadata.len() == 0 || metadata.permissions().mode() & 0o077 == 0);
    }
    rig.server.require_token("something else");
    let Err(CallError::Unavailable { message, hint }) = rig.read().await else { panic!("not refused") };
    assert!(hint.contains("goppi login shop") && !message.contains("access-token"), "{message}");
}
