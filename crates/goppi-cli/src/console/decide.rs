//! Decisions and undos. Each has two steps at one address: a page that shows exactly what is at stake, and its form.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use axum::{
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use goppi::{Decision, Error, Job, Options, Outcome, Records};
use minijinja::{context, value::Serde};
use serde_json::Value;
use tokio::runtime::Handle;

use super::visit::{Visit, unusable};
use crate::commands::decide::parse_result;

/// More than fit on a few pages of the inbox.
const MOST_AT_ONCE: usize = 200;

fn decision<'a>(visit: &'a Visit, records: &mut Records) -> Result<(&'a str, Decision), Error> {
    let action = visit.get("action").unwrap_or_default();
    let decision = match action {
        "approve" => Decision::Approve,
        "deny" => Decision::Deny(visit.get("reason").unwrap_or_default().trim().replace("\r\n", "\n")),
        "done" => Decision::Done(visit.get("result").map(|result| parse_result(result.trim()))),
        "not_done" => Decision::NotDone,
        "answer" => {
            let [id] = visit.all("id")[..] else { return Err(unusable("id")) };
            let schema = records.case(id)?.and_then(|case| case.approval.input?.schema);
            Decision::Input(filled_in(visit, &schema.unwrap_or_default()))
        }
        _ => return Err(unusable("action")),
    };
    Ok((action, decision))
}

/// The fields of a server's form, typed as its schema says. A blank one is left out.
fn filled_in(visit: &Visit, schema: &Value) -> Value {
    let typed = |(name, field): (&String, &Value)| {
        let given = visit.all(&format!("field.{name}"));
        let value = match field["type"].as_str() {
            Some("array") if !given.is_empty() || field.get("default").is_some() => given.into(),
            Some("string") => (*given.last()?).into(),
            _ => parse_result(given.last()?),
        };
        Some((name.clone(), value))
    };
    Value::Object(schema["properties"].as_object().into_iter().flatten().filter_map(typed).collect())
}

/// The distinct values of the parameter `name`.
fn chosen<'a>(visit: &'a Visit, name: &str) -> Result<Vec<&'a str>, Error> {
    let mut seen = HashSet::new();
    let mut values = visit.all(name);
    values.retain(|value| seen.insert(*value));
    if values.len() > MOST_AT_ONCE {
        let hint = format!("choose up to {MOST_AT_ONCE}, or use the command line");
        return Err(Error::Request { message: "too many were chosen at once".into(), hint });
    }
    Ok(values)
}

pub fn review(visit: &Visit, records: &mut Records) -> Result<Response, Error> {
    show(visit, records, None)
}

fn show(visit: &Visit, records: &mut Records, refusal: Option<String>) -> Result<Response, Error> {
    let (action, decision) = decision(visit, records)?;
    let (mut cases, mut left_out, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
    for id in chosen(visit, "id")? {
        match records.case(id)? {
            Some(case) if records.is_open_to(id, &decision)? => cases.push(case),
            Some(case) => left_out.push(case),
            None => unknown.push(id),
        }
    }
    let (cases, left_out, unknown) = (Serde(cases), Serde(left_out), Serde(unknown));
    Ok(visit.render("decide.html", context! { action, cases, left_out, unknown, refusal }))
}

pub fn record(visit: &Visit, records: &mut Records) -> Result<Response, Error> {
    let (action, decision) = decision(visit, records)?;
    let ids: Vec<_> = chosen(visit, "id")?.into_iter().map(str::to_owned).collect();
    if ids.is_empty() || (ids.len() > 1 && matches!(decision, Decision::Done(Some(_)))) {
        return Err(unusable("id"));
    }
    match records.decide(&ids, &decision, visit.person()) {
        Ok(decided) => Ok(to_inbox(action, decided.len())),
        Err(Error::Request { message, .. }) => {
            Ok((StatusCode::CONFLICT, show(visit, records, Some(message))?).into_response())
        }
        Err(error) => Err(error),
    }
}

fn to_inbox(did: &str, count: usize) -> Response {
    Redirect::to(&format!("inbox?did={did}&count={count}")).into_response()
}

/// The chosen items by run. A parameter holds both names, parted by a tab, which that of a run cannot hold.
fn items_by_run(visit: &Visit) -> Result<BTreeMap<&str, Vec<String>>, Error> {
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for both in chosen(visit, "item")? {
        let (run, item) = both.split_once('\t').ok_or_else(|| unusable("item"))?;
        runs.entry(run).or_default().push(item.to_owned());
    }
    Ok(runs)
}

pub fn review_undo(visit: &Visit, records: &mut Records) -> Result<Response, Error> {
    let mut stories = Vec::new();
    for (run, items) in items_by_run(visit)? {
        for item in items {
            stories.push(records.story(Some(run), &item)?);
        }
    }
    Ok(visit.render("undo.html", context! { stories => Serde(stories) }))
}

pub fn undo(visit: &Visit, _: &mut Records) -> Result<Response, Error> {
    let (job, runs) = (Arc::new(Job::load(&visit.console.dir)?), items_by_run(visit)?);
    let (count, mut did) = (runs.values().map(Vec::len).sum::<usize>(), "undo");
    if count == 0 {
        return Err(unusable("item"));
    }
    for (run, items) in runs {
        let (console, job) = (Arc::clone(&visit.console), Arc::clone(&job));
        let (run, person) = (run.to_owned(), visit.person().to_owned());
        // Its store calls block this thread; its connections are driven by the runtime.
        let undo = move |items: &[String], wait| {
            let options = Options { name: Some(run.clone()), wait, stop: console.stop.clone(), ..Options::default() };
            let _share = console.undoing.blocking_read();
            Handle::current().block_on(goppi::undo(Arc::clone(&job), items, &person, options))
        };
        match undo(&items, false)? {
            (Outcome::Completed, _) => {}
            (Outcome::Waiting, stories) => {
                did = "undo_waits";
                let waiting = stories.into_iter().filter(|story| story.exit_reason.is_none());
                let waiting: Vec<_> = waiting.map(|story| story.item).collect();
                // So that it goes on once it is approved, although no run may be going on.
                tokio::task::spawn_blocking(move || {
                    if let Err(error) = undo(&waiting, true) {
                        crate::exit::report(&error.into());
                    }
                });
            }
            _ => did = "undo_failed",
        }
    }
    Ok(to_inbox(did, count))
}
