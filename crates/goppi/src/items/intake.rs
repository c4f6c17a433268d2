//! Checks, names and stores a plan's rows. Any row that could not be run is refused here, before a model is asked.

use std::{collections::BTreeSet, path::Path};

use goppi_core::expr::Scope;

use super::{Identity, Row, Wanted, columns};
use crate::{
    Error, Job, job,
    run::SUMMARY,
    store::{Import, Planned},
};

const MOST_ITEMS: usize = 20_000_000;

/// Where a row stands.
#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    Inline,
    /// On a line of this file.
    Table(&'a Path),
    /// It is this whole file.
    File(&'a str),
}

/// The rows that repeat earlier ones, and the first of them.
struct Copies {
    count: usize,
    line: usize,
    original: usize,
}

pub(super) struct Intake<'a, 'c> {
    job: &'a Job,
    wanted: &'a Wanted,
    pub import: Import<'a, 'c>,
    /// Kept between rows for its run's name.
    scope: Scope,
    report_reads_item: bool,
    /// Whether only rendering the prompt shows that a row fits it.
    tries_prompt: bool,
    rows: usize,
    copies: Option<Copies>,
    warnings: BTreeSet<String>,
}

impl<'a, 'c> Intake<'a, 'c> {
    pub fn new(job: &'a Job, wanted: &'a Wanted, run_name: &str, import: Import<'a, 'c>) -> Self {
        Self {
            job,
            wanted,
            import,
            scope: Scope { run: run_name.to_owned(), ..Scope::default() },
            report_reads_item: job.report.reads().iter().any(|name| name.starts_with("item")),
            tries_prompt: !columns::only_inserts(job.prompt.source()),
            rows: 0,
            copies: None,
            warnings: BTreeSet::new(),
        }
    }

    /// Ends the import, and gives what the operator should know about its rows.
    pub fn finish(self) -> Result<Vec<String>, Error> {
        self.import.finish()?;
        let copies = self.copies.map(|Copies { count, line, original }| {
            format!(
                "rows that are exact copies of earlier ones run once: {count} left out, the first being row {line}, a copy \
                 of row {original}. If they are separate cases, add a column that tells them apart"
            )
        });
        Ok(self.warnings.into_iter().chain(copies).collect())
    }

    pub fn add(&mut self, row: Row, origin: Origin<'_>) -> Result<(), Error> {
        let (job, line) = (self.job, row.line);
        let refuse = |(message, hint): (String, String)| match origin {
            Origin::Inline => job.source.at("items").error(format!("item {line}: {message}"), hint),
            Origin::Table(path) => Error::input(path, Some(line), message, hint),
            Origin::File(name) => Error::input(&job::shown(job.dir.join(name)), None, message, hint),
        };
        self.rows += 1;
        if self.rows > MOST_ITEMS {
            return Err(refuse((format!("a plan has at most {MOST_ITEMS} items"), "split it".into())));
        }
        let planned = self.prepare(row, origin).map_err(refuse)?;
        match self.import.add(&planned)? {
            None => {}
            Some((original, true)) => self.copies.get_or_insert(Copies { count: 0, line, original }).count += 1,
            Some((first, false)) => {
                let message = format!("the id {:?} is also that of row {first}, which differs", planned.name);
                let hint = "make the ids unique, or set `id` to a template that tells the rows apart";
                return Err(refuse((message, hint.into())));
            }
        }
        Ok(())
    }

    /// Fails with a message and a hint.
    fn prepare(&mut self, row: Row, origin: Origin<'_>) -> Result<Planned, (String, String)> {
        let (job, wanted, scope) = (self.job, self.wanted, &mut self.scope);
        scope.item = row.input;
        scope.id.clear();
        let found = |scope: &Scope| columns::found(scope.item.as_object().into_iter().flat_map(|it| it.keys()));
        let refuse =
            |key: &str, error: String, scope: &Scope| (format!("`{key}` cannot be filled in: {error}"), found(scope));
        let name = match (origin, &job.identity) {
            // `plan.json` is updated by its own keys.
            _ if row.mark.is_some() => Identity::Content.name(scope),
            (Origin::File(name), Identity::Content) => Ok(super::normal_name(name)),
            (_, identity) => identity.name(scope),
        };
        scope.id = name.map_err(|error| refuse("id", error, scope))?;
        if scope.id == SUMMARY && job.summary.is_some() {
            return Err((format!("the id {SUMMARY} is that of the job's summary"), "give this item another".into()));
        }
        let lacking = wanted.lacking(|column| scope.item.get(column).is_some());
        if self.tries_prompt || lacking.is_some() {
            job.prompt.render(scope.names()).map_err(|error| refuse("prompt", error.to_string(), scope))?;
        }
        if let Some(message) = lacking {
            return Err((message, found(scope)));
        }
        self.warnings.extend(wanted.warnings(&scope.item));
        // Handing a row to a template costs as much as rendering it.
        let set_aside = (!self.report_reads_item).then(|| scope.item.take());
        let report = job.report.render(scope).map_err(|error| refuse("report", error.to_string(), scope))?;
        let input = set_aside.unwrap_or_else(|| scope.item.take());
        Ok(Planned { position: row.line, name: std::mem::take(&mut scope.id), input, report, mark: row.mark })
    }
}
