//! The commands about writes and requests for input that wait for a person: `approvals`, `approve`, `deny` and `resolve`.

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;
use goppi::{Approval, Decision, Records, Story, WriteState};
use serde_json::Value;

use super::chat;
use crate::{
    args::{Choice, Filter},
    exit::refuse,
    narrate,
    text::{command, id_argument, note, one_line, print, print_json, quoted},
};

fn matching(records: &mut Records, filter: &Filter) -> Result<Vec<Approval>> {
    let items: Vec<_> = filter.item.iter().map(|item| goppi::normal_name(item)).collect();
    let is_tool = |approval: &Approval, tool: &String| {
        *tool == approval.tool || *tool == format!("{}.{}", approval.server, approval.tool)
    };
    let mut approvals = records.approvals()?;
    approvals.retain(|it| {
        (items.is_empty() || items.contains(&it.item)) && filter.tool.iter().all(|tool| is_tool(it, tool))
    });
    Ok(approvals)
}

pub fn list(dir: &Path, filter: &Filter, json: bool) -> Result<()> {
    let approvals = matching(&mut Records::open(dir)?, filter)?;
    if json {
        return Ok(print_json(&approvals)?);
    }
    approvals.iter().try_for_each(|approval| print(format!("{}\n", narrate::approval(approval))))?;
    let has = |state| approvals.iter().any(|approval| approval.state == state && approval.input.is_none());
    if approvals.iter().any(|approval| approval.input.is_some()) {
        note(format!("Next: `{}` or `{}`", command(dir, "approve ID --input JSON"), command(dir, "deny ID")));
    }
    if has(WriteState::Proposed) {
        note(format!("Next: `{}` or `{}`", command(dir, "approve ID"), command(dir, "deny ID --reason TEXT")));
    }
    if has(WriteState::InDoubt) {
        note(format!(
            "Next: find out whether it took effect, then `{}` or `--not-done`",
            command(dir, "resolve ID --done")
        ));
    }
    if approvals.is_empty() {
        note("No write waits for a person.");
    }
    Ok(())
}

pub fn decide(dir: &Path, choice: &Choice, decision: &Decision) -> Result<()> {
    let mut records = Records::open(dir)?;
    let (open_to_it, verb) = match decision {
        Decision::Approve => (WriteState::Proposed, "approved"),
        Decision::Input(_) => (WriteState::Proposed, "answered"),
        Decision::Deny(_) => (WriteState::Proposed, "denied"),
        Decision::Done(_) => (WriteState::InDoubt, "resolved as done"),
        Decision::NotDone => (WriteState::InDoubt, "resolved as not done"),
    };
    let mut ids = choice.ids.clone();
    if ids.is_empty() {
        // Approving writes in bulk fills in no form, and an answer in bulk approves no write.
        let is_meant = |it: &Approval| match decision {
            Decision::Approve => it.input.is_none(),
            Decision::Input(_) => it.input.is_some(),
            _ => true,
        };
        let open = matching(&mut records, &choice.filter)?.into_iter().filter(|it| it.state == open_to_it);
        ids.extend(open.filter(is_meant).map(|it| it.id));
    }
    if ids.is_empty() {
        return Err(refuse(
            format!(
                "no such {} waits to be {verb}",
                if matches!(decision, Decision::Input(_)) { "request" } else { "write" }
            ),
            format!("`{}` lists what is open", command(dir, "approvals")),
        ));
    }
    if ids.len() > 1 && matches!(decision, Decision::Done(Some(_))) {
        return Err(refuse("one --result cannot be that of several writes", "resolve them one at a time"));
    }
    let decided = records.decide(&ids, decision, &choice.person.name())?;
    for Approval { id, item, tool, args, .. } in &decided {
        print(one_line(&format!("{id} {verb}: {tool} {} for item {item}", Value::Object(args.clone()))))?;
    }
    ways_on(&mut records, &decided, dir).iter().for_each(note);
    Ok(())
}

/// The commands that act on what was decided.
fn ways_on(records: &mut Records, decided: &[Approval], dir: &Path) -> BTreeSet<String> {
    let is_undone_by_hand =
        |story: &Story| story.steps.iter().any(|step| step.event == "undoing" && step.person.is_some());
    let way_on = |Approval { run, item, undo, .. }: &Approval| {
        // A chat is a run of its own, which spares reading the story of each item of a plan.
        if run == item && !undo && records.story(Some(run), item).is_ok_and(|story| chat::is_chat(&story)) {
            format!("Next: `{}` goes on with the chat", chat::resume_command(dir, item))
        } else if *undo && records.story(Some(run), item).is_ok_and(|story| is_undone_by_hand(&story)) {
            // `run` would also try failed items again, which may make the write anew.
            let undo = command(dir, &format!("undo --name {} {}", quoted(run), id_argument(item)));
            format!("Next: a run that is going on picks this up; otherwise `{undo}`")
        } else {
            format!("Next: a run that is going on picks this up; otherwise `{}`", command(dir, "run"))
        }
    };
    decided.iter().map(way_on).collect()
}

/// What `approve` means, with or without `--input`.
pub fn consent(input: Option<&str>) -> Result<Decision> {
    let read = input.map(serde_json::from_str).transpose();
    let hint = r#"give the form's fields as an object, as in --input '{"size": "M"}'"#;
    Ok(read
        .map_err(|error| refuse(format!("--input is not JSON: {error}"), hint))?
        .map_or(Decision::Approve, Decision::Input))
}

/// A tool's result as a person gives it: JSON if it is, else text.
pub fn parse_result(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}
