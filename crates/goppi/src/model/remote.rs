//! Asks a provider until it answers, or until waiting cannot help.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    Ask, Exchange, ModelError, Notice, Notify,
    endpoint::Endpoint,
    fault::{Fault, Part, address_hint},
    request::{Encoder, Shape},
    transport::Transport,
};

/// A model behind an HTTP API.
pub(super) struct Remote {
    transport: Transport,
    notify: Notify,
    cache_refused: AtomicBool,
}

impl Remote {
    pub fn new(endpoint: Endpoint, notify: Notify) -> Self {
        Self { transport: Transport::new(endpoint), notify, cache_refused: AtomicBool::new(false) }
    }

    pub async fn ask(&self, encoder: &Encoder, ask: &mut Ask<'_>) -> Result<Exchange, ModelError> {
        loop {
            encoder.catch_up(ask.transcript, ask.messages);
            let stream = encoder.should_stream(ask.prefix, ask.on_text.is_some());
            let cache = !self.cache_refused.load(Relaxed);
            let body =
                ask.prefix.join(ask.transcript, Shape { stream, cache, format: !ask.prefix.format_blocks_tools });
            let began = Instant::now();
            let call = async { self.transport.read(self.transport.send(body).await?, encoder, ask.on_text).await };
            match tokio::time::timeout(ask.time_left, call).await.map_err(|_| ModelError::TimedOut)? {
                Ok(heard) => return Ok(Exchange { heard, took: began.elapsed() }),
                Err(Fault::Throttled { message, retry_after }) => {
                    (self.notify)(Notice::Info(message));
                    tokio::time::sleep(retry_after.unwrap_or(Duration::from_secs(1))).await;
                }
                Err(Fault::NoSockets) => tokio::time::sleep(Duration::from_millis(100)).await,
                Err(Fault::Failed { message, retry_after }) => {
                    return Err(ModelError::Transient { message, retry_after });
                }
                Err(Fault::Unreachable { message }) => {
                    return Err(ModelError::operator(message, address_hint(self.transport.endpoint.vendor)));
                }
                Err(Fault::Unwanted { part: Part::CacheControls, .. }) if cache => {
                    self.cache_refused.store(true, Relaxed)
                }
                Err(Fault::Unwanted { part: Part::Pictures, .. }) if ask.transcript.drop_images() => {}
                Err(Fault::Unwanted { otherwise: error, .. } | Fault::Final(error)) => return Err(error),
            }
        }
    }
}
