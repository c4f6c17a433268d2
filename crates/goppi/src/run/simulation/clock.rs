//! Virtual time, and the executor that moves it on one timer at a time.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::future::LocalBoxFuture;
use goppi_core::Millis;

/// When a timer fires, and its number, which breaks ties.
type Slot = (Millis, u64);

#[derive(Default)]
pub struct Clock(Mutex<Timers>);

#[derive(Default)]
struct Timers {
    now: Millis,
    issued: u64,
    waiting: BTreeMap<Slot, Waker>,
}

/// Takes a timer back when its sleeper is dropped.
struct Timer<'c>(&'c Clock, Slot);

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.0.0.lock().unwrap().waiting.remove(&self.1);
    }
}

impl Clock {
    pub fn now(&self) -> Millis {
        self.0.lock().unwrap().now
    }

    /// Always yields, even for no time at all.
    pub async fn sleep(&self, ms: Millis) {
        let timer = {
            let mut timers = self.0.lock().unwrap();
            timers.issued += 1;
            Timer(self, (timers.now + ms, timers.issued))
        };
        let mut is_set = false;
        poll_fn(|context| {
            let waiting = &mut self.0.lock().unwrap().waiting;
            if std::mem::replace(&mut is_set, true) && !waiting.contains_key(&timer.1) {
                return Poll::Ready(());
            }
            waiting.insert(timer.1, context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// Lets time pass while nothing runs.
    pub fn skip(&self, ms: Millis) {
        self.0.lock().unwrap().now += ms;
    }

    /// Fires the earliest timer, if there is one.
    pub fn tick(&self) -> bool {
        let mut timers = self.0.lock().unwrap();
        let Some(((at, _), waker)) = timers.waiting.pop_first() else { return false };
        timers.now = timers.now.max(at);
        waker.wake();
        true
    }
}

/// Futures that run side by side, each with a label. Dropping one is its death at the await where it stands.
pub struct Executor<'f, L, T> {
    pub tasks: Vec<(L, LocalBoxFuture<'f, T>)>,
    woken: Arc<Woken>,
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl<L, T> Executor<'_, L, T> {
    pub fn new() -> Self {
        Self { tasks: Vec::new(), woken: Arc::default() }
    }

    /// Polls until every task waits for a timer, and gives those that ended.
    pub fn settle(&mut self) -> Vec<(L, T)> {
        let (waker, mut ended) = (Waker::from(Arc::clone(&self.woken)), Vec::new());
        loop {
            self.woken.0.store(false, Ordering::Relaxed);
            for (label, mut future) in std::mem::take(&mut self.tasks) {
                match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                    Poll::Ready(output) => ended.push((label, output)),
                    Poll::Pending => self.tasks.push((label, future)),
                }
            }
            if !self.woken.0.load(Ordering::Relaxed) {
                return ended;
            }
        }
    }
}
