//! `[summary]`: one more item, whose prompt holds the results of all the others. It has no tools.

use std::{path::Path, sync::Arc};

use goppi_core::{
    Ending, ItemId, Reason, RunId,
    expr::{Scope, Template},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Options, Plan, Progress, blocking, connections::Needs, reports::has_content, scheduler::Worked, sit};
use crate::{
    Error, Job,
    files::{self, Durability},
    items::ReportTemplate,
    job::{self, Source, checked, file::JobFile},
    store::{Log, Queue, Store},
    view::Results,
};

/// The summary's id in its run.
pub(crate) const SUMMARY: &str = "[summary]";

/// In bytes of JSON, which is more than any model takes in.
const LARGEST_RESULTS: usize = 8 << 20;

const SMALLER: &str = "`goppi export` has them all; a shorter answer for each item would let a summary fit";

/// One more question, asked once over the results of all items.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SummaryFile {
    /// What the model is asked: a template over `results` and `run.name`. If it does not read `results`, they follow it.
    pub prompt: String,
    /// Where the answer goes: a template over `run.name`. The default is `reports/summary.md`.
    pub report: Option<String>,
    /// The file that is sent as the system prompt. By default there is none.
    pub skill: Option<String>,
}

/// A `[summary]` that has been checked.
#[derive(Debug)]
pub(crate) struct SummaryJob {
    /// Takes the results as its `item`.
    prompt: Template,
    report: ReportTemplate,
    skill: String,
}

impl SummaryJob {
    pub fn new(dir: &Path, file: &JobFile, source: &Source) -> Result<Option<Self>, Error> {
        let Some(summary) = &file.summary else { return Ok(None) };
        let place = source.at("summary");
        let check = |parsed, names: &[&str]| checked(parsed, Template::reads, names, &place.at("prompt"));
        let reads = check(Template::parse(&summary.prompt), &["results", "run"])?.reads();
        let listing = "\n\nThe result of each item, one a line:\n{% for result in results %}{{ result }}\n{% endfor %}";
        let listing = if reads.iter().any(|name| name.starts_with("results")) { "" } else { listing };
        let prompt = Template::parse(&format!("{{% set results = item %}}{}{listing}", summary.prompt));
        let report = ReportTemplate::new(dir, file, summary.report.as_deref().unwrap_or("reports/summary.md"));
        let skill = summary.skill.as_ref().map(|name| job::read_named(dir, name, &place.at("skill")));
        Ok(Some(Self {
            prompt: check(prompt, &["item", "run"])?,
            report: checked(report, ReportTemplate::reads, &["run"], &place.at("report"))?,
            skill: skill.transpose()?.unwrap_or_default(),
        }))
    }

    /// A job with the model and limits of `job`, and none of its tools, so that nothing can be written.
    fn as_job(&self, job: &Job) -> Result<Job, Error> {
        let mut bare = Job::parse(&job.dir, "", job.vars.clone())?;
        bare.file.model.clone_from(&job.file.model);
        bare.file.provider.clone_from(&job.file.provider);
        bare.file.limits.clone_from(&job.file.limits);
        bare.role.file.model.clone_from(&job.file.model);
        bare.role.file.limits.clone_from(&job.file.limits);
        bare.role.skill.clone_from(&self.skill);
        Ok(bare)
    }

    /// Brings the summary's item in line with the run's results, unless these are too large.
    fn put(&self, job: &Job, store: &mut Store, run: RunId, run_name: String) -> Result<Option<ItemId>, Error> {
        let Some(results) = store.read(|log| results(log, run))? else { return Ok(None) };
        let failed = results.iter().filter(|result| result["status"] == "failed").count();
        let total = results.len();
        let mut scope = Scope { item: results.into(), id: SUMMARY.to_owned(), run: run_name };
        let refuse = |key: &str, error| {
            let hint =
                "each result has `id`, `item`, `status`, `answer` and `exit_reason`; a failed one's answer is none";
            job.source.at("summary").at(key).error(error, hint)
        };
        let mut prompt = self.prompt.render(scope.names()).map_err(|error| refuse("prompt", error))?;
        if failed > 0 {
            prompt += &format!("\n\n{failed} of the {total} items failed and have no answer. Say so.");
        }
        scope.item = Value::Null;
        let report = self.report.render(&scope).map_err(|error| refuse("report", error))?;
        Ok(Some(store.write(false, |log| log.put_beside_plan(run, SUMMARY, &prompt.into(), &report))?))
    }
}

/// Nothing in them differs between two tries that end alike, so that they change only when an outcome does.
fn results(log: &Log<'_>, run: RunId) -> Result<Option<Vec<Value>>, Error> {
    let (mut outcomes, mut results, mut size) = (Results::new(log), Vec::new(), 0);
    log.each_planned(run, |item| {
        if size <= LARGEST_RESULTS {
            let (outcome, input) = (outcomes.of(item.id)?, log.input(item.id)?);
            let reason = outcome.ending.map(|ending| ending.reason);
            let result =
                json!({"id": item.name, "item": input, "status": item.status, "answer": outcome.answer, "exit_reason": reason});
            let encoded = result.to_string();
            size += encoded.len();
            results.push(encoded);
        }
        Ok::<_, Error>(())
    })?;
    let parsed = results.iter().filter_map(|result| serde_json::from_str(result).ok());
    Ok((size <= LARGEST_RESULTS).then(|| parsed.collect()))
}

/// Runs the job's summary if every item has finished and it has not answered on these results yet. Its work is added
/// to `worked`.
pub(super) async fn after_items(
    job: &Arc<Job>,
    options: &Options,
    plan: &Plan,
    mut worked: Worked,
    open: impl Fn() -> Result<Store, Error>,
) -> Result<Worked, Error> {
    let Some(summary) = job.summary.as_ref().filter(|_| !options.stop.is_cancelled()) else { return Ok(worked) };
    let tell = |text: &str| options.tell(Progress::Notice(text));
    let (mut store, run, name) = (open()?, plan.run, plan.name.clone());
    let counts = store.read(|log| Ok(log.counts(run)?))?;
    match counts.total - counts.completed - counts.failed {
        _ if counts.total == 0 => return Ok(worked),
        0 => {}
        left => {
            tell(&format!("the summary waits until every item has finished; {left} to go"));
            return Ok(worked);
        }
    }
    let (for_job, for_name) = (Arc::clone(job), name.clone());
    let (mut store, item) = blocking(move || {
        let item = for_job.summary.as_ref().map(|summary| summary.put(&for_job, &mut store, run, for_name));
        Ok((store, item.transpose()?.flatten()))
    })
    .await?;
    let Some(item) = item else {
        tell(&format!("no summary: the results are larger than the limit of {} MiB. {SMALLER}", LARGEST_RESULTS >> 20));
        return Ok(Worked { failed: worked.failed + 1, ..worked });
    };
    if store.read(|log| Ok(log.item(item)?.status))? != "completed" {
        store.begin_driving()?;
        store.write(false, |log| log.enter_run(&name, true))?;
        let plan = Plan::by_hand(run, name, Queue::new(run, Some(vec![item]), None));
        let sat = sit(&Arc::new(summary.as_job(job)?), &quieter(options), store, &plan, Needs::ModelAndTools).await?;
        worked.completed += sat.worked.completed;
        worked.failed += sat.worked.failed;
        store = open()?;
    }
    let state = store.read(|log| Ok(log.state_of(item)?))?;
    match (state.answer(), state.ending()) {
        (Some(answer), _) if plan.writes_reports => {
            let lacking = if counts.failed > 0 { format!(", without {} failed", counts.failed) } else { String::new() };
            write_report(job, &mut store, item, answer)?
                .iter()
                .for_each(|path| tell(&format!("summary{lacking}: {path}")));
        }
        (None, Some(ending)) => tell(&why_not(ending)),
        _ => {}
    }
    Ok(worked)
}

/// The run has already told that it began, and how its items stand.
fn quieter(options: &Options) -> Options {
    let told = options.clone();
    let watcher = move |progress: Progress<'_>| {
        if !matches!(progress, Progress::Began { .. } | Progress::Tally(..) | Progress::Finished { .. }) {
            told.tell(progress);
        }
    };
    Options { watcher: Some(Arc::new(watcher)), ..options.clone() }
}

/// Gives its path, if it had to be written.
fn write_report(job: &Job, store: &mut Store, item: ItemId, answer: &str) -> Result<Option<String>, Error> {
    let (path, is_reported) = store.read(|log| Ok((log.report_path(item)?, log.is_reported(item)?)))?;
    let Some(path) = path.filter(|path| !(is_reported && has_content(&job.dir.join(path)))) else { return Ok(None) };
    files::replace(&job.dir.join(&path), answer.as_bytes(), Durability::Unsynced)?;
    store.write(false, |log| log.set_reported(&[item]))?;
    Ok(Some(path))
}

fn why_not(ending: &Ending) -> String {
    let cause = match ending.reason {
        Reason::ContextOverflow => format!(
            "the results are too large for the model. Have its prompt pick from `results`, or use a model with a larger \
             window. {SMALLER}"
        ),
        reason => format!("{reason}: {}. `goppi show '{SUMMARY}'` tells more", ending.detail),
    };
    format!("the summary failed, so any earlier report of it is out of date: {cause}")
}
