//! The built-in tool with which a model pages and searches a result that it was not shown whole.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::{
    Args, Outcome, Returned, ToolSpec,
    context::{CallState, Context},
};

/// The tool's name.
pub const RECALL: &str = "read_result";

const PAGE_BYTES: usize = 12_000;
/// Room for the note that says how to go on.
const NOTE_BYTES: usize = 220;
/// How much is shown on each side of a match in a long line.
const AROUND_BYTES: usize = 200;

/// The tool as it is offered, once something has been shortened.
pub fn recall_spec() -> ToolSpec {
    ToolSpec {
        name: RECALL.into(),
        description: "Reads more of a tool result that was cut short or left out, or searches in it.".into(),
        schema: json!({
            "type": "object",
            "required": ["id"],
            "properties": {
                "id": {"type": "integer", "minimum": 0, "description": "The result's id."},
                "offset": {"type": "integer", "minimum": 0, "description": "The byte to start from."},
                "search": {"type": "string", "description": "Show only the places that have this text, in any case."},
            },
        }),
        deferred: true,
    }
}

pub(crate) fn stub(call: u32) -> String {
    format!("[Left out; {RECALL} id {call} has it.]")
}

/// The start of a result that is larger than `bytes`.
pub(crate) fn preview(call: &CallState, result: &Returned, bytes: usize) -> Option<String> {
    let text = &result.text;
    (text.len() > bytes && result.outcome != Outcome::Instructed).then(|| {
        let end = text.floor_char_boundary(bytes.saturating_sub(NOTE_BYTES));
        let (id, size, lines) = (call.number, text.len(), text.lines().count());
        format!(
            "{}\n[This is only the start: {end} of {size} bytes, {lines} lines in all. For the rest, call {RECALL} with \
             id {id} and offset {end}, or with a search text.]",
            &text[..end]
        )
    })
}

/// Answers a call of the tool, with no more than the model was shown of that result at first.
pub(crate) fn answer(context: &Context, args: &Args) -> Result<String, String> {
    let number = |name| args.get(name).and_then(Value::as_u64);
    let id = number("id").and_then(|id| u32::try_from(id).ok()).unwrap_or(u32::MAX);
    let text =
        &context.call(id).and_then(|call| call.result.as_ref()).ok_or(format!("no result has the id {id}"))?.text;
    let start = text.ceil_char_boundary(usize::try_from(number("offset").unwrap_or(0)).unwrap_or(usize::MAX));
    let budget = context.smallest_preview.unwrap_or(PAGE_BYTES).saturating_sub(NOTE_BYTES).max(NOTE_BYTES);
    Ok(match args.get("search").and_then(Value::as_str).filter(|sought| !sought.is_empty()) {
        Some(sought) => search(text, start, sought, budget),
        None => {
            let end = text.floor_char_boundary(start.saturating_add(budget));
            let more = if end < text.len() { format!("go on with offset {end}") } else { "that is the end".into() };
            format!("{}\n[Bytes {start} to {end} of {}; {more}.]", &text[start..end], text.len())
        }
    })
}

fn search(text: &str, start: usize, sought: &str, budget: usize) -> String {
    // Folding only ASCII keeps every offset.
    let (folded, sought) = (text.to_ascii_lowercase(), sought.to_ascii_lowercase());
    let (mut shown, mut shown_to, mut matches, mut resume_at) = (String::new(), start, 0, None);
    for at in folded[start..].match_indices(&sought).map(|(at, _)| start + at) {
        matches += 1;
        if at < shown_to || resume_at.is_some() {
            continue;
        }
        let (near, far) = (
            text.floor_char_boundary(at.saturating_sub(AROUND_BYTES)),
            text.ceil_char_boundary(at + sought.len() + AROUND_BYTES),
        );
        let from = text[near..at].rfind('\n').map_or(near, |line| near + line + 1);
        let to = text[at..far].find('\n').map_or(far, |line| at + line);
        if !shown.is_empty() && shown.len() + to - from + 24 > budget {
            resume_at = Some(at);
            continue;
        }
        let _ = writeln!(shown, "at {from}: {}", &text[from..to]);
        shown_to = to;
    }
    match resume_at {
        Some(at) => format!("{shown}[Matches: {matches}. Not all are shown; search again with offset {at}.]"),
        None => format!("{shown}[Matches: {matches}.]"),
    }
}
