//! Keeping `plan.json` up to date. Rewrites are spaced by their own cost, so that upkeep stays a small share of a run
//! of any size.

use std::time::Duration;

use goppi_core::RunId;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::blocking;
use crate::{
    Error,
    items::PlanFile,
    store::{Mark, Store, Writer},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const PAUSE_PER_COST: u32 = 20;

/// The `plan.json` of a run.
#[derive(Clone)]
pub(super) struct Mirror {
    pub file: PlanFile,
    pub run: RunId,
}

impl Mirror {
    /// Updates the file now and then until `done`. What fails here is tried again, and reported, by the last update.
    pub async fn keep(mirror: Option<&Self>, writer: &Writer, done: &CancellationToken) {
        let Some(mirror) = mirror else { return };
        let mut pause = SHORTEST_PAUSE;
        while tokio::time::timeout(pause, done.cancelled()).await.is_err() {
            let began = Instant::now();
            let _ = mirror.update_through(writer).await;
            pause = SHORTEST_PAUSE.max(began.elapsed() * PAUSE_PER_COST);
        }
    }

    async fn update_through(&self, writer: &Writer) -> Result<(), Error> {
        let (mirror, run) = (self.clone(), self.run);
        let news = writer.read(move |log| log.marks(run, true)).await?;
        if news.is_empty() {
            return Ok(());
        }
        let news = blocking(move || mirror.write(&news).map(|()| news)).await?;
        Ok(writer.run(false, move |log| log.set_mirrored(run, &news)).await?)
    }

    /// Updates the file, or writes it anew if it has gone.
    pub fn update(&self, store: &mut Store) -> Result<(), Error> {
        if !self.file.path.exists() {
            return store.write(false, |log| self.file.restore(log, self.run));
        }
        let news = store.read(|log| Ok(log.marks(self.run, true)?))?;
        self.write(&news)?;
        Ok(store.write(false, |log| log.set_mirrored(self.run, &news))?)
    }

    fn write(&self, news: &[(String, Mark)]) -> Result<(), Error> {
        if news.is_empty() { Ok(()) } else { self.file.update(news) }
    }
}
