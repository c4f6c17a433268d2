//! A run on several machines. `goppi run` records a sitting in the store and has Temporal dispatch its items; workers
//! drive them with the one loop. No promise rests on that dispatch: the store fences off any worker that is stale.

mod attend;
mod news;
mod shift;
mod temporal;
mod worker;
mod workflows;

use std::sync::Arc;

pub(super) use self::attend::{attach, submit};
pub use self::worker::work;
use crate::{Error, Job, Verified};

/// Moves the history and the ledger in the job's folder to its `store` on PostgreSQL, and gives the hash chain as
/// checked there, or `None` if the folder has nothing to move. The old file stays, sealed.
pub async fn migrate(job: impl Into<Arc<Job>>) -> Result<Option<Verified>, Error> {
    let job = job.into();
    super::blocking(move || job.location.move_to_postgres()).await
}
