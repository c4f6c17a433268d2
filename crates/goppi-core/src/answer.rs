//! Whether an answer completes its item.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Access, Ending, Event, Millis, Outcome, Reason, State, Task, json::excerpt, state::Kind};

const OUTPUT_REPAIRS: usize = 2;
const REQUIRE_REMINDERS: usize = 1;

/// What follows from the model's answer, unless the ledger objects.
pub(crate) fn judge(state: &State, task: &Task, text: &str, now: Millis) -> Event {
    let Some(ending) = shortfall(state, task, text) else { return Event::Finished(Ending::new(Reason::Completed, "")) };
    let Ending { reason, detail } = &ending;
    let tries = state.context.corrections.iter().filter(|earlier| *earlier == reason).count();
    let correction = match reason {
        _ if state.attempt.turns >= task.agent.limits.turns => None,
        Reason::RequireUnmet if tries < REQUIRE_REMINDERS => {
            Some(format!("The task is not done: {detail}. Make that call, then answer again."))
        }
        Reason::OutputInvalid if tries < OUTPUT_REPAIRS => Some(format!(
            "Your answer does not fit the required JSON Schema: {detail}. Answer again with only the corrected JSON."
        )),
        _ => None,
    };
    match correction {
        Some(text) => Event::Corrected { reason: *reason, text },
        None => state.end_attempt(task, ending, now, None),
    }
}

/// How a person's own call ends, once it has its result.
pub(crate) fn judge_call(state: &State) -> Option<Event> {
    let result = state.context.calls.last()?.result.as_ref()?;
    let (reason, detail) =
        if result.outcome.succeeded() { (Reason::Completed, "") } else { (Reason::ToolError, result.text.as_str()) };
    Some(Event::Finished(Ending::new(reason, detail)))
}

fn shortfall(state: &State, task: &Task, text: &str) -> Option<Ending> {
    if text.trim().is_empty() {
        return Some(Ending::new(Reason::EmptyAnswer, "the model ended its turn without a word"));
    }
    write_not_made(state, task)
        .or_else(|| tools_failed(state))
        .or_else(|| require_unmet(state, task).filter(|_| state.kind == Kind::Task))
        .or_else(|| output_invalid(task, text))
}

/// A fresh context that answers without trying again is guessing too, so failures of earlier attempts count.
fn tools_failed(state: &State) -> Option<Ending> {
    let results =
        || state.context.exchange_calls().iter().filter_map(|call| Some((&call.call.name, call.result.as_ref()?)));
    let has_grounds = !state.context.written.is_empty() || results().any(|(_, result)| result.outcome.is_grounds());
    (state.some_call_failed && !has_grounds).then(|| {
        let detail = match results().rfind(|(_, result)| result.outcome.failed()) {
            Some((tool, result)) => format!("every tool call failed; {tool}: {}", excerpt(&result.text, 300)),
            None => "every tool call failed, and the model answered without trying again".into(),
        };
        Ending::new(Reason::ToolsFailed, detail)
    })
}

/// Such a call never reached the ledger, yet the answer may well speak of it as done.
fn write_not_made(state: &State, task: &Task) -> Option<Ending> {
    let is_write = |name: &str| task.agent.tools.get(name).is_some_and(|tool| matches!(tool.access, Access::Write(_)));
    let calls = state.context.exchange_calls().iter().filter(|call| is_write(&call.call.name));
    let latest: BTreeMap<_, _> = calls.filter_map(|call| Some((&call.call.name, call.result.as_ref()?))).collect();
    // A dry run has no ledger entry to object with.
    if let Some((tool, result)) = latest.iter().find(|(_, result)| task.dry_run && result.outcome == Outcome::Error) {
        return Some(Ending::new(Reason::WriteFailed, format!("{tool} failed: {}", excerpt(&result.text, 300))));
    }
    let (tool, result) = latest.into_iter().find(|(_, result)| result.outcome == Outcome::BadArguments)?;
    Some(Ending::new(Reason::WriteNotMade, format!("{tool} was never sent: {}", excerpt(&result.text, 300))))
}

fn require_unmet(state: &State, task: &Task) -> Option<Ending> {
    let succeeded = |tool: &String| {
        state.context.written.contains(tool)
            || state
                .context
                .calls
                .iter()
                .any(|it| it.call.name == *tool && it.outcome().is_some_and(Outcome::succeeded))
    };
    let missing: Vec<_> = task.agent.require.iter().filter(|tool| !succeeded(tool)).map(String::as_str).collect();
    (!missing.is_empty()).then(|| {
        Ending::new(Reason::RequireUnmet, format!("a successful call of {} is required", missing.join(" and of ")))
    })
}

fn output_invalid(task: &Task, text: &str) -> Option<Ending> {
    let output = task.agent.output.as_ref()?;
    let detail = match serde_json::from_str::<Value>(without_code_fence(text)) {
        Ok(value) => output.check(&value).err()?,
        Err(error) => format!("it is not JSON ({error})"),
    };
    Some(Ending::new(Reason::OutputInvalid, detail))
}

/// The JSON of an answer, without the Markdown fence that models like to put around it.
pub fn without_code_fence(text: &str) -> &str {
    let text = text.trim();
    let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    fenced.map_or(text, |inner| inner.strip_prefix("json").unwrap_or(inner).trim())
}
