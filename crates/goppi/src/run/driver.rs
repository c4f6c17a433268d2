//! The driver: it performs each step that the core asks for, and appends what happened.
//!
//! Whatever is known is committed before anything else is asked of a model or a tool. So a kill loses only what was in
//! flight, and no call leaves on the strength of something that the log does not have.

use std::{future::Future, sync::Arc, time::Duration};

use futures_util::{FutureExt as _, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use goppi_core::{
    Delegation, Ending, Event, Inquiries, Inquiry, ItemId, Millis, Read, Reason, Shortening, State, Step, Task,
    ToolFault, ToolReply, Work,
    ledger::{Consult, Dispatch, Probe, Then, Verdict},
    millis, next,
};

use opentelemetry::trace::FutureExt;

use crate::{
    Error,
    model::{Answer, ModelError},
    store::{Commit, Pause, Record},
    telemetry::Telemetry,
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

    /// The item in which a sub-agent works on a call of `parent`, with its state and sequence number.
    fn child(
        &self,
        parent: &Task,
        turn: Turn,
        delegation: &Delegation,
    ) -> impl Future<Output = Result<(ItemId, State, i64), Error>> + Send;

    /// How many tokens the task's model takes, if that is known.
    fn window(&self, task: &Task, state: &State) -> Option<u64>;

    /// Asks the task's model, or gives `None` if a stop came first. An error means that the operator must act.
    fn ask(
        &self,
        conversation: &mut Self::Conversation,
        question: Question<'_>,
    ) -> impl Future<Output = Result<Option<Result<Answer, ModelError>>, Error>> + Send;

    /// Makes one call. An error means that it never left, and that the operator must act.
    fn call(&self, request: Request<'_>) -> impl Future<Output = Result<Result<ToolReply, ToolFault>, Error>> + Send;

    /// Where spans and metrics go, if anywhere.
    fn telemetry(&self) -> Option<&Telemetry> {
        None
    }

    /// As [`call`](Self::call), for a call whose server may ask for input.
    fn call_for(
        &self,
        request: Request<'_>,
        _: Caller<'_>,
    ) -> impl Future<Output = Result<Result<ToolReply, ToolFault>, Error>> + Send {
        self.call(request)
    }

    /// Is shown each event, with the state before it.
    fn observe(&self, task: &Task, state: &State, event: &Event);
}

/// A driver's right to go on with its item.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Turn {
    /// The item's sequence number. Once the store has another, the item is somebody else's.
    pub seq: i64,
    /// No later than the store last had that number.
    pub confirmed_at: Millis,
}

/// What a model is to be asked.
#[derive(Clone, Copy)]
pub(crate) struct Question<'a> {
    pub task: &'a Task,
    pub turn: Turn,
    pub state: &'a State,
    pub time_left: Duration,
    /// If set, the model is asked for a summary of this, not for the conversation's next reply.
    pub to_sum_up: Option<&'a str>,
}

/// Whose a call is.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub task: &'a Task,
    pub turn: Turn,
    /// The item's open call. Without one, nothing could take the call up again.
    pub call: Option<u32>,
    pub inquiries: &'a Inquiries,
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
    pub turn: Turn,
    /// Applied to `state`, and not yet handed to the store.
    uncommitted: Vec<Record>,
    conversation: W::Conversation,
}

impl<'w, W: World> Drive<'w, W> {
    pub fn new(world: &'w W, task: Arc<Task>, state: State, seq: i64) -> Self {
        let turn = Turn { seq, confirmed_at: 0 };
        Self { world, task, state, turn, uncommitted: Vec::new(), conversation: W::Conversation::default() }
    }

    /// Takes steps until the item finishes, waits or is stopped. What happened is committed even after an error.
    pub async fn run(&mut self) -> Result<Exit, Error> {
        let span = self.world.telemetry().map(|telemetry| telemetry.agent(&self.task));
        let exit = self.steps().with_context(span.unwrap_or_default()).await;
        self.flush().await?;
        exit
    }

    async fn steps(&mut self) -> Result<Exit, Error> {
        loop {
            match next(&self.state, &self.task, self.world.now(), self.world.window(&self.task, &self.state)) {
                Step::Done => return Ok(Exit::Finished),
                Step::WaitUntil(time) => return Ok(Exit::Paused(Pause::Until(time))),
                Step::WaitForInput => return Ok(Exit::Paused(Pause::OnLedger(None))),
                Step::Record(events) => self.record(events)?,
                Step::Consult(consult) => {
                    // Boxed, so that an item that waits for its model does not carry room for a write.
                    if let Some(exit) = Box::pin(self.consult(consult)).await? {
                        return Ok(exit);
                    }
                }
                _ if self.world.is_stopping() => return Ok(Exit::Stopped),
                Step::Ask { time_left } => self.ask(time_left, None).await?,
                Step::Summarize { record, time_left } => self.ask(time_left, Some(&record)).await?,
                Step::Work(work) => {
                    if let Some(exit) = self.work(&work).await? {
                        return Ok(exit);
                    }
                }
            }
        }
    }

    async fn ask(&mut self, time_left: Duration, to_sum_up: Option<&str>) -> Result<(), Error> {
        self.flush().await?;
        let question = Question { task: &self.task, turn: self.turn, state: &self.state, time_left, to_sum_up };
        let asked = tokio::select! {
            biased;
            asked = self.world.ask(&mut self.conversation, question) => asked?,
            () = self.world.cut_off() => None,
        };
        let now = self.world.now();
        let end = |ending, retry_after| self.state.end_attempt(&self.task, ending, now, retry_after);
        let event = match asked {
            None => return Ok(()),
            Some(Ok(Answer { reply, took, .. })) if to_sum_up.is_some() => {
                Event::Shortened(Shortening::Summary { reply, ms: millis(took) })
            }
            Some(Ok(Answer { reply, took, throttled })) => {
                Event::Replied { reply, ms: millis(took), throttled_ms: millis(throttled) }
            }
            Some(Err(ModelError::Transient { message, retry_after, .. })) => {
                end(Ending::new(Reason::ProviderError, message), retry_after)
            }
            Some(Err(ModelError::TimedOut)) => end(self.task.timed_out(), None),
            Some(Err(ModelError::Overflow { message })) if to_sum_up.is_some() => {
                end(Ending::new(Reason::ContextOverflow, message), None)
            }
            Some(Err(ModelError::Overflow { message })) => {
                Event::Overflowed { tokens: self.state.tokens(&self.task), message }
            }
            Some(Err(ModelError::Rejected { message })) => end(Ending::new(Reason::RequestRejected, message), None),
            Some(Err(operator @ ModelError::Operator { .. })) => return Err(operator.into()),
        };
        self.record([event])
    }

    /// If a sub-agent has to wait, the others go as far as they can, and then the item waits with it.
    async fn work(&mut self, work: &[Work]) -> Result<Option<Exit>, Error> {
        self.flush().await?;
        let (task, turn) = (Arc::clone(&self.task), self.turn);
        let mut running = FuturesUnordered::new();
        for work in work {
            let performing = match work {
                Work::Read(wanted) => read(self.world, &task, turn, wanted).left_future(),
                Work::Delegate(delegation) => {
                    // Found before any outcome moves this item's sequence number on.
                    let child = self.world.child(&task, turn, delegation).await?;
                    delegate(self.world, &task, delegation, child).right_future()
                }
            };
            running.push(performing);
        }
        let (mut pause, mut halted) = (None, Ok(()));
        while let Some(outcome) = running.next().await {
            match outcome {
                Ok(Performed::Event(event)) => self.record([*event])?,
                Ok(Performed::Asked(inquiries)) => {
                    self.record(inquiries.into_iter().map(Box::new).map(Event::Asked))?
                }
                Ok(Performed::Paused(until)) => pause = Some(pause.map_or(until, |other: Pause| other.and(until))),
                Ok(Performed::Stopped) => {}
                Err(error) => halted = Err(error),
            }
            if !running.is_empty() {
                self.flush().await?;
            }
        }
        halted.map(|()| pause.filter(|_| !self.world.is_stopping()).map(Exit::Paused))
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
        let continued = dispatch.answers.filter(|_| dispatch.continues);
        let inquiries = &continued.map(|call| self.state.inquiries(call)).unwrap_or_default();
        match timed(
            self.world,
            request,
            Caller { task: &self.task, turn: self.turn, call: dispatch.answers, inquiries },
        )
        .await
        {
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
            self.uncommitted.push(Record::after(&self.state, now, &event)?);
            self.apply(now, event);
        }
        Ok(())
    }

    fn apply(&mut self, at: Millis, event: Event) {
        self.world.observe(&self.task, &self.state, &event);
        self.world.telemetry().into_iter().for_each(|telemetry| telemetry.observe(&self.task, &self.state, &event));
        if matches!(event, Event::Started { .. } | Event::Shortened(_)) {
            self.conversation = W::Conversation::default();
        }
        self.state.apply(at, event);
    }

    async fn flush(&mut self) -> Result<(), Error> {
        if self.uncommitted.is_empty() { Ok(()) } else { self.commit(None).await.map(drop) }
    }

    async fn commit(&mut self, consult: Option<Consult>) -> Result<Option<Verdict>, Error> {
        let commit = Commit {
            item: self.task.item,
            seq: self.turn.seq,
            records: std::mem::take(&mut self.uncommitted),
            consult,
        };
        let confirmed_at = self.world.now();
        let (seq, verdict) = self.world.commit(commit).await?;
        self.turn = Turn { seq, confirmed_at };
        Ok(verdict)
    }
}

enum Performed {
    Event(Box<Event>),
    Asked(Vec<Inquiry>),
    Paused(Pause),
    Stopped,
}

async fn read(world: &impl World, task: &Task, turn: Turn, read: &Read) -> Result<Performed, Error> {
    let reading = async {
        if !read.pause.is_zero() {
            world.sleep(read.pause).await;
        }
        let request = Request { target: &read.target, args: &read.args, timeout: read.timeout, is_write: false };
        timed(world, request, Caller { task, turn, call: Some(read.call), inquiries: &read.inquiries }).await
    };
    tokio::select! {
        biased;
        result = reading => result.map(|(result, ms)| match result {
            Err(ToolFault::Asks(inquiries)) => Performed::Asked(inquiries),
            result => Performed::Event(Box::new(read.outcome(result, ms))),
        }),
        () = world.cut_off() => Ok(Performed::Stopped),
    }
}

/// A sub-agent is driven by this same driver, within its parent's turn.
fn delegate<'a>(
    world: &'a impl World,
    parent: &'a Task,
    delegation: &'a Delegation,
    (item, state, seq): (ItemId, State, i64),
) -> BoxFuture<'a, Result<Performed, Error>> {
    Box::pin(async move {
        let mut child = Drive::new(world, Arc::new(delegation.task(parent, item)), state, seq);
        Ok(match (child.run().await?, delegation.outcome(&child.state)) {
            (_, Some(event)) => Performed::Event(Box::new(event)),
            (Exit::Paused(pause), None) => Performed::Paused(pause),
            (_, None) => Performed::Stopped,
        })
    })
}

async fn timed(
    world: &impl World,
    request: Request<'_>,
    caller: Caller<'_>,
) -> Result<(Result<ToolReply, ToolFault>, Millis), Error> {
    let began = world.now();
    let traced = world.telemetry().map(|telemetry| (telemetry, telemetry.tool_call(request)));
    let span = traced.as_ref().map(|(_, call)| call.context.clone()).unwrap_or_default();
    let result = world.call_for(request, caller).with_context(span).await;
    traced.into_iter().for_each(|(telemetry, call)| telemetry.tool_ended(call, result.as_ref().ok()));
    // Anything past the timeout was spent queued behind the server's rate, or with the machine asleep. No time at
    // all would read as a call that never reached its tool.
    Ok((result?, (world.now() - began).min(millis(request.timeout)).max(1)))
}
