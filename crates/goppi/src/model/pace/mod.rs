//! Decides when each call to a provider may go. [`limiter`] holds the rules; this module holds the queue and the clock.

mod limiter;
mod outage;
mod quota;
mod rate;
#[cfg(test)]
mod simulation;

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use reqwest::{
    Url,
    header::{AUTHORIZATION, HeaderMap, HeaderValue},
};
use tokio::{sync::Notify, time::Instant};

use self::limiter::{Limiter, Ticket, Wait};
pub(super) use self::limiter::{News, Outcome};
use super::{ModelError, endpoint::Endpoint, shared::Registry};
use crate::lock;

/// Providers keep their limits by address, key and model.
type Account = (Url, Option<HeaderValue>, String);

static GATES: Registry<Account, Gate> = Registry::new();

/// The queue of calls to one model. It needs no task of its own: the call at its head watches the clock.
pub(super) struct Gate {
    state: Mutex<State>,
    origin: Instant,
    /// Held by the call at the head. Tokio's lock serves waiters in order.
    head: tokio::sync::Mutex<()>,
    /// Held by the only call without priority that may wait for `head`.
    back: tokio::sync::Mutex<()>,
    changed: Notify,
}

struct State {
    limiter: Limiter,
    /// When the queue was last sent away, and why.
    dismissed: Option<(Instant, ModelError)>,
}

impl Gate {
    pub fn shared(endpoint: &Endpoint, model: &str) -> Arc<Self> {
        let account = (endpoint.url.clone(), endpoint.headers.get(AUTHORIZATION).cloned(), model.to_owned());
        GATES.share(account, || Self::new(endpoint.concurrency.unwrap_or(usize::MAX).min(socket_budget())))
    }

    pub fn new(concurrency: usize) -> Self {
        Self {
            state: Mutex::new(State { limiter: Limiter::new(concurrency), dismissed: None }),
            origin: Instant::now(),
            head: tokio::sync::Mutex::default(),
            back: tokio::sync::Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// Waits until a call with about `tokens` of input may go. Fails if the queue was sent away after `since`.
    pub async fn enter(&self, priority: bool, tokens: usize, since: Instant) -> Result<Permit<'_>, ModelError> {
        let _back = if priority { None } else { Some(self.back.lock().await) };
        let _head = self.head.lock().await;
        loop {
            let wait = {
                let mut state = self.state();
                if let Some((_, error)) = state.dismissed.as_ref().filter(|(at, _)| *at >= since) {
                    return Err(error.clone());
                }
                match state.limiter.admit(self.now(), tokens as f64) {
                    Ok(ticket) => return Ok(Permit { gate: self, ticket }),
                    Err(wait) => wait,
                }
            };
            match wait {
                Wait::Until(at) => {
                    let at = self.origin + Duration::try_from_secs_f64(at).unwrap_or_default();
                    let _ = tokio::time::timeout_at(at, self.changed.notified()).await;
                }
                Wait::ForACall => self.changed.notified().await,
            }
        }
    }

    /// Leave for a call that is no item's, if that would tell an outage from items that always fail.
    pub fn enter_canary(&self) -> Option<Permit<'_>> {
        let ticket = self.state().limiter.admit_canary(self.now())?;
        Some(Permit { gate: self, ticket })
    }

    /// Fails every call that is waiting.
    pub fn dismiss(&self, error: &ModelError) {
        self.state().dismissed = Some((Instant::now(), error.clone()));
        self.changed.notify_one();
    }

    /// Shares the provider with `others`, who know of a pause that lasts for `quiet`. Gives what is left of the pause
    /// that holds now.
    #[cfg(feature = "cluster")]
    pub fn share(&self, others: u32, quiet: Duration) -> Duration {
        let now = self.now();
        let until = self.state().limiter.share(others, if quiet.is_zero() { 0.0 } else { now + quiet.as_secs_f64() });
        self.changed.notify_one();
        Duration::try_from_secs_f64(until - now).unwrap_or_default()
    }

    pub fn is_down(&self) -> bool {
        self.state().limiter.is_down()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn now(&self) -> f64 {
        self.origin.elapsed().as_secs_f64()
    }
}

/// Leave to have one call under way.
pub(super) struct Permit<'a> {
    gate: &'a Gate,
    ticket: Ticket,
}

impl Permit<'_> {
    /// Learns from the rate-limit headers of this call's response.
    pub fn observe(&self, headers: &HeaderMap) {
        for reading in quota::readings(headers, jiff::Timestamp::now()) {
            self.gate.state().limiter.observe(&self.ticket, reading);
        }
    }

    pub fn finish(self, outcome: Outcome) -> Option<News> {
        self.gate.state().limiter.report(self.gate.now(), &self.ticket, outcome)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.gate.state().limiter.release();
        self.gate.changed.notify_one();
    }
}

/// How many connections may be open without leaving tools, the store and reports short of file descriptors.
fn socket_budget() -> usize {
    #[cfg(unix)]
    if let Ok(limit) = rlimit::Resource::NOFILE.get_soft() {
        return usize::try_from(limit / 3).unwrap_or(usize::MAX).max(1);
    }
    usize::MAX
}
