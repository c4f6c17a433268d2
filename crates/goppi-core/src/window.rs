//! Keeping a conversation inside the model's window. The cheapest remedy comes first: a preview of a large result,
//! then masking old results all at once so that the prompt cache is rarely broken, and only then a summary.

use std::fmt::Write;

use crate::{
    Ending, Event, Message, Outcome, Reason, Shortening, State, Task,
    context::{CallState, Context, result_bytes},
    json::excerpt,
};

/// Hangul and dense JSON come to about this; English prose to fewer tokens.
const BYTES_PER_TOKEN: u64 = 3;
/// No text of any use packs tighter than this.
const MOST_BYTES_PER_TOKEN: u64 = 6;
/// What a provider adds of its own, such as its instructions on tool use.
const PROVIDER_TOKENS: u64 = 1_000;

const LARGEST_RESULT: usize = 32_000;
const SMALLEST_PREVIEW: usize = 400;
/// A turn's results may together be this many times the size of one.
const RESULTS_PER_TURN: usize = 3;
const SUMMARY_TRIES: u32 = 2;

/// The system prompt of the call that writes a summary.
pub const SUMMARIZER: &str = "You keep notes for an agent whose conversation has grown too long. From the record that \
    you are given, write what the agent needs in order to go on: what it was asked, what it has found (with exact ids, \
    names and amounts), what it has done, and what remains. Be brief. Write only the notes.";

/// What must happen before the model can be asked.
pub(crate) enum Need {
    Record(Event),
    /// A summary of this text.
    Summary(String),
    GiveUp(Ending),
}

impl State {
    /// About how many tokens the next request has.
    pub fn tokens(&self, task: &Task) -> u64 {
        let context = &self.context;
        let all = context.bytes + task.agent.setup_bytes(&context.loaded);
        match context.counted {
            Some((tokens, at)) => {
                (tokens + context.bytes.saturating_sub(at) / BYTES_PER_TOKEN).max(all / MOST_BYTES_PER_TOKEN)
            }
            None => all / BYTES_PER_TOKEN,
        }
    }

    /// More tokens than the next request can have: no token is shorter than a byte.
    pub fn tokens_at_most(&self, task: &Task) -> u64 {
        let context = &self.context;
        PROVIDER_TOKENS
            + match context.counted {
                Some((tokens, at)) => tokens + context.bytes.saturating_sub(at),
                None => context.bytes + task.agent.setup_bytes(context.loaded.iter().chain(&context.found_again)),
            }
    }
}

/// More tokens than the request for a summary of `record` can have.
pub fn summary_tokens_at_most(record: &str) -> u64 {
    PROVIDER_TOKENS + (SUMMARIZER.len() + record.len()) as u64
}

/// `window` is how many tokens the model takes, if that is known.
pub(crate) fn fit(state: &State, task: &Task, window: Option<u64>) -> Option<Need> {
    let context = &state.context;
    let for_input = window.map(|window| window - u64::from(task.agent.limits.max_output_tokens).min(window / 4));
    let room = for_input.into_iter().chain(context.too_large.map(|tokens| tokens * 2 / 3)).min();
    let shorten = |how| Some(Need::Record(Event::Shortened(how)));

    let one_result = room.map_or(LARGEST_RESULT, |room| ((room * BYTES_PER_TOKEN / 6) as usize).min(LARGEST_RESULT));
    if let Some(bytes) = preview(context, one_result) {
        return shorten(Shortening::Preview { bytes });
    }
    let tokens = state.tokens(task);
    let room = room.filter(|room| tokens > *room || context.is_refused)?;
    if let Some(before) = mask(context, room * BYTES_PER_TOKEN / 4) {
        return shorten(Shortening::Mask { before });
    }
    if context.failed_summaries >= SUMMARY_TRIES {
        let detail = "the conversation no longer fits the model's window, and the model gave no summary of it";
        return Some(Need::GiveUp(Ending::new(Reason::ContextOverflow, detail)));
    }
    // A summary that has just been made has left nothing more to sum up.
    if context.summary_end() > 1 {
        return Some(Need::Summary(record(context, (room * BYTES_PER_TOKEN * 2 / 3) as usize)));
    }
    if let Some(bytes) = preview(context, SMALLEST_PREVIEW) {
        return shorten(Shortening::Preview { bytes });
    }
    // The estimate errs on the large side, so that in a close case the provider has the last word.
    let is_hopeless = context.is_refused || window.is_some_and(|window| tokens > window * 3 / 2);
    is_hopeless.then(|| {
        let detail =
            format!("the skill, the tools and the prompt come to about {tokens} tokens, which the model cannot take");
        Need::GiveUp(Ending::new(Reason::ContextOverflow, detail))
    })
}

/// The size to cut the latest results to, if one of them is larger than its share.
fn preview(context: &Context, one_result: usize) -> Option<usize> {
    let calls = context.latest_calls();
    if !matches!(context.messages.last(), Some(Message::Results(_))) {
        return None;
    }
    let sizes = || {
        let cuttable = calls.iter().filter(|call| call.outcome() != Some(Outcome::Instructed));
        cuttable.filter_map(|call| call.result.as_ref()).map(|result| result.text.len())
    };
    let is_crowded = sizes().map(|size| size.min(one_result)).sum::<usize>() > one_result * RESULTS_PER_TURN;
    let share = if is_crowded { one_result * RESULTS_PER_TURN / calls.len() } else { one_result }.max(SMALLEST_PREVIEW);
    (context.preview.is_none_or(|cut| cut > share) && sizes().any(|size| size > share)).then_some(share)
}

/// The number of the oldest call whose result stays, if masking those before it gains anything. The latest turn's
/// results always stay, and before them as many as fit in `kept_bytes`.
fn mask(context: &Context, kept_bytes: u64) -> Option<u32> {
    let size = |call: &CallState| context.shown(call).map_or(0, result_bytes);
    let older = || context.calls[..context.latest].iter().filter(|call| call.number >= context.masked);
    let mut kept: u64 = context.latest_calls().iter().map(size).sum();
    let newest_to_go = older().rev().find(|call| {
        kept += size(call);
        kept > kept_bytes
    });
    let newest_to_go = newest_to_go.or_else(|| older().next_back())?;
    let gains = |call: &CallState| !call.is_lasting() && size(call) > 200;
    older().any(gains).then_some(newest_to_go.number + 1)
}

/// The messages that a summary replaces, as one text of at most about `limit` bytes.
fn record(context: &Context, limit: usize) -> String {
    let messages = &context.messages[..context.summary_end()];
    let mut text = String::new();
    for message in messages {
        let _ = match message {
            Message::User(said) => writeln!(text, "User: {said}"),
            Message::Assistant(reply) => {
                let calls =
                    reply.calls.iter().map(|call| format!(" [calls {} {}]", call.name, excerpt(&call.args, 300)));
                writeln!(text, "Agent: {}{}", reply.text, calls.collect::<String>())
            }
            Message::Results(results) => results.iter().try_for_each(|result| writeln!(text, "Tool: {}", result.text)),
        };
    }
    if text.len() > limit {
        // The start has the task and the notes so far, and the end has where the work stands.
        let cut = text.floor_char_boundary(limit / 2)..text.ceil_char_boundary(text.len() - limit / 2);
        text.replace_range(cut, "\n[…]\n");
    }
    text
}

#[cfg(test)]
mod tests;
