//! What a caller and a transport know in common about one request.

use std::sync::{Arc, Mutex, OnceLock, atomic::AtomicBool};
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use reqwest::header::HeaderMap;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::mcp::{Asking, InputAnswer, InputRequest, Progress, lock};

/// More events than this wait only when a server floods us with progress.
const EVENT_BACKLOG: usize = 256;

/// Something for the caller of a request that is not yet its answer.
pub enum Event {
    Progress(Progress),
    /// The caller sends back a future that gives the answer.
    Question(InputRequest, oneshot::Sender<BoxFuture<'static, InputAnswer>>),
}

#[derive(PartialEq)]
enum Stage {
    Queued,
    Sent,
    Withdrawn,
}

/// An older server's question, as the requests that it may be for know it.
pub(super) struct Consent {
    /// Whether it was accepted, once it is closed.
    pub given: OnceLock<bool>,
    /// The `done` of each of those requests.
    pub candidates: Vec<CancellationToken>,
}

pub struct Ticket {
    pub(super) number: u64,
    pub(super) issued: Instant,
    pub(super) headers: HeaderMap,
    pub(super) hears_progress: bool,
    pub(super) takes_questions: bool,
    pub(super) events: Option<mpsc::Sender<Event>>,
    /// The time spent waiting for a person.
    pub(super) paused: Stopwatch,
    /// Cancelled when the caller no longer waits.
    pub(super) done: CancellationToken,
    /// Whether its caller has been given a question.
    pub(super) has_asked: AtomicBool,
    pub(super) questions: Mutex<Vec<Arc<Consent>>>,
    pub(super) leave_by: Option<SystemTime>,
    stage: Mutex<Stage>,
}

impl Ticket {
    pub(super) fn new(
        number: u64,
        headers: HeaderMap,
        asking: Asking<'_>,
        leave_by: Option<SystemTime>,
    ) -> (Self, Option<mpsc::Receiver<Event>>) {
        let (hears_progress, takes_questions) = (asking.progress.is_some(), asking.input.is_some());
        let (events, receiver) = (hears_progress || takes_questions).then(|| mpsc::channel(EVENT_BACKLOG)).unzip();
        let ticket = Self {
            number,
            issued: Instant::now(),
            headers,
            hears_progress,
            takes_questions,
            events,
            paused: Stopwatch::default(),
            done: CancellationToken::new(),
            has_asked: AtomicBool::new(false),
            questions: Mutex::default(),
            leave_by,
            stage: Mutex::new(Stage::Queued),
        };
        (ticket, receiver)
    }

    /// Asked when its answer comes: whether that may be the answer to a refusal. While a question is open, a request
    /// that is answered did not ask it, unless no other is left that could have.
    pub fn lacks_consent(&self) -> bool {
        self.done.cancel();
        lock(&self.questions).iter().any(|question| match question.given.get() {
            Some(given) => !given,
            None => question.candidates.iter().all(CancellationToken::is_cancelled),
        })
    }

    /// Takes the request back if it has not left. True proves that it never did and never will.
    pub fn withdraw(&self) -> bool {
        self.advance(Stage::Withdrawn)
    }

    pub(super) fn claim(&self) -> bool {
        !self.is_late() && self.advance(Stage::Sent)
    }

    fn is_late(&self) -> bool {
        self.leave_by.is_some_and(|time| time <= SystemTime::now())
    }

    /// An HTTP body for a request that must leave by a certain time. A connection may take long to open, so the time is
    /// looked at once more when the bytes are wanted. Without them a server can do nothing, and the claim is taken back.
    pub(super) fn timely_body(self: &Arc<Self>, bytes: Vec<u8>) -> reqwest::Body {
        let ticket = Arc::clone(self);
        reqwest::Body::wrap_stream(futures_util::stream::once(async move {
            if ticket.is_late() {
                ticket.unclaim();
                return Err(std::io::Error::other("it was too late to send it"));
            }
            Ok(bytes)
        }))
    }

    pub(super) fn unclaim(&self) {
        *lock(&self.stage) = Stage::Queued;
    }

    /// Of the caller and the transport, the first to come decides.
    fn advance(&self, to: Stage) -> bool {
        let mut stage = lock(&self.stage);
        let won = *stage == Stage::Queued || *stage == to;
        if won {
            *stage = to;
        }
        won
    }
}

/// Adds up the time during which at least one of its laps is running.
#[derive(Default)]
pub(super) struct Stopwatch(Mutex<Laps>);

#[derive(Default)]
struct Laps {
    running: usize,
    since: Option<Instant>,
    total: Duration,
}

impl Stopwatch {
    pub fn total(&self) -> Duration {
        let laps = lock(&self.0);
        laps.total + laps.since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Runs until the lap is dropped.
    pub fn lap(&self) -> Lap<'_> {
        let mut laps = lock(&self.0);
        laps.running += 1;
        laps.since.get_or_insert_with(Instant::now);
        Lap(self)
    }
}

pub(super) struct Lap<'a>(&'a Stopwatch);

impl Drop for Lap<'_> {
    fn drop(&mut self) {
        let mut laps = lock(&self.0.0);
        laps.running -= 1;
        if laps.running == 0
            && let Some(since) = laps.since.take()
        {
            laps.total += since.elapsed();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_body_that_is_wanted_too_late_is_kept_back_and_its_request_counts_as_unsent() {
        for (leave_by, is_sent) in [(SystemTime::now() + Duration::from_secs(600), true), (SystemTime::now(), false)] {
            let ticket = Arc::new(Ticket::new(1, HeaderMap::new(), Asking::default(), Some(leave_by)).0);
            assert!(ticket.advance(Stage::Sent));
            let body = axum::body::Body::new(ticket.timely_body(b"pay".to_vec()));
            assert_eq!((axum::body::to_bytes(body, 9).await.is_ok(), ticket.withdraw()), (is_sent, !is_sent));
        }
    }
}
