//! The driver: it performs each step that the core asks for, and appends what happened.
//!
//! Whatever is known is committed before anything else is asked of a model or a tool. So a kill loses only what was in
//! flight, and no call leaves on the strength of something that the log does not have.

use std::{future::Future, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use goppi_core::{
    Ending, Event, Millis, Read, Reason, State, Step, Task, ToolFault, ToolReply,
    ledger::{Consult, Dispatch, Probe, Then, Verdict},
    millis, next,
};

use crate::{
    Error,
    model::{Answer, ModelError},
    store::{Commit, Pause, Record},
    tools::Request,
};

const CHECK_PAUSE: Duration = Duration::from_millis(250);

/// Everything outside the core: the clock, the store, the model and the tools.
pub(crate) trait World: Sync {
    /// What it keeps between an item's model calls. A new one is made whenever the conversation is replaced.
    type Conversation: Default + Send;

    fn now(&self) -> Millis;

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send;

    /// Whether nothing more is to be begun.
    fn is_stopping(&self) -> bool;

    /// Completes when a stop has waited long enough for model calls and reads.
    fn cut_off(&self) -> impl Future<Output = ()> + Send;

    /// Gives the item's new sequence number, and the verdict on the commit's consult.
    fn commit(&self, commit: Commit) -> impl Future<Output = Result<(i64, Option<Verdict>), Error>> + Send;

    fn ask(
        &self,
        conversation: &mut Self::Conversation,
        state: &State,
        time_left: Duration,
    ) -> impl Future<Output = Result<Answer, ModelError>> + Send;

    /// Makes one call. An error means that it never left, and that the operator must act.
    fn call(&self, request: Request<'_>) -> impl Future<Output = Result<Result<ToolReply, ToolFault>, Error>> + Send;

    /// Is shown each event, with the state before it.
    fn observe(&self, task: &Task, state: &State, event: &Event);
}

/// Why the driver let go of an item.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Finished,
    Paused(Pause),
    Stopped,
}

/// One item being driven.
pub(crate) struct Drive<'w, W: World> {
    world: &'w W,
    task: Arc<Task>,
    pub state: State,
    seq: i64,
    /// Applied to `state`, and not yet handed to the store.
    uncommitted: Vec<Record>,
    conversation: W::Conversation,
}

impl<'w, W: World> Drive<'w, W> {
    pub fn new(world: &'w W, task: Arc<Task>, state: State, seq: i64) -> Self {
        Self { world, task, state, seq, uncommitted: Vec::new(), conversation: W::Conversation::default() }
    }

    /// Takes steps until the item finishes, waits or is stopped. What happened is committed even after an error.
    pub async fn run(&mut self) -> Result<Exit, Error> {
        let exit = self.steps().await;
        self.flush().await?;
        exit
    }

    async fn steps(&mut self) -> Result<Exit, Error> {
        loop {
            match next(&self.state, &self.task, self.world.now()) {
                Step::Done => return Ok(Exit::Finished),
                Step::WaitUntil(time) => return Ok(Exit::Paused(Pause::Until(time))),
                Step::Record(events) => self.record(events)?,
                Step::Consult(consult) => {
                    if let Some(exit) = self.consult(consult).await? {
                        return Ok(exit);
                    }
                }
                Step::Ask { .. } | Step::Read(_) if self.world.is_stopping() => return Ok(Exit::Stopped),
                Step::Ask { time_left } => self.ask(time_left).await?,
                Step::Read(reads) => self.read(&reads).await?,
            }
        }
    }

    async fn ask(&mut self, time_left: Duration) -> Result<(), Error> {
        self.flush().await?;
        let asked = tokio::select! {
            biased;
            asked = self.world.ask(&mut self.conversation, &self.state, time_left) => asked,
            () = self.world.cut_off() => return Ok(()),
        };
        let (ending, retry_after) = match asked {
            Ok(Answer { reply, took, throttled }) => {
                return self.record([Event::Replied { reply, ms: millis(took), throttled_ms: millis(throttled) }]);
            }
            Err(ModelError::Transient { message, retry_after }) => {
                (Ending::new(Reason::ProviderError, message), retry_after)
            }
            Err(ModelError::TimedOut) => (self.task.timed_out(), None),
            Err(ModelError::Overflow { message }) => (Ending::new(Reason::ContextOverflow, message), None),
            Err(ModelError::Rejected { message }) => (Ending::new(Reason::RequestRejected, message), None),
            Err(operator @ ModelError::Operator { .. }) => return Err(operator.into()),
        };
        self.record([self.state.end_attempt(&self.task, ending, self.world.now(), retry_after)])
    }

    async fn read(&mut self, reads: &[Read]) -> Result<(), Error> {
        self.flush().await?;
        let mut running: FuturesUnordered<_> = reads.iter().map(|read| perform(self.world, read)).collect();
        let mut halted = Ok(());
        loop {
            let outcome = tokio::select! {
                biased;
                outcome = running.next() => outcome,
                () = self.world.cut_off() => None,
            };
            match outcome {
                None => return halted,
                Some(Err(error)) => halted = Err(error),
                Some(Ok(event)) => self.record([event])?,
            }
            if !running.is_empty() {
                self.flush().await?;
            }
        }
    }

    async fn consult(&mut self, mut consult: Consult) -> Result<Option<Exit>, Error> {
        loop {
            let Some(Verdict { events, then }) = self.commit(Some(consult)).await? else { return Ok(None) };
            let now = self.world.now();
            events.into_iter().for_each(|event| self.apply(now, event));
            match then {
                Then::Continue => return Ok(None),
                Then::Wait { until, .. } => return Ok(Some(Exit::Paused(Pause::OnLedger(until)))),
                Then::Send(dispatch) => return self.send(*dispatch).await,
                Then::Check(_) if self.world.is_stopping() => return Ok(Some(Exit::Stopped)),
                Then::Check(probe) => consult = self.check(*probe).await?,
            }
        }
    }

    /// A stop does not cut a write off, which would leave it in doubt.
    async fn send(&mut self, dispatch: Dispatch) -> Result<Option<Exit>, Error> {
        if self.world.is_stopping() {
            self.record([dispatch.not_sent("the run was stopping".into())])?;
            return Ok(Some(Exit::Stopped));
        }
        let request = Request {
            target: &dispatch.call.target,
            args: &dispatch.call.args,
            timeout: dispatch.timeout,
            is_write: true,
        };
        match timed(self.world, request).await {
            Ok((result, ms)) => {
                let events = dispatch.outcome(result, ms, (&self.state, &self.task), self.world.now());
                self.record(events).map(|()| None)
            }
            Err(error) => self.record([dispatch.not_sent(error.to_string())]).and(Err(error)),
        }
    }

    async fn check(&mut self, probe: Probe) -> Result<Consult, Error> {
        let request =
            Request { target: &probe.call.target, args: &probe.call.args, timeout: probe.timeout, is_write: false };
        let mut result = self.world.call(request).await?;
        for tries in 1..probe.tool_attempts() {
            if result.is_ok() {
                break;
            }
            self.world.sleep(CHECK_PAUSE * tries.min(20)).await;
            result = self.world.call(request).await?;
        }
        Ok(probe.outcome(result))
    }

    fn record(&mut self, events: impl IntoIterator<Item = Event>) -> Result<(), Error> {
        let now = self.world.now();
        for event in events {
            self.uncommitted.push(Record::new(now, &event)?);
            self.apply(now, event);
        }
        Ok(())
    }

    fn apply(&mut self, at: Millis, event: Event) {
        self.world.observe(&self.task, &self.state, &event);
        if matches!(event, Event::Started { .. }) {
            self.conversation = W::Conversation::default();
        }
        self.state.apply(at, event);
    }

    async fn flush(&mut self) -> Result<(), Error> {
        if self.uncommitted.is_empty() { Ok(()) } else { self.commit(None).await.map(drop) }
    }

    async fn commit(&mut self, consult: Option<Consult>) -> Result<Option<Verdict>, Error> {
        let commit =
            Commit { item: self.task.item, seq: self.seq, records: std::mem::take(&mut self.uncommitted), consult };
        let (seq, verdict) = self.world.commit(commit).await?;
        self.seq = seq;
        Ok(verdict)
    }
}

async fn perform(world: &impl World, read: &Read) -> Result<Event, Error> {
    if !read.pause.is_zero() {
        world.sleep(read.pause).await;
    }
    let request = Request { target: &read.target, args: &read.args, timeout: read.timeout, is_write: false };
    timed(world, request).await.map(|(result, ms)| read.outcome(result, ms))
}

async fn timed(world: &impl World, request: Request<'_>) -> Result<(Result<ToolReply, ToolFault>, Millis), Error> {
    let began = world.now();
    let result = world.call(request).await?;
    // Anything past the timeout was spent queued behind the server's rate, or with the machine asleep.
    Ok((result, (world.now() - began).clamp(0, millis(request.timeout))))
}
