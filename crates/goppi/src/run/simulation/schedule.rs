//! One schedule of writes: a few sittings in which anything goes wrong, then calm ones in which everything must end.

use std::sync::{Mutex, MutexGuard};

use futures_util::FutureExt;
use goppi_core::{Ending, Event, Reason, RunId, ledger::Status};
use tokio_util::sync::CancellationToken;

use super::{
    clock::Executor,
    job::SETTLE_AFTER,
    process::{Process, Rules},
    stage::{Promise, Stage},
    writes::{Sabotage, Writes},
};
use crate::{Error, StoreError, store::Queue};

/// A sitting that takes more timers than this is going round in circles. The longest sound ones take about 2,000.
const LONGEST_SITTING: u32 = 20_000;

/// Every path that a batch of schedules must reach.
pub const PATHS: &[&str] = &[
    "kill",
    "power cut that lost events",
    "crash with a write in flight",
    "clean stop",
    "second run",
    "item taken over",
    "key template changed",
    "one of two drivers overtaken",
    "items race on a key",
    "cut-off turn with calls",
    "write answered",
    "request lost",
    "reply lost",
    "effect after the timeout",
    "error with no effect",
    "error after the effect",
    "effect after the error",
    "call never left",
    "server gone",
    "repeat answered from the ledger",
    "repeat dropped by the server",
    "second write under a key",
    "fresh context after a write",
    "resent after a crash",
    "resent after an error",
    "another item's write resent",
    "check finds it done",
    "check finds it not done",
    "check waits for settle_after",
    "cap reached",
    "withdrawn",
    "approved",
    "denied",
    "resolved as done",
    "resolved as not done",
    "second decision refused",
    "stale decision refused",
    "undo on failure",
    "undo asked for",
    "undo approved",
    "undo denied",
    "undo failed",
    "undone",
    "undo seen through by whom it held up",
    "undone by hand",
    "undo of a write that another relied on",
    "check finds an undo done",
    "sub-agents side by side",
    "sub-agent answers",
    "sub-agent asks for approval",
    "sub-agent undoes its own writes",
    "sub-agent resumed",
    "parent undoes a sub-agent's write",
    "completed",
];

struct Schedule<'s> {
    scene: &'s Mutex<Writes>,
    rules: Rules,
    /// Each process, by its driver and its Ctrl-C.
    processes: Executor<'s, (i64, CancellationToken), Result<(), Error>>,
}

pub fn play(stage: Stage, sabotage: Option<Sabotage>) -> Stage {
    let scene = Mutex::new(Writes::new(stage, sabotage));
    let rules = scene.lock().unwrap().job.compile(0);
    Schedule { scene: &scene, rules, processes: Executor::new() }.play();
    scene.into_inner().unwrap().stage
}

impl<'s> Schedule<'s> {
    fn scene(&self) -> MutexGuard<'s, Writes> {
        self.scene.lock().unwrap()
    }

    fn chance(&self, percent: u32) -> bool {
        self.scene().stage.chance(percent)
    }

    fn play(mut self) {
        let (mut runs, mut edition) = (vec!["first"], 0);
        let sittings = self.scene().stage.rng.u8(1..5);
        for sitting in 0..sittings {
            if sitting > 0 && runs.len() == 1 && self.chance(20) {
                self.scene().stage.reach("second run");
                runs.insert(0, "second");
            }
            if sitting > 0 && self.chance(15) {
                self.scene().stage.reach("key template changed");
                edition += 1;
                self.rules = self.scene().job.compile(edition);
            }
            let is_attended = self.chance(60);
            self.scene().is_attended = is_attended;
            self.start_run(runs[0]);
            self.sit(true);
            self.rest();
        }
        let mut scene = self.scene();
        (scene.trouble, scene.is_attended) = (0, true);
        drop(scene);
        for name in runs {
            let run = self.start_run(name);
            self.sit(false);
            let stage = &mut self.scene().stage;
            let counts = stage.log().counts(run).unwrap();
            let holds = counts.completed + counts.failed == counts.total;
            stage.require(holds, Promise::NothingStuck, format_args!("with every question answered: {counts:?}"));
        }
        let mut scene = self.scene();
        scene.stage.clock.skip(SETTLE_AFTER);
        scene.land();
        scene.cut_power();
    }

    /// Runs until no process is left.
    fn sit(&mut self, is_stormy: bool) {
        let clock = self.scene().stage.clock.clone();
        for _ in 0..LONGEST_SITTING {
            for ((driver, _), result) in self.processes.settle() {
                self.end(driver, result);
            }
            if self.processes.tasks.is_empty() || self.scene().stage.report.broken.is_some() {
                return self.kill_all();
            }
            if is_stormy && self.disturb() {
                continue;
            }
            if !clock.tick() {
                break;
            }
            self.scene().land();
        }
        self.kill_all();
        self.scene().stage.require(false, Promise::NothingStuck, format_args!("the sitting never ends"));
    }

    fn kill_all(&mut self) {
        for ((driver, _), _) in std::mem::take(&mut self.processes.tasks) {
            self.scene().stage.bury(driver);
        }
    }

    /// The time between two sittings.
    fn rest(&mut self) {
        while self.chance(60) {
            let mut scene = self.scene();
            let ms = scene.stage.rng.i64(0..SETTLE_AFTER / 2);
            scene.stage.clock.skip(ms);
            scene.land();
            scene.act_as_person();
        }
        if self.chance(25) {
            self.start_undo();
            self.sit(true);
        }
        if self.chance(10) {
            self.scene().cut_power();
        }
    }

    /// Perhaps does something to the processes from outside. Gives whether it did.
    fn disturb(&mut self) -> bool {
        let is_sending = !self.scene().shop.flights.is_empty();
        let victim = self.scene().stage.rng.usize(..self.processes.tasks.len());
        // Moments with a write in flight are few, and matter most.
        let roll = self.scene().stage.rng.u32(..if is_sending { 200 } else { 600 });
        if roll < 6 && is_sending {
            self.scene().stage.reach("crash with a write in flight");
        }
        match roll {
            0..3 => {
                let ((driver, _), _) = self.processes.tasks.remove(victim);
                let mut scene = self.scene();
                scene.stage.reach("kill");
                scene.stage.bury(driver);
                scene.undisturbed = None;
            }
            3..6 => {
                self.processes.tasks.clear();
                self.scene().undisturbed = None;
                self.scene().cut_power();
            }
            6 => {
                self.scene().stage.reach("clean stop");
                self.scene().undisturbed = None;
                self.processes.tasks[victim].0.1.cancel();
            }
            7..9 => self.start_undo(),
            9..11 => self.start_intruder(),
            11..45 => self.scene().act_as_person(),
            _ => return false,
        }
        true
    }

    fn begin(&self) -> Process<'s, Writes> {
        let process = Process::begin(self.scene, &self.rules);
        let adopt = |log: &mut crate::store::Log<'_>| log.adopt_rules(&self.rules.writes, &["shop".into()]);
        self.scene().stage.write(Some(process.driver), adopt).unwrap();
        process
    }

    fn start_run(&mut self, name: &str) -> RunId {
        let (process, mut scene) = (self.begin(), self.scene());
        let items = scene.job.items.clone();
        let run = scene.stage.enter_run(process.driver, name, &items);
        scene.stage.say(format_args!("driver {} runs {name}", process.driver));
        scene.undisturbed = Some((process.driver, run));
        let label = (process.driver, process.stop.clone());
        self.processes.tasks.push((label, process.work(Queue::new(run, None, None)).boxed_local()));
        run
    }

    /// As `goppi undo`, on an item that has written.
    fn start_undo(&mut self) {
        let mut scene = self.scene();
        let Writes { stage, shop, .. } = &mut *scene;
        let Some(item) = stage.rng.choice(&shop.sends).map(|sent| sent.lineage[0]) else { return };
        stage.sweep();
        let entries = stage.log().entries_of(item).unwrap();
        let has_written = entries.iter().any(|it| !it.id.undo && matches!(it.status, Status::Done | Status::InDoubt));
        let Some(row) = has_written.then(|| stage.log().item(item).unwrap()).filter(|row| row.status != "running")
        else {
            return;
        };
        drop(scene);
        let (process, mut scene) = (self.begin(), self.scene());
        scene.stage.say(format_args!("driver {} undoes item {item}", process.driver));
        scene.stage.reach("undo asked for");
        scene.stage.write(Some(process.driver), |log| {
            if !log.state_of(item).unwrap().is_undoing() {
                let ending = Ending::new(Reason::Undone, "undone by Kim");
                log.append(item, &[Event::Undoing { ending, by: Some("Kim".into()) }]).unwrap();
            }
            log.reserve(item).unwrap();
        });
        scene.stage.sync();
        scene.promised = scene.stage.head();
        let (label, queue) = ((process.driver, process.stop.clone()), Queue::new(row.run, Some(vec![item]), None));
        self.processes.tasks.push((label, process.work(queue).boxed_local()));
    }

    fn start_intruder(&mut self) {
        let mut scene = self.scene();
        let running = scene.stage.numbers("SELECT id FROM items WHERE status = 'running' AND position >= 0", []);
        let Some(item) = scene.stage.rng.choice(running) else { return };
        // Only a takeover fences an item's sub-agents.
        let takes_over = scene.job.has_sub_agents() || scene.stage.chance(50);
        scene.undisturbed = None;
        drop(scene);
        let process = self.begin();
        self.scene().stage.say(format_args!("driver {} intrudes on item {item}", process.driver));
        let label = (process.driver, process.stop.clone());
        self.processes.tasks.push((label, process.intrude(item, takes_over).boxed_local()));
    }

    fn end(&self, driver: i64, result: Result<(), Error>) {
        let mut scene = self.scene();
        scene.stage.say(format_args!("driver {driver} ends: {result:?}"));
        scene.stage.bury(driver);
        scene.stage.sweep();
        let Err(error) = result else { return };
        scene.undisturbed = None;
        match error {
            Error::Store(StoreError::Overtaken(_)) => scene.stage.reach("one of two drivers overtaken"),
            Error::Service { .. } => {}
            other => scene.stage.require(false, Promise::NothingLost, format_args!("the store failed: {other}")),
        }
    }
}
