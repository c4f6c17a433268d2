//! `goppi worker`: it takes items from Temporal, for one sitting after another.

use std::{sync::Arc, time::Duration};

use temporalio_sdk::{
    Runtime, WorkerOptions,
    runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder},
};
use tokio::{sync::Mutex, time::Instant};

use super::{
    shift::Shift,
    temporal::{self, trouble},
    workflows::{Activities, Assignment, Batch, Feed, Position},
};
use crate::{
    Error, Job, Options, Progress,
    run::{
        blocking,
        connections::{Connections, Needs},
    },
    store::{Fault, Handout, Phase, Store, StoreError, Writer},
};

/// How soon a worker learns of a stop, of other workers, and of their pauses.
const TICK: Duration = Duration::from_millis(250);

/// How often the store is asked for more items, and for how long in one activity.
const HAND_OUT_TICK: Duration = Duration::from_millis(100);
const HAND_OUT_PATIENCE: Duration = Duration::from_secs(3);

/// A workflow goes to another worker if the one that ran it last has not come for it by then.
const STICKINESS: Duration = Duration::from_secs(2);

const OTHER_JOB: &str = "this worker's job file, skills or version of goppi differ from the run's";

pub(super) struct Worker {
    job: Arc<Job>,
    options: Options,
    fingerprint: String,
    /// Tells it from other workers, to count them.
    number: i64,
    store: Writer,
    shift: Mutex<Option<Arc<Shift>>>,
}

/// Drives the items of the job's runs, up to `slots` at once or else the job's `concurrency`, until `options.stop` is
/// cancelled. It then takes no more, lets each item finish its step, and hands them back.
///
/// Of `options`, `watcher`, `follow` and `stop` matter here. The future is not `Send`.
pub async fn work(
    job: impl Into<Arc<Job>>,
    slots: Option<std::num::NonZeroUsize>,
    options: Options,
) -> Result<(), Error> {
    let job = job.into();
    if !job.has_workers() {
        let hint = "add `store = \"postgres://…\"` and `[cluster]` with `temporal = \"host:7233\"`";
        return Err(Error::request("the job file has no [cluster]", hint));
    }
    let options =
        Options { watcher: options.watcher, follow: options.follow, stop: options.stop, ..Options::default() };
    let preparing = async {
        check_connections(&job).await?;
        Ok::<_, Error>((temporal::connect(&job).await?, await_store(&job, &options).await?))
    };
    let Some((client, store)) = options.stop.run_until_cancelled(preparing).await.transpose()? else { return Ok(()) };
    let (salt, fingerprint) = (store.read(|log| log.salt()).await?, job.fingerprint());
    let slots = slots.map_or_else(|| job.file.limits.concurrency(), Into::into);
    let tuner = TunerHolder::builder()
        .activity_task_slot_supplier(FixedSizeSlotSupplier::new(slots))
        .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(100))
        .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(100))
        .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1));
    let settings = WorkerOptions::new(temporal::task_queue(&job, &salt, &fingerprint))
        .tuner(tuner.build())
        .max_heartbeat_throttle_interval(temporal::heartbeat(&job) / 4)
        .sticky_queue_schedule_to_start_timeout(STICKINESS);
    let worker =
        Arc::new(Worker { job, options, fingerprint, number: fastrand::i64(..), store, shift: Mutex::default() });
    let settings =
        settings.register_workflow::<Feed>().and_then(|it| it.register_workflow::<Batch>()).map_err(trouble)?;
    let settings = settings.register_activities(Activities(Arc::clone(&worker))).build();
    let runtime = Runtime::from_current_tokio(Default::default()).map_err(trouble)?;
    let mut polling = temporalio_sdk::Worker::new(&runtime, client, settings).map_err(trouble)?;
    let shut_down = polling.shutdown_handle();
    worker.tell(&format!("ready for items, {slots} at once"));
    let draining = async {
        worker.options.stop.cancelled().await;
        shut_down();
        std::future::pending().await
    };
    let ended = tokio::select! {
        polled = polling.run() => polled.map_err(|error| temporal::cause(&error)),
        failed = worker.watch() => failed,
        never = draining => never,
    };
    if let Some(shift) = worker.shift.lock().await.take() {
        shift.end().await;
    }
    ended
}

/// A worker that could not reach its tools would stop the whole run at its first item.
async fn check_connections(job: &Arc<Job>) -> Result<(), Error> {
    Connections::open(Arc::clone(job), &Options::default(), Store::temporary()?, Needs::ModelAndTools)
        .await?
        .close()
        .await
}

/// The store, once it has had a sitting. Until then, `goppi migrate` may still replace it.
async fn await_store(job: &Arc<Job>, options: &Options) -> Result<Writer, Error> {
    let mut is_told = false;
    loop {
        let job = Arc::clone(job);
        let found = blocking(move || match job.location.open_as_worker()? {
            Some(mut store) => Ok(store.read(|log| Ok(log.sitting()?))?.map(|_| store)),
            None => Ok(None),
        });
        match found.await {
            Ok(Some(store)) => return store.show_worker().and_then(|()| Writer::spawn(store, options)),
            Ok(None) if !is_told => options.tell(Progress::Notice("waiting for the job's first `goppi run`")),
            Ok(None) => {}
            Err(Error::Store(StoreError::Unreachable(_) | StoreError::Interrupted(_))) if is_told => {}
            Err(error) => return Err(error),
        }
        is_told = true;
        tokio::time::sleep(2 * TICK).await;
    }
}

impl Worker {
    pub fn tell(&self, notice: &str) {
        self.options.tell(Progress::Notice(notice));
    }

    pub async fn hand_out(&self, Position { sitting, batch, .. }: Position) -> Result<Handout, Error> {
        let began = Instant::now();
        loop {
            match self.store.run(false, move |log| log.hand_out(sitting, batch)).await? {
                Handout::NotYet if began.elapsed() < HAND_OUT_PATIENCE && !self.options.stop.is_cancelled() => {}
                handout => return Ok(handout),
            }
            tokio::time::sleep(HAND_OUT_TICK).await;
        }
    }

    /// An error has Temporal send the item again. If the operator must act, the sitting is stopped first.
    pub async fn drive(&self, assignment: Assignment, attempt: i64) -> Result<(), Error> {
        let driven = match self.shift_for(assignment.sitting).await {
            Ok(Some(shift)) => shift.drive(assignment, attempt, self.number).await,
            Ok(None) => self.decline(assignment, attempt).await,
            Err(error) => Err(error),
        };
        match &driven {
            Ok(()) | Err(Error::NotNow(_)) => {}
            Err(Error::Store(
                StoreError::Overtaken(_) | StoreError::Unreachable(_) | StoreError::Interrupted(_) | StoreError::Closed,
            )) => {}
            Err(error) => self.halt(assignment, attempt, error).await?,
        }
        driven
    }

    /// Hands an item back undriven. It may have been a dead worker's, and would keep its sitting from ending.
    async fn decline(&self, Assignment { sitting, batch, item }: Assignment, attempt: i64) -> Result<(), Error> {
        let number = self.number;
        let declining = self.store.run(false, move |log| {
            log.acting_for(sitting, |log| {
                log.take_handed(item, batch, attempt, number)?;
                log.hand_back(item, batch, attempt)
            })
        });
        Ok(declining.await?)
    }

    async fn halt(
        &self,
        Assignment { sitting, batch, item }: Assignment,
        attempt: i64,
        error: &Error,
    ) -> Result<(), Error> {
        self.shift.lock().await.iter().filter(|shift| shift.sitting == sitting).for_each(|shift| shift.stop());
        let fault = Fault { message: error.to_string(), hint: error.hint().to_owned() };
        let halting = self.store.run(false, move |log| {
            log.stop_sitting(sitting, Some(&fault))?;
            log.acting_for(sitting, |log| log.hand_back(item, batch, attempt))
        });
        Ok(halting.await?)
    }

    /// `None` if that sitting has no more use for this worker.
    async fn shift_for(&self, id: i64) -> Result<Option<Arc<Shift>>, Error> {
        let mut current = self.shift.lock().await;
        if let Some(shift) = current.as_ref().filter(|shift| shift.sitting == id) {
            return Ok(Some(Arc::clone(shift)));
        }
        let sitting = self.store.read(|log| log.sitting()).await?;
        let Some(sitting) = sitting.filter(|it| it.id == id && it.phase == Phase::Going) else { return Ok(None) };
        if sitting.terms.fingerprint != self.fingerprint {
            return Err(Error::NotNow(OTHER_JOB));
        }
        if let Some(earlier) = current.take() {
            earlier.end().await;
        }
        let shift = Arc::new(Shift::begin(&self.job, &self.options, &sitting).await?);
        Ok(Some(Arc::clone(current.insert(shift))))
    }

    /// Follows the store for as long as that can be reached.
    async fn watch(&self) -> Result<(), Error> {
        let (number, mut refused) = (self.number, None);
        loop {
            let look =
                self.store.read(move |log| Ok((log.sitting()?, log.other_busy_workers(number)?, log.paused_models()?)));
            let (sitting, others, pauses) = look.await?;
            let foreign =
                sitting.as_ref().filter(|it| it.phase == Phase::Going && it.terms.fingerprint != self.fingerprint);
            if let Some(foreign) = foreign.filter(|it| refused.replace(it.id) != Some(it.id)) {
                self.tell(&format!(
                    "refusing the work of run {}: {OTHER_JOB}; start it again with the same",
                    foreign.terms.run_name
                ));
            }
            let shift = self.shift.lock().await.clone();
            // A shift that began after the look is judged by the next.
            if let Some((shift, sitting)) = shift.zip(sitting).filter(|(shift, sitting)| shift.sitting <= sitting.id) {
                match sitting.phase {
                    Phase::Going if shift.sitting == sitting.id => self.tend(&shift, others, &pauses).await?,
                    Phase::Stopping if shift.sitting == sitting.id => shift.stop(),
                    _ => {
                        shift.end().await;
                        self.shift.lock().await.take_if(|current| Arc::ptr_eq(current, &shift));
                    }
                }
            }
            tokio::time::sleep(TICK).await;
        }
    }

    async fn tend(&self, shift: &Shift, others: u64, pauses: &[(String, i64)]) -> Result<(), Error> {
        shift.raise_held();
        for (model, until) in shift.share(others as u32, pauses) {
            self.store.run(false, move |log| log.pause_model(&model, until)).await?;
        }
        Ok(())
    }
}
