//! Checks of the log's hash chain. One reads the whole log, so it goes on in the background.

use std::{
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use goppi::{Records, Verified};
use serde::Serialize;

#[derive(Clone, Default, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Check {
    #[default]
    NotBegun,
    Going,
    Done {
        verified: Verified,
        /// What is wrong, in words.
        fault: Option<String>,
        /// The earlier head that was looked for.
        sought: Option<String>,
        at: String,
    },
    Failed {
        message: String,
    },
}

#[derive(Clone, Default)]
pub struct Chain(Arc<Mutex<Check>>);

impl Chain {
    fn lock(&self) -> MutexGuard<'_, Check> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The latest check. Asking begins the first.
    pub fn state(&self, dir: &Path) -> Check {
        if matches!(*self.lock(), Check::NotBegun) {
            self.check(dir, None);
        }
        self.lock().clone()
    }

    /// Begins a check, unless one is going on.
    pub fn check(&self, dir: &Path, earlier_head: Option<&str>) {
        if matches!(std::mem::replace(&mut *self.lock(), Check::Going), Check::Going) {
            return;
        }
        let (chain, dir, sought) = (self.clone(), dir.to_owned(), earlier_head.map(str::to_owned));
        tokio::task::spawn_blocking(move || {
            let at = jiff::Timestamp::now().to_string();
            let verified = Records::open(dir).and_then(|mut records| records.verify(sought.as_deref()));
            *chain.lock() = match verified {
                Ok(verified) => {
                    Check::Done { fault: verified.broken.as_ref().map(ToString::to_string), verified, sought, at }
                }
                Err(error) => Check::Failed { message: error.to_string() },
            };
        });
    }
}
