//! Who is at work on a job, and what becomes of the work of one who is gone.

use std::fs::File;

use goppi_core::ItemId;

use super::{
    Location, Log, Store, StoreError,
    sql::{Access, params},
    sqlite,
};
use crate::Error;

/// How many drivers there have ever been.
const DRIVERS: &str = "drivers";

/// Worded so that it goes by the index of open writes.
const SENDING: &str = "status IN ('proposed', 'in_doubt', 'sending') AND status = 'sending'";

/// Held by the one `run` of a job.
pub(crate) struct RunLock {
    _file: File,
    /// The connection that keeps out the runs of other machines.
    #[cfg(feature = "cluster")]
    remote: Option<std::sync::Mutex<super::postgres::Postgres>>,
}

impl RunLock {
    /// Takes the lock, unless a run has it.
    pub fn take(location: &Location) -> Result<Option<Self>, Error> {
        let path = super::state_dir(&location.job_dir)?.join("run.lock");
        let Some(file) = sqlite::lock(&path, File::try_lock)? else { return Ok(None) };
        #[cfg(feature = "cluster")]
        let remote = match location.remote.as_ref().map(|remote| remote.connect()).transpose()? {
            Some(remote) if !remote.lock_run()? => return Ok(None),
            remote => remote.map(Into::into),
        };
        Ok(Some(Self {
            _file: file,
            #[cfg(feature = "cluster")]
            remote,
        }))
    }

    /// Takes the lock again if its server has restarted. Should another run be quicker, the two share the items.
    pub(super) fn keep(&self) {
        #[cfg(feature = "cluster")]
        if let Some(Ok(remote)) = self.remote.as_ref().map(std::sync::Mutex::lock)
            && remote.is_closed()
        {
            let _ = remote.reconnect().and_then(|()| remote.lock_run());
        }
    }
}

impl Store {
    /// Makes this connection a driver. It shows life before anybody can see its row.
    pub fn begin_driving(&mut self) -> Result<(), Error> {
        self.sweep()?;
        let driver = self.transact(Access::Write, |log| {
            loop {
                let id = log.add_driver()?;
                // A dry run counts its drivers in a copy of the store, and may hold this number's file.
                if self.database.show_life(id)? {
                    return Ok::<_, Error>(id);
                }
                log.execute("DELETE FROM drivers WHERE id = ?", [id])?;
            }
        })?;
        (self.driver, self.owns_driver) = (Some(driver), true);
        Ok(())
    }

    /// Hands back whatever this driver still holds.
    pub fn end_driving(&mut self) -> Result<(), StoreError> {
        let Some(id) = self.driver.filter(|_| self.owns_driver) else { return Ok(()) };
        self.write(false, |log| log.release(id))?;
        (self.driver, self.owns_driver) = (None, false);
        self.database.forget(id);
        Ok(())
    }

    /// Hands back what dead drivers held: their items are pending again, and their writes in flight are in doubt.
    pub fn sweep(&mut self) -> Result<(), Error> {
        let dead = self.transact(Access::Read, |log| {
            let mut dead = Vec::new();
            for id in log.other_drivers()? {
                if !self.database.is_alive(id)? {
                    dead.push(id);
                }
            }
            Ok::<_, Error>(dead)
        })?;
        for id in dead {
            // One that had only lost its connection may be back by now.
            let is_released = self.transact(Access::Write, |log| {
                Ok::<_, Error>(!self.database.is_alive(id)? && log.release(id).map(|()| true)?)
            })?;
            if is_released {
                self.database.forget(id);
            }
        }
        Ok(())
    }
}

impl Log<'_> {
    pub fn add_driver(&self) -> Result<i64, StoreError> {
        let id = self.drivers_so_far()? + 1;
        self.set_meta(DRIVERS, &id.to_string())?;
        self.execute("INSERT INTO drivers (id) VALUES (?)", [id]).map(|()| id)
    }

    pub fn drivers_so_far(&self) -> Result<i64, StoreError> {
        Ok(self.meta(DRIVERS)?.and_then(|count| count.parse().ok()).unwrap_or(0))
    }

    pub(super) fn other_drivers(&self) -> Result<Vec<i64>, StoreError> {
        self.all("SELECT id FROM drivers WHERE id IS DISTINCT FROM ?", [self.driver], |row| row.get(0))
    }

    pub fn release(&mut self, driver: i64) -> Result<(), StoreError> {
        let sql = format!("SELECT entry FROM writes WHERE {SENDING} AND driver = ?");
        for entry in self.entries(&sql, [driver])? {
            self.append(entry.id.item, &[entry.interrupted()])?;
        }
        self.withdraw_held("holder = ?", driver)?;
        self.abandon_holds(driver)?;
        // The next run finds the items of the driver's own run by itself; others were woken, and must be again.
        let sql = "UPDATE items INDEXED BY items_running SET status = 'pending',
                   wake_at = CASE WHEN run = (SELECT run FROM drivers WHERE id = ?1) THEN wake_at ELSE 0 END
                   WHERE status = 'running' AND driver = ?1 RETURNING id";
        self.all(sql, params![driver], |row| row.get(0))?.into_iter().try_for_each(|item| self.fence(item))?;
        self.execute("DELETE FROM drivers WHERE id = ?", [driver])
    }

    /// Replaces whoever is driving an item. They may well be alive, and their writes in flight are in doubt.
    #[cfg(any(test, feature = "cluster"))]
    pub fn take_over(&mut self, root: ItemId) -> Result<(), StoreError> {
        for entry in self.being_sent_by(root)? {
            self.append(entry.id.item, &[entry.interrupted()])?;
        }
        self.withdraw_held("root = ?", root)?;
        self.abandon_holds_of(root)?;
        self.fence(root)
    }

    /// The writes that an item or its sub-agents have in flight. Those can be another item's, which held this one up.
    #[cfg(any(test, feature = "cluster"))]
    pub(super) fn being_sent_by(&self, root: ItemId) -> Result<Vec<goppi_core::ledger::Entry>, StoreError> {
        let sql = "SELECT id FROM events WHERE item IN (SELECT id FROM items WHERE root = ?1 UNION ALL SELECT ?1)";
        let own: Vec<i64> = self.all(sql, [root], |row| row.get(0))?;
        let mut sending = self.entries(&format!("SELECT entry FROM writes WHERE {SENDING}"), params![])?;
        sending.retain(|entry| entry.sent.is_some_and(|(_, intent)| own.contains(&intent)));
        Ok(sending)
    }

    /// Moves the sequence numbers of an item and its sub-agents on, so that whoever was driving them cannot go on.
    pub fn fence(&self, root: ItemId) -> Result<(), StoreError> {
        self.execute("UPDATE items SET seq = seq + 1 WHERE id = ?", [root])?;
        self.execute("UPDATE items SET seq = seq + 1 WHERE root = ?", [root])
    }
}
