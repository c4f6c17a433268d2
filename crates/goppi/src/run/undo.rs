//! Undoing items at a person's wish. It works while the job is running.

use std::sync::Arc;

use goppi_core::{Ending, Event, ItemId, Reason};

use super::{Options, Outcome, Plan, connections::Needs, mirror::Mirror, refuse_dry_run, sit};
use crate::{
    Error, Job, Story, WriteState, items,
    store::{ItemRow, Log, Queue, RunLock},
    view,
};

/// Reverses the writes of the items `ids`, each item's newest first, at the wish of the person `by`. The items then
/// count as failed, and run again only when they are asked for by name. The outcome is [`Outcome::Failed`] if a write
/// stays in effect.
pub async fn undo(
    job: impl Into<Arc<Job>>,
    ids: &[String],
    by: &str,
    options: Options,
) -> Result<(Outcome, Vec<Story>), Error> {
    refuse_dry_run(&options)?;
    let job = job.into();
    let mut store = job.location.open()?;
    let find = |log: &Log<'_>| ids.iter().map(|id| view::find_item(log, options.name.as_deref(), id)).collect();
    let items: Vec<ItemId> = store.read(find)?;
    let first = *items
        .first()
        .ok_or_else(|| Error::request("there is no item to undo", "`goppi show ID` lists an item's writes"))?;
    store.begin_driving()?;
    let first = store.write(true, |log| {
        items.iter().try_for_each(|item| request_undo(log, &job, &log.item(*item)?, by))?;
        Ok::<_, Error>(log.item(first)?)
    })?;
    let plan = Plan::by_hand(first.run, first.run_name, Queue::new(first.run, Some(items.clone()), None));
    let outcome = sit(&job, &options, store, &plan, Needs::Tools).await?.worked.outcome(&options);

    let mut store = job.location.open()?;
    super::reports::retract(&job, &mut store, first.run)?;
    // A run that is going on keeps the file up to date by itself.
    if let Some(file) = store.read(|log| items::plan_file(&job, log, first.run))?
        && let Some(_lock) = RunLock::take(&job.location)?
    {
        #[cfg(feature = "cluster")]
        job.location.adopt_files()?;
        if store.read(|log| Ok(log.mirrors(first.run)?))? {
            Mirror { file, run: first.run }.update(&mut store)?;
        }
    }
    let stories: Vec<_> = store.read(|log| items.iter().map(|item| Ok(view::story(log, *item)?)).collect())?;
    let is_whole =
        stories.iter().flat_map(|story| &story.writes).all(|write| write.undo || write.state != WriteState::Done);
    Ok((if outcome == Outcome::Failed && is_whole { Outcome::Completed } else { outcome }, stories))
}

fn request_undo(log: &mut Log<'_>, job: &Job, item: &ItemRow, by: &str) -> Result<(), Error> {
    if item.status == "running" {
        return Err(Error::request(
            format!("item {:?} is running", item.name),
            "undo it once it has finished or waits",
        ));
    }
    if !log.state_of(item.id)?.is_undoing() {
        view::check_undoable(log, job, item)?;
        let ending = Ending::new(Reason::Undone, format!("undone by {by}"));
        log.append(item.id, &[Event::Undoing { ending, by: Some(by.to_owned()) }])?;
    }
    Ok(log.reserve(item.id)?)
}
