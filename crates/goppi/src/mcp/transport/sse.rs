//! Legacy SSE: one event stream brings all that the server says, and its first event says where to post.

use std::sync::Arc;

use futures_util::TryStreamExt;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;

use super::Outgoing;
use super::endpoint::{Endpoint, Events, Site, events, is_event_stream, read_body};
use super::inbox::{Envelope, Inbox};
use crate::mcp::CallError;

pub struct LegacySse(Endpoint);

impl LegacySse {
    pub(super) async fn open(site: Arc<Site>, inbox: Arc<Inbox>) -> Result<Arc<Self>, CallError> {
        let endpoint = Endpoint::new(site, inbox.clone());
        let response = endpoint.get(HeaderMap::new()).await?;
        let no_server =
            |why: String| CallError::lost(format!("the address serves neither Streamable HTTP nor SSE: {why}"));
        if !is_event_stream(&response) {
            return Err(no_server(endpoint.describe(response.status(), &read_body(response).await?)));
        }
        let mut events = events(response);
        loop {
            let event = events.try_next().await?.ok_or_else(|| no_server("its stream names no endpoint".into()))?;
            if event.event.as_deref() == Some("endpoint") {
                endpoint.move_to(&event.data.unwrap_or_default())?;
                break;
            }
        }
        inbox.spawn(read(events, inbox.clone()));
        Ok(Arc::new(Self(endpoint)))
    }

    pub(super) async fn send(&self, outgoing: &Outgoing) -> Result<(), CallError> {
        let response = self.0.post(HeaderMap::new(), outgoing).await?;
        let (status, body) = (response.status(), read_body(response).await);
        if status.is_success() {
            return Ok(());
        }
        // Servers differ in how they say that a session is gone.
        if status != StatusCode::TOO_MANY_REQUESTS {
            self.0.inbox.retire();
        }
        Err(CallError::lost(self.0.describe(status, &body?)))
    }
}

async fn read(mut events: Events, inbox: Arc<Inbox>) {
    let cause = loop {
        match events.try_next().await {
            Ok(Some(event)) => {
                event.data.as_deref().and_then(Envelope::read).map(|message| inbox.deliver(message, None))
            }
            Ok(None) => break "it closed the event stream".into(),
            Err(fault) => break fault.to_string(),
        };
    };
    inbox.end(cause);
}
