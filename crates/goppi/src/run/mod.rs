//! Running a job: over its plan, on a single question, or to undo an item. All three use the one driver.

mod agent_server;
mod asking;
mod assistant;
mod bench;
mod budget;
#[cfg(feature = "cluster")]
pub(crate) mod cluster;
mod connections;
mod desk;
mod driver;
mod hearing;
mod mirror;
mod notify;
mod options;
mod reports;
mod scheduler;
mod session;
#[cfg(test)]
mod simulation;
mod summary;
mod undo;

use std::sync::Arc;

use goppi_core::RunId;
use tokio_util::sync::CancellationToken;

pub(crate) use self::bench::Bench;
pub(crate) use self::summary::{SUMMARY, SummaryFile, SummaryJob};
pub use self::{
    agent_server::AgentServer,
    assistant::{Assistant, ask, call},
    options::{Approver, Options, Outcome, Progress, Summary, Watcher},
    undo::undo,
};
use self::{
    connections::{Connections, Needs},
    desk::Desk,
    mirror::Mirror,
    notify::Notifier,
    reports::Reports,
    scheduler::{Crew, Worked},
    session::Session,
};
use crate::{
    Error, Job, items,
    store::{Queue, RunLock, Store},
    view,
};

const FIRST_RUN: &str = "default";
const LONGEST_RUN_NAME: usize = 100;

/// Runs the items of a job that are not completed, going on from wherever an earlier call stopped.
///
/// An item that fails is part of the [`Summary`]. An error is something that the operator must act on, such as a bad
/// key; it fails no item.
///
/// If the job [has workers](Job::has_workers), they go on when this future is dropped, and the next call attaches to
/// them. [`Options::stop`] stops them.
pub async fn run(job: impl Into<Arc<Job>>, options: Options) -> Result<Summary, Error> {
    let job = job.into();
    let lock = lock(&job).await?;
    #[cfg(feature = "cluster")]
    job.location.adopt_files()?;
    let summary = run_locked(&job, &options, &lock).await;
    if options.dry_run {
        job.location.remove_scratch_copy();
    }
    summary
}

/// A run that was dropped a moment ago may still be closing its store.
async fn lock(job: &Job) -> Result<Arc<RunLock>, Error> {
    for _ in 0..20 {
        if let Some(lock) = RunLock::take(&job.location)? {
            return Ok(Arc::new(lock));
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    Err(Error::request("this job is already running", "follow it with `goppi status`, or stop it and run again"))
}

async fn run_locked(job: &Arc<Job>, options: &Options, lock: &Arc<RunLock>) -> Result<Summary, Error> {
    let (plan, sat) = work_through(job, options, lock).await?;
    let reopen = || if options.dry_run { job.location.open_scratch_copy() } else { job.location.open() };
    let mut store = reopen()?;
    let mirrored = plan.mirror.as_ref().map_or(Ok(()), |mirror| mirror.update(&mut store));
    let Sat { worked, first_report } = sat?;
    mirrored?;
    if plan.writes_reports {
        reports::retract(job, &mut store, plan.run)?;
    }
    let worked = summary::after_items(job, options, &plan, worked, reopen).await?;
    let status = store.read(|log| view::status(log, Some(&plan.name)))?;
    let is_whole_plan = options.is_whole_plan();
    let outcome = match worked.outcome(options) {
        Outcome::Completed if is_whole_plan && status.items.failed > 0 => Outcome::Failed,
        Outcome::Completed if is_whole_plan && status.items.completed < status.items.total => Outcome::Waiting,
        outcome => outcome,
    };
    let begun = status.items.total - status.items.pending;
    let is_sample = options.limit.is_some() && status.items.pending > 0 && begun > 0;
    let projected_usd =
        status.cost_usd.filter(|_| is_sample).map(|cost| cost / begun as f64 * status.items.total as f64);
    Ok(Summary { outcome, status, projected_usd, finished: worked.completed + worked.failed, first_report })
}

/// Loads the plan and has its items driven, here or by workers. Once there is a plan, its files are brought up to date
/// however the sitting went, so that error is given apart.
async fn work_through(
    job: &Arc<Job>,
    options: &Options,
    lock: &Arc<RunLock>,
) -> Result<(Plan, Result<Sat, Error>), Error> {
    #[cfg(feature = "cluster")]
    let attended = match cluster::attach(job, options, lock).await? {
        // The plan may have gained rows since the workers were given it.
        Some((_, Ok(sat))) if options.is_whole_plan() && !options.stop.is_cancelled() => Some(sat),
        Some(ended) => return Ok(ended),
        None => None,
    };
    let (for_job, for_options) = (Arc::clone(job), options.clone());
    let (mut store, plan, has_work) = blocking(move || prepare(&for_job, &for_options)).await?;
    store.run_lock = Some(Arc::clone(lock));
    #[cfg(feature = "cluster")]
    if let Some(sat) = attended
        && store.read(|log| Ok(log.counts(plan.run)?))?.pending == 0
    {
        return Ok((plan, Ok(sat)));
    }
    let sat = match has_work {
        false => Ok(Sat::default()),
        #[cfg(feature = "cluster")]
        true if job.has_workers() && !options.dry_run => cluster::submit(job, options, store, &plan).await,
        true => sit(job, options, store, &plan, Needs::ModelAndTools).await,
    };
    Ok((plan, sat))
}

/// The work of one sitting.
struct Plan {
    run: RunId,
    name: String,
    queue: Queue,
    writes_reports: bool,
    mirror: Option<Mirror>,
}

impl Plan {
    /// Items that a person has named, which have no reports.
    fn by_hand(run: RunId, name: String, queue: Queue) -> Self {
        Self { run, name, queue, writes_reports: false, mirror: None }
    }
}

fn refuse_dry_run(options: &Options) -> Result<(), Error> {
    if options.dry_run {
        Err(Error::request("only a run of the plan can be a dry run", "use `goppi run --dry-run`"))
    } else {
        Ok(())
    }
}

/// Loads the plan and mends the files that mirror it. Also gives whether any item is left to drive.
fn prepare(job: &Job, options: &Options) -> Result<(Store, Plan, bool), Error> {
    let is_usable = |name: &String| {
        !name.trim().is_empty() && name.chars().count() <= LONGEST_RUN_NAME && !name.contains(char::is_control)
    };
    if !options.name.iter().all(is_usable) {
        return Err(Error::request(
            "that is not a usable name for a run",
            format!("give one line of 1 to {LONGEST_RUN_NAME} characters"),
        ));
    }
    let mut store = if options.dry_run { job.location.scratch_copy()? } else { job.location.create()? };
    store.begin_driving()?;
    let latest = store.read(|log| Ok(log.run(None)?))?.map(|run| run.name);
    let name = options.name.clone().or(latest).unwrap_or_else(|| FIRST_RUN.to_owned());
    let piped = items::Piped::receive(job, options, &name)?;
    let (plan, notices) = store.write(false, |log| {
        let run = log.enter_plan_run(&name)?;
        // A job that is only asked questions has no plan, and yet a question can have waited for a decision.
        let is_only_woken = job.file.items.is_none() && log.next_wake(&Queue::new(run, None, None))?.is_some();
        let loaded =
            if is_only_woken { items::Loaded::default() } else { items::load(job, log, run, &name, piped.as_ref())? };
        let chosen = options.only.iter().map(|id| view::planned_item(log, run, id)).collect::<Result<Vec<_>, _>>()?;
        let queue = Queue::new(run, (!chosen.is_empty()).then_some(chosen), options.limit);
        let mirror = loaded.mirror.filter(|_| !options.dry_run).map(|file| Mirror { file, run });
        piped.filter(|_| !options.dry_run).map(items::Piped::keep).transpose()?;
        Ok::<_, Error>((Plan { run, name, queue, writes_reports: !options.dry_run, mirror }, loaded.notices))
    })?;
    notices.iter().for_each(|notice| options.tell(Progress::Notice(notice)));
    if let Some(mirror) = &plan.mirror {
        mirror.update(&mut store)?;
    }
    if plan.writes_reports
        && let restored @ 1.. = reports::restore(job, &mut store, plan.run)?
    {
        options.tell(Progress::Notice(&format!("reports written again from the log: {restored}")));
    }
    let has_work = store.read(|log| {
        let counts = log.counts(plan.run)?;
        Ok(counts.completed < counts.total || log.next_wake(&plan.queue)?.is_some())
    })?;
    Ok((store, plan, has_work))
}

/// What a sitting came to.
#[derive(Default)]
struct Sat {
    worked: Worked,
    first_report: Option<String>,
}

impl Worked {
    fn outcome(&self, options: &Options) -> Outcome {
        match self {
            _ if options.stop.is_cancelled() => Outcome::Interrupted,
            Self { is_waiting: true, .. } => Outcome::Waiting,
            Self { failed: 1.., .. } => Outcome::Failed,
            _ => Outcome::Completed,
        }
    }
}

/// Connects, drives the plan's items, and closes everything again.
async fn sit(job: &Arc<Job>, options: &Options, store: Store, plan: &Plan, needs: Needs) -> Result<Sat, Error> {
    let opening = options.stop.run_until_cancelled(Connections::open(Arc::clone(job), options, store, needs));
    let Some(connections) = opening.await.transpose()?.map(Arc::new) else { return Ok(Sat::default()) };
    let sat = drive_all(&Arc::new(Session::new(&connections, options)), plan).await;
    // After a failed commit, only closing knows the cause.
    connections.close().await.and(sat)
}

async fn drive_all(session: &Arc<Session>, plan: &Plan) -> Result<Sat, Error> {
    session.stop.run_until_cancelled(session.ready()).await.transpose()?;
    session.options.tell(Progress::Began { run: &plan.name, model: session.model() });
    let (desk, asking, notifying) = Desk::new(&session.writer, &session.options, Notifier::of(&session.job));
    let (reports, reporting) = Reports::new(Arc::clone(&session.job), session.writer.clone());
    let crew = Arc::new(Crew { session: Arc::clone(session), desk, reports: plan.writes_reports.then_some(reports) });
    let done = CancellationToken::new();
    let working = async {
        let worked = scheduler::work(&crew, plan.queue.clone(), (plan.run, &plan.name)).await;
        drop(crew);
        done.cancel();
        worked
    };
    let (worked, first_report, asked, notified, ()) = tokio::join!(
        working,
        async { reporting.await.inspect_err(|_| session.stop.cancel()) },
        done.run_until_cancelled(asking),
        session.options.stop.run_until_cancelled(notifying),
        Mirror::keep(plan.mirror.as_ref(), &session.writer, &done),
    );
    let sitting = Sat { first_report: first_report?, worked: worked? };
    asked.into_iter().chain(notified).collect::<Result<(), _>>().map(|()| sitting)
}

/// Does file or database work off the runtime's threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(crate::StoreError::Closed.into()),
    }
}
