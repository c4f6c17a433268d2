//! The commands that drive items: `run`, `ask` and `undo`.

use std::{path::Path, sync::Arc};

use anyhow::Result;
use goppi::{CancellationToken, Job, Options, Outcome, Records, Status, Story, Summary};

use crate::{
    args::{Ask, Driving, Run, Undo},
    exit::{Exit, refuse},
    narrate,
    progress::{Detail, Display},
    prompt::Terminal,
    signals::{Signal, Signals},
    text::{brief, command, dollars, id_argument, note, one_line, plain, print, print_json, quoted},
};

pub async fn run(dir: &Path, args: Run) -> Result<Exit> {
    let job = Job::load(dir)?;
    let display = Display::new(Detail::Plan, args.driving.json);
    let Run { limit, only, name, dry_run, .. } = args;
    let has_plan = job.has_plan();
    let stop = stop_on_signal(&display, job.has_workers() && !dry_run);
    let mut options = Options { limit, only, name, dry_run, ..driving(&display, &args.driving, stop.clone()) };
    let console = if args.ui { Some(super::ui::start(dir, &args.listening, args.driving.json).await?) } else { None };
    if args.ui {
        (options.wait, options.approver) = (true, None);
    }
    let summary = goppi::run(job, options).await;
    let rehearsed = display.close();
    if summary.is_err() && display.has_finished_any() && has_plan && !dry_run {
        let status = Records::open(dir).and_then(|mut records| records.status(None));
        status.iter().flat_map(narrate::status).for_each(note);
    }
    if let Some(console) = console.as_ref().filter(|_| summary.is_err()) {
        console.close().await;
    }
    let summary = summary?;
    if args.driving.json {
        let mut status = serde_json::to_value(&summary.status)?;
        if dry_run {
            status["writes"] = rehearsed.into();
        }
        print_json(&status)?;
    }
    close(&summary, dir, has_plan, dry_run).iter().for_each(note);
    if let Some(console) = console {
        super::ui::outlast(console, dir, &stop).await;
    }
    Ok(summary.outcome.into())
}

fn close(summary: &Summary, dir: &Path, has_plan: bool, dry_run: bool) -> Vec<String> {
    let status = &summary.status;
    let mut lines = if has_plan { narrate::status(status) } else { Vec::from_iter(narrate::without_plan(status, dir)) };
    if summary.outcome == Outcome::Interrupted {
        lines.insert(0, "Stopped. Everything so far is recorded.".into());
    }
    if let Some(report) = &summary.first_report {
        let path = if dir == Path::new(".") { report.into() } else { dir.join(report) };
        lines.push(format!(
            "Reports: {}{}",
            one_line(&path.to_string_lossy()),
            if summary.finished > 1 { ", …" } else { "" }
        ));
    }
    if let Some(usd) = summary.projected_usd {
        lines.push(format!("At this rate, all {} items would cost about {}.", status.items.total, dollars(usd)));
    }
    if dry_run {
        lines.push("That was a dry run: no write was sent, and nothing was recorded.".into());
    } else if has_plan {
        lines.extend(narrate::next_steps(status, dir));
    }
    match status.items.total {
        _ if !has_plan => {}
        0 => lines.push("The plan has no items.".into()),
        total if summary.finished == 0 && status.items.completed == total => {
            lines.push(format!(
                "Nothing was left to do. `{}` starts every item afresh.",
                command(dir, "run --name NAME")
            ));
        }
        _ => {}
    }
    lines
}

pub async fn ask(dir: &Path, args: Ask) -> Result<Exit> {
    let job = Job::load(dir)?;
    let display = Display::new(Detail::Notices, args.driving.json);
    let asked =
        goppi::ask(job, &args.text.join(" "), driving(&display, &args.driving, stop_on_signal(&display, false))).await;
    display.close();
    let (outcome, story) = asked?;
    match &story.answer {
        _ if args.driving.json => print_json(&story)?,
        Some(answer) => print(plain(answer.trim_end()))?,
        None => {}
    }
    if outcome != Outcome::Completed {
        note(format!("No answer: {}", standing(&story, dir)));
    }
    Ok(outcome.into())
}

pub async fn undo(dir: &Path, args: Undo) -> Result<Exit> {
    let job = Arc::new(Job::load(dir)?);
    let items = if args.failed { failed_with_writes(dir, args.name.as_deref())? } else { args.items };
    let display = Display::new(Detail::Notices, false);
    let undone = goppi::undo(job, &items, &args.person.name(), Options { name: args.name, ..attended(&display) }).await;
    display.close();
    let (outcome, stories) = undone?;
    let mut records = Records::open(dir)?;
    for story in &stories {
        print(format!("{}: {}", one_line(&story.item), standing(story, dir)))?;
        narrate::in_other_runs(&records.writes_in_other_runs(story)?, dir).iter().for_each(note);
    }
    Ok(outcome.into())
}

/// The items that `undo --failed` is for. It says what that leaves to other runs.
fn failed_with_writes(dir: &Path, name: Option<&str>) -> Result<Vec<String>> {
    let mut records = Records::open(dir)?;
    let (Status { run, runs, .. }, items) = (records.status(name)?, records.failed_with_writes(name)?);
    let Some(run) = run else { return Ok(items) };
    let others: Vec<_> = runs.iter().filter(|other| **other != run).collect();
    if !others.is_empty() {
        note(format!("note: a write that run {} got as a repeat stays with the run that made it", one_line(&run)));
    }
    for other in others {
        if !records.failed_with_writes(Some(other))?.is_empty() {
            let undo = command(dir, &format!("undo --failed --name {}", quoted(other)));
            note(one_line(&format!("note: writes of failed items of run {other} still stand; `{undo}` is for those")));
        }
    }
    if items.is_empty() {
        let hint = format!("`{}` lists an item's writes, in other runs too", command(dir, "show ID"));
        return Err(refuse(format!("no failed item of run {run:?} has a write of its own to undo"), hint));
    }
    Ok(items)
}

/// Where an item without an answer stands, and what to do about it.
pub(super) fn standing(story: &Story, dir: &Path) -> String {
    let show = command(dir, &format!("show {}", id_argument(&story.item)));
    match (&story.exit_reason, story.status.as_str()) {
        (Some(reason), _) => {
            format!("{} ({reason}). `{show}` tells more.", brief(story.detail.as_deref().unwrap_or_default(), 1_000))
        }
        (None, "waiting") => {
            format!(
                "a call waits for a person. `{}` lists it; once it is decided, `{}` goes on.",
                command(dir, "approvals"),
                command(dir, "run")
            )
        }
        (None, _) => format!("stopped. `{show}` tells how far it came."),
    }
}

pub(super) fn driving(display: &Arc<Display>, args: &Driving, stop: CancellationToken) -> Options {
    Options { model: args.model.clone(), wait: args.wait, follow: args.verbose, ..attended_until(display, stop) }
}

/// Options that show progress, ask the person at the terminal, and stop on a signal.
pub(super) fn attended(display: &Arc<Display>) -> Options {
    attended_until(display, stop_on_signal(display, false))
}

fn attended_until(display: &Arc<Display>, stop: CancellationToken) -> Options {
    Options { watcher: Some(display.watcher()), approver: Terminal::approver(display), stop, ..Options::default() }
}

/// With `has_workers`, only a person's Ctrl-C stops the work: it must outlive a machine that is being shut down.
pub(super) fn stop_on_signal(display: &Arc<Display>, has_workers: bool) -> CancellationToken {
    let stop = CancellationToken::new();
    let (stopping, shown) = (stop.clone(), Arc::clone(display));
    if let Ok(mut signals) = Signals::listen() {
        tokio::spawn(async move {
            let is_detaching = signals.next().await == Signal::Terminate && has_workers;
            shown.release();
            if is_detaching {
                shown.say("Detached. The workers go on, and `goppi run` attaches again.");
            } else {
                stopping.cancel();
                shown.say("Stopping once the calls in flight are recorded. Press Ctrl-C again to stop at once.");
                signals.next().await;
                if has_workers {
                    shown.say("The workers may not have been stopped. `goppi run` attaches again.");
                }
            }
            shown.close();
            std::process::exit(Exit::Interrupted as i32);
        });
    }
    stop
}
