//! The loop: which step follows from a state.

use std::{sync::Arc, time::Duration};

use crate::{
    Ending, Event, Message, Millis, Reason, State, Stop, Task, Work, answer, calls,
    ledger::{Consult, Purpose},
    millis,
    state::{Kind, Phase},
    window::{self, Need},
};

const FIRST_PAUSE_MS: Millis = 1_000;
const LONGEST_PAUSE_MS: Millis = 60_000;

/// What a driver does next.
#[derive(Debug)]
pub enum Step {
    /// Append these events. They are decisions, and need nothing from outside.
    Record(Vec<Event>),
    /// Ask the model, and append its reply.
    Ask {
        /// What remains of the attempt's time.
        time_left: Duration,
    },
    /// Have the model sum up this record, with [`SUMMARIZER`](crate::SUMMARIZER) as its only instructions, and append
    /// the [`Shortening`](crate::Shortening).
    Summarize {
        /// The part of the conversation that has to go.
        record: String,
        /// What remains of the attempt's time.
        time_left: Duration,
    },
    /// Do these side by side, and append each result as it comes.
    Work(Vec<Work>),
    /// Have this decided against the ledger, in one transaction with what it appends.
    Consult(Consult),
    /// Let go of the item until then.
    WaitUntil(Millis),
    /// Let go of the item until a person has answered a server's request for input.
    WaitForInput,
    /// The item has completed or failed.
    Done,
}

/// The step that follows from `state` at time `now`. `window` is how many tokens the model takes, if that is known.
pub fn next(state: &State, task: &Arc<Task>, now: Millis, window: Option<u64>) -> Step {
    let consult = |purpose| Step::Consult(Consult::new(task, purpose));
    match &state.phase {
        Phase::Finished(_) => return Step::Done,
        Phase::Undoing { ending, since } => return consult(Purpose::Undo { ending: ending.clone(), since: *since }),
        _ if now < state.attempt.resume_at => return Step::WaitUntil(state.attempt.resume_at),
        Phase::Fresh => return consult(Purpose::Start),
        Phase::Working => {}
    }
    let give_up = |ending| Step::Record(vec![state.end_attempt(task, ending, now, None)]);
    let out_of_turns = state.attempt.turns >= task.agent.limits.turns;
    let turn_limit = || Ending::new(Reason::TurnLimit, format!("no answer in {} turns", task.agent.limits.turns));

    if let Some(reply) = state.context.latest_reply() {
        match &reply.stop {
            // Nothing in an unfinished reply is acted on: its last call may be half of one.
            Stop::CutOff => return give_up(Ending::new(Reason::CutOff, "the reply ran out of tokens")),
            Stop::Refused => return give_up(Ending::new(Reason::Refused, crate::json::excerpt(&reply.text, 200))),
            Stop::Other(why) => return give_up(Ending::new(Reason::UnknownStop, why.clone())),
            Stop::Paused if reply.calls.is_empty() => {}
            Stop::Finished if reply.calls.is_empty() => {
                let verdict = answer::judge(state, task, &reply.text, now);
                return consult(Purpose::Conclude {
                    verdict,
                    first_call: state.context.first_call,
                    told_at: state.told_at,
                });
            }
            // No turn is left in which the model could see the results.
            _ if out_of_turns => return give_up(turn_limit()),
            _ => return calls::advance(state, task).unwrap_or_else(give_up),
        }
    }
    if let Some(verdict) = (state.kind == Kind::Call).then(|| answer::judge_call(state)).flatten() {
        return consult(Purpose::Conclude { verdict, first_call: state.context.first_call, told_at: state.told_at });
    }
    // Nothing has been paid for yet, so a job that was mended meanwhile takes effect.
    let is_outdated = state.context.setup != task.agent.setup || state.context.prompt != task.prompt;
    if is_outdated && state.context.calls.is_empty() && matches!(state.messages(), [Message::User(_)]) {
        return consult(Purpose::Start);
    }
    if let Some(ending) = calls::dead_end(state, task) {
        return give_up(ending);
    }
    if out_of_turns {
        return give_up(turn_limit());
    }
    match (state.time_left(task), window::fit(state, task, window)) {
        (Err(ending), _) | (_, Some(Need::GiveUp(ending))) => give_up(ending),
        (_, Some(Need::Record(event))) => Step::Record(vec![event]),
        (Ok(time_left), Some(Need::Summary(record))) => Step::Summarize { record, time_left },
        (Ok(time_left), None) => Step::Ask { time_left },
    }
}

impl State {
    /// The event that ends the current attempt, and the item with it if no attempt is to follow.
    pub fn end_attempt(&self, task: &Task, ending: Ending, now: Millis, retry_after: Option<Duration>) -> Event {
        let is_last = ending.reason.is_final() || self.attempt.number + 1 >= task.agent.limits.attempts;
        match self.kind {
            Kind::Task if is_last => return task.fail(ending),
            Kind::Chat | Kind::Call if is_last || !ending.reason.is_transient() => return Event::Finished(ending),
            _ => {}
        }
        let pause = (FIRST_PAUSE_MS << self.attempt.number.min(16)).min(LONGEST_PAUSE_MS);
        Event::AttemptEnded { ending, resume_at: now.saturating_add(pause.max(retry_after.map_or(0, millis))) }
    }

    pub(crate) fn time_left(&self, task: &Task) -> Result<Duration, Ending> {
        let spent = Duration::from_millis(self.spent().unsigned_abs());
        task.agent.limits.timeout.checked_sub(spent).filter(|left| !left.is_zero()).ok_or_else(|| task.timed_out())
    }
}

impl Task {
    /// How an attempt ends when its time is up.
    pub fn timed_out(&self) -> Ending {
        Ending::new(Reason::Timeout, format!("no answer within {:?}", self.agent.limits.timeout))
    }

    pub(crate) fn fail(&self, ending: Ending) -> Event {
        if self.agent.undo_on_failure && !self.dry_run {
            Event::Undoing { ending, by: None }
        } else {
            Event::Finished(ending)
        }
    }
}
