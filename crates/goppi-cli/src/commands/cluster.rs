//! The commands of a job that has outgrown one machine: `worker` and `migrate`.

use std::path::Path;

use anyhow::Result;
use goppi::{Job, Options};

use crate::{
    args::Worker,
    progress::{Detail, Display},
    text::{note, print},
};

pub async fn worker(dir: &Path, args: Worker) -> Result<()> {
    let (job, display) = (Job::load(dir)?, Display::new(Detail::Plan, false));
    let stop = super::run::stop_on_signal(&display, false);
    let options = Options { watcher: Some(display.watcher()), follow: args.verbose, stop, ..Options::default() };
    let worked = goppi::work(job, args.slots, options).await;
    display.close();
    worked?;
    note("Stopped. Other workers go on with its items.");
    Ok(())
}

pub async fn migrate(dir: &Path) -> Result<()> {
    match goppi::migrate(Job::load(dir)?).await? {
        Some(moved) => {
            print(format!("The log is on PostgreSQL, and sound: {} entries.\nhead {}", moved.entries, moved.head))?;
            note("The file .goppi/log.db is sealed and no longer read. Keep it as a backup, or delete it.");
        }
        None => note("This folder has no history to move."),
    }
    Ok(())
}
