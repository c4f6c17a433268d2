//! Going through a run's items in the order of its plan, without holding them.

use goppi_core::{ItemId, RunId};

use super::{Log, StoreError, log::Result};

/// An item of the plan.
pub(crate) struct Listed {
    pub id: ItemId,
    pub name: String,
    /// Its data, as JSON.
    pub input: String,
    pub status: String,
}

impl Log<'_> {
    /// Gives `visit` each item of the plan of `run`, in order.
    pub fn each_planned<E: From<StoreError>>(
        &self,
        run: RunId,
        mut visit: impl FnMut(Listed) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let sql = "SELECT id, name, input, status FROM items WHERE run = ? AND position IS NOT NULL ORDER BY position";
        let mut statement = self.connection.prepare(sql).map_err(StoreError::from)?;
        let rows = statement.query_map([run], |row| {
            Ok(Listed { id: row.get(0)?, name: row.get(1)?, input: row.get(2)?, status: row.get(3)? })
        });
        rows.map_err(StoreError::from)?.try_for_each(|listed| visit(listed.map_err(StoreError::from)?))
    }

    /// The sub-agents that have worked for an item, at any depth.
    pub fn sub_agents_of(&self, root: ItemId) -> Result<Vec<ItemId>> {
        self.all("SELECT id FROM items WHERE root = ?", [root], |row| row.get(0))
    }

    /// Whether any context of the job has had to fit an `output` schema.
    pub fn has_had_output(&self) -> Result<bool> {
        Ok(self.one("SELECT 1 FROM setups WHERE body ->> 'output' IS NOT NULL", [], |_| Ok(()))?.is_some())
    }
}
