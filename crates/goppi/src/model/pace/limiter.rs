//! The rules of pacing, with no clock and no I/O. Times are seconds from any fixed start.

use super::{
    outage::Outage,
    quota::{Quotas, Reading, Spent},
    rate::Rate,
};

/// How long a provider may answer no call before the operator is called.
const PATIENCE: f64 = 15.0 * 60.0;
/// The same for one that has done nothing but fail since the start.
const PATIENCE_AT_START: f64 = 60.0;
/// Trouble that nobody ran into for this long is forgotten.
const TROUBLE_MEMORY: f64 = 11.0 * 60.0;
const NEWS_INTERVAL: f64 = 60.0;
/// Lets closing connections give their descriptors back.
const SOCKET_PAUSE: f64 = 0.05;

/// What is known of a call as it goes out.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ticket {
    /// How many calls went before.
    pub number: u64,
    pub sent_at: f64,
    /// By all calls so far, this one included.
    pub spent: Spent,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Wait {
    Until(f64),
    /// Until a call under way ends.
    ForACall,
}

/// How a call ended. `item` tells one item's calls from another's.
#[derive(Debug, Clone, Copy)]
pub(in crate::model) enum Outcome {
    Answered { item: u64 },
    Throttled { retry_after: Option<f64> },
    Failed { item: u64, retry_after: Option<f64> },
    Unreachable,
    NoSockets,
}

/// A turn of events that the caller must act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::model) enum News {
    Throttled,
    Down,
    Back,
    /// No call has been answered, or will be, for this many seconds.
    GiveUp {
        after: u64,
    },
}

#[derive(Debug, Default)]
pub(super) struct Limiter {
    sent: u64,
    in_flight: usize,
    max_in_flight: usize,
    /// Below `max_in_flight` while file descriptors are short.
    room: f64,
    hold_until: f64,
    /// How many other processes use the same allowance.
    others: f64,
    rate: Rate,
    quotas: Quotas,
    outage: Outage,
    ever_answered: bool,
    /// The first and the latest call that went wrong since the last answer.
    trouble: Option<(f64, f64)>,
    next_news_at: f64,
}

impl Limiter {
    pub fn new(max_in_flight: usize) -> Self {
        Self { max_in_flight, room: max_in_flight as f64, ..Self::default() }
    }

    /// Lets a call go, or says how long to wait before asking again.
    pub fn admit(&mut self, now: f64, tokens: f64) -> Result<Ticket, Wait> {
        let probe_at = self.outage.probe_at();
        if self.in_flight > 0 && (self.in_flight as f64 + 1.0) * (1.0 + self.others) > self.room {
            return Err(Wait::ForACall);
        }
        let ready_at = [self.hold_until, self.rate.ready_at(), self.quotas.ready_at(tokens, 1.0 + self.others)]
            .into_iter()
            .chain(probe_at);
        let ready_at = ready_at.fold(0.0, f64::max);
        if now < ready_at {
            return Err(Wait::Until(ready_at));
        }
        self.outage.send(now);
        Ok(self.issue(now, tokens))
    }

    /// Lets a canary go ahead of the queue, if one is due and the provider has not asked for quiet.
    pub fn admit_canary(&mut self, now: f64) -> Option<Ticket> {
        (now >= self.hold_until && self.outage.takes_canary(now)).then(|| self.issue(now, 0.0))
    }

    fn issue(&mut self, now: f64, tokens: f64) -> Ticket {
        let ticket = Ticket { number: self.sent, sent_at: now, spent: self.quotas.spend(now, tokens) };
        self.rate.send(&ticket);
        self.sent += 1;
        self.in_flight += 1;
        ticket
    }

    /// A call has ended, or was abandoned.
    pub fn release(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }

    pub fn observe(&mut self, ticket: &Ticket, reading: Reading) {
        self.quotas.observe(ticket, reading);
    }

    /// Keeps to a share of what `others` use too, and to a pause that one of them was asked for. Gives the end of the
    /// pause that holds now.
    #[cfg(feature = "cluster")]
    pub fn share(&mut self, others: u32, quiet_until: f64) -> f64 {
        self.others = others.into();
        self.hold(quiet_until);
        self.hold_until
    }

    pub fn is_down(&self) -> bool {
        self.outage.probe_at().is_some()
    }

    /// Learns from how a call ended. [`Limiter::release`] must follow.
    pub fn report(&mut self, now: f64, ticket: &Ticket, outcome: Outcome) -> Option<News> {
        let was_down = self.is_down();
        match outcome {
            Outcome::Answered { item } => {
                (self.ever_answered, self.trouble) = (true, None);
                self.room = (self.room + 1.0 / self.room).min(self.max_in_flight as f64);
                self.outage.answered(ticket, item);
                return (was_down && !self.is_down()).then_some(News::Back);
            }
            Outcome::Throttled { retry_after } => {
                let pause = self.rate.refused(ticket, retry_after);
                self.hold(now + pause);
            }
            Outcome::Failed { item, retry_after } => {
                self.outage.failed(now, ticket, item);
                if !self.is_down() {
                    return None;
                }
                self.hold(now + retry_after.unwrap_or(0.0));
            }
            Outcome::Unreachable => self.outage.unreachable(now),
            Outcome::NoSockets => {
                self.room = self.room.min(self.in_flight as f64 * 0.75).max(1.0);
                self.hold(now + SOCKET_PAUSE);
            }
        }
        let since = self.trouble.filter(|(_, latest)| now - latest < TROUBLE_MEMORY).map_or(now, |(first, _)| first);
        self.trouble = Some((since, now.max(self.hold_until)));
        let patience = if self.is_down() && !self.ever_answered { PATIENCE_AT_START } else { PATIENCE };
        let unanswered = now.max(self.hold_until) - since;
        if unanswered >= patience {
            // Whoever asks next hears from the provider, rather than wait out a hold that may be hours.
            (self.hold_until, self.trouble) = (now, None);
            Some(News::GiveUp { after: unanswered as u64 })
        } else if self.is_down() && !was_down {
            Some(News::Down)
        } else if matches!(outcome, Outcome::Throttled { .. }) && now >= self.next_news_at {
            self.next_news_at = now + NEWS_INTERVAL;
            Some(News::Throttled)
        } else {
            None
        }
    }

    fn hold(&mut self, until: f64) {
        self.hold_until = self.hold_until.max(until);
    }
}
