//! What `goppi run` learns of its workers from the log, and tells as if it were doing the work itself.

use std::{collections::HashSet, time::Duration};

use goppi_core::{Ending, ItemId, Millis};
use tokio::time::Instant;

use crate::{
    Counts, Line, Options, Progress, Spending,
    run::{desk::Desk, reports::Reports, scheduler},
    store::{self, Log, Phase, Sitting, StoreError},
    view,
};

/// Workers need less than the first to connect again after an outage, and less than the second to take an item.
const GONE_AFTER: Duration = Duration::from_secs(3);
const IDLE_AFTER: Duration = Duration::from_secs(10);

/// How many entries of the log are gone through in one look.
const STRIDE: i64 = 2_000;

/// One look at the store.
pub(super) struct News {
    pub sitting: Sitting,
    /// The last entry that it covers.
    pub reached: i64,
    /// Whether that is the last one of the log.
    pub is_all: bool,
    has_workers: bool,
    steps: Vec<Line>,
    /// Each item with its name, its ending and its answer.
    finished: Vec<(ItemId, String, Ending, Option<String>)>,
    tally: (Counts, Spending),
    /// Left empty if the run does not stay for people.
    questions: Vec<String>,
    /// The questions whose calls stay open, each with its item's name.
    held: Vec<(String, String)>,
    /// The items that wait to check a write in doubt again, and until when.
    settling: Vec<(String, Millis)>,
}

impl News {
    /// What has happened in `sitting` past the entry `after`.
    pub fn read(log: &Log<'_>, sitting: &Sitting, after: i64, with_steps: bool) -> Result<Self, StoreError> {
        let (Sitting { id, terms, .. }, last) = (sitting, log.last_entry()?);
        let (reached, mut finished) = (last.min(after + STRIDE), Vec::new());
        for stored in log.endings_between(after, reached)? {
            let (item, state) = (log.item(stored.item)?, log.state_of(stored.item)?);
            if let Some(ending) = state.ending().filter(|_| item.agent().is_empty()) {
                finished.push((item.id, item.name, ending.clone(), state.answer().map(str::to_owned)));
            }
        }
        let now = log.sitting()?.filter(|latest| latest.id == *id);
        Ok(Self {
            sitting: now.unwrap_or_else(|| Sitting { phase: Phase::Ended, ..sitting.clone() }),
            reached,
            is_all: reached == last,
            steps: if with_steps { view::lines_between(log, after, reached)? } else { Vec::new() },
            has_workers: log.has_workers()?,
            finished,
            tally: scheduler::tally(log, terms.run, &terms.run_name)?,
            questions: if terms.wait || terms.has_approver { log.questions_of_sitting(*id)? } else { Vec::new() },
            held: log.held_by(*id)?,
            settling: log.settling_in(*id)?,
        })
    }
}

/// Passes news on, each piece once.
pub(super) struct Teller<'a> {
    options: &'a Options,
    desk: &'a Desk,
    reports: Reports,
    /// The questions that the desk has been given.
    pub raised: HashSet<String>,
    held: HashSet<String>,
    settling: HashSet<(String, Millis)>,
    /// Until a worker has taken an item, or been missed.
    waiting_since: Option<Instant>,
    /// When a worker was last connected, and whether it has been told that none is.
    last_worker: (Instant, bool),
    last_look: Instant,
}

impl<'a> Teller<'a> {
    pub fn new(options: &'a Options, desk: &'a Desk, reports: Reports) -> Self {
        let (raised, held, settling) = Default::default();
        Self {
            options,
            desk,
            reports,
            raised,
            held,
            settling,
            waiting_since: Some(Instant::now()),
            last_worker: (Instant::now(), false),
            last_look: Instant::now(),
        }
    }

    pub async fn tell(&mut self, news: &News) {
        let (options, (counts, spending)) = (self.options, news.tally);
        news.steps.iter().for_each(|step| options.tell(Progress::Step(step)));
        for (item, name, ending, answer) in &news.finished {
            if let Some(answer) = answer {
                self.reports.add(*item, answer).await;
            }
            options.tell(Progress::Finished { item: name, ending });
        }
        for (id, item) in news.held.iter().filter(|(id, _)| self.held.insert(id.clone())) {
            options.tell(Progress::Held { item, id });
        }
        for (item, until) in news.settling.iter().filter(|it| self.settling.insert((*it).clone())) {
            options.tell(Progress::Settling { item, after: store::time_until(*until) });
        }
        if news.sitting.phase == Phase::Going {
            let unraised = news.questions.iter().filter(|question| self.raised.insert((*question).clone()));
            unraised.for_each(|question| self.desk.announce(options, question.clone()));
        }
        options.tell(Progress::Tally(counts, spending));
        self.miss_workers(news);
    }

    pub fn are_workers_gone(&self) -> bool {
        self.last_worker.0.elapsed() > GONE_AFTER
    }

    fn miss_workers(&mut self, news: &News) {
        let (counts, _) = news.tally;
        if !news.finished.is_empty() || counts.running > 0 || counts.pending == 0 {
            self.waiting_since = None;
        }
        let follows_outage = std::mem::replace(&mut self.last_look, Instant::now()).elapsed() > GONE_AFTER / 3;
        if news.has_workers || follows_outage {
            self.last_worker = (Instant::now(), false);
        } else if self.are_workers_gone() && !std::mem::replace(&mut self.last_worker.1, true) {
            self.waiting_since = None;
            self.options
                .tell(Progress::Notice("no worker is connected; the run goes on once `goppi worker` is started"));
        }
        if self.waiting_since.take_if(|since| since.elapsed() > IDLE_AFTER).is_some() {
            let notice =
                "no worker has taken an item yet; one with another job file refuses them, and must be started again";
            self.options.tell(Progress::Notice(notice));
        }
    }
}
