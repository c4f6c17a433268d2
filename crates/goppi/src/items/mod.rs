//! The plan: reading its rows, naming them, and loading them into a run.

mod identity;
mod plan_json;
mod report_path;

use std::path::PathBuf;

use goppi_core::{RunId, expr::Scope};
use serde_json::Value;

pub(crate) use self::{
    identity::Identity,
    plan_json::PlanJson,
    report_path::{ReportPath, ReportTemplate},
};
use crate::{
    Error, Job,
    job::{self, file::Items},
    store::{Import, Log, Mark, Planned},
};

/// One row as its file has it.
pub(crate) struct Row {
    /// Its line, counted from 1.
    pub line: usize,
    pub input: Value,
    /// Its status, if the file is a `plan.json`.
    pub mark: Option<Mark>,
}

/// What reading the plan came to.
#[derive(Default)]
pub(crate) struct Loaded {
    /// The `plan.json` to keep up to date.
    pub mirror: Option<PathBuf>,
    /// How many rows were left out as exact copies of earlier ones.
    pub copies: usize,
}

/// Brings the items of `run` in line with the job's plan. Any row that could not be run is refused now.
pub(crate) fn load(job: &Job, log: &mut Log<'_>, run: RunId, run_name: &str) -> Result<Loaded, Error> {
    let place = job.source.at("items");
    let mut loaded = Loaded::default();
    let (file, rows): (_, Vec<Row>) = match &job.file.items {
        None => {
            return Err(
                place.error("the job has no items", "add `items = \"FILE\"` or a list, or use `goppi ask TEXT`")
            );
        }
        Some(Items::Inline(values)) => {
            (None, values.iter().zip(1..).map(|(input, line)| Row { line, input: input.clone(), mark: None }).collect())
        }
        Some(Items::File(name)) => {
            let path = job::shown(job.dir.join(name));
            loaded.mirror = plan_json_path(job);
            // The mirror writes it again.
            if loaded.mirror.is_some() && !path.exists() && log.counts(run)?.total > 0 {
                return Ok(loaded);
            }
            let text = job::read_named(&job.dir, name, &place)?;
            let rows = if loaded.mirror.is_some() { PlanJson::parse(&path, &text)?.rows()? } else { lines(&text) };
            (Some(path), rows)
        }
    };
    let refuse = |line: usize, message: String, hint: &str| match &file {
        Some(path) => Error::input(path, Some(line), message, hint),
        None => place.error(format!("item {line}: {message}"), hint),
    };
    let mut import = Import::begin(log, run)?;
    for row in rows {
        let line = row.line;
        let planned = prepare(job, row, run_name).map_err(|(message, hint)| refuse(line, message, &hint))?;
        match import.add(&planned)? {
            None => {}
            Some((_, true)) => loaded.copies += 1,
            Some((first, false)) => {
                let message = format!("the id {:?} is also that of row {first}, which differs", planned.name);
                return Err(refuse(
                    line,
                    message,
                    "make the ids unique, or set `id` to a template that tells the rows apart",
                ));
            }
        }
    }
    import.finish()?;
    Ok(loaded)
}

/// The job's `plan.json`, if its items come from one.
pub(crate) fn plan_json_path(job: &Job) -> Option<PathBuf> {
    let Some(Items::File(name)) = &job.file.items else { return None };
    let path = job::shown(job.dir.join(name));
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")).then_some(path)
}

fn lines(text: &str) -> Vec<Row> {
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim).zip(1..);
    lines
        .filter(|(text, _)| !text.is_empty())
        .map(|(text, line)| Row { line, input: text.into(), mark: None })
        .collect()
}

/// Fails with a message and a hint.
fn prepare(job: &Job, row: Row, run_name: &str) -> Result<Planned, (String, String)> {
    let mut scope = Scope { item: row.input, id: String::new(), run: run_name.to_owned() };
    let refuse = |key: &str, error: String, item: &Value| {
        let hint = match item {
            Value::Object(fields) => format!("this row has: {}", fields.keys().cloned().collect::<Vec<_>>().join(", ")),
            _ => "this item has no columns: write `{{ item }}` for its text".into(),
        };
        (format!("`{key}` cannot be filled in: {error}"), hint)
    };
    // `plan.json` is updated by its own keys.
    let name = if row.mark.is_some() { Identity::Content.name(&scope) } else { job.identity.name(&scope) };
    scope.id = name.map_err(|error| refuse("id", error, &scope.item))?;
    job.prompt.render(scope.names()).map_err(|error| refuse("prompt", error.to_string(), &scope.item))?;
    let report = job.report.render(&scope).map_err(|error| refuse("report", error.to_string(), &scope.item))?;
    Ok(Planned { position: row.line, name: scope.id, input: scope.item, report, mark: row.mark })
}

/// An id as the store keeps it. macOS and some exports spell Hangul in pieces, which must name the same item.
pub fn normal_name(id: &str) -> String {
    use unicode_normalization::UnicodeNormalization;
    // The store parts a sub-agent's name from its item's with this character.
    id.replace('\u{1f}', " ").trim().nfc().collect()
}
