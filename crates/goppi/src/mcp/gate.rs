//! Holds calls back to what a server may be asked to bear.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::ServerConfig;

/// The timer ticks in milliseconds. Making up for that much lateness lets rates above 1000/s be reached.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// On HTTP each call in flight takes a connection. A burst starts this many calls at a time, so that a quick server
/// is served over few connections.
const RAMP_CALLS: usize = 128;
/// A call that has taken this long holds no other back, so that a slow server still gets 1,280 calls a second.
const RAMP_TIME: Duration = Duration::from_millis(100);

pub(super) struct Gate {
    places: Semaphore,
    /// How many `places` there are, if the job file says.
    concurrency: Option<u32>,
    /// How many processes have the rate and the concurrency between them.
    sharers: AtomicU32,
    starting: Option<Semaphore>,
    /// The time between two starts, and the earliest next start.
    pace: Option<(Duration, Mutex<Instant>)>,
}

impl Gate {
    pub fn new(config: &ServerConfig) -> Result<Self, String> {
        let most = if config.url.is_some() { socket_share() } else { Semaphore::MAX_PERMITS };
        Ok(Self {
            places: Semaphore::new(config.concurrency.map_or(most, |wanted| wanted.min(most))),
            concurrency: config.concurrency.and_then(|wanted| wanted.min(most).try_into().ok()),
            sharers: AtomicU32::new(1),
            starting: config.url.is_some().then(|| Semaphore::new(RAMP_CALLS)),
            pace: config.call_interval()?.map(|interval| (interval, Mutex::new(Instant::now()))),
        })
    }

    #[cfg(feature = "cluster")]
    pub fn share_among(&self, processes: u32) {
        self.sharers.store(processes, Relaxed);
    }

    /// Waits for a place among the calls in flight, first come first served.
    pub async fn enter(&self) -> Option<SemaphorePermit<'_>> {
        self.places.acquire_many(self.concurrency.map_or(1, |all| all.min(self.sharers.load(Relaxed)))).await.ok()
    }

    /// Makes a call once its turn in a burst has come.
    pub async fn ramp<F: Future + Unpin>(&self, call: impl FnOnce() -> F) -> F::Output {
        let Some(starting) = &self.starting else { return call().await };
        let turn = starting.acquire().await;
        let mut call = call();
        if let Ok(output) = tokio::time::timeout(RAMP_TIME, &mut call).await {
            return output;
        }
        drop(turn);
        call.await
    }

    pub fn is_paced(&self) -> bool {
        self.pace.is_some()
    }

    /// Waits until the rate lets another call start.
    pub async fn pace(&self) {
        let Some((interval, next)) = &self.pace else { return };
        let mut next = next.lock().await;
        if *next > Instant::now() {
            tokio::time::sleep_until(*next).await;
        }
        let late = next.elapsed().saturating_sub(TIMER_SLACK);
        *next += late + interval.saturating_mul(self.sharers.load(Relaxed));
    }
}

/// How many sockets one server may hold: an eighth of the file limit, since a pool can briefly hold twice as many as
/// it has calls, and the models, the store and other servers need theirs.
pub(super) fn socket_share() -> usize {
    const MOST: usize = 16_384;
    #[cfg(unix)]
    if let Ok(limit) = rlimit::Resource::NOFILE.get_soft() {
        return usize::try_from(limit / 8).unwrap_or(MOST).clamp(4, MOST);
    }
    MOST
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::sync::Barrier;

    use super::*;

    #[tokio::test]
    async fn slow_calls_hold_no_others_back() {
        let gate = Gate::new(&toml::from_str("url = 'http://127.0.0.1'").unwrap()).unwrap();
        let all_in_flight = Barrier::new(3 * RAMP_CALLS);
        let calls = join_all((0..3 * RAMP_CALLS).map(|_| gate.ramp(|| Box::pin(all_in_flight.wait()))));
        assert!(tokio::time::timeout(Duration::from_secs(60), calls).await.is_ok());
    }
}
