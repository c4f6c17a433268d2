//! The server's side of the relay, which is the process that a client starts.

use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use super::Shared;
use super::protocol::{Act, receive};

pub async fn serve(listener: TcpListener, shared: Arc<Shared>) -> std::io::Result<()> {
    loop {
        let (relay, shared) = (listener.accept().await?.0, shared.clone());
        tokio::spawn(async move {
            shared.script().seen.processes += 1;
            let _ = attend(relay, &shared).await;
            shared.script().seen.processes -= 1;
        });
    }
}

async fn attend(mut relay: TcpStream, shared: &Arc<Shared>) -> std::io::Result<()> {
    relay.set_nodelay(true)?;
    let (reader, mut writer) = relay.split();
    let mut lines = BufReader::new(reader).lines();
    let names = lines.next_line().await?.unwrap_or_default();
    shared.script().seen.env = names.split_whitespace().map(str::to_owned).collect();
    let (out, mut acts) = mpsc::unbounded_channel();
    shared.script().open_session(Some(out.clone()));
    let reading = async {
        while let Some(line) = lines.next_line().await? {
            receive(shared, serde_json::from_str(&line)?, out.clone());
        }
        Ok(())
    };
    let writing = async {
        loop {
            let orders = match acts.recv().await {
                Some(Act::Say(text)) => format!("o{text}\n"),
                Some(Act::Relay(orders)) => orders,
                Some(Act::Drop | Act::Status(_) | Act::Throttle(_)) => "x\n".into(),
                Some(Act::Freeze) | None => std::future::pending().await,
            };
            writer.write_all(orders.as_bytes()).await?;
        }
    };
    tokio::select! {
        ended = reading => ended,
        ended = writing => ended,
    }
}
