//! Keeps within the allowances of requests and tokens that a provider's headers state.

use jiff::{SignedDuration, Timestamp};
use reqwest::header::HeaderMap;

use super::limiter::Ticket;

/// Both vendors state their limits by the minute, and refill them evenly.
const MINUTE: f64 = 60.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Requests,
    Tokens,
    InputTokens,
    OutputTokens,
}

macro_rules! headers {
    ($before:literal, $after:literal) => {
        [concat!($before, "limit", $after), concat!($before, "remaining", $after), concat!($before, "reset", $after)]
    };
}

const HEADERS: [(Kind, [&str; 3]); 6] = [
    (Kind::Requests, headers!("x-ratelimit-", "-requests")),
    (Kind::Tokens, headers!("x-ratelimit-", "-tokens")),
    (Kind::Requests, headers!("anthropic-ratelimit-requests-", "")),
    (Kind::Tokens, headers!("anthropic-ratelimit-tokens-", "")),
    (Kind::InputTokens, headers!("anthropic-ratelimit-input-tokens-", "")),
    (Kind::OutputTokens, headers!("anthropic-ratelimit-output-tokens-", "")),
];

/// One allowance, as one response states it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Reading {
    pub kind: Kind,
    pub limit: f64,
    pub remaining: f64,
    /// Seconds until it is full again.
    pub reset: Option<f64>,
}

pub(super) fn readings(headers: &HeaderMap, now: Timestamp) -> impl Iterator<Item = Reading> {
    HEADERS.into_iter().filter_map(move |(kind, [limit, remaining, reset])| {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let count = |name: &str| Some(text(name)?.parse::<u64>().ok()? as f64);
        // A number of seconds, a span such as `6m0s`, or a moment.
        let seconds = |text: &str| {
            let span = || text.parse::<SignedDuration>().or_else(|_| text.parse().map(|at| now.duration_until(at)));
            text.parse().ok().or_else(|| Some(span().ok()?.as_secs_f64()))
        };
        Some(Reading {
            kind,
            limit: count(limit).filter(|limit| *limit > 0.0)?,
            remaining: count(remaining)?,
            reset: text(reset).and_then(seconds).filter(|reset: &f64| reset.is_finite() && *reset > 0.0),
        })
    })
}

/// Running totals of calls and of their estimated input tokens.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Spent {
    calls: f64,
    tokens: f64,
}

impl Spent {
    fn of(self, kind: Kind) -> f64 {
        match kind {
            Kind::Tokens | Kind::InputTokens => self.tokens,
            // Output is not known beforehand, so a call waits only while none is left.
            Kind::Requests | Kind::OutputTokens => self.calls,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Quotas {
    /// For each [`Kind`], the reading of the latest call to bring one.
    latest: [Option<(Ticket, Reading)>; 4],
    spent: Spent,
    last_sent_at: f64,
}

impl Quotas {
    pub fn observe(&mut self, ticket: &Ticket, reading: Reading) {
        let latest = &mut self.latest[reading.kind as usize];
        if latest.is_none_or(|(known, _)| known.number < ticket.number) {
            *latest = Some((*ticket, reading));
        }
    }

    pub fn spend(&mut self, now: f64, tokens: f64) -> Spent {
        self.spent = Spent { calls: self.spent.calls + 1.0, tokens: self.spent.tokens + tokens };
        self.last_sent_at = now;
        self.spent
    }

    /// When every allowance will have room for a call. A long wait is left for the provider to confirm.
    /// `sharers` processes are taken to spend as this one does.
    pub fn ready_at(&self, tokens: f64, sharers: f64) -> f64 {
        let ready_at = |(ticket, reading): &(Ticket, Reading)| {
            let Reading { kind, limit, remaining, reset } = *reading;
            let cost = (Spent { calls: 1.0, tokens }.of(kind) * sharers).min(limit);
            let short = (self.spent.of(kind) - ticket.spent.of(kind)) * sharers + cost - remaining;
            let refill = match reset.filter(|_| remaining < limit) {
                Some(reset) if reset > MINUTE => (limit - remaining) / reset,
                Some(reset) => ((limit - remaining) / reset).max(limit / MINUTE),
                None => limit / MINUTE,
            };
            ticket.sent_at + short / refill
        };
        self.latest.iter().flatten().map(ready_at).fold(0.0, f64::max).min(self.last_sent_at + MINUTE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_vendors_headers_are_read_and_nonsense_is_not() {
        let now = "2027-01-02T00:00:00Z".parse().unwrap();
        for (at, [limit, remaining, reset], expected) in [
            (0, ["500", "499", "120ms"], Some(Some(0.12))),
            (1, ["500", "499", "6m0.5s"], Some(Some(360.5))),
            (1, ["500", "499", "7"], Some(Some(7.0))),
            (4, ["500", "499", "2027-01-02T00:00:09Z"], Some(Some(9.0))),
            (5, ["500", "499", "2026-01-02T00:00:09Z"], Some(None)),
            (0, ["500", "499", "inf"], Some(None)),
            (0, ["-1", "-1", "0"], None),
            (0, ["0", "0", "1s"], None),
        ] {
            let (kind, names) = HEADERS[at];
            let pairs = names.iter().zip([limit, remaining, reset]);
            let headers = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            let expected = expected.map(|reset| Reading { kind, limit: 500.0, remaining: 499.0, reset });
            assert_eq!(readings(&headers, now).next(), expected, "{reset}");
        }
    }
}
