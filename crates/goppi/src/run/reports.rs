//! Report files. They are views of the log: written after their item completes, and again whenever one is missing.

use std::{fs, path::Path, sync::Arc};

use goppi_core::{ItemId, RunId, without_code_fence};
use tokio::sync::mpsc;

use super::blocking;
use crate::{
    Error, Job,
    files::{self, Durability},
    store::{Log, Store, StoreError, Writer},
};

const BATCH: usize = 256;
const SCAN_PAGE: u32 = 4_096;

/// Takes the answers of completed items.
pub(super) struct Reports(mpsc::Sender<(ItemId, String)>);

impl Reports {
    /// The handle, and the work of writing, which ends once the handle is dropped and gives the first path written.
    pub fn new(job: Arc<Job>, writer: Writer) -> (Self, impl Future<Output = Result<Option<String>, Error>>) {
        let (sender, mut receiver) = mpsc::channel(BATCH * 4);
        let writing = async move {
            let (mut first, mut written) = (None, Vec::new());
            loop {
                let mut answers = Vec::new();
                receiver.recv_many(&mut answers, BATCH).await;
                let is_last = answers.is_empty();
                let items: Vec<_> = answers.iter().map(|(item, _)| *item).collect();
                let paths = writer.run(false, move |log| log.set_reported(&written).and_then(|()| paths(log, &items)));
                let reports = located(answers, paths.await?);
                if is_last {
                    return Ok(first);
                }
                first = first.or_else(|| reports.first().map(|report| report.path.clone()));
                let job = Arc::clone(&job);
                written = blocking(move || write(&job, &reports)).await?;
            }
        };
        (Self(sender), writing)
    }

    pub async fn add(&self, item: ItemId, answer: &str) {
        // If the writing has failed the run is stopping, and the next one writes this report.
        let _ = self.0.send((item, answer.to_owned())).await;
    }
}

struct Report {
    item: ItemId,
    path: String,
    answer: String,
}

fn paths(log: &Log<'_>, items: &[ItemId]) -> Result<Vec<Option<String>>, StoreError> {
    items.iter().map(|item| log.report_path(*item)).collect()
}

/// The answers that have a path.
fn located(answers: Vec<(ItemId, String)>, paths: Vec<Option<String>>) -> Vec<Report> {
    answers
        .into_iter()
        .zip(paths)
        .filter_map(|((item, answer), path)| Some(Report { item, path: path?, answer }))
        .collect()
}

fn write(job: &Job, reports: &[Report]) -> Result<Vec<ItemId>, Error> {
    let write_one = |report: &Report| {
        let text = if job.output.is_some() { without_code_fence(&report.answer) } else { &report.answer };
        files::replace(&job.dir.join(&report.path), text.as_bytes(), Durability::Unsynced).map(|()| report.item)
    };
    reports.iter().map(write_one).collect()
}

/// Writes the reports of `run` that were never written or have gone, and gives how many that was.
pub(super) fn restore(job: &Job, store: &mut Store, run: RunId) -> Result<usize, Error> {
    let (mut position, mut restored) = (i64::MIN, 0);
    loop {
        let page = store.read(|log| Ok(log.answered_after(run, position, SCAN_PAGE)?))?;
        let Some((last, ..)) = page.last() else { return Ok(restored) };
        position = *last;
        let missing = files::filter_at_once(&page, |(_, _, path, was_written)| {
            !(*was_written && has_content(&job.dir.join(path)))
        });
        for chunk in missing.chunks(BATCH) {
            let items: Vec<_> = chunk.iter().map(|(_, item, ..)| *item).collect();
            let reports = store.read(|log| {
                let answer = |&item| Ok((item, log.state_of(item)?.answer().unwrap_or_default().to_owned()));
                Ok(located(items.iter().map(answer).collect::<Result<_, StoreError>>()?, paths(log, &items)?))
            })?;
            let written = write(job, &reports)?;
            restored += written.len();
            store.write(false, |log| log.set_reported(&written))?;
        }
    }
}

/// Removes the reports of items that a person had undone, which would tell of writes that no longer stand.
pub(super) fn retract(job: &Job, store: &mut Store, run: RunId) -> Result<(), Error> {
    let undone = store.read(|log| Ok(log.undone_with_report(run)?))?;
    for item in &undone {
        let path = store.read(|log| Ok(log.report_path(*item)?))?.map(|path| job.dir.join(path));
        path.iter()
            .filter(|path| path.exists())
            .try_for_each(|path| fs::remove_file(path).map_err(Error::file("remove", path)))?;
    }
    if undone.is_empty() { Ok(()) } else { Ok(store.write(false, |log| log.set_reported(&undone))?) }
}

/// A power cut can leave an unsynced file empty.
pub(super) fn has_content(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.len() > 0)
}
