//! Runs the limiter against model providers on a simulated clock.

use std::collections::BTreeMap;

use super::{
    limiter::{Limiter, News, Outcome, Ticket, Wait},
    quota::{Kind, Reading},
};

/// Decides a call that reaches the provider at a time.
type Provider<'a> = &'a mut dyn FnMut(f64) -> (Outcome, Option<Reading>);

const ANSWERED: Outcome = Outcome::Answered { item: 0 };
const TOKENS: f64 = 1000.0;

#[derive(Clone, Copy)]
struct Load {
    calls: usize,
    concurrency: usize,
    /// How long an answer takes.
    latency: f64,
    /// How long a refusal takes.
    round_trip: f64,
}

#[derive(Debug, Default)]
struct Tally {
    took: f64,
    /// Those after the first burst.
    refused: usize,
    news: Vec<News>,
}

fn run(load: Load, provider: Provider<'_>) -> Tally {
    let mut limiter = Limiter::new(load.concurrency);
    let mut under_way = BTreeMap::<(u64, u64), (f64, Ticket, Outcome, Option<Reading>)>::new();
    let (mut tally, mut unsent, mut now) = (Tally::default(), load.calls, 0.0);
    while unsent > 0 || !under_way.is_empty() {
        let wake = match (unsent > 0).then(|| limiter.admit(now, TOKENS)) {
            Some(Ok(ticket)) => {
                let (outcome, reading) = provider(now);
                let answered = matches!(outcome, Outcome::Answered { .. });
                let ends = now + load.round_trip + if answered { load.latency } else { 0.0 };
                under_way.insert((ends.to_bits(), ticket.number), (ends, ticket, outcome, reading));
                unsent -= 1;
                continue;
            }
            // Timers have a grain of a millisecond.
            Some(Err(Wait::Until(at))) => at + 0.001,
            _ => f64::INFINITY,
        };
        let Some(first) = under_way.first_entry().filter(|first| first.get().0 <= wake) else {
            now = wake;
            continue;
        };
        let (ends, ticket, outcome, reading) = first.remove();
        now = ends;
        reading.into_iter().for_each(|reading| limiter.observe(&ticket, reading));
        tally.news.extend(limiter.report(now, &ticket, outcome));
        limiter.release();
        if matches!(tally.news.last(), Some(News::GiveUp { .. })) {
            break;
        } else if !matches!(outcome, Outcome::Answered { .. }) {
            unsent += 1;
            tally.refused += usize::from(ticket.sent_at > 0.0);
        }
    }
    Tally { took: now, ..tally }
}

/// An allowance that holds `depth` calls and refills at `rate` a second.
struct Bucket {
    rate: f64,
    depth: f64,
    level: f64,
    at: f64,
}

impl Bucket {
    fn new(rate: f64, depth: f64) -> Self {
        Self { rate, depth, level: depth, at: 0.0 }
    }

    /// With `retry_after` of zero, asks for just the wait that is needed.
    fn take(&mut self, now: f64, retry_after: Option<f64>) -> Outcome {
        (self.level, self.at) = ((self.level + (now - self.at) * self.rate).min(self.depth), now);
        if self.level < 1.0 {
            return Outcome::Throttled { retry_after: retry_after.map(|at| at.max((1.0 - self.level) / self.rate)) };
        }
        self.level -= 1.0;
        ANSWERED
    }

    fn reading(&self, kind: Kind, per_call: f64) -> Reading {
        let reset = Some((self.depth - self.level) / self.rate);
        Reading { kind, limit: self.depth * per_call, remaining: (self.level * per_call).floor(), reset }
    }

    /// The share of the admitted rate that a run reached.
    fn used_by(&self, load: Load, tally: &Tally) -> f64 {
        ((load.calls as f64 - self.depth) / self.rate + load.latency) / tally.took
    }
}

const BUSY: Load = Load { calls: 1200, concurrency: 200, latency: 0.1, round_trip: 0.002 };
const DISTANT: Load = Load { calls: 10_000, concurrency: 200, latency: 3.0, round_trip: 0.08 };

#[test]
fn learns_the_rate_from_refusals_alone() {
    for (load, rate, depth, retry_after, share) in [
        (BUSY, 40.0, 40.0, Some(1.0), 0.95),
        (Load { concurrency: 32, ..BUSY }, 40.0, 40.0, Some(1.0), 0.95),
        (BUSY, 40.0, 40.0, None, 0.95),
        (BUSY, 5.0, 5.0, Some(1.0), 0.95),
        (Load { calls: 20_000, ..BUSY }, 500.0, 500.0, Some(1.0), 0.95),
        (DISTANT, 8.0, 500.0, Some(0.0), 0.95),
        (DISTANT, 8.0, 500.0, Some(20.0), 0.95),
        (DISTANT, 1.0, 60.0, None, 0.95),
        (Load { calls: 300, ..DISTANT }, 0.05, 3.0, Some(0.0), 0.95),
        // Here each pause is lost for good, since the provider saves up almost nothing.
        (DISTANT, 40.0, 4.0, Some(1.0), 0.85),
    ] {
        let mut bucket = Bucket::new(rate, depth);
        let tally = run(load, &mut |now| (bucket.take(now, retry_after), None));
        let (used, refused) = (bucket.used_by(load, &tally), tally.refused as f64 / load.calls as f64);
        let are_few = refused < 0.08 || (tally.refused as f64) < tally.took / 30.0;
        assert!(used >= share && are_few, "{rate} {depth} {retry_after:?}: used {used}, refused {refused}");
    }
}

#[test]
fn keeps_up_with_a_limit_that_resets_all_at_once() {
    for (window, allowed) in [(1.0, 40), (60.0, 500)] {
        let (mut current, mut taken) = (0.0, 0);
        let load = Load { calls: allowed * 30, ..BUSY };
        let tally = run(load, &mut |now| {
            let this = f64::floor(now / window);
            (current, taken) = (this, if this > current { 1 } else { taken + 1 });
            let retry_after = Some(f64::ceil((this + 1.0) * window - now));
            (if taken <= allowed { ANSWERED } else { Outcome::Throttled { retry_after } }, None)
        });
        assert!(tally.took < 30.0 * window / 0.75 && tally.refused < load.calls / 10, "{tally:?}");
    }
}

#[test]
fn headers_all_but_end_refusals() {
    for (load, rate, depth) in [(BUSY, 40.0, 40.0), (DISTANT, 8.0, 500.0)] {
        for (kind, per_call) in [(Kind::Requests, 1.0), (Kind::Tokens, TOKENS)] {
            let mut bucket = Bucket::new(rate, depth);
            let tally = run(load, &mut |now| (bucket.take(now, Some(1.0)), Some(bucket.reading(kind, per_call))));
            assert!(bucket.used_by(load, &tally) > 0.97 && tally.refused <= 2, "{rate} {kind:?} {tally:?}");
        }
    }
}

#[test]
fn speeds_up_when_the_limit_lifts() {
    let mut bucket = Bucket::new(40.0, 40.0);
    let load = Load { calls: 20_000, ..BUSY };
    let tally = run(load, &mut |now| (if now < 10.0 { bucket.take(now, Some(1.0)) } else { ANSWERED }, None));
    assert!(tally.took < 45.0, "the old pace would take 500 s: {tally:?}");
}

#[test]
fn slows_down_when_the_limit_drops() {
    let mut bucket = Bucket::new(40.0, 40.0);
    let tally = run(BUSY, &mut |now| {
        bucket.rate = if now < 10.0 { 40.0 } else { 8.0 };
        (bucket.take(now, Some(0.0)), None)
    });
    assert!(tally.took < 110.0 && tally.refused < BUSY.calls / 6, "{tally:?}");
}

#[test]
fn refusals_that_ignore_the_pace_do_not_choke_the_run() {
    for (share, retry_after) in [(0.01, 1.0), (0.2, 0.0), (0.05, 0.1)] {
        let mut random = fastrand::Rng::with_seed(7);
        let refusal = Outcome::Throttled { retry_after: Some(retry_after) };
        let load = Load { concurrency: 32, ..BUSY };
        let tally = run(load, &mut |_| (if random.f64() < share { refusal } else { ANSWERED }, None));
        assert!(tally.took < 20.0, "{share}: {tally:?}");
    }
}

#[test]
fn recovers_from_a_minute_in_which_nearly_all_is_refused() {
    for retry_after in [None, Some(1.0)] {
        let mut random = fastrand::Rng::with_seed(7);
        let mut is_refused = |now| (1.0..61.0).contains(&now) && random.f64() < 0.9;
        let load = Load { calls: 5000, ..BUSY };
        let tally =
            run(load, &mut |now| (if is_refused(now) { Outcome::Throttled { retry_after } } else { ANSWERED }, None));
        assert!(tally.took < 120.0, "{tally:?}");
    }
}

#[test]
fn no_call_goes_before_retry_after() {
    let (mut bucket, mut quiet) = (Bucket::new(40.0, 40.0), Vec::new());
    run(BUSY, &mut |now| {
        assert!(!quiet.iter().any(|refused| (refused + BUSY.round_trip + 1e-9..refused + 3.0).contains(&now)));
        let outcome = bucket.take(now, Some(3.0));
        quiet.extend(matches!(outcome, Outcome::Throttled { .. }).then_some(now));
        (outcome, None)
    });
    assert!(!quiet.is_empty());
}

#[test]
fn an_outage_of_minutes_is_waited_out_with_few_probes() {
    let mut item = 0;
    for unreachable in [true, false] {
        let tally = run(Load { concurrency: 32, ..BUSY }, &mut |now| {
            item += 1;
            let fault = if unreachable { Outcome::Unreachable } else { Outcome::Failed { item, retry_after: None } };
            (if (1.0..600.0).contains(&now) { fault } else { ANSWERED }, None)
        });
        assert_eq!(tally.news, [News::Down, News::Back]);
        assert!(tally.took < 615.0 && tally.refused < 120, "{tally:?}");
    }
}

#[test]
fn the_operator_is_called_when_waiting_is_of_no_use() {
    let throttled = |retry_after| Outcome::Throttled { retry_after };
    for (fault, earliest, latest) in [
        (Outcome::Unreachable, 900.0, 915.0),
        (throttled(None), 860.0, 915.0),
        (throttled(Some(1.0)), 860.0, 915.0),
        (throttled(Some(7200.0)), 1.0, 2.0),
    ] {
        let load = Load { concurrency: 32, ..BUSY };
        let tally = run(load, &mut |now| (if now < 1.0 { ANSWERED } else { fault }, None));
        assert!(matches!(tally.news.last(), Some(News::GiveUp { .. })), "{fault:?}");
        assert!((earliest..latest).contains(&tally.took), "{fault:?}: {tally:?}");
    }
}

#[test]
fn items_that_fail_while_others_are_answered_are_no_outage() {
    let mut limiter = Limiter::new(1);
    let mut call = |outcome| {
        let ticket = limiter.admit(0.0, TOKENS).unwrap();
        assert_eq!(limiter.report(0.0, &ticket, outcome), None);
        limiter.release();
    };
    for item in 1..50 {
        call(Outcome::Failed { item, retry_after: None });
        call(ANSWERED);
    }
    // Their second and third attempts come when nothing else is left.
    (1..50).chain(1..50).for_each(|item| call(Outcome::Failed { item, retry_after: None }));
}

#[test]
fn a_lack_of_descriptors_lowers_the_calls_under_way() {
    let mut limiter = Limiter::new(1000);
    let tickets: Vec<_> = (0..100).map(|_| limiter.admit(0.0, TOKENS).unwrap()).collect();
    assert_eq!(limiter.report(0.0, &tickets[99], Outcome::NoSockets), None);
    (0..25).for_each(|_| limiter.release());
    assert_eq!(limiter.admit(1.0, TOKENS).unwrap_err(), Wait::ForACall);
    limiter.release();
    assert!(limiter.admit(1.0, TOKENS).is_ok());
}
