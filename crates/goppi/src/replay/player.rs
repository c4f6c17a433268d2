//! One item in a replay: holding each recorded event against the step that the core would take.

use std::{collections::VecDeque, mem::discriminant, sync::Arc, time::Duration};

use goppi_core::{
    Ending, Event, Millis, Outcome, Reason, Shortening, State, Step, Task, ToolReply, Work,
    ledger::{Change, Dispatch, Doubt, Then},
    millis, next,
};

use super::ledger::Ledger;
use crate::{Job, Line, store::ItemRow};

pub(super) struct Player {
    pub row: ItemRow,
    pub task: Arc<Task>,
    pub state: State,
    /// The rest of the events of a decision that has begun to match.
    expected: VecDeque<Event>,
    /// The write whose outcome comes next.
    sent: Option<Box<Dispatch>>,
}

impl Player {
    pub fn new(row: ItemRow, task: Task) -> Self {
        Self { row, task: Arc::new(task), state: State::default(), expected: VecDeque::new(), sent: None }
    }

    /// Takes over the data that a context began with, and gives whether the model would be shown something else today.
    pub fn take_data(&mut self, job: &Job, event: &Event) -> bool {
        let Event::Started { setup, input, prompt, .. } = event else { return false };
        let task = Arc::make_mut(&mut self.task);
        (task.scope.item, task.prompt) = (input.clone(), prompt.clone());
        let is_templated = self.row.is_planned && task.ancestors.is_empty();
        *setup != task.agent.setup
            || (is_templated && job.prompt.render(task.scope.names()).ok().as_ref() != Some(prompt))
    }

    pub fn apply(&mut self, at: Millis, mut event: Event) {
        // Otherwise the core would begin again with today's, which the recorded replies do not answer.
        if let Event::Started { setup, .. } = &mut event {
            setup.clone_from(&self.task.agent.setup);
        }
        self.state.apply(at, event);
    }

    /// What would happen in place of `recorded`, if not the same.
    pub fn disagrees(&mut self, recorded: &Event, at: Millis, ledger: &Ledger) -> Option<Line> {
        if self.is_from_outside(recorded) {
            return None;
        }
        if self.expected.is_empty() {
            let foreseen = match self.sent.take() {
                Some(dispatch) => Ok(self.outcome(*dispatch, recorded, at)),
                None => self.foresee(recorded, at, ledger),
            };
            match foreseen {
                Ok(events) => self.expected = events.into(),
                Err((event, detail)) => return Some(Line { event, detail: Some(detail), ..self.line(None) }),
            }
        }
        self.expected.pop_front().filter(|today| !is_same(today, recorded)).map(|today| self.line(Some(&today)))
    }

    fn line(&self, event: Option<&Event>) -> Line {
        let (run, item, agent) = (&self.row.run_name, self.row.root_name(), self.row.agent());
        let blank = || Line { run: run.clone(), item: item.to_owned(), turn: self.state.turn(), ..Line::default() };
        event.map_or_else(blank, |event| Line::of(run, item, agent, &self.state, event, None))
    }

    /// What a person, the plan or a crash did. So is a check's finding, whose read is not kept, and a shortening when
    /// the window was the model's own.
    fn is_from_outside(&mut self, event: &Event) -> bool {
        match event {
            Event::Write { change: Change::Doubted { doubt: Doubt::Interrupted } | Change::Suspended, .. } => {
                self.sent = None;
                true
            }
            Event::Write { change: Change::Checked { .. } | Change::Settled { .. }, .. } => true,
            Event::Write { change: Change::Undone | Change::Doubted { doubt: Doubt::Abandoned }, .. } => {
                self.expected.is_empty()
            }
            Event::Write { change, .. } => change.person().is_some() && self.expected.is_empty(),
            Event::Undoing { by, .. } => by.is_some(),
            Event::Finished(ending) => ending.reason == Reason::MarkedCompleted,
            Event::Shortened(_) => self.task.agent.limits.context_tokens.is_none(),
            Event::Started { .. } => {
                self.expected.is_empty() && self.state.messages().len() == 1 && self.state.ending().is_none()
            }
            Event::Replied { .. } | Event::Corrected { .. } | Event::Returned(_) | Event::Lost { .. } => false,
            Event::Overflowed { .. } | Event::AttemptEnded { .. } | Event::Rehearsed { .. } => false,
            _ => true,
        }
    }

    /// The events that today's rules make of the reply that a write got.
    fn outcome(&self, dispatch: Dispatch, recorded: &Event, at: Millis) -> Vec<Event> {
        let reply = match recorded {
            Event::Write { change: Change::Done { text, result }, .. } => {
                Ok(ToolReply { text: text.clone(), structured: Some(result.clone()), ..ToolReply::default() })
            }
            Event::Write { change: Change::Failed { text }, .. } => Ok(Dispatch::reply_behind(text)),
            // Whether the attempt ended with it is the next event's to say.
            _ => return Vec::new(),
        };
        dispatch.outcome(reply, 0, (&self.state, &self.task), at)
    }

    /// The events of today's next decision, or nothing if the next step is the one that led to `recorded`. Fails with
    /// that step if it is neither.
    fn foresee(&mut self, recorded: &Event, at: Millis, ledger: &Ledger) -> Result<Vec<Event>, (&'static str, String)> {
        let window = self.task.agent.limits.context_tokens;
        let step = match next(&self.state, &self.task, at, window) {
            Step::WaitUntil(time) => next(&self.state, &self.task, time, window),
            step => step,
        };
        let ended = |ending: Ending| Ok(vec![self.state.end_attempt(&self.task, ending, at, None)]);
        match (step, ending_of(recorded)) {
            (Step::Consult(_), Some(ending))
                if ending.reason == Reason::ServerUnreachable && !self.state.is_undoing() =>
            {
                ended(ending.clone())
            }
            (Step::Record(events), _) => Ok(events),
            (Step::Consult(consult), _) => {
                let verdict = consult.decide(&ledger.facts(&consult), at);
                match verdict.then {
                    Then::Send(dispatch) => self.sent = Some(dispatch),
                    Then::Wait { .. } if verdict.events.is_empty() => {
                        return Err(("waits", "a write needs a person first".into()));
                    }
                    Then::Check(probe) => return Err(("checks", probe.call.to_string())),
                    _ => {}
                }
                Ok(verdict.events)
            }
            (Step::Ask { .. } | Step::Summarize { .. }, Some(ending)) if is_providers(ending.reason) => {
                ended(ending.clone())
            }
            (Step::Ask { time_left }, _) => match recorded {
                Event::Replied { ms, .. } if *ms > millis(time_left) => ended(self.task.timed_out()),
                Event::Replied { .. } | Event::Overflowed { .. } => Ok(Vec::new()),
                _ => Err(("asks_the_model", "the item goes on".into())),
            },
            (Step::Summarize { .. }, _) if matches!(recorded, Event::Shortened(Shortening::Summary { .. })) => {
                Ok(Vec::new())
            }
            (Step::Summarize { .. }, _) => Err(("shortened", "earlier turns give way to a summary".into())),
            (Step::Work(work), _) => self.foresee_work(&work, recorded),
            (Step::WaitForInput, _) => Err(("waits", "a server's request for input needs a person first".into())),
            (Step::Done | Step::WaitUntil(_), _) => Err(("finished", "the item has ended already".into())),
        }
    }

    fn foresee_work(&self, work: &[Work], recorded: &Event) -> Result<Vec<Event>, (&'static str, String)> {
        let of = |work: &Work| match work {
            Work::Read(read) => (read.call, read.timeout),
            Work::Delegate(delegation) => (delegation.call, Duration::MAX),
        };
        let ran = match recorded {
            Event::Returned(returned)
                if !matches!(returned.outcome, Outcome::NotAllowed | Outcome::BadArguments | Outcome::Cached) =>
            {
                Some((returned.call, returned.ms))
            }
            Event::Lost { call, .. } => Some((*call, 0)),
            _ => None,
        };
        match ran.and_then(|(call, ms)| {
            work.iter().map(of).find(|(number, _)| *number == call).map(|(_, timeout)| (call, ms, timeout))
        }) {
            Some((call, ms, timeout)) if ms > millis(timeout) => {
                Ok(vec![Event::Lost { call, message: format!("it times out after {timeout:?}"), ms: 0 }])
            }
            Some(_) => Ok(Vec::new()),
            None => {
                let calls = work
                    .iter()
                    .filter_map(|work| self.state.call(of(work).0))
                    .map(|call| format!("{} {}", call.name, call.args));
                Err(("calls", calls.collect::<Vec<_>>().join("; ")))
            }
        }
    }
}

fn ending_of(event: &Event) -> Option<&Ending> {
    match event {
        Event::AttemptEnded { ending, .. } | Event::Undoing { ending, .. } | Event::Finished(ending) => Some(ending),
        _ => None,
    }
}

/// Whether the driver, not the core, gives this reason when a model call fails.
fn is_providers(reason: Reason) -> bool {
    matches!(reason, Reason::ProviderError | Reason::Timeout | Reason::RequestRejected | Reason::ContextOverflow)
}

/// Whether two events are the same decision, however it is worded or timed.
fn is_same(a: &Event, b: &Event) -> bool {
    let sent = |change: &Change| match change {
        Change::Proposed { draft, .. } | Change::Intent { draft, .. } => Some(draft.call.clone()),
        _ => None,
    };
    match (a, b) {
        (Event::Returned(a), Event::Returned(b)) => (a.call, a.outcome) == (b.call, b.outcome),
        (Event::Corrected { reason: a, .. }, Event::Corrected { reason: b, .. }) => a == b,
        (Event::Shortened(a), Event::Shortened(b)) => discriminant(a) == discriminant(b),
        (Event::Write { id: a, change: one }, Event::Write { id: b, change: other }) => {
            a == b && discriminant(one) == discriminant(other) && sent(one) == sent(other)
        }
        _ => discriminant(a) == discriminant(b) && ending_of(a).map(|it| it.reason) == ending_of(b).map(|it| it.reason),
    }
}
