//! Who is at work on a job. The system's file locks tell, since they end with their process however it ends.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use rusqlite::params;

use super::{Log, Store, StoreError};
use crate::Error;

/// Held by the one `run` of a job.
pub(crate) struct RunLock(#[allow(dead_code, reason = "it is held, never read")] File);

impl RunLock {
    /// Takes the lock, unless a run has it.
    pub fn take(job_dir: &Path) -> Result<Option<Self>, Error> {
        Ok(lock(&super::state_dir(job_dir)?.join("run.lock"), File::try_lock)?.map(Self))
    }
}

fn lock(path: &Path, try_lock: fn(&File) -> Result<(), TryLockError>) -> Result<Option<File>, Error> {
    let file = File::options().create(true).append(true).read(true).open(path).map_err(Error::file("open", path))?;
    match try_lock(&file) {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(Error::file("lock", path)(cause)),
    }
}

/// A process's sign of life while it drives items.
pub(crate) struct Driver {
    pub(super) id: i64,
    _lock: File,
}

impl Store {
    fn lock_path(&self, driver: i64) -> PathBuf {
        self.dir.join(format!("driver-{driver}.lock"))
    }

    /// Makes this connection a driver. The lock is held before anybody can see the driver's row.
    pub fn begin_driving(&mut self) -> Result<(), Error> {
        self.sweep()?;
        let dir = self.dir.clone();
        let driver = self.write(false, |log| {
            loop {
                log.execute("INSERT INTO drivers DEFAULT VALUES", [])?;
                let id = log.connection.last_insert_rowid();
                // A dry run counts its drivers in a copy of the store, and may hold this number's file.
                match lock(&dir.join(format!("driver-{id}.lock")), File::try_lock)? {
                    Some(file) => return Ok::<_, Error>(Driver { id, _lock: file }),
                    None => log.execute("DELETE FROM drivers WHERE id = ?", [id])?,
                };
            }
        })?;
        self.driver = Some(driver);
        Ok(())
    }

    /// Hands back whatever this driver still holds.
    pub fn end_driving(&mut self) -> Result<(), StoreError> {
        let Some(id) = self.driver.as_ref().map(|driver| driver.id) else { return Ok(()) };
        self.write(false, |log| log.release(id))?;
        self.driver = None;
        let _ = fs::remove_file(self.lock_path(id));
        Ok(())
    }

    /// Hands back what dead drivers held: their items are pending again, and their writes in flight are in doubt.
    pub fn sweep(&mut self) -> Result<(), Error> {
        let own = self.driver.as_ref().map(|driver| driver.id);
        let others: Vec<i64> =
            self.read(|log| Ok(log.all("SELECT id FROM drivers WHERE id IS NOT ?", [own], |row| row.get(0))?))?;
        for id in others {
            let path = self.lock_path(id);
            // Shared, so that two commands that look at once do not take each other for the driver.
            if let Some(file) = lock(&path, File::try_lock_shared)? {
                self.write(false, |log| log.release(id))?;
                drop(file);
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

impl Log<'_> {
    pub fn release(&mut self, driver: i64) -> Result<(), StoreError> {
        let sql = "SELECT entry FROM writes WHERE status IN ('proposed', 'in_doubt', 'sending') AND status = 'sending' AND driver = ?";
        for entry in self.entries(sql, [driver])? {
            self.append(entry.id.item, &[entry.interrupted()])?;
        }
        self.withdraw_held(driver)?;
        self.abandon_holds(driver)?;
        // The next run finds the items of the driver's own run by itself; others were woken, and must be again.
        let sql = "UPDATE items INDEXED BY items_running
                   SET status = 'pending', wake_at = iif(run IS (SELECT run FROM drivers WHERE id = ?1), wake_at, 0)
                   WHERE status = 'running' AND driver = ?1";
        self.execute(sql, params![driver])?;
        self.execute("DELETE FROM drivers WHERE id = ?", [driver]).map(drop)
    }
}
