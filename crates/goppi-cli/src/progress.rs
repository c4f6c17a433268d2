//! Showing a run as it goes: a live bar on a terminal, plain lines elsewhere.

use std::{
    io::{self, IsTerminal},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use goppi::{Counts, Ending, Progress, Spending, Watcher};
use indicatif::{HumanBytes, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::{
    narrate,
    text::{brief, cost, duration, note, one_line, plain, print},
};

/// Past this many, items are no longer told of one by one.
const MOST_LINES: u64 = 100;
const PLAIN_EVERY: Duration = Duration::from_secs(10);

/// What is shown of a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Counts and finished items as well as notices.
    Plan,
    /// Counts and notices, for an evaluation.
    Trials,
    /// Notices only, for a single question.
    Notices,
}

pub struct Display {
    detail: Detail,
    /// Whether stdout is taken by JSON.
    is_json: bool,
    state: Mutex<Shown>,
}

struct Shown {
    /// Absent when stderr is not a terminal.
    bar: Option<ProgressBar>,
    /// The lines that wait while a person is being asked something.
    held: Option<Vec<String>>,
    last_plain: Instant,
    /// When this sitting's items began.
    began: Option<Instant>,
    finished: u64,
    failures: u64,
    waits: u64,
    total: u64,
    rehearsed: Vec<serde_json::Value>,
}

impl Display {
    pub fn new(detail: Detail, is_json: bool) -> Arc<Self> {
        let is_live = io::stderr().is_terminal() && !ProgressDrawTarget::stderr().is_hidden();
        let shown = Shown {
            bar: is_live.then(|| ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr())),
            held: None,
            last_plain: Instant::now(),
            // An evaluation's first tally comes only when a trial has ended.
            began: (detail == Detail::Trials).then(Instant::now),
            finished: 0,
            failures: 0,
            waits: 0,
            total: 0,
            rehearsed: Vec::new(),
        };
        let style = ProgressStyle::with_template("{bar:20.cyan/dim} {wide_msg}").ok();
        shown.bar.iter().zip(style).for_each(|(bar, style)| bar.set_style(style));
        Arc::new(Self { detail, is_json, state: Mutex::new(shown) })
    }

    pub fn watcher(self: &Arc<Self>) -> Watcher {
        let display = Arc::clone(self);
        Arc::new(move |progress| display.show(progress))
    }

    fn state(&self) -> MutexGuard<'_, Shown> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn show(&self, progress: Progress<'_>) {
        let mut shown = self.state();
        match progress {
            Progress::Began { run, model: Some(model) } if self.detail == Detail::Plan => {
                shown.line(format!("Run {} on {}", one_line(run), one_line(model)));
            }
            Progress::Began { .. } => shown.bar.iter().for_each(ProgressBar::finish_and_clear),
            Progress::Notice(text) => shown.line(format!("note: {}", plain(text))),
            Progress::Settling { item, after } if after >= Duration::from_secs(1) => {
                let (item, after) = (brief(item, 80), duration(after.as_secs_f64()));
                shown.of_waiting(format!(
                    "{item}: a write is in doubt, and is checked again in {after}; `goppi approvals` lists it"
                ));
            }
            Progress::Waits { id } => shown.of_waiting(format!("{id} waits for a person; `goppi approvals` lists it")),
            Progress::Download { file, done, total } => {
                shown.gauge(done, total, format!("{} of {}  {}", HumanBytes(done), HumanBytes(total), one_line(file)));
            }
            Progress::Tally(counts, spending) if self.detail == Detail::Trials => {
                shown.finished = counts.completed + counts.failed;
                shown.tally(&counts, &spending);
            }
            Progress::Rehearsed { .. } if self.detail == Detail::Trials => {}
            Progress::Tally(counts, spending) if self.detail == Detail::Plan => shown.tally(&counts, &spending),
            Progress::Step(line) => shown.line(format!("[{}] {}", brief(&line.item, 40), narrate::step(line, 160))),
            Progress::Tool { item, tool, progress } => {
                shown.line(format!("[{}] {}", brief(item, 40), narrate::progress(tool, progress)));
            }
            Progress::Held { item, id } => shown.line(format!(
                "note: a call of {} stays open until its server's request for input is answered: \
                 `goppi approvals` shows it, then `goppi approve {id} --input JSON` or `goppi deny {id}`",
                brief(item, 40)
            )),
            Progress::Rehearsed { item, tool, args, would } if self.is_json => {
                shown.rehearsed.push(serde_json::json!({"item": item, "tool": tool, "args": args, "would": would}));
            }
            Progress::Rehearsed { item, tool, args, would } => {
                let args = serde_json::Value::Object(args.clone());
                let line = one_line(&format!("{item}: {tool} {args} (a real run would {would})"));
                shown.beside_bar(|| drop(print(line)));
            }
            Progress::Finished { item, ending } if self.detail == Detail::Plan => shown.finished(item, ending),
            _ => {}
        }
    }

    pub fn has_finished_any(&self) -> bool {
        self.state().finished > 0
    }

    /// Says something between the lines of the run.
    pub fn say(&self, line: &str) {
        self.state().line(line.to_owned());
    }

    /// Clears the terminal for a question, until [`release`](Self::release).
    pub fn hold(&self) {
        let mut shown = self.state();
        shown.held.get_or_insert_default();
        if let Some(bar) = &shown.bar {
            bar.finish_and_clear();
        }
    }

    pub fn release(&self) {
        self.state().held.take().into_iter().flatten().for_each(note);
    }

    /// Takes the bar away, and gives the writes that a dry run has kept for JSON.
    pub fn close(&self) -> Vec<serde_json::Value> {
        self.hold();
        self.release();
        std::mem::take(&mut self.state().rehearsed)
    }
}

impl Shown {
    fn beside_bar(&self, write: impl FnOnce()) {
        match &self.bar {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    fn line(&mut self, line: String) {
        match &mut self.held {
            Some(held) => held.push(line),
            None => self.beside_bar(|| note(line)),
        }
    }

    fn of_waiting(&mut self, line: String) {
        self.waits += 1;
        if self.waits <= MOST_LINES {
            self.line(line);
        }
    }

    fn gauge(&mut self, done: u64, total: u64, message: String) {
        match &self.bar {
            _ if self.held.is_some() => {}
            Some(bar) => {
                if bar.is_finished() {
                    bar.reset();
                }
                bar.update(|state| {
                    state.set_len(total);
                    state.set_pos(done);
                });
                bar.set_message(message);
            }
            None if self.last_plain.elapsed() >= PLAIN_EVERY => {
                self.last_plain = Instant::now();
                note(message);
            }
            None => {}
        }
    }

    fn tally(&mut self, counts: &Counts, spending: &Spending) {
        self.total = counts.total;
        let began = *self.began.get_or_insert_with(Instant::now);
        let rate = self.finished as f64 / began.elapsed().as_secs_f64();
        let pace = match rate {
            1.0.. => format!(", {rate:.1}/s"),
            _ if rate > 0.0 => format!(", {:.1}/min", rate * 60.0),
            _ => String::new(),
        };
        let left = (counts.pending + counts.running) as f64 / rate;
        let left = if left.is_normal() { format!(", {} left", duration(left.ceil())) } else { String::new() };
        let Counts { total, completed, failed, waiting, .. } = counts;
        let message =
            format!("{completed}/{total} done, {failed} failed, {waiting} waiting{pace}, {}{left}", cost(spending));
        self.gauge(completed + failed, *total, message);
    }

    fn finished(&mut self, item: &str, ending: &Ending) {
        self.finished += 1;
        if ending.reason.is_completion() {
            if self.total <= MOST_LINES {
                self.line(format!("completed  {}", brief(item, 80)));
            }
            return;
        }
        self.failures += 1;
        if self.failures <= MOST_LINES {
            self.line(format!("failed     {} ({}): {}", brief(item, 80), ending.reason, brief(&ending.detail, 200)));
        }
    }
}
