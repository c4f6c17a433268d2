//! The stdio transport, with the server in a process of its own.

use std::{path::Path, process::Stdio};

use goppi_servers::{Builtin, serve_stdio};
use rmcp::model::ProtocolVersion;
use tokio::process::{Child, Command};

use crate::{
    orders::{EARPHONES, order, refund},
    support::{Client, settings},
};

const SERVE_FROM: &str = "GOPPI_TEST_SERVE_FROM";

/// This crate has no binary, so the test starts itself again as the server.
async fn start(folder: &Path, revision: &ProtocolVersion) -> (Child, Client) {
    let mut child = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "stdio::answered_refunds_survive_a_kill_in_every_revision", "--quiet"])
        .env(SERVE_FROM, folder)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let pipes = (child.stdout.take().unwrap(), child.stdin.take().unwrap());
    (child, Client::connect(pipes, revision).await)
}

#[tokio::test]
async fn answered_refunds_survive_a_kill_in_every_revision() {
    if let Some(folder) = std::env::var_os(SERVE_FROM) {
        serve_stdio(Builtin::Orders.open(&settings(folder.as_ref(), &[])).unwrap()).await.unwrap();
        std::process::exit(0);
    }
    let folder = tempfile::tempdir().unwrap();
    let (mut witness, watching) = start(folder.path(), &ProtocolVersion::V_2026_07_28).await;
    for (earlier, revision) in ProtocolVersion::KNOWN_VERSIONS.iter().enumerate() {
        let (mut child, shop) = start(folder.path(), revision).await;
        assert_eq!(refund(&shop, EARPHONES).await.unwrap()["refund_count"], earlier + 1);
        child.kill().await.unwrap();
        assert_eq!(order(&watching, EARPHONES).await["refunds"].as_array().unwrap().len(), earlier + 1);
    }
    watching.peer.cancel().await.unwrap();
    assert!(witness.wait().await.unwrap().success(), "the server ends cleanly when its input ends");
}
