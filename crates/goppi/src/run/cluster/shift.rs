//! One worker's part in one sitting: its connections to the models and tools, and the items that it has in hand.

use std::{sync::Arc, time::Duration};

use goppi_core::{Millis, millis};
use tokio::{sync::RwLock, task::JoinHandle};

use super::workflows::Assignment;
use crate::{
    Error, Job, Options, Progress,
    run::{
        blocking,
        connections::{Connections, Needs},
        desk::Desk,
        hearing::CLEARED_FOR,
        notify::Notifier,
        scheduler::{self, Crew, GRACE},
        session::Session,
    },
    store::{self, Sitting, StoreError},
};

/// A pause that is shorter would be over before the other workers heard of it.
const PAUSE_WORTH_TELLING: Duration = Duration::from_millis(500);

/// How long a worker that is told to end waits for model calls and reads, which another would have to repeat.
const DRAIN: Duration = Duration::from_secs(20);

/// How long an item that cannot go on now keeps its slot, so that such items do not race round.
const NOT_NOW_PAUSE: Duration = Duration::from_secs(1);

type Notifying = JoinHandle<Result<(), Error>>;

pub(super) struct Shift {
    pub sitting: i64,
    session: Arc<Session>,
    /// Each item in hand holds it for reading. It is taken away when the shift ends.
    crew: RwLock<Option<(Crew, Notifying)>>,
}

impl Shift {
    pub async fn begin(job: &Arc<Job>, options: &Options, sitting: &Sitting) -> Result<Self, Error> {
        let for_store = Arc::clone(job);
        let mut store = blocking(move || for_store.location.open_as_worker()).await?.ok_or(StoreError::Closed)?;
        store.act_for(sitting.id);
        let options = Options { model: sitting.terms.model.clone(), ..options.clone() };
        let connections = Arc::new(Connections::open(Arc::clone(job), &options, store, Needs::ModelAndTools).await?);
        if let Err(error) = connections.ready().await {
            return connections.close().await.and(Err(error));
        }
        let session = Arc::new(Session::new(&connections, &options));
        let (stop, drain, cut_off) = (session.stop.clone(), options.stop.clone(), session.cut_off.clone());
        tokio::spawn(async move {
            stop.cancelled().await;
            tokio::time::sleep(if drain.is_cancelled() { DRAIN } else { GRACE }).await;
            cut_off.cancel();
        });
        options.tell(Progress::Began { run: &sitting.terms.run_name, model: session.model() });
        let (desk, _, notifying) = Desk::new(&session.writer, &options, Notifier::of(job));
        let crew = Crew { session: Arc::clone(&session), desk, reports: None };
        Ok(Self { sitting: sitting.id, session, crew: RwLock::new(Some((crew, tokio::spawn(notifying)))) })
    }

    /// Drives an item as far as it goes, if it is still this attempt's to drive.
    pub async fn drive(&self, assignment: Assignment, attempt: i64, worker: i64) -> Result<(), Error> {
        let (Assignment { item, batch, .. }, writer) = (assignment, &self.session.writer);
        let crew = self.crew.read().await;
        let (crew, _) = crew.as_ref().ok_or(StoreError::Closed)?;
        if attempt > 1 && writer.run(false, move |log| log.fence_earlier(item, batch, attempt)).await? {
            // Its doubt is raised only once the write can no longer leave, so that "not done" is not said too soon.
            tokio::time::sleep(Duration::from_millis(CLEARED_FOR.unsigned_abs())).await;
        }
        let Some(taken) = writer.run(false, move |log| log.take_handed(item, batch, attempt, worker)).await? else {
            return Ok(());
        };
        if !self.session.stop.is_cancelled() {
            match scheduler::drive(crew, taken).await {
                Err(Error::NotNow(_)) => tokio::time::sleep(NOT_NOW_PAUSE).await,
                driven => drop(driven?),
            }
        }
        Ok(writer.run(false, move |log| log.hand_back(item, batch, attempt)).await?)
    }

    /// Keeps to this worker's share of each limit, and to the `pauses` of others. Gives the pauses to tell them of.
    pub fn share(&self, others: u32, pauses: &[(String, Millis)]) -> Vec<(String, Millis)> {
        self.session.toolbox.share_among(others + 1);
        let news = self.session.models.values().filter_map(|model| {
            let known = pauses
                .iter()
                .find(|(spec, _)| spec == model.spec())
                .map_or(Duration::ZERO, |(_, until)| store::time_until(*until));
            let own = model.share(others, known);
            (own > known + PAUSE_WORTH_TELLING).then(|| (model.spec().to_owned(), store::now() + millis(own)))
        });
        news.collect()
    }

    pub fn raise_held(&self) {
        if let Ok(Some((crew, _))) = self.crew.try_read().as_deref() {
            crew.desk.raise_held(&self.session);
        }
    }

    /// Has each item stop at its next step.
    pub fn stop(&self) {
        self.session.stop.cancel();
    }

    /// Waits for the items in hand and for `[notify]`, and closes the connections.
    pub async fn end(&self) {
        self.stop();
        if let Some((crew, notifying)) = self.crew.write().await.take() {
            drop(crew);
            let _ = notifying.await;
            // Each failure was told when it happened.
            let _ = self.session.close().await;
        }
    }
}
