//! Keeps up to `concurrency` items going, until none is left that can move.

use std::{sync::Arc, time::Duration};

use goppi_core::{Millis, RunId, State};
use tokio::{
    task::{JoinError, JoinSet},
    time::Instant,
};

use super::{
    Progress,
    desk::Desk,
    driver::{Drive, Exit},
    reports::Reports,
    session::Session,
};
use crate::{
    Counts, Error, Spending,
    store::{self, Log, Pause, Queue, StoreError, Taken},
    view,
};

/// How soon a decision made by another process is noticed, and how often progress is told.
const TICK: Duration = Duration::from_millis(200);

/// How long a stop waits for model calls and reads, which can be repeated, before it lets go of them.
pub(super) const GRACE: Duration = Duration::from_secs(5);

/// What became of the items that one sitting took.
#[derive(Default)]
pub(super) struct Worked {
    pub completed: u64,
    pub failed: u64,
    pub is_waiting: bool,
}

/// What each item's task needs.
pub(super) struct Crew {
    pub session: Arc<Session>,
    pub desk: Desk,
    pub reports: Option<Reports>,
}

/// One look at the store.
struct Look {
    queue: Queue,
    taken: Vec<Taken>,
    next_wake: Option<Millis>,
    tally: Option<(Counts, Spending)>,
}

type Tasks = JoinSet<Result<Option<bool>, Error>>;

pub(super) async fn work(crew: &Arc<Crew>, mut queue: Queue, run: (RunId, &str)) -> Result<Worked, Error> {
    let session = &crew.session;
    let (mut tasks, mut worked, mut failure) = (Tasks::new(), Worked::default(), None);
    let mut next_tally = Instant::now();
    while !session.stop.is_cancelled() {
        crew.desk.raise_held(session);
        // Read before the store is, so that a decision made meanwhile is not missed.
        let (was_idle, is_asking) = (tasks.is_empty(), crew.desk.is_asking());
        let free = session.job.file.limits.concurrency().saturating_sub(tasks.len());
        let tally_of = (Instant::now() >= next_tally).then(|| (run.0, run.1.to_owned()));
        let looked = session.writer.run(false, move |log| {
            let look = look(log, queue.clone(), free, tally_of.as_ref())?;
            let is_stalled = was_idle && look.taken.is_empty() && look.next_wake.is_none();
            let stalled =
                if is_stalled { Some((log.has_waiting(&look.queue)?, log.awaits_send(&look.queue)?)) } else { None };
            Ok((look, stalled))
        });
        let (look, stalled) = match looked.await {
            Ok(looked) => looked,
            Err(error) => {
                failure = Some(error.into());
                break;
            }
        };
        queue = look.queue;
        if let Some((counts, spending)) = look.tally {
            session.options.tell(Progress::Tally(counts, spending));
            next_tally = Instant::now() + TICK;
        }
        if let Some((is_waiting, is_sending)) = stalled {
            worked.is_waiting = is_waiting;
            if !(is_waiting && (session.options.wait || is_asking || is_sending)) {
                break;
            }
        }
        let has_room = look.taken.len() < free;
        look.taken.into_iter().for_each(|taken| drop(tasks.spawn(carry(Arc::clone(crew), taken))));
        let until_wake =
            look.next_wake.filter(|_| has_room).map(|at| store::time_until(at).max(Duration::from_millis(1)));
        let first = tokio::select! {
            Some(ended) = tasks.join_next() => Some(ended),
            () = tokio::time::sleep(until_wake.unwrap_or(TICK).min(TICK)) => None,
            () = session.stop.cancelled() => None,
        };
        for ended in first.into_iter().chain(std::iter::from_fn(|| tasks.try_join_next())) {
            worked.note(ended, &mut failure);
        }
    }
    wind_down(session, tasks, &mut worked, &mut failure).await;
    failure.map_or(Ok(worked), Err)
}

fn look(
    log: &mut Log<'_>,
    mut queue: Queue,
    free: usize,
    tally_of: Option<&(RunId, String)>,
) -> Result<Look, StoreError> {
    let taken = log.take(&mut queue, free)?;
    let tally = tally_of.map(|(run, name)| tally(log, *run, name)).transpose()?;
    Ok(Look { next_wake: log.next_wake(&queue)?, queue, taken, tally })
}

pub(super) fn tally(log: &Log<'_>, run: RunId, name: &str) -> Result<(Counts, Spending), StoreError> {
    Ok((log.counts(run)?, log.run(Some(name))?.map(|run| run.spending).unwrap_or_default()))
}

async fn wind_down(session: &Session, mut tasks: Tasks, worked: &mut Worked, failure: &mut Option<Error>) {
    if !tasks.is_empty() {
        session.stop.cancel();
    }
    let deadline = Instant::now() + if session.options.stream { Duration::ZERO } else { GRACE };
    loop {
        tokio::select! {
            ended = tasks.join_next() => match ended {
                Some(ended) => worked.note(ended, failure),
                None => return,
            },
            () = tokio::time::sleep_until(deadline), if !session.cut_off.is_cancelled() => session.cut_off.cancel(),
        }
    }
}

impl Worked {
    fn note(&mut self, ended: Result<Result<Option<bool>, Error>, JoinError>, failure: &mut Option<Error>) {
        match ended {
            Ok(Ok(Some(true))) => self.completed += 1,
            Ok(Ok(Some(false))) => self.failed += 1,
            Ok(Ok(None)) => {}
            Ok(Err(error)) => drop(failure.get_or_insert(error)),
            Err(error) => {
                if let Ok(panic) = error.try_into_panic() {
                    std::panic::resume_unwind(panic);
                }
            }
        }
    }
}

/// Drives one item as far as it goes. If it finishes, gives whether it completed. An error stops the whole run.
async fn carry(crew: Arc<Crew>, taken: Taken) -> Result<Option<bool>, Error> {
    let carried = drive(&crew, taken).await;
    if carried.is_err() {
        crew.session.stop.cancel();
    }
    carried
}

pub(super) async fn drive(crew: &Crew, taken: Taken) -> Result<Option<bool>, Error> {
    let session = &*crew.session;
    let (task, item, mut state) = (session.task(&taken).await?, taken.row.id, State::default());
    for stored in taken.events {
        state.apply(stored.at, stored.event()?);
    }
    let mut drive = Drive::new(session, Arc::clone(&task), state, taken.row.seq);
    if let Exit::Paused(pause) = drive.run().await? {
        if let Pause::OnLedger(Some(time)) = pause {
            let after = store::time_until(time);
            session.options.tell(Progress::Settling { item: &task.scope.id, after });
        }
        let seq = drive.turn.seq;
        let parked = session.writer.run(false, move |log| {
            log.still_at(item, seq)?;
            log.park(item, pause)?;
            if pause == Pause::OnLedger(None) { view::awaited_by(log, item) } else { Ok(Vec::new()) }
        });
        parked.await?.into_iter().for_each(|approval| crew.desk.announce(&session.options, approval.id));
    }
    let Some(ending) = drive.state.ending() else { return Ok(None) };
    if let Some((reports, answer)) = crew.reports.as_ref().zip(drive.state.answer()) {
        reports.add(item, answer).await;
    }
    session.options.tell(Progress::Finished { item: &task.scope.id, ending });
    Ok(Some(ending.reason.is_completion()))
}
