//! A simulated goppi process: the [`World`] of the real driver, and the scheduler's dealings with the real queue.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use goppi_core::{
    Agent, Call, Delegation, Event, ItemId, Millis, Reply, State, Stop, Task, ToolFault, ToolReply, Usage,
    expr::Scope,
    ledger::{Verdict, WriteRule},
    millis,
};
use serde_json::{Value, value::RawValue};
use tokio_util::sync::CancellationToken;

use super::{clock::Clock, stage::Stage};
use crate::{
    Error,
    model::{Answer, ModelError},
    run::driver::{Drive, Exit, Question, Turn, World},
    store::{Commit, ItemRow, Queue},
    tools::Request,
};

const TICK: Millis = 400;
/// Longer than a driver takes here from a write's intent to its send.
const CLEARED_FOR: Millis = 5;
const GRACE: Millis = 10;

pub type Committed = Result<(i64, Option<Verdict>), Error>;
pub type Served = Result<Result<ToolReply, ToolFault>, Error>;

/// The model, the tools and the judge of one kind of schedule. Each method takes no virtual time.
pub trait Scene: Send {
    fn stage(&mut self) -> &mut Stage;

    fn commit(&mut self, driver: i64, commit: Commit) -> Committed;

    /// The driver is about to act on `verdict`.
    fn deliver(&mut self, _verdict: &Verdict) {}

    fn reply(&mut self, task: &Task, state: &State) -> Result<Reply, ModelError>;

    /// How long the call takes, and how it ends.
    fn serve(&mut self, request: Request<'_>) -> (Millis, Served);

    fn observe(&mut self, _task: &Task, _state: &State, _event: &Event) {}

    /// The user is told that the item completed.
    fn acknowledge(&mut self, _item: ItemId) {}

    /// Nothing that `driver` may take can move. Gives whether it stays, as with `--wait`.
    fn stall(&mut self, _driver: i64) -> bool {
        false
    }
}

/// A compiled job file.
#[derive(Clone)]
pub struct Rules {
    pub agent: Arc<Agent>,
    pub writes: Arc<[Arc<WriteRule>]>,
    pub concurrency: usize,
}

pub struct Process<'s, S> {
    scene: &'s Mutex<S>,
    clock: Arc<Clock>,
    rules: Rules,
    began: Millis,
    pub driver: i64,
    pub stop: CancellationToken,
}

pub fn reply(text: &str, calls: impl IntoIterator<Item = (String, Value)>, stop: Stop) -> Reply {
    let call = |(index, (name, args)): (usize, (String, Value))| Call {
        id: format!("call-{index}"),
        name,
        args: args.to_string(),
    };
    Reply {
        model: "scripted".into(),
        raw: RawValue::NULL.to_owned(),
        text: text.into(),
        calls: calls.into_iter().enumerate().map(call).collect(),
        stop,
        usage: Usage::default(),
        cost_usd: Some(0.0),
    }
}

impl<'s, S: Scene> Process<'s, S> {
    pub fn begin(scene: &'s Mutex<S>, rules: &Rules) -> Self {
        let mut locked = scene.lock().unwrap();
        let stage = locked.stage();
        let (driver, clock, began) = (stage.begin_driving(), Arc::clone(&stage.clock), stage.now());
        Self { scene, clock, rules: rules.clone(), began, driver, stop: CancellationToken::new() }
    }

    fn scene(&self) -> MutexGuard<'s, S> {
        self.scene.lock().unwrap()
    }

    /// A moment in which anything else can happen, a crash included.
    async fn pause(&self, longest: Millis) {
        let ms = self.scene().stage().rng.i64(0..=longest);
        self.clock.sleep(ms).await;
    }

    /// Drives the queue's items until none can move, as `scheduler::work` does.
    pub async fn work(self, mut queue: Queue) -> Result<(), Error> {
        let (mut carried, mut result) = (FuturesUnordered::new(), Ok(()));
        while !self.stop.is_cancelled() {
            let free = self.rules.concurrency - carried.len();
            self.scene().stage().sweep();
            let (taken, next_wake) = self.scene().stage().write(Some(self.driver), |log| {
                Ok::<_, Error>((log.take(&mut queue, free)?, log.next_wake(&queue)?))
            })?;
            if carried.is_empty() && taken.is_empty() && next_wake.is_none() && !self.stays(&queue)? {
                break;
            }
            let until_wake = next_wake.filter(|_| taken.len() < free).map_or(TICK, |at| at - self.clock.now());
            for taken in taken {
                let mut state = State::default();
                taken.events.iter().for_each(|stored| state.apply(stored.at, stored.event().unwrap()));
                carried.push(self.carry(taken.row, taken.input, state));
            }
            tokio::select! {
                biased;
                Some(ended) = carried.next() => result = result.and(ended),
                () = self.clock.sleep(until_wake.clamp(1, TICK)) => {}
                () = self.stop.cancelled() => {}
            }
        }
        while let Some(ended) = carried.next().await {
            result = result.and(ended);
        }
        result
    }

    fn stays(&self, queue: &Queue) -> Result<bool, Error> {
        let mut scene = self.scene();
        let (is_waiting, is_sending) = scene
            .stage()
            .write(Some(self.driver), |log| Ok::<_, Error>((log.has_waiting(queue)?, log.awaits_send(queue)?)))?;
        let is_patient = (is_waiting && is_sending) || scene.stall(self.driver);
        Ok(is_waiting && is_patient)
    }

    async fn carry(&self, row: ItemRow, input: Value, state: State) -> Result<(), Error> {
        let exit = self.drive(&row, input, state).await.inspect_err(|_| self.stop.cancel())?;
        if let Exit::Paused(pause) = exit {
            self.pause(4).await;
            self.scene().stage().write(Some(self.driver), |log| log.park(row.id, pause))?;
        }
        Ok(())
    }

    /// Drives an item that it has not taken, as a second worker does that believes the item to be its own. With
    /// `takes_over`, it first fences the other off, as a worker does that was sent the item again.
    pub async fn intrude(self, item: ItemId, takes_over: bool) -> Result<(), Error> {
        if takes_over && !self.take_over(item).await? {
            return Ok(());
        }
        let (row, input, state) = {
            let mut scene = self.scene();
            let log = scene.stage().log();
            (log.item(item)?, log.input(item)?, log.state_of(item)?)
        };
        self.drive(&row, input, state).await.map(drop)
    }

    /// As `Shift::drive`: the doubt is raised once a write that was cleared has left. False if yet another driver has
    /// gone on meanwhile.
    async fn take_over(&self, item: ItemId) -> Result<bool, Error> {
        self.scene().stage().write(Some(self.driver), |log| log.fence(item))?;
        let fenced_at = self.scene().stage().head();
        self.clock.sleep(CLEARED_FOR).await;
        let mut scene = self.scene();
        let stage = scene.stage();
        let sql = "SELECT id FROM items WHERE id = ?1 AND status IN ('pending', 'running') AND NOT EXISTS (
                   SELECT 1 FROM events JOIN items ON items.id = item WHERE events.id > ?2 AND ?1 IN (items.id, root))";
        if stage.numbers(sql, [item, fenced_at]).is_empty() {
            return Ok(false);
        }
        stage.execute(
            "UPDATE items SET status = 'running', driver = ?, wake_at = NULL WHERE id = ?",
            [self.driver, item],
        );
        stage.write(Some(self.driver), |log| log.take_over(item))?;
        stage.reach("item taken over");
        Ok(true)
    }

    async fn drive(&self, row: &ItemRow, input: Value, state: State) -> Result<Exit, Error> {
        let task = Task {
            item: row.id,
            ancestors: Vec::new(),
            run: row.run,
            prompt: input.to_string(),
            scope: Scope { item: input, id: row.name.clone(), run: row.run_name.clone() },
            agent: Arc::clone(&self.rules.agent),
            write_rules: Arc::clone(&self.rules.writes),
            salt: "salt".into(),
            driver_began: self.began,
            dry_run: false,
            stand_ins: Default::default(),
        };
        let mut drive = Drive::new(self, Arc::new(task), state, row.seq);
        let exit = drive.run().await?;
        if drive.state.answer().is_some() {
            self.scene().acknowledge(row.id);
        }
        Ok(exit)
    }
}

impl<S: Scene> World for Process<'_, S> {
    type Conversation = ();

    fn now(&self) -> Millis {
        self.clock.now()
    }

    async fn sleep(&self, duration: Duration) {
        self.clock.sleep(millis(duration)).await;
    }

    fn is_stopping(&self) -> bool {
        self.stop.is_cancelled()
    }

    async fn cut_off(&self) {
        self.stop.cancelled().await;
        self.clock.sleep(GRACE).await;
    }

    async fn commit(&self, commit: Commit) -> Committed {
        self.pause(4).await;
        let committed = self.scene().commit(self.driver, commit);
        self.pause(4).await;
        if let Ok((_, Some(verdict))) = &committed {
            self.scene().deliver(verdict);
        }
        committed
    }

    async fn child(&self, parent: &Task, turn: Turn, delegation: &Delegation) -> Result<(ItemId, State, i64), Error> {
        self.pause(4).await;
        let (agent, call) = (&delegation.agent.name, delegation.call);
        let child = self.scene().stage().write(Some(self.driver), |log| {
            log.child(&log.still_at(parent.item, turn.seq)?, parent.root(), agent, call)
        });
        if matches!(child, Ok((_, _, 1..))) {
            self.scene().stage().reach("sub-agent resumed");
        }
        self.pause(4).await;
        Ok(child?)
    }

    fn window(&self, _: &Task, _: &State) -> Option<u64> {
        None
    }

    async fn ask(&self, (): &mut (), question: Question<'_>) -> Result<Option<Result<Answer, ModelError>>, Error> {
        let reply = self.scene().reply(question.task, question.state);
        self.pause(20).await;
        Ok(Some(reply.map(|reply| Answer { reply, took: Duration::from_millis(10), throttled: Duration::ZERO })))
    }

    async fn call(&self, request: Request<'_>) -> Served {
        let (ms, served) = self.scene().serve(request);
        self.clock.sleep(ms).await;
        served
    }

    fn observe(&self, task: &Task, state: &State, event: &Event) {
        self.scene().observe(task, state, event);
    }
}
