//! One message a line, over a child's standard streams or a pipe inside the process.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::inbox::{Envelope, Inbox};
use super::{MAX_MESSAGE_BYTES, Outgoing, too_large};
use crate::mcp::CallError;

const READ_BUFFER_BYTES: usize = 64 << 10;
/// How long a broken pipe waits to learn how the child ended, which says more than "broken pipe".
const CAUSE_WAIT: Duration = Duration::from_secs(3);

pub struct Pipe {
    writer: Mutex<Option<Box<dyn AsyncWrite + Send + Unpin>>>,
    inbox: Arc<Inbox>,
    /// For a child: cancelled to make it stop. The link ends once it has.
    stop: Option<CancellationToken>,
}

impl Pipe {
    pub(super) fn new(
        writer: impl AsyncWrite + Send + Unpin + 'static,
        inbox: Arc<Inbox>,
        stop: Option<CancellationToken>,
    ) -> Arc<Self> {
        Arc::new(Self { writer: Mutex::new(Some(Box::new(writer))), inbox, stop })
    }

    pub(super) fn is_to_a_child(&self) -> bool {
        self.stop.is_some()
    }

    /// Once begun, a line is finished even if its caller has left, or the next one would be garbled.
    pub(super) async fn send(&self, outgoing: &Outgoing) -> Result<(), CallError> {
        let mut line = outgoing.body()?;
        line.push(b'\n');
        let mut guard = self.writer.lock().await;
        let Some(writer) = guard.as_mut().filter(|_| self.inbox.is_open()) else {
            return Err(CallError::not_sent("it has stopped"));
        };
        outgoing.claim()?;
        let written = async {
            let first = writer.write(&line).await.inspect_err(|_| outgoing.unclaim())?;
            writer.write_all(&line[first..]).await?;
            writer.flush().await
        };
        if let Err(error) = written.await {
            *guard = None;
            drop(guard);
            self.inbox.retire();
            let _ = tokio::time::timeout(CAUSE_WAIT, self.close()).await;
            // Ending the link answers the request, according to its ticket.
            self.inbox.end(format!("it takes no input: {error}"));
        }
        Ok(())
    }

    pub(super) async fn close(&self) {
        // A write that is stuck holds the lock; the child is then stopped without the courtesy of an end of input.
        if let Ok(mut writer) = self.writer.try_lock() {
            *writer = None;
        }
        if let Some(stop) = &self.stop {
            stop.cancel();
            self.inbox.ended.cancelled().await;
        }
    }
}

/// Delivers messages until the stream ends. What is no message goes to `noise`. Fails on an endless line.
pub(super) async fn read_lines(
    reader: impl AsyncRead + Unpin,
    inbox: &Inbox,
    noise: impl Fn(&str),
) -> Result<(), String> {
    let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, reader);
    let mut line = Vec::new();
    loop {
        line.clear();
        line.shrink_to(READ_BUFFER_BYTES);
        match (&mut reader).take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line).await {
            Ok(0) | Err(_) => return Ok(()),
            Ok(length) if length > MAX_MESSAGE_BYTES => return Err(too_large()),
            Ok(_) => {}
        }
        let text = String::from_utf8_lossy(&line);
        // A `print` without a line end leaves its words in front of the next message.
        let after = |opening: &str| Envelope::read(&text[text.find(opening)?..]);
        match after("{").or_else(|| after("{\"jsonrpc\"")).or_else(|| after("{\"result\"")) {
            Some(envelope) => inbox.deliver(envelope, None),
            None => noise(&text),
        }
    }
}
