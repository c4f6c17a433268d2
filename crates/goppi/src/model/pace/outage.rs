//! Tells a provider that is down from a few items that it fails on.

use std::collections::{HashMap, HashSet};

use super::limiter::Ticket;

/// This many different items failing, with no later call answered, is an outage.
const ITEMS_IN_AN_OUTAGE: usize = 6;
const FIRST_PROBE_PAUSE: f64 = 0.25;
const MAX_PROBE_PAUSE: f64 = 10.0;
const CANARY_PAUSE: f64 = 5.0;
const MAX_SUSPECTS: usize = 100_000;

#[derive(Debug, Default)]
pub(super) struct Outage {
    /// The items that failed with no later call answered, each with the number of its first such call.
    failing: HashMap<u64, u64>,
    /// The items that failed while the provider answered others. Their failures are no sign of an outage.
    suspects: HashSet<u64>,
    /// While the provider is down: when the next call may try it, and the pause before that.
    probe: Option<(f64, f64)>,
    /// When the next call that is no item's may be made.
    canary_at: f64,
}

impl Outage {
    pub fn probe_at(&self) -> Option<f64> {
        self.probe.map(|(at, _)| at)
    }

    /// Whether it is time to ask something that no item is to blame for. If that is answered, there is no outage.
    pub fn takes_canary(&mut self, now: f64) -> bool {
        let is_due = self.failing.len() >= ITEMS_IN_AN_OUTAGE && now >= self.canary_at;
        if is_due {
            self.canary_at = now + CANARY_PAUSE;
        }
        is_due
    }

    pub fn send(&mut self, now: f64) {
        if let Some((at, pause)) = &mut self.probe {
            *pause = (*pause * 1.5).min(MAX_PROBE_PAUSE);
            *at = now + *pause;
        }
    }

    pub fn answered(&mut self, ticket: &Ticket, item: u64) {
        if self.suspects.len() > MAX_SUSPECTS {
            self.suspects.clear();
        }
        // A slow answer to an earlier call says nothing about the provider's health when a later one failed.
        self.suspects.extend(self.failing.extract_if(|_, failed| *failed < ticket.number).map(|(item, _)| item));
        self.suspects.remove(&item);
        self.canary_at = 0.0;
        if self.failing.len() < ITEMS_IN_AN_OUTAGE {
            self.probe = None;
        }
    }

    pub fn failed(&mut self, now: f64, ticket: &Ticket, item: u64) {
        if !self.suspects.contains(&item) {
            self.failing.entry(item).or_insert(ticket.number);
        }
        if self.failing.len() >= ITEMS_IN_AN_OUTAGE {
            self.unreachable(now);
        }
    }

    pub fn unreachable(&mut self, now: f64) {
        self.probe.get_or_insert((now + FIRST_PROBE_PAUSE, FIRST_PROBE_PAUSE));
    }
}
