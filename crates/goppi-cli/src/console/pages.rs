//! The pages that only read.

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use goppi::{Error, ItemFilter, Records, WriteState};
use minijinja::{context, value::Serde};

use super::visit::{Visit, unusable};

pub fn run(visit: &Visit, records: &mut Records) -> Result<Response, Error> {
    let overview = records.overview(visit.get("run"))?;
    let filter = ItemFilter {
        status: visit.get("status"),
        exit_reason: visit.get("cause"),
        text: visit.get("q").unwrap_or_default(),
        after: visit.number("after")?,
    };
    let found = records.items(overview.status.run.as_deref(), filter)?;
    Ok(visit.render("run.html", context! { overview => Serde(overview), found => Serde(found) }))
}

pub fn runs(visit: &Visit, records: &mut Records) -> Result<Response, Error> {
    Ok(visit.render("runs.html", context! { page => Serde(records.runs(visit.number("after")?)?) }))
}

fn story(visit: &Visit, records: &mut Records) -> Result<goppi::Story, Error> {
    records.story(visit.get("run"), visit.get("id").ok_or_else(|| unusable("id"))?)
}

pub fn item(visit: &Visit, records: &mut Records) -> Result<Response, Error> {
    Ok(visit.render("item.html", context! { story => Serde(story(visit, records)?) }))
}

pub fn item_json(visit: &Visit, records: &mut Records) -> Result<Response, Error> {
    Ok(Json(story(visit, records)?).into_response())
}

pub fn inbox(visit: &Visit, records: &mut Records) -> Result<Response, Error> {
    let state = visit.get("state").map(|state| serde_json::from_value::<WriteState>(state.into()));
    let page = records.inbox(state.transpose().map_err(|_| unusable("state"))?, visit.number("after")?)?;
    let values =
        context! { page => Serde(page), settled => Serde(records.settled()?), count => visit.number("count")? };
    Ok(visit.render("inbox.html", values))
}

pub fn audit(visit: &Visit, records: &mut Records) -> Result<Response, Error> {
    let page = records.audit_page(visit.number("entry")?.map(|entry| entry.saturating_add(1)))?;
    let chain = visit.console.chain.state(&visit.console.dir);
    Ok(visit.render("audit.html", context! { page => Serde(page), chain => Serde(chain) }))
}

pub fn verify(visit: &Visit, _: &mut Records) -> Result<Response, Error> {
    visit.console.chain.check(&visit.console.dir, visit.get("head"));
    Ok(Redirect::to("audit").into_response())
}

pub fn evaluations(visit: &Visit, records: &mut Records) -> Result<Response, Error> {
    let names = records.evaluations();
    let name = visit.get("name").or(names.first().map(String::as_str));
    let evaluation = Serde(name.map(|name| records.evaluation(name)).transpose()?);
    let after = visit.number("after")?.unwrap_or(0).clamp(0, i32::MAX.into());
    Ok(visit.render("evaluations.html", context! { names => Serde(&names), evaluation, after }))
}

pub fn missing(visit: &Visit, _: &mut Records) -> Result<Response, Error> {
    Ok((StatusCode::NOT_FOUND, visit.render("error.html", context! {})).into_response())
}
