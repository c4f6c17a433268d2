//! Learns a provider's rate from its refusals alone.
//!
//! A cycle runs from one refusal to the next. At both ends the provider's allowance was empty, so the calls admitted
//! in between, per second, are a floor on its rate, and the pace that was refused is a ceiling. The next cycle starts
//! between the two, levels off at the ceiling and then climbs ever faster in case the limit has lifted, much as
//! TCP's CUBIC does. The more a refusal costs, the slower that curve.

use super::limiter::Ticket;

/// The pause after a refusal that names none. It doubles while nothing is admitted.
const DEFAULT_PAUSE: f64 = 0.25;
const MIN_PAUSE: f64 = 0.01;
const MAX_OWN_PAUSE: f64 = 30.0;
/// The lowest pace, in calls a second, from which a search starts.
const MIN_SEARCH_PACE: f64 = 10.0;
/// Timers fire late. A call that is due may make up this much of the delay.
const CATCH_UP: f64 = 0.01;
/// Far above what one process can send, so pacing ends here.
const UNLIMITED: f64 = 100_000.0;
/// However long the pauses, a limit that has lifted is found within a few minutes.
const MAX_SCALE: f64 = 120.0;
/// How many seconds it takes for an old floor to count half.
const PROOF_HALF_LIFE: f64 = 120.0;

#[derive(Debug, Default)]
pub(super) struct Rate {
    curve: Option<Curve>,
    next_at: f64,
    cycle: Cycle,
    /// The calls admitted before the first refusal, and how long they took: a measure of the provider's allowance.
    first_burst: (f64, f64),
    /// How many cycles in a row admitted nothing.
    barren: i32,
    proven: Proven,
}

#[derive(Debug, Default)]
struct Cycle {
    first_ticket: u64,
    began: Option<f64>,
    sent: f64,
    refused: f64,
    /// When the first refused call went out, and the pause that followed.
    ended: Option<(f64, f64)>,
}

/// The highest floor so far. Without it, refusals that come whatever the pace would drive the pace to nothing.
#[derive(Debug, Default)]
struct Proven {
    pace: f64,
    /// Sums that favour recent cycles.
    sent: f64,
    refused: f64,
}

impl Proven {
    fn update(&mut self, cycle: &Cycle, span: f64) -> f64 {
        (self.sent, self.refused) = (self.sent * 0.95 + cycle.sent, self.refused * 0.95 + cycle.refused);
        let limit_has_dropped = self.refused > 0.4 * self.sent;
        self.pace *= if limit_has_dropped { 0.8 } else { (-span / PROOF_HALF_LIFE).exp2() };
        // Up to one of the calls may have been saved up before the cycle began.
        self.pace = self.pace.max((cycle.sent - cycle.refused - 1.0) / span);
        self.pace
    }
}

/// The pace over time, in calls a second.
#[derive(Debug, Clone, Copy)]
enum Curve {
    /// No ceiling is known: double every `step` seconds.
    Search { start: f64, from: f64, step: f64 },
    /// Flat at `ceiling` at the time `level_at`, and twice as high a third of `scale` seconds later.
    Cubic { ceiling: f64, level_at: f64, scale: f64 },
}

impl Curve {
    fn pace(self, now: f64) -> f64 {
        match self {
            Self::Search { start, from, step } => from * ((now - start) / step).exp2(),
            Self::Cubic { ceiling, level_at, scale } => {
                let x = (now - level_at) / scale;
                ceiling * (1.0 + if x < 0.0 { x.powi(3) } else { (3.0 * x).powi(5) })
            }
        }
    }

    fn delayed(mut self, by: f64) -> Self {
        let (Self::Search { start: time, .. } | Self::Cubic { level_at: time, .. }) = &mut self;
        *time += by;
        self
    }
}

impl Rate {
    pub fn ready_at(&self) -> f64 {
        self.next_at
    }

    pub fn send(&mut self, ticket: &Ticket) {
        let now = ticket.sent_at;
        // A cycle is judged only now, when the refusals of the calls that were under way have come in.
        if let Some((ended, pause)) = self.cycle.ended {
            self.curve = self.next_curve(now, ended, pause);
            self.cycle = Cycle { first_ticket: ticket.number, began: Some(ended), ..Cycle::default() };
        }
        self.cycle.began.get_or_insert(now);
        self.cycle.sent += 1.0;
        match self.curve.map(|curve| curve.pace(now)) {
            Some(pace) if pace < UNLIMITED => self.next_at = self.next_at.max(now - CATCH_UP) + 1.0 / pace,
            _ => self.curve = None,
        }
    }

    /// Returns how long every call must now wait.
    pub fn refused(&mut self, ticket: &Ticket, retry_after: Option<f64>) -> f64 {
        let own = |first: f64| (first * 2f64.powi(self.barren)).min(MAX_OWN_PAUSE);
        let pause = retry_after.map_or(own(DEFAULT_PAUSE), |asked| asked.max(own(MIN_PAUSE)));
        if ticket.number >= self.cycle.first_ticket {
            self.cycle.refused += 1.0;
            self.cycle.ended.get_or_insert((ticket.sent_at, pause));
        }
        pause
    }

    fn next_curve(&mut self, now: f64, ended: f64, pause: f64) -> Option<Curve> {
        let Cycle { began, sent, refused, .. } = self.cycle;
        let (admitted, span) = (sent - refused, ended - began.unwrap_or(ended));
        self.barren = if admitted > 0.0 { 0 } else { (self.barren + 1).min(16) };
        let Some(curve) = self.curve else {
            // A stray refusal among many answers says nothing about the rate.
            if refused < 3.0 && refused < 0.05 * sent {
                return None;
            }
            self.first_burst = (admitted, span);
            let from = (admitted / (span + pause)).max(MIN_SEARCH_PACE.min(admitted.max(1.0) * 4.0 / pause));
            return Some(Curve::Search { start: now, from, step: pause.clamp(0.5, 4.0) });
        };
        if admitted <= 0.0 {
            return Some(curve.delayed(now - ended));
        }
        let proven = self.proven.update(&self.cycle, span);
        let ceiling = curve.pace(ended).max(proven);
        let floor = (admitted / span).max(proven).min(ceiling);
        let pace = (floor * ceiling).sqrt();
        // A pause costs nothing for as long as the provider saves up the calls that are not made.
        let saved_up = (self.first_burst.0 / pace - self.first_burst.1).max(0.0);
        let lost = (pause - saved_up).max(0.0);
        // Slow enough that pauses take a few hundredths of the time, and refusals a few hundredths of the calls.
        let scale = (15.0 * pause).max(60.0 * lost).max(100.0 / pace).min(MAX_SCALE);
        Some(Curve::Cubic { ceiling, level_at: now + scale * (1.0 - pace / ceiling).cbrt(), scale })
    }
}
