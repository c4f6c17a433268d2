//! Reads a server's lists page by page, and keeps that of its tools up to date.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use rmcp::model::{ClientRequest, CustomRequest};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Link, Reply, Request};
use crate::mcp::catalog::Catalog;
use crate::mcp::output::{take_list, take_text};
use crate::mcp::transport::{Carrier, Inbox};
use crate::mcp::{CallError, lock};

const MAX_PAGES: usize = 1000;
/// The least time between two readings of a list that keeps changing.
const RELIST_PAUSE: Duration = Duration::from_millis(250);
const RELIST_RETRY: Duration = Duration::from_secs(10);
const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(1);

impl Link {
    /// Reads the tool list into `catalog`, now and whenever the server says that it has changed.
    pub async fn keep_listed(
        self: &Arc<Self>,
        catalog: Arc<Mutex<Arc<Catalog>>>,
        timeout: Duration,
    ) -> Result<(), CallError> {
        if self.is_modern && self.announces_changes() {
            self.inbox.spawn(subscribe(self.service.peer().clone(), self.inbox.clone()));
        }
        self.read_tools(&catalog, timeout).await?;
        self.inbox.spawn(relist(Arc::downgrade(self), self.inbox.clone(), catalog, timeout));
        Ok(())
    }

    async fn read_tools(&self, catalog: &Mutex<Arc<Catalog>>, timeout: Duration) -> Result<(), CallError> {
        let entries = match self.list("tools/list", "tools", timeout).await? {
            Ok(entries) => entries,
            Err(_) if self.capabilities.tools.is_none() => Vec::new(),
            Err(refusal) => return Err(CallError::lost(format!("it would not list its tools: {refusal}"))),
        };
        let fresh = Catalog::read(entries, self.is_modern && matches!(self.carrier, Carrier::Streamable(_)));
        let mut catalog = lock(catalog);
        // An unchanged list stays the same allocation, so that callers can tell a change by pointer.
        let tools = if fresh.tools == catalog.tools { catalog.tools.clone() } else { fresh.tools };
        *catalog = Arc::new(Catalog { tools, ..fresh });
        Ok(())
    }

    /// Every page of a list.
    pub async fn list(
        &self,
        method: &'static str,
        key: &str,
        timeout: Duration,
    ) -> Result<Reply<Vec<Value>>, CallError> {
        let (started, mut entries, mut cursors) = (Instant::now(), Vec::new(), Vec::new());
        while cursors.len() < MAX_PAGES {
            let params = cursors.last().map_or_else(|| json!({}), |cursor| json!({ "cursor": cursor }));
            let request = Request::new(method, timeout.saturating_sub(started.elapsed()));
            let mut page = match self.request(&request, params).await? {
                Ok(page) => page,
                Err(refusal) => return Ok(Err(refusal)),
            };
            // Some servers end a list with a cursor that leads back to its start.
            if entries.first().is_some_and(|first| *first == page[key][0]) {
                return Ok(Ok(self.without_secrets(entries)));
            }
            entries.append(&mut take_list(&mut page, key));
            match take_text(&mut page, "nextCursor").filter(|next| !cursors.contains(next)) {
                Some(next) => cursors.push(next),
                None => return Ok(Ok(self.without_secrets(entries))),
            }
        }
        Ok(Err(format!("the list has more than {MAX_PAGES} pages")))
    }

    fn without_secrets(&self, mut entries: Vec<Value>) -> Vec<Value> {
        entries.iter_mut().for_each(|entry| self.inbox.secrets.hide_in_json(entry));
        entries
    }
}

/// From 2026-07-28 on, a server reports changes only while a subscription is open.
async fn subscribe(peer: Peer<RoleClient>, inbox: Arc<Inbox>) {
    for failures in 0.. {
        let params = json!({ "notifications": { "toolsListChanged": true } });
        let request = ClientRequest::CustomRequest(CustomRequest::new("subscriptions/listen", Some(params)));
        if let Err(ServiceError::McpError(_) | ServiceError::TransportClosed) = peer.send_request(request).await {
            return;
        }
        tokio::time::sleep(RESUBSCRIBE_PAUSE * (1 << u32::min(failures, 5))).await;
        // A change in the meantime was told to nobody.
        inbox.tools_changed.notify_one();
    }
}

async fn relist(link: Weak<Link>, inbox: Arc<Inbox>, catalog: Arc<Mutex<Arc<Catalog>>>, timeout: Duration) {
    loop {
        inbox.tools_changed.notified().await;
        let Some(link) = link.upgrade() else { return };
        let has_failed = link.read_tools(&catalog, timeout).await.is_err();
        drop(link);
        if has_failed {
            inbox.tools_changed.notify_one();
        }
        tokio::time::sleep(if has_failed { RELIST_RETRY } else { RELIST_PAUSE }).await;
    }
}
