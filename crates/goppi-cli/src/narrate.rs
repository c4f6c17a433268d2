//! The library's views in words.

use std::path::Path;

use console::style;
use goppi::{Approval, Counts, Line, Status, WriteState};
use serde_json::Value;

use crate::text::{brief, command, cost, counted, duration, id_argument, one_line, quoted};

pub fn compact(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// One event on one line, with foreign text cut to `width` characters.
pub fn step(line: &Line, width: usize) -> String {
    let cut = |value: &Value| brief(&compact(value), width);
    let mut parts: Vec<_> = line.agent.iter().map(|agent| format!("{agent}:")).collect();
    parts.push(line.event.replace('_', " "));
    parts.extend(line.tool_name.as_deref().map(|tool| brief(tool, 80)));
    parts.extend(line.args.as_ref().map(cut));
    parts.extend(line.outcome.map(|outcome| format!("→ {}", outcome.to_string().replace('_', " "))));
    parts.extend(line.exit_reason.as_ref().filter(|reason| *reason != line.event).map(|reason| format!("({reason})")));
    parts.extend(line.person.as_deref().map(|person| format!("by {}", one_line(person))));
    parts.extend(
        line.rule.as_deref().filter(|_| line.outcome.is_none()).map(|rule| format!("[{}]", brief(rule, width))),
    );
    parts.extend(line.usage.map(|usage| format!("{}+{} tokens", usage.input, usage.output)));
    parts.extend(line.ms.filter(|ms| *ms > 0).map(|ms| duration(ms as f64 / 1e3)));
    let calls = line.calls.iter().map(|call| format!("calls {} {}", cut(&call["tool_name"]), cut(&call["args"])));
    let said = line
        .text
        .iter()
        .chain(&line.detail)
        .map(|text| brief(text, width))
        .chain(calls)
        .chain(line.result.as_ref().map(cut));
    let said: Vec<_> = said.collect();
    if said.is_empty() { parts.join(" ") } else { format!("{}: {}", parts.join(" "), said.join("; ")) }
}

/// How far a tool says that its call has come.
pub fn progress(tool: &str, progress: &goppi::mcp::Progress) -> String {
    let total = progress.total.map(|total| format!(" of {total}")).unwrap_or_default();
    let message = progress.message.as_deref().map(|message| format!(": {}", brief(message, 160))).unwrap_or_default();
    format!("{} is at {}{total}{message}", brief(tool, 80), progress.progress)
}

/// Such as `3 of 5 completed, 1 failed, 1 waiting`.
pub fn counts(counts: &Counts) -> String {
    let rest = [
        (counts.failed, "failed"),
        (counts.waiting, "waiting"),
        (counts.running, "running"),
        (counts.pending, "pending"),
    ];
    let rest = rest.iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!(", {count} {word}"));
    format!("{} of {} completed{}", counts.completed, counts.total, rest.collect::<String>())
}

/// A run's counts, cost and time, and its failures by cause.
pub fn status(status: &Status) -> Vec<String> {
    let Some(run) = &status.run else { return vec![format!("Not run yet: {}", counts(&status.items))] };
    let usage = &status.usage;
    let cached = match usage.cached_tokens {
        0 => String::new(),
        cached => format!(" ({:.0}% cached)", 100.0 * cached as f64 / usage.input_tokens.max(1) as f64),
    };
    let mut lines = vec![
        format!("Run {}: {}", one_line(run), counts(&status.items)),
        format!(
            "{}, {} tokens in{cached} and {} out, {}, {}",
            counted(usage.model_calls, "model call"),
            usage.input_tokens,
            usage.output_tokens,
            cost(usage),
            duration(status.seconds)
        ),
    ];
    if usage.abandoned_usd > 0.0 {
        lines.push(format!(
            "The budget also counts {} for calls that never got their reply",
            crate::text::dollars(usage.abandoned_usd)
        ));
    }
    for failure in &status.failures {
        let items: Vec<_> = failure.items.iter().map(|item| brief(item, 40)).collect();
        let more = if failure.count > items.len() as u64 { ", …" } else { "" };
        lines.push(format!("Failed, {} × {}: {}{more}", failure.count, failure.exit_reason, items.join(", ")));
        lines.extend((!failure.detail.is_empty()).then(|| format!("  {}", brief(&failure.detail, 400))));
    }
    lines.extend(waiting(status));
    lines
}

fn waiting(status: &Status) -> Option<String> {
    let open = [(status.proposed, "to approve"), (status.in_doubt, "in doubt")];
    let open: Vec<_> = open
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, words)| format!("{} {words}", counted(*count, "write")))
        .collect();
    (!open.is_empty()).then(|| format!("Waiting for a person: {}", open.join(", ")))
}

/// What is open in a job that is only asked questions, and so has no counts to tell.
pub fn without_plan(status: &Status, dir: &Path) -> Option<String> {
    waiting(status).map(|waiting| format!("{waiting}. `{}` lists what to decide.", command(dir, "approvals")))
}

/// Where the time and the money went.
pub fn breakdown(breakdown: &goppi::Breakdown) -> Vec<String> {
    const MOST_OF_A_KIND: usize = 8;
    let mut lines = Vec::new();
    for (kind, uses) in [("model", &breakdown.models), ("tool", &breakdown.tools), ("agent", &breakdown.agents)] {
        lines.extend(uses.iter().take(MOST_OF_A_KIND).map(|it| {
            let cost = if kind == "tool" {
                String::new()
            } else {
                it.cost_usd.map_or("cost unknown".into(), crate::text::dollars)
            };
            let (name, calls) = (brief(&it.name, 44), counted(it.calls, "call"));
            format!("  {kind:<7} {name:<44} {calls:>12} {:>10}  {cost}", duration(it.seconds)).trim_end().to_owned()
        }));
    }
    let waits =
        [("for rate limits", breakdown.throttled_seconds), ("for people", breakdown.waiting_for_people_seconds)];
    lines.extend(
        waits
            .iter()
            .filter(|(_, seconds)| *seconds >= 0.001)
            .map(|(what, seconds)| format!("  waiting {what:<57} {:>10}", duration(*seconds))),
    );
    if !lines.is_empty() {
        lines.insert(0, "Time and money, summed over items:".into());
    }
    lines
}

/// The commands that move the job on from `status`.
pub fn next_steps(status: &Status, dir: &Path) -> Vec<String> {
    let (run, items) = (command(dir, "run"), &status.items);
    let mut steps = Vec::new();
    if status.proposed + status.in_doubt > 0 {
        steps.push(format!("`{}` lists what to decide", command(dir, "approvals")));
    }
    let (undone, failures): (Vec<_>, Vec<_>) =
        status.failures.iter().partition(|failure| failure.exit_reason == "undone");
    if let Some(item) = failures.iter().flat_map(|failure| &failure.items).next() {
        steps.push(format!("`{}` tells what went wrong", command(dir, &format!("show {}", id_argument(item)))));
    }
    if let Some(item) = undone.iter().flat_map(|failure| &failure.items).next() {
        steps.push(format!("`{run} --only {}` runs an undone item again", quoted(item)));
    }
    steps.extend(match items {
        Counts { running: 1.., .. } => None,
        _ if items.pending + items.waiting > 0 || status.run.is_none() => Some(format!("`{run}` goes on")),
        _ if !failures.is_empty() => Some(format!("`{run}` tries the failed items again")),
        _ => None,
    });
    steps.into_iter().map(|step| format!("Next: {step}")).collect()
}

/// An item's writes in other runs, each with the command that reverses it.
pub fn in_other_runs(writes: &[goppi::Write], dir: &Path) -> Vec<String> {
    let line = |write: &goppi::Write| {
        let undo = command(dir, &format!("undo --name {} {}", quoted(&write.run), id_argument(&write.item)));
        let (run, tool, args) = (&write.run, &write.tool, brief(&Value::Object(write.args.clone()).to_string(), 200));
        let stands = if write.state == WriteState::Done { "still stands" } else { "is in doubt" };
        one_line(&format!("{tool} {args} of run {run} {stands}. To reverse it: `{undo}`"))
    };
    writes.iter().map(line).collect()
}

/// All that a person needs to decide on a write. The arguments are never shortened.
pub fn approval(approval: &Approval) -> String {
    let kind = match (approval.state, approval.undo) {
        _ if approval.input.is_some() => "asks for input",
        (WriteState::InDoubt, false) => "in doubt",
        (WriteState::InDoubt, true) => "undo in doubt",
        (_, false) => "to approve",
        (_, true) => "undo to approve",
    };
    let args = |args| one_line(&Value::Object(serde_json::Map::clone(args)).to_string());
    let mut lines = vec![
        format!("{}  {kind}: {}", style(&approval.id).bold(), style(one_line(&approval.tool)).bold()),
        format!("  item       {} (run {})", one_line(&approval.item), one_line(&approval.run)),
        format!("  arguments  {}", args(&approval.args)),
        format!("  why        {}", brief(&approval.why, 1_000)),
    ];
    if let Some(input) = &approval.input {
        lines.push(format!("  server says {}", one_line(&input.message)));
        lines.extend(input.schema.as_ref().map(|schema| format!("  form       {}", one_line(&schema.to_string()))));
        lines.extend(input.url.as_deref().map(|url| format!("  page       {}", one_line(url))));
    }
    lines.extend(approval.said.as_deref().map(|said| format!("  model says {}", brief(said, 1_000))));
    lines.extend(approval.earlier.iter().map(|write| {
        let state = write.state.to_string().replace('_', " ");
        format!(
            "  earlier    {} {}: {state}, by item {} at {}",
            one_line(&write.tool),
            args(&write.args),
            one_line(&write.item),
            write.since
        )
    }));
    lines.join("\n")
}
