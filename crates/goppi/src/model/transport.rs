//! Sends one request over HTTP and reads its reply, streamed or whole.

use std::{io, pin::pin, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::{Client, Response, header::CONTENT_TYPE};
use tokio::sync::OnceCell;

use super::{
    ModelError, OnText,
    endpoint::Endpoint,
    fault::{Complaint, Fault, address_hint},
    request::Encoder,
    wire::{Heard, Unread},
};
use crate::http;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Below the five seconds after which many servers close an idle connection, perhaps just as we use it.
const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a stream may stay open after its last event. Reading it to the end lets the connection be used again.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);
/// A stream of 128,000 tokens, at 300 bytes an event, is 40 MB.
const MAX_RESPONSE_BYTES: usize = 64 * 1024 * 1024;

/// The connections to one provider.
pub(super) struct Transport {
    pub endpoint: Endpoint,
    client: OnceCell<Client>,
}

impl Transport {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, client: OnceCell::new() }
    }

    pub async fn client(&self) -> Result<&Client, Fault> {
        let build = || async {
            http::client_for(&self.endpoint.url)
                .default_headers(self.endpoint.headers.clone())
                .connect_timeout(CONNECT_TIMEOUT)
                .pool_idle_timeout(IDLE_CONNECTION_TIMEOUT)
                .build()
        };
        self.client.get_or_try_init(build).await.map_err(|error| {
            let message = format!("cannot set up HTTPS: {}", self.explain(error));
            Fault::Final(ModelError::operator(message, "Install the system's CA certificates, or set SSL_CERT_FILE."))
        })
    }

    /// Returns once the response's headers have come.
    pub async fn send(&self, body: Vec<u8>) -> Result<Response, Fault> {
        let sent = self.client().await?.post(self.endpoint.url.clone()).body(body).send().await;
        sent.map_err(|error| {
            if http::is_out_of_sockets(&error) {
                Fault::NoSockets
            } else if error.is_connect() {
                Fault::Unreachable { message: format!("cannot reach {}: {}", self.endpoint.shown, self.explain(error)) }
            } else {
                self.broken(&self.explain(error))
            }
        })
    }

    /// Goes by what the response is, since some servers stream unasked and others never do.
    pub async fn read(&self, response: Response, encoder: &Encoder, on_text: OnText<'_>) -> Result<Heard, Fault> {
        let status = response.status();
        if !status.is_success() {
            let headers = response.headers().clone();
            let body = self.text(response).await.unwrap_or_default();
            return Err(Complaint::from_response(status, &headers, &body).judge(&self.endpoint, &encoder.name));
        }
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or("");
        if content_type.starts_with("text/event-stream") {
            return self.read_stream(response, encoder, on_text).await;
        }
        let body = self.text(response).await?;
        if body.trim_start().starts_with('<') {
            let message = format!("{} answered with a web page, not a model's reply", self.endpoint.shown);
            return Err(Fault::Final(ModelError::operator(message, address_hint(self.endpoint.vendor))));
        }
        let heard = encoder.wire.read(&body).map_err(|unread| self.unread(unread, encoder))?;
        if let Some(on_text) = on_text {
            on_text(&heard.text);
        }
        Ok(heard)
    }

    async fn read_stream(&self, response: Response, encoder: &Encoder, on_text: OnText<'_>) -> Result<Heard, Fault> {
        let mut events = pin!(sse_stream::SseByteStream::new(self.chunks(response)));
        let mut assembler = encoder.wire.assembler();
        while let Some(event) = events.try_next().await.map_err(|error| self.broken(&error.to_string()))? {
            let Some(data) = event.data.filter(|data| !data.trim().is_empty()) else { continue };
            if let Some(heard) = assembler.event(&data, on_text).map_err(|unread| self.unread(unread, encoder))? {
                let _ = tokio::time::timeout(DRAIN_TIMEOUT, events.count()).await;
                return Ok(heard);
            }
        }
        let heard = assembler.end().map_err(|unread| self.unread(unread, encoder))?;
        heard.ok_or_else(|| self.broken("the stream ended early"))
    }

    pub async fn text(&self, response: Response) -> Result<String, Fault> {
        let join = |mut body: Vec<u8>, chunk: Bytes| {
            body.extend_from_slice(&chunk);
            std::future::ready(Ok(body))
        };
        let body = self.chunks(response).try_fold(Vec::new(), join).await;
        String::from_utf8(body.map_err(|error| self.broken(&error.to_string()))?)
            .map_err(|error| self.broken(&error.to_string()))
    }

    fn chunks(&self, response: Response) -> impl Stream<Item = io::Result<Bytes>> {
        let mut size = 0;
        response.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| io::Error::other(self.explain(error)))?;
            size += chunk.len();
            if size > MAX_RESPONSE_BYTES {
                return Err(io::Error::other(format!("it is larger than {} MiB", MAX_RESPONSE_BYTES >> 20)));
            }
            Ok(chunk)
        })
    }

    fn unread(&self, unread: Unread, encoder: &Encoder) -> Fault {
        match unread {
            Unread::Error(error) => Complaint::from_error(&error).judge(&self.endpoint, &encoder.name),
            other => self.broken(&other.to_string()),
        }
    }

    fn broken(&self, why: &str) -> Fault {
        let message = format!("no whole reply came from {}: {}", self.endpoint.shown, self.endpoint.quote(why));
        Fault::Failed { message, retry_after: None }
    }

    fn explain(&self, error: reqwest::Error) -> String {
        self.endpoint.quote(&http::root_cause(&error.without_url()).to_string())
    }
}
