//! Finds the caller for a question that an older server asks in the middle of a call.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::Inbox;
use crate::mcp::input::{read_request, spell};
use crate::mcp::transport::ticket::{Consent, Event, Ticket};
use crate::mcp::{InputAnswer, InputRequest, lock};

impl Inbox {
    /// Puts an older server's question to the caller that it is for, until the server has `withdrawn` it.
    pub async fn ask(&self, mut params: Value, origin: Option<Arc<Ticket>>, withdrawn: &CancellationToken) -> Value {
        self.secrets.hide_in_json(&mut params);
        let mut candidates: Vec<_> =
            origin.map_or_else(|| lock(&self.traffic).open.values().cloned().collect(), |ticket| vec![ticket]);
        let request = read_request(params, candidates.len() > 1);
        // Servers tend to ask in the order of the calls, and once for each.
        candidates.sort_by_key(|ticket| ticket.has_asked.load(Relaxed));
        let ends = candidates.iter().map(|ticket| ticket.done.clone()).collect();
        let consent = Arc::new(Consent { given: OnceLock::new(), candidates: ends });
        candidates.iter().for_each(|ticket| lock(&ticket.questions).push(consent.clone()));
        let _laps: Vec<_> = candidates.iter().map(|ticket| ticket.paused.lap()).collect();
        let answer = tokio::select! {
            answer = put(&request, &candidates) => answer,
            _ = join_all(consent.candidates.iter().map(CancellationToken::cancelled)) => InputAnswer::Cancel,
            () = withdrawn.cancelled() => InputAnswer::Cancel,
            () = self.ended.cancelled() => InputAnswer::Cancel,
        };
        let _ = consent.given.set(matches!(answer, InputAnswer::Accept(_)));
        spell(answer, &request)
    }
}

/// Puts a question to the first of these requests' callers who takes it.
async fn put(request: &InputRequest, candidates: &[Arc<Ticket>]) -> InputAnswer {
    for ticket in candidates.iter().filter(|ticket| ticket.takes_questions) {
        let Some(events) = &ticket.events else { continue };
        let (back, answer) = oneshot::channel();
        ticket.has_asked.store(true, Relaxed);
        let _ = events.send(Event::Question(request.clone(), back)).await;
        if let Ok(answer) = answer.await {
            return answer.await;
        }
    }
    InputAnswer::Cancel
}
