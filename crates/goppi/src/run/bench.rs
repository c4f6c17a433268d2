//! Items driven to their end as dry runs, in a store that is thrown away. Evaluations stand on this.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use goppi_core::{Agent, ItemId, RunId, StandIn, State, Task, expr::Scope};
use tempfile::TempDir;

use super::{
    Options,
    connections::{Connections, Needs},
    driver::{Drive, Exit},
    session::Session,
};
use crate::{
    Error, Job, Spending, Story, state_dir,
    store::{self, Location, Log, Pause, StoreError},
    tools::Catalog,
    view,
};

const RUN: &str = "eval";

pub(crate) struct Bench {
    session: Session,
    run: RunId,
    items: AtomicU64,
    _folder: TempDir,
}

/// An item that has finished.
pub(crate) struct Done {
    pub item: ItemId,
    pub story: Story,
    /// Without the time that it was held back by rate limits or a queue.
    pub seconds: f64,
}

impl Bench {
    pub async fn open(job: &Arc<Job>, options: &Options) -> Result<Self, Error> {
        let state = state_dir(&job.dir)?;
        let folder = TempDir::with_prefix_in("eval-", &state).map_err(Error::file("write in", &state))?;
        let mut store = Location::in_folder(folder.path()).create()?;
        store.begin_driving()?;
        let run = store.write(false, |log| log.enter_run(RUN, false))?;
        let options = Options { dry_run: true, ..options.clone() };
        let connections = Arc::new(Connections::open(Arc::clone(job), &options, store, Needs::ModelAndTools).await?);
        let session = Session { cut_off: options.stop.clone(), ..Session::new(&connections, &options) };
        Ok(Self { session, run, items: AtomicU64::new(0), _folder: folder })
    }

    pub async fn ready(&self) -> Result<(), Error> {
        self.session.stop.run_until_cancelled(self.session.ready()).await.unwrap_or(Ok(()))
    }

    pub async fn close(&self) -> Result<(), Error> {
        self.session.close().await
    }

    pub fn tools(&self) -> (Catalog, Arc<Agent>) {
        (self.session.toolbox.catalog(), Arc::clone(&self.session.roster().agent))
    }

    pub fn model(&self) -> &str {
        self.session.model().unwrap_or_default()
    }

    pub fn concurrency(&self) -> usize {
        self.session.job.file.limits.concurrency()
    }

    pub async fn read<T: Send + 'static>(
        &self,
        read: impl Fn(&Log<'_>) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, Error> {
        Ok(self.session.writer.run(false, move |log| read(log)).await?)
    }

    pub async fn spending(&self) -> Result<Spending, Error> {
        self.read(|log| Ok(log.run(Some(RUN))?.map(|run| run.spending).unwrap_or_default())).await
    }

    /// Counts what was spent elsewhere against this bench's budget.
    pub async fn count_spent(&self, spent: Spending) -> Result<(), Error> {
        let (run, spent) = (self.run, Spending { priced_usd: spent.priced_usd + spent.abandoned_usd, ..spent });
        self.read(move |log| log.add_spending(run, &spent)).await
    }

    /// `None` if it was stopped.
    pub async fn run(&self, scope: Scope, prompt: String, stand_ins: Vec<StandIn>) -> Result<Option<Done>, Error> {
        let (run, name, input) = (self.run, self.items.fetch_add(1, Ordering::Relaxed).to_string(), scope.item.clone());
        let item = self.read(move |log| log.add_item(run, &name, &input)).await?;
        let task = Task { stand_ins: stand_ins.into(), ..self.session.task_of(item, run, scope, prompt).await? };
        let (mut drive, began) = (Drive::new(&self.session, Arc::new(task), State::default(), 0), Instant::now());
        loop {
            match drive.run().await? {
                Exit::Finished => break,
                Exit::Stopped => return Ok(None),
                Exit::Paused(Pause::Until(time)) => tokio::time::sleep(store::time_until(time)).await,
                Exit::Paused(Pause::OnLedger(_)) => {
                    return Err(Error::request(
                        "a tool waits for a person, and an evaluation has none",
                        "give that tool's result in the case's `results`",
                    ));
                }
            }
        }
        let took = began.elapsed().as_secs_f64();
        let story = self.read(move |log| view::story(log, item)).await?;
        let sum = |ms: fn(&crate::Line) -> Option<i64>| story.steps.iter().filter_map(ms).sum::<i64>() as f64 / 1e3;
        // Sub-agents can be held back side by side, so that their waits add up to more than the whole.
        let seconds = (took - sum(|step| step.throttled_ms)).max(sum(|step| step.ms).min(took));
        Ok(Some(Done { item, story, seconds }))
    }
}
