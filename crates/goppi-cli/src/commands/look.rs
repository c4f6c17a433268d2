//! The commands that only read the log: `status`, `show` and `audit`.

use std::{
    io::{self, BufWriter, Write},
    path::Path,
};

use anyhow::Result;
use goppi::{Job, Records, Story};
use serde_json::Value;

use crate::{
    args::View,
    exit::Exit,
    narrate,
    text::{brief, command, cost, counted, indented, json, note, one_line, print, print_json},
};

const STEP_WIDTH: usize = 600;

pub fn status(dir: &Path, view: &View) -> Result<()> {
    let status = Records::open(dir)?.status(view.name.as_deref())?;
    if view.json {
        return Ok(print_json(&status)?);
    }
    if view.name.is_none() && status.items.total == 0 && Job::load_offline(dir).is_ok_and(|job| !job.has_plan()) {
        print("The job has no `items`, so it has no plan to run.")?;
        narrate::without_plan(&status, dir).iter().try_for_each(print)?;
        note(format!("Next: `{}` or `{}`", command(dir, "chat"), command(dir, "ask TEXT")));
        return Ok(());
    }
    narrate::status(&status).iter().chain(&narrate::breakdown(&status.breakdown)).try_for_each(print)?;
    let others: Vec<_> = status
        .runs
        .iter()
        .rev()
        .filter(|run| Some(*run) != status.run.as_ref())
        .take(5)
        .map(|run| one_line(run))
        .collect();
    if !others.is_empty() {
        print(format!("Other runs: {}{}", others.join(", "), if status.runs.len() > 6 { ", …" } else { "" }))?;
    }
    if view.name.is_none() {
        narrate::next_steps(&status, dir).iter().for_each(note);
    }
    Ok(())
}

pub fn show(dir: &Path, id: &str, view: &View) -> Result<()> {
    let mut records = Records::open(dir)?;
    let story = records.story(view.name.as_deref(), id)?;
    if view.json { print_json(&story) } else { tell(&story, dir) }?;
    narrate::in_other_runs(&records.writes_in_other_runs(&story)?, dir).iter().for_each(note);
    Ok(())
}

fn tell(story: &Story, dir: &Path) -> io::Result<()> {
    let reason =
        story.exit_reason.as_ref().filter(|reason| **reason != story.status).map(|reason| format!(" ({reason})"));
    print(format!(
        "{} in run {}: {}{}",
        one_line(&story.item),
        one_line(&story.run),
        story.status,
        reason.unwrap_or_default()
    ))?;
    story.detail.iter().try_for_each(|detail| print(indented(detail, "  ")))?;
    let usage = &story.usage;
    let calls = counted(usage.model_calls, "model call");
    print(format!("{calls}, {} tokens in and {} out, {}\n", usage.input_tokens, usage.output_tokens, cost(usage)))?;
    for step in &story.steps {
        let time = step.time.as_deref().and_then(|time| time.parse::<jiff::Timestamp>().ok());
        let time = time
            .map(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%m-%d %H:%M:%S").to_string());
        print(format!("{}  turn {}  {}", time.unwrap_or_default(), step.turn, narrate::step(step, STEP_WIDTH)))?;
    }
    if !story.writes.is_empty() {
        print("\nWrites:")?;
    }
    for write in &story.writes {
        let (args, state) = (
            brief(&Value::Object(write.args.clone()).to_string(), STEP_WIDTH),
            write.state.to_string().replace('_', " "),
        );
        let id = write.id.as_ref().map(|id| format!(" (id {id})")).unwrap_or_default();
        print(format!("  {} {args}: {state}{id}", one_line(&write.tool)))?;
        if let Some(id) = write.id.as_ref().filter(|_| write.state == goppi::WriteState::Failed) {
            print(format!(
                "    If it is certain that nothing happened: `{}`",
                command(dir, &format!("resolve {id} --not-done"))
            ))?;
        }
    }
    match &story.answer {
        Some(answer) => {
            let report = story.report.as_deref().map(|path| format!(" ({})", one_line(path))).unwrap_or_default();
            print(format!("\nAnswer{report}:\n{}", indented(answer, "  ")))
        }
        None => Ok(()),
    }
}

pub fn audit(dir: &Path) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    Records::open(dir)?.audit(|line| writeln!(out, "{}", json(&serde_json::to_string(line)?)))?;
    Ok(out.flush()?)
}

pub fn verify(dir: &Path, head: Option<&str>, json: bool) -> Result<Exit> {
    let verified = Records::open(dir)?.verify(head)?;
    match &verified.broken {
        _ if json => print_json(&verified)?,
        Some(broken) => print(format!("The log is not sound: {}", one_line(&broken.to_string())))?,
        None => {
            print(format!("The log is sound: {} entries.\nhead {}", verified.entries, verified.head))?;
            note(
                "Keep the head elsewhere. Given later as --head, it shows whether the log was cut short or rewritten.",
            );
        }
    }
    Ok(if verified.broken.is_some() { Exit::Failed } else { Exit::Done })
}
