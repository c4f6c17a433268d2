//! Group commit: one thread takes the operations that have queued up, and commits them as one transaction.

use std::{
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use super::{Log, Store, StoreError};
use crate::Error;

/// Under load, commits begin no closer together than this. Each costs about as much CPU as twenty appends.
const GROUPING: Duration = Duration::from_millis(4);
const LARGEST_GROUP: usize = 4_096;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// Tells an operation's caller how its transaction ended.
type Reply = Box<dyn FnOnce(Result<(), StoreError>) + Send>;

/// Does its work and adds its reply to those of the transaction.
type Operation = Box<dyn FnOnce(&mut Log<'_>, &mut Vec<Reply>) -> Result<(), StoreError> + Send>;

enum Message {
    Operation { sync: bool, run: Operation },
    Close(oneshot::Sender<Result<(), StoreError>>),
}

/// A handle to the thread that owns a driver's connection.
#[derive(Clone)]
pub(crate) struct Writer(mpsc::Sender<Message>);

impl Writer {
    pub fn spawn(store: Store) -> Result<Self, Error> {
        let (sender, receiver) = mpsc::channel();
        let dir = store.dir.clone();
        thread::Builder::new()
            .name("goppi-store".into())
            .spawn(move || serve(store, &receiver))
            .map_err(Error::file("start a thread for", &dir))?;
        Ok(Self(sender))
    }

    /// Runs `operation` in the next transaction, and gives its result once that is committed, so that it survives the
    /// death of this process. With `sync` it also survives a power cut. An error fails the whole transaction;
    /// its callers may only be told that the store is closed, and [`close`](Self::close) gives the cause.
    pub async fn run<T: Send + 'static>(
        &self,
        sync: bool,
        operation: impl FnOnce(&mut Log<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (sender, receiver) = oneshot::channel();
        let run = Box::new(move |log: &mut Log<'_>, replies: &mut Vec<Reply>| {
            let value = operation(log)?;
            replies.push(Box::new(move |committed| drop(sender.send(committed.map(|()| value)))));
            Ok(())
        });
        self.0.send(Message::Operation { sync, run }).map_err(|_| StoreError::Closed)?;
        receiver.await.unwrap_or(Err(StoreError::Closed))
    }

    /// Hands back what the driver still holds, and closes the store.
    pub async fn close(&self) -> Result<(), StoreError> {
        let (sender, receiver) = oneshot::channel();
        self.0.send(Message::Close(sender)).map_err(|_| StoreError::Closed)?;
        receiver.await.unwrap_or(Err(StoreError::Closed))
    }
}

fn serve(mut store: Store, messages: &mpsc::Receiver<Message>) {
    let (mut swept, mut not_before) = (Instant::now(), None::<Instant>);
    let mut failure = None;
    while let Ok(first) = messages.recv() {
        if let Some(pause) = not_before.and_then(|time| time.checked_duration_since(Instant::now())) {
            thread::sleep(pause);
        }
        let (mut operations, mut needs_sync, mut closer) = (Vec::new(), false, None);
        for message in [first].into_iter().chain(messages.try_iter().take(LARGEST_GROUP)) {
            match message {
                Message::Operation { sync, run } => {
                    needs_sync |= sync;
                    operations.push(run);
                }
                Message::Close(sender) => closer = Some(sender),
            }
        }
        not_before = (operations.len() > 2).then(|| Instant::now() + GROUPING);
        let mut replies = Vec::with_capacity(operations.len());
        let committed =
            store.write(needs_sync, |log| operations.into_iter().try_for_each(|run| run(log, &mut replies)));
        failure = failure.or_else(|| committed.clone().err());
        replies.into_iter().for_each(|reply| reply(committed.clone()));
        if let Some(closer) = closer {
            let ended = store.end_driving();
            drop(store);
            let _ = closer.send(failure.map_or(ended, Err));
            return;
        }
        if swept.elapsed() > SWEEP_EVERY {
            // What keeps a sweep from working fails the next transaction too, which reports it.
            let _ = store.sweep();
            swept = Instant::now();
        }
    }
}
