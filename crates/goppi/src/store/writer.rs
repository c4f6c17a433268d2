//! Group commit: one thread takes the operations that have queued up, and commits them as one transaction.

use std::{
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use super::{Log, STATE_DIR, Store, StoreError, sql::Access};
use crate::{Error, Options, Progress};

/// Under load, commits begin no closer together than this. Each costs about as much CPU as twenty appends.
const GROUPING: Duration = Duration::from_millis(4);
const LARGEST_GROUP: usize = 4_096;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// How often a transaction is begun anew when its connection is lost.
const MOST_REPEATS: usize = 5;

trait Operation: Send {
    /// Does its work, and keeps the result.
    fn run(&mut self, log: &mut Log<'_>) -> Result<(), StoreError>;

    /// Tells its caller how its transaction ended.
    fn reply(self: Box<Self>, committed: Result<(), StoreError>);
}

struct Call<F, T> {
    work: F,
    result: Result<T, StoreError>,
    caller: oneshot::Sender<Result<T, StoreError>>,
}

impl<F: FnMut(&mut Log<'_>) -> Result<T, StoreError> + Send, T: Send> Operation for Call<F, T> {
    fn run(&mut self, log: &mut Log<'_>) -> Result<(), StoreError> {
        self.result = (self.work)(log);
        match &self.result {
            // That is found out before anything is changed, and concerns no other item.
            Ok(_) | Err(StoreError::Overtaken(_)) => Ok(()),
            Err(error) => Err(error.clone()),
        }
    }

    fn reply(self: Box<Self>, committed: Result<(), StoreError>) {
        let _ = self.caller.send(committed.and(self.result));
    }
}

enum Message {
    Operation(Access, Box<dyn Operation>),
    Close(oneshot::Sender<Result<(), StoreError>>),
}

/// A handle to the thread that owns a driver's connection.
#[derive(Clone)]
pub(crate) struct Writer(mpsc::Sender<Message>);

impl Writer {
    pub fn spawn(store: Store, options: &Options) -> Result<Self, Error> {
        let (sender, receiver) = mpsc::channel();
        let options = options.clone();
        store.database.begin_serving(Box::new(move |notice| options.tell(Progress::Notice(notice))));
        thread::Builder::new()
            .name("goppi-store".into())
            .spawn(move || serve(store, &receiver))
            .map_err(Error::file("start a thread for", STATE_DIR.as_ref()))?;
        Ok(Self(sender))
    }

    /// Runs `work` in the next transaction, and gives its result once that is committed, so that it survives the death
    /// of this process. With `sync` it also survives a power cut. An error fails the whole transaction. If the
    /// connection is lost before the commit, `work` runs again.
    pub async fn run<T: Send + 'static>(
        &self,
        sync: bool,
        work: impl FnMut(&mut Log<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.submit(Access::writing(sync), work).await
    }

    /// As [`run`](Self::run), for work that need not hold up the writers of other processes.
    pub async fn read<T: Send + 'static>(
        &self,
        mut work: impl FnMut(&Log<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.submit(Access::Read, move |log| work(log)).await
    }

    async fn submit<T: Send + 'static>(
        &self,
        access: Access,
        work: impl FnMut(&mut Log<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (caller, receiver) = oneshot::channel();
        let call = Box::new(Call { work, result: Err(StoreError::Closed), caller });
        self.0.send(Message::Operation(access, call)).map_err(|_| StoreError::Closed)?;
        receiver.await.unwrap_or(Err(StoreError::Closed))
    }

    /// Hands back what the driver still holds, and closes the store. Gives the first failure of any transaction.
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
        let (mut operations, mut access, mut closer) = (Vec::new(), Access::Read, None);
        for message in [first].into_iter().chain(messages.try_iter().take(LARGEST_GROUP)) {
            match message {
                Message::Operation(needed, operation) => {
                    access = access.max(needed);
                    operations.push(operation);
                }
                Message::Close(sender) => closer = Some(sender),
            }
        }
        not_before = (operations.len() > 2).then(|| Instant::now() + GROUPING);
        let committed = commit(&store, access, &mut operations);
        failure = failure.or_else(|| committed.clone().err());
        operations.into_iter().for_each(|operation| operation.reply(committed.clone()));
        if let Some(closer) = closer {
            let ended = store.end_driving();
            drop(store);
            let _ = closer.send(failure.map_or(ended, Err));
            return;
        }
        if swept.elapsed() > SWEEP_EVERY {
            store.run_lock.iter().for_each(|lock| lock.keep());
            // What keeps a sweep from working fails the next transaction too, which reports it.
            let _ = store.sweep();
            swept = Instant::now();
        }
    }
}

fn commit(store: &Store, access: Access, operations: &mut [Box<dyn Operation>]) -> Result<(), StoreError> {
    let mut repeats = 0;
    loop {
        match store.transact(access, |log| operations.iter_mut().try_for_each(|operation| operation.run(log))) {
            Err(StoreError::Interrupted(_)) if repeats < MOST_REPEATS => repeats += 1,
            ended => return ended,
        }
    }
}
