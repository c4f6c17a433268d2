//! `goppi run` while workers do the work. It follows the log: to show progress, write reports and ask for decisions.
//! The sitting goes on without it.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    news::{News, Teller},
    temporal::{self, Dispatch},
};
use crate::{
    Error, Job, Options, Progress, items,
    run::{
        Plan, Sat, blocking,
        desk::Desk,
        mirror::Mirror,
        reports::{self, Reports},
        scheduler::{GRACE, Worked},
    },
    store::{Phase, Queue, RunLock, Sitting, Store, Terms, Writer},
};

const TICK: Duration = Duration::from_millis(200);
const CHECK_TEMPORAL_EVERY: Duration = Duration::from_secs(10);

/// Gives the plan to the workers, and attends until they are done.
pub(in crate::run) async fn submit(
    job: &Arc<Job>,
    options: &Options,
    mut store: Store,
    plan: &Plan,
) -> Result<Sat, Error> {
    let Some(client) = options.stop.run_until_cancelled(temporal::connect(job)).await.transpose()? else {
        return Ok(Sat::default());
    };
    store.end_driving()?;
    let terms = Terms {
        run: plan.run,
        run_name: plan.name.clone(),
        fingerprint: job.fingerprint(),
        model: options.model.clone(),
        only: options.only.clone(),
        limit: options.limit,
        wait: options.wait,
        has_approver: options.approver.is_some(),
    };
    let (id, salt, seen) = store
        .write(true, |log| Ok::<_, Error>((log.begin_sitting(&terms, &plan.queue)?, log.salt()?, log.last_entry()?)))?;
    let sitting = Sitting { id, phase: Phase::Going, terms, fault: None };
    let dispatch = Dispatch::new(client, job, &salt, &sitting);
    if let Err(error) = dispatch.start(1).await {
        return Err(store.write(false, |log| log.end_sitting(id)).map_or_else(Into::into, |()| error));
    }
    Attendance { job, options, sitting, writer: Writer::spawn(store, options)? }
        .attend(plan, seen, Some(dispatch))
        .await
}

/// If workers are at work on the job, attends until they are done.
pub(in crate::run) async fn attach(
    job: &Arc<Job>,
    options: &Options,
    lock: &Arc<RunLock>,
) -> Result<Option<(Plan, Result<Sat, Error>)>, Error> {
    if job.file.store().is_none() || options.dry_run {
        return Ok(None);
    }
    let (for_job, for_options) = (Arc::clone(job), options.clone());
    let Some((mut store, sitting, plan, seen)) = blocking(move || find(&for_job, &for_options)).await? else {
        return Ok(None);
    };
    store.run_lock = Some(Arc::clone(lock));
    let is_leftover = sitting.phase == Phase::Stopping;
    options.tell(Progress::Notice(match is_leftover {
        true => "the workers are still stopping",
        false if sitting.terms.fingerprint == job.fingerprint() => {
            "attached to the run that workers were given earlier"
        }
        false => {
            "attached to the run that workers were given earlier, with the job file as it was then; Ctrl-C stops it"
        }
    }));
    let sat =
        Attendance { job, options, sitting, writer: Writer::spawn(store, options)? }.attend(&plan, seen, None).await;
    // What stopped an earlier run may have been mended since.
    Ok((!is_leftover || options.stop.is_cancelled()).then_some((plan, sat)))
}

/// The sitting that is going on, and the last entry of the log that its reports are up to.
fn find(job: &Job, options: &Options) -> Result<Option<(Store, Sitting, Plan, i64)>, Error> {
    let mut store = job.location.open()?;
    let sitting = if store.is_remote() { store.read(|log| Ok(log.sitting()?))? } else { None };
    let Some(mut sitting) = sitting.filter(|sitting| sitting.phase != Phase::Ended) else { return Ok(None) };
    let terms = &mut sitting.terms;
    let fits = options.name.as_ref().is_none_or(|name| *name == terms.run_name)
        && (options.model.is_none() || options.model == terms.model)
        && (options.is_whole_plan() || (options.only == terms.only && options.limit == terms.limit));
    if !fits && sitting.phase == Phase::Going {
        let message = format!("workers are at work on run {}, which was begun with other options", terms.run_name);
        return Err(Error::request(message, "plain `goppi run` attaches to it, and Ctrl-C there stops it"));
    }
    (terms.wait, terms.has_approver) = (options.wait, options.approver.is_some());
    let (file, seen) = store.write(false, |log| {
        log.set_terms(sitting.id, terms)?;
        Ok::<_, Error>((items::plan_file(job, log, terms.run)?, log.last_entry()?))
    })?;
    let (run, name) = (terms.run, terms.run_name.clone());
    reports::restore(job, &mut store, run)?;
    let mirror = file.map(|file| Mirror { file, run });
    Ok(Some((store, sitting, Plan { run, name, queue: Queue::default(), writes_reports: true, mirror }, seen)))
}

struct Attendance<'a> {
    job: &'a Arc<Job>,
    options: &'a Options,
    sitting: Sitting,
    writer: Writer,
}

impl Attendance<'_> {
    async fn attend(self, plan: &Plan, seen: i64, mut dispatch: Option<Dispatch>) -> Result<Sat, Error> {
        let (terms, id, run) = (&self.sitting.terms, self.sitting.id, plan.run);
        let model = terms.model.as_deref().or(self.job.file.model.as_deref());
        self.options.tell(Progress::Began { run: &terms.run_name, model });
        let (desk, asking, _) = Desk::new(&self.writer, self.options, None);
        let (reports, reporting) = Reports::new(Arc::clone(self.job), self.writer.clone());
        let done = CancellationToken::new();
        let following = async {
            let followed = tokio::select! {
                followed = self.follow(seen, &desk, reports) => followed,
                never = self.keep_dispatching(&mut dispatch) => never,
            };
            done.cancel();
            followed
        };
        let (ended, first_report, asked, ()) = tokio::join!(
            following,
            reporting,
            done.run_until_cancelled(asking),
            Mirror::keep(plan.mirror.as_ref(), &self.writer, &done),
        );
        let outcomes = self.writer.read(move |log| log.outcomes_of_sitting(id, run)).await;
        self.writer.close().await?;
        if let Some(dispatch) = dispatch.filter(|_| self.options.stop.is_cancelled()) {
            dispatch.end().await;
        }
        if let Some(fault) = ended?.fault {
            return Err(Error::Service { message: format!("on a worker: {}", fault.message), hint: fault.hint });
        }
        asked.transpose()?;
        let [completed, failed, waiting] = outcomes?;
        Ok(Sat { worked: Worked { completed, failed, is_waiting: waiting > 0 }, first_report: first_report? })
    }

    /// Gives the sitting as it ended.
    async fn follow(&self, mut seen: i64, desk: &Desk, reports: Reports) -> Result<Sitting, Error> {
        let (options, mut stopping_since) = (self.options, None);
        let mut teller = Teller::new(options, desk, reports);
        loop {
            // Read before the store is, so that a decision made meanwhile is not missed.
            let was_asking = desk.is_asking();
            let (sitting, with_steps) = (self.sitting.clone(), options.follow);
            let news = self.writer.read(move |log| News::read(log, &sitting, seen, with_steps)).await?;
            teller.tell(&news).await;
            seen = news.reached;
            match news.sitting.phase {
                Phase::Ended if news.is_all => return Ok(news.sitting),
                Phase::Ended => {}
                Phase::Going if !options.stop.is_cancelled() => {
                    if options.approver.is_some() && !(options.wait || was_asking || desk.is_asking()) {
                        self.end_unless_asked(teller.raised.clone()).await?;
                    }
                }
                _ => self.stop(*stopping_since.get_or_insert_with(Instant::now), teller.are_workers_gone()).await?,
            }
            if news.is_all {
                tokio::time::sleep(TICK).await;
            }
        }
    }

    /// Ends a sitting that stays only for the person at hand, once they have been `asked` all that there is.
    async fn end_unless_asked(&self, asked: HashSet<String>) -> Result<(), Error> {
        let id = self.sitting.id;
        let ending = self.writer.run(false, move |log| {
            let has_more = log.questions_of_sitting(id)?.iter().any(|question| !asked.contains(question));
            log.end_if_idle(id, has_more)
        });
        Ok(ending.await.map(drop)?)
    }

    /// A worker that is gone never lets go of its items, so it is not waited for beyond the time of a write.
    async fn stop(&self, since: Instant, are_all_gone: bool) -> Result<(), Error> {
        let (id, is_overdue) = (self.sitting.id, since.elapsed() > self.job.file.limits.resolve().tool_timeout + GRACE);
        let stopping = self.writer.run(false, move |log| {
            log.stop_sitting(id, None)?;
            if is_overdue || are_all_gone { log.end_sitting(id) } else { log.end_if_idle(id, false).map(drop) }
        });
        Ok(stopping.await?)
    }

    /// Starts the workflow again if Temporal has lost it, or somebody has ended it there.
    async fn keep_dispatching(&self, dispatch: &mut Option<Dispatch>) -> Result<Sitting, Error> {
        let mut was_well = true;
        loop {
            let checked = self.check_dispatch(dispatch).await;
            if let Some(error) = checked.as_ref().err().filter(|_| was_well) {
                self.options.tell(Progress::Notice(&format!("{error}; the run goes on when it is back")));
            }
            was_well = checked.is_ok();
            tokio::time::sleep(CHECK_TEMPORAL_EVERY).await;
        }
    }

    async fn check_dispatch(&self, dispatch: &mut Option<Dispatch>) -> Result<(), Error> {
        if dispatch.is_none() && self.job.has_workers() {
            let (client, salt) = (temporal::connect(self.job).await?, self.writer.read(|log| log.salt()).await?);
            *dispatch = Some(Dispatch::new(client, self.job, &salt, &self.sitting));
        }
        let (Some(dispatch), id) = (dispatch, self.sitting.id) else { return Ok(()) };
        if !dispatch.is_running().await?
            && let Some(batch) = self.writer.run(false, move |log| log.recall(id, None)).await?
        {
            self.options.tell(Progress::Notice("Temporal no longer has this run, and is given it again"));
            dispatch.start(batch).await?;
        }
        for batch in self.writer.read(|log| log.batches_out()).await? {
            if dispatch.has_closed(batch).await? {
                self.writer.run(false, move |log| log.recall(id, Some(batch))).await?;
            }
        }
        Ok(())
    }
}
