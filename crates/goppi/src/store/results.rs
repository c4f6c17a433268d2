//! Going through a run's items in the order of its plan, without holding them.

use goppi_core::{ItemId, RunId, Setup};

use super::{
    Log, StoreError,
    log::Result,
    sql::{Row, params},
};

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
        let sql = "SELECT position, id, name, input, status FROM items WHERE run = ? AND position > ?
                   ORDER BY position LIMIT 256";
        let mut after = i64::MIN;
        loop {
            let page = self.all(sql, [run, after], |row| {
                after = row.get(0)?;
                Ok(Listed { id: row.get(1)?, name: row.get(2)?, input: row.get(3)?, status: row.get(4)? })
            })?;
            if page.is_empty() {
                return Ok(());
            }
            page.into_iter().try_for_each(&mut visit)?;
        }
    }

    /// Whether any context of the job has had to fit an `output` schema.
    pub fn has_had_output(&self) -> Result<bool> {
        let has_output = |row: &dyn Row| Ok(serde_json::from_slice::<Setup>(row.bytes(0))?.output.is_some());
        Ok(self.all("SELECT body FROM setups", params![], has_output)?.contains(&true))
    }
}
