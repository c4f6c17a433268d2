//! A job of reads, run once undisturbed and once with a kill after every single event. Both must come to the same.

use std::{collections::BTreeMap, sync::Mutex};

use futures_util::FutureExt;
use goppi_core::{
    Access, Agent, Event, ItemId, Limits, Message, Millis, Outcome, Reason, Reply, Schema, State, Stop, Task,
    ToolFault, ToolReply, digest,
};
use serde_json::json;

use super::{
    clock::Executor,
    job::tool,
    process::{Committed, Process, Rules, Scene, Served, reply},
    stage::{Promise, Stage},
};
use crate::{
    model::ModelError,
    store::{Commit, Queue},
    tools::Request,
};

const ITEMS: usize = 2;
const MOST_LIVES: u32 = 2_000;

/// Every path that a batch of schedules must reach.
pub const PATHS: &[&str] = &[
    "restart",
    "parallel calls",
    "unusable call",
    "read sent again",
    "correction",
    "attempt goes on",
    "fresh context",
    "completed",
    "failed",
];

/// Its model and tools answer by the seed and by what is recorded, so a call that was lost goes the same way again.
struct Reads {
    stage: Stage,
    seed: u64,
    is_fragile: bool,
    is_killed: bool,
}

pub fn play(mut stage: Stage) -> Stage {
    let seed = stage.rng.u64(..);
    let scene = Mutex::new(Reads { stage, seed, is_fragile: false, is_killed: false });
    let (expected, got) = (run(&scene, "undisturbed", false), run(&scene, "restarted", true));
    let mut stage = scene.into_inner().unwrap().stage;
    stage.require(expected == got, Promise::NothingLost, format_args!("expected {expected:#?}, got {got:#?}"));
    stage
}

fn rules() -> Rules {
    let agent = Agent {
        tools: [tool("search", Access::Read { cache: false }), tool("fetch", Access::Read { cache: false })].into(),
        require: vec!["fetch".into()],
        output: Some(Schema::new(&json!({ "type": "object" })).unwrap()),
        limits: Limits { turns: 7, tool_attempts: 2, ..Limits::default() },
        ..Agent::default()
    };
    Rules { agent: agent.into(), writes: [].into(), concurrency: ITEMS }
}

/// How each item ended, its answer, and how many events of each kind it has.
fn run(scene: &Mutex<Reads>, name: &str, is_fragile: bool) -> Vec<String> {
    let inputs: Vec<_> = (0..ITEMS).map(|number| json!({ "number": number })).collect();
    let (rules, clock) = (rules(), scene.lock().unwrap().stage.clock.clone());
    let mut items = Vec::new();
    for _ in 0..MOST_LIVES {
        let process = Process::begin(scene, &rules);
        let (driver, mut locked) = (process.driver, scene.lock().unwrap());
        (locked.is_fragile, locked.is_killed) = (is_fragile, false);
        let run = locked.stage.enter_run(driver, name, &inputs);
        items = locked.stage.items_of(run);
        // A plain run would try the failed ones again.
        let is_open = |item: &ItemId| locked.stage.log().item(*item).unwrap().status != "failed";
        let queue = Queue::new(run, Some(items.iter().copied().filter(is_open).collect()), None);
        drop(locked);
        let mut executor = Executor::new();
        executor.tasks.push(((), process.work(queue).boxed_local()));
        while executor.settle().is_empty() && !scene.lock().unwrap().is_killed && clock.tick() {}
        drop(executor);
        let mut locked = scene.lock().unwrap();
        locked.stage.bury(driver);
        if !locked.is_killed {
            break;
        }
        locked.stage.reach("restart");
    }
    let locked = scene.lock().unwrap();
    let summary = |item: ItemId| {
        let (state, mut kinds) = (locked.stage.log().state_of(item).unwrap(), BTreeMap::<_, u32>::new());
        for stored in locked.stage.log().events_of(item).unwrap() {
            *kinds.entry(stored.body.split('"').nth(1).map(str::to_owned)).or_default() += 1;
        }
        format!("{:?} {:?} {kinds:?}", state.ending().expect("every item ends"), state.answer())
    };
    items.into_iter().map(summary).collect()
}

impl Reads {
    fn recorded(&self, item: ItemId) -> Vec<Event> {
        self.stage.log().events_of(item).unwrap().iter().map(|stored| stored.event().unwrap()).collect()
    }

    fn dice(&self, occasion: &str) -> fastrand::Rng {
        let hash = digest(format!("{} {occasion}", self.seed).as_bytes());
        fastrand::Rng::with_seed(u64::from_str_radix(&hash[..16], 16).unwrap())
    }
}

impl Scene for Reads {
    fn stage(&mut self) -> &mut Stage {
        &mut self.stage
    }

    fn commit(&mut self, driver: i64, mut commit: Commit) -> Committed {
        // The driver hands over several events at once where it can. Here it dies before all but the first.
        if self.is_fragile && !commit.records.is_empty() {
            commit.records.truncate(1);
            commit.consult = None;
        }
        let head = self.stage.head();
        let committed = self.stage.write(Some(driver), |log| log.commit(&commit));
        self.is_killed |= self.is_fragile && self.stage.head() > head;
        Ok(committed?)
    }

    fn reply(&mut self, task: &Task, state: &State) -> Result<Reply, ModelError> {
        let (name, recorded) = (&task.scope.id, self.recorded(task.item));
        let attempt = recorded.iter().filter(|event| matches!(event, Event::AttemptEnded { .. })).count();
        let occasion = format!("{name} attempt {attempt} message {}", state.messages().len());
        let is_repeat = recorded.iter().any(|it| matches!(it, Event::Replied { reply, .. } if reply.model == occasion));
        self.stage.require(!is_repeat, Promise::NothingRepeated, format_args!("{occasion} is asked again"));

        let mut dice = self.dice(&occasion);
        let heard = state.messages()[1..].iter().map(|message| match message {
            Message::Assistant(reply) => reply.model.clone(),
            other => format!("{other:?}"),
        });
        let answer = json!({ "heard": digest(heard.collect::<String>().as_bytes()) }).to_string();
        let reply = match dice.u8(..20) {
            0 | 1 => return Err(ModelError::Transient { message: "overloaded".into(), retry_after: None }),
            2 => reply("", [("fetch".to_owned(), json!({}))], Stop::CutOff),
            3 => reply("", [], Stop::Paused),
            4 | 5 => reply("not JSON", [], Stop::Finished),
            6..12 if state.messages().len() > 1 => reply(&answer, [], Stop::Finished),
            _ => {
                let call = |index| {
                    let name = dice.choice(["search", "search", "fetch", "fetch", "fetch", "unlisted"]).unwrap();
                    let args = json!({ "for": task.item, "query": format!("{occasion} call {index}") });
                    (name.to_owned(), if dice.u8(..10) == 0 { json!([]) } else { args })
                };
                reply("", (0..self.dice(&occasion).u64(..) % 3 + 1).map(call), Stop::Finished)
            }
        };
        Ok(Reply { model: occasion, ..reply })
    }

    fn serve(&mut self, request: Request<'_>) -> (Millis, Served) {
        let (query, recorded) =
            (request.args["query"].as_str().unwrap(), self.recorded(request.args["for"].as_i64().unwrap()));
        let is_repeat = recorded.iter().any(|event| matches!(event, Event::Returned(it) if it.text == query));
        self.stage.require(!is_repeat, Promise::NothingRepeated, format_args!("{query} is read again"));
        let lost = recorded.iter().filter(|it| matches!(it, Event::Lost { message, .. } if message == query)).count();
        let served = match self.dice(&format!("{query} send {lost}")).u8(..10) {
            0 | 1 => Err(ToolFault::NoReply(query.into())),
            roll => Ok(ToolReply { text: query.into(), is_error: roll == 2, ..ToolReply::default() }),
        };
        (self.stage.rng.i64(0..30), Ok(served))
    }

    fn observe(&mut self, _: &Task, _: &State, event: &Event) {
        let path = match event {
            Event::Replied { reply, .. } if reply.calls.len() > 1 => "parallel calls",
            Event::Returned(it) if matches!(it.outcome, Outcome::NotAllowed | Outcome::BadArguments) => "unusable call",
            Event::Lost { .. } => "read sent again",
            Event::Corrected { .. } => "correction",
            Event::AttemptEnded { ending, .. } if ending.reason.is_transient() => "attempt goes on",
            Event::AttemptEnded { .. } => "fresh context",
            Event::Finished(ending) if ending.reason == Reason::Completed => "completed",
            Event::Finished(_) => "failed",
            _ => return,
        };
        self.stage.reach(path);
    }
}
